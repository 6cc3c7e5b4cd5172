"""Every example under jit, scan and vmap, and on several devices, gives the eager bits."""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torch")

import gpukern as gk
from tests.calls import BY_NAME, ELEMENTWISE, ROWWISE, arrays_of, positive
from tests.interop import frameworks
from tests.interop.frameworks import CHUNKED, LEAVES, TRACEABLE, G, H, X, expected_at, other_values, with_step
from tests.support import assert_same_bits

pytestmark = pytest.mark.frameworks
jax = frameworks.import_jax()
FUNCTIONAL = {name: example for name, example in TRACEABLE.items() if not example.needs}
each_example = pytest.mark.parametrize("example", FUNCTIONAL.values(), ids=list(FUNCTIONAL))


@pytest.fixture(autouse=True)
def on_the_host():
    with gk.use_backend("numpy"), jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def mesh():
    devices = jax.devices("cpu")
    return jax.sharding.Mesh(np.array(devices[:4]).reshape(2, 2), ("a", "b"))


def sharded(array, mesh, *names):
    """Each axis is cut by its mesh axis, where that divides it."""
    spec = [name if length and length % 2 == 0 else None for length, name in zip(array.shape, names, strict=False)]
    return jax.device_put(array, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec)))


@each_example
def test_jit_scan_and_a_mapped_key(example):
    call, items = with_step(example), [example.arrays, other_values(example)]
    wanted = [expected_at(example, step, arrays) for step, arrays in zip((5, 6), items, strict=True)]

    def all_three(*stacked):
        scanned = jax.lax.scan(lambda _, item: (None, call(*item)), None, stacked)[1]
        return call(*(array[1] for array in stacked)), scanned, jax.vmap(call)(*stacked)

    with jax.enable_x64(True):
        plain, scanned, mapped = jax.jit(all_three)(np.array([5, 6]), *map(np.stack, zip(*items, strict=True)))
    assert_same_bits(plain, wanted[1])
    for results in (scanned, mapped) if "rng" in example.options else (scanned,):
        for i in (0, 1):
            assert_same_bits([np.asarray(result)[i, ...] for result in results], wanted[i])


@pytest.mark.parametrize("name", [name for name in ELEMENTWISE | ROWWISE if name not in ("bits", "integers")])
def test_the_mapped_axis_is_axis_zero_of_the_whole(name):
    x, call = positive(3, 4, 64), BY_NAME[name].call
    with jax.enable_x64(True):
        results = jax.jit(jax.vmap(jax.vmap(lambda row: call(row, rng=1), 1)))(x.swapaxes(1, 2))
        rows = jax.vmap(lambda row: call(row, rng=1, offset=2))(x[0])
    assert_same_bits(arrays_of(results), arrays_of(call(x, rng=1)))
    assert_same_bits(arrays_of(rows), arrays_of(call(x[0], rng=1, offset=2)))


@pytest.mark.parametrize("name", CHUNKED)
def test_arrays_on_several_devices(mesh, name):
    with jax.enable_x64(True):
        results = frameworks.arrays_of(CHUNKED[name](lambda array: sharded(array, mesh, "a", "b")))
    assert {len(result.devices()) for result in results} == {4}
    assert_same_bits(results, frameworks.expected(name))


def test_a_result_is_sharded_as_its_input_and_jit_takes_one_too(mesh):
    x = sharded(X[:22], mesh, "a", "b")
    result = gk.rounding.stochastic_round(x, "bfloat16", rng=1)
    assert result.sharding.is_equivalent_to(x.sharding, 2)
    compiled = jax.jit(lambda x: gk.rounding.stochastic_round(x, "bfloat16", rng=1))(x)
    assert_same_bits([result, compiled], [gk.rounding.stochastic_round(X[:22], "bfloat16", rng=1)] * 2)


