"""An operation's `check` and `run`, between the copies that unusual arrays need.

The reference does this on each call. A backend with kernels does it once, with stand-ins, and repeats the launches.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .._core.dtypes import BOOL, FLOAT8S, UINT8, WIDENED, bytes_of, stored
from .._core.operation import ARRAY, Args, Input, Op, Spec
from .._core.shards import Origin
from ..backends.interface import Array, Computer, Stream, Workspace


def taken(memory: Workspace, value: Any, wanted: Input = ARRAY) -> Any:
    """An input as an operation gets it: dense, and of a dtype that backends read. It is copied only if it must be."""
    if type(value) is list:
        return [taken(memory, item, wanted) for item in value]
    if not hasattr(value, "shape"):
        return value
    if wanted.broadcasts and 0 in value.strides and value.size:
        value = value[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in value.strides)]
    if value.dtype in WIDENED:
        value, narrow = memory.empty(value.shape, WIDENED[value.dtype]), value
        memory.assign(value, narrow)
    elif value.dtype == BOOL:
        value = value.view(UINT8)
    return value if wanted.strided else memory.dense(value)


def take_inputs(memory: Workspace, op: Op, args: Args) -> None:
    fields = vars(args)
    for name, wanted in op.inputs.items():
        if (value := fields[name]) is not None and type(value) is not float:
            fields[name] = taken(memory, value, wanted)


def perform(
    computer: Computer,
    op: Op,
    args: Args,
    specs: Sequence[Spec],
    outs: Sequence[Array],
    take_stream: Callable[[], Stream | None],
    origin: Origin,
    is_checked: bool = False,
) -> list[Array]:
    """The results, or nothing if they went into `outs`. With `is_checked`, `op.check` has been seen to elsewhere."""
    memory = computer.memory
    written = [getattr(args, name) for name in op.mutates]
    take_inputs(memory, op, args)
    outs = [bytes_of(out) for out in outs]
    results = [
        outs[i] if outs and memory.is_dense(outs[i]) else memory.empty(spec.shape, stored(spec.dtype))
        for i, spec in enumerate(specs)
    ]
    if args.check and op.check and not is_checked:
        args.found = op.check(computer, args)
    op.run(computer, results, args, take_stream(), origin)
    if outs or written:
        _write_back(memory, [outs, written], [results if outs else [], [getattr(args, name) for name in op.mutates]])
        return []
    pairs = zip(results, specs, strict=True)
    return [result.view(spec.dtype) if spec.dtype in FLOAT8S else result for result, spec in pairs]


def _write_back(memory: Workspace, given: Any, worked_on: Any) -> None:
    if type(given) is list:
        for pair in zip(given, worked_on, strict=True):
            _write_back(memory, *pair)
    elif given is not worked_on:
        memory.assign(bytes_of(given), bytes_of(worked_on))
