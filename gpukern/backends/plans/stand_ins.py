"""What a plan sees in place of a call's arrays and numbers. Each names a variable of the recording."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from ..._core.arguments import Shape
from ..._core.dtypes import DType
from ..._core.shapes import dense_strides, is_contiguous


class Calculator(Protocol):
    def calculated(self, kind: type, function: Callable[..., Any], *args: Any) -> "Number": ...


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Number:
    """An int or a float whose value is not known yet."""

    name: str
    kind: type
    calculator: Calculator

    def __add__(self, other: int) -> "Number":
        return derived(self.kind, operator.add, self, other) if other else self

    def __mul__(self, other: int) -> "Number":
        return derived(self.kind, operator.mul, self, other)

    def __bool__(self, *_: object) -> NoReturn:
        raise TypeError("a plan cannot depend on the value of a number: use `derived`")

    __eq__ = __bool__


def derived(kind: type, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, which gives a `kind`. If one of `args` is a `Number`, each call works it out again."""
    unknown = next((arg for arg in args if type(arg) is Number), None)
    return function(*args) if unknown is None else unknown.calculator.calculated(kind, function, *args)


def number_kind(value: Any) -> type | None:
    """`int` or `float` for a number, known or not, and None for an array."""
    kind = type(value)
    if kind is Number:
        return value.kind
    return kind if kind in (int, float) else None


class Struct(tuple[Any, ...]):
    """A kernel's argument of several 64-bit fields: numbers, and arrays for their addresses."""


@dataclasses.dataclass(eq=False, slots=True)
class Buffer:
    """One of the call's arrays, or memory that it allocates. The variable `name` holds the address."""

    name: str
    is_aligned: bool = True
    # The bytes to allocate, or None if the caller brings them.
    size: int | None = None
    # The last line of the recording that needs it. None if none does, and then it is not allocated.
    last_line: int | None = None


class StandInArray:
    """An array with no values, `offset` bytes into a buffer. It can be sliced, and reshaped if it is contiguous."""

    __slots__ = ("buffer", "dtype", "itemsize", "nbytes", "ndim", "offset", "on_host", "shape", "size", "strides")

    def __init__(
        self,
        buffer: Buffer,
        shape: Shape,
        dtype: DType,
        strides: Shape | None = None,
        offset: int = 0,
        on_host: str | None = None,
    ) -> None:
        """For a list, the variable `on_host` has the same values as a NumPy array."""
        self.buffer = buffer
        self.shape = shape
        self.dtype = dtype
        self.offset = offset
        self.on_host = on_host
        self.ndim, self.size, self.itemsize = len(shape), math.prod(shape), dtype.itemsize
        self.nbytes = self.size * self.itemsize
        self.strides = dense_strides(shape, self.itemsize) if strides is None else strides

    @property
    def is_contiguous(self) -> bool:
        return is_contiguous(self.shape, self.strides, self.itemsize)

    def view(self, dtype: DType) -> "StandInArray":
        assert dtype.itemsize == self.itemsize
        return StandInArray(self.buffer, self.shape, dtype, self.strides, self.offset)

    def reshape(self, *lengths: Any) -> "StandInArray":
        shape = lengths[0] if len(lengths) == 1 and type(lengths[0]) is tuple else lengths
        if -1 in shape:
            missing = self.size // max(-math.prod(shape), 1)
            shape = tuple(missing if length == -1 else length for length in shape)
        assert self.is_contiguous
        assert math.prod(shape) == self.size
        return StandInArray(self.buffer, shape, self.dtype, None, self.offset)

    def __getitem__(self, index: Any) -> "StandInArray":
        """Integers, slices and None, from the first axis on."""
        axes, offset = list(zip(self.shape, self.strides, strict=True)), self.offset
        kept = []
        for item in index if type(index) is tuple else (index,):
            if item is ...:
                break
            if item is None:
                kept.append((1, 0))
                continue
            length, stride = axes.pop(0)
            chosen = range(length)[item]
            if isinstance(chosen, range):
                kept.append((len(chosen), stride * chosen.step))
            offset += stride * (chosen.start if isinstance(chosen, range) else chosen)
        shape = tuple(length for length, _ in kept + axes)
        strides = tuple(stride for _, stride in kept + axes)
        return StandInArray(self.buffer, shape, self.dtype, strides, offset)
