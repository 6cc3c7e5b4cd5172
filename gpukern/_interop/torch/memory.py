"""Tensors as a kind of array: their addresses and PyTorch's stream go straight to a launch."""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..._core import torch_private
from ..._core.arguments import Shape
from ..._core.dtypes import SIGNED, UINT8, DType, viewable_dtype
from ..._core.operation import Spec
from ..._core.shapes import dense_strides
from ..._core.tracing import torch_is_watching
from ...backends import HOST, cuda_on
from ...backends.cuda import runtime
from ...backends.interface import NO_WAIT_IN_A_GRAPH, Backend
from ..kinds import KINDS, Kind, Layout
from ..signature import finder
from .long_lists import remembered

# The subclasses through which PyTorch itself traces, or waits for a collective.
_PYTORCHS_OWN = (*torch_private.TRACED_TENSORS, torch_private.PENDING_TENSOR)
# Above this, an address cannot be a mere offset into storage that was freed.
_SURELY_ALLOCATED = 2**40
_OUTLINE = operator.attrgetter("device", "shape", "dtype")
_MISALIGNED = "misaligned"
_FLAWS = {
    "sparse": (TypeError, "{name} must be a dense tensor, got a sparse or nested one"),
    "negated": (TypeError, "{name} is a negated view, whose memory holds other values: pass {name}.resolve_neg()"),
    "freed": (ValueError, "{name} has no memory: its storage was freed"),
}


class NoMemory(TypeError):
    """Only PyTorch's dispatcher can serve this tensor."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is a meta tensor or is being traced, and this call needs its values at once")


@functools.cache
def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


@functools.cache
def _numpy_dtype(dtype: Any) -> DType:
    return UINT8 if dtype == torch.float4_e2m1fn_x2 else viewable_dtype("a tensor", str(dtype).removeprefix("torch."))


def _dtype_of(name: str, dtype: Any) -> DType:
    try:
        return _numpy_dtype(dtype)
    except TypeError:
        return viewable_dtype(name, str(dtype).removeprefix("torch."))


def _is_sparse(tensor: Any) -> bool:
    return bool(tensor.layout is not torch.strided or tensor.is_nested)


def spec_of(name: str, tensor: Any) -> Spec:
    if not isinstance(tensor, torch.Tensor):
        return Spec(tensor.shape, tensor.dtype)
    if _is_sparse(tensor):
        raise TypeError(_FLAWS["sparse"][1].format(name=name))
    return Spec(tuple(tensor.shape), _dtype_of(name, tensor.dtype))


def has_memory(tensor: Any) -> bool:
    return not (tensor.is_meta or type(tensor).__name__ in _PYTORCHS_OWN)


def _flaw(tensor: Any, address: int) -> str | None:
    if tensor.is_neg():
        return "negated"
    if address <= tensor.storage_offset() * tensor.itemsize and tensor.numel() and not tensor.is_meta:
        return "freed"
    return _MISALIGNED if address % tensor.itemsize else None


def _torch_device(device: Any) -> Any:
    return torch.device("cpu") if device.memory is HOST.memory else torch.device("cuda", device.runtime.index)


class _DenseTensors(tuple[Any, ...]):
    """The fields of a list of dense tensors. It stores only each one's device, shape and dtype, and hashes once."""

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return ((TENSORS, outline, dense_strides(outline[1], 1), None) for outline in super().__iter__())

    @functools.cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def _dense_tensors(tensors: Sequence[Any]) -> _DenseTensors | None:
    is_plain = all(map(torch.Tensor.is_contiguous, tensors)) and not any(map(torch.Tensor.is_neg, tensors))
    return _DenseTensors(map(_OUTLINE, tensors)) if is_plain else None


class _Seed(threading.local):
    """Memory to draw a seed into. A new tensor and its `item` would take three times as long."""

    # Not at import, which may come while PyTorch is tracing.
    @functools.cached_property
    def tensor_and_word(self) -> tuple[Any, memoryview]:
        values = np.zeros(1, np.int64)
        with torch.inference_mode(False):
            return torch.from_numpy(values), values.data


_SEED = _Seed()


