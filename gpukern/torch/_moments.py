"""AdamW's moments as tensors in an optimizer's state.

Beside its `step`, a parameter's state holds floats under PyTorch's keys, or mxfp8 under keys of its own. Format version
1 had mxfp8 codes under PyTorch's keys, those of v in place of its root's, and float16 moments for float16 weights.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._core.torch_private import local_tensor
from .._interop.torch.wrapped_weights import unwrapped

State = dict[str, Any]
Group = dict[str, Any]
FORMAT_VERSION = 2
STATE_DTYPES = ("float32", "bfloat16", "mxfp8")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)

# The keys of the moments, in the order of `Trained`: those of m and v, and then those of their scales.
FLOAT_KEYS = ("exp_avg", "exp_avg_sq")
MXFP8_KEYS = ("exp_avg_codes", "exp_avg_sq_root_codes", "exp_avg_scales", "exp_avg_sq_root_scales")
VERSION_1_MXFP8_KEYS = ("exp_avg", "exp_avg_sq", "exp_avg_scales", "exp_avg_sq_scales")
_FLOATS, _CODES = operator.itemgetter(*FLOAT_KEYS), operator.itemgetter(*MXFP8_KEYS)
# By `state_dtype`. uint8 stands for mxfp8.
_STORED_DTYPES = {
    None: {torch.float32, torch.bfloat16},
    "float32": {torch.float32},
    "bfloat16": {torch.bfloat16},
    "mxfp8": {torch.uint8, torch.bfloat16},
}
_BLOCK = 32
# FIXES BITS: smaller parameters keep bfloat16 moments under "mxfp8".
_LEAST_MXFP8_VALUES = 4096


def local(tensor: Any) -> Any:
    """The plain tensor that holds this rank's values: a DTensor's part, or what torchao's weights wrap."""
    return unwrapped(local_tensor(tensor))


def placed_like(param: Any, own: Any, shape: tuple[int, ...]) -> Any:
    if not isinstance(param, DTensor):
        return own
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return DTensor.from_local(own, param.device_mesh, param.placements, shape=torch.Size(shape), stride=strides)


def _scales_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:-1], shape[-1] // _BLOCK)


def _can_be_mxfp8(param: Any) -> bool:
    """Vectors are left out because sharding cuts them anywhere."""
    return bool(param.ndim > 1 and param.shape[-1] % _BLOCK == 0)


def keys_of(state: State) -> tuple[str, ...]:
    """The keys under which a parameter's state has its moments.

    torch.distributed.checkpoint may lay a saved state over a new one of another kind. `exp_avg` tells which was saved.
    """
    has_codes = MXFP8_KEYS[0] in state or MXFP8_KEYS[1] in state
    if has_codes and 0 in getattr(state.get("exp_avg"), "shape", (0,)):
        return MXFP8_KEYS
    has_old_scales = "exp_avg_sq_scales" in state or ("exp_avg_scales" in state and not has_codes)
    return VERSION_1_MXFP8_KEYS if has_old_scales else FLOAT_KEYS


def new_dtype(param: Any, state_dtype: str | None) -> Any:
    """uint8 stands for mxfp8. The choice must not depend on how the parameter is sharded."""
    if state_dtype is None:
        # Squared gradients underflow and overflow in float16.
        return torch.bfloat16 if param.dtype == torch.float16 else param.dtype
    if state_dtype != "mxfp8":
        return getattr(torch, state_dtype)
    return torch.uint8 if _can_be_mxfp8(param) and param.numel() >= _LEAST_MXFP8_VALUES else torch.bfloat16


def _require_whole_blocks(name: str, param: Any) -> None:
    if not isinstance(param, DTensor):
        return
    cuts = zip(param.placements, param.device_mesh.shape, strict=True)
    pieces = math.prod(size for placement, size in cuts if getattr(placement, "dim", None) in (-1, param.ndim - 1))
    if param.shape[-1] % (_BLOCK * pieces):
        raise ValueError(
            f"{name} is cut into {pieces} along its last axis of {param.shape[-1]}, which splits mxfp8's blocks of "
            f'{_BLOCK}: put it in a group with state_dtype="bfloat16"'
        )


def _zeros(param: Any, dtype: Any, shape_of: Callable[[Any], tuple[int, ...]] = tuple) -> Any:
    own = torch.zeros(shape_of(local(param).shape), dtype=dtype, device=local(param).device)
    return placed_like(param, own, shape_of(param.shape))


