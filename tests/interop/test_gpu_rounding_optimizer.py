"""`StochasticRounding` and `stochastic_add` on lists, with CUDA tensors."""

import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from tests.calls import positive
from tests.interop.frameworks import from_torch, to_torch
from tests.interop.gpu import assert_tensors, capturing, refused_in_a_graph, to_cuda
from tests.stored import through_torch
from tests.support import BFLOAT16, reference

pytestmark = [pytest.mark.frameworks, pytest.mark.gpu]


class Unlisted(torch.optim.SGD):
    pass


def parameter(put, *shape):
    param = put(positive(*shape).astype(BFLOAT16)).requires_grad_()
    param.grad = param.detach().clone()
    return param


@pytest.mark.parametrize("kind", [torch.optim.SGD, Unlisted])
@pytest.mark.parametrize("second", [to_cuda, to_torch], ids=["one device", "with the host"])
def test_steps_and_a_load_from_the_host_give_the_hosts_bits(kind, second):
    def run(*puts):
        params = [parameter(puts[0], 33, 70), parameter(puts[1], 5)]
        # With powers of two, it does not matter whether PyTorch fuses a product and a sum.
        optimizer = gk.torch.StochasticRounding(kind(params, 2**-6, momentum=0.5))
        for _ in range(3):
            optimizer.step()
            optimizer.load_state_dict(through_torch(optimizer.state_dict(), map_location="cpu"))
        buffers = [optimizer.state[param]["momentum_buffer"] for param in params]
        assert [own.device for own in buffers] == [own.device for own in params]
        return [own.detach().cpu() for own in (*params, *buffers)]

    torch.testing.assert_close(run(to_cuda, second), reference(run, to_torch, to_torch), rtol=0, atol=0)


def test_capture_is_refused():
    optimizer = gk.torch.StochasticRounding(torch.optim.SGD([parameter(to_cuda, 8)]))
    optimizer.step()
    with capturing(), refused_in_a_graph():
        optimizer.step()


def test_a_graph_of_stochastic_add_on_lists_follows_its_step():
    def arrays(put):
        return [put(positive(size).astype(BFLOAT16)) for size in (3, 300, 17_000)]

    x, updates, expected = arrays(to_cuda), arrays(to_cuda), arrays(to_torch)
    step = torch.zeros((), dtype=torch.int64, device="cuda")
    gk.rounding.stochastic_add(x, updates, 0.01, rng=gk.Key(1, step), out=x)
    with capturing() as graph:
        gk.rounding.stochastic_add(x, updates, 0.01, rng=gk.Key(1, step), out=x)
    step.fill_(1)
    graph.replay()
    for own in range(2):
        expected = reference(gk.rounding.stochastic_add, expected, arrays(to_torch), 0.01, rng=gk.Key(1, own))
    assert_tensors(x, list(map(from_torch, expected)))
