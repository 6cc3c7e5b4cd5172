"""Fills the disk caches of torch.compile and JAX from many processes, as each compiles on one core."""

import contextlib
import functools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from pathlib import Path

import torch

from .gpu_machine import Gpu
from .measure import part_of
from .rows import rows

# Each process holds a row's inputs and results on the GPU.
BYTES_FOR_A_PROCESS = 5 * 2**30


def configure(part: str) -> None:
    """The processes that fill a cache and the one that reads it must agree on these."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir()) / "gpukern-bench-jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if part == "compiled":
        from torch._inductor import config

        # A kernel's fastest form must be chosen again on a GPU that is not shared.
        config.autotune_local_cache = False
        config.compile_threads = 1


@functools.cache
def _machine() -> Gpu:
    return Gpu()


def _compile_row(part: str, name: str, divisor: int) -> None:
    # JAX's own allocator never gives memory back.
    os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
    configure(part)
    machine = _machine()
    (row,) = [row for row in rows(machine) if row.name == name]
    n = row.share(divisor)
    inputs = row.inputs(n)
    machine.wait()
    if part == "compiled":
        torch.compiler.reset()
    for peer in [peer for peer in row.peers if part_of(peer) == part]:
        # It fails again when it is timed, and is reported then.
        with contextlib.suppress(Exception):
            row.peers[peer](n, *inputs)
    del row, inputs
    machine.wait()
    machine.release()


@contextlib.contextmanager
def compilers(part: str, row_count: int, divisor: int) -> Iterator[Callable[[list[str]], object]]:
    """Gives a function that compiles the named rows' peers. Between its calls the processes are idle."""
    processes = 0
    if part in ("compiled", "jax") and torch.cuda.is_available():
        processes = min(row_count, os.cpu_count() or 1, torch.cuda.mem_get_info()[0] // BYTES_FOR_A_PROCESS)
    # Starting one costs as much as several compilations.
    if processes < 4:
        yield lambda names: None
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:

        def compile_rows(names: list[str]) -> None:
            # A peer that crashes its process breaks the pool. The others are then compiled as they are timed.
            with contextlib.suppress(BrokenExecutor):
                wait([pool.submit(_compile_row, part, name, divisor) for name in names])

        yield compile_rows
