"""Checks that read an array.

On a backend with kernels a check finds nothing, and only adds to the status word that each call reads. If that is
set, the reference runs the same check on the host, so the code that words an error has NumPy's arrays.
"""

import math
from typing import Any

import numpy as np

from .arguments import Shape


class BadData(ValueError):
    """`index` is where the first bad value, row or histogram lies."""

    index: Shape = ()

    @classmethod
    def at(cls, position: int, shape: Shape, before: str, where: str = "at index", after: str = "") -> "BadData":
        """The message is `before`, then `where` and the index of the flat `position`, then `after`."""
        index = tuple(int(i) for i in np.unravel_index(position, shape))
        shown = index[0] if len(index) == 1 else index
        error = cls(f"{before} {where} {shown}{after}" if index else before + after)
        error.index = index
        return error

    @classmethod
    def in_row(cls, row: int, leading: Shape, before: str, after: str = "") -> "BadData":
        return cls.at(row, leading or (1,), before, "in row", after)


def element(array: np.ndarray, position: int) -> float | int:
    value = array.reshape(-1)[position]
    return int(value) if array.dtype.kind in "iu" else float(value)


def is_set(backend: Any, flags: Any) -> bool:
    """Whether a kernel has raised one of its `flags`."""
    return backend.find_outside(backend.memory.dense(flags), 0, 0) is not None


def require_within(backend: Any, name: str, array: Any, low: float, high: float, rule: str) -> None:
    """Raises unless every value is in [low, high]."""
    position = backend.find_outside(array, low, high)
    if position is not None:
        raise BadData.at(position, array.shape, f"{name} must {rule}, got {element(array, position)}")


def require_no_nan(backend: Any, name: str, array: Any, when: str) -> None:
    require_within(backend, name, array, -math.inf, math.inf, f"have no NaN when {when}")
