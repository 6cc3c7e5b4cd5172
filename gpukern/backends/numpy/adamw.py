"""AdamW, as in adamw_prepare.cu and adamw_step.cu, which explain it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.dtypes import E4M3, E8M0, FLOAT16, FLOAT32, UINT64
from ..interface import AdamwOptions, BlockFormat, Operand, Stream, Trained
from .backend import reference
from .blocks import encode_blocks
from .chunks import CHUNK, runs
from .formats import bits, convert, decode
from .philox import words
from .rounding import Noise, add_and_round

_MXFP8 = BlockFormat(32, E4M3, E8M0)
# FIXES BITS: the slots of a parameter's three roundings, each of which takes two.
_SLOTS_PER_PLACE, _PARAM_SLOT, _EXP_AVG_SLOT, _EXP_AVG_SQ_SLOT = 8, 0, 2, 4
_BATCH = 2 * CHUNK


class _Factors(NamedTuple):
    grad_scale: np.float32
    rate1: np.float32
    rate2: np.float32
    eps: np.float32
    minus_step_size: np.float32
    minus_decay: np.float32
    root_correction: np.float32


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

    def least(self) -> Any:
        return np.float32(np.finfo(FLOAT16).smallest_subnormal) if self._dtype == FLOAT16 else None

    def update(self, changes: np.ndarray, slot: int) -> None:
        self._batch.write(self._field, add_and_round(self.values, changes, self._batch.noise(slot), self._dtype))


class _Mxfp8:
    def __init__(self, batch: _Batch, field: str) -> None:
        self._batch, self._field = batch, field
        self._units = np.repeat(decode(batch.read(f"{field}_scales"), E8M0, FLOAT32), _MXFP8.size)
        self.values = decode(batch.read(field), E4M3, FLOAT32) * self._units

    def least(self) -> Any:
        return self._units * decode(np.array(1, np.uint8), E4M3, FLOAT32)

    def update(self, changes: np.ndarray, slot: int) -> None:
        sums = (self.values + changes).reshape(1, 1, -1, _MXFP8.size)
        codes, scales = encode_blocks(sums, _MXFP8, np.ones((), FLOAT32), self._batch.noise(slot))
        self._batch.write(self._field, codes.reshape(-1))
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
    rates, decay = (1 - beta for beta in betas), -lr * options.weight_decay
    return _Factors(
        *np.array([options.sign * grad_scale, *rates, options.eps, -lr / c1, decay, 1 / np.sqrt(c2)], FLOAT32)
    )


def _step_batch(batch: _Batch, factors: _Factors, is_mxfp8: bool) -> None:
    g = convert(batch.read("grad"), FLOAT32) * factors.grad_scale
    p = _Floats(batch, "param")
    m, v = (_Mxfp8(batch, field) if is_mxfp8 else _Floats(batch, field) for field in ("exp_avg", "exp_avg_sq"))
    squares = g * g
    m_changes, v_changes = factors.rate1 * (g - m.values), factors.rate2 * (squares - v.values)
    variances = (1 - factors.rate2) * v.values + factors.rate2 * squares
    if (least := v.least()) is not None:
        variances += np.where((v.values == 0) & (m.values != 0), least, 0)
    directions = (m.values + m_changes) / (np.sqrt(variances) * factors.root_correction + factors.eps)
    m.update(m_changes, _EXP_AVG_SLOT)
    v.update(v_changes, _EXP_AVG_SQ_SLOT)
    finite = np.isfinite(p.values)
    decaying = p.values if finite.all() else np.where(finite, p.values, 0)
    p.update(factors.minus_step_size * directions + factors.minus_decay * decaying, _PARAM_SLOT)


def _batches(parameters: Sequence[Trained]) -> Iterator[list[_Segment]]:
    batch, size = list[_Segment](), 0
    for trained in parameters:
        for positions, groups, inside in runs(trained.origin, trained.exp_avg.size, 8, _BATCH):
            if size + 8 * len(groups) > _BATCH and batch:
                yield batch
                batch, size = [], 0
            batch.append(_Segment(trained, positions, groups, inside))
            size += 8 * len(groups)
    if batch:
        yield batch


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
        for segments in _batches(members):
            _step_batch(_Batch(segments, Stream(seed, tag, 0)), factors, members[0].exp_avg_scales is not None)
    for trained in parameters if counts else ():
        trained.options.step[...] += 1
