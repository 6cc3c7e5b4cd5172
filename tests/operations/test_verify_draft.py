import numpy as np
import pytest

import gpukern as gk
from gpukern.random import log_probs, sample_logits, verify_draft
from tests.logit_inputs import adjustments, drawn_drafts
from tests.support import DATA, assert_frequencies, assert_same_bits, assert_share, host, reference


def repeated(probabilities, *shape):
    return np.broadcast_to(np.log(np.float32(probabilities)), (*shape, len(probabilities)))


@pytest.mark.parametrize("method", ["cdf", "gumbel"])
def test_the_drafts_own_seeds_and_steps_give_the_targets_law(backend, method):
    """Verifying with the draft's noise gave [.198, .535, .267]."""
    target, draft = repeated([0.2, 0.4, 0.4], 2000, 2), repeated([0.6, 0.2, 0.2], 2000, 1)
    options = {"row_seeds": np.arange(2000), "row_steps": 5, "method": method}
    tokens, accepted = verify_draft(target, draft, sample_logits(draft[:, 0], **options)[:, None], **options)
    assert_frequencies(tokens[:, 0], [0.2, 0.4, 0.4])
    assert_share(accepted == 1, 0.6)
    assert_frequencies(tokens[accepted == 1, 1], [0.2, 0.4, 0.4])
    assert (tokens[accepted == 0, 1] == -1).all()


@pytest.mark.parametrize("draft_is_random", [True, False])
@pytest.mark.parametrize("method", ["cdf", "gumbel"])
def test_whole_texts_have_the_targets_law(draft_is_random, method):
    """Three tokens of two Markov chains over four, with filters, and penalties that the drafts add to."""
    target, draft = np.random.default_rng(0).normal(0, 1, (2, 4, 4)).astype(np.float32)
    options = {"temperature": 1.2, "top_k": 3, "frequency_penalty": 0.8, "method": method}
    requests, one_hot = np.arange(20_000), np.eye(4, dtype=np.int64)
    texts, lengths = np.full((len(requests), 10), -1), np.zeros(len(requests), np.int64)
    with gk.use_backend("numpy"):
        for _ in range(3):
            counts = (texts[..., None] == np.arange(4)).sum(1)
            chain = [np.where(lengths > 0, texts[requests, lengths - 1], 0)]
            for place in range(2):
                own = {
                    "output_counts": counts + sum(one_hot[token] for token in chain[1:]),
                    "row_steps": lengths + place,
                }
                own |= {} if draft_is_random else {"temperature": 0}
                chain.append(sample_logits(draft[chain[-1]], row_seeds=requests, **options | own))
            chain = np.stack(chain, 1)
            logits = target[chain], draft[chain[:, :2]] if draft_is_random else None
            own = {"output_counts": counts, "row_seeds": requests, "row_steps": lengths}
            tokens, accepted = verify_draft(*logits, chain[:, 1:], **options, **own)
            texts[requests[:, None], lengths[:, None] + np.arange(3)] = tokens
            lengths = lengths + accepted + 1
        every = np.indices((4, 4, 4)).reshape(3, -1).T
        before = one_hot[every].cumsum(1) - one_hot[every]
        law = log_probs(target[np.pad(every[:, :2], ((0, 0), (1, 0)))], every, output_counts=before, **options)
    assert_frequencies(texts[:, :3] @ [16, 4, 1], np.exp(law.sum(1)))


@pytest.mark.parametrize(("method", "draft_dtype"), [("cdf", "float32"), ("gumbel", "bfloat16")])
def test_a_request_is_the_same_alone_in_a_batch_and_on_the_cpu(backend, method, draft_dtype):
    rng, real = np.random.default_rng(1), np.load(DATA / "distilgpt2_logits.npy")[:, :2500]
    target = real[rng.integers(2, size=(8, 4))]
    target -= target.max(-1, keepdims=True)
    draft = (target[:, :3] + rng.normal(0, 0.5, (8, 3, 2500))).astype(draft_dtype)
    each = {
        "temperature": np.float32([0, 1, 0.7, 1, 2, 1, 1, 0]),
        "top_p": rng.uniform(0.7, 1, (8, 4)),
        "output_counts": rng.poisson(0.3, (8, 2500)),
        "bitmask": ~(1 << rng.integers(31, size=(8, 4, 79), dtype=np.int32)),
    }
    drafted = drawn_drafts(draft, presence_penalty=0.5, top_k=5, **each).astype(np.int32)
    each["row_seeds"] = np.arange(8)
    options = {"presence_penalty": 0.5, "row_steps": 9, "method": method}
    for logits in (None, draft):
        batch = verify_draft(target, logits, drafted, **each, **options)
        assert_same_bits(batch, reference(verify_draft, target, logits, drafted, **each, **options))
    assert {0, 3} < set(batch[1])
    alone = verify_draft(target[3:4], draft[3:4], drafted[3:4], **{n: v[3:4] for n, v in each.items()}, **options)
    assert_same_bits(alone, [result[3:4] for result in batch])


