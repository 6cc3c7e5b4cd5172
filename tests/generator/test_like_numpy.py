"""The same call on the installed NumPy's Generator and on ours gives the same kind of result, or of error."""

import inspect
import itertools
import warnings

import numpy as np
import pytest

import gpukern as gk
from gpukern.random._generator.table import LAWS

pytestmark = pytest.mark.usefixtures("on_numpy")
METHODS = sorted({name for name in vars(np.random.Generator) if name[0] != "_"} - {"bit_generator", "spawn"})
SIZES = [None, (), 0, 3, (2, 3), [2, 3], np.array([2, 3]), np.int8(3), (0, 3), 2, -1, 2.5, "3"]
EYE, GRID, WORDS = np.eye(3), np.arange(12).reshape(3, 4), np.array(["a", "bc", "def"])
THIRDS = [1 / 3] * 3


def outcome(rng, method, arguments, options):
    try:
        with warnings.catch_warnings(action="ignore"):
            result = getattr(rng, method)(*arguments, **options)
    except (ValueError, TypeError, OverflowError, IndexError, NotImplementedError) as error:
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return (
        type(result),
        np.shape(result),
        np.asarray(result).dtype.str[:2] if isinstance(result, str | bytes) else np.asarray(result).dtype,
    )


def assert_alike(method, *arguments, **options):
    theirs, ours = (
        outcome(make(0), method, arguments, options) for make in (np.random.default_rng, gk.random.default_rng)
    )
    assert ours == theirs, (arguments, options)


def test_there_are_43_methods():
    assert len(METHODS) == 43


@pytest.mark.parametrize("method", METHODS)
def test_the_arguments_have_numpys_names_order_and_defaults(method):
    try:
        theirs = list(inspect.signature(getattr(np.random.default_rng(0), method)).parameters.values())
    except ValueError:
        pytest.skip("this NumPy has no signatures")
    ours = list(inspect.signature(getattr(gk.random.default_rng(0), method)).parameters.values())
    assert [(own.name, own.kind) for own in ours[len(theirs) :]] in ([], [("dtype", inspect.Parameter.KEYWORD_ONLY)])
    for own, other in zip(ours, theirs, strict=False):
        assert (own.name, own.kind) == (other.name, other.kind)
        assert own.default == ("raise" if own.name == "check_valid" else other.default)


@pytest.mark.parametrize("method", LAWS)
def test_sizes_and_broadcasting(method):
    example = LAWS[method].example
    forms = [lambda x: x, np.array, lambda x: [x] * 3, lambda x: np.full((2, 1), x), lambda x: np.full(0, x)]
    for size, form in itertools.product(SIZES, forms[: 5 if example else 1]):
        assert_alike(method, *map(form, example[:1]), *example[1:], size=size)
    if len(example) > 1:
        for first, last in ((2, 1), 3), (2, 3):
            assert_alike(method, np.full(first, example[0]), *example[1:-1], np.full(last, example[-1]))


# NumPy takes these, and docs/generator.md says why we do not.
REFUSED_HERE = {
    "normal": {"loc": [np.inf, -np.inf], "scale": [np.inf]},
    "gamma": {"shape": [np.inf], "scale": [np.inf]},
    "beta": {"a": [np.inf], "b": [np.inf]},
    "triangular": {"left": [-np.inf], "right": [np.inf]},
    "vonmises": {"mu": [np.inf, -np.inf, 1e19]},
}


@pytest.mark.parametrize("method", [method for method, row in LAWS.items() if row.parameters])
def test_each_parameter_at_and_beyond_its_limits(method):
    row = LAWS[method]
    for place, (name, allowed) in enumerate(row.parameters.items()):
        values = [-1, 0, 1, 2, 10**9] + [0.5, 1e19, np.inf, -np.inf, np.nan] * (allowed.kind is float)
        for value in values:
            for given in (value, [row.example[place], value]):
                parameters = [*row.example[:place], given, *row.example[place + 1 :]]
                if value in REFUSED_HERE.get(method, {}).get(name, ()):
                    assert outcome(gk.random.default_rng(0), method, parameters, {}) is ValueError
                else:
                    assert_alike(method, *parameters)
        for value in ("a", 1j, [[1], [1, 2]]):
            assert_alike(method, *row.example[:place], value, *row.example[place + 1 :])


@pytest.mark.parametrize(
    ("method", "parameters", "value"),
    [
        *[(method, (3, 0), 3) for method in ("normal", "laplace", "logistic", "gumbel")],
        *[(method, (0,), 0) for method in ("exponential", "rayleigh", "weibull", "standard_gamma", "poisson")],
        ("uniform", (2, 2), 2),
        ("lognormal", (0, 0), 1),
        ("geometric", (1,), 1),
        ("geometric", (1e-300,), 2**63 - 1),
        ("logseries", (0,), 1),
        ("zipf", (np.inf,), 1),
        ("negative_binomial", (4, 1), 0),
        ("binomial", (7, 1), 7),
        ("hypergeometric", (4, 0, 3), 3),
        ("hypergeometric", (4, 5, 9), 4),
        ("hypergeometric", (0, 0, 0), 0),
        *[(method, (np.nan,), np.nan) for method in ("exponential", "chisquare", "standard_t", "standard_gamma")],
        *[(method, (1, np.nan), np.nan) for method in ("normal", "vonmises", "wald", "beta", "noncentral_chisquare")],
    ],
)
def test_a_degenerate_law_gives_numpys_value(method, parameters, value):
    for make in (np.random.default_rng, gk.random.default_rng):
        np.testing.assert_array_equal(getattr(make(0), method)(*parameters, size=50), np.full(50, value))


