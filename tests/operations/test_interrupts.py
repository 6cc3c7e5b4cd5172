"""Ctrl-C leaves what a call writes in place as it was before, or as it should be after."""

import concurrent.futures
import signal
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern._core.signals import SignalsHeld
from tests.support import BFLOAT16, assert_same_bits

# Several of the reference's pieces.
SIZE = 2**17 + 5


def function_step():
    lists = [[np.ones(size, dtype) for size, dtype in ((SIZE, BFLOAT16), (9, "f4"))] for _ in range(4)]
    generator = gk.Generator(0)
    return (
        lambda: gk.rounding.adamw_step(*lists, step=2, lr=0.1, grad_scale=3.0, rng=generator),
        lambda: [array for own in lists for array in own] + [np.array(list(generator.state.values()))],
    )


def optimizer_step():
    torch = pytest.importorskip("torch")
    params = [torch.ones(SIZE, dtype=torch.bfloat16), torch.ones(4, 3).T]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = gk.torch.AdamW([{"params": [param]} for param in params], 0.1)
    optimizer.step()
    tensors = [tensor for param in params for tensor in (param, *optimizer.state[param].values())]
    return optimizer.step, lambda: [tensor.float().numpy() for tensor in tensors]


def add_in_place():
    x = np.ones(SIZE, BFLOAT16)
    return lambda: gk.rounding.stochastic_add(x, 0.3, rng=0, out=x), lambda: [x]


def draw_in_place():
    x = np.full(SIZE, 0.3, "f4")
    return lambda: gk.random.normal(x, 1.0, rng=0, out=x), lambda: [x]


def interrupted(call, after_events):
    """Sends Ctrl-C at that call or return of a function. Returns how many there were."""
    events = 0

    def count(*_):
        nonlocal events
        events += 1
        if events == after_events:
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(count)
    try:
        call()
    finally:
        sys.setprofile(None)
    return events


@pytest.mark.parametrize("backend_name", ["numpy", pytest.param("native", marks=pytest.mark.native)])
@pytest.mark.parametrize(
    "case", [function_step, pytest.param(optimizer_step, marks=pytest.mark.frameworks), add_in_place, draw_in_place]
)
def test_ctrl_c_at_any_moment(backend_name, case):
    with gk.use_backend(backend_name):
        before, (call, state) = case()[1](), case()
        call()
        after, events = state(), interrupted(case()[0], None)
        outcomes = set()
        for moment in np.linspace(1, events - 2, 24, dtype=int):
            call, state = case()
            with pytest.raises(KeyboardInterrupt):
                interrupted(call, moment)
            got = state()
            outcomes.add(is_after := bool(got[0][0] != before[0][0]))
            assert_same_bits(got, after if is_after else before)
    assert outcomes == {False, True}


def test_handlers_wait_and_are_put_back():
    seen, before = [], signal.signal(signal.SIGTERM, handler := lambda *_: seen.append("handler"))

    def work():
        with SignalsHeld(), SignalsHeld():
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
            seen.append("work")

    with pytest.raises(KeyboardInterrupt):
        work()
    assert seen == ["work", "handler"]
    assert signal.signal(signal.SIGTERM, before) is handler
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_another_thread_writes_in_place():
    call, state = add_in_place()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(call).result()
    assert state()[0].min() > 1
