"""The gradients of `log_probs` and `entropy`: against float64 autograd, and under every tracer."""

import re

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from gpukern.random import entropy, log_probs, sample_with_log_probs
from gpukern.random._log_probs import scores_and_gradient
from tests.interop import frameworks
from tests.support import DATA, ROOT, assert_same_bits

jax = frameworks.import_jax()
pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")]
REAL = torch.tensor(np.load(DATA / "distilgpt2_logits.npy"))
LOGITS = np.random.default_rng(0).normal(0, 2, (2, 3, 40)).astype(np.float32)
TOKENS, UNLIKELIEST = LOGITS.argmax(2).astype(np.int32), LOGITS.argmin(2).astype(np.int32)
WEIGHTS = np.float32([[1, -2, 0.5], [3, 0, -1]])
SCORES = {"log_probs": log_probs, "entropy": lambda logits, _, **options: entropy(logits, **options)}


@pytest.fixture(autouse=True)
def on_the_cpu():
    torch._dynamo.reset()
    with gk.use_backend("numpy"), jax.default_device(jax.devices("cpu")[0]):
        yield


def by_autograd(name, x, tokens, temperature=1.0, top_k=None, top_p=None, min_p=None, **adjusting):
    """The score in PyTorch's own float64 operations."""
    if adjusting:
        x, counts, penalty = x + adjusting["bias"], adjusting["output_counts"], adjusting["repetition_penalty"]
        x = torch.where((counts > 0) | adjusting["prompt_mask"], torch.where(x < 0, x * penalty, x / penalty), x)
        x = x - adjusting["frequency_penalty"] * counts.double()
    x = x / temperature
    with torch.no_grad():
        ordered = x.sort(descending=True).values
        floor = ordered[:, [top_k - 1 if top_k else -1]]
        if top_p:
            floor = ordered.gather(1, (ordered.softmax(1).cumsum(1) < top_p).sum(1, keepdim=True))
        if min_p:
            floor = ordered[:, :1] + np.log(min_p)
    logs = x.masked_fill(x < floor, -1e4).log_softmax(1)
    return -(logs.exp() * logs).sum(1) if name == "entropy" else logs.gather(1, tokens[:, None])[:, 0]


def penalties():
    generator = torch.Generator().manual_seed(0)
    counts, prompt = (torch.rand(REAL.shape, generator=generator) < share for share in (0.3, 0.2))
    # It lifts some logits above 0, where the penalty divides.
    options = {"bias": torch.full(REAL.shape[1:], 8.0), "output_counts": counts.long(), "prompt_mask": prompt}
    return options | {"repetition_penalty": 1.25, "frequency_penalty": 0.5}


OPTIONS = {
    "plain": {},
    "cold": {"temperature": 0.6},
    "top_k": {"top_k": 50},
    "top_p": {"top_p": 0.9, "temperature": 1.2},
    "min_p": {"min_p": 0.02},
    "penalties": penalties(),
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=list(OPTIONS))
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", SCORES)
def test_against_float64_autograd_on_real_logits(name, dtype, options):
    logits, weights = REAL.to(dtype, copy=True).requires_grad_(), torch.tensor([1.5, -0.25])
    sampled, exact = sample_with_log_probs(logits.detach(), rng=1, **options), logits.detach().double().requires_grad_()
    score, expected = (
        SCORES[name](logits, sampled.tokens, **options),
        by_autograd(name, exact, sampled.tokens, **options),
    )
    (score * weights).sum().backward()
    (expected * weights).sum().backward()
    assert name == "entropy" or torch.equal(score, sampled.kept)
    error = 1e-8 if dtype == torch.float64 else 5e-6
    torch.testing.assert_close(score.double(), expected, rtol=0, atol=error)
    assert logits.grad.dtype == dtype
    # Each gradient is near the true one, however small: in bfloat16, within half of its last place. The entropy's has
    # a factor that passes through 0.
    scale = exact.grad.abs().max().item() * error * (name == "entropy")
    rtol = 2.0**-8 + 4 * error if dtype == torch.bfloat16 else 4 * error
    torch.testing.assert_close(logits.grad.double(), exact.grad, rtol=rtol, atol=scale + 1e-36)


def by_backward(wrap):
    def gradient(loss, *arrays):
        logits, *others = map(torch.tensor, arrays)
        wrap(loss)(logits.requires_grad_(), *others).backward()
        return logits.grad

    return gradient


def on_tensors(transform):
    return lambda loss, *arrays: transform(loss)(*map(torch.tensor, arrays))


def on_jax(transform):
    return lambda loss, *arrays: transform(loss)(*map(jax.numpy.asarray, arrays))


def summed(function):
    return lambda *arrays: function(*arrays).sum()


# Each gives the gradient of loss(*arrays) in the first array. The loss is a sum along axis 0.
TRACERS = {
    "backward": by_backward(lambda loss: loss),
    "checkpoint": by_backward(
        lambda loss: lambda *own: torch.utils.checkpoint.checkpoint(loss, *own, use_reentrant=False)
    ),
    "torch.compile": by_backward(lambda loss: torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)),
    "torch.vmap, backward": by_backward(lambda loss: summed(torch.vmap(loss))),
    "torch.func.grad": on_tensors(torch.func.grad),
    "torch.vmap of grad": on_tensors(lambda loss: torch.vmap(torch.func.grad(loss))),
    "torch.func.jacrev": on_tensors(torch.func.jacrev),
    "jax.grad": on_jax(jax.grad),
    "jax.jit of grad": on_jax(lambda loss: jax.jit(jax.grad(loss))),
    "jax.grad of jit": on_jax(lambda loss: jax.grad(jax.jit(loss))),
    "jax.vmap of grad": on_jax(lambda loss: jax.vmap(jax.grad(loss))),
    "jax.grad of vmap": on_jax(lambda loss: jax.grad(summed(jax.vmap(loss)))),
    "jax.checkpoint": on_jax(lambda loss: jax.grad(jax.checkpoint(loss))),
}
every_tracer = pytest.mark.parametrize("tracer", TRACERS.values(), ids=list(TRACERS))
MAIN = ["backward", "torch.compile", "torch.func.grad", "jax.grad", "jax.grad of jit"]
main_tracers = pytest.mark.parametrize("tracer", [TRACERS[name] for name in MAIN], ids=MAIN)


