"""The migration of pickles from before public objects had a plain, versioned state.

Those name private classes, in modules that are gone. Stand-ins for the modules let them load.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from .backends import HOST, owner_of
from .backends.tables import BAD_TILE, weights_of


class Library:
    """It said whose arrays an object answered in: NumPy's or CuPy's."""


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


def _stored(values: np.ndarray, library: object, like: Any) -> dict[str, Any]:
    """As `stored_array` has it. `like` is a NumPy or CuPy array on their device."""
    state = {"dtype": values.dtype.name, "values": np.array(values).view(np.int64)}
    if isinstance(library, Torch):
        return state | {"library": "torch", "device": "cpu" if library.gpu is None else f"cuda:{library.gpu}"}
    if isinstance(library, Jax):
        return state | {"library": "jax", "device": (library.platform, library.index)}
    owner = owner_of(like) or HOST
    return state | {"library": owner.name, "device": getattr(owner.runtime, "index", None)}


def categorical_state(old: dict[str, Any]) -> dict[str, Any]:
    """It held its backend's tables, from which weights that draw the same can be had."""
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
    return {"format_version": 1, "weights": _stored(weights, old["_library"], old["_like"])}


def leaf_sums_state(old: dict[str, Any]) -> dict[str, Any]:
    return {"format_version": 1, "words": _stored(_on_host(old["_words"]), old["_library"], old["_words"])}
