"""The generator's element-wise laws, as one table. It feeds the methods, the self-test, the tests and the benchmark."""

import math
from typing import NamedTuple

from ..._core.dtypes import LARGEST_FLOAT
from ...backends.interface import LARGEST_MEAN


class Range(NamedTuple):
    """The values of a parameter, ends included. `rule` completes "it must be"."""

    low: float
    high: float
    rule: str
    kind: type = float


_LEAST = math.ulp(0.0)
ANY = Range(-math.inf, math.inf, "a number")
FINITE = Range(-LARGEST_FLOAT, LARGEST_FLOAT, "finite")
NOT_NEGATIVE = Range(0, math.inf, "at least 0")
FINITE_NOT_NEGATIVE = Range(0, LARGEST_FLOAT, "finite and at least 0")
POSITIVE = Range(_LEAST, math.inf, "positive")
FINITE_POSITIVE = Range(_LEAST, LARGEST_FLOAT, "finite and positive")
_CHANCE, _SOME_CHANCE = Range(0, 1, "in [0, 1]"), Range(_LEAST, 1, "in (0, 1]")
_BALLS = Range(0, 10**9 - 1, "in [0, 10**9)", int)
# Beyond this, a float's own rounding is a good part of a turn.
_ANGLE = Range(-(2.0**50), 2.0**50, "at most 2**50 in size")


class LawRow(NamedTuple):
    # A struct of named_floats.cuh or named_counts.cuh, or else of laws.cuh or counts.cuh.
    struct: str
    parameters: dict[str, Range]
    # Everyday parameters.
    example: tuple[float, ...]
    gives_counts: bool = False
    # A key of RELATIONS in backends/limits.py, and what it asks for.
    relation: tuple[str, str] = ("none", "")


_PLACED = {"loc": ANY, "scale": NOT_NEGATIVE}
_DEGREES = {"dfnum": POSITIVE, "dfden": POSITIVE}

LAWS = {
    "normal": LawRow("Normal", {"loc": FINITE, "scale": FINITE_NOT_NEGATIVE}, (0.5, 2)),
    "uniform": LawRow(
        "Interval",
        {"low": ANY, "high": ANY},
        (-1, 3),
        relation=("interval", "high - low must be finite and at least 0"),
    ),
    "exponential": LawRow("Exponential", {"scale": NOT_NEGATIVE}, (2,)),
    "gamma": LawRow("Gamma", {"shape": FINITE_NOT_NEGATIVE, "scale": FINITE_NOT_NEGATIVE}, (3, 1.5)),
    "beta": LawRow("BetaToZero", {"a": FINITE_POSITIVE, "b": FINITE_POSITIVE}, (2, 5)),
    "lognormal": LawRow("Lognormal", {"mean": ANY, "sigma": NOT_NEGATIVE}, (0.5, 2)),
    "laplace": LawRow("Laplace", _PLACED, (0.5, 2)),
    "logistic": LawRow("Logistic", _PLACED, (0.5, 2)),
    "gumbel": LawRow("Gumbel", _PLACED, (0.5, 2)),
    "rayleigh": LawRow("Rayleigh", {"scale": NOT_NEGATIVE}, (2,)),
    "standard_cauchy": LawRow("Cauchy", {}, ()),
    "triangular": LawRow(
        "Triangular",
        {"left": FINITE, "mode": FINITE, "right": FINITE},
        (-1, 0.5, 3),
        relation=("triangle", "left <= mode <= right must hold, with right - left positive and finite"),
    ),
    "pareto": LawRow("Pareto", {"a": POSITIVE}, (3,)),
    "power": LawRow("Power", {"a": POSITIVE}, (3,)),
    "weibull": LawRow("Weibull", {"a": NOT_NEGATIVE}, (1.5,)),
    "wald": LawRow("Wald", {"mean": POSITIVE, "scale": POSITIVE}, (3, 2)),
    "vonmises": LawRow("VonMises", {"mu": _ANGLE, "kappa": NOT_NEGATIVE}, (5, 4)),
    "chisquare": LawRow("Chisquare", {"df": POSITIVE}, (5,)),
    "noncentral_chisquare": LawRow("Chisquare", {"df": POSITIVE, "nonc": NOT_NEGATIVE}, (5, 3)),
    "standard_t": LawRow("StudentT", {"df": POSITIVE}, (5,)),
    "f": LawRow("FisherF", _DEGREES, (5, 12)),
    "noncentral_f": LawRow("FisherF", _DEGREES | {"nonc": NOT_NEGATIVE}, (5, 12, 3)),
    "poisson": LawRow("Poisson", {"lam": Range(0, LARGEST_MEAN, f"in [0, {LARGEST_MEAN:g}]")}, (30,), True),
    "binomial": LawRow("Binomial", {"n": Range(0, 2**63 - 1, "in [0, 2**63)", int), "p": _CHANCE}, (100, 0.3), True),
    "geometric": LawRow("Geometric", {"p": _SOME_CHANCE}, (0.2,), True),
    "logseries": LawRow("Logseries", {"p": Range(0, math.nextafter(1, 0), "in [0, 1)")}, (0.9,), True),
    "zipf": LawRow("Zipf", {"a": Range(math.nextafter(1, 2), math.inf, "above 1")}, (2,), True),
    "negative_binomial": LawRow(
        "NegativeBinomial",
        {"n": POSITIVE, "p": _SOME_CHANCE},
        (5, 0.3),
        True,
        ("waiting", "n must be small enough, or p large enough, for the counts to fit int64"),
    ),
    "hypergeometric": LawRow(
        "Hypergeometric",
        {"ngood": _BALLS, "nbad": _BALLS, "nsample": Range(0, math.inf, "at least 0", int)},
        (300, 200, 100),
        True,
        ("urn", "nsample must be at most ngood + nbad"),
    ),
}
