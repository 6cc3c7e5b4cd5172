"""`log_probs`, `entropy` and their gradient, with no autograd. tests/interop/test_score_gradients.py has that."""

import numpy as np
import pytest
from scipy import special, stats

from gpukern.backends.plans import tuning
from gpukern.random import entropy, log_probs, sample_with_log_probs
from gpukern.random._log_probs import scores_and_gradient
from tests.logit_inputs import adjustments, assert_scores_as_reference, every_pair, rows_to_count
from tests.support import DATA, assert_same_bits, host, reference

REAL = np.load(DATA / "distilgpt2_logits.npy")
LOGITS = np.random.default_rng(0).normal(0, 2, (3, 3, 40)).astype(np.float32)
TOKENS = LOGITS.argmax(2)
SCORES = {"log_probs": lambda x, **options: log_probs(x, TOKENS, **options), "entropy": entropy}
either_score = pytest.mark.parametrize("score", SCORES.values(), ids=list(SCORES))
COUNTED = tuning.GPU["SCORES_LEAST_COUNTED"] + 617


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_entropy_of_real_logits_is_scipys(backend, dtype):
    logits, temperature = np.repeat(REAL.astype(dtype), 3, 0), np.resize([0.2, 1, 3], 6)
    expected = stats.entropy(special.softmax(logits.astype(float) / temperature[:, None], 1), axis=1)
    np.testing.assert_allclose(entropy(logits, temperature=temperature), expected, rtol=3e-7, atol=1e-7)


@pytest.mark.parametrize("options", [{"top_k": 5}, {"top_p": 0.8}, {"min_p": 0.1}, {"temperature": 0}], ids=str)
def test_the_entropy_is_that_of_the_kept_tokens(backend, options):
    row = LOGITS[0, 0]
    probabilities = np.exp(log_probs(np.tile(row, (40, 1)), np.arange(40), **options).astype(float))
    assert 0 < np.count_nonzero(probabilities) < 20
    assert entropy(row, **options) == pytest.approx(stats.entropy(probabilities), rel=1e-6)


@pytest.mark.parametrize(("length", "dtype"), [(300, "float32"), (2501, "float32"), (COUNTED, "bfloat16")])
def test_log_probs_are_the_samplers(backend, length, dtype):
    logits, options = every_pair(length, dtype, 7)
    options = {"temperature": options["temperature"], "min_p": options["min_p"], "check": False}
    sampled = reference(sample_with_log_probs, logits, rng=0, **options)
    assert_same_bits(log_probs(logits, sampled.tokens, **options), sampled.kept)


@pytest.mark.against_reference
@pytest.mark.parametrize(("length", "dtype"), [(301, "float32"), (2501, "float32"), (COUNTED, "bfloat16")])
def test_awkward_rows_that_nothing_cuts(backend, length, dtype):
    logits, options = every_pair(length, dtype, 7)
    assert_scores_as_reference(logits, temperature=options["temperature"], min_p=options["min_p"])


@pytest.mark.against_reference
def test_awkward_rows_under_every_option(backend):
    logits, options = every_pair(2300, "float32", 5)
    assert_scores_as_reference(logits, **options, **adjustments(*logits.shape))


@pytest.mark.against_reference
def test_values_that_share_a_counter(backend):
    logits, temperature = rows_to_count(COUNTED)
    assert_scores_as_reference(logits, temperature=temperature)


@pytest.mark.against_reference
@pytest.mark.parametrize("first", [0, 3])
def test_rows_that_start_anywhere_and_end_in_padding(backend, first):
    logits = np.random.default_rng(first).normal(0, 3, (3, 4, 2309)).astype(np.float32)
    logits[..., 2100:] = np.nan
    assert_scores_as_reference(logits[:, 1:, first:], vocab_size=2077)


def test_padding_has_no_gradient(backend):
    padded = np.pad(LOGITS, ((0, 0), (0, 0), (0, 300)), constant_values=np.nan)
    for tokens in TOKENS, None:
        scores, gradient = scores_and_gradient(padded, tokens, LOGITS[..., 0], vocab_size=40)
        assert_same_bits((scores, gradient[..., :40]), scores_and_gradient(LOGITS, tokens, LOGITS[..., 0]))
        assert not gradient[..., 40:].any()


