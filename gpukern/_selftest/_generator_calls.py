"""A call of each of the generator's methods. Those of the element-wise laws come from their table."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import random
from ..random._generator.table import LAWS
from ._example_calls import values

_SEED = np.random.SeedSequence([2**70, 3], spawn_key=(5,))


def _law(method: str, factors: np.ndarray, rng: random.Generator) -> Any:
    """The first parameter is an array, so that the laws of a family all take one specialization of their kernel."""
    row = LAWS[method]
    if not row.parameters:
        return getattr(rng, method)(len(factors))
    (first, *others), allowed = row.example, next(iter(row.parameters.values()))
    # It moves towards the end of its range, where a law takes its rarer branches.
    end = max(allowed.low, first - 10)
    return getattr(rng, method)((end + (first - end) * factors).astype(allowed.kind), *others)


def _shuffled_list(rng: random.Generator) -> list[int]:
    rng.shuffle(cards := list(range(13)))
    return cards


def calls() -> dict[str, Callable[[], Any]]:
    factors = np.minimum(values(1001, dtype=np.float64, octaves=16) / 64, 1)
    shares = np.array([4, 0, 9, 1, 2, 16, 8, 3, 5, 7, 6, 2, 1]) / 64
    rows = values(5, 7, dtype=np.float64, octaves=2).round(2)
    # Of rank 5. The products are of small integers, so they are exact.
    whole = (rows * 8).round()
    methods: dict[str, Callable[[random.Generator], Any]] = {
        **{method: partial(_law, method, factors) for method in LAWS},
        # These take specializations that other cases compile anyway.
        "normal": lambda rng: rng.normal(0.5, 2, 1001),
        "exponential": lambda rng: rng.exponential(3, 1001),
        "poisson": lambda rng: rng.poisson((factors * 99).astype(np.float32)),
        "binomial": lambda rng: rng.binomial(np.arange(1001), factors.astype(np.float32)),
        "random": lambda rng: [rng.random(1001), rng.random(1001, np.float32)],
        "standard_normal": lambda rng: [rng.standard_normal(1001), rng.standard_normal(1001, np.float32)],
        "standard_exponential": lambda rng: rng.standard_exponential(1001),
        "standard_gamma": lambda rng: rng.standard_gamma(factors),
        "integers": lambda rng: [rng.integers(-3, 10, 1001), rng.integers(5, 2**64, 1001, np.uint64)],
        "bytes": lambda rng: np.frombuffer(rng.bytes(1001), np.uint8),
        "choice": lambda rng: [
            *(rng.choice(cards, 1001, replace=False) for cards in (1500, 2**62)),
            *(rng.choice(13, 5, replace, shares.astype(np.float32)) for replace in (True, False)),
        ],
        "permutation": lambda rng: rng.permutation(1001),
        "shuffle": _shuffled_list,
        "permuted": lambda rng: [rng.permuted(np.arange(1001).reshape(7, 143), axis=axis) for axis in (0, 1)],
        "multivariate_normal": lambda rng: rng.multivariate_normal(rows[0], whole.T @ whole, 143),
        "dirichlet": lambda rng: rng.dirichlet(values(7), 143, dtype=np.float32),
        "multinomial": lambda rng: rng.multinomial(1000, shares[1:].astype(np.float32), 77),
        "multivariate_hypergeometric": lambda rng: rng.multivariate_hypergeometric((shares * 640).astype(int), 99, 77),
    }
    return {f"Generator.{name}": partial(_seeded, method) for name, method in methods.items()}


def _seeded(method: Callable[[random.Generator], Any]) -> Any:
    return method(random.default_rng(_SEED))
