"""Speculative sampling."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from .._core.array_types import ArrayLike, IntegersLike
from .._core.data_checks import BadData
from .._core.dtypes import INT64, INTEGERS, wide
from .._core.operation import Args, Input, Op, Spec
from .._core.shapes import rows_of, shape_or_scalar
from .._core.splits import Along, Split
from .._interop import apply, traceable
from ..backends.interface import NO_DRAFT, Array, Computer, Logits, Peaks, Stream, WeighedDraft
from ..backends.numpy.logits import past_drafts
from . import _logit_checks as checks
from . import _logit_options as shared
from ._logit_options import DRAWING, LEAST_POSITIVE, LOGITS, PER_ROW, PER_TOKEN, SEEDS, Options

_INPUTS = {
    "target_logits": LOGITS,
    "draft_logits": LOGITS._replace(optional=True),
    "draft_tokens": Input(INTEGERS),
} | DRAWING
_PROBABILITY = "the probability of draft_tokens under draft_logits"
_DRAWN_RULE = "be positive (draw the drafts with these options, or pass draft_logits=None if they were not random)"


def _require_draft_fits(args: Args, target: Spec, draft: Spec) -> None:
    requests, places, length = target.shape
    if rows_of("draft_logits", draft.shape) != (requests, places - 1):
        shape = requests, places - 1, length
        raise ValueError(f"draft_logits must have shape {shape} for target_logits of {target.shape}, got {draft.shape}")
    if args.vocab_size is None and draft.shape[-1] > length:
        raise ValueError(
            f"draft_logits must have at most the target's {length} tokens, got {draft.shape[-1]}. "
            "If the logits are padded, pass vocab_size"
        )
    if wide(draft.dtype) != wide(target.dtype):
        raise TypeError(f"both logits must fit float32, or neither: got {target.dtype} and {draft.dtype}")


def _infer(args: Args) -> list[Spec]:
    target = args.target_logits
    if len(rows_of("target_logits", target.shape)) != 2 or target.shape[1] == 0:
        raise ValueError(f"target_logits must have shape (requests, drafts + 1, vocabulary), got {target.shape}")
    requests, places, length = target.shape
    if (given := args.draft_tokens.shape) != (shape := (requests, places - 1)):
        raise ValueError(f"draft_tokens must have shape {shape} for target_logits of {target.shape}, got {given}")
    if args.draft_logits is not None:
        _require_draft_fits(args, target, args.draft_logits)
    shared.require_per_row(args, PER_ROW, (requests,), (requests, places))
    shared.require_per_row(args, SEEDS, (requests,))
    shared.require_per_token(args, length, (requests,), (requests, places))
    return [Spec((requests, places), INT64), Spec((requests,), INT64)]


def _split(args: Args, results: Sequence[Spec]) -> Split:
    requests, arrays = args.target_logits.shape[0], {}
    for name in _INPUTS:
        shape = shape_or_scalar(getattr(args, name))
        leading = shape[:-1] if name in PER_TOKEN else shape
        if leading and leading[0] == requests:
            arrays[name] = (Along(0), *[None] * (len(shape) - 1))
    return Split((requests,), (1,), arrays, [(Along(0), None), (Along(0),)])


def _by_place(args: Args) -> Args:
    """The options, with an axis of length 1 for the places where they have one value for each request."""
    changed = {name: value[:, None] for name in PER_ROW if getattr(value := getattr(args, name), "ndim", 0) == 1}
    changed |= {name: value[:, None] for name in PER_TOKEN if getattr(value := getattr(args, name), "ndim", 0) == 2}
    return Args(**vars(args) | changed)


def _drafts_count(target: Logits) -> bool:
    """Whether each place must count the drafts before it as output."""
    counts = target.output_counts
    if counts is None:
        return target.prompt_mask is not None
    return bool(counts.ndim == 1 or counts.shape[1] == 1)


def _read(backend: Computer, args: Args) -> tuple[WeighedDraft | None, Logits, Peaks]:
    """The draft, and the target with its peaks."""
    by_place = _by_place(args)
    target = shared.logits_of(backend, args.target_logits, by_place)
    if _drafts_count(target):
        target = target._replace(drafts=args.draft_tokens)
    draft = None
    if args.draft_logits is not None:
        logits = shared.logits_of(backend, args.draft_logits, by_place)._replace(drafts=target.drafts)
        draft = backend.weigh_draft(args.draft_tokens, logits, backend.logit_peaks(logits), shared.filters_of(by_place))
    return draft, target, backend.logit_peaks(target)


def _require_padding_last(drafts: np.ndarray, follows_padding: np.ndarray) -> None:
    if follows_padding.any():
        position = int(follows_padding.argmax())
        message = f"draft_tokens must have their padding of -1 last, got {drafts.flat[position]} after it"
        raise BadData.at(position, drafts.shape, message)


def _without(peaks: Peaks, is_unread: np.ndarray) -> Peaks:
    """The reference's peaks, with a harmless one for each row that nothing reads."""
    return Peaks(np.where(is_unread.ravel(), 0, peaks.adjusted))


