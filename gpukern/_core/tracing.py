"""Whether PyTorch or JAX is recording or repeating the current call. This imports neither."""

from .jax_private import jax_is_recording
from .torch_private import (
    torch_has_modes,
    torch_is_recording,
    torch_is_watching,
    torch_may_differentiate,
    torch_recomputation,
    under_dynamo,
)

__all__ = [
    "is_symbolic",
    "jax_is_recording",
    "torch_has_modes",
    "torch_is_recording",
    "torch_is_watching",
    "torch_may_differentiate",
    "torch_recomputation",
    "under_dynamo",
]


def is_symbolic(value: object) -> bool:
    """Whether it is a number that PyTorch is tracing."""
    return type(value).__name__ in ("SymInt", "SymFloat")
