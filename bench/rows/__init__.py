"""What is measured: each operation, its work, its peers and its targets."""

from collections.abc import Callable
from typing import Any

import gpukern as gk

from ..machine import Cpu
from .boosting import boosting
from .calibration import calibration
from .elementwise import elementwise
from .generator import generator
from .logits import logits
from .optimizer import optimizer
from .quantization import quantization
from .row import KEY, Row
from .sampling import multinomial, shaped
from .serving import serving
from .statistics import statistics

__all__ = ["Row", "rows", "tiny_calls"]


def rows(machine: Cpu) -> list[Row]:
    families = (
        elementwise,
        quantization,
        optimizer,
        shaped,
        multinomial,
        logits,
        serving,
        statistics,
        generator,
        calibration,
        boosting,
    )
    return [row for family in families for row in family(machine)]


def tiny_calls(x: Any, matrix: Any) -> dict[str, Callable[[], Any]]:
    """Calls whose cost is all on the host, on a short vector and a small matrix of ones."""
    return {
        "stochastic_round": lambda: gk.rounding.stochastic_round(x, "bfloat16", rng=KEY, check=False),
        "stochastic_add": lambda: gk.rounding.stochastic_add(x, x, -0.1, rng=KEY, out=x, check=False),
        "sample_logits": lambda: gk.random.sample_logits(matrix, top_k=5, top_p=0.9, rng=KEY, check=False),
        "normal": lambda: gk.random.normal(x, rng=KEY, check=False),
        "gamma": lambda: gk.random.gamma(x, rng=KEY, check=False),
        "dirichlet": lambda: gk.random.dirichlet(matrix, rng=KEY, check=False),
        "multinomial": lambda: gk.random.multinomial(matrix, rng=KEY, check=False),
        "histogram": lambda: gk.calibration.histogram(x, 11, (0.0, 2.0)),
        "discretize_gradients": lambda: gk.boosting.discretize_gradients(x, x, rng=KEY, check=False),
    }
