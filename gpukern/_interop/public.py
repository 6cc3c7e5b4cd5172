"""What torch.compile makes of a public function. Its Python is never traced: it is one node, or a break."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._core.records import FUNCTIONS
from .._core.torch_private import EVAL_FRAME_MODULE
from .._core.tracing import under_dynamo

Function = TypeVar("Function", bound=Callable[..., Any])


def _wrapped(function: Callable[..., Any], in_graph: bool) -> Any:
    name = f"{function.__module__}.{function.__qualname__}"
    FUNCTIONS[name] = function

    def public(*args: Any, **options: Any) -> Any:
        if under_dynamo():
            from .torch import dynamo

            return (dynamo.call_in_graph if in_graph else dynamo.call_outside)(name, args, options)
        # After a graph break Dynamo still watches each new frame, and would compile the NumPy backend.
        frames = sys.modules.get(EVAL_FRAME_MODULE)
        if frames and frames.get_eval_frame_callback():
            return sys.modules["torch"].compiler.disable(function)(*args, **options)
        return function(*args, **options)

    # Dynamo limits the graphs of each code object, so the functions must not share one.
    public.__code__ = public.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(public)


def traceable(function: Function) -> Function:
    """For a function whose work on arrays all goes through `apply`."""
    return cast(Function, _wrapped(function, True))


def outside_graphs(function: Function) -> Function:
    """For a function that keeps state. torch.compile breaks its graph there."""
    return cast(Function, _wrapped(function, False))
