"""Recognizes a long list of tensors that is laid out as a recent one was, in one call into C++.

An optimizer brings the same thousands of shapes at every step, and reading them in Python takes several times as long.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import torch

# What torch.compile guards its graphs with. It compares each tensor's type, device, dtype, shape, strides and flags,
# and keeps none alive.
_TensorGuards = torch._C._dynamo.guards.TensorGuards
_LONG = 8
# A step has five to seven lists of one length, and a program may have a few optimizers.
_MOST_LISTS = 32
_recent: collections.deque[tuple[int, Any, Any]] = collections.deque(maxlen=_MOST_LISTS)


def remembered(describe: Callable[[Sequence[Any]], Any], tensors: Sequence[Any]) -> Any:
    """`describe(tensors)`, which must depend on their layouts alone. A result of None is not kept."""
    if len(tensors) < _LONG:
        return describe(tensors)
    # A copy, since another thread may add to it.
    for length, guards, description in tuple(_recent):
        if length == len(tensors) and guards.check(*tensors):
            return description
    if (description := describe(tensors)) is not None:
        guards = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        _recent.appendleft((len(tensors), guards, description))
    return description
