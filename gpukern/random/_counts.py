"""Poisson, binomial and multinomial counts."""

import math
from typing import Any

from .._core import arguments
from .._core.arguments import Shape, Size
from .._core.array_types import AnyArray, ArrayLike
from .._core.data_checks import require_within
from .._core.dtypes import INT64, INTEGERS, UINT64
from .._core.keys import Rng
from .._core.operation import ARRAY, OPERAND, Args, Input, Op, Spec
from .._core.shapes import as_matrix, result_shape, rows_of, shape_or_scalar
from .._core.shards import Offset
from .._core.splits import Elementwise, Rows
from .._interop import apply, traceable
from ..backends.interface import LARGEST_MEAN, Array, Computer, Stream
from ._laws import law_shape, size_options
from ._weights import require_weights

_TRIALS = Input(INTEGERS, number=int, broadcasts=True)


def _trials(n: Any) -> Any:
    """A number is checked here, and may be a whole float such as 1e12."""
    if isinstance(n, float) and n.is_integer():
        n = int(n)
    return arguments.integer("n", n) if arguments.is_number(n) else n


_RULES = {"p": (1, "be in [0, 1]"), "lam": (LARGEST_MEAN, f"be in [0, {LARGEST_MEAN}]")}


def _check_numbers(args: Args, inputs: dict[str, Any]) -> None:
    for name, (high, rule) in _RULES.items():
        if args.check and type(value := inputs.get(name)) is float and not 0 <= value <= high:
            raise ValueError(f"{name} must {rule}, got {value}")


def _check_arrays(backend: Computer, args: Args) -> None:
    if hasattr(n := getattr(args, "n", None), "shape"):
        # The comparison is in float64, where 2**63 - 1 would let 2**63 through.
        high = math.nextafter(2.0**63, 0) if args.n.dtype == UINT64 else math.inf
        require_within(backend, "n", n, 0, high, "be in [0, 2**63)")
    for name, (high, rule) in _RULES.items():
        if hasattr(value := getattr(args, name, None), "shape"):
            require_within(backend, name, value, 0, high, rule)


BINOMIAL = Op(
    "binomial",
    {"n": _TRIALS, "p": OPERAND},
    lambda args: [Spec(law_shape(args, ("n", "p")), INT64)],
    lambda backend, results, args, stream, origin: backend.sample_counts(results[0], args.n, args.p, stream, origin),
    Elementwise("n", "p"),
    _check_arrays,
    _check_numbers,
)
POISSON = Op(
    "poisson",
    {"lam": OPERAND},
    lambda args: [Spec(law_shape(args, ("lam",)), INT64)],
    lambda backend, results, args, stream, origin: backend.sample_counts(results[0], None, args.lam, stream, origin),
    Elementwise("lam"),
    _check_arrays,
    _check_numbers,
)


@traceable
def binomial(
    n: ArrayLike,
    p: ArrayLike,
    size: Size | None = None,
    *,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
    check: bool = True,
) -> Array:  # size, or else the parameters' broadcast shape
    """The int64 number of successes in `n` trials of probability `p`, in a time that does not grow with `n`.

    `n` is an integer below 2**63. The law is exact to float64's rounding, and every integer can be drawn.

    >>> counts = gk.random.binomial(10**12, 0.25, 10_000, rng=0)
    >>> round(float(counts.mean()), -6), round(float(counts.std()), -5)
    (250000000000.0, 400000.0)
    """
    arrays = {"n": _trials(n), "p": p}
    call: dict[str, Any] = {"offset": offset, "full_shape": full_shape, "out": out, "check": check}
    return apply(BINOMIAL, arrays, size_options(size, out), rng=rng, stream=("binomial",), **call)[0]


@traceable
def poisson(
    lam: ArrayLike,
    size: Size | None = None,
    *,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
    check: bool = True,
) -> Array:  # size, or else shaped as lam
    """int64 Poisson counts with mean `lam`, at most 9e18, in a time that does not grow with it.

    The law is exact to float64's rounding, and every integer can be drawn.

    >>> gk.random.poisson([0.0, 3.0, 40.0], (100_000, 3), rng=0).mean(axis=0).round(1).tolist()
    [0.0, 3.0, 40.0]
    """
    call: dict[str, Any] = {"offset": offset, "full_shape": full_shape, "out": out, "check": check}
    return apply(POISSON, {"lam": lam}, size_options(size, out), rng=rng, stream=("poisson",), **call)[0]


def _rows(args: Args) -> Shape:
    shapes = {"n": shape_or_scalar(args.n), "the rows of weights": rows_of("weights", args.weights.shape)}
    return result_shape(shapes, args.size if args.piece is None else args.piece)


def _check_multinomial(backend: Computer, args: Args) -> None:
    _check_arrays(backend, args)
    require_weights(backend, "weights", args.weights)


def _broadcast(backend: Computer, array: Array, shape: Shape) -> Array:
    if array.size == math.prod(shape):
        return array
    whole = backend.memory.empty(shape, array.dtype)
    backend.memory.assign(whole, array)
    return whole


def _share_out(backend: Computer, results: list[Array], args: Args, stream: Stream, first_row: Any) -> None:
    (out,), n, weights = results, args.n, args.weights
    if not out.size:
        return
    # A backend repeats the rows of the weights, which is broadcasting only along the first axes.
    if weights.size != math.prod(out.shape[-_varying_axes(weights.shape) :]):
        weights = _broadcast(backend, weights, out.shape)
    if hasattr(n, "shape"):
        n = _broadcast(backend, n, out.shape[:-1]).reshape(-1)
    backend.multinomial_counts(as_matrix(out), n, as_matrix(weights), stream, first_row)


def _varying_axes(shape: Shape) -> int:
    """The axes that are left when leading ones of length 1 are dropped; at least one."""
    return next((len(shape) - axis for axis, length in enumerate(shape) if length != 1), 1)


MULTINOMIAL_COUNTS = Op(
    "multinomial_counts",
    {"weights": ARRAY, "n": _TRIALS},
    lambda args: [Spec((*_rows(args), args.weights.shape[-1]), INT64)],
    _share_out,
    Rows("weights", per_row=("n",), shape=_rows, positions_each=lambda args: args.weights.shape[-1]),
    _check_multinomial,
    in_place=False,
)


@traceable
def multinomial_counts(
    n: ArrayLike,  # (...)
    weights: ArrayLike,  # (..., categories)
    size: Size | None = None,
    *,
    rng: Rng = None,
    offset: int = 0,
    out: AnyArray | None = None,
    check: bool = True,
) -> Array:  # (..., categories)
    """How many of `n` draws fall on each category, as int64 along the last axis, in a time that does not grow with `n`.

    `weights` need not sum to 1, and a zero weight counts 0. As in NumPy, `n` and the rows of `weights` broadcast
    together, and to `size`. With `check=False` a bad row is -1.

    >>> counts = gk.random.multinomial_counts([10, 10**12], [1, 0, 3], rng=0)
    >>> counts.sum(axis=1).tolist(), (counts[1] / 10**12).round(3).tolist()
    ([10, 1000000000000], [0.25, 0.0, 0.75])
    """
    arrays = {"weights": weights, "n": _trials(n)}
    call: dict[str, Any] = {"offset": offset, "out": out, "check": check}
    static = {"size": None if size is None else arguments.shape_of("size", size)}
    return apply(MULTINOMIAL_COUNTS, arrays, static, rng=rng, stream=("multinomial_counts",), **call)[0]
