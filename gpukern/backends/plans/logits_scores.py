"""Launch plans for the scores of rows of logits, and for their gradient."""

from ..._core.dtypes import BFLOAT16
from ..interface import Array, Filters, Logits, Scored
from . import tuning
from .device import NULL, Device, ceil_div, plan
from .logits import require_fit, summaries_of
from .logits_operands import RowOperands, as_struct, kernels_for

# ValueCounts counts in 32 bits.
_LONGEST_COUNTED = 2**31


@plan
def score_rows(
    device: Device, scores: Array, softmaxes: Array | None, scored: Scored, logits: Logits, filters: Filters
) -> None:
    require_fit(logits)
    *shape, length = logits.values.shape
    tiles = ceil_div(length, device.tuned["LOGITS_TILE"])
    is_entropy = scored.tokens is None
    # The kernel does not depend on the number of rows, so that `warm_up` can compile it.
    summarized = filters.may_cut
    is_plain_bfloat16 = logits.values.dtype == BFLOAT16 and not logits.is_adjusted and not summarized
    counted = is_plain_bfloat16 and device.tuned["SCORES_LEAST_COUNTED"] <= length < _LONGEST_COUNTED
    # With a summary, a log-probability needs only its token's logit.
    takes_a_block = tiles > tuning.LOGITS_TILES_FOR_A_WARP and (is_entropy or not summarized)

    macros = {"ENTROPY": is_entropy, "SUMMARIZED": summarized, "COUNTED": counted, "LONG_ROWS": takes_a_block}
    kernels = kernels_for("score_rows", logits, SURVEYED=0, **{name: int(is_on) for name, is_on in macros.items()})
    operands = RowOperands(device.memory, tuple(shape))
    args = [scores, NULL if softmaxes is None else softmaxes, as_struct(operands.option(scored.tokens))]
    args += (int(scored.ignored is not None), scored.ignored or 0, *operands.logits(logits), operands.filters(filters))
    args.append(summaries_of(device, logits, filters) if summarized else NULL)
    device.launch(kernels, "score_rows", scores.size, *args, threads=device.block if takes_a_block else device.warp)


@plan
def score_gradient(
    device: Device, out: Array, cotangents: Array, softmaxes: Array, scored: Scored, logits: Logits
) -> None:
    rows, width = out.shape
    parts = ceil_div(width, device.tuned["LOGITS_TILE"] * tuning.SCORES_TILES_IN_A_PART)
    operands = RowOperands(device.memory, logits.values.shape[:-1])
    args = (out, width, cotangents, softmaxes, as_struct(operands.option(scored.tokens)), *operands.logits(logits))
    blocks = ceil_div(rows * parts * device.warp, device.block)
    kernels = kernels_for("score_gradient", logits, ENTROPY=int(scored.tokens is None))
    device.launch(kernels, "score_gradient", blocks, *args, rows, parts)
