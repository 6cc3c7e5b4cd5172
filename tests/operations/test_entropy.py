import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.calibration import entropy_curve, entropy_threshold
from tests.support import DATA, assert_same_bits, reference


def smoothed(v):
    zeros = np.sum(v == 0)
    if zeros == len(v) or (loss := 1e-4 * zeros / (len(v) - zeros)) >= 1:
        return None
    v = np.where(v == 0, 1e-4, v - loss)
    return v / v.sum()


def by_definition(counts, levels):
    """The definition in docs/algorithms.md, step by step."""
    counts, centre, curve = np.asarray(counts, np.float64), len(counts) // 2, []
    for i in range(levels // 2, centre + 1):
        p = counts[centre - i : centre + i + 1].copy()
        s = p.copy()
        p[0] += counts[: centre - i].sum()
        p[-1] += counts[centre + i + 1 :].sum()
        s[0] = 0
        group = np.minimum(np.arange(len(p)) // (len(p) // levels), levels - 1)
        means = np.bincount(group, s) / np.maximum(np.bincount(group, s != 0), 1)
        p, r = smoothed(p), smoothed(np.where(p != 0, means[group], 0))
        curve.append(np.inf if p is None or r is None else np.sum(p * np.log(p / r)))
    return np.array(curve)


def symmetric(bins, peak=1.0):
    return np.linspace(-peak, peak, bins + 1)


def assert_follows_definition(counts, levels):
    edges = symmetric(len(counts))
    thresholds, curve = entropy_curve(counts, edges, levels)
    np.testing.assert_allclose(curve, by_definition(counts, levels), rtol=1e-11, atol=3e-13)
    assert_same_bits(thresholds, edges[len(counts) // 2 + levels // 2 + 1 :])
    best = curve.argmin() if np.isfinite(curve).any() else -1
    assert_same_bits(entropy_threshold(counts, edges, levels), (thresholds[best], curve[best]))
    with gk.use_backend("numpy"):
        assert_same_bits(curve, entropy_curve(counts, edges, levels)[1])


@pytest.fixture(scope="module")
def mxnet():
    data = dict(np.load(DATA / "mxnet_entropy.npz"))
    return data | {"edges": np.stack([symmetric(8001, float(peak)) for peak in data["amax"]])}


def test_real_histograms_against_mxnet_and_float64(backend, mxnet):
    thresholds, curves = entropy_curve(mxnet["counts"], mxnet["edges"])
    threshold, divergence = entropy_threshold(mxnet["counts"], mxnet["edges"])
    rows = np.arange(30)
    assert_same_bits(threshold, thresholds[rows, mxnet["float64_index"]])
    np.testing.assert_allclose(divergence, mxnet["float64_divergence"], rtol=0, atol=1e-12)
    np.testing.assert_allclose(divergence, mxnet["mxnet_divergence"], rtol=0, atol=5e-5)
    theirs = np.abs(thresholds - mxnet["mxnet_threshold"][:, None]).argmin(1)
    np.testing.assert_allclose(curves[rows, theirs], divergence, rtol=0, atol=5e-5)


def test_a_whole_real_curve(backend, mxnet):
    assert_follows_definition(mxnet["counts"][7], 255)


@given(
    half=st.integers(1, 300),
    levels=st.integers(1, 300),
    density=st.sampled_from([0.004, 0.012, 0.05, 0.5, 1]),
    largest=st.sampled_from([2, 10, 10**6, 2**52]),
    seed=st.integers(0, 1000),
)
def test_random_histograms(backend, half, levels, density, largest, seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, largest, 2 * half + 1) * (rng.random(2 * half + 1) < density)
    assert_follows_definition(counts, 2 * (levels % half) + 3)


@pytest.mark.parametrize("bins", [{4000: 5, 7000: 1}, {0: 1, 3999: 1, 8000: 3}, {100: 1, 101: 10**6}])
def test_two_or_three_non_zero_bins(backend, bins):
    counts = np.zeros(8001, np.int64)
    counts[list(bins)] = list(bins.values())
    assert_follows_definition(counts, 255)


def test_windows_so_sparse_that_smoothing_fails(backend):
    counts = np.zeros(10_301, np.int64)
    counts[5150] = 4
    assert np.isinf(by_definition(counts, 9901)).sum() in range(1, 200)
    assert_follows_definition(counts, 9901)


def test_all_zeros_give_the_widest_threshold(backend):
    threshold, divergence = entropy_threshold(np.zeros(301, np.int64), symmetric(301, 2.0))
    assert (threshold, divergence) == (2.0, np.inf)
    assert type(threshold) is np.float64


@pytest.mark.parametrize("dtype", ["uint32", "uint64", "float32", "float64"])
def test_large_counts_in_any_dtype(backend, dtype):
    counts = np.array([1, 0, 5, 3 * 2**30, 3 * 2**30, 2, 9])
    assert_follows_definition(counts, 3)
    assert_same_bits(entropy_curve(counts.astype(dtype), symmetric(7), 3), entropy_curve(counts, symmetric(7), 3))


@pytest.mark.parametrize("edge_shape", [(), (3,), (2, 1), (2, 3)])
def test_batches_equal_single_histograms(backend, edge_shape):
    rng = np.random.default_rng(0)
    counts, edges = rng.integers(0, 50, (2, 3, 41)), (1 + rng.random((*edge_shape, 1))) * symmetric(41)
    got = entropy_threshold(counts, edges, 5)
    for index in np.ndindex(2, 3):
        single = entropy_threshold(counts[index], np.broadcast_to(edges, (2, 3, 42))[index], 5)
        assert (got[0][index], got[1][index]) == single
    assert entropy_curve(counts[:0], symmetric(41), 5)[1].shape == (0, 3, 19)


@pytest.mark.parametrize(
    ("count", "edge", "message"),
    [
        (-1, 0, "counts must be whole numbers.*got -1.0 at bin 4 of histogram 1"),
        (0.5, 0, "counts must be whole numbers.*got 0.5 at bin 4 of histogram 1"),
        (np.nan, 0, "counts must be whole numbers.*got nan at bin 4 of histogram 1"),
        (0.75 * 2**62, 0, "counts must sum to less than"),
        (1, np.nan, "edges must be finite and increasing, got nan at index 4 of histogram 1"),
        (1, -1, "edges must be finite and increasing, got -1.0 at index 4 of histogram 1"),
    ],
)
def test_a_bad_histogram(backend, count, edge, message):
    counts, edges = np.ones((2, 7)), np.tile(symmetric(7), (2, 1))
    counts[1, 4:6], edges[1, 4] = count, edge
    for search in (entropy_threshold, entropy_curve):
        with pytest.raises(ValueError, match=message):
            search(counts, edges, 3)
        for result in search(counts, edges, 3, check=False):
            assert np.isfinite(result[0]).all()
            assert np.isnan(result[1]).all()


@pytest.mark.parametrize(("multiprocessors", "reverse"), [(15, False), (132, True)])
@pytest.mark.parametrize("bins", [513, 8001, 20_001])
@pytest.mark.against_reference
def test_histograms_that_blocks_share(backend, monkeypatch, multiprocessors, reverse, bins):
    monkeypatch.setattr(backend.memory, "multiprocessors", multiprocessors, raising=False)
    monkeypatch.setattr(backend.memory, "reverse", reverse, raising=False)
    counts = np.random.default_rng(bins).poisson(1e5 * np.exp(-(symmetric(bins - 1, 3.6) ** 2)), (4, bins))
    # Bad in the last part alone; and only once the first part's sum is added to the last's.
    counts[2, -2], counts[3, [0, -1]] = -1, 2**61
    expected = reference(entropy_curve, counts, symmetric(bins), 9, check=False)
    assert np.isnan(expected[1]).all(1).tolist() == [False, False, True, True]
    assert_same_bits(entropy_curve(counts, symmetric(bins), 9, check=False), expected)
