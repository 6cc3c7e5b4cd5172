"""The dtypes that gpukern reads and writes."""

from typing import Any

import ml_dtypes
import numpy as np

DType = np.dtype[Any]

FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
E2M1: DType = np.dtype(ml_dtypes.float4_e2m1fn)
E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
INT4: DType = np.dtype(ml_dtypes.int4)
UINT4: DType = np.dtype(ml_dtypes.uint4)
INT8: DType = np.dtype(np.int8)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)

UNSIGNED: dict[int, DType] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
SIGNED: dict[int, DType] = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


class DTypeSet(frozenset[DType]):
    """The dtypes that an argument accepts, and how an error message calls them."""

    description: str
    by_name: dict[str, DType]

    def __new__(cls, description: str, *dtypes: DType) -> "DTypeSet":
        self = super().__new__(cls, dtypes)
        self.description = description
        self.by_name = {dtype.name: dtype for dtype in dtypes}
        return self


FLOATS = DTypeSet("float16, bfloat16, float32 or float64", FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
INTEGERS = DTypeSet("an integer type", *SIGNED.values(), *UNSIGNED.values())
WITHIN_INT64 = DTypeSet("an integer type other than uint64", *(INTEGERS - {UINT64}))
REALS = DTypeSet("float16, bfloat16, float32, float64 or an integer type", *FLOATS, *INTEGERS)
FLOAT8S = DTypeSet("a float8 type", E4M3, E5M2, E8M0)
BOOL: DType = np.dtype(bool)
VIEWABLE = DTypeSet("a real type", *REALS, *FLOAT8S, INT4, UINT4, BOOL)
# Backends take 4-bit integers in bytes.
WIDENED = {INT4: INT8, UINT4: UINT8}

LEAST_FLOAT32 = float(np.finfo(np.float32).tiny)
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
LARGEST_FLOAT = float(np.finfo(np.float64).max)


def viewable_dtype(name: str, dtype_name: str) -> DType:
    """The dtype of the argument `name`, from another library's name for it."""
    if dtype_name not in VIEWABLE.by_name:
        raise TypeError(f"{name} must be of {REALS.description}, got {dtype_name}")
    return VIEWABLE.by_name[dtype_name]


def stored(dtype: DType) -> DType:
    """What holds its bits on a backend. CuPy has no float8."""
    return UINT8 if dtype in FLOAT8S else dtype


def bytes_of(array: Any) -> Any:
    """A float8 array as uint8. Any other, and None, come back as they are."""
    return array.view(UINT8) if array is not None and array.dtype in FLOAT8S else array


def native_order(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def wide(dtype: DType) -> DType:
    """The float type that holds any value of `dtype` exactly (64-bit integers: to 53 bits)."""
    return FLOAT32 if dtype.itemsize <= 4 and dtype in FLOATS else FLOAT64
