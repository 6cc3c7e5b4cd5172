"""Calls so small that all their time is the host's, with what each may cost on a GPU. They use only public names."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import gpukern as gk

Call = Callable[[], Any]
# Makes some library's array of a NumPy array.
Put = Callable[[np.ndarray], Any]

VALUES = np.linspace(0.5, 4, 64, dtype=np.float32)
KEY = gk.Key(1)
# As in Llama 3.2 1B.
TENSORS = 146
# 8 us a tensor, on a host where CuPy's x + x takes 7 us.
_OPTIMIZER_TIME = TENSORS * 8 / 7
_TOKEN_OPTIONS: dict[str, list[Any]] = {
    "temperature": [0.7, 1.0],
    "top_k": [20, 10],
    "top_p": [0.9, 0.8],
    "min_p": [0.01, 0.02],
    "row_seeds": [7, 8],
    "row_steps": [0, 12],
}


class Row(NamedTuple):
    name: str
    # "array" for NumPy's or CuPy's, or "tensor".
    kind: str
    prepare: Callable[[Put], Call]
    # The targets. Time is a multiple of that of CuPy's x + x on 64 values.
    most_time: float | None
    most_waits: int = 0
    most_uploads: int = 0

    @property
    def title(self) -> str:
        return f"{self.name} ({self.kind})"


def to_tensor(array: np.ndarray, device: str) -> Any:
    import torch

    if array.dtype == ml_dtypes.bfloat16:
        return torch.tensor(array.view(np.int16), device=device).view(torch.bfloat16)
    return torch.tensor(array, device=device)


def _on(values: np.ndarray, function: Callable[[Any], Any]) -> Callable[[Put], Call]:
    return lambda put: functools.partial(function, put(values))


_ELEMENTWISE = {
    "stochastic_round": _on(VALUES, lambda x: gk.rounding.stochastic_round(x, "bfloat16", rng=KEY)),
    "stochastic_round, with no rng": _on(VALUES, lambda x: gk.rounding.stochastic_round(x, "bfloat16")),
    "stochastic_add, in place": _on(
        VALUES.astype(ml_dtypes.bfloat16), lambda x: gk.rounding.stochastic_add(x, x, -1e-6, rng=KEY, out=x)
    ),
    "quantize, unchecked": _on(VALUES, lambda x: gk.rounding.quantize(x, 0.125, check=False)),
    "dequantize": _on(VALUES.astype(np.int8), lambda x: gk.rounding.dequantize(x, 0.125)),
    "uniform, into out": _on(VALUES, lambda x: gk.random.uniform(rng=KEY, out=x)),
}


def _changing_law(put: Put) -> Call:
    steps = itertools.count()

    def call() -> Any:
        step = next(steps)
        return gk.random.normal(step * 1e-6, 1 + step * 1e-6, 64, rng=gk.Key(1, step))

    return call


def _tokens(put: Put, as_lists: bool, check: bool = True) -> Call:
    options = _TOKEN_OPTIONS if as_lists else {name: put(np.array(own)) for name, own in _TOKEN_OPTIONS.items()}
    return functools.partial(gk.random.sample_logits, put(VALUES.reshape(2, 32)), **options, check=check)


def _weights(put: Put) -> list[Any]:
    return [put(VALUES.astype(ml_dtypes.bfloat16)) for _ in range(TENSORS)]


def _adamw_step(put: Put) -> Call:
    lists, steps = [_weights(put) for _ in range(4)], itertools.count(1)
    return lambda: gk.rounding.adamw_step(*lists, step=next(steps), lr=1e-3, rng=KEY)


def _optimizer_step(put: Put, group_each: bool) -> Call:
    params = [weight.requires_grad_() for weight in _weights(put)]
    for param, grad in zip(params, _weights(put), strict=True):
        param.grad = grad
    return gk.torch.AdamW([{"params": [param]} for param in params] if group_each else params).step


def _rows_of(kind: str) -> list[Row]:
    def with_arrays(most_time: float) -> float | None:
        return most_time if kind == "array" else None

    gamma = _on(VALUES, lambda x: gk.random.gamma(x, rng=KEY))
    dirichlet = _on(VALUES, lambda x: gk.random.dirichlet(x, rng=KEY))
    on_device, listed = (functools.partial(_tokens, as_lists=as_lists) for as_lists in (False, True))
    unchecked = functools.partial(listed, check=False)
    return [
        *(Row(name, kind, prepare, 2.5 if kind == "array" else 4) for name, prepare in _ELEMENTWISE.items()),
        Row("gamma", kind, gamma, with_arrays(6), most_waits=1),
        Row("dirichlet", kind, dirichlet, with_arrays(7), most_waits=1),
        Row("sample_logits, six options as arrays", kind, on_device, with_arrays(10), most_waits=1),
        Row("sample_logits, six options as lists", kind, listed, with_arrays(14), most_waits=1, most_uploads=1),
        Row("sample_logits, six options as lists, unchecked", kind, unchecked, with_arrays(14), most_uploads=1),
        Row(f"adamw_step, {TENSORS} tensors", kind, _adamw_step, _OPTIMIZER_TIME),
    ]


ROWS = [
    Row("normal, with new numbers and a new step", "array", _changing_law, 3.5),
    *_rows_of("array"),
    *_rows_of("tensor"),
    Row("AdamW.step, one group", "tensor", functools.partial(_optimizer_step, group_each=False), _OPTIMIZER_TIME),
    Row("AdamW.step, a group each", "tensor", functools.partial(_optimizer_step, group_each=True), _OPTIMIZER_TIME),
]
