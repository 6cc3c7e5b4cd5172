"""Other libraries' ways to do each row, in their best form. Each takes the item count and tensors."""

import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import jax_peers
from .jax_peers import Peers
from .machine import Cpu


class TimedElsewhere(float):
    """Returned by a peer that runs in another process: its own time in ms."""


def compiled(peers: Peers) -> Peers:
    """Each, and its form under `torch.compile`. A peer that is one library kernel has nothing to gain from it."""
    return peers | {f"{name} compiled": _compiled_when_called(peer) for name, peer in peers.items()}


def _compiled_when_called(peer: Callable[..., Any]) -> Callable[..., Any]:
    # Importing the compiler takes seconds, which a run without these peers is spared.
    made = functools.cache(lambda: torch.compile(peer, dynamic=False))
    return lambda *arguments: made()(*arguments)


def pytorch(function: Callable[..., Any], gpu: bool) -> Peers:
    return compiled({"PyTorch": lambda _, *tensors: function(*tensors)})


def round_to_bfloat16(gpu: bool) -> Peers:
    def add_noise(x: Any) -> Any:
        noisy = x.view(torch.int32) + torch.randint(2**16, x.shape, dtype=torch.int32, device=x.device)
        return (noisy & -(2**16)).view(torch.float32).to(torch.bfloat16)

    def torchao(_: int, x: Any) -> Any:
        from torchao.optim.quant_utils import _fp32_to_bf16_sr

        return _fp32_to_bf16_sr(x)

    return pytorch(add_noise, gpu) | ({} if gpu else {"torchao": torchao}) | jax_peers.round_to_bfloat16()


def round_to_int8(gpu: bool) -> Peers:
    return (
        pytorch(lambda x: (x + torch.rand_like(x)).floor_().clamp_(-128, 127).to(torch.int8), gpu)
        | jax_peers.round_to_int8()
    )


def stochastic_add(gpu: bool, dtype: str) -> Peers:
    wide, words, dropped = (torch.float64, torch.int64, 29) if dtype == "float32" else (torch.float32, torch.int32, 16)

    def add(x: Any, update: Any) -> Any:
        exact = x.to(wide).add_(update, alpha=-0.01).view(words)
        return ((exact + torch.randint_like(exact, 2**dropped)) & -(2**dropped)).view(wide).to(x.dtype)

    return pytorch(add, gpu) | jax_peers.stochastic_add(dtype)


def _mxfp8(x: Any) -> tuple[Any, Any]:
    blocks = x.reshape(-1, 32).float()
    scales = ((blocks.abs().amax(1, keepdim=True).view(torch.int32) >> 23) - 8).clamp_(min=1)
    codes = (blocks / (scales << 23).view(torch.float32)).clamp_(-448, 448).to(torch.float8_e4m3fn)
    return codes, scales.to(torch.uint8)


def to_mxfp8(gpu: bool) -> Peers:
    return pytorch(_mxfp8, gpu) | jax_peers.to_mxfp8()


def to_mxfp8_along_axis_0(gpu: bool) -> Peers:
    return pytorch(lambda x: _mxfp8(x.view(-1, 1024).T), gpu)


def fake_mxfp8(gpu: bool) -> Peers:
    def round_trip(x: Any) -> Any:
        codes, scales = _mxfp8(x)
        return (codes.float() * (scales.int() << 23).view(torch.float32)).to(x.dtype)

    return pytorch(round_trip, gpu)


def to_fp8(gpu: bool) -> Peers:
    def quantize(x: Any) -> Any:
        blocks = x.view(-1, 128).float()
        scales = blocks.abs().amax(1, keepdim=True) / 448
        return (blocks / scales).clamp_(-448, 448).to(torch.float8_e4m3fn), scales

    return pytorch(quantize, gpu)


