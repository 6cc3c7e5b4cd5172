"""Seeds and saved state."""

import copy
import json
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import gpukern as gk
from gpukern._core import keys
from tests import stored
from tests.support import assert_same_bits

pytestmark = pytest.mark.usefixtures("on_numpy")
default_rng, SeedSequence = gk.random.default_rng, np.random.SeedSequence


def test_all_of_a_seed_counts():
    seeds = [0, 1, 2**64, 2**64 + 1, 2**500, [1, 2], [2, 1], [*[0] * 40, 1], *SeedSequence(1).spawn(2), None, None]
    assert len({default_rng(seed).random() for seed in seeds}) == len(seeds)
    assert len({default_rng(seed).random() for seed in (7, np.int8(7), [7], np.array([7]), SeedSequence(7))}) == 1


@pytest.mark.parametrize("seed", [-1, 1.5, "7", [1, -2]])
def test_a_seed_that_numpy_refuses_is_refused_alike(seed):
    with pytest.raises((TypeError, ValueError)) as theirs:
        np.random.default_rng(seed)
    with pytest.raises(theirs.type):
        default_rng(seed)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.PCG64, np.random.RandomState, gk.Generator])
def test_another_generator_gives_up_a_seed(make):
    other = make(7)
    assert default_rng(make(7)).random() == default_rng(other).random() != default_rng(other).random()


def test_it_is_passed_through_and_serves_as_any_functions_rng():
    rng = default_rng(7)
    assert default_rng(rng) is rng
    rng.random(5)
    assert_same_bits(gk.random.bits(4, rng=rng), gk.random.bits(4, rng=gk.Key(rng.state["seed"], 1)))
    assert rng.state["step"] == 2


def test_children_are_independent_generators_on_the_same_device():
    rng = default_rng(7, device="cpu")
    children = [*rng.spawn(2), *rng.spawn(n_children=1)]
    assert {(type(child), child.device) for child in children} == {(gk.random.Generator, "cpu")}
    assert len({own.random() for own in (rng, *children)}) == 4


WAYS = stored.COPIES | {
    "copy": copy.copy,
    "json": lambda rng: gk.random.Generator.from_state(json.loads(json.dumps(rng.state))),
    "to a process": lambda rng: pickle.loads(ForkingPickler.dumps(rng)),
}


@pytest.mark.parametrize("way", [*WAYS, pytest.param("torch.load", marks=pytest.mark.frameworks)])
def test_a_copy_goes_on_where_it_was_taken(way):
    rng = default_rng(7, device="cpu")
    rng.normal(), rng.spawn(1)
    again = WAYS.get(way, stored.through_torch)(rng)
    assert (type(again), again.device) == (gk.random.Generator, "cpu")
    assert [again.zipf(1.1), again.spawn(1)[0].random()] == [rng.zipf(1.1), rng.spawn(1)[0].random()]


def test_a_stored_pickle_opens_even_without_its_gpu():
    content = (
        b"ccopyreg\n__newobj__\n(cgpukern.random\nGenerator\ntR"
        b"(Vstream_version\nI1\nVseed\nI5\nVstep\nI2\nVspawned\nI0\nVdevice\nVcuda:63\ndb."
    )
    rng = pickle.loads(content)
    assert (type(rng), rng.device) == (gk.random.Generator, None)
    assert_same_bits(rng.random(4), gk.random.uniform(size=4, dtype="float64", rng=gk.Key(5, 2)))


def test_setting_the_state_rewinds_as_in_numpy():
    rng, saved = default_rng(device="cpu"), default_rng(7).bit_generator.state
    rng.bit_generator.state = saved
    # As after a fork, which gives a new seed only to a generator that has none.
    keys._renew_entropy()
    assert (rng.random(), rng.device) == (default_rng(7).random(), "cpu")
    with pytest.raises(ValueError, match="version 99"):
        rng.state = saved | {"stream_version": 99}


def test_an_unseeded_generator_draws_afresh_in_another_process():
    rng = default_rng()
    assert WAYS["to a process"](rng).random() != WAYS["pickle"](rng).random() == rng.random()


@pytest.mark.parametrize("device", ["gpu", "cuda:x", 0])
def test_an_unknown_device_is_refused(device):
    with pytest.raises((ValueError, TypeError), match="device"):
        default_rng(0, device=device)
