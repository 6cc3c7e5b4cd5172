"""The methods of NumPy's Generator, in float64 or int64."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import gpukern as gk
from gpukern.random._generator.table import LAWS

from .. import peers
from ..machine import Cpu
from .row import Row, Targets, no_inputs, power

TARGETS: Targets = {"cuda": {"fastest": 1}, "numpy": {"NumPy": 1 / 8}}
# Of each vector or line.
LENGTH = 16
SHARES = np.arange(1, LENGTH + 1) / (LENGTH * (LENGTH + 1) / 2)
COVARIANCE = 0.5 ** abs(np.arange(LENGTH)[:, None] - np.arange(LENGTH))

Draw = Callable[[Any, int], Any]


def _law(method: str, rng: Any, n: int) -> Any:
    return getattr(rng, method)(*LAWS[method].example, size=n)


def _for(rng: Any, values: np.ndarray, xp: Any) -> Any:
    """Lists go wherever our generator draws. A peer gets its own arrays."""
    return values.tolist() if isinstance(rng, gk.random.Generator) else xp.asarray(values)


def _permuted(rng: Any, n: int) -> Any:
    xp = gk.array_module() if gk.backend() == "cuda" else np
    return rng.permuted(xp.zeros((n // LENGTH, LENGTH)) + xp.arange(LENGTH), axis=1)


def draws(xp: Any) -> dict[str, Draw]:
    """Each gives `n` values. A name starts with its method's."""
    given = partial(_for, xp=xp)
    return {
        "random": lambda rng, n: rng.random(n),
        "standard_normal": lambda rng, n: rng.standard_normal(n),
        "integers": lambda rng, n: rng.integers(0, 1000, n),
        **{method: partial(_law, method) for method in LAWS},
        "permutation": lambda rng, n: rng.permutation(n),
        f"permuted in lines of {LENGTH}": _permuted,
        "choice by p": lambda rng, n: rng.choice(LENGTH, n, p=given(rng, SHARES)),
        "choice of a quarter without replacement": lambda rng, n: rng.choice(4 * n, n, replace=False),
        "multivariate_normal": lambda rng, n: rng.multivariate_normal(
            given(rng, SHARES), given(rng, COVARIANCE), size=n // LENGTH
        ),
        "dirichlet": lambda rng, n: rng.dirichlet(given(rng, 32 * SHARES), n // LENGTH),
        "multinomial": lambda rng, n: rng.multinomial(1000, given(rng, SHARES), n // LENGTH),
        "multivariate_hypergeometric": lambda rng, n: rng.multivariate_hypergeometric([99] * LENGTH, 500, n // LENGTH),
    }


def generator(machine: Cpu) -> Iterator[Row]:
    n = 2**26 if machine.name == "cuda" else 2**22
    for name, draw in draws(machine.xp).items():
        others = peers.generators(machine, name.split()[0], draw)
        ours = partial(_seeded, draw)
        yield Row(
            f"Generator.{name}, {power(n)}", n, no_inputs, ours, others, 8, TARGETS if others else {}, tenfold=False
        )


def _seeded(draw: Draw, n: int, check: bool) -> Any:
    return draw(gk.random.default_rng(1), n)