def zero_state(name: str, param: Any, dtype: Any) -> State:
    state = {"step": local(param).new_zeros((), dtype=torch.float64)}
    if dtype != torch.uint8:
        return state | {key: _zeros(param, dtype) for key in FLOAT_KEYS}
    _require_whole_blocks(name, param)
    state |= {key: _zeros(param, dtype) for key in MXFP8_KEYS[:2]}
    state |= {key: _zeros(param, dtype, _scales_shape) for key in MXFP8_KEYS[2:]}
    # A distributed checkpoint that is loaded in part skips the keys that one side lacks, and so would drop the moments.
    # This empty tensor fits no float moment, which makes that an error.
    return state | {"exp_avg": local(param).new_zeros((*param.shape[:-1], 0), dtype=torch.bfloat16)}


def new_state(name: str, param: Any, state_dtype: str | None) -> State:
    return zero_state(name, param, new_dtype(param, state_dtype))


def require_fit(name: str, param: Any, state: State) -> None:
    """Refuses a state, of any format version, that does not fit its parameter. The device is not checked."""
    problem, keys = f"the state of {name} does not fit it:", keys_of(state)
    if missing := [key for key in ("step", *keys) if key not in state]:
        raise ValueError(f"{problem} it has no {missing[0]}")
    step = torch.as_tensor(state["step"])
    if step.numel() != 1 or (step.is_cpu and not (step >= 0 and step % 1 == 0)):
        raise ValueError(f"{problem} step must be a whole number from 0 up, got {step}")
    is_mxfp8 = keys != FLOAT_KEYS
    if is_mxfp8 and not _can_be_mxfp8(param):
        raise ValueError(f"{problem} mxfp8 needs two axes, the last a multiple of {_BLOCK}, got {tuple(param.shape)}")
    if is_mxfp8:
        _require_whole_blocks(name, param)
    for key in keys:
        tensor = state[key]
        shape = _scales_shape(param.shape) if key in keys[2:] else tuple(param.shape)
        if not isinstance(tensor, torch.Tensor) or tensor.layout is not torch.strided:
            raise TypeError(f"{problem} {key} must be a dense tensor")
        if tuple(tensor.shape) != shape:
            raise ValueError(f"{problem} {key} must have shape {shape}, got {tuple(tensor.shape)}")
        if not (_holds_bytes(local(tensor)) if is_mxfp8 else tensor.dtype in FLOATS):
            wanted = "hold bytes" if is_mxfp8 else f"be of {' or '.join(map(str, FLOATS))}"
            raise TypeError(f"{problem} {key} must {wanted}, got {tensor.dtype}")
        if (got := getattr(tensor, "placements", None)) != (placements := getattr(param, "placements", None)):
            raise ValueError(f"{problem} {key} must have the placements {placements}, got {got}")


def _holds_bytes(tensor: Any) -> bool:
    """Casting a whole state to a float dtype loses nothing of its codes."""
    return bool(tensor.dtype == torch.uint8 or (tensor.dtype in FLOATS and (tensor == tensor.to(torch.uint8)).all()))


def require_same_sizes(saved: list[Group], own: list[Group]) -> None:
    saved_sizes, own_sizes = ([len(group["params"]) for group in groups] for groups in (saved, own))
    if saved_sizes != own_sizes:
        raise ValueError(f"the state has groups of {saved_sizes} parameters, and this optimizer of {own_sizes}")


def is_stored_as(dtypes: set[Any], state_dtype: str | None) -> bool:
    """Whether moments of `dtypes` suit `state_dtype`. The parameter's dtype and size may have changed since."""
    return dtypes <= _STORED_DTYPES[state_dtype]


def moment_lists(states: list[State], may_have_codes: bool) -> list[list[Any]]:
    """Each state's m, its v or root, and the scales of those or None."""
    if not may_have_codes:
        no_scales = [None] * len(states)
        return [[state[key] for state in states] for key in FLOAT_KEYS] + [no_scales, no_scales.copy()]
    # Version 1's codes raise a KeyError.
    rows = [_CODES(state) if "exp_avg_scales" in state else (*_FLOATS(state), None, None) for state in states]
    return list(map(list, zip(*rows, strict=True)))
