"""How well does body mass predict the course of diabetes? A bootstrap interval and a permutation test.

    python examples/bootstrap.py

Only the two lines that make `np` and `rng` differ from a NumPy program. The data are the 442 patients of Efron, Hastie,
Johnstone and Tibshirani (2004), as scikit-learn ships them.
"""

import argparse
import hashlib
from typing import Any

from sklearn.datasets import load_diabetes

import gpukern as gk

np = gk.array_module()
rng = gk.random.default_rng(2004)


def correlation(x: Any, y: Any) -> Any:
    """Of integers, along the last axis. Unlike sums of floats, theirs are the same on every device."""

    def spread(a: Any, b: Any) -> Any:
        return a.shape[-1] * (a * b).sum(-1) - a.sum(-1) * b.sum(-1)

    return spread(x, y) / (np.sqrt(spread(x, x)) * np.sqrt(spread(y, y)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--resamples", type=int, default=10_000)
resamples = parser.parse_args().resamples

features, outcomes = load_diabetes(return_X_y=True, scaled=False)
# The body mass index was recorded in tenths.
mass, course = np.asarray((10 * features[:, 2]).round(), "int64"), np.asarray(outcomes, "int64")
observed = correlation(mass, course)

patients = rng.choice(len(mass), (resamples, len(mass)))
resampled = correlation(mass[patients], course[patients])
ordered = sorted(resampled.tolist())
low, high = ordered[resamples // 40], ordered[-1 - resamples // 40]
by_chance = correlation(rng.permuted(np.tile(mass, (resamples, 1)), axis=1), course)

print(f"correlation {float(observed):.3f}, 95% interval {low:.3f} to {high:.3f}")
print(f"{int((abs(by_chance) >= observed).sum())} of {resamples} shuffles do as well")
print("digest", hashlib.sha256(gk.to_numpy(np.stack([resampled, by_chance])).tobytes()).hexdigest()[:12])
