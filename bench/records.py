"""The runs that are kept in bench/results, and what may be one."""

import json
from pathlib import Path
from typing import Any

from gpukern._command import _bench
from gpukern._command._machine import is_hardware
from gpukern._core.files import staged

RESULTS = Path(__file__).parent / "results"
# The records that an output folder may hold.
FILES = ("cuda.json", "native.json", "numpy.json", "*short.json", "*host.json")

Run = dict[str, Any]


def kind(run: Run) -> str:
    """What wrote it: `python -m bench` is "rows", `gpukern bench` "short", and host_time.py "host"."""
    return "short" if "gpukern_bench" in run else "host" if "x_plus_x_us" in run else "rows"


def hardware(run: Run) -> str:
    return str(run["gpu"]["name"] if run["gpu"] else run["cpu"])


def why_not_recordable(run: Run) -> str | None:
    if not is_hardware(run):
        return "NVML does not know its device, so it may be a stand-in for a GPU"
    if kind(run) != "short":
        return "it did only a share of each row's work" if run.get("divisor", 1) != 1 else None
    if run["size"] < (_bench.GPU_SIZE if run["gpu"] else _bench.CPU_SIZE):
        return "its arrays are smaller than the default"
    return None if run.get("mismatches") == {} and not run.get("crashes") else "it did not pass the self-test"


def path_of(folder: Path, run: Run) -> Path:
    return folder / (f"{run['backend']}.json" if kind(run) == "rows" else f"{run['backend']}-{kind(run)}.json")


def write(folder: Path, run: Run) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with staged(path_of(folder, run)) as draft:
        draft.write_text(json.dumps(run, indent=1) + "\n")


def recorded() -> list[Run]:
    return [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"), key=lambda path: path.stem)]


def record(run: Run) -> None:
    """Rows that `run` did not try stay as they were, if they are from the same hardware and still exist."""
    if reason := why_not_recordable(run):
        raise ValueError(f"this run cannot be recorded: {reason}")
    path = path_of(RESULTS, run)
    if kind(run) == "rows":
        before = json.loads(path.read_text()) if path.exists() else None
        if before is None or hardware(before) != hardware(run):
            before = {"rows": {}, "failed": {}, "versions": {}}
        rows = {name: row for name, row in before["rows"].items() if name not in run["failed"]} | run["rows"]
        failed = {name: error for name, error in before["failed"].items() if name in run["order"] and name not in rows}
        run = before | run | {"rows": {name: rows[name] for name in run["order"] if name in rows}}
        run |= {"failed": failed | run["failed"], "versions": before["versions"] | run["versions"]}
        run.pop("tried", None)
    write(RESULTS, run)
