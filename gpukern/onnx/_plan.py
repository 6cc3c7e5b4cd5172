"""From a setting for each node and the calibration's statistics to every scale and code of the int8 model."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..calibration import Histogram
from ._activations import Statistics
from ._graph import array_of, is_constant, name_of, operand
from ._grids import Grid, StoredWeight, smoothing, steps_for_bias, stored_weight, weight_steps
from ._nodes import CLAMPS, CONVOLUTIONS, Site
from ._report import TensorRange


class Setting(NamedTuple):
    """How one node is quantized."""

    method: str
    # The strength of smoothing, or None.
    alpha: float | None = None
    # The range is this many times what was seen.
    headroom: float = 1.0


class QuantizedTensor(NamedTuple):
    """An input or an output of a node, in 8 bits."""

    grid: Grid
    # Before smoothing. None for a constant.
    span: TensorRange | None = None
    # Smoothing multiplies the channels by these before they are rounded.
    multipliers: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class NodePlan:
    """The grids of one node, by the index of the input and by the name of the output."""

    site: Site
    setting: Setting
    operands: dict[int, QuantizedTensor]
    outputs: dict[str, QuantizedTensor]

    @property
    def multipliers(self) -> np.ndarray | None:
        return self.operands[0].multipliers if 0 in self.operands else None


class Planner:
    """Works out the grids and weights for any settings. It caches ranges, so `statistics` must not change after."""

    def __init__(
        self,
        sites: Sequence[Site],
        statistics: Statistics,
        thresholds: Callable[[Histogram, str], np.ndarray],
        symmetric: bool,
    ) -> None:
        self.sites = sites
        self.statistics = statistics
        self.symmetric = symmetric
        self._thresholds = thresholds
        self._spans: dict[str, dict[str, TensorRange]] = {}
        self._weight_peaks: dict[str, np.ndarray] = {}

    def node_plans(self, settings: Mapping[str, Setting]) -> dict[str, NodePlan]:
        """For the nodes that have a setting, and those that follow them into 8 bits."""
        result: dict[str, NodePlan] = {}
        in_8_bits: dict[str, tuple[QuantizedTensor, Setting]] = {}
        for site in self.sites:
            setting = settings.get((site.tied_to or site).name)
            if site.follows and (source := in_8_bits.get(name_of(site.operands[0]))):
                setting = source[1]
            if setting is None:
                continue
            operands = {
                index: in_8_bits[name_of(x)][0] if name_of(x) in in_8_bits else self.operand(site, x, setting)
                for index, x in site.operands.items()
            }
            outputs = {
                name_of(output): operands[0] if site.keeps_scale else self.operand(site, ranged, setting)
                for output, ranged in zip(site.outputs, site.ranged_outputs, strict=True)
                # Rounding it again would carry the model's output past the node's bounds.
                if not (site.node.op_type in CLAMPS and output.is_graph_output())
            }
            in_8_bits.update((name, (output, setting)) for name, output in outputs.items())
            result[site.name] = NodePlan(site, setting, operands, outputs)
        return result

    def operand(self, site: Site, x: ir.Value, setting: Setting) -> QuantizedTensor:
        if is_constant(x):
            array = array_of(x)
            return QuantizedTensor(Grid.over(float(array.min()), float(array.max()), array.dtype, self.symmetric))
        name, room = name_of(x), setting.headroom
        seen, dtype = self._span(setting.method)[name], self.statistics.dtypes[name]
        if math.isnan(seen.threshold):
            cause = f"its largest values are too far above the rest to find a threshold by {setting.method}"
            raise ValueError(f"tensor {name!r}: {cause}; check the data, or exclude node {site.name!r}")
        largest = float(np.finfo(dtype).max)
        low, high = max(seen.low * room, -largest), min(seen.high * room, largest)
        span, multipliers = TensorRange(low, high, seen.threshold * room, seen.clipped), None
        if setting.alpha is not None and name in self.statistics.extremes:
            least, greatest = np.clip(self.statistics.extremes[name], -seen.threshold, seen.threshold)
            # A channel that was never finite has the extremes inf and -inf.
            least, greatest = np.minimum(least, 0), np.maximum(greatest, 0)
            multipliers = smoothing(np.maximum(-least, greatest), self._peaks(site), setting.alpha, dtype)
            low = room * float((least * multipliers).min())
            high = room * float((greatest * multipliers).max())
        return QuantizedTensor(Grid.over(low, high, dtype, self.symmetric), span, multipliers)

    def _span(self, method: str) -> dict[str, TensorRange]:
        if method not in self._spans:
            names = self.statistics.histograms
            together = Histogram.stack(names.values())
            thresholds = self._thresholds(together, method)
            # A tensor that was always empty has the extremes inf and -inf.
            low, high = np.clip([together.min, together.max], -thresholds, thresholds) + 0.0
            rows = np.stack([low, high, thresholds, together._clipped(thresholds)], 1).tolist()
            self._spans[method] = {name: TensorRange(*row) for name, row in zip(names, rows, strict=True)}
        return self._spans[method]

    def _peaks(self, site: Site) -> np.ndarray:
        """The largest weight of each input channel."""
        if site.name not in self._weight_peaks:
            self._weight_peaks[site.name] = np.abs(weight_rows(site)).max(0).astype(np.float64)
        return self._weight_peaks[site.name]

    def has_int32_bias(self, site: Site) -> bool:
        """A bias's scale is the product of two others, which float16 cannot hold. TensorRT takes float biases only."""
        bias = operand(site.node, 2)
        is_fixed = site.node.op_type in CONVOLUTIONS and site.weight is not None and is_constant(bias)
        return is_fixed and not self.symmetric and array_of(bias).dtype == np.float32

    def weight(self, node_plan: NodePlan) -> StoredWeight:
        site = node_plan.site
        assert site.weight is not None
        array, axis = array_of(site.weight.value), site.weight.channel_axis
        dtype: np.dtype[Any] = array.dtype
        array = array.astype(np.float32, copy=False)
        if node_plan.multipliers is not None:
            array = array / np.expand_dims(node_plan.multipliers, axis or 0)
        steps = weight_steps(weight_rows(site, array), _adds_in_pairs(site))
        if site.node.op_type in CONVOLUTIONS and is_constant(bias := operand(site.node, 2)):
            # A grouped ConvTranspose has each scale once in every group.
            needed = steps_for_bias(array_of(bias), node_plan.operands[0].grid).reshape(-1, len(steps))
            steps = np.maximum(steps, needed.max(0))
        return stored_weight(array, steps, axis, dtype)


def weight_rows(site: Site, array: np.ndarray | None = None) -> np.ndarray:
    """The weight as a matrix, with a row for each sum that an integer kernel makes, in the order of its terms."""
    assert site.weight is not None
    array = array_of(site.weight.value) if array is None else array
    axis = site.weight.channel_axis
    if site.node.op_type == "Conv":
        # ONNX Runtime puts the channels last.
        array = np.moveaxis(array, 1, -1)
    if axis is not None:
        return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    if site.weight.index == 1 and array.ndim > 2:
        array = array.swapaxes(-1, -2)
    return array.reshape(-1, array.shape[-1])


def _adds_in_pairs(site: Site) -> bool:
    """Whether ONNX Runtime has a kernel for it that can saturate. That of a depthwise Conv works in 32 bits."""
    assert site.weight is not None
    if site.node.op_type == "Conv":
        outputs, inputs = site.weight.shape[:2]
        return not (inputs == 1 and 1 < outputs == site.node.attributes.get_int("group", 1))
    return site.node.op_type != "ConvTranspose" and site.weight.index == 1
