"""Recognizes a long list of tensors that is laid out as a recent one was, in one call into C++.

An optimizer brings the same thousands of shapes at every step, and reading them in Python takes several times as long.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.torch_private import layout_guard

_LONG = 8
# A step has five to seven lists of one length, and a program may have a few optimizers.
_MOST_LISTS = 32
_recent: collections.deque[tuple[int, Any, Any]] = collections.deque(maxlen=_MOST_LISTS)


def remembered(describe: Callable[[Sequence[Any]], Any], tensors: Sequence[Any]) -> Any:
    """`describe(tensors)`, which must depend on their layouts alone. A result of None is not kept."""
    if len(tensors) < _LONG:
        return describe(tensors)
    # A copy, since another thread may add to it.
    for length, is_alike, description in tuple(_recent):
        if length == len(tensors) and is_alike(*tensors):
            return description
    if (description := describe(tensors)) is not None:
        _recent.appendleft((len(tensors), layout_guard(tensors), description))
    return description
