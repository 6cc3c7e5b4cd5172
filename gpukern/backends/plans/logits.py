"""Launch plans for the kernels that read logits."""

import math
from typing import Any

import numpy as np

from ..._core.dtypes import UINT64, UNSIGNED, wide
from ..interface import Array, Filters, Logits, Operand, RowNoise
from . import tuning
from .device import NULL, WARP, Device, ceil_div, plan
from .logits_operands import RowOperands, as_struct, kernels_for

# As in logits_row.cuh and raw_log_probs.cu.
_SUMMARY_WORDS, _LISTED_BYTES = 8, 16
_MOST_BLOCKS = 2**31 - 1


@plan
def logit_peaks(device: Device, logits: Logits) -> Array:
    *shape, length = logits.values.shape
    rows, tiles = math.prod(shape), ceil_div(length, device.tuned["LOGITS_TILE"])
    if rows > _MOST_BLOCKS:
        raise ValueError(f"logits must have fewer than 2**31 rows, got {rows}")
    peaks = device.memory.empty((rows, tiles), UNSIGNED[wide(logits.values.dtype).itemsize])
    kernels, operands = kernels_for("logit_peaks", logits), RowOperands(device.memory, tuple(shape))
    device.launch(kernels, "logit_peaks", device.blocks_for(peaks.size * WARP), peaks, *operands.logits(logits), rows)
    return peaks


@plan
def find_bad_row(device: Device, peaks: Array) -> None:
    kernels = kernels_for("logit_peaks", Logits(np.empty(0, f"f{peaks.itemsize}")))
    device.first_bad(kernels, "find_bad_row", peaks.shape[0], 1, peaks, *peaks.shape)


class _Rows:
    """Launches the kernels that take a block to each row."""

    def __init__(self, device: Device, logits: Logits, peaks: Array) -> None:
        self._device, self._logits = device, logits
        self.operands = RowOperands(device.memory, logits.values.shape[:-1])
        self.count, tiles = peaks.shape
        self._long = tiles > tuning.LOGITS_TILES_FOR_A_WARP
        self.masses = device.memory.empty(peaks.shape, UINT64)
        # The arguments `data`, `layout` and `peaks`.
        self.source = (*self.operands.logits(logits), peaks)

    def launch(self, file: str, kernel: str, blocks: int, *args: Any, shared: int = 0, **macros: Any) -> None:
        kernels = kernels_for(file, self._logits, LONG_ROWS=int(self._long), **macros)
        threads = self._device.tuned["WIDE_BLOCK" if self._long else "WARP"]
        self._device.launch(kernels, kernel, blocks, *args, threads=threads, shared=shared)

    def summarize(self, summaries: Array, out: Array, tokens: Operand, filters: Filters) -> None:
        args = (summaries, out, as_struct(self.operands.option(tokens)), self.masses, *self.source)
        self.launch("log_probs", "summarize_rows", self.count, *args, self.operands.filters(filters))

    def summaries(self, filters: Filters) -> Array:
        summaries = self._device.memory.empty((self.count, _SUMMARY_WORDS), UINT64)
        self.summarize(summaries, NULL, -1, filters)
        return summaries


@plan
def sample_logits(
    device: Device, tokens: Array, kept: Array | None, logits: Logits, peaks: Array, filters: Filters, noise: RowNoise
) -> None:
    rows = _Rows(device, logits, peaks)
    args = (tokens, NULL if kept is None else kept, rows.masses, *rows.source, rows.operands.filters(filters))
    seeds = rows.operands.noise(noise)
    rows.launch("sample_logits", "sample_logits", rows.count, *args, *seeds, GUMBEL=int(noise.gumbel))


@plan
def log_probs(device: Device, out: Array, tokens: Operand, logits: Logits, peaks: Array, filters: Filters) -> None:
    _Rows(device, logits, peaks).summarize(NULL, out, tokens, filters)


@plan
def raw_log_probs(
    device: Device, raw: Array, top_tokens: Array, top_raw: Array, tokens: Array, logits: Logits, peaks: Array
) -> None:
    rows, top_n = _Rows(device, logits, peaks), top_tokens.shape[-1]
    args = (raw, top_tokens, top_raw, top_n, tokens, rows.masses, *rows.source)
    rows.launch("raw_log_probs", "raw_log_probs", rows.count, *args, shared=top_n * _LISTED_BYTES)


@plan
def verify_draft(
    device: Device,
    results: tuple[Array, Array],
    draft_tokens: Array,
    models: list[tuple[Logits, Array]],
    filters: Filters,
    noise: RowNoise,
) -> None:
    requests = results[1].shape[0]
    target, *drafts = (_Rows(device, *model) for model in models)
    draft = (*drafts[0].source[:2], drafts[0].summaries(filters)) if drafts else (*target.source[:2], NULL)
    args = [*results, target.masses, as_struct(target.operands.option(draft_tokens)), *target.source]
    args += (target.summaries(filters), *draft, *RowOperands(device.memory, (requests,)).noise(noise))
    target.launch("verify_draft", "verify_draft", requests, *args, GUMBEL=int(noise.gumbel), DRAFT=draft[0].dtype)
