"""Float8 values on a device whose array library has no such dtype."""

from typing import Any, NoReturn

import numpy as np

from .._core.dtypes import FLOAT8S, UINT8, UNSIGNED, DType
from ..backends import BY_ARRAY_TYPE, owner_of

# NumPy's functions that only move elements, as Dask's do to chunks.
_MOVERS = frozenset(
    getattr(np, name)
    for name in "broadcast_to concatenate copy empty_like expand_dims moveaxis ravel reshape squeeze stack swapaxes "  # noqa: SIM905
    "transpose".split()
)


class Float8Array:
    """What a float8 result is for CuPy, which has no float8. Every gpukern function takes it as float8 values.

    `astype` gives the values as a CuPy array, `get()` as a NumPy array of the float8 dtype, and `view("u1")` gives the
    bytes. It can be indexed, reshaped, transposed and copied. Arithmetic raises, since it would be on the bytes.

    >>> with gk.testing.simulated_device() as xp:
    ...     x = gk.rounding.stochastic_round(xp.array([1.5], "f4"), "float8_e4m3fn")
    ...     x.astype("f4").tolist(), x.view("u1").tolist()
    ([1.5], [60])
    """

    __slots__ = ("_codes", "dtype")
    __array_ufunc__ = None
    # Above NumPy's, so that Dask joins chunks through `__array_function__`.
    __array_priority__ = 100.0

    def __init__(self, codes: Any, dtype: Any) -> None:
        """`codes` is a uint8 array on a device."""
        self._codes, self.dtype = codes, np.dtype(dtype)
        if self.dtype not in FLOAT8S or codes.dtype != UINT8:
            raise TypeError(f"a Float8Array takes uint8 codes and {FLOAT8S.description}, got {codes.dtype} and {dtype}")

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "itemsize", "nbytes", "strides", "flags", "device", "data"):
            return getattr(self._codes, name)
        if name == "T":
            return Float8Array(self._codes.T, self.dtype)
        if name in ("reshape", "ravel", "flatten", "transpose", "swapaxes", "squeeze", "copy"):
            return lambda *args, **options: Float8Array(getattr(self._codes, name)(*args, **options), self.dtype)
        raise AttributeError(f"a Float8Array has no {name}: take its values with astype, or its bytes with view('u1')")

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """The values, converted as NumPy would convert them."""
        dtype, owner = np.dtype(dtype), owner_of(self._codes)
        if dtype == self.dtype:
            return self.copy() if copy else self
        with np.errstate(invalid="ignore", over="ignore"):
            table = np.arange(256, dtype=UINT8).view(self.dtype).astype(np.float32).astype(dtype)
        # As integers, which no copy flushes.
        bits = owner.memory.upload(table.view(UNSIGNED[dtype.itemsize]))[self._codes]  # type: ignore[union-attr]
        return Float8Array(bits, dtype) if dtype in FLOAT8S else bits.view(dtype)

    def view(self, dtype: Any) -> Any:
        """The same bytes, as another dtype."""
        return Float8Array(self._codes, dtype) if np.dtype(dtype) in FLOAT8S else self._codes.view(dtype)

    def get(self) -> np.ndarray:
        """A copy on the host."""
        return np.array(owner_of(self._codes).memory.download(self._codes)).view(self.dtype)  # type: ignore[union-attr]

    def tolist(self) -> Any:
        return self.get().tolist()

    def item(self) -> float:
        return self.get().item()

    def __float__(self) -> float:
        return self.item()

    def __len__(self) -> int:
        return len(self._codes)

    def __getitem__(self, index: Any) -> "Float8Array":
        return Float8Array(self._codes[index], self.dtype)

    def __setitem__(self, index: Any, values: "Float8Array") -> None:
        self._codes[index] = _codes_of(values, self.dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in _MOVERS:
            self._refuse()
        first = args[0]
        dtype = options.get("dtype") or self.dtype
        if np.dtype(dtype) != self.dtype:
            return function(self._codes, *args[1:], **options) if function is np.empty_like else self._refuse()
        codes = self._codes if first is self else [_codes_of(array, self.dtype) for array in first]
        return Float8Array(function(codes, *args[1:], **{k: v for k, v in options.items() if k != "dtype"}), dtype)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"CuPy cannot compute with {self.dtype}: take the values with astype, or the bytes with view('u1')"
        )

    __array__ = __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __abs__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = __rpow__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return Float8Array, (self._codes, self.dtype.name)

    def __repr__(self) -> str:
        return f"Float8Array({np.array2string(self.get(), separator=', ')}, dtype={self.dtype})"


def _codes_of(array: Any, dtype: DType) -> Any:
    if type(array) is not Float8Array or array.dtype != dtype:
        raise TypeError(f"only values of {dtype} can go into a Float8Array of that dtype: round them with gk.rounding")
    return array.view(UINT8)


Float8Array.__module__ = "gpukern"
BY_ARRAY_TYPE[Float8Array] = lambda array: owner_of(array.view(UINT8))
