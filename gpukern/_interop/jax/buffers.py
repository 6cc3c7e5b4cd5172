"""A call on buffers that XLA lends, on XLA's stream. Its results then lie in XLA's own memory.

Buffers are unsigned integers, since not every dtype has a name in the array protocols.
"""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

import jax
import numpy as np

from ..._core.dtypes import UNSIGNED, WIDENED, DType, stored
from ..._core.jax_private import buffer_callback
from ..._core.operation import Call, Spec, describe
from ...backends import cuda_on
from ...backends.cuda import runtime
from ...backends.interface import Array
from .. import batching
from ..kinds import typed
from .memory import narrowed, require_int32, spec_of

Arrays: TypeAlias = dict[str, Any]
# fill(context, results, inputs), as XLA calls it.
Fill: TypeAlias = Callable[[Any, Sequence[Any], Arrays], None]
_DLPACK_CPU = 1


def _view(buffer: Any, dtype: DType) -> Array:
    kind, device = buffer.__dlpack_device__()
    if kind == _DLPACK_CPU:
        return np.asarray(buffer).view(dtype)
    address = buffer.__cuda_array_interface__["data"][0]
    return typed(cuda_on(device).memory.view(address, tuple(buffer.shape), stored(dtype), None), dtype)


def _on_stream(context: Any, buffer: Any) -> contextlib.AbstractContextManager[Any]:
    kind, device = buffer.__dlpack_device__()
    if kind == _DLPACK_CPU:
        return contextlib.nullcontext()
    return cuda_on(device).runtime.using(runtime.external_stream(device, context.stream))


def filler(call: Call, arrays: Arrays, narrows: bool) -> tuple[Fill, tuple[Spec, ...]]:
    """What makes the call's results from buffers that stand for `arrays`, and the specs of those results."""
    dtypes = {name: WIDENED.get(array.dtype, array.dtype) for name, array in arrays.items()}
    specs = tuple(batching.result_specs(call.changed(arrays=call.arrays | arrays), spec_of))
    # XLA calls from a thread of its own, which would not see `use_backend`.
    variables = contextvars.copy_context()

    def fill(context: Any, buffers: Sequence[Any], inputs: Arrays) -> None:
        with _on_stream(context, buffers[0]):
            into = [_view(buffer, spec.dtype) for buffer, spec in zip(buffers, specs, strict=True)]
            views = {name: _view(buffer, dtypes[name]) for name, buffer in inputs.items()}
            batching.execute(call.changed(arrays=call.arrays | views), into)
            for result in into if narrows and call.check else ():
                require_int32(result)

    return lambda *given: variables.copy().run(fill, *given), specs


def filled(fill: Fill, specs: Sequence[Spec], arrays: Arrays) -> list[Any]:
    shapes = [jax.ShapeDtypeStruct(spec.shape, UNSIGNED[spec.dtype.itemsize]) for spec in specs]
    results = buffer_callback(fill, shapes)({name: _as_bits(array) for name, array in arrays.items()})
    return [_from_bits(result, spec.dtype) for result, spec in zip(results, specs, strict=True)]


def _from_bits(bits: Any, dtype: DType) -> Any:
    return bits.astype(bool) if dtype.kind == "b" else jax.lax.bitcast_convert_type(bits, dtype)


def _as_bits(array: Any) -> Any:
    if array.dtype == bool:
        return array.astype(np.uint8)
    array = array.astype(WIDENED.get(array.dtype, array.dtype))
    return jax.lax.bitcast_convert_type(array, UNSIGNED[array.itemsize])


# XLA compiles once for each set of shapes, so eager calls take turns to say what its callback does.
_turn = threading.Lock()
_waiting: list[tuple[Fill, Future[None]]] = []


def _fill_for_the_waiting_call(*given: Any) -> None:
    fill, done = _waiting.pop()
    try:
        done.set_result(fill(*given))
    except BaseException as error:
        done.set_exception(error)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(specs: tuple[Spec, ...], arrays: Arrays) -> list[Any]:
    return filled(_fill_for_the_waiting_call, specs, arrays)


def apply_eagerly(call: Call, device: Any) -> list[Any]:
    """This waits until the launches are queued, and not for their end. An error keeps its type."""
    describe(call, spec_of)
    narrows = not (jax.config.jax_enable_x64 or call.op.exact)
    done = Future[None]()
    arrays = {name: array for name, array in call.arrays.items() if isinstance(array, jax.Array)}
    fill, specs = filler(call, arrays, narrows)
    with _turn, jax.enable_x64(True), jax.ensure_compile_time_eval(), jax.default_device(device):
        _waiting[:] = [(fill, done)]
        results = _compiled(specs, arrays)
        if not done.done():
            jax.block_until_ready(results)
    # XLA leaves out a callback whose results are empty.
    if done.done():
        done.result()
    return [narrowed(result) if narrows else result for result in results]
