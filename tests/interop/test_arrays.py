"""Array intake and `out`."""

import numpy as np
import pytest

import gpukern as gk
from gpukern import backends
from tests.calls import ELEMENTWISE, ROWWISE, positive
from tests.support import assert_same_bits, host

OPERATIONS = {name: (ELEMENTWISE | ROWWISE)[name] for name in ("gamma", "round to bfloat16", "dirichlet", "one draw")}
VIEWS = {
    "strided": np.s_[::2, ::3],
    "reversed": np.s_[::-1, ::-1],
    "columns": np.s_[:, 1:-1],
    "one row": np.s_[3:4, ::2],
}
operations = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


def unaligned(x):
    copy = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@operations
@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        unaligned,
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: np.broadcast_to(x[:, :1], x.shape),
        lambda x: x.view(np.matrix),
        lambda x: x[:0],
    ],
    ids=["Fortran", "unaligned", "swapped", "read-only", "broadcast rows", "broadcast columns", "matrix", "empty"],
)
def test_a_host_array_gives_what_its_plain_copy_gives(backend, operation, layout):
    x = layout(positive(6, 14))
    plain = np.array(x, np.float32, order="C")
    assert_same_bits(operation(x, rng=1), operation(plain, rng=1))
    np.testing.assert_array_equal(x, plain)


@operations
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_of_a_device_array(put, operation, view):
    # Subnormals show a copy that flushes.
    x = positive(6, 14) * np.float32(2.0**-130)
    device = put(x)
    result = operation(device[view], rng=1)
    assert type(result) is type(device)
    assert_same_bits(result, operation(x[view].copy(), rng=1))
    assert_same_bits(device, x)


def test_a_device_array_off_its_element_size(put):
    x = positive(9)
    shifted = put(np.append(np.uint8(0), x.view(np.uint8)))[1:].view(np.float32)
    expected = gk.random.gamma(x, rng=1)
    assert_same_bits(gk.random.gamma(shifted, rng=1), expected)
    gk.random.gamma(put(x), rng=1, out=shifted)
    assert_same_bits(shifted.view(np.uint8), expected.view(np.uint8))


def test_zero_dimensional_arrays(put):
    x = np.array(1.3, np.float32)
    for operation in ELEMENTWISE.values():
        assert_same_bits(operation(put(x), rng=1, offset=2), host(operation(np.full(3, x), rng=1))[2, ...])


@operations
def test_out_of_any_layout(put, operation):
    x = positive(6, 14)
    expected = operation(x, rng=1)
    canvas = np.zeros((12, expected.shape[1] + 1), expected.dtype)
    device = put(canvas)
    view = device[::-2, 1:]
    assert operation(put(x), rng=1, out=view) is view
    canvas[::-2, 1:] = expected
    assert_same_bits(device, canvas)
    for out in (np.zeros_like(expected), np.zeros_like(expected, order="F"), unaligned(np.zeros_like(expected))):
        assert operation(x, rng=1, out=out) is out
        assert_same_bits(np.array(out, order="C"), expected)


def test_a_byte_swapped_out(backend):
    out = np.empty(5, ">f4")
    assert_same_bits(gk.random.normal(rng=1, out=out).astype("f4"), gk.random.normal(size=5, rng=1))


@pytest.mark.parametrize("operation", [gk.random.gamma, gk.random.dirichlet])
@pytest.mark.parametrize("length", [14, 4099])
def test_out_may_be_the_input_but_not_overlap_it(put, operation, length):
    x = positive(20, length)
    device = put(x)
    with pytest.raises(ValueError, match="out overlaps an input"):
        operation(device[1:], rng=1, out=device[:-1])
    assert_same_bits(device, x)
    assert_same_bits(operation(device, rng=1, out=device), operation(x, rng=1))


@pytest.mark.parametrize("name", ["gamma", "dirichlet", "one draw"])
def test_a_refused_call_leaves_out_and_the_generator_unchanged(put, name):
    x = positive(300, 300)
    before = np.ones_like(OPERATIONS[name](x, rng=0))
    out, generator = put(before), gk.Generator(0)
    x[-1, -1] = np.nan
    with pytest.raises(ValueError, match="299"):
        OPERATIONS[name](put(x), rng=generator, out=out)
    assert_same_bits(out, before)
    assert generator.state["step"] == 0


@pytest.mark.native
def test_a_backend_that_shares_the_hosts_memory_works_in_place(monkeypatch):
    monkeypatch.setattr(type(backends.HOST.memory), "assign", None)
    x = np.ones(3, np.float32)
    with gk.use_backend("native"):
        gk.rounding.stochastic_add(x, x, rng=0, out=x)
    assert x.tolist() == [2, 2, 2]
