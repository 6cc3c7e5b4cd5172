"""One outlier, which leaves all other values in a histogram's first bin, coarsens no threshold."""

import functools
import pickle

import numpy as np
import pytest

import gpukern as gk
from gpukern.calibration import Histogram, calibrate
from tests.support import assert_same_bits, host

MILLION = np.random.default_rng(0).standard_normal(10**6).astype(np.float32)
NORMAL = MILLION[:20_000]


def beside(outlier, x=NORMAL):
    return np.insert(x, len(x) // 3, outlier)


def percentile_of(x, percentile):
    return np.percentile(np.abs(x[x != 0]).astype(np.float64), percentile, method="inverted_cdf")


def assert_is_just_above(threshold, exact):
    assert exact <= host(threshold) <= 1.03 * exact


def test_a_million_values_and_one_of_a_million(backend):
    x = beside(1e6, MILLION)
    threshold = calibrate(x)
    assert threshold == pytest.approx(4.47, rel=0.03)
    assert_is_just_above(threshold, percentile_of(x, 99.999))


@pytest.mark.parametrize(
    ("dtype", "size", "outlier"),
    [
        *[("float32", 1, outlier) for outlier in (200, -300, 1e4, 1e10)],
        ("float32", 1e-41, 1e-35),
        ("float32", 1e30, 3e38),
        ("float16", 0.01, 6e4),
        ("float64", 1e-200, 1e-190),
        ("int64", 100, 2**40),
    ],
)
@pytest.mark.parametrize("percentile", [50, 99.9])
def test_a_percentile_is_numpys_in_one_array_and_in_any_stream(backend, dtype, size, outlier, percentile):
    x = beside(outlier, (NORMAL.astype(np.float64) * size).astype(dtype))
    threshold = calibrate(x, percentile=percentile)
    assert_is_just_above(threshold, percentile_of(x, percentile))
    for batches in (np.array_split(x, 4), np.array_split(x[np.abs(x).argsort()], 3)):
        assert_same_bits(calibrate(iter(batches), percentile=percentile), threshold)


@pytest.mark.parametrize("percentile", [0, 0.1, 10])
def test_a_low_percentile_is_sharp_too(backend, percentile):
    assert_is_just_above(calibrate(NORMAL, percentile=percentile), percentile_of(NORMAL, percentile))
    assert_is_just_above(calibrate([5.0, 6.0, 7.0], percentile=percentile), 5)


@pytest.mark.parametrize("outlier", [np.float32(1e20), np.float32(-3.4e38), 1e300])
def test_below_the_fine_bins_one_array_is_right_and_a_stream_is_refused(backend, outlier):
    x = beside(outlier, NORMAL[:5000].astype(type(outlier)))
    assert_same_bits(calibrate(x, percentile=99.9), calibrate(beside(1e6, NORMAL[:5000]), percentile=99.9))
    with pytest.raises(ValueError, match=r"too far above the rest.*fill value"):
        calibrate(iter([x]), percentile=99.9)
    assert np.isnan(calibrate(iter([x]), percentile=99.9, check=False))
    with pytest.raises(ValueError, match="too far above the rest to find the threshold of channel 1"):
        calibrate(np.stack([beside(1, NORMAL[:5000]), x]), "entropy", axis=0, max_clipped=1e-3)


@pytest.mark.parametrize("axis", [0, 1])
def test_each_channel_has_its_own_outlier(backend, axis):
    rows = np.stack([beside(outlier, NORMAL[:3000]) for outlier in (1, 1e6, 1e30)] + [np.full(3001, np.nan, "f4")])
    got = calibrate(np.moveaxis(rows, 0, axis).copy(), axis=axis, percentile=99, nonfinite="skip")
    for threshold, row in zip(got, rows[:3], strict=False):
        assert_is_just_above(threshold, percentile_of(row, 99))
    assert np.isnan(got[3])


@pytest.mark.parametrize("outlier", [300, 1e6])
@pytest.mark.parametrize("max_clipped", [1e-4, 1])
def test_the_entropy_search_narrows_to_the_other_values(backend, outlier, max_clipped):
    x = beside(outlier)
    threshold = calibrate(x, "entropy", max_clipped=max_clipped)
    assert np.mean(np.abs(x) > threshold) <= max_clipped
    assert threshold == pytest.approx(calibrate(NORMAL, "entropy", max_clipped=max_clipped), rel=0.25)
    with gk.use_backend("numpy"):
        assert_same_bits(threshold, calibrate(np.array_split(x, 3), "entropy", max_clipped=max_clipped))


@pytest.mark.parametrize(("bits", "copies", "outlier"), [(2, 2**6, 500), (8, 2**20, 1e4), (8, 2**20, 1e6)])
def test_the_least_squared_error_is_that_of_the_values(backend, bits, copies, outlier):
    """With enough values, the centre of the first bin would outweigh the outlier."""
    h, steps = Histogram(bins=1024).update(NORMAL), 2 ** (bits - 1) - 1
    for _ in range(copies.bit_length() - 1):
        h.merge(h)
    x, weights = np.append(NORMAL, outlier).astype(np.float64), np.append(np.full(NORMAL.size, copies), 1)

    def error(t):
        return weights @ (np.rint(x * steps / t).clip(-steps, steps) * t / steps - x) ** 2

    threshold = h.update([outlier]).threshold("mse", bits=bits)
    assert error(threshold) <= 1.02 * min(map(error, np.geomspace(0.5, outlier, 200)))
    with gk.use_backend("numpy"):
        assert_same_bits(threshold, pickle.loads(pickle.dumps(h)).threshold("mse", bits=bits))


def test_the_fine_bins_are_saved_and_compared(tmp_path):
    h = Histogram().update(beside(1e6))
    h.save(tmp_path / "h.npz")
    assert Histogram.load(tmp_path / "h.npz").threshold(percentile=99) == h.threshold(percentile=99) < 3
    assert h != Histogram().update(beside(1e6, 2 * NORMAL))
    for fine in (2 * h._arrays()["fine"], np.zeros((1, 5), int)):
        np.savez(tmp_path / "h.npz", **h._arrays() | {"fine": fine})
        with pytest.raises(ValueError, match="fine bins do not fit"):
            Histogram.load(tmp_path / "h.npz")


@pytest.mark.parametrize("method", ["percentile", "entropy"])
def test_a_file_with_no_fine_bins_is_refused_only_where_they_are_needed(backend, tmp_path, method):
    h = Histogram(bins=1024).update(NORMAL)
    np.savez(tmp_path / "old.npz", **{name: x for name, x in h._arrays().items() if name != "fine"})
    old, search = Histogram.load(tmp_path / "old.npz"), {"percentile": 99, "max_clipped": 0.01}
    assert_same_bits(old.threshold(method, **search), h.threshold(method, **search))
    with pytest.raises(ValueError, match="saved without the fine bins"):
        functools.reduce(Histogram.update, [NORMAL, [1e6]], old).threshold(method, **search)
