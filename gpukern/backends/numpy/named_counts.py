"""The generator's own laws of integers, as in named_counts.cuh, which explains them. See named_floats.py for a law."""

from collections.abc import Callable

import numpy as np

from ..._core.dtypes import INT64
from ..interface import LARGEST_MEAN, Stream
from . import variates
from .coefficients import LN2
from .counts import _log_one_plus, _stirling_error, sample_counts
from .elementary import exponential, logarithm
from .named_parts import (
    LARGEST_COUNT,
    TwoSided,
    clamped,
    count_of,
    draw_by_rejection,
    exponential_of_any,
    less_one,
    minus_log_of_rest,
    positions_of,
    short_uniform,
    words_of,
)

Array = np.ndarray


def _trials_of(x: Array, word: Array) -> Array:
    return np.minimum(count_of(x, word), LARGEST_COUNT - 1) + 1


def _geometric(stream: Stream, groups: Array, p: Array) -> Array:
    words = words_of(stream, groups, 0)
    failures = TwoSided(words).exponential() / np.where(p < 1, minus_log_of_rest(1 - p, p), np.inf)
    return _trials_of(failures, words_of(stream, groups, 1) if (failures >= 2.0**40).any() else words)


def _logseries(stream: Stream, groups: Array, p: Array) -> Array:
    mixing = words_of(stream, groups, 1)
    exponent = -minus_log_of_rest(1 - p, p) * short_uniform(mixing)
    success = exponential(exponent)
    failure = np.maximum(-less_one(success, exponent), 2.0**-1000)
    rate = (success + (failure - 1)) * (success < 0.5) - logarithm(failure)
    return _trials_of(TwoSided(words_of(stream, groups, 0)).exponential() / rate, mixing)


def _mass_below(exponent: Array) -> Array:
    return -less_one(exponential(exponent), exponent)


def _zipf_attempt(
    across: Array, up: Array, shape: Array, beyond: Array, within: Array, first: Array
) -> tuple[Array, Array]:
    uniform = TwoSided(across)
    below = uniform.value() * within
    above = np.where(below < 0.5, 1 - below, uniform.complement() * within + beyond)
    x = exponential_of_any(((below + (above - 1)) * (below < 0.5) - logarithm(above)) / shape)
    count = count_of(np.maximum(x, 1), up)
    height = short_uniform(up) * count * _mass_below(-shape * _log_one_plus(1 / count))
    return count, (x < 2.0**63) & (height <= first)


def _zipf(stream: Stream, groups: Array, a: Array) -> Array:
    shape = clamped(a - 1, 2.0**-52, 2048.0)
    masses = exponential(shape * (-63 * LN2)), _mass_below(shape * (-63 * LN2)), _mass_below(shape * -LN2)
    return draw_by_rejection(_zipf_attempt, stream, positions_of(groups), shape, *masses)


def _growth(cell: Array, step: Array) -> Array:
    return (cell + step - 0.5) * _log_one_plus(step / cell) + _stirling_error(cell + step)


def _hypergeometric_attempt(across: Array, up: Array, *fields: Array) -> tuple[Array, Array]:
    most, mode, centre, width, slope, errors, *cells = fields
    height = TwoSided(up).value()
    x = centre + width * (TwoSided(across).value() - 0.5) / height
    k = np.floor(np.minimum(np.maximum(x, 0), most))
    step = k - mode
    fall = _growth(cells[0], step) + _growth(cells[1], step) + _growth(cells[2], -step) + _growth(cells[3], -step)
    is_under = logarithm(height) * 2 <= errors - fall - step * slope
    return k, (most == 0) | ((x >= 0) & (x < most + 1) & is_under)


def hypergeometric_at(stream: Stream, positions: Array, good: Array, bad: Array, sample: Array) -> Array:
    total, rare = good + bad, np.minimum(good, bad)
    part, share = np.minimum(sample, total - sample), rare / np.maximum(total, 1)
    mean = part * share
    variance = mean * (1 - share) * (total - part) / np.maximum(total - 1, 1)
    mode = np.floor((part + 1) * (rare + 1) / (total + 2))
    width = np.sqrt(variance + 0.5) * 1.7155277699214135 + 0.8989161620588988
    cells = mode + 1, total - rare - part + mode + 1, rare - mode + 1, part - mode + 1
    slope = logarithm(cells[0] * cells[1] / (cells[2] * cells[3]))
    errors = np.asarray(sum(map(_stirling_error, cells)))
    fields = np.minimum(rare, part), mode, mean + 0.5, width, slope, errors, *cells
    k = draw_by_rejection(_hypergeometric_attempt, stream, positions, *fields)
    rare_in_sample = np.where(sample + sample > total, rare - k, k)
    return np.where(good > bad, sample - rare_in_sample, rare_in_sample).astype(INT64)


def _negative_binomial(stream: Stream, groups: Array, n: Array, p: Array) -> Array:
    core, slack = variates.gamma_parts(stream, groups, n, variates.GAMMA_SLOTS)
    if (n < 1).any():
        core *= exponential(variates.shifted_boost(slack, n) * 2.0**variates.LOG_SHIFT)
    counts = np.empty(len(core), INT64)
    sample_counts(counts, None, clamped(core * (1 - p) / p, 0.0, LARGEST_MEAN), stream, 4 * int(groups[0]))
    return counts


LAWS: dict[str, Callable[..., Array]] = {
    "Geometric": _geometric,
    "Logseries": _logseries,
    "Zipf": _zipf,
    "Hypergeometric": lambda stream, groups, *urn: hypergeometric_at(stream, positions_of(groups), *urn),
    "NegativeBinomial": _negative_binomial,
}
