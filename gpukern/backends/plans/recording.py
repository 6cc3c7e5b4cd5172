"""Writes down what a plan does with stand-ins, as the lines of a Python function that every call then runs.

A loop over recorded steps would take as long as the launch itself. For `stochastic_round` the lines are about these:

    held_v2 = c0()
    v2 = c1(held_v2)
    c2(c3, c4, (v2, v0, c5, first, c6, seed, tag, step, c7), c8, stream)

Each `v` is an address or a number of the call, and each `c` a constant. The text holds nothing that a user wrote.
"""

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, Protocol

from ..._core.arguments import Shape
from ..._core.dtypes import UINT64, DType, native_order
from ..interface import NO_WAIT_IN_A_GRAPH, Launch, Runtime
from .stand_ins import Buffer, Number, StandInArray, Struct

# Larger scratch is given back after its last launch, so that the next batch of rows can have it.
_RELEASED_BYTES = 2**20


class DataRefused(Exception):
    """A check found bad data. It does not know where."""


class Allocator(Protocol):
    def __call__(self, buffer: Buffer) -> tuple[Callable[[], Any], Callable[[Any], int]]:
        """A function that allocates the buffer, and one that gives the address of what that returns."""


def signed(word: int) -> int:
    """Every integer reaches a kernel as the 64 bits of an int64."""
    return (word + 2**63) % 2**64 - 2**63


