"""`stochastic_add` on lists of arrays."""

import itertools

import numpy as np
import pytest

import gpukern as gk
from gpukern.rounding import stochastic_add
from tests.support import BFLOAT16, SIGMAS, assert_same_bits, host, reference

NARROW = ("float16", "bfloat16", "float32")


def normal(shape, dtype, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


@pytest.mark.parametrize("dtype", NARROW)
def test_the_first_array_has_the_bits_of_a_call_on_it_alone(put, dtype):
    x, update = put(normal(1001, dtype)), put(normal(1001, "float32", 1))
    got = stochastic_add([x, x], [update, update], -0.01, beta=0.9, rng=3)
    assert_same_bits(got[0], stochastic_add(x, update, -0.01, beta=0.9, rng=3))


def test_each_array_is_rounded_without_bias_and_apart_from_the_others(put):
    size, chance = 20_000, 0.25
    x, updates = ([put(np.ones(size, BFLOAT16)) for _ in range(4)] for _ in range(2))
    rose = np.array([host(own) == 1 + 2**-7 for own in stochastic_add(x, updates, chance * 2**-7, rng=0)])
    for events, p in [(own, chance) for own in rose] + [(a & b, chance**2) for a, b in itertools.combinations(rose, 2)]:
        assert abs(events.mean() - p) < SIGMAS * np.sqrt(p * (1 - p) / size)


@pytest.mark.parametrize("count", [7, 450])
def test_any_shapes_and_dtypes_give_a_neighbour_of_the_exact_sum(put, count):
    """450 arrays take more than one launch."""
    shapes = itertools.cycle([(), (0, 3), (1,), (9, 15), (128,), (3,), (17_000 if count < 10 else 8,)])
    dtypes = itertools.cycle([("bfloat16", "float32"), ("float16", "float64")] if count < 10 else [("bfloat16", "f4")])
    layouts = list(zip(range(count), shapes, dtypes, strict=False))
    x, updates = ([normal(shape, pair[side], 2 * i + side) for i, shape, pair in layouts] for side in (0, 1))
    outs = list(map(put, x))
    assert stochastic_add(outs, list(map(put, updates)), 0.01, rng=1, out=outs) is outs
    assert_same_bits(outs, reference(stochastic_add, x, updates, 0.01, rng=1))
    for got, own, update in zip(outs, x, updates, strict=True):
        exact = own.astype(float) + 0.01 * update.astype(float)
        got = host(got)
        below, above = (np.nextafter(got, np.array(end, got.dtype)).astype(float) for end in (-np.inf, np.inf))
        assert ((below < exact) & (exact < above)).all()


def test_shards_have_the_bits_of_the_whole(put):
    x, updates = ([normal((6, 10, 13), "bfloat16", seed + place) for place in range(3)] for seed in (0, 3))
    wholes = reference(stochastic_add, x, updates, 0.01, rng=2)
    cuts = [np.s_[2:5], np.s_[1:4, 3:9, 5:12], np.s_[:]]
    parts, own_updates = ([put(own[cut]) for own, cut in zip(side, cuts, strict=True)] for side in (x, updates))
    got = stochastic_add(
        parts, own_updates, 0.01, rng=2, offset=[2, (1, 3, 5), 0], full_shape=[None, (6, 10, 13), None]
    )
    assert_same_bits(got, [np.ascontiguousarray(whole[cut]) for whole, cut in zip(wholes, cuts, strict=True)])


def test_arrays_that_take_a_launch_each_get_the_bits_of_one_call(backend):
    x, updates = ([normal((9, 15), "bfloat16", seed + place) for place in range(3)] for seed in (0, 3))
    shards = {"offset": [0, 3, (1, 2)], "full_shape": [None, None, (11, 19)]}
    expected = stochastic_add(x, updates, 0.01, rng=gk.Generator(2), **shards)
    x[1].flags.writeable = False
    assert_same_bits(stochastic_add(x, updates, 0.01, rng=gk.Generator(2), **shards), expected)


def test_strided_arrays_are_written_where_they_lie(backend):
    base, update = normal((8, 6), "bfloat16"), normal((3, 8), "float32")
    expected = base.copy()
    expected.T[::2] = stochastic_add([base.T[::2].copy()], [update], rng=0)[0]
    stochastic_add([base.T[::2]], [update], rng=0, out=[base.T[::2]])
    assert_same_bits(base, expected)


def test_out_may_be_another_view_of_x_or_the_update(put):
    x, update = (put(normal(300, "bfloat16", seed)) for seed in (0, 1))
    expected = stochastic_add([x, update], [x, update], 0.01, rng=0)
    assert_same_bits(stochastic_add([x[:], update], [x, update[:]], 0.01, rng=0, out=[x, update]), expected)
    with pytest.raises(ValueError, match="share memory"):
        stochastic_add([x[1:]], [update[1:]], rng=0, out=[x[:-1]])


def test_an_empty_list_gives_one():
    assert stochastic_add([], [], rng=0) == []


@pytest.mark.parametrize(
    ("changed", "error", "message"),
    [
        (lambda a, b: {"update": a}, TypeError, "update must be a list"),
        (lambda a, b: {"update": [a + 1]}, ValueError, "an entry for each of the 2"),
        (lambda a, b: {"update": [a + 1, b[:2] + 1]}, ValueError, r"update\[1\] must have the shape"),
        (lambda a, b: {"update": [a + 1, None]}, TypeError, r"update\[1\] must be an array"),
        (lambda a, b: {"out": [a, b.astype("f4")]}, TypeError, r"out\[1\] must have dtype"),
        (lambda a, b: {"out": [a, a]}, ValueError, "share memory"),
        (lambda a, b: {"out": [b, a]}, ValueError, "share memory"),
        (lambda a, b: {"alpha": np.nan}, ValueError, "alpha must be finite"),
        (lambda a, b: {"alpha": np.ones(3)}, ValueError, "alpha must be a number"),
        (lambda a, b: {"offset": 3}, TypeError, "offset must be a list"),
    ],
)
def test_a_refusal_writes_nothing(changed, error, message):
    a, b = x = [np.ones(3, BFLOAT16), np.ones(3, BFLOAT16)]
    with pytest.raises(error, match=message):
        stochastic_add(x, **{"update": [a + 1, b + 1], "out": x, "rng": 0} | changed(a, b))
    assert (a == 1).all()
    assert (b == 1).all()
