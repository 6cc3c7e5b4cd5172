"""Rounding, the plain laws and the initializers."""

import functools
from collections.abc import Iterator

import torch

import gpukern as gk

from .. import jax_peers, peers
from ..machine import Cpu
from .row import FUSED, KEY, Row, against, no_inputs, power


def elementwise(machine: Cpu) -> Iterator[Row]:
    gpu, device = machine.name == "cuda", machine.device
    n = 2**28 if gpu else 2**24

    yield Row(
        f"stochastic_round to bfloat16, {power(n)}",
        n,
        lambda n: (torch.randn(n, device=device),),
        lambda _, check, x: gk.rounding.stochastic_round(x, "bfloat16", rng=KEY, check=check),
        peers.round_to_bfloat16(gpu),
        6,
        {"cuda": FUSED, "native": {"torchao": 10, "fastest": 15}, "numpy": {"torchao": 1}},
    )
    for dtype in ("float8_e4m3fn", "int8"):
        yield Row(
            f"stochastic_round to {dtype}, {power(n)}",
            n,
            lambda n: (torch.randn(n, device=device),),
            functools.partial(
                lambda dtype, _, check, x: gk.rounding.stochastic_round(x, dtype, rng=KEY, check=check), dtype
            ),
            peers.round_to_int8(gpu) if dtype == "int8" else {},
            5,
            {"cuda": {"copy": 0.9}},
        )
    for law, native in (("uniform", 3), ("normal", 5)):
        targets = against("fastest", 1, native, 1 / 6)
        draw = functools.partial(lambda law, n, check: getattr(gk.random, law)(size=n, rng=KEY, check=check), law)
        yield Row(f"{law}, {power(n)}", n, no_inputs, draw, peers.plain_law(machine, law), 4, targets)
    yield Row(f"bits, {power(n)}", n, no_inputs, lambda n, _: gk.random.bits(n, rng=KEY), peers.integers(machine, 4), 4)
    yield Row(
        f"integers, {power(n // 2)}",
        n // 2,
        no_inputs,
        lambda n, check: gk.random.integers(0, 1000, n, rng=KEY, check=check),
        peers.integers(machine, 8),
        8,
    )
    yield Row(
        f"philox4x32, {power(n // 4)} counters",
        n // 4,
        lambda n: (torch.randint(2**31 - 1, (n + 1, 4), dtype=torch.int32, device=device),),
        lambda _, __, words: gk.random.philox4x32(words.view("uint32")[1:], words.view("uint32")[0, :2]),
        {},
        32,
    )
    for initializer, peer, in_jax in (
        (gk.init.Xavier("uniform"), torch.nn.init.xavier_uniform_, ("glorot_uniform", 1, 0)),
        (gk.init.MSRAPrelu(), torch.nn.init.kaiming_normal_, ("normal",)),
        (gk.init.TruncatedNormal(1.0), torch.nn.init.trunc_normal_, ("truncated_normal",)),
        (gk.init.Constant(0.5), functools.partial(torch.nn.init.constant_, val=0.5), ("constant", 0.5)),
        (gk.init.Bilinear(), peers.bilinear, ()),
    ):
        yield Row(
            f"{type(initializer).__name__}, {power(n)}",
            n,
            lambda n: (torch.empty(n // 1024, 64, 4, 4, device=device),),
            functools.partial(lambda fill, _, __, w: fill("weight", w, rng=KEY), initializer),
            peers.pytorch(peer, gpu) | (jax_peers.initializer(*in_jax) if in_jax else {}),
            4,
            {"cuda": {"fastest": 1}},
        )
    yield Row(
        "Orthogonal, 1,024 x 1,024",
        2**20,
        lambda n: (torch.empty(n // 1024, 1024, device=device),),
        lambda _, __, w: gk.init.Orthogonal()("weight", w, rng=KEY),
        {"PyTorch (float32)": lambda _, w: torch.nn.init.orthogonal_(w)} | jax_peers.initializer("orthogonal"),
        exact=False,
    )
