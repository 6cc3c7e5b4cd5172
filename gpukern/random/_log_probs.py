"""The scores of rows of logits, which can be trained on: the log-probability of a token, or the entropy."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Unpack

import numpy as np

from .._core import arguments
from .._core.arguments import Shape
from .._core.array_types import AnyArray, ArrayLike, IntegersLike
from .._core.data_checks import BadData
from .._core.derivatives import inputs_only
from .._core.dtypes import INT64, INTEGERS, LARGEST_FLOAT, wide
from .._core.operation import ARRAY, Args, Call, Input, Op, Spec
from .._core.shapes import as_matrix, fits, rows_of, shape_or_scalar
from .._core.splits import Rows
from .._interop import apply, traceable
from ..backends.interface import SOFTMAX_FIELDS, Array, Computer, Scored
from . import _logit_checks as checks
from . import _logit_options as shared
from ._logit_options import LEAST_POSITIVE, LOGITS, PENALTIES, PER_ROW, PER_TOKEN, WEIGHING

_TOKENS = {"tokens": Input(INTEGERS, number=int)}
_NOT_GREEDY = "be positive where a gradient is taken (a greedy choice has none; for a constant, detach the logits)"
_NOT_KEPT = (
    ". Its log-probability is -inf, which would make the loss infinite: train without top_k, top_p and min_p, "
    "or replace the token by ignore_index"
)


class _OptionsWithOut(shared.Options, total=False):
    out: AnyArray | None


def _require_every_axis(args: Args, rows: Shape) -> None:
    """Broadcasting would take an option of shape (B,) for one along T, wherever B and T happen to be equal."""
    for name in (*PER_ROW, *PER_TOKEN):
        shape = shape_or_scalar(getattr(args, name))
        own = shape[:-1] if name in PER_TOKEN else shape
        is_shared = not own or (own == (1,) * len(own) and (name in PER_TOKEN or not rows))
        if not is_shared and not (len(own) == len(rows) and fits(own, rows)):
            one = "one row" if name in PER_TOKEN else "a scalar"
            raise ValueError(
                f"{name} must be {one} or have one value for each row, with all the leading axes {rows}, "
                f"each full or 1; got {shape}"
            )


def _infer(args: Args) -> list[Spec]:
    rows, real = rows_of("logits", args.logits.shape), wide(args.logits.dtype)
    if hasattr(args, "tokens"):
        shared.require_per_row(args, ["tokens"], rows)
    shared.require_per_token(args, args.logits.shape[-1], rows)
    _require_every_axis(args, rows)
    return [Spec(rows, real), Spec((*rows, SOFTMAX_FIELDS), real)] if args.differentiated else [Spec(rows, real)]


def _scored(args: Args) -> Scored:
    return Scored(args.tokens, args.ignore_index) if hasattr(args, "tokens") else Scored()


def _score(backend: Computer, results: list[Array], args: Args, least_allowed: float | None = None) -> None:
    scores = results[0].reshape(-1)
    softmaxes = as_matrix(results[1]) if args.differentiated else None
    logits, scored = shared.logits_of(backend, args.logits, args), _scored(args)._replace(least_allowed=least_allowed)
    backend.score_rows(scores, softmaxes, scored, logits, shared.filters_of(args))


def _run(backend: Computer, results: list[Array], args: Args, *_: Any) -> None:
    if args.found:
        results[:] = args.found
    else:
        _score(backend, results, args)


def _check_numbers(args: Args, inputs: dict[str, Any]) -> None:
    token, length = inputs.get("tokens"), shared.vocabulary(args, args.logits)
    if args.check and type(token) is int and token != args.ignore_index and not 0 <= token < length:
        raise ValueError(f"tokens must be in [0, {length}), got {token}")
    if args.differentiated and type(inputs["temperature"]) is float and inputs["temperature"] == 0:
        raise ValueError(f"temperature must {_NOT_GREEDY}, got 0")


def _check(backend: Computer, args: Args) -> list[Array]:
    """Returns the results. Bad logits and tokens show in them, so the check costs no further read of the logits."""
    limits = checks.option_limits(args)
    if args.differentiated and hasattr(args.temperature, "shape"):
        limits.append(checks.Limit("temperature", args.temperature, LEAST_POSITIVE, LARGEST_FLOAT, _NOT_GREEDY))
    checks.require_good_options(backend, limits, args.logits)
    results = [backend.memory.empty(spec.shape, spec.dtype) for spec in _infer(args)]
    # The reference words every backend's refusals, and takes seconds to score a large batch.
    if isinstance(args.logits, np.ndarray):
        _require_tokens_in_range(backend, args, results[0].shape)
    least_allowed = -LARGEST_FLOAT if args.differentiated else -math.inf
    _score(backend, results, args, least_allowed)
    if (row := backend.find_outside(results[0], least_allowed, math.inf)) is not None:
        _refuse(backend, args, row, results[0])
    return results


def _require_tokens_in_range(backend: Computer, args: Args, rows: Shape) -> None:
    scored, length = _scored(args), shared.vocabulary(args, args.logits)
    if scored.tokens is not None:
        tokens = np.resize(scored.tokens, rows)
        rule = f"be in [0, {length})" + ("" if scored.ignored is None else f" or be {scored.ignored}")
        counted = np.where(tokens.astype(INT64) == scored.ignored, 0, tokens)
        checks.require_within(backend, [checks.Limit("tokens", counted, 0, length - 1, rule)])


def _refuse(backend: Computer, args: Args, row: int, scores: np.ndarray) -> NoReturn:
    if not np.isnan(scores.flat[row]):
        token = np.resize(args.tokens, scores.shape).flat[row]
        message = f"tokens must be kept by the options where a gradient is taken, got {token}"
        raise BadData.in_row(row, scores.shape, message, _NOT_KEPT)
    checks.refuse_row(backend, "logits", shared.logits_of(backend, args.logits, args), row)


def _run_gradient(backend: Computer, results: list[Array], args: Args, *_: Any) -> None:
    logits = shared.logits_of(backend, args.logits, args)
    softmaxes = as_matrix(args.softmaxes)
    backend.score_gradient(as_matrix(results[0]), args.cotangents.reshape(-1), softmaxes, _scored(args), logits)


def _gradient_op(name: str, tokens: dict[str, Input]) -> Op:
    """The filters and the temperature are in the softmaxes."""
    adjusting = {option: WEIGHING[option] for option in (*PENALTIES, *PER_TOKEN)}
    return Op(
        f"{name}_gradient",
        {"logits": LOGITS, "softmaxes": ARRAY, "cotangents": ARRAY} | tokens | adjusting,
        lambda args: [Spec(args.logits.shape, args.logits.dtype)],
        _run_gradient,
        Rows("logits", "softmaxes", *PER_TOKEN, per_row=("cotangents", *tokens, *PENALTIES)),
        in_place=False,
    )


def _score_op(name: str, tokens: dict[str, Input]) -> Op:
    backward = _gradient_op(name, tokens)

    def gradient(call: Call, softmaxes: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
        if "logits" not in call.wanted:
            return {}
        given = call.arrays | {"softmaxes": softmaxes[0], "cotangents": cotangents[0]}
        return {"logits": apply(backward, {own: given[own] for own in backward.inputs}, call.static, check=False)[0]}

    return Op(
        name,
        {"logits": LOGITS} | tokens | WEIGHING,
        _infer,
        _run,
        Rows("logits", *PER_TOKEN, per_row=(*tokens, *PER_ROW)),
        _check,
        _check_numbers,
        gradient=gradient,
        keep=inputs_only,
        when_differentiated={"differentiated": True},
        constant_results=(1,),
        in_place=False,
    )


LOG_PROBS, ENTROPY = _score_op("log_probs", _TOKENS), _score_op("entropy", {})


def _arguments(op: Op, given: dict[str, Any], options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and the static options."""
    shared.require_known(op.name, options, "out")
    arrays, static = shared.weighing(options)
    static["differentiated"] = False
    return given | arrays, static


