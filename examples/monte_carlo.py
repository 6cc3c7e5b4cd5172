"""Prices a geometric Asian call option by Monte Carlo in one fused kernel, beside its closed form and array code.

    python examples/monte_carlo.py

The kernel keeps each path in registers. The array version writes and reads every path's state at every step.
"""

import argparse
import hashlib
import math
import time
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import gpukern as gk

SPOT, STRIKE, RATE, VOLATILITY, YEARS = 100.0, 100.0, 0.05, 0.2, 1.0

payoff = gk.ElementwiseKernel(
    "float32 spot, float32 strike, float32 drift, float32 spread, int32 steps",
    "float32 paid",
    """
    float log_return = 0, total = 0;
    for (int step = 0; step < steps; ++step) {
        log_return += drift + spread * rng.normal();
        total += log_return;
    }
    paid = max(spot * exp(total / steps) - strike, 0.0f);
    """,
    "asian_payoff",
)


def drift_and_spread(steps: int) -> tuple[float, float]:
    """The mean and the deviation of one step's log return."""
    return (RATE - VOLATILITY**2 / 2) * YEARS / steps, VOLATILITY * math.sqrt(YEARS / steps)


def closed_form(steps: int) -> float:
    """The geometric mean of lognormal prices is lognormal (Kemna and Vorst, 1990)."""
    drift, spread = drift_and_spread(steps)
    mean = math.log(SPOT / STRIKE) + drift * (steps + 1) / 2
    deviation = spread * math.sqrt((steps + 1) * (2 * steps + 1) / (6 * steps))
    gained = math.exp(mean + deviation**2 / 2) * NormalDist().cdf(mean / deviation + deviation)
    return math.exp(-RATE * YEARS) * STRIKE * (gained - NormalDist().cdf(mean / deviation))


def fused(paths: int, steps: int) -> Any:
    return payoff(SPOT, STRIKE, *drift_and_spread(steps), steps, size=paths, rng=7)


def with_arrays(paths: int, steps: int) -> Any:
    xp, (drift, spread) = gk.array_module(), drift_and_spread(steps)
    log_return, total = xp.zeros(paths, "float32"), xp.zeros(paths, "float32")
    for step in range(steps):
        log_return += gk.random.normal(drift, spread, paths, rng=gk.Key(7, step))
        total += log_return
    return xp.maximum(SPOT * xp.exp(total / steps) - STRIKE, 0)


def priced(simulate: Callable[[int, int], Any], paths: int, steps: int) -> tuple[float, float, float, str]:
    """The price, its standard error, the seconds of a warm run, and a digest of the payoffs."""
    gk.to_numpy(simulate(paths, steps))
    start = time.perf_counter()
    paid = gk.to_numpy(simulate(paths, steps))
    seconds, discounted = time.perf_counter() - start, paid.astype(float) * math.exp(-RATE * YEARS)
    return discounted.mean(), discounted.std() / math.sqrt(paths), seconds, hashlib.sha256(paid.data).hexdigest()[:12]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=252)
    options = parser.parse_args()
    print(f"closed form  {closed_form(options.steps):.4f}")
    for name, simulate in (("one kernel", fused), ("array code", with_arrays)):
        price, error, seconds, digest = priced(simulate, options.paths, options.steps)
        # The array library's own exp differs between devices.
        same_everywhere = f", digest {digest}" if simulate is fused else ""
        print(f"{name}   {price:.4f} +- {error:.4f} in {1e3 * seconds:.1f} ms on {gk.backend()}{same_everywhere}")


if __name__ == "__main__":
    main()
