"""Draws that were clamped into their dtype, with the true draws' gradients for both x and its logarithms.

A logarithm divides its cotangent by the clamped value, so the backward pass must multiply by that value. Any smooth
function needs the true value instead, which may be far smaller. Mostly the first serves both. At tiny concentrations,
or in 16 bits, nothing does, so the draws remember a twin for each logarithm: the same values, with that gradient.
"""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch

from .._core.torch_private import subclass_disabler, torch_is_recording, version_of

_AsPlainTensors = subclass_disabler()
# What each function is a logarithm of, near the clamp.
_LOGARITHMS = dict.fromkeys(("log", "log2", "log10", "xlogy", "lgamma", "gammaln"), "x")
_LOGARITHMS |= {"log1p": "1 + x", "xlog1py": "1 + x", "logit": "x / (1 - x)"}
# These move values, choose among them or change their dtype, so the twins follow.
_COPIES = {"to", "float", "double", "half", "bfloat16", "type", "type_as", "cpu", "cuda", "clone", "contiguous"}
_COPIES |= {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "ravel", "squeeze", "unsqueeze"}
_COPIES |= {"transpose", "permute", "t", "movedim", "moveaxis", "swapaxes", "swapdims", "flip", "roll"}
_COPIES |= {"expand", "expand_as", "broadcast_to", "broadcast_tensors", "repeat", "repeat_interleave", "tile"}
_COPIES |= {"__getitem__", "select", "narrow", "gather", "index_select", "masked_select", "take", "take_along_dim"}
_COPIES |= {"stack", "hstack", "vstack", "column_stack", "cat", "concat", "concatenate", "pad", "diagonal"}
_COPIES |= {
    "unbind",
    "split",
    "split_with_sizes",
    "tensor_split",
    "chunk",
    "where",
    "masked_fill",
    "nan_to_num",
    "as_tensor",
}
_COPIES |= {"clamp", "clip", "clamp_min", "clamp_max", "maximum", "minimum", "relu"}
# These only shift a logarithm, or scale it.
_PRODUCTS = {"mul", "multiply", "div", "divide", "true_divide", "__rdiv__", "prod", "cumprod", "outer"}
_POWERS = {"pow", "square", "sqrt", "rsqrt", "reciprocal", "abs"}
_SUMS = {"add", "sub", "rsub", "__rsub__", "neg"}
# These change the values. Each has its form that does not.
_WRITES = {name: name[:-1] for name in dir(torch.Tensor) if name[0] != "_" and name[-1] == "_"}
_WRITES |= {"__setitem__": "setitem", "__iadd__": "add", "__isub__": "sub", "__imul__": "mul", "__itruediv__": "div"}
del _WRITES["requires_grad_"]
_KNOWN = {*_LOGARITHMS, *_COPIES, *_PRODUCTS, *_POWERS, *_SUMS, *_WRITES}
_NAMES = {
    getattr(owner, name): name
    for name in _KNOWN
    for owner in (torch.Tensor, torch, torch.special, torch.nn.functional)
    if callable(getattr(owner, name, None))
}
_NAMES |= {torch.Tensor.T.__get__: "t", torch.Tensor.mT.__get__: "t"}
# No draw is clamped this far from the end of its support, so a number that large is no guard against ln 0.
_LARGEST_GUARD = 2.0**-7


class ClampedDraws(torch.Tensor):  # type: ignore[misc]
    """Any result but those named above is a plain tensor."""

    twins: dict[str, Any]
    # A compiler hides the version, so there only the writes that name this tensor are seen.
    version: int | None

    # A compiler cannot trace a subclass's inherited methods that are written in Python.
    def split(self, split_size: Any, dim: int = 0) -> Any:
        if isinstance(split_size, tuple | list):
            return self.split_with_sizes(split_size, dim)
        return self.tensor_split(list(range(split_size, self.size(dim), split_size)), dim)

    def norm(self, *args: Any, **options: Any) -> Any:
        return torch.norm(self, *args, **options)

    def unflatten(self, *args: Any, **options: Any) -> Any:
        return torch.unflatten(self, *args, **options)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), options: dict[str, Any] | None = None
    ) -> Any:
        # A compiler cannot look up a function that is written in Python, nor read the name of any other.
        name = function.__name__ if isinstance(function, FunctionType) else _NAMES.get(function, "")
        options = options or {}
        if torch.compiler.is_compiling() and name not in _WRITES:
            function = functools.partial(_on_plain_views, function)
        with _AsPlainTensors():
            if not (name in _KNOWN and args) or "out" in options or options.get("inplace"):
                return function(*args, **options)
            if name in _WRITES:
                return _written(function, _WRITES[name], args, options)
            if name in _LOGARITHMS:
                place = 1 if name in ("xlogy", "xlog1py") else 0
                swapped = [_twin(own, _LOGARITHMS[name]) if i == place else own for i, own in enumerate(args)]
                return function(*swapped, **options)
            result = function(*args, **options)
            twins = _carried(function, name, args, options)
            if not isinstance(result, tuple | list):
                return _with_twins(result, twins)
            parts = [{kind: twin[i] for kind, twin in twins.items()} for i in range(len(result))]
            return tuple([_with_twins(own, parts[i]) for i, own in enumerate(result)])


