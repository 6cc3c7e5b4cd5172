"""Whole jobs for PyTorch. This is imported on first use."""

import torch

from .._pickling import allow_in_torch_load
from ._adamw import AdamW
from ._distributions import Beta, Dirichlet, Gamma
from ._stochastic_rounding import StochasticRounding

__all__ = ["AdamW", "Beta", "Dirichlet", "Gamma", "StochasticRounding"]

# Pickles then name the public class, and survive a move of its file.
AdamW.__module__ = Beta.__module__ = Dirichlet.__module__ = Gamma.__module__ = StochasticRounding.__module__ = __name__
allow_in_torch_load(torch)
