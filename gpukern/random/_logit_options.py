"""The options that every function on logits shares: how they are given, and handed to a backend."""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from .._core import arguments
from .._core.arguments import WORD_MAX, Shape
from .._core.array_types import AnyArray, ArrayLike, IntegersLike
from .._core.dtypes import FLOAT64, INT64, INTEGERS, LARGEST_FLOAT, REALS, UINT32, UINT64, DTypeSet
from .._core.keys import FrozenInAGraph, Key, Rng, renamed
from .._core.operation import Args, Input
from .._core.shapes import fits, shape_or_scalar
from .._core.tracing import jax_is_recording, torch_is_recording
from .._interop import Listed, as_listed, is_array, one_key
from ..backends.interface import Array, Computer, Filters, Logits, RowNoise, Stream

# Not a subnormal, which XLA's threads compare as 0.
LEAST_POSITIVE = sys.float_info.min


class Options(TypedDict, total=False):
    """The keywords of `sample_logits` that other functions take too, for logits of shape (..., vocabulary)."""

    # Each of these has the shape () or (...).
    temperature: ArrayLike
    top_k: IntegersLike | None
    top_p: ArrayLike | None
    min_p: ArrayLike | None
    repetition_penalty: ArrayLike
    frequency_penalty: ArrayLike
    presence_penalty: ArrayLike
    row_seeds: IntegersLike | None
    row_steps: IntegersLike | None

    bias: ArrayLike | None  # (..., vocabulary)
    bitmask: AnyArray | None  # (..., ceil(vocabulary / 32))
    output_counts: IntegersLike | None  # (..., vocabulary)
    prompt_mask: IntegersLike | None  # (..., vocabulary)

    vocab_size: int | None
    order: str
    method: str
    name: str
    rng: Rng
    offset: int
    check: bool


class _RowOption(NamedTuple):
    """An option with one value for each row: the value at which it does nothing, and its range."""

    off: float | int | None
    low: float
    high: float
    rule: str


_FILTERS_AND_PENALTIES = {
    "temperature": _RowOption(1.0, 0, LARGEST_FLOAT, "be finite and not negative"),
    "top_k": _RowOption(0, -1, 2**62, "be in [-1, 2**62]"),
    "top_p": _RowOption(1.0, LEAST_POSITIVE, 1, "be in (0, 1]"),
    "min_p": _RowOption(0.0, 0, 1, "be in [0, 1]"),
    "repetition_penalty": _RowOption(1.0, LEAST_POSITIVE, LARGEST_FLOAT, "be finite and positive"),
    "frequency_penalty": _RowOption(0.0, -LARGEST_FLOAT, LARGEST_FLOAT, "be finite"),
    "presence_penalty": _RowOption(0.0, -LARGEST_FLOAT, LARGEST_FLOAT, "be finite"),
}
_SEEDS = {
    "row_seeds": _RowOption(None, -(2**63), WORD_MAX, "be in [-2**63, 2**64)"),
    "row_steps": _RowOption(0, 0, WORD_MAX, "be in [0, 2**64)"),
}
OPTIONS = _FILTERS_AND_PENALTIES | _SEEDS
PER_ROW, SEEDS = tuple(_FILTERS_AND_PENALTIES), tuple(_SEEDS)
PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
# The types in an option's usual list, and the dtype that holds them.
_PLAIN_LISTS = {name: ({float}, FLOAT64) for name in PER_ROW} | {"top_k": ({int}, INT64)}
_PLAIN_LISTS |= {name: ({int}, UINT64) for name in SEEDS}

LOGITS = Input(strided=True)
_PER_TOKEN = {
    "bias": Input(optional=True, strided=True),
    "bitmask": Input(DTypeSet("int32 or uint32", np.dtype(np.int32), UINT32), optional=True, strided=True),
    "output_counts": Input(INTEGERS, optional=True, strided=True),
    "prompt_mask": Input(DTypeSet("bool or an integer type", np.dtype(bool), *INTEGERS), optional=True, strided=True),
}
PER_TOKEN = tuple(_PER_TOKEN)


def _inputs(options: Mapping[str, _RowOption]) -> dict[str, Input]:
    whole = Input(INTEGERS, number=int, optional=True)
    return {name: Input(number=float) if type(option.off) is float else whole for name, option in options.items()}


# The inputs of an operation that only weighs tokens, and of one that draws them.
WEIGHING = _inputs(_FILTERS_AND_PENALTIES) | _PER_TOKEN
DRAWING = WEIGHING | _inputs(_SEEDS)
_NAMES = frozenset(Options.__annotations__)
_ALL_OFF = {name: option.off for name, option in _FILTERS_AND_PENALTIES.items()} | dict.fromkeys(PER_TOKEN)
_NO_KEY = Key(0)


