"""AdamW, as in adamw_prepare.cu and adamw_run.cuh, which explain it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.dtypes import E4M3, E8M0, FLOAT32, UINT32, UINT64
from ..interface import AdamwOptions, BlockFormat, Operand, Stream, Trained
from .backend import reference
from .blocks import block_peaks, block_scales
from .chunks import batches
from .formats import bits, convert, decode
from .philox import words
from .rounding import Noise, add_and_round

_MXFP8 = BlockFormat(32, E4M3, E8M0)
# FIXES BITS: the slots of a parameter's three roundings, each of which takes two.
_SLOTS_PER_PLACE, _PARAM_SLOT, _EXP_AVG_SLOT, _EXP_AVG_SQ_SLOT = 8, 0, 2, 4
_MOST_GRADIENT, _MOST_VARIANCE = np.float32(2.0**63), np.float32(2.0**127)


class _Factors(NamedTuple):
    grad_scale: np.float32
    rate1: np.float32
    rate2: np.float32
    eps: np.float32
    minus_step_size: np.float32
    minus_decay: np.float32
    root_correction: np.float32
    mean_weight: np.float32


class _Segment(NamedTuple):
    """Some positions of one parameter, which `inside` picks from `groups` of 8 in the whole."""

    trained: Trained
    positions: slice
    groups: np.ndarray
    inside: Any

    def unpadded(self) -> tuple[slice, Any]:
        """The values of the parameter here, and which of the positions hold them."""
        if self.trained.exp_avg.size == self.trained.param.size:
            return self.positions, slice(None)
        length, padded = self.trained.param.shape[-1], self.trained.exp_avg.shape[-1]
        ends = self.positions.start, self.positions.stop
        begin, end = (position // padded * length + min(position % padded, length) for position in ends)
        return slice(begin, end), np.arange(*ends) % padded < length


class _Batch:
    """Segments with the same dtypes and step, end to end, so that small parameters share NumPy's calls."""

    def __init__(self, segments: list[_Segment], stream: Stream) -> None:
        self._segments, self._stream = segments, stream
        ends = np.cumsum([0, *(segment.positions.stop - segment.positions.start for segment in segments)]).tolist()
        self._stretches, self._size = list(map(slice, ends[:-1], ends[1:])), ends[-1]
        counts = [len(segment.groups) for segment in segments]
        self._groups = np.concatenate([segment.groups for segment in segments])
        self._slots = np.repeat(np.array([s.trained.place * _SLOTS_PER_PLACE for s in segments], UINT64), counts)
        self._inside: Any = slice(None)
        if 8 * len(self._groups) != self._size:
            places = np.split(np.arange(8 * len(self._groups)), 8 * np.cumsum(counts[:-1], dtype=int))
            self._inside = np.concatenate([own[s.inside] for own, s in zip(places, segments, strict=True)])

    def noise(self, slot: int) -> Noise:
        return Noise(self._stream, self._groups, self._inside, self._slots + np.uint64(slot))

    def _parts(self, field: str) -> Iterator[tuple[np.ndarray, slice, Any]]:
        """Each segment's part of an array, its stretch of the batch, and the places there that the part fills."""
        for segment, stretch in zip(self._segments, self._stretches, strict=True):
            own, filled = segment.unpadded() if field in ("param", "grad") else (segment.positions, slice(None))
            if field.endswith("scales"):
                own, stretch = (slice(s.start // _MXFP8.size, s.stop // _MXFP8.size) for s in (own, stretch))
            yield bits(getattr(segment.trained, field).reshape(-1)[own]), stretch, filled

    def read(self, field: str) -> np.ndarray:
        dtype = getattr(self._segments[0].trained, field).dtype
        values = np.zeros(self._size // _MXFP8.size if field.endswith("scales") else self._size, dtype)
        for part, stretch, filled in self._parts(field):
            bits(values)[stretch][filled] = part
        return values

    def write(self, field: str, codes: np.ndarray) -> None:
        for part, stretch, filled in self._parts(field):
            part[...] = codes[stretch][filled]


class _Floats:
    def __init__(self, batch: _Batch, field: str) -> None:
        stored = batch.read(field)
        self._batch, self._field, self._dtype = batch, field, stored.dtype
        self.values = convert(stored, FLOAT32)

    def store_sums(self, values: np.ndarray, changes: np.ndarray, slot: int) -> None:
        self._batch.write(self._field, add_and_round(values, changes, self._batch.noise(slot), self._dtype))


class _Mxfp8:
    def __init__(self, batch: _Batch, field: str) -> None:
        self._batch, self._field = batch, field
        self._units = np.repeat(decode(batch.read(f"{field}_scales"), E8M0, FLOAT32), _MXFP8.size)
        self.values = decode(batch.read(field), E4M3, FLOAT32) * self._units

    def resolutions(self) -> Any:
        return self._units * np.float32(3.5 * 2.0**-9) + np.float32(2.0**-126)

    def store(self, values: np.ndarray, noise: np.ndarray) -> None:
        blocks = np.nan_to_num(values, posinf=0, neginf=0).reshape(-1, _MXFP8.size)
        scales = block_scales(block_peaks(blocks), _MXFP8, np.ones((), FLOAT32), stochastic=True)
        steps = (np.abs(blocks) / decode(scales, E8M0, FLOAT32)).reshape(-1)
        # The code, above 20 bits of fraction. E4M3's normal numbers start at 2^-6, 120 binades above float32's.
        fixed = np.where(steps < 2.0**-6, (steps.clip(max=1) * 2.0**29).astype(UINT32), bits(steps) - (120 << 23))
        codes = (fixed + (noise.astype(UINT32) << 4) + 8) >> 20 | bits(blocks).reshape(-1) >> 24 & 0x80
        self._batch.write(self._field, codes)
        self._batch.write(f"{self._field}_scales", scales.reshape(-1))


def _power(base: float, exponent: int) -> np.float64:
    result = np.float64(1)
    while exponent:
        if exponent % 2:
            result *= base
        exponent, base = exponent // 2, base * base
    return result


def _factors(options: AdamwOptions, grad_scale: float) -> _Factors:
    lr, betas = options.lr, (options.beta1, options.beta2)
    c1, c2 = (1 - _power(beta, options.step) for beta in betas)
    rates = (1 - beta for beta in betas)
    decay = -lr * options.weight_decay
    values = [options.sign * grad_scale, *rates, options.eps, -lr / c1, decay, 1 / np.sqrt(c2), c1]
    return _Factors(*np.array(values, FLOAT32))


class _Variances(NamedTuple):
    before: np.ndarray
    change: np.ndarray
    after: np.ndarray


def _step_variances(before: np.ndarray, g: np.ndarray, given: np.ndarray, rate: np.float32) -> _Variances:
    """The second moment's step. A gradient whose square would overflow it is reduced, in `g` itself."""
    squares = g * g
    after = (1 - rate) * before + rate * squares
    if np.isfinite(after).all():
        return _Variances(before, rate * (squares - before), after)
    before = np.where(before == np.inf, _MOST_VARIANCE, before)
    kept, overflowed = (1 - rate) * before, (squares == np.inf) & np.isfinite(given)
    np.copyto(g, np.copysign(_MOST_GRADIENT, g), where=overflowed & ~(kept + rate * g * g < _MOST_VARIANCE))
    added = np.where(overflowed, rate * g * g, rate * squares)
    return _Variances(before, np.where(overflowed, added - rate * before, rate * (squares - before)), kept + added)


def _step_batch(batch: _Batch, factors: _Factors, is_mxfp8: bool) -> None:
    given, p = batch.read("grad"), _Floats(batch, "param")
    g = convert(given, FLOAT32) * factors.grad_scale
    means, spreads = (_step_mxfp8 if is_mxfp8 else _step_floats)(batch, factors, g, given)
    directions = means / (spreads + factors.eps)
    finite = np.isfinite(p.values)
    decaying = p.values if finite.all() else np.where(finite, p.values, 0)
    p.store_sums(p.values, factors.minus_step_size * directions + factors.minus_decay * decaying, _PARAM_SLOT)


def _step_floats(batch: _Batch, factors: _Factors, g: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Steps the moments, and returns m and sqrt(v / c2)."""
    m, v = _Floats(batch, "exp_avg"), _Floats(batch, "exp_avg_sq")
    variances = _step_variances(v.values, g, given, factors.rate2)
    m_changes = factors.rate1 * (g - m.values)
    m.store_sums(m.values, m_changes, _EXP_AVG_SLOT)
    v.store_sums(variances.before, variances.change, _EXP_AVG_SQ_SLOT)
    return m.values + m_changes, np.sqrt(variances.after) * factors.root_correction


def _step_mxfp8(batch: _Batch, factors: _Factors, g: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `_step_floats`, with what stands in for the two where a weight is too quiet for its block."""
    m, root = _Mxfp8(batch, "exp_avg"), _Mxfp8(batch, "exp_avg_sq")
    roots = np.sqrt(_step_variances(root.values * root.values, g, given, factors.rate2).after)
    means = m.values + factors.rate1 * (g - m.values)
    noise = batch.noise(_EXP_AVG_SQ_SLOT).halves()
    root.store(roots, noise)
    m.store(means, noise.byteswap())
    quiet = roots < root.resolutions()
    return np.where(quiet, g * factors.mean_weight, means), np.where(quiet, np.abs(g), roots * factors.root_correction)


@reference
def adamw_step(parameters: Sequence[Trained], grad_scale: Operand, skip: Operand, stream: Stream, counts: bool) -> None:
    """Updates each parameter and its moments in place. A step below 1 makes its parameter NaN.

    Each has a seed of its own, in place of the stream's. With `counts`, each step is a float64 array of those taken so
    far, and goes up by 1.
    """
    if float(skip) != 0:
        return
    alike: dict[tuple[Any, ...], list[Trained]] = {}
    for trained in parameters:
        given = float(trained.options.step) + counts
        step = int(min(given, 2**63)) if given >= 1 else 0
        options = trained.options._replace(step=step, lr=float(trained.options.lr))
        dtypes = (array.dtype for array in (trained.param, trained.grad, trained.exp_avg, trained.exp_avg_sq))
        alike.setdefault((options, *dtypes), []).append(trained)
    for (options, *_), members in alike.items():
        name = words(stream._replace(seed=options.seed), np.array([options.step], UINT64), 0)
        seed, tag = name.view(UINT64)[0].tolist()
        factors = _factors(options, float(grad_scale))
        for segments in batches(((own, own.origin, own.exp_avg.size) for own in members), _Segment):
            _step_batch(_Batch(segments, Stream(seed, tag, 0)), factors, members[0].exp_avg_scales is not None)
    for trained in parameters if counts else ():
        trained.options.step[...] += 1
