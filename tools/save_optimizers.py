"""Saves the optimizer's state for each `state_dtype`, and what the next steps make of it.

    PYTHONPATH=CHECKOUT python tools/save_optimizers.py tests/data/commit_HASH

adamw_NAME.pt has `params` and `state_dict` after three steps, and `next_params` and `next_state_dict` after three more.
adamw_step_mxfp8.pickle has the same for `adamw_step`, as [weights, m, v] in `saved` and `next`.
"""

import copy
import pickle
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import gpukern as gk

# By name: the weights' dtype, and `state_dtype`.
OPTIMIZERS = {
    "none_float32": ("float32", None),
    "none_bfloat16": ("bfloat16", None),
    "none_float16": ("float16", None),
    "float32": ("bfloat16", "float32"),
    "bfloat16": ("float32", "bfloat16"),
    "mxfp8": ("bfloat16", "mxfp8"),
}
SAVED_STEPS, NEXT_STEPS = range(1, 4), range(4, 7)
OPTIONS: dict[str, Any] = {"lr": 0.03125, "betas": (0.875, 0.96875), "weight_decay": 0.125}


def values(shape: tuple[int, ...], step: int) -> np.ndarray:
    """Weights at step 0, and gradients after it. Every float type holds them exactly."""
    return ((np.arange(np.prod(shape)) * 37 % 61 - 30 + step * 2) / 32).astype(np.float32).reshape(shape)


def take_steps(optimizer: Any, steps: range) -> None:
    for step in steps:
        for param in (param for group in optimizer.param_groups for param in group["params"]):
            param.grad = param.new_tensor(values(param.shape, step))
        optimizer.step()


def optimizer_of(params: list[Any], **options: Any) -> Any:
    return gk.torch.AdamW([{"params": params[:1]}, {"params": params[1:], "weight_decay": 0.0}], **options)


def _optimizer_record(dtype: str, state_dtype: str | None) -> dict[str, Any]:
    import torch

    # Only a matrix of 4,096 values gets mxfp8 moments.
    shapes = [(64, 64) if state_dtype == "mxfp8" else (3, 32), (5,)]
    params = [torch.tensor(values(shape, 0), dtype=getattr(torch, dtype), requires_grad=True) for shape in shapes]
    optimizer, record = optimizer_of(params, state_dtype=state_dtype, seed=5, **OPTIONS), {}
    for prefix, steps in (("", SAVED_STEPS), ("next_", NEXT_STEPS)):
        take_steps(optimizer, steps)
        record[f"{prefix}params"] = [param.detach().clone() for param in params]
        record[f"{prefix}state_dict"] = copy.deepcopy(optimizer.state_dict())
    return record


def take_function_steps(weights: Any, m: Any, v: Any, steps: range) -> None:
    for step in steps:
        grad = values(weights.shape, step).astype(weights.dtype)
        gk.rounding.adamw_step([weights], [grad], [m], [v], step=step, rng=5, **OPTIONS)


def _function_record() -> dict[str, Any]:
    weights = values((4, 64), 0).astype(ml_dtypes.bfloat16)
    m, v = gk.rounding.quantize_moments(np.zeros_like(weights), np.zeros_like(weights))
    record: dict[str, Any] = {}
    for name, steps in (("saved", SAVED_STEPS), ("next", NEXT_STEPS)):
        take_function_steps(weights, m, v, steps)
        record[name] = copy.deepcopy([weights, m, v])
        record[f"{name}_moments"] = list(gk.rounding.dequantize_moments(m, v))
    return record


def main(folder: Path) -> None:
    import torch

    for name, dtypes in OPTIMIZERS.items():
        torch.save(_optimizer_record(*dtypes), folder / f"adamw_{name}.pt")
    (folder / "adamw_step_mxfp8.pickle").write_bytes(pickle.dumps(_function_record()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
