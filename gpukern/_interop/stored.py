"""The plain, versioned state in which public objects are pickled. It names no module of ours."""

import importlib
from typing import Any, TypeAlias

import numpy as np

from .._core.dtypes import SIGNED
from ..backends import BY_NAME, HOST, cuda_on, owner_of
from ..backends.cuda import runtime
from .dispatch import adapter_of, spec_of, to_host
from .kinds import kind_on

State: TypeAlias = dict[str, Any]
VERSION = "format_version"


def require_version(state: State, name: str, version: int) -> None:
    if state[VERSION] != version:
        raise ValueError(f"this {name} has format version {state[VERSION]!r}, and this gpukern reads {version}")


def stored_array(array: Any) -> State:
    """Its `library`, `device` and `dtype`, and its bits as integer `values`.

    A tensor's stay a tensor, so that `torch.load` can map them. Neither pickle nor JAX would keep every dtype.
    """
    library, owner, dtype = (
        getattr(adapter_of(array), "LIBRARY", None),
        owner_of(array),
        spec_of("an array", array).dtype,
    )
    bits = SIGNED[dtype.itemsize]
    if library == "Torch":
        values = array.detach().view(getattr(importlib.import_module("torch"), bits.name))
        return {"library": "torch", "device": None, "dtype": str(array.dtype).removeprefix("torch."), "values": values}
    state = {"dtype": dtype.name, "values": to_host("an array", array).astype(dtype.name).view(bits)}
    if owner:
        return state | {"library": owner.name, "device": getattr(owner.runtime, "index", None)}
    devices = importlib.import_module("jax").local_devices(backend=array.device.platform)
    return state | {"library": "jax", "device": (array.device.platform, devices.index(array.device))}


def restored_array(state: State) -> Any:
    """On its device if this machine has that, and else on the default one of its library, or as NumPy's for CuPy's."""
    library, device, values = state["library"], state["device"], state["values"]
    if library == "torch":
        torch = importlib.import_module("torch")
        return torch.as_tensor(values, device=device).view(getattr(torch, state["dtype"]))
    values = np.array(values).view(state["dtype"])
    if library == "jax":
        jax = importlib.import_module("jax")
        devices = [
            own for own in (*jax.local_devices(backend="cpu"), *jax.local_devices()) if own.platform == device[0]
        ]
        with jax.enable_x64(True):
            return jax.device_put(values, devices[device[1]] if device[1] < len(devices) else None)
    if library != "cuda":
        home = BY_NAME[library]()
    elif runtime.why_unusable():
        home = HOST
    else:
        home = cuda_on(device if device < runtime.device_count() else runtime.current_device())
    return kind_on(home).from_host(values, home)
