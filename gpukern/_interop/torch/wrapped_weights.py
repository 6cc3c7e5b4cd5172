"""The weights of torchao's low-precision training. Each wraps a plain tensor, which it quantizes when it is used."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..._core.operation import Call
from ..pieces import arrays_in, converted

# Where each class keeps its values. No general rule can tell these from wrappers whose inner tensor holds codes.
_ATTRIBUTES = {
    "WeightWithDynamicFloat8CastTensor": "_tensor",
    "TrainingWeightWrapperBaseTensor": "_data",
    "Int8MixedPrecisionTrainingLinearWeight": "_data",
    "BitNetTrainingLinearWeight": "_data",
}


@functools.cache
def _attribute_of(kind: type) -> str | None:
    names = [base.__name__ for base in kind.__mro__ if base.__module__.startswith("torchao.")]
    return next((_ATTRIBUTES[name] for name in names if name in _ATTRIBUTES), None)


def unwrapped(tensor: Any) -> Any:
    """The tensor inside such a weight, and anything else itself."""
    attribute = _attribute_of(type(tensor))  # type: ignore[arg-type]
    return getattr(tensor, attribute) if attribute else tensor


def run_unwrapped(execute: Callable[[Call], list[Any]], call: Call) -> list[Any]:
    """`execute(call)`, with plain tensors in place of such weights."""
    if not any(map(_attribute_of, set(map(type, arrays_in(call, torch.Tensor))))):
        return execute(call)
    arrays = converted(call, torch.Tensor, lambda _, tensor: unwrapped(tensor))
    results = execute(call.changed(arrays=arrays, out=unwrapped(call.out)))
    # Autograd watches the wrappers.
    written = call.changed(arrays={name: call.arrays[name] for name in call.op.mutates})
    torch.autograd.graph.increment_version(arrays_in(written, torch.Tensor))
    return results if call.out is None else [call.out]
