"""vmap against a loop over its items."""

import functools

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from tests.interop.drawing import DRAWING, without_noise
from tests.interop.frameworks import CHUNKED, TRACEABLE, X, arrays_of, from_torch, import_jax, other_values, to_torch
from tests.support import assert_same_bits, reference

pytestmark = pytest.mark.frameworks
jax = import_jax()
MAPPABLE = {name: example for name, example in TRACEABLE.items() if name in CHUNKED}
EXACT = {name: call for name, example in MAPPABLE.items() if (call := without_noise(example))}


def items_of(example):
    """The second is much smaller, so that a scale which the items share shows."""
    first, *rest = other_values(example)
    return [example.arrays, [first / first.dtype.type(2**12) if first.dtype.kind in "fV" else first, *rest]]


def assert_as_the_loop(results, call, items):
    for i, arrays in enumerate(items):
        assert_same_bits([result[i] for result in results], arrays_of(reference(call, *arrays)))


@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("name", EXACT)
def test_every_call_without_noise(name, library):
    call, items = EXACT[name], items_of(MAPPABLE[name])
    stacked = [np.stack(pair) for pair in zip(*items, strict=True)]
    if library == "torch":
        results = map(from_torch, torch.vmap(lambda *own: arrays_of(call(*own)))(*map(to_torch, stacked)))
    else:
        with jax.enable_x64(True):
            results = jax.jit(jax.vmap(lambda *own: arrays_of(call(*own))))(*stacked)
    assert_as_the_loop(list(map(np.asarray, results)), call, items)


def test_a_small_row_of_nvfp4_keeps_its_own_scale():
    rows = np.stack([X[0], X[0] * 1e6])
    call = functools.partial(gk.rounding.fake_quantize, format="nvfp4")
    assert_same_bits(from_torch(torch.vmap(call)(to_torch(rows))), np.stack([call(row) for row in rows]))


@pytest.mark.parametrize("name", [name for name in DRAWING if name in MAPPABLE])
def test_randomness_same_gives_every_item_the_noise_of_one_call(name):
    example = MAPPABLE[name]
    call, items = functools.partial(example.call, **example.options), [example.arrays, other_values(example)]
    stacked = [to_torch(np.stack(pair)) for pair in zip(*items, strict=True)]
    results = torch.vmap(lambda *own: arrays_of(call(*own)), randomness="same")(*stacked)
    assert_as_the_loop(list(map(from_torch, results)), call, items)


def test_randomness_is_each_vmaps_own_and_reaches_the_gradient():
    def draw(x):
        return gk.random.gamma(x, rng=1, differentiable=True)

    x = to_torch(np.tile(X[0], (2, 3, 1)))
    for randomness in ("error", "different"):
        nested = torch.vmap(torch.vmap(draw, randomness=randomness), randomness="same")(x)
        assert torch.equal(nested, draw(x[0]).expand_as(x))
    gradient = torch.func.grad(lambda x: draw(x).sum())
    assert torch.equal(torch.vmap(gradient, randomness="same")(x[0]), gradient(x[0, 0]).expand_as(x[0]))
