"""gk.ElementwiseKernel. On a CPU it always runs as `native` does, so the backend matters only with a GPU."""

import pickle

import mpmath
import numpy as np
import pytest
from scipy import stats

import gpukern as gk
from examples import monte_carlo
from gpukern import backends
from gpukern._custom import _text
from gpukern._selftest import digest
from gpukern.backends import native
from tests.calls import positive
from tests.support import BFLOAT16, SIGMAS, any_bits, assert_frequencies, assert_law, assert_same_bits, assert_share

pytestmark = pytest.mark.skipif(bool(native.why_unusable()), reason="it needs a C++ compiler")

WALK = gk.ElementwiseKernel(
    "float32 start, int64 steps", "float32 end", "end = start; for (i64 t = 0; t < steps; ++t) end += rng.normal();"
)
DRAWS = gk.ElementwiseKernel(
    "T shape, float64 mean",
    "uint32 word, T uniform, T normal, T later, T exponential, T gamma, int64 count",
    """word = rng.bits(), uniform = rng.uniform<T>(), exponential = rng.exponential<T>();
    for (int turn = 0; turn < 6; ++turn) normal = later, later = rng.normal<T>();
    gamma = rng.gamma<T>(shape), count = rng.poisson(mean);""",
)
FUNCTIONS = gk.ElementwiseKernel(
    "T x, T y",
    "T log_x, T exp_x, T sin_x, T cos_x, T sqrt_x, T power, T plain",
    """log_x = log(x), exp_x = exp(x), sin_x = sin(x), cos_x = cos(x), sqrt_x = sqrt(x), power = pow(x, y);
    plain = max(floor(x * y), min(x / y, ceil(y))) - abs(x * 0.3f + y);""",
)
ROUNDED = gk.ElementwiseKernel(
    "float32 x",
    "bfloat16 b, float16 h, float8_e4m3fn e, int8 n, float8_e5m2 nearest",
    """b = stochastic_round<bf16>(x, rng), h = stochastic_round<f16>(x, rng), e = stochastic_round<e4m3>(x, rng);
    n = stochastic_round<i8>(x, rng), nearest = x;""",
)
LOOKED_UP = gk.ElementwiseKernel("int64 k, raw float32 table", "float32 y", "y += table[k] * table.size();")


def pinned_calls(put):
    for dtype in ("float32", "float64"):
        x = any_bits(dtype)[:3000]
        yield FUNCTIONS(put(x), put(x[::-1]))
        yield FUNCTIONS(put(positive(500, dtype=dtype) * 9), put(positive(500, dtype=dtype) - 3))
        yield DRAWS(put(positive(500, dtype=dtype)), put(positive(500, dtype="f8") * 5), rng=1, offset=2**40)
    yield ROUNDED(put(np.append(any_bits("float32")[:1000], positive(1000) - 3)), rng=1)
    yield WALK(put(positive(7, 1)), put(np.arange(9)), rng=gk.Key(2, 3), offset=(1, 2), full_shape=(9, 20))


@pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_bits_are_pinned_subnormals_and_nan_included(where):
    put = np.array if where == "cpu" else pytest.importorskip("cupy").asarray
    assert digest(list(pinned_calls(put))) == "5a514b560b4e0915"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shape", "mean"), [(0.3, 2.5), (40.0, 300.0)])
def test_each_draw_has_its_law(dtype, shape, mean):
    word, uniform, normal, later, exponential, gamma, count = DRAWS(np.full(50_000, shape, dtype), mean, rng=3)
    assert_frequencies(word % 64, np.ones(64))
    assert_frequencies(count, stats.poisson(mean).pmf(np.arange(1000)))
    for draws, law in ((uniform, stats.uniform), (normal, stats.norm), (exponential, stats.expon)):
        assert_law(draws, law.cdf)
    assert_law(gamma, stats.gamma(shape).cdf)
    correlations = np.corrcoef([word, uniform, normal, later, exponential, gamma, count]) - np.eye(7)
    assert np.abs(correlations).max() < SIGMAS / np.sqrt(50_000)


