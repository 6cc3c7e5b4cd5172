"""Each element-wise law against SciPy. test_equal_bits.py carries the result to the other backends."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import gpukern as gk
from gpukern.backends.numpy import named_floats
from gpukern.random._generator.table import LAWS
from tests.generator.laws import CASES, SCIPY
from tests.support import FALSE_ALARM, assert_law, assert_share

pytestmark = pytest.mark.usefixtures("on_numpy")
# With this many draws a tail of 1/2,000 cannot be empty unnoticed.
DRAWS, TAIL = 100_000, 5e-4
FLOAT_LAWS = [method for method, row in LAWS.items() if not row.gives_counts]


def drawn(method, *parameters, size=DRAWS, **options):
    return getattr(gk.random.default_rng(1), method)(*parameters, size=size, **options)


def assert_follows(sample, cdf):
    """The share of draws up to each of a few points, out into both tails. Another sample chooses the points."""
    pilot, sample = np.array_split(sample, [len(sample) // 5])
    levels = [TAIL, 0.005, *np.linspace(0.05, 0.95, 10), 0.995, 1 - TAIL]
    points = np.unique(np.quantile(pilot, levels, method="inverted_cdf"))
    if sample.dtype.kind == "f":
        points = np.append(points, np.nextafter(points[0], -np.inf))
    with np.errstate(all="ignore"):
        shares = np.clip(cdf(points), 0, 1)
    for point, share in zip(points, shares, strict=True):
        assert_share(sample <= point, share)


@pytest.mark.parametrize(("method", "parameters"), CASES, ids=str)
def test_the_law_is_scipys(method, parameters):
    sample, law = drawn(method, *parameters), SCIPY[method](*parameters)
    if method == "vonmises":
        # SciPy's angles are not wrapped.
        assert np.abs(sample).max() <= np.pi
        sample += np.round((parameters[0] - sample) / (2 * np.pi)) * (2 * np.pi)
    if method == "zipf":
        assert_follows(sample, lambda k: 1 - special.zeta(*parameters, k + 1.0) / special.zeta(*parameters))
    else:
        assert_follows(sample, law.cdf)


@pytest.mark.parametrize("fault", [lambda x: x.clip(None, 3), lambda x: x.clip(-3, None), lambda x: x * 1.04])
def test_a_slightly_wrong_law_is_caught(fault):
    with pytest.raises(AssertionError):
        assert_follows(fault(drawn("normal")), stats.norm.cdf)


@pytest.mark.parametrize("method", FLOAT_LAWS)
def test_float32_draws_follow_the_law(method):
    parameters = (0, 4) if method == "vonmises" else LAWS[method].example
    sample = drawn(method, *parameters, size=20_000, dtype=np.float32)
    assert sample.dtype == np.float32
    assert_follows(sample.astype(float), SCIPY[method](*parameters).cdf)


@pytest.mark.parametrize(
    ("method", "parameters", "law"),
    [
        ("random", (), stats.uniform()),
        ("standard_normal", (), stats.norm()),
        ("standard_exponential", (), stats.expon()),
        ("standard_gamma", (0.7,), stats.gamma(0.7)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_standard_laws(method, parameters, law, dtype):
    assert_law(drawn(method, *parameters, size=20_000, dtype=dtype), law.cdf)


@pytest.mark.parametrize("method", ["laplace", "logistic", "gumbel", "rayleigh", "pareto", "weibull"])
def test_an_inverted_law_is_right_where_no_sample_reaches(method, monkeypatch):
    """A word's upper 63 bits are a tail's probability, and its lowest says which tail."""
    words = np.array([2 * (5**power) + side for power in range(26) for side in (0, 1)], np.uint64)
    monkeypatch.setattr(named_floats, "words_of", lambda *_: words)
    sample, law = drawn(method, *LAWS[method].example, size=len(words)), SCIPY[method](*LAWS[method].example)
    np.testing.assert_allclose(np.minimum(law.cdf(sample), law.sf(sample)), ((words >> 1) + 0.5) / 2.0**64, rtol=1e-12)


def test_cauchys_tail_is_right_where_no_sample_reaches(monkeypatch):
    words = np.array([4 * 5**power + 2 for power in range(24)], np.uint64)
    monkeypatch.setattr(named_floats, "words_of", lambda *_: words)
    sample = drawn("standard_cauchy", size=len(words))
    np.testing.assert_allclose(stats.cauchy.sf(sample), ((words >> 2) + 0.5) / 2.0**64, rtol=1e-12)


def test_a_tiny_beta_reaches_0_and_1_as_often_as_rounding_says():
    a = 0.0025
    sample, at_one = drawn("beta", a, a), np.exp(-54 * np.log(2) * a) / (a * special.beta(a, a))
    assert_share(sample == 0, np.exp(-1075 * np.log(2) * a) / (a * special.beta(a, a)))
    assert_share(sample == 1, at_one)
    assert_share(drawn("beta", 1e-320, 3e-320) == 1, 0.25)


def test_zipf_near_1_is_cut_at_the_largest_int64():
    a = 1 + 1e-9
    # Its masses are then nearly 1 / k, whose sums are the digamma function.
    assert_follows(
        drawn("zipf", a), lambda k: (special.psi(k + 1.0) + np.euler_gamma) / (63 * np.log(2) + np.euler_gamma)
    )


def test_logseries_next_to_1():
    p = 1 - 2.0**-50
    # The mass beyond k is the exponential integral of (k + 1/2) (1 - p), to within 1 / (24 k**2).
    assert_follows(drawn("logseries", p), lambda k: 1 - special.exp1((k + 0.5615) * (1 - p)) / (50 * np.log(2)))


def test_the_largest_urn():
    good, bad, sample = 10**9 - 1, 10**9 - 1, 10**9
    law = stats.norm(sample / 2, np.sqrt(sample / 4 * (good + bad - sample) / (good + bad - 1)))
    assert_follows(drawn("hypergeometric", good, bad, sample), lambda k: law.cdf(k + 0.5))


@pytest.mark.parametrize(
    ("method", "parameters"), [("geometric", (1e-18,)), ("negative_binomial", (2, 1e-17)), ("zipf", (1 + 1e-12,))]
)
def test_counts_beyond_a_floats_digits_take_every_residue(method, parameters):
    sample = drawn(method, *parameters, size=20_000)
    huge = sample[(sample > 2**56) & (sample < 2**63 - 1)]
    assert len(huge) > 1000
    assert stats.chisquare(np.bincount(huge % 16, minlength=16)).pvalue > FALSE_ALARM


@pytest.mark.parametrize("method", [method for method in FLOAT_LAWS if LAWS[method].parameters])
def test_no_finite_parameters_give_nan_or_leave_the_support(method):
    sizes = [5e-324, 1e-200, 1.0, 1e15, 1.7e308]
    row, tried = LAWS[method], 0
    for parameters in itertools.product(sizes, repeat=len(row.parameters)):
        try:
            sample = drawn(method, *parameters, size=64)
        except ValueError:
            continue
        tried += 1
        assert not np.isnan(sample).any(), parameters
        low, high = support(method, parameters)
        assert ((low <= sample) & (sample <= high)).all(), parameters
    assert tried >= len(sizes)


def support(method, parameters):
    if method in ("uniform", "triangular"):
        return parameters[0], parameters[-1]
    return (-np.pi, np.pi) if method == "vonmises" else SCIPY[method](*LAWS[method].example).support()


@pytest.mark.parametrize("method", [method for method, row in LAWS.items() if row.parameters])
def test_each_element_takes_its_own_parameters(method):
    """Parameters that take turns give the draws that each gives alone, at the same places."""
    sets = [parameters for name, parameters in CASES if name == method]
    kinds = [allowed.kind for allowed in LAWS[method].parameters.values()]
    together = drawn(method, *map(np.array, zip(*sets, strict=True), kinds), size=(50, len(sets)))
    for column, parameters in enumerate(sets):
        np.testing.assert_array_equal(together[:, column], drawn(method, *parameters, size=together.shape)[:, column])
