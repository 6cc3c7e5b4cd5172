"""Tracers change neither what is refused of the options on logits, nor how drafts are penalized."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from gpukern.random import entropy, log_probs, sample_logits, sample_with_log_probs, verify_draft
from tests.interop import frameworks

jax = frameworks.import_jax()
pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")]
KEY = gk.Key(0)
TARGET, DRAFTS = np.float32([[[1, 3, 2.5, -1]] * 4]), np.int32([[1, 1, 1]])
FUNCTIONS = {
    "sample_logits": lambda x, _, **options: sample_logits(x[:, 0], **options),
    "sample_with_log_probs": lambda x, _, **options: sample_with_log_probs(x[:, 0], **options).tokens,
    "verify_draft": lambda x, drafts, **options: verify_draft(x, None, drafts, **options)[0],
    "entropy": lambda x, _, **options: entropy(x[:, 0], **options),
    "log_probs": lambda x, drafts, **options: log_probs(x[:, 0], drafts[:, 0], **options),
}
TRACERS = {
    "torch.compile": lambda f, *arrays: torch.compile(f, backend="aot_eager", fullgraph=True)(
        *map(torch.tensor, arrays)
    ),
    "torch.vmap": lambda f, *arrays: torch.vmap(f, randomness="different")(*(torch.tensor(a[None]) for a in arrays))[0],
    "jax.jit": lambda f, *arrays: jax.jit(f)(*arrays),
    "jax.vmap": lambda f, *arrays: jax.vmap(f)(*(jax.numpy.asarray(a[None]) for a in arrays))[0],
}


@pytest.fixture(params=TRACERS)
def traced(request):
    torch._dynamo.reset()
    with gk.use_backend("numpy"), jax.default_device(jax.devices("cpu")[0]):
        yield lambda function, *arrays: np.asarray(TRACERS[request.param](function, *arrays))


def refused(message):
    """A tracer wraps the error in a class of its own."""
    return pytest.raises(Exception, match=message)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=list(FUNCTIONS))
def test_a_penalty_with_no_token_to_fall_on(traced, function):
    with refused("repetition_penalty must be 1 unless"):
        traced(lambda *arrays: function(*arrays, repetition_penalty=2.0, rng=KEY), TARGET, DRAFTS)
    with refused("presence_penalty must be 0 unless"):
        traced(lambda x, drafts, p: function(x, drafts, presence_penalty=p, rng=KEY), TARGET, DRAFTS, np.float32([2]))


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=list(FUNCTIONS))
def test_zero_is_not_taken_for_positive(traced, function):
    with refused(r"top_p must be in \(0, 1\], got 0"):
        traced(lambda x, drafts, p: function(x, drafts, top_p=p, rng=KEY), TARGET, DRAFTS, np.float32([0]))


@pytest.mark.parametrize("name", ["sample_logits", "sample_with_log_probs", "verify_draft"])
def test_row_seeds_with_no_row_steps(traced, name):
    with refused("row_seeds needs row_steps"):
        traced(lambda x, drafts, seeds: FUNCTIONS[name](x, drafts, row_seeds=seeds), TARGET, DRAFTS, np.int32([7]))


@pytest.mark.parametrize("name", ["sample_logits", "sample_with_log_probs", "verify_draft"])
def test_a_request_with_no_seed_is_refused(traced, name):
    with refused("row_seeds cannot hold None while the call is traced"):
        traced(lambda x, drafts: FUNCTIONS[name](x, drafts, row_seeds=[None], row_steps=0), TARGET, DRAFTS)


def test_a_request_with_no_seed_is_fresh_after_a_graph_break_and_follows_manual_seed():
    def drawn(x):
        return sample_logits(x + 1, row_seeds=[7, None], row_steps=0)

    torch._dynamo.reset()
    compiled, logits = torch.compile(drawn, backend="aot_eager"), torch.zeros(2, 2000)
    with gk.use_backend("numpy"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        seeded, unseeded = torch.stack([compiled(logits) for _ in range(4)]).T.tolist()
        torch.manual_seed(0)
        assert drawn(logits).tolist() == [seeded[0], unseeded[0]]
    assert (len(set(seeded)), len(set(unseeded))) == (1, 4)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=list(FUNCTIONS))
def test_padding_is_left_out(traced, function):
    padded = np.pad(TARGET, ((0, 0), (0, 0), (0, 40)), constant_values=np.nan)
    got = traced(lambda *own: function(*own[:2], bitmask=own[2], vocab_size=4, rng=KEY), padded, DRAFTS, np.int32([14]))
    assert got.tolist() == function(TARGET, DRAFTS, bitmask=np.int32([14]), rng=KEY).tolist()


def test_drafts_are_penalized(traced):
    def verified(x, drafts, mask):
        return verify_draft(x, None, drafts, prompt_mask=mask, repetition_penalty=2.0, temperature=0, rng=KEY)[0]

    assert traced(verified, TARGET, DRAFTS, np.zeros((1, 4), bool)).tolist() == [[1, 2, -1, -1]]


def test_ragged_drafts_of_a_shorter_vocabulary(traced):
    target, drafts = np.concatenate([TARGET] * 2), np.int32([[1, -1, -1], [1, 1, 1]])
    target[0, 2:] = np.nan

    def verified(x, drafts):
        return verify_draft(x, x[:, :3, :2], drafts, temperature=[0.0, 0.05], rng=KEY)[0]

    assert traced(verified, target, drafts).tolist() == [[1, 1, -1, -1], [1, 1, 1, 1]]


def test_warm_up_takes_each_librarys_logits_and_no_seed_of_its():
    state = torch.get_rng_state()
    with gk.use_backend("numpy"), jax.default_device(jax.devices("cpu")[0]):
        gk.random.warm_up(torch.empty(2, 9, dtype=torch.bfloat16, requires_grad=True))
        gk.random.warm_up(jax.numpy.zeros(9))
        with refused("logits is being traced"):
            jax.jit(gk.random.warm_up)(TARGET)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_draft_that_could_not_have_been_drawn(traced):
    with refused("under draft_logits must be positive"):
        traced(lambda x, drafts: verify_draft(x, x[:, 1:], drafts, top_k=2, rng=KEY)[0], TARGET, DRAFTS - 1)
