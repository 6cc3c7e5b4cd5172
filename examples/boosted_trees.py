"""Boosted trees from 4-bin gradients, beside float gradients and LightGBM, on data that scikit-learn ships."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split

import gpukern as gk

FEATURE_BINS, GRADIENT_BINS, DEPTH, RATE, L2, LEAST_HESSIAN = 32, 4, 3, 0.2, 1.0, 1e-3
# From row indices to sums of shape (features, FEATURE_BINS, 2), hessian first.
Histograms = Callable[[np.ndarray], np.ndarray]


def load(name: str, seed: int) -> list[np.ndarray]:
    """Training and held-out features, cut at the training quantiles, and then their labels of 0 or 1."""
    features, labels = {"digits, odd or even": load_digits, "breast cancer": load_breast_cancer}[name](return_X_y=True)
    x, held_x, y, held_y = train_test_split(features, labels % 2, random_state=seed)
    edges = np.quantile(x, np.arange(1, FEATURE_BINS) / FEATURE_BINS, axis=0)
    return [*((part[:, None] > edges).sum(1, dtype=np.uint8) for part in (x, held_x)), y, held_y]


def float_histograms(x: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, key: gk.Key) -> Histograms:
    def histograms(rows: np.ndarray) -> np.ndarray:
        cells, size = (x[rows] + FEATURE_BINS * np.arange(x.shape[1])).ravel(), FEATURE_BINS * x.shape[1]
        sums = [np.bincount(cells, values[rows].repeat(x.shape[1]), size) for values in (hessians, gradients)]
        return np.stack(sums, -1).reshape(-1, FEATURE_BINS, 2)

    return histograms


def integer_histograms(
    x: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, key: gk.Key, stochastic: bool
) -> Histograms:
    codes = gk.boosting.discretize_gradients(
        gradients, hessians, num_bins=GRADIENT_BINS, stochastic=stochastic, rng=key
    )
    scales = np.array([codes.hessian_scale, codes.gradient_scale])
    return lambda rows: gk.boosting.feature_histograms(x, codes, FEATURE_BINS, rows=rows) * scales


def best_split(sums: np.ndarray) -> tuple[int, int]:
    """The feature, and the last of its bins that goes left. If no split gains, every bin goes left."""
    left = sums.cumsum(1)
    right = left[:, -1:] - left
    scores = left[..., 1] ** 2 / (left[..., 0] + L2) + right[..., 1] ** 2 / (right[..., 0] + L2)
    gains = np.where(np.minimum(left, right)[..., 0] >= LEAST_HESSIAN, scores - scores[:, -1:], 0)
    return divmod(int(gains.argmax()), FEATURE_BINS) if gains.max() > 0 else (0, FEATURE_BINS)


def grow_tree(histograms: Histograms, x: np.ndarray, training_rows: int) -> np.ndarray:
    """The leaf of each row of x. Only the first `training_rows` choose the splits."""
    leaf = np.zeros(len(x), np.intp)
    for level in range(DEPTH):
        splits = [best_split(histograms(np.flatnonzero(leaf[:training_rows] == node))) for node in range(2**level)]
        feature, last_left = np.array(splits)[leaf].T
        leaf = 2 * leaf + (x[np.arange(len(x)), feature] > last_left)
    return leaf


def boost(
    x: np.ndarray, held_x: np.ndarray, y: np.ndarray, seed: int, trees: int, prepare: Callable[..., Histograms]
) -> np.ndarray:
    """Logistic boosting. Returns the held-out logits after each tree."""
    n, both = len(y), np.concatenate([x, held_x])
    logits, history = np.full(len(both), np.log(y.mean() / (1 - y.mean()))), []
    for tree in range(trees):
        probabilities = 1 / (1 + np.exp(-logits[:n]))
        gradients, hessians = probabilities - y, probabilities * (1 - probabilities)
        leaf = grow_tree(prepare(x, gradients, hessians, gk.Key(seed, tree)), both, n)
        logits = logits + RATE * gk.boosting.leaf_outputs(gradients, hessians, leaf[:n], 2**DEPTH, l2=L2)[leaf]
        history.append(logits[n:])
    return np.array(history)


def boost_with_lightgbm(
    x: np.ndarray, held_x: np.ndarray, y: np.ndarray, seed: int, trees: int, quantized: bool
) -> np.ndarray:
    """As `boost`, with the same bins and settings."""
    settings = {
        **{"objective": "binary", "max_depth": DEPTH, "num_leaves": 2**DEPTH, "learning_rate": RATE, "lambda_l2": L2},
        **{"min_data_in_bin": 1, "min_data_in_leaf": 0, "min_sum_hessian_in_leaf": LEAST_HESSIAN},
        **{"use_quantized_grad": quantized, "num_grad_quant_bins": GRADIENT_BINS, "quant_train_renew_leaf": True},
        **{"seed": seed, "deterministic": True, "force_col_wise": True, "num_threads": 1, "verbose": -1},
    }
    model = lightgbm.train(settings, lightgbm.Dataset(x, y), trees)
    steps = [model.predict(held_x, start_iteration=tree, num_iteration=1, raw_score=True) for tree in range(trees)]
    return np.cumsum(np.array(steps), axis=0)


METHODS: dict[str, Callable[..., np.ndarray]] = {
    "float gradients": partial(boost, prepare=float_histograms),
    "4 bins, stochastic": partial(boost, prepare=partial(integer_histograms, stochastic=True)),
    "4 bins, nearest": partial(boost, prepare=partial(integer_histograms, stochastic=False)),
    "LightGBM, float": partial(boost_with_lightgbm, quantized=False),
    "LightGBM, 4 bins": partial(boost_with_lightgbm, quantized=True),
}


def held_out_losses(data: str, seeds: int, trees: int) -> dict[str, np.ndarray]:
    """Each method's log loss, of shape (seeds, trees). A seed picks the split and the rounding noise."""
    losses = {method: np.empty((seeds, trees)) for method in METHODS}
    for seed in range(seeds):
        x, held_x, y, held_y = load(data, seed)
        for method, train in METHODS.items():
            losses[method][seed] = np.logaddexp(0, train(x, held_x, y, seed, trees) * (1 - 2 * held_y)).mean(1)
    return losses


def plot(results: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, len(results), figsize=(9, 3.5), layout="constrained")
    for axes, (data, losses) in zip(panels, results.items(), strict=True):
        for method, runs in losses.items():
            axes.plot(np.arange(1, runs.shape[1] + 1), runs.mean(0), ":" if "GBM" in method else "-", label=method)
        axes.set(xlabel="trees", ylabel="held-out log loss, mean over seeds", ylim=(0, 0.3), title=data)
    panels[0].legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="where to save a picture")
    options = parser.parse_args()

    seeds, results = 10, {}
    for data in ("digits, odd or even", "breast cancer"):
        results[data] = held_out_losses(data, seeds, trees=100)
        print(f"{data:22}{'log loss':>9}   above float gradients (mean +- standard error of {seeds} seeds)")
        for method, runs in results[data].items():
            excess = runs[:, -1] - results[data]["float gradients"][:, -1]
            error = excess.std(ddof=1) / seeds**0.5
            print(f"  {method:20}{runs[:, -1].mean():9.4f}   {excess.mean():+.4f} +- {error:.4f}")
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