def to_fp4(format: str) -> Peers:
    def quantize(_: int, x: Any) -> Any:
        from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

        if format == "mxfp4":
            # Inductor cannot write the scales' dtype on a CPU.
            return mx_tensor.to_mx(x.view(-1, 32), torch.float4_e2m1fn_x2, 32)[1]
        return nvfp4_tensor.nvfp4_quantize(x.view(-1, 32), 16, nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max()))

    return compiled({"torchao": quantize})


def histogram(bins: int, low: float, high: float) -> Peers:
    """Of magnitudes, if `low` is 0."""
    peers: Peers = {"PyTorch": lambda _, x: torch.histc(x if low else x.abs(), bins, low, high)}
    return peers | jax_peers.histogram(bins, low, high)


def histogram_bits(_: int, rows: Any) -> Any:
    return torch.where(rows < 64, 8, torch.where(rows < 16384, 16, 32)).to(torch.uint8)


def extremes() -> Peers:
    """Of each index of axis 1. Unlike ours, these do not pass over values that are not finite."""
    return compiled({"PyTorch": lambda _, x: (x.amin((0, 2)), x.amax((0, 2)))})


def scatter_add(binned: Any, packed: Any) -> Any:
    both = (packed[:, 1].long() << 32) + packed[:, 0]
    sums = torch.zeros(255, 32, dtype=torch.int64, device=binned.device)
    return sums.scatter_add_(0, binned.long(), both[:, None].expand(-1, 32))


def sample_logits(top_k: int | None, top_p: float, temperature: float = 1.0) -> Peers:
    def draw(ordered: Any, tokens: Any) -> Any:
        weights = (ordered[:, :top_k] if temperature == 1 else ordered[:, :top_k] / temperature).softmax(
            1, torch.float32
        )
        weights *= weights.cumsum(1) - weights < top_p
        return tokens.gather(1, (weights / torch.empty_like(weights).exponential_()).argmax(1, keepdim=True))

    peers: Peers = {"PyTorch sort": lambda _, x: draw(*x.sort(1, descending=True))}
    best_form = peers
    if top_k:
        best_form = {"PyTorch topk": lambda _, x: draw(*x.topk(top_k))}
    return compiled(best_form) | peers | jax_peers.sample_logits(top_k, top_p, temperature)


def sample_unfiltered() -> Peers:
    def race(_: int, x: Any) -> Any:
        weights = x.softmax(1, torch.float32)
        return (weights / torch.empty_like(weights).exponential_()).argmax(1)

    in_jax = jax_peers.jitted(lambda jax, key, _, x: jax.random.categorical(key, x.astype("float32")))
    return compiled({"PyTorch race": race}) | in_jax


def served(top_k: int, top_p: float, top_n: int, penalties: dict[str, float]) -> Peers:
    repetition, frequency, presence = penalties.values()

    def sample(_: int, logits: Any, bias: Any, bitmask: Any, counts: Any, prompt: Any) -> Any:
        allowed = bitmask[:, :, None] >> torch.arange(32, dtype=torch.int32, device=logits.device) & 1
        x = (logits + bias).masked_fill(allowed.flatten(1) == 0, -torch.inf)
        x = torch.where(prompt | (counts > 0), torch.where(x > 0, x / repetition, x * repetition), x)
        ordered, listed = (x - frequency * counts - presence * (counts > 0)).topk(top_k)
        weights = ordered.softmax(1)
        weights = weights * (weights.cumsum(1) - weights < top_p)
        places = (weights / torch.empty_like(weights).exponential_()).argmax(1, keepdim=True)
        tokens, raw = listed.gather(1, places), logits.log_softmax(1)
        kept = (weights.gather(1, places) / weights.sum(1, keepdim=True)).log()
        return tokens, raw.gather(1, tokens), kept, *raw.topk(top_n)

    return compiled({"PyTorch": sample})


