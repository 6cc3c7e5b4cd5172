"""The gradients of gamma, beta and Dirichlet draws, against those of their exact moments, and under each transform."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from scipy.special import polygamma

import gpukern as gk
from gpukern.random import beta, dirichlet, gamma
from tests.interop import frameworks
from tests.support import SIGMAS, assert_same_bits, reference

pytestmark = pytest.mark.frameworks
jax = frameworks.import_jax()
N = 20_000
SHAPES = np.float32([[0.01, 0.5, 3], [1, 2, 9]])
DRAWS = {
    "gamma": lambda a, **options: gamma(a, a + 1, differentiable=True, **options),
    "beta": lambda a, **options: beta(a, a + 1, differentiable=True, **options),
    "dirichlet": lambda a, **options: dirichlet(a, differentiable=True, **options),
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=list(DRAWS))


@pytest.fixture(autouse=True)
def on_the_host():
    with gk.use_backend("numpy"), jax.default_device(jax.devices("cpu")[0]):
        yield


def gradient(function, values, dtype=torch.float32):
    leaf = torch.tensor(values, dtype=dtype, requires_grad=True)
    function(leaf).sum().backward()
    return leaf.grad.double().numpy()


def assert_mean_gradient(function, parameters, expected, dtype=torch.float32):
    """Each of N draws has a row of parameters to itself, so the spread of their gradients is known."""
    each = gradient(function, np.tile(parameters, (N, 1)), dtype)
    tolerance = SIGMAS * each.std(0) / N**0.5 + 8 * torch.finfo(dtype).eps * np.abs(each).mean(0)
    assert (tolerance < 0.25 * np.abs(expected)).all()
    assert (np.abs(each.mean(0) - expected) < tolerance).all(), (each.mean(0), expected)


def trigamma(x):
    return polygamma(1, x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("shape", [2**-10, 0.25, 7, 2**20])
def test_the_log_of_a_gamma(shape, dtype):
    def draws(p, **options):
        return gamma(*p.unbind(1), dtype=dtype, rng=0, differentiable=True, **options)

    for logs in (lambda p: draws(p).log(), lambda p: draws(p, log=True)):
        assert_mean_gradient(logs, [shape, 2], [trigamma(shape), 0.5], dtype)


def test_the_mean_of_a_float16_gamma_does_not_see_its_floor():
    def draws(p):
        return gamma(*p.unbind(1), dtype="float16", rng=0, differentiable=True)

    np.testing.assert_allclose(gradient(draws, np.tile([2e-3, 1], (10 * N, 1))).mean(0), [1, 2e-3], rtol=0.3)


@pytest.mark.parametrize(("a", "b"), [(0.02, 0.05), (2, 5), (1e6, 3e6)])
def test_the_moments_of_a_beta(a, b):
    def draws(p):
        return beta(*p.unbind(1), rng=0, differentiable=True)

    assert_mean_gradient(draws, [a, b], np.array([b, -a]) / (a + b) ** 2)
    assert_mean_gradient(lambda p: draws(p).log(), [a, b], [trigamma(a) - trigamma(a + b), -trigamma(a + b)])


@pytest.mark.parametrize("alpha", [[0.05, 0.1, 0.05], [0.5, 2, 3, 1], [1e6, 2e6, 1e6, 1e6, 5e5]], ids=len)
def test_the_moments_of_a_dirichlet(alpha):
    def first(p, **options):
        return dirichlet(p, rng=0, differentiable=True, **options)[:, 0]

    is_first, total = np.arange(len(alpha)) == 0, sum(alpha)
    assert_mean_gradient(first, alpha, (is_first * total - alpha[0]) / total**2)
    for logs in (lambda p: first(p).log(), lambda p: first(p, log=True)):
        assert_mean_gradient(logs, alpha, is_first * trigamma(alpha[0]) - trigamma(total))


def test_a_beta_that_is_lowered_from_1_keeps_the_gradient_of_its_complement():
    def complement(p):
        return (-gk.torch.Beta(*p.unbind(1), rng=0).rsample()).log1p()

    assert (beta(1, 0.01, 1000, rng=0) == 1).mean() > 0.8
    assert_mean_gradient(complement, [1, 0.01], [-trigamma(1.01), trigamma(0.01) - trigamma(1.01)])


def mean_gradient(function, parameter, dtype, draws=10 * N):
    # The loss is scaled so that float16 holds each cotangent and gradient.
    scale = min(1, 10 * parameter) if dtype == torch.float16 else 1
    return gradient(lambda p: function(p).float() * scale, np.full(draws, parameter), dtype).mean() / scale


@pytest.mark.parametrize(("b", "dtype"), [(2**-14, torch.float32), (2**-6, torch.float16), (2**-4, torch.bfloat16)])
def test_a_lowered_beta_has_the_gradients_of_x_and_of_both_logarithms(b, dtype):
    def draws(b):
        return gk.torch.Beta(1.0, b, rng=0).rsample()

    count = 400_000 if b < 1e-3 else 2 * N
    smooth = draws(leaf := torch.full((count,), b, dtype=dtype, requires_grad=True))
    for function, expected in ((smooth, -1 / (1 + b) ** 2), (smooth.log(), -trigamma(1 + b))):
        (found,) = torch.autograd.grad(function.sum(), leaf, retain_graph=True)
        assert found.double().mean() == pytest.approx(expected, rel=0.5 if b < 1e-3 else 0.1)
    for logs in (lambda x: (1 - x).log(), lambda x: torch.log1p(-x.float()[None]), lambda x: -x.logit()):
        found = mean_gradient(lambda b, logs=logs: logs(draws(b)), b, dtype, N)
        assert found == pytest.approx(trigamma(b), rel=0.05)


def test_the_logarithm_of_a_broken_stick():
    def logs(b):
        pieces = gk.torch.Beta(1.0, b, rng=0).rsample([3])
        return (pieces[2] * (1 - pieces).cumprod(0)[1]).log()

    b = 2**-14
    assert mean_gradient(logs, b, torch.float32, N) == pytest.approx(2 * trigamma(b), rel=0.05)


@pytest.mark.parametrize("shape", [0.05, 2**-8])
def test_a_float16_gamma_has_the_gradients_of_x_and_of_its_logarithm(shape):
    def draws(shape):
        return gk.torch.Gamma(shape, 1.0, validate_args=False, rng=0).rsample()

    def logs(shape):
        return draws(shape).log()

    assert mean_gradient(draws, shape, torch.float16) == pytest.approx(1, rel=0.15)
    for function in (logs, torch.vmap(logs), torch.compile(logs, fullgraph=True, backend="aot_eager")):
        assert mean_gradient(function, shape, torch.float16, N) == pytest.approx(trigamma(shape), rel=0.05)


ROUTES = {
    "stack": lambda x: torch.stack([x, x.detach()]).log().sum(0),
    "cat": lambda x: torch.cat([torch.ones(1), x.float()])[1:].log(),
    "unbind": lambda x: next(iter(x[None])).log(),
    "split": lambda x: torch.cat(x.split(999)).log(),
    "transposed": lambda x: x[None].T.log(),
    "clamp": lambda x: x.clamp(min=1e-30).log(),
    "in place": lambda x: x.clone().clamp_(min=1e-30).mul_(2).log(),
    "where": lambda x: torch.where(x > 0, x, 1).log(),
    "pad": lambda x: torch.nn.functional.pad(x, (1, 0), value=1)[1:].log(),
    "guard": lambda x: (1e-30 + x + 1e-30).log(),
    "power": lambda x: 2 * (x**0.5).log(),
    "quotient": lambda x: -(2**-4 / x).float().log() / 2 + x.log() / 2,
    "a density": lambda x: torch.distributions.Gamma(2.0, 1.0).log_prob(x) + x,
}
CLAMPED = {
    "gamma": (lambda a: gk.torch.Gamma(a.half(), 1.0, rng=0).rsample().float(), 2**-5),
    "beta": (lambda b: 1 - gk.torch.Beta(1.0, b, rng=0).rsample(), 2**-14),
    "beta from ones": (lambda b: torch.ones(N) - gk.torch.Beta(1.0, b.bfloat16(), rng=0).rsample(), 2**-5),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", CLAMPED)
def test_a_logarithm_has_its_gradient_by_any_usual_route(name, route):
    draws, shape = CLAMPED[name]
    found = 1024 * mean_gradient(lambda p: ROUTES[route](draws(p)) / 1024, shape, torch.float32, N)
    assert found == pytest.approx(trigamma(shape), rel=0.05)


def test_a_truncated_stick_has_its_gradient_when_it_is_compiled():
    def logs(b):
        pieces = gk.torch.Beta(1.0, b, validate_args=False, rng=0).rsample([3]).clone()
        pieces[2] = 0.5
        first, rest = ((1 - pieces) ** 2).split([1, 2])
        return torch.cat([rest, first]).log().sum(0) / 4

    for function in (logs, torch.compile(logs, fullgraph=True, backend="aot_eager")):
        assert mean_gradient(function, 2**-14, torch.float32, N) == pytest.approx(trigamma(2**-14), rel=0.05)


def test_a_logarithm_that_stays_clear_of_the_clamp_is_smooth():
    b = torch.full((999,), 2**-14, requires_grad=True)
    rest = 1 - gk.torch.Beta(1.0, b, rng=0).rsample()
    for logs in ((rest + 1e-3).log(), rest.clamp(min=1e-3).log(), (torch.full((999,), 2) - (1 - rest)).log()):
        assert not torch.autograd.grad(logs.sum(), b, retain_graph=True)[0][rest == 2**-24].any()


def test_a_draw_that_was_changed_in_place_has_its_new_logarithm():
    def logs(shape):
        return gk.torch.Gamma(shape, 1.0, validate_args=False, rng=0).rsample().clamp_(min=2).log2()

    shape = torch.full((9,), 1e-3, dtype=torch.float16, requires_grad=True)
    for function in (logs, torch.compile(logs, fullgraph=True, backend="aot_eager")):
        assert (function(shape) == 1).all()


def test_clamped_draws_serve_as_any_tensor_does():
    b = torch.full((64,), 1e-4, requires_grad=True)
    draws = gk.torch.Beta(1.0, b, rng=0).rsample()
    assert torch.equal(gamma(draws, rng=1, differentiable=True), gamma(draws.detach(), rng=1))
    assert torch.equal(gk.rounding.fake_quantize(draws, "mxfp8"), gk.rounding.fake_quantize(draws.detach(), "mxfp8"))
    assert type(draws.detach()) is type(draws + 1) is torch.Tensor


def float16_draws(name, a, stack=torch.stack):
    options = {"dtype": "float16", "rng": 0, "differentiable": True}
    if name == "dirichlet":
        return dirichlet(stack([a, 1 + 0 * a], 1), **options)[:, 0]
    return getattr(gk.random, name)(a, 1, **options)


@pytest.mark.parametrize("name", DRAWS)
def test_a_logarithm_whose_gradient_float16_has_lost_is_refused(name):
    def logs(a):
        return float16_draws(name, a).log().sum() / 1024

    def in_jax(function):
        return jax.jit(jax.grad(lambda a: function(float16_draws(name, a, jax.numpy.stack)).sum() / 1024))(shapes)

    shapes = np.full(N, 1e-3, np.float32)
    for function in (logs, torch.compile(logs, fullgraph=True, backend="aot_eager"))[: 1 + (name == "gamma")]:
        with pytest.raises(ValueError, match="log=True"):
            function(torch.tensor(shapes, requires_grad=True)).backward()
    with pytest.raises(jax.errors.JaxRuntimeError, match="log=True"):
        jax.block_until_ready(in_jax(jax.numpy.log))
    # E[(x - 1)**2] falls with the shape: by 1 for gamma, and by 1.5 for a share.
    assert 1024 * in_jax(lambda x: (x - 1) ** 2).mean() == pytest.approx(-1 if name == "gamma" else -1.5, abs=0.8)
    with pytest.raises(ValueError, match="log=True"):
        logs(torch.tensor(shapes[:1], requires_grad=True)).backward()
    # A faint logarithm has most of the gradient here.
    draws = float16_draws(name, torch.tensor(shapes, requires_grad=True)).float()
    with pytest.raises(ValueError, match="log=True"):
        (draws + draws.log() / 1024).mean().backward()


@pytest.mark.parametrize("name", DRAWS)
def test_the_logarithm_of_a_float16_draw_that_underflows(name):
    shape = 0.05 if name == "gamma" else 0.02

    def logs(a):
        return float16_draws(name, a).log() / 1024

    expected = trigamma(shape) - (name != "gamma") * trigamma(shape + 1)
    assert 1024 * gradient(logs, np.full(N, shape)).mean() == pytest.approx(expected, rel=0.05)


@pytest.mark.against_reference
@pytest.mark.parametrize("name", ["beta", "dirichlet"])
def test_every_backend_gives_the_same_gradient(backend, name):
    def of_logs():
        return gradient(lambda a: DRAWS[name](a, rng=1, offset=3).log(), np.tile(SHAPES, (20, 1)))

    with gk.use_backend(backend.name):
        assert_same_bits(of_logs(), reference(of_logs))


def test_only_a_differentiable_draw_has_a_gradient():
    leaf = torch.ones(3, requires_grad=True)
    for draws in (gamma(leaf), beta(leaf, 1), dirichlet(leaf)):
        with pytest.raises(NotImplementedError, match=r"only with differentiable=True.*detach"):
            (draws + leaf).sum().backward()
    with pytest.raises(ValueError, match="out cannot be used"):
        gamma(leaf, out=torch.empty(3), differentiable=True)


@each_draw
def test_pytorchs_transforms_give_the_eager_gradient(draw):
    def loss(a, offset=0):
        return draw(a, rng=gk.Key(1, 2), offset=offset).log().sum()

    expected = gradient(loss, SHAPES)
    assert_same_bits(gradient(torch.compile(loss, fullgraph=True, backend="aot_eager"), SHAPES), expected)
    assert_same_bits(gradient(torch.vmap(loss), SHAPES), expected)
    assert_same_bits(torch.vmap(torch.func.grad(loss))(torch.tensor(SHAPES)).double().numpy(), expected)
    assert_same_bits(gradient(lambda a: loss(a, offset=1), SHAPES[1:]), expected[1:])


@each_draw
def test_jax_gives_pytorchs_gradient_and_no_second_derivative(draw):
    def loss(a, step):
        return jax.numpy.log(draw(a, rng=gk.Key(1, step))).sum()

    expected = gradient(lambda a: draw(a, rng=gk.Key(1, 2)).log(), SHAPES)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(loss), (0, None)))(SHAPES, 2), expected, rtol=1e-4)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        jax.eval_shape(jax.grad(lambda a: jax.grad(loss)(a, 2).sum()), SHAPES)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_pytorch_refuses_second_derivatives_and_forward_mode():
    def loss(shape):
        return gk.random.gamma(shape, differentiable=True, rng=1).sum() + shape.square().sum()

    shape = torch.ones(3, requires_grad=True)
    (first,) = torch.autograd.grad(loss(shape), shape, create_graph=True)
    assert torch.equal(first, torch.func.grad(loss)(shape))
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        first.sum().backward()
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        torch.func.grad(lambda shape: torch.func.grad(loss)(shape).sum())(shape)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        loss(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)))
