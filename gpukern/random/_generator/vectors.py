"""The laws whose draws are vectors."""

import dataclasses
import math
import operator
import warnings
from typing import Any

import ml_dtypes
import numpy as np

from ..._core import arguments
from ..._core.data_checks import BadData, element, require_within
from ..._core.dtypes import FLOAT64, FLOATS, INT64, WITHIN_INT64
from ..._core.operation import ARRAY, Args, Input, Op, Spec
from ..._core.shapes import as_matrix
from ..._core.splits import uncut
from ..._core.torch_private import torch_may_differentiate
from ..._interop import is_array, to_host
from ..._interop.placing import standing_for
from ...backends.interface import Array, Computer, Origin, Stream
from .._counts import MULTINOMIAL_COUNTS
from .._dirichlet import DIRICHLET
from .._laws import float_dtypes
from . import covariance, elementwise, integers
from .operands import Source, float_dtype, host_array, operand, read_if_scalar, shape_of, vector

# NumPy's: how far probabilities may pass a sum of 1.
_SUM_TOLERANCE = 1e-12
_MOST_BALLS = 10**9 - 1


def _correlate(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    if results[0].size:
        backend.correlated_normals(as_matrix(results[0]), args.mean, args.cov, stream)


# The input `cov` holds its factor.
_MULTIVARIATE_NORMAL = Op(
    "Generator.multivariate_normal",
    {"mean": ARRAY, "cov": ARRAY},
    lambda args: [Spec((*args.size, *args.mean.shape), args.result)],
    _correlate,
    uncut,
    traced=False,
)


def multivariate_normal(
    source: Source, mean: Any, cov: Any, size: Any, check_valid: str, tol: float, method: str, dtype: Any
) -> Array:
    arguments.choice("method", method, ("svd", "eigh", "cholesky"))
    arguments.choice("check_valid", check_valid, ("raise", "warn", "ignore"))
    static = {"size": shape_of(size) or (), "result": float_dtype(dtype)}
    if hasattr(cov, "requires_grad") and torch_may_differentiate({"cov": cov}, ["cov"], None):
        raise TypeError("multivariate_normal has no gradient in cov: detach it, or multiply normals by its factor")
    matrix = host_array("cov", cov)
    centre = mean if is_array(mean) else host_array("mean", mean)
    if matrix.dtype.kind == "c" or "complex" in str(centre.dtype):
        raise TypeError("mean and cov must not be complex")
    if not centre.shape:
        raise ValueError(f"mean must have one axis, got {arguments.describe(mean)}")
    mean = vector("mean", mean)
    if matrix.shape != (length := mean.shape[0], length):
        raise ValueError(f"cov must have shape {(length, length)} for a mean of that length, got {matrix.shape}")
    # A singular covariance in a narrow dtype is valid only to its own rounding.
    epsilon = float(ml_dtypes.finfo(matrix.dtype if matrix.dtype in FLOATS else FLOAT64).eps)
    matrix = matrix.astype(FLOAT64)
    if not np.isfinite(matrix).all():
        raise np.linalg.LinAlgError("cov must be finite")
    factor = covariance.factor_of(matrix)
    if method == "cholesky" and len(factor) < length:
        raise np.linalg.LinAlgError('cov must be positive definite for method="cholesky"')
    if check_valid != "ignore" and not covariance.is_factor_of(factor, matrix, tol, epsilon):
        message = "cov is not symmetric positive-semidefinite"
        if check_valid == "raise":
            raise ValueError(f'{message}. Mend it, raise tol, or pass check_valid="warn" to draw from another')
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    arrays = {"mean": mean, "cov": standing_for(factor, cov)}
    return source.draw(_MULTIVARIATE_NORMAL, arrays, static, "multivariate_normal")


def dirichlet(source: Source, alpha: Any, size: Any, dtype: Any) -> Array:
    alpha = vector("alpha", alpha)
    shape = shape_of(size) or ()
    result = float_dtype(dtype)
    if alpha.shape[0]:
        static = {"size": shape, "log": False} | float_dtypes(result, None, {"alpha": alpha})
        try:
            return source.draw(DIRICHLET, {"alpha": alpha}, static, "dirichlet")
        except BadData:
            if to_host("alpha", alpha).any():
                raise
    # An alpha of 0 gives a share of 0, and in NumPy that holds when there is no other. So does a scale of 0.
    return elementwise.draw(source, "exponential", (alpha,), (*shape, *alpha.shape), result)


def _check_multinomial(backend: Computer, args: Args) -> None:
    if hasattr(args.n, "shape"):
        require_within(backend, "n", args.n, 0, math.inf, "be at least 0")
    require_within(backend, "pvals", args.weights, 0, 1, "be in [0, 1]")
    rows = as_matrix(args.weights)
    remainders = backend.remainders(rows, rows.shape[1] - 1, None, 0.0)
    if (row := backend.find_outside(remainders, -_SUM_TOLERANCE, 1)) is not None:
        hint = ". The pvals array is cast to 64-bit floating point for this, so normalize it in float64"
        message = f"pvals before the last must sum to at most 1, got {1 - element(remainders, row)}"
        raise BadData.at(row, args.weights.shape[:-1], message, "in row", hint if rows.itemsize < 8 else "")


def _multinomial(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    rows = as_matrix(args.weights)
    completed = backend.memory.empty(args.weights.shape, FLOAT64)
    backend.remainders(rows, rows.shape[1] - 1, as_matrix(completed), _SUM_TOLERANCE)
    MULTINOMIAL_COUNTS.run(backend, results, Args(n=args.n, weights=completed), stream, origin)


_MULTINOMIAL = dataclasses.replace(
    MULTINOMIAL_COUNTS,
    name="Generator.multinomial",
    inputs={"weights": Input(label="pvals"), "n": Input(WITHIN_INT64, number=int, broadcasts=True)},
    run=_multinomial,
    check=_check_multinomial,
    traced=False,
)


def multinomial(source: Source, n: Any, pvals: Any, size: Any) -> Array:
    n, pvals = operand("n", n, int), operand("pvals", pvals)
    if not (shape := getattr(pvals, "shape", ())) or not shape[-1]:
        raise ValueError(f"pvals must have at least one category along its last axis, got shape {tuple(shape)}")
    arrays = {"weights": pvals, "n": arguments.integer("n", n) if type(n) is int else n}
    return source.draw(_MULTINOMIAL, arrays, {"size": shape_of(size)}, "multinomial_counts")


def _urn_counts(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    if results[0].size:
        backend.urn_counts(as_matrix(results[0]), args.totals, args.nsample, stream)


_URN = Op(
    "Generator.multivariate_hypergeometric",
    {"totals": ARRAY, "nsample": Input(number=int)},
    lambda args: [Spec(args.shape, INT64)],
    _urn_counts,
    uncut,
    traced=False,
)


def multivariate_hypergeometric(source: Source, colors: Any, nsample: Any, size: Any, method: str) -> Array:
    arguments.choice("method", method, ("marginals", "count"))
    balls = host_array("colors", colors)
    if balls.ndim != 1 or (balls.size and (balls.dtype.kind not in "iu" or balls.min() < 0)):
        raise ValueError(f"colors must be a sequence of integers from 0 up, got {arguments.describe(colors)}")
    if balls.sum(dtype=FLOAT64) > _MOST_BALLS:
        raise ValueError(f"colors must sum to less than 10**9, got {sum(balls.tolist())}")
    totals = np.append(0, balls.astype(INT64).cumsum())
    shape = (*(shape_of(size) or ()), len(balls))
    try:
        nsample = arguments.integer("nsample", operator.index(read_if_scalar(nsample)), 0, int(totals[-1]))
    except TypeError:
        raise ValueError(f"nsample must be an integer, got {arguments.describe(nsample)}") from None
    if len(balls) < 2:
        return integers.between(source, standing_for(np.full(1, nsample), colors), nsample, shape)
    arrays = {"totals": standing_for(totals, colors), "nsample": nsample}
    return source.draw(_URN, arrays, {"shape": shape}, "multivariate_hypergeometric")
