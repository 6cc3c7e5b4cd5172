"""Writing the QuantizeLinear and DequantizeLinear nodes."""

import hashlib
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ._graph import Editor, array_of, is_constant, name_of, operand, readers_of, source_of
from ._grids import Grid, StoredWeight
from ._nodes import CLAMPS, CONVOLUTIONS
from ._plan import NodePlan, Planner, QuantizedTensor

_MOVE_VALUES = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "MaxPool", "Identity", "Dropout"}


def with_qdq(model: ir.Model, planner: Planner, node_plans: Mapping[str, NodePlan]) -> ir.Model:
    """Rewrites `model`, a copy of the one that the planner's sites lie in."""
    writer = _Writer(Editor(model), planner, node_plans)
    for node_plan in node_plans.values():
        writer.quantize(node_plan)
    writer.shield_float_nodes()
    return writer.editor.finished()


class _Writer:
    def __init__(self, editor: Editor, planner: Planner, node_plans: Mapping[str, NodePlan]) -> None:
        self.editor, self._planner, self._layouts = editor, planner, node_plans
        self._weight_inputs = {(name, at.site.weight.index) for name, at in node_plans.items() if at.site.weight}
        self._tied = {at.site.tied_to.name for at in node_plans.values() if at.site.tied_to}
        # What has been written already, so that nodes share it.
        self._rounded: dict[tuple[str, Grid], ir.Value] = {}
        self._parameters: dict[tuple[str, Grid], list[ir.Value]] = {}
        self._codes: dict[tuple[tuple[int, ...], bytes], ir.Value] = {}

    def quantize(self, node_plan: NodePlan) -> None:
        site, node = node_plan.site, self.editor.nodes[node_plan.site.name]
        if site.is_lookup:
            self._look_up_codes(node, node_plan)
            return
        for index, x in node_plan.operands.items():
            node.replace_input_with(index, self._operand(node.inputs[index], x))
        if site.weight:
            self._store_weight(node, node_plan, site.weight.index)
        if node.op_type in CLAMPS and _does_nothing(node_plan):
            self._replace(node.outputs[0], node.inputs[0], node_plan.operands[0].grid)
            return
        if node.op_type == "Gemm":
            self._move_bias_out(node)
        elif node.op_type == "MatMul":
            self._keep_bias_apart(node)
        ranged = dict(zip(map(name_of, site.outputs), site.ranged_outputs, strict=True))
        for output in node.outputs:
            if (name := name_of(output)) in node_plan.outputs:
                readers, grid = list(output.uses()), node_plan.outputs[name].grid
                rounded = self._round(output, name_of(ranged[name]), grid, f"{name}_float")
                self.editor.substitute(output, rounded, readers)
                self._rounded[name, grid] = rounded

    def _replace(self, old: ir.Value, rounded: ir.Value | None, grid: Grid) -> None:
        assert rounded is not None
        old.replace_all_uses_with(rounded)
        self._rounded[name_of(rounded), grid] = rounded

    def _grid(self, name: str, grid: Grid) -> list[ir.Value]:
        if (name, grid) not in self._parameters:
            names = f"{name}_scale", f"{name}_zero_point"
            self._parameters[name, grid] = list(map(self.editor.constant, names, grid))
        return self._parameters[name, grid]

    def _round(self, x: ir.Value, name: str, grid: Grid, result: str) -> ir.Value:
        parameters = self._grid(name, grid)
        if is_constant(x):
            codes = self.editor.constant(f"{name}_quantized", grid.codes(array_of(x)))
        else:
            codes = self.editor.add("QuantizeLinear", [x, *parameters], f"{name}_quantized")
        return self.editor.add("DequantizeLinear", [codes, *parameters], result)

    def _operand(self, x: ir.Value | None, how: QuantizedTensor) -> ir.Value:
        assert x is not None
        name = name_of(x)
        if how.multipliers is not None:
            multipliers = self.editor.constant(f"{name}_smoothing", how.multipliers)
            x = self.editor.add("Mul", [x, multipliers], f"{name}_smoothed")
        if (key := (name_of(x), how.grid)) not in self._rounded:
            self._rounded[key] = self._round(x, name, how.grid, f"{name}_dequantized")
        return self._rounded[key]

    def _shared_codes(self, name: str, codes: np.ndarray) -> ir.Value:
        codes = np.ascontiguousarray(codes)
        if (key := (codes.shape, hashlib.sha256(codes.data).digest())) not in self._codes:
            self._codes[key] = self.editor.constant(f"{name}_quantized", codes)
        return self._codes[key]

    def _store_weight(self, node: ir.Node, node_plan: NodePlan, index: int) -> None:
        assert node_plan.site.weight is not None
        editor = self.editor
        weight = self._planner.weight(node_plan)
        source = source_of(node_plan.site.weight.value)
        name = name_of(source)
        axis = {} if weight.axis is None else {"axis": weight.axis}
        scales = editor.constant(f"{name}_scale", weight.scales)
        zeros = editor.constant(f"{name}_zero_point", np.zeros(weight.scales.shape, np.int8))
        if not self._weight_inputs.issuperset(readers_of(source)):
            # The float weight stays for another reader. A runtime folds these nodes on loading, so the file
            # needs no second copy.
            value = node.inputs[index]
            if node_plan.multipliers is not None:
                divisors = editor.constant(f"{name}_smoothing", np.expand_dims(node_plan.multipliers, weight.axis or 0))
                value = editor.add("Div", [value, divisors], f"{name}_smoothed")
            codes = editor.add("QuantizeLinear", [value, scales, zeros], f"{name}_quantized", None, **axis)
        elif node_plan.site.name in self._tied and weight.axis == 1:
            codes = editor.add("Transpose", [self._shared_codes(name, weight.codes.T)], f"{name}_transposed")
        else:
            codes = self._shared_codes(name, weight.codes)
        restored = editor.add("DequantizeLinear", [codes, scales, zeros], f"{name}_dequantized", None, **axis)
        node.replace_input_with(index, restored)
        if self._planner.has_int32_bias(node_plan.site):
            self._store_bias(node, weight, node_plan.operands[0].grid)

    def _store_bias(self, node: ir.Node, weight: StoredWeight, x: Grid) -> None:
        name, bias = name_of(node.inputs[2]), array_of(node.inputs[2])
        scales = np.resize(weight.scales * x.scale, bias.shape)
        arrays = np.rint(bias / scales.astype(np.float64)).astype(np.int32), scales, np.zeros(bias.shape, np.int32)
        stored = list(map(self.editor.constant, (f"{name}_quantized", f"{name}_scale", f"{name}_zero_point"), arrays))
        node.replace_input_with(2, self.editor.add("DequantizeLinear", stored, f"{name}_dequantized", axis=0))

    def _look_up_codes(self, node: ir.Node, node_plan: NodePlan) -> None:
        """Gathers the codes and their scales, since a DequantizeLinear in front would expand the whole table."""
        assert node_plan.site.weight is not None
        editor, output = self.editor, node.outputs[0]
        table, multipliers = stored_table(self._planner, self._layouts, node_plan)
        name, result = name_of(source_of(node_plan.site.weight.value)), name_of(output)
        indices, axis = node.inputs[1], node.attributes.get_int("axis", 0)
        codes = editor.add("Gather", [self._shared_codes(name, table.codes), indices], f"{result}_quantized", axis=axis)
        step = table.scales if table.axis is None else np.ones((), table.scales.dtype)
        rows = editor.add("DequantizeLinear", [codes, editor.constant(f"{result}_scale", step)], f"{result}_rows")
        if table.axis is not None:
            all_scales = editor.constant(f"{name}_row_scales", table.broadcast_scales)
            scales = editor.add("Gather", [all_scales, indices], f"{result}_row_scales", axis=axis)
            rows = editor.add("Mul", [rows, scales], f"{result}_scaled")
        if multipliers is not None:
            rows = editor.add("Mul", [rows, editor.constant(f"{name}_smoothing", multipliers)], f"{result}_restored")
        editor.substitute(output, rows, list(output.uses()))

    def _move_bias_out(self, gemm: ir.Node) -> None:
        """ONNX Runtime's integer Gemm takes only a vector of int32. An Add takes any bias, and keeps it exact."""
        if (bias := operand(gemm, 2)) is None:
            return
        output, beta = gemm.outputs[0], gemm.attributes.get_float("beta", 1.0)
        readers = list(output.uses())
        gemm.resize_inputs(2)
        gemm.attributes.pop("beta", None)
        if beta != 1:
            dtype = next(iter(self._layouts[name_of(gemm)].operands.values())).grid.scale.dtype
            factor = self.editor.constant(f"{name_of(gemm)}_beta", np.array(beta, dtype))
            bias = self.editor.add("Mul", [bias, factor], f"{name_of(bias)}_scaled")
        self.editor.substitute(output, self.editor.add("Add", [output, bias], f"{name_of(output)}_unbiased"), readers)

    def _keep_bias_apart(self, matmul: ir.Node) -> None:
        """ONNX Runtime turns a MatMul and an Add into a float Gemm before it looks for Q and DQ. It spares a Sum."""
        readers = matmul.outputs[0].consumers()
        if len(readers) == 1 and readers[0].op_type == "Add" and name_of(readers[0]) not in self._layouts:
            readers[0].op_type = "Sum"

    def shield_float_nodes(self) -> None:
        """ONNX Runtime quantizes the weights of a float node that reads a DequantizeLinear, with one scale."""
        rounded = set(self._rounded.values())
        for name, node in self.editor.nodes.items():
            if name in self._layouts or node.op_type not in (*CONVOLUTIONS, "Gemm"):
                continue
            # It also carries a DequantizeLinear forward, past the nodes that only move values.
            x = node.inputs[0]
            while x is not None and (before := x.producer()) is not None and before.op_type in _MOVE_VALUES:
                x = before.inputs[0]
            if x in rounded:
                node.replace_input_with(0, self.editor.add("Sum", node.inputs[:1], f"{name_of(node.inputs[0])}_copy"))


def stored_table(
    planner: Planner, node_plans: Mapping[str, NodePlan], lookup: NodePlan
) -> tuple[StoredWeight, np.ndarray | None]:
    """A Gather's table, and what to multiply its columns by if a smoothed product shares it."""
    if lookup.site.tied_to is None:
        return planner.weight(lookup), None
    product = node_plans[lookup.site.tied_to.name]
    codes, scales, axis = planner.weight(product)
    return StoredWeight(codes.T if axis else codes, scales, 0), product.multipliers


def _does_nothing(clamp: NodePlan) -> bool:
    """Whether rounding to the grid of a Relu's or Clip's input has already done all that the node would."""
    node, grid = clamp.site.node, clamp.operands[0].grid
    if [output.grid for output in clamp.outputs.values()] != [grid]:
        return False
    bounds = [0.0 if node.op_type == "Relu" else -np.inf, np.inf]
    for side, bound in enumerate(node.inputs[1:]):
        if bound is not None:
            if not is_constant(bound):
                return False
            bounds[side] = array_of(bound).item()
    return bool((grid.codes(np.array(bounds)) == grid.codes(np.array([-np.inf, np.inf]))).all())
