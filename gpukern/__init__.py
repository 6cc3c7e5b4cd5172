"""Low-precision numerics and sampling on the GPU, with the same bits on every device."""

import importlib
from types import ModuleType

from . import _pickling, boosting, calibration, init, onnx, random, rounding  # noqa: F401
from ._core.keys import Generator, Key
from .backends import backend, use_backend

__version__ = "0.1.0"
__all__ = [
    "Generator",
    "Key",
    "backend",
    "boosting",
    "calibration",
    "init",
    "onnx",
    "random",
    "rounding",
    "use_backend",
]


def __getattr__(name: str) -> ModuleType:
    # It is not in __all__, so that nothing imports PyTorch unasked.
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
