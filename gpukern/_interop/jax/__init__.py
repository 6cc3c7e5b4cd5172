"""The adapter for JAX's arrays."""

import functools
from typing import Any, NoReturn

import jax
import numpy as np

from ..._core.dtypes import FLOAT64
from ..._core.keys import Key, Rng, take_key
from ..._core.operation import KEY_STEP, Call
from ..._core.records import RECORDS
from ...backends import HOST, cuda_on, owner_of
from ..cache import execute
from ..pieces import arrays_in, converted
from . import buffers, manual, sharded, traced
from .memory import as_cupy, device_of, from_host, is_jax, put, spec_of, to_host

__all__ = [
    "LIBRARY",
    "apply",
    "from_host",
    "is_capturing",
    "one_key",
    "require_readable",
    "require_writable",
    "spec_of",
    "to_host",
]

LIBRARY = "Jax"

for record in RECORDS.values():
    if record.fields and not issubclass(record.kind, tuple):
        leaves = [name for name in record.fields if name not in record.static]
        jax.tree_util.register_dataclass(record.kind, leaves, record.static)


def require_writable(name: str, array: Any) -> NoReturn:
    raise TypeError(f"{name} is a JAX array, which cannot be written: fill a NumPy or CuPy array and convert it")


require_readable = device_of


def is_capturing(array: Any) -> bool:
    return False


def one_key(rng: Rng, array: Any) -> Key:
    return take_key(rng)


def _step_of(key: Any) -> Any:
    """The 64 bits of a JAX key, or a hash of a wider one."""
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (key.shape == () if is_typed else key.shape == (2,) and key.dtype == np.uint32):
        raise TypeError(f"rng must be one JAX key, got an array of shape {key.shape} and dtype {key.dtype}")
    words = jax.random.key_data(key)
    if words.shape != (2,):
        narrow = jax.random.wrap_key_data(words[:2], impl="threefry2x32")
        words = jax.random.key_data(functools.reduce(jax.random.fold_in, words[2:], narrow))
    with jax.enable_x64(True):
        return words[0].astype(np.uint64) << 32 | words[1].astype(np.uint64)


def apply(call: Call, differentiable: bool = False) -> list[Any]:
    for name in (*call.op.mutates, "out"):
        if arrays_in(Call(call.op, {name: call.out if name == "out" else call.arrays[name]}, {}), jax.Array):
            require_writable(name, None)
    if call.static.get("dtype") is not None and call.static["dtype"] == FLOAT64 and not jax.config.jax_enable_x64:
        raise ValueError("dtype float64 needs jax_enable_x64 on: JAX would round the result to float32")
    arrays = arrays_in(call, jax.Array)
    if is_jax(call.rng):
        key = Key(0, _step_of(call.rng), "jax")
        # The key stands for the arrays' device if there is no other.
        arrays = arrays or [call.rng]
        call = call.changed(rng=key)
        if type(key.step) is not int:
            call.arrays[KEY_STEP] = key.step
            arrays.append(key.step)
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        if call.out is not None or call.op.mutates:
            raise TypeError("nothing can be written in place while JAX traces the call")
        if call.stream is not None:
            manual.require_noise_by_shard(call)
        return traced.apply(call)
    if any(len(array.devices()) > 1 for array in arrays):
        return sharded.apply(call, arrays, apply)
    if any(device_of("an array", array).platform != "cpu" for array in arrays):
        return _on_a_gpu(call, arrays)
    results = execute(call.changed(arrays=converted(call, jax.Array, to_host)), device=HOST)
    device = device_of("an array", arrays[0])
    return results if call.out is not None else [put(result, device, call.op.exact) for result in results]


def _on_a_gpu(call: Call, arrays: list[Any]) -> list[Any]:
    devices = {device_of("an array", array) for array in arrays if array.ndim or array.device.platform != "cpu"}
    if len(devices) > 1:
        raise ValueError(f"arrays must be on one device, got {' and '.join(sorted(map(str, devices)))}")
    (device,) = devices
    has_cupy = any(owner_of(array) not in (None, HOST) for array in arrays_in(call, object))
    # JAX knows nothing of CuPy's stream, so a call that mixes their arrays waits for each.
    stream = cuda_on(device.local_hardware_id).runtime.current_stream()
    if call.out is not None or call.op.mutates:
        results = execute(call.changed(arrays=converted(call, jax.Array, as_cupy)))
        stream.synchronize()
        return results
    if has_cupy:
        stream.synchronize()
    moved = converted(call, jax.Array, lambda name, own: own if own.device == device else to_host(name, own))
    results = buffers.apply_eagerly(call.changed(arrays=moved), device)
    return jax.block_until_ready(results) if has_cupy else results
