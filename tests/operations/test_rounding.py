import ml_dtypes
import numpy as np
import pytest

import gpukern as gk
from gpukern._core.keys import stream_tag
from gpukern.backends.interface import Stream
from gpukern.backends.numpy.philox import words
from gpukern.rounding import stochastic_round
from tests.support import BFLOAT16, FLOATS, SIGMAS, assert_same_bits, assert_share

FORMATS = {
    "bfloat16": "format_info_bfloat16",
    "float16": "format_info_binary16",
    "float8_e4m3fn": "format_info_ocp_e4m3",
    "float8_e5m2": "format_info_ocp_e5m2",
    "float32": "format_info_binary32",
}
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
N = 50_000


def ladder(target):
    """Each finite magnitude of the format (of float32, a sample), and the next one with no upper limit."""
    dtype, info = np.dtype(target), ml_dtypes.finfo(target)
    largest = int(np.array(info.max, dtype).view(f"u{dtype.itemsize}"))
    codes = np.append(np.arange(0, largest, 1 if dtype.itemsize < 4 else 65_521), largest)
    values = codes.astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)
    exponent = np.maximum(np.frexp(values)[1] - 1, info.minexp)
    return values, values + np.ldexp(1.0, np.where(values == 0, info.minexp, exponent) - info.nmant)


