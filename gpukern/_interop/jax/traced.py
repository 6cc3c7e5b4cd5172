"""A call under jit, scan, vmap or grad. XLA owns the results and the stream, and calls back to fill them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ..._core.arguments import Shape
from ..._core.derivatives import differentiated, kept_results, no_gradient, varying_results
from ..._core.jax_private import is_under_vmap
from ..._core.operation import KEY_STEP, Call, Op, describe
from .. import batching
from ..kinds import Listed
from .buffers import Arrays, filled, filler
from .memory import narrowed, spec_of


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Inputs:
    """What a backward pass knows of a call's arrays, without holding them."""

    names: tuple[str, ...]
    # The name, shape and dtype of each that needs a gradient.
    wanted: tuple[tuple[str, Shape, Any], ...]


def apply(call: Call) -> list[Any]:
    _, specs, split = describe(call, spec_of)
    # The same check comes when it runs. Under vmap the offset counts along an axis that is not here yet.
    if not any(map(is_under_vmap, call.arrays.values())):
        split.origin(call.offset, call.full_shape, split.shape)
    call, narrows = call.keyed(), not (jax.config.jax_enable_x64 or call.op.exact)
    with jax.enable_x64(True):
        # NumPy's arrays go with them, so that they reach the device. Lists and numbers stay in the call.
        # They are copied, since the caller may change them before the backward pass.
        arrays = {
            name: value if isinstance(value, jax.Array) else jax.numpy.array(value)
            for name, value in call.arrays.items()
            if isinstance(value, jax.Array | np.ndarray) and type(value) is not Listed
        }
        if KEY_STEP in arrays and arrays[KEY_STEP].itemsize < 8:
            arrays[KEY_STEP] = arrays[KEY_STEP].astype(np.int64)
        arrays = {name: _varying_as(arrays, array) for name, array in arrays.items()}
    call = call.changed(arrays=call.arrays | dict.fromkeys(arrays))

    def forward(call: Call, arrays: Arrays) -> list[Any]:
        with jax.enable_x64(True):
            results = _mappable(call, jax.lax.stop_gradient(arrays), narrows)
        with jax.enable_x64(not narrows):
            return [narrowed(result) for result in results]

    varying = varying_results(call.op, specs)
    # A scale that comes with codes stays traced, though its gradient is 0. So the call that decodes them can refuse.
    has_coded_scale = bool(call.op.constant_results) and 0 not in call.op.constant_results
    if not (varying or call.op.encodes_floats or has_coded_scale):
        return forward(call, arrays)
    scales = {name: jax.lax.stop_gradient(arrays[name]) for name in call.op.constant_inputs if name in arrays}
    return list(_differentiable(call, forward, varying)(arrays | scales))


def _no_gradient(op: Op, name: str) -> NotImplementedError:
    return NotImplementedError(no_gradient(op, name, f"jax.lax.stop_gradient({name})"))


def _differentiable(call: Call, forward: Callable[[Call, Arrays], list[Any]], varying: Sequence[int]) -> Any:
    """`forward`, with the op's gradient. One that is missing raises, if a cotangent reaches a result."""
    op, function = call.op, jax.custom_vjp(functools.partial(forward, call))

    def keep(primals: Arrays) -> tuple[list[Any], Any]:
        # A constant may come as a NumPy array.
        with jax.enable_x64(True):
            arrays = {name: jax.numpy.asarray(primal.value) for name, primal in primals.items()}
        # Not through `forward` itself, or a second derivative would take the results for constants.
        results, kept = _differentiable(differentiated(call), forward, varying)(arrays), {}
        if op.gradient:
            kept = op.keep(call.changed(arrays=call.arrays | arrays)) if op.keep else arrays
        floats = {name: own for name, own in arrays.items() if jax.numpy.issubdtype(own.dtype, jax.numpy.floating)}
        wanted = tuple((name, own.shape, own.dtype) for name, own in floats.items() if primals[name].perturbed)
        if op.encodes_floats and wanted:
            raise _no_gradient(op, wanted[0][0])
        # Numbers and lists stay in the call.
        kept = {name: own for name, own in kept.items() if hasattr(own, "shape") and type(own) is not Listed}
        count = len(describe(call.changed(arrays=call.arrays | arrays), spec_of).results)
        return results[:count], (_Inputs(tuple(arrays), wanted), kept, kept_results(op, results))

    def backward(saved: Any, cotangents: Sequence[Any]) -> tuple[Arrays]:
        inputs, kept, results = saved
        gradients, found = dict.fromkeys(inputs.names), {}
        if all(type(cotangents[i]) is SymbolicZero for i in varying):
            return (gradients,)
        if op.gradient:
            given = [jax.numpy.zeros(own.shape, own.dtype) if type(own) is SymbolicZero else own for own in cotangents]
            wanted = tuple(name for name, _, _ in inputs.wanted)
            found = op.gradient(call.changed(arrays=call.arrays | kept, wanted=wanted), results, given)
        for name, shape, dtype in inputs.wanted:
            if name not in found:
                raise _no_gradient(op, name)
            gradients[name] = _summed_to(found[name], shape).astype(dtype)
        return (gradients,)

    function.defvjp(keep, backward, symbolic_zeros=True)
    return function


def _varying_as(inputs: Arrays, array: Any) -> Any:
    """Within shard_map, marks `array` as differing between the shards that any input differs between.

    A callback's results count as replicated otherwise, and a gradient would lose its sum over the shards.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return array
    own, *others = (jax.typeof(value).manual_axis_type.varying for value in (array, *inputs.values()))
    missing = tuple(frozenset().union(*others) - own)
    return jax.lax.pcast(array, missing, to="varying") if missing else array


def _summed_to(gradient: Any, shape: Shape) -> Any:
    if gradient.shape == shape:
        return gradient
    gradient = gradient.astype(np.float32) if gradient.itemsize < 4 else gradient
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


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
