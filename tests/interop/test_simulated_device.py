"""One table of CuPy's behaviours, which the simulated device and the real CuPy must both show."""

import copy
import pickle
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

import gpukern as gk
from gpukern import _selftest
from gpukern._selftest._example_calls import EXAMPLES
from gpukern.testing import _namespace
from tests.calls import arrays_of, positive
from tests.support import ROOT, assert_same_bits

REFUSED = "refused"


def device(values):
    return "device", values


def host(values):
    return "host", values


# x is float32 [1, 2, 3] and k is int64 [0, 2] on the device, h is x on the host, and f is x rounded to float8.
BEHAVIOURS = {
    # Mixing with the host.
    "x + h": REFUSED,
    "h + x": REFUSED,
    "x + [1, 2, 3]": REFUSED,
    "x == h": REFUSED,
    "x @ h": REFUSED,
    "h.__iadd__(x)": REFUSED,
    "x + np.float32(1)": device([2, 3, 4]),
    "x * 2.5": device([2.5, 5, 7.5]),
    "xp.exp(h)": REFUSED,
    "xp.sqrt(4.0)": device(2),
    "xp.sqrt([4.0])": REFUSED,
    "xp.sum([1, 2])": REFUSED,
    "xp.concatenate([x, h])": REFUSED,
    "xp.concatenate([x, x])": device([1, 2, 3] * 2),
    "xp.stack([x, [1, 2, 3]])": REFUSED,
    "xp.where(x > 1, x, h)": REFUSED,
    "xp.where(x > 1, x, 0)": device([0, 2, 3]),
    "xp.dot(x, h)": REFUSED,
    "xp.maximum(x, h)": REFUSED,
    "xp.searchsorted(x, h)": REFUSED,
    "xp.asarray(h)": device([1, 2, 3]),
    "xp.asarray(x) is x": True,
    "xp.array([[1, 2]])": device([[1, 2]]),
    "xp.array([x[0], x[2]])": device([1, 3]),
    "(xp.asarray(h).fill(0), h)[1]": host([1, 2, 3]),
    "xp.array([x[0], 1.0])": REFUSED,
    "xp.where(x > 1, x, [1, 2, 3])": REFUSED,
    "xp.dot(x, [1, 2, 3])": REFUSED,
    "xp.isin(x, [1, 2])": REFUSED,
    "xp.take(h, k)": REFUSED,
    "xp.zeros_like(h)": device([0, 0, 0]),
    "xp.append(x, h[:1])": device([1, 2, 3, 1]),
    "xp.tile([1, 2], 2)": device([1, 2, 1, 2]),
    "xp.r_[x, x]": device([1, 2, 3] * 2),
    "xp.mgrid[0:2]": device([0, 1]),
    # Conversions.
    "np.asarray(x)": REFUSED,
    "np.array([x.sum(), x.max()])": REFUSED,
    "np.testing.assert_allclose(x, h)": REFUSED,
    "xp.testing.assert_allclose(x, h)": None,
    "h[k]": REFUSED,
    "h.__setitem__(slice(None), x)": REFUSED,
    "x.get()": host([1, 2, 3]),
    "xp.asnumpy(x)": host([1, 2, 3]),
    "xp.asnumpy(h)": host([1, 2, 3]),
    "gk.to_numpy(x)": host([1, 2, 3]),
    "gk.to_numpy(x.astype('c16'))": host([1, 2, 3]),
    "(gk.to_numpy(x).fill(0), x)[1]": device([1, 2, 3]),
    "x.tolist()": [1, 2, 3],
    "xp.get_array_module(x) is xp, xp.get_array_module(h) is np": (True, True),
    "np.sum(x)": device(6),
    "np.square(x)": device([1, 4, 9]),
    "np.insert(x, 0, 1)": REFUSED,
    "pickle.loads(pickle.dumps(x))": device([1, 2, 3]),
    "copy.deepcopy(x)": device([1, 2, 3]),
    "isinstance(x, np.ndarray), isinstance(x, xp.ndarray)": (False, True),
    # Arrays with no axes, where NumPy has scalars.
    "x.max()": device(3),
    "xp.mean(x)": device(2),
    "x.argmax()": device(2),
    "x[0]": device(1),
    "next(iter(x))": device(1),
    "xp.allclose(x, x)": device(True),
    "xp.array_equal(x, x)": device(True),
    "xp.count_nonzero(x)": device(3),
    "xp.linalg.norm(x[2:], 1)": device(3),
    "float(x[1]), int(k[1]), bool(x[0] > 0), x[0].item()": (2, 2, True, 1),
    "f'{x.max():.1f}'": "3.0",
    "round(x.max())": REFUSED,
    "hash(k[0])": REFUSED,
    "range(k[1])": REFUSED,
    "[5, 6, 7][k[1]]": REFUSED,
    "xp.zeros(k[1])": REFUSED,
    "x.reshape(k[1] + 1)": REFUSED,
    "x[: k[1]]": device([1, 2]),
    "x.flat[1]": device(2),
    "bool(x)": REFUSED,
    "len(x[0])": REFUSED,
    "xp.isscalar(x[0]), xp.ndim(x[0]), x[0].shape": (False, 0, ()),
    "(first := x[0], x.fill(9), first)[2]": device(9),
    "(x.max() * 2.0).dtype.name, (k.sum() / 2).dtype.name": ("float32", "float64"),
    # Indexing.
    "x[k]": device([1, 3]),
    "x[np.array([0, 2])]": device([1, 3]),
    "x[[0, 2]]": device([1, 3]),
    "x[k[1]]": device(3),
    "x[3]": REFUSED,
    "x.__setitem__(slice(None), h)": REFUSED,
    "x.__setitem__(slice(None), [4, 5, 6])": REFUSED,
    "(x.__setitem__(k, h[:2]), x)[1]": device([1, 2, 2]),
    "(x.__setitem__(0, 7), x)[1]": device([7, 2, 3]),
    "xp.add(x, x, out=x) is x": True,
    # Dtypes and names that CuPy lacks.
    "xp.array(['a'])": REFUSED,
    "xp.array([None])": REFUSED,
    "xp.zeros(2, 'float8_e4m3fn')": REFUSED,
    "x.astype('float8_e5m2')": REFUSED,
    "xp.zeros((1, 2), 'bfloat16').shape": (1, 2),
    "xp.ma": REFUSED,
    "np.spacing(x)": REFUSED,
    "xp.maximum.accumulate(x)": REFUSED,
    "xp.add.reduce(x)": device(6),
    "x.sum(where=x > 1)": REFUSED,
    "xp.max(x, initial=1)": REFUSED,
    "xp.add(x, x, where=x > 1, out=x)": REFUSED,
    "(xp.copyto(x, 0, where=x > 1), x)[1]": device([1, 0, 0]),
    "xp.sort(x, kind='mergesort')": REFUSED,
    "xp.random.default_rng(0).choice": REFUSED,
    "callable(xp.random.default_rng(0).standard_normal)": True,
    "(setattr(x, 'shape', (3, 1)), x)[1]": device([[1], [2], [3]]),
    # gpukern's own calls.
    "gk.array_module() is xp": True,
    "gk.random.integers(4, 5, 2)": device([4, 4]),
    "gk.random.integers(4, 5)": device(4),
    "gk.random.multinomial([0, 1])": device([1]),
    "gk.rounding.quantize(h, 0.5)": host([2, 4, 6]),
    "gk.rounding.quantize(x, [0.5])": device([2, 4, 6]),
    "gk.rounding.quantize(x, h.max() / 6)": device([2, 4, 6]),
    "gk.rounding.quantize(x, h[:1])": REFUSED,
    "gk.rounding.stochastic_round(x, 'float32', out=h)": REFUSED,
    "gk.calibration.calibrate(x, 'max')": device(3),
    "gk.calibration.Histogram().update(x).threshold('max')": device(3),
    "pickle.loads(pickle.dumps(gk.random.Categorical(k))).sample(2)": device([1, 1]),
    # Float8.
    "f.astype('f4')": device([1, 2, 3]),
    "f[1].astype('f8')": device(2),
    "f.view('u1')": device([56, 64, 68]),
    "f.get().dtype.name, f.dtype.name, f.shape": ("float8_e4m3fn", "float8_e4m3fn", (3,)),
    "gk.to_numpy(f)": host([1, 2, 3]),
    "f.reshape(3, 1).T[0, 1:].tolist(), float(f[2])": ([2, 3], 3),
    "np.concatenate([f, f[:1]]).tolist()": [1, 2, 3, 1],
    "pickle.loads(pickle.dumps(f)).tolist()": [1, 2, 3],
    "gk.rounding.dequantize(f, 2.0)": device([2, 4, 6]),
    "gk.rounding.dequantize(f[::2], 2.0)": device([2, 6]),
    "gk.rounding.dequantize(f.view('u1'), 2.0, format='float8_e4m3fn')": device([2, 4, 6]),
    "gk.rounding.stochastic_round(x + 1, f.dtype, out=f).tolist()": [2, 3, 4],
    "gk.rounding.quantize(x, 0.5, 'float8_e5m2').astype('f4')": device([2, 4, 6]),
    "gk.rounding.quantize_blocks(x, 'mxfp8').scales.astype('f4')": device([2**-7]),
    "gk.rounding.quantize_blocks(x, 'mxfp8').codes[:2].astype('f4')": device([128, 256]),
    "f + f": REFUSED,
    "2 * f": REFUSED,
    "x * f": REFUSED,
    "h * f": REFUSED,
    "f == 1": REFUSED,
    "f.sum()": REFUSED,
    "xp.sum(f)": REFUSED,
    "xp.asarray(f)": REFUSED,
    "np.asarray(f)": REFUSED,
    "np.mean(f)": REFUSED,
    "f.__setitem__(0, 1.0)": REFUSED,
    "x.__setitem__(slice(None), f)": REFUSED,
}


