"""torch.compile and JAX's transforms on a GPU, where gpukern's kernels run between the compiler's own."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from tests.interop.frameworks import TRACEABLE, X, expected_at, from_torch, other_values, to_torch, with_step
from tests.interop.gpu import assert_tensors, to_cuda
from tests.support import assert_same_bits, reference

pytestmark = [pytest.mark.frameworks, pytest.mark.gpu, pytest.mark.filterwarnings("ignore")]
# One of each way to launch: element-wise, with scratch, in two passes and with several results.
SAMPLE = ["round to bfloat16", "dirichlet", "token by top-p", "mxfp8"]


def between_other_kernels(x, step):
    """The doubling and the halving are exact, so the result has the same bits whoever does them."""
    return gk.random.gamma(2 * x, rng=gk.Key(1, step), check=False) / 2


@pytest.mark.not_on_the_mock("Triton's kernels are machine code")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_gives_fresh_noise_with_the_references_bits(mode):
    compiled = torch.compile(between_other_kernels, fullgraph=True, mode=mode)
    # With reduce-overhead, the third call and those after it replay a CUDA graph.
    for step in range(5):
        x = X + np.float32(step)
        assert_tensors([compiled(to_cuda(x), to_cuda(np.array(step)))], [reference(between_other_kernels, x, step)])


@pytest.mark.parametrize("name", SAMPLE)
def test_a_compiled_call_on_cuda_tensors(name):
    example = TRACEABLE[name]
    compiled = torch.compile(with_step(example), fullgraph=True, backend="aot_eager")
    for step, arrays in (5, example.arrays), (6, other_values(example)):
        results = compiled(*map(to_cuda, (np.array(step), *arrays)))
        assert_tensors(results, expected_at(example, step, arrays))


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    with jax.enable_x64(True):
        yield jax


@pytest.mark.not_on_the_mock("XLA's kernels are machine code")
@pytest.mark.parametrize("name", SAMPLE)
def test_jit_and_scan(jax, name):
    example = TRACEABLE[name]
    call, items = with_step(example), [example.arrays, other_values(example)]
    scan = jax.jit(lambda *stacked: jax.lax.scan(lambda _, item: (None, call(*item)), None, stacked)[1])
    results = scan(np.array([5, 6]), *map(np.stack, zip(*items, strict=True)))
    assert {result.device.platform for result in results} == {"gpu"}
    for i, step in enumerate((5, 6)):
        assert_same_bits([np.asarray(result)[i, ...] for result in results], expected_at(example, step, items[i]))


@pytest.mark.not_on_the_mock("XLA's kernels are machine code")
def test_vmap_between_xlas_kernels(jax):
    mapped = jax.jit(jax.vmap(between_other_kernels, (0, None)))
    for step in range(3):
        assert_same_bits(mapped(X, step), reference(between_other_kernels, X, step))


@pytest.mark.not_on_the_mock("XLA's kernels are machine code")
def test_jax_gives_the_gradient_of_pytorch_on_the_host(jax):
    def loss(shape):
        return gk.random.gamma(shape, log=True, rng=1, differentiable=True).sum()

    leaf = to_torch(X).requires_grad_()
    reference(lambda: loss(leaf).backward())
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(X), from_torch(leaf.grad), rtol=1e-6)


@pytest.mark.not_on_the_mock("XLA's kernels are machine code")
def test_bad_data_raises_under_jit_and_the_next_call_works(jax):
    draw = jax.jit(lambda x: gk.random.gamma(x, rng=1))
    with pytest.raises(jax.errors.JaxRuntimeError, match="got shape=-"):
        draw(-X).block_until_ready()
    assert_same_bits(draw(X), reference(gk.random.gamma, X, rng=1))
