"""The generator itself, and its raw words."""

from typing import Any

from .._core import arguments
from .._core.arguments import Size
from .._core.array_types import AnyArray, IntegersLike
from .._core.dtypes import FLOAT32, INTEGERS, UINT32, DTypeSet
from .._core.keys import Rng
from .._core.operation import Args, Input, Op, Spec
from .._core.shapes import result_shape
from .._core.shards import Offset
from .._core.splits import Elementwise, Rows
from .._interop import apply, is_array, listed, traceable
from ..backends.interface import Array, Computer, Law, Origin, Stream
from ._laws import law_options

_WORDS = Input(DTypeSet("uint32", UINT32))


def _calls(args: Args) -> tuple[int, ...]:
    for name, length in (("counter", 4), ("key", 2)):
        if getattr(args, name).shape[-1:] != (length,):
            raise ValueError(f"{name} must have shape (..., {length}), got {getattr(args, name).shape}")
    return result_shape({"counter": args.counter.shape[:-1], "key": args.key.shape[:-1]})


def _run_philox(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    backend.philox(results[0], args.counter, args.key)


PHILOX = Op(
    "philox4x32",
    {"counter": _WORDS, "key": _WORDS},
    lambda args: [Spec((*_calls(args), 4), UINT32)],
    _run_philox,
    Rows("counter", "key", shape=_calls),
)


@traceable
def philox4x32(
    counter: IntegersLike,  # (..., 4)
    key: IntegersLike,  # (..., 2)
) -> Array:  # (..., 4)
    """The bare Philox4x32-10 function of Salmon, Moraes, Dror and Shaw (2011).

    `counter` is uint32 of shape (..., 4) and `key` of shape (..., 2). Their leading axes broadcast.

    >>> [f"{word:08x}" for word in gk.random.philox4x32([0, 0, 0, 0], [0, 0]).tolist()]
    ['6627e8d5', 'e169c58d', 'bc57ac4c', '9b00dbd8']
    """
    return apply(PHILOX, {"counter": _words("counter", counter), "key": _words("key", key)}, {})[0]


def _words(name: str, value: Any) -> Any:
    if is_array(value):
        return value
    values = listed(name, value, INTEGERS)
    if values.dtype not in INTEGERS:
        return values
    for word in (values.min(initial=0), values.max(initial=0)):
        arguments.integer(f"each word of {name}", word, 0, 2**32 - 1)
    return values.astype(UINT32)


def _run_bits(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    backend.sample(results[0], Law("RawBits", (0, 0), UINT32, FLOAT32), stream, origin)


BITS = Op("bits", {}, lambda args: [Spec(args.piece or args.size or (), UINT32)], _run_bits, Elementwise())


@traceable
def bits(
    size: Size,
    *,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: AnyArray | None = None,
) -> Array:
    """Uniform uint32 words.

    >>> whole = gk.random.bits(10, rng=7)
    >>> gk.random.bits(4, rng=7, offset=3).tolist() == whole[3:7].tolist()
    True
    """
    static = law_options("RawBits", size, out, {})
    return apply(BITS, {}, static, rng=rng, stream=("bits",), offset=offset, full_shape=full_shape, out=out)[0]
