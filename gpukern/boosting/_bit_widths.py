"""How wide the counters of a leaf's integer histogram must be."""

from typing import Any

import numpy as np

from .._core import arguments
from .._core.array_types import IntegersLike
from .._core.data_checks import require_within
from .._core.dtypes import INT8, INTEGERS
from .._core.operation import Args, Input, Op, Spec
from .._core.splits import Elementwise
from .._interop import apply, traceable
from ..backends.interface import Array, Computer, Origin
from ._inputs import bin_count, leaf_count


def _most_rows(bins: int) -> int:
    return (2**32 - 1) // bins


def _width(name: str, rows: Any, bins: int) -> int:
    most = arguments.integer(name, rows) * bins
    if most >= 2**32:
        raise ValueError(f"{name} must be in [0, {_most_rows(bins)}] to fit 32 bits with {bins} bins, got {rows}")
    if most < 2**8:
        return 8
    return 16 if most < 2**16 else 32


def _check(backend: Computer, args: Args) -> None:
    most = _most_rows(args.bins)
    rule = f"be in [0, {most}] to fit 32 bits with {args.bins} bins"
    require_within(backend, "row_counts", args.row_counts, 0, most, rule)


def _run(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    backend.histogram_bits(results[0], args.row_counts, args.bins)


HISTOGRAM_BITS = Op(
    "histogram_bits",
    {"row_counts": Input(INTEGERS)},
    lambda args: [Spec(args.row_counts.shape, INT8)],
    _run,
    Elementwise("row_counts"),
    _check,
)


@traceable
def histogram_bits(row_counts: IntegersLike, num_bins: int = 4, *, check: bool = True) -> Any:  # shaped as row_counts
    """8 where rows x `num_bins` < 256, 16 where it is < 65536, and 32 where it is < 2**32.

    A number gives an int, and an array gives int8. A count that is negative or too large is an error, or
    in an array with `check=False`, -1.

    >>> gk.boosting.histogram_bits([63, 64, 16_384]).tolist()
    [8, 16, 32]
    """
    bins, check = bin_count(num_bins), arguments.flag("check", check)
    if arguments.is_number(row_counts):
        return _width("row_counts", row_counts, bins)
    return apply(HISTOGRAM_BITS, {"row_counts": row_counts}, {"bins": bins}, check=check)[0]


class LeafBits:
    """The `histogram_bits` of each leaf as a tree grows, in the host int8 arrays `leaf` and `parent`.

    A leaf that does not exist yet has 0. Data-parallel training keeps two: for local and for global counts.

    >>> widths = gk.boosting.LeafBits(3)
    >>> widths.set_root(20_000)
    >>> widths.split(0, 1, 19_950, 50)
    >>> widths.leaf.tolist(), widths.parent.tolist()
    ([32, 8, 0], [32, 0, 0])
    """

    def __init__(self, num_leaves: int, num_bins: int = 4) -> None:
        self.num_bins = bin_count(num_bins)
        self.leaf = np.zeros(leaf_count(num_leaves), INT8)
        self.parent = np.zeros_like(self.leaf)

    def set_root(self, rows: int) -> None:
        """Starts a tree whose root, leaf 0, has `rows` rows."""
        width = _width("rows", rows, self.num_bins)
        self.leaf[:] = self.parent[:] = 0
        self.leaf[0] = width

    def split(self, left: int, right: int, left_rows: int, right_rows: int) -> None:
        """Splits the leaf `left` into itself and `right`. Its old width goes to `parent[left]`."""
        last = len(self.leaf) - 1
        left = arguments.integer("left", left, 0, last)
        right = arguments.integer("right", right, 0, last)
        if left == right:
            raise ValueError(f"left and right must be different leaves, got {left} for both")
        if not self.leaf[left]:
            raise ValueError(f"left must be a leaf from set_root or an earlier split, got {left}")
        widths = _width("left_rows", left_rows, self.num_bins), _width("right_rows", right_rows, self.num_bins)
        self.parent[left] = self.leaf[left]
        self.leaf[left], self.leaf[right] = widths