def require_known(function: str, options: Collection[str], *more: str) -> None:
    for name in options:
        if name not in _NAMES and name not in more:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def _per_row(name: str, value: Any) -> Any:
    """A number is checked here, and an array when the call runs."""
    off, low, high, rule = OPTIONS[name]
    if value is None:
        return off
    if type(value) is list and (plain := _plain_list(name, value)) is not None:
        return plain
    is_plain = type(value) is type(off)
    if (is_plain and low <= value <= high and value < 2**63) or is_array(value):
        return value
    whole = type(off) is not float
    if name in _SEEDS and isinstance(value, list | tuple):
        return _listed_words(name, value)
    if not arguments.is_number(value):
        return as_listed(name, value, INTEGERS if whole else REALS)
    value = arguments.integer(name, value, -math.inf, math.inf) if whole else arguments.number(name, value)
    if not low <= value <= high:
        raise ValueError(f"{name} must {rule}, got {value}")
    # A kernel takes an int as int64.
    return value - 2**64 if whole and value >= 2**63 else value


def _plain_list(name: str, values: list[Any]) -> Listed | None:
    """What a server sends for every token, converted quickly. None for any other list."""
    kinds, dtype = _PLAIN_LISTS[name]
    if not values or not kinds.issuperset(map(type, values)):
        return None
    try:
        return np.array(values, dtype).view(Listed)
    except OverflowError:
        return None


def _listed_words(name: str, values: Sequence[Any]) -> Listed:
    """Seeds or steps, as uint64. NumPy would make floats of a list with values on both sides of 2**63."""
    items, (_, low, high, _) = np.array(values, object), OPTIONS[name]
    words = [arguments.integer(f"{name}[{i}]", item, low, high) % 2**64 for i, item in enumerate(items.flat)]
    return np.array(words, UINT64).reshape(items.shape).view(Listed)


def unused_penalty(name: str, arrays: Mapping[str, Any]) -> str | None:
    """The rule for a penalty that has no token to fall on. None if it has."""
    if arrays["output_counts"] is not None:
        return None
    if name != "repetition_penalty":
        return "be 0 unless output_counts is given (pass zeros for a request with no output yet)"
    if arrays["prompt_mask"] is None:
        return "be 1 unless output_counts or prompt_mask is given (pass zeros for a request with no tokens yet)"
    return None


def _require_penalties_used(arrays: Mapping[str, Any]) -> None:
    """Refuses a penalty that has no token to fall on. One that is an array is checked when the call runs."""
    for name in PENALTIES:
        value = arrays[name]
        if type(value) is float and value != _ALL_OFF[name] and (rule := unused_penalty(name, arrays)):
            raise ValueError(f"{name} must {rule}, got {value}")


def checked_vocab_size(vocab_size: Any) -> int | None:
    return None if vocab_size is None else arguments.integer("vocab_size", vocab_size, 1, 2**62)


def require_vocabulary_fits(vocab_size: int | None, length: int) -> None:
    if vocab_size is not None and vocab_size > length:
        raise ValueError(f"vocab_size must be at most the {length} logits of a row, got {vocab_size}")


