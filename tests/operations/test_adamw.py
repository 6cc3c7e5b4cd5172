import numpy as np
import pytest

import gpukern as gk
from gpukern.rounding import Blocks, adamw_step, dequantize_blocks, quantize_blocks
from tests.support import BFLOAT16, SIGMAS, any_bits, assert_same_bits, assert_share, host, reference

KINDS = {
    "bfloat16": ("bfloat16", "bfloat16"),
    "mxfp8": ("bfloat16", "mxfp8"),
    "float32": ("float32", "float32"),
    "float16": ("float16", "float16"),
}
each_kind = pytest.mark.parametrize(("dtype", "state_dtype"), KINDS.values(), ids=list(KINDS))


def normals(shape, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def moment(values, state_dtype, put=np.array):
    if state_dtype != "mxfp8":
        return put(values.astype(state_dtype))
    blocks = reference(quantize_blocks, values, "mxfp8", scale_rounding="rceil")
    return Blocks(put(blocks.codes.view(np.uint8)), put(blocks.scales.view(np.uint8)), None, "mxfp8", values.shape)


def values_of(array):
    return host(dequantize_blocks(array) if isinstance(array, Blocks) else array).astype(np.float64)


def trained(params, grads, state_dtype, put=np.array, steps=2, **options):
    """The values of each p, then each m and each v, after some steps from zero moments."""
    m, v = ([moment(np.zeros(p.shape), state_dtype, put) for p in params] for _ in "mv")
    params, grads = [put(p) for p in params], [None if g is None else put(g) for g in grads]
    for step in range(1, steps + 1):
        adamw_step(params, grads, m, v, **{"step": step, "lr": 0.01, "rng": 0} | options)
    with np.errstate(invalid="ignore"):
        return [values_of(array) for array in (*params, *m, *v)]


@each_kind
def test_each_result_is_a_neighbour_of_the_formulas_and_right_on_average(backend, dtype, state_dtype):
    n, (b1, b2), lr, step = 32 * 500, (0.8, 0.95), 0.003, 7
    p, g = normals(n, dtype), normals(n, dtype, 1)
    m, v = moment(normals(n, "f4", 2), state_dtype), moment(1 + normals(n, "f4", 3) ** 2, state_dtype)
    p0, m0, v0, scaled = *map(values_of, (p, m, v)), values_of(g) / 2
    m1, v1 = b1 * m0 + (1 - b1) * scaled, b2 * v0 + (1 - b2) * scaled**2
    p1 = p0 - lr * (0.1 * p0 + m1 / (1 - b1**step) / (np.sqrt(v1 / (1 - b2**step)) + 0.25))
    adamw_step([p], [g], [m], [v], step=step, lr=lr, betas=(b1, b2), eps=0.25, weight_decay=0.1, grad_scale=0.5, rng=0)
    precision = {"mxfp8": 2.0**-3, "bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-21}
    errors = []
    for got, exact, kind in (p, p1, dtype), (m, m1, state_dtype), (v, v1, state_dtype):
        errors.append((values_of(got) - exact) / (precision[kind] * np.maximum(np.abs(exact), 0.25)))
        assert np.abs(errors[-1]).max() < 1
        assert abs(errors[-1].mean()) < SIGMAS * errors[-1].std() / np.sqrt(n) + 0.01 * (kind == "float32")
    assert np.abs(np.corrcoef(errors) - np.eye(3)).max() < SIGMAS / np.sqrt(n)


@each_kind
def test_any_bit_pattern_and_awkward_sizes(put, dtype, state_dtype):
    shapes = [(1,), (7,), (0, 3), (3, 33), (8193,), *[(5,)] * 40]
    params = [normals(20_000, dtype), *(normals(shape, dtype) for shape in shapes)]
    grads = [any_bits(dtype)[:20_000], *(normals(shape, dtype, 1) for shape in shapes)]
    assert_same_bits(trained(params, grads, state_dtype, put), reference(trained, params, grads, state_dtype))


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
    m, v = moment(np.zeros(4096), state_dtype), moment(np.ones(4096), state_dtype)
    for step in range(1, 201):
        adamw_step([p], [g], [m], [v], step=step, lr=0.1, rng=0)
    assert abs(values_of(v).mean() - 0.999**200) < SIGMAS * values_of(v).std() / 64


@pytest.mark.parametrize(("dtype", "state_dtype"), [KINDS["mxfp8"], KINDS["float16"]])
def test_no_step_blows_up_where_v_underflows(backend, dtype, state_dtype):
    g = np.tile([1, 3e-4, 1e-4, 1e-3], 256).astype(dtype)
    p, m, v = np.zeros_like(g), moment(np.zeros(1024), state_dtype), moment(np.zeros(1024), state_dtype)
    adamw_step([p], [g], [m], [v], step=1, lr=1, rng=0)
    assert ((values_of(v) == 0) & (values_of(m) != 0)).sum() > 300
    before = values_of(p)
    adamw_step([p], [np.zeros_like(g)], [m], [v], step=2, lr=1, rng=0)
    assert np.abs(values_of(p) - before).max() < 1.5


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
        ({"exp_avgs": [ONES.copy(), np.ones(64)]}, TypeError, r"exp_avgs\[1\] must be of float16"),
        ({"exp_avgs": [ONES.copy(), np.ones(64, "u1")]}, TypeError, r"exp_avgs\[1\] must be Blocks"),
        ({"exp_avgs": [ONES.copy(), moment(ONES, "mxfp8")]}, TypeError, "must both be Blocks"),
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
