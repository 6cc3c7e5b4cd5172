"""Every float result of every example call under jax.grad: it agrees with finite differences, or it raises."""

import numpy as np
import pytest

import gpukern as gk
from gpukern._selftest._example_calls import EXAMPLES
from tests.calls import arrays_of
from tests.interop import frameworks

pytestmark = pytest.mark.frameworks
jax = frameworks.import_jax()
STEP = 2.0**-26
# Scales and thresholds are constants. These are their places among the results of the examples that start so.
CONSTANTS = {
    ("quantize_blocks", "mxfp", "nvfp4", "fp8"): {1},
    ("calibration",): {2, 4},
    ("mse", "entropy", "by channel"): {0},
    ("discretize", "no rows"): {1, 2},
}
# Their gradient keeps the quantile fixed, where their sampler keeps its noise. The two agree only on average.
IMPLICIT = ("gamma", "beta", "dirichlet")
# Their gradient is the straight-through one, which test_torchao.py compares with PyTorch's.
STRAIGHT_THROUGH = "fake "
# These may not raise for their first array.
DIFFERENTIABLE = ("uniform", "normal,", "normal to", "log ", "log_probs", "gamma float", "beta", "dirichlet")


def is_float(array):
    return jax.numpy.issubdtype(array.dtype, jax.numpy.floating)


def is_refusal(error):
    """Of the gradient itself, or of data at which there is none."""
    return isinstance(error, NotImplementedError) or "where a gradient is taken" in str(error)


@pytest.fixture(autouse=True)
def in_float64_on_the_host():
    with gk.use_backend("numpy"), jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        yield


def inputs_of(example):
    """Floats are widened for the finite differences, unless the call takes no float64."""
    wide = [array.astype(np.float64) if is_float(array) else array for array in example.arrays]
    try:
        example.call(*wide, **example.options)
    except TypeError:
        return list(example.arrays)
    return wide


@np.errstate(invalid="ignore")
def assert_finite_differences(result_at, values, pull_back, is_implicit):
    """Along one random direction, weighing the results that are smooth there: no attempt changed from rejected."""
    random = np.random.default_rng(0)
    step = STEP if result_at(values).itemsize == 8 else 2.0**-3 if result_at(values).itemsize <= 2 else 2.0**-10
    # A probability of 1 has no room above it.
    direction = values.astype(np.float64) * random.uniform(0.5, 1, values.shape) * (values != 1)
    below, at, above = (
        np.asarray(result_at((values + sign * step * direction).astype(values.dtype)), np.float64)
        for sign in (-1, 0, 1)
    )
    slopes = (above - below) / (2 * step)
    is_smooth = np.isfinite(slopes) & (np.abs(above + below - 2 * at) <= 0.5 * np.abs(above - below))
    weights = np.where(is_smooth, np.sign(slopes) * random.uniform(0.5, 1, at.shape), 0)
    expected = np.where(is_smooth, weights * slopes, 0)
    found = np.asarray(pull_back(weights), np.float64) * direction
    tolerance = 1e-4 if step == STEP and not is_implicit else 0.15
    assert abs(found.sum() - expected.sum()) <= tolerance * np.abs(expected).sum(), (found.sum(), expected.sum())


@pytest.mark.parametrize(
    "example",
    [e for e in EXAMPLES if not e.needs and any(map(is_float, e.arrays)) and not e.name.startswith(STRAIGHT_THROUGH)],
    ids=lambda example: example.name,
)
def test_a_float_result_has_its_gradient_or_raises(example):
    arrays, is_implicit = inputs_of(example), any(law in example.name for law in IMPLICIT)
    constants = next((places for starts, places in CONSTANTS.items() if example.name.startswith(starts)), ())
    results = arrays_of(example.call(*arrays, **example.options))
    places = [i for i, result in enumerate(results) if is_float(result) and i not in constants]
    for which in (i for i, array in enumerate(arrays) if is_float(array)):
        for place in places:

            def result_at(values, which=which, place=place):
                return arrays_of(example.call(*arrays[:which], values, *arrays[which + 1 :], **example.options))[place]

            def pull_back(weights, which=which, result_at=result_at):
                return jax.grad(lambda values: (result_at(values).astype(float) * weights).sum())(arrays[which])

            try:
                assert_finite_differences(result_at, arrays[which], pull_back, is_implicit)
            except (NotImplementedError, ValueError, jax.errors.JaxRuntimeError) as error:
                if not is_refusal(error) or (which == 0 and example.name.startswith(DIFFERENTIABLE)):
                    raise
