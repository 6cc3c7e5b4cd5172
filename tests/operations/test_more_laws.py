"""beta, truncated_normal and Categorical."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import gpukern as gk
from gpukern.random import Categorical, beta, multinomial, truncated_normal
from tests.calls import positive
from tests.support import assert_frequencies, assert_law, assert_same_bits, assert_share, host

precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])


@precisions
@pytest.mark.parametrize(("a", "b"), [(0.5, 0.7), (1, 1), (2, 5), (0.2, 30), (1e6, 3e6), (1e9, 1e9), (1, 1e6)])
def test_beta(backend, dtype, a, b):
    assert_law(beta(a, b, 30_000, dtype=dtype, rng=0), stats.beta(a, b).cdf)


@precisions
@pytest.mark.parametrize(("a", "b"), [(1e-3, 2e-3), (1e-3, 5), (1e-42, 3e-42)])
def test_beta_with_tiny_parameters(backend, dtype, a, b):
    a, b = np.array(a, dtype), np.array(b, dtype)
    x = beta(a, b, 50_000, rng=0)
    assert x.min() > 0
    for cut in (1e-30, 0.01, 0.999):
        assert_share(x < cut, special.betainc(float(a), float(b), cut))


@precisions
@pytest.mark.parametrize(
    "bounds",
    [
        (-2, 2),
        (-0.1, 2.39),
        (-0.01, 2.5),
        (-1e-3, 1e-3),
        (0, 1.4),
        (0, 1.42),
        (0, np.inf),
        (-np.inf, np.inf),
        (8, 9),
        (-9, -8),
        (8, 8.1),
        (-np.inf, -30),
    ],
)
def test_truncated_normal(backend, dtype, bounds):
    x = host(truncated_normal(*bounds, 0.5, 2.0, 30_000, dtype=dtype, rng=0)).astype(float)
    assert 0.5 + 2 * bounds[0] <= x.min() <= x.max() <= 0.5 + 2 * bounds[1]
    assert_law(x, stats.truncnorm(*bounds, 0.5, 2.0).cdf)


def test_truncated_normal_where_loc_cancels_a_far_bound(backend):
    assert_law(truncated_normal(1e4, np.inf, -1e4, size=30_000, rng=0), stats.expon(scale=1e-4).cdf)


def test_truncated_normal_in_bfloat16_has_no_spike(backend):
    x = np.abs(host(truncated_normal(scale=0.02, size=400_000, dtype="bfloat16", rng=0)).astype(float))
    top, ulp = 163 * 2.0**-12, 2.0**-12
    assert x.max() == top < 0.04
    law = stats.halfnorm(scale=0.02)
    assert_share(x == top, 1 - law.cdf(top - ulp / 2) / law.cdf(top + ulp / 2))


def test_truncated_normal_ends_on_any_word(backend, extreme_word):
    for lower, upper in ((-2, 2), (8, 9), (0.5, 0.6), (1e30, np.inf)):
        x = host(truncated_normal(lower, upper, size=5, dtype="float32", rng=0)).astype(float)
        assert ((x >= lower) & (x <= upper)).all()


@pytest.mark.parametrize(
    ("message", "call"),
    {
        "got lower=1.0, upper=1.0, loc=0.0 and scale=1.0": lambda: truncated_normal(1, 1),
        "must hold a bfloat16 value": lambda: truncated_normal(1.001, 1.002, dtype="bfloat16"),
        "scale=0 at index 1": lambda: truncated_normal(scale=[1, 0]),
        "a and b must be finite and positive, got a=1.0 and b=0.0": lambda: beta(1, 0),
        "only zeros in row 1": lambda: Categorical([[1], [0]]),
        "first_draw must be in": lambda: Categorical([1]).sample(1, first_draw=-1),
    }.items(),
)
def test_errors(backend, message, call):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("shape", [(5,), (2, 3, 40), (3, 3000)])
def test_categorical_continues_multinomials_sequence(put, shape):
    weights = put(positive(*shape))
    whole, law = host(multinomial(weights, 100, True, rng=3, offset=2)), Categorical(weights)
    gk.init.Zero()("weights", weights)
    pieces = [law.sample(n, first_draw=first, rng=3, offset=2) for first, n in ((0, 1), (1, 0), (1, 99))]
    assert type(pieces[0]) is type(weights)
    assert_same_bits(np.concatenate([host(piece) for piece in pieces], -1), whole)


def test_categorical_frequencies(backend):
    weights = 1 / np.arange(1, 5001)
    weights[::7] = 0
    assert_frequencies(Categorical(weights).sample(200_000, first_draw=2**62, rng=0), weights)


def test_categorical_pickles_on_the_host():
    law = Categorical(positive(2000))
    assert_same_bits(pickle.loads(pickle.dumps(law)).sample(9, rng=0), law.sample(9, rng=0))
