"""float32 as a default: scalars never change it, and draws that it cannot hold are refused."""

import numpy as np
import pytest

from gpukern.random import beta, dirichlet, gamma, normal, truncated_normal, uniform
from tests.support import FLOATS, assert_same_bits, host, reference


def log_gamma(*parameters, **options):
    return gamma(*parameters, log=True, **options)


UNFIT = [
    (normal, 1e9, 1.0),
    (normal, 0.0, 1e40),
    (normal, 0.0, 1e38),
    (normal, -1e40, 0.0),
    (normal, 0.0, 1e-50),
    (normal, 1.0, 63 * 2.0**-23),
    (uniform, 1e9, 1e9 + 1000),
    (uniform, 1e9, 1e9 + 1),
    (uniform, 0.0, 1e40),
    (truncated_normal, -2.0, 2.0, 1e9, 100.0),
    (truncated_normal, -2.0, 2.0, 0.0, 1e40),
    (truncated_normal, 1e4, np.inf, 0.0, 1.0),
    (gamma, 1e14, 1.0),
    (gamma, 1.0, 1e40),
    (gamma, 1.0, 1e-40),
    (log_gamma, 1e14, 1.0),
    (log_gamma, 1e-40, 1.0),
    (beta, 1e14, 1e14),
]
FIT = [
    (normal, 1e9, 0.0),
    (normal, 0.0, 0.0),
    (normal, 1.0, 64 * 2.0**-23),
    (uniform, 1e9, 1e9 + 4096),
    (truncated_normal, 8.0, np.inf, 0.0, 1.0),
    (gamma, 1e-30, 1e30),
    (gamma, 0.0, 1e38),
    (log_gamma, 1e6, 1e38),
    (beta, 1.0, 1e-30),
    (beta, 1e6, 1e6),
]


def forms(put):
    return [float, np.float64, np.array, lambda value: [value], lambda value: put(np.float64(value))]


@pytest.mark.parametrize("case", UNFIT, ids=lambda case: f"{case[0].__name__}{case[1:]}")
def test_draws_that_the_default_dtype_cannot_hold_are_refused(put, case):
    law, *parameters = case
    for form in forms(put):
        with pytest.raises(ValueError, match='pass dtype="float64"'):
            law(*map(form, parameters), 100, rng=0)
    drawn = reference(law, *parameters, 100, dtype="float64", rng=0)
    assert np.isfinite(drawn).all()
    assert len(set(drawn)) > 90 or not parameters[-1]


@pytest.mark.parametrize("case", FIT, ids=lambda case: f"{case[0].__name__}{case[1:]}")
def test_an_array_with_no_axes_draws_as_the_number_does(put, case):
    law, *parameters = case
    expected = reference(law, *parameters, 100, dtype="float32", rng=0)
    for form in (float, np.array, lambda value: put(np.float64(value))):
        assert_same_bits(law(*map(form, parameters), 100, rng=0), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_ordinary_floats_draw_as_other_numbers_do(dtype):
    assert_same_bits(*[normal(zero, 2.0, out=np.empty(9, dtype), rng=0) for zero in (0.0, 0)])


def test_a_float32_that_was_chosen_is_kept(backend):
    rounded = np.full(5, 1e9, np.float32)
    assert_same_bits(normal(1e9, 1.0, 5, dtype="float32", rng=0), rounded)
    assert_same_bits(normal(1e9, 1.0, out=np.empty(5, np.float32), rng=0), rounded)
    assert_same_bits(normal(rounded, 1.0, rng=0), rounded)
    with pytest.raises(ValueError, match="dtype"):
        normal(rounded, 1e40, rng=0)


def test_a_float32_scale_does_not_round_the_location(put):
    ones = put(np.ones(5, np.float32))
    for loc in (*(form(1e9) for form in forms(put)), put(np.full(5, 10**9))):
        for law in (normal, lambda *parameters, rng: truncated_normal(-2.0, 2.0, *parameters, rng=rng)):
            with pytest.raises(ValueError, match='pass dtype="float64"'):
                law(loc, ones, rng=0)
    assert_same_bits(normal(1e3, ones, rng=0), reference(normal, 1e3, 1.0, 5, rng=0))


def test_shares_that_float32_cannot_tell_apart_are_refused(backend):
    with pytest.raises(ValueError, match=r"got alpha=100000000000000.0 at index 0: pass dtype"):
        dirichlet([1e14, 1e14], 100, rng=0)
    assert len(set(host(dirichlet([1e14, 1e14], 100, dtype="float64", rng=0))[:, 0])) == 100


def test_integers_choose_nothing_and_the_error_has_the_place(put):
    with pytest.raises(ValueError, match=r"loc=1000000000 and scale=1.0 at index 5: pass dtype"):
        normal(put(np.array([0] * 5 + [10**9])), 1.0, rng=0)


def test_an_extreme_scalar_on_a_device_is_never_taken_for_another(put):
    """As a number it is worked in float64. Whether it needs that cannot be known without a wait."""
    for tiny in (np.float32(1e-40), np.float64(1e-40)):
        assert_same_bits(normal(0.0, np.array(tiny), 9, rng=0), reference(normal, 0.0, float(tiny), 9, rng=0))
        if not isinstance(put(tiny), np.ndarray):
            with pytest.raises(ValueError, match=r"beyond the normal range of float32.*float\(scale\)"):
                normal(0.0, put(tiny), 9, dtype="float32", rng=0)
