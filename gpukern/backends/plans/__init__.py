"""Launch plans: which kernels an operation runs, and on what grid. The GPU and the native backend share them."""

# Importing a module adds its plans to every device.
from . import (  # noqa: F401
    adamw,
    add_lists,
    blocks,
    boosting,
    calibration,
    categorical,
    checks,
    counts,
    custom,
    dirichlet,
    elementwise,
    extremes,
    float32_fit,
    gamma_slopes,
    logits,
    logits_scores,
    named,
    race,
    rounding,
    tally,
)
from .device import Device

__all__ = ["Device"]
