"""The parameters of a `torch.nn.Module`, under the names that they have without its wrappers."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..._core import torch_private

_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def _modules(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield prefix, module
    for name, child in module.named_children():
        is_wrapped = name in torch_private.WRAPPED_MODULES or isinstance(module, _PARALLEL)
        yield from _modules(child, prefix if is_wrapped else f"{prefix}{name}.")


def named_tensors(module: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its parameters and its buffers. A tied one has its first name, as in `named_parameters`."""
    parameters: dict[int, tuple[str, Any]] = {}
    buffers: dict[int, tuple[str, Any]] = {}
    for prefix, own in _modules(module):
        for found, named in ((parameters, own.named_parameters), (buffers, own.named_buffers)):
            for name, tensor in named(recurse=False):
                if torch_private.is_flattened_by_fsdp(tensor):
                    raise TypeError(f"{prefix}{name} is flattened by FSDP1: use fully_shard, or initialize it first")
                found.setdefault(id(tensor), (prefix + name, tensor))
    return dict(parameters.values()), dict(buffers.values())


def may_be_buffers(named: Mapping[Any, Any]) -> set[Any]:
    """If this is a `state_dict()` or a copy of one, the names of its tensors that are not surely parameters."""
    plain = {
        name
        for name, value in named.items()
        if isinstance(value, torch.Tensor) and not (isinstance(value, torch.nn.Parameter) or value.requires_grad)
    }
    is_state = torch_private.is_from_state_dict(named) or any(str(name).endswith(".weight") for name in plain)
    return plain if is_state else set()
