"""Integer histograms of gradient codes by feature bin."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from .._core import arguments
from .._core.array_types import AnyArray, IntegersLike, ProcessGroup
from .._core.data_checks import BadData, is_set, require_within
from .._core.dtypes import INT8, INT64, INTEGERS, UINT8, DTypeSet
from .._core.operation import Args, Input, Op, Spec
from .._core.splits import Along, Split, add_parts
from .._interop import apply, traceable
from .._interop.groups import added_up, failing_together, gather, require_local
from ..backends.interface import Array, Computer, Origin
from ._discretize import DiscretizedGradients
from ._inputs import bin_count


def _infer(args: Args) -> list[Spec]:
    binned, packed = args.binned.shape, args.packed.shape
    if len(binned) != 2 or packed != (binned[0], 2):
        raise ValueError(f"binned must have shape (n, features) for codes of shape {packed}, got {binned}")
    if args.rows is not None and len(args.rows.shape) != 1:
        raise ValueError(f"rows must have one axis, got shape {args.rows.shape}")
    return [Spec((binned[1], args.bins, 2), INT64)]


def _run(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    results[0] = sums = backend.memory.zeros((args.binned.shape[1], args.bins, 2), INT64)
    bad = backend.feature_histograms(sums, args.binned, args.packed, args.rows, args.levels)
    if args.check and sums.size and is_set(backend, bad):
        _refuse(backend, args.binned, args.packed, args.rows, args.bins, args.levels)


def _split(args: Args, results: Sequence[Spec]) -> Split:
    if args.rows is not None:
        return Split(args.rows.shape, (1,), {"rows": (Along(0),)}, [(None,) * 3], merge=add_parts)
    by_row = dict.fromkeys(("binned", "packed"), (Along(0), None))
    return Split(args.binned.shape[:1], (1,), dict(by_row), [(None,) * 3], merge=add_parts)


_INPUTS = {
    "binned": Input(DTypeSet("uint8", UINT8)),
    "packed": Input(DTypeSet("int8", INT8), label="discretized"),
    "rows": Input(INTEGERS, optional=True),
}
FEATURE_HISTOGRAMS = Op("feature_histograms", _INPUTS, _infer, _run, _split)


@traceable
def feature_histograms(
    binned: AnyArray,  # (n, features)
    discretized: DiscretizedGradients,
    num_feature_bins: int,
    *,
    rows: IntegersLike | None = None,  # (chosen,)
    group: ProcessGroup | None = None,
    check: bool = True,
) -> Array:  # (features, num_feature_bins, 2)
    """Exact int64 sums of the codes, of shape (features, `num_feature_bins`, 2) with the hessian first.

    `binned` is uint8 of shape (n, features), and is copied unless it is in C order.
    The sums are over the row indices `rows`, or over all rows, and over the ranks of a torch.distributed `group`.
    With `check=False`, a row, a bin or a code that is out of range is skipped.

    >>> d = gk.boosting.discretize_gradients(np.array([1.0, 1.0, -1.0, -0.5]), np.ones(4), constant_hessian=True)
    >>> gk.boosting.feature_histograms(np.array([[0], [1], [1], [1]], np.uint8), d, 2, rows=[0, 2, 3]).tolist()
    [[[1, 2], [2, -3]]]
    """
    with failing_together(group):
        if not isinstance(discretized, DiscretizedGradients):
            raise TypeError(f"discretized must come from discretize_gradients, got {arguments.describe(discretized)}")
        bins = arguments.integer("num_feature_bins", num_feature_bins, 1, 256)
        arrays = {"binned": binned, "packed": discretized.packed, "rows": rows}
        if group is not None:
            require_local(arrays)
            # Codes of different scales would add up to nonsense.
            scales = [
                arguments.number("a scale", own) for own in (discretized.gradient_scale, discretized.hessian_scale)
            ]
        (sums,) = apply(
            FEATURE_HISTOGRAMS, arrays, {"bins": bins, "levels": bin_count(discretized.num_bins)}, check=check
        )
    if group is None:
        return sums
    settings = {"number of features": sums.shape[0], "num_feature_bins": bins}
    gather(group, settings | {"scales (pass group to discretize_gradients)": scales})
    return added_up(group, sums)


def _refuse(backend: Computer, binned: Array, packed: Array, rows: Array | None, bins: int, levels: int) -> NoReturn:
    n = binned.shape[0]
    if rows is not None:
        require_within(backend, "rows", rows, 0, n - 1, f"be in [0, {n - 1}]")
    chosen = np.arange(n) if rows is None else rows
    for name, array, low, high in (
        ("binned", binned, 0, bins - 1),
        ("the hessian codes", packed[:, 0], 0, levels),
        ("the gradient codes", packed[:, 1], -(levels // 2), levels // 2),
    ):
        values = array[chosen]
        if (position := backend.find_outside(values, low, high)) is not None:
            row, column = divmod(position, values[0].size)
            fault = f"{name} must be in [{low}, {high}], got {values.flat[position]}"
            raise BadData.at(int(chosen[row]) * values[0].size + column, array.shape, fault)
    raise RuntimeError("an input changed during the call")
