"""Draws with replacement, as in categorical.cu, which explains them."""

from collections.abc import Callable, Iterator

import numpy as np

from ..._core.dtypes import UINT64, wide
from .. import interface
from ..interface import Stream
from ..tables import BAD_TILE, EMPTY_TILE, PEAK_BIT, TILE
from .backend import reference
from .chunks import CHUNK, indices, pad_columns, slices
from .formats import convert
from .philox import multiply_high, words


def _bit_length(x: np.ndarray) -> np.ndarray:
    # Clearing the bit below the top one keeps the conversion from rounding up to the next power of two.
    return np.frexp((x & ~(x >> 1)).astype(np.float64))[1]


def _fixed_weights(tiles: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    shift = np.where(exponents == EMPTY_TILE, 0, PEAK_BIT - exponents)[..., None]
    one = tiles.dtype.type(1)
    scaled = tiles * np.ldexp(one, shift >> 1)
    scaled *= np.ldexp(one, shift - (shift >> 1))
    return scaled.astype(np.int64)


def _tile_shares(sums: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """The tiles of each row on one scale, on which they sum to just under 2**62."""
    tiles = sums.shape[1]

    def on_scale(shift: np.ndarray) -> np.ndarray:
        return np.where(shift < 0, sums << np.maximum(-shift, 0), sums >> np.clip(shift, 0, 63))

    shift = exponents.max(1, keepdims=True) + tiles.bit_length() - exponents
    return on_scale(shift - 62 + _bit_length(on_scale(shift).sum(1, keepdims=True) + tiles))


def _search(running: np.ndarray, tables: np.ndarray, word: np.ndarray) -> np.ndarray:
    """For each word, the entry that it selects of the row `tables` of `running`."""
    width, flat = running.shape[1], running.reshape(-1).view(UINT64)
    first = tables * width
    target = multiply_high(word, flat[first + width - 1])
    position = first.copy()
    while width > 1:
        half = width // 2
        position += half * (flat[position + half - 1] <= target)
        width -= half
    return position - first


class Tables:
    """Prepared rows. `valid` says which can be drawn from. Old pickles name this class, so it cannot be renamed."""

    def __init__(self, weights: np.ndarray, draws: int) -> None:
        rows, length = weights.shape
        width = min(length, TILE)
        self._tiles = pad_columns(convert(weights, wide(weights.dtype)), width).reshape(-1, width)
        peaks = self._tiles.max(1)
        self._exponents = np.where(peaks > 0, np.frexp(peaks)[1] - 1, EMPTY_TILE)
        peaks = peaks.reshape(rows, -1).max(1)
        self.valid = (peaks > 0) & (peaks < np.inf) & (self._tiles.reshape(rows, -1).min(1) >= 0)
        fixed = _fixed_weights(self._tiles, self._exponents)
        self._tile_sums = _tile_shares(fixed.sum(1).reshape(rows, -1), self._exponents.reshape(rows, -1)).cumsum(1)
        # With few draws, only the tiles that are drawn get running sums.
        self._running = fixed.cumsum(1, out=fixed) if 2 * draws >= self._tile_sums.shape[1] else None
        if self._running is not None:
            del self._tiles

    def write(self, tables: interface.Tables) -> None:
        """Its guides send each search through the whole tile."""
        assert self._running is not None
        running = self._running.reshape(*tables.tile_sums.shape, -1)
        valid = self.valid[:, None]
        tables.running[..., : running.shape[2]], tables.running[..., running.shape[2] :] = running, running[..., -1:]
        tables.guides[...] = (tables.running.shape[2] - 1) << 16
        tables.tile_sums[...], tables.masses[..., 0] = self._tile_sums * valid, running[..., -1] * valid
        tables.masses[..., 1] = np.where(valid, self._exponents.reshape(len(running), -1), BAD_TILE)

    def draw(self, rows: np.ndarray, tile_word: np.ndarray, category_word: np.ndarray) -> np.ndarray:
        tile = _search(self._tile_sums, rows, tile_word)
        table, running = rows * self._tile_sums.shape[1] + tile, self._running
        if running is None:
            table, running = np.arange(len(rows)), _fixed_weights(self._tiles[table], self._exponents[table]).cumsum(1)
        return np.where(self.valid[rows], tile * TILE + _search(running, table, category_word), -1)


def _batches(weights: np.ndarray, draws: int) -> Iterator[tuple[slice, Tables]]:
    return ((batch, Tables(weights[batch], draws)) for batch in slices(len(weights), 8 * CHUNK // weights.shape[1]))


def _draw(out: np.ndarray, draw: Callable[..., np.ndarray], stream: Stream, first_row: int, first_draw: int) -> None:
    flat = out.reshape(-1)
    for piece in slices(flat.size):
        row, place = np.divmod(indices(piece.start, piece.stop - piece.start), out.shape[1])
        halves = words(stream, row + np.uint64(first_row), place + first_draw).view(UINT64)
        flat[piece] = draw(row.astype(np.int64), halves[:, 0], halves[:, 1])


@reference
def prepare_draws(tables: interface.Tables, weights: np.ndarray) -> None:
    for batch, prepared in _batches(weights, weights.shape[1]):
        prepared.write(interface.Tables(*(array[batch] for array in tables)))


@reference
def draw_prepared(out: np.ndarray, tables: interface.Tables, stream: Stream, first_row: int, first_draw: int) -> None:
    _, tiles, width = tables.running.shape
    totals = tables.tile_sums[:, -1] if tiles > 1 else tables.masses[:, 0, 0]

    def draw(rows: np.ndarray, tile_word: np.ndarray, category_word: np.ndarray) -> np.ndarray:
        tile = _search(tables.tile_sums, rows, tile_word)
        category = _search(tables.running.reshape(-1, width), rows * tiles + tile, category_word)
        return np.where(totals[rows] != 0, tile * TILE + category, -1)

    _draw(out, draw, stream, first_row, first_draw)


@reference
def draw_with_replacement(out: np.ndarray, weights: np.ndarray, stream: Stream, first_row: int) -> None:
    for batch, prepared in _batches(weights, out.shape[1]):
        _draw(out[batch], prepared.draw, stream, first_row + batch.start, 0)
