"""The laws with shapes, and draws of categories."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

import gpukern as gk

from .. import jax_peers, peers
from ..machine import Cpu
from .row import KEY, Row, Targets, against, no_inputs, power


def shaped(machine: Cpu) -> Iterator[Row]:
    gpu = machine.name == "cuda"
    n = 2**26 if gpu else 2**22

    def shapes(length: int, n: int) -> tuple[Any, ...]:
        return (torch.rand(n, length, device=machine.device).mul_(4.9).add_(0.1).squeeze(1),)

    yield Row(
        f"gamma, {power(n)} shapes in (0.1, 5)",
        n,
        functools.partial(shapes, 1),
        lambda _, check, shape: gk.random.gamma(shape, rng=KEY, check=check),
        peers.gamma(machine),
        8,
        against("fastest", 2, 2, 1 / 6),
    )
    yield Row(
        f"beta, {power(n)} shapes in (0.1, 5)",
        n,
        functools.partial(shapes, 1),
        lambda _, check, shape: gk.random.beta(shape, 2.0, rng=KEY, check=check),
        {"PyTorch": lambda _, shape: torch.distributions.Beta(shape, 2.0, validate_args=False).sample()}
        | jax_peers.shaped_law("beta", 2.0),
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
            against("fastest", 2, 3, 1 / 6),
        )


def multinomial(machine: Cpu) -> Iterator[Row]:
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
            itemwise=True,
        )

    prepared = functools.cache(lambda _: gk.random.Categorical(gk.random.uniform(size=10**6, rng=0)))
    yield Row(
        "Categorical.sample, 10^7 draws from 10^6",
        10**7,
        no_inputs,
        lambda n, _: prepared(gk.backend()).sample(n, rng=KEY),
        peers.prepared_draws(machine),
        8,
    )
    # Each side of every change of algorithm, up to a full permutation.
    for draws in (64, 65, 512, 513, 10**4, 10**6):
        yield row(1, 10**6, draws, False, {"cuda": {"fastest": 1}})
    if machine.name == "cpu":
        yield row(256, 50_257, 2, True, against("fastest", 2, 2, 1 / 6))
        yield row(256, 50_257, 64, False, against("fastest", 2, 5, 1 / 3))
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
