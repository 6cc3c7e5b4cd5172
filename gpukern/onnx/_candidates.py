"""The settings that a node may take, and a cheap estimate of their order, from the error of the node's own result."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ._activations import Statistics
from ._graph import is_constant, name_of
from ._grids import Grid, on_host, weight_steps
from ._nodes import Site
from ._plan import Planner, Setting, weight_rows

CLIPPINGS = ("max", "percentile", "mse")
ALPHAS = (0.3, 0.5, 0.65, 0.8)
# A channel's extremes rest on far fewer values than a tensor's, so new inputs pass them more often.
HEADROOMS = (1.1, 1.6)
# With fewer values than this in each channel, the headroom grows. A classifier's head sees one for each picture, and
# another kind of picture wakes channels that were quiet in all of them.
_ENOUGH_ROWS = 256
# How many of a weight's output channels stand for all.
_SAMPLED_CHANNELS = 256


def settings_for(site: Site, method: str, smooth: bool, statistics: Statistics) -> list[Setting]:
    """The plainest comes first."""
    methods = CLIPPINGS if method == "auto" else (method,)
    if not site.activations:
        return [Setting(methods[0])]
    rooms = _headrooms(site.activations[0], statistics) if smooth and site.smoothable else []
    smoothed = [Setting(methods[0], alpha, room) for room in rooms for alpha in ALPHAS]
    return [*map(Setting, methods), *smoothed]


def _headrooms(tensor: str, statistics: Statistics) -> list[float]:
    if tensor not in statistics.extremes:
        return []
    rows = max(1, int(statistics.histograms[tensor].count) // statistics.extremes[tensor].shape[1])
    doubt = math.sqrt(max(1, _ENOUGH_ROWS / rows))
    return [round(room * doubt, 1) for room in HEADROOMS]


class LocalErrors:
    """The squared error of one node under each of its settings, if rounding errors are independent."""

    def __init__(self, planner: Planner, site: Site, settings: Sequence[Setting]) -> None:
        self.errors = dict.fromkeys(settings, 0.0)
        tensor = next(x for x in (*site.ranged_outputs, *site.operands.values()) if not is_constant(x))
        self.tensor = name_of(tensor)
        self._operands = {s: planner.operand(site, tensor, s) for s in settings}
        # For each setting, what a channel's squared rounding error costs, and what its squared values do.
        self._costs: dict[Setting, tuple[np.ndarray | float, np.ndarray | float]] = dict.fromkeys(settings, (1.0, 0.0))
        if site.smoothable:
            rows = weight_rows(site)
            rows = rows[:: -(-len(rows) // _SAMPLED_CHANNELS)].astype(np.float32)
            for setting, x in self._operands.items():
                smoothed = rows if x.multipliers is None else rows / x.multipliers
                weight_noise = np.square(weight_steps(smoothed, paired=True)).sum() / 12
                self._costs[setting] = np.square(smoothed, dtype=np.float64).sum(0), weight_noise

    def add(self, x: np.ndarray) -> None:
        x = np.nan_to_num(np.atleast_1d(x).astype(np.float32), posinf=0, neginf=0)
        if not x.size:
            return
        x = x.reshape(-1, x.shape[-1])
        for setting, (grid, _, multipliers) in self._operands.items():
            smoothed = x if multipliers is None else x * multipliers
            of_error, of_values = self._costs[setting]
            self.errors[setting] += float(np.sum(of_error * _channel_energy(_rounding_error(smoothed, grid))))
            self.errors[setting] += float(np.sum(of_values * _channel_energy(smoothed)))


def _rounding_error(x: np.ndarray, grid: Grid) -> np.ndarray:
    scale = np.float32(grid.scale)
    return np.rint(np.clip(x, *grid.ends) / scale) * scale - x


def _channel_energy(x: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", x, x)


def add_to_estimates(estimates: Iterable[LocalErrors], tensors: Mapping[str, np.ndarray]) -> None:
    for estimate in estimates:
        with np.errstate(over="ignore", invalid="ignore"):
            estimate.add(on_host(tensors[estimate.tensor]))
