"""Rows that are long enough for a GPU to survey give the reference's bits, however well the survey guesses."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends.plans import tuning
from gpukern.random import log_probs, sample_logits, sample_with_log_probs, verify_draft
from tests.logit_inputs import adjustments, drawn_drafts, every_pair
from tests.support import assert_same_bits, reference

pytestmark = pytest.mark.against_reference
# Odd, so that most rows start at an awkward address.
LENGTH = 9001
assert tuning.GPU["LOGITS_TILES_FOR_A_BLOCK"] * tuning.GPU["LOGITS_TILE"] < LENGTH


@pytest.fixture(params=[(2, False), (132, True)], ids=["2 SMs", "132 SMs reversed"])
def launch_shape(request, backend, monkeypatch):
    multiprocessors, reverse = request.param
    monkeypatch.setattr(backend.memory, "multiprocessors", multiprocessors, raising=False)
    monkeypatch.setattr(backend.memory, "reverse", reverse, raising=False)


def assert_as_reference(function, *arrays, **options):
    options |= {"rng": gk.Key(5), "check": False}
    assert_same_bits(function(*arrays, **options), reference(function, *arrays, **options))


@pytest.mark.parametrize("method", ["cdf", "gumbel"])
def test_every_awkward_row_under_every_setting(launch_shape, method):
    logits, options = every_pair(LENGTH, "float32")
    assert_as_reference(sample_with_log_probs, logits, top_n=7, method=method, **options)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_other_dtypes_with_min_p_first(backend, dtype):
    logits, options = every_pair(LENGTH, dtype, step=3)
    assert_as_reference(sample_logits, logits, order="vllm", **options)


def test_every_adjustment(launch_shape):
    logits, options = every_pair(LENGTH, "float32", step=5)
    options |= adjustments(*logits.shape)
    assert_as_reference(sample_with_log_probs, logits, top_n=300, method="gumbel", **options)
    assert_as_reference(log_probs, logits, np.nan_to_num(logits).argmax(1), **options)


def test_rows_that_lie_apart_or_are_shared(put):
    logits, options = every_pair(LENGTH + 3, "float32", step=11)
    on_device = {name: put(values) for name, values in options.items()}
    drawn = sample_logits(put(logits)[::-1, 3:], rng=1, check=False, **on_device)
    assert_same_bits(drawn, reference(sample_logits, logits[::-1, 3:], rng=1, check=False, **options))
    assert_as_reference(sample_logits, np.broadcast_to(logits[0], logits.shape), **options)


@pytest.mark.parametrize("scratch", [1, 2**16])
def test_lists_with_little_or_no_room(backend, monkeypatch, scratch):
    monkeypatch.setattr(tuning, "SCRATCH_BYTES", scratch)
    logits, options = every_pair(LENGTH + scratch % 7, "float32", step=7)
    assert_as_reference(sample_logits, logits, **options)


@pytest.mark.parametrize("with_logits", [True, False])
def test_drafts(launch_shape, with_logits):
    rng = np.random.default_rng(0)
    target = 3 * rng.standard_normal((4, 3, LENGTH), np.float32)
    draft = target[:, :2] + rng.standard_normal((4, 2, LENGTH), np.float32)
    options = {"temperature": np.array([1, 0, 0.7, 1]), "top_k": np.array([0, 0, 12, 0]), "top_p": [1, 1, 0.9, 0.9]}
    options |= adjustments(4, LENGTH)
    assert_as_reference(verify_draft, target, draft if with_logits else None, drawn_drafts(draft, **options), **options)
