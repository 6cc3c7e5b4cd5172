"""After `warm_up`, no call on such logits needs another kernel."""

import itertools

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends.cuda import runtime
from gpukern.random import entropy, log_probs, sample_logits, sample_with_log_probs, verify_draft, warm_up
from gpukern.random._log_probs import scores_and_gradient
from tests.support import reference


def serve(put, length, dtype, draft_length, draft_dtype):
    """Requests with other shapes, options and dtypes than those of `warm_up`."""
    target, draft = put(np.zeros((3, 4, length), dtype)), put(np.zeros((3, 3, draft_length), draft_dtype))
    drafted = put(np.zeros((3, 4), np.int64))[:, 1:]
    adjustments = [
        {},
        {"bitmask": put(np.full((3, -(-length // 32)), -1, np.int32))},
        {"bias": put(np.zeros(length, "bfloat16")), "prompt_mask": put(np.zeros((3, length), bool))},
        {"output_counts": put(np.zeros((3, length), np.uint16)), "presence_penalty": [0.1, 0.2, 0.0]},
        {"repetition_penalty": put(np.ones(3, np.float16))},
    ]
    filters = [{}, {"min_p": 0.1}, {"top_k": put(np.int8([1, 2, 3])), "top_p": 0.9, "order": "vllm"}]
    noises = [{"rng": 1, "check": False}, {"row_seeds": [1, None, 3], "row_steps": 0, "method": "gumbel"}]
    for adjustment, own_filters, noise in itertools.product(adjustments, filters, noises):
        options = adjustment | own_filters | noise
        sample_logits(target[:, -1], **options)
        sample_with_log_probs(target[:, 0], top_n=5, **options)
        log_probs(target[:, 0], drafted[:, 0], **options)
        entropy(target[:, 0], **options)
        for tokens in (drafted[:, 0], None):
            scores_and_gradient(target[:, 0], tokens, entropy(target[:, 0], check=False), **options)
        sample_logits(draft[:, 0], **own_filters, **noise)
        for logits in (None, draft):
            verify_draft(target, logits, drafted, **options)


@pytest.fixture
def launched(backend, monkeypatch):
    """The kernels that calls ask for, none of which is compiled or run."""
    kernels = set()

    def launcher(launch, _):
        kernels.add((launch.module, launch.kernel))
        return lambda *_: None

    monkeypatch.setattr(backend.runtime, "launcher", launcher)
    return kernels


@pytest.mark.against_reference
@pytest.mark.parametrize("models", [(70, "float64") * 2, (3000, "float32") * 2, (20_000, "bfloat16", 5000, "float16")])
def test_it_asks_for_every_kernel_that_a_request_can_need(put, launched, models):
    length, dtype, draft_length, draft_dtype = models
    draft = None if draft_length == length else put(np.empty(draft_length + 2, draft_dtype))
    warm_up(put(np.empty((2, length + 20_000 * (draft is None)), dtype)), draft, vocab_size=length)
    warmed = set(launched)
    launched.clear()
    serve(put, *models)
    assert len(launched) > 15
    assert launched - warmed == set()


@pytest.mark.gpu
@pytest.mark.not_on_the_mock("it compiles for a minute there")
def test_nothing_is_compiled_afterwards(monkeypatch):
    import cupy

    warm_up(cupy.empty((1, 20_000), np.float32))
    loaded = runtime._kernel.cache_info().misses
    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", None)
    serve(runtime.CupyRuntime(0).upload, *(20_000, "float32") * 2)
    assert runtime._kernel.cache_info().misses == loaded


def test_the_values_are_neither_read_nor_written():
    logits = np.full((2, 9), np.nan)
    assert reference(warm_up, logits, logits[:, :4]) is None
    assert np.isnan(logits).all()


def test_what_no_call_would_take_is_refused():
    logits = np.zeros(9, np.float32)
    for given, error, message in (
        ((logits[:0],), ValueError, "logits must have at least one category"),
        ((logits.astype(complex),), TypeError, "logits must be of float16"),
        ((logits, logits.astype(float)), TypeError, "both logits must fit float32"),
        ((logits[:4], logits), ValueError, "at most the target's 4 tokens"),
    ):
        with pytest.raises(error, match=message), gk.use_backend("numpy"):
            warm_up(*given)
    with pytest.raises(ValueError, match="vocab_size must be at most the 9 logits"):
        warm_up(logits, vocab_size=10)
