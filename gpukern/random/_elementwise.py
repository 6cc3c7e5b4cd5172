"""The samplers that draw each element on its own."""

from typing import Any

from .._core import arguments
from .._core.arguments import Size
from .._core.array_types import AnyArray, ArrayLike, DTypeLike, IntegersLike
from .._core.derivatives import inputs_only
from .._core.dtypes import FLOAT32, INT64, WITHIN_INT64
from .._core.keys import Rng
from .._core.operation import Input, Op
from .._core.shards import Offset
from .._interop import apply, is_array, traceable
from ..backends.interface import Array, LawName
from ._gradients import (
    GAMMA_SLOPES,
    beta_gradient,
    gamma_gradient,
    normal_gradient,
    truncated_normal_gradient,
    uniform_gradient,
)
from ._laws import dtype_of, float_dtypes, float_options, law_options, sampler

INTEGERS = sampler("integers", "low", "high", kind=Input(WITHIN_INT64, number=int, broadcasts=True))
UNIFORM = sampler("uniform", "low", "high", gradient=uniform_gradient, keep=inputs_only)
NORMAL = sampler("normal", "loc", "scale", gradient=normal_gradient, keep=inputs_only)
TRUNCATED_NORMAL = sampler(
    "truncated_normal", "lower", "upper", "loc", "scale", gradient=truncated_normal_gradient, keep=inputs_only
)
GAMMA = sampler("gamma", "shape", "scale", gradient=gamma_gradient, keep=inputs_only)
BETA = sampler("beta", "a", "b", gradient=beta_gradient, keep=inputs_only)


def _sample_floats(
    op: Op,
    law: LawName,
    parameters: dict[str, Any],
    size: Size | None,
    dtype: Any,
    rng: Rng,
    offset: Offset,
    full_shape: Size | None,
    out: Array | None,
    check: bool,
    differentiable: bool = False,
) -> Array:
    static = float_options(law, size, dtype, out, parameters)
    return apply(
        op,
        parameters,
        static,
        rng=rng,
        stream=(op.name,),
        offset=offset,
        full_shape=full_shape,
        out=out,
        check=check,
        differentiable=arguments.flag("differentiable", differentiable),
    )[0]


@traceable
def integers(
    low: IntegersLike,
    high: IntegersLike,
    size: Size | None = None,
    *,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
    check: bool = True,
) -> Array:  # size, or else the parameters' broadcast shape
    """Unbiased integers in [low, high), which must lie within int64.

    `dtype` is by default that of `out`, else int64. The values do not depend on it.

    >>> sorted(set(gk.random.integers(1, 7, 100, rng=0).tolist()))
    [1, 2, 3, 4, 5, 6]
    """
    if arguments.is_number(low):
        low = arguments.integer("low", low, -(2**63))
    # A number goes as the last integer included, since 2**63 itself is no int64.
    if closed := arguments.is_number(high):
        high = arguments.integer("high", high, 1 - 2**63, 2**63) - 1
    if dtype is not None:
        result = arguments.dtype_in("dtype", dtype, WITHIN_INT64)
    else:
        result = dtype_of("out", out, WITHIN_INT64) if is_array(out) else INT64
    static = law_options(
        "ClosedIntegers" if closed else "Integers", size, out, {"result": result, "precision": FLOAT32}
    )
    bounds = {"low": low, "high": high}
    return apply(
        INTEGERS,
        bounds,
        static,
        stream=("integers",),
        out=out,
        rng=rng,
        offset=offset,
        full_shape=full_shape,
        check=check,
    )[0]


@traceable
def uniform(
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    size: Size | None = None,
    *,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
    check: bool = True,
    differentiable: bool = False,
) -> Array:  # size, or else the parameters' broadcast shape
    """Uniform in [low, high). It never returns `high` or anything below `low`, in any dtype.

    The unit variate has 24 bits, or 53 in float64. `differentiable` is as in `normal`.

    >>> float(gk.random.uniform(size=10_000, dtype="bfloat16", rng=0).astype("float32").max())
    0.99609375
    """
    parameters = {"low": low, "high": high}
    return _sample_floats(
        UNIFORM, "Uniform", parameters, size, dtype, rng, offset, full_shape, out, check, differentiable
    )