def verify_draft() -> Peers:
    def verify(_: int, target: Any, draft: Any, drafted: Any) -> Any:
        p, q, rows = target.softmax(2), draft.softmax(2), torch.arange(len(target), device=target.device)
        ratios = (p[:, :-1].gather(2, drafted[..., None]) / q.gather(2, drafted[..., None]))[..., 0]
        accepted = (torch.rand_like(ratios) < ratios).cumprod(1).sum(1)
        was_refused = accepted < q.shape[1]
        weights = (p[rows, accepted] - q[rows, accepted * was_refused] * was_refused[:, None]).clamp(min=0)
        return (weights / torch.empty_like(weights).exponential_()).argmax(1), accepted

    return compiled({"PyTorch": verify})


def gamma_gradient() -> Peers:
    """They are handed the draws, which gpukern makes again."""
    peers: Peers = {"PyTorch": lambda _, shape, draws: torch._standard_gamma_grad(shape, draws)}
    return peers | jax_peers.jitted(lambda jax, _, __, shape, draws: jax.lax.random_gamma_grad(shape, draws))


@functools.cache
def _generator(machine: Cpu) -> Any:
    """NumPy's or CuPy's. It is made late, so that if it cannot be, only its own peers are lost."""
    return machine.xp.random.default_rng(0)


# Which of the generator's methods CuPy's Generator has, and which its RandomState lacks.
_IN_CUPYS_GENERATOR = {"beta", "binomial", "chisquare", "dirichlet", "exponential", "f", "gamma", "geometric"}
_IN_CUPYS_GENERATOR |= {"hypergeometric", "integers", "logseries", "poisson", "power", "random", "uniform"}
_IN_CUPYS_GENERATOR |= {"standard_exponential", "standard_gamma", "standard_normal"}
_NOT_IN_CUPYS_RANDOM_STATE = {"integers", "random", "permuted", "multinomial", "multivariate_hypergeometric"}


def generators(machine: Cpu, method: str, draw: Callable[[Any, int], Any]) -> Peers:
    """draw(rng, n) calls `method`, on NumPy's Generator or on whichever of CuPy's two has it."""
    if machine.name == "cpu":
        return {"NumPy": lambda n: draw(_generator(machine), n)}
    legacy = functools.cache(lambda: machine.xp.random.RandomState(0))
    peers: Peers = {"CuPy": lambda n: draw(_generator(machine), n)} if method in _IN_CUPYS_GENERATOR else {}
    return peers if method in _NOT_IN_CUPYS_RANDOM_STATE else peers | {"CuPy RandomState": lambda n: draw(legacy(), n)}


def poisson(machine: Cpu) -> Peers:
    name = "NumPy" if machine.name == "cpu" else "CuPy"
    peers: Peers = {
        "PyTorch": lambda _, lam: torch.poisson(lam),
        name: lambda _, lam: _generator(machine).poisson(machine.array(lam)),
    }
    return peers | jax_peers.jitted(lambda jax, key, _, lam: jax.random.poisson(key, lam))


def binomial(machine: Cpu, n: int) -> Peers:
    name = "NumPy" if machine.name == "cpu" else "CuPy"
    peers: Peers = {
        "PyTorch": lambda _, p: torch.binomial(p.new_full((), n).expand_as(p), p),
        name: lambda _, p: _generator(machine).binomial(n, machine.array(p)),
    }
    return peers | jax_peers.jitted(lambda jax, key, _, p: jax.random.binomial(key, n, p))


def multinomial_counts(machine: Cpu, n: int) -> Peers:
    generator = np.random.default_rng(0)
    on_cpu: Peers = {"NumPy": lambda _, p: generator.multinomial(n, p.numpy())} if machine.name == "cpu" else {}
    return on_cpu | jax_peers.jitted(lambda jax, key, _, p: jax.random.multinomial(key, n, p))


def prepared_draws(machine: Cpu) -> Peers:
    sums = torch.rand(10**6, device=machine.device).cumsum(0)
    sums = sums / sums[-1]
    search: Peers = {"PyTorch searchsorted": lambda n: torch.searchsorted(sums, torch.rand(n, device=machine.device))}
    return compiled(search) | jax_peers.prepared_draws(sums)


