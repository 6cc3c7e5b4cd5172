"""Trains a small network on scikit-learn's digits, with its weights kept in float32 or in bfloat16."""

import argparse
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import gpukern as gk

HIDDEN, BATCH = 64, 64
Weights = dict[str, np.ndarray]
Update = Callable[[np.ndarray, np.ndarray, float, gk.Key], None]


def add_to_nearest(weight: np.ndarray, gradient: np.ndarray, alpha: float, key: gk.Key) -> None:
    weight[...] = weight.astype(np.float32) + alpha * gradient


def add_stochastically(weight: np.ndarray, gradient: np.ndarray, alpha: float, key: gk.Key) -> None:
    gk.rounding.stochastic_add(weight, gradient, alpha, rng=key, out=weight)


METHODS: dict[str, tuple[type, Update]] = {
    "float32": (np.float32, add_to_nearest),
    "bfloat16, nearest": (ml_dtypes.bfloat16, add_to_nearest),
    "bfloat16, stochastic_add": (ml_dtypes.bfloat16, add_stochastically),
}


def forward(weights: Weights, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hidden activations and the log probabilities, in float32."""
    hidden = np.maximum(x @ weights["hidden"].astype(np.float32), 0)
    logits = hidden @ weights["output"].astype(np.float32)
    return hidden, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def gradients(weights: Weights, x: np.ndarray, y: np.ndarray) -> Weights:
    hidden, log_probabilities = forward(weights, x)
    error = (np.exp(log_probabilities) - np.eye(10, dtype=np.float32)[y]) / len(y)
    hidden_error = error @ weights["output"].astype(np.float32).T * (hidden > 0)
    return {"hidden": x.T @ hidden_error, "output": hidden.T @ error}


def train(method: str, seed: int, rate: float, epochs: int) -> tuple[np.ndarray, float]:
    """The training loss after each epoch of plain SGD, and the held-out accuracy at the end."""
    pixels, labels = load_digits(return_X_y=True)
    x, held_x, y, held_y = train_test_split(pixels.astype(np.float32) / 16, labels, random_state=seed)
    start = {"hidden": np.empty((64, HIDDEN), ml_dtypes.bfloat16), "output": np.empty((HIDDEN, 10), ml_dtypes.bfloat16)}
    gk.init.initialize(start, gk.init.MSRAPrelu(slope=0.0), rng=seed)
    dtype, update = METHODS[method]
    weights: Weights = {name: weight.astype(dtype) for name, weight in start.items()}

    shuffler, batches, losses = np.random.default_rng(seed), len(y) // BATCH, []
    for epoch in range(epochs):
        for step, rows in enumerate(np.array_split(shuffler.permutation(len(y)), batches), epoch * batches):
            for name, gradient in gradients(weights, x[rows], y[rows]).items():
                update(weights[name], gradient, -rate, gk.Key(seed, step, name))
        losses.append(-forward(weights, x)[1][np.arange(len(y)), y].mean())
    return np.array(losses), float(np.mean(forward(weights, held_x)[1].argmax(1) == held_y))


def plot(losses: dict[str, np.ndarray], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
    for (method, runs), style in zip(losses.items(), ("-", "-", "--"), strict=True):
        epochs = np.arange(1, runs.shape[1] + 1)
        axes.plot(epochs, runs.mean(0), style, label=method)
        axes.fill_between(epochs, runs.min(0), runs.max(0), alpha=0.15)
    axes.set(xlabel="epoch", ylabel="training loss", ylim=0, title="Digits: mean and range over seeds")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=0.005, help="the learning rate")
    parser.add_argument("--plot", type=Path, help="where to save a picture")
    options = parser.parse_args()

    print(f"{'weights':26}{'training loss':>16}{'held-out accuracy':>20}   (mean +- deviation of 5 seeds)")
    curves = {}
    for method in METHODS:
        runs = [train(method, seed, options.rate, epochs=100) for seed in range(5)]
        curves[method], accuracies = map(np.array, zip(*runs, strict=True))
        loss, accuracy = (f"{v.mean():.4f} +- {v.std(ddof=1):.4f}" for v in (curves[method][:, -1], accuracies))
        print(f"{method:26}{loss:>16}{accuracy:>20}")
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
