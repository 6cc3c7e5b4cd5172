"""`gpukern calibrate`."""

import argparse
import collections
import contextlib
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core import arguments
from .._core.files import reading, require_distinct, staged
from ..backends import backend, use_backend
from ..calibration import Histogram
from ..calibration._search import METHODS
from . import _plot
from ._arrays import Stored, add_dtype_argument, find, groups_in
from ._pool import Pool
from ._terminal import progress_over, table

PIECE_VALUES = 2**22


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The files are batches: all .npy files make one tensor, and so does each name in the others."
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="an .npy, .npz or .safetensors file, or a folder of them")
    add("--method", action="append", dest="methods", choices=METHODS, help="may be repeated (default: all)")
    add_search_arguments(parser)
    add("--bits", type=int, default=8, help="the width of the signed codes (default: 8)")
    add("--bins", type=int, default=4096, help="a power of two (default: 4096)")
    add("--axis", type=int, help="calibrate each channel along this axis")
    add("--per-file", action="store_true", help="treat the files as different tensors")
    add("--only", action="append", metavar="NAME", help="the named arrays to read; * is a wildcard")
    add_dtype_argument(parser)
    add("--skip-nonfinite", action="store_true", help="count NaN and inf apart instead of stopping")
    add("--json", action="store_true", dest="as_json", help="print JSON instead of a table")
    add("--plot", type=Path, metavar="PICTURE", help="draw histograms and divergence curves in a .png, .svg or .pdf")


def add_search_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--percentile", type=float, default=99.999, help="what the percentile method keeps (default: 99.999)")
    add("--max-clipped", type=float, default=1e-5, help="the share that the entropy method may clip (default: 1e-5)")


def calibrate(
    paths: list[Path],
    methods: list[str] | None,
    bins: int,
    axis: int | None,
    per_file: bool,
    only: list[str] | None,
    dtype: str | None,
    skip_nonfinite: bool,
    as_json: bool,
    plot: Path | None,
    **search: Any,
) -> int:
    """Print clipping thresholds, scales and the share clipped for saved arrays."""
    settings: dict[str, Any] = {"axis": axis, "bins": bins, "nonfinite": "skip" if skip_nonfinite else "raise"}
    methods = list(dict.fromkeys(methods or METHODS))
    # A bad option must not cost a pass over the data.
    for method in methods:
        Histogram(**settings)._search(method, **search)
    files = find(paths)
    if plot:
        require_distinct(plot, files)
        _plot.require_drawable(plot)
    with staged(plot) if plot else contextlib.nullcontext() as draft, use_backend(backend()):
        histograms, left_out = _histograms(files, settings, per_file, only, dtype)
        together = Histogram.stack(histograms.values())
        channels = [
            (name, None if axis is None else channel)
            for name, histogram in histograms.items()
            for channel in range(np.size(histogram.count))
        ]
        rows = _rows(channels, together, methods, search)
        if draft:
            _plot.draw(draft, [_label(row) for row in rows], rows, together, search["bits"], search["max_clipped"])
    if as_json:
        print(json.dumps(search | {"tensors": rows, "left_out": left_out}, indent=2))
    else:
        print(_table(rows, skip_nonfinite))
        if left_out:
            print(f"Left out, as they hold no numbers: {', '.join(map(repr, left_out))}.")
    return 0


def _tensor_name(path: Path, key: str, per_file: bool, file_count: int) -> str:
    """Arrays that get one name are counted together. `key` is "" for the one array of an .npy file."""
    if per_file:
        return f"{path}:{key}" if key else str(path)
    if key:
        return key
    return path.name if file_count == 1 else "*.npy"


def _histograms(
    files: Sequence[Path], settings: dict[str, Any], per_file: bool, only: list[str] | None, dtype: str | None
) -> tuple[dict[str, Histogram], list[str]]:
    """Each tensor's histogram, and the names of the arrays that were left out."""
    histograms: dict[str, Histogram] = {}
    advice = "name the files of one tensor, or keep them apart with --per-file"
    pools = collections.defaultdict[str, Pool](lambda: Pool(advice))
    left_out = set[str]()
    with progress_over(files) as progress:
        for path in files:
            for group in groups_in(path, only, dtype):
                if "gpukern_histogram" in group:
                    raise ValueError(f"{path}: this is a saved Histogram, not data; read it with Histogram.load")
                described = {key for key, array in group.items() if _is_description(array) and key not in (only or ())}
                # A file with nothing else is refused below.
                if len(described) < len(group):
                    left_out |= described
                    group = {key: array for key, array in group.items() if key not in described}
                total = sum(array.size for array in group.values())
                for key, array in group.items():
                    name = _tensor_name(path, key, per_file, len(files))
                    with reading(f"{path}: array {key!r}" if key else path):
                        histogram = histograms.setdefault(name, Histogram(**settings))
                        _require_numbers(array)
                        axis = _channel_axis(histogram, array, settings["axis"])
                        pools[name].add(path, array)
                        for count in _count(histogram, array, axis, settings["nonfinite"]):
                            progress.advance(path, count / total)
    histograms = {name: h for name, h in histograms.items() if np.any(h.count + h.skipped)}
    if not histograms:
        cause = f"no array named {' or '.join(only)} has values" if only else "there are no values to calibrate on"
        raise ValueError(f"{files[0]}{f' and {len(files) - 1} more' if files[1:] else ''}: {cause}")
    return histograms, sorted(left_out)


