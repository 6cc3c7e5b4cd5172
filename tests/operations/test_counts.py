import mpmath
import numpy as np
import pytest
from scipy import stats

import gpukern as gk
from gpukern.backends.numpy import counts
from tests.support import any_bits, assert_frequencies, assert_law, assert_same_bits, host, reference

N = 20_000


def on_host(function):
    return lambda *arguments, **options: host(function(*arguments, **options))


binomial, multinomial_counts, poisson = map(
    on_host, (gk.random.binomial, gk.random.multinomial_counts, gk.random.poisson)
)


def assert_counts(draws, law):
    """Chi-squared over single counts, or over about 100 stretches of them."""
    assert draws.dtype == np.int64
    edges = np.unique(np.floor(law.mean() + law.std() * np.linspace(-5, 5, 101)))
    assert_frequencies(np.searchsorted(edges, draws), np.diff(law.cdf(edges), prepend=0, append=1))


# Inversion gives way to rejection at a mean of 10.
@pytest.mark.parametrize("lam", [0.01, 1, 9.999, 10, 10.001, 13.2, 100, 2**24 + 0.5, 1e12])
def test_poisson(backend, lam):
    assert_counts(poisson(lam, N, rng=1), stats.poisson(lam))


@pytest.mark.parametrize(
    ("n", "p"),
    [
        *[(1, 0.3), (19, 0.5), (20, 0.5), (21, 0.5), (20, 0.51), (100, 0.0999), (100, 0.1), (100, 0.9), (100, 0.901)],
        *[(2**24 + 1, 0.5), (10**12, 0.3), (10**12, 9.9e-12), (10**12, 1.01e-11), (10**12, 1 - 2**-36), (2**62, 1e-18)],
    ],
)
def test_binomial(backend, n, p):
    draws = binomial(n, p, N, rng=2)
    assert_counts(draws if p <= 0.5 else n - draws, stats.binom(n, min(p, 1 - p)))


def test_the_largest_counts_keep_their_spread_and_their_low_bits(backend):
    for draws, mean, variance in (
        (poisson(9e18, N, rng=3), 9 * 10**18, 9e18),
        (binomial(2**63 - 1, 0.5, N, rng=3), 2**62, 2.0**61),
    ):
        assert_law((draws - mean) / variance**0.5, "norm")
        assert_frequencies(draws % 8, np.ones(8))


@pytest.mark.parametrize("mean", [10, 13.219, 14.048, 32.05, 1000.5, 1e6])
@pytest.mark.parametrize("p", [None, 0.5, 1e-3])
@np.errstate(all="ignore")
def test_rejection_is_exact(mean, p):
    """No proposal is accepted at the top of the hat, and the area accepted for a count is its probability."""
    n, chance = (0, mean) if p is None else (int(np.ceil(mean / p)), p)
    law = (counts.Poisson if p is None else counts.Binomial)(np.array([n]), np.array([chance], float))
    across = (np.arange(20_000) + 0.5) / 20_000
    at, low, high = np.zeros(len(across), int), np.zeros(len(across)), np.ones(len(across))
    assert (law.by_rejection(at, across, high) < 0).all()
    for _ in range(24):
        accepted = law.by_rejection(at, across, (low + high) / 2) >= 0
        low, high = np.where(accepted, (low + high) / 2, low), np.where(accepted, high, (low + high) / 2)
    proposed = law.by_rejection(at, across, np.full(len(across), 1e-300))
    area = np.bincount(proposed[proposed >= 0], low[proposed >= 0])
    expected = stats.poisson(mean) if p is None else stats.binom(n, p)
    np.testing.assert_allclose(area.cumsum() / area.sum(), expected.cdf(np.arange(len(area))), atol=1e-4)


@pytest.mark.parametrize("mean", [10.5, 1e3, 1e12])
def test_the_saddle_point_form_is_the_logarithm_of_the_probability(mean):
    k = np.unique(np.maximum(mean + np.linspace(-6, 6, 40) * mean**0.5, 0).astype(np.int64))
    got = counts._saddle_point(k, k - mean, mean) + np.log(np.sqrt((k + 1) / (2 * np.pi)) / mean)
    with mpmath.workdps(40):
        expected = [float(i * mpmath.log(mean) - mean - mpmath.loggamma(i + 1)) for i in k.tolist()]
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-12 + 4e-15 * mean**0.5)


def test_certain_counts(backend):
    assert binomial([0, 5, 5, 2**63 - 1], [0.5, 0, 1, 1]).tolist() == [0, 0, 5, 2**63 - 1]
    assert binomial(1e12, 1.0) == 10**12
    assert poisson([0.0, 5e-324]).tolist() == [0, 0]
    assert multinomial_counts([0, 7], [0.0, 2, 0]).tolist() == [[0, 0, 0], [0, 7, 0]]
    assert multinomial_counts(7, [3.0]).tolist() == [7]


