"""Writes the tables and the charts of docs/benchmarks.md, and the README's table, from the runs in bench/results."""

import argparse
import json
import re
from pathlib import Path

from gpukern._command._bench_chart import draw_speed_ups, times

from . import records, tables
from .records import Run

ROOT = Path(__file__).parent.parent
PAGE, README = ROOT / "docs/benchmarks.md", ROOT / "README.md"
MARKER = "<!-- bench/report.py writes everything below. -->"
README_START, README_END = "<!-- bench/report.py writes this table. -->", "<!-- The table ends here. -->"
# The README shows the first row that matches each, whatever its figures, and then each backend's worst.
HEADLINES = (
    "stochastic_round to bfloat16",
    "adamw_step",
    "quantize to int8",
    "quantize_blocks to mxfp8",
    "sample_logits.* top_k",
    "sample_logits.* real",
    "normal,",
    "dirichlet",
    "histogram,",
    "entropy_threshold",
)


def page() -> str:
    runs = records.recorded()
    parts = [PAGE.read_text().split(MARKER)[0] + MARKER + "\n", "## Results\n"]
    if not any(run["gpu"] for run in runs):
        parts.append("**No GPU run is recorded.**\n")
    parts += [tables.overview([run for run in runs if records.kind(run) == "rows"]), tables.sections(runs, charts=True)]
    return "\n".join(parts)


def _speed_ups(run: Run) -> dict[str, float]:
    return {name: ratio for name, row in run["rows"].items() if (ratio := tables.speed_up(row))}


def _with_peers() -> list[Run]:
    return [run for run in records.recorded() if records.kind(run) == "rows" and _speed_ups(run)]


def headline_table(runs: list[Run]) -> str:
    """Of runs on one machine."""
    ratios = {run["backend"]: _speed_ups(run) for run in runs}
    names = list(ratios[runs[0]["backend"]])
    shown = {name: name for pattern in HEADLINES for name in [n for n in names if re.match(pattern, n)][:1]}
    for backend, by_name in ratios.items():
        worst = min(by_name, key=by_name.__getitem__)
        shown[worst] = f"{shown.get(worst, worst)} (**the worst row** of `{backend}`)"
    rows = {name: row for run in runs for name, row in run["rows"].items()}
    lines = (
        [text, tables.fastest_peer(rows[name]), *(times(by_name.get(name)) for by_name in ratios.values())]
        for name, text in shown.items()
    )
    return tables.table([f"Work, on {records.hardware(runs[0])}", "Fastest peer", *map("`{}`".format, ratios)], lines)


def readme() -> str:
    machines: dict[str, list[Run]] = {}
    for run in _with_peers():
        machines.setdefault(records.hardware(run), []).append(run)
    before, rest = README.read_text().split(README_START)
    text = "\n".join(map(headline_table, machines.values()))
    return f"{before}{README_START}\n\n{text}\n{README_END}{rest.split(README_END)[1]}"


def _list_todays_cpu_rows() -> None:
    """So that a row which is newer than a record is shown as not measured."""
    for run in records.recorded():
        if not run["gpu"] and records.kind(run) == "rows":
            # Reading the page, as the tests do, needs no PyTorch.
            from .machine import Cpu
            from .rows import rows

            records.record(run | {"order": [row.name for row in rows(Cpu())]})


def write_pages() -> None:
    _list_todays_cpu_rows()
    PAGE.write_text(page())
    README.write_text(readme())
    for run in _with_peers():
        title = f"{run['backend']} backend, {records.hardware(run)}"
        draw_speed_ups(PAGE.with_name(tables.chart_name(run)), _speed_ups(run), title)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    text = "runs to record first: the folder of `python -m bench.gpu`, or the file of `gpukern bench`"
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help=text)
    runs = []
    for path in parser.parse_args().paths:
        files = [file for name in records.FILES for file in path.glob(name)] if path.is_dir() else [path]
        if not files or not path.exists():
            parser.error(f"{path}: there is no run here")
        for file in files:
            run = json.loads(file.read_text())
            if reason := records.why_not_recordable(run):
                parser.error(f"{file} cannot be recorded: {reason}")
            runs.append(run)
    for run in runs:
        records.record(run)
    write_pages()


if __name__ == "__main__":
    main()
