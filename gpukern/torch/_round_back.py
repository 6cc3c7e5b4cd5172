"""Rounds float32 tensors stochastically into the narrow ones that are kept, many in one call."""

from typing import Any, NamedTuple

from .._core.dtypes import FLOAT32, DTypeSet
from .._core.keys import Key
from .._core.operation import Args, Input, Op, Spec
from .._core.shards import Placement, origin_of
from .._core.splits import uncut
from .._interop import apply
from ..backends.interface import Addition, Array, Computer, Origin, Stream
from ..rounding._lists import NARROW, SLOTS_EACH

# FIXES BITS: the stream, and the roundings that each parameter's place has room for.
_STREAM = ("stochastic_rounding_step",)
_ROUNDINGS_PER_PLACE = 2**16


class Rounding(NamedTuple):
    """Both tensors are plain: of a DTensor they are this rank's part, which lies at `shard`."""

    narrow: Any
    wide: Any
    shard: Placement
    # The parameter's place among all the optimizer's. Its weights are number 0, and its state follows.
    place: int
    number: int


def _infer(args: Args) -> list[Spec]:
    for narrow, wide in zip(args.narrow, args.wide, strict=True):
        if narrow.shape != wide.shape:
            raise ValueError(f"the optimizer changed a tensor's shape from {narrow.shape} to {wide.shape}")
    return []


def _run(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    additions = [
        Addition(narrow, None, wide, slot, origin_of(offset, whole, narrow.shape))
        for narrow, wide, slot, (offset, whole) in zip(args.narrow, args.wide, args.slots, args.shards, strict=True)
    ]
    backend.add_lists(additions, 1.0, 0.0, stream)


_ROUND_BACK = Op(
    "round_back",
    {"narrow": Input(NARROW, many=True), "wide": Input(DTypeSet("float32", FLOAT32), many=True)},
    _infer,
    _run,
    uncut,
    mutates=("narrow",),
    traced=False,
)


def round_back(roundings: list[Rounding], key: Key) -> None:
    """They are all on one device."""
    arrays = {"narrow": [own.narrow for own in roundings], "wide": [own.wide for own in roundings]}
    static = {
        "slots": tuple(SLOTS_EACH * (_ROUNDINGS_PER_PLACE * own.place + own.number) for own in roundings),
        "shards": tuple(own.shard for own in roundings),
    }
    apply(_ROUND_BACK, arrays, static, rng=key, stream=_STREAM)
