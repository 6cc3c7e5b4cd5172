"""Histograms, and the thresholds at which to clip a tensor before it is quantized."""

from ._entropy import entropy_curve, entropy_threshold
from ._fixed_range import histogram
from ._streaming import Histogram, calibrate

__all__ = ["Histogram", "calibrate", "entropy_curve", "entropy_threshold", "histogram"]
