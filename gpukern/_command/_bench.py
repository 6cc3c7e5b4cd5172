"""`gpukern bench`: each family's speed beside the libraries that are installed, and the self-test."""

import argparse
import functools
import json
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.dtypes import FLOAT32, UINT8
from .._core.files import file_to_write, staged
from ..backends import backend, backend_for, suggest_native, use_backend
from ..backends.interface import Memory
from . import _diagnostics, _machine, _plot
from ._bench_chart import draw_speed_ups, times
from ._bench_peers import PeerLibrary, libraries
from ._bench_works import Work, works

FORMAT_VERSION = 1
# The log2 of the values in an array. A GPU's are far larger than its cache, and ours all fit a card of 4 GiB.
GPU_SIZE, CPU_SIZE = 27, 24
SIZES = range(10, 31)
# A batch is long enough to hide the wait for the device.
BATCH_MS, MOST_CALLS_IN_A_BATCH, BATCHES = 20, 100, 5
# A call that takes longer than this is not repeated for a median.
LONG_MS = 250
NAME_WIDTH, FIGURE_WIDTH = 48, 11
Record = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, Path("gpukern-bench.json")
    add("-o", "--output", type=Path, default=default, metavar="OUT.json", help=f"the record (default: {default})")
    text = f"arrays of 2^N values (default: {GPU_SIZE} on a GPU, {CPU_SIZE} on a CPU)"
    add("--size", type=int, choices=SIZES, metavar="N", help=text)
    add("--only", metavar="PATTERN", help="a regular expression for the rows to run; this leaves out the self-test")
    add("--plot", type=Path, metavar="PICTURE", help="draw the speed-ups in a .png, .svg or .pdf")


def bench(output: Path, size: int | None, only: str | None, plot: Path | None) -> int:
    """Time each family beside NumPy or CuPy, and PyTorch if installed, and check the bits. Exits with 1 on a fault."""
    name = backend()
    size = size or (GPU_SIZE if name == "cuda" else CPU_SIZE)
    chosen = _chosen(works(2**size), only)
    if plot:
        _plot.require_drawable(plot)
        if file_to_write(plot) == file_to_write(output):
            raise ValueError(f"{plot}: --plot and --output must be different files")
    peers = libraries(name)
    record = {"gpukern_bench": FORMAT_VERSION, **_machine.describe(name), "size": size, "rows": {}, "failed": {}}

    def save() -> None:
        # After each step, so that a run that is cut short keeps what it found.
        with staged(output) as draft:
            draft.write_text(json.dumps(record, indent=1) + "\n")

    save()
    print(f"{_machine.label(record)}; the {name} backend; arrays of 2^{size} values", flush=True)
    with use_backend(name):
        _time_works(record, chosen, peers, save)
    print("\nPeers run eagerly. A first call compiles its kernels, unless an earlier run has left them on disk.")
    if plot:
        _draw(plot, record)
    # It comes last, since it compiles every kernel.
    if only is None:
        faults = _diagnostics.faults()
        record |= faults._asdict()
        save()
        print(_diagnostics.verdict(faults))
    print(f"Wrote {output}. It names the hardware and the versions, and nothing of you: please send it to us.")
    suggest_native()
    return 1 if record["failed"] or record.get("mismatches") or record.get("crashes") else 0


def _chosen(every: list[Work], only: str | None) -> list[Work]:
    try:
        chosen = [work for work in every if re.search(only or "", work.name)]
    except re.error as error:
        raise ValueError(f"--only takes a regular expression, got {only!r}: {error}") from None
    if not chosen:
        raise ValueError(f"--only {only!r} matches no row of: {'; '.join(work.name for work in every)}")
    return chosen


def _draw(plot: Path, record: Record) -> None:
    if not (ratios := speed_ups(record)):
        print(f"{plot} is not drawn, as no row has a peer's time.")
        return
    with staged(plot) as draft:
        draw_speed_ups(draft, ratios, f"gpukern's {record['backend']} backend. {_machine.label(record)}")


def speed_ups(record: Record) -> dict[str, float]:
    """Over the fastest peer, for each row that has one."""
    return {name: min(row["peers"].values()) / row["ms"] for name, row in record["rows"].items() if row.get("peers")}


