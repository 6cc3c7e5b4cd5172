"""What quantizing did, and what it cost."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ..calibration import Histogram


class TensorRange(NamedTuple):
    low: float
    high: float
    threshold: float
    clipped: float


class OutputQuality(NamedTuple):
    sqnr_db: float | None
    cosine: float | None
    agreement: float | None


@dataclasses.dataclass(frozen=True)
class Report:
    """What `quantize` wrote, and how its outputs compare with the float model's. Printing it gives a summary.

    `quantized` counts the nodes by operator, `batches` the batches calibrated on, and `compared` those compared on.
    `tensors` gives each activation's `low`, `high`, `threshold` and `clipped`, the share of its non-zero values
    beyond that. `outputs` gives each float output's `sqnr_db` over all its values and mean `cosine` along axis 0,
    and any other output's `agreement`, the share of equal values. `warnings` names the outputs below 12 dB,
    cosine 0.97 or agreement 0.9, and nodes that were out of reach.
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

    @property
    def sqnr_db(self) -> float:
        """The least SQNR of a float output, in decibels; NaN if there is none."""
        return min((q.sqnr_db for q in self.outputs.values() if q.sqnr_db is not None), default=math.nan)

    @property
    def cosine(self) -> float:
        """The least cosine of a float output; NaN if there is none."""
        return min((q.cosine for q in self.outputs.values() if q.cosine is not None), default=math.nan)

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for JSON. An infinite SQNR becomes None."""

        def plain(row: TensorRange | OutputQuality) -> dict[str, float | None]:
            return {key: None if value in (math.inf, -math.inf) else value for key, value in row._asdict().items()}

        return vars(self) | {
            "tensors": {name: plain(row) for name, row in self.tensors.items()},
            "outputs": {name: plain(row) for name, row in self.outputs.items()},
            "warnings": list(self.warnings),
        }

    def __str__(self) -> str:
        nodes = ", ".join(f"{count} {op_type}" for op_type, count in self.quantized.items())
        lines = [
            f"Wrote {self.path} ({self.size_bytes / 1e6:,.2f} MB) with {nodes} in int8.",
            f"Calibrated {len(self.tensors)} tensors by {self.method} on {self.batches} batches.",
            f"Compared with the float model on {self.compared} batches:",
        ]
        for name, (sqnr, cosine, agreement) in self.outputs.items():
            if sqnr is not None:
                lines.append(f"  {name}: SQNR {sqnr:.1f} dB, cosine {cosine:.4f}")
            else:
                lines.append(f"  {name}: " + ("not compared" if agreement is None else f"{agreement:.1%} agree"))
        return "\n".join(lines)


def clipped_shares(histogram: Histogram, thresholds: np.ndarray) -> np.ndarray:
    """For each channel, the share of the non-zero values in the bins beyond its threshold."""
    counts, limits = histogram.counts, thresholds[:, None]
    peaks = np.maximum(-histogram.min, histogram.max)[:, None]
    beyond = (histogram.edges[:, :-1] >= limits) & (limits < peaks)
    return counts.sum(1, where=beyond) / np.maximum(counts.sum(1), 1)


Report.__module__ = "gpukern.onnx"