class Recording:
    """The memory and the launches of a plan that runs on stand-ins. The lines can use the variable `stream`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._constants: dict[str, Any] = {}
        self._variables = 0
        # A buffer stands for its allocation, which is decided at the end.
        self._lines: list[str | Buffer] = []
        self._status: StandInArray | None = None
        self._status_is_unread = False

    def constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def variable(self, expression: str | None = None) -> str:
        self._variables += 1
        name = f"v{self._variables}"
        if expression:
            self.add(f"{name} = {expression}")
        return name

    def add(self, line: str) -> None:
        self._lines.append(line)

    def call(self, function: Callable[..., Any], *args: str) -> str:
        return f"{self.constant(function)}({', '.join(args)})"

    def number(self, kind: type, expression: str) -> Number:
        return Number(self.variable(self.call(signed, expression) if kind is int else expression), kind, self)

    def calculated(self, kind: type, function: Callable[..., Any], *args: Any) -> Number:
        names = [arg.name if type(arg) is Number else self.constant(arg) for arg in args]
        return self.number(kind, self.call(kind, self.call(function, *names)))

    def empty(self, shape: Shape, dtype: DType) -> StandInArray:
        array = StandInArray(Buffer(self.variable()), tuple(shape), dtype)
        array.buffer.size = array.nbytes
        self._lines.append(array.buffer)
        return array

    def zeros(self, shape: Shape, dtype: DType) -> StandInArray:
        array = self.empty(shape, dtype)
        if array.size:
            self._add_call(self._runtime.zero, array, array.nbytes)
        return array

    def is_aligned(self, array: StandInArray) -> bool:
        return array.buffer.is_aligned and array.dtype.isnative and not any(n % array.itemsize for n in array.strides)

    def is_dense(self, array: StandInArray) -> bool:
        return array.buffer.is_aligned and array.dtype.isnative and array.is_contiguous

    def dense(self, array: StandInArray) -> StandInArray:
        if self.is_dense(array):
            return array
        copy = self.empty(array.shape, native_order(array.dtype))
        self.assign(copy, array)
        return copy

    def assign(self, target: StandInArray, source: StandInArray) -> None:
        are_alike = (target.size, target.dtype) == (source.size, source.dtype)
        if target.size and are_alike and target.is_contiguous and source.is_contiguous:
            self._add_call(self._runtime.copy, target, source, target.nbytes)
        elif target.size:
            self.on_arrays(lambda memory, *arrays: memory.assign(*arrays), target, source)

    def on_arrays(self, function: Callable[..., None], *args: Any) -> None:
        """For what is left to the array library: function(memory, *args), with real arrays and numbers."""
        using = self._runtime.using

        def with_views(*words: Any) -> None:
            with using(words[-1]) as memory:
                real = [
                    memory.view(word, arg.shape, arg.dtype, arg.strides) if type(arg) is StandInArray else word
                    for arg, word in zip(args, words, strict=False)
                ]
                function(memory, *real)

        self._add_call(with_views, *args)

    def launch(self, launch: Launch, args: Sequence[Any]) -> None:
        start = self._runtime.launcher(launch, [_format(arg) for arg in args])
        grid, block, shared = map(self.constant, ((launch.blocks,), (launch.threads,), launch.shared_bytes))
        self.add(self.call(start, grid, block, f"({', '.join(map(self.expression, args))},)", shared, "stream"))
        self.keep(args)

    def keep(self, args: Sequence[Any]) -> None:
        """The arrays among `args` are needed at least until now."""
        for array in arrays_among(args):
            array.buffer.last_line = len(self._lines) - 1

    def status(self) -> StandInArray:
        """The one word that all checks share. It starts at 0, and a kernel raises it if the data is bad."""
        self._status, self._status_is_unread = self._status or self.zeros((), UINT64), True
        return self._status

    def require(self, condition: str) -> None:
        self.add(f"if not {condition}: raise {self.constant(DataRefused)}")

    def read_status(self) -> None:
        """Waits for the checks so far, if there are any."""
        if self._status_is_unread:
            self._status_is_unread = False
            self._add_call(functools.partial(_require_clear, self._runtime), self._status)

    def whole(self, array: StandInArray) -> StandInArray:
        """`array` if it is all of an allocation, and otherwise a copy that is."""
        if array.buffer.size == array.nbytes and array.is_contiguous:
            return array
        copy = self.empty(array.shape, array.dtype)
        self.assign(copy, array)
        return copy

    def expression(self, value: Any) -> str:
        """For a kernel's argument. That of an array is its address."""
        if type(value) is Number:
            return value.name
        if type(value) is Struct:
            return self._packed(value)
        if type(value) is StandInArray:
            return f"{value.buffer.name} + {self.constant(value.offset)}" if value.offset else value.buffer.name
        return self.constant(_word(value))

    def function(self, parameters: str, allocator: Allocator, results: Sequence[Buffer]) -> Callable[..., list[Any]]:
        """It returns what `allocator` made for each of `results`."""
        self.read_status()
        lines = [[] if isinstance(line, Buffer) else [line] for line in self._lines]
        for own, buffer in zip(lines, self._lines, strict=True):
            if isinstance(buffer, Buffer) and (buffer in results or buffer.last_line is not None):
                make, address = allocator(buffer)
                own.append(f"held_{buffer.name} = {self.call(make)}")
                own.append(f"{buffer.name} = {self.call(address, f'held_{buffer.name}')}")
                if buffer not in results and buffer.last_line and (buffer.size or 0) >= _RELEASED_BYTES:
                    lines[buffer.last_line].append(f"del held_{buffer.name}")
        lines.append([f"return [{', '.join(f'held_{buffer.name}' for buffer in results)}]"])
        text = f"def recorded({parameters}):" + "".join(f"\n    {line}" for own in lines for line in own)
        exec(_compiled(text), self._constants)
        return self._constants["recorded"]

    def _add_call(self, function: Callable[..., None], *args: Any) -> None:
        self.add(self.call(function, *map(self.expression, args), "stream"))
        self.keep(args)

    def _packed(self, fields: Struct) -> str:
        wrap = self._runtime.struct_of(len(fields))
        unknown = [type(field) in (StandInArray, Number) for field in fields]
        if not any(unknown):
            return self.constant(wrap(struct.pack("".join(map(_format, fields)), *map(_word, fields))))
        # Zeros are padding, which costs nothing to pack.
        are_zero = [type(field) is int and not field for field in fields]
        pairs = list(zip(fields, are_zero, strict=True))
        pack = struct.Struct("".join("8x" if is_zero else _format(field) for field, is_zero in pairs)).pack
        return self.call(wrap, self.call(pack, *(self.expression(field) for field, is_zero in pairs if not is_zero)))


def arrays_among(args: Sequence[Any]) -> list[StandInArray]:
    fields = (field for arg in args for field in (arg if type(arg) is Struct else (arg,)))
    return [field for field in fields if type(field) is StandInArray]


def _word(value: Any) -> float | int:
    return float(value) if isinstance(value, float) else signed(operator.index(value))


def _format(value: Any) -> str:
    """As the module `struct` writes it."""
    if type(value) is Struct:
        return f"{8 * len(value)}s"
    is_float = value.kind is float if type(value) is Number else isinstance(value, float)
    return "d" if is_float else "q"


def _require_clear(runtime: Runtime, status: int, stream: Any) -> None:
    if runtime.capturing(stream):
        raise RuntimeError(NO_WAIT_IN_A_GRAPH)
    if runtime.read_word(status, stream):
        raise DataRefused


@functools.lru_cache(maxsize=64)
def _compiled(text: str) -> CodeType:
    """Sizes are constants, so calls of one operation on many shapes share a text."""
    return compile(text, "<a prepared call>", "exec")
