"""Gradients and hessians as small integers."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import arguments
from .._core.arguments import Size
from .._core.array_types import ArrayLike, ProcessGroup, Scalar
from .._core.data_checks import require_within
from .._core.dtypes import FLOAT64, INT8, LARGEST_FLOAT
from .._core.keys import Generator, Rng, take_key
from .._core.operation import ARRAY, Args, Input, Op, Spec
from .._core.records import record
from .._core.shapes import require_scalar
from .._core.shards import Offset, offset_or_zero, require_whole
from .._core.splits import Elementwise, Reduce, Split
from .._interop import apply, spec_of, traceable
from .._interop.groups import failing_together, gather, require_local
from ..backends.interface import Array, Computer, Origin, Stream
from ._inputs import bin_count, row_count

_LIMITS = {"gradient_max": "max_abs[0]", "hessian_max": "max_abs[1]"}
_SCALAR = Spec((), FLOAT64, scalar=True)


@record("num_bins")
@dataclasses.dataclass(frozen=True, eq=False)
class DiscretizedGradients:
    """`packed` is int8 of shape (n, 2), with the hessian first as LightGBM stores it. A value is code x scale."""

    packed: Array
    gradient_scale: Array
    hessian_scale: Array
    num_bins: int

    @property
    def gradients(self) -> Array:
        """The gradient codes, a view of `packed`."""
        return self.packed[:, 1]

    @property
    def hessians(self) -> Array:
        """The hessian codes, a view of `packed`."""
        return self.packed[:, 0]


def _infer(args: Args) -> list[Spec]:
    for name, label in _LIMITS.items():
        require_scalar(label, getattr(args, name))
    return [Spec((row_count(args), 2), INT8), _SCALAR, _SCALAR]


def _check_numbers(args: Args, inputs: dict[str, Any]) -> None:
    for name, label in _LIMITS.items():
        if type(limit := inputs[name]) is float:
            arguments.finite(label, limit, 0)


def _check(backend: Computer, args: Args) -> Array:
    """Returns the maxima."""
    gradients, hessians = args.gradients, args.hessians
    limits = (LARGEST_FLOAT,) * 2 if args.gradient_max is None else (args.gradient_max, args.hessian_max)
    found = backend.gradient_maxima(gradients, hessians)
    if backend.find_bad_maxima(found, limits) is not None:
        most, most_hessian = (arguments.finite(*pair, 0) for pair in zip(_LIMITS.values(), limits, strict=True))
        require_within(backend, "gradients", gradients, -LARGEST_FLOAT, LARGEST_FLOAT, "be finite")
        require_within(backend, "hessians", hessians, 0, LARGEST_FLOAT, "be finite and not negative")
        require_within(backend, "gradients", gradients, -most, most, f"be within max_abs[0]={most}")
        require_within(backend, "hessians", hessians, 0, most_hessian, f"be within max_abs[1]={most_hessian}")
    return found


def _maxima(backend: Computer, args: Args) -> tuple[Array, Array]:
    found = backend.gradient_maxima(args.gradients, args.hessians) if args.found is None else args.found
    return found[0, ...], found[1, ...]


def _run(backend: Computer, results: list[Array], args: Args, stream: Stream | None, origin: Origin) -> None:
    maxima = _maxima(backend, args) if args.gradient_max is None else (args.gradient_max, args.hessian_max)
    options = (args.bins, args.constant_hessian, stream, origin)
    scales = backend.discretize(results[0], args.gradients, args.hessians, maxima, *options)
    results[1:] = scales[0, ...], scales[1, ...]


def _split(args: Args, results: Sequence[Spec]) -> Split:
    split = Elementwise("gradients", "hessians")(args, [args.gradients])
    totals = (MAXIMA, tuple(_LIMITS)) if args.gradient_max is None else None
    return dataclasses.replace(split, results=[(*split.results[0], None), (), ()], totals=totals)


def _run_maxima(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    results[:] = _maxima(backend, args)


def _largest(*maxima: Any) -> list[Any]:
    return [parts.max() for parts in maxima]


_INPUTS = {"gradients": ARRAY, "hessians": ARRAY} | {
    name: Input(number=float, optional=True, label=label) for name, label in _LIMITS.items()
}
DISCRETIZE = Op("discretize_gradients", _INPUTS, _infer, _run, _split, _check, _check_numbers, constant_results=(1, 2))
MAXIMA = Op(
    "gradient_maxima",
    _INPUTS,
    lambda args: _infer(args)[1:],
    _run_maxima,
    Reduce("gradients", "hessians", merge=_largest),
    _check,
    _check_numbers,
    constant_results=(0, 1),
    exact=True,
)


@traceable
def discretize_gradients(
    gradients: ArrayLike,  # (n,)
    hessians: ArrayLike,  # (n,)
    *,
    num_bins: int = 4,
    stochastic: bool = True,
    constant_hessian: bool = False,
    max_abs: tuple[Scalar, Scalar] | None = None,
    rng: Rng = None,
    offset: Offset | None = None,
    full_shape: Size | None = None,
    group: ProcessGroup | None = None,
    check: bool = True,
) -> DiscretizedGradients:
    """Gradient codes in [-(B // 2), B // 2] and hessian codes in [0, B], for B = `num_bins` from 2 to 127.

    The scales are max|g| / (B // 2) and max h / B. The magnitude of value / scale is rounded up with
    probability equal to its fraction (to within 2**-33), or to nearest with `stochastic=False`. With
    `constant_hessian`, every hessian code is 1 and its scale is max h. A shard needs `max_abs`, the
    maxima over all shards, as numbers or 0-d arrays. NaN, inf and negative hessians are errors; with
    `check=False` they do not count toward a maximum, inf is clamped, and the others give code 0.

    With a torch.distributed `group`, the rows are those of all ranks in order, and the maxima and each rank's
    offset are worked out. Give each rank the same `rng`.

    >>> d = gk.boosting.discretize_gradients([1.0, -0.4, 0.1], [0.25, 0.2, 0.05], stochastic=False)
    >>> d.gradients.tolist(), d.hessians.tolist(), float(d.gradient_scale)
    ([2, -1, 0], [4, 3, 1], 0.5)
    """
    with failing_together(group):
        if max_abs is not None and not _is_pair(max_abs):
            raise TypeError(f"max_abs must be a pair (gradient, hessian), got {arguments.describe(max_abs)}")
        gradient_max, hessian_max = max_abs or (None, None)
        arrays: dict[str, Any] = {"gradients": gradients, "hessians": hessians}
        arrays |= {"gradient_max": gradient_max, "hessian_max": hessian_max}
        static = {"bins": bin_count(num_bins), "constant_hessian": arguments.flag("constant_hessian", constant_hessian)}
        stream = ("discretize_gradients",) if arguments.flag("stochastic", stochastic) else None
        if group is not None:
            if offset or full_shape is not None:
                raise ValueError(
                    f"with a group the offsets are worked out, got offset={offset}, full_shape={full_shape}"
                )
            settings, report = _report(arrays, static, stream, rng, check)
        elif max_abs is None and (offset is not None or full_shape is not None):
            require_whole("max_abs", offset, full_shape, spec_of("gradients", gradients).shape)
    if group is not None:
        rows, *maxima = zip(*gather(group, settings, report), strict=True)
        arrays |= dict(zip(_LIMITS, map(max, maxima), strict=True))
        offset, check = sum(rows[: group.rank()]), False
    offset = offset_or_zero(offset)
    packed, gradient_scale, hessian_scale = apply(
        DISCRETIZE, arrays, static, stream=stream, rng=rng, offset=offset, full_shape=full_shape, check=check
    )
    return DiscretizedGradients(packed, gradient_scale, hessian_scale, static["bins"])


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and value[0] is not None and value[1] is not None


def _report(arrays: dict[str, Any], static: dict[str, Any], stream: Any, rng: Rng, check: bool) -> tuple[Any, Any]:
    """What every rank must agree on, and this rank's number of rows and maxima."""
    require_local(arrays)
    # A bad seed must fail here, where the other ranks hear of it.
    key = None if isinstance(rng, Generator | np.random.Generator | None) else take_key(rng)
    own = [float(maximum) for maximum in apply(MAXIMA, dict(arrays), static, check=check)]
    given = None
    if arrays["gradient_max"] is not None:
        given = own = [arguments.finite(label, arrays[name], 0) for name, label in _LIMITS.items()]
    settings = {
        "num_bins": static["bins"],
        "stochastic": stream is not None,
        "constant_hessian": static["constant_hessian"],
    }
    settings |= {"rng": key and (key.seed, int(key.step), key.name), "max_abs": given}
    return settings, (spec_of("gradients", arrays["gradients"]).shape[0], *own)
