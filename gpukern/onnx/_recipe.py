"""The options of `quantize`, checked before ONNX is imported or a batch is read."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import arguments
from ..calibration import Histogram
from ..calibration._search import METHODS as CLIPPING_METHODS
from ._grids import on_host

METHODS = ("auto", *CLIPPING_METHODS)
PERCENTILE, TARGET_DB, MAX_FLOAT = 99.999, 30.0, 0.2


@dataclasses.dataclass
class Recipe:
    method: str
    smooth: bool
    symmetric: bool
    embeddings: bool
    providers: Sequence[Any] | None
    op_types: Sequence[str] | None
    exclude: Sequence[str]
    percentile: float
    max_clipped: float
    target_db: float
    max_float: float

    def __post_init__(self) -> None:
        arguments.choice("method", self.method, METHODS)
        for name in ("smooth", "symmetric", "embeddings"):
            arguments.flag(name, getattr(self, name))
        self.target_db = arguments.between("target_db", self.target_db, 0, 200)
        self.max_float = arguments.between("max_float", self.max_float, 0, 1)
        self.thresholds(Histogram().update(np.ones(1)), "percentile")
        # Whoever asks for a percentile of their own wants it used.
        if self.method == "auto" and self.percentile != PERCENTILE:
            self.method = "percentile"

    def thresholds(self, histogram: Histogram, method: str) -> np.ndarray:
        """NaN where there is none to be had, which matters only if the tensor is rounded by this method."""
        found = histogram.threshold(method, percentile=self.percentile, max_clipped=self.max_clipped, check=False)
        # A mask may hold nothing but -inf.
        return np.where(histogram.count > 0, on_host(found), 0)
