"""The checks of a call on logits that read its arrays. One launch looks at them all."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._core.data_checks import BadData, element
from .._core.dtypes import LARGEST_FLOAT, wide
from .._core.operation import Args
from ..backends.interface import Array, Computer, Logits, Peaks
from ._logit_options import OPTIONS, PENALTIES, PER_ROW, unused_penalty


class Limit(NamedTuple):
    """An array with a value for each row, and the range that they must be in."""

    name: str
    array: Array
    low: float
    high: float
    rule: str


def option_limits(args: Args) -> list[Limit]:
    """The limits of the options that are arrays. Where an option has two, the second is the tighter."""
    # Any integer is a seed.
    arrays = {name: value for name in (*PER_ROW, "row_steps") if hasattr(value := getattr(args, name, None), "shape")}
    limits = [Limit(name, array, *OPTIONS[name][1:]) for name, array in arrays.items()]
    for name in PENALTIES:
        if name in arrays and (rule := unused_penalty(name, vars(args))):
            off: Any = OPTIONS[name].off
            limits.append(Limit(name, arrays[name], off, off, rule))
    return limits


def is_bad(backend: Computer, peaks: Peaks, limits: Sequence[Limit], drafts: Array | None = None) -> bool:
    """Only the reference says so at once. The functions below then word the error."""
    tightest = {limit.name: (limit.array, limit.low, limit.high) for limit in limits}
    return bool(backend.has_bad_row(peaks, list(tightest.values()), drafts))


def require_good(backend: Computer, logits: Logits, peaks: Peaks, limits: Sequence[Limit]) -> None:
    if is_bad(backend, peaks, limits):
        require_within(backend, limits)
        require_finite_peaks(backend, "logits", logits, peaks)


def require_good_options(backend: Computer, limits: Sequence[Limit], logits: Array) -> None:
    """The kernel that checks such `logits` serves options of every dtype, where `require_within` has one each."""
    if limits and is_bad(backend, Peaks(backend.memory.empty((0, 1), wide(logits.dtype))), limits):
        require_within(backend, limits)


def require_within(backend: Computer, limits: Sequence[Limit]) -> None:
    for name, array, low, high, rule in limits:
        if (position := backend.find_outside(array, low, high)) is not None:
            index = tuple(map(int, np.unravel_index(position, array.shape)))
            shown = index[0] if len(index) == 1 else index
            row = f", for row {shown}" if index else ""
            raise BadData.at(position, array.shape, f"{name} must {rule}, got {element(array, position)}", after=row)


def require_finite_peaks(backend: Computer, name: str, logits: Logits, peaks: Peaks) -> None:
    for own, maxima in (logits, peaks.adjusted), (Logits(logits.values), peaks.raw):
        if maxima is not None and not np.isfinite(maxima).all():
            refuse_row(backend, name, own, int(np.isfinite(maxima).argmin()))


def refuse_row(backend: Computer, name: str, logits: Logits, row: int) -> NoReturn:
    shape = logits.values.shape[:-1]
    index = tuple(map(int, np.unravel_index(row, shape)))
    for label, array, low, rule in (
        (name, logits.values, -math.inf, "be finite or -inf"),
        ("bias", logits.bias, -math.inf, "be finite or -inf"),
        ("output_counts", logits.output_counts, 0, "not be negative"),
    ):
        if array is None:
            continue
        own = zip(index[len(index) + 1 - array.ndim :], array.shape, strict=False)
        values = backend.memory.dense(array[tuple(i * (n != 1) for i, n in own)])
        if (column := backend.find_outside(values, low, LARGEST_FLOAT)) is not None:
            got = element(values, column)
            raise BadData.in_row(row, shape, f"{label} must {rule}, got {got}", f" at index {column}")
    after = " after its bias, bitmask and penalties, or these overflow" if logits.is_adjusted else ""
    raise BadData.in_row(row, shape, f"{name} must have a token that is not masked, got only -inf", after)
