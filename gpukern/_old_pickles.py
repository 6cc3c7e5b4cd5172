"""The migration of pickles from before public objects had a plain, versioned state.

Those name private classes, in modules that are gone. Stand-ins for the modules let them load.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

import numpy as np

from ._interop.stored import VERSION, State, stored_array
from .backends import HOST, owner_of
from .backends.tables import BAD_TILE, weights_of

# Old pickles name these classes by these modules. If one moves, its module needs a stand-in too.
_DEFINED_IN = {
    "rounding._blocks": ("Blocks",),
    "boosting._discretize": ("DiscretizedGradients",),
    "boosting._bit_widths": ("LeafBits",),
    "init._base": ("Initializer",),
    "init._initializers": (
        *("Zero", "One", "Constant", "Uniform", "Normal", "TruncatedNormal"),
        *("Xavier", "MSRAPrelu", "Orthogonal", "Bilinear"),
    ),
    "onnx._report": ("LogitQuality", "NodeChoice", "OutputQuality", "Speed", "TensorRange"),
}


class Library:
    """In an old pickle, it marks an object whose results were NumPy's or CuPy's arrays."""


class Torch:
    gpu: int | None


class Jax:
    platform: str
    index: int


for _name in ("_libraries", "_torch", "_jax", "_interop.library", "_interop.torch.tensors", "_interop.jax.arrays"):
    _module = sys.modules[f"{__package__}.{_name}"] = ModuleType(f"{__package__}.{_name}")
    vars(_module).update(Library=Library, Torch=Torch, Jax=Jax)


def _on_host(array: Any) -> np.ndarray:
    return (owner_of(array) or HOST).memory.download(array)


def _stored(values: np.ndarray, library: object, like: Any) -> State:
    """As `stored_array` has it. `like` is a NumPy or CuPy array on their device."""
    if isinstance(library, Torch):
        torch = importlib.import_module("torch")
        is_here = library.gpu is not None and library.gpu < torch.cuda.device_count()
        return stored_array(torch.tensor(values, device=f"cuda:{library.gpu}" if is_here else "cpu"))
    if isinstance(library, Jax):
        return stored_array(values) | {"library": "jax", "device": (library.platform, library.index)}
    owner = owner_of(like) or HOST
    return stored_array(values) | {"library": owner.name, "device": getattr(owner.runtime, "index", None)}


def is_old(state: Any) -> bool:
    return not (isinstance(state, dict) and VERSION in state)


def private_name(kind: type) -> str | None:
    """What old pickles call a class, if that is not its public name."""
    name = kind.__name__
    return next((f"gpukern.{module}.{name}" for module, names in _DEFINED_IN.items() if name in names), None)


def attributes_in(old: Any) -> dict[str, Any]:
    """An object was stored as its attributes, and a Key as the list of its fields."""
    return dict(zip(("seed", "step", "name"), old, strict=True)) if isinstance(old, list) else old


def categorical_state(old: dict[str, Any]) -> State:
    """An old Categorical held its backend's tables. This works out weights that give the same draws."""
    length = old["_length"]
    if old["_backend"] == "numpy":
        parts = [np.empty((0, length))]
        for _, batch in old["_tables"]:
            exponents = np.where(batch.valid[:, None], batch._exponents.reshape(len(batch.valid), -1), BAD_TILE)
            parts.append(weights_of(batch._running.reshape(*exponents.shape, -1), exponents, length))
        weights = np.concatenate(parts)
    else:
        running, masses = map(_on_host, old["_tables"][3:5])
        weights = weights_of(running, masses[..., 1].view(np.int64), length)
    weights = weights.reshape(*old["_leading"], length)
    return {VERSION: 1, "weights": _stored(weights, old["_library"], old["_like"])}


def leaf_sums_state(old: dict[str, Any]) -> State:
    return {VERSION: 1, "words": _stored(_on_host(old["_words"]), old["_library"], old["_words"])}
