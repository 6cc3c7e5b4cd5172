"""Samplers on Philox4x32-10.

Each takes `rng` (a `Key`, a seed, a generator or None), `offset` (where this shard starts along axis 0 of
the whole result) and `out`. Those that return floats take `dtype`: by default that of `out`, else float64
when a parameter is a float64 array, else float32. A law that such a default cannot hold is refused. In a dtype that was
chosen, a draw beyond the range is inf. Parameters broadcast. With `check=False` a call never waits for the device,
and bad parameters give NaN or -1.
"""

from ._categorical import Categorical, multinomial
from ._counts import binomial, multinomial_counts, poisson
from ._dirichlet import dirichlet
from ._elementwise import beta, gamma, gamma_slopes, integers, normal, truncated_normal, uniform
from ._generator import Generator, default_rng
from ._log_probs import entropy, log_probs
from ._logits import Sampled, sample_logits, sample_with_log_probs
from ._philox import bits, philox4x32
from ._speculative import verify_draft
from ._warm_up import warm_up

__all__ = [
    "Categorical",
    "Generator",
    "Sampled",
    "beta",
    "binomial",
    "bits",
    "default_rng",
    "dirichlet",
    "entropy",
    "gamma",
    "gamma_slopes",
    "integers",
    "log_probs",
    "multinomial",
    "multinomial_counts",
    "normal",
    "philox4x32",
    "poisson",
    "sample_logits",
    "sample_with_log_probs",
    "truncated_normal",
    "uniform",
    "verify_draft",
    "warm_up",
]
