"""The nodes that stay in float however well they measure, since other inputs than the calibration's would ruin them."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ._activations import Statistics
from ._graph import array_of, is_constant
from ._nodes import PRODUCTS, Site

# Hugging Face's masks hold the type's least number, and older exports -1e9. No grid holds that and a score too.
_MASK_VALUE = {np.dtype(np.float16): -6e4, np.dtype(np.float32): -1e9}
# The first BERT's. A tensor may hold this by chance, but a Mul or a Where that puts it there makes a mask.
_MILDEST_MASK = -1e4
# What lies between the making of a mask and its softmax.
_KEEP_A_MASK = {"Add", "Sum", "Sub", "Mul", "Div", "Min", "Where", "Cast", "Identity", "Expand", "Tile", "Trilu"}
_KEEP_A_MASK |= {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice", "Gather", "Concat"}


def by_structure(sites: Sequence[Site]) -> list[str]:
    """The nodes that read sizes, positions or a mask. Data of one shape, or with no padding, would hide the harm."""
    graph = sites[0].node.graph
    assert graph is not None
    sizes = _sizes(graph)
    exact = sizes | _masks(graph)
    weighted = [site for site in sites if site.weight]
    on_positions = [site for site in weighted if _may_multiply_positions(site, sizes)]
    unfit = on_positions if len(on_positions) < len(weighted) else []
    unfit += [s for s in sites if s.weight is None and not exact.isdisjoint((*s.operands.values(), *s.outputs))]
    return [site.name for site in unfit]


def _may_multiply_positions(site: Site, sizes: set[ir.Value]) -> bool:
    """As a rotary embedding does. Its product has one term, and the positions may be counted in the graph or fed."""
    assert site.weight is not None
    if site.node.op_type not in PRODUCTS or site.required:
        return False
    return site.weight.terms == 1 or not sizes.isdisjoint(site.operands.values())


def _sizes(graph: ir.Graph) -> set[ir.Value]:
    """The tensors that are computed from shapes and constants alone."""
    found = set[ir.Value]()
    for node in graph:
        inputs = [x for x in node.inputs if x is not None]
        from_sizes = not found.isdisjoint(inputs) and all(x in found or is_constant(x) for x in inputs)
        # The bodies of these read more than the node's inputs.
        if node.op_type in ("Shape", "Size") or (from_sizes and node.op_type not in ("If", "Loop")):
            found.update(node.outputs)
    return found


def _masks(graph: ir.Graph) -> set[ir.Value]:
    """The attention masks that the graph makes, and the scores that they are added to."""
    found = set[ir.Value]()
    for node in graph:
        makes_one = node.op_type in ("Mul", "Where") and any(map(_is_a_masks_value, node.inputs))
        if makes_one or (node.op_type in _KEEP_A_MASK and not found.isdisjoint(node.inputs)):
            found.update(node.outputs)
    return found


def _is_a_masks_value(x: ir.Value | None) -> bool:
    if not is_constant(x):
        return False
    array = array_of(x)
    return array.size == 1 and array.dtype.kind == "f" and array.item() <= _MILDEST_MASK


def reads_a_mask(site: Site, statistics: Statistics) -> bool:
    """For masks that are stored or fed."""
    for x in site.operands.values():
        if is_constant(x):
            array = array_of(x)
            if not (np.isfinite(array).all() and array.min() > _MASK_VALUE[array.dtype]):
                return True
    names = site.activations
    return any(statistics.histograms[name].min <= _MASK_VALUE[statistics.dtypes[name]] for name in names)


def without_a_range(statistics: Statistics) -> list[str]:
    """The tensors that held only zeros, as a recurrent model's first state does, or no values at all."""
    return [name for name, histogram in statistics.histograms.items() if histogram.min >= 0 >= histogram.max]
