"""PyTorch's and JAX's arrays on a GPU."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from gpukern.rounding import dequantize, stochastic_add, stochastic_round
from tests.calls import ROWWISE, VECTOR, positive
from tests.interop.frameworks import CASES, LEAVES, G, H, X, arrays_of, expected, from_torch, import_jax, to_torch
from tests.interop.gpu import assert_tensors
from tests.interop.gpu import to_cuda as put
from tests.support import BFLOAT16, assert_same_bits, reference

pytestmark = [pytest.mark.frameworks, pytest.mark.gpu]


def work(x, index, step):
    options = {"rng": gk.Key(1, step), "check": False}
    results = [
        *(operation(x, **options) for operation in ROWWISE.values()),
        *(operation(x[0], **options) for name, operation in VECTOR.items() if name not in ("bits", "integers")),
        stochastic_round(x.T, "float8_e4m3fn", **options),
        gk.random.Categorical(x, check=False).sample(5, rng=options["rng"]),
        gk.boosting.leaf_outputs(x[0], x[1], index, 7, check=False),
        gk.calibration.calibrate([x, x], "mse", check=False),
    ]
    return arrays_of(results)


@pytest.mark.parametrize("name", CASES)
def test_tensors_give_tensors_with_numpys_bits(name):
    assert_tensors(arrays_of(CASES[name](put)), expected(name))


@pytest.mark.parametrize("name", CASES)
def test_a_result_is_a_view_only_where_it_is_on_the_cpu(name):
    """Autograd forbids writing into a view that a custom function returned."""
    for on_cuda, on_cpu in zip(arrays_of(CASES[name](put)), arrays_of(reference(CASES[name], to_torch)), strict=True):
        assert on_cuda._base is None or on_cpu._base is not None


DRAWS = {
    "Gamma": lambda a: gk.torch.Gamma(a, a, rng=1).rsample(),
    "Gamma's logarithms": lambda a: gk.torch.Gamma(a, a, rng=1).log_rsample(),
    "Beta": lambda a: gk.torch.Beta(a, a * 2, rng=1).rsample(),
    "Dirichlet": lambda a: gk.torch.Dirichlet(a, rng=1).rsample(),
    "gamma": lambda a: gk.random.gamma(a, rng=1, differentiable=True),
    "beta": lambda a: gk.random.beta(a, 2.0, rng=1, differentiable=True),
    "fake_quantize": lambda a: gk.rounding.fake_quantize(a, "int8", 0.03),
}


def test_clamped_draws_of_float16_refuse_a_logarithm():
    shape = put(np.full(1024, 0.01, np.float32)).requires_grad_()
    draws = gk.random.gamma(shape, dtype="float16", rng=1, differentiable=True)
    assert torch.autograd.grad(draws.sum(), shape, retain_graph=True)[0].isfinite().all()
    with pytest.raises(ValueError, match="log=True"):
        draws.log().sum().backward()


def test_clamped_draws_have_the_cpus_gradients():
    def gradients(put):
        b = put(np.full(256, 1e-4, np.float32)).requires_grad_()
        draws = gk.torch.Beta(torch.ones_like(b), b, rng=1).rsample()
        return [torch.autograd.grad(own.sum(), b, retain_graph=True)[0] for own in (draws, (1 - draws).log())]

    for on_cuda, on_cpu in zip(gradients(put), reference(gradients, to_torch), strict=True):
        torch.testing.assert_close(on_cuda.cpu(), on_cpu, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", DRAWS)
def test_a_differentiable_result_may_be_changed_in_place_as_on_the_cpu(name):
    def run(put):
        a = put(X[:2]).requires_grad_()
        clamped = DRAWS[name](a).clamp_(min=0.1)
        try:
            return clamped, *torch.autograd.grad(clamped.sum(), a)
        except RuntimeError as error:
            # A gradient that is worked out from the result is lost with it, as that of PyTorch's `exp` is.
            if "modified by an inplace operation" not in str(error):
                raise
            return (clamped,)

    torch.testing.assert_close(run(put), reference(run, to_torch), check_device=False)


def test_work_runs_on_pytorchs_current_stream():
    x, index = positive(3, 5000), np.arange(5000) % 7
    ready, leaves, late = put(x), put(index), put(np.zeros_like(x))
    # Loading a kernel would wait for the device, and so hide a wrong stream.
    work(ready, leaves, 3)
    gk.init.One()("w", put(x))
    filled = put(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        late.copy_(ready)
        filled.zero_()
        gk.init.One()("w", filled)
        histogram = gk.calibration.Histogram().update(late, check=False)
        results = work(late, leaves, 3)
        assert histogram.max == x.max()
        assert_tensors([filled, *results], [np.ones_like(x), *reference(work, x, index, 3)])


def test_a_pytorch_graph_draws_fresh_numbers_and_uses_no_memory_of_cupys():
    import cupy

    x, index = positive(3, 5000), np.arange(5000) % 7
    arguments = put(x), put(index), put(np.array(0))
    work(*arguments)
    graph, pool = torch.cuda.CUDAGraph(), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), torch.cuda.graph(graph):
        with pytest.raises(ValueError, match="during graph capture rng must be a Key"):
            gk.random.gamma(arguments[0], rng=7, check=False)
        results = work(*arguments)
    assert pool.total_bytes() == 0
    for step in (3, 4):
        arguments[2].fill_(step)
        graph.replay()
        assert_tensors(results, reference(work, x, index, step))


def test_a_step_on_the_device_is_enough_to_get_a_tensor():
    drawn = gk.random.normal(size=5, dtype=torch.bfloat16, rng=gk.Key(1, put(np.array(3))))
    assert_tensors([drawn], [reference(gk.random.normal, size=5, dtype="bfloat16", rng=gk.Key(1, 3))])


def test_a_bfloat16_parameter_is_updated_in_place():
    weight = torch.nn.Parameter(put(X.astype(BFLOAT16)))
    loss = (weight * weight).sum()
    assert stochastic_add(weight, put(X), 0.01, rng=1, out=weight) is weight
    assert_tensors([weight], [reference(stochastic_add, X.astype(BFLOAT16), X, 0.01, rng=1)])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("state_dtype", [None, "mxfp8"])
def test_the_optimizer_replays_in_a_graph_with_a_scheduler_and_a_scaler(state_dtype):
    def run(put, captured):
        # More than the short list of a kernel's arguments holds.
        params = [torch.nn.Parameter(put(positive(64, 96).astype(BFLOAT16))) for _ in range(40)]
        for param in params:
            param.grad = param.detach() * 8
        optimizer = gk.torch.AdamW(params, put(np.array(0.125, np.float32)), state_dtype=state_dtype)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        # As GradScaler sets them.
        optimizer.grad_scale, optimizer.found_inf = put(np.array(8, np.float32)), put(np.array(0, np.float32))
        step = optimizer.step
        step()
        if captured:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                step()
            step = graph.replay
        for overflowed in (0, 1, 0):
            optimizer.found_inf.fill_(overflowed)
            scheduler.step()
            step()
        return [*params, params[0].grad, optimizer.state[params[0]]["step"]]

    assert_tensors(run(put, True), [from_torch(tensor) for tensor in reference(run, to_torch, False)])


def stepped_once(lr, **options):
    param = torch.nn.Parameter(put(positive(64, 96).astype(BFLOAT16)))
    param.grad, optimizer = param.detach() * 8, gk.torch.AdamW([param], lr, **options)
    optimizer.step()
    return param, optimizer


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_schedule_that_a_graph_would_freeze_is_refused():
    of_rate, of_betas = stepped_once(0.1)[1], stepped_once(put(np.array(0.1)))[1]
    torch.optim.lr_scheduler.ExponentialLR(of_rate, 0.5)
    torch.optim.lr_scheduler.OneCycleLR(of_betas, 0.1, total_steps=10)
    for optimizer, message in (of_rate, "give lr as a tensor"), (of_betas, "cycle_momentum=False"):
        with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match=message):
            optimizer.step()


@pytest.mark.parametrize("state_dtype", [None, "mxfp8"])
def test_a_graph_follows_a_state_that_is_loaded_after_its_capture(state_dtype):
    (param, optimizer), (twin, other) = (stepped_once(put(np.array(lr)), state_dtype=state_dtype) for lr in (0.1, 0.5))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        optimizer.step()
    other.step()
    param.data.copy_(twin)
    optimizer.load_state_dict(other.state_dict())
    graph.replay()
    other.step()
    assert_tensors([param, optimizer.state[param]["step"]], [from_torch(twin), np.array(3.0)])
    other.param_groups[0]["eps"] = 0.5
    with pytest.raises(ValueError, match="another eps, which a CUDA graph of the step would not follow"):
        optimizer.load_state_dict(other.state_dict())


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_tensors_are_written_and_read(name):
    codes = reference(stochastic_round, X, name, rng=1)
    out = put(np.zeros_like(codes.T, order="C")).T
    assert stochastic_round(put(X), getattr(torch, name), rng=1, out=out) is out
    assert_tensors([out, dequantize(out, 0.5)], [codes, reference(dequantize, codes, 0.5)])
    with pytest.raises(TypeError, match=f"shape must be of float16.*got {name}"):
        gk.random.gamma(out[:1].expand(3, -1))


def test_one_mapping_may_hold_tensors_of_the_host_and_the_device():
    arrays = {"a.weight": X.astype(BFLOAT16), "b.weight": X.copy(), "b.bias": H.copy()}
    tensors = {name: (to_torch if name == "b.weight" else put)(array) for name, array in arrays.items()}
    for parameters in (arrays, tensors):
        gk.init.initialize(parameters, gk.init.Xavier(), rng=1)
    assert_same_bits([from_torch(tensor) for tensor in tensors.values()], list(arrays.values()))
    with pytest.raises(ValueError, match="loc is on the host and scale on cuda:0"):
        gk.random.normal(to_torch(X), put(X))


def test_the_host_can_be_forced():
    assert_tensors(arrays_of(reference(CASES["mxfp8"], put)), expected("mxfp8"))


@pytest.mark.not_on_the_mock("NCCL's kernels are machine code")
def test_one_rank_over_nccl(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    g, h, leaves = map(put, (G, H, LEAVES))
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        outputs = gk.boosting.leaf_outputs(g, h, leaves, 5, group=torch.distributed.group.WORLD)
        threshold = gk.calibration.Histogram().update(g).all_reduce().threshold()
    finally:
        torch.distributed.destroy_process_group()
    assert_tensors([outputs, threshold], [gk.boosting.leaf_outputs(G, H, LEAVES, 5), gk.calibration.calibrate(G)])


@pytest.mark.not_on_the_mock("XLA's kernels are machine code")
@pytest.mark.parametrize("name", CASES)
def test_jax_arrays_give_jax_arrays_with_numpys_bits(name):
    jax = import_jax()
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    with jax.enable_x64(True):
        results = arrays_of(CASES[name](jax.device_put))
    assert {result.device.platform for result in results} == {"gpu"}
    assert_same_bits(results, expected(name))


@pytest.mark.not_on_the_mock("XLA's kernels are machine code")
@pytest.mark.parametrize("name", ["round to bfloat16", "gamma", "token", "mxfp8"])
def test_an_eager_jax_call_takes_its_results_from_xla(name):
    import cupy

    jax, pool = import_jax(), cupy.cuda.MemoryPool()
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    # XLA runs a call on a thread of its own, which `using_allocator` would not reach.
    before = cupy.cuda.get_allocator()
    cupy.cuda.set_allocator(pool.malloc)
    try:
        with jax.enable_x64(True):
            results = jax.block_until_ready(arrays_of(CASES[name](jax.device_put)))
    finally:
        cupy.cuda.set_allocator(before)
    assert_same_bits(results, expected(name))
    # The others may need scratch.
    assert pool.total_bytes() == 0 if name == "round to bfloat16" else pool.used_bytes() == 0
