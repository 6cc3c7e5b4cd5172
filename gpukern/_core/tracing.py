"""Whether PyTorch or JAX is recording or repeating the current call. This imports neither."""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any


def under_dynamo() -> bool:
    """True where torch.compile is reading this code, and False where it runs."""
    return False


def _always() -> bool:
    return True


# Dynamo reads this function in place of the one above. Finding Dynamo through sys.modules would put every loaded
# module among its guards, which can crash it.
under_dynamo._torchdynamo_inline = _always  # type: ignore[attr-defined]


def torch_has_modes() -> bool:
    """Whether a dispatch mode is on, as it is wherever there are symbolic numbers."""
    torch = sys.modules.get("torch._C")
    return torch is not None and torch._len_torch_dispatch_stack() > 0


def torch_is_watching() -> bool:
    """Whether a mode, a transform or a tracer of PyTorch's has to see a call."""
    torch = sys.modules.get("torch._C")
    return torch is not None and bool(
        torch._len_torch_dispatch_stack()
        or torch._functorch.peek_interpreter_stack()
        or torch._is_tracing()
        or (torch._len_torch_function_stack() and sys.modules["torch._ops"]._len_torch_dispatch_stack_pre_dispatch())
    )


def torch_may_differentiate(arrays: dict[str, Any], names: Sequence[str], out: Any) -> bool:
    """Whether autograd may have to see a call with these arrays. It is quick, and PyTorch must be loaded."""
    if not names:
        return False
    torch = sys.modules["torch"]
    for name in names:
        if getattr(arrays[name], "requires_grad", False) and torch.is_grad_enabled():
            return True
    if out is not None and getattr(out, "requires_grad", False) and torch.is_grad_enabled():
        return True
    return bool(torch.autograd.forward_ad._current_level >= 0)


def torch_is_recording() -> bool:
    """Whether torch.export, make_fx, a fake mode, torch.jit.trace or torch.vmap is running."""
    if not torch_is_watching():
        return False
    torch = sys.modules["torch._C"]
    if any(
        level.key() == torch._functorch.TransformType.Vmap for level in torch._functorch.get_interpreter_stack() or ()
    ):
        return True
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    is_fake = torch._get_dispatch_mode(torch._TorchDispatchModeKey.FAKE) is not None
    return bool(is_fake or torch._is_tracing() or (proxies and proxies.get_proxy_mode()))


def torch_recomputation() -> int | None:
    """If activation checkpointing is running a forward pass again, the number of the backward pass that asked."""
    torch = sys.modules.get("torch._C")
    if torch is None or (backward_pass := torch._current_graph_task_id()) < 0:
        return None
    # A hook or a custom gradient may draw in a backward pass too, and only the callers tell them apart.
    frame: FrameType | None = sys._getframe(1)
    while frame and (name := frame.f_code.co_qualname) != "_engine_run_backward":
        # PyTorch's two forms. DeepSpeed and Megatron name theirs as the second.
        if name.endswith((".recompute_fn", "CheckpointFunction.backward")):
            return int(backward_pass)
        frame = frame.f_back
    return None


def jax_is_recording() -> bool:
    """Whether jit, scan, vmap or the like is running. `jax.grad` alone runs the function afresh each time."""
    core = sys.modules.get("jax._src.core")
    trace = core and core.find_top_trace(())
    while trace is not None:
        if type(trace).__name__ not in ("EvalTrace", "JVPTrace", "LinearizeTrace"):
            return True
        trace = getattr(trace, "parent_trace", None)
    return False


def is_symbolic(value: object) -> bool:
    """Whether it is a number that PyTorch is tracing."""
    return type(value).__name__ in ("SymInt", "SymFloat")
