"""Implicit reparameterization gradients of gamma and beta draws (Figurnov, Mohamed and Mnih, 2018).

Each is the chain rule over the slopes of its gamma draws, d ln(draw) / d shape. An operation that gives the slopes
takes all the inputs of the one that drew, so that vmap and sharding give both the same noise.
_dirichlet.py does likewise.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .._core.keys import Key
from .._core.operation import KEY_STEP, Args, Call, Op, Spec
from .._interop import apply, of_one_library
from ..backends.interface import Array, Computer, Origin, Stream
from ._laws import law_shape, sampler


def no_second_derivative(*_: Any) -> NoReturn:
    """The gradient of slopes. With none, JAX would take them for constants, and give a wrong second derivative."""
    raise NotImplementedError("draws of gamma, beta and dirichlet have no second derivatives")


def _slopes_op(name: str, parameters: tuple[str, str], shapes: int) -> Op:
    """The first `shapes` of the `parameters` are those of gamma draws."""

    def run(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
        for which, result in enumerate(results):
            backend.gamma_slopes(result, getattr(args, parameters[which]), which == 1, stream, origin)

    def infer(args: Args) -> list[Spec]:
        return [Spec(law_shape(args, parameters), args.precision)] * shapes

    return dataclasses.replace(sampler(name, *parameters), infer=infer, run=run, gradient=no_second_derivative)


GAMMA_SLOPES = _slopes_op("gamma_slopes", ("shape", "scale"), 1)
BETA_SLOPES = _slopes_op("beta_slopes", ("a", "b"), 2)


def with_same_noise(call: Call, op: Op, **static: Any) -> list[Any]:
    arrays, key = call.arrays.copy(), call.rng
    if KEY_STEP in arrays and isinstance(key, Key):
        key = Key(key.seed, arrays.pop(KEY_STEP), key.name)
    place: dict[str, Any] = {"offset": call.offset, "full_shape": call.full_shape}
    return apply(op, arrays, call.static | static, rng=key, stream=call.stream, check=False, **place)


def unrounded(call: Call, results: Sequence[Any]) -> Any:
    """The draws in the working precision. The floor of a 16-bit draw would outweigh the true gradient of a tiny one."""
    if call.static["result"].itemsize > 2:
        return results[0]
    return with_same_noise(call, call.op, result=call.static["precision"])[0]


def gamma_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    # The slope is that of the true draw even where the result was raised to its floor, so a logarithm that is taken
    # of the result has the right gradient too.
    by_log = cotangents[0] if call.static["law"] == "LogGamma" else cotangents[0] * unrounded(call, results)
    found = {}
    if of_one_library(call.arrays["shape"], by_log):
        found["shape"] = by_log * with_same_noise(call, GAMMA_SLOPES)[0]
    if of_one_library(call.arrays["scale"], by_log):
        found["scale"] = by_log / call.arrays["scale"]
    return found


def beta_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    share, (of_a, of_b) = unrounded(call, results), with_same_noise(call, BETA_SLOPES)
    rest = 1 - share
    if call.static.get("lowered"):
        # The cotangent of ln(1 - x) was divided by this gap, so multiplying by it leaves the true draw's gradient.
        rest = rest + (rest == 0) * float(np.finfo(call.static["precision"]).epsneg)
    by_logit = cotangents[0] * share * rest
    return {"a": by_logit * of_a, "b": -by_logit * of_b}
