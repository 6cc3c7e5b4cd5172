"""Draws that were clamped into their dtype, with the true draws' gradients for both x and its logarithms.

A logarithm divides its cotangent by the clamped value, so the backward pass must multiply by that value. Any smooth
function needs the true value instead, which may be far smaller. Mostly the first serves both. At tiny concentrations,
or in 16 bits, nothing does, so the draws remember a twin for each logarithm: the same values, with that gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._core.torch_private import subclass_disabler, torch_is_recording, version_of

_AsPlainTensors = subclass_disabler()
# What each function is a logarithm of.
_LOGARITHMS = {"log": "x", "log2": "x", "log10": "x", "xlogy": "x", "log1p": "1 + x", "logit": "x / (1 - x)"}
# These move values or change their dtype, so the twins follow.
_COPIES = {"to", "float", "double", "type_as", "cpu", "cuda", "clone", "contiguous", "__getitem__", "select"}
_COPIES |= {"view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "transpose", "permute", "t"}
_COPIES |= {"view_as", "expand_as", "broadcast_to", "repeat", "narrow", "gather", "index_select", "flip", "movedim"}
# These only shift a logarithm.
_PRODUCTS = frozenset(("mul", "div", "prod", "cumprod"))
# These change the values, and so outdate the twins.
_WRITES = {name for name in dir(torch.Tensor) if name[0] != "_" and name[-1] == "_"} - {"requires_grad_"}
_WRITES |= {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__"}
_NAMES = {
    getattr(owner, name): name
    for name in (*_LOGARITHMS, *_COPIES, *_PRODUCTS, *_WRITES, "neg", "__rsub__")
    for owner in (torch.Tensor, torch, torch.special)
    if callable(getattr(owner, name, None))
}


class ClampedDraws(torch.Tensor):  # type: ignore[misc]
    """Any result but those named above is a plain tensor."""

    twins: dict[str, Any]
    # A compiler hides the version, so there only the writes that name this tensor are seen.
    version: int | None

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), options: dict[str, Any] | None = None
    ) -> Any:
        name = _NAMES.get(function, "")
        options = options or {}
        # The draws are the first argument, but for y in xlogy(x, y), and for a product that starts with something else.
        are_second = name == "xlogy" or (name == "mul" and args and not isinstance(args[0], cls))
        place = 1 if are_second else 0
        draws: Any = args[place] if name and place < len(args) and "out" not in options else None

        def of(twin: Any) -> Any:
            later = [twins_of(own).get("x", own) if name in _PRODUCTS else own for own in args[place + 1 :]]
            return function(*args[:place], twin, *later, **options)

        with _AsPlainTensors():
            twins = twins_of(draws)
            if _LOGARITHMS.get(name) in twins:
                return of(twins[_LOGARITHMS[name]])
            result = function(*args, **options)
            if twins and name in _WRITES:
                draws.twins = {}
            is_complement = name == "__rsub__" and isinstance(args[1], int | float) and args[1] == 1
            if name in _COPIES:
                renamed = {kind: kind for kind in twins}
            elif is_complement:
                renamed = {"x": "1 - x", "1 - x": "x"}
            elif name == "neg":
                renamed = {"1 - x": "1 + x"}
            else:
                renamed = {"x": "x"} if name in _PRODUCTS else {}
            carried = {renamed[kind]: of(twin) for kind, twin in twins.items() if kind in renamed}
            return _with_twins(result, carried) if carried and result.requires_grad else result


def twins_of(draws: Any) -> dict[str, Any]:
    """Empty for any other tensor, and for draws that have been changed in place."""
    if not (isinstance(draws, ClampedDraws) and hasattr(draws, "twins")):
        return {}
    is_unchanged = draws.version is None or torch.compiler.is_compiling() or version_of(draws) == draws.version
    return draws.twins if is_unchanged else {}


def _with_twins(draws: Any, twins: dict[str, Any]) -> Any:
    draws = draws.as_subclass(ClampedDraws)
    draws.twins, draws.version = twins, None if torch.compiler.is_compiling() else version_of(draws)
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
