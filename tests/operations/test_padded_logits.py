"""Logits beyond `vocab_size` are as good as absent, whatever they hold."""

import numpy as np
import pytest
from scipy import special

from gpukern.random import entropy, log_probs, sample_logits, sample_with_log_probs, verify_draft
from tests.logit_inputs import adjustments, drawn_drafts
from tests.support import assert_same_bits, host, reference

PER_TOKEN = ("bias", "bitmask", "output_counts", "prompt_mask")
FUNCTIONS = {
    "sample_logits": lambda x, **options: sample_logits(x[:, 0], **options),
    "sample_with_log_probs": lambda x, **options: sample_with_log_probs(x[:, 0], top_n=3, **options),
    "log_probs": lambda x, **options: log_probs(x[:, 0], 2, **options),
    "entropy": lambda x, **options: entropy(x[:, 0], **options),
    "verify_draft": lambda x, **options: verify_draft(x, None, [[2]] * 3, **options),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=list(FUNCTIONS))


def padded(array, extra, value):
    return np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, extra)], constant_values=value)


def logits_of(length):
    return np.random.default_rng(length).standard_normal((3, 2, length), np.float32)


@each_function
@pytest.mark.parametrize("length", [61, 9001])
def test_padding_changes_no_bit(put, function, length):
    logits, options = logits_of(length), adjustments(3, length)
    options |= {"repetition_penalty": 1.5, "top_p": 0.9, "rng": 1}
    expected = reference(function, logits, **options)
    # Each array either covers just the vocabulary, or has padding that would be refused.
    for extra, filling in (0, 1e9), (3, np.nan):
        arrays = {name: put(padded(options[name], extra, np.nan if name == "bias" else -1)) for name in PER_TOKEN}
        got = function(put(padded(logits, 67, filling)), vocab_size=length, **options | arrays)
        assert_same_bits(got, expected)


def test_raw_log_probs_leave_the_padding_out(put):
    logits = logits_of(61)[0]
    sampled = sample_with_log_probs(put(padded(logits, 3, 9.0)), vocab_size=61, top_n=61, rng=0)
    expected = special.log_softmax(logits.astype(np.float64), 1)
    np.testing.assert_allclose(host(sampled.top_raw), -np.sort(-expected), atol=1e-5)


@pytest.mark.parametrize(("target_padding", "draft_padding"), [(3, 3), (67, 0), (0, 67)])
def test_each_model_may_have_its_own_padding(put, target_padding, draft_padding):
    target, options = logits_of(61), adjustments(3, 61)
    draft = target[::-1, :1]
    drafts = drawn_drafts(draft, **options)
    models = put(padded(target, target_padding, np.inf)), put(padded(draft, draft_padding, np.inf))
    on_device = options | {name: put(value) for name, value in options.items() if np.ndim(value)}
    got = verify_draft(*models, put(drafts), vocab_size=61, rng=2, **on_device)
    assert_same_bits(got, reference(verify_draft, target, draft, drafts, rng=2, **options))


@each_function
def test_sizes_that_do_not_fit(function):
    for options, message in (
        ({"vocab_size": 71}, "vocab_size must be at most the 70 logits"),
        ({"vocab_size": 0}, "vocab_size must be"),
        ({"vocab_size": 33, "bitmask": np.int32([-1])}, r"bitmask must have shape \(3, 2\)"),
        ({"vocab_size": 33, "bias": np.zeros(32)}, r"bias must have shape \(3, 33\)"),
        ({"bitmask": np.int32([-1, -1])}, "If the logits are padded, pass vocab_size"),
    ):
        with pytest.raises(ValueError, match=message):
            function(logits_of(70), **options)
    with pytest.raises(TypeError, match="vocab_size must be an integer"):
        function(logits_of(70), vocab_size=33.0)


def test_a_token_in_the_padding_is_refused(put):
    logits = put(logits_of(70))
    for token in (61, put(np.array([0, 61, 0]))):
        with pytest.raises(ValueError, match=r"tokens must be in \[0, 61\), got 61"):
            log_probs(logits[:, 0], token, vocab_size=61)
    assert np.isnan(host(log_probs(logits[:, 0], 61, vocab_size=61, check=False))).all()
    with pytest.raises(ValueError, match=r"draft_tokens must be in \[0, 61\).* got 61"):
        verify_draft(logits, None, [[61]] * 3, vocab_size=61)
    with pytest.raises(ValueError, match="top_n must be at most the 61 tokens"):
        sample_with_log_probs(logits, top_n=62, vocab_size=61)
