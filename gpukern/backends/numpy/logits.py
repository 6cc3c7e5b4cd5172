"""The distribution of rows of logits, with the integer masses of logits_rules.cuh. Cuts are found here by sorting."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT64, INT64, UINT8, DType, wide
from ..interface import NO_DRAFT, Filters, Logits, Operand, Peaks
from .backend import reference
from .checks import find_outside
from .chunks import CHUNK, slices
from .elementary import exponential, logarithm
from .formats import convert, is_weight, set_invalid

# More columns give a tighter bound on the k-th logit, and longer loops to NumPy.
_COLUMNS_PER_TOKEN, _LEAST_COLUMNS = 4, 1024
# The logits in a batch. Under top-k few are left after two passes, so a larger batch spreads NumPy's overhead.
_BATCH, _TOP_K_BATCH = 2 * CHUNK, 32 * CHUNK


class Batch:
    """Some of the rows of a `shape`, by their flat numbers, and their share of arrays that broadcast to it."""

    def __init__(self, shape: tuple[int, ...], numbers: slice | np.ndarray) -> None:
        self.shape, self.numbers = shape, numbers
        flat = np.arange(numbers.start, numbers.stop) if isinstance(numbers, slice) else numbers
        self.first = int(flat[0])
        self.count = len(flat)
        self.index = np.unravel_index(flat, shape or (1,))

    def rows(self, array: np.ndarray) -> np.ndarray:
        """Shape (count or 1, the last axis)."""
        if array.ndim == 1:
            return array[None]
        if array.shape[:-1] == self.shape and array.ndim == 2:
            return array[self.numbers]
        return array[tuple(i * (n != 1) for i, n in zip(self.index[1 - array.ndim :], array.shape, strict=False))]

    def option(self, value: Operand, dtype: DType) -> np.ndarray:
        """Shape (count,)."""
        if type(value) in (int, float):
            return convert(np.array([value]), dtype).repeat(self.count)
        return np.broadcast_to(convert(self.rows(value[..., None])[:, 0], dtype), self.count)


def batches(logits: Logits, top_k: Operand = 0) -> Iterator[Batch]:
    *shape, length = logits.values.shape
    size = _TOP_K_BATCH if length > _LEAST_COLUMNS and np.all(top_k > 0) else _BATCH
    return (Batch(tuple(shape), rows) for rows in slices(math.prod(shape), size // length))


def adjusted(logits: Logits, batch: Batch) -> np.ndarray:
    """The rows after their bias, mask and penalties. A row with a bad penalty is NaN."""
    real = wide(logits.values.dtype)
    x = convert(batch.rows(logits.values), real)
    if not logits.is_adjusted:
        return x
    x = x.copy() if logits.bias is None else x + convert(batch.rows(logits.bias), real)
    if logits.bitmask is not None:
        allowed = np.unpackbits(batch.rows(logits.bitmask).view(UINT8), 1, x.shape[1], "little")
        np.copyto(x, -np.inf, where=allowed == 0)
    given = (logits.repetition_penalty, logits.frequency_penalty, logits.presence_penalty)
    penalties = np.stack([batch.option(penalty, FLOAT64) for penalty in given])
    _penalize(x, logits, batch, convert(penalties, real))
    are_valid = (penalties[0] > 0) & np.isfinite(penalties).all(0)
    if logits.output_counts is None:
        # A penalty that is on must have something to fall on.
        are_valid &= ((penalties[0] == 1) | (logits.prompt_mask is not None)) & (penalties[1:] == 0).all(0)
    x[~are_valid] = np.nan
    return x


def _penalize(x: np.ndarray, logits: Logits, batch: Batch, penalties: np.ndarray) -> None:
    if logits.output_counts is None and logits.prompt_mask is None:
        return
    counts = np.zeros_like(x)
    if logits.output_counts is not None:
        counts[...] = batch.rows(logits.output_counts)
    if logits.drafts is not None:
        group, place = batch.index
        tokens = logits.drafts[group, : place.max()].astype(INT64)
        is_earlier = np.arange(tokens.shape[1]) < place[:, None]
        row, earlier = np.nonzero(is_earlier & (tokens >= 0) & (tokens < x.shape[1]))
        np.add.at(counts, (row, tokens[row, earlier]), 1)
    seen = counts != 0 if logits.prompt_mask is None else (counts != 0) | (batch.rows(logits.prompt_mask) != 0)
    row, token = np.divmod(np.flatnonzero(seen), x.shape[1])
    own = x[row, token]
    count = counts[row, token]
    repetition, frequency, presence = penalties[:, row]
    own = np.where(np.signbit(own), own * repetition, own / repetition)
    x[row, token] = np.where(count < 0, np.nan, np.where(count > 0, own - (frequency * count + presence), own))


def _maxima(logits: Logits) -> np.ndarray:
    peaks = np.empty(math.prod(logits.values.shape[:-1]), wide(logits.values.dtype))
    for batch in batches(logits):
        peaks[batch.numbers] = adjusted(logits, batch).max(1)
    return peaks


@reference
def logit_peaks(logits: Logits, with_raw: bool = False) -> Peaks:
    return Peaks(_maxima(logits), _maxima(Logits(logits.values)) if with_raw and logits.is_adjusted else None)


def past_drafts(drafts: np.ndarray) -> np.ndarray:
    """Whether each of the target's places follows one that has no draft, so that nothing reads it."""
    is_past = np.zeros((len(drafts), drafts.shape[1] + 1), bool)
    is_past[:, 1:] = drafts.astype(INT64) == NO_DRAFT
    return is_past


