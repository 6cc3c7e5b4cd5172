"""`stochastic_add` on lists of arrays."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from .._core import arguments
from .._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, DTypeSet
from .._core.keys import Rng
from .._core.operation import Args, Input, Op, Spec
from .._core.shapes import require_scalar
from .._core.shards import WHOLE, Placement, checked_placement, origin_of, piece_of
from .._core.splits import Elementwise, uncut
from .._core.tracing import jax_is_recording, torch_is_recording
from .._interop import apply, can_write, is_array, local_shard, one_key, rng_for_shards, spec_of
from ..backends.interface import Addition, Array, Computer, Origin, Stream

NARROW = DTypeSet("float16, bfloat16 or float32", FLOAT16, BFLOAT16, FLOAT32)
# FIXES BITS: a rounding takes two slots of its stream, so the first array has the noise of a call on it alone.
SLOTS_EACH = 2
_STREAM = ("stochastic_add",)
_FACTORS = {"alpha": Input(number=float), "beta": Input(number=float)}


def check_factors(args: Args, inputs: dict[str, Any]) -> None:
    for name in ("alpha", "beta") if args.check else ():
        if type(inputs[name]) is float and not math.isfinite(inputs[name]):
            raise ValueError(f"{name} must be finite, got {inputs[name]}")


def _require_shapes_fit(x: Sequence[Any], updates: Sequence[Any], shards: dict[int, Placement]) -> None:
    for place, (own, update) in enumerate(zip(x, updates, strict=True)):
        if update.shape != own.shape:
            raise ValueError(f"update[{place}] must have the shape of x[{place}], {own.shape}, got {update.shape}")
        if place in shards:
            offset, full_shape = shards[place]
            origin_of(offset, full_shape, own.shape, f"x[{place}]")


def _require_fit(args: Args, x: Sequence[Any]) -> None:
    _require_shapes_fit(x, args.update, dict(args.shards))
    for name in _FACTORS:
        require_scalar(name, getattr(args, name))


def _add(backend: Computer, outs: Sequence[Array], x: Sequence[Array], args: Args, stream: Stream) -> None:
    shards: dict[int, Placement] = dict(args.shards)
    additions = [
        Addition(out, own, update, SLOTS_EACH * place, origin_of(*shards.get(place, WHOLE), out.shape))
        for place, (out, own, update) in enumerate(zip(outs, x, args.update, strict=True))
    ]
    backend.add_lists(additions, args.alpha, args.beta, stream)


def _infer_new(args: Args) -> list[Spec]:
    _require_fit(args, args.x)
    return [Spec(own.shape, own.dtype) for own in args.x]


def _run_new(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    _add(backend, results, args.x, args, stream)


def _sources(args: Args) -> list[Any]:
    return [out if own is None else own for own, out in zip(args.x, args.outs, strict=True)]


def _infer_written(args: Args) -> list[Spec]:
    x = _sources(args)
    _require_fit(args, x)
    for place, (own, out) in enumerate(zip(x, args.outs, strict=True)):
        if out.shape != own.shape:
            raise ValueError(f"out[{place}] must have shape {own.shape}, got {out.shape}")
        if out.dtype != own.dtype:
            raise TypeError(f"out[{place}] must have dtype {own.dtype}, got {out.dtype}")
    return []


def _run_written(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    _add(backend, args.outs, _sources(args), args, stream)


def _infer_entry(args: Args) -> list[Spec]:
    for name in _FACTORS:
        require_scalar(name, getattr(args, name))
    return [Spec(args.x.shape, args.x.dtype)]


def _run_entry(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    addition = Addition(results[0], args.x, args.update, SLOTS_EACH * args.place, origin)
    backend.add_lists([addition], args.alpha, args.beta, stream)


ADD_ENTRY = Op(
    "stochastic_add_entry",
    {"x": Input(NARROW), "update": Input(FLOATS), **_FACTORS},
    _infer_entry,
    _run_entry,
    Elementwise("x", "update"),
    check_numbers=check_factors,
)
ADD_LISTS = Op(
    "stochastic_add_lists",
    {"x": Input(NARROW, many=True), "update": Input(FLOATS, many=True), **_FACTORS},
    _infer_new,
    _run_new,
    uncut,
    check_numbers=check_factors,
)
# An entry of x is None where it is the entry of `outs` itself.
ADD_INTO_LIST = Op(
    "stochastic_add_into_list",
    {
        "outs": Input(NARROW, many=True, label="out"),
        "x": Input(NARROW, optional=True, many=True, may_be="outs"),
        "update": Input(FLOATS, many=True, may_be="outs"),
        **_FACTORS,
    },
    _infer_written,
    _run_written,
    uncut,
    check_numbers=check_factors,
    mutates=("outs",),
)


def is_list_of_arrays(x: Any) -> bool:
    """A list of numbers is one array."""
    return isinstance(x, list | tuple) and (not x or any(map(is_array, x)))


def _one_for_each(name: str, value: Any, count: int) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list when x is a list of arrays, got {arguments.describe(value)}")
    if len(value) != count:
        raise ValueError(f"{name} must have an entry for each of the {count} arrays of x, got {len(value)}")
    return list(value)


def _shards(offset: Any, full_shape: Any, count: int) -> dict[int, Placement]:
    """The offset and the whole's shape by place, for the arrays that are not whole."""
    is_unset = type(offset) is int and not offset
    if is_unset and full_shape is None:
        return {}
    offsets = [0] * count if is_unset else _one_for_each("offset", offset, count)
    shapes = [None] * count if full_shape is None else _one_for_each("full_shape", full_shape, count)
    return dict(enumerate(map(checked_placement, offsets, shapes)))