def test_without_x64_sums_stay_exact_and_results_never_wrap_round(mesh):
    def outputs(g, h, leaves):
        sums = gk.boosting.leaf_sums(g, h, leaves, 5)
        return sums.merge(sums).outputs(), gk.boosting.leaf_outputs(g, h, leaves, 5), gk.calibration.calibrate(g)

    wanted = [np.asarray(result, np.float32) for result in outputs(G, H, LEAVES)]
    with jax.enable_x64(False):
        assert_same_bits(jax.jit(outputs)(G, H, LEAVES), wanted)
        assert_same_bits(outputs(*(sharded(array, mesh, "a") for array in (G, H, LEAVES))), wanted)
        assert_same_bits(
            jax.jit(lambda x: gk.random.sample_logits(x, temperature=0, rng=0))(X), X.argmax(1).astype("i4")
        )
        with pytest.raises(jax.errors.JaxRuntimeError, match="must fit int32"):
            jax.jit(lambda low: gk.random.integers(low, 2**40, rng=1))(LEAVES).block_until_ready()


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey, lambda seed: jax.random.key(seed, impl="rbg")])
def test_rng_may_be_a_jax_key(make):
    def draw(key):
        return gk.random.normal(size=5, rng=key)

    keys = jax.random.split(make(0), 3)
    eager = np.stack([draw(key) for key in keys])
    assert isinstance(draw(keys[0]), jax.Array)
    assert len(np.unique(eager)) == 15
    assert_same_bits(jax.jit(draw)(keys[1]), eager[1])
    assert_same_bits(jax.vmap(draw)(keys), eager)
    with pytest.raises(TypeError, match="rng must be one JAX key"):
        draw(keys)


def test_a_new_step_is_not_traced_again_and_records_pass_through_jit():
    traces = []

    @jax.jit
    def quantize(x, step):
        traces.append(step)
        return gk.rounding.quantize_blocks(x, "nvfp4", stochastic=True, rng=gk.Key(1, step))

    for step in range(3):
        blocks = gk.rounding.quantize_blocks(X, "nvfp4", stochastic=True, rng=gk.Key(1, step))
        assert_same_bits(
            jax.jit(gk.rounding.dequantize_blocks)(quantize(X, step)), gk.rounding.dequantize_blocks(blocks)
        )
    assert len(traces) == 1


@pytest.mark.parametrize("rng", [gk.Generator(1), None])
@pytest.mark.parametrize(
    "trace", [jax.vmap, jax.jit, lambda f: lambda x: jax.lax.scan(lambda _, i: (None, f(i)), None, x)]
)
def test_noise_that_would_freeze_is_refused(trace, rng):
    with pytest.raises(TypeError, match="pass a Key"):
        trace(lambda _: gk.random.normal(size=(), rng=rng))(np.arange(3))


def test_grad_alone_takes_a_generator():
    generator = gk.Generator(1)
    gradient = jax.grad(lambda x: (x * jax.lax.stop_gradient(gk.random.normal(x, rng=generator))).sum())(X)
    assert_same_bits(gradient, gk.random.normal(X, rng=gk.Key(1, 0)))


def test_bad_data_under_jit_names_its_place():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"got shape=-1\.0 and scale=1\.0 at index 1"):
        jax.jit(lambda x: gk.random.gamma(x, rng=1))(np.float32([1, -1])).block_until_ready()


def test_a_result_varies_between_the_shards_of_shard_map_as_its_inputs_do(mesh):
    whole, cut = jax.sharding.PartitionSpec(), jax.sharding.PartitionSpec("a")

    def loss(weight, scale, x):
        rounded = gk.rounding.quantize(x, scale) + gk.rounding.fake_quantize(x, "int8", scale)
        return (weight * rounded).sum()

    summed = jax.shard_map(
        lambda *a: jax.lax.psum(loss(*a), "a"), mesh=mesh, in_specs=(whole, whole, cut), out_specs=whole
    )
    given = np.float32(2), np.float32(0.5), X[:22]
    assert_same_bits(jax.jit(jax.grad(summed, (0, 2)))(*given), jax.grad(loss, (0, 2))(*given))
    with pytest.raises(ValueError, match="replicat"):
        jax.jit(jax.shard_map(lambda x: gk.calibration.calibrate(x, "max"), mesh=mesh, in_specs=cut, out_specs=whole))(
            X[:22]
        )


