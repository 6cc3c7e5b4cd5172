import copy
import functools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.calibration import Histogram, calibrate, entropy_curve
from tests.support import DATA, FLOATS, assert_same_bits, host

METHODS = ["max", "percentile", "mse", "entropy"]
NORMAL = np.random.default_rng(0).standard_normal(200_000).astype(np.float32)
methods = pytest.mark.parametrize("method", METHODS)


def of(*batches, **options):
    return functools.reduce(Histogram.update, batches, Histogram(**options))


def assert_counts_are_numpys(counts, edges, x):
    magnitudes = np.abs(np.asarray(x, np.float64))
    magnitudes = magnitudes[(magnitudes > 0) & np.isfinite(magnitudes)]
    assert edges[-1] / 2 <= magnitudes.max() < edges[-1]
    np.testing.assert_array_equal(counts, np.histogram(magnitudes, edges)[0])


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "int64"])
@pytest.mark.parametrize("bins", [16, 4096, 2**14])
@pytest.mark.parametrize("start", [0, 1])
def test_counts_equal_numpys(put, dtype, bins, start):
    # The range grows again and again within one batch.
    x = (NORMAL[:70_001].clip(-3, 3) * np.geomspace(0.01, 40, 70_001)).astype(dtype)
    h = of(put(x)[start:], bins=bins)
    x = x[start:].astype(np.float64)
    assert_counts_are_numpys(h.counts, h.edges, x)
    assert (h.count, h.zeros, h.skipped, h.min, h.max) == (x.size, np.sum(x == 0), 0, x.min(), x.max())


