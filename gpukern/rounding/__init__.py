"""Stochastic rounding, linear quantization and block formats."""

from ._blocks import Blocks, dequantize_blocks, quantize_blocks
from ._linear import dequantize, quantize
from ._stochastic import stochastic_add, stochastic_round

__all__ = [
    "Blocks",
    "dequantize",
    "dequantize_blocks",
    "quantize",
    "quantize_blocks",
    "stochastic_add",
    "stochastic_round",
]
