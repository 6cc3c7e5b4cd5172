"""The gradient of a float16 draw that underflowed, and was raised to a floor.

A smooth function of the draw needs the true value in the chain rule, and a logarithm needs the floor. Mostly the floor
serves both. Where it does not, the true value is taken, if the call's other draws show that the loss is smooth.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import arguments
from .._core.dtypes import FLOAT16, FLOAT32
from .._core.operation import ARRAY, Args, Call, Op, Spec
from .._core.splits import uncut
from .._interop import apply, of_one_library
from ..backends.interface import Array, Computer, Origin, Stream

# The share of a draw's gradient by which its floor may be wrong. See `floor_is_harmless`.
FLOOR_BIAS = 1 / 32
# What a float16 share is raised to. A gamma draw is raised to the least normal number.
LEAST_FLOAT16_SHARE = 2.0**-24
# A draw is clear of the floor from this many times it.
_CLEAR = 64
# A smooth loss is at most this many times as steep at the floor as it is at such draws.
_STEEPER = 4


def floor_is_harmless(floor: float, shape: Any, mean_slope: Any) -> Any:
    """Whether a draw that was raised to `floor` may pass for the true one in a gradient.

    A logarithm of the draw divides its cotangent by the floor, and is right only if the floor is multiplied back.
    That adds about floor / shape**2 to the gradient of the mean draw, whose true value is `mean_slope`.
    """
    return shape * shape * mean_slope * FLOOR_BIAS >= floor


def _refuse_steep(backend: Computer, args: Args) -> None:
    if backend.find_outside(args.is_steep, 0, 0) is not None:
        raise ValueError(
            "float16 draws underflowed, and the loss may be steep there, as a logarithm is, so its gradient could be "
            "far too small: draw in float32, or take logarithms with log=True"
        )


def _run_zero(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    backend.fill(results[0], np.zeros((), FLOAT32))


# It gives 0, which is added to the gradient so that no compiler drops the check.
_REFUSE_STEEP = Op(
    "floor_gradient",
    {"is_steep": ARRAY},
    lambda args: [Spec((), FLOAT32)],
    _run_zero,
    uncut,
    _refuse_steep,
    constant_inputs=("is_steep",),
    constant_results=(0,),
)


def _zero_unless_steep(draws: Any, cotangent: Any, is_lost: Any, floor: float) -> Any:
    """With no draw clear of the floor, nothing shows that the loss is smooth, so it counts as steep."""
    slopes = abs(cotangent + 0 * draws)
    is_lost, is_clear = is_lost & (slopes > 0), (draws >= _CLEAR * floor) & (slopes > 0)
    at_the_floor = (slopes * is_lost).sum() / is_lost.sum()
    elsewhere = (slopes * is_clear).sum() / is_clear.sum()
    # An overflow is left for a loss scaler to find.
    is_steep = ~(at_the_floor <= _STEEPER * elsewhere) & (at_the_floor < math.inf)
    return apply(_REFUSE_STEEP, {"is_steep": 1.0 * is_steep}, {})[0]


def raised(
    call: Call, draws: Any, cotangent: Any, floor: float, names: Sequence[str], mean_slope: Callable[..., Any]
) -> Any:
    """Unrounded draws, raised to the `floor` of a float16 result where that is harmless or the call is `floored`."""
    if call.static["result"] != FLOAT16:
        return draws
    is_low = is_raised = draws < floor
    if not call.static.get("floored"):
        parameters = [call.arrays[name] for name in names]
        if all(arguments.is_number(own) or of_one_library(own, draws) for own in parameters):
            # The sums bring float16 parameters to the working precision.
            wide = [own + 0 * is_low * draws for own in parameters]
            is_raised = is_low & floor_is_harmless(floor, wide[0], mean_slope(*wide))
        else:
            is_raised = is_low & False
        if call.check:
            draws = draws + _zero_unless_steep(draws, cotangent, is_low & ~is_raised, floor)
    return draws * ~is_raised + floor * is_raised
