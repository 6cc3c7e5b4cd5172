import pickle

import numpy as np
import pytest

import gpukern as gk
from gpukern.rounding import (
    Blocks,
    RootBlocks,
    adamw_step,
    dequantize_blocks,
    dequantize_moments,
    quantize_blocks,
    quantize_moments,
)
from tests.support import BFLOAT16, SIGMAS, any_bits, assert_same_bits, assert_share, host, reference

KINDS = {
    "bfloat16": ("bfloat16", "bfloat16"),
    "mxfp8": ("bfloat16", "mxfp8"),
    "float32": ("float32", "float32"),
    "float16": ("float16", "bfloat16"),
}
each_kind = pytest.mark.parametrize(("dtype", "state_dtype"), KINDS.values(), ids=list(KINDS))


def normals(shape, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def moments(m, v, state_dtype, put=np.array):
    if state_dtype != "mxfp8":
        return put(m.astype(state_dtype)), put(v.astype(state_dtype))
    m, v = reference(quantize_moments, m, v)
    m_stored, v_stored = ([put(array.view(np.uint8)) for array in (own.codes, own.scales)] for own in (m, v))
    return Blocks(*m_stored, None, "mxfp8", m.shape), RootBlocks(*v_stored, v.shape)


def values_of(array):
    if isinstance(array, RootBlocks):
        return values_of(Blocks(array.codes, array.scales, None, "mxfp8", array.shape)) ** 2
    return host(dequantize_blocks(array) if isinstance(array, Blocks) else array).astype(np.float64)


def trained(params, grads, state_dtype, put=np.array, steps=2, **options):
    """The values of each p, then each m and each v, after some steps from zero moments."""
    m, v = zip(*[moments(np.zeros(p.shape), np.zeros(p.shape), state_dtype, put) for p in params], strict=True)
    params, grads = [put(p) for p in params], [None if g is None else put(g) for g in grads]
    for step in range(1, steps + 1):
        adamw_step(params, grads, m, v, **{"step": step, "lr": 0.01, "rng": 0} | options)
    with np.errstate(invalid="ignore"):
        return [values_of(array) for array in (*params, *m, *v)]


def pytorchs(grads, **options):
    """The weights, m and v after float64 steps from zeros, with a gradient for each."""
    torch = pytest.importorskip("torch")
    p = torch.zeros(grads[0].shape, dtype=torch.float64)
    optimizer = torch.optim.AdamW([p], **options)
    for grad in grads:
        p.grad = torch.from_numpy(grad.astype(np.float64))
        optimizer.step()
    return p.numpy(), *(optimizer.state[p][key].numpy() for key in ("exp_avg", "exp_avg_sq"))


def ours(grads, state_dtype, put=np.array, dtype="f4", **options):
    p, (m, v) = put(np.zeros(grads[0].shape, dtype)), moments(*np.zeros((2, *grads[0].shape)), state_dtype, put)
    for step, grad in enumerate(grads, 1):
        adamw_step([p], [put(grad)], [m], [v], step=step, rng=0, **options)
    return values_of(p), values_of(m), values_of(v)


@each_kind
def test_each_result_is_a_neighbour_of_the_formulas_and_right_on_average(backend, dtype, state_dtype):
    n, (b1, b2), lr, step = 32 * 500, (0.8, 0.95), 0.003, 7
    p, g = normals(n, dtype), normals(n, dtype, 1)
    m, v = moments(normals(n, "f4", 2), 1 + normals(n, "f4", 3) ** 2, state_dtype)
    p0, m0, v0, scaled = *map(values_of, (p, m, v)), values_of(g) / 2
    m1, v1 = b1 * m0 + (1 - b1) * scaled, b2 * v0 + (1 - b2) * scaled**2
    p1 = p0 - lr * (0.1 * p0 + m1 / (1 - b1**step) / (np.sqrt(v1 / (1 - b2**step)) + 0.25))
    adamw_step([p], [g], [m], [v], step=step, lr=lr, betas=(b1, b2), eps=0.25, weight_decay=0.1, grad_scale=0.5, rng=0)
    precision = {"mxfp8": 2.0**-3, "bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-21}
    errors = []
    # What is rounded with no bias under mxfp8 is the root.
    stored = np.sqrt if state_dtype == "mxfp8" else np.asarray
    results = values_of(p), values_of(m), stored(values_of(v))
    for got, exact, kind in zip(results, (p1, m1, stored(v1)), (dtype, state_dtype, state_dtype), strict=True):
        errors.append((got - exact) / (precision[kind] * np.maximum(np.abs(exact), 0.25)))
        assert np.abs(errors[-1]).max() < 1
        assert abs(errors[-1].mean()) < SIGMAS * errors[-1].std() / np.sqrt(n) + 0.01 * (kind == "float32")
    assert np.abs(np.corrcoef(errors) - np.eye(3)).max() < SIGMAS / np.sqrt(n)


@each_kind
def test_any_bit_pattern_and_awkward_sizes(put, dtype, state_dtype):
    shapes = [(1,), (7,), (0, 3), (3, 33), (8193,), *[(5,)] * 40]
    params = [normals(20_000, dtype), *(normals(shape, dtype) for shape in shapes)]
    grads = [any_bits(dtype)[:20_000], *(normals(shape, dtype, 1) for shape in shapes)]
    assert_same_bits(trained(params, grads, state_dtype, put), reference(trained, params, grads, state_dtype))


@each_kind
@pytest.mark.parametrize("eps", [0, 1e-8, 1e15])
def test_every_size_of_gradient_run_by_run(put, dtype, state_dtype, eps):
    """Kernels choose their way of finding roots and quotients for a run of neighbours."""
    g = np.ldexp(normals((260, 32), "f4"), np.arange(-150, 110)[:, None])
    g[::3, ::5] = 0
    p = normals(g.shape, dtype)
    assert_same_bits(trained([p], [g], state_dtype, put, eps=eps), reference(trained, [p], [g], state_dtype, eps=eps))


@pytest.mark.parametrize(("state_dtype", "column"), [("bfloat16", 13), ("mxfp8", 32)])
def test_shards(put, state_dtype, column):
    p, g = normals((4, 5, 6, 100), "bfloat16"), normals((4, 5, 6, 100), "bfloat16", 1)
    whole = reference(trained, [p], [g], state_dtype)
    for box in np.s_[1:3, :, :, :], np.s_[1:, 2:4, 1:3, :], np.s_[:, 1:, 3:, column:], np.s_[:, :, :, column:96]:
        shards = [(tuple(side.start or 0 for side in box), p.shape)]
        assert_same_bits(trained([p[box]], [g[box]], state_dtype, put, shards=shards), [own[box] for own in whole])
    assert_same_bits(trained([p[3:]], [g[3:]], state_dtype, put, shards={0: (3, None)}), [own[3:] for own in whole])


def test_the_noise_depends_on_the_key_the_step_and_the_place(backend):
    def moved(place=0, **options):
        p, g, m, v = (np.full(20_000, value, BFLOAT16) for value in (1.5, 0, 0, 0))
        lists = ([None] * place + [array] for array in (p, g, m, v))
        adamw_step(*lists, **{"step": 1, "lr": 1, "weight_decay": 2**-8 / 1.5, "rng": 0} | options)
        return p != 1.5

    assert_same_bits(moved(), moved())
    for other in moved(1), moved(step=2), moved(rng=1), moved(rng=gk.Key(0, name="other")):
        assert_share(moved() == other, 0.5)


def test_decay_below_float32s_last_place_is_unbiased(backend):
    p, g, m, v = (np.full(2**22, value, BFLOAT16) for value in (1.5, 0, 0, 0))
    # In float32, 1.5 - 5.7e-8 is 1.5.
    adamw_step([p], [g], [m], [v], step=1, lr=3.8e-6, rng=0)
    assert_share(p != 1.5, 1.5 * 3.8e-8 * 2**7)


@pytest.mark.parametrize("state_dtype", ["bfloat16", "mxfp8"])
def test_the_second_moment_keeps_decaying(state_dtype):
    p, g = np.zeros(4096, BFLOAT16), np.zeros(4096, BFLOAT16)
    m, v = moments(np.zeros(4096), np.ones(4096), state_dtype)
    for step in range(1, 201):
        adamw_step([p], [g], [m], [v], step=step, lr=0.1, rng=0)
    roots = np.sqrt(values_of(v))
    assert abs(roots.mean() - 0.999**100) < SIGMAS * roots.std() / 64


def test_float16_weights_follow_a_small_gradient(put):
    moved = ours([np.full(512, 1e-4, "f2")] * 100, "bfloat16", put, "f2", lr=1e-3)[0]
    assert moved.mean() == pytest.approx(-0.1, rel=0.01)


RATIOS = [1e-3, 1e-4, 3e-5, 1e-5, 1e-6, 1e-9]


@pytest.mark.frameworks
@pytest.mark.parametrize(("noise", "tolerance"), [(0, 0.1), (1, 0.25)])
def test_quiet_weights_in_a_loud_block_move_as_far_as_pytorchs(put, noise, tolerance):
    sizes = np.repeat(RATIOS, 256).reshape(len(RATIOS), -1)
    sizes[:, ::32] = 1
    grads = [(sizes * (1 + noise * normals(sizes.shape, "f8", step))).astype("f4") for step in range(100)]
    got, right = ours(grads, "mxfp8", put, lr=1e-3)[0], pytorchs(grads, lr=1e-3)[0]
    shares = got.mean(1, where=sizes < 1) / right.mean(1, where=sizes < 1)
    np.testing.assert_allclose(shares[:2], 1, rtol=0.05)
    np.testing.assert_allclose(shares, 1, rtol=tolerance)
    assert np.abs(got).max() < 0.15


@pytest.mark.frameworks
@pytest.mark.parametrize("state_dtype", ["float32", "bfloat16", "mxfp8"])
@pytest.mark.parametrize("huge", [1.9e19, 2e19, -4e20, 1e21, 1e30, -3.4e38])
def test_a_huge_gradient_leaves_all_finite_and_its_neighbours_training(put, state_dtype, huge):
    grads = np.ones((5, 64), "f4")
    grads[1, 3], grads[1:, 40], grads[1:, 41] = huge, huge, [huge, -huge] * 2
    got, right = ours(grads, state_dtype, put, lr=1), pytorchs(grads, lr=1)
    assert np.isfinite(got).all()
    assert np.abs(got[0]).max() < 7
    np.testing.assert_allclose(got[0][:32], right[0][:32], rtol=0.15, atol=0.1)
    if state_dtype == "float32" and abs(huge) < 1e20:
        np.testing.assert_allclose(got, right, rtol=1e-4)


def test_gradients_that_overflow_float32_only_on_the_way(put):
    assert np.isfinite(ours([np.full(8, 1e300)] * 3, "bfloat16", put, lr=1)).all()
    assert np.isfinite(ours([np.full(8, 1e30, "f4")] * 3, "bfloat16", put, lr=1, grad_scale=1e30)).all()
    assert np.isfinite(ours([np.full(8, 3e38, "f4")] * 3, "bfloat16", put, lr=1, betas=(0, 0))).all()


def test_a_second_moment_that_overflowed_in_pytorch_holds_its_weight_still(put):
    p, (m, v) = put(np.ones(8, "f4")), moments(np.ones(8), np.full(8, np.inf), "float32", put)
    for step in (5, 6, 7):
        adamw_step([p], [put(np.ones(8, "f4"))], [m], [v], step=step, lr=0.1, weight_decay=0, rng=0)
    np.testing.assert_allclose(host(p), 1, rtol=1e-6)


@each_kind
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_gradient_that_is_not_finite_spoils_its_own_weight_alone(put, dtype, state_dtype, bad):
    grads = np.ones((3, 64), dtype)
    grads[0, 5] = bad
    with np.errstate(invalid="ignore"):
        p = ours(grads, state_dtype, put, dtype, lr=1, weight_decay=0)[0]
    assert np.isnan(p[5])
    np.testing.assert_allclose(np.delete(p, 5), -3, rtol=0.15)


def test_blocks_of_v_itself_are_refused_and_go_on_once_converted(backend, put):
    """As format version 1 left them: v has underflowed where m has not."""
    # The emulator's arrays have no arithmetic.
    put = np.array if backend.name == "emulated" else put
    g = np.tile([1, 3e-4, 1e-4, 1e-2], 256).astype("f4")
    p, (m, v) = (
        put(np.zeros_like(g)),
        (quantize_blocks(put(own), "mxfp8", scale_rounding="rceil") for own in (g, g * g)),
    )
    assert ((values_of(v) == 0) & (values_of(m) != 0)).sum() == 512
    with pytest.raises(TypeError, match=r"m, v = gk\.rounding\.quantize_moments\(m, v\)"):
        adamw_step([p], [put(g)], [m], [v], step=10_000, lr=1, rng=0)
    m, v = quantize_moments(m, v)
    adamw_step([p], [put(g)], [m], [v], step=10_000, lr=1, rng=0)
    np.testing.assert_allclose(host(p), -1, rtol=0.15)
    with pytest.raises(TypeError, match="must come from quantize_blocks"):
        dequantize_blocks(v)
    np.testing.assert_allclose([host(own) for own in dequantize_moments(m, v)], [g, g * g], rtol=0.4)


@pytest.mark.frameworks
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_moments_are_quantized_alike_as_tensors_and_survive_pickle(dtype):
    from tests.interop.frameworks import from_torch, to_torch

    m, v = normals((3, 70), dtype), (normals((3, 70), "f4", 1) ** 8).astype(dtype)
    tensors, arrays = quantize_moments(to_torch(m), to_torch(v)), pickle.loads(pickle.dumps(quantize_moments(m, v)))
    assert_same_bits([from_torch(own) for own in dequantize_moments(*tensors)], list(dequantize_moments(*arrays)))


def test_moments_that_do_not_belong_together_are_refused():
    m, v = quantize_moments(np.ones((2, 32)), np.ones((2, 32)))
    with pytest.raises(ValueError, match=r"exp_avg has shape \(32,\), and exp_avg_sq \(2, 32\)"):
        quantize_moments(np.ones(32), np.ones((2, 32)))
    with pytest.raises(TypeError, match="exp_avg_sq must be an array"):
        quantize_moments(m, v)
    with pytest.raises(TypeError, match="must be Blocks and RootBlocks"):
        dequantize_moments(m, m)


def test_with_no_memory_each_step_is_the_learning_rate(backend):
    p, m, v = (np.zeros(64, "f4") for _ in "pmv")
    for step, size in enumerate((1, 1e-4, 1e-5), 1):
        adamw_step([p], [np.full(64, size, "f4")], [m], [v], step=step, lr=1, betas=(0, 0), eps=0, weight_decay=0)
    np.testing.assert_allclose(p, -3, rtol=1e-3)


@each_kind
@pytest.mark.parametrize("weight_decay", [0, 0.01])
def test_an_infinite_weight_stays_so(put, dtype, state_dtype, weight_decay):
    p = np.array([-np.inf, np.inf, np.nan], dtype)
    got = trained([p], [np.zeros_like(p)], state_dtype, put, weight_decay=weight_decay)[0]
    np.testing.assert_array_equal(got, [-np.inf, np.inf, np.nan])


def test_scalars_on_the_device_and_a_step_for_each_place(put):
    params, grads = [normals(100, "bfloat16")] * 2, [normals(100, "bfloat16", 1)] * 2
    scalars = {"lr": put(0.01), "grad_scale": put(0.5), "step": put([3.0, 9.0])}
    got = trained(params, grads, "bfloat16", put, skip=put(0.0), **scalars)
    for place, step in enumerate((3, 9)):
        assert_same_bits(
            got[place::2], reference(trained, params, grads, "bfloat16", step=step, grad_scale=0.5)[place::2]
        )
    untouched = trained(params, [None, None], "bfloat16", put)
    assert_same_bits(untouched[0], params[0].astype(float))
    assert_same_bits(trained(params, grads, "bfloat16", put, skip=put(1.0), **scalars), untouched)
    assert_same_bits(trained(params, grads, "bfloat16", put, skip=True), untouched)


def test_a_strided_parameter_is_updated_in_place(put):
    p, g = normals((6, 9), "bfloat16"), normals((6, 4), "bfloat16", 1)
    own, (m, v) = put(p), (put(np.zeros_like(g)) for _ in "mv")
    adamw_step([own[:, 1::2]], [put(g)], [m], [v], step=1, lr=0.01, rng=0)
    p[:, 1::2] = reference(trained, [p[:, 1::2]], [g], "bfloat16", steps=1)[0]
    assert_same_bits(own, p)


@pytest.mark.kernels
@pytest.mark.parametrize(("parameter_bytes", "lists_sent"), [(32_764, 2), (4096, 15)], ids=["CUDA 12.1", "before"])
def test_long_lists_take_few_launches_and_no_copy_from_the_host(monkeypatch, parameter_bytes, lists_sent):
    from tests.emulator import RUNTIME

    lists = [[RUNTIME.upload(np.ones(3, BFLOAT16)) for _ in range(300)] for _ in range(4)]
    launch, names = RUNTIME.launch, []
    monkeypatch.setattr(RUNTIME, "launch", lambda own, *rest: (names.append(own.kernel), launch(own, *rest)))
    monkeypatch.setattr(RUNTIME, "parameter_bytes", parameter_bytes)
    monkeypatch.setattr(RUNTIME, "is_capturing", True)
    adamw_step(*lists, step=1, lr=0.5, rng=gk.Key(0))
    assert names == ["adamw_prepare"] * lists_sent + ["adamw_step"]
    assert all((p.values < 1).all() for p in lists[0])


ONES, SHARED = np.ones(64, BFLOAT16), np.ones(127, BFLOAT16)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"grads": [ONES]}, ValueError, "grads must have an entry for each of 2 params"),
        ({"grads": [ONES, ONES[:5]]}, ValueError, r"grads\[1\] must have shape \(64,\) to fit params\[1\]"),
        ({"exp_avgs": [ONES.copy(), None]}, ValueError, r"exp_avgs\[1\] is None"),
        ({"exp_avgs": [ONES.copy(), np.ones(64)]}, TypeError, r"exp_avgs\[1\] must be of"),
        ({"exp_avgs": [ONES.copy(), ONES.astype("f2")]}, TypeError, r"exp_avgs\[1\] is of float16.*bfloat16"),
        ({"exp_avgs": [ONES.copy(), moments(ONES, ONES, "mxfp8")[1]]}, TypeError, r"exp_avgs\[1\] .*RootBlocks"),
        ({"exp_avgs": [ONES.copy(), np.ones(64, "u1")]}, TypeError, r"exp_avgs\[1\] must be Blocks"),
        ({"exp_avgs": [ONES.copy(), moments(ONES, ONES, "mxfp8")[0]]}, TypeError, "must both be"),
        ({"exp_avgs": [ONES.copy(), reference(quantize_blocks, ONES, "mxfp4")]}, ValueError, "must be mxfp8"),
        ({"exp_avgs": [ONES.copy()] * 2}, ValueError, r"exp_avgs\[0\] and exp_avgs\[1\] share memory"),
        (
            {"grads": [SHARED[:64], SHARED[:64]], "exp_avgs": [ONES.copy(), SHARED[63:]]},
            ValueError,
            r"grads\[0\] and exp_avgs\[1\] share memory",
        ),
        ({"exp_avgs": [ONES.copy(), np.broadcast_to(ONES, 64)]}, ValueError, "read-only"),
        ({"exp_avgs": ONES}, TypeError, "exp_avgs must be a list"),
        ({"step": 0}, ValueError, "step must be a whole number from 1 up"),
        ({"step": np.array([1, 2, 3])}, ValueError, "a value for each of 2 params"),
        ({"lr": -1.0}, ValueError, "lr must be finite and at least 0"),
        ({"grad_scale": np.nan}, ValueError, "grad_scale must be finite"),
        ({"betas": (0.9, 1.0)}, ValueError, r"betas must be in \[0, 1\)"),
        ({"shards": [None, (9, (64,))]}, ValueError, "does not lie within full_shape"),
    ],
)
def test_a_refused_call_changes_nothing(changes, error, message):
    lists = {name: [ONES.copy(), ONES.copy()] for name in ("params", "grads", "exp_avgs", "exp_avg_sqs")}
    with pytest.raises(error, match=message):
        adamw_step(**lists | {"step": 1, "lr": 0.5, "rng": 0} | changes)
    assert_same_bits([*lists["params"], *lists["exp_avg_sqs"]], [ONES] * 4)
