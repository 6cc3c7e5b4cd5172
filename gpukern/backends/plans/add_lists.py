"""The launch plan of `stochastic_add` on lists: one launch for each pair of dtypes, while the list fits an argument."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..._core.dtypes import DType
from ..interface import Addition, Operand, Shard, Stream
from .device import (
    BYTES_BESIDE_A_LIST,
    LEAST_PARAMETER_BYTES,
    NOISE_GROUP,
    NULL,
    Device,
    ceil_div,
    even_rows,
    operand,
    plan,
    stream_arguments,
)
from .sources import C_TYPES, module
from .stand_ins import Struct

# The 64-bit words of `Entry` in add_lists.cu.
_ENTRY_WORDS = 10


def _entries(addition: Addition) -> Iterator[tuple[Addition, int, int]]:
    """Flat pieces whose rows lie evenly in the whole, each with its number of rows and their stride there."""
    origin = addition.origin
    first, width, spans = origin if isinstance(origin, Shard) else (origin, addition.out.size, ())
    for index, (distance, rows, stride) in enumerate(even_rows(spans)):
        piece = slice(index * rows * width, (index + 1) * rows * width)
        out, x, update = (None if array is None else array.reshape(-1)[piece] for array in addition[:3])
        yield Addition(out, x, update, addition.slot, first + distance), rows, stride


def _listed(device: Device, entries: Sequence[tuple[Any, int, int]], capacity: int) -> tuple[Struct, int]:
    """The kernel's `List`, and its chunks."""
    words, chunks = list[Any](), 0
    for (out, x, update, slot, first), rows, stride in entries:
        # A row that may start inside a group of the noise needs room for the positions before it.
        starts_a_group = type(first) is int and not (first | stride) % NOISE_GROUP
        width = out.size // rows
        lead = 0 if starts_a_group else NOISE_GROUP - 1
        runs_across = ceil_div(lead + width, device.tuned["ROUNDING_RUN"])
        words += out, NULL if x is None else x, update, rows, width, first, stride, runs_across, chunks, slot
        chunks += ceil_div(rows * runs_across, device.tuned["LIST_CHUNK_RUNS"])
    return Struct((*words, *[0] * (capacity * _ENTRY_WORDS - len(words)))), chunks


@plan
def add_lists(device: Device, additions: Sequence[Addition], alpha: Operand, beta: Operand, stream: Stream) -> None:
    alike: dict[tuple[DType, DType, bool], list[tuple[Addition, int, int]]] = {}
    for own in additions:
        if own.out.size:
            alike.setdefault((own.out.dtype, own.update.dtype, own.x is not None), []).extend(_entries(own))
    short, long = (
        (size - BYTES_BESIDE_A_LIST) // (8 * _ENTRY_WORDS)
        for size in (LEAST_PARAMETER_BYTES, device.runtime.parameter_bytes)
    )
    (alpha_type, alpha), (beta_type, beta) = operand(alpha, ()), operand(beta, ())
    for (dtype, update_dtype, adds), entries in alike.items():
        capacity = short if len(entries) <= short else long
        types = {"OUT": dtype, "UPDATE": f"const {C_TYPES[update_dtype]}*", "ALPHA": alpha_type, "BETA": beta_type}
        kernels = module("rounding/add_lists", CAPACITY=capacity, ADDS=int(adds), **types)  # type: ignore[arg-type]
        for first in range(0, len(entries), capacity):
            some = entries[first : first + capacity]
            listed, chunks = _listed(device, some, capacity)
            moved = sum((1 + adds) * own.out.nbytes + own.update.nbytes for own, _, _ in some)
            args = (listed, len(some), chunks, alpha, beta, *stream_arguments(stream))
            device.launch(kernels, "add_lists", device.blocks_for(chunks * device.block), *args, reach=moved)
