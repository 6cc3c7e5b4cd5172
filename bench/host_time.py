"""The host's time for a call on a GPU, as a multiple of that of CuPy's x + x on 64 values in the same run.

It runs on a GPU or under tests/mock_cuda/run. On a GPU a time is by the clock, and includes the call's waits. On the
mock it is this thread's CPU time with the kernels skipped, and launches, waits and uploads are counted too.
"""

import argparse
import contextlib
import functools
import importlib.util
import re
import time
from pathlib import Path
from typing import Any

import gpukern as gk
from tests import mock_cuda
from tests.mock_cuda import cost

from . import provenance
from .host_calls import ROWS, VALUES, Call, Row, to_tensor

# Of one batch of calls. So few do not fill a device's queue.
_SECONDS, _MOST_CALLS = 0.005, 200


def has_cuda_tensors() -> bool:
    return bool(importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available())


def call_of(row: Row) -> Call:
    import cupy

    return row.prepare(cupy.asarray if row.kind == "array" else functools.partial(to_tensor, device="cuda"))


def _seconds_each(call: Call, count: int) -> float:
    import cupy

    clock = time.thread_time if mock_cuda.is_running() else time.perf_counter
    cupy.cuda.Device().synchronize()
    start = clock()
    for _ in range(count):
        call()
    return (clock() - start) / count


def microseconds(calls: list[Call], rounds: int) -> list[float]:
    """Each call's least time over batches. They take turns, so that a slow spell hits all alike."""
    for call in calls * 2:
        call()
    with cost.skipping_kernels() if mock_cuda.is_running() else contextlib.nullcontext():
        counts = [max(2, min(_MOST_CALLS, int(_SECONDS / max(_seconds_each(call, 2), 1e-9)))) for call in calls]
        times = [list(map(_seconds_each, calls, counts)) for _ in range(rounds)]
    return [1e6 * min(own) for own in zip(*times, strict=True)]


def _result(row: Row, call: Call, us: float, unit_us: float) -> dict[str, Any]:
    result = {"us": round(us, 2), "time": round(us / unit_us, 2)}
    if mock_cuda.is_running():
        counts = cost.counts(call)
        result |= {name: getattr(counts, name) for name in ("launches", "operators", "waits", "uploads")}
    wanted = {"time": row.most_time, "waits": row.most_waits, "uploads": row.most_uploads}
    targets = {name: round(most, 1) for name, most in wanted.items() if name in result and most is not None}
    return result | {"targets": targets, "missed": [name for name, most in targets.items() if result[name] > most]}


def measure(rows: list[Row], rounds: int) -> dict[str, Any]:
    import cupy

    possible = [row for row in rows if row.kind == "array" or has_cuda_tensors()]
    x, calls = cupy.asarray(VALUES), [call_of(row) for row in possible]
    unit_us, *times = microseconds([lambda: x + x, *calls], rounds)
    results = {row.title: _result(row, call, us, unit_us) for row, call, us in zip(possible, calls, times, strict=True)}
    unmeasured = {row.title: "PyTorch has no CUDA" for row in rows if row not in possible}
    return {"x_plus_x_us": round(unit_us, 2), "rows": results, "not_measured": unmeasured}


def table(record: dict[str, Any]) -> str:
    def cell(result: dict[str, Any], name: str, unit: str = "") -> str:
        if name not in result:
            return "not counted"
        target = f" of {result['targets'][name]:g}{unit}" if name in result["targets"] else ""
        return f"{result[name]:g}{unit}{target}{' MISSED' * (name in result['missed'])}"

    lines = [
        f"Commit {record['commit']} on {record['ran_on']}. CuPy's x + x takes {record['x_plus_x_us']} us.",
        "",
        "| Call | Microseconds | Times x + x | Launches | Waits | Uploads |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    for title, result in record["rows"].items():
        counted = [cell(result, name) for name in ("launches", "waits", "uploads")]
        # On the mock each of PyTorch's operators takes far longer than on a GPU.
        note = f", with {result['operators']} mocked operators of PyTorch" if result.get("operators") else ""
        lines.append(f"| {title}{note} | {result['us']:.1f} | {cell(result, 'time', 'x')} | {' | '.join(counted)} |")
    lines += [f"| {title} | not measured: {reason} | | | | |" for title, reason in record["not_measured"].items()]
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.host_time", description=__doc__)
    add = parser.add_argument
    add("--only", type=re.compile, default="", metavar="PATTERN", help="a regular expression for the rows to run")
    add("--rounds", type=int, default=25, metavar="N", help="how many batches of each call to time")
    add("--out", type=Path, metavar="FILE", help="write the record there, as JSON")
    add("--commit", help="the commit to record, for a copy of the tree without git")
    options = parser.parse_args(arguments)
    if not (rows := [row for row in ROWS if options.only.search(row.title)]):
        parser.error(f"no row's name matches {options.only.pattern!r}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if gk.backend() != "cuda":
        parser.error(f"the backend is {gk.backend()}: run this on a GPU, or under tests/mock_cuda/run")
    measured = measure(rows, options.rounds)
    record = provenance.describe("cuda", options.commit) | measured
    print(table(record))
    if options.out:
        provenance.write(options.out, record)


if __name__ == "__main__":
    main()
