"""A prepared call gives what a fresh one would, whichever calls came before it."""

import contextlib
import random
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern._core.dtypes import wide
from gpukern._core.operation import ARRAY, Call, Op, Spec
from gpukern._core.splits import uncut
from gpukern._interop import cache, dispatch, to_host
from gpukern._interop.kinds import Layout
from gpukern._interop.signature import Signature
from gpukern.backends import HOST
from gpukern.backends.interface import Law
from gpukern.random._laws import _is_plainly_valid
from gpukern.random._philox import BITS
from tests.calls import arrays_of, positive
from tests.emulator import RUNTIME, DeviceArray
from tests.support import FLOATS

# The first value of each is the usual one.
KNOBS = {
    "backend": [None, "numpy", "kernels"],
    "library": ["device", "host"],
    "rows": [4, 3],
    "dtype": ["float32", "float16"],
    "layout": ["dense", "strided", "misaligned"],
    "out": [None, "dense", "strided", "read-only"],
    "function": [0, 1],
    "option": [False, True],
    "stochastic": [True, False],
    "step": [5, 2**63 + 1, "array"],
    "number": [0.5, 3.0, -1.0],
    "offset": [0, 2],
    "width": [None, 8, 24],
    "check": [True, False],
    "nan": [False, True],
}
STEPS = 250


class Maker(NamedTuple):
    """Makes the arguments of one call. Each array lies in a larger one, so that a planted fault stays inside it."""

    knobs: dict
    wrap: object

    def __getattr__(self, name):
        return self.knobs[name]

    def array(self, dtype=None, layout="dense", nan=False, shape=None):
        dtype, shape = np.dtype(dtype or self.dtype), shape or (self.rows, 8)
        steps = (16, 2) if layout == "strided" else (8, 1)
        strides = tuple(step * dtype.itemsize for step in steps[: len(shape)])
        array = np.ndarray(shape, dtype, np.zeros(4096, np.uint8), int(layout == "misaligned"), strides)
        array[...] = positive(*shape) + (np.nan if nan else 0)
        array.flags.writeable = layout != "read-only"
        return self.wrap(array, self.library)

    def input(self):
        return self.array(layout=self.layout, nan=self.nan)

    def key(self):
        return gk.Key(1, self.array("int64", shape=(1,))[:1].reshape(()) if self.step == "array" else self.step)

    def shard(self):
        if self.width is None:
            return {"offset": self.offset}
        return {"offset": (self.offset, 0), "full_shape": (8, self.width)}


def rounding(m):
    out = m.out and m.array("int8", m.out)
    options = {"saturate": m.option, "rng": m.key(), "out": out, "check": m.check}
    return gk.rounding.stochastic_round(m.input(), "int8", **options, **m.shard())


def quantizing(m):
    scale = m.array(shape=(1,)) if m.option else m.number
    return gk.rounding.quantize(m.input(), scale, stochastic=m.stochastic, rng=m.key(), check=m.check, **m.shard())


def filling(m):
    """With a deviation of 0, the sign of a mean of 0 shows in the result."""
    initializer = gk.init.Normal(-0.0 if m.option else 0.0, max(m.number - 0.5, 0))
    return initializer("weight", m.array(layout=m.layout), rng=m.key(), **m.shard())


def writing(m):
    """Only the host's arrays can be read-only."""
    host = Maker(m.knobs | {"library": "host"}, m.wrap)
    return gk.random.bits((m.rows, 8), rng=1, out=host.array("uint32", m.out or "dense"))


def stepping(m):
    lists = [[m.array("float32")] for _ in range(4)]
    lists[1] = [m.array(layout=m.layout)]
    gk.rounding.adamw_step(*lists, step=2, lr=m.number, rng=m.key())
    return lists


def pieces(m):
    call = Call(BITS, {}, {"size": (8, 8)}, gk.Key(1), ("bits",))
    return cache.execute(call.cut((8, 8), (m.offset, 0), (m.rows, 8), {}), device=HOST)


def swapping(m):
    """Two operations, whose signatures differ in nothing else."""
    op = (FIRST_ROW, LAST_ROW)[m.function]
    return dispatch.apply(op, {"x": m.input()}, {})


def _row_op(row):
    def run(computer, results, args, stream, origin):
        computer.memory.assign(results[0], args.x[row])

    return Op(f"row {row}", {"x": ARRAY}, lambda args: [Spec(args.x.shape[1:], args.x.dtype)], run, uncut, traced=False)


FIRST_ROW, LAST_ROW = _row_op(0), _row_op(-1)
CALLS = [rounding, quantizing, filling, writing, stepping, pieces, swapping]