def test_greedy_equal_and_empty_drafts(backend):
    logits = np.float32([[[0, 2, 2], [3, 0, 0], [0, 0, 1]]] * 3)
    tokens, accepted = verify_draft(logits, None, [[1, 0], [1, 2], [2, 0]], temperature=0)
    assert (tokens.tolist(), accepted.tolist()) == ([[1, 0, 2], [1, 0, -1], [1, -1, -1]], [2, 1, 0])
    assert verify_draft(logits, logits[:, :2], [[0, 1], [2, 2], [1, 0]])[1].tolist() == [2, 2, 2]
    tokens, accepted = verify_draft(logits[:, 2:], logits[:, :0], np.zeros((3, 0), int), top_k=1)
    assert (tokens.tolist(), accepted.tolist()) == ([[2]] * 3, [0] * 3)


def test_a_bad_request_is_named_and_unchecked_spoils_no_other(backend):
    target, draft, drafted = np.zeros((5, 3, 4), np.float32), np.zeros((5, 2, 4), np.float32), np.ones((5, 2), int)
    target[1, 2, 0], draft[2, 0, 3], drafted[3, 1], drafted[4, 0] = np.nan, np.inf, 2**40, -2
    tokens, accepted = verify_draft(target, draft, drafted, check=False)
    assert accepted.tolist() == [2, -1, -1, -1, -1]
    assert (tokens[1:] == -1).all()
    for bad, message in (
        (1, r"target_logits must be finite or -inf, got nan in row \(1, 2\) at index 0"),
        (2, r"draft_logits must be finite or -inf, got inf in row \(1, 0\) at index 3"),
        (3, r"draft_tokens must be in \[0, 4\), or -1 for padding, got 1099511627776 .*row \(1, 1\)"),
    ):
        with pytest.raises(ValueError, match=message):
            verify_draft(target[[0, bad]], draft[[0, bad]], drafted[[0, bad]])