@pytest.mark.parametrize("check_vma", [True, False])
def test_one_key_for_the_differing_shards_of_shard_map_is_refused(mesh, check_vma):
    cut, x = jax.sharding.PartitionSpec("a"), np.tile(X[:2], (2, 1))

    def mapped(call):
        return jax.jit(jax.shard_map(call, mesh=mesh, in_specs=cut, out_specs=cut, check_vma=check_vma))(x)

    shared = [
        lambda x: gk.random.gamma(x, rng=1),
        lambda x: gk.rounding.fake_quantize(x, "mxfp4", stochastic=True, rng=gk.Key(1, 2)),
        lambda x: gk.random.sample_logits(x, row_seeds=[1, 2], row_steps=0),
    ]
    along_another_axis = [lambda x: gk.random.gamma(x, rng=gk.Key(1, jax.lax.axis_index("b")))]
    for call in shared + along_another_axis * check_vma:
        with pytest.raises(ValueError, match=r"along 'a' would get the same noise.*axis_index"):
            mapped(call)
    drawn = mapped(lambda x: gk.random.gamma(x, rng=gk.Key(1, jax.lax.axis_index("a"))))
    assert_same_bits(drawn, np.concatenate([gk.random.gamma(X[:2], rng=gk.Key(1, shard)) for shard in (0, 1)]))
    tokens = mapped(lambda x: gk.random.sample_logits(x, row_seeds=jax.lax.axis_index("a"), row_steps=0))
    assert tokens.tolist() == gk.random.sample_logits(x, row_seeds=[0, 0, 1, 1], row_steps=0).tolist()


@pytest.mark.parametrize("make_key", [lambda step: gk.Key(1, step), jax.random.key], ids=["Key", "JAX's"])
def test_under_pmap_a_traced_key_is_refused_only_if_it_is_shared_by_data_that_differs(make_key):
    def rounded(x, step):
        return gk.rounding.fake_quantize(x, "mxfp4", stochastic=True, rng=make_key(step))

    mapped = jax.pmap(jax.value_and_grad(lambda x, step: rounded(x, step).max()), devices=jax.devices("cpu")[:2])
    replicas, swapped = np.stack([X[0], X[0]]), np.stack([X[0], X[0, ::-1]])
    for x, steps in ((replicas, [5, 5]), (swapped, [5, 6])):
        assert mapped(x, np.array(steps))[0].tolist() == [rounded(*pair).max() for pair in zip(x, steps, strict=True)]
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="would get the same noise"):
        jax.block_until_ready(mapped(swapped, np.array([5, 5])))


def test_shards_are_reduced_under_the_callers_mesh(mesh):
    with jax.set_mesh(mesh):
        counts, _ = gk.calibration.histogram(sharded(X[:22], mesh, "a", "b"), 9, (0, 6))
    assert counts.tolist() == np.histogram(X[:22], 9, (0, 6))[0].tolist()


def test_a_gpus_64_bit_array_is_viewed_whole_without_x64(monkeypatch):
    from gpukern._interop.jax import memory

    monkeypatch.setattr(memory.runtime, "from_dlpack", lambda _, array: np.asarray(array))
    monkeypatch.setattr(memory, "device_of", lambda *_: SimpleNamespace(platform="gpu", local_hardware_id=0))
    with jax.enable_x64(True):
        wide = jax.device_put(np.array([1, 2**40, 3]))
    with jax.enable_x64(False):
        assert memory.as_cupy("x", wide).tolist() == [1, 2**40, 3]
