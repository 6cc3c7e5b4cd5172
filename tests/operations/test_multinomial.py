import itertools
from fractions import Fraction

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends.numpy import categorical, race
from gpukern.backends.plans import race as race_plan
from tests.support import DATA, FLOATS, assert_frequencies, assert_same_bits, assert_share, host

N = 20_000


def repeated(weights, rows, dtype=np.float32):
    return np.tile(np.array(weights, dtype), (rows, 1))


@pytest.mark.parametrize("length", [3, 1024, 3000])
@pytest.mark.parametrize("draws", [1, 200])
def test_a_zero_weight_is_never_drawn(extreme_word, length, draws):
    weights = np.zeros(length, np.float32)
    weights[length // 2] = 1
    assert (gk.random.multinomial(weights, draws, True, rng=0) == length // 2).all()
    weights[1] = 1e-30
    if length > 3:
        assert gk.random.multinomial(weights, 2, rng=0).tolist() == [length // 2, 1]


@pytest.mark.parametrize("length", [2, 7, 33, 1000, 1025, 5000])
def test_frequencies_with_replacement(backend, length):
    weights = np.random.default_rng(length).gamma(0.5, size=length).astype(np.float32)
    weights[2::5] = 0
    assert_frequencies(gk.random.multinomial(weights, 5 * N, True, rng=1), weights)


def test_frequencies_of_single_draws(backend):
    assert_frequencies(gk.random.multinomial(repeated([1, 0, 2, 3, 4], N), rng=2), [1, 0, 2, 3, 4])


def test_frequencies_of_real_tokens(backend):
    logits = np.load(DATA / "distilgpt2_logits.npy")
    weights = np.exp(logits - logits.max(1, keepdims=True))
    for row, draws in zip(weights, gk.random.multinomial(weights, 5 * N, True, rng=3), strict=True):
        assert_frequencies(draws, row)


@pytest.mark.parametrize(
    ("dtype", "unit"), [("float32", 2.0**-149), ("float32", 2.0**125), ("float64", 2.0**-1074), ("float64", 2.0**1021)]
)
@pytest.mark.parametrize(("draws", "replacement"), [(1, False), (40, True), (3, False)])
def test_a_power_of_two_in_the_weights_changes_nothing(backend, dtype, unit, draws, replacement):
    weights = np.random.default_rng(0).integers(0, 8, (3, 2500)).astype(dtype)
    scaled = gk.random.multinomial(weights * weights.dtype.type(unit), draws, replacement, rng=4)
    assert_same_bits(scaled, gk.random.multinomial(weights, draws, replacement, rng=4))


@pytest.mark.parametrize("dtype", [*FLOATS, "int32", "uint8", "bool"])
@pytest.mark.parametrize(("draws", "replacement"), [(1, False), (40, True), (3, False)])
def test_the_dtype_of_the_weights_changes_nothing(backend, dtype, draws, replacement):
    weights = np.random.default_rng(0).integers(0, 100, (2, 2100)).astype(dtype)
    expected = gk.random.multinomial(weights.astype(np.float32), draws, replacement, rng=5)
    assert_same_bits(gk.random.multinomial(weights, draws, replacement, rng=5), expected)


@pytest.mark.parametrize("length", [5, 700, 9000])
def test_more_draws_continue_the_same_sequence(backend, length):
    weights = np.random.default_rng(1).random((3, length), np.float32)
    many = gk.random.multinomial(weights, 300, True, rng=6)
    for draws, replacement in ((1, False), (1, True), (3, True), (17, True)):
        assert_same_bits(gk.random.multinomial(weights, draws, replacement, rng=6), many[:, :draws])
    order = gk.random.multinomial(weights, length, rng=6)
    assert (np.sort(order) == np.arange(length)).all()
    for draws in (2, length // 10 + 2, min(length, 512)):
        assert_same_bits(gk.random.multinomial(weights, draws, rng=6), order[:, :draws])


def test_each_probability_is_right_to_the_documented_floor():
    # One large weight among many that each lie just under a step of its tile's scale.
    weights = np.full((1, 5 * 1024), 0.999 * 2.0**-51)
    weights[0, 0], weights[0, 1500] = 1, 2.0**-51
    tables = categorical.Tables(weights, draws=10)
    tile_shares, within = (
        np.diff(tables._tile_sums[0], prepend=0).tolist(),
        np.diff(tables._running, prepend=0).tolist(),
    )
    total = sum(map(Fraction, weights[0]))
    got = [
        Fraction(share, sum(tile_shares)) * Fraction(w, sum(row))
        for share, row in zip(tile_shares, within, strict=True)
        for w in row
    ]
    assert max(abs(p - Fraction(w) / total) for p, w in zip(got, weights[0], strict=True)) < 2**-32
    assert got[1500] > 0


def test_a_long_row_loses_no_mass(backend):
    weights = np.repeat(np.array([2, 1], np.float32), 2**23)
    assert_share(gk.random.multinomial(weights, 2000, True, rng=7) >= 2**23, 1 / 3)


def test_a_category_past_two_to_the_24(backend):
    weights = np.zeros(2**24 + 2, np.float32)
    weights[-1] = 1
    assert gk.random.multinomial(weights, rng=8).tolist() == [16_777_217]


def test_a_one_hot_float16_row(backend):
    weights = np.zeros(150_000, np.float16)
    weights[123_457] = 1
    for draws in (1, 1000):
        assert (gk.random.multinomial(weights, draws, True, rng=9) == 123_457).all()


def test_a_long_tail_keeps_its_mass(backend):
    weights = np.exp(np.append(0, np.full(262_144, -20.5))).astype(np.float32)
    assert_share(gk.random.multinomial(weights, 500_000, True, rng=10) > 0, 3.2761e-4)


@pytest.mark.parametrize(("dtype", "tiny"), [("float32", 1e-10), ("float32", 1e-45), ("float64", 5e-324)])
def test_tiny_weights_come_last_in_fair_order(backend, dtype, tiny):
    order = gk.random.multinomial(repeated([1, tiny, tiny], 4000, dtype), 3, rng=11)
    assert (order[:, 0] == 0).all()
    assert_share(order[:, 1] == 1, 0.5)


def test_without_replacement_is_drawing_one_by_one(backend):
    pairs = gk.random.multinomial(repeated([1, 2, 3, 4], 2 * N), 2, rng=12)
    for category, inclusion in enumerate([0.234524, 0.441270, 0.608333, 0.715873]):
        assert_share((pairs == category).any(1), inclusion)
    assert_share((pairs == (3, 2)).all(1), 0.2)
    chances = [(i != j) * (i + 1) * (j + 1) / (9 - i) for i, j in itertools.product(range(4), repeat=2)]
    assert_frequencies(4 * pairs[:, 0] + pairs[:, 1], chances)


def test_first_draws_from_long_rows_without_replacement(backend):
    weights = np.tile(np.array([1, 2, 0, 5], np.float32), 150)
    assert_frequencies(gk.random.multinomial(repeated(weights, 400), 2, rng=13) % 4, [1, 2, 0, 5])


@pytest.mark.parametrize("pattern", ["flat", "rising", "peaked", "sparse", "every octave", "one column"])
@pytest.mark.parametrize("draws", [40, 513, 5000])
def test_filtering_the_race_changes_no_winner(backend, monkeypatch, pattern, draws):
    rng, length = np.random.default_rng(2), 20_001
    weights = {
        "flat": np.ones(length),
        "rising": np.geomspace(1e-30, 1e30, length),
        "peaked": np.exp(5 * rng.standard_normal(length)),
        "sparse": np.arange(length) % 400 == 7,
        "every octave": np.exp2(rng.uniform(-149, 127, length)),
        "one column": np.where(np.arange(length) % 320 == 0, 1e9, 1e-9),
    }[pattern].astype(np.float32)
    got = gk.random.multinomial(weights, draws, rng=14, check=False)
    monkeypatch.setattr(race.Race, "contenders", lambda self, _: np.ones(self.weights.shape, bool))
    with gk.use_backend("numpy"):
        assert_same_bits(got, gk.random.multinomial(weights, draws, rng=14, check=False))


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float32", 1e-42), ("float32", 3e38), ("float64", 1e-320), ("float64", 1)]
)
def test_fewer_draws_are_the_start_of_a_full_permutation(backend, dtype, scale):
    weights = (np.random.default_rng(3).uniform(0.1, 1, (2, 6200)) * scale).astype(dtype)
    whole = gk.random.multinomial(weights, 6200, rng=15)
    assert (np.sort(whole) == np.arange(6200)).all()
    for draws in (64, 65, 2049):
        assert_same_bits(gk.random.multinomial(weights, draws, rng=15), whole[:, :draws])


@pytest.mark.kernels
def test_no_number_of_draws_times_every_category(monkeypatch):
    """What once made the 513th draw cost as much as a full permutation."""
    counts, merge_sort = [], race_plan._RaceLauncher.merge_sort

    def record(self, runners, listed, expected):
        self.device.memory.on_arrays(lambda _, own: counts.append(int(host(own)[0])), listed)
        merge_sort(self, runners, listed, expected)

    monkeypatch.setattr(race_plan._RaceLauncher, "merge_sort", record)
    with gk.use_backend("emulated"):
        for draws in (513, 4000):
            gk.random.multinomial(np.ones(40_000, np.float32), draws, rng=0)
            assert draws <= counts.pop() < 1.3 * draws


def test_too_few_positive_weights(backend):
    with pytest.raises(ValueError, match="at least num_samples=2 positive values without replacement, got 1 in row 0"):
        gk.random.multinomial([0, 0, 5, 0], 2, rng=0)
    assert host(gk.random.multinomial([0, 0, 5, 0], 2, rng=0, check=False)).tolist() == [-1, -1]


def test_a_bad_row_is_named_and_the_next_call_works(backend):
    with pytest.raises(ValueError, match=r"^weights must be finite and not negative, got nan in row 1 at index 1$"):
        gk.random.multinomial([[0, 1], [1, np.nan]], rng=0)
    assert host(gk.random.multinomial([[0, 1], [1, -0.0]], rng=0)).tolist() == [[1], [0]]


@pytest.mark.parametrize("length", [6, 3000])
@pytest.mark.parametrize(("draws", "replacement"), [(1, False), (100, True), (3, False), (-1, False)])
def test_bad_rows_give_minus_one_unchecked(backend, length, draws, replacement):
    draws = length if draws < 0 else draws
    weights = np.ones((7, length), np.float32)
    good = gk.random.multinomial(weights, draws, replacement, rng=0)
    weights[1:5, -2], weights[5] = [np.nan, np.inf, -1, -1e-45], 0
    got = gk.random.multinomial(weights, draws, replacement, rng=0, check=False)
    assert (got[1:6] == -1).all()
    assert_same_bits(got[[0, 6]], good[[0, 6]])
    for row in range(1, 6):
        with pytest.raises(ValueError, match="in row 1"):
            gk.random.multinomial(weights[[0, row]], draws, replacement, rng=0)


def test_shapes(backend):
    assert gk.random.multinomial(np.ones((2, 3, 5), np.float32), 4, rng=0).shape == (2, 3, 4)
    assert gk.random.multinomial(np.ones((0, 5), np.float32), 2, rng=0).shape == (0, 2)
    assert gk.random.multinomial(np.ones(5, np.float32), 0, rng=0).shape == (0,)
