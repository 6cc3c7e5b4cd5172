"""Converts AdamW's moments from any format version, dtype or origin to those that a step takes."""

import math
from typing import Any

import torch

from ..rounding import Blocks, dequantize_blocks, quantize_moments
from ._moments import FLOAT_KEYS, MXFP8_KEYS, VERSION_1_MXFP8_KEYS, Group, State, keys_of, local, new_dtype, zero_state


def needs_conversion(state: State) -> bool:
    """Whether a state that fits must go through `loaded_state` before a step can take it."""
    keys = keys_of(state)
    taken = (torch.uint8,) if keys == MXFP8_KEYS else (torch.bfloat16, torch.float32)
    return keys == VERSION_1_MXFP8_KEYS or any(state[key].dtype not in taken for key in keys)


def require_kept_as_saved(
    name: str, param: Any, saved: State, saved_group: Group, own: State, own_group: Group
) -> None:
    """torch.distributed.checkpoint fills the optimizer's `own` tensors, and casts to their dtype whatever was saved."""
    state_dtype = saved_group.get("state_dtype")
    had_codes = saved_group.get("format_version") == 1 and new_dtype(param, state_dtype) == torch.uint8
    if had_codes and keys_of(saved) != VERSION_1_MXFP8_KEYS:
        raise ValueError(
            f"the state of {name} was saved as mxfp8 of format version 1, and has lost its codes or scales on the way: "
            "convert a distributed checkpoint with torch.distributed.checkpoint.format_utils.dcp_to_torch_save, and "
            "load that file"
        )
    was_cast = saved.get("exp_avg") is own.get("exp_avg") and own_group["state_dtype"] != state_dtype
    if state_dtype == "float32" and was_cast and saved["exp_avg"].dtype != torch.float32:
        raise ValueError(
            f"the state of {name} was saved with state_dtype='float32', and has since been cast to "
            f"{saved['exp_avg'].dtype}: load the checkpoint through an optimizer that was made with that state_dtype"
        )


def _float_moments(saved: State, betas: Any, was_float16: bool) -> tuple[Any, Any]:
    """This rank's m and v, with what a narrow format has lost of v filled in from m."""
    keys = keys_of(saved)
    m, v, *scales = (local(saved[key]) for key in keys)
    if scales:
        m, v = (
            dequantize_blocks(Blocks(codes.to(torch.uint8), own.to(torch.uint8), None, "mxfp8", tuple(codes.shape)))
            for codes, own in zip((m, v), scales, strict=True)
        )
        v = v * v if keys == MXFP8_KEYS else v
        lost = v == 0
    elif was_float16 or torch.float16 in (m.dtype, v.dtype):
        largest = torch.finfo(torch.float16).max
        m, v = m.float().nan_to_num(math.nan, largest, -largest), v.float()
        lost = (v == 0) | v.isinf()
        v = v.nan_to_num(math.nan, largest)
    else:
        return m, v
    # The v of a steady gradient with that m. Left at 0, it would make the next step far too large.
    c1, c2 = (1 - float(beta) ** max(float(saved["step"]), 1) for beta in betas)
    return m, torch.where(lost, torch.maximum(v, m * m * (c2 / c1**2)), v)


def loaded_state(name: str, param: Any, saved: State, group: Group, saved_group: Group) -> State:
    """A copy of `saved`, which fits, on the parameter's device and as `group` stores it. That rounds to nearest.

    `saved_group` has the options that it was saved with.
    """
    keys, dtype = keys_of(saved), new_dtype(param, group["state_dtype"])
    # A parameter that was pruned or has grown keeps the kind of moments that it has.
    if group["state_dtype"] == saved_group.get("state_dtype") == "mxfp8":
        dtype = torch.bfloat16 if keys == FLOAT_KEYS else torch.uint8
    state = zero_state(name, param, dtype)
    state["step"].copy_(torch.as_tensor(saved["step"]).reshape(()))
    if keys == keys_of(state) == MXFP8_KEYS:
        sources = [local(saved[key]) for key in keys]
    else:
        # A distributed checkpoint has by now cast such moments to the dtype of ours.
        followed_param = saved_group.get("format_version") == 1 and saved_group.get("state_dtype") is None
        sources = list(_float_moments(saved, group["betas"], followed_param and param.dtype == torch.float16))
        if dtype == torch.uint8:
            m, v = quantize_moments(*(moment.float() for moment in sources))
            sources = [array.view(torch.uint8) for array in (m.codes, v.codes, m.scales, v.scales)]
    for key, source in zip(keys_of(state), sources, strict=True):
        local(state[key]).copy_(source)
    return state
