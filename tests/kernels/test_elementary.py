import mpmath as mp
import numpy as np
import pytest

from gpukern.backends.numpy import elementary
from gpukern.backends.plans import sources
from tests.support import assert_same_bits, host, run_plan
from tools import fit_coefficients

PROBE = """
KERNEL(BLOCK) probe(REAL* out, const REAL* x, i64 count) {
    for (const i64 i : thread_share(count)) out[i] = FUNCTION(x[i]);
}
"""
# The bounds that docs/algorithms.md states, in units in the last place.
FUNCTIONS = {
    "logarithm_of_any": (mp.log, 2.0),
    "exponential": (mp.exp, 1.5),
    "octant_sine": (lambda t: mp.sinpi(t / 4), 2.0),
    "octant_cosine": (lambda t: mp.cospi(t / 4), 1.5),
}


def arguments(function, dtype, count):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    if function == "logarithm_of_any":
        anywhere = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 1, count // 2))
        ends = [info.smallest_subnormal, info.tiny, info.max, 1 - info.epsneg, 1 + info.eps]
        return np.concatenate([anywhere, rng.uniform(0.3, 3, count // 2), ends]).astype(dtype)
    if function == "exponential":
        lowest = -87 if dtype == "float32" else -708
        return np.concatenate([rng.uniform(lowest, 0, count // 2), -rng.random(count // 2), [0, lowest]]).astype(dtype)
    return np.append(rng.uniform(-1, 1, count), [-1, 1, 2.0**-31]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_error_against_mpmath(function, dtype):
    exact, bound = FUNCTIONS[function]
    x = arguments(function, dtype, 4000)
    with np.errstate(over="ignore"):
        y = getattr(elementary, function)(x)
    with mp.workprec(120):
        errors = [
            float(abs(mp.mpf(b) - exact(mp.mpf(a))) / u)
            for a, b, u in zip(*map(np.ndarray.tolist, (x, y, np.spacing(abs(y)))), strict=True)
        ]
    assert 0.4 < max(errors) < bound


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_backend_agrees_with_numpy_in_pieces_and_whole(backend, put, monkeypatch, function, dtype):
    x = arguments(function, dtype, 100_000)
    if function == "exponential":
        x = np.append(x, np.array([-87.5, -709, -1e30, -np.inf, -1e-42], dtype))
    with np.errstate(all="ignore"):
        expected = getattr(elementary, function)(x)
        if backend.name == "numpy":
            got = np.concatenate([getattr(elementary, function)(piece) for piece in np.array_split(x[::-1], 997)])[::-1]
        else:
            text = sources.spliced("common/elementary.cuh") + PROBE
            monkeypatch.setattr(sources, "spliced", lambda _: text)
            got = backend.memory.empty(x.shape, x.dtype)
            probe = sources.module("probe", REAL=x.dtype, FUNCTION=function)
            run_plan(backend, lambda device, *own: device.launch(probe, "probe", 4, *own, x.size), got, put(x))
    assert_same_bits(host(got), expected)


def test_exact_points():
    for dtype in (np.float32, np.float64):
        assert elementary.logarithm(np.ones(1, dtype)) == 0
        assert elementary.exponential(np.zeros(1, dtype)) == 1


def test_the_coefficients_are_the_fitting_script_s():
    for path, text in fit_coefficients.generated_files().items():
        assert path.read_text() == text
