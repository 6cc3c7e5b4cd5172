"""Poisson, binomial and multinomial counts, as in counts.cuh and multinomial_counts.cu, which explain them."""

from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT64, INT64, LARGEST_FLOAT, UINT64
from ..interface import LARGEST_MEAN, Operand, Origin, Stream
from .backend import reference
from .chunks import CHUNK, indices, pad_columns, read, runs, slices
from .elementary import exponential, logarithm
from .formats import convert, is_weight
from .philox import words

_LEAST_REJECTION_MEAN, _INVERSION_STEPS, _ATTEMPTS = 10, 64, 128
_BAD, _REJECTED = -1, -2
_ROOT_TWO_PI = 2.5066282746310002
# For 1 to 7.
_STIRLING_ERRORS = np.array(
    [
        0.08106146679532726,
        0.0413406959554093,
        0.02767792568499834,
        0.020790672103765093,
        0.016644691189821193,
        0.013876128823070748,
        0.01189670994589177,
    ]
)


def _log_one_plus(x: np.ndarray) -> np.ndarray:
    total = 1 + x
    return logarithm(total) + (x - (total - 1)) / total


def _stirling_error(m: np.ndarray) -> np.ndarray:
    r = 1 / m
    s = r * r
    error = r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188)))))
    small = np.flatnonzero(m <= len(_STIRLING_ERRORS))
    error[small] = _STIRLING_ERRORS[m[small].astype(INT64) - 1]
    return error


def _saddle_point(k: np.ndarray, excess: np.ndarray, mean: np.ndarray) -> np.ndarray:
    following, gap = k.astype(FLOAT64) + 1, excess + 1
    return gap - following * _log_one_plus(gap / mean) - _stirling_error(following)


def _propose(mean: Any, shift: float, a: Any, b: Any, across: Any, up: Any) -> tuple[Any, Any, Any]:
    """The count, its excess over the mean, and the height under the hat."""
    u = across - 0.5
    edge, whole = 1 / (0.5 - np.abs(u)), mean.astype(INT64)
    fraction = mean - whole
    steps = np.floor(((2 * a * edge + b) * u + (fraction + shift)).clip(-(2.0**56), 2.0**56))
    return whole + steps.astype(INT64), steps - fraction, up / (a * edge * edge + b)


class Poisson:
    def __init__(self, n: np.ndarray, mean: np.ndarray) -> None:
        self.valid = (mean >= 0) & (mean <= LARGEST_MEAN)
        self.mean = np.where(self.valid, mean, 0)

    def chance_of_none(self, at: np.ndarray) -> np.ndarray:
        return exponential(-self.mean[at])

    def growth(self, at: np.ndarray, k: int) -> np.ndarray:
        return self.mean[at]

    def by_rejection(self, at: np.ndarray, across: np.ndarray, up: np.ndarray) -> np.ndarray:
        mean = self.mean[at]
        b = 0.931 + 2.53 * np.sqrt(mean)
        count, excess, height = _propose(mean, 0.43, 0.02483 * b - 0.059, b, across, up)
        hat, k = (1.1239 + 1.1328 / (b - 3.4)) * (1.01 * _ROOT_TWO_PI), np.maximum(count, 0)
        level = logarithm(height * hat * mean / np.sqrt(k + 1.0))
        return np.where((count >= 0) & (level <= _saddle_point(k, excess, mean)), count, _REJECTED)

    def result(self, counts: np.ndarray) -> np.ndarray:
        return np.where(self.valid, counts, _BAD)


class Binomial:
    def __init__(self, n: np.ndarray, p: np.ndarray) -> None:
        self.valid, self.flipped = (n >= 0) & (p >= 0) & (p <= 1), p > 0.5
        self.n = np.where(self.valid, n, 0)
        self.p = np.where(self.valid, np.minimum(p, 1 - p), 0)
        self.mean, self.odds = self.n * self.p, self.p / (1 - self.p)

    def chance_of_none(self, at: np.ndarray) -> np.ndarray:
        return exponential(self.n[at] * _log_one_plus(-self.p[at]))

    def growth(self, at: np.ndarray, k: int) -> np.ndarray:
        return np.maximum(self.n[at] - k, 0) * self.odds[at]

    def by_rejection(self, at: np.ndarray, across: np.ndarray, up: np.ndarray) -> np.ndarray:
        n, p, mean = self.n[at], self.p[at], self.mean[at]

        def saddle_points(k: np.ndarray, excess: np.ndarray) -> np.ndarray:
            return _saddle_point(k, excess, mean) + _saddle_point(n - k, -excess, n - mean)

        def spread(k: np.ndarray) -> np.ndarray:
            return (k + 1.0) * ((n - k) + 1.0)

        deviation = np.sqrt(mean * (1 - p))
        b = 1.15 + 2.53 * deviation
        count, excess, height = _propose(mean, 0.5, 0.0248 * b - 0.0873 + 0.01 * p, b, across, up)
        fraction = mean - mean.astype(INT64)
        carry = fraction + p >= 1
        mode, k = mean.astype(INT64) + carry, count.clip(0, n)
        level = logarithm(height * ((2.83 + 5.1 / b) * deviation) * np.sqrt(spread(mode) / spread(k)))
        limit = saddle_points(k, excess) - saddle_points(mode, carry - fraction)
        return np.where((k == count) & (level <= limit), k, _REJECTED)

    def result(self, counts: np.ndarray) -> np.ndarray:
        return np.where(self.valid, np.where(self.flipped, self.n - counts, counts), _BAD)


