"""What `StochasticRounding` adds to an optimizer's groups and state, and which of that state it keeps in bfloat16.

Format version 1: each group has the keys `rounding_seed`, `rounding_state_dtype` and `rounding_version`, and the state
of each parameter that has been stepped has `rounding_step`, an int. All the rest is the wrapped optimizer's.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .._core import arguments
from ._moments import Group, State
from ._twins import NARROW_FLOATS, outline_of

SEED = "rounding_seed"
STATE_DTYPE = "rounding_state_dtype"
VERSION = "rounding_version"
STEP = "rounding_step"
FORMAT_VERSION = 1


def checked_options(given: Group) -> Group:
    """Our keys of a group, which has them all."""
    if given[VERSION] != FORMAT_VERSION:
        versions = f"{given[VERSION]!r}, and this gpukern has version {FORMAT_VERSION}"
        raise ValueError(f"the state of StochasticRounding has format version {versions}")
    if (state_dtype := given[STATE_DTYPE]) is not None:
        name = str(state_dtype).removeprefix("torch.") if isinstance(state_dtype, torch.dtype) else state_dtype
        state_dtype = arguments.choice("state_dtype", name, ("float32", "bfloat16"))
    seed = arguments.integer("seed", given[SEED], 0, arguments.WORD_MAX)
    return {SEED: seed, STATE_DTYPE: state_dtype, VERSION: FORMAT_VERSION}


def has_narrow_state(param: Any, group: Group, is_listed: bool) -> bool:
    if group[STATE_DTYPE] is not None:
        return bool(group[STATE_DTYPE] == "bfloat16")
    # Centered RMSprop subtracts two of its averages, and takes the root.
    return is_listed and param.dtype in NARROW_FLOATS and not group.get("centered")


def keys_for_each_weight(param: Any, state: State, dtype: Any) -> list[Any]:
    """Those of the tensors of `dtype` that have a value for each weight. Counts and other scalars are never rounded."""
    if not param.ndim:
        return []
    tensors = {key: value for key, value in state.items() if isinstance(value, torch.Tensor) and value.dtype == dtype}
    outline = outline_of(param)
    return [key for key, value in tensors.items() if value.layout is torch.strided and outline_of(value) == outline]


def adopt(param: Any, state: State, is_narrow: bool) -> None:
    """Widens what an optimizer made in its parameter's narrow dtype before it was wrapped, unless it is to stay."""
    kept = keys_for_each_weight(param, state, torch.bfloat16) if is_narrow else []
    for key, value in state.items():
        if isinstance(value, torch.Tensor) and value.dtype == param.dtype in NARROW_FLOATS and key not in kept:
            state[key] = value.float()


@contextlib.contextmanager
def steps_aside(optimizer: Any) -> Iterator[dict[Any, int]]:
    """Gives each parameter's count of steps, and hides it meanwhile: optimizers set up a state when it is empty."""
    states = [(param, state) for param, state in optimizer.state.items() if isinstance(state, dict) and STEP in state]
    steps = {param: state.pop(STEP) for param, state in states}
    for param, state in states:
        if not state:
            del optimizer.state[param]
    try:
        yield steps
    finally:
        for param, step in steps.items():
            optimizer.state.setdefault(param, {})[STEP] = step


def split_saved(name: str, param: Any, saved: State) -> tuple[int | None, State, State]:
    """A saved state's count of steps, copies of the tensors whose dtype PyTorch would change, and the rest."""
    rest = dict(saved)
    step = rest.pop(STEP, None)
    if step is not None:
        step = arguments.integer(f"the {STEP} of {name}", step, 0, arguments.WORD_MAX - 1)
    keys = [key for key, value in rest.items() if isinstance(value, torch.Tensor) and value.dtype != torch.float32]
    return step, {key: rest.pop(key).to(param.device, copy=True) for key in keys if key != "step"}, rest


def require_shapes_fit(name: str, param: Any, saved: State) -> None:
    """For a listed optimizer, whose tensors are scalars or have a value for each weight."""
    for key, value in saved.items():
        if isinstance(value, torch.Tensor) and value.ndim and value.shape != param.shape:
            shapes = f"must have shape {tuple(param.shape)}, got {tuple(value.shape)}"
            raise ValueError(f"the state of {name} does not fit it: {key} {shapes}")


def require_not_cast(name: str, saved: State, saved_group: Group, own: State, own_group: Group) -> None:
    """torch.distributed.checkpoint fills the optimizer's `own` tensors, and casts to their dtype whatever was saved."""
    if saved_group.get(STATE_DTYPE) == "float32" != own_group[STATE_DTYPE] and any(
        value is own.get(key) and getattr(value, "dtype", None) == torch.bfloat16 for key, value in saved.items()
    ):
        raise ValueError(
            f"the state of {name} was saved with state_dtype='float32', and has since been cast to bfloat16: load the "
            "checkpoint through an optimizer that was made with that state_dtype"
        )
