"""The class that gathers the reference functions."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..interface import Backend, Computer, Origin, Stream
from .memory import HostMemory

Function = TypeVar("Function", bound=Callable[..., Any])


class NumpyBackend(Backend, Computer):
    name = "numpy"
    memory: HostMemory = HostMemory()

    def elementwise(self, file: str, out: np.ndarray, stream: Stream | None, origin: Origin, **operands: Any) -> None:
        """Fills `out` by the reference that has the name of the kernel's `file`. Such an operation needs no plan."""
        getattr(self, file.rpartition("/")[2])(out, stream, origin, **operands)


def reference(function: Function) -> Function:
    """Makes `function` the NumPy backend's method of that name. Its docstring is the contract for every backend."""
    # Like the kernels, the reference computes through overflow and NaN and masks the result afterwards.
    setattr(NumpyBackend, function.__name__, staticmethod(np.errstate(all="ignore")(function)))
    return function
