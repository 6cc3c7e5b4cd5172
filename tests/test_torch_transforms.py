import pytest
import torch

import gpukern as gk


def step(x):
    return gk.rounding.stochastic_round(x * 2, "bfloat16", rng=1) + 1


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_function_breaks_its_graph_at_the_call():
    x = torch.rand(100)
    assert torch.equal(torch.compile(step, backend="eager")(x), step(x))


def test_vmap_is_refused():
    with pytest.raises(TypeError, match="call gpukern outside vmap"):
        torch.vmap(step)(torch.ones(2, 3))
