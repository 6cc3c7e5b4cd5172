"""JAX's arrays: their dtypes, their devices, and copies to and from the host."""

from typing import Any

import jax
import numpy as np

from ..._core.data_checks import require_within
from ..._core.dtypes import FLOAT8S, INT64, UINT8, UINT64, WIDENED, viewable_dtype
from ..._core.operation import Args, Call, Input, Op, Spec
from ..._core.splits import uncut
from ...backends.cuda import runtime
from ..cache import execute
from ..kinds import typed


def spec_of(name: str, array: Any) -> Spec:
    return Spec(tuple(array.shape), viewable_dtype(name, str(array.dtype)) if is_jax(array) else array.dtype)


def is_jax(value: object) -> bool:
    return isinstance(value, jax.Array)


def _check_int32(backend: Any, args: Args) -> None:
    narrow = np.iinfo(np.int32 if args.result.dtype == INT64 else np.uint32)
    rule = f"fit {narrow.dtype}, or JAX must have jax_enable_x64 on"
    require_within(backend, "the result", args.result, narrow.min, narrow.max, rule)


_FITS_INT32 = Op("require_int32", {"result": Input()}, lambda _: [], lambda *_: None, uncut, _check_int32, traced=False)


def require_int32(array: Any) -> None:
    """Unless x64 is on, JAX narrows 64-bit results. It would wrap an integer round in silence."""
    if array.dtype in (INT64, UINT64):
        execute(Call(_FITS_INT32, {"result": array}, {}))


def device_of(name: str, array: Any) -> Any:
    """Raises unless the array has values, on one device that gpukern can work on."""
    if isinstance(array, jax.core.Tracer):
        raise TypeError(f"{name} is being traced by JAX, and this call needs its values at once")
    device, *others = array.devices()
    if others:
        raise ValueError(f"{name} lies on {len(others) + 1} devices: pass each of its addressable_shards")
    if device.platform not in ("cpu", "gpu"):
        raise TypeError(f"{name} must be on the CPU or a CUDA device, got an array on {device}")
    if device.platform == "gpu":
        runtime.require_usable()
    return device


def to_host(name: str, array: Any) -> np.ndarray:
    spec_of(name, array)
    return np.asarray(array)


def as_cupy(name: str, array: Any) -> Any:
    """Over the same memory, unless that is the host's."""
    dtype, device = spec_of(name, array).dtype, device_of(name, array)
    if device.platform == "cpu":
        return np.asarray(array)
    # Without x64, `astype` would narrow a 64-bit array.
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        bits = array.view(UINT8) if dtype in FLOAT8S else array.astype(WIDENED.get(dtype, dtype))
    return typed(runtime.from_dlpack(device.local_hardware_id, bits), dtype)


def put(values: np.ndarray, device: Any, exact: bool) -> Any:
    """With `exact` the values are not narrowed."""
    wide = exact or jax.config.jax_enable_x64
    values = np.asarray(values)
    if not wide:
        require_int32(values)
    with jax.enable_x64(wide), jax.ensure_compile_time_eval():
        return jax.device_put(values, device, may_alias=True)


def from_host(values: np.ndarray, like: Any, exact: bool) -> Any:
    return put(values, device_of("an array", like), exact)


def narrowed(result: Any) -> Any:
    """As JAX's current setting has it."""
    dtype = jax.dtypes.canonicalize_dtype(result.dtype)
    if dtype == result.dtype:
        return result
    with jax.enable_x64(True):
        return result.astype(dtype)