def plain_law(machine: Cpu, law: str) -> Peers:
    eager = {"uniform": torch.rand, "normal": torch.randn}[law]
    peers = compiled({"PyTorch": lambda n: eager(n, device=machine.device)}) | jax_peers.plain_law(law)
    if machine.name == "cpu":
        draw = getattr(np.random.default_rng(0), {"uniform": "random", "normal": "standard_normal"}[law])
        return peers | {"NumPy": lambda n: draw(n, np.float32)}
    draw = getattr(machine.xp.random, {"uniform": "random_sample", "normal": "standard_normal"}[law])
    return peers | {"CuPy": lambda n: draw(n, np.float32)}


def integers(machine: Cpu, itemsize: int) -> Peers:
    high, dtype = (2**31 - 1, torch.int32) if itemsize == 4 else (1000, torch.int64)
    peers = compiled({"PyTorch": lambda n: torch.randint(high, (n,), dtype=dtype, device=machine.device)})
    return peers | (jax_peers.plain_law("bits") if itemsize == 4 else jax_peers.integers())


def bilinear(weight: Any) -> Any:
    profile = 1 - (torch.arange(4, device=weight.device) - 1.5).abs() / 2
    return weight.copy_(torch.outer(profile, profile))


def gamma(machine: Cpu) -> Peers:
    peers: Peers = {"PyTorch": lambda _, shape: torch._standard_gamma(shape)}
    peers |= jax_peers.shaped_law("gamma")
    if machine.name == "cpu":
        return peers | {"NumPy": lambda _, shape: _generator(machine).standard_gamma(shape.numpy(), dtype=np.float32)}
    peers["CuPy"] = lambda _, shape: _generator(machine).standard_gamma(machine.array(shape), dtype=np.float32)
    return peers


def dirichlet(machine: Cpu) -> Peers:
    def normalized_gammas(_: int, alpha: Any) -> Any:
        draws = torch._standard_gamma(alpha)
        return draws.div_(draws.sum(-1, keepdim=True))

    peers: Peers = {"PyTorch": lambda _, alpha: torch._sample_dirichlet(alpha)}
    return peers | compiled({"PyTorch gammas": normalized_gammas}) | jax_peers.shaped_law("dirichlet")


def multinomial(machine: Cpu, draws: int, replacement: bool) -> Peers:
    def race(_: int, w: Any) -> Any:
        ratios = w / torch.empty_like(w).exponential_()
        return ratios.argmax(1) if draws == 1 else ratios.topk(draws).indices

    def search(_: int, w: Any) -> Any:
        sums = w.cumsum(1)
        return torch.searchsorted(sums, torch.rand(len(w), draws, device=w.device).mul_(sums[:, -1:]))

    peers: Peers = {"PyTorch": lambda _, w: torch.multinomial(w, draws, replacement)}
    peers |= compiled({"PyTorch searchsorted": search} if replacement else {"PyTorch race": race})
    return peers | jax_peers.multinomial(draws, replacement)


def discretize(gpu: bool) -> Peers:
    def codes(g: Any, h: Any) -> Any:
        g, h = g * (2 / g.abs().max()), h * (4 / h.max())
        rounded = (h + torch.rand_like(h), g + torch.rand_like(g).copysign(g))
        return torch.stack([values.to(torch.int8) for values in rounded], 1)

    return pytorch(codes, gpu) | jax_peers.discretize()


def mxnet_entropy(_: int, counts: Any, edges: Any) -> TimedElsewhere:
    """MXNet 1.9.1 needs NumPy 1.23, so MXNET_PYTHON names the interpreter of an environment of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "histograms.npz"
        np.savez(path, counts=counts.numpy(), edges=edges.numpy())
        command = [os.environ["MXNET_PYTHON"], str(Path(__file__).with_name("time_mxnet.py")), str(path)]
        return TimedElsewhere(subprocess.check_output(command, text=True))