def _time_works(record: Record, chosen: Sequence[Work], peers: Sequence[PeerLibrary], save: Callable[[], None]) -> None:
    memory = backend_for(None).memory
    # A CPU's copy runs on one thread into mapped memory, so it is no yardstick for whole calls.
    if on_gpu := record["backend"] == "cuda":
        record["copy_bytes_per_ms"] = _copy_bytes_per_ms(memory, 2 ** record["size"])
        print(f"A copy on the device moves {record['copy_bytes_per_ms'] / 1e6:,.0f} GB/s.")
    heading = None
    for work in chosen:
        previous = heading
        heading = "Large arrays" if work.bytes else "Small arrays, with a wait after each call"
        if heading != previous:
            share = ["of copy" if work.bytes else ""] * on_gpu
            print("\n" + _line(heading, ["first call", "gpukern", *share, *(peer.name for peer in peers), "speed-up"]))
        try:
            row = record["rows"][work.name] = _time_work(work, memory, peers)
        except Exception as error:
            record["failed"][work.name] = _diagnostics.one_line(error)
            print(f"{work.name} failed: {record['failed'][work.name]}", flush=True)
        else:
            cells = [_duration(row["first_call_ms"]), _duration(row["ms"])]
            if on_gpu and work.bytes:
                row["of_copy"] = work.bytes / row["ms"] / record["copy_bytes_per_ms"]
            cells += [f"{row['of_copy']:.0%}" if "of_copy" in row else ""] * on_gpu
            cells += [_peer_cell(row, peer.name) for peer in peers]
            print(_line(work.name, [*cells, times(speed_ups(record).get(work.name))]), flush=True)
        save()


def _time_work(work: Work, memory: Memory, peers: Sequence[PeerLibrary]) -> Record:
    inputs = work.inputs()
    # Copies, since some works write to their arrays.
    call = functools.partial(work.ours, *(memory.upload(array.copy()) for array in inputs))
    row: Record = {"family": work.family, "bytes": work.bytes, "first_call_ms": _batch_ms(call, memory, 1)}
    row |= {"ms": _median_ms(call, memory, waits=not work.bytes), "peers": {}, "peers_failed": {}}
    del call
    for peer in peers:
        for form in work.peers.get(peer.name, ()):
            try:
                ms = _time_peer(peer, form, inputs, memory, waits=not work.bytes)
                row["peers"][peer.name] = min(ms, row["peers"].get(peer.name, ms))
            except Exception as error:
                row["peers_failed"][peer.name] = _diagnostics.one_line(error)
        peer.release()
    return row


def _time_peer(
    peer: PeerLibrary, form: Callable[..., Any], inputs: Sequence[Any], memory: Memory, waits: bool
) -> float:
    call = functools.partial(form, peer.module, *map(peer.upload, inputs))
    _batch_ms(call, memory, 1)
    return _median_ms(call, memory, waits)


def _copy_bytes_per_ms(memory: Memory, count: int) -> float:
    source, target = (memory.upload(np.ones(count, FLOAT32)) for _ in range(2))
    return float(2 * source.nbytes / _median_ms(lambda: memory.assign(target, source), memory, waits=False))


def _batch_ms(call: Callable[[], Any], memory: Memory, calls: int) -> float:
    """The time of each, until the device has finished the last."""
    last = memory.empty((1,), UINT8)
    # A download waits for all that was queued before it. Every library here works on the default stream.
    memory.download(last)
    start = time.perf_counter()
    for _ in range(calls):
        call()
    memory.download(last)
    return 1e3 * (time.perf_counter() - start) / calls


def _median_ms(call: Callable[[], Any], memory: Memory, waits: bool) -> float:
    """With `waits`, each call ends before the next starts."""
    once_ms = _batch_ms(call, memory, 1)
    if once_ms > LONG_MS:
        return once_ms
    calls = max(1, min(MOST_CALLS_IN_A_BATCH, round(BATCH_MS / once_ms)))
    calls_in_a_batch, batches = (1, calls * BATCHES) if waits else (calls, BATCHES)
    return statistics.median(_batch_ms(call, memory, calls_in_a_batch) for _ in range(batches))


def _line(name: str, cells: Sequence[str]) -> str:
    return (f"{name:{NAME_WIDTH}}" + "".join(f"{cell:>{FIGURE_WIDTH}}" for cell in cells)).rstrip()


def _peer_cell(row: Record, peer: str) -> str:
    if peer in row["peers"]:
        return _duration(row["peers"][peer])
    return "failed" if peer in row["peers_failed"] else "-"


def _duration(ms: float) -> str:
    """With three digits, in a unit in which they do not round up to 1,000."""
    if ms >= 999.5:
        return f"{ms / 1e3:.3g} s"
    return f"{ms:.3g} ms" if ms >= 0.9995 else f"{ms * 1e3:.3g} us"
