"""Collectives over a torch.distributed process group.

Each operation starts with one exchange of reports. A rank that fails before it reports its error there instead, so
that every rank raises and none is left waiting.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _arguments as arguments
from ._arguments import ForeignArray

_ERRORS = (TypeError, ValueError, MemoryError)


def _exchange(group: Any, report: Any) -> list[Any]:
    distributed: Any = sys.modules.get("torch.distributed")
    if not isinstance(group, getattr(distributed, "ProcessGroup", ())):
        rule = "a torch.distributed process group that this rank belongs to, such as group.WORLD"
        raise TypeError(f"group must be {rule}, got {arguments.describe(group)}")
    reports = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(reports, report, group)
    for rank, theirs in enumerate(reports):
        if isinstance(theirs, Exception):
            raise type(theirs)(f"on rank {rank}: {theirs}")
    return reports


@contextlib.contextmanager
def failing_together(group: Any) -> Iterator[None]:
    """Holds what a rank does on its own before `gather`. With no group it does nothing."""
    try:
        yield
    except Exception as error:
        if group is not None and type(error) is not ForeignArray:
            # A built-in error always pickles.
            kind = next((kind for kind in _ERRORS if isinstance(error, kind)), RuntimeError)
            _exchange(group, kind(str(error)))
        raise


def gather(group: Any, settings: dict[str, Any], value: Any = None) -> list[Any]:
    """Each rank's `value`, in order. Raises on every rank if one has failed, or if their `settings` differ."""
    reports = _exchange(group, ({name: repr(setting) for name, setting in settings.items()}, value))
    first = reports[0][0]
    for rank, (theirs, _) in enumerate(reports):
        if theirs.keys() != first.keys():
            raise ValueError(f"every rank must call the same function, and rank {rank} did not call rank 0's")
        for name in first:
            if theirs[name] != first[name]:
                got = f"{first[name]} on rank 0 and {theirs[name]} on rank {rank}"
                raise ValueError(f"every rank must have the same {name}, got {got}")
    return [value for _, value in reports]


def add_up(group: Any, counts: np.ndarray) -> np.ndarray:
    """The sum of each rank's int64 `counts`, once `gather` has shown that their shapes agree."""
    import torch

    # NCCL alone carries no host memory.
    device = "cpu" if "cpu:" in torch.distributed.get_backend_config(group) else "cuda"
    total = torch.tensor(counts, device=device)
    torch.distributed.all_reduce(total, group=group)
    return total.cpu().numpy()
