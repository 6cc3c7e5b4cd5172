"""The generator with each library's arrays, and on each kind of device."""

import numpy as np
import pytest

import gpukern as gk
from gpukern import _selftest
from gpukern._selftest import _generator_calls
from gpukern.random import default_rng

X = np.arange(1.0, 13, dtype=np.float32).reshape(3, 4)
CALLS_ON_ARRAYS = {
    "law": lambda rng, put: rng.gumbel(put(X), 2, dtype="float32"),
    "integers": lambda rng, put: rng.integers(put(X.astype("i4")), 99, dtype="i4"),
    "choice": lambda rng, put: rng.choice(put(X), 5, axis=1),
    "choice by a list": lambda rng, put: rng.choice(put(X), 2, False, [0.5, 0.25, 0.25]),
    "choice by an array": lambda rng, put: rng.choice(put(X), 5, p=put(np.float32([0.5, 0.25, 0.25]))),
    "choice from a list": lambda rng, put: rng.choice(X[0, :3].tolist(), 5, p=put(np.float32([0.5, 0.25, 0.25]))),
    "permutation": lambda rng, put: rng.permutation(put(X), 1),
    "permuted": lambda rng, put: rng.permuted(put(X), axis=0),
    "multivariate_normal": lambda rng, put: rng.multivariate_normal(put(X[0]), put(X.T @ X), 5, dtype="float32"),
    "dirichlet": lambda rng, put: rng.dirichlet(put(X[0]), 5, dtype="float32"),
    "multinomial": lambda rng, put: rng.multinomial(9, put(X / 64)),
    "multivariate_hypergeometric": lambda rng, put: rng.multivariate_hypergeometric(put(X[0].astype("i4")), 4, 5),
}


def assert_follows_its_arrays(name, put):
    result = CALLS_ON_ARRAYS[name](default_rng(7), put)
    with gk.use_backend("numpy"):
        expected = CALLS_ON_ARRAYS[name](default_rng(7), np.array)
    assert (type(result), result.device) == (type(put(X)), put(X).device)
    assert result.tolist() == expected.tolist()


@pytest.mark.frameworks
@pytest.mark.parametrize("name", CALLS_ON_ARRAYS)
def test_tensors_give_tensors(on_numpy, name):
    import torch

    assert_follows_its_arrays(name, torch.tensor)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", CALLS_ON_ARRAYS)
def test_jax_arrays_give_jax_arrays(on_numpy, name):
    from tests.interop.frameworks import import_jax

    assert_follows_its_arrays(name, import_jax().numpy.array)


