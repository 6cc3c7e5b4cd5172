import ml_dtypes
import numpy as np
import pytest

from tests.support import FLOATS, assert_same_bits, run_plan

# Long, short and ragged rows; few and many of them; more channels than a tile holds; and no values.
SHAPES = [(1, 1, 1), (1, 1, 70_001), (5, 1, 3), (3, 5, 20_001), (40, 2, 777), (1, 700, 27), (2, 300, 3), (7, 3, 1)]
SHAPES += [(30_001, 3, 1), (67, 4099, 1), (64, 4096, 1), (33, 70, 49), (17, 9, 500), (0, 3, 2), (2, 3, 0), (2, 0, 3)]


def found(backend, put, x, skip=0):
    """`skip` moves the array off its alignment."""
    out = backend.memory.empty((x.shape[1], 2), np.dtype(np.float64))
    flat = put(np.concatenate([np.zeros(skip, x.dtype), x.reshape(-1)]))
    run_plan(backend, lambda computer, *own: computer.extremes(*own), out, flat[skip:].reshape(x.shape))
    return backend.memory.download(out)


def expected(x):
    with np.errstate(invalid="ignore"):
        x = x.astype(np.float64)
    finite = np.isfinite(x)
    return np.stack([x.min((0, 2), where=finite, initial=np.inf), x.max((0, 2), where=finite, initial=-np.inf)], 1) + 0


@pytest.mark.parametrize("skip", [0, 1])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shapes(backend, put, shape, skip):
    rng = np.random.default_rng(0)
    # Most channels lie on one side of zero, so that a position past the end would show.
    x = (rng.standard_normal(shape) + 20 * rng.standard_normal((shape[1], 1))).astype(np.float32)
    x.reshape(-1)[-1:] = 1000
    x.reshape(-1)[:1] = -1000
    assert_same_bits(found(backend, put, x, skip), expected(x))


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint64"])
def test_any_bits(backend, put, dtype):
    dtype = np.dtype(dtype)
    for shape in (1, 40, 600), (19, 41, 1), (0, 2, 1):
        x = np.frombuffer(np.random.default_rng(1).bytes(np.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        assert_same_bits(found(backend, put, x), expected(x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(1, 600), (20, 2)], ids=str)
def test_the_ends_of_a_format(backend, put, dtype, shape):
    tiny, large = float(ml_dtypes.finfo(dtype).smallest_subnormal), float(ml_dtypes.finfo(dtype).max)
    pairs = [[np.nan, np.inf], [-np.inf, -np.nan], [-0.0, -0.0], [tiny, -tiny], [large, np.inf], [-np.inf, -large]]
    x = np.tile(np.array(pairs, dtype), (shape[0], 1, shape[1] // 2))
    answers = [[np.inf, -np.inf], [np.inf, -np.inf], [0, 0], [-tiny, tiny], [large, large], [-large, -large]]
    assert_same_bits(found(backend, put, x), np.array(answers))