class _Tensors(Kind):
    is_foreign = True
    address = staticmethod(torch.Tensor.data_ptr)

    @staticmethod
    def fresh_seed() -> int:
        """From the CPU's generator for any device: that needs no launch, and checkpointing always rewinds it."""
        if torch_is_watching():
            return int(torch.empty((), dtype=torch.int64, device="cpu").random_().item())
        tensor, word = _SEED.tensor_and_word
        tensor.random_()
        return word[0]

    def fields(self, array: Any) -> tuple[Any, ...]:
        try:
            address = array.data_ptr()
            is_usual = address > _SURELY_ALLOCATED and not (address & 7 or array.is_neg())
            flaw = None if is_usual else _flaw(array, address)
            return self, _OUTLINE(array), array.stride(), flaw
        except RuntimeError:
            return self, (None, (), None), (), "sparse" if _is_sparse(array) else "no memory"

    def fields_of_each(self, arrays: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        """An optimizer has thousands, so the usual ones are read with no Python for each."""
        with contextlib.suppress(RuntimeError):
            addresses = list(map(self.address, arrays))
            is_usual = min(addresses) > _SURELY_ALLOCATED and not functools.reduce(operator.or_, addresses) & 7
            if is_usual and (dense := remembered(_dense_tensors, arrays)) is not None:
                return dense
        return tuple(map(self.fields, arrays))

    def layout(self, name: str, fields: tuple[Any, ...]) -> Layout:
        _, (device, shape, dtype), strides, flaw = fields
        if flaw in _FLAWS:
            raise _FLAWS[flaw][0](_FLAWS[flaw][1].format(name=name))
        if device is None or device.type == "meta":
            raise NoMemory(name)
        if device.type not in ("cpu", "cuda"):
            raise TypeError(f"{name} must be on the CPU or a CUDA device, got a tensor on {device}")
        if device.type == "cuda":
            runtime.require_usable()
        home = HOST if device.type == "cpu" else cuda_on(device.index)
        dtype = _dtype_of(name, dtype)
        strides = tuple(stride * dtype.itemsize for stride in strides)
        return Layout(self, home, tuple(shape), dtype, strides, flaw != _MISALIGNED, True)

    def stream_getter(self, device: Any) -> Callable[[], Any]:
        if device.memory is HOST.memory:
            return lambda: None
        index, handle_on = device.runtime.index, torch_private.raw_stream_function()
        return lambda: runtime.external_stream(index, handle_on(index))

    def writing(self, run: Callable[..., list[Any]], written: Sequence[Any]) -> Callable[..., list[Any]]:
        """The call goes past PyTorch's dispatcher, so autograd must be told of the change."""
        is_on_the_host = written[0].layout.device is HOST
        mark = torch.autograd.graph.increment_version
        tensors = finder(written)

        def run_and_mark(arrays: dict[str, Any], outs: Sequence[Any], *rest: Any) -> list[Any]:
            if is_on_the_host and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
                raise RuntimeError("a CPU tensor cannot be written during graph capture, as no replay would write it")
            results = run(arrays, outs, *rest)
            mark(tensors(arrays, outs))
            return results

        return run_and_mark

    def allocator(self, device: Backend, shape: Shape, dtype: DType) -> Callable[[], Any]:
        return functools.partial(torch.empty, shape, dtype=torch_dtype(dtype), device=_torch_device(device))

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        return like.new_empty(shape, dtype=torch_dtype(dtype))

    def assign(self, target: Any, source: Any) -> None:
        bits = torch_dtype(SIGNED[target.itemsize])
        target.detach().view(bits).copy_(source.detach().view(bits))

    def to_host(self, array: Any) -> np.ndarray:
        dtype = _numpy_dtype(array.dtype)
        if not array.is_cpu:
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError(NO_WAIT_IN_A_GRAPH)
            array = array.detach().view(torch_dtype(SIGNED[dtype.itemsize])).cpu()
        strides = None if array.is_contiguous() else tuple([stride * dtype.itemsize for stride in array.stride()])
        # `Tensor.numpy` would stop the storage from ever being resized, which FSDP needs.
        return HOST.memory.view(array.data_ptr(), array.shape, dtype, strides, array)

    def from_host(self, values: np.ndarray, device: Backend) -> Any:
        values, dtype = np.asarray(values), values.dtype
        if not values.size:
            return self.allocator(device, values.shape, dtype)()
        if dtype.isbuiltin == 1 and device.memory is HOST.memory:
            return torch.from_numpy(values)
        # NumPy's own dtypes lack bfloat16 and float8.
        bits = torch.from_numpy(values.view(SIGNED[dtype.itemsize]))
        return (bits if device.memory is HOST.memory else bits.to(_torch_device(device))).view(torch_dtype(dtype))


class _Wrappers(Kind):
    """Subclasses that handle PyTorch's operators themselves."""

    def fields(self, array: Any) -> tuple[Any, ...]:
        return self, type(array).__name__

    def layout(self, name: str, fields: tuple[Any, ...]) -> Layout:
        if fields[1] in _PYTORCHS_OWN:
            raise NoMemory(name)
        raise TypeError(f"{name} must be a plain tensor, got a {fields[1]}: pass the one that it wraps")


TENSORS, _WRAPPERS = _Tensors(), _Wrappers()
KINDS.finders[torch.Tensor] = lambda kind: (
    TENSORS if kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__ else _WRAPPERS  # type: ignore[attr-defined]
)