def _to_own_shards(lists: dict[str, list[Any]], shards: dict[int, Placement]) -> None:
    """Where a place's DTensors are laid out alike, this rank's shards replace them, and nothing is gathered."""
    for place, out in enumerate(lists["outs"]):
        given = {name: own[place] for name, own in lists.items() if own[place] is not None}
        layouts = [
            [getattr(own, name, None) for name in ("placements", "device_mesh", "shape")] for own in given.values()
        ]
        if hasattr(out, "placements") and layouts.count(layouts[0]) == len(layouts):
            for name, array in given.items():
                lists[name][place], corner, shape = local_shard(f"{name.removesuffix('s')}[{place}]", array)
            if shape:
                shards[place] = piece_of(*shards.get(place, WHOLE), shape, corner)


def _has_dtensors(arrays: Sequence[Any]) -> bool:
    return any(hasattr(kind, "placements") for kind in set(map(type, arrays)))


def _suit_one_call(arrays: Sequence[Any]) -> bool:
    """Whether each is plain memory. A list cannot be cut into pieces, mapped or differentiated as its arrays can."""
    if torch_is_recording() or jax_is_recording():
        return False
    return all(can_write(own) and not getattr(own, "requires_grad", False) for own in arrays)


def _add_one_by_one(
    lists: dict[str, list[Any]], factors: dict[str, Any], shards: dict[int, Placement], rng: Rng, check: bool
) -> list[Any]:
    """With the bits of one call."""
    x, updates = (
        [spec_of(f"{name}[{place}]", array) for place, array in enumerate(own)] for name, own in lists.items()
    )
    _require_shapes_fit(x, updates, shards)
    # A JAX key is an array, and holds no state.
    key = rng if is_array(rng) else one_key(rng, lists["x"])
    results = []
    for place, (own, update) in enumerate(zip(lists["x"], lists["update"], strict=True)):
        offset, full_shape = shards.get(place, WHOLE)
        options: dict[str, Any] = {
            "stream": _STREAM,
            "rng": key,
            "offset": offset,
            "full_shape": full_shape,
            "check": check,
        }
        results += apply(ADD_ENTRY, {"x": own, "update": update, **factors}, {"place": place}, **options)
    return results


def add_lists(
    x: Any,
    update: Any,
    factors: dict[str, Any],
    rng: Rng,
    offset: Any,
    full_shape: Any,
    out: Any,
    check: bool,
) -> Any:
    """`factors` has alpha and beta."""
    x, shards = list(x), _shards(offset, full_shape, len(x))
    lists = {"x": x, "update": _one_for_each("update", update, len(x))}
    if out is None and not _suit_one_call(
        [own for own in (*x, *lists["update"], *factors.values(), rng) if is_array(own)]
    ):
        return _add_one_by_one(lists, factors, shards, rng, check)
    if out is not None:
        outs = lists["outs"] = _one_for_each("out", out, len(x))
        if all(map(operator.is_, x, outs)):
            lists["x"] = [None] * len(x)
        elif missing := [place for place, own in enumerate(x) if own is None]:
            raise TypeError(f"x[{missing[0]}] must be an array, got None")
        else:
            lists["x"] = [None if own is target else own for own, target in zip(x, outs, strict=True)]
        if _has_dtensors(outs):
            rng = rng_for_shards(rng, [own for own in outs if hasattr(own, "placements")])
            _to_own_shards(lists, shards)
    op = ADD_LISTS if out is None else ADD_INTO_LIST
    static = {"shards": tuple(shards.items())}
    results = apply(op, lists | factors, static, stream=_STREAM, rng=rng, check=check)
    return list(results) if out is None else out
