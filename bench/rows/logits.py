"""Draws from logits, under each filter and at each batch size, and log-probabilities."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import gpukern as gk

from .. import peers
from ..jax_peers import Peers
from ..machine import Cpu
from .row import DATA, KEY, Function, Row

LENGTH = 128_256
# The target on a GPU, by the count of rows.
TARGET_MS = {1: 0.035, 32: 0.045, 256: 0.1}
FILTERS: dict[str, dict[str, Any]] = {
    "no filter": {},
    "top_p 0.9": {"top_p": 0.9},
    "top_k 50 and top_p 0.9": {"top_k": 50, "top_p": 0.9},
}


def logits(machine: Cpu) -> Iterator[Row]:
    for dtype, name, rows in itertools.product((torch.float32, torch.bfloat16), FILTERS, TARGET_MS):
        row = _drawn(machine, rows, dtype, name, FILTERS[name])
        row.targets = {"cuda": {"ms": TARGET_MS[rows]}}
        yield row
    for rows in TARGET_MS:
        yield _drawn(machine, rows, torch.float32, "Gumbel", {"method": "gumbel"})
    yield from (_with_log_probs(machine, rows) for rows in TARGET_MS)
    yield _seeded(machine)
    yield from (_real(machine, temperature) for temperature in (0.3, 0.7, 1.0))
    yield from _scored(machine)


def _normal_logits(machine: Cpu, rows: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(rows, LENGTH, device=machine.device).mul_(3).to(dtype)


def _peers(options: dict[str, Any]) -> Peers:
    if "top_p" in options:
        return peers.sample_logits(options.get("top_k"), options["top_p"])
    return peers.sample_unfiltered()


def _drawn(machine: Cpu, rows: int, dtype: torch.dtype, name: str, options: dict[str, Any]) -> Row:
    return Row(
        f"sample_logits, {rows} x {LENGTH:,}{' bfloat16' if dtype == torch.bfloat16 else ''}, {name}",
        rows,
        lambda n: (_normal_logits(machine, n, dtype),),
        lambda _, check, x: gk.random.sample_logits(x, rng=KEY, check=check, **options),
        _peers(options),
        dtype.itemsize * LENGTH,
        itemwise=True,
    )


def _with_log_probs(machine: Cpu, rows: int) -> Row:
    return Row(
        f"sample_with_log_probs, {rows} x {LENGTH:,}, top_p 0.9",
        rows,
        lambda n: (_normal_logits(machine, n),),
        lambda _, check, x: gk.random.sample_with_log_probs(x, top_p=0.9, rng=KEY, check=check),
        {},
        4 * LENGTH,
        itemwise=True,
    )


def _seeded(machine: Cpu) -> Row:
    """As a server calls it: each request has its own seed, step and options."""

    def requests(n: int) -> tuple[Any, ...]:
        seeds, steps = (torch.randint(2**20, (n,), device=machine.device) for _ in range(2))
        temperature, top_p = (torch.rand(n, device=machine.device) * 0.3 + 0.65 for _ in range(2))
        return _normal_logits(machine, n, torch.bfloat16), seeds, steps, temperature, top_p

    def sample(_: int, check: bool, x: Any, seeds: Any, steps: Any, temperature: Any, top_p: Any) -> Any:
        options = {"temperature": temperature, "top_k": 50, "top_p": top_p}
        return gk.random.sample_logits(x, row_seeds=seeds, row_steps=steps, check=check, **options)

    name = f"sample_logits, 32 x {LENGTH:,} bfloat16, a seed and options for each row"
    return Row(name, 32, requests, sample, {}, 2 * LENGTH, itemwise=True)


def _real(machine: Cpu, temperature: float) -> Row:
    """A real row is mostly a distant tail, and the more so the colder it is."""

    def recorded(n: int) -> tuple[Any, ...]:
        rows = np.load(DATA / "distilgpt2_logits.npy")
        return (torch.tensor(rows[np.arange(n) % len(rows)], device=machine.device),)

    return Row(
        f"sample_logits, 32 x 50,257 real, top_p 0.9 at temperature {temperature}",
        32,
        recorded,
        lambda _, check, x: gk.random.sample_logits(x, temperature=temperature, top_p=0.9, rng=KEY, check=check),
        peers.sample_logits(None, 0.9, temperature),
        4 * 50_257,
        itemwise=True,
    )


def _scored(machine: Cpu) -> Iterator[Row]:
    rows = 4096 if machine.name == "cuda" else 64

    def inputs(n: int) -> tuple[Any, ...]:
        return _normal_logits(machine, n, torch.bfloat16), torch.randint(LENGTH, (n,), device=machine.device)

    def log_probs(_: int, check: bool, x: Any, tokens: Any) -> Any:
        return gk.random.log_probs(x, tokens, check=check)

    def entropy(_: int, check: bool, x: Any, tokens: Any) -> Any:
        return gk.random.entropy(x, check=check)

    def log_probs_by_pytorch(_: int, x: Any, tokens: Any) -> Any:
        return x.log_softmax(1, torch.float32).gather(1, tokens[:, None])

    def entropy_by_pytorch(_: int, x: Any, tokens: Any) -> Any:
        logs = x.log_softmax(1, torch.float32)
        return -(logs.exp() * logs).sum(1)

    common: dict[str, Any] = {"targets": {"cuda": {"copy": 0.8}}, "tenfold": False, "itemwise": True}
    for ours, peer in (log_probs, log_probs_by_pytorch), (entropy, entropy_by_pytorch):
        name, forms = f"{ours.__name__}, {rows:,} x {LENGTH:,} bfloat16", peers.compiled({"PyTorch": peer})
        yield Row(name, rows, inputs, ours, forms, 2 * LENGTH, **common)
        # The logits are read in each pass, and their gradient is written.
        forms = {form: _with_backward(function) for form, function in forms.items()}
        both = f"{name}, forward and backward", rows, inputs, _with_backward(ours), forms, 6 * LENGTH
        yield Row(*both, on_tensors=True, peer_memory=True, **common)


def _with_backward(score: Function) -> Function:
    """`score(*others, logits, tokens)`, which then returns the gradient of its sum in the logits."""

    def gradient(*arguments: Any) -> Any:
        *others, logits, tokens = arguments
        leaf = logits.detach().requires_grad_()
        return torch.autograd.grad(score(*others, leaf, tokens).sum(), leaf)[0]

    return gradient
