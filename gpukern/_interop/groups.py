"""Collectives over a torch.distributed process group.

Each operation starts with one exchange of reports. A rank that fails before it reports its error there instead, so
that every rank raises and none is left waiting.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._core import arguments
from .dispatch import in_library, require_readable, to_host

_ERRORS = (TypeError, ValueError, MemoryError)


def _distributed() -> Any:
    # Whoever has a group has imported it.
    return sys.modules.get("torch.distributed")


def default_group() -> Any:
    if not (_distributed() and _distributed().is_initialized()):
        raise RuntimeError("there is no process group: call torch.distributed.init_process_group first")
    return _distributed().group.WORLD


def _exchange(group: Any, report: Any) -> list[Any]:
    distributed = _distributed()
    if not isinstance(group, getattr(distributed, "ProcessGroup", ())):
        rule = "a torch.distributed process group that this rank belongs to, such as group.WORLD"
        raise TypeError(f"group must be {rule}, got {arguments.describe(group)}")
    reports = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(reports, report, group)
    for rank, theirs in enumerate(reports):
        if isinstance(theirs, Exception):
            raise type(theirs)(f"on rank {rank}: {theirs}")
    return reports


def _plain_error(error: Exception, prefix: str = "") -> Exception:
    """A built-in error always pickles."""
    return next((kind for kind in _ERRORS if isinstance(error, kind)), RuntimeError)(f"{prefix}{error}")


@contextlib.contextmanager
def raising_together(groups: Sequence[Any]) -> Iterator[None]:
    """Raises on every rank of a mesh if the block raises on any. `groups` has this rank's along each axis."""
    distributed, own, failure = _distributed(), None, None
    try:
        yield
    except Exception as error:
        if not groups:
            raise
        own, failure = error, _plain_error(error, f"on rank {distributed.get_rank()}: ")
    for group in groups:
        reports = [None] * distributed.get_world_size(group)
        distributed.all_gather_object(reports, failure, group)
        failure = next(filter(None, reports), None)
    if failure:
        raise failure from own


class _Reporter:
    def __init__(self, group: Any) -> None:
        self._group = group

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._group is not None and isinstance(error, Exception):
            _exchange(self._group, _plain_error(error))


_ALONE = _Reporter(None)


def failing_together(group: Any) -> _Reporter:
    """A context for what a rank does on its own before `gather`. With no group it does nothing."""
    return _ALONE if group is None else _Reporter(group)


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


def require_local(arrays: dict[str, Any]) -> None:
    """A call with a group needs each rank's own values at once."""
    for name, array in arrays.items():
        require_readable(name, array)


def added_up(group: Any, counts: Any, exact: bool = False) -> Any:
    """As `add_up`, for any library's array."""
    return in_library(add_up(group, to_host("the sums", counts)), counts, exact)


def add_up(group: Any, counts: np.ndarray) -> np.ndarray:
    """The sum of each rank's int64 `counts`, once `gather` has shown that their shapes agree."""
    import torch

    # NCCL alone carries no host memory.
    device = "cpu" if "cpu:" in torch.distributed.get_backend_config(group) else "cuda"
    total = torch.tensor(counts, device=device)
    torch.distributed.all_reduce(total, group=group)
    return total.cpu().numpy()
