"""Dask's arrays, against the single call."""

import os
import signal
import time
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern import boosting, calibration, random, rounding
from tests.interop.frameworks import CASES, CHUNKED, LEAVES, SIGNED, G, H, X, arrays_of, expected, to_torch
from tests.support import assert_same_bits

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def chunker(seed, most_cuts=3):
    """Each array is cut at places of its own, which may coincide and so leave empty chunks."""
    rng = np.random.default_rng(seed)

    def lengths(n):
        return tuple(np.diff([0, *np.sort(rng.integers(0, n + 1, most_cuts)), n]).tolist())

    return lambda array: da.from_array(array, tuple(map(lengths, array.shape)))


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("a result was not lazy")


def lazy_results(name, put):
    with dask.config.set(scheduler=refuse_to_compute):
        return arrays_of(CASES[name](put))


@pytest.mark.parametrize("most_cuts", [0, 3])
@pytest.mark.parametrize("name", CHUNKED)
def test_any_chunks_give_the_bits_of_the_single_call(name, most_cuts):
    results, wanted = lazy_results(name, chunker(len(name), most_cuts)), expected(name)
    assert [(type(r), r.shape, r.dtype) for r in results] == [(da.Array, w.shape, w.dtype) for w in wanted]
    assert_same_bits(dask.compute(*results, scheduler="sync"), wanted)
    # Slicing relies on each chunk being as long as it claims.
    tails = [(r[..., -3:], w[..., -3:]) for r, w in zip(results, wanted, strict=True) if r.ndim]
    assert_same_bits(dask.compute(*(r for r, _ in tails), scheduler="sync"), [w for _, w in tails])


@pytest.mark.gpu
@pytest.mark.parametrize("name", CHUNKED)
def test_cupy_chunks_give_cupy_chunks(name):
    import cupy

    results = lazy_results(name, lambda array: chunker(1)(cupy.asarray(array)))
    for result, wanted in zip(results, expected(name), strict=True):
        computed = result.compute(scheduler="sync")
        assert computed.dtype == result.dtype
        if isinstance(computed, gk.Float8Array):
            computed = computed.view(np.uint8)
        assert isinstance(computed, cupy.ndarray) == (name not in ("mse", "entropy", "by channel", "an outlier"))
        assert_same_bits(computed, wanted.view(np.uint8) if wanted.dtype.name.startswith("float8") else wanted)


def test_a_dask_array_may_be_a_shard_and_go_with_numpys():
    shard = {"rng": 1, "offset": (5, 32), "full_shape": (40, 102), "stochastic": True}
    blocks = rounding.quantize_blocks(da.from_array(X, 9), "mxfp4", **shard)
    assert_same_bits(blocks.codes.compute(), rounding.quantize_blocks(X, "mxfp4", **shard).codes)
    assert_same_bits(random.normal(X, da.from_array(X[0], 9), rng=1).compute(), random.normal(X, X[0], rng=1))
    x = da.from_array(SIGNED, 9)
    codes = rounding.quantize(x, calibration.calibrate(x) / 127)
    assert_same_bits(codes.compute(), rounding.quantize(SIGNED, calibration.calibrate(SIGNED) / 127))


def test_a_call_takes_one_key_when_it_is_made():
    generator, x = gk.Generator(3), da.from_array(X, 9)
    with pytest.raises(ValueError, match="dtype must be"):
        rounding.stochastic_round(x, "fp8", rng=generator)
    first, second, fresh = (random.gamma(x, rng=rng) for rng in (generator, generator, None))
    assert_same_bits(dask.compute(first, second), [random.gamma(X, rng=gk.Key(3, step)) for step in (0, 1)])
    assert_same_bits(fresh.compute(), fresh.compute())


@pytest.mark.parametrize(
    "reduction",
    [
        calibration.calibrate,
        lambda x: boosting.leaf_outputs(x, x, x.astype(int), 7),
        lambda x: boosting.discretize_gradients(x, x).hessian_scale,
    ],
)
def test_a_reduction_is_a_tree(reduction):
    result = reduction(da.from_array(H, 16))
    assert max(map(len, result.dask.get_all_dependencies().values())) <= 8
    assert_same_bits(result.compute(scheduler="sync"), reduction(H))


