"""Choosing, shuffling and the laws of vectors."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import gpukern as gk
from tests.support import assert_frequencies, assert_law, assert_share

pytestmark = pytest.mark.usefixtures("on_numpy")


@pytest.fixture
def rng():
    return gk.random.default_rng(5)


def assert_rows_follow(rows, probabilities):
    """`probabilities` has one for each row that may occur, as a tuple."""
    places = {row: place for place, row in enumerate(probabilities)}
    assert_frequencies(
        np.array([places[tuple(row)] for row in np.asarray(rows).tolist()]), list(probabilities.values())
    )


def test_every_order_is_equally_likely(rng):
    orders = dict.fromkeys(itertools.permutations(range(5)), 1)
    assert_rows_follow(rng.permuted(np.tile(np.arange(5), (24_000, 1)), axis=1), orders)
    assert_rows_follow([rng.permutation(3) for _ in range(400)], dict.fromkeys(itertools.permutations(range(3)), 1))


@pytest.mark.parametrize(("cards", "draws"), [(1000, 1000), (1000, 400), (2**62, 300)])
def test_a_shuffle_is_fisher_and_yatess_with_exactly_uniform_targets(cards, draws):
    """So it is unbiased, and no tie is broken."""
    from gpukern._core.keys import stream_tag
    from gpukern.backends.interface import Law, Stream
    from gpukern.backends.numpy.laws import sample

    rng, targets, deck = gk.random.default_rng(5), np.empty(draws, np.int64), {}
    stream = Stream(rng.state["seed"], stream_tag("", "shuffle"), 0)
    sample(targets, Law("Integers", (np.arange(draws), cards), targets.dtype, np.dtype("f4")), stream, 0)
    for step, target in enumerate(targets.tolist()):
        deck[step], deck[target] = deck.get(target, target), deck.get(step, step)
    assert rng.choice(cards, draws, replace=False).tolist() == [deck[step] for step in range(draws)]


def test_choosing_from_a_huge_range_takes_memory_for_the_result_alone(rng):
    tracemalloc.start()
    chosen = rng.choice(10**15, 5000, replace=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**21
    assert_law(chosen, stats.uniform(0, 1e15).cdf)


def test_choice_follows_its_probabilities(rng):
    p = np.array([0.5, 0, 0.3, 0.2])
    assert_frequencies(rng.choice(4, 20_000, p=p), p)
    assert_frequencies(rng.choice(7, 20_000), np.ones(7))
    pairs = {(a, b): p[a] * p[b] / (1 - p[a]) for a, b in itertools.permutations([0, 2, 3], 2)}
    assert_rows_follow([rng.choice(4, 2, replace=False, p=p) for _ in range(600)], pairs)


@pytest.mark.parametrize(
    "make",
    [list, np.array, lambda x: np.array(x, object), lambda x: np.ma.masked_equal(x, "3"), lambda x: np.array([x, x]).T],
)
def test_any_items_move_as_their_indices_do(make):
    words = [str(number) for number in range(9)]
    order, items = gk.random.default_rng(5).permutation(9).tolist(), make(words)
    expected = np.ma.asarray(make([words[place] for place in order])).tolist()
    assert np.ma.asarray(gk.random.default_rng(5).permutation(items)).tolist() == expected
    assert np.ma.asarray(gk.random.default_rng(5).choice(items, 9, replace=False)).tolist() == expected
    gk.random.default_rng(5).shuffle(items)
    assert np.ma.asarray(items).tolist() == expected


def test_an_axis_keeps_its_lines_together_or_shuffles_each(rng):
    grid = np.arange(60).reshape(3, 20)
    together, apart = rng.permutation(grid, axis=1), rng.permuted(grid, axis=1)
    assert (together - together[0] == grid[:, :1]).all()
    assert (apart - apart[0] != grid[:, :1]).any()
    assert np.sort(apart).tolist() == np.sort(together).tolist() == grid.tolist()
    assert rng.permuted(grid, axis=0, out=grid) is grid
    assert np.sort(grid, 0).ravel().tolist() == list(range(60))


def test_integers_and_bytes_are_uniform(rng):
    assert_frequencies(rng.integers(-3, 4, 20_000, np.int8).astype(int) + 3, np.ones(7))
    assert_frequencies(np.frombuffer(rng.bytes(20_001), np.uint8), np.ones(256))
    assert_share(rng.integers(2, size=20_000, dtype=bool), 0.5)
    assert_law(rng.integers(2**62, 2**64, 20_000, np.uint64), stats.uniform(2.0**62, 3 * 2.0**62).cdf)


def test_multinomial_is_scipys_and_the_last_category_takes_what_is_left(rng):
    rows = [row for row in itertools.product(range(6), repeat=3) if sum(row) == 5]
    law = {row: stats.multinomial.pmf(row, 5, [0.2, 0.3, 0.5]) for row in rows}
    assert_rows_follow(rng.multinomial(5, [0.2, 0.3, 0.0], 20_000), law)


def test_multivariate_hypergeometric_is_scipys(rng):
    colors = [3, 0, 5, 2, 4]
    rows = [row for row in itertools.product(*(range(count + 1) for count in colors)) if sum(row) == 6]
    law = dict(zip(rows, stats.multivariate_hypergeom.pmf(rows, colors, 6), strict=True))
    assert_rows_follow(rng.multivariate_hypergeometric(colors, 6, 20_000), law)


@pytest.mark.parametrize("alpha", [[0.3, 2, 5], [1e8, 2e8, 1e8]])
def test_dirichlets_shares_are_betas(rng, alpha):
    shares = rng.dirichlet(alpha, 10_000)
    np.testing.assert_allclose(shares.sum(1), 1, rtol=1e-15)
    for column, own in zip(shares.T, alpha, strict=True):
        assert_law(column, stats.beta(own, sum(alpha) - own).cdf)


@pytest.mark.parametrize("scales", [np.ones(4), np.array([1e-100, 1, 1e100, 1e-9])], ids=["alike", "far apart"])
@pytest.mark.parametrize("rank", [4, 2])
def test_multivariate_normal_has_its_covariance(rng, scales, rank):
    root = np.random.default_rng(0).normal(size=(rank, 4))
    mean, cov = np.arange(4) * scales, root.T @ root * np.outer(scales, scales)
    centred = (rng.multivariate_normal(mean, cov, 10_000) - mean) / scales
    whitened = centred @ np.linalg.pinv(root)
    np.testing.assert_allclose(whitened @ root, centred, atol=1e-12)
    assert_law((whitened**2).sum(1), stats.chi2(rank).cdf)
    for direction in (*np.eye(rank), np.ones(rank) / np.sqrt(rank)):
        assert_law(whitened @ direction, stats.norm.cdf)


@pytest.mark.parametrize(
    "cov", [[[1, 2], [2, 1]], [[1, 0.5], [0.2, 1]], [[-1, 0], [0, 1]], [[1e-20, 1e-19], [1e-19, 1e-20]]]
)
def test_an_invalid_covariance_is_refused_by_default(rng, cov):
    with pytest.raises(ValueError, match="positive-semidefinite"):
        rng.multivariate_normal([0, 0], cov)
    assert rng.state["step"] == 0
    with pytest.warns(RuntimeWarning, match="positive-semidefinite") as caught:
        assert np.isfinite(rng.multivariate_normal([0, 0], cov, check_valid="warn")).all()
    assert caught[0].filename == __file__


@pytest.mark.parametrize("cov", [[[1e8, 0, 0], [0, 1, 2], [0, 2, 1]], np.diag([1e7, -1, 1])])
def test_a_large_variance_hides_no_fault_among_the_small_ones(rng, cov):
    with pytest.raises(ValueError, match="positive-semidefinite"):
        rng.multivariate_normal([0, 0, 0], np.float32(cov))


@pytest.mark.parametrize("scales", [1, np.logspace(-3, 6, 60)], ids=["alike", "far apart"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_singular_sample_covariance_is_valid(rng, dtype, scales):
    data = (np.random.default_rng(0).normal(size=(20, 60)) * scales).astype(dtype)
    draws = rng.multivariate_normal(np.zeros(60), data.T @ data, 4000)
    np.testing.assert_allclose(draws.var(0), (data**2).sum(0), rtol=0.12)


def test_a_gaussian_processs_posterior_is_valid(rng):
    """Its variances are a millionth of the prior's, whose rounding they keep."""
    x = np.linspace(0, 1, 250)
    prior = np.exp(-50 * (x[:, None] - x) ** 2)
    seen = prior[:, ::3]
    cov = prior - seen @ np.linalg.solve(seen[::3] + 1e-6 * np.eye(seen.shape[1]), seen.T)
    np.testing.assert_allclose(rng.multivariate_normal(0 * x, cov, 4000).var(0), cov.diagonal(), rtol=0.12)