def _is_description(array: Stored) -> bool:
    """Text, dates, records and objects, such as the names of the files that the data came from."""
    return array.dtype.kind in "USMmO" or array.dtype.names is not None


def _require_numbers(array: Stored) -> None:
    if array.fault:
        raise ValueError(array.fault)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise ValueError(f"it must hold real numbers of at most 64 bits, got {array.dtype}; --only chooses arrays")


def _channel_axis(histogram: Histogram, array: Stored, axis: int | None) -> int | None:
    axis = None if axis is None else arguments.axis_of("--axis", axis, array.shape)
    if axis is not None and np.size(histogram.count) not in (0, array.shape[axis]):
        raise ValueError(
            f"its shape is {array.shape}, but earlier files have {len(histogram.count)} channels along axis {axis}"
        )
    return axis


def _count(histogram: Histogram, array: Stored, axis: int | None, nonfinite: str) -> Iterator[int]:
    """Adds the array to the histogram, and yields the size of each piece."""
    for index in _pieces(array, axis):
        piece = array[index]
        if nonfinite == "raise" and not (finite := np.isfinite(piece)).all():
            first = np.unravel_index(finite.argmin(), piece.shape)
            position = np.ravel_multi_index([i + cut.start for i, cut in zip(first, index, strict=True)], array.shape)
            where = arguments.place(int(position), array.shape)
            raise ValueError(f"it holds {piece[first]}{where}; --skip-nonfinite counts such values apart")
        histogram.update(piece, check=False)
        yield piece.size


def _pieces(array: Stored, axis: int | None) -> Iterator[tuple[slice, ...]]:
    """Cuts the axes that are outermost on disk until a piece is small. Each piece has every channel."""
    if not array.size:
        return
    steps = list(array.shape)
    for cut in range(len(steps))[:: -1 if array.fortran_order else 1]:
        if cut != axis:
            steps[cut] = min(steps[cut], max(1, PIECE_VALUES * steps[cut] // math.prod(steps)))
    cuts = [[slice(i, i + step) for i in range(0, n, step)] for n, step in zip(array.shape, steps, strict=True)]
    yield from itertools.product(*cuts)


def _rows(
    channels: list[tuple[str, int | None]], together: Histogram, methods: list[str], search: dict[str, Any]
) -> list[dict[str, Any]]:
    facts = {key: getattr(together, key).tolist() for key in ("count", "zeros", "skipped", "min", "max")}
    rows: list[dict[str, Any]] = []
    for i, (name, channel) in enumerate(channels):
        rows.append({"name": name, "channel": channel} | {key: values[i] for key, values in facts.items()})
        rows[i] |= {"methods": {}} if facts["count"][i] else {"min": None, "max": None, "methods": {}}
    for method in methods:
        # A tensor whose values were all skipped shows a count of 0, and JSON has no NaN.
        thresholds = np.where(together.count > 0, together.threshold(method, **search, check=False), 0)
        for row, threshold, share in zip(rows, thresholds, together._clipped(thresholds), strict=True):
            if math.isnan(threshold):
                cause = f"{max(-row['min'], row['max']):g} is too far above the rest to find a threshold by {method}"
                advice = "if it is a mask or a fill value, save it as inf and use --skip-nonfinite"
                raise ValueError(f"{_label(row)}: {cause}; {advice}, or else choose another --method")
            # Any scale serves a tensor of zeros, but 0 would be divided by.
            scale = float(threshold) / (2 ** (search["bits"] - 1) - 1) or 1.0
            row["methods"][method] = {"threshold": float(threshold), "scale": scale, "clipped": float(share)}
    return rows


def _label(row: dict[str, Any]) -> str:
    name = row["name"] if row["name"].isprintable() else repr(row["name"])
    return name if row["channel"] is None else f"{name}[{row['channel']}]"


def _table(rows: list[dict[str, Any]], with_skipped: bool) -> str:
    counts = {"values": "count"} | ({"skipped": "skipped"} if with_skipped else {})
    lines = [["tensor", *counts, "min", "max", "method", "threshold", "scale", "clipped"]]
    for row in rows:
        facts = [_label(row), *(f"{row[key]:,}" for key in counts.values())]
        facts += ["-" if row[key] is None else f"{row[key]:.5g}" for key in ("min", "max")]
        for method, found in row["methods"].items():
            numbers = [f"{found['threshold']:.5g}", f"{found['scale']:.5g}", f"{100 * found['clipped']:.2g}%"]
            lines.append([*facts, method, *numbers])
            facts = [""] * len(facts)
    return table(lines, text_columns=(0, lines[0].index("method")))
