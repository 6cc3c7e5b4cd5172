"""Runs the unmodified kernels on the CPU, in place of gpukern/backends/cuda/runtime.py."""

import contextlib
import ctypes
import functools
import struct
import threading

import numpy as np

from gpukern import backends
from gpukern._interop import kinds
from gpukern.backends.interface import Backend
from gpukern.backends.plans import sources, tuning
from tests.emulator.arrays import DeviceArray, damaged_guards
from tests.emulator.build import compile_kernels

_source = functools.cache(sources.source)
# The scheduler's state is global, and ctypes releases the GIL.
_one_launch_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    pass


class EmulatedRuntime:
    place = "the emulator"
    parameter_bytes = 32_764

    def __init__(self):
        self.multiprocessors = 2
        self.reverse = False
        self.is_capturing = False

    def launcher(self, launch, formats):
        return lambda grid, block, args, shared, stream: self.launch(launch, formats, args)

    def launch(self, launch, formats, args):
        values = [struct.pack(format, value) for format, value in zip(formats, args, strict=True)]
        self.launch_source(
            _source(launch.module), launch.kernel, launch.blocks, launch.threads, values, launch.shared_bytes
        )

    def launch_source(self, source, name, blocks, threads, arguments, shared=0):
        """`arguments` has the bytes of each."""
        assert 0 < blocks < 2**31
        assert sum(map(len, arguments)) <= self.parameter_bytes
        launcher = getattr(compile_kernels(source), f"launch_{name}")
        launcher.restype = ctypes.c_char_p
        values = list(map(ctypes.create_string_buffer, arguments))
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        with _one_launch_at_a_time:
            fault = launcher((ctypes.c_uint * 4)(blocks, threads, shared, self.reverse), pointers)
            is_damaged = damaged_guards(np.frombuffer(b"".join(arguments), np.uint64))
        if fault:
            raise KernelFault(f"{name}: {fault.decode()}")
        if is_damaged:
            raise KernelFault(f"{name}: wrote outside an argument")

    def struct_of(self, words):
        return bytes

    def zero(self, address, size, stream):
        ctypes.memset(address, 0, size)

    def copy(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    def read_word(self, address, stream):
        assert not self.is_capturing
        return ctypes.c_uint64.from_address(address).value

    def send(self, target, data, stream):
        ctypes.memmove(target, data, len(data))

    def current_stream(self):
        return None

    def is_current(self):
        return True

    def using(self, stream):
        return contextlib.nullcontext(self)

    def allocator(self, shape, dtype):
        return functools.partial(self.empty, shape, dtype)

    def view(self, address, shape, dtype, strides):
        return DeviceArray(backends.HOST.memory.view(address, shape, dtype, strides), None)

    def empty(self, shape, dtype):
        return DeviceArray.allocate(shape, dtype)

    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        array.values[...] = 0
        return array

    def upload(self, array):
        assert not self.is_capturing
        copy = self.empty(array.shape, array.dtype)
        copy.values[...] = array
        return copy

    def download(self, array):
        assert not self.is_capturing
        return array.values.copy()

    def address(self, array):
        return array.values.ctypes.data

    def capturing(self, stream):
        return self.is_capturing

    def assign(self, target, source):
        target.values[...] = source.values

    def orthonormal(self, matrix, gain, dtype):
        return self.upload(backends.HOST.memory.orthonormal(matrix.values, gain, dtype))


class EmulatedBackend(Backend):
    name, tuned = "emulated", tuning.GPU
    memory = runtime = EmulatedRuntime()


BACKEND = EmulatedBackend()
RUNTIME = BACKEND.runtime


def register():
    backends.BY_NAME["emulated"] = lambda: BACKEND
    backends.BY_ARRAY_TYPE[DeviceArray] = lambda _: BACKEND
    kinds.KINDS[DeviceArray] = kinds.OWN
