"""Launch plans for the kernels that read logits.

`logit_peaks` reads every row with the whole grid. A warp or a block then finishes each row. Between the two, a GPU
surveys long rows with the whole grid, which leaves that block little to read.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT64, UINT8, UINT32, UINT64, UNSIGNED, wide
from ..interface import Array, Filters, Logits, Module, Operand, Peaks, RowNoise, Stream, WeighedDraft
from . import tuning
from .device import NULL, WARP, Device, ceil_div, plan
from .logits_operands import RowOperands, as_struct, kernels_for, kind_of
from .stand_ins import Struct

# As in logits_row.cuh, logits_survey.cuh, raw_log_probs.cu and logit_checks.cu.
_SUMMARY_WORDS, _SURVEY_BYTES, _LISTED_BYTES, _MOST_BOUNDS = 8, 160, 16, 10
_MOST_BLOCKS = 2**31 - 1
# The kernels count a row's tiles in 32 bits, and a survey its tokens and all rows' tiles too.
_LONGEST, _LONGEST_SURVEYED = 2**38, 2**31
_NO_SURVEY, _NO_BOUNDS = (NULL, 0), (0, 0, 0, 0.0, 0.0)
_NO_FILTERS = Filters(1.0, 0, 1.0, 0.0, min_p_first=False)
_NO_NOISE = RowNoise(Stream(0, 0, 0), 0, None, 0, gumbel=False)


def _or_null(array: Array | None) -> Any:
    return NULL if array is None else array


def _parts(device: Device, rows: int, tiles: int) -> int:
    """The warps that share a row, in a pass by the whole grid."""
    filling = device.runtime.multiprocessors * tuning.LOGITS_WARPS_PER_MULTIPROCESSOR
    return ceil_div(tiles, min(ceil_div(max(rows * tiles, 1), filling), tuning.LOGITS_MOST_TILES_IN_A_PART))


def require_fit(logits: Logits) -> None:
    rows, length = math.prod(logits.values.shape[:-1]), logits.values.shape[-1]
    if rows > _MOST_BLOCKS or length >= _LONGEST:
        raise ValueError(f"logits must have fewer than 2**31 rows of fewer than 2**38, got {rows} of {length}")


@plan
def logit_peaks(device: Device, logits: Logits, with_raw: bool = False) -> Peaks:
    require_fit(logits)
    *shape, length = logits.values.shape
    rows, tiles = math.prod(shape), ceil_div(length, device.tuned["LOGITS_TILE"])
    # One allocation has a 64-bit mass for each tile, then the peaks, then any raw peaks.
    dtype = UNSIGNED[wide(logits.values.dtype).itemsize]
    has_raw = with_raw and logits.is_adjusted
    first = UINT64.itemsize // dtype.itemsize
    planes = device.memory.empty((first + 1 + has_raw, rows, tiles), dtype)
    peaks = planes[first]
    raw = planes[first + 1] if has_raw else None
    parts = _parts(device, rows, tiles)
    args = (peaks, _or_null(raw), *RowOperands(device.memory, tuple(shape)).logits(logits), rows, parts)
    device.launch(kernels_for("logit_peaks", logits), "logit_peaks", device.blocks_for(rows * parts * WARP), *args)
    return Peaks(peaks, raw, planes[:first])


@plan
def has_bad_row(
    device: Device, peaks: Peaks, bounds: Sequence[tuple[Array, float, float]], drafts: Array | None
) -> None:
    rows, tiles = peaks.adjusted.shape
    requests = RowOperands(device.memory, (rows,) if drafts is None else (drafts.shape[0], drafts.shape[1] + 1))
    longest = max((array.size for array, _, _ in bounds), default=0)
    entries = [(kind_of(a.dtype), a.itemsize, a.size, float(low), float(high)) for a, low, high in bounds]
    unused = _MOST_BOUNDS - len(bounds)
    checks = as_struct((rows, tiles, len(bounds), longest, requests.places), *entries, _NO_BOUNDS * unused)
    addresses = (*(array for array, _, _ in bounds), *[NULL] * unused)
    checked = as_struct((peaks.adjusted, _or_null(peaks.raw)), requests.option(drafts), addresses)
    kernels = kernels_for("logit_checks", Logits(np.empty(0, f"f{peaks.adjusted.itemsize}")))
    device.first_bad(kernels, "find_bad_row", max(rows * device.warp, len(bounds) * longest), 1, checks, checked)


class _RowLauncher:
    """Launches the kernels that follow `logit_peaks`."""

    def __init__(self, device: Device, logits: Logits, found: Peaks) -> None:
        peaks, self.masses = found.adjusted, found.scratch
        self._device, self._logits, self._peaks = device, logits, peaks
        self.operands = RowOperands(device.memory, logits.values.shape[:-1])
        self.count, tiles = peaks.shape
        self._length = logits.values.shape[-1]
        self._candidate_bytes = peaks.itemsize + UINT32.itemsize
        self._long = tiles > tuning.LOGITS_TILES_FOR_A_WARP
        self._surveyed = (
            tiles > device.tuned["LOGITS_TILES_FOR_A_BLOCK"] and max(self._length, peaks.size) < _LONGEST_SURVEYED
        )
        # The arguments `data`, `layout` and `peaks`.
        self.source = (*self.operands.logits(logits), peaks)

    def _kernels(self, file: str, **macros: Any) -> Module:
        return kernels_for(file, self._logits, LONG_ROWS=int(self._long), SURVEYED=int(self._surveyed), **macros)

    def launch(self, file: str, kernel: str, blocks: int, *args: Any, shared: int = 0, **macros: Any) -> None:
        """Launches a kernel that takes one block to each row."""
        team = "BLOCK" if self._long else "WARP"
        threads = self._device.tuned["WIDE_BLOCK" if self._surveyed else team]
        self._device.launch(self._kernels(file, **macros), kernel, blocks, *args, threads=threads, shared=shared)

    def _room(self, filters: Filters) -> int:
        """How many candidates each row may list, in whole tiles."""
        wanted = self._length // tuning.LOGITS_TOKENS_PER_CANDIDATE if filters.may_cut else 0
        affordable = tuning.SCRATCH_BYTES // (self.count * self._candidate_bytes)
        tile = self._device.tuned["LOGITS_TILE"]
        return min(wanted, affordable) // tile * tile

    def survey(self, filters: Filters, noise: RowNoise = _NO_NOISE, raw_peaks: Array | None = None) -> tuple[Any, ...]:
        """Surveys the rows if they are long, and with `raw_peaks` the logits as given too. Returns SURVEY_ARGUMENTS."""
        if not self._surveyed or not self.count:
            return _NO_SURVEY
        device, room = self._device, self._room(filters)
        survey = device.memory.empty((self.count, _SURVEY_BYTES + room * self._candidate_bytes), UINT8), room
        macros = {"GUMBEL": int(noise.gumbel), "RAW": int(raw_peaks is not None)}
        args = (*survey, *self.source, _or_null(raw_peaks), self.operands.filters(filters))
        self.launch("logits_survey", "start_survey", self.count, *args, **macros)

        parts = _parts(device, *self._peaks.shape)
        # Only the Gumbel method draws during the sweep.
        seeds = self.operands.noise(noise if noise.gumbel else _NO_NOISE)
        swept = (self.masses, *self.source, *survey, self.count, parts, *seeds)
        blocks = ceil_div(self.count * parts * WARP, device.block)
        device.launch(self._kernels("logits_survey", **macros), "sweep_rows", blocks, *swept)
        return survey

    def _unread(self, filters: Filters) -> Struct:
        """The filters, unless a survey has read them. A struct of constants costs a call nothing to pack."""
        return self.operands.filters(_NO_FILTERS if self._surveyed else filters)

    def sample(self, tokens: Array, kept: Array, survey: tuple[Any, ...], filters: Filters, noise: RowNoise) -> None:
        args = (tokens, kept, self.masses, *self.source, *survey, self._unread(filters))
        seeds = self.operands.noise(noise)
        self.launch("sample_logits", "sample_logits", self.count, *args, *seeds, GUMBEL=int(noise.gumbel))

    def summaries(self, filters: Filters, tokens: Operand = -1, probabilities: Array = NULL) -> Array:
        summaries = self._device.memory.empty((self.count, _SUMMARY_WORDS), UINT64)
        args = (summaries, probabilities, as_struct(self.operands.option(tokens)), *self.source)
        self.launch("log_probs", "summarize_rows", self.count, *args, *self.survey(filters), self._unread(filters))
        return summaries


@plan
def sample_logits(
    device: Device, tokens: Array, logits: Logits, peaks: Peaks, filters: Filters, noise: RowNoise
) -> None:
    rows = _RowLauncher(device, logits, peaks)
    rows.sample(tokens, NULL, rows.survey(filters, noise), filters, noise)


@plan
def sample_with_log_probs(
    device: Device, results: list[Array], logits: Logits, peaks: Peaks, filters: Filters, noise: RowNoise
) -> None:
    tokens, raw, kept, top_tokens, top_raw = results
    rows, top_n = _RowLauncher(device, logits, peaks), top_tokens.shape[-1]
    survey = rows.survey(filters, noise, peaks.adjusted if peaks.raw is None else peaks.raw)
    rows.sample(tokens, kept, survey, filters, noise)
    given = (
        rows if peaks.raw is None else _RowLauncher(device, Logits(logits.values), peaks._replace(adjusted=peaks.raw))
    )
    args = (raw, top_tokens, top_raw, top_n, tokens, given.masses, *given.source, *survey)
    given.launch("raw_log_probs", "raw_log_probs", rows.count, *args, shared=top_n * _LISTED_BYTES)


def summaries_of(device: Device, logits: Logits, filters: Filters) -> Array:
    """The Summary of each row."""
    return _RowLauncher(device, logits, logit_peaks(device, logits)).summaries(filters)


@plan
def weigh_draft(device: Device, tokens: Array, logits: Logits, peaks: Peaks, filters: Filters) -> WeighedDraft:
    probabilities = device.memory.empty(tokens.shape, FLOAT64)
    summaries = _RowLauncher(device, logits, peaks).summaries(filters, tokens, probabilities)
    return WeighedDraft(logits, probabilities, summaries)


@plan
def verify_draft(
    device: Device,
    results: list[Array],
    draft_tokens: Array,
    draft: WeighedDraft | None,
    logits: Logits,
    peaks: Peaks,
    filters: Filters,
    noise: RowNoise,
) -> None:
    requests, target = results[1].shape[0], _RowLauncher(device, logits, peaks)
    if draft is None:
        drafted = (*target.source[:2], NULL, NULL)
    else:
        source = RowOperands(device.memory, draft_tokens.shape).logits(Logits(draft.logits.values))
        drafted = (*source, draft.summaries, draft.probabilities)
    args = [*results, target.masses, as_struct(target.operands.option(draft_tokens)), *target.source]
    args += (target.summaries(filters), *drafted, *RowOperands(device.memory, (requests,)).noise(noise))
    target.launch("verify_draft", "verify_draft", requests, *args, GUMBEL=int(noise.gumbel), DRAFT=drafted[0].dtype)
