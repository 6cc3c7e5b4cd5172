"""The adapter for DTensors. Each rank's shard is a piece, and is gathered only along axes that cannot be cut."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from ..._core import torch_private
from ..._core.arguments import Shape
from ..._core.keys import Key, Rng, may_be_unseeded
from ..._core.operation import Call, describe, require_out_fits
from ..._core.splits import Axes, Split
from ..._core.tracing import torch_is_recording
from ..groups import raising_together
from ..pieces import arrays_in, converted, through_parts, with_totals
from . import LIBRARY, spec_of
from . import apply as apply_locally
from . import one_key as one_key_locally
from . import require_writable as require_writable_locally
from .gradients import needs_gradient, with_gradient

__all__ = ["LIBRARY", "apply", "local_shard", "one_key", "require_readable", "require_writable", "spec_of"]

StridedShard = torch_private.strided_shard_class()
# Every process group carries these, where gloo has neither float8 nor int16.
_CARRIERS = {1: torch.int8, 2: torch.float16, 4: torch.int32, 8: torch.int64}


def require_readable(name: str, tensor: Any) -> NoReturn:
    raise TypeError(f"{name} cannot be a DTensor here: pass {name}.full_tensor(), or merge each rank's own result")


def require_writable(name: str, tensor: Any) -> None:
    if any(placement.is_partial() for placement in tensor.placements):
        raise ValueError(f"{name} holds partial sums, which cannot be written: redistribute it first")
    require_writable_locally(name, tensor.to_local())


def one_key(rng: Rng, tensor: Any) -> Key:
    """Unless the user seeded `rng`, the key is the first rank's, or replicas would differ."""
    key, mesh = one_key_locally(rng, tensor.detach().to_local()), tensor.device_mesh
    if not may_be_unseeded(rng) or tensor.is_meta or mesh.get_coordinate() is None:
        return key
    words = torch.tensor([word - 2**63 for word in (key.seed, key.step)], device=tensor.device)
    for axis in range(mesh.ndim):
        torch.distributed.broadcast(words, group=mesh.get_group(axis), group_src=0)
    return Key(*(word + 2**63 for word in words.tolist()))


def _is_box(tensor: Any, mesh_axis: int) -> bool:
    """Whether this mesh axis cuts contiguous shards. FSDP's strided ones are, once tensor parallelism has cut too."""
    placement, mesh = tensor.placements[mesh_axis], tensor.device_mesh
    if type(placement) is not StridedShard:
        return type(placement) is Shard
    later = [i for i in range(mesh_axis + 1, mesh.ndim) if tensor.placements[i] == Shard(placement.dim)]
    return bool(placement.split_factor == math.prod(map(mesh.size, later)))


