"""Runs as Markdown tables, with one figure to a column."""

import itertools
from collections.abc import Iterable, Sequence

from gpukern._command._bench import speed_ups
from gpukern._command._bench_chart import times
from gpukern._command._machine import is_hardware, label

from .records import Run, hardware, kind

TENSOR_TARGET = 1.5
TITLES = {
    "rows": "the `{backend}` backend",
    "short": "the `{backend}` backend, by `gpukern bench`",
    "host": "the host's time for a small call",
}
MET, MISSED, NOT_MEASURED = "met", "**missed**", "not measured"
# Marks a time that is not from a graph's replay, and so counts the host's part too.
NO_GRAPH = " (no graph)"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns that are empty throughout are left out."""
    lines = [header, ["---"] * len(header), *rows]
    kept = [any(column[2:]) for column in zip(*lines, strict=True)]
    return "".join(f"| {' | '.join(itertools.compress(cells, kept))} |\n" for cells in lines) if any(kept) else ""


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def library(peer: str) -> str:
    """A peer's name starts with its library's."""
    return peer.split()[0].rstrip(",") + " compiled" * ("compiled" in peer)


def fastest_peer(row: Run) -> str:
    return min(row["peers"], key=row["peers"].get, default="")


def speed_up(row: Run, over: str = "fastest") -> float | None:
    eager = [name for name in row["peers"] if library(name) == "PyTorch"]
    names = {"fastest": row["peers"], "eager PyTorch": eager}.get(over, [over])
    return min((row["peers"][name] / row["ms"] for name in names if name in row["peers"]), default=None)


def _target_cells(run: Run, row: Run, kind: str, target: float) -> list[str]:
    """The target, and the verdict."""
    if kind == "ms":
        return [f"{target:g} ms", _verdict(target / row["ms"])]
    if kind == "copy":
        return [f"{target:.0%} of copy", _verdict(_copy_share(run, row) / target)]
    goal = f"{target:.3g}x {kind}"
    ratio = run["rows"][kind]["ms"] / row["ms"] if kind in run["rows"] else speed_up(row, kind)
    if ratio is None:
        return [goal, NOT_MEASURED]
    # A peer that was not measured might be the fastest. It could not turn a miss into a success.
    if kind == "fastest" and ratio >= target and row["not_measured"]:
        return [goal, f"{MET}, of the peers measured"]
    return [goal, _verdict(ratio / target)]


def _verdict(reached: float) -> str:
    return MET if reached >= 1 else f"{MISSED}: {1 / reached - 1:.1%} too long"


def _targets(run: Run, row: Run) -> list[list[str]]:
    return [_target_cells(run, row, *target) for target in row["targets"].items()]


def _copy_share(run: Run, row: Run) -> float:
    return float(row["bytes"] / row["ms"] / run["copy_bytes_per_ms"])


def _speeds(run: Run) -> str:
    header = ["Work", "Device, ms" if run["backend"] == "cuda" else "ms", "Host, us", "Checked, ms", "Of copy"]
    header += ["Extra MiB", "Fastest peer", "Speed-up", "Target", "Verdict"]
    lines = []
    for name in run["order"]:
        if (row := run["rows"].get(name)) is None:
            lines.append([name, NOT_MEASURED, *[""] * (len(header) - 2)])
            continue
        share = f"{_copy_share(run, row):.0%}" if row["bytes"] and "copy_bytes_per_ms" in run else ""
        cells = [name, figure(row["ms"]) + NO_GRAPH * ("uncaptured" in row), figure(row.get("host_us"))]
        peer, memory = fastest_peer(row), f"{row['extra_mib']:.1f}"
        if peer in row.get("peers_extra_mib", ()):
            memory += f" (peer: {row['peers_extra_mib'][peer]:.1f})"
        cells += [figure(row["checked_ms"]), share, memory]
        cells += [peer + NO_GRAPH * (peer in row.get("peers_uncaptured", ())), times(speed_up(row))]
        # Each further target has a line of its own.
        for target in _targets(run, row) or [["", ""]]:
            lines.append(cells + target)
            cells = [""] * len(cells)
    return table(header, lines)


def overview(runs: Sequence[Run]) -> str:
    """How many rows and targets each run has."""
    lines = []
    for run in runs:
        verdicts = [verdict for row in run["rows"].values() for _, verdict in _targets(run, row)]
        counts = [sum(verdict.startswith(word) for verdict in verdicts) for word in (MET, MISSED, NOT_MEASURED)]
        measured = f"{len(run['rows'])} of {len(run['order'])}"
        lines.append([hardware(run), f"`{run['backend']}`", measured, *map(str, counts)])
    return table(["Machine", "Backend", "Rows measured", "Their targets: met", "Missed", "Not measured"], lines)


def _tenfold(run: Run) -> str:
    rows = ((name, row, row["tenfold"]) for name, row in run["rows"].items() if "tenfold" in row)
    lines = ([name, f"{large['ms'] / row['ms']:.1f}x", f"{large['extra_mib']:.1f}"] for name, row, large in rows)
    return table(["Ten times the work of", "Time", "Extra MiB"], lines)


def _tiny_calls(run: Run) -> str:
    header = ["Tiny call", "Array, us", "Tensor, us", "Tensor over array", f"Target: {TENSOR_TARGET}x"]
    lines = []
    for name, us in run.get("host_us", {}).items():
        ratio = us["tensor"] / us["array"]
        lines.append([name, figure(us["array"]), figure(us["tensor"]), times(ratio), _verdict(TENSOR_TARGET / ratio)])
    return table(header, lines)


def _host_times(run: Run) -> str:
    lines = []
    for name, row in run["rows"].items():
        target = row["targets"].get("time")
        lines.append([name, figure(row["us"]), times(row["time"])])
        lines[-1] += [f"{target:g}x", _verdict(target / row["time"])] if target else ["", ""]
    lines += [[name, NOT_MEASURED, "", "", ""] for name in run["not_measured"]]
    unit = f"CuPy's `x + x` on 64 values took {figure(run['x_plus_x_us'])} us.\n\n"
    return unit + table(["Call", "Host, us", "Over `x + x`", "Target", "Verdict"], lines)


def _peers(run: Run) -> str:
    rows = {name: row for name, row in run["rows"].items() if row["peers"] or row["not_measured"]}
    libraries = sorted({library(peer) for row in rows.values() for peer in (*row["peers"], *row["not_measured"])})

    def cell(row: Run, wanted: str) -> str:
        best = min((peer for peer in row["peers"] if library(peer) == wanted), key=row["peers"].get, default=None)
        if best is None:
            return NOT_MEASURED * (wanted in map(library, row["not_measured"]))
        return figure(row["peers"][best]) + NO_GRAPH * (best in row.get("peers_uncaptured", ()))

    lines = ([name, *(cell(row, wanted) for wanted in libraries)] for name, row in rows.items())
    return table(["Work", *libraries], lines)


def _short(run: Run) -> str:
    header = ["Family", f"Work, on up to 2^{run['size']} values", "ms", "Of copy", "Fastest eager peer", "Speed-up"]
    lines, ratios = [], speed_ups(run)
    for name, row in run["rows"].items():
        lines.append([row["family"], name, figure(row["ms"]), f"{row['of_copy']:.0%}" if "of_copy" in row else ""])
        lines[-1] += [fastest_peer(row), times(ratios[name])] if name in ratios else ["", ""]
    return table(header, lines)


def progress(run: Run, name: str) -> str:
    """What is known of a row so far, on one line."""
    if name in run["failed"]:
        return f"{name}: FAILED with {run['failed'][name]}"
    row = run["rows"][name]
    parts = [f"{name}: {figure(row['ms'])} ms{NO_GRAPH * ('uncaptured' in row)}"]
    if "host_us" in row:
        parts.append(f"host {figure(row['host_us'])} us")
    if row["bytes"] and "copy_bytes_per_ms" in run:
        parts.append(f"{_copy_share(run, row):.0%} of copy")
    if row["peers"]:
        parts.append(f"{times(speed_up(row))} {fastest_peer(row)}")
    return ", ".join(parts)


def tally(run: Run) -> str:
    return f"{len(run['rows'])} rows measured, {len(run['failed'])} failed"


def _clocks(run: Run) -> str:
    readings = [row["clocks"] for row in run["rows"].values() if row.get("clocks")]
    speeds = {
        field: [r[field] for r in readings if r[field] != "unknown"] for field in ("sm_clock_mhz", "memory_clock_mhz")
    }
    if not all(speeds.values()):
        return ""
    cores, memory = (f"{min(mhz):,} to {max(mhz):,}" if len(set(mhz)) > 1 else f"{mhz[0]:,}" for mhz in speeds.values())
    return f"Under load the multiprocessors ran at {cores} MHz, and the memory at {memory} MHz.\n"


def _about(run: Run) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    of_rows = (row.get("commit", run.get("commit")) for row in run["rows"].values())
    commits = " and ".join(dict.fromkeys(filter(None, of_rows)))
    text = f"Measured on {run['date']}{f' at commit {commits}' * bool(commits)}, with {versions}.\n"
    if run["backend"] == "cuda" and "copy_bytes_per_ms" in run:
        text += f"A device-to-device copy moved {run['copy_bytes_per_ms'] / 1e9:.2f} TB/s. The host is {run['cpu']}.\n"
    text += _clocks(run)
    if run.get("divisor", 1) != 1:
        text += f"**This is a trial on 1/{run['divisor']:,} of each row's work.**\n"
    return text


def chart_name(run: Run) -> str:
    return f"benchmarks-{run['backend']}.png"


def sections(runs: Sequence[Run], charts: bool = False) -> str:
    """One for each run, and one for the peers that the runs on one machine share."""
    parts, peers = [], dict[str, str]()
    for run in runs:
        where = hardware(run) if is_hardware(run) else label(run)
        parts += [f"## {where}: {TITLES[kind(run)].format(**run)}\n", _about(run)]
        if kind(run) == "rows":
            if charts and any(map(speed_up, run["rows"].values())):
                parts.append(f"![Speed-up of each row over its fastest peer]({chart_name(run)})\n")
            parts += [_speeds(run), _tenfold(run), _tiny_calls(run)]
            peers.setdefault(where, _peers(run))
        else:
            parts.append({"short": _short, "host": _host_times}[kind(run)](run))
        failed = run.get("failed", {})
        parts += [f"Not measured in full: {name} failed with `{error}`.\n" for name, error in failed.items()]
    for where, text in peers.items():
        parts += [f"## {where}: each library's best form, in ms\n", text] if text else []
    return "\n".join(filter(None, parts))
