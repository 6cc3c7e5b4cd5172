from pathlib import Path

import ml_dtypes
import numpy as np

import gpukern as gk
from gpukern._core.operation import ARRAY, Op
from gpukern._core.splits import uncut
from gpukern._interop import apply
from gpukern.backends import owner_of
from gpukern.backends.plans import Device

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests/data"
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = ["float16", "bfloat16", "float32", "float64"]

# The chance that one statistical check fails a correct sampler on a fresh seed. The suite makes fewer than
# a thousand distinct checks, so a new stream would fail it by chance less than once in a thousand.
FALSE_ALARM = 1e-6
# The two-sided normal quantile of FALSE_ALARM.
SIGMAS = 4.9


def host(array):
    return gk.to_numpy(array) if owner_of(array) else np.asarray(array)


def reference(operation, *arrays, **options):
    with gk.use_backend("numpy"):
        return operation(*arrays, **options)


def any_bits(dtype):
    return np.append(np.frombuffer(np.random.default_rng(1).bytes(80_000), dtype), np.array([0, np.inf], dtype))


def assert_same_bits(got, expected):
    if isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same_bits(*pair)
        return
    got, expected = host(got), host(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    differ = np.flatnonzero(got.view(f"u{got.itemsize}") != expected.view(f"u{got.itemsize}"))
    if differ.size:
        first = differ[0]
        raise AssertionError(
            f"{differ.size} of {got.size} differ, first at {first}: {got.flat[first]!r} != {expected.flat[first]!r}"
        )


def assert_law(sample, cdf):
    """Kolmogorov-Smirnov."""
    from scipy import stats

    sample = host(sample).astype(np.float64).reshape(-1)
    assert np.isfinite(sample).all()
    assert stats.kstest(sample, cdf).pvalue > FALSE_ALARM


def assert_share(hits, probability):
    from scipy import stats

    # SciPy's binomial overflows near the least normal number.
    law, count = stats.binom(np.size(hits), max(probability, 1e-100)), int(np.sum(hits))
    assert min(law.cdf(count), law.sf(count - 1)) > FALSE_ALARM / 2


def assert_frequencies(draws, weights):
    """Chi-squared, with the rare categories pooled."""
    from scipy import stats

    weights = np.asarray(weights, np.float64)
    counts = np.bincount(host(draws).reshape(-1), minlength=len(weights))
    assert not counts[weights == 0].any()
    expected = weights / weights.max() / (weights / weights.max()).sum() * counts.sum()
    rare = expected < 20
    observed, expected = (np.append(v[~rare], v[rare].sum()) for v in (counts, expected))
    assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > FALSE_ALARM


def run_plan(backend, plan, *arrays, in_place=True):
    """Runs plan(computer, *arrays) on arrays of the backend's own. Signals wait for a call that is `in_place`."""
    names = [f"array {i}" for i in range(len(arrays))]

    def run(computer, results, args, stream, origin):
        plan(computer, *(getattr(args, name) for name in names))

    written = tuple(names) if in_place else ()
    op = Op("a plan", dict.fromkeys(names, ARRAY), lambda _: [], run, uncut, mutates=written, traced=False)
    with gk.use_backend(backend.name):
        apply(op, dict(zip(names, arrays, strict=True)), {})


def computer_of(backend):
    """The class whose methods an operation calls on this backend."""
    return Device if backend.runtime else type(backend)
