"""Writes the tables and the chart of docs/calibration.md from bench/results/calibration.

python -m bench.calibration_report
"""

import json
from pathlib import Path
from statistics import mean
from typing import Any

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/calibration.md"
RESULTS = ROOT / "bench/results/calibration"
MARKER = "<!-- bench/calibration_report.py writes everything below. -->"

Run = dict[str, Any]


def recorded() -> list[Run]:
    return [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]


def _groups(result: Run) -> dict[tuple[str, int], list[Run]]:
    groups: dict[tuple[str, int], list[Run]] = {}
    for run in result["runs"]:
        if "error" not in run:
            name = f"{run['tool']} {run['method']}{', padded' if run['padded'] else ''}"
            groups.setdefault((name, run["batches"]), []).append(run)
    return groups


def _section(result: Run) -> str:
    classifies = "resnet" in result["model"]
    header = ["Calibrator", "Inputs", "Cosine", "Least cosine", "SQNR, dB", *["Same top-1"] * classifies]
    header += ["Peak MiB", "Seconds", "Inference, ms"]
    table = [header, ["---"] * len(header)]
    for (name, batches), runs in _groups(result).items():
        means = {key: mean(run[key] for run in runs) for key in ("cosine", "sqnr_db", "top1", "seconds", "ms")}
        cells = [name, f"{batches:,}", f"{means['cosine']:.4f}", f"{min(run['cosine'] for run in runs):.4f}"]
        cells += [f"{means['sqnr_db']:.1f}", *[f"{means['top1']:.1%}"] * classifies]
        cells += [f"{max(run['peak_mib'] for run in runs):,.0f}", f"{means['seconds']:.0f}", f"{means['ms']:.1f}"]
        table.append(cells)
    versions = ", ".join(f"{name} {version}" for name, version in result["versions"].items())
    lines = [f"### {result['model']}", ""]
    lines += [f"Measured on {result['date']} on {result['cpu']}, with {versions}."]
    lines += [f"The float model's inference takes {result['float_ms']:.1f} ms.", ""]
    lines += [f"| {' | '.join(cells)} |" for cells in table]
    for run in result["runs"]:
        if "error" in run:
            data = "padded" if run["padded"] else "unpadded"
            lines += ["", f"{run['tool']} {run['method']} fails on {data} inputs: `{run['error'].split('. ')[0]}`."]
    return "\n".join(lines) + "\n"


def page() -> str:
    return "\n".join([PAGE.read_text().split(MARKER)[0] + MARKER + "\n", *map(_section, recorded())])


def write() -> None:
    from matplotlib.figure import Figure

    PAGE.write_text(page())
    results = recorded()
    figure = Figure(figsize=(10, 2.7 * len(results)), layout="constrained")
    for result, panels in zip(results, figure.subplots(len(results), 2, squeeze=False, sharey="row"), strict=True):
        groups = _groups(result)
        names = [f"{name} ({batches:,})" for name, batches in groups]
        colours = ["#2a7ab0" if name.startswith("gpukern") else "#c8743a" for name in names]
        for axes, key, summary, label, form in (
            (panels[0], "sqnr_db", mean, "SQNR on held-out inputs, dB (more is better)", "{:.1f}"),
            (panels[1], "peak_mib", max, "Peak memory, MiB (less is better)", "{:,.0f}"),
        ):
            bars = axes.barh(names, [summary([run[key] for run in runs]) for runs in groups.values()], color=colours)
            axes.bar_label(bars, fmt=form, padding=3, fontsize=8)
            axes.set_xlabel(label, fontsize=9)
            axes.tick_params(labelsize=8)
            axes.margins(x=0.12)
        panels[0].invert_yaxis()
        panels[0].set_title(f"{result['model']} (calibration inputs in brackets)", loc="left", fontsize=10)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    write()
