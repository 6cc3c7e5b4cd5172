"""Whether PyTorch or JAX is recording or repeating the current call. This imports neither."""

import sys

from .jax_private import GRAD_TRACERS, jax_is_recording
from .torch_private import (
    torch_has_modes,
    torch_is_recording,
    torch_is_watching,
    torch_may_differentiate,
    torch_recomputation,
    under_dynamo,
)

__all__ = [
    "is_differentiated",
    "is_symbolic",
    "jax_is_recording",
    "torch_has_modes",
    "torch_is_recording",
    "torch_is_watching",
    "torch_may_differentiate",
    "torch_recomputation",
    "under_dynamo",
]


def is_differentiated(value: object) -> bool:
    """Whether reading it as a number would lose a gradient."""
    if getattr(value, "requires_grad", False):
        return bool(sys.modules["torch"].is_grad_enabled())
    return type(value).__name__ in GRAD_TRACERS


def is_symbolic(value: object) -> bool:
    """Whether it is a number that PyTorch is tracing."""
    return type(value).__name__ in ("SymInt", "SymFloat")
