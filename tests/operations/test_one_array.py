"""Calibrating one array, its scale, and the arguments that ONNX's own node tests give."""

import ml_dtypes
import numpy as np
import pytest

import gpukern as gk
from gpukern._interop import apply
from gpukern.calibration import Histogram, _calibrate, _streaming, calibrate, extremes, scale
from gpukern.rounding import dequantize, quantize, quantize_blocks
from tests.calls import positive
from tests.support import any_bits, assert_same_bits, computer_of, host


@pytest.mark.parametrize("method", ["max", "percentile", "mse", "entropy"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_channels_taken_a_few_at_a_time_give_the_histograms_thresholds(backend, monkeypatch, method, axis):
    monkeypatch.setattr(_calibrate, "_HISTOGRAM_BYTES", 3 * 8 * 64)
    x, options = (positive(7, 5, 8) - 1) ** 3, {"bits": 4, "percentile": 90}
    wanted = Histogram(axis, 64).update(x).threshold(method, **options)
    assert_same_bits(calibrate(x, method, axis=axis, bins=64, **options), wanted)


@pytest.mark.parametrize("method", ["max", "percentile", "mse", "entropy"])
def test_many_channels_never_have_their_histograms_at_once(backend, monkeypatch, method):
    x, most = np.ones((30_522, 64), np.float32), []

    def thresholds(computer, tally, *search):
        most.append(tally.counts.nbytes)
        if len(most) == 2:
            raise StopIteration
        return computer.memory.zeros((tally.counts.shape[0],), np.dtype(np.float64))

    monkeypatch.setattr(computer_of(backend), "thresholds", thresholds)
    with pytest.raises(StopIteration):
        calibrate(x, method, axis=0)
    assert max(most) < x.nbytes / 3


def test_a_bad_value_is_named_by_its_place_in_the_whole(backend, monkeypatch):
    monkeypatch.setattr(_calibrate, "_HISTOGRAM_BYTES", 1)
    x = np.ones((2, 5), np.float32)
    x[1, 3] = np.nan
    with pytest.raises(ValueError, match=r"got nan at index \(1, 3\)") as refusal:
        calibrate(x, axis=1)
    assert refusal.value.index == (1, 3)


def test_an_interrupted_update_leaves_the_state_before(backend, monkeypatch, tmp_path):
    x = positive(8, 64)
    histogram, before = (Histogram(0, 64).update(backend.memory.upload(x)) for _ in range(2))

    def interrupted(*call, **options):
        apply(*call, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(_streaming, "apply", interrupted)
        for change in (lambda: histogram.update(backend.memory.upload(64 * x)), lambda: histogram.merge(before)):
            with pytest.raises(KeyboardInterrupt):
                change()
    histogram.save(tmp_path / "saved.npz")
    assert Histogram.load(tmp_path / "saved.npz") == histogram == before


def test_a_channel_of_zeros_gets_the_scale_one(put):
    x = put(np.float32([[1, 0]]))
    scales = scale(calibrate(x, axis=1))
    assert host(scales).tolist() == [1 / 127, 1]
    assert host(quantize(x, scales, axis=1)).tolist() == [[127, 0]]


@pytest.mark.parametrize(("dtype", "largest"), [("int8", 127), ("uint8", 255), ("int4", 7), ("float8_e4m3fn", 448)])
def test_the_scale_is_the_quotient(backend, dtype, largest):
    thresholds = np.abs(any_bits("float64"))
    thresholds = thresholds[np.isfinite(thresholds) & (thresholds > 1e-300)]
    assert_same_bits(scale(thresholds, dtype), thresholds / largest)
    with pytest.raises(ValueError, match="threshold must be finite and not negative, got nan at index 1"):
        scale([1.0, np.nan], dtype)


def test_extremes_are_numpys(backend):
    x = positive(4, 5, 6) - 3
    assert_same_bits(extremes(x, 1), [x.min((0, 2)).astype(float), x.max((0, 2)).astype(float)])
    assert [float(end) for end in extremes(x[:0])] == [np.inf, -np.inf]


@pytest.mark.parametrize("offset", [0, 32])
def test_a_shard_without_the_wholes_maximum_is_refused(backend, offset):
    x = positive(32)
    with pytest.raises(ValueError, match=f"offset {offset} needs the whole's global_scale.*or no offset"):
        quantize_blocks(x, "nvfp4", offset=offset)
    with pytest.raises(ValueError, match="needs the whole's global_scale"):
        gk.rounding.fake_quantize(x, "nvfp4", offset=offset)
    with pytest.raises(ValueError, match="needs the whole's max_abs"):
        gk.boosting.discretize_gradients(x, x, offset=offset)
    with pytest.raises(ValueError, match="needs full_shape"):
        gk.init.Xavier()("weight", x.reshape(4, 8), offset=offset)
    quantize_blocks(x, "nvfp4", offset=offset, global_scale=1.0)
    gk.boosting.discretize_gradients(x, x, offset=offset, max_abs=(8, 8))


def test_int4_codes_and_zero_points(backend):
    """The values are those of ONNX's node tests for DequantizeLinear and QuantizeLinear."""
    int4, uint4 = ml_dtypes.int4, ml_dtypes.uint4
    codes, zero = np.array([0, 1, 7, -4, -8], int4), np.array([1], int4)
    assert host(dequantize(codes, np.float32(2), zero_point=zero)).tolist() == [-2, 0, 12, -10, -18]
    codes, zero = np.array([0, 1, 7, 10, 15], uint4), np.array([1], uint4)
    assert host(dequantize(codes, np.float32(2), zero_point=zero)).tolist() == [-2, 0, 12, 18, 28]
    x, scales = np.float32([[0, 2.5, 4.8, 8.6], [-30, -20, 6, 9], [12, 15, 16, 40]]), np.float32([2, 3, 4])
    codes = quantize(x, scales, int4, zero_point=np.ones(3, int4), axis=0)
    assert host(codes).reshape(-1).tolist() == [1, 2, 3, 5, -8, -6, 3, 4, 4, 5, 5, 7]
    assert host(dequantize(int4(-3), 1.0, zero_point=int4(1))) == -4


def test_a_float8_zero_point_is_taken_if_it_is_zero(backend):
    e4m3 = ml_dtypes.float8_e4m3fn
    codes, zero = np.array([0, 0.5, 1, 448, -104], e4m3), np.zeros(1, e4m3)
    assert host(dequantize(codes, np.float32(2), zero_point=zero)).tolist() == [0, 1, 2, 896, -208]
    assert_same_bits(quantize(np.float32([0, 1, 2, 896, -208]), 2.0, e4m3, zero_point=zero), codes)
    with pytest.raises(ValueError, match=r"a float8 zero_point must be 0, got 1\.0"):
        dequantize(codes, 2.0, zero_point=np.ones(1, e4m3))
    with pytest.raises(TypeError, match="needs codes of that dtype"):
        quantize([1.0], 2.0, "int8", zero_point=zero)


def test_a_number_may_come_in_an_array_with_no_axes(backend):
    x = positive(3, 9)
    assert_same_bits(
        gk.random.multinomial(x, np.array(4), np.array(True), rng=1), gk.random.multinomial(x, 4, True, rng=1)
    )
    assert_same_bits(gk.random.bits(np.array(3), rng=1, offset=np.array(2)), gk.random.bits(3, rng=1, offset=2))
    with pytest.raises(TypeError, match="num_samples must be an integer"):
        gk.random.multinomial(x, np.array(4.0))
