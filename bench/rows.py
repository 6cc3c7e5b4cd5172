"""What is measured: each operation, its work, its peers and its targets."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gpukern as gk

from . import peers
from .machine import Cpu

DATA = Path(__file__).parent.parent / "tests/data"
KEY = gk.Key(1)
Function = Callable[..., Any]
# For each backend. "copy" is a share of the copy bandwidth, "ms" a time, and any other key a speed-up over that peer.
Targets = dict[str, dict[str, float]]
_FUSED = {"copy": 0.85, "PyTorch": 3, "PyTorch compiled": 1}


@dataclasses.dataclass
class Row:
    """`inputs(n)` makes tensors for `n` items. `ours(n, check, *arrays)` and each `peer(n, *tensors)` get them."""

    name: str
    n: int
    inputs: Callable[[int], tuple[Any, ...]]
    ours: Function
    peers: dict[str, Function]
    # The fewest bytes that an item must move, where bandwidth is the bound.
    item_bytes: float = 0
    targets: Targets = dataclasses.field(default_factory=dict)
    # Whether the result must have the reference's bits.
    exact: bool = True


def _power(n: int) -> str:
    return f"2^{n.bit_length() - 1}"


def _against(peer: str, cuda: float, native: float, numpy: float) -> Targets:
    return {"cuda": {peer: cuda}, "native": {peer: native}, "numpy": {peer: numpy}}


def _nothing(_: int) -> tuple[Any, ...]:
    return ()


def _elementwise(machine: Cpu) -> Iterator[Row]:
    gpu, device = machine.name == "cuda", machine.device
    n = 2**28 if gpu else 2**24

    yield Row(
        f"stochastic_round to bfloat16, {_power(n)}",
        n,
        lambda n: (torch.randn(n, device=device),),
        lambda _, check, x: gk.rounding.stochastic_round(x, "bfloat16", rng=KEY, check=check),
        peers.round_to_bfloat16(gpu),
        6,
        {"cuda": _FUSED, "native": {"torchao": 10}, "numpy": {"torchao": 1}},
    )
    for dtype in ("float8_e4m3fn", "int8"):
        yield Row(
            f"stochastic_round to {dtype}, {_power(n)}",
            n,
            lambda n: (torch.randn(n, device=device),),
            functools.partial(
                lambda dtype, _, check, x: gk.rounding.stochastic_round(x, dtype, rng=KEY, check=check), dtype
            ),
            peers.round_to_int8(gpu) if dtype == "int8" else {},
            5,
            {"cuda": {"copy": 0.85}},
        )
    for law, native in (("uniform", 2), ("normal", 3)):
        targets = _against("fastest", 1, native, 1 / 6)
        draw = functools.partial(lambda law, n, check: getattr(gk.random, law)(size=n, rng=KEY, check=check), law)
        yield Row(f"{law}, {_power(n)}", n, _nothing, draw, peers.plain_law(machine, law), 4, targets)
    yield Row(f"bits, {_power(n)}", n, _nothing, lambda n, _: gk.random.bits(n, rng=KEY), peers.integers(machine, 4), 4)
    yield Row(
        f"integers, {_power(n // 2)}",
        n // 2,
        _nothing,
        lambda n, check: gk.random.integers(0, 1000, n, rng=KEY, check=check),
        peers.integers(machine, 8),
        8,
    )
    yield Row(
        f"philox4x32, {_power(n // 4)} counters",
        n // 4,
        lambda n: (torch.randint(2**31 - 1, (n + 1, 4), dtype=torch.int32, device=device),),
        lambda _, __, words: gk.random.philox4x32(words.view("uint32")[1:], words.view("uint32")[0, :2]),
        {},
        32,
    )
    for initializer, peer in (
        (gk.init.Xavier("uniform"), torch.nn.init.xavier_uniform_),
        (gk.init.MSRAPrelu(), torch.nn.init.kaiming_normal_),
        (gk.init.TruncatedNormal(1.0), torch.nn.init.trunc_normal_),
        (gk.init.Constant(0.5), functools.partial(torch.nn.init.constant_, val=0.5)),
        (gk.init.Bilinear(), peers.bilinear),
    ):
        yield Row(
            f"{type(initializer).__name__}, {_power(n)}",
            n,
            lambda n: (torch.empty(n // 1024, 64, 4, 4, device=device),),
            functools.partial(lambda fill, _, __, w: fill("weight", w, rng=KEY), initializer),
            {"PyTorch": functools.partial(lambda fill, _, w: fill(w), peer)},
            4,
            {"cuda": {"fastest": 1}},
        )
    yield Row(
        "Orthogonal, 1,024 x 1,024",
        2**20,
        lambda n: (torch.empty(n // 1024, 1024, device=device),),
        lambda _, __, w: gk.init.Orthogonal()("weight", w, rng=KEY),
        {"PyTorch (float32)": lambda _, w: torch.nn.init.orthogonal_(w)},
        exact=False,
    )


def _quantization(machine: Cpu) -> Iterator[Row]:
    gpu, device, rounding = machine.name == "cuda", machine.device, gk.rounding
    n = 2**28 if gpu else 2**24
    fused = {"cuda": _FUSED}

    def normals(dtype: Any, count: int, n: int) -> tuple[Any, ...]:
        return tuple(torch.randn(n, device=device, dtype=dtype) for _ in range(count))

    def blocks(format: str, stochastic: bool, _: int, check: bool, x: Any) -> Any:
        return rounding.quantize_blocks(x, format, stochastic=stochastic, rng=KEY, check=check).codes

    for dtype, size in (("float32", 4), ("bfloat16", 2)):
        yield Row(
            f"stochastic_add, {_power(n)} {dtype}",
            n,
            functools.partial(normals, getattr(torch, dtype), 2),
            lambda _, check, x, update: rounding.stochastic_add(x, update, -0.01, rng=KEY, check=check),
            peers.stochastic_add(gpu, dtype),
            3 * size,
            fused,
        )
    yield Row(
        f"quantize to int8, {_power(n)}",
        n,
        functools.partial(normals, torch.float32, 1),
        lambda _, check, x: rounding.quantize(x, 0.03, check=check),
        peers.pytorch(lambda x: (x / 0.03).round_().clamp_(-128, 127).to(torch.int8), gpu),
        5,
        fused,
    )
    yield Row(
        f"dequantize from int8, {_power(n)}",
        n,
        lambda n: (torch.randint(127, (n,), dtype=torch.int8, device=device),),
        lambda _, check, codes: rounding.dequantize(codes, 0.03, check=check),
        peers.pytorch(lambda codes: codes * 0.03, gpu),
        5,
    )
    for format, item_bytes in (("mxfp8", 3 + 1 / 32), ("mxfp4", 2.5 + 1 / 32), ("nvfp4", 4.5 + 1 / 16)):
        for stochastic in (False, True):
            yield Row(
                f"quantize_blocks to {format}{', stochastic' * stochastic}, {_power(n)} bfloat16",
                n,
                functools.partial(normals, torch.bfloat16, 1),
                functools.partial(blocks, format, stochastic),
                peers.to_mxfp8(gpu) if (format, stochastic) == ("mxfp8", False) else {},
                item_bytes,
                {"cuda": {"copy": 0.7}},
            )
    yield Row(
        f"dequantize_blocks from mxfp4, {_power(n)}",
        n,
        lambda n: tuple(torch.randint(250, (n // k,), dtype=torch.uint8, device=device) for k in (2, 32)),
        lambda n, _, codes, scales: rounding.dequantize_blocks(
            rounding.Blocks(codes, scales, None, "mxfp4", (n,)), "bfloat16"
        ),
        {},
        2.5 + 1 / 32,
    )


def _logits(machine: Cpu) -> Iterator[Row]:
    gpu = machine.name == "cuda"

    def row(rows: int, top_k: int | None, targets: Targets) -> Row:
        return Row(
            f"sample_logits, {rows} x 128,256, {f'top_k {top_k} and ' if top_k else ''}top_p 0.9",
            rows,
            lambda n: (3 * torch.randn(n, 128_256, device=machine.device),),
            lambda _, check, x: gk.random.sample_logits(x, top_k=top_k, top_p=0.9, rng=KEY, check=check),
            peers.sample_logits(top_k, 0.9),
            4 * 128_256,
            targets,
        )

    # FlashInfer's published times, on a B200.
    for rows, ms in ((1, 0.057), (32, 0.068), (256, 0.122)) if gpu else ((32, 0),):
        yield row(rows, 50, {"cuda": {"PyTorch sort": 5, "ms": ms}})
    yield row(32, None, {})


def _shaped(machine: Cpu) -> Iterator[Row]:
    gpu = machine.name == "cuda"
    n = 2**26 if gpu else 2**22

    def shapes(length: int, n: int) -> tuple[Any, ...]:
        return (torch.rand(n, length, device=machine.device).mul_(4.9).add_(0.1).squeeze(1),)

    yield Row(
        f"gamma, {_power(n)} shapes in (0.1, 5)",
        n,
        functools.partial(shapes, 1),
        lambda _, check, shape: gk.random.gamma(shape, rng=KEY, check=check),
        peers.gamma(machine),
        8,
        _against("fastest", 2, 2, 1 / 6),
    )
    yield Row(
        f"beta, {_power(n)} shapes in (0.1, 5)",
        n,
        functools.partial(shapes, 1),
        lambda _, check, shape: gk.random.beta(shape, 2.0, rng=KEY, check=check),
        {"PyTorch": lambda _, shape: torch.distributions.Beta(shape, 2.0, validate_args=False).sample()},
        8,
    )
    for length in (4, 64, 4096) if gpu else (64,):
        yield Row(
            f"dirichlet, {n // length:,} x {length:,}",
            n // length,
            functools.partial(shapes, length),
            lambda _, check, alpha: gk.random.dirichlet(alpha, rng=KEY, check=check),
            peers.dirichlet(machine),
            8 * length,
            _against("fastest", 2, 3, 1 / 6),
        )


def _multinomial(machine: Cpu) -> Iterator[Row]:
    def row(rows: int, length: int, draws: int, replacement: bool, targets: Targets) -> Row:
        kind = "1 draw" if draws == 1 else f"{draws:,} with{'' if replacement else 'out'} replacement"
        return Row(
            f"multinomial, {rows:,} x {length:,}, {kind}",
            rows,
            lambda n: (torch.softmax(3 * torch.randn(n, length, device=machine.device), 1),),
            lambda _, check, w: gk.random.multinomial(w, draws, replacement, rng=KEY, check=check),
            peers.multinomial(machine, draws, replacement),
            4 * length + 8 * draws,
            targets,
        )

    prepared = functools.cache(lambda _: gk.random.Categorical(gk.random.uniform(size=10**6, rng=0)))
    yield Row(
        "Categorical.sample, 10^7 draws from 10^6",
        10**7,
        _nothing,
        lambda n, _: prepared(gk.backend()).sample(n, rng=KEY),
        peers.prepared_draws(machine),
        8,
    )
    if machine.name == "cpu":
        yield row(256, 50_257, 2, True, _against("fastest", 2, 2, 1 / 6))
        yield row(256, 50_257, 64, False, _against("fastest", 2, 5, 1 / 3))
        return
    for rows, length in ((1, 128_256), (32, 128_256), (256, 128_256), (10**6, 16)):
        yield row(rows, length, 1, False, {"cuda": {"PyTorch": 3}})
    yield row(256, 128_256, 64, False, {"cuda": {"fastest": 2}})
    yield Row(
        "multinomial, 1 x 1,000,000, 10^7 with replacement",
        10**7,
        lambda _: (torch.softmax(3 * torch.randn(1, 10**6, device=machine.device), 1),),
        lambda n, check, w: gk.random.multinomial(w, n, True, rng=KEY, check=check),
        peers.multinomial(machine, 10**7, True),
        8.4,
        {"cuda": {"fastest": 2}},
    )


def _update(kept: dict[Any, Any], n: int, check: bool, x: Any) -> Any:
    """A running histogram, as in a calibration loop. The small share that is verified gets a fresh one."""
    if n < 2**23:
        return gk.calibration.Histogram().update(x).counts
    return kept.setdefault(n, gk.calibration.Histogram()).update(x, check=check)


def _calibration(machine: Cpu) -> Iterator[Row]:
    gpu, device = machine.name == "cuda", machine.device
    n = 2**28 if gpu else 2**24
    for name, floor in (("normal", -np.inf), ("ReLU", 0.0)):
        yield Row(
            f"histogram, {_power(n)} {name} values, 8,001 bins",
            n,
            functools.partial(lambda floor, n: (torch.randn(n, device=device).clamp_(min=floor),), floor),
            lambda _, __, x: gk.calibration.histogram(x, 8001, (-6.0, 6.0)),
            {"PyTorch": lambda _, x: torch.histc(x, 8001, -6.0, 6.0)},
            4,
            {"cuda": {"copy": 0.7, "PyTorch": 2}, "native": {"PyTorch": 4}, "numpy": {"PyTorch": 1 / 2}},
        )

        yield Row(
            f"Histogram.update, {_power(n)} {name} values",
            n,
            functools.partial(lambda floor, n: (torch.randn(n, device=device).clamp_(min=floor),), floor),
            functools.partial(_update, {}),
            {"PyTorch": lambda _, x: torch.histc(x.abs(), 4096, 0.0, 8.0)},
            4,
            {"cuda": {"copy": 0.7, "PyTorch": 2}},
        )

    def histograms(n: int) -> tuple[Any, ...]:
        counts = np.load(DATA / "mxnet_entropy.npz")["counts"].astype(np.int64)
        edges = torch.linspace(-1, 1, 8002, dtype=torch.float64, device=device)
        return torch.tensor(counts[np.arange(n) % len(counts)], device=device), edges

    on_cpu: Targets = {"native": {"MXNet": 100}, "numpy": {"MXNet": 10}}
    for count, ms in ((1, 0.1), (1000, 15.0)) if gpu else ((10, 0),):
        yield Row(
            f"entropy_threshold, {count:,} x 8,001 bins",
            count,
            histograms,
            lambda _, check, counts, edges: gk.calibration.entropy_threshold(counts, edges, check=check),
            {} if gpu else {"MXNet": peers.mxnet_entropy},
            targets={"cuda": {"ms": ms}} | on_cpu,
        )
    channels = 1024 if gpu else 32
    filled = functools.cache(lambda n: gk.calibration.Histogram(0).update(gk.random.normal(size=(n, 2**16), rng=0)))
    for method in ("percentile", "mse", "entropy"):
        search = functools.partial(lambda method, n, _: filled(n).threshold(method), method)
        yield Row(f"Histogram.threshold, {method}, {channels:,} channels", channels, _nothing, search, {})
    yield Row(
        "entropy_curve, 1 x 8,001 bins",
        1,
        histograms,
        lambda _, check, counts, edges: gk.calibration.entropy_curve(counts, edges, check=check),
        {},
    )


def _boosting(machine: Cpu) -> Iterator[Row]:
    gpu, device = machine.name == "cuda", machine.device
    n = 2**27 if gpu else 2**23

    def gradients(n: int) -> tuple[Any, ...]:
        return torch.randn(n, device=device), torch.rand(n, device=device)

    yield Row(
        f"discretize_gradients, {_power(n)} rows",
        n,
        gradients,
        lambda _, check, g, h: gk.boosting.discretize_gradients(g, h, rng=KEY, check=check).packed,
        peers.discretize(gpu),
        18,
        {"cuda": {"copy": 0.8}},
    )
    yield Row(
        f"feature_histograms, 10^{6 + gpu} x 32, 255 bins",
        10 ** (6 + gpu),
        lambda n: (
            torch.randint(255, (n, 32), dtype=torch.uint8, device=device),
            torch.randint(3, (n, 2), dtype=torch.int8, device=device),
        ),
        lambda _, check, binned, packed: gk.boosting.feature_histograms(
            binned, gk.boosting.DiscretizedGradients(packed, 1.0, 1.0, 4), 255, check=check
        ),
        peers.pytorch(peers.scatter_add, gpu),
        34,
        {"cuda": {"fastest": 5}},
    )
    yield Row(
        f"leaf_outputs, {_power(n)} rows, 255 leaves",
        n,
        lambda n: (*gradients(n), torch.randint(255, (n,), dtype=torch.int32, device=device)),
        lambda _, check, g, h, leaf: gk.boosting.leaf_outputs(g, h, leaf, 255, check=check),
        {"PyTorch (inexact sums)": lambda _, g, h, leaf: -torch.bincount(leaf, g, 255) / torch.bincount(leaf, h, 255)},
        12,
    )
    yield Row(
        f"histogram_bits, {_power(n)}",
        n,
        lambda n: (torch.randint(10**5, (n,), dtype=torch.int32, device=device),),
        lambda _, check, rows: gk.boosting.histogram_bits(rows, check=check),
        {"PyTorch": lambda _, rows: torch.where(rows < 64, 8, torch.where(rows < 16384, 16, 32))},
        5,
    )


def rows(machine: Cpu) -> list[Row]:
    return [
        row
        for family in (_elementwise, _quantization, _shaped, _multinomial, _logits, _calibration, _boosting)
        for row in family(machine)
    ]


def tiny_calls(xp: Any) -> dict[str, Callable[[], Any]]:
    """Calls whose cost is all on the host."""
    x, matrix = xp.ones(64, "float32"), xp.ones((4, 16), "float32")
    return {
        "stochastic_round": lambda: gk.rounding.stochastic_round(x, "bfloat16", rng=KEY, check=False),
        "stochastic_add": lambda: gk.rounding.stochastic_add(x, x, -0.1, rng=KEY, out=x, check=False),
        "sample_logits": lambda: gk.random.sample_logits(matrix, top_k=5, top_p=0.9, rng=KEY, check=False),
        "normal": lambda: gk.random.normal(size=64, rng=KEY, check=False),
        "gamma": lambda: gk.random.gamma(x, rng=KEY, check=False),
        "dirichlet": lambda: gk.random.dirichlet(matrix, rng=KEY, check=False),
        "multinomial": lambda: gk.random.multinomial(matrix, rng=KEY, check=False),
        "histogram": lambda: gk.calibration.histogram(x, 11, (0.0, 2.0)),
        "discretize_gradients": lambda: gk.boosting.discretize_gradients(x, x, rng=KEY, check=False),
    }
