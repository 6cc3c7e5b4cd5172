"""What the launch plans share.

A plan runs once for each signature, on stand-ins. It may branch on shapes, dtypes and static options, and never on a
number, an address or data. Every kernel parameter is 64 bits wide, or a `Struct` of such: an array is a pointer, an int
an i64 or a u64, and a float an f64.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ..interface import Backend, Computer, Launch, Module, Operand, Origin, Runtime, Shard, Stream
from .recording import Recording, arrays_among
from .sources import C_TYPES
from .stand_ins import Struct, number_kind
from .tuning import BLOCKS_PER_MULTIPROCESSOR, GPU, SCRATCH_BYTES

BLOCK, WIDE_BLOCK, WARP = GPU["BLOCK"], GPU["WIDE_BLOCK"], GPU["WARP"]
NULL: Any = 0
# The shared memory that a block gets on every GPU without asking.
SHARED_BYTES = 48 * 1024
# A kernel's arguments may take this much on any driver. Where one is a list, the others take less than the second.
LEAST_PARAMETER_BYTES, BYTES_BESIDE_A_LIST = 4096, 128
# One call of Philox gives the rounding noise of this many neighbouring positions.
NOISE_GROUP = 8


class Device(Computer):
    """Records the launches of a backend that has a runtime."""

    blocks_per_multiprocessor = BLOCKS_PER_MULTIPROCESSOR
    memory: Recording

    def __init__(self, backend: Backend) -> None:
        assert backend.runtime
        self.runtime: Runtime = backend.runtime
        self.memory, self.tuned = Recording(backend.runtime), backend.tuned
        self.block = self.tuned["BLOCK"]
        self.warp = self.tuned["WARP"]
        self.groups = self.tuned["GROUPS"]

    def launch(
        self,
        module: Module,
        kernel: str,
        blocks: int,
        *args: Any,
        threads: int = BLOCK,
        shared: int = 0,
        reach: int = 0,
    ) -> None:
        """`reach` counts the bytes that the kernel finds through a table of addresses."""
        # CuPy would turn a grid of 0 into 1.
        if blocks:
            reach += sum(array.nbytes for array in arrays_among([arg for arg in args if type(arg) is not Struct]))
            self.memory.launch(Launch(module, kernel, blocks, threads, shared, reach), args)

    def blocks_for(self, threads: int) -> int:
        """The grid of a kernel that loops over work for `threads` threads."""
        blocks, each = ceil_div(threads, self.block), self.blocks_per_multiprocessor
        return blocks if blocks <= each else min(blocks, self.runtime.multiprocessors * each)

    def first_bad(self, module: Module, kernel: str, count: int, run: int, *args: Any) -> None:
        """Launches a check of `count` items, whose first argument is the status word.

        The plan goes on as if they were good. When they are not, the reference is asked for the message.
        """
        if count:
            self.launch(module, kernel, self.blocks_for(ceil_div(count, run)), self.memory.status(), *args)


Function = TypeVar("Function", bound=Callable[..., Any])


def plan(function: Function) -> Function:
    """Makes `function` every device's method of that name. It does what the `@reference` of that name does."""
    setattr(Device, function.__name__, function)
    return function


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two_from(n: int) -> int:
    return 1 << (max(n, 1) - 1).bit_length()


def shared_if_fits(needed: int) -> int:
    """The shared memory to ask for: 0 if the table must stay in global memory."""
    return needed if needed <= SHARED_BYTES else 0


def row_batches(rows: int, bytes_each: int) -> list[slice]:
    step = max(1, SCRATCH_BYTES // bytes_each)
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def stream_arguments(stream: Stream | None) -> tuple[Any, ...]:
    seed, tag, step = stream or (0, 0, 0)
    return (seed, tag, step, NULL) if number_kind(step) else (seed, tag, 0, step)


def operand(value: Operand, shape: tuple[int, ...]) -> tuple[str, Any]:
    """The C++ type and the argument with which access.cuh reads `value`, broadcast to `shape`."""
    if kind := number_kind(value):
        return "f64" if kind is float else "i64", value
    element = C_TYPES[value.dtype]
    if value.size == math.prod(shape):
        return f"const {element}*", value
    # Each span is a run of axes along which the value varies: repeat, length, stride.
    spans: list[list[int]] = []
    repeat = stride = 1
    for length, whole in zip(reversed(value.shape), reversed(shape), strict=False):
        if length > 1 and spans and spans[-1][0] * spans[-1][1] == repeat:
            spans[-1][1] *= length
        elif length > 1:
            spans.append([repeat, length, stride])
        repeat, stride = repeat * whole, stride * length
    spans = spans or [[2**31, 1, 1]]  # one value: a long repeat, which a GPU still divides by in 32 bits
    return f"Broadcast<{element}, {len(spans)}>", Struct((value, *itertools.chain(*spans)))


def even_rows(spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
    """Cuts a `Shard` with these spans into groups of rows that lie evenly in the whole.

    Each is given as its distance from the shard's first position, its number of rows, and their stride.
    """
    (rows, stride), *outer = spans or [(1, 0)]
    for distances in itertools.product(*[range(0, length * step, step) for length, step in reversed(outer)]):
        yield sum(distances), rows, stride


def placement(origin: Origin) -> tuple[str, Any]:
    """The C++ type and the argument with which for_each_run walks a shard."""
    if isinstance(origin, Shard):
        return f"Shard<{len(origin.spans)}>", Struct((origin.first, origin.width, *itertools.chain(*origin.spans)))
    return "u64", origin