def weighing(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays of WEIGHING and the static options, from a public function's keywords."""
    given = {}
    for name, off in _ALL_OFF.items():
        value = options.get(name)
        if value is not None and not (type(value) is type(off) and value == off):
            given[name] = value if off is None else _per_row(name, value)
    arrays = _ALL_OFF | given
    if not given.keys().isdisjoint(PENALTIES):
        _require_penalties_used(arrays)
    order = arguments.choice("order", options.get("order", "transformers"), ("transformers", "vllm"))
    method = arguments.choice("method", options.get("method", "cdf"), ("cdf", "gumbel"))
    may_cut = "top_k" in given or "top_p" in given
    vocab_size = checked_vocab_size(options.get("vocab_size"))
    return arrays, {"order": order, "method": method, "may_cut": may_cut, "vocab_size": vocab_size}


def _row_seeds(seeds: Any, logits: Any) -> Any:
    """As `_per_row`, with a fresh seed for each entry that is None."""
    if type(seeds) is list and (plain := _plain_list("row_seeds", seeds)) is not None:
        return plain
    if isinstance(seeds, list | tuple) or (isinstance(seeds, np.ndarray) and seeds.dtype == object):
        entries = np.array(seeds, object)
        unseeded = [i for i, entry in enumerate(entries.flat) if entry is None]
        if unseeded:
            # Neighbouring seeds have independent streams, so one draw of entropy serves all rows.
            first = _fresh_seed(logits)
            entries.flat[unseeded] = [(first + i) % 2**64 for i in unseeded]
        seeds = entries.tolist()
    return _per_row("row_seeds", seeds)


def _fresh_seed(logits: Any) -> int:
    """From where `rng=None` takes one, so that replicas agree on it and checkpointing draws it again."""
    advice = "give that request a seed of its own, such as secrets.randbits(63)"
    if torch_is_recording() or jax_is_recording():
        raise TypeError(f"row_seeds cannot hold None while the call is traced, as every run would repeat it: {advice}")
    try:
        return one_key(None, [logits] if is_array(logits) else []).seed
    except FrozenInAGraph:
        refusal = "row_seeds cannot hold None during graph capture, as every replay would repeat it"
        raise ValueError(f"{refusal}: {advice}") from None


def drawing(options: Mapping[str, Any], operation: str, logits: Any) -> tuple[dict[str, Any], ...]:
    """As `weighing`, for DRAWING, and the other keywords of `apply`."""
    arrays, static = weighing(options)
    rng = options.get("rng")
    name = arguments.text("name", options.get("name", ""))
    stream = (operation,)
    seeds = options.get("row_seeds")
    if seeds is not None:
        if rng is not None:
            raise ValueError("give either rng or row_seeds, not both")
        is_greedy = type(arrays["temperature"]) is float and arrays["temperature"] == 0
        if options.get("row_steps") is None and not is_greedy:
            raise ValueError(
                "row_seeds needs row_steps, or every token of a request would get the same noise: pass the number of "
                "tokens that each request has drawn (row_steps=0 gives the draws that leaving it out once did)"
            )
        rng, seeds = _NO_KEY, _row_seeds(seeds, logits)
    elif options.get("row_steps") is not None:
        raise ValueError("row_steps needs row_seeds; with rng, use a Key with a step")
    arrays["row_seeds"], arrays["row_steps"] = seeds, _per_row("row_steps", options.get("row_steps"))
    call = {"rng": rng, "stream": stream, "offset": options.get("offset", 0), "check": options.get("check", True)}
    # The name becomes the key's where it can, so that a row draws the same with `rng` as with `row_seeds`.
    if name and type(rng) is Key and not rng.name:
        call["rng"] = renamed(rng, name)
    elif name and isinstance(rng, int | np.integer):
        call["rng"] = Key(arguments.integer("rng", rng, 0, WORD_MAX), 0, name)
    elif name:
        call["stream"] = (*stream, name)
    return arrays, static, call


def require_per_row(args: Args, names: Collection[str], *shapes: Shape) -> None:
    for name in names:
        shape = shape_or_scalar(getattr(args, name))
        is_for_the_only_row = shapes == ((),) and shape == (1,)
        if shape and shape not in shapes and not is_for_the_only_row:
            allowed = " or ".join(map(str, shapes))
            raise ValueError(f"{name} must be a scalar or have one value for each row, shape {allowed}; got {shape}")


def vocabulary(args: Args, logits: Array) -> int:
    """The number of tokens in a row, without its padding."""
    length: int = logits.shape[-1]
    return length if args.vocab_size is None else min(args.vocab_size, length)


def require_per_token(args: Args, length: int, *shapes: Shape) -> None:
    """For rows of `length` logits, padding included.

    The leading axes of each array must broadcast to the first of `shapes` that has as many.
    """
    require_vocabulary_fits(args.vocab_size, length)
    is_padded = args.vocab_size is not None
    tokens = args.vocab_size if is_padded else length
    for name in PER_TOKEN:
        if (array := getattr(args, name)) is None:
            continue
        width = (tokens + 31) // 32 if name == "bitmask" else tokens
        covers = bool(array.shape) and (array.shape[-1] >= width if is_padded else array.shape[-1] == width)
        rows = next((shape for shape in shapes if len(shape) >= len(array.shape) - 1), shapes[-1])
        if not covers or not fits(array.shape[:-1], rows):
            allowed = " or ".join(str((*shape, width)) for shape in shapes)
            is_short = not is_padded and bool(array.shape) and array.shape[-1] < width
            advice = ". If the logits are padded, pass vocab_size" if is_short else ""
            raise ValueError(f"{name} must have shape {allowed}, or share one row among all; got {array.shape}{advice}")


def readable(backend: Computer, array: Array) -> Array:
    """The array itself, if a backend can read its rows where they lie, or else a dense copy."""
    memory = backend.memory
    if memory.is_dense(array):
        return array
    return array if memory.is_aligned(array) and array.strides[-1] == array.itemsize else memory.dense(array)


def first_columns(array: Array, count: int) -> Array:
    """The first `count` along the last axis, or all if it has fewer."""
    return array if array.shape[-1] <= count else array[(*[slice(None)] * (array.ndim - 1), slice(count))]


def logits_of(backend: Computer, values: Array, args: Args) -> Logits:
    """Views that end with the vocabulary of `values`, so that no backend sees any padding."""
    given = values, args.bias, args.bitmask, args.output_counts, args.prompt_mask
    length = vocabulary(args, values)
    arrays = [None if array is None else first_columns(readable(backend, array), length) for array in given]
    return Logits._make((*arrays, args.repetition_penalty, args.frequency_penalty, args.presence_penalty, None))


def filters_of(args: Args) -> Filters:
    return Filters(args.temperature, args.top_k, args.top_p, args.min_p, args.order == "vllm", args.may_cut)


def noise_of(args: Args, stream: Stream, first_row: int) -> RowNoise:
    return RowNoise(stream, first_row, args.row_seeds, args.row_steps, args.method == "gumbel")