def test_a_bad_parameter_of_a_draw_gives_nan_or_minus_one():
    *_, gamma, count = DRAWS(np.float32([-1, np.nan, 0]), np.array([-1, np.inf, 0]), rng=0)
    np.testing.assert_array_equal([gamma, count], [[np.nan, np.nan, 0], [-1, -1, 0]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_functions_are_within_three_last_places(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    anywhere = np.exp(random.uniform(np.log(limits.smallest_subnormal), np.log(limits.max), 300))
    near_zeros = np.pi / 2 * random.integers(1, 10**6, 100)
    worst_reduction = [6381956970095103 * 2.0**797 if dtype == "float64" else 16367173 * 2.0**72]
    x = np.concatenate([anywhere, random.uniform(-100, 100, 300), 1 + random.normal(0, 1e-3, 100), near_zeros])
    x = np.append(x, worst_reduction).astype(dtype)
    y = (random.uniform(-1, 1, x.size) * np.log(limits.max) / np.abs(np.log(np.abs(x)))).astype(dtype)
    exact = [mpmath.log, lambda x: mpmath.exp(min(x, 1000)), mpmath.sin, mpmath.cos, mpmath.sqrt]
    with mpmath.workprec(200), np.errstate(all="ignore"):
        pairs = [(mpmath.mpf(float(a)), mpmath.mpf(float(b))) for a, b in zip(x, y, strict=True)]
        columns = [[f(a) for a, _ in pairs] for f in exact] + [[a**b for a, b in pairs]]
        for got, column in zip(FUNCTIONS(x, y), columns, strict=False):
            expected = np.array([np.nan if mpmath.im(own) else float(mpmath.re(own)) for own in column]).astype(dtype)
            np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
            np.testing.assert_array_max_ulp(got[~np.isnan(got)], expected[~np.isnan(got)], 3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_arguments_give_what_numpy_gives(dtype):
    special = np.array([0, -0.0, 1, -1, 0.25, -0.25, 4, -4, 3, -3, np.inf, -np.inf, np.nan], dtype)
    x, y = special[:, None], special
    with np.errstate(all="ignore"):
        plain = np.maximum(np.floor(x * y), np.minimum(x / y, np.ceil(y))) - np.abs(x * np.float32(0.3) + y)
        expected = [np.log(x), np.exp(x), np.sin(x), np.cos(x), np.sqrt(x), x**y, plain]
    for got, wanted in zip(FUNCTIONS(x, y), np.broadcast_arrays(*expected), strict=True):
        np.testing.assert_allclose(got, wanted, 4 * np.finfo(dtype).eps)
        np.testing.assert_array_equal(np.signbit(got)[got == 0], np.signbit(wanted)[got == 0])


def test_stochastic_rounding_gives_a_neighbour_without_bias():
    x = np.float32(-1.3)
    *rounded, nearest = ROUNDED(x, size=40_000, rng=5)
    assert set(nearest.tolist()) == {-1.25}
    for got, step in zip(rounded, (2**-7, 2**-10, 2**-3, 1), strict=True):
        low = np.floor(x / step) * step
        assert set(got.tolist()) == {low, low + step}
        assert_share(got.astype(float) > low, float(x - low) / step)


def test_shards_give_the_bits_of_the_whole_and_i_is_the_place_there():
    whole = WALK(positive(6, 10), 5, rng=7)
    assert_same_bits(WALK(positive(6, 10)[2:], 5, rng=7, offset=2), whole[2:])
    assert_same_bits(WALK(positive(6, 10)[1:4, 3:8], 5, rng=7, offset=(1, 3), full_shape=(6, 10)), whole[1:4, 3:8])
    place = gk.ElementwiseKernel("", "int64 at", "at = i")
    assert place(size=(2, 2), offset=(1, 3), full_shape=(6, 10)).tolist() == [[13, 14], [23, 24]]


def test_two_draws_in_one_expression_are_those_of_two_statements_in_their_written_order():
    """g++ and NVRTC evaluate arguments in opposite orders."""
    kernel = gk.ElementwiseKernel(
        "", "float32 a, float32 b, float32 c", "c = pow(a = rng.uniform(), b = a + 1) - rng.uniform() * rng.uniform()"
    )
    a, b, _ = kernel(size=100, rng=1)
    assert_same_bits(b, a + 1)
    # The sites are numbered as they are written, and the compiler has no say.
    assert "site0.user_uniform(), user_b = user_a + 1) - site1" in _text.parsed("", "T c", kernel.operation).body


def test_comments_change_no_draw_and_another_kernel_draws_apart():
    commented = gk.ElementwiseKernel(
        "float32  start,int64 steps",
        "float32 end",
        "end = start; // rng \n for (i64 t=0; t<steps; ++t) /* [a] # */ end += rng.normal();",
        "walk",
    )
    assert_same_bits(commented(0.0, 3, size=9, rng=1), WALK(0.0, 3, size=9, rng=1))
    other = gk.ElementwiseKernel("", "float32 end", "end = rng.normal();")
    assert not set(other(size=99, rng=1)) & set(WALK(0.0, 1, size=99, rng=1))


def test_outputs_start_as_out_and_a_bad_index_leaves_it_alone():
    table, out = np.float32([1, 2, 4]), np.full(6, 0.5, np.float32)
    assert LOOKED_UP([2, 0], table).tolist() == [12, 3]
    assert LOOKED_UP(np.arange(3), table, out[::2]).tolist() == [3.5, 6.5, 12.5]
    for index in (3, -1):
        with pytest.raises(IndexError, match="read table at an index that is out of range"):
            LOOKED_UP(np.array([0, 1, index]), table, out=out[1::2])
    assert out.tolist() == [3.5, 0.5, 6.5, 0.5, 12.5, 0.5]
    assert LOOKED_UP(np.array([3, 0]), table, check=False).tolist() == [0, 3]


@pytest.fixture(params=["numpy", "simulated", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    if request.param == "simulated":
        with gk.testing.simulated_device() as module:
            yield module
    else:
        yield pytest.importorskip(request.param)


def test_a_raw_input_is_never_read_while_it_is_written(xp):
    reverse, x = gk.ElementwiseKernel("raw T x", "T y", "y = x[x.size() - 1 - i]"), xp.arange(6.0)
    with pytest.raises(ValueError, match=r"out overlaps an input, x$"):
        reverse(x, out=x, check=False)
    assert reverse(x, out=x).tolist() == [5, 4, 3, 2, 1, 0]


def test_an_array_with_no_axes_counts_as_a_number(xp):
    kernel = gk.ElementwiseKernel("T x, T shift, int8 n", "T y", "y = x + shift + n")
    x, counts = xp.array([1, 2], "f4"), xp.array([3, 300])
    for shift in (xp.array([0.5], "f8")[0], xp.array([0.5], "f2")[0], np.array(0.5)):
        assert_same_bits(kernel(x, shift, counts[0]), np.float32([4.5, 5.5]))
    assert_same_bits(kernel(x[0], 0.1, 0), np.array(1.1))
    with pytest.raises(ValueError, match=r"n must be in \[-128, 127\], got 300"):
        kernel(x, 0, counts[1])


def test_several_outs_are_written_at_once_and_each_must_lie_apart_from_the_inputs(xp):
    kernel, x = gk.ElementwiseKernel("T x", "T low, T high", "low -= x, high += x"), xp.arange(6.0)
    low, high = kernel(x[:2], out=(xp.zeros(2), x[2::2]))
    assert (low.tolist(), high.tolist(), x.tolist()) == ([0, -1], [2, 5], [0, 1, 2, 3, 5, 5])
    with pytest.raises(ValueError, match="out overlaps an input, x,"):
        kernel(x[:2], out=(low, x[1:3]))


@pytest.mark.gpu
def test_a_graph_with_several_outs_writes_no_other_memory():
    cupy, kernel = pytest.importorskip("cupy"), gk.ElementwiseKernel("T x", "T low, T high", "low -= x, high += x")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, outs = cupy.ones(2), (cupy.zeros(2), cupy.zeros(2))
        kernel(x, out=outs)
        stream.begin_capture()
        kernel(x, out=outs)
        graph, later = stream.end_capture(), [cupy.zeros(2) for _ in range(4)]
        graph.launch(stream)
        assert [own.tolist() for own in (*outs, *later)] == [[-2, -2], [2, 2], *[[0, 0]] * 4]


def test_a_float64_rounds_once_to_a_narrow_float(xp):
    ties = np.arange(0x7C00, dtype="u2")[::97].view("f2").astype("f8")
    ties += np.spacing(ties.astype("f2")).astype("f8") / 2
    x = np.concatenate([ties * (1 + 2.0**-40), ties, ties * (2.0**-40 - 1), [1e300, -1e-300, np.inf]])
    with np.errstate(over="ignore"):
        assert_same_bits(gk.ElementwiseKernel("float64 x", "float16 y", "y = x")(xp.asarray(x)), x.astype("f2"))


def test_a_list_saturates_to_float8_as_a_number_does():
    widened = gk.ElementwiseKernel("float8_e4m3fn x", "float32 y", "y = x")
    assert widened([1e3, -1e3]).tolist() == [widened(1e3), widened(-1e3)] == [448, -448]


def test_narrow_floats_bools_several_outs_and_an_early_end():
    kernel = gk.ElementwiseKernel(
        "T x, bool skip",
        "T y, bool large",
        "if (skip) return; T half = x / 2; y += half; if (x < 2) continue; large = true",
    )
    y, large = np.ones(3, BFLOAT16), np.zeros(3, bool)
    assert kernel(np.array([1, 3, 5], BFLOAT16), [False, False, True], out=(y, large)) == (y, large)
    assert (y.tolist(), large.tolist()) == ([1.5, 2.5, 1], [False, True, False])


@pytest.mark.parametrize(
    "operation",
    [
        *(f"y = {name}(x)" for name in ("tanh", "expf", "__expf", "std::exp", "__builtin_expf", "rsqrtf")),
        *(f"y = {name}" for name in ("threadIdx.x", "BLOCK", "count", "at", "logarithm(x)", "rng.next()[0]")),
        "static int calls; y = ++calls",
        "y = x +* 2",
        "y = rng.normal<f16>()",
        "y = stochastic_round<f64>(x, rng)",
    ],
)
@pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_what_could_differ_or_is_ours_does_not_compile_and_the_error_shows_its_line(operation, where):
    kernel = gk.ElementwiseKernel("float32 x", "float32 y", f"// The first line.\n/* two\n */ y == 0;\n  {operation};")
    with pytest.raises(ValueError, match="line 4 of the operation") as refusal:
        kernel((np if where == "cpu" else pytest.importorskip("cupy")).ones(1, "f4"))
    assert str(refusal.value).endswith(f"\n    {operation};")
    assert "user_" not in str(refusal.value)


def test_the_body_may_use_our_own_names_for_its_variables():
    kernel = gk.ElementwiseKernel(
        "int32 count, int32 BLOCK", "int32 stream", "int at = count, f32 = 2; stream = at * f32 + BLOCK"
    )
    assert kernel(3, 4) == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("float x", "T y", ""), "the type of x must be"),
        (("float32", "T y", ""), "a type and a name"),
        (("T x", "", ""), "at least one output"),
        (("T x", "T x", ""), "cannot be called 'x'"),
        (("T T", "T y", ""), "cannot be called 'T'"),
        (("T i", "T y", ""), "cannot be called 'i'"),
        (("T x", "raw T y", ""), "cannot be raw"),
        (("", "T y", "auto f = [&] { return rng.normal(); }; y = f() - f()"), "line 1 .* a lambda"),
        (("", "T y", "\nauto& other = rng;"), "line 2 .* rng can only draw"),
        (("", "T y", "#define A 1"), "# cannot be used"),
        (("", "T y", "y = 1.0L"), "no long double"),
        (("", "T y", "y = (long double)1"), "no long double"),
        (("", "T y", "} y = 1; {"), "closes nothing"),
        (("", "T y", "y = (1"), "never closed"),
        (("", "T y", "", "a name"), "name must be of letters"),
        ((", ".join(f"T x{n}" for n in range(16)), "T y", ""), "at most 4 raw parameters and 16 others"),
    ],
)
def test_a_bad_kernel_is_refused_when_it_is_made(arguments, message):
    with pytest.raises(ValueError, match=message):
        gk.ElementwiseKernel(*arguments)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: WALK(0.0), TypeError, r"takes 2 inputs \(start, steps\), got 1"),
        (lambda: WALK(np.zeros(2), 1), TypeError, "start must be of float32, got float64"),
        (lambda: WALK(0.0, 1.5), TypeError, "steps must be an integer"),
        (lambda: WALK(0.0, [1.5]), TypeError, "steps must be an integer"),
        (lambda: WALK(0.0, 2**63), ValueError, "steps must be in"),
        (lambda: WALK(np.ma.ones(2, "f4"), 1), TypeError, "start is a masked array"),
        (lambda: gk.ElementwiseKernel("T x", "T y", "y = pow(x)")(1.0), ValueError, "each take two numbers"),
        (lambda: WALK(None, 1), TypeError, "start must be an array, a list or a number"),
        (lambda: WALK([0, 0], [1, 2, 3]), ValueError, r"start of shape \(2,\) and steps of shape \(3,\)"),
        (lambda: WALK(0.0, 1, size=3, out=np.zeros(2, "f4")), ValueError, "must have one shape"),
        (lambda: WALK(0.0, 1, out=[]), TypeError, "an array for each of the 1 outputs"),
        (lambda: FUNCTIONS(np.ones(1), np.ones(1, "f4")), TypeError, "y must be of float64, got float32"),
        (lambda: gk.ElementwiseKernel("", "T y", "")(), TypeError, "no argument says what type T is"),
    ],
)
def test_a_bad_call_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_with_no_compiler_it_says_so(monkeypatch):
    monkeypatch.setattr(native, "why_unusable", lambda: "there is no working C++ compiler")
    monkeypatch.setitem(backends.BY_NAME, "native", backends._native.__wrapped__)
    with gk.use_backend("numpy"), pytest.raises(RuntimeError, match=r"no working C\+\+ compiler"):
        WALK(0.0, 1)


