"""The time of tiny calls on the CPU backends, against that of another checkout.

Each checkout has a process of its own, and they take turns. A ratio is the median over such pairs of batches, in CPU
time. Below 1, this checkout is the faster.
"""

import argparse
import contextlib
import functools
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpukern as gk

from .host_calls import ROWS, Call, to_tensor

ROOT = Path(__file__).parent.parent
_BATCH_SECONDS = 0.01
# Once gpukern is imported from the checkout in the working folder, the calls come from this one.
_WORKER = f"import sys, gpukern; sys.path[0] = {str(ROOT)!r}; import bench.tiny_calls as own; own.serve()"


@functools.cache
def _warm_call(backend: str, title: str) -> Call:
    (row,) = (row for row in ROWS if row.title == title)
    call = row.prepare(np.array if row.kind == "array" else functools.partial(to_tensor, device="cpu"))
    for _ in range(2):
        call()
    return call


def serve() -> None:
    """Answers each line [backend, title] with that call's microseconds."""
    # Both checkouts get the same core, since those of a shared machine can differ in speed by half.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for line in sys.stdin:
        backend, title = json.loads(line)
        with gk.use_backend(backend):
            call, count, start = _warm_call(backend, title), 0, time.process_time()
            while (seconds := time.process_time() - start) < _BATCH_SECONDS:
                for _ in range(count + 1):
                    call()
                count += count + 1
        print(1e6 * seconds / count, flush=True)


@contextlib.contextmanager
def _timer(checkout: Path) -> Iterator[Callable[[str, str], float]]:
    command, environment = [sys.executable, "-c", _WORKER], os.environ | {"OMP_NUM_THREADS": "1"}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=checkout, env=environment, **pipes) as worker:
        requests, answers = worker.stdin, worker.stdout
        assert requests
        assert answers

        def microseconds(backend: str, title: str) -> float:
            print(json.dumps([backend, title]), file=requests, flush=True)
            if not (answer := answers.readline()):
                raise SystemExit(f"{title} failed on {backend} in {checkout}")
            return float(answer)

        yield microseconds


def compare(other: Path, backends: list[str], titles: list[str], pairs: int) -> Iterator[dict[str, Any]]:
    with _timer(ROOT) as here, _timer(other) as there:
        for backend in backends:
            for title in titles:
                own: list[float] = []
                others: list[float] = []
                for pair in range(pairs):
                    # Neither always goes first.
                    for timer, times in ((here, own), (there, others))[:: 1 if pair % 2 else -1]:
                        times.append(timer(backend, title))
                ratio = statistics.median(a / b for a, b in zip(own, others, strict=True))
                us = {"us": round(statistics.median(own), 1), "other_us": round(statistics.median(others), 1)}
                yield {"backend": backend, "call": title, **us, "ratio": round(ratio, 3)}


def main(arguments: list[str] | None = None) -> None:
    # The other checkout's process imports this module too, and may lack what this one needs.
    from . import provenance

    parser = argparse.ArgumentParser(prog="python -m bench.tiny_calls", description=__doc__)
    add = parser.add_argument
    add("other", type=Path, metavar="CHECKOUT", help="the folder of the other checkout")
    add("--backend", action="append", choices=["numpy", "native"], help="default: both")
    add("--only", type=re.compile, default="", metavar="PATTERN", help="a regular expression for the rows to run")
    add("--pairs", type=int, default=9, metavar="N", help="how many pairs of batches to time")
    add("--out", type=Path, metavar="FILE", help="write the record there, as JSON")
    options = parser.parse_args(arguments)
    if not (options.other / "gpukern/__init__.py").exists():
        parser.error(f"{options.other} is not a checkout of gpukern")
    if not (titles := [row.title for row in ROWS if options.only.search(row.title)]):
        parser.error(f"no row's name matches {options.only.pattern!r}")
    if options.pairs < 1:
        parser.error("--pairs must be at least 1")
    backends, rows = options.backend or ["numpy", "native"], []
    record = provenance.describe(backends[0], None) | {"other_commit": provenance.commit_of(options.other)}
    print(f"Commit {record['commit']} against {record['other_commit']}, on {record['ran_on']}\n")
    print("| Backend | Call | Microseconds | The other's | Ratio |\n| --- | --- | --- | --- | --- |")
    for row in compare(options.other, backends, titles, options.pairs):
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
        rows.append(row)
    if options.out:
        provenance.write(options.out, record | {"backend": ", ".join(backends), "rows": rows})


if __name__ == "__main__":
    main()
