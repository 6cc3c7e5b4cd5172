"""One program on NumPy and on a device, where `x.max()` is a number in one and an array in the other."""

import numpy as np
import pytest

from gpukern import boosting, calibration, random, rounding
from gpukern._selftest._example_calls import EXAMPLES, KEY
from tests.calls import arrays_of, positive
from tests.support import assert_same_bits, host, reference

pytestmark = pytest.mark.against_reference
X = positive(4, 32)


def _examples_of_one_scalar():
    """Each element-wise example, on the scalar in place of its array."""
    for example in EXAMPLES:
        if example.sweep == "elements" and example.name not in ("bits", "integers", "add"):
            yield example.name, lambda x, scalar, call=example.call: call(scalar(2.3), rng=KEY)


def _blocks(x, scalar):
    blocks = rounding.quantize_blocks(x, "nvfp4", global_scale=scalar(0.003), stochastic=True, rng=KEY)
    return rounding.dequantize_blocks(blocks)


def _tokens(x, scalar):
    options = {"temperature": scalar(0.7), "top_p": scalar(0.9), "min_p": scalar(0.01)}
    return list(random.sample_with_log_probs(x, top_n=2, rng=KEY, **options))


def _codes(x, scalar):
    codes = boosting.discretize_gradients(x.reshape(-1), x.reshape(-1), max_abs=(scalar(6.1), scalar(7.3)), rng=KEY)
    return codes.packed, codes.gradient_scale, codes.hessian_scale


# The scalar beside an array, and as the arguments that the examples give as numbers.
PROGRAMS = dict(_examples_of_one_scalar()) | {
    "normal beside an array": lambda x, scalar: random.normal(x, scalar(0.1), rng=KEY),
    "binomial": lambda x, scalar: random.binomial(1000, scalar(0.3), 99, rng=KEY),
    "stochastic_add": lambda x, scalar: rounding.stochastic_add(x, scalar(0.3), scalar(0.1), beta=scalar(0.9), rng=KEY),
    "quantize by a scale": lambda x, scalar: rounding.quantize(x, scalar(0.07), stochastic=True, rng=KEY),
    "dequantize": lambda x, scalar: rounding.dequantize(rounding.quantize(x, 0.07), scalar(0.07)),
    "fake_quantize": lambda x, scalar: rounding.fake_quantize(x, "int8", scalar(0.07)),
    "nvfp4": _blocks,
    "tokens": _tokens,
    "max_abs": _codes,
    "scale": lambda x, scalar: calibration.scale(scalar(2.3)),
    "histogram": lambda x, scalar: calibration.histogram(x, 9, (scalar(0.1), scalar(5.3))),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_scalar_of_either_library_gives_the_same_bits(put, name, dtype):
    on_the_device = PROGRAMS[name](put(X), lambda value: put(dtype(value)))
    assert_same_bits(list(map(host, arrays_of(on_the_device))), arrays_of(reference(PROGRAMS[name], X, dtype)))
