"""A call that draws within shard_map, where it sees one shard and not its place in the whole."""

from typing import Any

import jax

from ..._core.operation import KEY_ARRAYS, Call


def _varying(array: Any) -> frozenset[str]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)


def require_noise_by_shard(call: Call) -> None:
    """Raises if the data differs along an axis of the mesh, and the key does not."""
    mesh = jax.sharding.get_abstract_mesh()
    traced = {name: value for name, value in call.arrays.items() if isinstance(value, jax.core.Tracer)}
    keys = [traced.pop(name) for name in KEY_ARRAYS if name in traced]
    for axis in mesh.manual_axes:
        if mesh.shape[axis] == 1 or any(axis in _varying(key) for key in keys):
            continue
        if axis in _varying(jax.lax.axis_index(axis)):
            repeats_noise = any(axis in _varying(array) for array in traced.values())
        else:
            # With check_vma=False, JAX does not say what differs, and only a key that is not traced is surely shared.
            repeats_noise = bool(traced) and not keys
        if repeats_noise:
            raise ValueError(
                f"within shard_map, every shard along {axis!r} would get the same noise for its own data: give each "
                f"a key, such as jax.random.fold_in(key, jax.lax.axis_index({axis!r})), or call outside shard_map"
            )
