"""The adapter for PyTorch's tensors. Importing it registers each operation as `torch.ops.gpukern.<name>`."""

from typing import Any

import numpy as np
import torch

from ..._core.keys import Key, Rng, take_key
from ..._core.operation import Call
from ..._core.records import RECORDS
from ..._core.tracing import torch_is_recording, torch_is_watching
from ..cache import execute
from ..eager import from_host, is_capturing, to_host
from ..pieces import arrays_in
from . import operators
from .gradients import needs_gradient, with_gradient
from .memory import TENSORS, NoMemory, spec_of
from .operators import require_readable, require_replayable, require_writable
from .wrapped_weights import run_unwrapped

__all__ = [
    "LIBRARY",
    "apply",
    "from_host",
    "is_capturing",
    "one_key",
    "require_readable",
    "require_writable",
    "spec_of",
    "to_host",
]

LIBRARY = "Torch"

for name, record in RECORDS.items():
    if record.fields and not issubclass(record.kind, tuple):
        torch.export.register_dataclass(record.kind, serialized_type_name=f"gpukern.{name}")


def one_key(rng: Rng, tensor: Any) -> Key:
    require_replayable(rng, [tensor])
    return take_key(rng, TENSORS.fresh_seed)


def apply(call: Call, differentiable: bool = False) -> list[Any]:
    has_gradient = needs_gradient(call)
    # An operator cannot write a NumPy array, and a mode that records nothing can do without seeing the call.
    is_watched = torch_is_watching() and (not isinstance(call.out, np.ndarray) or torch_is_recording())
    if not (has_gradient or is_watched):
        try:
            return run_unwrapped(execute, call)
        except NoMemory:
            pass
    tensors = arrays_in(call, torch.Tensor)
    if call.stream is not None:
        require_replayable(call.rng, tensors)
        if call.rng is None:
            call = call.changed(rng=take_key(None, TENSORS.fresh_seed))
    return with_gradient(call, apply, differentiable) if has_gradient else operators.apply(call, tensors)
