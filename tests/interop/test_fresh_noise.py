"""Noise that the user did not seed: it follows torch.manual_seed, survives checkpointing, and differs by process."""

import contextlib
import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import gpukern as gk
from tests.interop.drawing import DRAWING
from tests.interop.frameworks import X, arrays_of, from_torch, to_torch
from tests.support import assert_same_bits

pytestmark = pytest.mark.frameworks
MODES = pytest.mark.parametrize("reentrant", [True, False], ids=["reentrant", "not reentrant"])


def words(rng):
    return tuple(gk.random.bits(2, rng=rng).tolist())


def test_with_tensors_none_follows_manual_seed(backend):
    x = to_torch(X[0])

    def draws(seed):
        torch.manual_seed(seed)
        return [
            gk.random.normal(x).tolist(),
            gk.random.normal(x).tolist(),
            gk.random.uniform(out=torch.empty(9)).tolist(),
            gk.rounding.fake_quantize(x.clone().requires_grad_(), "int8", 0.3, stochastic=True).tolist(),
            gk.init.initialize({"a": np.empty(3), "b": torch.empty(9)}, gk.init.Uniform())["b"].tolist(),
        ]

    first, again, other = draws(1), draws(1), draws(2)
    assert first == again
    assert first[0] != first[1]
    assert all(mine != theirs for mine, theirs in zip(first, other, strict=True))


def test_it_does_so_alike_in_any_thread_and_under_any_mode():
    def draw(mode=contextlib.nullcontext):
        torch.manual_seed(1)
        with mode():
            return gk.random.normal(torch.zeros(3)).tolist()

    with ThreadPoolExecutor(1) as thread:
        drawn = list(thread.map(draw, (torch.inference_mode, torch.no_grad, lambda: FlopCounterMode(display=False))))
    assert drawn == [draw()] * 3


def test_a_call_that_draws_nothing_or_has_no_tensor_leaves_pytorchs_generator_alone():
    before = torch.get_rng_state()
    gk.rounding.fake_quantize(to_torch(X).requires_grad_(), "mxfp8")
    gk.init.Zero()("w", torch.empty(3))
    gk.random.normal(X)
    assert torch.equal(torch.get_rng_state(), before)


def passes_of(call, reentrant):
    """What `call` gives in the forward pass, and in the recomputation."""
    seen = []

    def block(weight):
        seen.append([from_torch(result).copy() for result in arrays_of(call())])
        return weight * weight

    checkpoint(block, torch.ones(1, requires_grad=True), use_reentrant=reentrant).sum().backward()
    return seen


@MODES
@pytest.mark.parametrize("name", DRAWING)
def test_every_random_call_is_recomputed_with_its_noise_or_refused(name, reentrant):
    example = DRAWING[name]
    forward, recomputed = passes_of(lambda: example.run(to_torch, rng=None), reentrant)
    assert_same_bits(recomputed, forward)
    generator = gk.Generator(1)
    with pytest.raises(RuntimeError, match=r"a generator under activation checkpointing.*pass a Key"):
        passes_of(lambda: example.run(to_torch, rng=generator), reentrant)


@MODES
@pytest.mark.parametrize("rng", [None, gk.Key(1, 2)])
def test_checkpointing_keeps_the_gradient(reentrant, rng):
    def block(x):
        return gk.rounding.fake_quantize(x, "mxfp4", stochastic=True, rng=rng).square()

    gradients = []
    for run in (block, lambda x: checkpoint(block, x, use_reentrant=reentrant)):
        torch.manual_seed(0)
        x = to_torch(X).requires_grad_()
        run(x).sum().backward()
        gradients.append(from_torch(x.grad))
    assert_same_bits(*gradients)


@MODES
def test_whatever_checkpointing_cannot_rewind_is_refused(reentrant):
    x, numpys, parent = to_torch(X), np.random.default_rng(0), gk.Generator(0)
    for call in (
        lambda: gk.random.normal(x, rng=numpys),
        lambda: gk.random.normal(x, rng=gk.Generator()),
        lambda: gk.random.normal(x, rng=parent.spawn(1)[0]),
        lambda: gk.random.default_rng().normal(x),
        lambda: gk.random.default_rng(numpys).normal(x),
        lambda: torch.from_numpy(gk.random.normal(X)),
    ):
        with pytest.raises(RuntimeError, match="activation checkpointing"):
            passes_of(call, reentrant)


@MODES
def test_a_generator_serves_where_the_recomputation_is_right(reentrant):
    x, generator = to_torch(X), gk.Generator(0)
    assert_same_bits(*passes_of(lambda: gk.random.normal(x, rng=gk.Generator(1)), reentrant))
    assert_same_bits(*passes_of(lambda: gk.rounding.quantize(x, 0.1, rng=generator), reentrant))

    def block(weight):
        square = weight * weight
        if square.requires_grad:
            square.register_hook(lambda gradient: gk.random.normal(gradient, rng=gradients))
        return square

    weight, gradients = torch.ones(3, requires_grad=True), gk.Generator(5)
    checkpoint(block, weight, use_reentrant=reentrant).sum().backward()
    assert torch.equal(weight.grad, 2 * gk.random.normal(torch.ones(3), rng=5))


class Noise(torch.utils.data.Dataset):
    def __init__(self):
        unseeded = gk.Generator()
        self.generators = [gk.Generator(7), unseeded, copy.deepcopy(unseeded), *unseeded.spawn(1)]
        self.generators += [gk.random.default_rng(), gk.random.Generator(unseeded)]

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return list(map(words, self.generators))


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_an_unseeded_generator_is_fresh_in_each_worker_and_epoch():
    loader = torch.utils.data.DataLoader(Noise(), None, num_workers=2, multiprocessing_context="fork", collate_fn=list)
    with gk.use_backend("numpy"):
        seeded, *unseeded = zip(*loader, *loader, strict=True)
    assert set(seeded) == {words(7)}
    assert len({draw for draws in unseeded for draw in draws}) == 20


def test_it_is_fresh_in_a_spawned_process_too():
    generators = Noise().generators
    # The builtin keeps this module, and so PyTorch, out of the new process.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seeded, *unseeded = zip(*[pool.map(repr, generators) for _ in range(2)], map(repr, generators), strict=True)
    assert len(set(seeded)) == 1
    assert all(len(set(own)) == 3 for own in unseeded)


def test_a_checkpoint_of_an_unseeded_generator_goes_on():
    generator = gk.Generator()
    words(generator)
    copies = [pickle.loads(pickle.dumps(generator)), copy.copy(generator), gk.Generator.from_state(generator.state)]
    assert set(map(words, copies)) == {words(generator)}
