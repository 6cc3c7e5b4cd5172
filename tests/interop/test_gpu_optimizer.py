"""The optimizer in CUDA graphs, on two devices and on old drivers."""

import os
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from tests.calls import positive
from tests.interop.frameworks import from_torch, to_torch
from tests.interop.gpu import assert_tensors, capturing, refused_in_a_graph, to_cuda
from tests.stored import through_torch
from tests.support import BFLOAT16, ROOT, reference

pytestmark = [pytest.mark.frameworks, pytest.mark.gpu]


def parameter(put):
    param = put(positive(64, 64).astype(BFLOAT16)).requires_grad_()
    param.grad = param.detach() / 4
    return param


@pytest.mark.parametrize("state_dtype", [None, "mxfp8"])
def test_a_rate_stays_on_its_device_when_a_state_is_loaded_from_the_host(state_dtype):
    def run(put, captured):
        param = parameter(put)
        optimizer = gk.torch.AdamW([param], put(np.array(0.125, np.float32)), state_dtype=state_dtype)
        step = optimizer.step
        step()
        optimizer.load_state_dict(through_torch(optimizer.state_dict(), map_location="cpu"))
        assert optimizer.param_groups[0]["lr"].device == param.device
        step()
        if captured:
            with capturing() as graph:
                step()
            step = graph.replay
        for lr in (0.5, 0.25):
            optimizer.param_groups[0]["lr"].fill_(lr)
            step()
        return param

    assert_tensors([run(to_cuda, True)], [from_torch(reference(run, to_torch, False))])


def test_a_rate_in_a_host_tensor_serves_eagerly_and_is_refused_in_a_graph():
    param, twin = parameter(to_cuda), parameter(to_torch)
    optimizer = gk.torch.AdamW([param], torch.tensor(0.125))
    optimizer.step()
    reference(gk.torch.AdamW([twin], 0.125).step)
    with capturing(), refused_in_a_graph():
        optimizer.step()
    assert_tensors([param], [from_torch(twin)])


ELSEWHERE = {"the host": to_torch, "another GPU": lambda array: to_cuda(array, 1)}


@pytest.mark.parametrize("in_one_group", [True, False])
@pytest.mark.parametrize("place", ELSEWHERE)
def test_a_graph_refuses_a_parameter_that_it_would_never_step_again(place, in_one_group):
    params = [parameter(to_cuda), parameter(ELSEWHERE[place])]
    optimizer = gk.torch.AdamW(params if in_one_group else [{"params": [param]} for param in params], 0.125)
    optimizer.step()
    before = [param.detach().cpu().clone() for param in params]
    with capturing(), refused_in_a_graph():
        optimizer.step()
    torch.testing.assert_close(params, before, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("place", ELSEWHERE)
def test_parameters_on_several_devices_step_with_the_hosts_bits(place):
    def run(*puts):
        params = [parameter(put) for put in puts]
        optimizer = gk.torch.AdamW(params, puts[0](np.array(0.125, np.float32)))
        for _ in range(3):
            optimizer.step()
        return params

    got, wanted = run(to_cuda, ELSEWHERE[place], to_cuda), reference(run, *[to_torch] * 3)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, check_device=False)


ON_LONG_LISTS = """
import cupy, numpy as np, gpukern as gk

def stepped(put, count):
    lists = [[put(np.linspace(1, 2 + place, 5, dtype="f4")) for place in range(count)] for _ in range(4)]
    gk.rounding.adamw_step(*lists, step=1, lr=0.1, rng=0)
    return [weights.tolist() for weights in lists[0]]

for count in (37, 400):
    with gk.use_backend("numpy"):
        expected = stepped(np.array, count)
    assert stepped(cupy.array, count) == expected
"""


@pytest.mark.mock_only
def test_long_lists_step_on_a_driver_whose_kernels_take_4096_bytes():
    environment = os.environ | {"MOCK_DRIVER": "12000"}
    done = subprocess.run([sys.executable, "-c", ON_LONG_LISTS], cwd=ROOT, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