def test_bad_data_raises_when_computed_and_names_its_chunk():
    g = da.from_array(np.where(np.arange(G.size) == 1007, np.nan, G), 500)
    for result in (boosting.discretize_gradients(g, H).gradient_scale, boosting.leaf_outputs(g, H, LEAVES, 5)):
        with pytest.raises(ValueError, match="got nan at index 7, in the chunk that starts at 1000"):
            result.compute()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: random.gamma(x, out=X.copy()), TypeError, "out cannot be used with Dask arrays"),
        (lambda x: random.gamma(X, out=x), TypeError, "out cannot be used with Dask arrays"),
        pytest.param(
            lambda x: random.gamma(x, to_torch(X)),
            TypeError,
            "scale is of Torch and another of Dask",
            marks=pytest.mark.frameworks,
        ),
        (lambda x: random.gamma(x[x > 1]), ValueError, "shape has chunks of unknown size"),
        (lambda x: random.gamma(x, X[:2]), ValueError, "cannot be broadcast together"),
        (lambda x: random.gamma(x, rng=1.5), TypeError, "rng must be a gpukern.Key"),
        (lambda x: random.multinomial(x, 71), ValueError, "at most the 70 categories"),
        (
            lambda x: random.sample_logits(x, top_p=X[0]),
            ValueError,
            r"top_p must be a scalar or have one value for each row",
        ),
        (lambda x: random.sample_logits(x, row_seeds=1, rng=1), ValueError, "either rng or row_seeds"),
        (lambda x: rounding.quantize(x, X[0]), ValueError, "scale must be a scalar, or axis must be given"),
        (lambda x: rounding.quantize_blocks(x[0], "mxfp4", offset=3), ValueError, "cut between blocks"),
        (lambda x: boosting.discretize_gradients(x[0], H), ValueError, "hessians must have the gradients' shape"),
        (lambda x: boosting.leaf_outputs(x[0], x[0], x[0], 3), TypeError, "leaf_index must be of an integer type"),
        (lambda x: calibration.calibrate(x, axis=2), ValueError, "axis must be an axis of shape"),
        (lambda x: calibration.Histogram().update(x), TypeError, "x cannot be a Dask array here"),
        (lambda x: gk.init.One()("w", x), TypeError, "parameter 'w' cannot be a Dask array"),
    ],
)
def test_a_bad_call_is_refused_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call(da.from_array(X, 9))


@pytest.fixture(scope="module")
def client():
    # With no dashboard the scheduler still serves HTTP, by default on a fixed port.
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        # A cluster sets variables for its workers in this process's environment.
        mock.patch.dict(os.environ),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


ON_THE_CLUSTER = [
    "gamma",
    "token",
    "nvfp4",
    "quantize float8_e4m3fn",
    "discretize the whole",
    "leaf_outputs",
    "by channel",
    "entropy",
]


def test_two_worker_processes(client):
    results = [array for name in ON_THE_CLUSTER for array in lazy_results(name, chunker(1))]
    assert_same_bits(client.compute(results, sync=True), [array for name in ON_THE_CLUSTER for array in expected(name)])


def test_a_worker_that_is_killed_midway(client, tmp_path):
    reached, released = tmp_path / "reached", tmp_path / "released"

    def stall(chunk, block_id):
        if block_id == (20,) and not released.exists():
            (tmp_path / "draft").write_text(str(os.getpid()))
            (tmp_path / "draft").rename(reached)
            time.sleep(120)
        return chunk

    def work(g, h, leaves):
        codes = boosting.discretize_gradients(g, h, rng=3)
        return [*arrays_of(codes), boosting.leaf_outputs(g, h, leaves, 5), calibration.calibrate(g, percentile=90)]

    workers, put = set(client.run(os.getpid).values()), chunker(2, 30)
    futures = client.compute(work(put(G).map_blocks(stall, meta=G[:0]), put(H), put(LEAVES)))
    deadline = time.monotonic() + 60
    while not reached.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    victim = int(reached.read_text())
    assert victim in workers
    assert not any(future.done() for future in futures)
    released.touch()
    os.kill(victim, signal.SIGKILL)
    assert_same_bits([future.result(60) for future in futures], work(G, H, LEAVES))


def test_a_threshold_below_the_fine_bins_is_refused_in_several_chunks():
    x = np.append(H, 1e30)
    with pytest.raises(ValueError, match="too far above the rest"):
        calibration.calibrate(da.from_array(x, 16), percentile=90).compute()


def test_a_reduction_chooses_no_precision_as_with_numpy():
    x = np.array([1.0, 2, 3])
    lazy = gk.random.normal(0.0, da.from_array(x, 2).max(), 3, rng=0)
    assert_same_bits(lazy.compute(), gk.random.normal(0.0, x.max(), 3, rng=0))
    with pytest.raises(ValueError, match="dtype"):
        gk.random.normal(0.0, da.from_array(x * 1e40, 2).max(), 3, rng=0).compute()
