"""Dirichlet draws."""

from collections.abc import Sequence
from typing import Any

from .._core import arguments
from .._core.arguments import Shape, Size
from .._core.array_types import AnyArray, ArrayLike, DTypeLike
from .._core.data_checks import BadData, element
from .._core.derivatives import inputs_only
from .._core.keys import Rng
from .._core.operation import ARRAY, Args, Call, Op, Spec
from .._core.shapes import as_matrix, rows_of
from .._core.shards import Shard
from .._core.splits import Rows
from .._interop import apply, traceable
from ..backends.interface import Array, Computer, Stream
from ._floors import LEAST_FLOAT16_SHARE, raised
from ._gradients import nan_at_zero, require_positive, unrounded, with_same_noise
from ._laws import TOO_NARROW, WIDEN, float_dtypes
from ._weights import require_weights


def _rows(args: Args) -> Shape:
    own = rows_of("alpha", args.alpha.shape)
    return args.piece or args.size + own


def _check(backend: Computer, args: Args) -> None:
    alpha = args.alpha
    require_weights(backend, "alpha", alpha)
    # A share spreads over about as many last places as it would beside one other like it.
    if args.by_default and (position := backend.find_unfit("Beta", (alpha, alpha), alpha.shape)) is not None:
        raise BadData.at(position, alpha.shape, f"{TOO_NARROW}, got alpha={element(alpha, position)}", after=WIDEN)


def _run(backend: Computer, results: list[Array], args: Args, stream: Stream, first_row: Any) -> None:
    if results[0].size:
        backend.dirichlet(as_matrix(results[0]), as_matrix(args.alpha), args.precision, args.log, stream, first_row)


def _run_slopes(backend: Computer, results: list[Array], args: Args, stream: Stream, first_row: Any) -> None:
    if not results[0].size:
        return
    # Each row starts a new group of four draws.
    rows, length = as_matrix(results[0]).shape
    padded = length + -length % 4
    origin = first_row * padded if padded == length else Shard(first_row * padded, length, ((rows, padded),))
    backend.gamma_slopes(results[0], args.alpha, False, stream, origin)


def _mean_slope(alpha: Any) -> Any:
    return 1 / alpha.sum(-1)[..., None]


def _gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    shares, by_log = unrounded(call, call.op, log=False), cotangents[0]
    if not call.static["log"]:
        by_log = by_log * raised(call, shares, by_log, LEAST_FLOAT16_SHARE, ("alpha",), _mean_slope)
    (slopes,) = with_same_noise(call, DIRICHLET_SLOPES, positive=("alpha",))
    return {"alpha": (by_log - shares * by_log.sum(-1)[..., None]) * nan_at_zero(call, slopes, call.arrays["alpha"])}


_SPLIT = Rows("alpha", shape=_rows, positions_each=lambda args: args.alpha.shape[-1])
DIRICHLET = Op(
    "dirichlet",
    {"alpha": ARRAY},
    lambda args: [Spec((*_rows(args), args.alpha.shape[-1]), args.result)],
    _run,
    _SPLIT,
    _check,
    gradient=_gradient,
    keep=inputs_only,
)
DIRICHLET_SLOPES = Op(
    "dirichlet_slopes",
    {"alpha": ARRAY},
    lambda args: [Spec((*_rows(args), args.alpha.shape[-1]), args.precision)],
    _run_slopes,
    _SPLIT,
    require_positive,
)


@traceable
def dirichlet(
    alpha: ArrayLike,  # (..., categories)
    size: Size | None = None,
    *,
    log: bool = False,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    offset: int = 0,
    out: AnyArray | None = None,
    check: bool = True,
    differentiable: bool = False,
) -> Array:  # (*size, ..., categories)
    """Dirichlet along the last axis of `alpha`; `size` prepends axes.

    Rows are normalized in log space, so any positive alpha, however small, has the right law. A zero alpha
    gives exactly 0. Any other share is at least the dtype's least normal number (2**-24 in float16);
    `log=True` gives its true logarithm. With `check=False` a bad row is NaN. `differentiable` is as in `gamma`.

    >>> x = gk.random.dirichlet([6.0, 3.0, 1.0, 0.0], 100_000, rng=0)
    >>> [round(mean, 2) for mean in x.mean(axis=0).tolist()]
    [0.6, 0.3, 0.1, 0.0]
    """
    arrays = {"alpha": alpha}
    static = {"size": () if size is None else arguments.shape_of("size", size), "log": arguments.flag("log", log)}
    static |= float_dtypes(dtype, out, arrays)
    differentiable = arguments.flag("differentiable", differentiable)
    call: dict[str, Any] = {"offset": offset, "out": out, "check": check, "differentiable": differentiable}
    return apply(DIRICHLET, arrays, static, rng=rng, stream=("dirichlet",), **call)[0]
