"""Bias, masks, penalties, both filter orders, the Gumbel method and log-probabilities."""

import numpy as np
import pytest
from scipy import special

import gpukern as gk
from gpukern.backends.plans.recording import Recording
from gpukern.random import log_probs, sample_logits, sample_with_log_probs
from tests.support import DATA, assert_frequencies, assert_same_bits, host, reference

REAL = np.load(DATA / "distilgpt2_logits.npy")
LIKELIEST = np.argsort(-REAL, kind="stable")
PENALTIES = {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": 0.7}


def packed(allowed):
    padded = np.pad(allowed, [*[(0, 0)] * (allowed.ndim - 1), (0, -allowed.shape[-1] % 32)])
    return np.packbits(padded, -1, "little").view(np.int32)


def request(logits, seed=0):
    """Options that fall on likely tokens too, and the tokens that the bitmask allows."""
    rng = np.random.default_rng(seed)
    allowed = rng.random(logits.shape) < 0.8
    return allowed, {
        "bias": rng.normal(0, 0.5, logits.shape).astype(np.float32),
        "bitmask": packed(allowed),
        "output_counts": rng.poisson(0.2, logits.shape),
        "prompt_mask": rng.random(logits.shape) < 0.1,
    }


def of_tokens(logits, tokens, **options):
    """log_probs of many tokens of one row, which is read in place for each."""
    return host(log_probs(np.broadcast_to(logits, (len(tokens), len(logits))), tokens, **options))


def assert_log_probs(logits, expected, **options):
    """At the likeliest tokens, on both sides of the cut, and at the least likely."""
    order, count = np.argsort(-expected, kind="stable"), np.isfinite(expected).sum()
    dropped = np.flatnonzero(np.isinf(expected))
    probes = np.concatenate([order[[0, 1, count // 2, count - 1]], dropped[np.argsort(-logits[dropped])[:5]]])
    assert 1 < count < len(logits)
    np.testing.assert_allclose(of_tokens(logits, probes, **options), expected[probes], atol=1e-4)


@pytest.mark.frameworks
@pytest.mark.parametrize("filters", [(0.9, 50, 0.99, 0.0), (1.3, 3000, 0.95, 0.002), (1.0, 0, 0.8, 0.0)], ids=str)
@pytest.mark.parametrize("row", [0, 1])
def test_log_probs_are_those_of_transformers(backend, row, filters):
    torch, hf = pytest.importorskip("torch"), pytest.importorskip("transformers")
    # Centred, so that the repetition penalty meets both signs.
    logits, (temperature, top_k, top_p, min_p) = REAL[row] - REAL[row, LIKELIEST[row, 10]], filters
    seen, banned, favoured = (LIKELIEST[row, places].tolist() for places in ([0, 2, 5, 20, 30], [1, 7], [4, 25]))
    processors = [
        hf.SequenceBiasLogitsProcessor({(token,): 1.5 for token in favoured}),
        hf.SuppressTokensLogitsProcessor(banned),
        hf.RepetitionPenaltyLogitsProcessor(1.3),
        hf.TemperatureLogitsWarper(temperature),
        hf.TopKLogitsWarper(top_k or len(logits)),
        hf.TopPLogitsWarper(top_p),
        hf.MinPLogitsWarper(min_p),
    ]
    scores = hf.LogitsProcessorList(processors)(torch.tensor([seen]), torch.tensor(logits[None], dtype=torch.float64))
    tokens = np.arange(len(logits))
    options = {
        "bias": np.float32(1.5) * np.isin(tokens, favoured),
        "bitmask": packed(~np.isin(tokens, banned)),
        "prompt_mask": np.isin(tokens, seen[:3]),
        "output_counts": np.isin(tokens, seen[2:]) * 2,
        "repetition_penalty": 1.3,
    }
    options |= {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    assert_log_probs(logits, scores[0].log_softmax(0).numpy(), **options)


def in_vllm_order(logits, allowed, given, temperature, min_p, top_k, top_p):
    x, counts = np.where(allowed, logits.astype(np.float64) + given["bias"], -np.inf), given["output_counts"]
    x = np.where(given["prompt_mask"] | (counts > 0), np.where(x > 0, x / 1.3, x * 1.3), x)
    x = (x - 0.4 * counts - 0.7 * (counts > 0)) / temperature
    x[special.softmax(x) < min_p * special.softmax(x).max()] = -np.inf
    x[x < np.sort(x)[-top_k]] = -np.inf
    ascending = np.argsort(x)
    x[ascending[special.softmax(x[ascending]).cumsum() <= 1 - top_p]] = -np.inf
    return special.log_softmax(x)


@pytest.mark.parametrize(("row", "min_p"), [(0, 0.01), (1, 0.03)])
def test_vllms_order(backend, row, min_p):
    logits, filters = REAL[row] - REAL[row, LIKELIEST[row, 10]], {"temperature": 1.5, "min_p": min_p, "top_k": 400}
    allowed, given = request(logits)
    expected, options = in_vllm_order(logits, allowed, given, top_p=0.8, **filters), given | filters | PENALTIES
    assert_log_probs(logits, expected, order="vllm", top_p=0.8, **options)
    assert abs(of_tokens(logits, [expected.argmax()], top_p=0.8, **options) - expected.max()) > 0.01


@pytest.mark.parametrize("method", ["cdf", "gumbel"])
def test_frequencies_with_every_option(backend, method):
    logits = np.linspace(-2, 2, 70, dtype=np.float32)
    allowed, given = request(logits)
    filters = {"temperature": 0.9, "min_p": 0.01, "top_k": 40, "top_p": 0.95}
    rows = np.broadcast_to(logits, (3000, 70))
    draws = sample_logits(rows, method=method, order="vllm", rng=0, **given, **filters, **PENALTIES)
    assert_frequencies(draws, np.exp(in_vllm_order(logits, allowed, given, **filters)))


def test_gumbel_seldom_changes_a_token_when_the_logits_move():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1, (300, 2000)).astype(np.float32)
    moved = logits + rng.normal(0, 1e-2, logits.shape).astype(np.float32)
    cdf, gumbel = (
        np.sum(reference(sample_logits, logits, method=m, rng=0) != reference(sample_logits, moved, method=m, rng=0))
        for m in ("cdf", "gumbel")
    )
    assert gumbel < 10 < 4 * 10 < cdf


def test_gumbel_noise_follows_the_token_and_not_the_kept_set(backend):
    logits = np.zeros((50, 70), np.float32)
    winners = sample_logits(logits, method="gumbel", rng=1)
    allowed = (np.arange(70) % 3 == 0) | (np.arange(70) == winners[:, None])
    assert_same_bits(sample_logits(logits, bitmask=packed(allowed), method="gumbel", rng=1), winners)


@pytest.mark.parametrize(("length", "dtype"), [(70, "float32"), (50_257, "float32"), (2100, "float64")])
@pytest.mark.parametrize("method", ["cdf", "gumbel"])
def test_what_is_sampled_with_log_probs(put, length, dtype, method):
    logits = REAL[[0, 1, 0, 1], :length].astype(dtype)
    logits[2] = logits[2].round()
    given = request(logits)[1] | {"temperature": np.float16([0.7, 1, 0, 2]), "top_k": np.int8([-1, 20, 0, 5])}
    options = {"top_p": 0.9, "method": method, "row_seeds": [1, -2, 3, 4], "row_steps": 0, "name": "x", **PENALTIES}
    on_device = options | {name: put(array) for name, array in given.items()}
    sampled = sample_with_log_probs(put(logits), top_n=20, **on_device)
    assert_same_bits(sampled, reference(sample_with_log_probs, logits, top_n=20, **options, **given))
    assert_same_bits(sample_logits(put(logits), **on_device), sampled.tokens)
    assert_same_bits(log_probs(put(logits), sampled.tokens, **on_device), sampled.kept)
    tokens, raw, kept, top_tokens, top_raw = map(host, sampled)
    expected, tolerance = special.log_softmax(logits.astype(np.float64), 1), 1e-5 if dtype == "float32" else 1e-11
    assert (raw.dtype, kept[2]) == (dtype, 0)
    np.testing.assert_allclose(raw, expected[range(4), tokens], atol=tolerance)
    np.testing.assert_array_equal(top_tokens, np.argsort(-logits, kind="stable")[:, :20])
    np.testing.assert_allclose(top_raw, np.take_along_axis(expected, top_tokens, 1), atol=tolerance)


def test_log_probs_at_the_edges(backend):
    logits = np.float32([5, -np.inf, 5, -295, -np.inf])
    half = np.log(0.5)
    np.testing.assert_allclose(of_tokens(logits, range(4)), [half, -np.inf, half, half - 300], rtol=1e-6)
    assert of_tokens(logits, range(4), temperature=0).tolist() == [0, -np.inf, -np.inf, -np.inf]
    sampled = sample_with_log_probs(logits, top_n=5, rng=0)
    assert sampled.top_tokens.tolist() == [0, 2, 3, 1, 4]
    assert_same_bits(sampled.raw, sampled.kept)
    assert sample_with_log_probs(np.zeros(3000, np.float32), top_n=700).top_tokens.tolist() == list(range(700))
    assert sample_with_log_probs(np.zeros((0, 4), np.float32), top_n=2).top_raw.shape == (0, 2)


def test_rows_at_any_stride_are_read_in_place(backend, put, monkeypatch):
    whole = np.random.default_rng(0).normal(0, 3, (4, 6, 3, 81)).astype(np.float32)
    counts = np.arange(whole.size).reshape(whole.shape) % 3
    device, device_counts = put(whole), put(counts)
    in_place = np.s_[:, -1, 0, :70], np.s_[::-1, 2, :, 1:], np.s_[1, 1, 1], np.s_[:, :, :2]
    for index in (np.s_[:, :4, :, :], np.s_[0, 0, :, ::2], *in_place):
        options = {"presence_penalty": 2.0, "rng": 0, "check": False}
        expected = reference(sample_logits, whole[index].copy(), output_counts=counts[index].copy(), **options)
        if index in in_place:
            monkeypatch.setattr(Recording if backend.runtime else type(backend.memory), "dense", None)
        assert_same_bits(sample_logits(device[index], output_counts=device_counts[index], **options), expected)


def test_names_and_negative_seeds(backend):
    logits = np.zeros(5000, np.float32)
    named = sample_logits(logits, row_seeds=-1, row_steps=3, name="draft")
    assert named == sample_logits(logits, rng=gk.Key(2**64 - 1, 3, "draft"))
    assert named == sample_logits(logits, rng=gk.Key(2**64 - 1, 3), name="draft")
    assert named == sample_logits(logits, row_seeds=np.int32([-1]), row_steps=3, name="draft")
    assert named != sample_logits(logits, row_seeds=[-1], row_steps=3)
    assert sample_logits(logits, rng=gk.Generator(0), name="a") != sample_logits(logits, rng=gk.Generator(0), name="b")


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("repetition_penalty must be finite and positive, got 0.0 .*row 1", {"repetition_penalty": [1.0, 0]}),
        ("frequency_penalty must be finite, got nan .*row 1", {"frequency_penalty": [0, np.nan]}),
        ("presence_penalty must be finite, got inf .*row 1", {"presence_penalty": [0, np.inf]}),
        ("min_p must be in .*row 1", {"min_p": [0, 2]}),
        ("bias must be finite or -inf, got inf in row 1 at index 2", {"bias": np.float32([[0, 0, 0], [0, 0, np.inf]])}),
        ("output_counts must not be negative, got -1 in row 1 at index 0", {"output_counts": [[0, 0, 0], [-1, 0, 0]]}),
        ("only -inf in row 1 after its bias, bitmask", {"bitmask": np.int32([[1], [~7]])}),
    ],
)
def test_a_bad_option_names_its_row_and_unchecked_spoils_no_other(backend, message, options):
    logits = np.zeros((2, 3), np.float32)
    for function in (sample_logits, sample_with_log_probs, lambda x, **given: log_probs(x, [0, 0], **given)):
        with pytest.raises(ValueError, match=message):
            function(logits, **options)
    sampled = sample_with_log_probs(logits, top_n=2, check=False, rng=0, **options)
    assert sampled.tokens[1] == -1 < sampled.tokens[0]
    assert sampled.top_tokens.tolist() == [[0, 1], [-1, -1]]
    for values in (sampled.raw, sampled.kept, sampled.top_raw[:, 1], log_probs(logits, [0, 0], check=False, **options)):
        assert np.isnan(values).tolist() == [False, True]


def test_a_token_out_of_range(backend):
    logits = np.zeros((3, 3), np.float32)
    with pytest.raises(ValueError, match=r"tokens must be in \[0, 3\), got 3 .*row 1"):
        log_probs(logits, [0, 3, 0])
    assert np.isnan(log_probs(logits, [2, 2**40, -1], check=False)).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, r"bitmask must have shape \(2, 2\)", {"bitmask": np.zeros((2, 1), np.int32)}),
        (TypeError, "bitmask must be of int32 or uint32", {"bitmask": np.ones((2, 2), bool)}),
        (ValueError, r"bias must have shape \(2, 40\)", {"bias": np.zeros((3, 40))}),
        (TypeError, "output_counts must be of an integer type", {"output_counts": np.zeros((2, 40))}),
        (ValueError, "order must be", {"order": "mine"}),
        (ValueError, "method must be", {"method": "sort"}),
        (ValueError, "top_n must be at most the 40 tokens", {"top_n": 41}),
        (TypeError, r"sample_with_log_probs\(\) got an unexpected keyword argument 'topk'", {"topk": 1}),
    ],
)
def test_options_that_do_not_fit(error, message, options):
    with pytest.raises(error, match=message):
        sample_with_log_probs(np.zeros((2, 40)), **options)
