"""Reparameterization gradients. Those of gamma and beta draws are implicit (Figurnov, Mohamed and Mnih, 2018).

Each of these two is the chain rule over the slopes of its gamma draws, d ln(draw) / d shape. No gradient keeps a draw:
it is made again. An operation that serves a gradient takes all the inputs of the one that drew, so that vmap and
sharding give both the same noise. _dirichlet.py does likewise.
"""

import dataclasses
import math
import sys
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from .._core import arguments
from .._core.data_checks import require_within
from .._core.dtypes import FLOAT16
from .._core.keys import Key
from .._core.operation import KEY_STEP, Args, Call, Op, Spec
from .._interop import apply, of_one_library
from ..backends.interface import Array, Computer, Law, Origin, Stream
from ._floors import LEAST_FLOAT16_SHARE, raised
from ._laws import law_shape, sampler


def require_positive(backend: Computer, args: Args) -> None:
    """The `check` of an operation that serves a gradient. A parameter of 0 is a valid one for a draw."""
    for name in args.positive:
        rule = "be positive for a draw to have a gradient in it (detach it, or clamp it above 0)"
        require_within(backend, name, getattr(args, name), sys.float_info.min, math.inf, rule)


def _slopes_op(name: str, parameters: tuple[str, str], shapes: int) -> Op:
    """The first `shapes` of the `parameters` are those of gamma draws."""

    def run(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
        for which, result in enumerate(results):
            backend.gamma_slopes(result, getattr(args, parameters[which]), which == 1, stream, origin)

    def infer(args: Args) -> list[Spec]:
        return [Spec(law_shape(args, parameters), args.precision)] * shapes

    return dataclasses.replace(sampler(name, *parameters), infer=infer, run=run)


def _unit_draws_op(name: str, *parameters: str) -> Op:
    """The draws of a law with the parameters 0 and 1, whatever the call's own are."""

    def run(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
        backend.sample(results[0], Law(args.law, (0.0, 1.0), args.result, args.precision), stream, origin)

    return dataclasses.replace(sampler(name, *parameters), run=run, constant_results=(0,))


GAMMA_SLOPES = _slopes_op("gamma_slopes", ("shape", "scale"), 1)
BETA_SLOPES = _slopes_op("beta_slopes", ("a", "b"), 2)
_CHECKED_GAMMA_SLOPES = dataclasses.replace(GAMMA_SLOPES, name="checked_gamma_slopes", check=require_positive)
_CHECKED_GAMMA = dataclasses.replace(sampler("gamma_gradient", "shape", "scale"), check=require_positive)
_UNIT_NORMAL = _unit_draws_op("normal_slopes", "loc", "scale")
_UNIT_UNIFORM = _unit_draws_op("uniform_slopes", "low", "high")


def with_same_noise(call: Call, op: Op, **static: Any) -> list[Any]:
    """Runs `op` on the call's arrays and noise. If the call was checked, so are the parameters in `positive`."""
    arrays, key = call.arrays.copy(), call.rng
    if KEY_STEP in arrays and isinstance(key, Key):
        key = Key(key.seed, arrays.pop(KEY_STEP), key.name)
    place: dict[str, Any] = {"offset": call.offset, "full_shape": call.full_shape}
    check = call.check and bool(static.get("positive"))
    return apply(op, arrays, call.static | static, rng=key, stream=call.stream, check=check, **place)


def unrounded(call: Call, op: Op, **static: Any) -> Any:
    """The draws again, in the working precision."""
    return with_same_noise(call, op, result=call.static["precision"], **static)[0]


def nan_at_zero(call: Call, slopes: Any, parameter: Any) -> Any:
    """What an unchecked call gives where a checked one raises. The slope is 0 there."""
    return slopes if call.check else slopes / (parameter != 0)


def uniform_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    unit = unrounded(call, _UNIT_UNIFORM)
    return {"low": cotangents[0] * (1 - unit), "high": cotangents[0] * unit}


def normal_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    found = {"loc": cotangents[0]}
    if "scale" in call.wanted:
        found["scale"] = cotangents[0] * unrounded(call, _UNIT_NORMAL)
    return found


def truncated_normal_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    """The bounds have none."""
    found, loc = {"loc": cotangents[0]}, call.arrays["loc"]
    if "scale" in call.wanted and (arguments.is_number(loc) or of_one_library(loc, cotangents[0])):
        # Which attempt is accepted depends on the result's dtype, so these draws are rounded.
        found["scale"] = cotangents[0] * ((with_same_noise(call, call.op)[0] - loc) / call.arrays["scale"])
    return found


def gamma_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    # The slope is that of the true draw even where the result was raised to its floor, so a logarithm that is taken
    # of the result has the right gradient too.
    by_log, found = cotangents[0], {}
    if call.static["law"] == "Gamma":
        draws = unrounded(call, _CHECKED_GAMMA, positive=("scale",) if "scale" in call.wanted else ())
        floor = float(ml_dtypes.finfo(FLOAT16).smallest_normal)
        by_log = by_log * raised(call, draws, by_log, floor, ("shape", "scale"), lambda shape, scale: scale)
    if "shape" in call.wanted:
        (slopes,) = with_same_noise(call, _CHECKED_GAMMA_SLOPES, positive=("shape",))
        found["shape"] = by_log * nan_at_zero(call, slopes, call.arrays["shape"])
    if "scale" in call.wanted:
        found["scale"] = by_log / call.arrays["scale"]
    return found


def beta_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    share, (of_a, of_b) = unrounded(call, call.op), with_same_noise(call, BETA_SLOPES)
    rest = 1 - share
    if call.static.get("floored"):
        # The cotangent of ln(1 - x) was divided by the gap that the caller sees, which is at least one last place.
        rest = 1 - with_same_noise(call, call.op)[0] if call.static["result"].itemsize == 2 else rest
        rest = rest + (rest == 0) * float(ml_dtypes.finfo(call.static["result"]).epsneg)
    share = raised(call, share, cotangents[0], LEAST_FLOAT16_SHARE, ("a", "b"), lambda a, b: b / (a + b) ** 2)
    by_logit = cotangents[0] * share * rest
    return {"a": by_logit * of_a, "b": -by_logit * of_b}