@pytest.mark.parametrize("method", ["random", "standard_normal", "standard_exponential", "standard_gamma"])
def test_dtype_and_out(method):
    given = (2.0,) * (method == "standard_gamma")
    for dtype, size in itertools.product((np.float32, "f8", float, np.int32), (None, 3)):
        assert_alike(method, *given, size, dtype)
    for size, out in itertools.product((None, 3), (np.empty(3), np.empty(3, np.float32), np.broadcast_to(0.0, 3))):
        assert_alike(method, *given, size, out=out)
    assert_alike(method, *given, 4, out=np.empty(3))
    out = np.empty((2, 3), order="F")
    assert getattr(gk.random.default_rng(0), method)(*given, out=out) is out
    np.testing.assert_array_equal(out, getattr(gk.random.default_rng(0), method)(*given, (2, 3)))


@pytest.mark.parametrize("dtype", [bool, int, np.bool_, "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], ids=str)
@pytest.mark.parametrize("endpoint", [False, True])
def test_integers_at_the_ends_of_each_dtype(dtype, endpoint):
    low, high = (0, 1) if np.dtype(dtype) == bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    bounds = [(low, high), (low, high + 1), (low, high + 2), (low - 1, 1), (1, 1), (1, 0), (1, None), (0, None)]
    for (first, last), size in itertools.product(bounds, (None, (), 0, (2, 3))):
        assert_alike("integers", first, last, size, dtype, endpoint)
        assert_alike("integers", [first] * 3, last, size or None, dtype, endpoint)
    for value in (low, high):
        for bound in (value, [value], np.array([value], dtype)):
            assert gk.random.default_rng(0).integers(bound, value + (not endpoint), 1, dtype, endpoint)[0] == value


OTHER_CALLS = {
    "integers": [(5, None, 3, float), (2.5, 7.5), (np.array([1, 2]), np.array([[5], [6]])), ([1, 2], 9, 3)],
    "bytes": [(0,), (5,), ("5",)],
    "choice": [
        *itertools.product((5, 0, -1, 2.5, [], [1.5, 2], WORDS, GRID, [None, {}], range(4), "abc"), (None, (), 0, 2)),
        *itertools.product((3, WORDS, GRID), (None, (2, 1), 4), (True, False), (None, THIRDS)),
        *[
            (3, 2, False, p)
            for p in ([1, 0, 0], [0.5] * 3, [0.5] * 2, [-1, 1, 1], [np.nan] * 3, [THIRDS], np.float32(THIRDS))
        ],
        *[(GRID, size, True, None, axis) for size in (None, (2, 5)) for axis in (1, -1)],
    ],
    "permutation": [(5,), (0,), (-1,), (2.5,), ("ab",), ([],), ([1, 2],), (WORDS,), (GRID,), (GRID, -1), (GRID, 2)],
    "shuffle": [([1, "a"],), ([],), (GRID.copy(), 1), (GRID.copy(), 2), (np.array(1),), ((1, 2),), ([[1]], 1), (5,)],
    "permuted": [(GRID,), (GRID.view(np.matrix),), (WORDS,), ([1.5, 2],), (np.empty((0, 3)),)],
    "multivariate_normal": [
        *[([0, 1, 2], EYE, size) for size in (None, 0, 2, (2, 4), -1)],
        *[
            (mean, cov)
            for mean, cov in ([[0], [[2]]], [[0, 0], EYE], [EYE, EYE], [0, 1], [[0] * 3, GRID], [[1j], [[1]]])
        ],
        *[([0, 0], [[1, 2], [2, 1]], None, check) for check in ("raise", "warn", "ignore", "other")],
    ],
    "dirichlet": [
        *[([1, 2], size) for size in (None, 0, 2, (2, 4), -1)],
        *[(alpha,) for alpha in ([1], [0, 1], [0, 0], [], [-1, 1], [[1, 2]], 1.0, np.float32([1, 2]))],
    ],
    "multinomial": [
        *itertools.product((5, 0, -1, [1, 2], [[1], [2]]), (THIRDS, [THIRDS] * 2), (None, 2, (3, 2), 0)),
        *[(5, p) for p in ([1], [], 0.5, [0.2, 0.2], [0.8, 0.8, 0], [-0.1, 1], [np.nan, 0.5], [0.5, 1.5])],
    ],
    "multivariate_hypergeometric": [
        *itertools.product(
            ([3, 4, 5], [3], [], [-1, 4], [[1, 2]], [1.5, 2], [10**9, 1]), (0, 2, 13, -1), (None, (2, 1))
        ),
        ([3, 4], 2.0),
        ([3, 4], 2, 0, "count"),
        ([3, 4], 2, None, "other"),
    ],
}


@pytest.mark.parametrize("method", OTHER_CALLS)
def test_the_other_methods(method):
    for arguments in OTHER_CALLS[method]:
        assert_alike(method, *arguments)


@pytest.mark.parametrize("axis", [None, 0, -1, 2])
def test_permuted_along_an_axis_and_into_an_array(axis):
    for out in (None, GRID.copy(), GRID.astype(float), GRID.astype("i1"), GRID.T.copy(), GRID.tolist()):
        assert_alike("permuted", GRID, axis=axis, out=out)


def test_numpys_multinomial_asked_of_the_function_points_to_the_method():
    with pytest.raises(TypeError, match=r"default_rng\(seed\).multinomial"):
        gk.random.multinomial(10, [0.2, 0.8])
