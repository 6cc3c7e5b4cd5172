"""What gpukern takes for granted of CuPy's launches and of a GPU's arithmetic. Confirm these first on a new card."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern import backends
from gpukern.backends.cuda import runtime
from gpukern.backends.plans import device, sources
from gpukern.backends.plans.stand_ins import Struct
from tests.support import ROOT, assert_same_bits, reference, run_plan

pytestmark = pytest.mark.gpu
SUBNORMALS = np.append(np.arange(1, 2**23, 8191), np.arange(1, 2**23, 8191) + 2**31).astype(np.uint32).view(np.float32)


@pytest.fixture
def gpu():
    return backends.BY_NAME["cuda"]()


@pytest.fixture
def launch(gpu, monkeypatch):
    """Runs a kernel of the test's own through the real runtime."""
    monkeypatch.setattr(runtime, "source", lambda module: sources.spliced("common/formats.cuh") + module[0])

    def run(parameters, body, *args, blocks=1, shared=0, before=""):
        text = f"{before} KERNEL(BLOCK) own({parameters}) {{ {body} }}"
        arrays = [arg for arg in args if hasattr(arg, "shape")]

        def plan(device, *stand_ins):
            given = iter(stand_ins)
            own = [next(given) if hasattr(arg, "shape") else arg for arg in args]
            device.launch((text, ()), "own", blocks, *own, shared=shared)

        run_plan(gpu, plan, *arrays)

    return run


def test_the_ieee_functions_keep_subnormals(gpu, launch):
    body = """for (const i64 i : thread_share(n)) {
        y[i] = ieee_add(x[i], x[i]), y[n + i] = ieee_mul(x[i], 0.75f), y[2 * n + i] = ieee_div(x[i], 3.0f);
        y[3 * n + i] = ieee_narrow(ieee_widen(x[i])), y[4 * n + i] = ieee_max(x[i], -1.0f);
    }"""
    x, y = SUBNORMALS, gpu.memory.empty((5, SUBNORMALS.size), SUBNORMALS.dtype)
    launch("const f32* x, f32* y, i64 n", body, gpu.memory.upload(x), y, x.size)
    assert_same_bits(y, np.stack([x + x, x * 0.75, x / 3, x, x]))


ON_SUBNORMALS = {
    "stochastic_round": lambda x: gk.rounding.stochastic_round(x, "bfloat16", rng=1),
    "a strided copy": lambda x: gk.rounding.stochastic_round(x[::2], "bfloat16", rng=1),
    "quantize_blocks": lambda x: gk.rounding.quantize_blocks(x, "mxfp8").codes.view(np.uint8),
    "histogram": lambda x: gk.calibration.histogram(x, 101, (-1e-38, 1e-38))[0],
    "multinomial": lambda x: gk.random.multinomial(x[:1000], 50, True, rng=1),
    "the largest logit": lambda x: gk.random.sample_logits(x.reshape(2, -1), top_k=1, rng=1),
}


@pytest.mark.parametrize("name", ON_SUBNORMALS)
def test_operations_keep_subnormals(gpu, name):
    operation = ON_SUBNORMALS[name]
    assert_same_bits(operation(gpu.memory.upload(SUBNORMALS)), reference(operation, SUBNORMALS))


def test_null_pointers_structs_and_scalars_arrive_whole(gpu, launch):
    body = "out[0] = null == nullptr, out[1] = three.word[0], out[2] = three.word[2], out[3] = n, out[4] = to_bits(x);"
    out, three = gpu.memory.upload(np.zeros(5, np.uint64)), Struct((2**63 + 1, 2, 2**40))
    parameters = "u64* out, const f32* null, Three three, i64 n, f64 x"
    launch(parameters, body, out, device.NULL, three, -(2**40), 1.0, before="struct Three { u64 word[3]; };")
    assert out.tolist() == [1, 2**63 + 1, 2**40, 2**64 - 2**40, 0x3FF << 52]


def test_a_grid_of_no_blocks_does_not_run(gpu, launch):
    ran = gpu.memory.upload(np.zeros(1, np.uint32))
    for blocks in (0, 1):
        launch("u32* ran", "*ran = 1;", ran, blocks=blocks)
        assert ran.tolist() == [blocks]


ON_NOTHING = {
    "stochastic_round": lambda x: gk.rounding.stochastic_round(x, "bfloat16", rng=1),
    "quantize_blocks": lambda x: gk.rounding.quantize_blocks(x, "nvfp4").codes,
    "gamma": lambda x: gk.random.gamma(x, rng=1),
    "dirichlet": lambda x: gk.random.dirichlet(x, rng=1),
    "sample_logits": lambda x: gk.random.sample_logits(x, top_p=0.9, rng=1),
    "histogram": lambda x: gk.calibration.histogram(x, 11, (0, 1))[0],
    "discretize_gradients": lambda x: gk.boosting.discretize_gradients(x[:, 0], x[:, 0], rng=1).packed,
}


@pytest.mark.parametrize("name", ON_NOTHING)
def test_empty_input(gpu, name):
    operation, x = ON_NOTHING[name], np.empty((0, 32), np.float32)
    assert_same_bits(operation(gpu.memory.upload(x)), reference(operation, x))


def test_a_block_gets_all_the_shared_memory_that_plans_count_on(gpu, launch):
    body = """u32* const words = (u32*)dynamic_shared();
        for (i64 i = threadIdx.x; i < n; i += BLOCK) words[i] = i;
        __syncthreads();
        for (i64 i = threadIdx.x; i < n; i += BLOCK) out[i] = words[n - 1 - i];"""
    count = device.SHARED_BYTES // 4
    out = gpu.memory.upload(np.zeros(count, np.uint32))
    launch("u32* out, i64 n", body, out, count, shared=device.SHARED_BYTES)
    assert_same_bits(out, np.arange(count, dtype=np.uint32)[::-1])


@pytest.mark.parametrize("bins", [device.SHARED_BYTES // 4 + more for more in (-33, -32, -1, 0, 1)])
def test_a_histogram_on_each_side_of_the_limit_of_shared_memory(gpu, bins):
    x = np.random.default_rng(0).random(30_000, np.float32)
    expected = reference(gk.calibration.histogram, x, bins, (0, 1))
    assert_same_bits(gk.calibration.histogram(gpu.memory.upload(x), bins, (0, 1)), expected)


def test_orthogonal_needs_no_cusolver(gpu, monkeypatch):
    import cupy

    def absent(_):
        raise ImportError("libcusolver.so")

    monkeypatch.setattr(cupy.linalg, "qr", absent)
    weight = gk.init.Orthogonal(1.0)("weight", gpu.memory.empty((8, 20), np.dtype(np.float32)), rng=1).get()
    np.testing.assert_allclose(weight @ weight.T, np.eye(8), atol=1e-6)


@pytest.mark.not_on_the_mock("compute-sanitizer needs the real driver")
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not on the PATH")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_self_test_is_clean_under_compute_sanitizer(tool):
    # With no pool it sees each array's ends. CuPy looks up API functions that may be absent, which is no fault.
    script = "import cupy, sys, gpukern._command as c; cupy.cuda.set_allocator(None); sys.exit(c.selftest())"
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no"]
    environment = os.environ | {"GPUKERN_BACKEND": "cuda"}
    done = subprocess.run(
        [*command, sys.executable, "-c", script], cwd=ROOT, env=environment, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
