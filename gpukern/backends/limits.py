"""Which parameters one of the generator's laws takes. named_limits.cu checks arrays by the same rules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.dtypes import LARGEST_FLOAT
from .interface import LARGEST_MEAN


def _is_no_interval(low: Any, high: Any) -> Any:
    width = high - low
    return (low > high) | (width > LARGEST_FLOAT) | (width != width)


def _is_no_triangle(left: Any, mode: Any, right: Any) -> Any:
    return (left > mode) | (mode > right) | (left == right) | (right - left > LARGEST_FLOAT)


def _overdraws_urn(good: Any, bad: Any, sample: Any) -> Any:
    return sample > good + bad


def _waits_too_long(n: Any, p: Any) -> Any:
    """The gamma variate behind a negative binomial count must be a Poisson mean, up to ten deviations."""
    return (1 - p) * (n + np.sqrt(n) * 10) > p * LARGEST_MEAN


# Whether a law's parameters are at odds with each other. Each takes numbers and arrays alike.
RELATIONS: dict[str, Callable[..., Any]] = {
    "none": lambda *_: False,
    "interval": _is_no_interval,
    "triangle": _is_no_triangle,
    "urn": _overdraws_urn,
    "waiting": _waits_too_long,
}


class Limits(NamedTuple):
    # The least and the greatest value of each parameter.
    ranges: tuple[tuple[float, float], ...]
    # A law of floats answers NaN with NaN, as NumPy's does.
    lets_nan: bool
    relation: str

    def is_outside(self, place: int, value: Any) -> Any:
        low, high = self.ranges[place]
        is_beyond = (value < low) | (value > high)
        return is_beyond if self.lets_nan else is_beyond | (value != value)
