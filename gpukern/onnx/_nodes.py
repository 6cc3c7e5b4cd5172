"""Which nodes to quantize, and which of their tensors."""

import collections
import difflib
from collections.abc import Collection, Sequence

import onnx

from ._model import graphs_in

DEFAULT_OP_TYPES = ("Conv", "Gemm", "MatMul")
# Their outputs feed softmax, GELU and residual sums, which 8 bits serve badly, and their integer kernels can
# write float. Conv's cannot: with a float output it would run in float.
FLOAT_OUTPUTS = ("Gemm", "MatMul")
# Behind a Conv these stay in 8 bits, so that a convolutional network never goes back to float.
_FOLLOWERS = {"Relu": 1, "Clip": 1, "MaxPool": 1, "Add": 2}
# The quantizer gives their outputs the scale of their input.
KEEP_SCALE = ("MaxPool", "AveragePool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Resize", "Slice")
_QUANTIZED = {"DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "MatMulNBits"}


def choose(graph: onnx.GraphProto, op_types: Sequence[str] | None, exclude: Collection[str]) -> list[onnx.NodeProto]:
    present = {node.op_type for node in graph.node}
    if found := present & _QUANTIZED:
        raise ValueError(f"it is quantized already (it has {min(found)} nodes); start from the float model")
    for op_type in op_types or ():
        if op_type not in present and not onnx.defs.has(op_type):
            raise ValueError(f"op_types has {op_type!r}, which is no ONNX operator{_suggestion(op_type, present)}")
    names = {node.name for node in graph.node}
    for name in exclude:
        if name not in names:
            raise ValueError(f"exclude has {name!r}, which is no node of the model{_suggestion(name, names)}")

    # The quantizer drops a Relu or Clip and renames its input, without looking into subgraphs.
    captured = {name for body in graphs_in(graph) for node in body.node for name in node.input}
    chosen, in_8_bits, varying = [], set[str](), {value.name for value in graph.input}
    for node in graph.node:
        varying.update(node.output if varying.intersection(node.input) else ())
        # Attention's products have no weight to shrink, so they would cost accuracy and gain little.
        if op_types is None and node.op_type == "MatMul" and varying.issuperset(node.input):
            continue
        if node.name in exclude or _has_scaled_bias(node):
            continue
        if node.op_type in ("Relu", "Clip") and node.input[0] in captured:
            continue
        operands = node.input[: _FOLLOWERS.get(node.op_type, 0)]
        follows = op_types is None and operands and in_8_bits.issuperset(operands)
        if follows or node.op_type in (DEFAULT_OP_TYPES if op_types is None else op_types):
            chosen.append(node)
            in_8_bits.update(() if node.op_type in FLOAT_OUTPUTS else node.output)
    return chosen


def _has_scaled_bias(node: onnx.NodeProto) -> bool:
    """The quantizer gets such a bias wrong."""
    factors = [attribute.f for attribute in node.attribute if attribute.name in ("alpha", "beta")]
    return node.op_type == "Gemm" and len(node.input) > 2 and any(factor != 1 for factor in factors)


def _suggestion(name: str, known: Collection[str]) -> str:
    return "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(name, known, 1))


def activations_of(nodes: Sequence[onnx.NodeProto], graph: onnx.GraphProto) -> list[str]:
    weights = {tensor.name for tensor in graph.initializer}
    ends = ((*node.input, *(() if node.op_type in FLOAT_OUTPUTS else node.output)) for node in nodes)
    return [name for names in ends for name in names if name not in weights]


def weights_without_channels(nodes: Sequence[onnx.NodeProto], graph: onnx.GraphProto) -> list[str]:
    """The weights that take one scale: the quantizer would give them scales along an axis that is summed over, or
    that their bias or another user does not share, and the model would not run."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    axes = collections.defaultdict[str, set[int | None]](set)
    for node in nodes:
        if node.op_type in FLOAT_OUTPUTS:
            left, right, *bias = node.input
            axis = 0 if any(attribute.name == "transB" and attribute.i for attribute in node.attribute) else 1
            shape = shapes.get(right, ())
            plain = len(shape) == 2 and all(shapes.get(name) in (None, (shape[axis],)) for name in bias)
            axes[left].add(None)
            axes[right].add(axis if plain else None)
    return [name for name, found in axes.items() if name in shapes and found not in ({0}, {1})]


def left_in_subgraphs(graph: onnx.GraphProto, op_types: Sequence[str] | None) -> int:
    wanted = DEFAULT_OP_TYPES if op_types is None else op_types
    return sum(node.op_type in wanted for body in graphs_in(graph) for node in body.node)
