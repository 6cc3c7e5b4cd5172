"""A gradient is right or refused, in PyTorch and JAX and under their transforms. Scales are constants."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch.utils.checkpoint import checkpoint

import gpukern as gk
from gpukern.random import beta, dirichlet, gamma, normal, truncated_normal, uniform
from gpukern.rounding import dequantize, dequantize_blocks, fake_quantize, quantize, quantize_blocks
from tests.interop import frameworks
from tests.support import assert_same_bits

pytestmark = pytest.mark.frameworks
jax = frameworks.import_jax()
X = np.linspace(0.5, 4, 64, dtype=np.float32).reshape(2, 32)
SIGNS = [1, -1] * 8
# Each is first + second x (a draw that depends on neither).
AFFINE = {
    "normal": lambda first, second, **options: normal(first, second, **options),
    "uniform": lambda first, second, **options: uniform(first, first + second, **options),
    "truncated_normal": lambda first, second, **options: truncated_normal(-1, 3, first, second, **options),
}
WITHOUT_GRADIENT = {
    "stochastic_round": lambda x: gk.rounding.stochastic_round(x, "bfloat16", rng=0),
    "stochastic_add": lambda x: gk.rounding.stochastic_add(x, x, 0.1, rng=0),
    "extremes": lambda x: gk.calibration.extremes(x)[1],
    "truncated_normal": lambda x: truncated_normal(-x, rng=0, differentiable=True),
    "dequantize": lambda x: dequantize(quantize(x, 0.5, "float8_e4m3fn"), 0.5),
    "dequantize_blocks": lambda x: dequantize_blocks(quantize_blocks(x, "mxfp8")),
}
FAKES = {
    "mxfp8": lambda x: fake_quantize(x, "mxfp8"),
    "rotated": lambda x: fake_quantize(x, "nvfp4", hadamard=SIGNS),
    "int4": lambda x: fake_quantize(x, "int4", 0.25),
}


def each(cases):
    return pytest.mark.parametrize("call", cases.values(), ids=list(cases))


@pytest.fixture(autouse=True)
def on_the_host():
    with gk.use_backend("numpy"), jax.default_device(jax.devices("cpu")[0]):
        yield


def leaf(values=X):
    return torch.tensor(values, requires_grad=True)


def gradient(function, values=X):
    x = leaf(values)
    function(x).sum().backward()
    return x.grad.numpy()


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@each(AFFINE)
def test_a_draw_has_the_gradient_of_its_location_and_scale(call):
    def loss(both):
        return call(both[0], both[1], rng=1, differentiable=True).sum()

    expected = np.stack([np.ones(32), call(0.0, 1.0, size=32, rng=1)])
    for found in (gradient(loss), gradient(compiled(loss)), torch.func.grad(loss)(leaf()).detach(), jax.grad(loss)(X)):
        np.testing.assert_allclose(found, expected, atol=2e-6)


@each(AFFINE)
def test_each_item_of_a_vmap_has_the_gradient_of_its_own_noise(call):
    def loss(scale):
        return call(0.0, scale, size=5, rng=1, differentiable=True).sum()

    expected = call(0.0, 1.0, size=(32, 5), rng=1).sum(1)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(loss)))(X[0]), expected, atol=1e-5)
    np.testing.assert_allclose(gradient(torch.vmap(loss), X[0]), expected, atol=1e-5)


def test_the_gradient_of_a_parameter_that_16_bit_draws_share_does_not_overflow():
    def draws(loc):
        return normal(loc, size=70_000, dtype="float16", rng=0, differentiable=True)

    assert gradient(draws, 1.0) == jax.grad(lambda loc: draws(loc).sum(dtype="float32"))(1.0) == 70_000


@each(WITHOUT_GRADIENT)
def test_jax_raises_when_a_cotangent_reaches_a_result_with_no_gradient(call):
    def loss(x):
        return (x * call(x)).sum()

    for transformed in (
        jax.grad(loss),
        jax.jit(jax.grad(loss)),
        jax.grad(jax.checkpoint(loss)),
        jax.vmap(jax.grad(loss)),
    ):
        with pytest.raises(NotImplementedError, match=r"has no gradient in .*stop_gradient"):
            transformed(X)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(loss, (X,), (X,))
    # None reaches these.
    stopped, _ = jax.grad(lambda x: ((x * jax.lax.stop_gradient(call(x))).sum(), call(x)), has_aux=True)(X)
    assert_same_bits(stopped, np.broadcast_to(call(X), X.shape).astype(np.float32))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@each(WITHOUT_GRADIENT | {"normal": lambda x: normal(x, rng=0)})
def test_pytorch_raises_when_a_cotangent_reaches_a_result_with_no_gradient(call):
    def loss(x):
        return (x * call(x)).sum()

    # Each runs once first, so that the quick path is tried.
    for transformed in (loss, compiled(loss), torch.vmap(loss), lambda x: checkpoint(loss, x, use_reentrant=False)):
        loss(torch.tensor(X))
        total = transformed(leaf()).sum()
        with pytest.raises(NotImplementedError, match="detach"):
            total.backward()
    with pytest.raises(NotImplementedError, match="detach"):
        torch.func.grad(loss)(torch.tensor(X))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        loss(torch.autograd.forward_ad.make_dual(torch.tensor(X), torch.tensor(X)))
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(loss, (torch.tensor(X),), (torch.tensor(X),))


def test_a_compiled_result_that_the_loss_leaves_out_needs_no_gradient():
    both = compiled(lambda x: (x * x, WITHOUT_GRADIENT["stochastic_round"](x)))
    assert_same_bits(gradient(lambda x: both(x)[0]), 2 * X)


def test_out_is_refused_where_it_would_lose_a_gradient():
    weight = leaf()
    normal(torch.tensor(X), rng=0, out=torch.empty(2, 32))
    with pytest.raises(ValueError, match="no_grad"):
        normal(weight, rng=0, out=torch.empty(2, 32))
    with pytest.raises(ValueError, match="no_grad"):
        normal(torch.tensor(X), rng=0, out=weight * 2)
    gk.rounding.stochastic_add(weight[0], 1.0, rng=0, out=weight[0])
    np.testing.assert_allclose(weight.detach()[0], X[0] + 1, rtol=1e-6)


def test_scales_and_thresholds_are_constants():
    def scales(x):
        threshold = gk.calibration.calibrate(x, "max")
        codes = gk.boosting.discretize_gradients(x[0], x[1], rng=0)
        return (
            threshold + gk.calibration.scale(x.sum()) + quantize_blocks(x, "nvfp4").global_scale + codes.gradient_scale
        )

    assert not scales(leaf()).requires_grad
    assert not jax.grad(lambda x: scales(x).sum())(X).any()
    assert not jax.jvp(lambda x: gk.calibration.calibrate(x, "max"), (X,), (X,))[1]


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "fp8"])
def test_jax_refuses_a_round_trip_through_blocks(format):
    with pytest.raises(NotImplementedError, match="fake_quantize"):
        jax.grad(lambda x: dequantize_blocks(quantize_blocks(x, format)).sum())(X)


def test_an_option_that_is_read_as_a_number_does_not_lose_its_gradient():
    def values(l2):
        return gk.boosting.leaf_outputs(X[0], X[1], np.zeros(32, np.int32), 1, l2=l2).sum()

    for differentiate in (jax.grad(values), lambda l2: jax.jvp(values, (l2,), (1.0,)), lambda l2: values(leaf(l2))):
        with pytest.raises(NotImplementedError, match=r"l2\.detach"):
            differentiate(0.5)


def test_sums_that_are_held_as_integers_are_refused_at_once():
    with pytest.raises(NotImplementedError, match=r"gradients\.detach"):
        gk.boosting.leaf_sums(leaf(X[0]), X[1], np.zeros(32, np.int32), 1)


@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize(
    "call",
    [
        lambda x, scale: fake_quantize(x, "int8", scale),
        lambda x, scale: fake_quantize(x, "nvfp4", global_scale=scale),
    ],
    ids=["scale", "global_scale"],
)
def test_a_learned_scale_is_refused_and_a_statistic_is_a_constant(call):
    parameter = torch.nn.Parameter(torch.tensor(0.1))
    for scale in (parameter, parameter.exp(), parameter.clamp(min=1e-3).double()):
        for x in (torch.tensor(X), leaf()):
            with pytest.raises(ValueError, match=r"scale requires grad.*detach"):
                call(x, scale)
    with pytest.raises(ValueError, match="scale requires grad"):
        torch.func.grad(lambda scale: call(torch.tensor(X), scale).sum())(torch.tensor(0.1))
    with pytest.raises(ValueError, match="scale requires grad"):
        torch.compile(call, backend="aot_eager")(leaf(), parameter)
    with torch.no_grad():
        assert_same_bits(call(torch.tensor(X), parameter).numpy(), call(X, np.float32(0.1)))

    def with_own_scale(x, call=call):
        return call(x, abs(x).max() / 100)

    for function in (with_own_scale, compiled(with_own_scale), lambda x: with_own_scale(x, compiled(call))):
        assert (gradient(function) == 1).all()
    assert (jax.grad(lambda x: with_own_scale(x).sum())(X) == 1).all()


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_dequantize_has_the_gradient_of_its_scale(axis):
    codes, scale = (X * 20).astype(np.int8), np.full(() if axis is None else X.shape[axis], 0.5, np.float32)

    def loss(scale):
        return dequantize(codes, scale, zero_point=3, axis=axis).sum()

    expected = (codes - 3).sum(None if axis is None else 1 + axis)
    assert (gradient(loss, scale) == expected).all()
    assert (jax.jit(jax.grad(loss))(scale) == expected).all()


@each(FAKES)
def test_fake_quantize_saves_at_most_a_byte_a_value(call):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.nbytes), lambda _: None):
        call(leaf())
    assert sum(saved) <= X.size
    assert sum(own.nbytes for own in jax.tree.leaves(jax.vjp(call, X)[1].opaque_residuals)) <= X.size


@each(
    FAKES
    | {
        draw.__name__: lambda x, draw=draw: draw(x, 2, rng=0, differentiable=True)
        for draw in (gamma, beta, dirichlet, normal)
    }
)
def test_a_result_may_be_changed_in_place(call):
    expected = gradient(lambda x: call(x).clamp(min=0.1))
    assert_same_bits(gradient(lambda x: call(x).clamp_(min=0.1)), expected)


def test_the_mask_of_fake_quantize_stops_inf_on_every_backend(backend):
    x = leaf(np.tile(np.float32([0.3, 9, np.nan]), 99))
    with gk.use_backend(backend.name):
        fake_quantize(x, "int4", 0.5, check=False).backward(torch.full_like(x, torch.inf))
    assert x.grad.tolist() == [np.inf, 0, 0] * 99


@pytest.mark.parametrize(
    "call",
    [
        lambda x, scale: fake_quantize(x, "int4", scale, axis=1),
        lambda x, scale: gamma(x, scale, rng=0, differentiable=True),
    ],
    ids=["fake_quantize", "gamma"],
)
def test_a_numpy_array_may_be_changed_before_the_backward_pass(call):
    scale, x = np.full(32, 0.25, np.float32), leaf()
    expected = gradient(lambda x: call(x, scale))
    total, (_, pull_back) = call(x, scale).sum(), jax.vjp(lambda x: call(x, scale), X)
    scale *= 100
    total.backward()
    assert_same_bits(x.grad.numpy(), expected)
    np.testing.assert_allclose(pull_back(np.ones_like(X))[0], expected, rtol=1e-6)


def test_a_second_derivative_in_jax_is_right_or_refused():
    def second(call):
        return jax.grad(lambda x: jax.grad(lambda x: (call(x) ** 2).sum())(x).sum())(X)

    assert_same_bits(second(FAKES["int4"]), np.float32(2) * (X < 1.875))
    np.testing.assert_allclose(second(lambda x: normal(0, x, rng=0)), 2 * normal(size=X.shape, rng=0) ** 2, rtol=1e-6)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        second(lambda x: gamma(2, x, rng=0))


@each(
    {
        "dirichlet": lambda x, **options: dirichlet(x, **options) * x.shape[0],
        "log dirichlet": lambda x, **options: dirichlet(x, log=True, **options)[1:],
        "shape": lambda x, **options: gamma(x, **options),
        "scale": lambda x, **options: gamma(1, x, **options),
    }
)
def test_the_gradient_at_a_parameter_of_0_is_refused(call):
    values, options = np.float32([0, 1, 2]), {"rng": 0, "differentiable": True}
    with pytest.raises(ValueError, match=r"must be positive .* got 0\.0 at index 0"):
        gradient(lambda x: call(x, **options), values)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="must be positive"):
        jax.jit(jax.grad(lambda x: call(x, **options).sum()))(values).block_until_ready()
    assert np.isnan(gradient(lambda x: call(x, check=False, **options), values)).tolist() == [True, False, False]
