"""The native backend: the CUDA kernels and launch plans, compiled for the CPU with one thread to a block."""

import contextlib
import ctypes
import functools
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..interface import Backend, Launch, Memory
from ..numpy import NumpyBackend
from ..plans.sources import Module, source
from ..plans.tuning import CPU
from .build import library, why_unusable

__all__ = ["NativeBackend", "why_unusable"]

# Starting a thread costs about as much as the work on this many bytes.
_BYTES_FOR_A_THREAD = 2**17
# From here on a launch may take long, and one more thread costs little, so the caller only watches for Ctrl-C.
_BYTES_TO_WATCH = 2**23
# launch.h's `Python`.
_PYTHON = (ctypes.c_void_p * 3)(
    *(
        ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p)
        for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals")
    )
)
# This kind of function keeps the GIL, and raises what a signal's handler raised inside it.
_Launch = ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.c_char_p, *[ctypes.c_uint] * 3, ctypes.c_bool, ctypes.c_void_p)


@functools.cache
def _launcher(module: Module, name: str) -> Callable[..., bool]:
    return _Launch(("launch", library(source(module), name)))


class CpuRuntime:
    parameter_bytes = 2**15

    @property
    def multiprocessors(self) -> int:
        """The threads to use."""
        wanted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        if wanted.isdecimal() and int(wanted):
            return min(int(wanted), 256)
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def launcher(self, launch: Launch, formats: Sequence[str]) -> Callable[..., None]:
        run = _launcher(launch.module, launch.kernel)
        pack = struct.Struct("".join(formats)).pack
        blocks = launch.blocks
        worth_starting = min(blocks, 1 + launch.bytes_reached // _BYTES_FOR_A_THREAD)
        watch = launch.bytes_reached >= _BYTES_TO_WATCH

        def start(grid: Any, block: Any, args: tuple[Any, ...], shared: int, stream: None) -> None:
            workers = 1 if worth_starting == 1 else min(self.multiprocessors, worth_starting)
            if not run(pack(*args), blocks, workers, shared, watch, _PYTHON):
                raise MemoryError(f"no memory is left for the scratch of {launch.kernel}")

        return start

    def struct_of(self, words: int) -> Callable[[bytes], bytes]:
        return bytes

    def zero(self, address: int, size: int, stream: None) -> None:
        ctypes.memset(address, 0, size)

    def copy(self, target: int, source: int, size: int, stream: None) -> None:
        ctypes.memmove(target, source, size)

    def capturing(self, stream: None) -> bool:
        return False

    def read_word(self, address: int, stream: None) -> int:
        return ctypes.c_uint64.from_address(address).value

    def send(self, target: int, data: bytes, stream: None) -> None:
        ctypes.memmove(target, data, len(data))

    def current_stream(self) -> None:
        return None

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], np.ndarray]:
        return functools.partial(np.empty, shape, dtype)

    def is_current(self) -> bool:
        return True

    def using(self, stream: None) -> contextlib.AbstractContextManager[Memory]:
        return contextlib.nullcontext(NumpyBackend.memory)


class NativeBackend(Backend):
    name, memory, runtime, tuned = "native", NumpyBackend.memory, CpuRuntime(), CPU
