"""The kernels give the reference's bits at extreme parameters too. tests/kernels/test_pinned.py has everyday ones."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.random._generator.table import LAWS
from tests.generator.laws import CASES
from tests.support import assert_same_bits, host, reference

pytestmark = pytest.mark.against_reference
# Every kernel that the generator shares with gk.random's functions has sweeps of its own.
OWN_KERNELS = [method for method in LAWS if method not in ("normal", "gamma", "poisson", "binomial", "exponential")]


def assert_matches(call):
    assert_same_bits(call(gk.random.default_rng(3)), reference(call, gk.random.default_rng(3)))


@pytest.mark.parametrize("method", OWN_KERNELS)
def test_extreme_parameters(backend, method):
    """The first is an array, as in the self-test, so that no other kernel need be compiled."""
    kinds = [allowed.kind for allowed in LAWS[method].parameters.values()]
    for parameters in (parameters for name, parameters in CASES if name == method):
        given = [np.full(777, first, kinds[0]) for first in parameters[:1]] + list(parameters[1:])
        assert_matches(lambda rng, given=given: getattr(rng, method)(*given, size=777))


@pytest.mark.parametrize("method", ["weibull", "wald", "vonmises", "standard_t", "noncentral_f", "beta"])
def test_neighbours_of_every_size_and_nan(backend, method):
    sizes = np.resize([5e-324, 1e-200, 0.3, 1.0, np.nan, 7.0, 1e15], 1001)
    assert_matches(lambda rng: getattr(rng, method)(sizes, *LAWS[method].example[1:]))


@pytest.mark.parametrize(("method", "others"), [("laplace", (1.0,)), ("wald", (1.0,)), ("zipf", ())])
def test_a_broadcast_parameter_and_a_narrow_dtype(backend, method, others):
    column = np.array([[1.5], [3], [40]], np.float32)
    options = {} if LAWS[method].gives_counts else {"dtype": "bfloat16"}
    assert_matches(lambda rng: getattr(rng, method)(column, *others, size=(2, 3, 67), **options))


@pytest.mark.parametrize(
    ("method", "parameters", "message"),
    [
        ("pareto", ([1.0] * 700 + [0.0, -1.0],), r"a must be positive, got 0.0 at index \(?700"),
        ("zipf", ([2.0, np.nan],), "a must be above 1, got nan"),
        ("uniform", ([0.0, 2.0], 1.0), "high - low"),
        ("triangular", ([0.0, 2.0], 1.0, 3.0), "left <= mode"),
        ("negative_binomial", ([1.0, 1e19], 0.5), "fit int64"),
        ("hypergeometric", ([5, 1], 2, 4), "nsample must be at most"),
    ],
)
def test_the_kernel_finds_what_the_reference_refuses(put, method, parameters, message):
    rng = gk.random.default_rng(0)
    with pytest.raises(ValueError, match=message):
        getattr(rng, method)(put(parameters[0]), *parameters[1:])
    assert rng.state["step"] == 0


@pytest.mark.parametrize(("cards", "draws"), [(1, 1), (2, 2), (16, 16), (17, 17), (16, 5), (5000, 5000), (5000, 60)])
def test_shuffles_on_each_side_of_a_change_of_plan(backend, cards, draws):
    assert_matches(lambda rng: rng.choice(cards, draws, replace=False))
    assert_matches(lambda rng: rng.permuted(np.arange(7 * draws).reshape(7, draws), axis=1))


def test_many_short_shuffles(backend):
    assert_matches(lambda rng: rng.permuted(np.arange(70_000).reshape(-1, 7), axis=1))


@pytest.mark.parametrize("length", [1, 2, 3, 8, 33])
def test_vectors_of_awkward_lengths(backend, length):
    root = np.random.default_rng(0).integers(-9, 9, (length + 1, length)).astype(float)
    assert_matches(lambda rng: rng.multivariate_normal(root[0], root.T @ root, 37))
    assert_matches(lambda rng: rng.multivariate_hypergeometric(np.arange(1, length + 1) * 9, 5 * length, 37))


def test_results_lie_where_the_arrays_do_and_a_reduction_counts_as_a_number(backend, put):
    rng, shapes = gk.random.default_rng(3), put(np.array([2.0, 3.0]))
    assert type(rng.weibull(shapes)) is type(shapes) is type(rng.weibull(np.float64(2), 3))
    assert type(rng.weibull(np.array([2.0, 3.0]))) is np.ndarray
    assert type(rng.weibull(2.0)) is float
    assert type(gk.random.default_rng(3, device="cpu").weibull(2.0, 3)) is np.ndarray
    with_array, with_number = (gk.random.default_rng(3).weibull(a, 9) for a in (put(np.array(3.0)), 3.0))
    assert_same_bits(host(with_array), with_number)
