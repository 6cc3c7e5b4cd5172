"""The reference backend: vectorized NumPy, with the kernels' bits."""

# Importing a module adds its functions to the backend.
from . import (  # noqa: F401
    adamw,
    add_lists,
    blocks,
    categorical,
    checks,
    counts,
    dirichlet,
    discretize,
    entropy,
    extremes,
    feature_histograms,
    fill,
    float32_fit,
    gamma_slopes,
    histogram,
    laws,
    leaves,
    logits,
    logits_draws,
    logits_scores,
    named,
    philox,
    race,
    rounding,
    tally,
    tally_fine,
    thresholds,
)
from .backend import NumpyBackend

__all__ = ["NumpyBackend"]
