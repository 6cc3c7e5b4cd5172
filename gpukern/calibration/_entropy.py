"""The clipping threshold that loses the least information."""

import math
from typing import Any, NoReturn

from .._core import arguments
from .._core.arguments import Shape
from .._core.array_types import ArrayLike
from .._core.data_checks import BadData
from .._core.dtypes import FLOAT64
from .._core.operation import ARRAY, Args, Op, Spec
from .._core.shapes import as_matrix, fits
from .._core.splits import Rows
from .._interop import apply, traceable
from ..backends.binning import first_bad_count, first_bad_edge
from ..backends.interface import Array, Computer, Origin
from ._fixed_range import MOST_BINS


def _result_shape(args: Args) -> Shape:
    leading, bins = args.counts.shape[:-1], args.counts.shape[-1]
    return (*leading, bins // 2 - args.levels // 2 + 1) if args.curve else leading


def _infer(args: Args) -> list[Spec]:
    counts, edges = args.counts.shape, args.edges.shape
    bins = counts[-1] if counts else 0
    if bins % 2 == 0 or not args.levels <= bins <= MOST_BINS:
        rule = f"an odd number of bins from num_quantized_bins={args.levels} to {MOST_BINS}"
        raise ValueError(f"counts must have {rule}, got shape {counts}")
    wanted = (*counts[:-1], bins + 1)
    if not fits(edges, wanted) or edges[-1:] != wanted[-1:]:
        raise ValueError(f"edges must broadcast to shape {wanted} for counts of shape {counts}, got {edges}")
    return [Spec(_result_shape(args), FLOAT64, scalar=True)] * 2


def _run(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    leading, edges = args.counts.shape[:-1], args.edges
    if math.prod(edges.shape[:-1]) not in (1, math.prod(leading)):
        edges = backend.memory.empty((*leading, edges.shape[-1]), edges.dtype)
        backend.memory.assign(edges, args.edges)
    counts, edges = as_matrix(args.counts), as_matrix(edges)
    thresholds, divergences = backend.entropy_search(counts, edges, args.levels, args.curve)
    # The search itself finds a bad histogram, and marks it with NaN.
    if args.check and (bad := backend.find_outside(divergences, 0, math.inf)) is not None:
        row = bad // math.prod(divergences.shape[1:])
        _refuse(counts[row], edges[row % edges.shape[0]], row, leading)
    results[:] = [array.reshape(_result_shape(args)) for array in (thresholds, divergences)]


def _refuse(counts: Array, edges: Array, row: int, leading: Shape) -> NoReturn:
    edges, after = edges.astype(FLOAT64), ""
    if (i := first_bad_count(counts)) is not None:
        fault = f"counts must be whole numbers in [0, 2**62), got {counts[i]} at bin {i}"
    elif (i := first_bad_edge(edges)) is not None:
        fault = f"edges must be finite and increasing, got {edges[i]} at index {i}"
    else:
        fault = "counts must sum to less than 2**62, got a sum"
        after = f" of {counts.astype(FLOAT64).sum():g}"
    raise BadData.at(row, leading, fault, "of histogram", after)


ENTROPY_THRESHOLD, ENTROPY_CURVE = (
    Op(name, {"counts": ARRAY, "edges": ARRAY}, _infer, _run, Rows("counts", "edges"), constant_results=(0,))
    for name in ("entropy_threshold", "entropy_curve")
)


def _search(op: Op, counts: Any, edges: Any, levels: int, check: bool) -> tuple[Array, Array]:
    levels = arguments.integer("num_quantized_bins", levels, 3)
    if levels % 2 == 0:
        raise ValueError(f"num_quantized_bins must be odd, got {levels}")
    static = {"levels": levels, "curve": op is ENTROPY_CURVE}
    thresholds, divergences = apply(op, {"counts": counts, "edges": edges}, static, check=check)
    return thresholds, divergences


@traceable
def entropy_threshold(
    counts: ArrayLike,  # (..., bins)
    edges: ArrayLike,  # (..., bins + 1)
    num_quantized_bins: int = 255,
    *,
    check: bool = True,
) -> tuple[Array, Array]:  # each (...)
    """The threshold whose quantized histogram has the least KL divergence, and that divergence.

    This is MXNet's `calibrate_entropy` in float64, batched over the leading axes of `counts`; `edges`
    broadcasts. The bins are an odd number, centred on zero. The first minimum wins. If every candidate is
    inf, the result is the widest threshold and inf. With `check=False` a bad histogram gives NaN.

    >>> x = np.append(gk.random.normal(size=100_000, rng=0).tolist(), 50.0)  # one outlier
    >>> threshold, divergence = gk.calibration.entropy_threshold(*gk.calibration.histogram(x, 8001, (-50, 50)))
    >>> bool(3 < threshold < 6)
    True
    """
    return _search(ENTROPY_THRESHOLD, counts, edges, num_quantized_bins, check)


@traceable
def entropy_curve(
    counts: ArrayLike,  # (..., bins)
    edges: ArrayLike,  # (..., bins + 1)
    num_quantized_bins: int = 255,
    *,
    check: bool = True,
) -> tuple[Array, Array]:  # each (..., candidates)
    """Every candidate of `entropy_threshold`: thresholds and divergences along a new last axis.

    >>> thresholds, divergences = gk.calibration.entropy_curve([1, 4, 9, 20, 9, 4, 1], np.arange(-3.5, 4), 3)
    >>> thresholds.tolist(), divergences.round(3).tolist()
    ([1.5, 2.5, 3.5], [3.081, 1.123, 0.155])
    """
    return _search(ENTROPY_CURVE, counts, edges, num_quantized_bins, check)