def _apply(op: Op, arrays: dict[str, Any], static: dict[str, Any], options: Mapping[str, Any]) -> Array:
    return apply(op, arrays, static, out=options.get("out"), check=options.get("check", True), differentiable=True)[0]


@traceable
def log_probs(
    logits: ArrayLike,  # (..., vocabulary)
    tokens: IntegersLike,  # (...)
    *,
    ignore_index: int | None = None,
    **options: Unpack[_OptionsWithOut],
) -> Array:  # (...)
    """The log-probability with which `sample_logits` draws each row's token under these `options`.

    `logits` is (..., V) and `tokens` (...). The result has the bits of `Sampled.kept`, and is -inf outside the kept
    set. A row whose token is `ignore_index` gives 0 and has no gradient, whatever its logits are. An option is a scalar
    or has all the leading axes, each full or 1, as (B, 1) has for logits of (B, T, V). Options that only choose the
    noise are accepted and ignored, so that one set serves both calls.

    PyTorch and JAX get its gradient in `logits`, for which the kept set is a constant. It is worked out from the
    logits and six numbers a row. Temperature 0, an option that needs a gradient, and a token outside the kept set are
    then refused. With `check=False` such a token has a gradient of 0, and a bad row or token is NaN.

    >>> logits = np.log([[0.6, 0.2, 0.1, 0.1]] * 3)
    >>> np.exp(gk.random.log_probs(logits, [1, 2, -100], top_k=2, ignore_index=-100)).round(2).tolist()
    [0.25, 0.0, 1.0]
    """
    arrays, static = _arguments(LOG_PROBS, {"logits": logits, "tokens": tokens}, options)
    if ignore_index is not None:
        ignore_index = arguments.integer("ignore_index", ignore_index, -(2**63), 2**63 - 1)
    static["ignore_index"] = ignore_index
    return _apply(LOG_PROBS, arrays, static, options)


@traceable
def entropy(
    logits: ArrayLike,  # (..., vocabulary)
    **options: Unpack[_OptionsWithOut],
) -> Array:  # (...)
    """The entropy, in nats, of the distribution from which `sample_logits` draws under these `options`.

    `logits` is (..., V), and the result (...) is float32, or float64 for float64 or integer logits. The options and the
    gradient are as in `log_probs`. With `check=False` a bad row is NaN.

    >>> logits = np.log([[0.4, 0.4, 0.1, 0.1]] * 2)
    >>> (gk.random.entropy(logits, top_k=[2, 0]) / np.log(2)).round(2).tolist()
    [1.0, 1.72]
    """
    return _apply(ENTROPY, *_arguments(ENTROPY, {"logits": logits}, options), options)


@traceable
def scores_and_gradient(logits: Any, tokens: Any, cotangents: Any, **options: Any) -> tuple[Array, Array]:
    """What autograd makes of `log_probs`, or of `entropy` if `tokens` is None. The self-test has no autograd."""
    op, given = (ENTROPY, {}) if tokens is None else (LOG_PROBS, {"tokens": tokens})
    ignored = options.pop("ignore_index", None)
    arrays, static = _arguments(op, {"logits": logits} | given, options)
    static |= {"differentiated": True, "ignore_index": ignored}
    scores, softmaxes = apply(op, dict(arrays), static, check=options.get("check", True))
    assert op.gradient
    return scores, op.gradient(Call(op, arrays, static, wanted=("logits",)), [softmaxes], [cotangents])["logits"]
