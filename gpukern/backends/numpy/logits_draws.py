"""Draws and log-probabilities from logits, as in logits_draw.cuh and the kernels that use it."""

from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from ..interface import NO_DRAFT, Filters, Logits, Peaks, RowNoise, WeighedDraft
from .backend import reference
from .chunks import CHUNK, indices, slices
from .elementary import logarithm
from .formats import convert
from .logits import Batch, Distribution, batches, bound_on_kth, past_drafts, shortlist
from .philox import multiply_high, stream_keys, words, words_of_keys

_NO_FILTERS = Filters(1.0, 0, 1.0, 0.0, False)


class _RowStreams:
    """The random words of a batch of rows."""

    def __init__(self, noise: RowNoise, batch: Batch) -> None:
        self._stream, self._gumbel, self._keys = noise.stream, noise.gumbel, None
        if noise.seeds is None:
            self._positions = indices(noise.first_row + batch.first, batch.count)
        else:
            seeds, steps = batch.option(noise.seeds, UINT64), batch.option(noise.steps, UINT64)
            self._positions = np.zeros(batch.count, UINT64)
            self._keys = stream_keys(seeds, noise.stream.tag, steps)

    def _words(self, rows: slice | np.ndarray, index: np.ndarray, slot: Any) -> np.ndarray:
        if self._keys is None:
            return words(self._stream, index, slot)
        keys, salts = self._keys
        return words_of_keys(keys[:, rows], salts[rows], index, slot)

    def word(self, slot: int) -> np.ndarray:
        return self._words(slice(None), self._positions, slot).view(UINT64)[:, 0]

    def _waits(self, row: np.ndarray, token: np.ndarray) -> np.ndarray:
        # Neighbouring tokens share a call.
        group = token >> 2
        is_first = np.concatenate([[True], (group[1:] != group[:-1]) | (row[1:] != row[:-1])])
        calls = self._words(row[is_first], group[is_first].view(UINT64), ~self._positions[row[is_first]])
        own = calls[is_first.cumsum() - 1, token & 3]
        u = (own.astype(FLOAT32) + 0.5) * 2.0**-32
        series = u + u * u * (0.5 + u * (1 / 3 + u * 0.25))
        return np.where(own < 2**26, series, -logarithm((~own).astype(FLOAT32) + 0.5, -32))

    def draw(self, weights: np.ndarray, masses: np.ndarray, tokens: np.ndarray | None) -> np.ndarray:
        """A column of each row, whose columns are these `tokens`."""
        if not self._gumbel:
            sums = masses.cumsum(1).view(UINT64)
            return (sums > multiply_high(self.word(0), sums[:, -1])[:, None]).argmax(1)
        scores, (rows, columns) = np.zeros(weights.shape, FLOAT32), np.nonzero(masses)
        for piece in slices(len(rows)):
            at = rows[piece], columns[piece]
            waits = self._waits(at[0], at[1] if tokens is None else tokens[at])
            scores[at] = convert(weights[at], FLOAT32) * (1 / waits)
        return scores.argmax(1)


def _sample(
    tokens: np.ndarray, kept: np.ndarray | None, logits: Logits, peaks: np.ndarray, filters: Filters, noise: RowNoise
) -> None:
    for batch in batches(logits, filters.top_k):
        rows = Distribution(logits, peaks, filters, batch)
        columns = _RowStreams(noise, batch).draw(rows.weights, rows.masses, rows.tokens)
        tokens[batch.numbers] = drawn = np.where(rows.valid, rows.token_at(columns), -1)
        if kept is not None:
            kept[batch.numbers] = rows.log_prob(drawn[:, None])[:, 0]


@reference
def sample_logits(tokens: np.ndarray, logits: Logits, peaks: Peaks, filters: Filters, noise: RowNoise) -> None:
    """A token for each row. `tokens` is flat."""
    _sample(tokens, None, logits, peaks.adjusted, filters, noise)


@reference
def sample_with_log_probs(
    results: list[np.ndarray], logits: Logits, peaks: Peaks, filters: Filters, noise: RowNoise
) -> None:
    """Fills the fields of `Sampled`, whose rows are flat."""
    tokens, raw, kept, top_tokens, top_raw = results
    _sample(tokens, kept, logits, peaks.adjusted, filters, noise)
    raw_peaks = peaks.adjusted if peaks.raw is None else peaks.raw
    _raw_log_probs(raw, top_tokens, top_raw, tokens, Logits(logits.values), raw_peaks)