def test_it_pickles_and_takes_dask_arrays_and_those_of_the_simulated_device():
    da, x = pytest.importorskip("dask.array"), positive(6, 10)
    expected = WALK(x, 5, rng=7)
    assert_same_bits(pickle.loads(pickle.dumps(WALK))(da.from_array(x, (4, 3)), 5, rng=7).compute(), expected)
    with gk.testing.simulated_device() as xp:
        assert_same_bits(WALK(xp.asarray(x), 5, rng=7).get(), expected)
        assert type(WALK(0.0, 5, size=2)) is xp.ndarray


@pytest.mark.frameworks
def test_tensors_and_jax_arrays_eagerly_compiled_and_mapped():
    import jax
    import torch

    def walk(start):
        return WALK(start, 5, rng=gk.Key(7))

    x = positive(6, 10)
    for run in (
        walk,
        torch.compile(walk, backend="aot_eager", fullgraph=True),
        torch.vmap(walk, randomness="different"),
    ):
        assert_same_bits(run(torch.tensor(x)).numpy(), walk(x))
    traced_steps = jax.jit(lambda start, steps: WALK(start, steps, rng=gk.Key(7)))
    for run in (walk, jax.jit(walk), jax.vmap(walk), lambda start: traced_steps(start, 5)):
        assert_same_bits(run(jax.device_put(x, jax.devices("cpu")[0])), walk(x))


