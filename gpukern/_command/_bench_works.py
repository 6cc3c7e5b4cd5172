"""What `gpukern bench` times: each family's main call, and how a user of NumPy, CuPy or PyTorch would write it."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import boosting, calibration, init, random, rounding
from .._core import torch_private
from .._core.dtypes import BFLOAT16, E4M3
from .._core.keys import Key

VOCABULARY, TOP_K, TOP_P = 128_256, 50, 0.9
# Longer inputs repeat this many values, which is quicker than drawing them all on the host.
MOST_DRAWN = 2**22
KEY = Key(1)
FAST: dict[str, Any] = {"rng": KEY, "check": False}
Form = Callable[..., Any]


class Work(NamedTuple):
    family: str
    name: str
    # The fewest that it must move. With 0 the work is small, and each call is waited for.
    bytes: int
    # On the host. Each form gets copies in its own library.
    inputs: Callable[[], Sequence[np.ndarray]]
    ours: Form
    # By library, its ways to do the work, of which the fastest counts. Each takes the library's module first.
    peers: dict[str, Sequence[Form]]


def _normal(*shape: int) -> np.ndarray:
    count = math.prod(shape)
    return np.resize(np.random.default_rng(0).standard_normal(min(MOST_DRAWN, count), np.float32), count).reshape(shape)


def _uniform(count: int) -> np.ndarray:
    return np.resize(np.random.default_rng(1).random(min(MOST_DRAWN, count), np.float32), count)


@functools.cache
def _generator(xp: Any) -> Any:
    return xp.random.default_rng(0)


def _peers(in_numpy_or_cupy: Form, in_torch: Form, *in_cupy: Form) -> dict[str, Sequence[Form]]:
    return {"NumPy": [in_numpy_or_cupy], "CuPy": [in_numpy_or_cupy, *in_cupy], "PyTorch": [in_torch]}


def _stochastic_round(name: str, count: int, item_bytes: int) -> Work:
    def in_numpy(xp: Any, x: Any) -> Any:
        noisy = x.view(np.uint32) + _generator(xp).integers(0, 2**16, x.size, np.uint32)
        return (noisy >> 16).astype(np.uint16)

    def in_torch(torch: Any, x: Any) -> Any:
        noisy = torch.randint(2**16, x.shape, dtype=torch.int32, device=x.device).add_(x.view(torch.int32))
        return noisy.bitwise_right_shift_(16).to(torch.int16).view(torch.bfloat16)

    def ours(x: Any) -> Any:
        return rounding.stochastic_round(x, "bfloat16", **FAST)

    return Work("rounding", name, item_bytes * count, lambda: [_normal(count)], ours, _peers(in_numpy, in_torch))


def _quantize_blocks(count: int) -> Work:
    def in_numpy(_: Any, x: Any) -> Any:
        blocks = x.reshape(-1, 32).astype(np.float32)
        scales = ((abs(blocks).max(1, keepdims=True).view(np.int32) >> 23) - 8).clip(1)
        return (blocks / (scales << 23).view(np.float32)).clip(-448, 448).astype(E4M3), scales.astype(np.uint8)

    def in_torch(torch: Any, x: Any) -> Any:
        blocks = x.view(-1, 32)
        scales = ((blocks.abs().amax(1, keepdim=True).view(torch.int16) >> 7) - 8).clamp_(min=1)
        codes = (blocks / (scales << 7).view(torch.bfloat16)).clamp_(-448, 448).to(torch.float8_e4m3fn)
        return codes, scales.to(torch.uint8)

    return Work(
        "rounding",
        "quantize_blocks, bfloat16 to mxfp8",
        3 * count + count // 32,
        lambda: [_normal(count).astype(BFLOAT16)],
        lambda x: rounding.quantize_blocks(x, "mxfp8", check=False),
        # CuPy has no float8.
        {"NumPy": [in_numpy], "PyTorch": [in_torch]},
    )


def _adamw_step(count: int) -> Work:
    def inputs() -> list[np.ndarray]:
        values = _normal(count).astype(BFLOAT16)
        return [values, values[::-1].copy(), np.zeros_like(values), np.zeros_like(values)]

    def in_torch(torch: Any, *tensors: Any) -> None:
        """Its fused kernel, which rounds to nearest and so does less."""
        from torch.optim.adamw import adamw

        steps = [torch.ones((), device=tensors[0].device)]
        options = {"beta1": 0.9, "beta2": 0.999, "lr": 1e-3, "weight_decay": 0.01, "eps": 1e-8}
        adamw(*([tensor] for tensor in tensors), [], steps, fused=True, amsgrad=False, maximize=False, **options)

    def ours(*arrays: Any) -> None:
        rounding.adamw_step(*([array] for array in arrays), step=2, lr=1e-3, rng=KEY)

    return Work(
        "rounding", "adamw_step, bfloat16 (PyTorch: to nearest)", 14 * count, inputs, ours, {"PyTorch": [in_torch]}
    )


def _laws(count: int) -> Iterator[Work]:
    yield Work(
        "random",
        "normal",
        4 * count,
        lambda: [np.zeros(1, np.float32)],
        lambda _: random.normal(size=count, **FAST),
        _peers(
            lambda xp, _: _generator(xp).standard_normal(count, np.float32),
            lambda torch, like: torch.randn(count, device=like.device),
            lambda cupy, _: cupy.random.standard_normal(count, np.float32),
        ),
    )
    yield Work(
        "random",
        "gamma, shapes in (0.1, 5)",
        8 * (count // 4),
        lambda: [0.1 + 4.9 * _uniform(count // 4)],
        lambda shapes: random.gamma(shapes, **FAST),
        _peers(
            lambda xp, shapes: _generator(xp).standard_gamma(shapes, dtype=np.float32),
            lambda torch, shapes: torch_private.standard_gamma(shapes),
        ),
    )


def _sample_logits(rows: int, length: int, item_bytes: int) -> Work:
    def in_numpy(xp: Any, logits: Any) -> Any:
        tokens = xp.argpartition(logits, length - TOP_K, axis=1)[:, -TOP_K:]
        tokens = xp.take_along_axis(tokens, xp.take_along_axis(-logits, tokens, 1).argsort(1), 1)
        ordered = xp.take_along_axis(logits, tokens, 1)
        weights = xp.exp(ordered - ordered[:, :1])
        weights *= weights.cumsum(1) - weights < TOP_P * weights.sum(1, keepdims=True)
        winners = (weights / _generator(xp).standard_exponential(weights.shape)).argmax(1)
        return xp.take_along_axis(tokens, winners[:, None], 1)

    def in_torch(torch: Any, logits: Any) -> Any:
        ordered, tokens = logits.topk(TOP_K)
        weights = ordered.softmax(1)
        weights *= weights.cumsum(1) - weights < TOP_P
        return tokens.gather(1, (weights / torch.empty_like(weights).exponential_()).argmax(1, keepdim=True))

    return Work(
        "random",
        f"sample_logits, {rows} x {length:,}, top-k and top-p",
        item_bytes * rows * length,
        lambda: [3 * _normal(rows, length)],
        lambda logits: random.sample_logits(logits, top_k=TOP_K, top_p=TOP_P, **FAST),
        _peers(in_numpy, in_torch),
    )


def _histogram(count: int) -> Work:
    return Work(
        "calibration",
        "histogram, 8,001 bins",
        4 * count,
        lambda: [_normal(count)],
        lambda x: calibration.histogram(x, 8001, (-6.0, 6.0)),
        _peers(lambda xp, x: xp.histogram(x, 8001, (-6.0, 6.0)), lambda torch, x: torch.histc(x, 8001, -6.0, 6.0)),
    )


def _discretize_gradients(count: int) -> Work:
    def in_numpy(xp: Any, g: Any, h: Any) -> Any:
        noise = _generator(xp).random((2, count), np.float32)
        codes = h * (4 / h.max()) + noise[0], g * (2 / abs(g).max()) + xp.copysign(noise[1], g)
        return xp.stack([own.astype(np.int8) for own in codes], 1)

    def in_torch(torch: Any, g: Any, h: Any) -> Any:
        codes = h * (4 / h.max()) + torch.rand_like(h), g * (2 / g.abs().max()) + torch.rand_like(g).copysign_(g)
        return torch.stack([own.to(torch.int8) for own in codes], 1)

    return Work(
        "boosting",
        "discretize_gradients",
        18 * count,
        lambda: [_normal(count), _uniform(count)],
        lambda g, h: boosting.discretize_gradients(g, h, **FAST),
        _peers(in_numpy, in_torch),
    )


def _xavier(count: int) -> Work:
    def in_numpy(xp: Any, weight: Any) -> None:
        _generator(xp).random(dtype=np.float32, out=weight)
        weight -= 0.5
        weight *= 2 * (6 / sum(weight.shape)) ** 0.5

    return Work(
        "init",
        "Xavier",
        4 * count,
        lambda: [np.zeros((count // 1024, 1024), np.float32)],
        lambda weight: init.Xavier("uniform")("weight", weight, rng=KEY),
        _peers(in_numpy, lambda torch, weight: torch.nn.init.xavier_uniform_(weight)),
    )


def works(count: int) -> list[Work]:
    """The large works, on about `count` values, and then the small ones."""
    length = min(VOCABULARY, count)
    rows = max(2, min(256, count // length))
    return [
        _stochastic_round("stochastic_round to bfloat16", count, 6),
        _quantize_blocks(count),
        _adamw_step(count // 2),
        *_laws(count),
        _sample_logits(rows, length, 4),
        _histogram(count),
        _discretize_gradients(count // 4),
        _xavier(count),
        _stochastic_round("stochastic_round, 4,096 values", 4096, 0),
        _sample_logits(1, length, 0),
    ]
