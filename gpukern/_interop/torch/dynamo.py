"""A public function as one node of torch.compile's graph.

Dynamo reads `call_in_graph`, `_flattened` and `_rebuilt`. It does not read `_node`, which runs on fake tensors and
leaves the operators in the graph. A node takes and gives only plain values, so records are taken apart around it.
"""

import itertools
import threading
from typing import Any

import numpy as np
import torch

from ..._core import torch_private
from ..._core.keys import Key
from ..._core.records import FUNCTIONS, RECORDS
from ..._core.tracing import torch_is_recording
from ...backends import HOST, backend_for

_LEAVES = (torch.Tensor, torch.dtype, torch.SymInt, bool, int, float, str)
_graph_break = torch_private.graph_break_function()
_latest = threading.local()
_tickets = itertools.count()
# The nodes that could not be traced. Each stays in its graph, and does nothing there.
_refused_tickets: set[int] = set()


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="gpukern cannot trace a Generator, a NumPy or CuPy array, a process group, or an object that keeps state"
)
def call_outside(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return FUNCTIONS[name](*args, **options)


def call_in_graph(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    refused: list[Any] = []
    flat = _flattened((args, options), refused)
    if refused or not torch.compiler.is_dynamo_compiling():
        return call_outside(name, args, options)
    leaves = _node(name, flat, _new_ticket())
    outline = _latest_outline()
    if outline[0] == "refused":
        # The call then runs on its own, where it works or raises the error itself.
        _graph_break(msg=outline[1])
        return call_outside(name, args, options)
    return _rebuilt(outline, leaves)


def _flattened(value: Any, refused: list[Any]) -> Any:
    """Nested tuples, each of which starts with what it stands for."""
    if value is None or isinstance(value, _LEAVES):
        return "leaf", value
    kind = type(value).__name__
    if isinstance(value, Key):
        return "Key", _flattened((value.seed, value.step, value.name), refused)
    if kind in RECORDS and type(value) is RECORDS[kind].kind:
        # PyTorch 2.11 cannot trace a loop over vars(value).
        names = RECORDS[kind].fields or [name for name in RECORDS[kind].options if hasattr(value, name)]
        return "record", kind, _flattened({name: getattr(value, name) for name in names}, refused)
    if isinstance(value, dict):
        return "dict", *[_flattened(item, refused) for item in value.items()]
    if isinstance(value, tuple | list | range):
        return "tuple" if isinstance(value, tuple) else "list", *[_flattened(item, refused) for item in value]
    refused.append(value)
    return "leaf", None


def _rebuilt(flat: Any, leaves: Any = None) -> Any:
    tag, *parts = flat
    if tag == "leaf":
        return parts[0]
    if tag == "tensor":
        return leaves[parts[0]]
    if tag == "ndarray":
        return leaves[parts[0]].numpy()
    if tag == "length":
        return leaves[parts[0]].shape[0]
    if tag == "Key":
        return Key(*_rebuilt(parts[0]))
    if tag == "record":
        record, fields = RECORDS[parts[0]], _rebuilt(parts[1], leaves)
        if record.fields:
            return record.kind(**fields)
        options = object.__new__(record.kind)
        vars(options).update(fields)
        return options
    items = [_rebuilt(part, leaves) for part in parts]
    if tag == "dict":
        return dict(items)
    return tuple(items) if tag == "tuple" else items


def _outline(flat: Any, leaves: list[Any], on_host: bool) -> Any:
    """`flat`, with its tensors and symbolic lengths moved to `leaves`."""
    tag, *parts = flat
    if tag != "leaf":
        return tag, *[_outline(part, leaves, on_host) if type(part) is tuple else part for part in parts]
    if isinstance(parts[0], torch.SymInt):
        leaves.append(torch.empty((parts[0], 0), device="cpu"))
        return "length", len(leaves) - 1
    if isinstance(parts[0], torch.Tensor):
        leaves.append(parts[0])
        return "ndarray" if on_host else "tensor", len(leaves) - 1
    return flat


def _without_symbolic_floats(flat: Any) -> Any:
    """A float is an option of the kernel, so the graph is for one value of it."""
    if type(flat) is tuple:
        return tuple(map(_without_symbolic_floats, flat))
    return float(flat) if isinstance(flat, torch.SymFloat) else flat


def _has_tensors(flat: Any) -> bool:
    """Whether the call has a tensor to give its results a device. A key's step on the host does not count."""
    if flat[0] == "Key":
        _, (_, _seed, (_, step), _name) = flat
        return isinstance(step, torch.Tensor) and not step.is_cpu
    return any(_has_tensors(part) if type(part) is tuple else isinstance(part, torch.Tensor) for part in flat[1:])


def _as_tensors(result: Any) -> Any:
    """The NumPy results of a call that has no tensor, as tensors that Dynamo can turn back."""
    if type(result) is tuple:
        return tuple(map(_as_tensors, result))
    tensor = torch.tensor(result) if isinstance(result, np.ndarray) else result
    if not isinstance(tensor, torch.Tensor) or tensor.dtype == torch.bfloat16:
        raise TypeError("to get a result that can be traced, pass a tensor, or out")
    return tensor


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _node(name: str, flat: Any, ticket: int) -> tuple[Any, ...]:
    if ticket in _refused_tickets:
        return ()
    on_host, leaves = not _has_tensors(flat), list[Any]()
    try:
        if on_host and backend_for(None).memory is not HOST.memory:
            raise TypeError("a call with no tensor gives a CuPy array, which cannot be traced: pass a tensor, or out")
        args, options = _rebuilt(_without_symbolic_floats(flat))
        result = FUNCTIONS[name](*args, **options)
        result = _as_tensors(result) if on_host else result
    except (TypeError, ValueError) as error:
        if not torch_is_recording():
            raise
        _refused_tickets.add(ticket)
        _latest.outline = "refused", str(error)
        return ()
    _latest.outline = _outline(_flattened(result, []), leaves, on_host)
    return tuple(leaves)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _latest_outline() -> Any:
    """Dynamo calls this once, right after it has run the node on fake tensors."""
    return _latest.outline


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _new_ticket() -> int:
    return next(_tickets)
