"""PyTorch's tensors on the CPU."""

import dataclasses
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from gpukern.rounding import dequantize, stochastic_add, stochastic_round
from tests.interop.frameworks import CASES, LEAVES, WRITING, G, H, X, arrays_of, expected, from_torch, to_torch
from tests.support import BFLOAT16, ROOT, assert_same_bits

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize("name", CASES | WRITING)
def test_tensors_give_tensors_with_numpys_bits(name):
    results = arrays_of((CASES | WRITING)[name](to_torch))
    assert {type(result) for result in results} == {torch.Tensor}
    assert_same_bits([from_torch(result) for result in results], expected(name))


def test_a_forced_backend_gives_tensors_too(backend):
    assert_same_bits([from_torch(CASES["normal"](to_torch))], expected("normal"))


def test_no_library_is_imported_unless_its_array_is_passed():
    code = "import sys, numpy, gpukern as gk; gk.calibration.calibrate(numpy.ones(3))"
    check = "; assert not {'torch', 'jax', 'dask'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code + check], cwd=ROOT, check=True)


def test_an_update_in_place_copies_nothing():
    weights, update = torch.ones(2**23, dtype=torch.bfloat16), torch.ones(2**23)
    with gk.use_backend("numpy"):
        tracemalloc.start()
        assert stochastic_add(weights, update, rng=0, out=weights) is weights
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < weights.nbytes / 2
    assert (weights == 2).all()


@pytest.mark.parametrize("layout", [torch.t, lambda x: x[1::2, 3:], lambda x: x[:1].expand(4, -1)])
def test_any_layout_is_read(layout):
    x = layout(to_torch(X.astype(BFLOAT16)))
    assert_same_bits(from_torch(gk.random.gamma(x, rng=1)), gk.random.gamma(from_torch(x).copy(), rng=1))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int8"])
def test_dtype_takes_torchs_and_out_may_be_strided(name):
    dtype = getattr(torch, name)
    out = torch.empty(X.shape[::-1], dtype=dtype).T
    assert stochastic_round(X, dtype, rng=1, out=out) is out
    assert_same_bits(from_torch(out), stochastic_round(X, name, rng=1))


def test_out_alone_makes_the_kind_of_the_result():
    words, out = torch.empty(5, dtype=torch.uint32), np.empty_like(X)
    assert_same_bits(from_torch(gk.random.bits(5, rng=1, out=words)), gk.random.bits(5, rng=1))
    assert gk.random.gamma(to_torch(X), rng=1, out=out) is out
    assert_same_bits(out, gk.random.gamma(X, rng=1))


def test_a_refused_write_leaves_autograd_undisturbed():
    weight = torch.nn.Parameter(to_torch(X))
    loss = (weight * weight).sum()
    with pytest.raises(ValueError, match="scale=-1"):
        gk.random.normal(0, -1, out=weight)
    loss.backward()
    assert_same_bits(from_torch(weight.grad), 2 * X)


@pytest.mark.parametrize(
    "write",
    [
        lambda layer: stochastic_add(layer.weight, 1.0, out=layer.weight),
        lambda layer: gk.init.Xavier()("weight", layer.weight),
        lambda layer: gk.init.initialize(layer.state_dict(), gk.init.Xavier()),
    ],
)
def test_autograd_notices_a_write(write):
    layer = torch.nn.Linear(3, 3)
    loss = (layer.weight * layer.weight).sum()
    write(layer)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode():
    with torch.inference_mode():
        x = torch.ones(3)
        assert stochastic_add(x, x, out=x).tolist() == [2, 2, 2]


@pytest.mark.parametrize("entries", [lambda model: dict(model.named_parameters()), torch.nn.Module.state_dict])
def test_initialize_fills_a_model(entries):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Linear(5, 6).bfloat16())
    given = entries(model.to(memory_format=torch.channels_last))
    arrays = {name: from_torch(tensor).copy() for name, tensor in given.items()}
    assert gk.init.initialize(given, gk.init.Xavier(), rng=1) is given
    gk.init.initialize(arrays, gk.init.Xavier(), rng=1)
    assert_same_bits([from_torch(tensor) for tensor in entries(model).values()], list(arrays.values()))


def test_a_generator_moves_once_for_each_call():
    generator = gk.Generator(3)
    gk.random.gamma(to_torch(X), rng=generator)
    assert generator.state["step"] == 1


def test_results_follow_the_latest_batch_and_survive_a_pickle():
    histogram = gk.calibration.Histogram().update(to_torch(X))
    assert histogram == pickle.loads(pickle.dumps(histogram)) == gk.calibration.Histogram().update(X)
    assert isinstance(histogram.update(X).threshold(), np.float64)
    sums = gk.boosting.leaf_sums(*map(to_torch, (G, H, LEAVES)), 5)
    assert torch.equal(pickle.loads(pickle.dumps(sums)).outputs(), sums.outputs())


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


