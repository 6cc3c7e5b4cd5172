"""Each family of gpukern on real data: on the GPU when there is one, and on NumPy otherwise."""

import hashlib
import importlib
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import gpukern as gk

DATA = Path(__file__).parent.parent / "tests/data"
xp = importlib.import_module("cupy" if gk.backend() == "cuda" else "numpy")


def host(array: Any) -> np.ndarray:
    return np.asarray(array.get() if hasattr(array, "get") else array)


def calibrate() -> None:
    print("\n1. Entropy calibration of real activations for int8")
    print(f"   {'tensor':16}{'max |x|':>9}{'threshold':>11}{'clipped':>9}   median error: at max, at threshold")
    for name, x in np.load(DATA / "activations.npz").items():
        peak = float(np.abs(x).max())
        counts, edges = gk.calibration.histogram(xp.asarray(x[x != 0]), 8001, (-peak, peak))
        threshold = float(gk.calibration.entropy_threshold(counts, edges)[0])
        errors = [np.abs(np.rint(x * 127 / t).clip(-127, 127) * t / 127 - x)[x != 0] for t in (peak, threshold)]
        clipped, medians = np.mean(np.abs(x) > threshold), ", ".join(f"{np.median(e):.4f}" for e in errors)
        print(f"   {name:16}{peak:9.2f}{threshold:11.2f}{clipped:9.3%}   {medians}")


def discretize() -> None:
    print("\n2. LightGBM's gradients on the diabetes data, as the five codes -2 to 2")
    leaves = np.load(DATA / "lightgbm_leaves.npz")
    case = next(key for key in leaves if key.startswith("diabetes")).split("/")[0]
    gradients, hessians = leaves[f"{case}/gradients"], leaves[f"{case}/hessians"]
    for label, stochastic, rounds in (("nearest", False, 1), ("stochastic", True, 1), ("stochastic", True, 100)):
        generator, mean = gk.Generator(0), np.zeros(len(gradients))
        for _ in range(rounds):
            d = gk.boosting.discretize_gradients(
                xp.asarray(gradients), xp.asarray(hessians), stochastic=stochastic, rng=generator
            )
            mean += host(d.gradients) * float(d.gradient_scale) / rounds
        print(f"   {label:11} mean of {rounds:3}: off by {np.abs(mean - gradients).mean():5.2f} on average")
    print(f"   The mean |gradient| is {np.abs(gradients).mean():.2f}. Stochastic error averages out; nearest stays.")


def round_to_bfloat16() -> None:
    print("\n3. Adding 0.001 to bfloat16 ones, 500 times (exactly: 1.5)")
    nearest = np.ones(1000, ml_dtypes.bfloat16)
    stochastic = xp.asarray(nearest)
    for step in range(500):
        nearest = (nearest.astype(np.float32) + 0.001).astype(ml_dtypes.bfloat16)
        stochastic = gk.rounding.stochastic_round(stochastic.astype("float32") + 0.001, "bfloat16", rng=gk.Key(0, step))
    means = [host(x).astype(np.float64).mean() for x in (nearest, stochastic)]
    print(f"   nearest {means[0]:.3f}, stochastic {means[1]:.3f}")


def sample_tokens() -> None:
    print("\n4. 100,000 next tokens from distilgpt2's logits")
    logits = np.load(DATA / "distilgpt2_logits.npy")[0].astype(np.float64)
    weights = np.exp(logits - logits.max())
    tokens = host(gk.random.multinomial(xp.asarray(weights), 100_000, replacement=True, rng=0))
    for token in np.argsort(-weights)[:4]:
        probability = weights[token] / weights.sum()
        print(f"   token {token:5}: probability {probability:.4f}, drawn {np.mean(tokens == token):.4f}")


def draw_dirichlet() -> None:
    print("\n5. 100,000 draws of Dirichlet(0.001, 0.001, 0.001), whose gamma draws underflow float32")
    alpha = xp.full(3, 1e-3, "float32")
    draws = host(gk.random.dirichlet(alpha, 100_000, rng=0))
    print(f"   share with a component above 0.99: {np.mean(draws.max(1) > 0.99):.4f} (theory: 0.9909)")
    shards = [host(gk.random.dirichlet(alpha, n, rng=0, offset=at)) for at, n in ((0, 33_333), (33_333, 66_667))]
    whole, joined = (hashlib.sha256(x.tobytes()).hexdigest()[:12] for x in (draws, np.concatenate(shards)))
    print(f"   digest {whole} in one call, {joined} from two shards. Every device prints the same.")


if __name__ == "__main__":
    print(f"gpukern {gk.__version__} on the {gk.backend()} backend")
    for step in (calibrate, discretize, round_to_bfloat16, sample_tokens, draw_dirichlet):
        step()
