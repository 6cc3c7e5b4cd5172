"""The kernels for scores and their gradient, at the sizes that they are meant for."""

import numpy as np
import pytest

import gpukern as gk
from tests.logit_inputs import adjustments, assert_scores_as_reference, every_pair, rows_to_count
from tests.support import DATA

pytestmark = [pytest.mark.gpu, pytest.mark.not_on_the_mock("it is slow there, and smaller tests take the same paths")]


@pytest.fixture(autouse=True)
def on_cuda():
    with gk.use_backend("cuda"):
        yield


@pytest.mark.parametrize(
    ("length", "dtype"), [(128_256, "bfloat16"), (50_257, "float16"), (50_257, "float32"), (9001, "float64")]
)
def test_awkward_rows_that_nothing_cuts(length, dtype):
    logits, options = every_pair(length, dtype)
    assert_scores_as_reference(logits, temperature=options["temperature"], min_p=options["min_p"])


@pytest.mark.parametrize("is_adjusted", [False, True])
def test_awkward_rows_under_filters(is_adjusted):
    logits, options = every_pair(50_257, "bfloat16")
    assert_scores_as_reference(logits, **options, **adjustments(*logits.shape) if is_adjusted else {})


def test_values_that_share_a_counter():
    logits, temperature = rows_to_count(128_256)
    assert_scores_as_reference(logits, temperature=temperature)


def test_real_logits():
    logits = np.tile(np.load(DATA / "distilgpt2_logits.npy"), (12, 1)).astype("bfloat16")
    assert_scores_as_reference(logits, temperature=np.linspace(0.3, 2, 24))