def _local_box(shape: Shape, mesh: Any, placements: Sequence[Any]) -> tuple[Shape, Shape]:
    """This rank's corner and shape. Each cut is torch.chunk's, and a strided one comes after the others."""
    corner, own, coordinate = [0] * len(shape), list(shape), mesh.get_coordinate()
    for kind in (Shard, StridedShard):
        for i, placement in enumerate(placements):
            if type(placement) is kind:
                length = own[placement.dim]
                each = -(-length // mesh.size(i))
                start = min(each * coordinate[i], length)
                corner[placement.dim] += start
                own[placement.dim] = min(each, length - start)
    return tuple(corner), tuple(own)


def local_shard(name: str, tensor: Any) -> tuple[Any, Shape, Shape]:
    """This rank's tensor, its offset along each axis, and the whole's shape."""
    mesh, placements = tensor.device_mesh, tensor.placements
    if not all(placement.is_replicate() or _is_box(tensor, i) for i, placement in enumerate(placements)):
        raise ValueError(f"{name} must be replicated or in contiguous shards, got {placements}")
    return tensor.detach().to_local(), _local_box(tensor.shape, mesh, placements)[0], tuple(tensor.shape)


def _moved(placement: Any, dim: int) -> Any:
    return StridedShard(dim, split_factor=placement.split_factor) if type(placement) is StridedShard else Shard(dim)


def _cuts(call: Call, split: Split, mesh: Any) -> list[Any]:
    """A placement of the split's shape for each mesh axis: that of `out`, or of the first array that is cut there."""
    cuts: list[Any] = [Replicate()] * mesh.ndim
    leaders = [(call.out, split.results[0])] if call.out is not None else []
    for tensor, axes in [*leaders, *((call.arrays[name], axes) for name, axes in split.arrays.items())]:
        for i, placement in enumerate(tensor.placements if isinstance(tensor, DTensor) else ()):
            along = axes[placement.dim] if _is_box(tensor, i) else None
            if along and split.multiples[along.axis] and cuts[i].is_replicate():
                cuts[i] = _moved(placement, along.axis)
        if tensor is call.out or any(type(cut) is StridedShard for cut in cuts):
            break
    for axis, (length, multiple) in enumerate(zip(split.shape, split.multiples, strict=True)):
        cutting = [i for i, cut in enumerate(cuts) if getattr(cut, "dim", None) == axis]
        if multiple > 1 and length % (multiple * math.prod(map(mesh.size, cutting))):
            cuts = [Replicate() if i in cutting else cut for i, cut in enumerate(cuts)]
    return cuts


def _placements(cuts: Sequence[Any], axes: Axes) -> list[Any]:
    dims = {along.axis: dim for dim, along in enumerate(axes) if along}
    return [_moved(cut, dims[cut.dim]) if getattr(cut, "dim", None) in dims else Replicate() for cut in cuts]


def _local(tensor: Any, placements: Sequence[Any]) -> Any:
    """This rank's tensor under other placements."""
    tensor = tensor.detach()
    if list(tensor.placements) == list(placements):
        return tensor.to_local()
    dtype = tensor.dtype
    if not any(placement.is_partial() for placement in tensor.placements):
        bits = tensor.to_local().view(_CARRIERS[dtype.itemsize])
        tensor = _from_local(bits, tensor.shape, tensor.device_mesh, tensor.placements)
    local = tensor.redistribute(placements=placements).to_local()
    return (local.wait() if hasattr(local, "wait") else local).view(dtype)


def _copy(target: Any, source: Any) -> None:
    target.detach().to_local().copy_(_local(source, target.placements).view(target.dtype))
    torch.autograd.graph.increment_version(target)


def _write_gathered(call: Call, mesh: Any) -> list[Any]:
    """An operation that writes its inputs has no split, so every rank computes the whole and keeps its shards."""
    everywhere = [Replicate()] * mesh.ndim
    wholes = {id(tensor): _local(tensor, everywhere) for tensor in arrays_in(call, DTensor)}
    apply_locally(call.changed(arrays=converted(call, DTensor, lambda _, tensor: wholes[id(tensor)])))
    for tensor in arrays_in(call.changed(arrays={name: call.arrays[name] for name in call.op.mutates}), DTensor):
        _copy(tensor, _from_local(wholes[id(tensor)], tensor.shape, mesh, everywhere))
    return []


def _part(array: Any, axes: Axes, split: Split, cuts: Sequence[Any], corner: Shape, shape: Shape) -> Any:
    if isinstance(array, DTensor):
        return _local(array, _placements(cuts, axes))
    if not any(axes):
        return array
    # A plain array is the same on every rank, so each takes its own part.
    box = [slice(None)] * len(axes)
    for dim, along in enumerate(axes):
        if along:
            start, stop = corner[along.axis], corner[along.axis] + shape[along.axis]
            box[dim] = slice(split.stretch(along, start), split.stretch(along, stop))
    return array[tuple(box)]


def _gathered(part: Any, axes: Axes, shape: Shape, split: Split, cuts: Sequence[Any], mesh: Any) -> Any:
    """The parts of all the ranks that share this rank's piece of the result, along a new first axis."""
    reducing = [i for i, cut in enumerate(cuts) if getattr(cut, "dim", None) in split.reduced]
    kept = _placements(cuts, (None, *axes))
    stacked = [Shard(0) if i in reducing else placement for i, placement in enumerate(kept)]
    parts = _from_local(part[None], (math.prod(map(mesh.size, reducing)), *shape), mesh, stacked)
    return _local(parts, kept)


def _from_local(local: Any, shape: Shape, mesh: Any, placements: Sequence[Any]) -> Any:
    strides = tuple(math.prod(max(length, 1) for length in shape[axis + 1 :]) for axis in range(len(shape)))
    return DTensor.from_local(local, mesh, placements, shape=torch.Size(shape), stride=strides)


def _moves_data(call: Call, split: Split, cuts: Sequence[Any]) -> bool:
    """Whether an input or `out` is placed otherwise than the cuts need."""
    arrays = [(array, split.arrays.get(name, ())) for name, array in call.arrays.items()]
    return any(
        isinstance(array, DTensor) and list(array.placements) != _placements(cuts, axes)
        for array, axes in [*arrays, (call.out, split.results[0])]
    )


def apply(call: Call, differentiable: bool = False, shares_key: bool = False) -> list[Any]:
    tensors, out = arrays_in(call, DTensor), call.out
    mesh = tensors[0].device_mesh
    if any(tensor.device_mesh != mesh for tensor in tensors):
        raise ValueError("DTensors must be on one mesh")
    description = _, specs, split = describe(call, spec_of)
    if out is not None:
        if not isinstance(out, DTensor):
            raise TypeError("out must be a DTensor when an input is one")
        require_writable("out", out)
        require_out_fits(spec_of("out", out), specs[0])
    if call.stream is not None and may_be_unseeded(call.rng):
        call, shares_key = call.changed(rng=one_key(call.rng, tensors[0])), True
    if needs_gradient(call):
        return with_gradient(call, functools.partial(apply, shares_key=shares_key), differentiable)
    if mesh.get_coordinate() is None:
        raise ValueError("this rank is not in the DTensors' mesh")

    if call.op.mutates:
        return _write_gathered(call, mesh)

    cuts = _cuts(call, split, mesh)
    is_reduced = any(getattr(cut, "dim", None) in split.reduced for cut in cuts)
    if split.through and is_reduced:
        return through_parts(call, description, apply)
    call = with_totals(call, description, apply)
    corner, shape = _local_box(split.shape, mesh, cuts)
    arrays = {
        name: _part(array, split.arrays.get(name, (None,) * array.ndim), split, cuts, corner, shape)
        if isinstance(array, torch.Tensor | np.ndarray)
        else array
        for name, array in call.arrays.items()
    }
    piece, placements = (
        call.cut(split.shape, corner, shape, arrays),
        [_placements(cuts, axes) for axes in split.results],
    )
    # A rank that raised alone would answer the others' collectives with those of its next call.
    communicates = shares_key or is_reduced or split.totals or _moves_data(call, split, cuts)
    may_refuse = call.check and not (tensors[0].is_meta or torch_is_recording())
    groups = mesh.get_all_groups() if communicates and may_refuse else []
    if out is not None and list(out.placements) == placements[0] and not groups:
        apply_locally(piece.changed(out=out.detach().to_local()))
        torch.autograd.graph.increment_version(out)
        return [out]
    with raising_together(groups):
        parts = apply_locally(piece)
    if split.merge and is_reduced:
        triples = zip(parts, split.results, specs, strict=True)
        parts = list(
            split.merge(*[_gathered(part, axes, spec.shape, split, cuts, mesh) for part, axes, spec in triples])
        )
    results = [
        _from_local(part, spec.shape, mesh, own) for part, spec, own in zip(parts, specs, placements, strict=True)
    ]
    if out is None:
        return results
    _copy(out, results[0])
    return [out]
