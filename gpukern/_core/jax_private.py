"""The private and experimental names of JAX that gpukern relies on. A new JAX may take any away.

tests/interop/test_private_names.py says which one went. This module imports JAX only for code that has a JAX array.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

# The traces under which a function runs afresh on each call: none at all, and the two of `jax.grad`.
EAGER_TRACES = ("EvalTrace", "JVPTrace", "LinearizeTrace")
VMAP_TRACER = "BatchTracer"
GRAD_TRACERS = ("JVPTracer", "LinearizeTracer")


def jax_is_recording() -> bool:
    """Whether jit, scan, vmap or the like is running."""
    core = sys.modules.get("jax._src.core")
    trace = core and core.find_top_trace(())
    while trace is not None:
        if type(trace).__name__ not in EAGER_TRACES:
            return True
        trace = getattr(trace, "parent_trace", None)
    return False


def is_under_vmap(array: object) -> bool:
    return type(array).__name__ == VMAP_TRACER


def buffer_callback(fill: Callable[..., None], results: Any) -> Callable[..., Any]:
    """A function that XLA computes by lending `fill` its stream, and the buffers of the results and the inputs."""
    return importlib.import_module("jax.experimental.buffer_callback").buffer_callback(fill, results)
