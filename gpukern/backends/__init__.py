"""Which backend runs a call."""

import contextlib
import contextvars
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._core import arguments
from . import native
from .cuda import nvml, runtime
from .interface import Backend
from .numpy import NumpyBackend

VARIABLE = "GPUKERN_BACKEND"
_VARIABLE_KEY = os.environ.encodekey(VARIABLE)
HOST = NumpyBackend()

_forced: contextvars.ContextVar[str | None] = contextvars.ContextVar("gpukern_backend", default=None)
# While tests simulate a device, it is the last of these.
_simulated: list[Backend] = []


@functools.cache
def cuda_on(device: int) -> runtime.CudaBackend:
    return runtime.CudaBackend(device)


def _cuda() -> Backend:
    runtime.require_usable()
    return cuda_on(runtime.current_device())


@functools.cache
def _native() -> Backend:
    if reason := native.why_unusable():
        raise RuntimeError(f"the native backend cannot run: {reason}")
    return native.NativeBackend()


# The tests add their emulator to both.
BY_NAME: dict[str, Callable[[], Backend]] = {"cuda": _cuda, "numpy": lambda: HOST, "native": _native}
BY_ARRAY_TYPE: dict[type, Callable[[Any], Backend | None]] = {
    np.ndarray: lambda _: HOST,
    **dict.fromkeys((int, float, list, tuple, type(None)), lambda _: None),
}


def owner_of(value: object) -> Backend | None:
    """The backend in whose memory `value` lies, or None if it is not an array."""
    find = BY_ARRAY_TYPE.get(type(value))
    if find is not None:
        return find(value)
    if isinstance(value, np.ndarray):
        return HOST
    if "cupy" in sys.modules and runtime.is_array(value):
        BY_ARRAY_TYPE[type(value)] = lambda array: cuda_on(array.device.id)
        return owner_of(value)
    return None


@functools.cache
def _automatic() -> str:
    reason = runtime.why_unusable()
    if reason is None:
        return "cuda"
    if gpus := nvml.gpus():
        message = f"gpukern runs on the CPU, as it cannot use the {gpus[0]['name']}: {reason}"
        warnings.warn(f"{message}. Set {VARIABLE}=numpy to choose the CPU.", RuntimeWarning, stacklevel=2)
    return "numpy"


def forced_name() -> str | None:
    """The backend that `use_backend` or the variable names."""
    # Every call asks, and `os.environ.get` takes a sixth of the time of a launch to find nothing.
    name = _forced.get() or (_VARIABLE_KEY in os.environ._data and os.environ[VARIABLE])  # type: ignore[attr-defined]
    if name and name not in BY_NAME:
        arguments.choice(VARIABLE, name, BY_NAME)
    return name or None


def backend_for(owner: Backend | None) -> Backend:
    """The backend for a call whose arrays belong to `owner`."""
    name = forced_name()
    if owner is not None and (name is None or name == owner.name):
        return owner
    if owner is None and _simulated and not _forced.get():
        return _simulated[-1]
    return BY_NAME[name or _automatic()]()


def simulated_gpu() -> Backend | None:
    """The device that stands for every GPU while tests simulate one."""
    return _simulated[-1] if _simulated else None


def backend() -> str:
    """The name of the backend that a call with no arrays uses.

    >>> with gk.use_backend("numpy"):
    ...     gk.backend()
    'numpy'
    """
    return backend_for(None).name


def why_chosen() -> str:
    if _forced.get():
        return "forced by use_backend"
    if forced_name():
        return f"forced by {VARIABLE}"
    return runtime.why_unusable() or "CuPy has a usable GPU"


_suggested = False


def suggest_native() -> None:
    """For long work: says once, on standard error, that `native` would be faster, if nobody chose `numpy`."""
    global _suggested
    if _suggested or forced_name() or _automatic() != "numpy":
        return
    _suggested = True
    if native.why_unusable() is None:
        print(f"gpukern: this runs on the numpy backend; {VARIABLE}=native gives the same bits faster", file=sys.stderr)


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Forces a backend for this thread or task. Arrays are copied over, and results copied back.

    Raises `RuntimeError` with the reason if the backend cannot run.

    >>> with gk.use_backend("numpy"):
    ...     type(gk.random.normal(size=2, rng=0))
    <class 'numpy.ndarray'>
    """
    BY_NAME[arguments.choice("name", name, BY_NAME)]()
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


@contextlib.contextmanager
def simulating_a_gpu(device: Backend) -> Iterator[None]:
    """Within it, calls with no arrays get `device` on every thread, as they would get a GPU."""
    token = _forced.set(None)
    _simulated.append(device)
    try:
        yield
    finally:
        _simulated.pop()
        _forced.reset(token)
