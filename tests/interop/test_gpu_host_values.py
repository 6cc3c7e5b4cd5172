"""Values on the host beside arrays on a GPU. They serve eagerly, and are refused where a graph would freeze them."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from gpukern import random, rounding
from tests.interop.frameworks import X, arrays_of, from_torch
from tests.interop.gpu import assert_tensors, capturing, refused_in_a_graph, to_cuda
from tests.support import assert_same_bits, reference

pytestmark = [pytest.mark.frameworks, pytest.mark.gpu]
KEY = gk.Key(1)
UNCHECKED = {"rng": KEY, "check": False}


def stepped(x, **options):
    weights, m, v = x + 1, x * 0, x * 0
    rounding.adamw_step([weights], [x], [m], [v], **{"step": 1, "lr": 0.125, "rng": KEY} | options)
    return weights, m, v


# Functions of an array and a number.
WITH_A_FLOAT = {
    "temperature": lambda x, n: random.sample_logits(x, temperature=n, **UNCHECKED),
    "top_p": lambda x, n: random.sample_with_log_probs(x, top_p=n, **UNCHECKED),
    "a law's scale": lambda x, n: random.gamma(x, n, **UNCHECKED),
    "a law's location": lambda x, n: random.normal(n, x, **UNCHECKED),
    "alpha": lambda x, n: rounding.stochastic_add(x, x, n, rng=KEY),
    "quantize's scale": lambda x, n: rounding.quantize(x, n, check=False),
    "global_scale": lambda x, n: rounding.quantize_blocks(x, "nvfp4", global_scale=n, check=False).global_scale,
    "lr": lambda x, n: stepped(x, lr=n),
    "grad_scale": lambda x, n: stepped(x, grad_scale=n),
}
WITH_AN_INTEGER = {
    "a key's step": lambda x, n: random.sample_logits(x, rng=gk.Key(7, n), check=False),
    "a key's step for rounding": lambda x, n: rounding.stochastic_round(x, "bfloat16", rng=gk.Key(7, n)),
    "row_steps": lambda x, n: random.sample_logits(x, row_seeds=7, row_steps=n, check=False),
    "top_k": lambda x, n: random.sample_logits(x, top_k=n, **UNCHECKED),
    "the optimizer's step": lambda x, n: stepped(x, step=n),
}
CALLS = WITH_A_FLOAT | WITH_AN_INTEGER
WITH_NO_AXES = {"NumPy": np.array, "PyTorch": torch.tensor}


def number_for(name):
    return np.float32(0.5) if name in WITH_A_FLOAT else np.int64(3)


def expected(name):
    return arrays_of(reference(CALLS[name], X, number_for(name).item()))


@pytest.mark.parametrize("library", WITH_NO_AXES)
@pytest.mark.parametrize("name", CALLS)
def test_a_host_array_with_no_axes_is_a_number_beside_tensors(name, library):
    assert_tensors(arrays_of(CALLS[name](to_cuda(X), WITH_NO_AXES[library](number_for(name)))), expected(name))


@pytest.mark.parametrize("name", CALLS)
def test_a_host_array_with_no_axes_is_a_number_beside_cupys_arrays(name):
    import cupy

    results = arrays_of(CALLS[name](cupy.asarray(X), np.array(number_for(name))))
    assert all(isinstance(result, cupy.ndarray) for result in results)
    assert_same_bits(results, expected(name))


@pytest.mark.parametrize("library", WITH_NO_AXES)
@pytest.mark.parametrize("name", CALLS)
def test_a_graph_refuses_a_host_array_which_may_change(name, library):
    x, number = to_cuda(X), WITH_NO_AXES[library](number_for(name))
    CALLS[name](x, number)
    with capturing(), refused_in_a_graph():
        CALLS[name](x, number)


@pytest.mark.parametrize("name", CALLS)
def test_a_graph_takes_a_plain_number_and_follows_a_tensor_on_the_device(name):
    x, number = to_cuda(X), number_for(name)
    on_device = to_cuda(np.array(number * 2))
    CALLS[name](x, number.item()), CALLS[name](x, on_device)
    with capturing() as graph:
        results = CALLS[name](x, number.item()), CALLS[name](x, on_device)
    on_device.fill_(number.item())
    graph.replay()
    assert_tensors(arrays_of(results), expected(name) * 2)


def test_a_graph_refuses_a_request_with_no_seed():
    x, options = to_cuda(X), {"row_seeds": [None, *range(1, len(X))], "row_steps": 0, "check": False}
    random.sample_logits(x, **options)
    with capturing(), pytest.raises(ValueError, match="row_seeds cannot hold None during graph capture"):
        random.sample_logits(x, **options)


def test_a_host_array_with_axes_is_still_refused():
    with pytest.raises(ValueError, match=r"temperature.* the host|the host.*temperature"):
        random.sample_logits(to_cuda(X), temperature=torch.ones(len(X)), rng=KEY)


ROWS = len(X)
# Functions of an array and a list with a value for each of its rows.
WITH_A_LIST = {
    "sample_logits": lambda x, own: random.sample_logits(x, temperature=own, top_k=[9] * ROWS, **UNCHECKED),
    "sample_with_log_probs": lambda x, own: random.sample_with_log_probs(x, temperature=own, top_n=2, **UNCHECKED),
    "log_probs": lambda x, own: random.log_probs(x, [3] * ROWS, temperature=own, check=False),
    "gamma": lambda x, own: random.gamma(x, [[value] for value in own], **UNCHECKED),
    "quantize": lambda x, own: rounding.quantize(x, own, axis=0, check=False),
}


@pytest.mark.mock_only
@pytest.mark.parametrize("name", WITH_A_LIST)
def test_lists_are_not_waited_for(name):
    from tests.mock_cuda import cost

    x = to_cuda(X)
    counts = cost.counts(lambda: WITH_A_LIST[name](x, [0.5] * ROWS))
    assert counts.waits == 0
    assert counts.uploads <= 1


@pytest.mark.parametrize("name", WITH_A_LIST)
def test_lists_that_are_still_on_their_way_are_not_overwritten(name):
    x, lists = to_cuda(X), [[0.125 * (1 + call + row % 3) for row in range(ROWS)] for call in range(40)]
    WITH_A_LIST[name](x, lists[0])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        results = [WITH_A_LIST[name](x, own) for own in lists]
        assert_tensors(arrays_of(results), arrays_of([reference(WITH_A_LIST[name], X, own) for own in lists]))


@pytest.mark.parametrize("name", WITH_A_LIST)
def test_a_list_in_a_graph_is_kept_or_refused(name):
    x, own = to_cuda(X), [0.5] * ROWS
    wanted = [from_torch(result) for result in arrays_of(WITH_A_LIST[name](x, own))]
    with capturing() as graph:
        try:
            results = WITH_A_LIST[name](x, own)
        except (RuntimeError, ValueError) as error:
            results = str(error)
    if isinstance(results, str):
        assert "captur" in results
        return
    WITH_A_LIST[name](x, [2.0] * ROWS)
    graph.replay()
    assert_tensors(arrays_of(results), wanted)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.normal(size=3),
        lambda: random.uniform(size=3, rng=KEY),
        lambda: random.default_rng(1).standard_normal(3),
    ],
    ids=["no rng", "a key", "a generator"],
)
def test_pytorchs_graph_refuses_a_draw_with_no_tensor(draw):
    draw()
    with capturing(), pytest.raises(RuntimeError, match="a call with no tensor"):
        draw()