@pytest.mark.parametrize("shape", [(9000, 3), (5, 3, 4001), (300, 3, 64), (1, 3, 9001), (2, 3, 70_000 // 6)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_each_channel_is_its_own_histogram(backend, shape, axis):
    x = NORMAL[: np.prod(shape)].reshape(shape).swapaxes(1, axis).copy()
    channels = np.moveaxis(x, axis, 0)
    channels[1] *= 1000
    channels[2] = 0
    h = of(x / 4, x, axis=axis, bins=256)
    with gk.use_backend("numpy"):
        singles = [of(channel / 4, channel, bins=256) for channel in channels]
        expected = [np.array([single.threshold(method) for single in singles]) for method in METHODS]
    assert h == Histogram.stack(singles)
    assert_same_bits([h.threshold(method) for method in METHODS], expected)


@given(st.data(), st.sampled_from([16, 32, 64]))
def test_any_order_split_and_merge_give_one_state(backend, data, width):
    values = data.draw(st.lists(st.floats(width=width), min_size=1, max_size=30))
    options = {"bins": 16, "nonfinite": "skip"}
    with gk.use_backend("numpy"):
        whole = of(np.array(values), **options)
    shuffled = np.array(data.draw(st.permutations(values)), f"float{width}")
    parts = [Histogram(**options) for _ in range(3)]
    for batch in np.split(shuffled, sorted(data.draw(st.lists(st.integers(0, len(values)), max_size=4)))):
        parts[data.draw(st.integers(0, 2))].update(batch)
    merged = parts[0].merge(parts[1].merge(parts[2]))
    assert merged == whole
    assert pickle.loads(pickle.dumps(merged)) == whole
    search = {"bits": 3, "percentile": 70, "max_clipped": 1, "check": False}
    sizes = [abs(value) for value in values if 0 < abs(value) < np.inf]
    may_pass_the_fine_bins = min(sizes, default=1) < max(sizes, default=1) * 2.0**-30
    for method in METHODS:
        got = merged.threshold(method, **search)
        with gk.use_backend("numpy"):
            assert_same_bits(got, whole.threshold(method, **search))
        if not (np.isnan(got) and may_pass_the_fine_bins and method in ("percentile", "entropy")):
            assert 0 <= got <= max(-whole.min, whole.max) if whole.count else np.isnan(got)


@pytest.mark.parametrize("scale", [2.0**-145, 2.0**125])
def test_the_ends_of_float32(backend, scale):
    x = (NORMAL[:5000].astype(np.float64) * scale).astype(np.float32)
    h = of(x)
    assert_counts_are_numpys(h.counts, h.edges, x)


def test_order_does_not_matter(backend):
    assert of([1], [3]) == of([3], [1]) != of([3], [2])
    assert of(np.zeros(100), NORMAL) == of(np.append(np.zeros(100), NORMAL))
    assert of([0.001], [10]).counts.shape == of([0.001]).counts.shape
    assert of(NORMAL, 4 * NORMAL) == of(4 * NORMAL, NORMAL)
    twice = of(NORMAL)
    assert twice.merge(twice) == of(NORMAL, NORMAL)


@methods
def test_zeros_move_no_threshold(backend, method):
    assert calibrate(np.maximum(NORMAL, 0), method) == calibrate(NORMAL[NORMAL > 0], method)
    assert calibrate(np.zeros(10), method) == 0


@methods
def test_awkward_data_is_not_clipped(backend, method):
    assert calibrate(np.full(1000, -2.0), method) == 2
    assert calibrate(np.random.default_rng(0).uniform(0.5, 1, 200_000), method) == pytest.approx(1, rel=0.01)
    assert calibrate(np.arange(16), method) == pytest.approx(15, rel=0.01)
    x = np.array([-54800, 1, 54800], np.float16)
    assert calibrate(x, method) == calibrate(x.astype(np.float32), method) == pytest.approx(54800, rel=0.01)


def test_large_counts_are_exact(backend):
    h = of(np.ones(2**24 + 1000, np.float32))
    assert h.count == h.counts.max() == 2**24 + 1000
    h = of(NORMAL)
    before = [h.threshold(method, percentile=99) for method in METHODS[:3]]
    for _ in range(40):
        h.merge(h)
    assert h.count == NORMAL.size << 40
    assert [h.threshold(method, percentile=99) for method in METHODS[:3]] == before


@pytest.fixture(scope="module", params=["resnet50_relu", "resnet50_conv", "distilbert_ffn"])
def activations(request):
    return np.load(DATA / "activations.npz")[request.param]


@pytest.mark.parametrize("percentile", [0, 50, 99.9, 100])
def test_percentile_is_numpys_to_within_a_bin(backend, activations, percentile):
    h, magnitudes = of(activations), np.abs(activations[activations != 0])
    expected = np.percentile(magnitudes, percentile, method="inverted_cdf")
    assert expected <= h.threshold(percentile=percentile) <= expected + h.edges[1]


@pytest.mark.parametrize("bits", [4, 8])
def test_mse_is_as_good_as_a_search_on_the_values(backend, activations, bits):
    x, steps = activations.astype(np.float64), 2 ** (bits - 1) - 1

    def error(t):
        return np.mean((np.rint(x * steps / t).clip(-steps, steps) * t / steps - x) ** 2)

    best = min(map(error, np.linspace(0.02, 1, 50) * np.abs(x).max()))
    assert error(calibrate(x, "mse", bits=bits)) <= 1.01 * best


@pytest.mark.parametrize("max_clipped", [0, 1e-5, 1e-4, 1])
def test_entropy_is_the_guarded_search_on_mirrored_bins(backend, activations, max_clipped):
    h, magnitudes = of(activations), np.abs(activations[activations != 0])
    with gk.use_backend("numpy"):
        edges, curve = entropy_curve(np.append(h.counts[:0:-1], h.counts), np.append(-h.edges[:0:-1], h.edges[1:]))
    clipped = magnitudes.size - np.sort(magnitudes).searchsorted(edges)
    allowed = (clipped <= max_clipped * magnitudes.size) & (edges - h.edges[1] <= magnitudes.max())
    expected = min(edges[allowed][curve[allowed].argmin()], magnitudes.max())
    assert h.threshold("entropy", max_clipped=max_clipped) == expected


def test_values_that_are_not_finite(put):
    h, bad = of(put([5.0])), put([1, -np.inf, 2])
    with pytest.raises(ValueError, match=r"must be finite.*got -inf at index 1"):
        h.update(bad)
    assert h == of([5.0])
    for skipping in (of(bad, nonfinite="skip"), Histogram().update(bad, check=False)):
        assert (skipping.count, skipping.skipped, skipping.min, skipping.max) == (2, 1, 1, 2)


def test_batches_of_any_shape_and_place(put):
    h = of(np.ones((1, 3)), put(np.ones((1, 5))), np.ones((0, 2)))
    assert h.count == 8
    assert type(of(put([2.0])).threshold()) in (type(put([2.0])), np.float64)
    assert host(Histogram().merge(h).merge(Histogram()).threshold()) == 1
    for data in ([[1, 2, 3], [1, 2, 3, 4, 5]], [4, 5], iter([np.array(5)])):
        assert host(calibrate(data)) == 5
    assert host(calibrate([[1, 2], [3, 1]], "max", axis=1)).tolist() == [3, 2]


def test_a_copy_and_a_merge_share_nothing(put):
    h = of(put([1.0]))
    for twin in (copy.copy(h), Histogram().merge(h)):
        twin.update(put([8.0])).counts[:] = 0
        assert (h.count, twin.count) == (1, 2)


@pytest.mark.parametrize(
    ("message", "call"),
    {
        "bins must be a power of two": lambda: Histogram(bins=1000),
        "axis must be an axis of shape": lambda: of([1], axis=1),
        "must have 2 channels along axis 0, got 3": lambda: of([1, 2], [1, 2, 3], axis=0),
        "other must have bins=16": lambda: Histogram(bins=16).merge(Histogram()),
        "other must have bins=4096 and axis=0": lambda: Histogram(0).merge(Histogram(1)),
        "other must have 1 channels": lambda: of([1], axis=0).merge(of([1, 2], axis=0)),
        "no values to calibrate on": lambda: calibrate([]),
        "method must be one of": lambda: calibrate((1 / 0 for _ in "x"), "kl"),
        r"percentile must be in \[0, 100\], got nan": lambda: calibrate([1], percentile=np.nan),
        "bits=16 needs at least 65536 bins": lambda: calibrate([1], "mse", bits=16),
    }.items(),
)
def test_errors(backend, message, call):
    with pytest.raises(ValueError, match=message):
        call()


class TestFiles:
    @pytest.mark.parametrize("h", [Histogram(), Histogram(1), of(NORMAL), of([[1, np.nan]], axis=-1, nonfinite="skip")])
    def test_a_round_trip(self, tmp_path, h):
        h.save(tmp_path / "h")
        loaded = Histogram.load(tmp_path / "h")
        assert (loaded, repr(loaded)) == (h, repr(h))
        assert [path.name for path in tmp_path.iterdir()] == ["h"]

    def test_format_version_1_opens(self):
        h = Histogram.load(DATA / "histogram_v1.npz")
        assert h == of([[1.5, 0.0], [-3.0, np.nan], [0.25, 100.0]], axis=1, bins=16, nonfinite="skip")
        assert h.update([[np.inf, -200.0]]).threshold("max").tolist() == [3, 200]

    def test_a_failed_save_keeps_the_old_file(self, tmp_path, monkeypatch):
        of([1]).save(tmp_path / "h")
        monkeypatch.setattr(np, "savez_compressed", lambda file, **_: file.write(b"PK") / 0)
        with pytest.raises(ZeroDivisionError):
            of([2]).save(tmp_path / "h")
        assert [Histogram.load(path) for path in tmp_path.iterdir()] == [of([1])]

    @pytest.mark.parametrize(
        ("message", "changes"),
        [
            ("format version 2", {"gpukern_histogram": 2}),
            ("Object arrays cannot be loaded", {"counts": np.array([None])}),
            ("counts is missing or damaged", {"counts": 1.5}),
            ("do not fit each other", {"bins": 16}),
            ("do not fit each other", {"extremes": [[1.0, 1.5]]}),
            ("do not fit each other", {"extremes": [[np.nan, 1.0]]}),
        ],
    )
    def test_a_wrong_file_is_refused(self, tmp_path, message, changes):
        np.savez(tmp_path / "h.npz", **of([1])._arrays() | changes)
        with pytest.raises(ValueError, match=rf"h\.npz: .*{message}"):
            Histogram.load(tmp_path / "h.npz")

    def test_other_files_are_refused(self, tmp_path):
        (tmp_path / "cut").write_bytes((DATA / "histogram_v1.npz").read_bytes()[:-40])
        for path in (tmp_path / "cut", DATA / "activations.npz", DATA / "distilgpt2_logits.npy"):
            with pytest.raises(ValueError, match="not a saved Histogram"):
                Histogram.load(path)
