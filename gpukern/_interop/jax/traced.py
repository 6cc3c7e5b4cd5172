"""A call under jit, scan, vmap or grad. XLA owns the results and the stream, and calls back to fill them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..._core.operation import KEY_STEP, Call, describe
from .. import batching
from ..kinds import Listed
from .buffers import Arrays, filled, filler
from .memory import narrowed, spec_of


def apply(call: Call) -> list[Any]:
    _, _, split = describe(call, spec_of)
    # The same check comes when it runs. Under vmap the offset counts along an axis that is not here yet.
    if not any(type(array).__name__ == "BatchTracer" for array in call.arrays.values()):
        split.origin(call.offset, call.full_shape, split.shape)
    call, narrows = call.keyed(), not (jax.config.jax_enable_x64 or call.op.exact)
    with jax.enable_x64(True):
        # NumPy's arrays go with them, so that they reach the device. Lists and numbers stay in the call.
        arrays = {
            name: jax.numpy.asarray(value)
            for name, value in call.arrays.items()
            if isinstance(value, jax.Array | np.ndarray) and type(value) is not Listed
        }
        if KEY_STEP in arrays and arrays[KEY_STEP].itemsize < 8:
            arrays[KEY_STEP] = arrays[KEY_STEP].astype(np.int64)
        arrays = {name: _varying_as(arrays, array) for name, array in arrays.items()}
    call = call.changed(arrays=call.arrays | dict.fromkeys(arrays))

    def forward(arrays: Arrays) -> list[Any]:
        with jax.enable_x64(True):
            results = _mappable(call, jax.lax.stop_gradient(arrays), narrows)
        with jax.enable_x64(not narrows):
            return [narrowed(result) for result in results]

    if not call.op.gradient:
        return forward(arrays)

    def keep(arrays: Arrays) -> tuple[list[Any], Any]:
        results = forward(arrays)
        return results, (arrays, results)

    def backward(kept: Any, cotangents: Sequence[Any]) -> tuple[Arrays]:
        arrays, results = kept
        found = call.op.gradient(call.changed(arrays=call.arrays | arrays), results, cotangents)  # type: ignore[misc]
        return ({name: _summed_to(found.get(name), array) for name, array in arrays.items()},)

    differentiable = jax.custom_vjp(forward)
    differentiable.defvjp(keep, backward)
    return list(differentiable(arrays))


def _varying_as(inputs: Arrays, array: Any) -> Any:
    """Within shard_map, marks `array` as differing between the shards that any input differs between.

    A callback's results count as replicated otherwise, and a gradient would lose its sum over the shards.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return array
    own, *others = (jax.typeof(value).manual_axis_type.varying for value in (array, *inputs.values()))
    missing = tuple(frozenset().union(*others) - own)
    return jax.lax.pcast(array, missing, to="varying") if missing else array


def _summed_to(gradient: Any, array: Any) -> Any:
    if gradient is None or not jax.numpy.issubdtype(array.dtype, jax.numpy.floating):
        return None
    gradient = gradient.sum(tuple(range(gradient.ndim - array.ndim)))
    return gradient.sum(tuple(i for i, n in enumerate(array.shape) if n == 1), keepdims=True).astype(array.dtype)


def _mappable(call: Call, arrays: Arrays, narrows: bool) -> list[Any]:
    @jax.custom_batching.custom_vmap  # type: ignore[untyped-decorator]
    def run(arrays: Arrays) -> list[Any]:
        return [_varying_as(arrays, result) for result in filled(*filler(call, arrays, narrows), arrays)]

    @run.def_vmap  # type: ignore[untyped-decorator]
    def _(length: int, are_mapped: Any, arrays: Arrays) -> tuple[list[Any], list[bool]]:
        names = [name for name, is_mapped in are_mapped[0].items() if is_mapped]
        results = _mappable(batching.mapped(call, length, names), arrays, narrows)
        return results, [True] * len(results)

    with jax.enable_x64(True):
        return list(run(arrays))