def noise_of(count, seed):
    """The 16 random bits that stochastic_round uses for each position."""
    groups = np.arange(count // 8 + 1, dtype=np.uint64)
    return words(Stream(seed, stream_tag("", "stochastic_round"), 0), groups, 0).view(np.uint16).reshape(-1)[:count]


def assert_same_values(got, expected):
    got = got.astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(got)].all()


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("saturate", [False, True])
def test_every_code_against_gfloat(backend, source, target, saturate):
    # The GPU script runs where nothing can be installed.
    gfloat, formats = pytest.importorskip("gfloat"), pytest.importorskip("gfloat.formats")
    low, high = ladder(target)
    # Thirteen bits of fraction are exact in float32 beside any 16-bit format's.
    fractions = np.random.default_rng(0).integers(0, 2**13, (max(2, 20_000 // len(low)), len(low))) / 2**13
    fractions[0] = 0
    with np.errstate(over="ignore"):
        x = (low + fractions * (high - low)).reshape(-1).astype(source)
    x = np.concatenate([x, -x])
    noise = noise_of(len(x), 1).astype(np.int64)
    with np.errstate(all="ignore"):
        expected = gfloat.round_ndarray(
            getattr(formats, FORMATS[target]), x.astype(np.float64), gfloat.RoundMode.Stochastic, saturate, noise, 16
        )
    assert_same_values(stochastic_round(x, target, saturate=saturate, rng=1), expected)


@pytest.mark.parametrize("target", FORMATS)
def test_every_code_has_ml_dtypes_neighbours(extreme_word, target):
    low, high = ladder(target)
    x = np.concatenate([low, low + (high - low) / 4, high - (high - low) / 4])
    with np.errstate(over="ignore", invalid="ignore"):
        expected = np.concatenate([low, *[high if extreme_word else low] * 2]).astype(target).astype(np.float64)
    assert_same_values(stochastic_round(x, target, rng=0), expected)
    assert_same_values(stochastic_round(-x, target, rng=0), -expected)


@pytest.mark.parametrize("source", ["float16", "bfloat16"])
@pytest.mark.parametrize("target", [*FORMATS, "int8"])
def test_every_half_input_is_widened_exactly(backend, source, target):
    x = np.arange(2**16, dtype=np.uint16).view(source)
    with np.errstate(invalid="ignore"):
        widened = x.astype(np.float64)
    assert_same_bits(*(stochastic_round(v, target, rng=2, check=False) for v in (x, widened)))


@pytest.mark.parametrize(
    ("x", "target", "low", "high", "chance"),
    [
        (2.0**-25, "float16", 0, 2.0**-24, 0.5),
        (2.0**-10, "float8_e4m3fn", 0, 2.0**-9, 0.5),
        (2.0**-134, "bfloat16", 0, 2.0**-133, 0.5),
        (1 + 2.0**-9, "bfloat16", 1, 1 + 2.0**-7, 0.25),
        (-65_512, "float16", -65_504, -np.inf, 0.25),
        (448.5, "float8_e4m3fn", 448, np.nan, 1 / 64),
        (-2.125, "int8", -2, -3, 0.125),
        (65_534.75, "uint16", 65_534, 65_535, 0.75),
        (2.0**22 + 0.5, "int32", 2**22, 2**22 + 1, 0.5),
    ],
)
def test_the_chance_is_the_fraction(backend, x, target, low, high, chance):
    rounded = stochastic_round(np.full(N, x, np.float32), target, rng=3).astype(np.float64)
    np.testing.assert_array_equal(rounded[rounded != low], high)
    assert_share(rounded != low, chance)


def test_float64_to_float32_and_integers_to_floats(backend):
    assert_share(stochastic_round(np.full(N, 1 + 2.0**-25), "float32", rng=4) > 1, 0.25)
    assert_share(stochastic_round(np.full(N, 2**24 + 1), "float32", rng=4) > 2**24, 0.5)
    assert_share(stochastic_round(np.full(N, 2.0**-151), "float32", rng=4) > 0, 0.25)


@pytest.mark.parametrize("target", FORMATS)
def test_special_values(backend, target):
    nans = np.tile(np.array([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001], np.uint32).view(np.float32), 1000)
    for saturate in (False, True):
        assert_same_bits(stochastic_round(nans, target, saturate=saturate, rng=5), np.full(3000, np.nan, target))
    x = np.tile(np.array([2, -0.0, 0, np.inf, -np.inf], np.float32), 1000)
    assert_same_values(stochastic_round(x, target, rng=5), x.astype(target).astype(np.float64))
    largest = float(ml_dtypes.finfo(target).max)
    assert_same_values(stochastic_round(x, target, saturate=True, rng=5), x.astype(np.float64).clip(-largest, largest))


def test_saturation_just_above_the_largest(backend):
    assert (stochastic_round(np.full(5000, 448.5, np.float32), "float8_e4m3fn", saturate=True, rng=6) == 448).all()


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", INTEGERS)
def test_integers(extreme_word, source, target):
    limits = np.iinfo(target)
    x = np.array([-np.inf, -1e30, limits.min - 0.5, -3, -2.5, -0.0, 0.25, 7, limits.max + 0.5, 1e30, np.inf], source)
    exact = x.astype(np.float64)
    away = np.copysign(np.ceil(np.abs(exact)), exact)
    expected = (away if extreme_word else np.trunc(exact)).clip(limits.min, limits.max).astype(target)
    assert_same_bits(stochastic_round(x, target, rng=0), expected)


@pytest.mark.parametrize("source", FLOATS)
def test_nan_to_an_integer(backend, put, source):
    x = np.array([[1, 2], [np.nan, np.nan]], source)
    out = put(np.full((2, 2), 9, np.int8))
    with pytest.raises(ValueError, match=r"^x must have no NaN when rounded to int8, got nan at index \(1, 0\)$"):
        stochastic_round(put(x), "int8", out=out, rng=0)
    assert_same_bits(out, np.full((2, 2), 9, np.int8))
    assert stochastic_round(x, "int8", rng=0, check=False).tolist() == [[1, 2], [0, 0]]


def test_successive_calls_and_neighbours_have_independent_noise(backend):
    generator, x = gk.Generator(0), np.full(N, 0.5, np.float32)
    first, second = (stochastic_round(x, "int8", rng=generator) for _ in range(2))
    for other in (second, np.roll(first, 1), np.roll(first, 8)):
        assert abs(np.corrcoef(first, other)[0, 1]) < SIGMAS / np.sqrt(N)


def test_float8_keeps_its_dtype_on_the_host_and_on_a_device(put):
    x = np.array([1.0, -2.0], np.float32)
    expected = x.astype(ml_dtypes.float8_e5m2)
    assert_same_bits(stochastic_round(x, ml_dtypes.float8_e5m2, rng=0), expected)
    assert_same_bits(stochastic_round(x, "float8_e5m2", rng=0, out=np.empty_like(expected)), expected)
    on_device = stochastic_round(put(x), "float8_e5m2", rng=0)
    assert_same_bits(on_device, expected)
    assert_same_bits(stochastic_round(put(x), BFLOAT16, rng=0), x.astype(BFLOAT16))
