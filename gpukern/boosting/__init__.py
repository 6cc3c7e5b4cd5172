"""Quantized training of boosted trees, as in LightGBM (Shi, Ke, Chen, Zheng and Liu, 2022)."""

from ._bit_widths import LeafBits, histogram_bits
from ._discretize import DiscretizedGradients, discretize_gradients
from ._leaves import LeafSums, leaf_outputs, leaf_sums

__all__ = [
    "DiscretizedGradients",
    "LeafBits",
    "LeafSums",
    "discretize_gradients",
    "histogram_bits",
    "leaf_outputs",
    "leaf_sums",
]
