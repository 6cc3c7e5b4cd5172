"""What the optimizer refuses at its first step it refuses at a later one, when the call has been prepared."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from tests.calls import positive
from tests.interop.frameworks import to_torch
from tests.interop.gpu import to_cuda

pytestmark = pytest.mark.frameworks
ON_THE_HOST = ["numpy", pytest.param("native", marks=pytest.mark.native)]
EVERYWHERE = [*ON_THE_HOST, pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def tensor_of(request):
    with gk.use_backend(request.param):
        yield to_cuda if request.param == "cuda" else to_torch


def after_two_steps(tensor_of):
    params = [tensor_of(positive(6, 8)).requires_grad_() for _ in range(2)]
    optimizer = gk.torch.AdamW(params)
    for _ in range(2):
        for param in params:
            param.grad = param.detach() / 4
        optimizer.step()
    return optimizer, params


def assert_refused(step, weights, message):
    before = [own.detach().clone() for own in weights]
    with pytest.raises(ValueError, match=message):
        step()
    torch.testing.assert_close(weights, before, rtol=0, atol=0)


SHARED_MEMORY = {
    "its parameter": lambda optimizer, params: params[0].data,
    "another parameter": lambda optimizer, params: params[1].data,
    "its moment": lambda optimizer, params: optimizer.state[params[0]]["exp_avg"],
}


@pytest.mark.parametrize("tensor_of", EVERYWHERE, indirect=True)
@pytest.mark.parametrize("shared", SHARED_MEMORY)
def test_a_gradient_that_comes_to_share_memory(tensor_of, shared):
    optimizer, params = after_two_steps(tensor_of)
    params[0].grad = SHARED_MEMORY[shared](optimizer, params)
    assert_refused(optimizer.step, params, "share memory")


@pytest.mark.parametrize("tensor_of", ON_THE_HOST, indirect=True)
@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("count", [-5.0, 0.5, float("nan")])
def test_a_count_of_steps_that_goes_bad(tensor_of, in_place, count):
    optimizer, params = after_two_steps(tensor_of)
    state = optimizer.state[params[1]]
    state["step"] = state["step"].fill_(count) if in_place else torch.tensor(count)
    assert_refused(optimizer.step, params, "step must be a whole number")


@pytest.mark.parametrize("tensor_of", EVERYWHERE, indirect=True)
@pytest.mark.parametrize("view", [lambda x: x, torch.t, lambda x: x[:, ::2]], ids=["dense", "transposed", "strided"])
def test_one_array_twice_in_adamw_step(tensor_of, view):
    params, *others = ([view(tensor_of(np.ones((6, 8), np.float32))) for _ in range(2)] for _ in range(4))

    def step(params):
        gk.rounding.adamw_step(params, *others, step=1, lr=0.125, rng=0)

    step(params)
    assert_refused(lambda: step([params[0], params[0]]), params, "share memory")