@pytest.mark.frameworks
def test_under_vmap_i_is_the_place_in_the_item_and_the_noise_is_that_of_the_whole():
    import jax
    import torch

    kernel = gk.ElementwiseKernel("T x, raw T table", "T y, T noise", "y = x + table[i], noise = rng.normal()")
    x = positive(3, 2, 2)
    noise = kernel(x, x, rng=1)[1]
    for vmap, put in ((torch.vmap, torch.tensor), (jax.vmap, lambda x: jax.device_put(x, jax.devices("cpu")[0]))):
        for axis, table in ((0, x), (None, x[0])):
            results = vmap(lambda x, table: kernel(x, table, rng=1), (0, axis))(put(x), put(table))
            assert_same_bits(list(map(gk.to_numpy, results)), [x + table, noise])
    corner = torch.vmap(lambda x: kernel(x, torch.arange(12.0), rng=1, offset=(1, 2), full_shape=(3, 4))[0])
    assert corner(torch.zeros(2, 1, 2)).tolist() == [[[6, 7]]] * 2


def test_the_monte_carlo_example_meets_its_closed_form():
    # One step is a European call, whose Black-Scholes price is well known.
    assert monte_carlo.closed_form(1) == pytest.approx(10.4506, abs=1e-4)
    for simulate in (monte_carlo.fused, monte_carlo.with_arrays):
        price, error, *_ = monte_carlo.priced(simulate, 100_000, 12)
        assert abs(price - monte_carlo.closed_form(12)) < SIGMAS * error < 0.15