@every_tracer
@pytest.mark.parametrize("name", SCORES)
def test_every_tracer_gives_the_same_bits(tracer, name):
    options = {"top_k": 9, "vocab_size": 37} | ({"ignore_index": -100} if name == "log_probs" else {})
    tokens, temperature = np.where(WEIGHTS == 3, -100, LOGITS[..., :37].argmax(2)), np.float32([[0.5], [2]])

    def loss(logits, tokens, temperature, weights):
        return (SCORES[name](logits, tokens, temperature=temperature, **options) * weights).sum()

    scored = tokens if name == "log_probs" else None
    _, expected = scores_and_gradient(LOGITS, scored, WEIGHTS, temperature=temperature, **options)
    assert expected.any()
    assert_same_bits(np.asarray(tracer(loss, LOGITS, tokens.astype(np.int32), temperature, WEIGHTS)), expected)


def refused(message):
    """A tracer wraps the error in a class of its own."""
    return pytest.raises(Exception, match=message)


@main_tracers
def test_temperature_0_is_refused(tracer):
    with refused("temperature must be positive where a gradient is taken"):
        tracer(lambda logits: entropy(logits, temperature=0).sum(), LOGITS)
    with refused(r"temperature must be positive where a gradient is taken.*for row \(1, 0\)"):
        np.asarray(
            tracer(lambda *own: log_probs(*own[:2], temperature=own[2]).sum(), LOGITS, TOKENS, np.float32([[1], [0]]))
        )


@main_tracers
@pytest.mark.parametrize(
    ("option", "value"), [("temperature", WEIGHTS + 3), ("bias", LOGITS)], ids=["temperature", "bias"]
)
def test_an_option_that_needs_a_gradient_is_refused(tracer, option, value):
    with refused(f"log_probs has no gradient in {option}"):
        tracer(lambda own, logits, tokens: log_probs(logits, tokens, **{option: own}).sum(), value, LOGITS, TOKENS)


@main_tracers
def test_a_token_that_has_left_the_kept_set(tracer):
    tokens = np.where(WEIGHTS == -1, UNLIKELIEST, TOKENS)
    with refused(r"tokens must be kept by the options where a gradient is taken, got \d+ in row \(1, 2\)"):
        np.asarray(tracer(lambda logits, own: log_probs(logits, own, top_k=5).sum(), LOGITS, tokens))
    gradient = np.asarray(
        tracer(lambda logits, own: log_probs(logits, own, top_k=5, check=False).sum(), LOGITS, tokens)
    )
    assert np.count_nonzero(gradient, 2).tolist() == [[5, 5, 5], [5, 5, 0]]


def test_with_no_gradient_nothing_more_is_refused():
    logits = torch.tensor(LOGITS, requires_grad=True)
    with torch.no_grad():
        assert (log_probs(logits, UNLIKELIEST, temperature=0) == -torch.inf).all()
    assert (jax.jit(lambda x: log_probs(x, UNLIKELIEST, temperature=0))(LOGITS) == -np.inf).all()


def test_a_greedy_row_is_bad_when_unchecked():
    logits = torch.tensor(LOGITS, requires_grad=True)
    scores = log_probs(logits, TOKENS, temperature=torch.tensor([[1.0], [0]]), check=False)
    scores.sum().backward()
    assert scores.isnan().tolist() == logits.grad.isnan().all(2).tolist() == [[False] * 3, [True] * 3]


@pytest.mark.parametrize("name", SCORES)
def test_nothing_of_full_size_is_saved_but_the_logits(name):
    logits, saved = torch.tensor(LOGITS, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        scores = SCORES[name](logits, torch.tensor(TOKENS), top_p=0.9)
    assert [tensor.data_ptr() for tensor in saved if tensor.numel() > 6 * TOKENS.size] == [logits.data_ptr()]
    # Nor is the result, which may be masked in place.
    scores.mul_(2).sum().backward()
    _, pullback = jax.vjp(lambda x: SCORES[name](x, TOKENS, top_p=0.9), jax.numpy.asarray(LOGITS))
    assert [leaf.shape for leaf in jax.tree.leaves(pullback) if leaf.size > 6 * TOKENS.size] == [LOGITS.shape]
    assert_same_bits(np.asarray(pullback(2 * np.ones_like(WEIGHTS))[0]), logits.grad.numpy())


def test_a_second_derivative_is_refused():
    with refused("no second derivatives"):
        torch.func.grad(summed(torch.func.grad(summed(entropy))))(torch.tensor(LOGITS))
    with refused("no second derivatives"):
        jax.grad(summed(jax.grad(summed(entropy))))(LOGITS)


def test_the_snippet_of_the_docs_runs():
    snippet = re.search(r"```python\n(.*?)```", (ROOT / "docs/policies.md").read_text(), re.DOTALL)[1]
    logits, weights = torch.tensor(LOGITS, requires_grad=True), torch.tensor(WEIGHTS)
    names = {"gk": gk, "logits": logits, "is_prompt": weights < 0, "advantages": weights}
    exec(snippet, names)
    assert torch.equal(names["ratio"], (weights >= 0).float())
    assert logits.grad.all()
