"""Checks a row's result against the NumPy backend's before it is timed."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import gpukern as gk
from gpukern._selftest import digest

from .machine import Cpu
from .rows import Row

# The reference does this share of a row's work, or of a row whose items stand apart this many.
DIVISOR, FIRST_ITEMS = 1024, 2
# All rows are checked at once, so a whole call is made only on inputs up to this size.
MOST_BYTES = 2**29


def _digest(result: Any, items: int | None) -> str:
    arrays = [array[:items] if items else array for array in _arrays(result)]
    return digest([Cpu().array(array.detach().cpu()) if torch.is_tensor(array) else array for array in arrays])


def _arrays(result: Any) -> list[Any]:
    return [part for part in result if part is not None] if isinstance(result, tuple) else [result]


def verify(machine: Cpu, row: Row, backend: str, divisor: int) -> None:
    n, items = row.share(divisor), None
    if row.itemwise:
        n = min(row.n, max(1, int(MOST_BYTES // row.item_bytes)))
        items = min(n, max(FIRST_ITEMS, n // DIVISOR))
    inputs = row.inputs(n)
    # Copies, since some rows work in place. An input with another length serves all items.
    on_host = [(tensor[:items] if len(tensor) == n else tensor).to("cpu", copy=True) for tensor in inputs]
    with gk.use_backend(backend):
        ours = _digest(row.ours(n, True, *row.operands(machine, inputs)), items)
    with gk.use_backend("numpy"):
        if row.exact and ours != _digest(row.ours(items or n, True, *row.operands(Cpu(), on_host)), items):
            raise AssertionError(f"{row.name}: the result differs from the NumPy backend's")


def verified_in_threads(machine: Cpu, rows: list[Row], divisor: int) -> set[str]:
    """The names of the rows that pass. This compiles their kernels side by side, as compilers run without the GIL."""
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        checks = {row.name: pool.submit(verify, machine, row, "cuda", divisor) for row in rows}
    return {name for name, check in checks.items() if check.exception() is None}
