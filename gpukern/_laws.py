"""Checking the parameters of an element-wise law."""

import functools
import math

import numpy as np

from ._arguments import Shape, place
from ._call import Call
from .backends import HOST
from .backends.interface import Law, LawName, Operand

_INTEGERS = ("low", "high", "low must be below high, and the integers between must fit {dtype}")
_GAMMA = ("shape", "scale", "shape and scale must be finite and not negative")
_RULES: dict[LawName, tuple[str, str, str]] = {
    "Integers": _INTEGERS,
    "ClosedIntegers": _INTEGERS,
    "Uniform": ("low", "high", "[low, high) must hold a {dtype} value, and its ends and width must be finite there"),
    "Normal": ("loc", "scale", "loc must be finite, and scale finite and not negative"),
    "Gamma": _GAMMA,
    "LogGamma": _GAMMA,
}


@functools.lru_cache(maxsize=1024)
def accepts_numbers(law: Law) -> bool:
    return HOST.find_invalid(law, ()) is None


def require_valid(call: Call, law: Law) -> None:
    """Raises if any pair of parameters is bad. Only array parameters make this wait for the device."""
    shapes = [getattr(operand, "shape", None) for operand in (law.first, law.second)]
    shape = np.broadcast_shapes(*(s for s in shapes if s is not None)) if shapes != [None, None] else None
    if shape is None:
        position, shape = None if accepts_numbers(law) else 0, ()
    else:
        position = call.backend.find_invalid(law, shape)
    if position is None:
        return
    first_name, second_name, rule = _RULES[law.name]
    first, second = (_element(call, operand, position, shape) for operand in (law.first, law.second))
    second += law.name == "ClosedIntegers"
    got = f"{first_name}={first} and {second_name}={second}{place(position, shape)}"
    raise ValueError(f"{rule.format(dtype=law.dtype)}, got {got}")


def _element(call: Call, operand: Operand, position: int, shape: Shape) -> float:
    if not hasattr(operand, "shape"):
        return operand
    index = np.unravel_index(position, shape)[len(shape) - operand.ndim :]
    own = sum(
        int(i) % n * math.prod(operand.shape[k + 1 :])
        for k, (i, n) in enumerate(zip(index, operand.shape, strict=True))
    )
    return call.element(operand, own)
