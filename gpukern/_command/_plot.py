"""The picture of `gpukern calibrate --plot`."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..calibration import Histogram, entropy_curve

MOST_ROWS = 12
_STYLES = {
    "max": ("#555555", "-"),
    "percentile": ("#d55e00", "--"),
    "mse": ("#009e73", "-."),
    "entropy": ("#8e44ad", ":"),
}


def require_drawable(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{path}: the name after --plot must end in .png, .svg or .pdf")
    try:
        importlib.import_module("matplotlib")
    except ImportError as error:
        raise ImportError(f'--plot needs the extra `plot`: pip install "gpukern[plot]" ({error})') from error


def draw(
    path: Path, labels: Sequence[str], rows: Sequence[dict[str, Any]], together: Histogram, bits: int, guard: float
) -> None:
    from matplotlib.figure import Figure

    def share_kept(i: int) -> float:
        peak = max(-rows[i]["min"], rows[i]["max"]) if rows[i]["count"] else 0
        return min(found["threshold"] for found in rows[i]["methods"].values()) / peak if peak else 1

    shown = sorted(sorted(range(len(rows)), key=share_kept)[:MOST_ROWS])
    figure = Figure(figsize=(10, 2.5 * len(shown) + 0.3), layout="constrained")
    if len(shown) < len(rows):
        figure.suptitle(f"The {len(shown)} of {len(rows):,} histograms whose range is cut most")
    all_counts, all_edges = together.counts, together.edges
    for i, (left, right) in zip(shown, figure.subplots(len(shown), 2, squeeze=False, sharex="row"), strict=True):
        left.set_title(labels[i], loc="left", fontsize=10, parse_math=False)
        left.set(xlabel="magnitude", ylabel="values")
        right.set(xlabel="threshold", ylabel="KL divergence")
        if not all_counts[i].any():
            left.text(0.5, 0.5, "no non-zero values", ha="center", transform=left.transAxes)
            continue
        used = np.flatnonzero(all_counts[i])[-1] + 1
        counts, edges = all_counts[i, :used], all_edges[i, : used + 1]
        # A bin narrower than a pixel would vanish, and the lone outliers with it.
        starts = np.arange(0, used, -(-used // 256))
        left.stairs(np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1]), fill=True, color="#8fb8d8")
        left.set(yscale="log", ylim=(0.5, None))
        _draw_divergence(right, all_counts[i], all_edges[i], used, 2**bits - 1, guard)
        for method, found in rows[i]["methods"].items():
            colour, dashes = _STYLES[method]
            left.axvline(found["threshold"], c=colour, ls=dashes, label=f"{method} {found['threshold']:.4g}")
            right.axvline(found["threshold"], c=colour, ls=dashes)
        left.legend(fontsize=8, loc="upper center")
    figure.savefig(path, dpi=100)


def _draw_divergence(axes: Any, counts: np.ndarray, edges: np.ndarray, used: Any, levels: int, guard: float) -> None:
    if levels > len(counts):
        axes.text(0.5, 0.5, "too few bins for this many bits", ha="center", transform=axes.transAxes)
        return
    # Mirrored about zero, as the entropy method searches it.
    thresholds, divergences = entropy_curve(
        np.append(counts[:0:-1], counts), np.append(-edges[:0:-1], edges[1:]), levels
    )
    drawn = (thresholds <= edges[used]) & (divergences > 0) & np.isfinite(divergences)
    if drawn.any():
        axes.semilogy(thresholds[drawn], divergences[drawn], c="#2a7ab0")
    if guard < 1:
        first_allowed = np.argmax(counts.sum() - counts.cumsum() <= guard * counts.sum())
        axes.axvspan(0, edges[first_allowed + 1], color="#eeeeee", label=f"clips more than {guard:g}")
        axes.legend(fontsize=8, loc="upper center")
