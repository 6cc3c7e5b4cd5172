"""Writes the tables and the chart of docs/benchmarks.md from the runs in bench/results.

python -m bench.report
"""

import json
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/benchmarks.md"
RESULTS = ROOT / "bench/results"
MARKER = "<!-- bench/report.py writes everything below. -->"
HOST_TARGET_US = 25

Run = dict[str, Any]


def _copy_share(run: Run, row: Run) -> float:
    return float(row["bytes"] / row["ms"] / run["copy_bytes_per_ms"])


def _verdict(run: Run, row: Run, kind: str, target: float) -> str:
    if kind == "ms":
        goal, reached = f"{target:g} ms", target / row["ms"]
    elif kind == "copy":
        goal, reached = f"{target:.0%} of copy", _copy_share(run, row) / target
    else:
        goal = f"{target:.3g}x {kind}"
        peer = min(row["peers"].values(), default=None) if kind == "fastest" else row["peers"].get(kind)
        if peer is None:
            return f"{goal}: not measured"
        reached = peer / row["ms"] / target
    return f"{goal}: met" if reached >= 1 else f"{goal}: **missed**, takes {1 / reached - 1:.1%} too long"


def _ms(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _tenfold(row: Run) -> str:
    large = row.get("tenfold")
    return f"{large['ms'] / row['ms']:.1f}x, {large['extra_mib']:.1f}" if large else ""


def section(run: Run) -> str:
    gpu = run["gpu"]
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    lines = [f"## {gpu['name'] if gpu else run['cpu']}: the `{run['backend']}` backend", ""]
    lines += [f"Measured on {run['date']} at commit {run['commit']}, with {versions}."]
    if gpu:
        lines += [f"A device-to-device copy moved {run['copy_bytes_per_ms'] / 1e9:.2f} TB/s. The host is {run['cpu']}."]
    header = [
        "Work",
        "ms",
        "Checked, ms",
        *(["Of copy"] if gpu else []),
        "Extra MiB",
        "At 10x: time, extra MiB",
        "Peers, ms",
        "Speed-up",
        "Target",
    ]
    table = [header, ["---"] * len(header)]
    for name, row in run["rows"].items():
        peers = [f"{peer} {_ms(ms)}" for peer, ms in row["peers"].items()]
        cells = [name, _ms(row["ms"]), _ms(row["checked_ms"])]
        cells += [f"{_copy_share(run, row):.0%}" if row["bytes"] else ""] if gpu else []
        cells += [
            f"{row['extra_mib']:.1f}",
            _tenfold(row),
            "; ".join(peers + [f"{peer} not measured" for peer in row["not_measured"]]),
        ]
        cells += [f"{min(row['peers'].values()) / row['ms']:.2f}x" if peers else ""]
        table.append([*cells, "; ".join(_verdict(run, row, *target) for target in row["targets"].items())])
    lines += ["", *(f"| {' | '.join(cells)} |" for cells in table)]
    if gpu:
        lines += ["", f"| Tiny input | Host time per call, us | Target: {HOST_TARGET_US} us |", "| --- | --- | --- |"]
        for name, us in run["host_us"].items():
            verdict = "met" if us <= HOST_TARGET_US else f"**missed** by {us - HOST_TARGET_US:.1f} us"
            lines.append(f"| {name} | {us:.1f} | {verdict} |")
    lines += [f"\nNot measured: {name} failed with `{error}`." for name, error in run["failed"].items()]
    return "\n".join(lines) + "\n"


def recorded() -> list[Run]:
    return [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]


def page() -> str:
    return "\n".join([PAGE.read_text().split(MARKER)[0] + MARKER + "\n", *map(section, recorded())])


def draw_chart(runs: list[Run]) -> None:
    from matplotlib.figure import Figure

    speedups = [{n: min(r["peers"].values()) / r["ms"] for n, r in run["rows"].items() if r["peers"]} for run in runs]
    figure = Figure(figsize=(9, 0.22 * sum(map(len, speedups)) + 1.5), layout="constrained")
    panels = figure.subplots(len(runs), squeeze=False, sharex=True, height_ratios=list(map(len, speedups)))[:, 0]
    for axes, run, ratios in zip(panels, runs, speedups, strict=True):
        colours = ["#2a7ab0" if ratio >= 1 else "#c8743a" for ratio in ratios.values()]
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
        axes.bar_label(bars, [f"{ratio:.2f}x" for ratio in ratios.values()], padding=3, fontsize=8)
        axes.set(xscale="log", xlim=(0.03, 900), ylim=(len(ratios) - 0.4, -0.6))
        axes.set_title(run["gpu"]["name"] if run["gpu"] else f"{run['backend']} backend, {run['cpu']}", fontsize=10)
        axes.tick_params(labelsize=8)
    panels[-1].set_xlabel("Speed-up over the fastest peer")
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


def main() -> None:
    PAGE.write_text(page())
    draw_chart(recorded())


if __name__ == "__main__":
    main()
