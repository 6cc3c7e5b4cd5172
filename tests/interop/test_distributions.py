"""gk.torch.Gamma, Beta and Dirichlet, and the example that fits one."""

import pickle
from functools import partial

import pytest

pytest.importorskip("torch")

import torch
from torch.utils.checkpoint import checkpoint

import gpukern as gk
from examples.variational_inference import EXACT, evidence_lower_bound, fit

pytestmark = pytest.mark.frameworks
SHAPES = torch.tensor([[0.01, 0.5, 3], [1, 2, 9]])
FAMILIES = {
    "Gamma": lambda a, **options: gk.torch.Gamma(a, 4.0, **options),
    "Beta": lambda a, **options: gk.torch.Beta(a, 4.0, **options),
    "Dirichlet": gk.torch.Dirichlet,
}
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=list(FAMILIES))


@pytest.fixture(autouse=True)
def on_the_host():
    with gk.use_backend("numpy"):
        yield


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_the_draws_are_those_of_the_functions(dtype):
    a, options = SHAPES.to(dtype), {"dtype": dtype, "rng": 1}
    gamma, beta, dirichlet = (family(a, rng=1) for family in FAMILIES.values())
    assert torch.equal(gamma.sample([5]), gk.random.gamma(a, 0.25, (5, 2, 3), **options))
    assert torch.equal(gamma.log_rsample([5]), gk.random.gamma(a, 0.25, (5, 2, 3), log=True, **options))
    assert torch.equal(beta.sample([5]), gk.random.beta(a, 4, (5, 2, 3), **options))
    assert torch.equal(dirichlet.sample([5]), gk.random.dirichlet(a, 5, **options))
    assert torch.equal(dirichlet.log_rsample([5]), gk.random.dirichlet(a, 5, log=True, **options))


@pytest.mark.parametrize("name", FAMILIES)
def test_it_is_pytorchs_distribution(name):
    own = FAMILIES[name](SHAPES, rng=1)
    assert isinstance(own, getattr(torch.distributions, name))
    assert torch.distributions.kl_divergence(own, own).abs().max() < 1e-4
    expanded = pickle.loads(pickle.dumps(own.expand((5, *own.batch_shape))))
    assert torch.equal(expanded.sample(), own.sample([5]))
    assert own.rsample([0]).shape == (0, 2, 3)
    with pytest.raises(ValueError, match="Expected parameter concentration"):
        FAMILIES[name](-SHAPES, validate_args=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "family", [*FAMILIES.values(), lambda b, **options: gk.torch.Beta(1.0, b, **options)], ids=[*FAMILIES, "lowered"]
)
def test_the_density_of_a_clamped_draw_is_refused(family, dtype):
    tiny = torch.full((2,), 1e-3, dtype=dtype)
    own = family(tiny, validate_args=True, rng=0)
    with pytest.raises(ValueError, match=r"entropy or kl_divergence.*log_rsample"):
        own.log_prob(own.rsample([100]))
    assert family(tiny, validate_args=False).log_prob(own.sample([100])).isfinite().all()


def test_a_value_that_is_as_likely_to_be_a_true_draw_keeps_its_density():
    a, b, value = torch.tensor([5.0, 2.0, 1 - 2.0**-8]).bfloat16()
    assert gk.torch.Beta(a, b).log_prob(value) == torch.distributions.Beta(a, b).log_prob(value)
    with pytest.raises(ValueError, match="clamped"):
        gk.torch.Beta(1000 * a, b).log_prob(value)


@each_family
def test_other_draws_estimate_the_entropy(family):
    own = family(torch.tensor([0.9, 3.0]), validate_args=True, rng=0)
    torch.testing.assert_close(-own.log_prob(own.rsample([20_000])).mean(0), own.entropy(), atol=0.03, rtol=0)


@pytest.mark.parametrize("rate", [1e-40, 1e-25, 3.0, 1e25])
def test_any_rate_has_its_logarithms_and_their_gradient(rate):
    leaf = torch.tensor(rate, requires_grad=True)
    logs = gk.torch.Gamma(1.0, leaf, rng=0).log_rsample([64])
    expected = gk.torch.Gamma(1.0, 1.0, rng=0).log_rsample([64]) - leaf.double().log().float()
    torch.testing.assert_close(logs, expected)
    (logs.mean() / 1024).backward()
    assert leaf.grad.item() == pytest.approx(-1 / 1024 / leaf.item(), rel=1e-5, abs=0)


@each_family
def test_draws_follow_manual_seed_or_a_generator(family):
    def twice(own):
        torch.manual_seed(0)
        return torch.stack([own.sample(), own.sample()])

    for rng in (lambda: None, partial(gk.Generator, 1)):
        draws = twice(family(SHAPES, rng=rng()))
        assert torch.equal(draws, twice(family(SHAPES, rng=rng())))
        assert not torch.equal(*draws)


@each_family
def test_compiled_and_checkpointed_draws_are_fresh_and_have_the_eager_gradient(family):
    def loss(a):
        return family(a, validate_args=False).rsample([2]).log().sum()

    def two_gradients(function):
        torch.manual_seed(0)
        leaves = [SHAPES.clone().requires_grad_() for _ in range(2)]
        return torch.stack(torch.autograd.grad(sum(map(function, leaves)), leaves))

    expected = two_gradients(loss)
    assert not torch.equal(*expected)
    assert torch.equal(two_gradients(torch.compile(loss, fullgraph=True, backend="aot_eager")), expected)
    assert torch.equal(two_gradients(partial(checkpoint, loss, use_reentrant=False)), expected)


@each_family
@pytest.mark.parametrize("randomness", ["same", "different"])
def test_vmaps_randomness_is_honoured(family, randomness):
    draws = torch.vmap(lambda a: family(a, validate_args=False).rsample(), randomness=randomness)(torch.ones(2, 3))
    assert torch.equal(*draws) == (randomness == "same")


def test_the_bound_is_flat_at_the_exact_posterior_where_pytorchs_gradient_is_not():
    def steepest(family):
        logs = EXACT.log().requires_grad_()
        evidence_lower_bound(family(*logs.exp()), 50_000).backward()
        return logs.grad.abs().max()

    torch.manual_seed(0)
    assert steepest(gk.torch.Gamma) < 2 < 10 < steepest(torch.distributions.Gamma)


def test_a_short_fit_finds_the_rates_that_have_events():
    fitted = fit(partial(gk.torch.Gamma, rng=gk.Generator(0)), steps=200, draws=64)
    torch.testing.assert_close(fitted[:, 1:], EXACT[:, 1:], rtol=0.15, atol=0)
