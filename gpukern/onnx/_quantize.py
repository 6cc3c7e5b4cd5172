"""From a float model and its data to the int8 file and its report."""

import collections
import itertools
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from .._core.files import PathName, reading, require_distinct, staged
from . import _nodes
from ._activations import Probe
from ._calibration import calibrated
from ._comparison import ADVICE, POOR_SQNR_DB, Comparison, compare
from ._feeder import Feeder
from ._graph import is_constant, name_of
from ._inputs import Feed, NamedBatches, NamedFeeds
from ._logits import logit_outputs
from ._model import EXTERNAL_BYTES, Model, prepared
from ._plan import NodePlan
from ._recipe import Recipe
from ._report import NodeChoice, Report, TensorRange
from ._search import decibels
from ._speed import WEIGHTED_KERNELS
from ._writer import with_qdq

# Protobuf holds 2 GiB. Above this the weights get a file of their own.
MOST_BYTES_IN_ONE_FILE = 2**31 - 2**24
# With fewer multiply-adds in a batch, the time is that of calling ONNX Runtime.
_LEAST_WORK_TO_TIME = 1e6


def write_int8(
    original: Model,
    feeder: Feeder,
    batches: NamedBatches,
    output: PathName,
    recipe: Recipe,
    held_out: NamedBatches | None,
    data_files: Sequence[Path] = (),
    progress: bool = True,
) -> Report:
    # A bad option or a bad output must not cost a pass over the data.
    require_distinct(output, [*original.files, *data_files])
    with staged(output) as draft:
        model = prepared(original)
        graph = model.editable().graph
        sites, notes = _sites(model, graph, recipe)
        logits = logit_outputs(graph)
        compared_on = None if held_out is None else _with_first_checked(feeder.feeds(held_out, "compare"))
        calibration = calibrated(model, sites, feeder, batches, recipe, logits, progress)
        planner, outcome, is_held_out, sample, work, gaps = calibration
        node_plans = planner.node_plans(outcome.settings)
        weights = _save(with_qdq(model.editable(), planner, node_plans), draft)
        original.restore_maps(draft)
        comparison = compare(original, draft, compared_on or sample.batches, logits, work >= _LEAST_WORK_TO_TIME)
        size = sum(path.stat().st_size for path in draft.parent.iterdir())
        if weights:
            destination = Path(output).resolve().with_name(weights.name)
            require_distinct(destination, [*original.files, *data_files])
            shutil.copymode(draft, weights)
            weights.replace(destination)

    search_db = decibels(outcome.error) if is_held_out else None
    if search_db is not None and search_db < POOR_SQNR_DB and held_out is None and not comparison.warnings:
        notes.append(f"the SQNR was only {search_db:.1f} dB on batches that had not set the ranges; {ADVICE}")
    nodes = {}
    for name, error in sorted(outcome.node_errors.items(), key=lambda item: -item[1]):
        setting = outcome.settings.get(name)
        nodes[name] = NodeChoice(decibels(error), *(setting or (None, None, None)))
    return Report(
        path=str(output),
        size_bytes=size,
        method=recipe.method,
        quantized=dict(collections.Counter(node_plan.site.node.op_type for node_plan in node_plans.values())),
        batches=sample.seen,
        compared=comparison.batches,
        tensors=_ranges(node_plans),
        outputs=comparison.outputs,
        warnings=(*comparison.warnings, *notes, *gaps, *_slow_nodes(node_plans, comparison)),
        logits=comparison.logits,
        integer_kernels=comparison.kernels,
        float_size_bytes=original.size_bytes,
        speed=comparison.speed,
        nodes=nodes,
        left_in_float=tuple(outcome.left_in_float),
        search_sqnr_db=search_db,
        notes=tuple(feeder.notes),
    )


def _with_first_checked(feeds: Iterator[tuple[str, Feed]]) -> NamedFeeds:
    """Wrong names or shapes should not wait for the end of the search."""
    return itertools.chain([next(feeds)], feeds)


def _sites(model: Model, graph: ir.Graph, recipe: Recipe) -> tuple[list[_nodes.Site], list[str]]:
    """The nodes that may be quantized, and warnings of those that are out of reach."""
    with reading(model.name):
        excluded = _nodes.excluded(graph, recipe.op_types, recipe.exclude)
    tensors = [name_of(x) for x in (*graph.inputs, *(x for node in graph for x in node.outputs)) if not is_constant(x)]
    floats = {name for name, dtype in Probe(model, tensors).dtypes.items() if dtype != np.float64}
    with reading(model.name):
        sites = _nodes.choose(graph, floats, recipe.op_types, excluded, recipe.embeddings)
    hidden = _nodes.left_in_subgraphs(graph, recipe.op_types)
    notes = [f"{hidden} node(s) inside If, Loop or Scan bodies stay in float"] if hidden else []
    if not sites:
        kinds = "Conv, Gemm or weighted MatMul" if recipe.op_types is None else " or ".join(recipe.op_types)
        other = " other than those excluded" if excluded else ""
        reasons = [f"it has no float32 or float16 {kinds or 'chosen'} node to quantize{other}", *notes]
        raise ValueError(f"{model.name}: {'; '.join(reasons)}")
    return sites, notes


def _save(model: ir.Model, draft: Path) -> Path | None:
    """Returns the file of weights, if the model needs one."""
    tensors = [x.const_value for graph in model.graphs() for x in graph.initializers.values()]
    if sum(tensor.nbytes for tensor in tensors if tensor is not None) > MOST_BYTES_IN_ONE_FILE:
        weights = draft.with_name(f"{draft.name}.data")
        ir.save(model, draft, "protobuf", external_data=weights.name, size_threshold_bytes=EXTERNAL_BYTES)
        return weights
    ir.save(ir.external_data.load_to_model(model), draft, "protobuf")
    return None


def _ranges(node_plans: Mapping[str, NodePlan]) -> dict[str, TensorRange]:
    """A tensor that several nodes round in their own ways gets the widest of their ranges."""
    result: dict[str, TensorRange] = {}
    for node_plan in node_plans.values():
        inputs = [(name_of(node_plan.site.operands[index]), x) for index, x in node_plan.operands.items()]
        for name, x in (*inputs, *node_plan.outputs.items()):
            if x.span is not None:
                result[name] = max(result.get(name, x.span), x.span, key=lambda span: span.threshold)
    return result


def _slow_nodes(node_plans: Mapping[str, NodePlan], comparison: Comparison) -> list[str]:
    weighted = sum(node_plan.site.node.op_type in _nodes.DEFAULT_OP_TYPES for node_plan in node_plans.values())
    running = sum(count for kind, count in comparison.kernels.items() if kind in WEIGHTED_KERNELS)
    if comparison.speed is None or running >= weighted:
        return []
    return [
        f"ONNX Runtime on this CPU runs {weighted - running} of {weighted} int8 Conv, Gemm and MatMul nodes in float"
    ]
