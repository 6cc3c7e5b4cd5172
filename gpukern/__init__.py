"""Low-precision numerics and sampling on the GPU, with the same bits on every device."""

import importlib
from types import ModuleType

from . import _pickling, boosting, calibration, init, onnx, random, rounding  # noqa: F401
from ._core.keys import Generator, Key
from ._custom import ElementwiseKernel
from ._interop.float8 import Float8Array
from ._portable import array_module, to_numpy
from .backends import backend, use_backend

__version__ = "0.2.0"
__all__ = [
    "ElementwiseKernel",
    "Float8Array",
    "Generator",
    "Key",
    "array_module",
    "backend",
    "boosting",
    "calibration",
    "init",
    "onnx",
    "random",
    "rounding",
    "to_numpy",
    "use_backend",
]


def __getattr__(name: str) -> ModuleType:
    # These are not in __all__, so that nothing imports PyTorch unasked, and pytest finds its plugin not yet imported.
    if name in ("torch", "testing"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
