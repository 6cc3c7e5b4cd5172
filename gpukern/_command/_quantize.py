"""`gpukern quantize`."""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._core import arguments
from .._core.files import file_to_write, reading, require_distinct
from ..onnx._api import opened
from ..onnx._plot import require_drawable
from ..onnx._recipe import MAX_FLOAT, METHODS, TARGET_DB, Recipe
from ._arrays import Stored, add_dtype_argument, find, groups_in
from ._calibrate import add_search_arguments
from ._pool import Pool
from ._terminal import Progress, progress_over


def _comma_separated(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "An .npz or .safetensors file holds an array for each input. A model with one also takes .npy."
    add = parser.add_argument
    files: dict[str, Any] = {"nargs": "+", "action": "extend", "type": Path, "metavar": "PATH"}
    add("model", type=Path, metavar="MODEL.onnx")
    add("--data", required=True, **files, help="typical inputs: .npy, .npz or .safetensors files, or folders of them")
    add("-o", "--output", required=True, type=Path, metavar="OUT.onnx", help="the int8 model to write")
    add("--method", choices=METHODS, default="auto", help="how to clip (default: auto, a search for each node)")
    add_search_arguments(parser)
    switch = argparse.BooleanOptionalAction
    add("--smooth", action=switch, default=True, help="let the search move outliers into the weights (default: yes)")
    add("--target-db", type=float, default=TARGET_DB, metavar="DB", help="the SQNR to aim at (default: %(default)g)")
    add(
        "--max-float",
        type=float,
        default=MAX_FLOAT,
        metavar="SHARE",
        help="the share of the multiply-adds that may be left in float to reach it (default: %(default)g)",
    )
    add("--symmetric", action="store_true", help="int8 activations with zero point 0, as TensorRT needs")
    add("--embeddings", action="store_true", help="store the tables of Gather nodes in int8 too")
    add("--providers", nargs="+", action="extend", metavar="NAME", help="ONNX Runtime's providers, for calibration")
    add("--op-types", nargs="+", action="extend", metavar="OP", help="quantize every node of these operators")
    add("--exclude", nargs="+", action="extend", default=[], metavar="NODE", help="nodes to leave in float, or globs")
    add("--compare-on", **files, help="other inputs for the report (default: some of --data)")
    add("--batch-size", type=int, metavar="N", help="rows of axis 0 to run at once; 0 runs each file whole")
    add("--plot", type=Path, metavar="OUT.png", help="draw the most sensitive nodes (.png, .svg or .pdf)")
    add_dtype_argument(parser)
    add("--json", action="store_true", dest="as_json", help="print the report as JSON, with each tensor's range")


def quantize(
    model: Path,
    data: list[Path],
    output: Path,
    op_types: list[str] | None,
    compare_on: list[Path] | None,
    batch_size: int | None,
    providers: list[str] | None,
    plot: Path | None,
    dtype: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Write an ONNX model in int8, and compare its outputs with the float model's."""
    if batch_size is not None:
        arguments.integer("--batch-size", batch_size)
    held_out = find(compare_on or [])
    files = find(data, held_out)
    op_types = None if op_types is None else _comma_separated(",".join(op_types))
    providers = None if providers is None else _comma_separated(",".join(providers))
    recipe = Recipe(op_types=op_types, providers=providers, **options)
    with opened(model) as source, progress_over([*files, *held_out]) as progress:
        from ..onnx._feeder import Feeder
        from ..onnx._quantize import write_int8

        if plot:
            _require_plottable(plot, output, [*source.files, *files, *held_out])
        feeder = Feeder(source, batch_size, lambda name, share: progress.advance(Path(name), share))
        # The last file's fault should not wait for the model to run on all the others.
        progress.say("checking the data")
        unnamed = Pool("give only the model's inputs, preprocessed as for inference")
        for path in (*files, *held_out):
            for group in groups_in(path, dtype=dtype):
                feeder.check(str(path), group)
                if len(group) == 1 and group.keys().isdisjoint(source.inputs):
                    with reading(path):
                        unnamed.add(path, *group.values())
        compared_on = _batches(held_out, dtype, progress) if held_out else None
        batches = _batches(files, dtype, progress)
        report = write_int8(source, feeder, batches, output, recipe, compared_on, [*files, *held_out])
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    for message in report.warnings:
        print(f"gpukern: warning: {message}", file=sys.stderr)
    if plot:
        report.plot(plot)
    return 0


def _require_plottable(plot: Path, output: Path, inputs: Sequence[Path]) -> None:
    require_drawable(plot)
    require_distinct(plot, inputs)
    target = file_to_write(plot)
    if target == output.resolve():
        raise ValueError(f"{plot}: the plot and the model need different names")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"{plot}: the folder {target.parent} cannot be written")


def _batches(files: Sequence[Path], dtype: str | None, progress: Progress) -> Iterator[tuple[str, dict[str, Stored]]]:
    for path in files:
        for group in groups_in(path, dtype=dtype):
            yield str(path), group
    progress.say("searching, and comparing the int8 model")
