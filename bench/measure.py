"""Measures one row, its peers, or the tiny calls."""

import functools
import math
import sys
from typing import Any

import torch

import gpukern as gk

from .machine import Calls, Cpu, Timing
from .peers import TimedElsewhere
from .rows import Row, tiny_calls
from .tables import library

# A peer that is this many times slower than another cannot turn out the fastest.
HOPELESS = 2
MOST_COPIES = 1024
NOT_RUN = "its part of the benchmark was not run"


def part_of(peer: str) -> str:
    """The part of the benchmark that times a peer."""
    return "jax" if library(peer) == "JAX" else "compiled" if "compiled" in peer else "eager"


def _rotated_inputs(machine: Cpu, row: Row) -> list[tuple[Any, ...]]:
    """Enough copies that a cache has lost each before its next turn."""
    inputs = row.inputs(row.n)
    size = sum(tensor.nbytes for tensor in inputs)
    copies = min(MOST_COPIES, machine.rotate_bytes // size) if size else 0
    return [inputs, *(tuple(map(torch.clone, inputs)) for _ in range(copies))]


def measure_ours(machine: Cpu, row: Row, backend: str) -> dict[str, Any]:
    operands = [row.operands(machine, tensors) for tensors in _rotated_inputs(machine, row)]
    unchecked, checked = ([functools.partial(row.ours, row.n, check, *o) for o in operands] for check in (False, True))
    with gk.use_backend(backend):
        # These compile what each form launches, fill the memory pool, and prepare what the row keeps.
        checked[0]()
        unchecked[0]()
        result = machine.timing(unchecked) | {"checked_ms": machine.time_ms(checked, hopeless_ms=0)}
        result |= {"extra_mib": machine.extra_mib(unchecked[0]), "bytes": row.n * row.item_bytes}
    return result | {"targets": row.targets_on(backend), "peers": {}, "not_measured": dict.fromkeys(row.peers, NOT_RUN)}


def _time_peer(machine: Cpu, name: str, calls: Calls, hopeless_ms: float) -> Timing:
    if machine.device != machine.name:
        raise RuntimeError("this PyTorch has no CUDA")
    is_jax = library(name) == "JAX"
    # JAX's peers compile for each input apart, so they get the same one each time, which can only help them.
    calls = calls[:1] if is_jax else calls
    machine.wait()
    first = calls[0]()
    if isinstance(first, TimedElsewhere):
        return {"ms": first}
    if is_jax:
        sys.modules["jax"].block_until_ready(first)
    del first
    return machine.timing(calls, library(name), hopeless_ms)


def measure_peers(machine: Cpu, row: Row, part: str, results: list[dict[str, Any]]) -> None:
    """Adds the peers of one part to the row's result on each backend."""
    inputs = _rotated_inputs(machine, row)
    if part == "compiled":
        # Past a few forms of one function, torch.compile falls back to eager in silence.
        torch.compiler.reset()
    for name in [name for name in row.peers if part_of(name) == part]:
        calls = [functools.partial(row.peers[name], row.n, *tensors) for tensors in inputs]
        # A peer that a target names is always timed in full.
        named = any(name in targets for targets in row.targets.values())
        hopeless_ms = math.inf if named else HOPELESS * min(results[0]["peers"].values(), default=math.inf)
        try:
            timing = _time_peer(machine, name, calls, hopeless_ms)
            if row.peer_memory and machine.name == "cuda":
                timing["extra_mib"] = machine.extra_mib(calls[0])
        except Exception as error:
            for result in results:
                result["not_measured"][name] = repr(error)[:300]
            continue
        for result in results:
            result["not_measured"].pop(name, None)
            result["peers"][name] = timing["ms"]
            for field in timing.keys() & {"host_us", "uncaptured", "extra_mib"}:
                result.setdefault(f"peers_{field}", {})[name] = timing[field]


def measure_tenfold(machine: Cpu, row: Row, backend: str) -> dict[str, float]:
    """One call on ten times the work, to show that time grows linearly and memory does not grow."""
    call = functools.partial(row.ours, 10 * row.n, False, *row.operands(machine, row.inputs(10 * row.n)))
    with gk.use_backend(backend):
        extra_mib = machine.extra_mib(call)
        if backend != "cuda":
            return {"extra_mib": extra_mib, "ms": machine.once_ms(call)}
        # To fill the memory pool.
        call()
        return {"extra_mib": extra_mib, "ms": machine.timing([call])["ms"]}


def measure_tiny_calls(machine: Cpu, backend: str) -> dict[str, dict[str, float]]:
    """Each one's microseconds on the host, with an array and with a tensor."""
    tensors = [torch.ones(shape, device=machine.device) for shape in ((64,), (4, 16))]
    kinds = {"array": tiny_calls(*(machine.array(tensor.clone()) for tensor in tensors))}
    kinds["tensor"] = tiny_calls(*tensors)
    results = {}
    with gk.use_backend(backend):
        for name in kinds["array"]:
            results[name] = dict(zip(kinds, machine.host_us([calls[name] for calls in kinds.values()]), strict=True))
    return results
