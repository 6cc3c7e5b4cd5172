"""Which nodes to quantize, and which of their tensors."""

import dataclasses
import difflib
import fnmatch
from collections.abc import Collection, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from ._graph import array_of, is_constant, name_of, operand, readers_of, source_of

DEFAULT_OP_TYPES = ("Conv", "Gemm", "MatMul")
# Their outputs feed softmax, GELU and residual sums, which 8 bits serve badly, and their integer kernels can
# write float. Conv's cannot: with a float output it would run in float.
PRODUCTS = ("Gemm", "MatMul")
CONVOLUTIONS = ("Conv", "ConvTranspose")
CLAMPS = ("Relu", "Clip")
# Behind a Conv these stay in 8 bits, so that a convolutional network never goes back to float.
_FOLLOWERS = {"Relu": 1, "Clip": 1, "MaxPool": 1, "Add": 2}
# Their outputs take the scale of their input.
_KEEP_SCALE = {"MaxPool", "AveragePool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Resize", "Slice"}
_KEEP_SCALE |= {"Split", "Gather", "GatherElements", "TopK"}
# Their other inputs are parameters, such as bounds and variances, which must stay exact.
_ONE_OPERAND = {"Clip", "Resize", "Pad", "Dropout", "Pow"}
_ONE_OPERAND |= {f"{kind}Normalization" for kind in ("Batch", "Layer", "Instance", "Group", "RMS")}
# How many of a node's first inputs become 8 bits, where not all do.
_OPERAND_COUNTS = dict.fromkeys((*PRODUCTS, *CONVOLUTIONS), 2) | dict.fromkeys(_ONE_OPERAND, 1)
# The inputs that may be a node's weight, the likeliest first.
_WEIGHT_PLACES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(PRODUCTS, (1, 0)),
    **dict.fromkeys(CONVOLUTIONS, (1,)),
    "Gather": (0,),
}
_NEVER = {"Constant", "If", "Loop", "Scan", "SequenceMap", "Range", "Shape", "Size"}
_QUANTIZED = {"DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "MatMulNBits"}
# Shorter rows would cost more in scales than they save.
_SHORTEST_ROW = 4


@dataclasses.dataclass(frozen=True)
class Weight:
    """A constant input that is stored in int8."""

    index: int
    value: ir.Value
    shape: tuple[int, ...]
    # The axis with a scale for each index, or None for one scale.
    channel_axis: int | None

    @property
    def terms(self) -> int:
        """The length of the axis that a Gemm or MatMul sums over."""
        is_on_the_left = self.index == 0
        is_transposed = self.channel_axis == 0
        is_a_vector = len(self.shape) == 1
        return self.shape[-1 if is_on_the_left or is_transposed or is_a_vector else -2]


@dataclasses.dataclass
class Site:
    """A node that may be quantized, with the tensors that would become 8 bits."""

    node: ir.Node
    weight: Weight | None
    # The other inputs that become 8 bits, by index, and the outputs that do.
    operands: dict[int, ir.Value]
    outputs: list[ir.Value]
    keeps_scale: bool
    # A Relu or Clip that alone reads the output, which then needs only that node's range.
    clamp: ir.Node | None = None
    # It is in 8 bits exactly when its input is.
    follows: bool = False
    # For a Gather, the product that shares its table.
    tied_to: "Site | None" = None
    smoothable: bool = False
    # The search may not leave it in float.
    required: bool = False

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def is_lookup(self) -> bool:
        return self.node.op_type == "Gather" and self.weight is not None

    @property
    def ranged_outputs(self) -> list[ir.Value]:
        """The tensors whose values set the ranges of the outputs."""
        return self.outputs if self.clamp is None else [self.clamp.outputs[0]]

    @property
    def activations(self) -> list[str]:
        """The tensors to calibrate."""
        inputs = () if self.follows else self.operands.values()
        outputs = () if self.follows and self.keeps_scale else self.ranged_outputs
        return [name_of(x) for x in (*inputs, *outputs) if not is_constant(x)]


def excluded(graph: ir.Graph, op_types: Sequence[str] | None, exclude: Collection[str]) -> set[str]:
    """The names that `exclude` matches. Refuses options and models that make no sense."""
    present = {node.op_type for node in graph}
    if found := present & _QUANTIZED:
        raise ValueError(f"it is quantized already (it has {min(found)} nodes); start from the float model")
    for op_type in op_types or ():
        if op_type not in present and not onnx.defs.has(op_type):
            raise ValueError(f"op_types has {op_type!r}, which is no ONNX operator{_suggestion(op_type, present)}")
    names = {name_of(node) for node in graph}
    result = set[str]()
    for pattern in exclude:
        # A node's own name may hold brackets or a star.
        matches = {pattern} & names or {name for name in names if fnmatch.fnmatchcase(name, pattern)}
        if not matches:
            raise ValueError(f"exclude has {pattern!r}, which is no node of the model{_suggestion(pattern, names)}")
        result |= matches
    return result


def _suggestion(name: str, known: Collection[str]) -> str:
    return "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(name, known, 1))


def choose(
    graph: ir.Graph, floats: Collection[str], op_types: Sequence[str] | None, skipped: Collection[str], embeddings: bool
) -> list[Site]:
    """The sites, in the graph's order. `floats` names the float32 and float16 tensors that are not constants."""
    sites, in_8_bits = [], set[ir.Value]()
    for node in graph:
        if name_of(node) in skipped or node.op_type in _NEVER or is_constant(node.outputs[0]):
            continue
        leading = node.inputs[: _FOLLOWERS.get(node.op_type, 0)]
        behind_a_conv = op_types is None and bool(leading) and in_8_bits.issuperset(leading)
        named = node.op_type in (DEFAULT_OP_TYPES if op_types is None else op_types)
        if not (named or behind_a_conv or _may_look_up(node, embeddings)):
            continue
        site = _site(node, floats)
        # Attention's products have no weight to shrink, so they would cost accuracy and gain little.
        if site is None or (op_types is None and node.op_type == "MatMul" and site.weight is None):
            continue
        if site.weight and site.is_lookup and not named and site.weight.channel_axis is None:
            continue
        site.follows = (site.keeps_scale or node.op_type in CLAMPS) and node.inputs[0] in in_8_bits
        sites.append(site)
        in_8_bits.update(site.outputs)
    _link(sites, in_8_bits)
    return _with_lookups(sites, embeddings or "Gather" in (op_types or ()))


def _may_look_up(node: ir.Node, embeddings: bool) -> bool:
    """Without `embeddings`, only a table that other nodes read too is of interest."""
    table = node.inputs[0] if node.op_type == "Gather" else None
    return table is not None and is_constant(table) and (embeddings or len(readers_of(source_of(table))) > 1)


def _site(node: ir.Node, floats: Collection[str]) -> Site | None:
    def is_float(value: ir.Value | None) -> bool:
        return array_of(value).dtype in (np.float32, np.float16) if is_constant(value) else name_of(value) in floats

    op_type = node.op_type
    count = _OPERAND_COUNTS.get(op_type, len(node.inputs))
    operands = {index: x for index, x in enumerate(node.inputs[:count]) if x is not None and is_float(x)}
    if not operands or any(is_constant(x) and not array_of(x).size for x in operands.values()):
        return None
    weight = _weight(node, operands)
    if weight:
        if not np.isfinite(array_of(weight.value)).all():
            # A table of masks.
            if op_type == "Gather":
                return None
            raise ValueError(f"the weight of node {name_of(node)!r} holds NaN or inf; mend it, or exclude the node")
        del operands[weight.index]
    gives_float = op_type in PRODUCTS or (op_type == "Gather" and weight is not None)
    outputs = [] if gives_float else [value for value in node.outputs if is_float(value)]
    return Site(node, weight, operands, outputs, op_type in _KEEP_SCALE and weight is None)


def _weight(node: ir.Node, operands: dict[int, ir.Value]) -> Weight | None:
    places = _WEIGHT_PLACES.get(node.op_type, ())
    index = next((index for index in places if is_constant(operands.get(index))), None)
    if index is None:
        return None
    shape, axis = array_of(operands[index]).shape, None
    if node.op_type == "Gather":
        rows = node.attributes.get_int("axis", 0) % len(shape)
        axis = rows if array_of(operands[index]).size >= _SHORTEST_ROW * shape[rows] else None
    elif node.op_type in CONVOLUTIONS:
        axis = CONVOLUTIONS.index(node.op_type)
    elif index == 1 and len(shape) == 2:
        # ONNX Runtime's kernels take scales only for the columns of a matrix on the right.
        axis = 0 if node.attributes.get_int("transB", 0) else 1
    return Weight(index, operands[index], shape, axis)


def _link(sites: Sequence[Site], in_8_bits: Collection[ir.Value]) -> None:
    """Fills in what depends on a site's neighbours."""
    by_node = {site.node: site for site in sites}
    lookups = {site.name for site in sites if site.is_lookup}
    for site in sites:
        if len(site.outputs) == 1 and not (site.keeps_scale or site.follows or site.outputs[0].is_graph_output()):
            uses = list(site.outputs[0].uses())
            reader = by_node.get(uses[0].node) if len(uses) == 1 else None
            if reader and reader.follows and reader.node.op_type in CLAMPS:
                site.clamp, reader.keeps_scale = reader.node, True
        if site.node.op_type in PRODUCTS and site.weight and site.weight.channel_axis is not None:
            # Each smoothed reader of a shared weight would need a copy of its own.
            readers = [name for name, _ in readers_of(source_of(site.weight.value)) if name not in lookups]
            x = operand(site.node, 0)
            varies = not is_constant(x) and x not in in_8_bits
            site.smoothable = len(readers) == 1 and varies and not site.node.attributes.get_int("transA", 0)


def _with_lookups(sites: list[Site], wanted: bool) -> list[Site]:
    """Keeps the Gathers whose tables are to be stored in int8."""
    others = [site for site in sites if not site.is_lookup]
    lookups = [(site, site.weight) for site in sites if site.is_lookup and site.weight]
    products = {source_of(s.weight.value): s for s in others if s.weight and s.node.op_type in PRODUCTS}
    # If tables are the only weights, keeping them in float would leave nothing to shrink.
    tables = {source_of(table.value) for _, table in lookups}
    only_tables = all(site.weight and source_of(site.weight.value) in tables for site in others)
    quantized = {(site.name, site.weight.index) for site in sites if site.weight}
    for site, table in lookups:
        product = products.get(source_of(table.value))
        if (wanted or (product and only_tables)) and quantized.issuperset(readers_of(source_of(table.value))):
            site.required = True
            site.tied_to = product if product and _has_the_same_rows(product, table) else None
            # A reader in float would bring the float table back.
            for other in others:
                other.required |= bool(other.weight and source_of(other.weight.value) is source_of(table.value))
    return [site for site in sites if site.required or not site.is_lookup]


def _has_the_same_rows(product: Site, table: Weight) -> bool:
    weight = product.weight
    if weight is None or weight.channel_axis is None or table.channel_axis != 0:
        return False
    rows = array_of(weight.value).swapaxes(0, weight.channel_axis)
    return rows.shape == table.shape and bool((rows == array_of(table.value)).all())


def left_in_subgraphs(graph: ir.Graph, op_types: Sequence[str] | None) -> int:
    wanted = DEFAULT_OP_TYPES if op_types is None else op_types
    return sum(node.op_type in wanted for body in graph.subgraphs() for node in body)
