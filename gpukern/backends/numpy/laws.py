"""The element-wise laws of laws.cuh.

Each of a law's parameters has one value, or four for each group.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.dtypes import FLOAT64, FLOATS, INT64, UINT64, DType
from ..interface import Law, LawName, Origin, Stream
from . import truncated_normal, variates
from .backend import reference
from .chunks import CHUNK, read, runs, slices
from .elementary import exponential, logarithm_of_any
from .formats import bits, convert, format_of, from_bits, is_weight, largest_value, least_from, neighbour, set_invalid
from .philox import four, multiply_high, words

_INTEGER_ATTEMPTS = 128  # FIXES BITS
# Gamma's retries cost the same few hundred NumPy calls however few there are.
_STEP = 2 * CHUNK


def _raw_bits(law: Law, stream: Stream, groups: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return words(stream, groups, 0).reshape(-1)


def _integers_valid(law: Law, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    if law.dtype == UINT64:
        return bits(low) <= bits(high)
    limits = np.iinfo(np.int8 if law.dtype in FLOATS else law.dtype)
    ordered, last = (low <= high, high) if law.name == "ClosedIntegers" else (low < high, high - 1)
    return ordered & (low >= limits.min) & (last <= limits.max)


def _integers(law: Law, stream: Stream, groups: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    # A span of 0 stands for 2**64.
    span = bits(high) - bits(low)
    if law.name == "ClosedIntegers":
        span += 1
    span = np.where(_integers_valid(law, low, high), span, 1)
    floor = np.broadcast_to((0 - span) % np.maximum(span, 1), 4 * len(groups))
    drawn = four(stream, groups, 0, UINT64).reshape(-1)
    rejected = np.flatnonzero(drawn * span < floor)
    for attempt in range(1, _INTEGER_ATTEMPTS):
        if not rejected.size:
            break
        drawn[rejected] = four(stream, groups[rejected // 4], attempt, UINT64)[np.arange(rejected.size), rejected % 4]
        rejected = rejected[(drawn * span)[rejected] < floor[rejected]]
    steps = multiply_high(drawn, span)
    if not span.all():
        steps = np.where(span == 0, drawn, steps)
    return convert(low + steps.view(INT64), law.dtype)


def _uniform_valid(law: Law, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    largest = largest_value(law.dtype)
    inside = (low >= -largest) & (high <= largest)
    return inside & (least_from(low, law.dtype) < high) & np.isfinite(convert(high - low, law.precision))


def _uniform(law: Law, stream: Stream, groups: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    real = law.precision
    values = variates.unit_uniform(four(stream, groups, 0, real).reshape(-1), real)
    values *= convert(high - low, real)
    values += convert(low, real)
    most = convert(neighbour(convert(high, law.dtype), -1), real)
    least = convert(least_from(low, law.dtype), real)
    np.copyto(values, most, where=values > most)
    np.copyto(values, least, where=values < least)
    return convert(values, law.dtype)


def _normal(law: Law, stream: Stream, groups: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> np.ndarray:
    values = variates.normals(four(stream, groups, 0, law.precision), law.precision)
    values *= scale
    values += loc
    return convert(values, law.dtype)


def _exponential(law: Law, stream: Stream, groups: np.ndarray, scale: np.ndarray) -> np.ndarray:
    logs = variates.log_uniform(four(stream, groups, 0, law.precision).reshape(-1), law.precision)
    np.minimum(logs, -(2.0 ** (-3 - format_of(law.precision).mantissa)), out=logs)
    logs *= -scale
    return convert(logs, law.dtype)


def _gamma(law: Law, stream: Stream, groups: np.ndarray, shape: np.ndarray, scale: np.ndarray) -> np.ndarray:
    usable = shape if is_weight(shape).all() else np.where(is_weight(shape), shape, 1)
    core, slack = variates.gamma_parts(stream, groups, usable)
    if law.name == "LogGamma":
        mean = usable * scale
        cancels = (usable >= variates.HUGE_DRAW[law.precision]) & (mean > 2.0**-12) & (mean < 2.0**12)
        before, after = (np.where(cancels, scale, 1), np.where(cancels, 1, scale)) if cancels.any() else (1, scale)
        values = variates.shifted_log_gamma(core * before, slack, usable) * 2.0**variates.LOG_SHIFT
        values += logarithm_of_any(after)
    else:
        if (usable < 1).any():
            root = exponential(variates.shifted_boost(slack, usable) * 2.0 ** (variates.LOG_SHIFT - 1))
            values = core * root * (scale * root)
        else:
            values = core * scale
        least = convert(from_bits(1 << format_of(law.dtype).mantissa, law.dtype), law.precision)
        np.maximum(values, least, out=values)
    np.copyto(values, -np.inf if law.name == "LogGamma" else 0, where=(shape == 0) | (scale == 0))
    return convert(values, law.dtype)


def _beta_valid(law: Law, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return is_weight(a) & is_weight(b) & (a > 0) & (b > 0)


def _beta(law: Law, stream: Stream, groups: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    valid = _beta_valid(law, a, b)
    a, b = np.where(valid, a, 1), np.where(valid, b, 1)
    own, own_slack = variates.gamma_parts(stream, groups, a)
    other, other_slack = variates.gamma_parts(stream, groups, b, variates.GAMMA_SLOTS)
    gap = variates.shifted_boost(own_slack, a) - variates.shifted_boost(other_slack, b)
    ratio = exponential(-np.abs(gap) * 2.0**variates.LOG_SHIFT) * 0.5
    own *= np.where(gap < 0, ratio, 0.5)
    share = own / (own + other * np.where(gap < 0, 0.5, ratio))
    return convert(np.maximum(share, variates.least_share(law.dtype, law.precision)), law.dtype)


class _Rules(NamedTuple):
    parameter: DType | None  # None: the law's precision
    valid: Callable[..., np.ndarray]
    draw: Callable[..., np.ndarray]


_GAMMA = _Rules(None, lambda _, shape, scale: is_weight(shape) & is_weight(scale), _gamma)
_RULES: dict[LawName, _Rules] = {
    "RawBits": _Rules(INT64, lambda *_: np.ones(1, bool), _raw_bits),
    "Integers": _Rules(INT64, _integers_valid, _integers),
    "ClosedIntegers": _Rules(INT64, _integers_valid, _integers),
    "Uniform": _Rules(FLOAT64, _uniform_valid, _uniform),
    "Normal": _Rules(None, lambda _, loc, scale: np.isfinite(loc) & is_weight(scale), _normal),
    "Exponential": _Rules(None, lambda _, scale: ~np.isnan(scale), _exponential),
    "Gamma": _GAMMA,
    "LogGamma": _GAMMA,
    "Beta": _Rules(None, _beta_valid, _beta),
    "TruncatedNormal": _Rules(FLOAT64, truncated_normal.valid, truncated_normal.draw),
}


def _parameters(law: Law, shape: tuple[int, ...], piece: slice) -> list[np.ndarray]:
    dtype = _RULES[law.name].parameter
    return [read(value, shape, piece, law.precision if dtype is None else dtype) for value in law.parameters]


@reference
def find_invalid(law: Law, shape: tuple[int, ...]) -> int | None:
    """The first flat position of a result of `shape` whose parameters the law refuses."""
    for piece in slices(math.prod(shape)):
        valid = _RULES[law.name].valid(law, *_parameters(law, shape, piece))
        if not valid.all():
            return piece.start + int(valid.argmin())
    return None


def _spread(values: np.ndarray, places: Any, count: int) -> np.ndarray:
    if values.size in (1, count):
        return values
    spread = np.full(count, values[0])
    spread[places] = values
    return spread


@reference
def sample(out: np.ndarray, law: Law, stream: Stream, origin: Origin) -> None:
    rules, flat = _RULES[law.name], out.reshape(-1)
    for piece, groups, inside in runs(origin, out.size, 4, _STEP):
        parameters = _parameters(law, out.shape, piece)
        valid = rules.valid(law, *parameters)
        padded = (_spread(p, inside, 4 * len(groups)) for p in parameters)
        flat[piece] = set_invalid(rules.draw(law, stream, groups, *padded)[inside], valid)
