"""Options on logits that would be ignored, or would repeat noise, are refused by every function, in every form."""

import random
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern._core.dtypes import INTEGERS, REALS
from gpukern.random import entropy, log_probs, sample_logits, sample_with_log_probs, verify_draft
from tests.support import assert_frequencies, assert_same_bits, host, reference

LOGITS = np.float32([[1, 3, 2.5, -1]] * 2)
NOTHING = np.zeros(4, np.int64)
# Each takes LOGITS, and gives a value for each row that is -1 or NaN if the row is bad.
DRAWING = {
    "sample_logits": sample_logits,
    "sample_with_log_probs": lambda x, **options: sample_with_log_probs(x, top_n=1, **options).tokens,
    "verify_draft": lambda x, **options: verify_draft(x[:, None], None, np.zeros((2, 0), int).tolist(), **options)[1],
}
FUNCTIONS = DRAWING | {"entropy": entropy, "log_probs": lambda x, **options: log_probs(x, 1, **options)}
OFF = {"repetition_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=list(FUNCTIONS))
each_drawing_function = pytest.mark.parametrize("function", DRAWING.values(), ids=list(DRAWING))


def forms(put, first, second):
    """`second` for the last row, in every way that an option can be given."""
    return second, np.float32(second), np.array(second), put(second), [first, second], put(np.float16([first, second]))


@each_function
@pytest.mark.parametrize("name", OFF)
def test_a_penalty_with_no_token_to_fall_on_is_refused(put, function, name):
    masks = [None] if name == "repetition_penalty" else [None, put(NOTHING)]
    for mask in masks:
        for penalty in forms(put, OFF[name], 2.0):
            with pytest.raises(ValueError, match=f"{name} must be {OFF[name]:.0f} unless output_counts.*pass zeros"):
                function(put(LOGITS), prompt_mask=mask, **{name: penalty})
        first, second = host(function(put(LOGITS), prompt_mask=mask, check=False, **{name: put([OFF[name], 2.0])}))
        assert np.isnan(second) or second == -1
        assert np.isfinite(first)
        assert first != -1


@each_function
def test_penalties_that_are_off_or_have_zeros_change_nothing(put, function):
    logits, expected = put(LOGITS), host(function(put(LOGITS), rng=3))
    for values in zip(*(forms(put, off, off) for off in OFF.values()), strict=True):
        assert_same_bits(function(logits, rng=3, **dict(zip(OFF, values, strict=True))), expected)
    assert_same_bits(function(logits, rng=3, output_counts=put(NOTHING), **dict.fromkeys(OFF, 2.0)), expected)
    assert_same_bits(function(logits, rng=3, prompt_mask=put(NOTHING), repetition_penalty=2.0), expected)


@pytest.mark.parametrize("length", [301, 9001])
@pytest.mark.parametrize("dtype", sorted(REALS, key=str), ids=str)
def test_an_option_for_each_token_may_have_any_dtype(backend, dtype, length):
    """The odd length leaves most rows unaligned. Rows differ in how many of their tokens have been seen."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((4, length), np.float32)
    options = {"bias": (4 * rng.standard_normal((4, length))).clip(-9 * (dtype.kind != "u")).astype(dtype)}
    if dtype in INTEGERS:
        counts, mask = rng.poisson([[0.01], [0.01], [1], [1]], (2, 4, length)).astype(dtype)
        # Only the top bit is set, which is negative in a signed type.
        counts[1::2, 7] = mask[:, 9] = np.iinfo(dtype).min or np.iinfo(dtype).max // 2 + 1
        options |= {"output_counts": counts, "prompt_mask": mask, "repetition_penalty": 2, "frequency_penalty": 0.25}
    options |= {"top_p": 0.99, "rng": 0, "check": False}
    sampled = sample_with_log_probs(logits, **options)
    assert_same_bits(sampled, reference(sample_with_log_probs, logits, **options))
    assert (sampled.tokens < 0).tolist() == [False, dtype.kind == "i"] * 2


@each_drawing_function
def test_row_seeds_need_row_steps(put, function):
    for seeds in (7, [7, 8], put([7, 8])):
        for temperature in (1.0, [0.0, 1.0]):
            with pytest.raises(ValueError, match=r"row_seeds needs row_steps.*row_steps=0"):
                function(put(LOGITS), row_seeds=seeds, temperature=temperature, check=False)


@pytest.mark.parametrize("form", [list, tuple, lambda seeds: np.array(seeds, object)], ids=["list", "tuple", "array"])
@pytest.mark.parametrize("name", DRAWING)
def test_a_request_with_no_seed_is_fresh_and_leaves_the_others_alone(put, name, form):
    logits = put(np.zeros((4, 2000), np.float32))

    def drawn(seeds):
        options = {"row_seeds": form(seeds), "row_steps": 3}
        if name != "verify_draft":
            return host(DRAWING[name](logits, **options))
        return host(verify_draft(logits[:, None], None, put(np.zeros((4, 0), int)), **options)[0])[:, 0]

    calls = np.array([drawn([None, -5, None, 2**62]) for _ in range(8)])
    assert (calls[:, 1::2] == drawn([0, -5, 0, 2**62])[1::2]).all()
    # Among 16 independent draws, five collisions have a chance of 1e-8.
    assert len(np.unique(calls[:, ::2])) > 11


def test_requests_with_no_seed_have_the_law_in_any_shape(monkeypatch):
    monkeypatch.setattr("gpukern._core.keys._entropy", random.Random(0))
    logits = np.broadcast_to(np.log([0.5, 0.3, 0.2]), (100, 50, 3))
    tokens = reference(sample_logits, logits, row_seeds=[[None] * 50] * 100, row_steps=0)
    assert_frequencies(3 * tokens[:, ::2] + tokens[:, 1::2], np.outer(*[[0.5, 0.3, 0.2]] * 2).ravel())
    with pytest.raises(TypeError, match=r"row_steps\[1\]"):
        sample_logits(LOGITS, row_seeds=[None, None], row_steps=[0, None])


@each_function
def test_a_call_that_draws_nothing_needs_no_row_steps(put, function):
    assert_same_bits(function(put(LOGITS), temperature=0, row_seeds=[7, 8]), function(put(LOGITS), temperature=0))
    assert_same_bits(log_probs(put(LOGITS), 1, row_seeds=[7, 8]), log_probs(put(LOGITS), 1))


@each_drawing_function
def test_every_step_and_no_other_passes_the_check(put, function):
    function(put(LOGITS), row_seeds=7, row_steps=put(np.uint64([0, 2**64 - 1])))
    with pytest.raises(ValueError, match=r"row_steps must be in .*got -1 at index 1"):
        function(put(LOGITS), row_seeds=7, row_steps=put(np.int8([0, -1])))
    with pytest.raises(ValueError, match=f"top_k must be in .*got {2**64 - 1} at index 1"):
        function(put(LOGITS), top_k=put(np.uint64([0, 2**64 - 1])))


@pytest.mark.parametrize("name", ["prompt_mask", "output_counts"])
@pytest.mark.parametrize("shape", [(4,), (1, 4), (1, 1, 4), (1, 4, 4)], ids=str)
@pytest.mark.parametrize("has_logits", [False, True])
def test_drafts_are_penalized_unless_counts_are_given_for_each_place(put, name, shape, has_logits):
    target, options = put(LOGITS[[[0] * 4]]), {name: put(np.zeros(shape, int)), "repetition_penalty": 2.0}
    # Only the target is greedy about the second token, so the draft may repeat the first.
    draft = put(np.float32([[[0, 30, 0, 0]] * 3])) if has_logits else None
    tokens, _ = verify_draft(target, draft, put(np.int32([[1, 1, 1]])), temperature=0, **options)
    is_by_place = name == "output_counts" and shape == (1, 4, 4)
    assert host(tokens).tolist() == [[1, 1, 1, 1] if is_by_place else [1, 2, -1, -1]]


@pytest.mark.parametrize(
    "options",
    [{"top_k": 2}, {"top_p": 0.8}, {"min_p": 0.5}, {"temperature": 0}, {"temperature": 0.01}, {"bitmask": [0b1110]}],
    ids=str,
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_draft_that_could_not_have_been_drawn_is_refused(put, options, place):
    target, draft = put(np.zeros((2, 3, 4), np.float32)), put(LOGITS[[[0, 0]] * 2])
    drafts, generator = np.ones((2, 2), int), gk.Generator(0)
    drafts[1, place] = 0
    options = {name: put(np.int32(value)) if name == "bitmask" else value for name, value in options.items()}
    with pytest.raises(ValueError, match=rf"under draft_logits must be positive.*draft_logits=None.*\(1, {place}\)"):
        verify_draft(target, draft, put(drafts), rng=generator, **options)
    assert generator.state["step"] == 0
    tokens, accepted = map(host, verify_draft(target, draft, put(drafts), check=False, **options))
    assert accepted[0] > accepted[1] == tokens[1].max() == -1


def test_the_references_work_grows_linearly_with_the_drafts():
    def lines_run(k):
        target, count = np.zeros((1, k + 1, 50), np.float32), 0

        def trace(*_):
            nonlocal count
            count += 1
            return trace

        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            verify_draft(target, target[:, 1:], np.arange(k)[None] % 50, output_counts=np.zeros(50, int), rng=0)
        finally:
            sys.settrace(earlier)
        return count

    with gk.use_backend("numpy"):
        assert lines_run(200) < 11 * lines_run(20)
