"""Prepare once, run many times: all that shapes, dtypes and options decide is worked out for a signature, and kept."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import arguments
from .._core.dtypes import native_order
from .._core.keys import Key, Rng, take_key
from .._core.operation import KEY_STEP, Call
from .._core.shards import Offset
from .._core.signals import uninterrupted
from ..backends import HOST
from ..backends.interface import Backend
from .kinds import kind_on
from .launches import Launches
from .perform import taken
from .prepared import Prepared, Reference, on_host
from .signature import Argument, Described, Signature, signature_of

PREPARED: dict[tuple[Any, ...], Prepared] = {}
# The cache is emptied at this weight. A call weighs more for each array, so that long lists cannot fill memory.
_MOST_WEIGHT, _CALL_WEIGHT = 2**15, 16
_weight = 0


def execute(call: Call, into: Sequence[Any] = (), device: Backend | None = None) -> list[Any]:
    """Runs a call on arrays that have memory. The results go `into` these arrays, or `call.out`, if given.

    `device` is where a call with no array runs, if not on the default backend.
    """
    step = call.arrays.get(KEY_STEP)
    if isinstance(step, np.ndarray | np.generic) or getattr(step, "is_cpu", False):
        call = _with_step(call, arguments.integer("step", step, 0, arguments.WORD_MAX))
    outs = into if call.out is None else (call.out,)
    return _prepared(call, outs, device).run(call.arrays, outs, call.rng, call.stream, call.offset, call.full_shape)


def require_valid(call: Call) -> None:
    """Raises what `execute` would raise before it reads any data."""
    _prepared(call, (), None).checked(call.arrays, (), call.offset, call.full_shape)


def forget() -> None:
    global _weight
    PREPARED.clear()
    _weight = 0


def _prepared(call: Call, outs: Sequence[Any], device: Backend | None) -> Prepared:
    global _weight
    draws = call.stream is not None
    fields = signature_of(
        call.op, call.arrays, call.static, outs, draws, call.check, call.full_shape, call.piece, device
    )
    if (prepared := PREPARED.get(fields)) is None:
        prepared = prepare(Signature(*fields), call.offset, call.full_shape)
        if _weight > _MOST_WEIGHT:
            forget()
        PREPARED[fields] = prepared
        _weight += _CALL_WEIGHT + len(prepared.described.arrays)
    return prepared


def prepare(signature: Signature, offset: Offset, full_shape: Any) -> Prepared:
    """`offset` and `full_shape` are those of any call that has this signature."""
    described = Described(signature)
    if described.backend.memory is not described.home.memory:
        prepared: Prepared = _Copied(described)
    elif described.backend.runtime:
        prepared = Launches(described, described.split.origin(offset, full_shape, described.split.shape))
    else:
        prepared = Reference(described)
    written = [array for array in described.located if array.is_written and array.layout.kind is described.kind]
    if written:
        prepared.run = described.kind.writing(prepared.run, written)  # type: ignore[method-assign]
    if _could_stop_half_written(described):
        prepared.run = uninterrupted(prepared.run)  # type: ignore[method-assign]
    return prepared


def _could_stop_half_written(described: Described) -> bool:
    """Whether Ctrl-C must be held back during the call."""
    written = [array for array in described.located if array.is_written]
    if HOST.memory in (described.home.memory, described.backend.memory):
        return bool(written)
    # One launch on a device cannot be interrupted, but a list of several arrays may take several launches.
    return any(array.name is not None and array.index not in (None, 0) for array in written)


def _with_step(call: Call, step: int) -> Call:
    """With a number in place of the array that was its key's step."""
    arrays = {name: value for name, value in call.arrays.items() if name != KEY_STEP}
    key = call.rng
    return call.changed(arrays=arrays, rng=Key(key.seed, step, key.name) if isinstance(key, Key) else key)


class _Copied(Prepared):
    """A backend was forced that works in other memory, so the arrays go there and the results come back."""

    def run(
        self, arrays: dict[str, Any], outs: Sequence[Any], rng: Rng, names: Any, offset: Offset, full_shape: Any
    ) -> list[Any]:
        described, backend = self.described, self.described.backend_now(self.described.home)
        self.checked(arrays, outs, offset, full_shape)
        located = {id(array) for array in described.located}

        def moved(own: Argument) -> Any:
            value = own.find(arrays, outs)
            if id(own) not in located:
                return value
            return kind_on(backend).from_host(taken(HOST.memory, on_host(value)), backend)

        if rng is None and names and described.kind.is_foreign:
            rng = take_key(None, self.fresh_seed)
        call = Call(described.op, described.inputs(moved), described.static, rng, names, offset, full_shape)
        call.check, call.piece = described.check, described.piece
        if described.step:
            call = _with_step(call, int(on_host(arrays[KEY_STEP])) % 2**64)
        results = list(map(on_host, execute(call, device=backend)))
        for array in described.located:
            if array.is_written:
                kind, bits = array.layout.kind, on_host(array.find(call.arrays, results))
                bits = kind.from_host(bits.view(native_order(array.layout.dtype)), described.home)
                kind.assign(array.find(arrays, outs), bits)
        if outs:
            return list(outs)
        typed = [result.view(spec.dtype) for result, spec in zip(results, described.results, strict=True)]
        return self.with_scalars([described.kind.from_host(result, described.home) for result in typed])
