"""The kernels that spread a row or a histogram over a GPU, at the sizes that they are meant for."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.random import log_probs, sample_logits, sample_with_log_probs, verify_draft
from tests.logit_inputs import adjustments, drawn_drafts, every_pair
from tests.support import DATA, assert_same_bits, reference

pytestmark = pytest.mark.gpu
LENGTH = 128_256
SLOW_ON_THE_MOCK = pytest.mark.not_on_the_mock("it is slow there, and smaller tests take the same paths")
UNCHECKED = {"rng": gk.Key(5), "check": False}


def assert_as_reference(function, *arrays, **options):
    with gk.use_backend("cuda"):
        got = function(*arrays, **options)
    assert_same_bits(got, reference(function, *arrays, **options))


@SLOW_ON_THE_MOCK
@pytest.mark.parametrize(
    ("length", "dtype", "method"),
    [
        (LENGTH, "float32", "cdf"),
        (LENGTH, "bfloat16", "gumbel"),
        (50_257, "float64", "cdf"),
        (262_145, "float32", "cdf"),
    ],
)
def test_every_awkward_row_under_every_setting(length, dtype, method):
    logits, options = every_pair(length, dtype)
    assert_as_reference(sample_with_log_probs, logits, top_n=20, method=method, **options, **UNCHECKED)


@pytest.mark.parametrize("rows", [1, *(pytest.param(rows, marks=SLOW_ON_THE_MOCK) for rows in (32, 256))])
@pytest.mark.parametrize("options", [{}, {"method": "gumbel"}, {"top_p": 0.9}, {"top_k": 50, "top_p": 0.9}], ids=str)
def test_a_batch(rows, options):
    logits = 3 * np.random.default_rng(rows).standard_normal((rows, LENGTH), np.float32)
    assert_as_reference(sample_logits, logits, **options, **UNCHECKED)


def test_real_logits():
    logits = np.tile(np.load(DATA / "distilgpt2_logits.npy"), (12, 1))
    options = {"temperature": np.linspace(0.3, 2, 24), "top_p": np.resize([0.5, 0.9, 0.99], 24)}
    assert_as_reference(sample_logits, logits, **options, **UNCHECKED)


@SLOW_ON_THE_MOCK
def test_every_adjustment():
    logits, options = every_pair(LENGTH, "float32", step=3)
    options |= adjustments(*logits.shape) | UNCHECKED
    assert_as_reference(sample_with_log_probs, logits, top_n=300, method="gumbel", order="vllm", **options)
    assert_as_reference(log_probs, logits, np.nan_to_num(logits).argmax(1), **options)


@SLOW_ON_THE_MOCK
def test_drafts():
    rng = np.random.default_rng(0)
    target = 3 * rng.standard_normal((8, 5, LENGTH), np.float32)
    draft = target[:, :4] + rng.standard_normal((8, 4, LENGTH), np.float32)
    options = {"top_p": np.resize([1, 0.9], 8)} | adjustments(8, LENGTH)
    assert_as_reference(verify_draft, target, draft, drawn_drafts(draft, **options), rng=5, **options)


@pytest.mark.parametrize("histograms", [1, 20, pytest.param(140, marks=SLOW_ON_THE_MOCK)])
def test_entropy_thresholds(histograms):
    edges = np.linspace(-4, 4, 8002)
    counts = np.random.default_rng(histograms).poisson(1e4 * np.exp(-(edges[1:] ** 2)), (histograms, 8001))
    assert_as_reference(gk.calibration.entropy_threshold, counts, edges)
