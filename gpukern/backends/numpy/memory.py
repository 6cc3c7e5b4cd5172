"""Host arrays."""

import ctypes
from typing import Any

import numpy as np

from ..._core.dtypes import DType, native_order
from .. import qr


class _Bytes(ctypes.c_char * 2**56):  # type: ignore[misc]
    """All memory from an address on, for NumPy to view."""

    owner: Any


class HostMemory:
    place = "the host"

    def empty(self, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
        return np.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
        return np.zeros(shape, dtype)

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def address(self, array: np.ndarray) -> int:
        return int(array.__array_interface__["data"][0])

    def view(
        self, address: int, shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...] | None, owner: Any = None
    ) -> np.ndarray:
        """It keeps `owner` alive."""
        if 0 in shape:
            return np.empty(shape, dtype)
        # From the lowest address on, so that negative strides stay inside.
        memory = _Bytes.from_address(1)
        memory.owner = owner
        return np.ndarray(shape, dtype, memory, address - 1, strides)

    def is_aligned(self, array: np.ndarray) -> bool:
        return array.flags.aligned and array.dtype.isnative

    def is_dense(self, array: np.ndarray) -> bool:
        flags = array.flags
        return flags.c_contiguous and flags.aligned and array.dtype.isnative

    def dense(self, array: np.ndarray) -> np.ndarray:
        return array if self.is_dense(array) else np.array(array, native_order(array.dtype), order="C")

    def assign(self, target: np.ndarray, source: np.ndarray) -> None:
        np.copyto(target, source, "unsafe")

    def orthonormal(self, matrix: np.ndarray, gain: float, dtype: DType) -> np.ndarray:
        return qr.orthonormal(np, matrix, gain, dtype)
