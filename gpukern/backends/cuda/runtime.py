"""The only calls into CuPy. The tests' emulator stands in for this file."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..._core.dtypes import UINT8, UNSIGNED, DType
from ..._core.shapes import dense_strides, extent
from .. import qr
from ..disk_cache import cached
from ..interface import NO_UPLOAD_IN_A_GRAPH, NO_WAIT_IN_A_GRAPH, Array, Backend, Launch, Memory
from ..plans.sources import CUSTOM, OPTIONS, Module, source
from ..plans.tuning import GPU

# A kernel's arguments may take 4 KiB, and nearly 32 KiB with a driver and a compiler from this version on.
_LONG_ARGUMENTS_FROM = (12, 1)
# While one thread loads NVRTC's libraries, another may compile and find some of them missing.
_FIRST_COMPILATION = threading.Lock()


@functools.cache
def _cupy() -> Any:
    import cupy

    return cupy


@functools.cache
def why_unusable() -> str | None:
    try:
        cupy = _cupy()
    except ImportError as error:
        return f"CuPy cannot be imported ({error}); install gpukern's extra cuda12 or cuda13"
    if int(cupy.__version__.split(".")[0]) < 14:
        return f"CuPy {cupy.__version__} is too old; gpukern needs 14 or newer"
    try:
        cupy.cuda.runtime.getDeviceCount()
        # A device says nothing about whether NVRTC is installed.
        with _FIRST_COMPILATION:
            cupy.RawKernel('extern "C" __global__ void probe() {}', "probe").compile()
    except Exception as error:
        return f"CuPy has no usable GPU ({error})"
    return None


def require_usable() -> None:
    if reason := why_unusable():
        raise RuntimeError(f"the cuda backend cannot run: {reason}")


def is_array(value: object) -> bool:
    return isinstance(value, _cupy().ndarray)


def current_device() -> int:
    return _cupy().cuda.runtime.getDevice()


def device_count() -> int:
    return int(_cupy().cuda.runtime.getDeviceCount())


def pci_bus_id() -> str:
    return str(_cupy().cuda.Device().pci_bus_id)


def from_dlpack(device: int, source: Any) -> Array:
    with _cupy().cuda.Device(device):
        return _cupy().from_dlpack(source)


@functools.lru_cache(maxsize=256)
def external_stream(device: int, handle: int) -> Any:
    """Another library's stream."""
    with _cupy().cuda.Device(device):
        return _cupy().cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


# Scratch that a graph writes on each replay. The default pool would hand it to the user's next array.
_HELD_FOR_GRAPHS: list[Any] = []
_COMPILING: dict[Module, threading.Lock] = {}


@functools.cache
def _kernel(module: Module, name: str, device: int) -> Any:
    """The function as the current device, `device`, has loaded it."""
    if module[0] == CUSTOM:
        return _loaded_without_flushing(source(module)).get_function(name)
    kernel = _cupy().RawKernel(source(module), name, OPTIONS)
    # CuPy keeps a module once it is compiled, but threads that ask at the same time would each compile it.
    with _COMPILING.setdefault(module, threading.Lock()):
        return kernel.kernel


def _loaded_without_flushing(text: str) -> Any:
    """`RawKernel` always flushes subnormals, so a user's plain arithmetic would differ there from a CPU's."""
    cuda = _cupy().cuda

    def compiled() -> bytes:
        try:
            return cuda.compiler.compile_using_nvrtc(text, (*OPTIONS, "--ftz=false"))[0]
        except cuda.compiler.CompileException as error:
            raise RuntimeError(f"NVRTC failed: {error}") from None

    target = cuda.Device().compute_capability, cuda.nvrtc.getVersion(), os.environ.get("CUPY_COMPILE_WITH_PTX")
    module = cuda.Module()
    module.load(cached(f"{target}{OPTIONS}{text}", ".image", compiled)[0])
    return module


def _raw(array: Array) -> Array:
    """CuPy's own kernels flush float32 subnormals, so copies go through integers."""
    return array.view(UNSIGNED[array.itemsize])


