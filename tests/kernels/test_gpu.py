"""What the emulator cannot show: the runtime file, streams, graphs and 64-bit sizes."""

import subprocess
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends.plans import sources
from tests.calls import ROWWISE, VECTOR, arrays_of, positive
from tests.support import BFLOAT16, ROOT, assert_same_bits, reference

pytestmark = pytest.mark.gpu
HUGE = 2**32 + 1003


@pytest.fixture
def cp():
    import cupy

    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


def test_threads_that_start_together_all_find_the_gpu():
    script = "import gpukern, concurrent.futures as f\n"
    script += "print(*f.ThreadPoolExecutor(6).map(lambda _: gpukern.backend(), range(6)))"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["cuda"] * 6, done.stderr


def test_the_gpu_is_the_default_and_arrays_stay_where_they_are(cp):
    assert gk.backend() == "cuda"
    assert isinstance(gk.random.normal(size=3), cp.ndarray)
    assert isinstance(gk.random.gamma(np.ones(3)), np.ndarray)
    with gk.use_backend("numpy"):
        assert isinstance(gk.random.gamma(cp.ones(3)), cp.ndarray)
    with pytest.raises(ValueError, match="loc is on the host and scale on cuda:0"):
        gk.random.normal(np.ones(3), cp.ones(3))
    scale = gk.boosting.discretize_gradients(cp.ones(3), cp.ones(3)).gradient_scale
    assert (type(scale), scale.shape) == (cp.ndarray, ())


def test_bfloat16_round_trips_through_cupy(cp):
    x = positive(1000).astype(BFLOAT16)
    rounded = gk.rounding.stochastic_round(cp.asarray(x), "bfloat16")
    assert_same_bits(rounded.get(), x)
    assert_same_bits(rounded.astype(np.float32), x.astype(np.float32))


@pytest.mark.not_on_the_mock("it would take hours, and the estimates that it refines are the hardware's")
def test_the_branch_free_root_and_reciprocal_are_exact_for_every_float_in_range(cp):
    check = """
    KERNEL(BLOCK) check(u32* wrong) {
        for (const i64 above : thread_share(Format<f32>::INF - to_bits(0x1p-90f))) {
            const f32 x = from_bits<f32>(to_bits(0x1p-90f) + (u32)above);
            if (square_root(x) != __fsqrt_rn(x) || (x <= 0x1p90f && reciprocal(x) != __frcp_rn(x))) atomicAdd(wrong, 1);
        }
        const f32 zero = from_bits<f32>(threadIdx.x << 31);
        if (to_bits(square_root(zero)) != to_bits(zero)) atomicAdd(wrong, 1);
    }"""
    wrong = cp.zeros((), np.uint32)
    cp.RawKernel(sources.spliced("common/formats.cuh") + check, "check", sources.OPTIONS)((1024,), (256,), (wrong,))
    assert int(wrong) == 0


def test_work_runs_on_the_current_stream(cp):
    spin = cp.RawKernel(
        'extern "C" __global__ void spin() { long long t = clock64(); while (clock64() - t < 400000000); }', "spin"
    )
    x, device = positive(3, 5000), cp.asarray(positive(3, 5000))
    operations = [VECTOR["gamma"], *ROWWISE.values()]
    expected = [reference(operation, x, rng=1) for operation in operations]
    # Loading a kernel would wait for the device, and so hide a wrong stream.
    for operation in operations:
        operation(device, rng=1, check=False)
    late = cp.zeros_like(device)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True):
        spin((1,), (1,), ())
        late[...] = device
        results = [operation(late, rng=1, check=False) for operation in operations]
        assert_same_bits(arrays_of(results), arrays_of(expected))


def test_a_graph_draws_fresh_numbers_on_each_replay(cp):
    x, index = positive(3, 5000), np.arange(5000) % 7

    def work(x, index, step):
        options = {"rng": gk.Key(1, step), "check": False}
        counts, edges = gk.calibration.histogram(x, 301, (-6, 6))
        return [
            *(operation(x, **options) for operation in ROWWISE.values()),
            *(operation(x[0], **options) for operation in VECTOR.values()),
            gk.boosting.discretize_gradients(x[0], x[1], **options).packed,
            gk.boosting.leaf_outputs(x[0], x[1], index, 7, check=False),
            gk.calibration.entropy_threshold(counts, edges, check=False)[0],
            gk.calibration.calibrate(x, "entropy", axis=0, check=False),
            gk.rounding.stochastic_add(x, x, x[0, 0], **options),
            gk.rounding.quantize_blocks(x, "nvfp4", stochastic=True, **options).codes,
            gk.random.sample_logits(x, top_k=50, row_seeds=index[:3], row_steps=step, check=False),
        ]

    arguments = cp.asarray(x), cp.asarray(index), cp.zeros((), np.int64)
    work(*arguments)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(ValueError, match="during graph capture rng must be a Key"):
            gk.random.normal(size=3, rng=7)
        with pytest.raises(RuntimeError, match="pass check=False"):
            gk.random.gamma(arguments[0], rng=gk.Key(7))
        results = work(*arguments)
        graph = stream.end_capture()
        for step in (3, 4):
            arguments[2].fill(step)
            graph.launch(stream)
            stream.synchronize()
            with gk.use_backend("numpy"):
                assert_same_bits(arrays_of(results), arrays_of(work(x, index, step)))


