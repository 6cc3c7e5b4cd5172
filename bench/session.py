"""One run of the benchmark: its parts, and the record that grows as they go."""

import dataclasses
import json
import re
import time
from pathlib import Path

from gpukern._command._machine import describe

from . import precompile, records, tables
from .gpu_machine import Gpu
from .machine import Cpu
from .measure import measure_ours, measure_peers, measure_tenfold, measure_tiny_calls, part_of
from .records import Run
from .rows import Row, rows
from .verify import DIVISOR, verified_in_threads, verify

# In the order of their worth, for a run that is cut short.
PARTS = ("ours", "eager", "compiled", "jax", "tenfold", "tiny")


class DeviceFailed(Exception):
    """This process can do no more work on the GPU."""


@dataclasses.dataclass
class Session:
    machine: Cpu
    backends: list[str]
    # A regular expression for the rows' names.
    only: str
    divisor: int
    commit: str
    out: Path | None
    # Whether to pass over what the record in `out` has tried.
    resume: bool

    def __post_init__(self) -> None:
        self.runs = {backend: self._first_record(backend) for backend in self.backends}
        self._main = self.runs[self.backends[0]]
        self._verified: set[str] = set()
        self._share_checked = max(1, DIVISOR // self.divisor)

    def _first_record(self, backend: str) -> Run:
        """An earlier part's record is carried on, if it is of the same code and work on the same hardware."""
        run = describe(backend) | {"commit": self.commit, "divisor": self.divisor}
        if self.out and (path := records.path_of(self.out, run)).exists():
            earlier: Run = json.loads(path.read_text())
            if all(earlier.get(field) == run[field] for field in ("commit", "divisor", "gpu", "cpu")):
                return earlier
        return run | {"order": [row.name for row in rows(self.machine)], "rows": {}, "failed": {}, "tried": {}}

    def _save(self) -> None:
        if self.out:
            for run in self.runs.values():
                records.write(self.out, run)

    def chosen_rows(self) -> list[Row]:
        """Those with a target come first."""
        chosen = [row for row in rows(self.machine) if re.search(self.only, row.name)]
        chosen.sort(key=lambda row: self.backends[0] not in row.targets)
        return [dataclasses.replace(row, n=row.share(self.divisor)) for row in chosen]

    def run(self, part: str) -> None:
        start = time.monotonic()
        if not self.resume:
            self._main["tried"][part] = []
        if part == "tiny":
            # host_time.py has a GPU's.
            for backend in self.runs.keys() - {"cuda"}:
                self.runs[backend]["host_us"] = measure_tiny_calls(self.machine, backend)
        else:
            self._run_rows(part)
        for backend, run in self.runs.items():
            # By now more libraries are loaded.
            run["versions"] |= describe(backend)["versions"]
        self._save()
        print(f"{part}: done in {time.monotonic() - start:.0f} s", flush=True)

    def _has_work(self, part: str, row: Row) -> bool:
        if part == "ours":
            return True
        if row.name in self._main["failed"]:
            return False
        if part == "tenfold":
            return row.tenfold and any(backend in row.targets for backend in self.backends)
        return part in map(part_of, row.peers)

    def _run_rows(self, part: str) -> None:
        tried = self._main["tried"].setdefault(part, [])
        pending = [row for row in self.chosen_rows() if self._has_work(part, row) and row.name not in tried]
        if isinstance(self.machine, Gpu):
            self._prepare_gpu(self.machine, part, [row.name for row in pending])
        # A run that is cut short should have the peers that decide a target, so those are compiled and timed first.
        batches = [[row for row in pending if self._decides(part, row) == decides] for decides in (True, False)]
        with precompile.compilers(part, len(pending) * isinstance(self.machine, Gpu), self.divisor) as compile_rows:
            del pending
            for batch in filter(None, batches):
                start = time.monotonic()
                compile_rows([row.name for row in batch])
                print(f"{part}: {len(batch)} rows made ready in {time.monotonic() - start:.0f} s", flush=True)
                self._run_batch(part, batch)

    def _decides(self, part: str, row: Row) -> bool:
        """Whether a target of the row's may depend on this part."""
        kinds = row.targets_on(self.backends[0])
        if part == "ours":
            return bool(kinds)
        return "fastest" in kinds or any(part_of(kind) == part for kind in kinds if kind in row.peers)

    def _run_batch(self, part: str, pending: list[Row]) -> None:
        while pending:
            # A row holds what it and its peers prepared, so it is let go.
            row, start = pending.pop(0), time.monotonic()
            self._main["tried"][part].append(row.name)
            self._run_row(part, row)
            print(f"{part} {time.monotonic() - start:4.1f} s: {tables.progress(self._main, row.name)}", flush=True)
            del row
            self._require_working()
            self.machine.release()

    def _prepare_gpu(self, gpu: Gpu, part: str, names: list[str]) -> None:
        start = time.monotonic()
        if "copy_bytes_per_ms" not in self._main:
            self._main["copy_bytes_per_ms"] = gpu.copy_bytes_per_ms(max(1024, 2**28 // self.divisor))
        self._save()
        precompile.configure(part)
        # A row that spoiled the device among the threads is found by taking them one at a time.
        if not self.resume:
            new = {name for name in names if part == "ours" or name not in self._main["rows"]}
            checked = [row for row in self.chosen_rows() if row.name in new]
            self._verified |= verified_in_threads(gpu, checked, self._share_checked)
            del checked
            self._require_working()
            gpu.release()
        print(f"{part}: compiled and checked in {time.monotonic() - start:.0f} s", flush=True)

    def _require_working(self) -> None:
        if not self.machine.is_working():
            raise DeviceFailed

    def _run_row(self, part: str, row: Row) -> None:
        failed = self._main["failed"]
        try:
            # Ratios are of one run, so a row's peers are never timed without it.
            if part == "ours" or row.name not in self._main["rows"]:
                self._measure_ours(row)
            self._save()
            if part == "tenfold":
                for backend, run in self.runs.items():
                    run["rows"][row.name]["tenfold"] = measure_tenfold(self.machine, row, backend)
            elif part != "ours":
                measure_peers(self.machine, row, part, [run["rows"][row.name] for run in self.runs.values()])
        except Exception as error:
            failed[row.name] = repr(error)[:500]
        self._save()

    def _measure_ours(self, row: Row) -> None:
        self._main["rows"].pop(row.name, None)
        self._main["failed"][row.name] = "the process ended during this row"
        self._save()
        for backend, run in self.runs.items():
            if backend != "numpy" and row.name not in self._verified:
                verify(self.machine, row, backend, self._share_checked)
            run["rows"][row.name] = measure_ours(self.machine, row, backend) | {"commit": self.commit}
        del self._main["failed"][row.name]
