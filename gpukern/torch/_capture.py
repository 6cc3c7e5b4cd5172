"""Keeps a CUDA graph of the optimizer's step from going stale unnoticed. A graph holds addresses and numbers."""

from collections.abc import Mapping
from typing import Any

import torch

from ._moments import Group, State, local

_NUMBERS = ("lr", "betas", "eps", "weight_decay", "maximize", "seed")
_ADVICE = "a CUDA graph of the step would not follow. Load it before capturing, or into a new optimizer"


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def is_on_a_device(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_cpu


def require_no_frozen_schedule(groups: list[Group]) -> None:
    """PyTorch's schedulers leave these keys in the groups that they change."""
    for group in groups:
        if "initial_lr" in group and not is_on_a_device(group["lr"]):
            raise RuntimeError("a captured step would freeze the scheduler's rate: give lr as a tensor on the device")
        if "base_momentum" in group:
            raise RuntimeError("a captured step would freeze the scheduler's betas: give it cycle_momentum=False")


def _layouts(state: State) -> dict[str, Any]:
    return {key: (value.shape, value.dtype) for key, value in state.items() if isinstance(value, torch.Tensor)}


def require_same_graph(
    own_groups: list[Group], own_states: Mapping[Any, State], groups: list[Group], states: Mapping[Any, State]
) -> None:
    """Refuses a state that a graph, captured before it is loaded, would not follow."""
    for own, group in zip(own_groups, groups, strict=True):
        if changed := [key for key in _NUMBERS if not is_on_a_device(own[key]) and own[key] != group[key]]:
            raise ValueError(f"the state has another {changed[0]}, which {_ADVICE}")
    for param, state in states.items():
        if own_states.get(param) and _layouts(own_states[param]) != _layouts(state):
            raise ValueError(f"the state has another kind of moments, which {_ADVICE}")


def load_in_place(own_states: Mapping[Any, State], states: dict[Any, State]) -> None:
    """Moves `states` into the tensors that a graph holds. A parameter with no saved state starts again."""
    for param, own in own_states.items():
        for key in _layouts(own):
            local(own[key]).copy_(local(states[param][key]) if param in states else torch.zeros(()))
        states[param] = own