@pytest.fixture(params=["simulated", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    with gk.testing.simulated_device() if request.param == "simulated" else gk.use_backend("cuda"):
        yield gk.array_module()


@pytest.mark.parametrize("name", CALLS_ON_ARRAYS)
def test_a_devices_arrays_give_its_arrays(xp, name):
    assert_follows_its_arrays(name, xp.array)


@pytest.mark.gpu
@pytest.mark.frameworks
@pytest.mark.parametrize("name", CALLS_ON_ARRAYS)
def test_cuda_tensors_give_cuda_tensors(name):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    assert_follows_its_arrays(name, lambda x: torch.tensor(x, device="cuda"))


@pytest.mark.parametrize("device", [None, "cuda", "cuda:0", "cpu"])
def test_with_no_array_the_device_decides(xp, device):
    rng = default_rng(7, device=device)
    results = [rng.random(3), rng.poisson([1, 2]), rng.integers(2, size=3, dtype=bool), rng.permutation(3)]
    results += [rng.choice([1.5, 2], 3), rng.choice(2, 3, p=[0.5, 0.5]), rng.multivariate_normal([0], [[1]])]
    assert {type(result) for result in results} == {np.ndarray if device == "cpu" else xp.ndarray}
    assert results[0].tolist() == default_rng(7, device="cpu").random(3).tolist()
    on_the_host = [rng.normal(), rng.integers(5), rng.choice(5), rng.choice(["a"], 2), rng.bytes(3)]
    assert list(map(type, on_the_host)) == [float, np.int64, int, np.ndarray, bytes]


def test_a_devices_array_is_shuffled_in_place_and_its_reductions_are_numbers(xp):
    x, on_the_host = xp.array(X), X.copy()
    ours, theirs = default_rng(7), default_rng(7, device="cpu")
    ours.shuffle(x, 1), theirs.shuffle(on_the_host, 1)
    assert x.tolist() == on_the_host.tolist() != X.tolist()
    for call in (
        lambda rng, x: rng.normal(x.max(), x.astype(float).min(), 5),
        lambda rng, x: rng.normal(x.max(), x.astype(float).min(), 5, dtype="float32"),
        lambda rng, x: rng.integers((x > 2).sum(), size=5),
        lambda rng, x: rng.binomial((x > 2).sum(), 0.5, 5),
        lambda rng, x: rng.choice((x > 2).sum(), 5),
        lambda rng, x: rng.permutation((x > 2).sum()),
        lambda rng, x: rng.random((x > 2).sum()),
        lambda rng, x: rng.multinomial((x > 2).sum(), [0.5, 0.5]),
        lambda rng, x: rng.multinomial(x.astype("u1").sum(), [0.5, 0.5]),
        lambda rng, x: rng.binomial(x.sum(), 0.5, 5),
        lambda rng, x: rng.binomial(x > 2, 0.5),
    ):
        result = call(ours, x)
        assert (type(result), result.tolist()) == (xp.ndarray, call(theirs, on_the_host).tolist())


@pytest.mark.parametrize(
    "call",
    [
        lambda rng, x: rng.dirichlet([1 + x.sum(), 2]),
        lambda rng, x: rng.choice(2, 9, p=[x.min() / 4, 0.75]),
        lambda rng, x: rng.multivariate_normal([x.max(), 0], [[x.sum(), 1], [1, x.min()]]),
        lambda rng, x: rng.multivariate_hypergeometric([(x > 2).sum(), 5], 7),
        lambda rng, x: rng.integers([(x > 2).sum(), 99]),
        lambda rng, x: rng.permutation([x[0], x[1], x[2]]),
        lambda rng, x: default_rng(rng.integers(2**32, size=3)[1], device=rng.device).random(3),
        lambda rng, x: default_rng(rng.integers(2**32, size=3), device=rng.device).random(3),
        lambda rng, x: default_rng([7, (x > 2).sum()], device=rng.device).random(3),
    ],
)
def test_a_devices_numbers_serve_in_lists_and_as_seeds(xp, call):
    result = call(default_rng(7), xp.array(X))
    assert (type(result), result.tolist()) == (xp.ndarray, call(default_rng(7, device="cpu"), X).tolist())


@pytest.mark.frameworks
def test_a_covariance_does_not_lose_its_gradient_in_silence(on_numpy):
    import torch

    cov = torch.eye(2, requires_grad=True)
    with pytest.raises(TypeError, match="no gradient in cov"):
        default_rng(7).multivariate_normal([0, 0], cov)
    with torch.no_grad():
        drawn = default_rng(7).multivariate_normal([0, 0], cov)
    assert drawn.tolist() == default_rng(7).multivariate_normal([0, 0], np.eye(2)).tolist()


@pytest.mark.parametrize("case", _generator_calls.calls())
def test_the_simulated_device_gives_the_pinned_bits(case):
    with gk.testing.simulated_device():
        assert _selftest.digest(_generator_calls.calls()[case]()) == _selftest.pinned()[case]


def test_the_self_test_has_every_method():
    methods = {name for name in vars(np.random.Generator) if name[0] != "_"} - {"bit_generator", "spawn"}
    assert _generator_calls.calls().keys() == {f"Generator.{method}" for method in methods}
