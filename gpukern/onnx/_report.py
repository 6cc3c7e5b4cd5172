"""What quantizing did, and what it cost."""

import dataclasses
import math
from typing import Any, NamedTuple

from .._core.files import PathName
from ._plot import draw

_NODES_PRINTED = 5


class TensorRange(NamedTuple):
    low: float
    high: float
    threshold: float
    clipped: float


class OutputQuality(NamedTuple):
    sqnr_db: float | None
    cosine: float | None
    agreement: float | None


class LogitQuality(NamedTuple):
    top1: float
    divergence: float
    centred_sqnr_db: float

    def __str__(self) -> str:
        return (
            f"same top-1 {self.top1:.1%}, divergence {self.divergence:.2g}, centred SQNR {self.centred_sqnr_db:.1f} dB"
        )


class Speed(NamedTuple):
    float_ms: float
    int8_ms: float


class NodeChoice(NamedTuple):
    sqnr_db: float
    method: str | None
    alpha: float | None
    headroom: float | None

    @property
    def kind(self) -> str:
        if self.method is None:
            return "left in float"
        return "int8" if self.alpha is None else "int8, smoothed"


@dataclasses.dataclass(frozen=True)
class Report:
    """What `quantize` wrote, and how its outputs compare with the float model's. Printing it gives a summary.

    `quantized` counts the nodes by operator, `batches` the batches calibrated on, and `compared` those compared on.
    `tensors` gives each activation's `low`, `high`, `threshold` and `clipped`, the share of its non-zero values
    beyond that. `outputs` gives each float output's `sqnr_db` over all its values and mean `cosine` along axis 0,
    and any other output's `agreement`, the share of equal values.

    `logits` gives, for each output that looks like scores of classes, the share of rows with the same `top1`, their
    mean KL `divergence` in nats, and `centred_sqnr_db`, without each row's mean. `integer_kernels` counts those in
    the graph that ONNX Runtime runs on this CPU. `speed` has `float_ms` and `int8_ms` for one batch, or is None for
    a model too small to time. `nodes`, the most sensitive first, gives the output's `sqnr_db` with only that node in
    int8, and its `method`, smoothing `alpha` and `headroom`, which are None if it is among `left_in_float`.
    `search_sqnr_db` is the worst output's on batches that had set no range, or None if none could be spared.

    `warnings` names the outputs below 12 dB, cosine 0.97 or agreement 0.9, logits below top-1 0.8 or beyond
    divergence 0.1, nodes that were out of reach, tensors that held only zeros, and int8 nodes that run in float.
    `notes` says what was left out of the data: arrays for which the model has no input, and padding.
    """

    path: str
    size_bytes: int
    method: str
    quantized: dict[str, int]
    batches: int
    compared: int
    tensors: dict[str, TensorRange] = dataclasses.field(repr=False)
    outputs: dict[str, OutputQuality]
    warnings: tuple[str, ...]
    logits: dict[str, LogitQuality] = dataclasses.field(default_factory=dict)
    integer_kernels: dict[str, int] | None = None
    float_size_bytes: int | None = None
    speed: Speed | None = dataclasses.field(default=None, compare=False)
    nodes: dict[str, NodeChoice] = dataclasses.field(default_factory=dict, repr=False)
    left_in_float: tuple[str, ...] = dataclasses.field(default_factory=tuple)
    search_sqnr_db: float | None = None
    notes: tuple[str, ...] = dataclasses.field(default_factory=tuple, compare=False)

    @property
    def sqnr_db(self) -> float:
        """The least SQNR of a float output, in decibels; NaN if there is none."""
        return min((q.sqnr_db for q in self.outputs.values() if q.sqnr_db is not None), default=math.nan)

    @property
    def cosine(self) -> float:
        """The least cosine of a float output; NaN if there is none."""
        return min((q.cosine for q in self.outputs.values() if q.cosine is not None), default=math.nan)

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for JSON. An infinite SQNR becomes None, and `notes` is there only if there are any."""

        def plain(value: Any) -> Any:
            if hasattr(value, "_asdict"):
                return plain(value._asdict())
            if isinstance(value, dict):
                return {key: plain(item) for key, item in value.items()}
            if isinstance(value, tuple):
                return list(value)
            return None if value in (math.inf, -math.inf) else value

        return plain({name: value for name, value in vars(self).items() if value or name != "notes"})

    def plot(self, path: PathName) -> None:
        """Draws the most sensitive nodes into a .png, .svg or .pdf file. This needs the extra `plot`."""
        draw(path, {name: (node.sqnr_db, node.kind) for name, node in self.nodes.items()}, self.search_sqnr_db)

    def __str__(self) -> str:
        was = "" if self.float_size_bytes is None else f", from {self.float_size_bytes / 1e6:,.2f} MB"
        lines = [
            f"Wrote {self.path} ({self.size_bytes / 1e6:,.2f} MB{was}) with {_counted(self.quantized)} in int8.",
            f"Calibrated {len(self.tensors)} tensors by {self.method} on {self.batches} batches.",
            *self.notes,
            *self._search_lines(),
        ]
        if self.integer_kernels is not None:
            lines.append(f"Integer kernels in ONNX Runtime on this CPU: {_counted(self.integer_kernels) or 'none'}.")
            times = "A batch takes {1:,.2f} ms, and {0:,.2f} ms in float."
            lines.append(times.format(*self.speed) if self.speed else "A batch is too small to time.")
        lines.append(f"Compared with the float model on {self.compared} batches:")
        for name, (sqnr, cosine, agreement) in self.outputs.items():
            if sqnr is not None:
                lines.append(f"  {name}: SQNR {sqnr:.1f} dB, cosine {cosine:.4f}")
            else:
                lines.append(f"  {name}: " + ("not compared" if agreement is None else f"{agreement:.1%} agree"))
            if name in self.logits:
                lines.append(f"    as logits: {self.logits[name]}")
        return "\n".join(lines)

    def _search_lines(self) -> list[str]:
        if not self.nodes:
            return []
        smoothed = sum(node.alpha is not None for node in self.nodes.values())
        result = ", with no data to spare for judging"
        if self.search_sqnr_db is not None:
            result = f", for {self.search_sqnr_db:.1f} dB on data that had set no range"
        return [
            f"The search smoothed {smoothed} node(s) and left {len(self.left_in_float)} in float{result}.",
            "The most sensitive nodes, by the output's SQNR with only that node in int8:",
            *(f"  {n.sqnr_db:5.1f} dB  {name} ({n.kind})" for name, n in list(self.nodes.items())[:_NODES_PRINTED]),
        ]


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.items())