@pytest.mark.parametrize(("length", "method"), [(70, "cdf"), (70, "gumbel"), (9001, "cdf")])
@pytest.mark.parametrize("draft_is_random", [True, False])
def test_a_padded_request_is_the_same_as_with_its_own_drafts_alone(put, length, method, draft_is_random):
    rng, counts = np.random.default_rng(length), np.arange(12) % 4
    target = rng.standard_normal((12, 4, length), np.float32)
    draft = target[:, :3] + rng.normal(0, 0.5, (12, 3, length)).astype(np.float32)
    each = {"output_counts": rng.poisson(0.3, (12, length)), "bitmask": np.full((12, 4, -(-length // 32)), -2, "i4")}
    options = {"presence_penalty": 0.5, "top_k": 2, "method": method}
    drafted = drawn_drafts(draft, **each, **options).astype(np.int16)
    options["row_steps"], is_padding = 3, np.arange(3) >= counts[:, None]
    drafted[is_padding], draft[is_padding], target[:, 1:][is_padding] = -1, np.nan, np.inf
    each["bitmask"][:, 1:][is_padding] = 0
    on_device = {name: put(array) for name, array in each.items()} | {"row_seeds": list(range(12))}
    models = put(target), put(draft) if draft_is_random else None
    tokens, accepted = map(host, verify_draft(*models, put(drafted), **on_device, **options))
    assert ((accepted == counts) & (counts % 3 > 0)).any()
    assert (accepted < counts).any()
    for i, k in enumerate(counts):
        own = {"output_counts": each["output_counts"][i], "bitmask": each["bitmask"][i, 0], "row_seeds": i}
        models = target[[i], : k + 1], draft[[i], :k] if draft_is_random else None
        alone = reference(verify_draft, *models, drafted[[i], :k], **own, **options)
        assert (tokens[i].tolist(), accepted[i]) == (alone[0][0].tolist() + [-1] * (3 - k), alone[1][0])


def test_what_a_padded_request_reads_must_be_good(backend):
    target, draft = np.zeros((4, 3, 4), np.float32), np.zeros((4, 2, 4), np.float32)
    drafted = np.array([[-1, -1], [-1, 2], [1, -1], [1, -1]])
    target[0, 1:] = draft[0] = target[2, 1, 3] = draft[3, 0, 2] = np.nan
    tokens, accepted = verify_draft(target, draft, drafted, check=False)
    assert (accepted.tolist(), tokens[1:].max()) == ([0, -1, -1, -1], -1)
    for bad, message in (
        (1, r"draft_tokens must have their padding of -1 last, got 2 after it at index \(1, 1\)"),
        (2, r"target_logits must be finite or -inf, got nan in row \(1, 1\) at index 3"),
        (3, r"draft_logits must be finite or -inf, got nan in row \(1, 0\) at index 2"),
    ):
        with pytest.raises(ValueError, match=message):
            verify_draft(target[[0, bad]], draft[[0, bad]], drafted[[0, bad]])


@pytest.mark.parametrize("method", ["cdf", "gumbel"])
def test_a_draft_of_a_shorter_vocabulary_gives_the_targets_law(backend, method):
    law = [0.1, 0.3, 0.2, 0.15, 0.25]
    target, draft = repeated(law, 2000, 2), repeated([0.6, 0.4], 2000, 1)
    drafted = sample_logits(draft, rng=0)
    drafted[::2] = -1
    tokens, accepted = verify_draft(target, draft, drafted, method=method, rng=0)
    assert_frequencies(tokens[::2, 0], law)
    assert_frequencies(tokens[1::2, 0], law)
    assert_share(accepted[1::2] == 1, 0.4)
    with pytest.raises(ValueError, match=r"draft_tokens must be in \[0, 2\).*got 2"):
        verify_draft(target[:1], draft[:1], [[2]])
    assert verify_draft(target[:1], draft[:1], [[2]], check=False)[1].tolist() == [-1]


@pytest.mark.parametrize(("length", "prefix"), [(70, 33), (9001, 300), (9001, 8500)])
def test_a_shorter_vocabulary_is_as_if_the_rest_were_masked(backend, length, prefix):
    rng, options = np.random.default_rng(prefix), adjustments(8, length) | {"top_p": 0.95}
    target = rng.standard_normal((8, 3, length), np.float32)
    masked = np.where(np.arange(length) < prefix, target[:, :2] * 2, -np.inf)
    drafted = drawn_drafts(masked, **options)
    got = verify_draft(target, masked[..., :prefix], drafted, rng=1, **options)
    assert_same_bits(got, reference(verify_draft, target, masked[..., :prefix], drafted, rng=1, **options))
    assert_same_bits(got, reference(verify_draft, target, masked, drafted, rng=1, **options))


def test_a_penalty_that_rounds_to_zero_beyond_the_drafts_vocabulary(backend):
    target, options = np.float32([[[-9, -99, -1]] * 2]), {"prompt_mask": [0, 0, 1], "repetition_penalty": 1e-60}
    assert verify_draft(target, np.zeros((1, 1, 2), np.float32), [[1]], rng=0, **options)[0].tolist() == [[2, -1]]


def test_shapes_that_do_not_fit():
    target, drafted = np.zeros((2, 3, 4)), np.zeros((2, 2), int)
    for arguments, options, message in (
        ((target[0], None, drafted), {}, "target_logits must have shape"),
        ((target, target, drafted), {}, r"draft_logits must have shape \(2, 2, 4\)"),
        ((target[..., :3], target[:, 1:], drafted), {}, "at most the target's 3 tokens, got 4.*pass vocab_size"),
        ((target, target[:, 1:, :0], drafted), {}, "draft_logits must have at least one category"),
        ((target, None, drafted[:1]), {}, r"draft_tokens must have shape \(2, 2\)"),
        ((target, None, drafted), {"top_k": [1, 1, 1]}, r"shape \(2,\) or \(2, 3\); got \(3,\)"),
        ((target, None, drafted), {"bias": np.zeros((3, 4))}, r"bias must have shape \(2, 4\) or \(2, 3, 4\)"),
    ):
        with pytest.raises(ValueError, match=message):
            verify_draft(*arguments, **options)