def _check(backend: Computer, args: Args) -> tuple[WeighedDraft | None, Logits, Peaks]:
    draft, target, peaks = found = _read(backend, args)
    drafts = args.draft_tokens
    length = (draft.logits if draft else target).values.shape[-1]
    rule = f"be in [0, {length}), or -1 for padding"
    limits = [*checks.option_limits(args), checks.Limit("draft_tokens", drafts, NO_DRAFT, length - 1, rule)]
    # A bad row of the draft's logits breaks this limit too.
    possible = [checks.Limit(_PROBABILITY, draft.probabilities, LEAST_POSITIVE, 1, _DRAWN_RULE)] if draft else []
    if checks.is_bad(backend, peaks, limits + possible, drafts):
        # Only the reference gets here, to find the fault.
        checks.require_within(backend, limits)
        is_past, is_padding = past_drafts(drafts), drafts == NO_DRAFT
        _require_padding_last(drafts, is_past[:, :-1] & ~is_padding)
        checks.require_finite_peaks(backend, "target_logits", target, _without(peaks, is_past))
        if draft:
            own_peaks = _without(backend.logit_peaks(draft.logits), is_padding)
            checks.require_finite_peaks(backend, "draft_logits", draft.logits, own_peaks)
        checks.require_within(backend, possible)
    return found


def _run(backend: Computer, results: list[Array], args: Args, stream: Stream, first_request: Any) -> None:
    models = args.found or _read(backend, args)
    noise = shared.noise_of(args, stream, first_request)
    backend.verify_draft(results, args.draft_tokens, *models, shared.filters_of(_by_place(args)), noise)


VERIFY_DRAFT = Op("verify_draft", _INPUTS, _infer, _run, _split, _check)


@traceable
def verify_draft(
    target_logits: ArrayLike,  # (B, k + 1, V)
    draft_logits: ArrayLike | None,  # (B, k, V)
    draft_tokens: IntegersLike,  # (B, k)
    **options: Unpack[Options],
) -> tuple[Array, Array]:  # (B, k + 1), (B,)
    """Speculative sampling: turns k drafted tokens into 1 to k + 1 tokens that have the target's law.

    `target_logits` is (B, k + 1, V), `draft_tokens` (B, k), and `draft_logits` (B, k, V), or None for a draft that was
    not random. A token is accepted with probability min(1, p / q). The first refused place is drawn from max(p - q, 0);
    if there is none, one more token is drawn from p. It returns the tokens, (B, k + 1) and padded with -1, and the
    number of drafts accepted, (B,).

    A request with fewer than k drafts ends its `draft_tokens` with -1. Its extra token comes from the first padded
    place, and the logits that it has no use for may hold anything. The draft's vocabulary may be a prefix of the
    target's: it then never offers the other tokens.

    The `options` are those of `sample_logits`, and apply to both models: draw the draft with the same ones. A draft
    that could not have been drawn that way is refused. Each option has a value or row for all requests, for each, or
    for each of the (B, k + 1) places. Penalties count the drafts before each place as output, unless `output_counts`
    is given for each place. Seeds and steps are one for each request, and give noise that is independent of the
    draft's. With `check=False` a bad request is all -1.

    >>> target, draft = np.log([[[0.2, 0.4, 0.4]] * 2] * 20_000), np.log([[[0.6, 0.2, 0.2]]] * 20_000)
    >>> seeds = np.arange(20_000)
    >>> drafted = gk.random.sample_logits(draft[:, 0], row_seeds=seeds, row_steps=0)
    >>> tokens, accepted = gk.random.verify_draft(target, draft, drafted[:, None], row_seeds=seeds, row_steps=0)
    >>> (np.bincount(tokens[:, 0]) / 20_000).round(1).tolist(), round(float(accepted.mean()), 1)
    ([0.2, 0.4, 0.4], 0.6)
    """
    shared.require_known("verify_draft", options)
    arrays, static, call = shared.drawing(options, "verify_draft", target_logits)
    given = {"target_logits": target_logits, "draft_logits": draft_logits, "draft_tokens": draft_tokens}
    tokens, accepted = apply(VERIFY_DRAFT, given | arrays, static, **call)
    return tokens, accepted
