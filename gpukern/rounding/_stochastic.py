"""Stochastic rounding to narrow floats and integers."""

from collections.abc import Sequence

from .._core import arguments
from .._core.arguments import Size
from .._core.array_types import AnyArray, ArrayLike, DTypeLike, Scalar
from .._core.data_checks import require_no_nan
from .._core.dtypes import BFLOAT16, E4M3, E5M2, FLOAT16, FLOAT32, FLOATS, INTEGERS, DTypeSet
from .._core.keys import Rng
from .._core.operation import ARRAY, OPERAND, Args, Input, Op, Spec
from .._core.shapes import require_broadcast, require_scalar, shape_or_scalar
from .._core.shards import Offset
from .._core.splits import Elementwise
from .._interop import apply, traceable
from ..backends.interface import Array, Computer, Origin, Stream
from ._lists import NARROW as NARROW
from ._lists import add_lists, check_factors, is_list_of_arrays

_TARGETS = DTypeSet(
    "float32, bfloat16, float16, float8_e4m3fn, float8_e5m2 or an 8-, 16- or 32-bit integer type",
    *(FLOAT32, BFLOAT16, FLOAT16, E4M3, E5M2),
    *(dtype for dtype in INTEGERS if dtype.itemsize < 8),
)


def _check_round(backend: Computer, args: Args) -> None:
    if args.target in INTEGERS and args.x.dtype in FLOATS:
        require_no_nan(backend, "x", args.x, f"rounded to {args.target}")


def _run_round(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    backend.stochastic_round(results[0], args.x, args.target, args.saturate, stream, origin)


STOCHASTIC_ROUND = Op(
    "stochastic_round",
    {"x": ARRAY},
    infer=lambda args: [Spec(args.x.shape, args.target)],
    run=_run_round,
    split=Elementwise("x"),
    check=_check_round,
)


@traceable
def stochastic_round(
    x: ArrayLike,
    dtype: DTypeLike,
    *,
    saturate: bool = False,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
    check: bool = True,
) -> Array:  # shaped as x
    """One of the two neighbours of each value in `dtype`: the farther from zero with probability equal to
    the fraction, to within 2**-48. Subnormals are rounded too; exact values, the sign of zero and NaN are kept.

    It rounds as if the exponent had no upper limit. A result above the largest finite value is inf (NaN for
    float8_e4m3fn), unless `saturate` clamps it, and inf with it. Integers always saturate, and NaN to an
    integer is an error (0 with `check=False`). For CuPy a float8 result is a `Float8Array`.

    >>> x = np.full(100_000, 1 + 2**-9, np.float32)  # a quarter of the way to the next bfloat16
    >>> rounded = gk.rounding.stochastic_round(x, "bfloat16", rng=0)
    >>> round(float(np.mean(rounded > 1)), 2)
    0.25
    """
    static = {"target": arguments.dtype_in("dtype", dtype, _TARGETS), "saturate": arguments.flag("saturate", saturate)}
    return apply(
        STOCHASTIC_ROUND,
        {"x": x},
        static,
        stream=("stochastic_round",),
        out=out,
        rng=rng,
        offset=offset,
        full_shape=full_shape,
        check=check,
    )[0]


def _infer_add(args: Args) -> list[Spec]:
    require_broadcast("update", shape_or_scalar(args.update), args.x.shape)
    for name in ("alpha", "beta"):
        require_scalar(name, getattr(args, name))
    return [Spec(args.x.shape, args.x.dtype)]


def _run_add(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    backend.stochastic_add(results[0], args.x, args.update, args.alpha, args.beta, stream, origin)


STOCHASTIC_ADD = Op(
    "stochastic_add",
    {"x": Input(NARROW), "update": OPERAND, "alpha": Input(number=float), "beta": Input(number=float)},
    infer=_infer_add,
    run=_run_add,
    split=Elementwise("x", "update"),
    check_numbers=check_factors,
)


@traceable
def stochastic_add(
    x: AnyArray | Sequence[AnyArray],
    update: ArrayLike,  # broadcasts to x; with a list, one for each array
    alpha: Scalar = 1.0,
    *,
    beta: Scalar = 1.0,
    rng: Rng = None,
    offset: Offset | Sequence[Offset] = 0,
    full_shape: Size | Sequence[Size | None] | None = None,
    out: AnyArray | Sequence[AnyArray] | None = None,
    check: bool = True,
) -> Array:  # shaped as x, or a list
    """`beta * x + alpha * update` in float64, rounded once as by `stochastic_round` into the dtype of x.

    x is float16, bfloat16 or float32, and `update` broadcasts to it. `out=x` is an optimizer's step, and each
    step takes a key of its own. `alpha` and `beta` may be 0-d arrays, which are read when the kernel runs. Only
    numbers are checked, for NaN and inf, so the call never waits for the device.

    >>> w, g = np.ones(10_000, "bfloat16"), np.ones(10_000, np.float32)
    >>> for step in range(500):  # to nearest, these steps would change nothing
    ...     _ = gk.rounding.stochastic_add(w, g, -1e-4, rng=gk.Key(0, step), out=w)
    >>> round(float(w.mean(dtype=float)), 3)
    0.95

    If x is a list of arrays, so are `update`, `out` and the result, and any `offset` or `full_shape` has an entry for
    each. Shapes and dtypes may differ along the list, and each update has the shape of its x. The call takes one key
    and a few launches, and an array's place in the list gives it noise of its own. Without `out`, arrays that are
    traced, sharded, of JAX or require grad take a launch each.

    >>> weights, grads = ([np.ones(10_000, "bfloat16") for _ in range(2)] for _ in range(2))
    >>> _ = gk.rounding.stochastic_add(weights, grads, -1e-3, rng=0, out=weights)
    >>> [round(float(w.mean(dtype=float)), 3) for w in weights], bool((weights[0] == weights[1]).all())
    ([0.999, 0.999], False)
    """
    if is_list_of_arrays(x):
        return add_lists(x, update, {"alpha": alpha, "beta": beta}, rng, offset, full_shape, out, check)
    arrays = {"x": x, "update": update, "alpha": alpha, "beta": beta}
    return apply(
        STOCHASTIC_ADD,
        arrays,
        {},
        stream=("stochastic_add",),
        out=out,
        rng=rng,
        offset=offset,  # type: ignore[arg-type]
        full_shape=full_shape,  # type: ignore[arg-type]
        check=check,
    )[0]
