"""A chart of speed-ups."""

from pathlib import Path


def times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2f}x"


def draw_speed_ups(path: Path, ratios: dict[str, float], title: str) -> None:
    """A bar for each, from 1 on a logarithmic axis."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 0.2 * len(ratios) + 1.2), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if ratio >= 1 else "#c8743a" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, list(map(times, ratios.values())), padding=3, fontsize=8)
    # With room for the labels.
    limits = min(1, *ratios.values()) / 4, max(1, *ratios.values()) * 4
    axes.set(xscale="log", xlim=limits, ylim=(len(ratios) - 0.4, -0.6), xlabel="Speed-up over the fastest peer")
    axes.set_title(title, fontsize=10)
    axes.tick_params(labelsize=8)
    figure.savefig(path, dpi=100)