def _raw_log_probs(
    raw: np.ndarray, top_tokens: np.ndarray, top_raw: np.ndarray, tokens: np.ndarray, logits: Logits, peaks: np.ndarray
) -> None:
    """The unfiltered log-probabilities of the flat `tokens`, and each row's likeliest, ties in order, with theirs."""
    top_n = top_tokens.shape[1]
    for batch in batches(logits):
        rows = Distribution(logits, peaks, _NO_FILTERS, batch)
        rows.valid &= tokens[batch.numbers] >= 0
        raw[batch.numbers] = rows.log_prob(tokens[batch.numbers, None])[:, 0]
        if not top_n:
            continue
        bound = bound_on_kth(rows.x, np.full(batch.count, top_n)) if rows.valid.all() else None
        values, listed = (rows.x, None) if bound is None else shortlist(rows.x, bound)
        likeliest = np.argsort(-values, kind="stable")[:, :top_n]
        likeliest = likeliest if listed is None else np.take_along_axis(listed, likeliest, 1)
        top_tokens[batch.numbers] = np.where(rows.valid[:, None], likeliest, -1)
        top_raw[batch.numbers] = rows.log_prob(likeliest)


@reference
def weigh_draft(tokens: np.ndarray, logits: Logits, peaks: Peaks, filters: Filters) -> WeighedDraft:
    """`tokens` has one for each row."""
    probabilities = np.empty(tokens.size, FLOAT64)
    for batch in batches(logits, filters.top_k):
        rows = Distribution(logits, peaks.adjusted, filters, batch)
        own = batch.option(tokens, INT64)
        probabilities[batch.numbers] = np.where(own == NO_DRAFT, 1.0, rows.probability(own[:, None])[:, 0])
    return WeighedDraft(logits, probabilities.reshape(tokens.shape), peaks.adjusted)


@reference
def verify_draft(
    results: list[np.ndarray],
    draft_tokens: np.ndarray,
    draft: WeighedDraft | None,
    logits: Logits,
    peaks: Peaks,
    filters: Filters,
    noise: RowNoise,
) -> None:
    """Fills the tokens and the counts accepted. With no `draft`, it was certain of each token."""
    (tokens, accepted), target = results, (logits, peaks.adjusted)
    for requests in slices(len(tokens), 2 * CHUNK // logits.values.shape[-1]):
        drafts = draft_tokens[requests].astype(INT64)
        own = _RowStreams(noise, Batch(accepted.shape, requests))
        tokens[requests], accepted[requests] = _verify(requests, drafts, draft, target, filters, own)


def _verify(
    requests: slice,
    drafts: np.ndarray,
    draft: WeighedDraft | None,
    target: tuple[Logits, np.ndarray],
    filters: Filters,
    noise: _RowStreams,
) -> tuple[np.ndarray, np.ndarray]:
    def distribution(logits: Logits, peaks: np.ndarray, place: int) -> Distribution:
        shape = logits.values.shape[:-1]
        return Distribution(
            logits, peaks, filters, Batch(shape, np.arange(requests.start, requests.stop) * shape[1] + place)
        )

    count, k = drafts.shape
    valid, last = np.ones(count, bool), np.full(count, -1)
    residual = np.empty((count, target[0].values.shape[-1]), target[1].dtype)
    is_past = past_drafts(drafts)
    drafts = np.pad(drafts, ((0, 0), (0, 1)), constant_values=NO_DRAFT)
    for place in range(k + 1):
        p, token = distribution(*target, place), drafts[:, place, None]
        has_ended = token[:, 0] == NO_DRAFT
        valid &= p.valid | is_past[:, place]
        if (all_accepted := (last < 0) & has_ended).any():
            last[all_accepted], residual[all_accepted] = place, p.every_weight()[all_accepted]
        if has_ended.all():
            continue
        wanted = p.probability(token)[:, 0]
        offered = draft.probabilities[requests, place] if draft else 1.0
        valid &= has_ended | (~is_past[:, place] & ~np.isnan(wanted) & (offered > 0))
        uniform = (noise.word(1 + place) >> 11).view(INT64) * 2.0**-53
        refused = (last < 0) & ~(uniform * offered < wanted)
        if refused.any():
            q = distribution(draft.logits, draft.summaries, place) if draft else None
            last[refused], residual[refused] = place, _residual(p, q, token)[refused]

    places, drawn = np.arange(k + 1), noise.draw(residual, residual.astype(INT64), None)
    tokens = np.where(places < last[:, None], drafts, drawn[:, None])
    return np.where(valid[:, None] & (places <= last[:, None]), tokens, -1), np.where(valid, last, -1)


def _residual(p: Distribution, q: Distribution | None, token: np.ndarray) -> np.ndarray:
    """The weights of max(p - q, 0) on p's scale, or p's own where rounding leaves none. No q means a sure `token`."""
    weights, unit = p.every_weight(), 2.0**p.unit_bits
    taken = q.every_weight() if q else (np.arange(weights.shape[1]) == token) * weights.dtype.type(unit)
    scale = convert(p.total / (q.total if q else unit), weights.dtype)
    # The draft's vocabulary may be the shorter.
    left, shared = weights.copy(), slice(taken.shape[1])
    left[:, shared] = np.maximum(weights[:, shared] - taken * scale[:, None], 0)
    return np.where((left >= 1).any(1, keepdims=True), left, weights)
