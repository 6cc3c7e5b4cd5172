"""From a threshold to the scale that `quantize` takes."""

import ml_dtypes

from .._core import arguments
from .._core.array_types import ArrayLike, DTypeLike
from .._core.data_checks import require_within
from .._core.dtypes import E4M3, E5M2, FLOAT8S, FLOAT64, INT4, INTEGERS, LARGEST_FLOAT, UINT4, DTypeSet
from .._core.operation import ARRAY, Args, Op, Spec
from .._core.splits import Elementwise
from .._interop import apply, traceable
from ..backends.interface import Array, Computer, Origin

_CODES = DTypeSet("an integer type, float8_e4m3fn or float8_e5m2", *INTEGERS, INT4, UINT4, E4M3, E5M2)


def _infer(args: Args) -> list[Spec]:
    return [Spec(args.threshold.shape, FLOAT64, scalar=True)]


def _check(backend: Computer, args: Args) -> None:
    require_within(backend, "threshold", args.threshold, 0, LARGEST_FLOAT, "be finite and not negative")


def _run(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    backend.elementwise("calibration/scale", results[0], stream, origin, threshold=args.threshold, largest=args.largest)


SCALE = Op("scale", {"threshold": ARRAY}, _infer, _run, Elementwise("threshold"), _check, constant_results=(0,))


@traceable
def scale(threshold: ArrayLike, dtype: DTypeLike = "int8", *, check: bool = True) -> Array:  # shaped as threshold
    """The float64 scale at which `threshold` is the largest code of `dtype`. A threshold of 0, as a channel of zeros
    has, gives 1: any scale serves there, but `quantize` cannot divide by 0.

    >>> x = np.array([[2.54, 0.0]])
    >>> scales = gk.calibration.scale(gk.calibration.calibrate(x, axis=1))
    >>> scales.tolist(), gk.rounding.quantize(x, scales, axis=1).tolist()
    ([0.02, 1.0], [[127, 0]])
    """
    codes = arguments.dtype_in("dtype", dtype, _CODES)
    largest = float((ml_dtypes.finfo if codes in FLOAT8S else ml_dtypes.iinfo)(codes).max)
    return apply(SCALE, {"threshold": threshold}, {"largest": largest}, check=check)[0]
