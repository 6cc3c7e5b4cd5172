"""Arrays on a device or a stream that is not the current one."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from tests.interop.frameworks import CASES, WRITING, X, arrays_of, expected
from tests.interop.gpu import assert_tensors, capturing, refused_in_a_graph, require_devices, to_cuda
from tests.support import assert_same_bits

pytestmark = [pytest.mark.frameworks, pytest.mark.gpu]
# One for each way in which a call reaches a device: its lists, scratch, checks, copies and state.
SAMPLE = ["with a list", "options by row", "given maxima", "nvfp4 with its scale", "step", "batches", "LeafSums"]
SAMPLE += ["merged histograms", "Categorical", "dirichlet", "no values", *WRITING]
CALLS = CASES | WRITING


def transposed(put):
    """The same values, with the axes the other way round in memory."""
    return lambda array: put(array.T.copy()).swapaxes(0, 1) if array.ndim == 2 else put(array)


@pytest.mark.parametrize("name", SAMPLE)
def test_tensors_on_a_second_device(name):
    results = arrays_of(CALLS[name](transposed(lambda array: to_cuda(array, 1))))
    assert {result.device.index for result in results} == {1}
    assert torch.cuda.current_device() == 0
    assert_tensors(results, expected(name))


@pytest.mark.parametrize("name", SAMPLE)
def test_cupys_arrays_on_a_second_device(name):
    import cupy

    def put(array):
        with cupy.cuda.Device(1):
            return cupy.asarray(array)

    require_devices(2)
    results = arrays_of(CALLS[name](transposed(put)))
    assert {result.device.id for result in results} == {1}
    assert cupy.cuda.Device().id == 0
    # CuPy has no float8.
    assert_same_bits(*([x.view(np.uint8) if x.itemsize == 1 else x for x in own] for own in (results, expected(name))))


@pytest.mark.parametrize("name", SAMPLE)
def test_tensors_keep_to_pytorchs_stream_whatever_cupys_is(name):
    import cupy

    def late(array):
        ready = to_cuda(array)
        torch.cuda._sleep(10**7)
        return ready.clone()

    # Loading a kernel would wait for the device, and so hide a wrong stream.
    CALLS[name](transposed(to_cuda))
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        assert_tensors(arrays_of(CALLS[name](transposed(late))), expected(name))


KEY = gk.Key(1)
IN_A_GRAPH = {
    "a new result": lambda x: gk.rounding.stochastic_round(x, "bfloat16", rng=KEY),
    "in place": lambda x: gk.rounding.stochastic_add(x, x, rng=KEY, out=x),
    "adamw_step": lambda x: gk.rounding.adamw_step(*([row] for row in x[:4]), step=1, lr=0.1, rng=KEY),
}


@pytest.mark.parametrize("name", IN_A_GRAPH)
def test_a_graph_refuses_tensors_of_another_device(name):
    """The call would run at once, and no replay would repeat it."""
    x = to_cuda(X, 1)
    IN_A_GRAPH[name](x)
    with capturing(), refused_in_a_graph():
        IN_A_GRAPH[name](x)
