"""Where the results of a call with no array go."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import arguments
from .._core.arguments import Shape
from .._core.dtypes import DType
from ..backends import BY_NAME, HOST, cuda_on, owner_of, simulated_gpu
from ..backends.cuda import runtime
from ..backends.interface import Array, Backend
from .dispatch import can_write, in_library, is_array
from .kinds import KINDS, Listed


def device_named(name: str | None) -> Backend | None:
    """The device "cpu", "cuda" (the current one) or "cuda:1". None leaves the choice to the backend."""
    if name is None:
        return None
    if name == "cpu":
        return HOST
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", arguments.text("device", name))):
        raise ValueError(f'device must be "cpu", "cuda" or such as "cuda:1", got {name!r}')
    if simulated := simulated_gpu():
        return simulated
    current = BY_NAME["cuda"]()
    if match[1] and int(match[1]) >= runtime.device_count():
        raise ValueError(f"device {name!r} does not exist: this machine has {runtime.device_count()} GPUs")
    return cuda_on(int(match[1])) if match[1] else current


def made_beside(like: Array, shape: Shape, dtype: DType, make: Callable[..., Array]) -> Array:
    """The result of make(device=...) or make(out=...), as the kind of array that `like` is and on its device."""
    if owner := owner_of(like):
        return make(device=owner)
    if can_write(like):
        return make(out=KINDS[type(like)].empty(like, shape, dtype))
    return in_library(make(device=HOST), like)


def standing_for(values: np.ndarray, given: Any) -> Array:
    """Values that were worked out on the host from the argument `given`, which then go where it would have gone."""
    if type(given) is Listed or not is_array(given):
        return values.view(Listed)
    return values if isinstance(given, np.ndarray) else in_library(values, given, exact=True)
