"""Whether the arrays that a call writes share memory with its others. This depends on addresses, so each call asks."""

import functools
import struct
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._core.operation import Op
from .._core.shapes import extent, is_contiguous
from .kinds import Layout
from .signature import Argument

# The exact test can take exponential time on unusual strides.
_MOST_WORK: Any = 10**5


class OverlapCheck(NamedTuple):
    arrays: list[Argument]
    # Takes the address of each.
    check: Callable[..., None]


def overlap_check(arrays: Sequence[Argument], op: Op) -> OverlapCheck | None:
    """None if there is nothing to check."""
    arrays = [array for array in arrays if 0 not in array.layout.shape]
    outs = [array for array in arrays if array.name is None]
    inputs = [array for array in arrays if array.name is not None]
    if outs and inputs:
        checks = [_out_apart(out, inputs, op) for out in outs]
        return OverlapCheck([*outs, *inputs], checks[0] if len(outs) == 1 else functools.partial(_each, checks))
    if len(inputs) > 1 and any(array.is_written for array in inputs):
        return OverlapCheck(inputs, _written_apart(inputs, op))
    return None


def _extent(array: Argument) -> tuple[int, int]:
    return extent(array.layout.shape, array.layout.strides, array.layout.dtype.itemsize)


def _each(checks: Sequence[Callable[..., None]], *addresses: int) -> None:
    for check, start in zip(checks, addresses, strict=False):
        check(start, *addresses[len(checks) :])


def _out_apart(out: Argument, inputs: Sequence[Argument], op: Op) -> Callable[..., None]:
    low, high = _extent(out)
    read_anywhere = {name for name, wanted in op.inputs.items() if wanted.read_anywhere or not op.in_place}
    in_place = [own.name not in read_anywhere for own in inputs]
    # For each input: the range of its distance from `out` in which their bytes may meet, and whether it may be `out`.
    limits = [
        (low - _extent(own)[1], high - _extent(own)[0], is_allowed and _are_alike(own.layout, out.layout), own)
        for own, is_allowed in zip(inputs, in_place, strict=True)
    ]

    def check(start: int, *addresses: int) -> None:
        for i, (before, after, may_be_out, own) in enumerate(limits):
            distance = addresses[i] - start
            if not before < distance < after or (may_be_out and distance == 0):
                continue
            if _share(own, addresses[i], out, start):
                but = ", without being that input" if in_place[i] else ""
                raise ValueError(f"out overlaps an input, {own.label}{but}")

    return check


def _written_apart(arrays: Sequence[Argument], op: Op) -> Callable[..., None]:
    """Arrays that are only read may share memory among themselves."""
    lows, highs = np.array(list(map(_extent, arrays))).T
    is_written = np.array([array.is_written for array in arrays])
    pack = struct.Struct(f"{len(arrays)}q").pack

    # An optimizer brings the same addresses at every step, and they need checking only once.
    @functools.lru_cache(maxsize=1)
    def check(*given: int) -> None:
        addresses = np.frombuffer(pack(*given), np.int64)
        order = (addresses + lows).argsort(kind="stable")
        starts = (addresses + lows)[order]
        ends = (addresses + highs)[order]
        written = is_written[order]
        # How far the arrays before each one reach: all of them, and the written ones.
        reach = np.maximum.accumulate(ends)
        written_reach = np.maximum.accumulate(ends * written)
        # A written array must start beyond all of those, and any other beyond the written ones.
        starts_too_early = starts[1:] < np.where(written[1:], reach[:-1], written_reach[:-1])
        for later in 1 + np.flatnonzero(starts_too_early):
            for earlier in np.flatnonzero(ends[:later] > starts[later]):
                i, j = order[earlier], order[later]
                if given[i] == given[j] and _may_be_one(arrays[i], arrays[j], op):
                    continue
                if (is_written[i] or is_written[j]) and _share(arrays[i], given[i], arrays[j], given[j]):
                    names = f"{arrays[i].label} and {arrays[j].label}"
                    raise ValueError(f"{names} share memory, which the call would write")

    return check


def _may_be_one(a: Argument, b: Argument, op: Op) -> bool:
    pairs = {(name, wanted.may_be) for name, wanted in op.inputs.items()}
    is_allowed = (a.name, b.name) in pairs or (b.name, a.name) in pairs
    return is_allowed and a.index == b.index and _are_alike(a.layout, b.layout)


def _are_alike(a: Layout, b: Layout) -> bool:
    """Whether, from one address, they have each element at the same place."""

    def steps(layout: Layout) -> list[tuple[int, int]]:
        if is_contiguous(layout.shape, layout.strides, layout.dtype.itemsize):
            return [(int(np.prod(layout.shape)), layout.dtype.itemsize)]
        return [step for step in zip(layout.shape, layout.strides, strict=True) if step[0] > 1]

    return a.dtype.itemsize == b.dtype.itemsize and steps(a) == steps(b)


def _share(a: Argument, a_address: int, b: Argument, b_address: int) -> bool:
    try:
        return np.shares_memory(_outline(a.layout, a_address), _outline(b.layout, b_address), _MOST_WORK)
    except np.exceptions.TooHardError:
        # An array that is not dense goes through a copy, so the result is right either way.
        return False


def _outline(layout: Layout, address: int) -> np.ndarray:
    """A NumPy array with the same addresses, which is never read."""
    fields = {"shape": layout.shape, "strides": layout.strides, "typestr": f"|V{layout.dtype.itemsize}", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=fields | {"data": (address, True)}))
