"""The one list of example calls. It feeds the self-test, the sweeps over shards and launch shapes, and every adapter's
tests. A name is the key of a pinned digest, so a released example never changes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from .. import boosting, calibration, init, random, rounding
from .._core.dtypes import BFLOAT16, E4M3
from .._core.keys import Generator, Key
from ..random._log_probs import scores_and_gradient

KEY = Key(0x0123456789ABCDEF, 2**40 + 5, "selftest")
# Beyond 32 bits, and off every alignment.
FAR = 2**33 + 3


class Example:
    """`call(*arrays, **options)`. With `seeded` it takes `rng` and `offset`, and with `keyed` only `rng`.

    `sweep` says that it also takes any one positive array, of which each result can be cut along axis 0: of any shape
    ("elements"), of one axis ("vector") or of rows. `needs` is what keeps it from some libraries: it "writes" its
    arrays, or it keeps "state" or reads values, and so cannot be traced.
    """

    def __init__(
        self,
        name: str,
        call: Callable[..., Any],
        *arrays: np.ndarray,
        seeded: bool = False,
        keyed: bool = False,
        sweep: Literal["elements", "vector", "rows"] | None = None,
        needs: Literal["writes", "state"] | None = None,
    ) -> None:
        self.name, self.call, self.arrays, self.sweep, self.needs = name, call, arrays, sweep, needs
        self.options: dict[str, Any] = {"rng": KEY} if keyed else {}
        if seeded or sweep:
            self.options = {"rng": KEY, "offset": FAR}

    def run(self, put: Callable[[np.ndarray], Any] = np.array, **options: Any) -> Any:
        """`put` makes a fresh array of some library from each NumPy array."""
        return self.call(*map(put, self.arrays), **self.options | options)


def values(*shape: int, dtype: Any = np.float32, octaves: int = 8) -> np.ndarray:
    """Positive inputs made by exact arithmetic, so that they are the same on every machine."""
    mixed = np.arange(1, np.prod(shape, dtype=int) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 29) * np.uint64(0xBF58476D1CE4E5B9)
    exponent = (mixed >> 20 & 0xFFFF).astype(np.int32) % octaves - octaves // 2 - 21
    return np.ldexp((mixed >> 44 | 2**20).astype(np.float64), exponent).astype(dtype).reshape(shape)


def signed(*shape: int, dtype: Any = np.float32, octaves: int = 8) -> np.ndarray:
    result = values(*shape, dtype=dtype, octaves=octaves)
    result.reshape(-1)[::3] *= -1
    return result


def _multinomial(draws: int, replacement: bool) -> Callable[..., Any]:
    return lambda x, **options: random.multinomial(x, min(draws, x.shape[-1]), replacement, **options)


def _tokens_by_row(logits: Any, seeds: Any, min_p: Any) -> Any:
    return random.sample_logits(logits, row_seeds=seeds, row_steps=2**63, min_p=min_p)


def _served(logits: Any, bias: Any, bitmask: Any, counts: Any, prompt: Any, top_p: Any, **options: Any) -> Any:
    options |= {"bias": bias, "bitmask": bitmask, "output_counts": counts, "prompt_mask": prompt, "top_p": top_p}
    options |= {"repetition_penalty": 1.3, "frequency_penalty": 0.2, "presence_penalty": 0.1, "min_p": 0.01}
    sampled = random.sample_with_log_probs(logits, top_n=5, order="vllm", method="gumbel", **options)
    return *sampled, random.log_probs(logits, sampled.top_tokens[:, 1], **options)


def _scored(logits: Any, tokens: Any, temperature: Any) -> Any:
    options = {"temperature": temperature, "vocab_size": 290}
    return random.log_probs(logits, tokens, ignore_index=-1, **options), random.entropy(logits, **options)


def _score_gradients(logits: Any, tokens: Any, cotangents: Any, counts: Any) -> Any:
    options = {"top_p": 0.9, "min_p": 0.01, "output_counts": counts, "repetition_penalty": 1.3}
    options |= {"ignore_index": -1, "check": False}
    return [scores_and_gradient(logits, own, cotangents, **options) for own in (tokens, None)]


def _verified(target: Any, draft: Any, drafted: Any, counts: Any, temperature: Any, **options: Any) -> Any:
    options |= {"output_counts": counts, "presence_penalty": 0.3, "temperature": temperature}
    return [random.verify_draft(target, logits, drafted, **options) for logits in (draft, None)]


def _quantize(dtype: str, x: Any, scale: Any, **options: Any) -> Any:
    codes = rounding.quantize(x, scale, dtype, axis=1, **options)
    return codes, rounding.dequantize(codes, scale, axis=1, format=dtype if dtype.startswith("float") else None)


def _blocks(format: str, x: Any, **options: Any) -> Any:
    blocks = rounding.quantize_blocks(x, format, **options)
    return blocks.codes, blocks.scales, rounding.dequantize_blocks(blocks)


def _nvfp4_shard(x: Any, **options: Any) -> Any:
    return _blocks("nvfp4", x, global_scale=rounding.quantize_blocks(x, "nvfp4").global_scale, **options)


def _swizzled(x: Any, **options: Any) -> Any:
    blocks = rounding.quantize_blocks(x, "nvfp4", block=(16, 16), **options)
    return blocks.codes, blocks.swizzled_scales(), rounding.dequantize_blocks(blocks)


def _add_lists(*arrays: Any, **options: Any) -> Any:
    """Each has its x and its update. The first is a shard, and the second is one that is cut along both axes."""
    shards: dict[str, Any] = {"offset": [FAR, (3, 5), 0], "full_shape": [None, (40, 101), None]}
    return rounding.stochastic_add(arrays[::2], arrays[1::2], -0.01, beta=0.999, **shards, **options)


def _add_in_place(*arrays: Any, **options: Any) -> Any:
    return _add_lists(*arrays, out=list(arrays[::2]), **options)


def _adamw(*arrays: Any, **options: Any) -> Any:
    """Two steps for a shard and for a whole. Each has its weights, its gradient, m and v."""
    params, grads, m, v = (arrays[i::4] for i in range(4))
    for step in (1, 2):
        rounding.adamw_step(params, grads, m, v, step=step, lr=0.01, shards=[(FAR, None), None], **options)
    return *params, *m, *v


def _adamw_mxfp8(*arrays: Any, **options: Any) -> Any:
    """The same with mxfp8 moments, as their codes and scales."""
    params, grads, m_codes, m_scales, v_codes, v_scales = (arrays[i::6] for i in range(6))
    shapes = [param.shape for param in params]
    m = list(map(rounding.Blocks, m_codes, m_scales, [None] * 2, ["mxfp8"] * 2, shapes))
    v = list(map(rounding.RootBlocks, v_codes, v_scales, shapes))
    for step in (1, 2):
        rounding.adamw_step(params, grads, m, v, step=step, lr=0.01, **options)
    return *params, *m_codes, *m_scales, *v_codes, *v_scales


def _calibrate(x: Any) -> Any:
    counts, edges = calibration.histogram(x, 1001, (-16, 16))
    return counts, edges, calibration.entropy_curve(counts, edges, 31), calibration.entropy_threshold(counts, edges, 31)


def _stream(axis: int | None, start: Any, x: Any) -> Any:
    histogram = calibration.Histogram(axis, 256).update(start).merge(calibration.Histogram(axis, 256).update(x))
    methods = ("max", "percentile", "mse", "entropy")
    return histogram.counts, [histogram.threshold(m, bits=4, percentile=99, max_clipped=0.1) for m in methods]


def _with_outlier(size: float) -> np.ndarray:
    result = signed(24, 128, octaves=12)
    result[5, 7] = size
    return result


def _in_fine_bins(x: Any) -> Any:
    search: dict[str, Any] = {"bins": 256, "bits": 4, "percentile": 90, "max_clipped": 0.01}
    return [calibration.calibrate(x, method, **search) for method in ("percentile", "entropy")]


def _below_fine_bins(x: Any) -> Any:
    """The least squared error clips the outlier, once the other values are many enough."""
    histogram = calibration.Histogram(bins=256).update(x[:5])
    for _ in range(30):
        histogram.merge(histogram)
    squared = histogram.update(x[5:6, 7:8] * 2.0**-84).threshold("mse", bits=4)
    return squared, calibration.calibrate(x, percentile=90, bins=256)


def _int8_by_column(x: Any) -> Any:
    return rounding.quantize(x, calibration.scale(calibration.calibrate(x, "max", axis=-1)), axis=-1)


def _discretize(gradients: Any, hessians: Any, **options: Any) -> Any:
    result = boosting.discretize_gradients(gradients, hessians, num_bins=16, **options)
    return result.packed, result.gradient_scale, result.hessian_scale


def _discretize_shard(gradients: Any, hessians: Any, **options: Any) -> Any:
    maxima = [calibration.extremes(abs(column))[1] for column in (gradients, hessians)]
    return _discretize(gradients, hessians, max_abs=maxima, **options)


def _feature_histograms(binned: Any, gradients: Any, hessians: Any, **options: Any) -> Any:
    codes = [boosting.discretize_gradients(gradients, hessians, num_bins=bins, **options) for bins in (4, 127)]
    return [boosting.feature_histograms(binned, discretized, 255) for discretized in codes]


def _chosen_rows(binned: Any, gradients: Any, rows: Any, **options: Any) -> Any:
    codes = boosting.discretize_gradients(gradients, gradients * gradients, **options)
    return boosting.feature_histograms(binned, codes, 255, rows=rows)


def _leaves(gradients: Any, hessians: Any, leaves: Any, rows: Any) -> Any:
    sums = boosting.leaf_sums(gradients, hessians, leaves, 7)
    return sums.merge(sums).outputs(0.5, 1.0), boosting.histogram_bits(rows)


def _column_shard(*arrays: Any, **options: Any) -> Any:
    shard: dict[str, Any] = {"offset": (FAR, 1, 2), "full_shape": (2**34, 9, 11), **options}
    return [init.Xavier()(name, array, **shard) for name, array in zip(("weight", "upsampling"), arrays, strict=True)]


def _initialize(initializer: init.Initializer, *arrays: Any, **options: Any) -> Any:
    named = dict(zip(("weight", "gamma", "upsampling", "weight_quantize"), arrays, strict=True))
    return list(init.initialize(named, initializer, **options).values())


_X, _SIGNED, _MATRIX = values(1001), signed(1001), signed(24, 128, octaves=12)
_SIGNS = (1, 1, -1, 1, -1, -1, -1, 1, 1, -1, 1, 1, 1, -1, 1, -1)
# It has more than the 8,192 values that a block steps at once, and gradients too small for the quick square root.
_LONG = signed(33, 256, dtype=BFLOAT16), signed(33, 256, dtype=BFLOAT16, octaves=90)
_ADDED = (
    *(_SIGNED, _X, signed(24, 70, dtype=BFLOAT16), values(24, 70, dtype=BFLOAT16)),
    *(signed(16_500, dtype=BFLOAT16), values(16_500, dtype=BFLOAT16)),
)
_TRAINED = (
    *(_SIGNED, _X, np.zeros(1001, np.float32), np.zeros(1001, BFLOAT16)),
    *(*_LONG, np.zeros((33, 256), BFLOAT16), np.zeros((33, 256), BFLOAT16)),
)
_TRAINED_MXFP8 = (
    *(signed(24, 88, dtype=BFLOAT16), signed(24, 88, dtype=BFLOAT16, octaves=24)),
    *[np.zeros((24, 96), np.uint8), np.zeros((24, 3), np.uint8)] * 2,
    *(*_LONG, *[np.zeros((33, 256), np.uint8), np.zeros((33, 8), np.uint8)] * 2),
)
_STREAMED, _LEAVES = signed(100, 3, 100), np.arange(1001) % 7
_BINNED = (np.arange(1001 * 8) % 251).astype(np.uint8)
_WEIGHTS: list[np.ndarray] = [*[np.zeros((6, 5, 4, 3), np.float32)] * 3, np.zeros(100, np.int8)]

EXAMPLES = [
    # The generator, and element-wise laws
    Example(
        "philox4x32", lambda counters: random.philox4x32(counters, [1, 2]), np.arange(400, dtype="u4").reshape(100, 4)
    ),
    Example("bits", lambda x, check=True, **options: random.bits(x.shape, **options), _X, sweep="elements"),
    Example("spawn", lambda: [random.bits(4, rng=child) for child in Generator(5).spawn(2)], needs="state"),
    Example("integers", lambda x, **o: random.integers(-(2**62), 2**62 + 2**61, x.shape, **o), _X, sweep="elements"),
    Example(
        "integers from an array", lambda low, **o: random.integers(low, 1000, **o), _LEAVES.astype("i4"), seeded=True
    ),
    *[
        Example(f"uniform {dtype}", partial(random.uniform, -0.3, 0.7, 1001, dtype=dtype), seeded=True)
        for dtype in ("float32", "float64", "bfloat16")
    ],
    Example("uniform", partial(random.uniform, -1.0), _X, sweep="elements"),
    *[
        Example(f"normal {dtype}", partial(random.normal, 0.5, 2.0, 1001, dtype=dtype), seeded=True)
        for dtype in ("float32", "float64", "float16")
    ],
    Example("normal", lambda x, **options: random.normal(x, x, **options), _X, sweep="elements"),
    Example("normal to bfloat16", partial(random.normal, 1.0, dtype="bfloat16"), _X, sweep="elements"),
    Example("normal, broadcast", partial(random.normal, size=(2, 24, 70)), signed(24, 1), values(70), seeded=True),
    *[
        Example(
            f"gamma {dtype} log={log}",
            partial(random.gamma, scale=1.5, log=log),
            values(2001, dtype=dtype, octaves=30),
            seeded=True,
        )
        for dtype in ("float32", "float64")
        for log in (False, True)
    ],
    Example("gamma", random.gamma, _X, sweep="elements"),
    Example("log gamma", lambda x, **options: random.gamma(x, x, log=True, **options), _X, sweep="elements"),
    *[
        Example(f"beta {dtype}", partial(random.beta, b=0.5), values(1001, dtype=dtype, octaves=30), seeded=True)
        for dtype in ("float32", "float64")
    ],
    Example("beta", partial(random.beta, b=0.3), _X, sweep="elements"),
    Example("truncated_normal", partial(random.truncated_normal, size=1001, dtype="bfloat16"), seeded=True),
    Example("truncated_normal of each kind", random.truncated_normal, _SIGNED, _SIGNED + 2, seeded=True),
    Example("truncated normal", partial(random.truncated_normal, -1.0), _X, sweep="elements"),
    Example("normal tail", partial(random.truncated_normal, upper=8.5), _X, sweep="elements"),
    # Rows
    Example("dirichlet short", random.dirichlet, values(50, 7), seeded=True),
    Example("dirichlet long", partial(random.dirichlet, log=True), values(2, 4099, dtype=np.float64), seeded=True),
    Example("dirichlet", random.dirichlet, values(24, 8), sweep="rows"),
    Example("log dirichlet", partial(random.dirichlet, log=True), values(3, 4104), sweep="rows"),
    Example("dirichlet, huge", random.dirichlet, values(50, 7, octaves=100), seeded=True),
    Example("dirichlet with size", partial(random.dirichlet, size=(3, 2)), values(7), seeded=True),
    *[
        Example(
            f"multinomial {rows}x{length} draws={draws} replacement={replacement}",
            _multinomial(draws, replacement),
            values(rows, length),
            seeded=True,
        )
        for rows, length, draws, replacement in (
            (200, 13, 1, False),
            (3, 2500, 2, True),
            (2, 2500, 300, True),
            (50, 13, 5, False),
            (2, 2500, 20, False),
            (1, 2500, 600, False),
        )
    ],
    Example("one draw", _multinomial(1, False), values(4, 1024), sweep="rows"),
    Example("few with replacement", _multinomial(3, True), values(4, 4096), sweep="rows"),
    Example("many with replacement", _multinomial(70, True), values(24, 16), sweep="rows"),
    Example("few without replacement", _multinomial(5, False), values(2, 4096), sweep="rows"),
    Example("many without replacement", _multinomial(600, False), values(2, 1024), sweep="rows"),
    Example("one row", _multinomial(4, False), values(13), seeded=True),
    Example(
        "Categorical",
        lambda x, **options: random.Categorical(x).sample(100, first_draw=FAR, **options),
        values(2, 2500),
        seeded=True,
        needs="state",
    ),
    # Tokens
    Example(
        "sample_logits",
        partial(random.sample_logits, top_k=15, top_p=0.9, temperature=2),
        values(20, 5000),
        seeded=True,
    ),
    Example(
        "sample_logits with row seeds", _tokens_by_row, values(50, 300, dtype=BFLOAT16), np.arange(50), values(50) / 64
    ),
    Example("token", partial(random.sample_logits, top_k=9, top_p=0.8), values(8, 300), sweep="rows"),
    Example("token by top-p", partial(random.sample_logits, top_p=0.8, min_p=0.3), values(4, 4096), sweep="rows"),
    Example("tokens of three axes", random.sample_logits, values(6, 5, 14), seeded=True),
    Example(
        "token with every option",
        _served,
        signed(4, 2300),
        signed(2300),
        (np.arange(1, 4 * 72 + 1) * 0x9E3779B9).astype(np.int32).reshape(4, 72),
        np.arange(4 * 2300).reshape(4, 2300) % 7 // 4,
        np.arange(4 * 2300).reshape(4, 2300) % 11 == 0,
        np.array([0.5, 0.9, 0.99, 1], np.float32),
        seeded=True,
    ),
    Example(
        "verify_draft",
        _verified,
        values(12, 3, 40) / 4,
        values(12, 3, 40)[:, :2] / 3,
        values(12, 3, 40)[:, :2].argmax(2),
        np.arange(12 * 40).reshape(12, 40) % 5 // 4,
        np.arange(12, dtype=np.float32) / 8,
        seeded=True,
    ),
    Example(
        "ragged drafts",
        partial(_verified, vocab_size=37),
        values(12, 3, 40) / 4,
        values(12, 2, 30) / 3,
        np.where(np.arange(12)[:, None] % 3 > np.arange(2), values(12, 2, 30).argmax(2), -1),
        np.arange(12 * 37, dtype=np.int32).reshape(12, 37) % 5 // 4,
        np.arange(1, 13, dtype=np.float32) / 8,
        seeded=True,
    ),
    Example(
        "log_probs and entropy", _scored, signed(4, 3, 300), np.arange(12).reshape(4, 3) * 26 - 1, values(4, 1) + 1
    ),
    Example(
        "gradients of log_probs and entropy",
        _score_gradients,
        signed(8, 2300),
        np.where(np.arange(8) < 6, signed(8, 2300).argmax(1), np.arange(8) - 7),
        signed(8),
        np.arange(8 * 2300).reshape(8, 2300) % 7 // 4,
    ),
    # Counts and gradients
    Example("poisson", random.poisson, _X * 8, sweep="elements"),
    Example("binomial", random.binomial, 3 ** (np.arange(1001) % 18), _X / 8, seeded=True),
    Example("multinomial_counts", partial(random.multinomial_counts, 1000), values(24, 13), sweep="rows"),
    Example("gamma_slopes", random.gamma_slopes, _X * 2, sweep="elements"),
    Example("gamma_slopes float64", random.gamma_slopes, values(1001, dtype=np.float64, octaves=30), seeded=True),
    # Rounding
    *[
        Example(
            f"stochastic_round {target}",
            partial(rounding.stochastic_round, dtype=target),
            signed(1001, dtype=source, octaves=octaves),
            seeded=True,
        )
        for source, target, octaves in (
            (np.float32, "bfloat16", 250),
            (np.float32, "float16", 56),
            (BFLOAT16, E4M3.name, 24),
            (np.float32, "float8_e5m2", 40),
            (np.float64, "float32", 300),
            (np.float32, "int8", 18),
        )
    ],
    *[
        Example(f"round to {target}", partial(rounding.stochastic_round, dtype=target), _X, sweep="elements")
        for target in ("bfloat16", "float16", "int8")
    ],
    Example("no values", partial(rounding.stochastic_round, dtype="bfloat16"), values(0, 70), seeded=True),
    Example("no axes", partial(rounding.stochastic_round, dtype="bfloat16"), values(), seeded=True),
    Example(
        "stochastic_add", partial(rounding.stochastic_add, alpha=-0.01), signed(1001, dtype=BFLOAT16), _X, seeded=True
    ),
    Example("add", lambda x, **options: rounding.stochastic_add(x, x, 1e-3, **options), _X, sweep="elements"),
    Example("add a row", rounding.stochastic_add, values(24, 70, dtype=BFLOAT16), values(70), values(), seeded=True),
    Example(
        "quantize int4",
        partial(_quantize, "int4", zero_point=1, stochastic=True),
        signed(11, 7, 13),
        values(7),
        seeded=True,
    ),
    Example("quantize float8_e4m3fn", partial(_quantize, "float8_e4m3fn"), signed(11, 7, 13), values(7), seeded=True),
    Example(
        "quantize",
        partial(rounding.quantize, scale=0.03, dtype="uint8", zero_point=9, stochastic=True),
        _X,
        sweep="elements",
    ),
    # Block formats
    Example(
        "quantize_blocks mxfp8 length=64 stochastic=False",
        partial(_blocks, "mxfp8"),
        signed(10, 64, dtype=BFLOAT16),
        seeded=True,
    ),
    Example(
        "quantize_blocks mxfp4 length=70 stochastic=True",
        partial(_blocks, "mxfp4", stochastic=True),
        signed(10, 70, dtype=BFLOAT16),
        seeded=True,
    ),
    Example(
        "quantize_blocks nvfp4 length=64 stochastic=True",
        partial(_nvfp4_shard, stochastic=True),
        signed(10, 64, dtype=BFLOAT16),
        seeded=True,
    ),
    Example("mxfp8", partial(_blocks, "mxfp8", stochastic=True), _MATRIX, sweep="rows"),
    Example("nvfp4", partial(_blocks, "nvfp4", stochastic=True), _MATRIX, keyed=True),
    Example("mxfp4 along axis 0", partial(_blocks, "mxfp4", axis=0, scale_rounding="even"), signed(64, 24)),
    Example("nvfp4 tiles, rotated", partial(_swizzled, hadamard=_SIGNS, stochastic=True), signed(32, 96), keyed=True),
    Example("fp8", partial(_blocks, "fp8", stochastic=True), signed(24, 256, dtype=BFLOAT16), seeded=True),
    Example("fp8 tiles", partial(_blocks, "fp8", block=(128, 128)), signed(130, 136, dtype=BFLOAT16)),
    Example("fake mxfp8", partial(rounding.fake_quantize, format="mxfp8", stochastic=True), _MATRIX, seeded=True),
    Example(
        "fake int4",
        lambda x, scale, **options: rounding.fake_quantize(x, "int4", scale, axis=1, stochastic=True, **options),
        signed(24, 70, dtype=BFLOAT16),
        values(70),
        seeded=True,
    ),
    # The optimizer
    Example("add lists", _add_lists, *_ADDED, keyed=True),
    Example("add lists in place", _add_in_place, *_ADDED, keyed=True, needs="writes"),
    Example("adamw_step floats", _adamw, *_TRAINED, keyed=True, needs="writes"),
    Example("adamw_step mxfp8", _adamw_mxfp8, *_TRAINED_MXFP8, keyed=True, needs="writes"),
    # Calibration
    Example("calibration", _calibrate, signed(20_000)),
    Example("Histogram", partial(_stream, None), _STREAMED[:40] / 8, _STREAMED, needs="state"),
    Example("Histogram by channel", partial(_stream, 1), _STREAMED[:40] / 8, _STREAMED, needs="state"),
    *[
        Example(method, partial(calibration.calibrate, method=method, bins=256), _MATRIX)
        for method in ("mse", "entropy")
    ],
    Example("by channel", partial(calibration.calibrate, axis=0, percentile=90, bins=64), _MATRIX),
    Example("an outlier", _in_fine_bins, _with_outlier(2**20)),
    Example("a far outlier", _below_fine_bins, _with_outlier(2.0**100), needs="state"),
    Example("extremes", lambda x: [calibration.extremes(x, axis) for axis in (None, 0, 1)], _MATRIX),
    Example("int8 by column", _int8_by_column, _MATRIX),
    # Boosting
    Example("discretize_gradients", _discretize_shard, _SIGNED, _X, seeded=True),
    Example("discretize", lambda x, **o: _discretize(x, x, max_abs=(8, 8), **o)[0], _X, sweep="vector"),
    Example("discretize the whole", _discretize, signed(1008), values(1008), keyed=True),
    Example("no rows", _discretize, values(0), values(0), keyed=True),
    Example("feature_histograms", _feature_histograms, _BINNED[:5005].reshape(1001, 5), _SIGNED, _X, keyed=True),
    Example(
        "chosen rows", _chosen_rows, _BINNED.reshape(1001, 8), _SIGNED, np.arange(0, 1001, 3, dtype="i4"), keyed=True
    ),
    Example("leaves", _leaves, signed(1001, octaves=100), _X, _LEAVES, np.arange(0, 20_000, 50)),
    Example("leaf_outputs", partial(boosting.leaf_outputs, num_leaves=8, l2=0.5), _SIGNED, _X, _LEAVES),
    # Initializers
    Example(
        "Bilinear", partial(init.Bilinear(), "weight"), np.zeros((16, 9, 4, 4), np.float32), keyed=True, needs="writes"
    ),
    Example("column shard", _column_shard, *[np.zeros((3, 4, 7), np.float32)] * 2, keyed=True, needs="writes"),
    *[
        Example(f"init {type(own).__name__}", partial(_initialize, own), *_WEIGHTS, keyed=True, needs="writes")
        for own in (init.Xavier("uniform"), init.TruncatedNormal(0.02), init.MSRAPrelu())
    ],
]
