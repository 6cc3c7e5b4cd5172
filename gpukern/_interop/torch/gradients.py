"""Autograd through an operation's `gradient`. Where there is none, a cotangent that reaches the result raises."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from ..._core import torch_private
from ..._core.derivatives import differentiated, kept_results, no_gradient, varying_inputs, varying_results
from ..._core.operation import Call, describe
from ...backends import owner_of
from .memory import has_memory, spec_of

Apply = Callable[[Call], list[Any]]
# How many nodes of the graph are searched for the parameters behind a scale.
_SCALE_SEARCH = 16


def _requires_grad(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    # Within vmap a tensor does not say whether the one that it wraps requires a gradient.
    while not value.requires_grad and torch_private.is_transformed(value):
        value = torch_private.within_transform(value)
    return bool(value.requires_grad)


def _has_tangent(value: Any) -> bool:
    if not torch_private.is_in_forward_mode() or not isinstance(value, torch.Tensor):
        return False
    is_wrapped = torch_private.is_transformed(value)
    return bool(is_wrapped or torch.autograd.forward_ad.unpack_dual(value).tangent is not None)


def _is_tracked(value: Any) -> bool:
    # Forward mode then finds no rule and raises, where it would otherwise drop the tangent.
    return (torch.is_grad_enabled() and _requires_grad(value)) or _has_tangent(value)


def _is_learned(scale: Any) -> bool:
    """Whether it is a parameter, or a few steps from parameters. One that sums up a larger tensor is a statistic."""
    if not (isinstance(scale, torch.Tensor) and scale.requires_grad):
        return False
    nodes = [scale.grad_fn] if scale.grad_fn else []
    sizes = []
    for _ in range(_SCALE_SEARCH):
        if not nodes:
            break
        node = nodes.pop()
        # A compiler stands a small graph in for the history of its inputs.
        if node.name().endswith("Error"):
            return False
        sizes += [node.variable.numel()] if hasattr(node, "variable") else []
        nodes += [earlier for earlier, _ in node.next_functions if earlier]
    return not nodes and all(size <= scale.numel() for size in sizes)


def _refuse_learned_scales(call: Call) -> None:
    data = call.arrays[varying_inputs(call.op)[0]]
    for name in call.op.constant_inputs:
        scale = call.arrays[name]
        # With a scale for each value, only a leaf can be told from a statistic.
        if _is_learned(scale) and (scale.is_leaf or scale.numel() < getattr(data, "numel", lambda: 2**63)()):
            raise ValueError(
                f"{name} requires grad, but {call.op.name} takes it for a constant, so it would never be trained: "
                f"pass {name}.detach()"
            )


def needs_gradient(call: Call) -> bool:
    """Whether autograd must follow the call. It raises for what would lose a gradient at once."""
    op, out = call.op, call.out
    if not any(map(_is_tracked, (*call.arrays.values(), out))) or op.mutates:
        return False
    if op.encodes_floats:
        name = next(name for name, value in call.arrays.items() if _is_tracked(value))
        raise NotImplementedError(no_gradient(op, name, f"{name}.detach()"))
    if not varying_results(op, describe(call, spec_of).results):
        return False
    if op.constant_inputs and torch.is_grad_enabled():
        _refuse_learned_scales(call)
    is_needed = any(_is_tracked(call.arrays[name]) for name in varying_inputs(op))
    if out is None:
        return is_needed
    # Writing a parameter is an update. Any other tensor would lose its history, or keep one that is not its own.
    is_update = _requires_grad(out) and torch_private.base_of(out).is_leaf
    if not is_update and (is_needed or _is_tracked(out)):
        raise ValueError(
            "out cannot be used with a tensor that requires grad: leave it out, or call under torch.no_grad()"
        )
    return False


@torch.library.custom_op("gpukern_autograd::refuse", mutates_args=())  # type: ignore[untyped-decorator]
def _refuse_when_run(cotangent: torch.Tensor, message: str) -> torch.Tensor:
    """A compiler traces a backward pass that may never run, and gives zeros for a result that the loss leaves out."""
    if cotangent.float().any():
        raise NotImplementedError(message)
    return cotangent.new_zeros((), dtype=torch.float32)


_refuse_when_run.register_fake(lambda cotangent, message: cotangent.new_empty((), dtype=torch.float32))


def _refused(cotangents: Sequence[Any], message: str) -> Any:
    if all(map(has_memory, cotangents)):
        raise NotImplementedError(message)
    return sum(_refuse_when_run(cotangent, message) for cotangent in cotangents)


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """A gradient that depends on `sources`, in a way that cannot be differentiated."""

    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Any, *sources: Any) -> Any:
        return gradient.clone()

    @staticmethod
    def setup_context(context: Any, inputs: Any, result: Any) -> None:
        pass

    @staticmethod
    def backward(context: Any, cotangent: Any) -> NoReturn:
        raise NotImplementedError("gpukern has no second derivatives")


class _Job:
    """A call with its tensors taken out. It is no tuple, since torch.func would look inside one."""

    def __init__(self, call: Call, apply: Apply, differentiable: bool, kept: dict[str, Any]) -> None:
        self.apply, self.differentiable = apply, differentiable
        self.varying = varying_results(call.op, describe(call, spec_of).results)
        self.names, self.kept_names = list(_tensors_of(call.arrays)), list(_tensors_of(kept))
        self.call = call.changed(arrays=call.arrays | dict.fromkeys(self.names))
        # PyTorch notices when a saved tensor is changed, and cannot when a NumPy or CuPy array is.
        others = {name: value for name, value in kept.items() if name not in self.kept_names}
        self.kept = {name: value.copy() if owner_of(value) else value for name, value in others.items()}


class _Target(NamedTuple):
    """What the gradient of an input must look like."""

    shape: Any
    dtype: Any
    device: Any
    is_distributed: bool


def _tensors_of(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arrays.items() if isinstance(value, torch.Tensor)}


def _fitted(gradient: Any, target: _Target) -> Any:
    if hasattr(gradient, "full_tensor") and not target.is_distributed:
        gradient = gradient.full_tensor()
    if gradient.shape != target.shape:
        gradient = gradient.to(torch.promote_types(gradient.dtype, torch.float32)).sum_to_size(target.shape)
    return gradient.to(target.device, target.dtype)


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    """It takes the call's tensors, and then those that its gradient needs."""

    generate_vmap_rule = True

    @staticmethod
    def forward(job: _Job, *tensors: Any) -> tuple[Any, ...]:
        arrays = job.call.arrays | {name: tensor.detach() for name, tensor in zip(job.names, tensors, strict=False)}
        return tuple(job.apply(job.call.changed(arrays=arrays)))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        job, *tensors = inputs
        own, kept = tensors[: len(job.names)], tensors[len(job.names) :]
        context.job = job
        context.targets = [_Target(x.shape, x.dtype, x.device, hasattr(x, "full_tensor")) for x in own]
        context.mark_non_differentiable(*[result for i, result in enumerate(results) if i not in job.varying])
        context.save_for_backward(*kept, *(kept_results(job.call.op, results) if job.differentiable else ()))

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        job, saved = context.job, context.saved_tensors
        op = job.call.op
        kept = saved[: len(job.kept_names)]
        results = saved[len(job.kept_names) :]
        needed = zip(job.names, context.needs_input_grad[1:], strict=False)
        wanted = tuple(name for name, is_needed in needed if is_needed and name not in op.constant_inputs)
        found: dict[str, Any] = {}
        if job.differentiable:
            arrays = job.kept | dict(zip(job.kept_names, kept, strict=True))
            with torch.no_grad():
                found = op.gradient(job.call.changed(arrays=arrays, wanted=wanted), results, cotangents)
        gradients = dict.fromkeys(job.names)
        for name, target in zip(job.names, context.targets, strict=True):
            if name not in wanted:
                continue
            if name in found:
                gradient = _Final.apply(found[name], *kept, *cotangents) if torch.is_grad_enabled() else found[name]
            else:
                gradient = _refused([cotangents[i] for i in job.varying], _message(job, name)).expand(target.shape)
            gradients[name] = _fitted(gradient, target)
        return None, *gradients.values(), *[None] * len(kept)


def _message(job: _Job, name: str) -> str:
    op = job.call.op
    if op.gradient and not job.differentiable:
        return f"{op.name} has a gradient only with differentiable=True. For a constant draw, pass {name}.detach()"
    return no_gradient(op, name, f"{name}.detach()")


def with_gradient(call: Call, apply: Apply, differentiable: bool) -> list[Any]:
    op, call, kept = call.op, call.keyed(), {}
    # A scale is cut off here, so that the backward pass does not go on into its history.
    scales = {name: scale.detach() for name, scale in _tensors_of(call.arrays).items() if name in op.constant_inputs}
    call = call.changed(arrays=call.arrays | scales)
    if differentiable := differentiable and op.gradient is not None:
        kept = op.keep(call) if op.keep else call.arrays
    job = _Job(differentiated(call), apply, differentiable, kept)
    results = _Differentiable.apply(job, *_tensors_of(call.arrays).values(), *_tensors_of(kept).values())
    return list(results[: len(describe(call, spec_of).results)] if op.when_differentiated else results)
