"""Draws have the reference's bits whether their rejects are queued or retried in place."""

import re

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends.plans import sources
from tests import emulator
from tests.support import assert_same_bits, reference

pytestmark = pytest.mark.kernels
# Shapes near 1 are rejected most.
SHAPES = np.random.default_rng(0).uniform(0.9, 1.3, 20_000).astype(np.float32)


@pytest.fixture(params=["roomy", "overflowing"])
def queue(request, monkeypatch):
    if request.param == "overflowing":

        def with_a_small_queue(module):
            text, changed = re.subn(r"(\w+_QUEUE_BYTES) = .*;", r"\1 = 128;", sources.source(module))
            assert changed
            return text

        monkeypatch.setattr(emulator, "_source", with_a_small_queue)
    with gk.use_backend("emulated"):
        yield


def test_gamma_may_write_over_its_shapes(queue):
    x = emulator.RUNTIME.upload(SHAPES)
    gk.random.gamma(x, out=x, rng=1, check=False)
    assert_same_bits(x, reference(gk.random.gamma, SHAPES, rng=1))


def test_a_truncated_normal(queue):
    # The first bound takes the normal as its proposal, and the others a uniform or an exponential.
    lower = np.resize([-2.0, 0.5, 2.9], SHAPES.shape)
    draws = gk.random.truncated_normal(lower, 3.0, rng=1, check=False)
    assert_same_bits(draws, reference(gk.random.truncated_normal, lower, 3.0, rng=1))


@pytest.mark.parametrize("length", [4000, 10_000])
def test_dirichlet(queue, length):
    alpha = SHAPES.reshape(-1, length)
    assert_same_bits(gk.random.dirichlet(alpha, rng=2, check=False), reference(gk.random.dirichlet, alpha, rng=2))