def test_a_replay_writes_no_array_that_was_made_after_the_capture(cp):
    x = cp.asarray(positive(500))
    gk.calibration.calibrate(x, check=False)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        threshold = gk.calibration.calibrate(x, check=False)
        graph = stream.end_capture()
        later = [cp.zeros(2**power, np.uint8) for power in range(16, 7, -1) for _ in range(4)]
        graph.launch(stream)
        stream.synchronize()
    assert not any(array.get().any() for array in later)
    assert float(threshold) == gk.calibration.calibrate(x.get())


def test_a_graph_steps_a_long_list_of_parameters(cp):
    def step(lists, count):
        gk.rounding.adamw_step(*lists, step=count, lr=0.01, rng=gk.Key(1))

    expected = [[positive(100) for _ in range(40)] for _ in range(4)]
    lists, count = [list(map(cp.asarray, arrays)) for arrays in expected], cp.ones((), np.int64)
    step(lists, count)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        step(lists, count)
        graph = stream.end_capture()
        for number in (2, 3):
            count.fill(number)
            graph.launch(stream)
        stream.synchronize()
    with gk.use_backend("numpy"):
        for number in (1, 2, 3):
            step(expected, number)
    assert_same_bits(lists[0], expected[0])


def test_a_graph_accumulates_where_it_was_captured(cp):
    x, index = cp.asarray(positive(500)), cp.zeros(500, np.uint8)
    total, part = (gk.boosting.leaf_sums(cp.ones(500), x, index, 1) for _ in range(2))
    histogram = gk.calibration.Histogram().update(x)
    total.merge(part), histogram.threshold("max")
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        total.merge(part)
        largest = histogram.threshold("max")
        graph = stream.end_capture()
        histogram.update(cp.asarray(np.float32([100])))
        for _ in range(3):
            graph.launch(stream)
        assert (total.gradients.tolist(), float(largest)) == ([2500], 100)


@pytest.mark.not_on_the_mock("it would take hours")
def test_more_than_two_to_the_32_elements(cp):
    if cp.cuda.Device().mem_info[0] < 8 * HUGE:
        pytest.skip("needs 32 GiB of GPU memory")
    x = gk.random.uniform(0.5, 2.0, HUGE, dtype="float16", rng=1)
    tail = HUGE - 3000
    end = x[tail:].get()
    with gk.use_backend("numpy"):
        assert_same_bits(end, gk.random.uniform(0.5, 2.0, 3000, dtype="float16", rng=1, offset=tail))
    for operation in (
        VECTOR["round to int8"],
        VECTOR["discretize"],
        lambda x, **o: gk.random.gamma(x, dtype="float16", **o),
    ):
        assert_same_bits(operation(x, rng=2)[tail:], operation(end, rng=2, offset=tail))
    assert gk.calibration.histogram(x, 1, (0, 2))[0].tolist() == [HUGE]
    assert gk.calibration.Histogram().update(x).count == HUGE
    last_blocks = gk.rounding.quantize_blocks(x[2**32 :].get(), "mxfp4").codes
    assert_same_bits(gk.rounding.quantize_blocks(x, "mxfp4").codes[2**31 :], last_blocks)

    for length in (16, 8192):
        rows = x[: HUGE // length * length].reshape(-1, length)
        first = len(rows) - 2
        for operation in (ROWWISE["one draw"], lambda x, **o: gk.random.dirichlet(x, dtype="float16", **o)):
            assert_same_bits(operation(rows, rng=3)[first:], operation(rows[first:].get(), rng=3, offset=first))

    gk.init.One()("w", x)
    assert gk.boosting.leaf_sums(x, x, cp.zeros(HUGE, np.uint8), 1).gradients.tolist() == [HUGE]
    gk.init.Zero()("w", x)
    x[-2:] = 1
    assert sorted(gk.random.multinomial(x, 2, rng=4).tolist()) == [HUGE - 2, HUGE - 1]
    assert gk.random.multinomial(x, rng=4).tolist()[0] >= HUGE - 2
    x[-1] = np.nan
    with pytest.raises(ValueError, match=f"at index {HUGE - 1}"):
        gk.rounding.stochastic_round(x, "int8")
