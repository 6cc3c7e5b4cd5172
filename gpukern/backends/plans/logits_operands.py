"""The structs of logits_operands.cuh, through which a kernel finds a row in arrays of any strides."""

import itertools
from typing import Any

from ..._core.dtypes import BFLOAT16, DType
from ..interface import Array, Filters, Logits, Operand, RowNoise, Workspace
from .device import stream_arguments
from .sources import Module, module
from .stand_ins import Struct, number_kind

# As in ElementType.
_NUMBER, _BFLOAT = 0, 4
_KINDS = {"i": 1, "u": 2, "f": 3}
_ABSENT = (0, 0, 0)


def as_struct(*parts: tuple[Any, ...]) -> Struct:
    return Struct(itertools.chain(*parts))


def kind_of(dtype: DType) -> int:
    return _BFLOAT if dtype == BFLOAT16 else _KINDS[dtype.kind]


class RowOperands:
    """Lays out arrays whose leading axes broadcast to `shape`."""

    def __init__(self, memory: Workspace, shape: tuple[int, ...]) -> None:
        self._memory, self._shape = memory, shape
        self.places = shape[-1] if len(shape) > 1 else 1

    def strided(self, array: Array, row_axes: int = 1) -> tuple[Array, int, int]:
        """The array, and its strides between groups and between places."""
        own = [stride * (length != 1) for length, stride in zip(array.shape, array.strides, strict=True)]
        strides = ([0] * len(self._shape) + own[: len(own) - row_axes])[-max(len(self._shape), 1) :]
        if len(self._shape) < 2:
            return array, strides[0] if strides else 0, 0
        outer = [(n, stride) for n, stride in zip(self._shape[:-1], strides, strict=False) if n != 1]
        if all(stride == n * inner for (_, stride), (n, inner) in itertools.pairwise(outer)):
            return array, outer[-1][1] if outer else 0, strides[-1]
        # The groups are not evenly spaced.
        copy = self._memory.empty((*self._shape, *array.shape[array.ndim - row_axes :]), array.dtype)
        self._memory.assign(copy, self._memory.dense(array))
        return copy, copy.strides[len(self._shape) - 1] * self.places, copy.strides[len(self._shape) - 1]

    def option(self, value: Operand | None, row_axes: int = 0) -> tuple[Any, ...]:
        if value is None or number_kind(value):
            return 0 if value is None else value, 0, 0, _NUMBER, 8
        return *self.strided(value, row_axes), kind_of(value.dtype), value.itemsize

    def logits(self, logits: Logits) -> tuple[Array, Struct]:
        """The arguments `data` and `layout`."""
        data, *strides = self.strided(logits.values)
        rows = (data.shape[-1], self.places, 0, *strides)
        if not logits.is_adjusted:
            # The kernel then reads no penalty, and the struct is the same for every call.
            logits = Logits(logits.values)
        bitmask = _ABSENT if logits.bitmask is None else self.strided(logits.bitmask)
        arrays = (self.option(array, 1) for array in (logits.bias, logits.output_counts, logits.prompt_mask))
        options = logits.repetition_penalty, logits.frequency_penalty, logits.presence_penalty, logits.drafts
        return data, as_struct(rows, bitmask, *arrays, *map(self.option, options))

    def filters(self, filters: Filters) -> Struct:
        options = filters.temperature, filters.top_k, filters.top_p, filters.min_p
        return as_struct(*map(self.option, options), (int(filters.min_p_first),))

    def noise(self, noise: RowNoise) -> tuple[Any, ...]:
        """The arguments from `seeds` on."""
        given = (None, None) if noise.seeds is None else (noise.seeds, noise.steps)
        seeds = as_struct((int(noise.seeds is not None),), *map(self.option, given))
        return seeds, noise.first_row, *stream_arguments(noise.stream)


def kernels_for(file: str, logits: Logits, **macros: DType | int) -> Module:
    """With the macros of logits.cuh. No option's dtype is among them, so that `warm_up` can compile every kernel."""
    return module(
        f"random/{file}",
        IN=logits.values.dtype,
        ADJUSTED=int(logits.is_adjusted),
        HAS_DRAFTS=int(logits.drafts is not None),
        **macros,
    )