def _on_plain_views(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Under a compiler, functions that are written in Python, as `1 - x` is, would dispatch on the subclass again."""
    return function(*[own.view_as(own) if isinstance(own, ClampedDraws) else own for own in args], **options)


def _carried(function: Callable[..., Any], name: str, args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    """The twins of a call's result."""
    if name in _SUMS:
        return {} if options or len(args) > 2 else _of_a_sum(name, *args)
    if name in _POWERS:
        return {"x": function(_twin(args[0], "x"), *args[1:], **options)} if "x" in twins_of(args[0]) else {}
    tensors = args[0] if isinstance(args[0], tuple | list) else args
    kinds = {kind: None for own in tensors for kind in twins_of(own) if kind == "x" or name in _COPIES}
    return {kind: function(*[_twin(own, kind) for own in args], **options) for kind in kinds}


def _of_a_sum(name: str, first: Any, second: Any = None) -> dict[str, Any]:
    """For -x, 1 - x and x + eps. Any other sum is far from 0 where x is clamped, so its logarithm is smooth."""
    if name == "neg":
        return {"1 + x": -twins_of(first)["1 - x"]} if "1 - x" in twins_of(first) else {}
    if name in ("rsub", "__rsub__") or (name == "add" and isinstance(first, int | float)):
        first, second = second, first
    if name == "add":
        is_a_guard = isinstance(second, int | float) and 0 <= second < _LARGEST_GUARD and "x" in twins_of(first)
        return {"x": torch.where(first > second, _twin(first, "x"), first) + second} if is_a_guard else {}
    twins, opposite = twins_of(second), {"x": "1 - x", "1 - x": "x"}
    if isinstance(first, int | float):
        return {opposite[kind]: first - twins[kind] for kind in opposite if kind in twins and first == 1}
    return {"x": first - torch.where(first == 1, twins["1 - x"], second)} if "1 - x" in twins else {}


def _written(function: Callable[..., Any], pure_name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    draws, twins = args[0], {}
    if not twins_of(draws):
        return function(*args, **options)
    if torch.is_grad_enabled() and any(pure_name in names for names in (_COPIES, _PRODUCTS, _POWERS, _SUMS)):
        twins = _carried(getattr(torch.Tensor, pure_name), pure_name, args, options)
    elif torch.is_grad_enabled() and pure_name == "setitem":
        twins = {kind: twin.clone() for kind, twin in twins_of(draws).items()}
        for kind, twin in twins.items():
            twin[args[1]] = _twin(args[2], kind)
    function(*args, **options)
    draws.twins = {kind: twin.to(draws.dtype) for kind, twin in twins.items()}
    draws.version = _version(draws)
    return draws


def _twin(value: Any, kind: str) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_twin(own, kind) for own in value])
    return twins_of(value).get(kind, value)


def _version(draws: Any) -> int | None:
    return None if torch.compiler.is_compiling() else version_of(draws)


def twins_of(draws: Any) -> dict[str, Any]:
    """Empty for any other tensor, and for draws that have been changed through a view."""
    if not (isinstance(draws, ClampedDraws) and hasattr(draws, "twins")):
        return {}
    is_unchanged = draws.version is None or torch.compiler.is_compiling() or version_of(draws) == draws.version
    return draws.twins if is_unchanged else {}


def _with_twins(draws: Any, twins: dict[str, Any]) -> Any:
    if not (twins and torch.is_tensor(draws) and draws.requires_grad):
        return draws
    draws = draws.as_subclass(ClampedDraws)
    draws.twins, draws.version = twins, _version(draws)
    return draws


def with_true_gradients(draws: Any, too_low: Any, too_high: Any = None) -> Any:
    """`draws` have the gradient that their logarithms need. The masks say where it would spoil a smooth function's."""

    def without(mask: Any) -> Any:
        return torch.where(mask, draws.detach(), draws)

    doubtful = too_low if too_high is None else too_low | too_high
    is_readable = draws.is_cpu and not (torch.compiler.is_compiling() or torch_is_recording())
    if is_readable and not doubtful.any():
        return draws
    if type(draws).__name__ == "DTensor":
        return without(doubtful)
    twins = {"x": draws, "x / (1 - x)": draws}
    if too_high is not None:
        twins |= {"x": without(too_high), "1 - x": without(too_low)}
    return _with_twins(without(doubtful), twins)