@pytest.fixture(params=["simulated", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    if request.param == "cupy":
        yield pytest.importorskip("cupy")
    else:
        with gk.testing.simulated_device() as module:
            yield module


def outcome(expression, xp):
    x, h = xp.array([1, 2, 3], "f4"), np.array([1, 2, 3], "f4")
    names = {"x": x, "h": h, "k": xp.array([0, 2]), "f": gk.rounding.stochastic_round(x, "float8_e4m3fn")}
    try:
        result = eval(expression, names | {"xp": xp, "np": np, "gk": gk, "pickle": pickle, "copy": copy})
    except (TypeError, ValueError, AttributeError, IndexError, NotImplementedError):
        return REFUSED
    if isinstance(result, xp.ndarray | np.ndarray | np.generic):
        return (device if isinstance(result, xp.ndarray) else host)(result.tolist())
    return result


@pytest.mark.parametrize("expression", BEHAVIOURS)
def test_behaviour(xp, expression):
    assert outcome(expression, xp) == BEHAVIOURS[expression]


def test_it_has_no_name_that_cupy_lacks():
    cupy, simulated = pytest.importorskip("cupy"), _namespace.like_cupy()
    pytest.importorskip("cupy.testing")
    parts = [(getattr(simulated, name), getattr(cupy, name)) for name in ("linalg", "fft", "random", "testing")]
    for own, real in ((simulated, cupy), *parts):
        assert [name for name in vars(own) if name[0] != "_" and not hasattr(real, name)] == []
    assert _namespace.GENERATOR_METHODS.issubset(dir(cupy.random.Generator))


@pytest.mark.frameworks
def test_to_numpy_takes_tensors_that_no_operation_does():
    import torch

    z = torch.tensor([1 + 2j], requires_grad=True).conj()
    assert [gk.to_numpy(own).tolist() for own in (z, z.imag, z.real > 0)] == [[1 - 2j], [-2], [True]]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda own: own.name)
def test_every_example_gives_its_pinned_bits_with_no_compiler(example, monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    with gk.testing.simulated_device() as xp:
        results = example.run(xp.array)
    assert _selftest.digest(results) == _selftest.pinned()[example.name]
    assert any(isinstance(result, xp.ndarray | gk.Float8Array) for result in arrays_of(results))


def test_it_ends_with_its_block_and_reaches_other_threads():
    seen = []
    with gk.use_backend("numpy"):
        with gk.testing.simulated_device() as xp:
            thread = threading.Thread(target=lambda: seen.append(gk.array_module()))
            thread.start()
            thread.join()
            with gk.use_backend("numpy"):
                assert type(gk.random.bits(1)) is np.ndarray
                assert type(gk.random.gamma(xp.ones(1))) is xp.ndarray
        assert (seen, gk.array_module(), gk.backend()) == ([xp], np, "numpy")


@pytest.mark.native
def test_native_can_compute_for_it(monkeypatch):
    monkeypatch.setenv("GPUKERN_BACKEND", "native")
    with gk.testing.simulated_device() as xp:
        result = gk.random.normal(size=3, rng=0)
    assert type(result) is xp.ndarray
    assert_same_bits(result, gk.random.normal(size=3, rng=0))


def test_dask_keeps_float8_chunks_as_float8(xp):
    da, x = pytest.importorskip("dask.array"), positive(6, 4)
    lazy = gk.rounding.stochastic_round(da.from_array(xp.asarray(x), (4, 2), asarray=False), "float8_e5m2", rng=1)
    expected = gk.rounding.stochastic_round(x, "float8_e5m2", rng=1)
    assert_same_bits(lazy.astype("f4").compute(scheduler="sync"), expected.astype("f4"))
    assert_same_bits([lazy.compute(scheduler="sync"), gk.to_numpy(lazy)], [expected] * 2)


def test_the_fixture_catches_what_numpy_lets_through(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    (tmp_path / "conftest.py").write_text('import gpukern\n\npytest_plugins = ["gpukern.testing"]\n')
    (tmp_path / "test_user.py").write_text(
        "import gpukern as gk, numpy as np\n"
        "def test_portable(xp): assert float((gk.random.uniform(size=3) + xp.ones(3)).min()) >= 1\n"
        "def test_mixed(xp): assert float((gk.random.uniform(size=3) + np.ones(3)).min()) >= 1\n"
    )
    command = [sys.executable, "-m", "pytest", "-rA", "-W", "error", "-p", "no:benchmark", "-k", "not cupy", tmp_path]
    output = subprocess.run([*command, "--rootdir", tmp_path], cwd=ROOT, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed, 2 deselected" in output
    assert re.search(r"FAILED \S*test_mixed\[simulated\]", output)
