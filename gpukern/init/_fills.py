"""A parameter, and the checked ways to fill it. Making a fill writes nothing; calling it cannot fail."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from .._core import arguments
from .._core.arguments import Size
from .._core.dtypes import FLOAT32, FLOAT64, FLOATS, REALS, SIGNED, DTypeSet, wide
from .._core.keys import Rng
from .._core.operation import Args, Op, Spec
from .._core.shards import Offset, corner_of, offset_or_zero, origin_of
from .._core.splits import Elementwise
from .._interop import apply, is_array, require_room, require_step_beside, require_writable, spec_of
from ..backends.interface import Array, Computer, Law, LawName, Origin, Stream
from ..random._laws import accepts_numbers, dtype_of

# Writes the parameter, with the call's key.
Fill: TypeAlias = Callable[[Rng], None]

_HOLD_INT8 = DTypeSet("a signed integer type", *SIGNED.values())
_FILLABLE = DTypeSet(REALS.description, *REALS, np.dtype(bool))


class Parameter:
    """`shape` is that of the whole, of which `array` is the shard that starts at `offset`."""

    def __init__(self, name: str, array: Any, rng: Rng, offset: Offset | None, full_shape: Size | None) -> None:
        self.name, self.label = arguments.text("name", name), f"parameter {name!r}"
        if not is_array(array):
            raise TypeError(f"{self.label} must be an array, got {arguments.describe(array)}")
        require_step_beside(rng, self.label, array)
        self.array, self.own_shape = array, spec_of(self.label, array).shape
        self.dtype = dtype_of(self.label, array, _FILLABLE)
        self.draws, self._is_shard, offset = False, offset is not None, offset_or_zero(offset)
        self.shape, self._offset, self._full_shape = self.own_shape, offset, full_shape
        origin_of(offset, full_shape, self.own_shape, self.label)
        if full_shape is not None:
            self.shape = corner_of(offset, full_shape, self.own_shape)[1]

    def require_whole_shape(self, rule: str, first_axis_matters: bool = True) -> None:
        if len(self.shape) < 2:
            raise ValueError(f"{rule} needs two or more axes, and {self.label} has shape {self.shape}")
        if first_axis_matters and self._full_shape is None and self._is_shard:
            raise ValueError(f"{rule} needs full_shape for {self.label}, which has an offset")

    def fill_by(self, op: Op, law: str | None = None, **options: Any) -> Fill:
        require_writable(self.label, self.array)
        static = {"size": self.own_shape, "result": self.dtype, "law": law, **options}
        self.draws = law is not None
        stream = None if law is None else ("init", law, self.name)

        def fill(key: Rng) -> None:
            shard: dict[str, Any] = {"offset": self._offset, "full_shape": self._full_shape}
            apply(op, {}, static, rng=key if stream else None, stream=stream, out=self.array, **shard)

        return fill


def _filler(name: str, run: Callable[..., None]) -> Op:
    return Op(name, {}, lambda args: [Spec(args.piece or args.size, args.result)], run, Elementwise())


def _run_constant(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    # A fill copies bits, so one kernel serves each width.
    raw = SIGNED[args.result.itemsize]
    backend.fill(results[0].view(raw), np.array(args.bits, raw))


def _run_bilinear(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    backend.bilinear(results[0], *args.field, origin)


def _run_random(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    backend.sample(results[0], Law(args.law, args.parameters, args.result, args.precision), stream, origin)


def _run_orthogonal(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    if results[0].size:
        real = wide(args.result)
        noise = backend.memory.empty((args.whole[0], math.prod(args.whole[1:])), real)
        backend.sample(noise, Law("Normal", (0.0, 1.0), real, real), stream, 0)
        backend.orthonormalize(results[0], noise, args.whole, args.gain, origin)


CONSTANT = _filler("fill_constant", _run_constant)
BILINEAR = _filler("fill_bilinear", _run_bilinear)
RANDOM = _filler("fill_random", _run_random)
ORTHOGONAL = _filler("fill_orthogonal", _run_orthogonal)


def constant(parameter: Parameter, value: float) -> Fill:
    dtype = parameter.dtype
    if dtype in FLOATS:
        with np.errstate(over="ignore", under="ignore"):
            element = np.array(value, FLOAT64).astype(dtype)
        fits = bool(np.isfinite(element)) or not math.isfinite(value)
    else:
        low, high = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = low <= value <= high and value == int(value)
        element = np.array(int(value) if fits else 0, dtype)
    if not fits:
        raise ValueError(f"value {value} does not fit {parameter.label} of dtype {dtype}")
    return parameter.fill_by(CONSTANT, bits=int(element.view(SIGNED[dtype.itemsize])))


def bilinear(parameter: Parameter) -> Fill:
    parameter.require_whole_shape("the bilinear kernel", len(parameter.shape) == 2)
    dtype_of(parameter.label, parameter.array, FLOATS)
    return parameter.fill_by(BILINEAR, field=parameter.shape[-2:])


def random_floats(parameter: Parameter, name: LawName, *values: float) -> Fill:
    if name == "Uniform" and values[0] == values[1]:
        return constant(parameter, values[0] + 0.0)
    law = Law(name, values, parameter.dtype, wide(parameter.dtype))
    if not accepts_numbers(law) or max(map(abs, values)) > float(ml_dtypes.finfo(parameter.dtype).max):
        raise ValueError(f"{name}{values} does not fit {parameter.label} of dtype {parameter.dtype}")
    return parameter.fill_by(RANDOM, name, parameters=values, precision=law.precision)


def orthogonal(parameter: Parameter, gain: float) -> Fill:
    parameter.require_whole_shape("Orthogonal")
    constant(parameter, gain)
    # A whole that cannot fit must fail before anything is written.
    require_room(parameter.shape, FLOAT64, beside=parameter.array)
    return parameter.fill_by(ORTHOGONAL, "Orthogonal", whole=parameter.shape, gain=gain)


def random_int8(parameter: Parameter) -> Fill:
    if parameter.dtype not in FLOATS:
        dtype_of(parameter.label, parameter.array, _HOLD_INT8)
    return parameter.fill_by(RANDOM, "ClosedIntegers", parameters=(-127, 127), precision=FLOAT32)
