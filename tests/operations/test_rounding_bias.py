"""The part of a fraction below its first 16 bits counts too."""

import numpy as np
import pytest

from gpukern._core.keys import stream_tag
from gpukern.backends.interface import Stream
from gpukern.backends.numpy.philox import words
from gpukern.rounding import dequantize_blocks, quantize, quantize_blocks, stochastic_add, stochastic_round
from tests.support import BFLOAT16, assert_same_bits, assert_share, reference

N = 4096
TAIL = 0.75


def undecided(operation):
    """Fractions that the first 16 random bits leave one short of a carry, and TAIL of the way to it."""
    groups = np.arange(N // 8, dtype=np.uint64)
    noise = words(Stream(0, stream_tag("", operation), 0), groups, 0).view(np.uint16).reshape(-1)
    return (0xFFFF - noise + TAIL) / 2**16


@pytest.mark.parametrize(
    ("source", "target", "low", "gap"),
    [
        ("float64", "bfloat16", 1.5, 2.0**-7),
        ("float64", "float32", -1.5, -(2.0**-23)),
        ("float64", "float32", 0, 2.0**-149),
        ("float64", "int32", -(2**30), -1),
        ("float32", "float16", 0, 2.0**-24),
        ("float32", "float8_e4m3fn", 1.5, 2.0**-3),
        ("float32", "float8_e5m2", 0, -(2.0**-16)),
        ("float32", "int8", 3, 1),
    ],
)
def test_stochastic_round(backend, source, target, low, gap):
    x = (low + gap * undecided("stochastic_round")).astype(source)
    rounded = stochastic_round(x, target, rng=0)
    assert set(rounded.astype(float)) == {low, low + gap}
    assert_share(rounded.astype(float) != low, TAIL)
    assert_same_bits(rounded, reference(stochastic_round, x, target, rng=0))
    assert_same_bits(stochastic_round(x[13:], target, rng=0, offset=13), rounded[13:])


@pytest.mark.parametrize(
    ("dtype", "low", "gap"),
    [
        ("bfloat16", -1.5, -(2.0**-7)),
        ("bfloat16", 0, 2.0**-133),
        ("float16", 1.5, 2.0**-10),
        ("float32", 1.5, 2.0**-23),
        ("float32", 0, -(2.0**-149)),
    ],
)
def test_stochastic_add(backend, dtype, low, gap):
    x, update = np.full(N, low, dtype), gap * undecided("stochastic_add")
    rounded = stochastic_add(x, update, rng=0)
    assert_share(rounded.astype(float) != low, TAIL)
    assert_same_bits(rounded, reference(stochastic_add, x, update, rng=0))


@pytest.mark.parametrize(
    ("alpha", "beta"), [(1, 1), (-1e-3, 1), (0.7, 0.999), (1 / 3, -1e-4), (3e-37, 0), (1e-39, 1e-9)]
)
@pytest.mark.parametrize("cancelling", [0, 7, 20])
def test_stochastic_add_next_to_every_carry(backend, alpha, beta, cancelling):
    """Kernels sum bfloat16 in float32 where that is safe. These sums lie around where it is not, one in each run."""
    random, near = np.random.default_rng(0), np.arange(N) % 128 == 5
    for trial in range(20):
        x = np.ldexp(random.normal(size=N), random.choice([-128, -120, -20, 0], N // 128).repeat(128)).astype(BFLOAT16)
        kept = beta * x.astype(float)
        code = ((kept if beta else alpha * x.astype(float)) * 2.0**-cancelling).astype(BFLOAT16).view(np.uint16)
        low, high = (own.view(BFLOAT16).astype(float) for own in (code, code + 1))
        sums = low + (high - low) * (undecided("stochastic_add") + (trial - 10) / 2**18)
        update = np.where(near, (sums - kept) / alpha, x.astype(float) * (trial % 2)).astype(np.float32)
        options = {"beta": beta, "rng": 0}
        assert_same_bits(
            stochastic_add(x, update, alpha, **options), reference(stochastic_add, x, update, alpha, **options)
        )


@pytest.mark.parametrize(("dtype", "gap"), [("int4", 1), ("float8_e4m3fn", 2.0**-9)])
def test_quantize(backend, dtype, gap):
    x = (-4 * gap * undecided("quantize")).astype(np.float32)
    codes = quantize(x, 4.0, dtype, stochastic=True, rng=0)
    assert_share(codes.astype(float) != 0, TAIL)
    assert_same_bits(codes, reference(quantize, x, 4.0, dtype, stochastic=True, rng=0))


@pytest.mark.parametrize(("format", "top", "gap"), [("mxfp8", 448, 2.0**-9), ("mxfp4", 6, 0.5), ("nvfp4", 6, 0.5)])
def test_quantize_blocks(backend, format, top, gap):
    def round_trip(x):
        global_scale = 1.0 if format == "nvfp4" else None
        return dequantize_blocks(quantize_blocks(x, format, global_scale=global_scale, stochastic=True, rng=0))

    x = (gap * undecided("quantize_blocks")).astype(np.float32)
    x[::16] = top
    assert_share(round_trip(x)[x != top] != 0, TAIL)
    assert_same_bits(round_trip(x), reference(round_trip, x))


@pytest.mark.parametrize(
    ("update", "beta", "chance"),
    [(1e-7, 1.0, 1e-7 * 2**7), (-1e-12, 1.0, 1e-12 * 2**7), (0.0, 1 - 1e-7, 1.5e-7 * 2**7)],
)
def test_tiny_updates_and_decay_move_their_share_of_weights(backend, update, beta, chance):
    x = np.full(2**24, 1.5, BFLOAT16)
    assert_share(stochastic_add(x, update, beta=beta, rng=0).view(np.uint16) != x.view(np.uint16), chance)
