"""Each operation as a `torch.library` operator, for compilers, tracers, vmap and meta tensors.

An operator takes an empty tensor on the results' device, the call's tensors, its symbolic integers, and the rest of
the call as JSON.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..._core import torch_private
from ..._core.dtypes import SIGNED
from ..._core.keys import Key, Rng, frozen_in_a_graph, is_replayable
from ..._core.operation import KEY_STEP, OPS, Call, Op, describe, require_out_fits
from ..._core.tracing import torch_is_recording
from ...backends import HOST, backend_for
from .. import batching
from ..kinds import Listed, layout_of
from ..pieces import converted
from .memory import NoMemory, has_memory, spec_of, torch_dtype

_LIBRARY = torch.library.Library("gpukern", "DEF")
_FIELDS = ("arrays", "static", "stream", "offset", "full_shape", "check", "piece", "batch")
Tensors = Sequence[Any]


def _is_readable(tensor: Any) -> bool:
    return has_memory(tensor) and not (torch_private.is_transformed(tensor) or torch_is_recording())


def require_readable(name: str, tensor: Any) -> None:
    if not _is_readable(tensor):
        raise NoMemory(name)
    layout_of(name, tensor)


def require_writable(name: str, tensor: Any) -> None:
    spec_of(name, tensor)
    if _is_readable(tensor):
        layout_of(name, tensor)
    axes = zip(tensor.stride(), tensor.shape, strict=True)
    if any(stride == 0 and length > 1 for stride, length in axes) and tensor.numel():
        raise ValueError(f"{name} is a broadcast view, whose elements share memory")


def require_replayable(rng: Rng, tensors: Sequence[Any]) -> None:
    """For a call that takes its key before it is prepared, where it would be refused the same."""
    is_on_a_gpu = any(tensor.is_cuda and has_memory(tensor) for tensor in tensors)
    if not is_replayable(rng) and is_on_a_gpu and torch.cuda.is_current_stream_capturing():
        raise frozen_in_a_graph(rng)


def _encoded(call: Call) -> tuple[list[Any], list[Any], list[Any], str]:
    """The tensors that are read, those that are written, the symbolic integers, and the rest."""
    lists: dict[str, list[Any]] = {"read": [], "written": [], "symbol": []}

    def encode(value: Any, role: str = "read") -> Any:
        if isinstance(value, torch.Tensor | torch.SymInt):
            role = "symbol" if isinstance(value, torch.SymInt) else role
            lists[role].append(value)
            return {role: len(lists[role]) - 1}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, Listed):
            return {"listed": [value.tolist(), value.dtype.name, value.shape]}
        if isinstance(value, dict):
            roles = {name: "written" if name in call.op.mutates else "read" for name in value}
            return {"dict": [[name, encode(item, roles[name])] for name, item in value.items()]}
        if isinstance(value, tuple | list):
            return {"list" if type(value) is list else "tuple": [encode(item, role) for item in value]}
        return value.item() if isinstance(value, np.generic) else value

    fields = {name: getattr(call, name) for name in _FIELDS}
    key = call.rng
    fields["rng"] = (key.seed, key.step, key.name) if isinstance(key, Key) else None
    text = json.dumps(encode(fields))
    return lists["read"], lists["written"], lists["symbol"], text


def _decoded(op: Op, read: Tensors, written: Tensors, symbols: Sequence[Any], text: str) -> Call:
    makers: dict[str, Callable[[Any], Any]] = {
        "read": read.__getitem__,
        "written": written.__getitem__,
        "symbol": symbols.__getitem__,
        "dtype": np.dtype,
        "listed": lambda held: np.array(held[0], held[1]).reshape(held[2]).view(Listed),
        "dict": dict,
        "list": list,
        "tuple": tuple,
    }
    fields = json.loads(text, object_hook=lambda tagged: next(makers[tag](held) for tag, held in tagged.items()))
    return Call(op, **fields | {"rng": fields["rng"] and Key(*fields["rng"])})


def _empty_results(call: Call, like: Any) -> list[Any]:
    specs = batching.result_specs(call, spec_of)
    return [torch.empty(spec.shape, dtype=torch_dtype(spec.dtype), device=like.device) for spec in specs]


def _run(call: Call, like: Any) -> list[Any]:
    results = _empty_results(call, like)
    batching.execute(call, results)
    return results


def _under_vmap(op: Op, info: Any, dims: Any, like: Any, read: Tensors, symbols: Any, text: str) -> Any:
    moved = [tensor if dim is None else tensor.movedim(dim, 0) for tensor, dim in zip(read, dims[1], strict=True)]
    call = _decoded(op, moved, (), symbols, text)
    mapped = {id(tensor) for tensor, dim in zip(moved, dims[1], strict=True) if dim is not None}
    names = [name for name, value in call.arrays.items() if id(value) in mapped]
    if info.randomness == "same" and call.stream is not None:
        names.append(batching.SAME_NOISE)
    results = _dispatch(batching.mapped(call, info.batch_size, names), like.new_empty(0))
    return results, [0] * len(results)


@functools.cache
def _operator(op: Op) -> Any:
    name = f"gpukern::{op.name}"
    if op.mutates:
        _LIBRARY.define(
            f"{op.name}(Tensor like, Tensor[] read, Tensor(a!)[] written, SymInt[] symbols, str call) -> ()"
        )

        def write(like: Any, *rest: Any) -> None:
            _run(_decoded(op, *rest), like)

        _LIBRARY.impl(op.name, write, "CompositeExplicitAutograd")
        torch.library.register_fake(name, lambda *_: None, lib=_LIBRARY)
        return getattr(torch.ops.gpukern, op.name).default

    def decoded(read: Tensors, symbols: Any, text: str) -> Call:
        return _decoded(op, read, (), symbols, text)

    _LIBRARY.define(f"{op.name}(Tensor like, Tensor[] read, SymInt[] symbols, str call) -> Tensor[]")
    _LIBRARY.impl(op.name, lambda like, *rest: _run(decoded(*rest), like), "CompositeExplicitAutograd")
    torch.library.register_fake(name, lambda like, *rest: _empty_results(decoded(*rest), like), lib=_LIBRARY)
    torch.library.register_vmap(name, functools.partial(_under_vmap, op), lib=_LIBRARY)
    return getattr(torch.ops.gpukern, op.name).default


def _dispatch(call: Call, like: Any) -> list[Any]:
    read, written, symbols, text = _encoded(call)
    if not call.op.mutates:
        return list(_operator(call.op)(like, read, symbols, text))
    _operator(call.op)(like, read, written, symbols, text)
    if not torch_is_recording():
        torch.autograd.graph.increment_version(written)
    return []


def _as_tensor(name: str, array: Any) -> Any:
    if isinstance(array, torch.Tensor):
        return (array.long() if name == KEY_STEP and array.itemsize < 8 else array).detach()
    if type(array) is Listed:
        return array
    plain = HOST.memory.dense(np.asarray(array))
    return torch.tensor(plain.view(SIGNED[plain.itemsize]), device="cpu").view(torch_dtype(plain.dtype))


def apply(call: Call, tensors: Tensors) -> list[Any]:
    _, results, split = describe(call, spec_of)
    out = call.out
    if out is not None:
        if not isinstance(out, torch.Tensor):
            raise TypeError("out must be a tensor while the call is traced")
        require_writable("out", out)
        require_out_fits(spec_of("out", out), results[0])
    is_mapped = any(map(torch_private.is_under_vmap, tensors))
    if is_mapped and call.op.mutates:
        raise TypeError(f"vmap cannot map a call that writes {call.op.mutates[0]} in place")
    # The same check comes when it runs. Under vmap the offset counts along an axis that is not here yet.
    if not (is_mapped or any(isinstance(length, torch.SymInt) for length in split.shape)) and type(call.offset) is int:
        split.origin(call.offset, call.full_shape, split.shape)
    call = call.keyed().changed(out=None)
    call.arrays = converted(call, (torch.Tensor, np.ndarray), _as_tensor)
    if tensors:
        like = next((tensor for tensor in tensors[::-1] if not tensor.is_cpu), tensors[-1]).detach().new_empty(0)
    else:
        like = torch.empty(0, device="cpu" if backend_for(None).memory is HOST.memory else "cuda")
    if like.is_meta and not all(tensor.is_meta or not tensor.ndim for tensor in tensors):
        raise ValueError("arrays must be on one device: some are meta tensors and some are not")
    if like.is_cuda and isinstance(step := call.arrays.get(KEY_STEP), torch.Tensor):
        # As a node of the graph. If the operator read it on the host, a CUDA graph would keep that value.
        call.arrays[KEY_STEP] = step.to(like.device)
    results = _dispatch(call, like)
    if out is None:
        return results
    with torch.no_grad():
        out.copy_(results[0] if out.dtype == results[0].dtype else results[0].view(out.dtype))
    return [out]


for _op in OPS.values():
    _operator(_op)
