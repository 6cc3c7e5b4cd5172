"""A call that draws within shard_map, where it sees one shard and not its place in the whole."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from ..._core.operation import KEY_ARRAYS, KEY_STEP, Call

_FLAG = jax.ShapeDtypeStruct((), bool)


def _varying(array: Any) -> frozenset[str]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)


def _same_noise(axis: str) -> ValueError:
    return ValueError(
        f"within shard_map or pmap, every shard along {axis!r} would get the same noise for its own data: give each "
        f"a key, such as jax.random.fold_in(key, jax.lax.axis_index({axis!r})), or call outside shard_map"
    )


def _checksum(arrays: Iterable[Any]) -> Any:
    """Arrays that differ, if only in their order, almost surely get different ones."""
    total = jnp.uint32(0)
    for array in map(jax.lax.stop_gradient, arrays):
        words = array.reshape(-1).view(f"uint{8 * min(array.itemsize, 4)}").astype(jnp.uint32)
        places = jnp.arange(words.size, dtype=jnp.uint32)
        mixed = (words ^ places * jnp.uint32(0x9E3779B9)) * jnp.uint32(0x85EBCA6B)
        total = total * jnp.uint32(3) + (mixed ^ mixed >> 15).sum(dtype=jnp.uint32)
    return total


def _raise_if(axis: str, repeats_noise: Any) -> Any:
    if repeats_noise:
        raise _same_noise(axis)
    return repeats_noise


def _checked_step(axis: str, step: Any, data: Iterable[Any]) -> Any:
    """The same step, once the shards have compared checksums in one exchange of two words."""
    with jax.enable_x64(True):
        found = jax.lax.all_gather(jnp.stack([_checksum([step]), _checksum(data)]), axis)
        steps_differ, data_differs = (found != found[0]).any(axis=0)
        repeats_noise = data_differs & ~steps_differ
        # Only a fault reaches the host. Under vmap both branches run, so the callback looks again.
        refuse = functools.partial(
            jax.pure_callback, functools.partial(_raise_if, axis), _FLAG, vmap_method="sequential"
        )
        # This adds 0, and keeps the compiler from dropping the check.
        return step + jax.lax.cond(repeats_noise, refuse, lambda own: own, repeats_noise).astype(step.dtype)


def require_noise_by_shard(call: Call) -> None:
    """Raises if the data differs along an axis of the mesh, and the key does not."""
    mesh = jax.sharding.get_abstract_mesh()
    traced = {name: value for name, value in call.arrays.items() if isinstance(value, jax.core.Tracer)}
    keys = {name: traced.pop(name) for name in KEY_ARRAYS if name in traced}
    for axis in mesh.manual_axes:
        if mesh.shape[axis] == 1 or not traced or any(axis in _varying(key) for key in keys.values()):
            continue
        if axis in _varying(jax.lax.axis_index(axis)):
            if any(axis in _varying(array) for array in traced.values()):
                raise _same_noise(axis)
        # Under pmap and with check_vma=False, JAX does not say what differs. A key that is not traced is surely shared.
        elif not keys:
            raise _same_noise(axis)
        elif call.check and KEY_STEP in keys:
            call.arrays[KEY_STEP] = _checked_step(axis, call.arrays[KEY_STEP], traced.values())
