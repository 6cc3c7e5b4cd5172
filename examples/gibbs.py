"""A Gibbs sampler for a regression with Student's t errors, with many chains side by side.

    python examples/gibbs.py

Only the two lines that make `np` and `rng` differ from a NumPy program. It fits the course of diabetes to the body mass
index, for the 442 patients of Efron, Hastie, Johnstone and Tibshirani (2004). Each error is normal given a gamma weight
of its own (Geweke, 1993). The priors are flat in the coefficients and in the logarithm of the precision.
"""

import argparse
import hashlib
from typing import Any

from sklearn.datasets import load_diabetes

import gpukern as gk

np = gk.array_module()
rng = gk.random.default_rng(1993)

DEGREES = 4


def total(terms: Any) -> Any:
    """Each chain's sum, in whole units of 2**-24. Integers add alike in any order, and so on any device."""
    return np.rint(terms * 2.0**24).astype("int64").sum(1, keepdims=True) / 2.0**24


def coefficient(predictor: Any, residuals: Any, weights: Any, precision: Any) -> Any:
    """A draw of one coefficient, given the residuals of the other."""
    information = total(weights * predictor * predictor)
    return rng.normal(total(weights * predictor * residuals) / information, 1 / np.sqrt(precision * information))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--chains", type=int, default=64)
parser.add_argument("--sweeps", type=int, default=200)
options = parser.parse_args()

features, outcomes = load_diabetes(return_X_y=True, scaled=False)
# About their centres, so that the two coefficients hardly depend on each other.
x, y = np.asarray(features[:, 2] - 26), np.asarray(outcomes - 150)

intercept, slope = rng.normal(0, 10, (2, options.chains, 1))
precision, slopes = np.full((options.chains, 1), 1e-4), []
for _ in range(options.sweeps):
    errors = y - intercept - slope * x
    weights = rng.gamma((DEGREES + 1) / 2, 2 / (DEGREES + precision * errors * errors))
    precision = rng.gamma(len(y) / 2, 2 / total(weights * errors * errors))
    intercept = coefficient(1.0, y - slope * x, weights, precision)
    slope = coefficient(x, y - intercept, weights, precision)
    slopes.append(slope)

# The first half of each chain is its warm-up.
kept = gk.to_numpy(np.concatenate(slopes[options.sweeps // 2 :]))
print(f"slope {kept.mean():.2f} +- {kept.std():.2f} for each unit of body mass index")
print("digest", hashlib.sha256(kept.tobytes()).hexdigest()[:12])
