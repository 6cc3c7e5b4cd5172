"""Quantized training of boosted trees, as in LightGBM (Shi, Ke, Chen, Zheng and Liu, 2022)."""

from ._bit_widths import LeafBits, histogram_bits
from ._discretize import DiscretizedGradients, discretize_gradients
from ._feature_histograms import feature_histograms
from ._leaves import LeafSums, leaf_outputs, leaf_sums

__all__ = [
    "DiscretizedGradients",
    "LeafBits",
    "LeafSums",
    "discretize_gradients",
    "feature_histograms",
    "histogram_bits",
    "leaf_outputs",
    "leaf_sums",
]