@traceable
def normal(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Size | None = None,
    *,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
    check: bool = True,
    differentiable: bool = False,
) -> Array:  # size, or else the parameters' broadcast shape
    """Normal with mean `loc` and deviation `scale`, by the method of Box and Muller.

    The tails end at 6.66 deviations, or 9.42 in float64.

    With `differentiable`, and always under `jax.grad`, a draw has its reparameterization gradient.

    >>> x = gk.random.normal(10.0, 2.0, 100_000, rng=0)
    >>> round(float(x.mean()), 1), round(float(x.std()), 1)
    (10.0, 2.0)
    """
    parameters = {"loc": loc, "scale": scale}
    return _sample_floats(
        NORMAL, "Normal", parameters, size, dtype, rng, offset, full_shape, out, check, differentiable
    )


@traceable
def truncated_normal(
    lower: ArrayLike = -2.0,
    upper: ArrayLike = 2.0,
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Size | None = None,
    *,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
    check: bool = True,
    differentiable: bool = False,
) -> Array:  # size, or else the parameters' broadcast shape
    """A normal between loc + `lower` x scale and loc + `upper` x scale. A bound may be infinite.

    It is exact however far out or narrow the bounds are. It takes about two attempts on average at worst, or
    up to 97 where most of the mass would round to outside the bounds.
    No rounded value lies outside the bounds, and none piles up at them. `differentiable` is as in `normal`, for `loc`
    and `scale`.

    >>> x = gk.random.truncated_normal(8.0, 9.0, size=100_000, rng=0)
    >>> bool(x.min() >= 8), round(float(x.mean()), 2)
    (True, 8.12)
    """
    parameters = {"lower": lower, "upper": upper, "loc": loc, "scale": scale}
    return _sample_floats(
        TRUNCATED_NORMAL,
        "TruncatedNormal",
        parameters,
        size,
        dtype,
        rng,
        offset,
        full_shape,
        out,
        check,
        differentiable,
    )


@traceable
def gamma(
    shape: ArrayLike,
    scale: ArrayLike = 1.0,
    size: Size | None = None,
    *,
    log: bool = False,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
    check: bool = True,
    differentiable: bool = False,
) -> Array:  # size, or else the parameters' broadcast shape
    """Gamma, with density proportional to x**(shape - 1) exp(-x / scale), by Marsaglia and Tsang's method.

    A draw too small for the dtype becomes its least normal number; `log=True` gives the true logarithm of
    the same draw. A shape or scale of 0 gives exactly 0.

    With `differentiable`, and always under `jax.grad`, a draw has its implicit reparameterization gradient, to
    first order and in reverse mode. It is right to 2e-5 in float32 and 1e-13 in float64, for positive parameters.

    >>> logs = gk.random.gamma(1e-3, size=100_000, log=True, rng=0)
    >>> round(float(logs.mean()), -2)
    -1000.0
    """
    law: LawName = "LogGamma" if arguments.flag("log", log) else "Gamma"
    parameters = {"shape": shape, "scale": scale}
    return _sample_floats(GAMMA, law, parameters, size, dtype, rng, offset, full_shape, out, check, differentiable)


@traceable
def gamma_slopes(
    shape: ArrayLike,
    scale: ArrayLike = 1.0,
    size: Size | None = None,
    *,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    check: bool = True,
) -> Array:  # size, or else the parameters' broadcast shape
    """d ln(x) / d shape for the draws x that `gamma` gives with these arguments, for use without an autograd.

    Slopes are float32, or float64 where the draws are worked in that. They are 0 at shape 0, and at most the
    dtype's largest number.

    >>> slopes = gk.random.gamma_slopes(1e-3, size=100_000, rng=0)
    >>> round(float(slopes.mean()), -5)
    1000000.0
    """
    parameters = {"shape": shape, "scale": scale}
    static = law_options("Gamma", size, None, float_dtypes(dtype, None, parameters))
    call: dict[str, Any] = {"rng": rng, "offset": offset, "full_shape": full_shape, "check": check}
    return apply(GAMMA_SLOPES, parameters, static, stream=(GAMMA.name,), **call)[0]


@traceable
def beta(
    a: ArrayLike,
    b: ArrayLike,
    size: Size | None = None,
    *,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
    check: bool = True,
    differentiable: bool = False,
) -> Array:  # size, or else the parameters' broadcast shape
    """Beta, with density proportional to x**(a - 1) (1 - x)**(b - 1), for any positive a and b.

    A draw is at least the dtype's least normal number (2**-24 in float16), and may round to 1.
    `differentiable` is as in `gamma`.

    >>> x = gk.random.beta(1e-30, 3e-30, 100_000, rng=0)
    >>> round(float(x.mean()), 2), int(((x > 0.01) & (x < 0.99)).sum())
    (0.25, 0)
    """
    parameters = {"a": a, "b": b}
    return _sample_floats(BETA, "Beta", parameters, size, dtype, rng, offset, full_shape, out, check, differentiable)