def _invert(law: Poisson | Binomial, at: np.ndarray, left: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(at), INT64)
    searching = np.arange(len(at))
    chance = law.chance_of_none(at)
    for k in range(_INVERSION_STEPS):
        passed = left > chance
        counts[searching] += passed
        # Those that have stopped never pass again, so they are dropped only when that pays.
        if 2 * np.count_nonzero(passed) <= len(passed):
            searching = searching[passed]
            at = at[passed]
            left = left[passed]
            chance = chance[passed]
            if not len(at):
                break
        left, chance = (left - chance) * (k + 1), chance * law.growth(at, k)
    return np.where(counts < _INVERSION_STEPS, counts, _REJECTED)


def _draw(law: Poisson | Binomial, stream: Stream, positions: np.ndarray) -> np.ndarray:
    counts, waiting = np.empty(len(positions), INT64), np.arange(len(positions))
    for slot in range(_ATTEMPTS):
        across, up = (((words(stream, positions[waiting], slot).view(UINT64) >> 12).view(INT64) + 0.5) * 2.0**-52).T
        small = law.mean[waiting] < _LEAST_REJECTION_MEAN
        if small.any():
            counts[waiting[small]] = _invert(law, waiting[small], across[small])
        if not small.all():
            counts[waiting[~small]] = law.by_rejection(waiting[~small], across[~small], up[~small])
        waiting = waiting[counts[waiting] == _REJECTED]
        if not len(waiting):
            break
    return law.result(counts)


@reference
def sample_counts(out: np.ndarray, n: Operand | None, chance: Operand, stream: Stream, origin: Origin) -> None:
    """Binomial counts of `n` trials with this chance each; or with no `n`, Poisson counts with this mean."""
    flat = out.reshape(-1)
    law = Poisson if n is None else Binomial
    for piece, positions, inside in runs(origin, out.size, 1):
        parameters = read(0 if n is None else n, out.shape, piece, INT64), read(chance, out.shape, piece, FLOAT64)
        size = piece.stop - piece.start
        flat[piece] = _draw(law(*[np.broadcast_to(v, size) for v in parameters]), stream, positions[inside])


def _halves(level: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two halves of each node above `level` on one scale, and the nodes' sums."""
    padded = pad_columns(level, 2)
    a, b = padded[:, 0::2], padded[:, 1::2]
    shrunk = (a < 0) | (b < 0) | (a + b > LARGEST_FLOAT)
    if shrunk.any():
        a, b = (np.where(half < 0, -half, np.where(shrunk, half * 2.0**-64, half)) for half in (a, b))
    return a, b, np.where(shrunk, -(a + b), a + b)


@reference
def multinomial_counts(out: np.ndarray, n: Operand, weights: np.ndarray, stream: Stream, first_row: int) -> None:
    """Both arrays are 2-D; the rows of `weights` repeat. `n` is a number, or one for each row."""
    rows, length = out.shape
    for batch in slices(rows, 2 * CHUNK // length):
        numbers = np.arange(batch.start, batch.stop)
        sums = convert(weights if len(weights) == 1 else weights[numbers % len(weights)], FLOAT64)
        sums = np.where(is_weight(sums), sums, np.nan)
        levels = list[tuple[np.ndarray, np.ndarray]]()
        while not levels or sums.shape[1] > 1:
            left, right, sums = _halves(sums)
            levels.append((left, right))
        trials = np.broadcast_to(read(n, (rows,), batch, INT64), len(numbers))[:, None]
        counts = np.where(np.abs(sums) > 0, trials, _BAD)
        starts = indices(first_row + batch.start, len(numbers))[:, None] * length
        for level, (left, right) in reversed(list(enumerate(levels))):
            counts, total = counts[:, : left.shape[1]], left + right
            chance = np.broadcast_to(np.where(total > 0, np.minimum(left, right) / total, 0), counts.shape)
            positions = starts + ((2 * indices(0, left.shape[1]) + 1) << level)
            lighter = _draw(Binomial(counts.reshape(-1), chance.reshape(-1)), stream, positions.reshape(-1))
            lighter = lighter.reshape(counts.shape)
            heavier = np.where(lighter < 0, _BAD, counts - lighter)
            pairs = np.where(left < right, lighter, heavier), np.where(left < right, heavier, lighter)
            counts = np.stack(pairs, -1).reshape(len(numbers), -1)
        out[batch] = counts[:, :length]
