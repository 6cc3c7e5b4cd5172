"""The truncated normal, as in truncated_normal.cuh, which explains it."""

from typing import NamedTuple

import numpy as np

from ..._core.dtypes import DType
from ..interface import Law, Stream
from .formats import bits, convert, largest_value, least_from
from .philox import four
from .variates import log_uniform, normals, unit_uniform

# FIXES BITS, as does every constant below.
_RETRIES = 96


class _Bounds(NamedTuple):
    valid: np.ndarray
    straddles: np.ndarray
    narrow: np.ndarray
    a: np.ndarray
    b: np.ndarray
    spread: np.ndarray
    loc: np.ndarray
    scale: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @property
    def all_normal(self) -> bool:
        return bool(self.straddles.all() and not self.narrow.any())


def _bounds(law: Law, lower: np.ndarray, upper: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> _Bounds:
    largest = largest_value(law.dtype)
    first = least_from(np.maximum(loc + lower * scale, -largest), law.dtype)
    last = 0.0 - least_from(np.maximum(-(loc + upper * scale), -largest), law.dtype)
    straddles, mirrored = (lower < 0) & (upper > 0), upper <= 0
    near, far = np.where(mirrored, -upper, lower), np.where(mirrored, -lower, upper)
    width, capped = far - near, np.minimum(near, 2.0**40)
    narrow = np.where(straddles, width < 2.5, width * (near + far) < 2)
    spread = np.where(narrow, width, 2 / (capped + np.sqrt(capped * capped + 4)))
    normal, signed_scale = straddles & ~narrow, np.where(mirrored, -scale, scale)
    limit = np.where(normal, far, width)
    start = np.where(normal, loc, loc + near * signed_scale)
    reals = [convert(x, law.precision) for x in (near, limit, spread, start, signed_scale, first, last)]
    finite = np.isfinite(reals[3]) & np.isfinite(reals[4]) & (straddles | np.isfinite(reals[0]))
    return _Bounds((lower < upper) & (scale > 0) & (first <= last) & finite, straddles, narrow, *reals)


def valid(law: Law, *parameters: np.ndarray) -> np.ndarray:
    return _bounds(law, *parameters).valid


def _attempt(law: _Bounds, dtype: DType, z: np.ndarray, *words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    real, accepted = z.dtype, (z >= law.a) & (z <= law.b)
    if not law.all_normal:
        wait = -log_uniform(words[0], real)
        beyond = (wait - 1) * law.spread
        step = np.where(law.narrow, unit_uniform(words[0], real), wait) * law.spread
        other = law.a + step
        twice = np.where(law.narrow, np.where(law.straddles, other * other, step * (law.a + other)), beyond * beyond)
        passed = (log_uniform(words[1], real) * -2 > twice) & (law.narrow | (step <= law.b))
        normal = law.straddles & ~law.narrow
        z, accepted = np.where(normal, z, step), np.where(normal, accepted, passed)
    rounded = convert(convert(z * law.scale + law.loc, dtype), real) + 0
    inside = np.maximum(np.minimum(rounded, law.most), law.least)
    return convert(inside, dtype), ~law.valid | (accepted & (bits(inside) == bits(rounded)))


def draw(law: Law, stream: Stream, groups: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
    bounds, real = _bounds(law, *parameters), law.precision
    words = [] if bounds.all_normal else [four(stream, groups, slot, real).reshape(-1) for slot in (1, 2)]
    values, accepted = _attempt(bounds, law.dtype, normals(four(stream, groups, 0, real), real), *words)
    rejected = np.flatnonzero(~accepted)
    for retry in range(_RETRIES):
        if not rejected.size:
            break
        fresh = four(stream, groups[rejected // 4], (3 + 4 * retry + rejected % 4).astype(np.uint64), real)
        own = _Bounds(*(field[rejected] if field.size > 1 else field for field in bounds))
        values[rejected], accepted = _attempt(own, law.dtype, normals(fresh[:, :2], real)[::2], *fresh[:, 2:].T)
        rejected = rejected[~accepted]
    return values
