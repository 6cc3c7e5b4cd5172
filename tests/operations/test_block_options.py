"""Axes, tiles, the rotation, FP8 blocks, swizzled scales and fake_quantize. tests/interop has torchao's answers."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

from gpukern.rounding import dequantize, dequantize_blocks, fake_quantize, quantize, quantize_blocks
from tests.operations.test_blocks import REAL, stored
from tests.support import any_bits, assert_same_bits, host, reference

SIGNS = [1, -1, -1, 1, 1, 1, -1, 1, -1, -1, 1, -1, 1, 1, 1, -1]
SEEDED = {"stochastic": True, "rng": 1}
# The axes are ragged for every block, and the middle one is longer than a CPU's strip.
X = np.resize(REAL, (3, 144, 35))
CASES = {
    "mxfp8": ("mxfp8", SEEDED),
    "nvfp4 tiles, rotated": ("nvfp4", {"block": (16, 16), "hadamard": SIGNS, **SEEDED}),
    "fp8": ("fp8", {}),
    "fp8 tiles": ("fp8", {"block": (128, 128)}),
}
each_case = pytest.mark.parametrize(("format", "options"), CASES.values(), ids=list(CASES))


def round_trip(x, format, dtype="float32", **options):
    return dequantize_blocks(quantize_blocks(x, format, **options), dtype)


@each_case
def test_an_axis_gives_the_blocks_of_the_transposed_copy(backend, format, options):
    blocks, moved = quantize_blocks(X, format, axis=1, **options), X.transpose(0, 2, 1)
    expected = reference(quantize_blocks, moved, format, **options)
    assert_same_bits(stored(blocks), stored(expected))
    assert_same_bits(stored(quantize_blocks(moved, format, **options)), stored(expected))
    assert_same_bits(dequantize_blocks(blocks), reference(dequantize_blocks, expected).transpose(0, 2, 1))


@pytest.mark.parametrize(("format", "dtype"), [("mxfp8", "bfloat16"), ("nvfp4", "float32"), ("fp8", "int8")])
def test_neighbouring_lines_at_any_address(put, format, dtype):
    x = np.resize(50 * REAL, 1 + 2 * 170 * 12).astype(dtype)
    for part in (slice(-1), slice(1, None)):
        blocks = quantize_blocks(put(x)[part].reshape(2, 170, 12), format, axis=1)
        expected = reference(quantize_blocks, x[part].reshape(2, 170, 12), format, axis=1)
        assert_same_bits(stored(blocks), stored(expected))


@each_case
def test_any_bit_pattern(backend, format, options):
    scattered = any_bits("float32")[:19_200]
    x = np.append(scattered, np.sort(scattered.view("u4")).view("f4")).reshape(-1, 160)
    assert_same_bits(round_trip(x, format, **options), reference(round_trip, x, format, **options))


@each_case
def test_shards_along_both_axes(backend, format, options):
    x, options = np.resize(REAL, (272, 200)), options | {"axis": 0}
    if format == "nvfp4":
        options["global_scale"] = reference(quantize_blocks, x, format, **options).global_scale
    whole = reference(round_trip, x, format, **options)
    shard = round_trip(x[128:, 128:], format, offset=(128, 128), full_shape=x.shape, **options)
    assert_same_bits(shard, whole[128:, 128:])


@pytest.mark.parametrize(("format", "side"), [("nvfp4", 16), ("fp8", 128)])
def test_a_matrix_in_tiles_and_its_transpose_dequantize_alike(format, side):
    x = np.resize(REAL, (200, 300))
    blocks = quantize_blocks(x, format, block=(side, side))
    assert blocks.scales.shape == (-(-200 // side), -(-300 // side))
    assert_same_bits(dequantize_blocks(blocks).T, round_trip(x.T, format, block=(side, side)))
    assert (round_trip(x.T, format) != round_trip(x, format).T).any()


@pytest.mark.parametrize("rows", [1, 128])
def test_fp8_against_ml_dtypes(backend, rows):
    x = np.resize(REAL, (256, 256)) * np.geomspace(1e-30, 1e30, 256, dtype="f4")[:, None]
    tiles = x.reshape(-1, rows, 2, 128)
    scales = np.abs(tiles).max((1, 3), keepdims=True) / 448
    codes = (tiles / scales).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    blocks = quantize_blocks(x, "fp8", block=(rows, 128))
    assert_same_bits([blocks.codes, blocks.scales], [codes.reshape(x.shape), scales.reshape(-1, 2)])
    assert_same_bits(dequantize_blocks(blocks), (codes.astype("f4") * scales).reshape(x.shape))


def test_the_division_is_exact_next_to_every_tie(backend):
    codes = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype("f4")
    peaks = np.random.default_rng(0).uniform(1, 2, (3000, 1)).astype("f4")
    ties = (codes[1:] + codes[:-1]) / 2 * (peaks / 448)
    near = (ties.view("i4") + np.arange(3000, dtype="i4")[:, None] % 3 - 1).view("f4")
    x = np.hstack([near, peaks, np.full_like(peaks, -0.0)])
    assert_same_bits(quantize_blocks(x, "fp8").codes, (x / (peaks / 448)).clip(max=448).astype(ml_dtypes.float8_e4m3fn))


def test_the_rotation_is_scipys_hadamard_matrix(backend):
    from scipy.linalg import hadamard

    # Whole numbers, so that the order of the sums cannot matter.
    x = np.random.default_rng(0).integers(-999, 999, (48, 64)).astype("f4")
    rotated = (x.reshape(-1, 16) @ np.diag(SIGNS) @ hadamard(16) / 4).reshape(x.shape).astype("f4")
    options = {"block": (16, 16), **SEEDED}
    fused, expected = (
        quantize_blocks(x, "nvfp4", hadamard=SIGNS, **options),
        reference(quantize_blocks, rotated, "nvfp4", **options),
    )
    assert_same_bits([*stored(fused), fused.global_scale], [*stored(expected), expected.global_scale])


@pytest.mark.parametrize(
    ("shape", "block"), [((2, 70, 100), None), ((2, 70, 100), (16, 16)), ((5,), None), ((0, 16), None)]
)
def test_swizzled_scales(backend, shape, block):
    blocks = reference(quantize_blocks, np.resize(REAL, shape), "nvfp4", block=block)
    scales = blocks.scales.view(np.uint8)
    matrix = (np.repeat(scales, 16, 1)[:, :70] if block else scales).reshape(-1, scales.shape[-1])
    (r, c), tiles_across = np.indices(matrix.shape), -(-matrix.shape[1] // 4)
    expected = np.zeros(-(-len(matrix) // 128) * tiles_across * 512, np.uint8)
    expected[(r // 128 * tiles_across + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = matrix
    assert_same_bits(host(blocks.swizzled_scales()), expected.view(blocks.scales.dtype))


@each_case
def test_fake_blocks_are_the_round_trip(backend, format, options):
    x = X.astype("bfloat16")
    x[0, 0, 0] = np.inf
    expected = reference(round_trip, x, format, "bfloat16", axis=1, **options)
    assert_same_bits(fake_quantize(x, format, axis=1, **options), expected)


@pytest.mark.parametrize(("format", "zero"), [("uint4", 3), ("float8_e5m2", 0)])
def test_fake_dtypes_are_the_round_trip(backend, format, zero):
    x, options = any_bits("float16").reshape(-1, 2), {"axis": 1, "zero_point": zero, "check": False}
    scale = np.float32([0.3, 2])
    codes = reference(quantize, x, scale, format, **options, **SEEDED)
    expected = reference(dequantize, codes, scale, dtype="float16", **options)
    assert_same_bits(fake_quantize(x, format, scale, **options, **SEEDED), expected)


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("mxfp8", {"block": (16, 16)}, r"block must be \(1, 32\) for mxfp8"),
        ("nvfp4", {"scale_rounding": "ceil"}, "only mxfp8 and mxfp4 have a scale_rounding"),
        ("mxfp8", {"scale_rounding": "up"}, "scale_rounding must be one of"),
        ("mxfp8", {"axis": 2}, "axis must be an axis"),
        ("mxfp8", {"hadamard": [1] * 15}, "hadamard must be 16 signs"),
        ("mxfp8", {"hadamard": [0] * 16}, "hadamard must be 16 signs"),
        ("mxfp8", {"hadamard": SIGNS, "axis": 0}, "needs a multiple of 16 values along axis 0"),
        ("fp8", {"block": (128, 128), "offset": 64}, "must be cut between blocks of 128"),
        ("mxfp8", {"axis": 0, "offset": 32, **SEEDED}, "needs full_shape"),
    ],
)
def test_errors(format, options, message):
    for function in (quantize_blocks, fake_quantize):
        with pytest.raises(ValueError, match=message):
            function(REAL[:20], format, **options)


def test_more_errors():
    with pytest.raises(ValueError, match="needs at least two axes"):
        quantize_blocks(REAL[0], "nvfp4", block=(16, 16))
    with pytest.raises(ValueError, match="no swizzled layout"):
        quantize_blocks(REAL, "fp8").swizzled_scales()
    with pytest.raises(ValueError, match=r"scales must have shape \(2, 8\)"):
        dequantize_blocks(dataclasses.replace(quantize_blocks(REAL, "nvfp4"), block=(16, 16)))
    with pytest.raises(ValueError, match="or come with a scale"):
        fake_quantize(REAL, "int8")
    with pytest.raises(TypeError, match="finds its own scales"):
        fake_quantize(REAL, "mxfp8", 1.0)
    with pytest.raises(TypeError, match="options of quantize, which has no 'block'"):
        fake_quantize(REAL, "int8", 1.0, block=(1, 32))
    with pytest.raises(TypeError, match="x must be of float16"):
        fake_quantize(np.arange(32), "mxfp8")
