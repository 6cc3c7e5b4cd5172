"""The float32 twins that a wrapped optimizer sees in place of narrow parameters.

Widening a parameter itself would be simpler, but PyTorch then replaces its gradient's accumulator, and DDP's hooks on
that are lost in silence.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._core.shards import WHOLE, Placement
from .._interop import local_shard
from ._moments import local, placed_like

NARROW_FLOATS = (torch.bfloat16, torch.float16)


def outline_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.device, tensor.placements if isinstance(tensor, DTensor) else None


def shard_of(name: str, param: Any) -> Placement:
    return local_shard(name, param)[1:] if isinstance(param, DTensor) else WHOLE


class Twin:
    """Its `tensor` stays one object, since an optimizer may use it as a key. It has memory only during a step."""

    def __init__(self, param: Any, tensor: Any = None) -> None:
        self.outline = outline_of(param)
        self._no_memory = torch.zeros((), dtype=torch.float32, device=param.device).expand(local(param).shape)
        self.tensor = torch.nn.Parameter(placed_like(param, self._no_memory, param.shape)) if tensor is None else tensor

    def fill(self, param: Any) -> None:
        local(self.tensor).data = local(param).float()
        grad = param.grad
        if isinstance(grad, DTensor) and grad.placements != param.placements:
            grad = grad.redistribute(placements=param.placements)
        self.tensor.grad = None if grad is None else grad.float()
        # Marks such as `use_muon`, which some optimizers read.
        vars(self.tensor).update({name: value for name, value in vars(param).items() if not name.startswith("_")})

    def release(self) -> None:
        self.tensor.grad = None
        local(self.tensor).data = self._no_memory


def _exchange(optimizer: Any, replacements: Mapping[Any, Any]) -> None:
    """In place, since an optimizer may share its lists and its state with one inside it."""
    for group in optimizer.param_groups:
        group["params"][:] = [replacements.get(param, param) for param in group["params"]]
    for old, new in replacements.items():
        if old in optimizer.state:
            optimizer.state[new] = optimizer.state.pop(old)


@contextlib.contextmanager
def standing_in(optimizer: Any, twins: Mapping[Any, Twin]) -> Iterator[None]:
    """Inside it, the optimizer's groups and state have each parameter's twin in its place."""
    _exchange(optimizer, {param: twin.tensor for param, twin in twins.items()})
    try:
        yield
    finally:
        _exchange(optimizer, {twin.tensor: param for param, twin in twins.items()})


def require_no_lookups(optimizer: Any) -> None:
    """A set or dict of the optimizer's that has the narrow parameters, or their ids, would not know their twins."""
    ids = {id(param) for group in optimizer.param_groups for param in group["params"] if param.dtype in NARROW_FLOATS}
    for name, table in vars(optimizer).items():
        is_table = isinstance(table, set | frozenset | dict) and table is not optimizer.state
        if is_table and any((key if type(key) is int else id(key)) in ids for key in table):
            raise TypeError(
                f"{type(optimizer).__name__} looks its parameters up in its `{name}`, which would not have the float32 "
                "copies that StochasticRounding steps: keep that in its param_groups or its state"
            )


@contextlib.contextmanager
def refusing_direct_writes(optimizer: Any, params: list[Any]) -> Iterator[None]:
    """An optimizer that kept views of the narrow weights would update those, and the twins would then undo its work."""
    bits = [local(param).detach().view(torch.int16) for param in params]
    before = [own.clone() for own in bits]
    yield
    if not all(map(torch.equal, bits, before)):
        for own, old in zip(bits, before, strict=True):
            own.copy_(old)
        raise TypeError(
            f"{type(optimizer).__name__} updates the weights through references of its own, not through its "
            "param_groups, so StochasticRounding cannot step it in float32"
        )
