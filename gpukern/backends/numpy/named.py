"""The references of the generator's own kernels."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..._core.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from ..interface import Law, Operand, Stream
from ..limits import RELATIONS, Limits
from . import named_counts, named_floats
from .backend import reference
from .chunks import CHUNK, read, runs, slices
from .formats import convert, convert_result
from .laws import sample

_LAWS = named_floats.LAWS | named_counts.LAWS
# So many rows make it worth a pass for each step of their shuffles.
_ROWS_SIDE_BY_SIDE = 256


@reference
def find_refused(limits: Limits, parameters: Sequence[Operand], shape: tuple[int, ...]) -> int | None:
    """The first flat position of `shape` whose parameters are beyond the limits."""
    for piece in slices(math.prod(shape)):
        values = [read(value, shape, piece, FLOAT64) for value in parameters]
        faults = map(limits.is_outside, range(len(values)), values)
        refused = functools.reduce(np.logical_or, faults, RELATIONS[limits.relation](*values))
        if refused.any():
            return piece.start + int(refused.argmax())
    return None


@reference
def sample_named(out: np.ndarray, name: str, parameters: Sequence[Operand], stream: Stream) -> None:
    """Fills `out` from the law of this name. Its parameters are within its limits, and NaN gives NaN."""
    flat = out.reshape(-1)
    for piece, groups, inside in runs(0, out.size, 4):
        values = [read(value, out.shape, piece, FLOAT64) for value in parameters]
        values = [own if own.size in (1, 4 * len(groups)) else np.resize(own, 4 * len(groups)) for own in values]
        drawn = _LAWS[name](stream, groups, *values)
        if out.dtype != INT64:
            for own in values:
                if (is_nan := np.isnan(own)).any():
                    np.copyto(drawn, np.nan, where=is_nan)
            drawn = convert_result(drawn, out.dtype)
        flat[piece] = drawn[inside]


def _sorted_with_places(keys: np.ndarray, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable sort. Sorting key and place as one word is several times faster than `argsort`."""
    place_bits = keys.size.bit_length()
    if largest.bit_length() + place_bits > 63:
        places = keys.argsort(kind="stable")
        return keys[places], places
    joined = keys << place_bits | np.arange(keys.size)
    joined.sort()
    return joined >> place_bits, joined & (1 << place_bits) - 1


def _swap_side_by_side(out: np.ndarray) -> None:
    """`out` has the targets of whole decks, counted within each, and gets their cards."""
    rows, cards = out.shape
    for batch in slices(rows, max(CHUNK // cards, _ROWS_SIDE_BY_SIDE)):
        decks = np.arange(out[batch].size).reshape(-1, cards)
        flat, targets = decks.reshape(-1), (out[batch] + decks[:, :1]).T
        for step in range(cards - 1):
            taken = flat[targets[step]]
            flat[targets[step]] = decks[:, step]
            decks[:, step] = taken
        out[batch] = decks + batch.start * cards


@reference
def shuffle_decks(out: np.ndarray, cards: int, stream: Stream) -> None:
    """Each row of `out` gets the first cards of its own shuffled deck, as shuffle.cu explains.

    Row r's cards are numbered from r * cards on. Several rows must each draw their whole deck.
    """
    rows, draws = out.shape
    sample(out, Law("Integers", (np.arange(draws), cards), INT64, FLOAT32), stream, 0)
    if rows >= _ROWS_SIDE_BY_SIDE:
        _swap_side_by_side(out)
        return
    if rows > 1:
        out += np.arange(rows)[:, None] * cards
    targets, steps = _sorted_with_places(out.reshape(-1), rows * cards)
    is_repeated = targets[1:] == targets[:-1]
    # For each place, the last step that had it as its target; or the place itself.
    source = np.arange(out.size)
    is_last = np.append(~is_repeated, True) & (targets < out.size)
    source[targets[is_last]] = steps[is_last]
    # A step with no earlier one at its target takes the card of that number, which `out` has already.
    repeats = np.flatnonzero(is_repeated)
    places, moving = steps[repeats], np.arange(len(repeats))
    while moving.size:
        now = places[moving]
        places[moving] = earlier = source[now]
        moving = moving[earlier != now]
    out.reshape(-1)[steps[repeats + 1]] = places


@reference
def urn_counts(out: np.ndarray, totals: np.ndarray, sample: int, stream: Stream) -> None:
    """Each row shares `sample` balls among two or more colours. `totals` has the balls before each, and then all."""
    rows, length = out.shape
    out[:, 0] = sample
    for level in reversed(range((length - 1).bit_length())):
        half = 2**level
        first = np.arange(0, length - half, 2 * half)
        good, bad = (
            totals[first + half] - totals[first],
            totals[np.minimum(first + 2 * half, length)] - totals[first + half],
        )
        for piece in slices(rows * len(first)):
            row, node = np.divmod(np.arange(piece.start, piece.stop), len(first))
            places, flat = row * length + first[node], out.reshape(-1)
            drawn = flat[places]
            urn = (convert(counts, FLOAT64) for counts in (good[node], bad[node], drawn))
            flat[places] = left = named_counts.hypergeometric_at(stream, (places + half).view(UINT64), *urn)
            flat[places + half] = drawn - left


@reference
def correlated_normals(out: np.ndarray, mean: np.ndarray, factor: np.ndarray, stream: Stream) -> None:
    """Rows of `mean` plus normals times `factor`, which is (rank, length), in the order that correlate.cu gives."""
    rows, length = out.shape
    normals = np.empty((len(factor), rows))
    sample(normals, Law("Normal", (0.0, 1.0), FLOAT64, FLOAT64), stream, 0)
    for batch in slices(rows, max(CHUNK // length, 256)):
        sums, term = np.zeros((2, length, batch.stop - batch.start))
        for weights, normal in zip(factor, normals[:, batch], strict=True):
            sums += np.multiply(weights[:, None], normal, out=term)
        out[batch] = convert_result(sums + convert(mean, FLOAT64)[:, None], out.dtype).T


@reference
def remainders(probabilities: np.ndarray, counted: int, completed: np.ndarray | None, tolerance: float) -> np.ndarray:
    """For each row, 1 less the sum of its first `counted`, of which only those between 0 and 2 count.

    `completed` gets the rows, with that in place of the last where they are more than `tolerance` apart.
    """
    rows, length = probabilities.shape
    found = np.empty(rows)
    for batch in slices(rows, CHUNK // length):
        values = convert(probabilities[batch], FLOAT64)
        units = np.where((values > 0) & (values < 2), values, 0)[:, :counted] * 2.0**31
        coarse = units.astype(INT64)
        fine = ((units - coarse) * 2.0**31).astype(INT64)
        found[batch] = rest = ((2**31 - coarse.sum(1)) * 2.0**31 - fine.sum(1)) * 2.0**-62
        if completed is not None:
            completed[batch] = values
            np.copyto(completed[batch, -1], np.maximum(rest, 0), where=~(np.abs(rest - values[:, -1]) <= tolerance))
    return found
