"""Draws of categories, by their weights."""

import math

from .. import _old_pickles
from .._core import arguments
from .._core.array_types import AnyArray, ArrayLike
from .._core.dtypes import INT64
from .._core.keys import Rng
from .._core.operation import ARRAY, Args, Input, Op, Spec
from .._core.shapes import as_matrix, rows_of
from .._core.shards import first_position
from .._core.splits import Rows, uncut
from .._interop import (
    apply,
    in_library,
    outside_graphs,
    require_readable,
    require_untraced,
    spec_of,
    to_host,
    traceable,
)
from .._interop.stored import VERSION, State, require_version, restored_array, stored_array
from ..backends.interface import Array, Computer, Origin, Stream, Tables
from ..backends.tables import table_specs, weights_of
from ._weights import require_weights


def _infer(args: Args) -> list[Spec]:
    leading, length = rows_of("weights", args.weights.shape), args.weights.shape[-1]
    if args.distinct and args.draws > length:
        raise ValueError(f"num_samples must be at most the {length} categories without replacement, got {args.draws}")
    return [Spec((*leading, args.draws), INT64)]


def _check(backend: Computer, args: Args) -> None:
    require_weights(backend, "weights", args.weights, args.draws if args.distinct else 1)


def _run(backend: Computer, results: list[Array], args: Args, stream: Stream, first_row: Origin) -> None:
    if results[0].size:
        draw = backend.draw_without_replacement if args.distinct else backend.draw_with_replacement
        draw(as_matrix(results[0]), as_matrix(args.weights), stream, first_row)


_ROWS = Rows("weights", positions_each=lambda args: args.weights.shape[-1])
MULTINOMIAL = Op("multinomial", {"weights": ARRAY}, _infer, _run, _ROWS, _check, in_place=False)


@traceable
def multinomial(
    weights: ArrayLike,  # (..., categories)
    num_samples: int = 1,
    replacement: bool = False,
    *,
    rng: Rng = None,
    offset: int = 0,
    out: AnyArray | None = None,
    check: bool = True,
) -> Array:  # (..., num_samples)
    """int64 category indices of shape (..., num_samples), drawn in proportion to `weights`.

    Weights need not sum to 1, and a zero weight is never drawn. Without replacement the order is that of
    drawing one by one, and no weight is too small. With it, and for a single draw, each probability is right
    to 2**-32: a weight of at least 2**-51 of its row's sum can be drawn, and a smaller one may count as 0.
    With `check=False` a bad row is -1.

    >>> gk.random.multinomial([[0, 5, 0], [0, 0, 1]], rng=0).tolist()
    [[1], [2]]
    >>> gk.random.multinomial([1e-30, 1.0, 1e-15], 3, rng=0).tolist()
    [1, 2, 0]
    """
    if isinstance(num_samples, list | tuple) or len(getattr(num_samples, "shape", ())) > 0:
        raise TypeError(
            f"num_samples must be an integer, got {arguments.describe(num_samples)}. This function draws categories; "
            "NumPy's multinomial(n, pvals), which counts them, is gk.random.default_rng(seed).multinomial(n, pvals)"
        )
    draws = arguments.integer("num_samples", num_samples)
    distinct = not arguments.flag("replacement", replacement) and bool(draws > 1)
    stream = ("multinomial without replacement" if distinct else "multinomial",)
    arrays, static = {"weights": weights}, {"draws": draws, "distinct": distinct}
    return apply(MULTINOMIAL, arrays, static, rng=rng, stream=stream, offset=offset, out=out, check=check)[0]


def _infer_tables(args: Args) -> list[Spec]:
    rows = math.prod(rows_of("weights", args.weights.shape))
    return [Spec(*spec) for spec in table_specs(rows, args.weights.shape[-1])]


def _draw_from_tables(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    if results[0].size:
        tables = Tables(*(getattr(args, name) for name in Tables._fields))
        backend.draw_prepared(as_matrix(results[0]), tables, stream, args.first_row, args.first_draw)


_TABULATE = Op(
    "tabulate",
    {"weights": ARRAY},
    _infer_tables,
    lambda backend, results, args, *_: backend.prepare_draws(Tables(*results), as_matrix(args.weights)),
    uncut,
    lambda backend, args: require_weights(backend, "weights", args.weights),
    exact=True,
    traced=False,
)
_DRAW_FROM_TABLES = Op(
    "draw_from_tables",
    dict.fromkeys(Tables._fields, ARRAY) | dict.fromkeys(("first_row", "first_draw"), Input(number=int)),
    lambda args: [Spec(args.shape, INT64)],
    _draw_from_tables,
    uncut,
    traced=False,
)


class Categorical:
    """`weights`, prepared once for many draws with replacement. A draw costs O(log categories) or less.

    It keeps tables of about 10 bytes a category on the weights' device, and not the weights. It pickles.

    >>> law = gk.random.Categorical([1, 0, 3])
    >>> law.sample(4, first_draw=6, rng=0).tolist() == gk.random.multinomial([1, 0, 3], 10, True, rng=0)[6:].tolist()
    True
    """

    @outside_graphs
    def __init__(
        self,
        weights: ArrayLike,  # (..., categories)
        *,
        check: bool = True,
    ) -> None:
        require_readable("weights", weights)
        self._tables = Tables(*apply(_TABULATE, {"weights": weights}, {}, check=check))
        self._shape = spec_of("weights", weights).shape

    @outside_graphs
    def sample(
        self,
        num_samples: int,
        *,
        first_draw: int = 0,
        rng: Rng = None,
        offset: int = 0,
        out: AnyArray | None = None,
    ) -> Array:  # (..., num_samples)
        """int64 indices of shape (..., num_samples): `multinomial`'s draws with replacement, from `first_draw` on."""
        draws = arguments.integer("num_samples", num_samples)
        first_draw = arguments.integer("first_draw", first_draw)
        leading, length = self._shape[:-1], self._shape[-1]
        arrays = self._tables._asdict() | {
            "first_row": first_position(offset, leading, length),
            "first_draw": first_draw,
        }
        require_untraced("Categorical.sample", rng, out)
        return apply(
            _DRAW_FROM_TABLES, arrays, {"shape": (*leading, draws)}, rng=rng, stream=("multinomial",), out=out
        )[0]

    def __getstate__(self) -> State:
        """It is stored as float64 weights that give the same tables."""
        running, masses = (to_host("the tables", array) for array in (self._tables.running, self._tables.masses))
        weights = weights_of(running, masses[..., 1], self._shape[-1]).reshape(self._shape)
        return {VERSION: 1, "weights": stored_array(in_library(weights, self._tables.running, exact=True))}

    def __setstate__(self, state: State) -> None:
        state = _old_pickles.categorical_state(state) if _old_pickles.is_old(state) else state
        require_version(state, "Categorical", 1)
        Categorical.__init__(self, restored_array(state["weights"]), check=False)
