"""Trying a choice of settings on the whole model, without building or loading it again."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from ._graph import Editor, array_of, name_of
from ._grids import Grid
from ._inputs import Feed
from ._logits import banned, centred, has_classes
from ._model import Model, run, start_session
from ._nodes import Site
from ._plan import NodePlan, Planner, Setting
from ._writer import stored_table

# The error of an output that has the wrong shape, or NaN or inf in the wrong places.
RUINED = 1e6


class TrialModel:
    """The float model, with each site behind an If that can switch it to int8.

    The int8 branch takes its grids and weights as inputs, so a trial needs no new session. It rounds, and computes in
    float. That is the int8 model's arithmetic, since its integer kernels cannot saturate.
    """

    def __init__(self, model: Model, planner: Planner) -> None:
        self._planner, self._editor = planner, Editor(model.editable())
        # The inputs that were added, by site and role, and their values when the site is in float.
        self._names: dict[tuple[str, str], str] = {}
        self._off: Feed = {}
        self._weights: dict[tuple[str, Setting, Grid | None], np.ndarray] = {}
        everything = planner.node_plans(dict.fromkeys((site.name for site in planner.sites), Setting("max")))
        for node_plan in everything.values():
            # A follower moves or drops values that are rounded already.
            if not node_plan.site.follows:
                self._add_switch(node_plan)
        path = model.written(ir.serde.serialize_model(self._editor.finished()))
        # The fusions of Q and DQ would look for constant scales.
        disabled = ["QDQSelectorActionTransformer", "QDQPropagationTransformer", "WeightBiasQuantization"]
        self._session = start_session(path, f"{model.name}: its trial form does not load", disabled=disabled)
        self.outputs = [value.name for value in self._session.get_outputs() if value.type.startswith("tensor")]

    def _input(self, site: Site, role: str, off: np.ndarray | np.generic, any_shape: bool = False) -> ir.Value:
        name = self._names[site.name, role] = self._editor.fresh(f"{site.name}_{role}")
        self._off[name] = np.asarray(off)
        dtype = ir.DataType.from_numpy(off.dtype)
        shape = None if any_shape else ir.Shape(off.shape)
        self._editor.graph.inputs.append(value := ir.Value(name=name, type=ir.TensorType(dtype), shape=shape))
        return value

    def _add_switch(self, node_plan: NodePlan) -> None:
        editor, site = self._editor, node_plan.site
        node = editor.nodes[site.name]
        on, off = (ir.Graph([], [], nodes=[], name=editor.fresh("branch")) for _ in range(2))

        def rounded(x: ir.Value | None, role: str, example: Sequence[np.generic]) -> ir.Value:
            grid = [self._input(site, f"{role} {part}", value) for part, value in enumerate(example)]
            return editor.add("DequantizeLinear", [editor.add("QuantizeLinear", [x, *grid], "q", on), *grid], "dq", on)

        def copy(inputs: Sequence[ir.Value | None], graph: ir.Graph) -> list[ir.Value]:
            outputs = [ir.Value(name=output.name and editor.fresh("copy")) for output in node.outputs]
            graph.append(ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs))
            return [output for output in outputs if output.name]

        inputs = list(node.inputs)
        results = [output for output in node.outputs if output.name]
        if site.weight:
            nothing = np.zeros(0, array_of(site.weight.value).dtype)
            inputs[site.weight.index] = self._input(site, "weight", nothing, any_shape=True)
        for index, x in node_plan.operands.items():
            if site.smoothable:
                multipliers = self._input(site, "multipliers", np.ones((), x.grid.scale.dtype), any_shape=True)
                inputs[index] = editor.add("Mul", [inputs[index], multipliers], "smoothed", on)
            inputs[index] = rounded(inputs[index], f"input {index}", x.grid)
        for result, copied in zip(results, copy(inputs, on), strict=True):
            output = node_plan.outputs.get(name_of(result))
            on.outputs.append(rounded(copied, f"output {result.name}", output.grid) if output else copied)
        off.outputs.extend(copy(node.inputs, off))

        chosen = [ir.Value(name=editor.fresh("unused")) for _ in results]
        switch = self._input(site, "on", np.False_)
        editor.graph.append(ir.node("If", [switch], {"then_branch": on, "else_branch": off}, outputs=chosen))
        for old, new in zip(results, chosen, strict=True):
            editor.substitute(old, new, list(old.uses()))

    def switches(self, settings: Mapping[str, Setting]) -> Feed:
        """What to feed beside a batch, to quantize the nodes that have a setting."""
        feed, node_plans, weights = dict(self._off), self._planner.node_plans(settings), {}
        for name, node_plan in node_plans.items():
            if node_plan.site.follows:
                continue
            roles: dict[str, np.ndarray | np.generic] = {"on": np.True_}
            grids = {f"input {index}": x.grid for index, x in node_plan.operands.items()}
            grids |= {f"output {output}": x.grid for output, x in node_plan.outputs.items()}
            roles |= {f"{role} {part}": value for role, grid in grids.items() for part, value in enumerate(grid)}
            if node_plan.multipliers is not None:
                roles["multipliers"] = node_plan.multipliers
            if node_plan.site.weight:
                # Successive trials of the whole model differ in few nodes.
                key = (name, node_plan.setting, grids.get("input 0"))
                known = self._weights.pop(key, None)
                roles["weight"] = weights[key] = self._weight(node_plans, node_plan) if known is None else known
            feed |= {self._names[name, role]: np.asarray(value, order="C") for role, value in roles.items()}
        self._weights = weights
        return feed

    def _weight(self, node_plans: Mapping[str, NodePlan], node_plan: NodePlan) -> np.ndarray:
        if not node_plan.site.is_lookup:
            return self._planner.weight(node_plan).values()
        table, multipliers = stored_table(self._planner, node_plans, node_plan)
        return np.ascontiguousarray(table.values() if multipliers is None else table.values() * multipliers)

    def run(self, batch: Feed, switches: Feed) -> list[np.ndarray]:
        return run(self._session, self.outputs, batch | switches, "a trial of the model fails on it")


class FloatOutput:
    """One float output on one batch, to measure others against."""

    def __init__(self, exact: np.ndarray, is_logits: bool) -> None:
        self._exact = exact
        self._is_logits = is_logits and has_classes(exact)
        self.signal = float(exact.size)
        if exact.dtype.kind == "f":
            self._ignored = banned(exact) | (exact == np.inf)
            self.signal = self._energy(exact)

    def noise(self, got: np.ndarray) -> float:
        if got.shape != self._exact.shape:
            return RUINED * self.signal
        if got.dtype.kind != "f":
            return float(np.count_nonzero(got != self._exact))
        with np.errstate(all="ignore"):
            energy = self._energy(got - self._exact)
        return energy if energy <= RUINED * self.signal else RUINED * self.signal

    def _energy(self, x: np.ndarray) -> float:
        x = centred(x, self._ignored) if self._is_logits else np.where(self._ignored, 0, x)
        return float(np.einsum("i,i", x.ravel(), x.ravel(), dtype=np.float64))
