"""Reduced runs of the training examples show what docs/training-results.md reports."""

import numpy as np
import pytest

pytest.importorskip("lightgbm")

import gpukern as gk
from examples import boosted_trees, train_bfloat16


def test_nearest_rounding_stalls_and_stochastic_add_follows_float32():
    exact, nearest, stochastic = (
        train_bfloat16.train(method, seed=0, rate=0.005, epochs=25)[0]
        for method in ("float32", "bfloat16, nearest", "bfloat16, stochastic_add")
    )
    assert exact[-1] < 0.6 * exact[0]
    assert nearest[0] - nearest[-1] < 0.6 * (exact[0] - exact[-1])
    np.testing.assert_allclose(stochastic, exact, rtol=0.02)


def test_stochastic_codes_train_as_well_as_lightgbm_and_nearest_codes_do_not():
    losses = boosted_trees.held_out_losses("digits, odd or even", seeds=3, trees=40)
    final = {method: runs[:, -1].mean() for method, runs in losses.items()}
    assert final["float gradients"] < 0.15
    assert final["float gradients"] == pytest.approx(final["LightGBM, float"], rel=0.03)
    assert final["4 bins, stochastic"] == pytest.approx(final["float gradients"], rel=0.12)
    assert final["4 bins, stochastic"] == pytest.approx(final["LightGBM, 4 bins"], rel=0.12)
    assert final["4 bins, nearest"] > 1.2 * final["4 bins, stochastic"]


def test_integer_histograms_equal_float_ones_where_the_codes_are_exact():
    x, _, y, _ = boosted_trees.load("breast cancer", seed=0)
    arguments, rows = (x, 0.5 - y, np.full(len(y), 0.25), gk.Key(0)), np.arange(0, len(y), 3)
    integer = boosted_trees.integer_histograms(*arguments, stochastic=True)
    np.testing.assert_array_equal(integer(rows), boosted_trees.float_histograms(*arguments)(rows))
