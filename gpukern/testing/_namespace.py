"""NumPy's functions on the simulated device, under the names that CuPy has."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from .._interop.float8 import Float8Array
from ._array import COUNTERPARTS, Indexed, call, call_ufunc, ndarray, on_device, on_host, refuse, require_host_shape


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# NumPy's names that CuPy 14 lacks.
NOT_IN_CUPY = _names(
    "False_ ScalarType True_ asmatrix block bmat busday_count busday_offset busdaycalendar bytes_ char character "
    "clongdouble complex256 core ctypeslib datetime64 datetime_as_string datetime_data dtypes einsum_path emath "
    "errstate f2py flexible float128 frompyfunc fromregex geomspace get_include getbufsize geterr geterrcall "
    "histogram_bin_edges info insert is_busday isnat linalg.diagonal linalg.matrix_norm linalg.multi_dot "
    "linalg.outer linalg.svdvals linalg.tensordot linalg.trace linalg.vecdot linalg.vector_norm little_endian "
    "longdouble ma matrix matvec memmap nanpercentile nanquantile ndenumerate nditer nested_iters object_ polyder "
    "polydiv polyint rec recarray record sctypeDict setbufsize seterr seterrcall show_runtime spacing str_ strings "
    "test timedelta64 typecodes unstack vecdot vecmat void random.MT19937 random.PCG64 random.PCG64DXSM "
    "random.Philox random.SFC64 random.SeedSequence random.get_state random.set_state"
)
# All that CuPy has of numpy.testing and of numpy.random.Generator, and what its RandomState lacks.
_ASSERTIONS = _names(
    "assert_allclose assert_array_almost_equal assert_array_almost_equal_nulp assert_array_equal assert_array_less "
    "assert_array_max_ulp assert_warns"
)
GENERATOR_METHODS = _names(
    "beta binomial chisquare dirichlet exponential f gamma geometric hypergeometric integers logseries poisson power "
    "random standard_exponential standard_gamma standard_normal uniform"
)
_NOT_IN_RANDOM_STATE = _names("bytes get_state multinomial random random_integers set_state")
_SUBMODULES = ("linalg", "fft", "random", "testing")
# These make an array of what is on the host. Any other function refuses a NumPy array, and a list for its array.
_UPLOAD = _names("array asarray asanyarray ascontiguousarray asfortranarray frombuffer fromiter load loadtxt")
_TAKE_A_SHAPE = _names("empty full indices ndindex ones unravel_index zeros")
_TAKE_ARRAYS = _names("column_stack concat concatenate dstack hstack ix_ lexsort ravel_multi_index stack vstack")
# These also take NumPy's arrays, or a list for their array, and these take a list for none of their arguments.
_TAKE_HOST_ARRAYS = _names("allclose append empty_like full_like histogram ones_like split take zeros_like")
_TAKE_A_LIST = _names("atleast_1d diag tile")
_TAKE_NO_LIST = _names("dot interp isin searchsorted where")
# These answer on the host, and take what NumPy's take.
_OF_TYPES = _names(
    "broadcast_shapes can_cast common_type iscomplexobj isrealobj isscalar issubdtype may_share_memory ndim "
    "promote_types result_type shape shares_memory size"
)
# NumPy answers these with a Python bool or int.
_TO_AN_ARRAY = _names("allclose array_equal array_equiv count_nonzero")


def _may_be_a_list(function: str, first: Any) -> bool:
    if function in _TAKE_ARRAYS:
        return all(isinstance(own, ndarray) for own in first)
    return function in _TAKE_A_SHAPE or function in _TAKE_A_LIST


def _are_on_the_device(value: Any) -> set[bool]:
    """For the items of a nested list."""
    if isinstance(value, list | tuple):
        return set().union(*map(_are_on_the_device, value))
    return {isinstance(value, ndarray)}


def _require_as_cupy_does(function: str, first: Any, *others: Any) -> None:
    if function in _UPLOAD:
        if len(_are_on_the_device(first)) > 1:
            raise TypeError("a list cannot mix arrays on a device with values on the host")
    elif isinstance(first, list | tuple | range) and not _may_be_a_list(function, first):
        refuse(first)
    if function in ("empty", "full", "ones", "zeros"):
        require_host_shape(first)
    if function == "take" and isinstance(first, np.ndarray):
        refuse(first)
    for value in others if function in _TAKE_NO_LIST else ():
        if isinstance(value, list | tuple | range):
            refuse(value)


def _function(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def on_the_device(*args: Any, **options: Any) -> Any:
        if name in _OF_TYPES:
            return function(*on_host(args, may_be_host=True), **options)
        if args:
            _require_as_cupy_does(name, *args)
        if name in _UPLOAD:
            # Memory is never shared with the host.
            args = tuple(np.array(value) if isinstance(value, np.ndarray) else value for value in args)
        result = call(function, args, options, may_be_host=name in _UPLOAD or name in _TAKE_HOST_ARRAYS)
        return on_device(np.asarray(result)) if name in _TO_AN_ARRAY and not isinstance(result, ndarray) else result

    return on_the_device


class _Ufunc:
    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc

    def __call__(self, *args: Any, **options: Any) -> Any:
        return call_ufunc(self._ufunc, *args, **options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._ufunc, name)
        return (lambda *args, **options: call(found, args, options, name == "at")) if callable(found) else found


class _Drawing:
    """One of NumPy's generators, whose draws land on the device."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        is_modern = isinstance(self._generator, np.random.Generator)
        if name not in GENERATOR_METHODS if is_modern else name in _NOT_IN_RANDOM_STATE:
            raise AttributeError(f"CuPy's {type(self._generator).__name__} has no {name}: see gk.random.default_rng")
        return _drawing(getattr(self._generator, name))


def _drawing(function: Callable[..., Any]) -> Callable[..., Any]:
    def draw(*args: Any, **options: Any) -> Any:
        result = call(function, args, options, may_be_host=True)
        if isinstance(result, np.random.Generator | np.random.RandomState):
            return _Drawing(result)
        return on_device(np.asarray(result)) if isinstance(result, int | float) else result

    return draw


def _comparing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: function(*on_host(args, may_be_host=True), **options)


def _asnumpy(a: Any, stream: None = None, order: Any = "C") -> np.ndarray:
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def _get_array_module(*args: Any) -> ModuleType:
    return like_cupy() if any(isinstance(value, ndarray | Float8Array) for value in args) else np


def _module(source: ModuleType) -> ModuleType:
    path = source.__name__.removeprefix("numpy")
    module = ModuleType(f"gpukern.testing.simulated{path}")
    for name in getattr(source, "__all__", ()):
        if f"{path}.{name}"[1:] in NOT_IN_CUPY or name.startswith("_"):
            continue
        if path == ".testing" and name not in _ASSERTIONS:
            continue
        value = getattr(source, name)
        if isinstance(value, ModuleType):
            value = _module(value) if name in _SUBMODULES else None
        elif isinstance(value, np.ufunc):
            value = _Ufunc(value)
        elif name in ("r_", "c_", "mgrid", "ogrid"):
            value = Indexed(value)
        elif path == ".random":
            value = _drawing(value)
        elif callable(value) and not isinstance(value, type):
            value = _comparing(value) if path == ".testing" else _function(name, value)
        if value is not None or name == "newaxis":
            setattr(module, name, value)
            if callable(value):
                COUNTERPARTS[getattr(source, name)] = value
    return module


@functools.cache
def like_cupy() -> ModuleType:
    module = _module(np)
    vars(module).update(ndarray=ndarray, asnumpy=_asnumpy, get_array_module=_get_array_module)
    return module
