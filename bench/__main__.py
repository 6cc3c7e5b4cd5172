"""Times each operation beside its peers, on the GPU if gpukern can use one and otherwise on the CPU."""

import argparse
import datetime
import functools
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import gpukern as gk
from gpukern import _command, _nvml
from gpukern._selftest import digest
from gpukern.backends.cuda.runtime import pci_bus_id

from . import report
from .machine import Cpu, Gpu
from .peers import TimedElsewhere
from .rows import Row, rows, tiny_calls


def verify(machine: Cpu, row: Row) -> None:
    """A small share of the row's work must give the reference's bits."""
    n = max(1, row.n // 256)
    arrays = [machine.array(tensor) for tensor in row.inputs(n)]
    ours = digest(row.ours(n, True, *arrays))
    with gk.use_backend("numpy"):
        if ours != digest(row.ours(n, True, *arrays)):
            raise AssertionError(f"{row.name}: the result differs from the NumPy backend's")


def measure(machine: Cpu, row: Row, with_peers: bool) -> dict[str, Any]:
    if machine.backend != "numpy" and row.exact:
        verify(machine, row)
    inputs = [row.inputs(row.n)]
    size = sum(tensor.nbytes for tensor in inputs[0])
    inputs += [tuple(map(torch.clone, inputs[0])) for _ in range(min(255, machine.rotate_bytes // size) if size else 0)]
    arrays = [[machine.array(tensor) for tensor in tensors] for tensors in inputs]
    unchecked, checked = ([functools.partial(row.ours, row.n, check, *a) for a in arrays] for check in (False, True))
    result: dict[str, Any] = {"ms": machine.time_ms(unchecked), "checked_ms": machine.time_ms(checked)}
    result |= {"extra_mib": machine.extra_mib(unchecked[0]), "bytes": row.n * row.item_bytes, "targets": row.targets}
    result |= {"peers": {}, "not_measured": {}}
    for name, peer in row.peers.items() if with_peers else ():
        calls = [functools.partial(peer, row.n, *tensors) for tensors in inputs]
        try:
            first = calls[0]()
            elsewhere = isinstance(first, TimedElsewhere)
            result["peers"][name] = first if elsewhere else machine.time_ms(calls, own_stream=name == "JAX")
        except Exception as error:
            result["not_measured"][name] = repr(error)[:200]
    return result


def describe(machine: Cpu, commit: str | None) -> dict[str, Any]:
    modules = ("gpukern", "numpy", "torch", "torchao", "cupy", "jax")
    processor = (
        re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if sys.platform == "linux" else None
    )
    return {
        "date": datetime.date.today().isoformat(),
        "commit": commit or subprocess.getoutput("git describe --always --dirty"),
        "backend": machine.backend,
        "cpu": f"{processor[1] if processor else platform.processor()}, {os.cpu_count()} cores",
        "gpu": _nvml.gpus(pci_bus_id())[0] if isinstance(machine, Gpu) else None,
        "versions": {"python": platform.python_version()}
        | {name: sys.modules[name].__version__ for name in modules if name in sys.modules},
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--out", type=Path, help="write the run to this JSON file")
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--commit", help="the commit to record, for a copy of the tree without git")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    torch.manual_seed(0)

    machine = Gpu() if gk.backend() == "cuda" else Cpu()
    if _command.selftest():
        return 1
    run: dict[str, Any] = {"rows": {}, "failed": {}}
    if isinstance(machine, Gpu):
        run["copy_bytes_per_ms"] = machine.copy_bytes_per_ms()
        run["host_us"] = {name: 1e3 * machine.host_ms(call) for name, call in tiny_calls(machine.xp).items()}
    for row in tqdm([row for row in rows(machine) if re.search(options.only, row.name)], disable=None):
        try:
            run["rows"][row.name] = measure(machine, row, not options.no_peers)
        except Exception as error:
            run["failed"][row.name] = repr(error)[:500]
    run = describe(machine, options.commit) | run
    if options.out:
        options.out.write_text(json.dumps(run, indent=1) + "\n")
    print(report.section(run))
    return 1 if run["failed"] else 0


if __name__ == "__main__":
    raise SystemExit(main())
