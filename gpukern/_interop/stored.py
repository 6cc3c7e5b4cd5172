"""The plain, versioned state in which public objects are pickled.

It holds Python's own types and tensors, and nothing else. So it names no module of ours, loads without the library
that made it where that is CuPy, and is all that `torch.load` allows by default.
"""

import importlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from .._core.dtypes import VIEWABLE, viewable_dtype
from ..backends import BY_NAME, HOST, backend_for, cuda_on, owner_of
from ..backends.cuda import runtime
from .dispatch import adapter_of, to_host
from .kinds import kind_on

State: TypeAlias = dict[str, Any]
VERSION = "format_version"


def require_version(state: State, name: str, version: int) -> None:
    if state[VERSION] != version:
        raise ValueError(f"this {name} has format version {state[VERSION]!r}, and this gpukern reads {version}")


def _library_of(value: Any) -> str | None:
    """None for what is not an array, and for one that has to store itself, such as a DTensor or a Dask array."""
    if isinstance(value, np.ndarray | np.generic):
        is_plain = type(value) is np.ndarray or isinstance(value, np.generic)
        return "numpy" if is_plain and value.dtype in VIEWABLE else None
    if owner := owner_of(value):
        return owner.name
    adapter = getattr(adapter_of(value), "__name__", "").removeprefix(f"{__package__}.")
    return adapter if adapter in ("torch", "jax") else None


def _stored_tensor(tensor: Any) -> State:
    """It stays a tensor, so that `torch.load` can map it. A dtype that `pickle` cannot read back goes as bits."""
    torch = importlib.import_module("torch")
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype.startswith(("float8", "float4")):
        tensor = tensor.detach().view(torch.uint8)
    elif dtype in ("uint16", "uint32", "uint64"):
        # A copy, since torch.save refuses one memory under two dtypes unless both are of one byte.
        tensor = tensor.view(getattr(torch, dtype.removeprefix("u"))).clone()
    return {"library": "torch", "dtype": dtype, "values": tensor}


def _restored_tensor(state: State) -> Any:
    tensor = state["values"]
    dtype = getattr(importlib.import_module("torch"), state["dtype"])
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


def _jax_device(array: Any) -> tuple[str, int] | None:
    """Its platform and its place among that one's devices. None if JAX chose the device, or there are several."""
    device, *others = array.devices()
    if others or not array.committed:
        return None
    return device.platform, importlib.import_module("jax").local_devices(backend=device.platform).index(device)


def _restored_for_jax(values: np.ndarray, place: tuple[str, int] | None) -> Any:
    jax = importlib.import_module("jax")
    by_place = {
        (device.platform, index): device
        for devices in (jax.local_devices(backend="cpu"), jax.local_devices())
        for index, device in enumerate(devices)
    }
    # Without x64, a 64-bit array would be narrowed.
    with jax.enable_x64(True):
        return jax.device_put(values, by_place.get(place) if place else None)


def stored_array(array: Any) -> State:
    """Its `library` and `dtype`, and its `values`: a tensor, or else bytes, with their `shape` and `device`."""
    library = _library_of(array)
    if library == "torch":
        return _stored_tensor(array)
    if library == "jax":
        values, device = np.asarray(array), _jax_device(array)
    elif library == "numpy":
        values, device = array, None
    else:
        values = to_host("an array", array)
        device = getattr(getattr(owner_of(array), "runtime", None), "index", None)
    return {
        "library": library,
        "dtype": values.dtype.name,
        "device": device,
        # None for one of NumPy's scalars.
        "shape": None if isinstance(array, np.generic) else values.shape,
        "values": bytearray(values.tobytes()),
    }


def restored_array(state: State) -> Any:
    """On its device if this machine has that, and else on the default one of its library, or as NumPy's for CuPy's."""
    library = state["library"]
    if library == "torch":
        return _restored_tensor(state)
    values = np.frombuffer(state["values"], viewable_dtype("a stored array", state["dtype"])).copy()
    if state["shape"] is None:
        return values[0]
    values, device = values.reshape(state["shape"]), state["device"]
    if library == "jax":
        return _restored_for_jax(values, device)
    if library != "cuda":
        # The simulated device has no name there.
        home = BY_NAME[library]() if library in BY_NAME else backend_for(None)
    elif runtime.why_unusable():
        home = HOST
    else:
        home = cuda_on(device if device < runtime.device_count() else runtime.current_device())
    return kind_on(home).from_host(values, home)


def stored_values(values: Mapping[str, Any]) -> State:
    """Named values, of which those listed in `arrays` are as `stored_array` has them."""
    arrays = [name for name, value in values.items() if _library_of(value)]
    plain = {name: stored_array(value) if name in arrays else value for name, value in values.items()}
    return {VERSION: 1, "values": plain, "arrays": arrays}


def restored_values(state: State, name: str) -> dict[str, Any]:
    require_version(state, name, 1)
    return {key: restored_array(value) if key in state["arrays"] else value for key, value in state["values"].items()}
