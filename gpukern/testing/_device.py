"""The simulated device as a backend. The NumPy reference computes on its arrays' memory."""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from .._core.dtypes import DType
from .._interop import kinds
from ..backends import BY_ARRAY_TYPE, HOST, simulating_a_gpu
from ..backends.interface import Backend
from . import _namespace
from ._array import ndarray


class _Memory:
    place = "the simulated device"

    def empty(self, shape: tuple[int, ...], dtype: DType) -> ndarray:
        return ndarray(np.empty(shape, dtype))

    def upload(self, array: np.ndarray) -> ndarray:
        return ndarray(np.asarray(array))

    def download(self, array: ndarray) -> np.ndarray:
        return array._values

    def address(self, array: ndarray) -> int:
        return HOST.memory.address(array._values)

    def assign(self, target: ndarray, source: ndarray) -> None:
        HOST.memory.assign(target._values, source._values)


class _Simulated(Backend):
    name = "simulated"
    memory: Any = _Memory()

    def array_module(self) -> ModuleType:
        return _namespace.like_cupy()


DEVICE = _Simulated()
BY_ARRAY_TYPE[ndarray] = lambda _: DEVICE
kinds.KINDS[ndarray] = kinds.OWN


@contextlib.contextmanager
def simulated_device() -> Iterator[ModuleType]:
    """Within it the process behaves as if it had a GPU, and it gives what stands for `cupy`. It needs no compiler.

    Calls with no arrays give its arrays, and `gk.array_module()` is that module: NumPy's functions over arrays that
    behave as CuPy's do. They refuse to mix with host arrays or to convert implicitly, a reduction or an index gives an
    array with no axes, and float8 is as for CuPy. It has no streams, graphs or raw kernels.

    >>> with gk.testing.simulated_device() as xp:
    ...     gk.random.normal(size=3, rng=0) + np.ones(3)
    Traceback (most recent call last):
    TypeError: Unsupported type <class 'numpy.ndarray'>: move it to the device with xp.asarray
    """
    with simulating_a_gpu(DEVICE):
        yield DEVICE.array_module()
