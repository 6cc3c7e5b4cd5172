"""The optimizers and `stochastic_add` on lists of bfloat16 tensors, which are cut from one flat tensor."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import gpukern as gk

from ..machine import Cpu
from .row import KEY, Function, Row, Targets

# The tensors of Llama 3.2 1B.
_LAYER = [2048 * rows for rows in (2048, 512, 512, 2048, 8192, 8192, 8192, 1, 1)]
_BILLION = [2048 * 128_256, *_LAYER * 16, 2048]
# Every tensor is a matrix this wide, as mxfp8 moments need one.
_WIDTH = 512
# A step reads the gradient, and reads and writes the parameter and both moments.
_BYTES, _BYTES_WITH_MXFP8 = 2 + 4 + 8, 2 + 4 + 4 * (1 + 1 / 32)
# With powers of two, PyTorch's step has the same bits on every device.
_SGD = functools.partial(torch.optim.SGD, lr=2**-10, momentum=0.5)
Step = Callable[[], Any]


def _cut(flat: Any, sizes: Sequence[int]) -> list[Any]:
    """Matrices in the proportions of `sizes`."""
    total, count = sum(sizes), flat.shape[0]
    ends = [end * count // total // _WIDTH * _WIDTH for end in itertools.accumulate(sizes, initial=0)]
    return [flat[start:stop].reshape(-1, _WIDTH) for start, stop in itertools.pairwise(ends) if stop > start]


class _Training:
    """Sets up once for the arrays that it is given, as a training loop does, and then only steps."""

    def __init__(self, prepare: Callable[..., Step]) -> None:
        self._prepare = prepare
        self._params: Any = None

    def __call__(self, *given: Any) -> Any:
        params, *others = given[-4:]
        if params is not self._params:
            self._params, self._step = params, self._prepare(params, *others)
        self._step()
        return params


def _function(sizes: Sequence[int]) -> Function:
    def prepare(*arrays: Any) -> Step:
        lists = [_cut(array, sizes) for array in arrays]
        return lambda: gk.rounding.adamw_step(*lists, step=10, lr=1e-3, rng=KEY)

    return _Training(prepare)


def _optimizer(kind: Callable[..., Any], sizes: Sequence[int]) -> Function:
    def prepare(flat: Any, grads: Any, *_: Any) -> Step:
        params = [torch.nn.Parameter(own) for own in _cut(flat, sizes)]
        for param, grad in zip(params, _cut(grads, sizes), strict=True):
            param.grad = grad
        step: Step = kind(params).step
        return step

    return _Training(prepare)


def _torchao(params: list[Any]) -> Any:
    from torchao.optim import _AdamW

    return _AdamW(params, bf16_stochastic_round=True)


def _adding(add: Callable[[list[Any], list[Any]], Any], sizes: Sequence[int]) -> Function:
    def prepare(flat: Any, updates: Any, *_: Any) -> Step:
        return functools.partial(add, _cut(flat, sizes), _cut(updates, sizes))

    return _Training(prepare)


def _rounded_sgd(params: list[Any]) -> Any:
    return gk.torch.StochasticRounding(_SGD(params))


def _any_optimizer(inputs: Callable[[int], tuple[Any, ...]], gpu: bool) -> Iterator[Row]:
    """The peers round to nearest, which is less work."""
    models = {"400 x 4,608 bfloat16": [4608] * 400} | ({"a 1B model in bfloat16": _BILLION} if gpu else {})
    for model, sizes in models.items():
        ours = _adding(lambda x, update: gk.rounding.stochastic_add(x, update, -1e-3, rng=KEY, out=x), sizes)
        peers = {"PyTorch foreach, nearest": _adding(functools.partial(torch._foreach_add_, alpha=-1e-3), sizes)}
        targets = {"native": {"PyTorch foreach, nearest": 1 / 4, "fastest": 0}}
        name = f"stochastic_add on lists, {model}"
        yield Row(name, sum(sizes), inputs, ours, peers, 6, targets, tenfold=not gpu, on_tensors=True)
    model, sizes = ("a 1B model in bfloat16", _BILLION) if gpu else ("4 x 2^22 bfloat16", [2**22] * 4)
    peers = {"PyTorch fused, nearest": _optimizer(functools.partial(_SGD, fused=True), sizes)}
    name, ours = f"StochasticRounding(SGD).step, {model}", _optimizer(_rounded_sgd, sizes)
    targets = {"native": {"fastest": 0}}
    yield Row(name, sum(sizes), inputs, ours, peers, 10, targets, tenfold=not gpu, on_tensors=True)


def optimizer(machine: Cpu) -> Iterator[Row]:
    gpu = machine.name == "cuda"
    kinds: dict[str, Function] = {
        "PyTorch fused, nearest": functools.partial(torch.optim.AdamW, fused=True, capturable=gpu),
        "torchao": _torchao,
        "PyTorch, nearest": functools.partial(torch.optim.AdamW, capturable=gpu),
    }

    def inputs(n: int) -> tuple[Any, ...]:
        p, grad = (torch.randn(n, device=machine.device, dtype=torch.bfloat16) for _ in range(2))
        return p, grad, torch.zeros_like(p), torch.zeros_like(p)

    def row(name: str, ours: Function, sizes: Sequence[int], targets: Targets, item_bytes: float = _BYTES) -> Row:
        peers = {peer: _optimizer(kind, sizes) for peer, kind in kinds.items()}
        options = {"tenfold": not gpu, "on_tensors": name.startswith("AdamW")}
        return Row(name, sum(sizes), inputs, ours, peers, item_bytes, targets, **options)

    yield from _any_optimizer(inputs, gpu)
    with_mxfp8 = functools.partial(gk.torch.AdamW, state_dtype="mxfp8")
    if gpu:
        model, targets = "a 1B model in bfloat16", {"cuda": {"copy": 0.9, "PyTorch fused, nearest": 1}}
        yield row(f"adamw_step, {model}", _function(_BILLION), _BILLION, targets)
        yield row(f"AdamW.step, {model}", _optimizer(gk.torch.AdamW, _BILLION), _BILLION, targets)
        targets = {"cuda": {f"AdamW.step, {model}": 1}}
        yield row("AdamW.step, mxfp8 moments", _optimizer(with_mxfp8, _BILLION), _BILLION, targets, _BYTES_WITH_MXFP8)
        return
    # No peer that rounds to nearest does the same work, so these rows are not held to the fastest.
    large, small = [2**22] * 4, [4608] * 400
    yield row("adamw_step, 4 x 2^22 bfloat16", _function(large), large, {"native": {"torchao": 5, "fastest": 0}})
    ours = _optimizer(with_mxfp8, large)
    yield row("AdamW.step, 4 x 2^22, mxfp8 moments", ours, large, {"native": {"fastest": 0}}, _BYTES_WITH_MXFP8)
    targets = {"native": {"PyTorch fused, nearest": 1 / 2.5, "fastest": 0}}
    yield row("AdamW.step, 400 x 4,608 bfloat16", _optimizer(gk.torch.AdamW, small), small, targets)
    yield row("adamw_step, 400 x 4,608 bfloat16", _function(small), small, targets)