@pytest.mark.against_reference
def test_a_gpus_estimate_decides_as_the_exact_test_does(backend):
    """Its series is least exact at small means, and its roundings count most at large ones."""
    powers, chances = np.random.default_rng(0).random((2, 100_000))
    means = 10 * 2 ** (58 * powers**6)
    for function, arguments in ((poisson, [means]), (binomial, [(3 * means).astype(np.int64), chances])):
        assert_same_bits(function(*arguments, rng=5), reference(function, *arguments, rng=5))


def test_any_parameters_give_the_references_counts(backend):
    x = any_bits("float64")
    n = x.view(np.int64) >> np.arange(len(x)) % 64
    chances = np.where(np.arange(len(x)) % 2, x, np.random.default_rng(0).random(len(x)) ** 8)
    for function, arguments in (
        (poisson, [np.append(x, n)]),
        (binomial, [n, chances]),
        (multinomial_counts, [n[:2000], np.abs(x[:10_000]).reshape(2000, 5)]),
    ):
        options = {"rng": 4, "check": False}
        assert_same_bits(function(*arguments, **options), reference(function, *arguments, **options))


@pytest.mark.parametrize("n", [3, 60, 10**12])
def test_multinomial_counts_have_binomial_margins(backend, n):
    weights = np.array([5, 0, 1, 2, 1e-11, 3, 9])
    draws, p = multinomial_counts(n, weights, 4000, rng=5), weights / weights.sum()
    assert (draws.sum(1) == n).all()
    assert not draws[:, 1].any()
    for categories in ([0], [2], [6], [0, 5], [3, 4, 6], *[[4]] * (n > 60)):
        assert_counts(draws[:, categories].sum(1), stats.binom(n, p[categories].sum()))


def test_the_joint_law_of_multinomial_counts(backend):
    outcomes = [(a, b, 4 - a - b) for a in range(5) for b in range(5)]
    expected = [stats.multinomial.pmf(outcome, 4, [0.2, 0.5, 0.3]) if outcome[2] >= 0 else 0 for outcome in outcomes]
    assert_frequencies(multinomial_counts(4, [0.2, 0.5, 0.3], 4000, rng=6) @ [5, 1, 0], expected)


@pytest.mark.parametrize("unit", [5e-324, 1.0, 5e307])
def test_a_long_row_of_weights_at_any_scale(backend, unit):
    weights = np.arange(3001) % 4
    counted = multinomial_counts(10**6, weights * unit, rng=7)
    assert_frequencies(np.repeat(np.arange(3001), counted), weights)


def test_broadcasting_is_numpys(backend):
    n, weights = np.array([[10], [20]]), np.eye(3)
    assert_same_bits(multinomial_counts(n, weights), np.random.default_rng().multinomial(n, weights))
    assert_same_bits(
        multinomial_counts(5, weights[:, None], (3, 2)), np.repeat(5 * np.eye(3, dtype=int)[:, None], 2, 1)
    )
    assert multinomial_counts(5, weights, (0, 3)).shape == (0, 3, 3)
    with pytest.raises(ValueError, match=r"n of shape \(2,\) and the rows of weights of shape \(3,\) cannot"):
        multinomial_counts([1, 2], weights)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (poisson, [[1.0, -1.0]], r"lam must be in \[0, 9e\+18\], got -1.0 at index 1"),
        (poisson, [[1.0, 1e19]], r"lam must be in .*got 1e\+19 at index 1"),
        (binomial, [[3, -1], [0.5, 0.5]], "n must be in .*got -1 at index 1"),
        (binomial, [[3, 3], [0.5, np.nan]], r"p must be in \[0, 1\], got nan at index 1"),
        (multinomial_counts, [[3, -1], [1.0, 2, 3]], "n must be in .*got -1 at index 1"),
        (multinomial_counts, [[3, 3], [[1.0, 2, 3], [0, 0, 0]]], "only zeros in row 1"),
        (multinomial_counts, [[3, 3], [[1.0, 2, 3], [1, 2, -1]]], "got -1.0 in row 1 at index 2"),
    ],
)
def test_bad_parameters(backend, function, arguments, message):
    generator = gk.Generator(0)
    with pytest.raises(ValueError, match=message):
        function(*arguments, rng=generator)
    assert generator.state["step"] == 0
    good, bad = function(*arguments, check=False)
    assert np.all(good >= 0)
    assert np.all(bad == -1)


def test_trials_must_be_whole_and_fit_int64():
    for n, error in (
        (2.5, TypeError),
        (np.float32([2]), TypeError),
        (2**63, ValueError),
        (np.uint64([2**63]), ValueError),
    ):
        with pytest.raises(error, match="n must be"):
            binomial(n, 0.5)