def on_the_emulator(array, library):
    return DeviceArray(array, None) if library == "device" else array


def as_tensor(array, library):
    import torch

    if library == "host":
        return array
    steps = [stride // array.itemsize for stride in array.strides]
    start = array.ctypes.data - array.base.ctypes.data
    flat = torch.frombuffer(array.base, dtype=getattr(torch, array.dtype.name), offset=start, count=256)
    return flat.as_strided(array.shape, steps)


def outcome(call, knobs, wrap, kernels):
    """All that a caller could notice, and whether the emulator ran."""
    name = {"kernels": kernels, None: kernels if wrap is as_tensor else None}.get(knobs["backend"], knobs["backend"])
    with mock.patch.object(RUNTIME, "launch", wraps=RUNTIME.launch) as launch:
        try:
            with gk.use_backend(name) if name else contextlib.nullcontext():
                results = arrays_of(call(Maker(knobs, wrap)))
        except Exception as error:
            return type(error), str(error)
    return launch.called, [(type(own), own.shape, own.dtype, to_host("a result", own).tobytes()) for own in results]


def differences(monkeypatch, call, kept, wrap=on_the_emulator, kernels="emulated"):
    """Changes one knob at a time, and yields each change after which the cache `kept` gave another outcome."""
    choose, knobs = random.Random(0), {name: values[0] for name, values in KNOBS.items()}
    for _ in range(STEPS):
        # With few unusual knobs at once, calls that are nearly alike keep coming.
        unusual = [name for name, values in KNOBS.items() if knobs[name] != values[0]]
        if len(unusual) > 2:
            name = choose.choice(unusual)
            knobs[name] = KNOBS[name][0]
        else:
            name = choose.choice(list(KNOBS))
            knobs[name] = choose.choice([value for value in KNOBS[name] if value != knobs[name]])
        outcomes = []
        for prepared in ({}, kept):
            monkeypatch.setattr(cache, "PREPARED", prepared)
            monkeypatch.setattr(dispatch, "PREPARED", prepared)
            outcomes.append(outcome(call, knobs, wrap, kernels))
        if outcomes[0] != outcomes[1]:
            yield name, dict(knobs), *outcomes


@pytest.mark.kernels
@pytest.mark.parametrize("call", CALLS)
def test_the_cache_changes_no_outcome(monkeypatch, call):
    kept = {}
    assert list(differences(monkeypatch, call, kept)) == []
    assert 1 < len(kept) < STEPS / 2


@pytest.mark.native
@pytest.mark.frameworks
@pytest.mark.parametrize("call", [rounding, stepping])
def test_the_cache_changes_no_outcome_with_tensors(monkeypatch, call):
    kept = {}
    assert list(differences(monkeypatch, call, kept, as_tensor, "native")) == []
    assert 1 < len(kept) < STEPS / 2


class Blind(dict):
    """A cache that sees only what `see` leaves of each signature."""

    def __init__(self, see):
        self.see = see

    def get(self, key):
        return super().get(self.see(Signature(*key)))

    def __setitem__(self, key, value):
        super().__setitem__(self.see(Signature(*key)), value)


def without(field):
    return lambda signature: signature._replace(**{field: None})


def without_static(part):
    return lambda own: own._replace(static=tuple(item for i, item in enumerate(own.static) if i % 3 not in part))


def in_arrays(change):
    """`change` takes the fields of each array."""

    def seen(entry):
        if not isinstance(entry, tuple):
            return entry
        return tuple(map(seen, entry[1])) if entry[0] is list else change(entry)

    return lambda own: own._replace(inputs=tuple(map(seen, own.inputs)), outs=tuple(map(seen, own.outs)))


def without_layout(*names):
    return in_arrays(lambda fields: Layout(*fields)._replace(**dict.fromkeys(names)))


FAULTS = {
    "op": (swapping, without("op")),
    "backend": (rounding, without("backend")),
    "inputs": (quantizing, without("inputs")),
    "outs": (rounding, without("outs")),
    "noise": (quantizing, without("noise")),
    "static": (filling, without("static")),
    "check": (rounding, without("check")),
    "piece": (pieces, without("piece")),
    "full_shape": (rounding, without("full_shape")),
    "the type of an option": (filling, without_static([2])),
    # A NumPy array's device follows from its kind. A test on the mock has two devices of one kind.
    "kind": (rounding, without_layout("kind", "device")),
    "shape": (rounding, without_layout("shape")),
    # An array's strides count bytes, so they tell its dtype too.
    "dtype": (rounding, in_arrays(lambda own: (*own[:3], tuple(n // own[3].itemsize for n in own[4]), *own[5:]))),
    "strides": (rounding, without_layout("strides")),
    "is_aligned": (rounding, without_layout("is_aligned")),
    "is_writable": (writing, without_layout("is_writable")),
    "a gradient's dtype": (stepping, without_layout("dtype", "strides")),
    "a gradient's contiguity": (stepping, without_layout("strides")),
}


def test_each_field_has_a_planted_fault():
    assert {*Signature._fields, *Layout._fields} - FAULTS.keys() == {"device"}


@pytest.mark.kernels
@pytest.mark.parametrize("field", FAULTS)
def test_a_cache_that_ignores_a_field_is_caught(monkeypatch, field):
    call, see = FAULTS[field]
    assert next(differences(monkeypatch, call, Blind(see)), None)


def without_in_tensors(part):
    def change(fields):
        if not fields[0].is_foreign:
            return fields
        kind, (device, shape, dtype), strides, flaw = fields
        return tuple(({"shape": shape, "dtype": dtype, "strides": strides} | {part: None}).values()), kind, device, flaw

    return in_arrays(change)


@pytest.mark.native
@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("call", "part"), [(rounding, "shape"), (rounding, "dtype"), (stepping, "dtype"), (stepping, "strides")]
)
def test_a_cache_that_ignores_part_of_a_tensor_is_caught(monkeypatch, call, part):
    assert next(differences(monkeypatch, call, Blind(without_in_tensors(part)), as_tensor, "native"), None)


@pytest.mark.gpu
def test_a_cache_that_ignores_the_device_is_caught(monkeypatch):
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")

    def devices_of_the_results(kept):
        monkeypatch.setattr(cache, "PREPARED", kept)
        monkeypatch.setattr(dispatch, "PREPARED", kept)
        for device in (0, 1):
            with cupy.cuda.Device(device):
                # It is empty, so that no kernel reads another device's memory.
                yield gk.rounding.stochastic_round(cupy.empty(0), "float32", rng=0).data.device_id

    assert list(devices_of_the_results({})) == [0, 1]
    assert list(devices_of_the_results(Blind(without_layout("device")))) == [0, 0]


def test_numbers_that_change_in_a_loop_are_prepared_for_once(backend, put):
    x, law = put(positive(4, 8)), gk.random.Categorical([1, 2])
    cache.forget()
    for i in range(1, 20):
        gk.rounding.quantize(x, 0.1 * i, zero_point=i, stochastic=True, rng=gk.Key(i, i), offset=i)
        gk.random.normal(0.5 * i, 1.0 * i, (2, 3), rng=i, offset=(i, 1), full_shape=(40, 5))
        gk.calibration.histogram(x, 9, (0, i))
        law.sample(3, first_draw=i, rng=0)
        if i == 1:
            first = len(cache.PREPARED)
    assert len(cache.PREPARED) == first


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_WEIGHT", 200)
    for size in range(100):
        gk.random.bits(size, rng=0, out=np.empty(size, np.uint32))
        assert len(cache.PREPARED) < 15


def test_what_depends_on_an_address_or_a_number_is_checked_on_each_call(put):
    x = put(positive(9))
    gk.rounding.stochastic_add(x[:4], 1.0, rng=0, out=x[4:8])
    with pytest.raises(ValueError, match="out overlaps an input"):
        gk.rounding.stochastic_add(x[:4], 1.0, rng=0, out=x[3:7])
    with pytest.raises(ValueError, match="alpha must be finite"):
        gk.rounding.stochastic_add(x[:4], 1.0, np.inf, rng=0, out=x[4:8])


@pytest.mark.parametrize("dtype", FLOATS)
def test_numbers_that_are_plainly_valid_are_valid_for_the_reference(dtype):
    choose, dtype = random.Random(0), np.dtype(dtype)
    powers = [sign * 10.0**n for sign in (1, -1) for n in (-45, -31, -30, -8, -4, -1, 0, 4, 5, 30, 31, 39)]
    pool, plain = [0.0, np.inf, -np.inf, np.nan, *powers, *(1.07 * power for power in powers)], 0
    for name, count in {"Uniform": 2, "Normal": 2, "Gamma": 2, "Beta": 2, "TruncatedNormal": 4}.items():
        for _ in range(3000):
            law = Law(name, tuple(choose.choices(pool, k=count)), dtype, wide(dtype))
            if _is_plainly_valid(*law):
                plain += 1
                assert HOST.find_invalid(law, ()) is None, law
                assert HOST.find_unfit(name, law.parameters, ()) is None, law
    assert plain > 500
