"""An array on several devices, outside jit. Each device's shard is a piece."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..._core.arguments import Shape
from ..._core.operation import Call, describe
from ..._core.splits import NEVER_CUT, Along, Axes, Split
from ...backends import HOST
from ..cache import execute
from ..kinds import Listed
from ..pieces import through_parts, with_totals
from .memory import narrowed, require_int32, spec_of

# For each axis of a split, the mesh axes that cut it.
Cuts = list[tuple[str, ...]]
Apply = Callable[[Call], list[Any]]


def apply(call: Call, arrays: Sequence[Any], apply_anywhere: Apply) -> list[Any]:
    if call.out is not None or call.op.mutates:
        raise TypeError("nothing can be written in place by a call on several devices")
    sharding = next(array.sharding for array in arrays if len(array.devices()) > 1)
    devices = sorted(sharding.device_set, key=lambda device: device.id)
    mesh = sharding.mesh if isinstance(sharding, NamedSharding) else Mesh(np.array(devices), ("devices",))
    # Under the caller's mesh, JAX would refuse work on one device's shard.
    with jax.enable_x64(True), jax.ensure_compile_time_eval(), jax.set_mesh(None):
        results = _on_mesh(call, mesh, apply_anywhere)
    if jax.config.jax_enable_x64 or call.op.exact:
        return results
    for shard in (shard.data for result in results for shard in result.addressable_shards):
        require_int32(np.asarray(shard) if shard.dtype in (np.int64, np.uint64) else shard)
    return [narrowed(result) for result in results]


def _cuts_evenly(split: Split, axis: int, shards: int) -> bool:
    multiple = split.multiples[axis]
    return multiple != NEVER_CUT and split.shape[axis] % (multiple * shards) == 0


def _cuts(call: Call, split: Split, mesh: Any) -> Cuts:
    """The cuts of the first array that is sharded, as far as the split allows them."""
    cuts: Cuts = [()] * len(split.shape)
    for name, axes in split.arrays.items():
        sharding = getattr(call.arrays[name], "sharding", None)
        if not any(cuts) and isinstance(sharding, NamedSharding) and sharding.mesh == mesh:
            for along, entry in zip(axes, sharding.spec, strict=False):
                names = (entry,) if isinstance(entry, str) else tuple(entry or ())
                if along and _cuts_evenly(split, along.axis, math.prod(mesh.shape[name] for name in names)):
                    cuts[along.axis] = names
    return cuts


def _sharding(mesh: Any, cuts: Cuts, axes: Axes, first: Sequence[Any] = ()) -> Any:
    """The sharding of an array with these `axes`, after any leading axes whose mesh axes are `first`."""
    mesh_axes = [cuts[along.axis] if along else () for along in axes]
    return NamedSharding(mesh, PartitionSpec(*first, *[names or None for names in mesh_axes]))


def _shards(array: Any, sharding: Any) -> dict[Any, Any]:
    array = np.asarray(array) if type(array) is Listed else array
    return {shard.device: shard.data for shard in jax.device_put(array, sharding).addressable_shards}


def _whole(shape: Shape, sharding: Any, parts: Sequence[Any]) -> Any:
    return jax.make_array_from_single_device_arrays(shape, sharding, list(parts))


def _on_mesh(call: Call, mesh: Any, apply_anywhere: Apply) -> list[Any]:
    description = _, specs, split = describe(call, spec_of)
    split.origin(call.offset, call.full_shape, split.shape)
    cuts = _cuts(call, split, mesh)
    reducing = tuple(name for axis in split.reduced for name in cuts[axis])
    if split.through and reducing:
        return through_parts(call, description, apply_anywhere)
    call = with_totals(call.keyed(), description, apply_anywhere)
    shards = {
        name: _shards(array, _sharding(mesh, cuts, split.arrays.get(name, ())))
        for name, array in call.arrays.items()
        if isinstance(array, jax.Array | np.ndarray)
    }
    every_axis = tuple(map(Along, range(len(split.shape))))
    boxes = _sharding(mesh, cuts, every_axis).addressable_devices_indices_map(split.shape)
    pieces = []
    for device, box in boxes.items():
        ranges = [range(length)[piece] for length, piece in zip(split.shape, box, strict=True)]
        arrays = call.arrays | {name: own[device] for name, own in shards.items()}
        piece = call.cut(split.shape, tuple(own.start for own in ranges), tuple(map(len, ranges)), arrays)
        # With only a key on the mesh there are no shards, and the piece has no JAX array.
        results = apply_anywhere(piece) if shards else execute(piece, device=HOST)
        pieces.append([jax.device_put(result, device) for result in results])
    if split.merge and reducing:
        count = math.prod(mesh.shape[name] for name in reducing)
        stacks = []
        for parts, spec, axes in zip(zip(*pieces, strict=True), specs, split.results, strict=True):
            stacked = _whole(
                (count, *spec.shape), _sharding(mesh, cuts, axes, [reducing]), [part[None] for part in parts]
            )
            stacks.append(_shards(stacked, _sharding(mesh, cuts, axes, [None])))
        pieces = [list(split.merge(*[stack[device] for stack in stacks])) for device in boxes]
    return [
        _whole(spec.shape, _sharding(mesh, cuts, axes), parts)
        for parts, spec, axes in zip(zip(*pieces, strict=True), specs, split.results, strict=True)
    ]
