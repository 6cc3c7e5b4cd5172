"""What the adapters share for taking a call apart: its arrays, and the pieces that Dask, DTensor and JAX cut."""

from collections.abc import Callable, Sequence
from typing import Any

from .._core.operation import Call, Description


def converted(call: Call, kind: type | tuple[type, ...], convert: Callable[[str, Any], Any]) -> dict[str, Any]:
    """The call's arrays, with convert(name, array) in place of each that is of `kind`."""
    arrays = call.arrays.copy()
    for name, value in arrays.items():
        if isinstance(value, kind):
            arrays[name] = convert(name, value)
        elif type(value) is list:
            arrays[name] = [convert(name, item) if isinstance(item, kind) else item for item in value]
    return arrays


def arrays_in(call: Call, kind: type | tuple[type, ...]) -> list[Any]:
    """The call's arrays that are of `kind`, `out` included."""
    values = (*call.arrays.values(), call.out)
    return [item for value in values for item in (value if type(value) is list else (value,)) if isinstance(item, kind)]


def with_totals(call: Call, description: Description, apply: Callable[[Call], Sequence[Any]]) -> Call:
    """The call, with the inputs that depend on all the data worked out."""
    if not description.split.totals:
        return call
    op, names = description.split.totals
    totals = apply(call.changed(op=op, rng=None, stream=None, offset=0, full_shape=None, out=None))
    return call.changed(arrays=call.arrays | dict(zip(names, totals, strict=True)))


def through_parts(call: Call, description: Description, apply: Callable[[Call], Sequence[Any]]) -> list[Any]:
    """For results that cannot be merged, such as thresholds. They are worked out from ones that can: histograms."""
    assert description.split.through
    op, finish = description.split.through
    return list(finish(description.args, *apply(call.changed(op=op))))
