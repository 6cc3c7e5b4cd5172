"""Launch plans for the generator's own kernels."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ..._core.dtypes import FLOAT64, INT64, UINT64
from ..interface import Array, Law, Operand, Stream
from ..limits import RELATIONS, Limits
from .device import NULL, Device, ceil_div, operand, plan, stream_arguments
from .sources import module
from .stand_ins import Struct

# The laws of a line share a kernel. The lines take about equally long to compile, and no result depends on them.
_FAMILIES = (
    ("Interval", "Laplace", "Logistic", "Gumbel", "Rayleigh", "Cauchy", "Triangular", "Pareto", "Power", "Weibull"),
    ("Lognormal", "Wald", "VonMises"),
    ("Chisquare", "StudentT"),
    ("FisherF", "BetaToZero"),
    ("Geometric", "Logseries", "Zipf"),
    ("Hypergeometric",),
    ("NegativeBinomial",),
)
_FAMILY_OF = {name: family for family in _FAMILIES for name in family}
# A deck up to this many times as long as the draws from it may be held in memory.
_DECK_PER_DRAW = 4


def _operands(parameters: Sequence[Operand], shape: tuple[int, ...]) -> tuple[dict[str, str], tuple[Any, ...]]:
    """The macros and the arguments for three parameters."""
    types, values = zip(*[operand(value, shape) for value in (*parameters, 0.0, 0.0, 0.0)[:3]], strict=True)
    return dict(zip(("OPERAND_A", "OPERAND_B", "OPERAND_C"), types, strict=True)), values


def _blocks(device: Device, draws: int) -> int:
    return device.blocks_for(ceil_div(draws, 4 * device.groups))


@plan
def find_refused(device: Device, limits: Limits, parameters: Sequence[Operand], shape: tuple[int, ...]) -> None:
    (types, values), count = _operands(parameters, shape), math.prod(shape)
    bounds = itertools.chain(*(*limits.ranges, (0, 0), (0, 0))[:3])
    rules = Struct((*map(float, bounds), int(limits.lets_nan), list(RELATIONS).index(limits.relation)))
    device.first_bad(module("random/named_limits", **types), "find_refused", count, 4, count, *values, rules)


@plan
def sample_named(device: Device, out: Array, name: str, parameters: Sequence[Operand], stream: Stream) -> None:
    (types, values), family = _operands(parameters, out.shape), _FAMILY_OF[name]
    one_law = int(set(types.values()) <= {"f64", "i64"})
    kernels = module("random/named", LAWS=", ".join(family), OUT=out.dtype, ONE_LAW=one_law, **types)
    args = (out, out.size, family.index(name), *values, *stream_arguments(stream))
    device.launch(kernels, "sample_named", _blocks(device, out.size), *args)


@plan
def shuffle_decks(device: Device, out: Array, cards: int, stream: Stream) -> None:
    (rows, draws), kernels, memory = out.shape, module("random/shuffle"), device.memory
    targets = memory.empty(out.shape, INT64)
    args = (targets, out.size, draws, cards, *stream_arguments(stream))
    device.launch(kernels, "draw_targets", _blocks(device, out.size), *args)
    if cards <= min(device.tuned["SHUFFLE_IN_TURN"], _DECK_PER_DRAW * draws):
        decks = out if cards == draws else memory.empty((rows, cards), INT64)
        device.launch(kernels, "swap_in_turn", device.blocks_for(rows), decks, targets, rows, draws, cards)
        if decks is not out:
            memory.assign(out, decks[:, :draws])
        return
    chains = memory.zeros(out.shape, UINT64), memory.empty(out.shape, UINT64), targets
    device.launch(kernels, "chain_steps", device.blocks_for(out.size), *chains, out.size, draws)
    device.launch(kernels, "trace_cards", device.blocks_for(out.size), out, *chains, out.size, draws, cards)


@plan
def urn_counts(device: Device, out: Array, totals: Array, sample: int, stream: Stream) -> None:
    rows, length = out.shape
    for level in reversed(range((length - 1).bit_length())):
        args = (out, totals, sample, rows, length, 2**level, *stream_arguments(stream))
        nodes = ceil_div(length - 2**level, 2 * 2**level)
        device.launch(module("random/urn_counts"), "split_urn", _blocks(device, rows * nodes), *args)


@plan
def correlated_normals(device: Device, out: Array, mean: Array, factor: Array, stream: Stream) -> None:
    (rows, length), rank = out.shape, factor.shape[0]
    normals = device.memory.empty((rank, rows), FLOAT64)
    device.sample(normals, Law("Normal", (0.0, 1.0), FLOAT64, FLOAT64), stream, 0)
    blocks = device.blocks_for(ceil_div(rows, device.tuned["CORRELATE_ROWS"]) * length)
    kernels = module("random/correlate", OUT=out.dtype, MEAN=mean.dtype)
    device.launch(kernels, "correlate", blocks, out, normals, factor, mean, rows, length, rank)


@plan
def remainders(device: Device, probabilities: Array, counted: int, completed: Array | None, tolerance: float) -> Array:
    rows, length = probabilities.shape
    team = device.warp if length > 2 * device.warp else 1
    found = device.memory.empty((rows,), FLOAT64)
    kernels = module("random/remainders", IN=probabilities.dtype, TEAM=team)
    args = (found, NULL if completed is None else completed, probabilities, rows, length, counted, tolerance)
    device.launch(kernels, "find_remainders", device.blocks_for(rows * team), *args)
    return found
