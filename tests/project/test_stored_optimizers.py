"""A run that was saved with commit ce143d7 resumes. tools/save_optimizers.py made the fixtures."""

import pickle

import numpy as np
import pytest

import gpukern as gk
from tests.stored import FOLDER
from tests.support import assert_same_bits
from tools.save_optimizers import NEXT_STEPS, optimizer_of, take_function_steps, take_steps

pytestmark = pytest.mark.usefixtures("reference_backend")


@pytest.fixture
def reference_backend():
    with gk.use_backend("numpy"):
        yield


def resumed(name):
    """The saved record, and the parameters and the optimizer after the next steps."""
    import torch

    record = torch.load(FOLDER / f"adamw_{name}.pt")
    params = [param.clone().requires_grad_() for param in record["params"]]
    optimizer = optimizer_of(params)
    optimizer.load_state_dict(record["state_dict"])
    take_steps(optimizer, NEXT_STEPS)
    return record, params, optimizer


def assert_moved_alike(before, after, expected):
    """The steps differ by less than a tenth of their length."""
    assert np.linalg.norm(after - expected) < 0.1 * np.linalg.norm(expected - before)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["none_float32", "none_bfloat16", "float32", "bfloat16"])
def test_an_optimizer_resumes_with_the_same_bits(name):
    import torch

    record, params, optimizer = resumed(name)
    torch.testing.assert_close(params, record["next_params"], rtol=0, atol=0)
    torch.testing.assert_close(optimizer.state_dict()["state"], record["next_state_dict"]["state"], rtol=0, atol=0)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["none_float16", "mxfp8"])
def test_an_optimizer_with_narrow_moments_resumes_with_the_same_steps(name):
    record, params, _ = resumed(name)
    for tensors in zip(record["params"], params, record["next_params"], strict=True):
        assert_moved_alike(*(tensor.detach().double().numpy() for tensor in tensors))


def test_mxfp8_moments_of_adamw_step_are_read_as_they_were_written():
    record = pickle.loads((FOLDER / "adamw_step_mxfp8.pickle").read_bytes())
    weights, m, v = record["saved"]
    assert_same_bits([gk.rounding.dequantize_blocks(moment) for moment in (m, v)], record["saved_moments"])
    before = weights.astype(float)
    with pytest.raises(TypeError, match="quantize_moments"):
        take_function_steps(weights, m, v, NEXT_STEPS)
    take_function_steps(weights, *gk.rounding.quantize_moments(m, v), NEXT_STEPS)
    assert_moved_alike(before, weights.astype(float), record["next"][0].astype(float))