@reference
def has_bad_row(peaks: Peaks, bounds: Sequence[tuple[np.ndarray, float, float]], drafts: np.ndarray | None) -> bool:
    """Whether a row's maximum is not finite, or one of the dense arrays has a value outside its [low, high].

    With `drafts`, the rows are their target's. Those past the drafts do not count, and no draft may stand there.
    """
    if drafts is not None:
        is_past = past_drafts(drafts)
        if (is_past[:, :-1] & (drafts != NO_DRAFT)).any():
            return True
        peaks = Peaks(peaks.adjusted[~is_past.ravel()])
    are_finite = all(np.isfinite(maxima).all() for maxima in (peaks.adjusted, peaks.raw) if maxima is not None)
    return not are_finite or any(find_outside(*own) is not None for own in bounds)


def shortlist(x: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's values from `floor` up, in order and padded with -inf, and their columns."""
    row, column = np.divmod(np.flatnonzero(x >= floor[:, None]), x.shape[1])
    place = np.arange(len(row)) - np.searchsorted(row, np.arange(len(x)))[row]
    shape = (len(x), int(place.max(initial=0)) + 1)
    values, columns = np.full(shape, -np.inf, x.dtype), np.zeros(shape, INT64)
    values[row, place], columns[row, place] = x[row, column], column
    return values, columns


def bound_on_kth(x: np.ndarray, k: np.ndarray) -> np.ndarray | None:
    """At most the k-th highest of each row, and close to it. None if k is too large for that to pay."""
    rows, length = x.shape
    if k.min() < 1 or k.max() > length // (2 * _COLUMNS_PER_TOKEN):
        return None
    columns = min(max(_COLUMNS_PER_TOKEN * int(k.max()), _LEAST_COLUMNS), length)
    return np.sort(x[:, : length - length % columns].reshape(rows, -1, columns).max(1))[np.arange(rows), -k]


class Distribution:
    """A batch of rows after temperature and filters.

    `weights` and `masses` are those of `tokens`, which hold all that a row keeps, in order. None stands for all.
    """

    def __init__(self, logits: Logits, peaks: np.ndarray, filters: Filters, batch: Batch) -> None:
        self.x, self.peak = adjusted(logits, batch), peaks[batch.numbers]
        temperature, top_p, min_p = (
            batch.option(v, FLOAT64) for v in (filters.temperature, filters.top_p, filters.min_p)
        )
        top_k = batch.option(filters.top_k, INT64)
        self.valid = np.isfinite(self.peak) & is_weight(temperature) & (top_k >= -1)
        self.valid &= (top_p > 0) & (top_p <= 1) & (min_p >= 0) & (min_p <= 1)
        real, length, largest = self.x.dtype, self.x.shape[1], np.finfo(self.x.dtype).max
        self.greedy, self.unit_bits = temperature == 0, 63 - length.bit_length()
        self._inverse_temperature = convert((1 / np.abs(temperature)).clip(2.0**-126, largest), real)
        self._floor = np.where(self.greedy, self.peak, -largest)
        least_share = convert(min_p, real)
        self._least_share = least_share if filters.min_p_first else np.zeros_like(least_share)

        self._values = self.x
        self.tokens: np.ndarray | None = None
        top_k = np.where(self.greedy, 1, top_k * (top_k < length))
        if (bound := bound_on_kth(self.x, top_k)) is not None:
            self._narrow(np.maximum(bound, -largest))
        if (top_k > 0).any() or (top_p < 1).any():
            self._cut(top_k, top_p)
            if (self._floor > -largest).all():
                self._narrow(self._floor)
        self._least_share = least_share
        self.weights = self._weights_of(self._values)
        if self.greedy.any():
            self.weights[self.greedy] *= (self.weights[self.greedy] > 0).cumsum(1) == 1
        self.masses = self.weights.astype(INT64)
        self.total = self.masses.sum(1)

    def _narrow(self, floor: np.ndarray) -> None:
        self._values, columns = shortlist(self._values, floor)
        self.tokens = columns if self.tokens is None else np.take_along_axis(self.tokens, columns, 1)

    def _log_shares(self, values: np.ndarray) -> np.ndarray:
        return (values - self.peak[:, None]) * self._inverse_temperature[:, None]

    def _keeps(self, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return (values >= self._floor[:, None]) & (shares >= self._least_share[:, None])

    def _weights_of(self, values: np.ndarray) -> np.ndarray:
        shares = exponential(self._log_shares(values))
        shares *= self._keeps(values, shares)
        shares *= 2.0**self.unit_bits
        return shares

    def _cut(self, top_k: np.ndarray, top_p: np.ndarray) -> None:
        row, descending = np.arange(len(top_k)), np.sort(self._values)[:, ::-1]
        kth = descending[row, top_k.clip(0, descending.shape[1]) - 1]
        self._floor = np.where(top_k > 0, np.maximum(self._floor, kth), self._floor)
        if (top_p < 1).any():
            descending = descending[:, : max(1, int((descending >= self._floor[:, None]).sum(1).max()))]
            running = self._weights_of(descending).astype(INT64).cumsum(1)
            needed = np.maximum((top_p * running[:, -1]).astype(INT64), 1)
            self._floor = np.where(top_p < 1, descending[row, (running >= needed[:, None]).argmax(1)], self._floor)

    def token_at(self, columns: np.ndarray) -> np.ndarray:
        return columns if self.tokens is None else self.tokens[np.arange(len(columns)), columns]

    def every_weight(self) -> np.ndarray:
        if self.tokens is None:
            return self.weights
        weights, (row, column) = np.zeros_like(self.x), np.nonzero(self.weights)
        weights[row, self.tokens[row, column]] = self.weights[row, column]
        return weights

    def _own(self, tokens: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
        """For tokens of shape (rows, any): their logits, whether a greedy row passes them over, and which are valid."""
        valid = self.valid[:, None] & (tokens >= 0) & (tokens < self.x.shape[1])
        passed_over = self.greedy.any() and self.greedy[:, None] & (
            tokens != self.token_at(self.masses.argmax(1))[:, None]
        )
        return np.take_along_axis(self.x, tokens * valid, 1), passed_over, valid

    def probability(self, tokens: np.ndarray) -> np.ndarray:
        """In float64, and NaN for a bad row or token."""
        values, passed_over, valid = self._own(tokens)
        masses = np.where(passed_over, 0, self._weights_of(values).astype(INT64))
        return np.where(valid, masses / self.total[:, None], np.nan)

    def log_prob(self, tokens: np.ndarray) -> np.ndarray:
        values, passed_over, valid = self._own(tokens)
        own = self._log_shares(values)
        log_total = logarithm(self.total.astype(FLOAT64), -self.unit_bits)
        kept = self._keeps(values, exponential(own)) & np.logical_not(passed_over)
        return set_invalid(np.where(kept, convert(own - log_total[:, None] + 0, own.dtype), -np.inf), valid)
