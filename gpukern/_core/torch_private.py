"""The private names of PyTorch that gpukern relies on, each with what it is for. A new PyTorch may take any away.

tests/interop/test_private_names.py says which one went. This module never imports PyTorch: a function that may be
called without it looks in `sys.modules`, and the others are for code that has a tensor in hand.

Some names have to stand elsewhere, since they belong to classes that we extend: an optimizer's
`_step_supports_amp_scaling`, and a distribution's `_extended_shape`, `_get_checked_instance` and `_validate_args`. The
same test covers them. torchao's names stand in _interop/torch/wrapped_weights.py.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

# --- torch.compile

# Its `get_eval_frame_callback` says whether Dynamo still watches new frames, as it does after a graph break. The caller
# has to ask it directly, since Dynamo would compile the frame of a function here.
EVAL_FRAME_MODULE = "torch._C._dynamo.eval_frame"


def under_dynamo() -> bool:
    """True where torch.compile is reading this code, and False where it runs."""
    return False


def _always() -> bool:
    return True


# Dynamo reads this function in place of the one above. Finding Dynamo through sys.modules would put every loaded
# module among its guards, which can crash it.
under_dynamo._torchdynamo_inline = _always  # type: ignore[attr-defined]


def graph_break_function() -> Callable[..., None]:
    """What ends Dynamo's graph where it is called, and gives `msg` as the reason."""
    return importlib.import_module("torch._dynamo").graph_break


def layout_guard(tensors: Sequence[Any]) -> Callable[..., bool]:
    """A test, in one call into C++, of whether as many other tensors are laid out as these.

    It compares each one's type, device, dtype, shape, strides and flags, and keeps none alive.
    """
    guards = sys.modules["torch._C"]._dynamo.guards.TensorGuards
    return guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


# --- Modes, transforms and tracers

# The subclasses of Tensor with which PyTorch traces.
TRACED_TENSORS = ("FakeTensor", "FunctionalTensor")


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


def torch_is_recording() -> bool:
    """Whether torch.export, make_fx, a fake mode, torch.jit.trace or torch.vmap is running."""
    if not torch_is_watching():
        return False
    torch = sys.modules["torch._C"]
    transforms = torch._functorch.get_interpreter_stack() or ()
    if any(transform.key() == torch._functorch.TransformType.Vmap for transform in transforms):
        return True
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    is_fake = torch._get_dispatch_mode(torch._TorchDispatchModeKey.FAKE) is not None
    return bool(is_fake or torch._is_tracing() or (proxies and proxies.get_proxy_mode()))


def is_transformed(tensor: Any) -> bool:
    """Whether it is the wrapper of a torch.func transform, which has no memory of its own."""
    return sys.modules["torch._C"]._functorch.is_functorch_wrapped_tensor(tensor)


def within_transform(tensor: Any) -> Any:
    """The tensor inside such a wrapper."""
    return sys.modules["torch._C"]._functorch.get_unwrapped(tensor)


def is_under_vmap(tensor: Any) -> bool:
    return sys.modules["torch._C"]._functorch.is_batchedtensor(tensor)


def subclass_disabler() -> Any:
    """The context in which a subclass's `__torch_function__` calls the plain function, as PyTorch's manual shows."""
    return sys.modules["torch._C"].DisableTorchFunctionSubclass


# --- Autograd


def torch_may_differentiate(arrays: dict[str, Any], names: Sequence[str], out: Any) -> bool:
    """Whether autograd may have to see a call with the arrays `names`. It is quick, and PyTorch must be loaded."""
    if not names:
        return False
    torch = sys.modules["torch"]
    for name in names:
        if getattr(arrays[name], "requires_grad", False) and torch.is_grad_enabled():
            return True
    if out is not None and getattr(out, "requires_grad", False) and torch.is_grad_enabled():
        return True
    # This is `is_in_forward_mode`, without the cost of calling it.
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_in_forward_mode() -> bool:
    """Whether a tensor may carry a tangent."""
    return bool(sys.modules["torch"].autograd.forward_ad._current_level >= 0)


def base_of(tensor: Any) -> Any:
    """The tensor of which it is a view, or else itself."""
    return tensor if tensor._base is None else tensor._base


def version_of(tensor: Any) -> int:
    """It grows with each write to the tensor, or to a view of it."""
    return tensor._version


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


# --- CUDA


def raw_stream_function() -> Callable[[int], int]:
    """What gives the handle of a device's current stream. The public `current_stream` takes as long as a launch."""
    return sys.modules["torch._C"]._cuda_getCurrentRawStream


# --- Distributed tensors

# The result of a collective is a wrapper with no memory of its own, until it is waited for.
PENDING_TENSOR = "AsyncCollectiveTensor"


def local_tensor(tensor: Any) -> Any:
    """This rank's part of a DTensor, without the work of `to_local`. Any other tensor comes back as it is."""
    local = getattr(tensor, "_local_tensor", tensor)
    return local.trigger_wait() if type(local).__name__ == PENDING_TENSOR else local


def strided_shard_class() -> Any:
    """The placement that FSDP gives to an axis that tensor parallelism has cut too."""
    return importlib.import_module("torch.distributed.tensor.placement_types")._StridedShard


# --- Modules

# The attributes under which torch.compile, FSDP and activation checkpointing keep the module that they wrap.
WRAPPED_MODULES = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


def is_flattened_by_fsdp(parameter: Any) -> bool:
    return getattr(parameter, "_is_flat_param", False) or getattr(parameter, "_fsdp_flattened", False)


def is_from_state_dict(mapping: object) -> bool:
    return hasattr(mapping, "_metadata")


# --- Optimizers


def has_step_hooks(optimizer: Any) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def load_hooks(optimizer: Any) -> tuple[list[Any], list[Any]]:
    """Those that its `load_state_dict` is to call first, and last."""
    before = optimizer._optimizer_load_state_dict_pre_hooks
    after = optimizer._optimizer_load_state_dict_post_hooks
    return list(before.values()), list(after.values())


# --- Kernels


def multiply_each(tensors: list[Any], factor: Any) -> None:
    """In place, and in few launches."""
    sys.modules["torch"]._foreach_mul_(tensors, factor)


def is_all_true(flags: Any) -> Any:
    """Unlike `all`, its answer can be branched on under vmap. `torch.distributions` validates with it."""
    return flags._is_all_true()


def standard_gamma(shapes: Any) -> Any:
    """PyTorch's gamma draws without the checks of `torch.distributions`, for `gpukern bench` to time."""
    return sys.modules["torch"]._standard_gamma(shapes)