def freed():
    x = torch.ones(3)
    x.untyped_storage().resize_(0)
    return x


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: torch.ones(3).to_sparse(), TypeError, "x must be a dense tensor"),
        (lambda: torch.ones(3) * 1j, TypeError, "x must be of float16.*got complex64"),
        (lambda: torch.ones(3).to(torch.float8_e5m2), TypeError, "x must be of float16.*got float8_e5m2"),
        (lambda: (torch.ones(3) * 1j).conj().imag, TypeError, r"pass x.resolve_neg\(\)"),
        (lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (3,)), TypeError, "plain tensor, got a Wrapper"),
        (freed, ValueError, "x has no memory"),
        (lambda: torch.tensor([1, torch.nan]), ValueError, "got nan at index 1"),
    ],
)
def test_a_bad_tensor_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        stochastic_round(make(), torch.int8)


def test_bad_arguments_are_refused_as_with_numpy():
    x = torch.ones(8)
    with pytest.raises(ValueError, match="out overlaps an input, x"):
        stochastic_round(x[1:], torch.float32, out=x[:-1])
    with pytest.raises(ValueError, match="out is a broadcast view"):
        gk.random.normal(out=x[:1].expand(3))
    with pytest.raises(ValueError, match=r"dtype must be float32.*got float64"):
        stochastic_round(x, torch.float64)
    with pytest.raises(TypeError, match="cannot be of format"):
        dequantize(x.to(torch.float8_e5m2), 1.0, format=torch.float8_e4m3fn)


def test_a_storage_can_still_be_resized_after_a_call():
    x = torch.ones(3)
    stochastic_round(x, "bfloat16")
    x.untyped_storage().resize_(0)
    assert x.untyped_storage().nbytes() == 0


def test_packed_float4_codes_and_a_count_in_a_tensor_are_taken():
    blocks = gk.rounding.quantize_blocks(to_torch(X), "mxfp4")
    packed = dataclasses.replace(blocks, codes=blocks.codes.view(torch.float4_e2m1fn_x2))
    assert torch.equal(gk.rounding.dequantize_blocks(packed), gk.rounding.dequantize_blocks(blocks))
    assert gk.random.multinomial(to_torch(X), torch.tensor(3), rng=1).shape == (23, 3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_initialize_takes_a_module_and_ignores_its_wrappers():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    def model(wrap):
        layers = torch.nn.Sequential(wrap(torch.nn.Linear(5, 6)), torch.nn.BatchNorm1d(6), torch.nn.Linear(6, 2))
        layers[1](torch.arange(12.0).reshape(2, 6))
        layers.register_buffer("mask", torch.full((2, 2), 7.0))
        return layers

    plain, inner = model(lambda layer: layer), model(checkpoint_wrapper)
    gk.init.initialize(dict(plain.named_parameters()), gk.init.Xavier(), rng=1)
    wrapped = torch.compile(torch.nn.DataParallel(inner), backend="eager")
    assert gk.init.initialize(wrapped, gk.init.Xavier(), rng=1) is wrapped
    assert all(map(torch.equal, inner.cpu().parameters(), plain.parameters()))
    assert [buffer.unique().tolist() for buffer in inner.buffers()] == [[7], [0], [1], [0]]


@pytest.mark.parametrize("copied", [lambda state: state, dict], ids=["as it is", "in a dict"])
@pytest.mark.parametrize(("name", "shape"), [("inv_freq", (4,)), ("mask", (4, 4)), ("bias", (1, 1, 4, 4))])
def test_a_buffer_in_a_state_dict_is_never_overwritten(name, shape, copied):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Module())
    model[1].register_buffer(name, torch.full(shape, 3.0))
    before = model[0].weight.clone()
    with pytest.raises(ValueError, match=rf"'1.{name}' may be a buffer.*pass the module itself"):
        gk.init.initialize(copied(model.state_dict()), gk.init.Normal(), rng=0)
    assert torch.equal(model[0].weight, before)
    gk.init.initialize(copied(model.state_dict()), gk.init.Normal(), rng=0, overrides={"1.*": gk.init.Initializer()})
    assert (getattr(model[1], name) == 3).all()


def test_the_state_dict_of_pytorchs_own_layers_is_filled_as_their_module_is():
    def layers():
        nn = torch.nn
        return nn.Sequential(nn.LSTM(4, 4), nn.MultiheadAttention(4, 2, add_bias_kv=True), nn.BatchNorm1d(4))

    state = gk.init.initialize(layers().state_dict(), gk.init.Normal(), rng=0)
    module = gk.init.initialize(layers(), gk.init.Normal(), rng=0)
    assert all(torch.equal(state[name], tensor) for name, tensor in module.state_dict().items())
