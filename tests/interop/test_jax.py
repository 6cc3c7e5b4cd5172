"""JAX's arrays on the CPU."""

import numpy as np
import pytest

pytest.importorskip("jax")
pytest.importorskip("torch")

import jax
import torch

import gpukern as gk
from gpukern._interop.jax import to_host
from tests.interop.frameworks import CASES, LEAVES, X, arrays_of, expected
from tests.support import BFLOAT16, assert_same_bits

pytestmark = pytest.mark.frameworks


def put(array):
    return jax.device_put(array, jax.devices("cpu")[0])


@pytest.mark.parametrize("name", CASES)
def test_jax_arrays_give_jax_arrays_with_numpys_bits(name):
    with jax.enable_x64(True):
        results = arrays_of(CASES[name](put))
    assert all(isinstance(result, jax.Array) for result in results)
    assert_same_bits(results, expected(name))


def test_an_input_is_not_copied():
    x = put(X.astype(BFLOAT16))
    assert to_host("x", x).ctypes.data == x.unsafe_buffer_pointer()


def test_dtype_takes_jaxs():
    rounded = gk.rounding.stochastic_round(put(X), jax.numpy.float8_e4m3fn, rng=1)
    assert_same_bits(rounded, gk.rounding.stochastic_round(X, "float8_e4m3fn", rng=1))


def test_without_x64_results_are_narrowed_but_never_wrap_round():
    with jax.enable_x64(False):
        assert_same_bits(gk.random.sample_logits(put(X), temperature=0), X.argmax(1).astype(np.int32))
        assert_same_bits(gk.calibration.calibrate(put(X), "max"), X.max())
        with pytest.raises(ValueError, match=r"must fit int32, or JAX must have jax_enable_x64 on, got \d+ at index 0"):
            gk.random.integers(put(LEAVES), 2**40, rng=3)
        rng = gk.random.default_rng(3)
        assert rng.integers(put(np.uint32([2**32 - 1])), 2**32, dtype="uint64").tolist() == [2**32 - 1]
        with pytest.raises(ValueError, match="must fit uint32, or JAX must have jax_enable_x64 on"):
            rng.integers(put(LEAVES), 2**64, dtype="uint64")


def test_writing_is_refused_and_nothing_is_written():
    x, first = put(X), np.zeros((3, 3))
    with pytest.raises(TypeError, match="out is a JAX array, which cannot be written"):
        gk.rounding.stochastic_add(x, x, out=x)
    with pytest.raises(TypeError, match="parameter 'b' is a JAX array, which cannot be written"):
        gk.init.initialize({"a": first, "b": x}, gk.init.One())
    assert not first.any()
    assert_same_bits(x, X)


def test_what_cannot_be_read_is_refused():
    with pytest.raises(TypeError, match="x is being traced by JAX"):
        jax.jit(lambda x: gk.calibration.Histogram().update(x))(put(X))
    with pytest.raises(TypeError, match=r"shape must be of float16.*got key"):
        gk.random.gamma(put(jax.random.key(0)))
    with pytest.raises(TypeError, match="one library: scale is of Torch and another of Jax"):
        gk.random.gamma(put(X), torch.ones(1))


def test_without_x64_float64_is_refused():
    with jax.enable_x64(False), pytest.raises(ValueError, match="float64 needs jax_enable_x64"):
        gk.random.gamma(put(X), dtype="float64")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Eager calls on a GPU go through XLA's callback. This sends the CPU's that way."""
    from gpukern._interop import jax as adapter

    def through_the_callback(call, device):
        arrays = {name: put(own) if type(own) is np.ndarray else own for name, own in call.arrays.items()}
        return adapter.buffers.apply_eagerly(call.changed(arrays=arrays), jax.devices("cpu")[0])

    monkeypatch.setattr(adapter, "execute", through_the_callback)
    monkeypatch.setattr(adapter, "put", lambda result, *_: result)
    return adapter.buffers


def test_an_eager_call_can_fill_xlas_own_buffers_and_compiles_once(as_on_a_gpu):
    before = as_on_a_gpu._compiled._cache_size()
    for seed in range(3):
        result = gk.rounding.stochastic_round(put(X), "float8_e5m2", rng=seed)
        assert_same_bits(result, gk.rounding.stochastic_round(X, "float8_e5m2", rng=seed))
    assert as_on_a_gpu._compiled._cache_size() == before + 1


def test_an_error_in_xlas_callback_keeps_its_type_and_takes_no_key(as_on_a_gpu):
    generator = gk.Generator(0)
    with pytest.raises(ValueError, match="not negative, got shape=-"):
        gk.random.gamma(put(-X), rng=generator)
    assert generator.state["step"] == 0
    assert gk.random.gamma(put(X[:0]), rng=generator).shape == X[:0].shape
