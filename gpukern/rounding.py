"""Stochastic rounding to narrow floats and integers."""

import math
from typing import Any

from . import _arguments as arguments
from ._call import Call
from ._dtypes import BFLOAT16, E4M3, E5M2, FLOAT16, FLOAT32, FLOATS, INTEGERS, UINT8, DTypeSet
from ._keys import Rng
from .backends import HOST, owner_of
from .backends.interface import Array

__all__ = ["stochastic_round"]

_TARGETS = DTypeSet(
    "float32, bfloat16, float16, float8_e4m3fn, float8_e5m2 or an 8-, 16- or 32-bit integer type",
    *(FLOAT32, BFLOAT16, FLOAT16, E4M3, E5M2),
    *(dtype for dtype in INTEGERS if dtype.itemsize < 8),
)
_FLOAT8 = frozenset((E4M3, E5M2))


def stochastic_round(
    x: Any,
    dtype: Any,
    *,
    saturate: bool = False,
    rng: Rng = None,
    offset: int = 0,
    out: Array | None = None,
    check: bool = True,
) -> Array:
    """One of the two neighbours of each value in `dtype`: the farther from zero with probability equal to
    the fraction, to within 2**-16. Subnormals are rounded too; exact values, the sign of zero and NaN are kept.

    It rounds as if the exponent had no upper limit. A result above the largest finite value is inf (NaN for
    float8_e4m3fn), unless `saturate` clamps it, and inf with it. Integers always saturate, and NaN to an
    integer is an error (0 with `check=False`). On a device, float8 results are uint8 codes.

    >>> x = np.full(100_000, 1 + 2**-9, np.float32)  # a quarter of the way to the next bfloat16
    >>> rounded = gk.rounding.stochastic_round(x, "bfloat16", rng=0)
    >>> round(float(np.mean(rounded > 1)), 2)
    0.25
    """
    call = Call(rng, x=x, out=out)
    x = call.take("x", x)
    target, saturate = arguments.dtype_in("dtype", dtype, _TARGETS), arguments.flag("saturate", saturate)
    origin = arguments.origin(offset, x.shape)
    stored, codes_out = target, out
    if target in _FLOAT8:
        stored = UINT8
        if owner_of(out) is HOST and out is not None and out.dtype == target:
            codes_out = out.view(UINT8)
    result = call.output(codes_out, x.shape, stored, x)
    if arguments.flag("check", check) and target in INTEGERS and x.dtype in FLOATS:
        call.require_within("x", x, -math.inf, math.inf, f"have no NaN when rounded to {target}")
    call.backend.stochastic_round(result, x, target, saturate, call.stream(rng, "stochastic_round"), origin)
    result = call.give(result, codes_out)
    if out is not None:
        return out
    return result.view(target) if stored is not target and call.home is HOST else result