@pytest.mark.parametrize("ignored", [-100, 7])
def test_an_ignored_row_gives_0_whatever_it_holds(backend, ignored):
    logits, tokens, cotangents = LOGITS[0].copy(), np.array([ignored, 3, ignored]), np.float32([np.nan, 1, 1])
    logits[2] = np.nan
    scores, gradient = scores_and_gradient(logits, tokens, cotangents, ignore_index=ignored)
    assert scores.tolist() == [0, log_probs(logits[1], 3), 0]
    assert_same_bits(log_probs(logits, tokens, ignore_index=ignored), scores)
    assert gradient.any(1).tolist() == [False, True, False]
    assert log_probs(logits, ignored, ignore_index=ignored).tolist() == [0, 0, 0]


def test_the_gradient_of_a_nearly_certain_token_keeps_its_precision(backend):
    _, gradient = scores_and_gradient(np.float32([[20, 0]]), [0], np.float32([1]))
    np.testing.assert_allclose(gradient[0], special.expit(-20) * np.array([1, -1]), rtol=1e-6)


@either_score
def test_an_option_has_every_leading_axis(backend, score):
    temperature = np.float32([[0.5], [1], [2]])
    for own in temperature, temperature.T, temperature[:1]:
        assert_same_bits(score(LOGITS, temperature=own), score(LOGITS, temperature=np.resize(own + 0 * TOKENS, (3, 3))))
    for name, value in ("temperature", temperature[:, 0]), ("top_k", np.ones((3, 2), int)), ("bias", LOGITS[0]):
        with pytest.raises(ValueError, match=rf"{name} must .* all the leading axes \(3, 3\), each full or 1"):
            score(LOGITS, **{name: value})


@either_score
def test_a_bad_row_is_refused_before_out_is_written(backend, score):
    logits, out = LOGITS.copy(), np.zeros((3, 3), np.float32)
    logits[1, 2, 5] = np.inf
    with pytest.raises(ValueError, match=r"logits must be finite or -inf, got inf in row \(1, 2\) at index 5"):
        score(logits, out=out)
    assert not out.any()
    assert np.isnan(score(logits, check=False)).ravel().tolist() == [row == 5 for row in range(9)]
    assert score(LOGITS, out=out) is out
    assert_same_bits(out, score(LOGITS))


def test_only_the_ignored_token_may_be_out_of_range(backend):
    with pytest.raises(ValueError, match=r"tokens must be in \[0, 40\) or be -100, got -1 at index 2"):
        log_probs(LOGITS[0], np.array([-100, 0, -1]), ignore_index=-100)
    with pytest.raises(ValueError, match=r"tokens must be in \[0, 30\), got 30"):
        log_probs(LOGITS[0], np.array([0, 30, 0]), vocab_size=30)
    with pytest.raises(TypeError, match="ignore_index must be an integer"):
        log_probs(LOGITS, TOKENS, ignore_index=1.5)
    with pytest.raises(TypeError, match="unexpected keyword argument 'ignore_index'"):
        entropy(LOGITS, ignore_index=0)


def test_no_rows(backend):
    for tokens in np.zeros((0, 3), int), None:
        scores, gradient = scores_and_gradient(LOGITS[:0], tokens, LOGITS[:0, :, 0])
        assert (scores.shape, gradient.shape) == ((0, 3), (0, 3, 40))


def test_integer_logits_and_lists(backend):
    assert entropy(np.int8([3, 3, 3])) == pytest.approx(np.log(3), rel=1e-14)
    assert host(entropy([[0.0, -np.inf]])).tolist() == [0]


@pytest.mark.parametrize("row", [0, 21, 39])
def test_a_refusal_names_the_first_bad_row_of_many_long_ones(row):
    logits, tokens = np.zeros((40, 2**15), np.float32), np.zeros(40, np.int64)
    logits[[row, -1], 7] = np.nan
    with pytest.raises(ValueError, match=f"got nan in row {row} at index 7"):
        log_probs(logits, tokens)
    tokens[-1] = -100
    with pytest.raises(ValueError, match="got -100 at index 39"):
        log_probs(logits, tokens)
