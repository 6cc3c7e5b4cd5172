"""What every library's autograd needs to know of an operation. A gradient is right or refused, and never just 0."""

from collections.abc import Sequence
from typing import Any

from .dtypes import FLOAT8S, FLOATS
from .operation import Call, Op, Spec


def varying_results(op: Op, results: Sequence[Spec]) -> list[int]:
    """The places of the results that a cotangent can reach: the floats, but for scales and thresholds."""
    floats = [i for i, result in enumerate(results) if result.dtype in FLOATS or result.dtype in FLOAT8S]
    return [i for i in floats if i not in op.constant_results]


def varying_inputs(op: Op) -> list[str]:
    """The names of the inputs that are owed a gradient, where they are arrays of floats."""
    return [name for name in op.inputs if name not in op.constant_inputs]


def differentiated(call: Call) -> Call:
    """The call that is made in its place where a gradient is taken."""
    return call.changed(static=call.static | (call.op.when_differentiated or {}))


def kept_results(op: Op, results: Sequence[Any]) -> Sequence[Any]:
    """The results that the op's gradient reads."""
    if op.when_differentiated:
        return [results[i] for i in op.constant_results]
    return () if op.keep or not op.gradient else results


def inputs_only(call: Call) -> dict[str, Any]:
    """The `keep` of a gradient that reads no result. The caller may then change the results in place."""
    return call.arrays


def nothing(call: Call) -> dict[str, Any]:
    """The `keep` of a gradient that reads only the cotangents."""
    return {}


def no_gradient(op: Op, name: str, remedy: str) -> str:
    """The message for a gradient that is missing. `remedy` is the library's way to make the input a constant."""
    if op.name.endswith(("_gradient", "_slopes")):
        return f"gpukern has no second derivatives: {op.name} cannot be differentiated. For a constant, use {remedy}"
    if not name.isidentifier():
        remedy = remedy.replace(name, "value")
    message = f"{op.name} has no gradient in {name}. To treat the result as a constant, pass {remedy}"
    return f"{message}. For a straight-through gradient, use fake_quantize" if "quantize" in op.name else message