class CupyRuntime:
    """The launches of one GPU, and its arrays. These are made and copied on its current stream."""

    def __init__(self, device: int) -> None:
        self._cupy, self._api, self.index = _cupy(), _cupy().cuda.runtime, device
        self.current_stream = functools.partial(self._cupy.cuda.get_current_stream, device)
        self.place = f"cuda:{device}"
        self.multiprocessors: int = self._device().attributes["MultiProcessorCount"]
        driver = divmod(self._api.driverGetVersion() // 10, 100)
        is_recent = min(driver, self._cupy.cuda.nvrtc.getVersion()) >= _LONG_ARGUMENTS_FROM
        self.parameter_bytes = 32_764 if is_recent else 4096

    def _device(self) -> Any:
        return self._cupy.cuda.Device(self.index)

    def is_current(self) -> bool:
        return self._api.getDevice() == self.index

    @contextlib.contextmanager
    def using(self, stream: Any) -> Iterator[Memory]:
        with self._device(), stream or contextlib.nullcontext():
            yield self

    def launcher(self, launch: Launch, formats: Sequence[str]) -> Callable[..., None]:
        with self._device():
            return _kernel(launch.module, launch.kernel, self.index)

    def struct_of(self, words: int) -> Callable[[bytes], Any]:
        # CuPy passes a NumPy array of one element by value. A dtype with fields would take it twice as long.
        view: Any = np.ndarray
        return functools.partial(view, (1,), np.dtype(f"V{8 * words}"))

    def zero(self, address: int, size: int, stream: Any) -> None:
        self._api.memsetAsync(address, 0, size, stream.ptr)

    def copy(self, target: int, source: int, size: int, stream: Any) -> None:
        self._api.memcpyAsync(target, source, size, self._api.memcpyDeviceToDevice, stream.ptr)

    def capturing(self, stream: Any) -> bool:
        return self._api.streamIsCapturing(stream.ptr)

    def read_word(self, address: int, stream: Any) -> int:
        word = ctypes.c_uint64()
        self._api.memcpyAsync(ctypes.addressof(word), address, 8, self._api.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()
        return word.value

    def send(self, target: int, data: bytes, stream: Any) -> None:
        # CUDA stages memory that is not pinned, so `data` may go when this returns.
        source = ctypes.cast(data, ctypes.c_void_p).value  # type: ignore[arg-type]
        self._api.memcpyAsync(target, source, len(data), self._api.memcpyHostToDevice, stream.ptr)

    def bytes_allocator(self, size: int) -> Callable[[], Any]:
        """Gives a pointer from CuPy's allocator, in half the time of an array."""
        cuda, current_stream = self._cupy.cuda, self.current_stream

        def allocate() -> Any:
            pointer = cuda.alloc(size)
            # The null stream cannot be captured. A pool of the user's own keeps its memory while they keep the pool.
            is_captured = (stream := current_stream()).ptr and self.capturing(stream)
            if is_captured and cuda.get_allocator() == self._cupy.get_default_memory_pool().malloc:
                _HELD_FOR_GRAPHS.append(pointer)
            return pointer

        return allocate

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
        """For use while this is the current device."""
        return functools.partial(self._cupy.ndarray, shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        with self._device():
            return self._cupy.ndarray(shape, dtype)

    def upload(self, array: np.ndarray) -> Array:
        with self._device():
            if self.capturing(self.current_stream()):
                raise RuntimeError(NO_UPLOAD_IN_A_GRAPH)
            return self._cupy.asarray(_raw(array), blocking=True).view(array.dtype)

    def download(self, array: Array) -> np.ndarray:
        with self._device():
            if self.capturing(self.current_stream()):
                raise RuntimeError(NO_WAIT_IN_A_GRAPH)
            if self._is_misaligned(array):
                array, given = self.empty(array.shape, array.dtype), array
                self.assign(array, given)
            return np.asarray(_raw(array).get()).view(array.dtype)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def view(self, address: int, shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...] | None) -> Array:
        if 0 in shape:
            return self.empty(shape, dtype)
        cuda = self._cupy.cuda
        strides = strides or dense_strides(shape, dtype.itemsize)
        start, end = extent(shape, strides, dtype.itemsize)
        memory = cuda.UnownedMemory(address + start, end - start, None, self.index)
        return self._cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, -start), strides)

    def assign(self, target: Array, source: Array) -> None:
        with self._device():
            if self._is_misaligned(target) or self._is_misaligned(source):
                self._cupy.copyto(self._bytes(target), self._bytes(source))
            else:
                self._cupy.copyto(_raw(target), _raw(source))

    def orthonormal(self, matrix: Array, gain: float, dtype: DType) -> Array:
        try:
            with self._device():
                return qr.orthonormal(self._cupy, matrix, gain, dtype)
        except ImportError:
            # cuSOLVER comes with PyTorch or a CUDA toolkit, and not with gpukern's extras.
            return self.upload(qr.orthonormal(np, self.download(matrix), gain, dtype))

    def _is_misaligned(self, array: Array) -> bool:
        return any(n % array.itemsize for n in (array.data.ptr, *array.strides))

    def _bytes(self, array: Array) -> Array:
        return self.view(array.data.ptr, (*array.shape, array.itemsize), UINT8, (*array.strides, 1))


class CudaBackend(Backend):
    name, tuned = "cuda", GPU
    runtime: CupyRuntime

    def __init__(self, device: int) -> None:
        self.memory = self.runtime = CupyRuntime(device)

    def array_module(self) -> ModuleType:
        return _cupy()
