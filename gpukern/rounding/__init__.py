"""Stochastic rounding, an optimizer built on it, linear quantization and block formats."""

from ._adamw import adamw_step
from ._blocks import Blocks, dequantize_blocks, quantize_blocks
from ._fake import fake_quantize
from ._linear import dequantize, quantize
from ._moments import RootBlocks, dequantize_moments, quantize_moments
from ._stochastic import stochastic_add, stochastic_round

__all__ = [
    "Blocks",
    "RootBlocks",
    "adamw_step",
    "dequantize",
    "dequantize_blocks",
    "dequantize_moments",
    "fake_quantize",
    "quantize",
    "quantize_blocks",
    "quantize_moments",
    "stochastic_add",
    "stochastic_round",
]
