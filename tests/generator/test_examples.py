"""The two NumPy programs in examples/ find what SciPy finds, and print one digest everywhere."""

import contextlib
import io
import runpy
import sys
from unittest import mock

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.datasets import load_diabetes

import gpukern as gk
from tests.support import ROOT

SMALL = {"bootstrap": ["--resamples=8"], "gibbs": ["--chains=2", "--sweeps=4"]}
FEATURES, COURSE = load_diabetes(return_X_y=True, scaled=False)
MASS = FEATURES[:, 2]


def run(name, *options):
    """Its variables, and the last word that it prints."""
    with mock.patch.object(sys, "argv", [name, *options]), contextlib.redirect_stdout(io.StringIO()) as printed:
        variables = runpy.run_path(str(ROOT / f"examples/{name}.py"))
    return variables, printed.getvalue().split()[-1]


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize(
    "place",
    ["simulated", pytest.param("native", marks=pytest.mark.native), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_the_digest_is_the_same_everywhere(name, place):
    with gk.testing.simulated_device() if place == "simulated" else gk.use_backend(place):
        _, digest = run(name, *SMALL[name])
    with gk.use_backend("numpy"):
        assert digest == run(name, *SMALL[name])[1]


@pytest.fixture(params=["ours", "NumPy's"])
def either_generator(request, on_numpy, monkeypatch):
    if request.param == "NumPy's":
        monkeypatch.setattr(gk.random, "default_rng", np.random.default_rng)


def test_the_bootstrap_agrees_with_scipys(either_generator):
    found, _ = run("bootstrap", "--resamples=1000")
    pearson = stats.pearsonr(MASS, COURSE)
    interval = pearson.confidence_interval(method=stats.BootstrapMethod(2000, method="percentile", rng=0))
    assert found["observed"] == pytest.approx(pearson.statistic)
    assert (found["low"], found["high"]) == pytest.approx(tuple(interval), abs=0.012)
    assert found["by_chance"].std() == pytest.approx(len(MASS) ** -0.5, rel=0.1)


def test_the_posterior_lies_about_scipys_likeliest_fit(either_generator):
    def loss(fit):
        return -stats.t.logpdf(COURSE, 4, fit[0] + fit[1] * (MASS - 26), np.exp(fit[2])).sum()

    likeliest, kept = optimize.minimize(loss, [150, 10, 4]), run("gibbs", "--chains=32", "--sweeps=40")[0]["kept"]
    assert kept.mean() == pytest.approx(likeliest.x[1], abs=0.15)
    assert kept.std() == pytest.approx(np.sqrt(likeliest.hess_inv[1, 1]), rel=0.2)
