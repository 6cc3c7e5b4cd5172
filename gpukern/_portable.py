"""For a program that runs on a machine with a GPU and on one without."""

from types import ModuleType
from typing import Any

import numpy as np

from ._core.array_types import ArrayLike
from ._interop import is_array, lazily_on_host, to_host
from .backends import backend_for


def array_module() -> ModuleType:
    """`cupy` or `numpy`, as `backend()` is: the library whose arrays a call with no arrays gives.

    >>> xp = gk.array_module()
    >>> isinstance(gk.random.normal(size=2, rng=0), xp.ndarray)
    True
    """
    return backend_for(None).array_module()


def to_numpy(x: ArrayLike) -> np.ndarray:
    """The values of a NumPy, CuPy, PyTorch, JAX or Dask array, on the host. bfloat16 and float8 keep their dtypes.

    A NumPy array comes back as it is. Any other is copied, which waits for its device.

    >>> type(gk.to_numpy(gk.random.normal(size=2, rng=0)))
    <class 'numpy.ndarray'>
    """
    if isinstance(x, np.ndarray) or not is_array(x):
        return np.asanyarray(x)
    if hasattr(x, "dask"):
        return np.asarray(lazily_on_host(x).compute())
    if hasattr(x, "addressable_shards"):
        return np.array(x)
    array: Any = x
    if hasattr(array, "resolve_conj"):
        array = array.detach().resolve_conj().resolve_neg()
    # No operation takes complex numbers, so they go in two parts.
    if "complex" in str(array.dtype):
        return _joined(to_host("x", array.real), to_host("x", array.imag))
    return to_host("x", array)


def _joined(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    result = real.astype(np.result_type(real, np.complex64))
    result.imag = imaginary
    return result
