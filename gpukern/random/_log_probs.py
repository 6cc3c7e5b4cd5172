"""The log-probabilities of given tokens."""

from typing import Any

from .._core.dtypes import INTEGERS, wide
from .._core.operation import Args, Input, Op, Spec
from .._core.splits import Rows
from .._interop import apply, traceable
from ..backends.interface import Array, Computer
from . import _logit_options as shared
from ._logit_options import LOGITS, PER_ROW, PER_TOKEN, WEIGHING
from ._logits import check_logits, leading_shape, read_logits


def _check_one_token(args: Args, inputs: dict[str, Any]) -> None:
    token, length = inputs["tokens"], shared.vocabulary(args, args.logits)
    if args.check and type(token) is int and not 0 <= token < length:
        raise ValueError(f"tokens must be in [0, {length}), got {token}")


def _weigh(backend: Computer, results: list[Array], args: Args, *_: Any) -> None:
    backend.log_probs(results[0].reshape(-1), args.tokens, *read_logits(backend, args), shared.filters_of(args))


LOG_PROBS = Op(
    "log_probs",
    {"logits": LOGITS, "tokens": Input(INTEGERS, number=int)} | WEIGHING,
    lambda args: [Spec(leading_shape(args, "tokens"), wide(args.logits.dtype))],
    _weigh,
    Rows("logits", *PER_TOKEN, per_row=("tokens", *PER_ROW)),
    check_logits,
    _check_one_token,
    in_place=False,
)


@traceable
def log_probs(logits: Any, tokens: Any, **options: Any) -> Array:
    """The log-probability with which `sample_logits` draws each row's token under these `options`.

    It has the bits of `Sampled.kept`, and is -inf outside the kept set. Options that only choose the noise are
    accepted and ignored, so that one set serves both calls. With `check=False` a bad row or token is NaN.

    >>> logits = np.log([[0.6, 0.2, 0.1, 0.1]] * 2)
    >>> np.exp(gk.random.log_probs(logits, [1, 2], top_k=2)).round(2).tolist()
    [0.25, 0.0]
    """
    shared.require_known("log_probs", options, "out")
    arrays, static = shared.weighing(options)
    arrays = {"logits": logits, "tokens": tokens} | arrays
    return apply(LOG_PROBS, arrays, static, out=options.get("out"), check=options.get("check", True))[0]
