"""The adapter for NumPy and CuPy arrays. Every other adapter ends in `execute` too."""

from typing import Any

import numpy as np

from .._core import arguments
from .._core.keys import Key, Rng, frozen_in_a_graph, is_replayable, take_key
from .._core.operation import Call, Spec
from . import kinds
from .cache import execute
from .kinds import KINDS, layout_of


def spec_of(name: str, array: Any) -> Spec:
    if not hasattr(array, "shape"):
        raise TypeError(f"{name} must be a NumPy or CuPy array or a tensor, got {arguments.describe(array)}")
    return Spec(array.shape, array.dtype)


def apply(call: Call, differentiable: bool = False) -> list[Any]:
    return execute(call)


def require_readable(name: str, array: Any) -> None:
    pass


def require_writable(name: str, array: Any) -> None:
    kinds.require_writable(name, layout_of(name, array))


def is_capturing(array: Any) -> bool:
    return kinds.is_capturing(layout_of("an array", array))


def one_key(rng: Rng, array: Any) -> Key:
    if not is_replayable(rng) and array is not None and is_capturing(array):
        raise frozen_in_a_graph(rng)
    return take_key(rng)


def to_host(name: str, array: Any) -> np.ndarray:
    return KINDS[type(array)].to_host(array)


def from_host(values: np.ndarray, like: Any, exact: bool) -> Any:
    layout = layout_of("an array", like)
    return layout.kind.from_host(values, layout.device)
