"""Speculative sampling."""

from collections.abc import Sequence
from typing import Any

from .._core.dtypes import INT64, INTEGERS, wide
from .._core.operation import Args, Input, Op, Spec
from .._core.shapes import rows_of, shape_or_scalar
from .._core.splits import Along, Split
from .._interop import apply, traceable
from ..backends.interface import Array, Computer, Logits, Stream
from . import _logit_options as shared
from ._logit_options import DRAWING, LOGITS, PER_ROW, PER_TOKEN, SEEDS

_INPUTS = {
    "target_logits": LOGITS,
    "draft_logits": LOGITS._replace(optional=True),
    "draft_tokens": Input(INTEGERS),
} | DRAWING


def _infer(args: Args) -> list[Spec]:
    target, draft = args.target_logits, args.draft_logits
    if len(rows_of("target_logits", target.shape)) != 2 or target.shape[1] == 0:
        raise ValueError(f"target_logits must have shape (requests, drafts + 1, vocabulary), got {target.shape}")
    requests, places, length = target.shape
    for name, shape in (("draft_tokens", (requests, places - 1)), ("draft_logits", (requests, places - 1, length))):
        if (given := getattr(args, name)) is not None and given.shape != shape:
            raise ValueError(f"{name} must have shape {shape} for target_logits of {target.shape}, got {given.shape}")
    if draft is not None and wide(draft.dtype) != wide(target.dtype):
        raise TypeError(f"both logits must fit float32, or neither: got {target.dtype} and {draft.dtype}")
    shared.require_per_row(args, PER_ROW, (requests,), (requests, places))
    shared.require_per_row(args, SEEDS, (requests,))
    shared.require_per_token(args, length, (requests,), (requests, places))
    return [Spec((requests, places), INT64), Spec((requests,), INT64)]


def _split(args: Args, results: Sequence[Spec]) -> Split:
    requests, arrays = args.target_logits.shape[0], {}
    for name in _INPUTS:
        shape = shape_or_scalar(getattr(args, name))
        if len(shape) > (name in PER_TOKEN) and shape[0] == requests:
            arrays[name] = (Along(0), *[None] * (len(shape) - 1))
    return Split((requests,), (1,), arrays, [(Along(0), None), (Along(0),)])


def _by_place(args: Args) -> Args:
    """The options, with an axis of length 1 for the places where they have one value for each request."""
    changed = {name: value[:, None] for name in PER_ROW if getattr(value := getattr(args, name), "ndim", 0) == 1}
    changed |= {name: value[:, None] for name in PER_TOKEN if getattr(value := getattr(args, name), "ndim", 0) == 2}
    return Args(**vars(args) | changed)


def _models(backend: Computer, args: Args) -> dict[str, Logits]:
    target = shared.logits_of(backend, args.target_logits, _by_place(args))
    counts = target.output_counts
    if counts is not None and (counts.ndim == 1 or counts.shape[1] == 1):
        target = target._replace(drafts=args.draft_tokens)
    if args.draft_logits is None:
        return {"target_logits": target}
    return {
        "target_logits": target,
        "draft_logits": target._replace(values=shared.readable(backend, args.draft_logits)),
    }


def _check(backend: Computer, args: Args) -> list[tuple[Logits, Array]]:
    shared.check_options(backend, args)
    length = args.target_logits.shape[-1]
    shared.require_in_each_row(backend, "draft_tokens", args.draft_tokens, 0, length - 1, f"be in [0, {length})")
    return [(logits, shared.checked_peaks(backend, name, logits)) for name, logits in _models(backend, args).items()]


def _run(backend: Computer, results: list[Array], args: Args, stream: Stream, first_request: Any) -> None:
    models = args.found or [(logits, backend.logit_peaks(logits)) for logits in _models(backend, args).values()]
    noise = shared.noise_of(args, stream, first_request)
    backend.verify_draft(tuple(results), args.draft_tokens, models, shared.filters_of(_by_place(args)), noise)


VERIFY_DRAFT = Op("verify_draft", _INPUTS, _infer, _run, _split, _check)


@traceable
def verify_draft(target_logits: Any, draft_logits: Any, draft_tokens: Any, **options: Any) -> tuple[Array, Array]:
    """Speculative sampling: turns k drafted tokens into 1 to k + 1 tokens that have the target's law.

    `target_logits` is (B, k + 1, V), `draft_tokens` (B, k), and `draft_logits` (B, k, V), or None for a draft that was
    not random. A token is accepted with probability min(1, p / q). The first refused place is drawn from max(p - q, 0);
    if there is none, one more token is drawn from p. It returns the tokens, (B, k + 1) and padded with -1, and the
    number of drafts accepted, (B,).

    The `options` are those of `sample_logits`, and apply to both models: draw the draft with the same ones. Each has
    a value or row for all requests, for each, or for each of the (B, k + 1) places. `output_counts` that are not given
    for each place grow by the drafts before it. Seeds and steps are one for each request, and give noise that is
    independent of the draft's. With `check=False` a bad request is all -1.

    >>> target, draft = np.log([[[0.2, 0.4, 0.4]] * 2] * 20_000), np.log([[[0.6, 0.2, 0.2]]] * 20_000)
    >>> seeds = np.arange(20_000)
    >>> drafted = gk.random.sample_logits(draft[:, 0], row_seeds=seeds)
    >>> tokens, accepted = gk.random.verify_draft(target, draft, drafted[:, None], row_seeds=seeds)
    >>> (np.bincount(tokens[:, 0]) / 20_000).round(1).tolist(), round(float(accepted.mean()), 1)
    ([0.2, 0.4, 0.4], 0.6)
    """
    shared.require_known("verify_draft", options)
    arrays, static, call = shared.drawing(options, "verify_draft")
    given = {"target_logits": target_logits, "draft_logits": draft_logits, "draft_tokens": draft_tokens}
    tokens, accepted = apply(VERIFY_DRAFT, given | arrays, static, **call)
    return tokens, accepted
