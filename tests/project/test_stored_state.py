"""Every public object is stored as plain, versioned state, and survives pickle, copying and torch.save."""

import copy
import io
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern import _pickling
from tests import stored
from tests.support import ROOT, assert_same_bits
from tools import save_objects
from tools.save_objects import HOLDERS_OF_ARRAYS, X

FRAMEWORKS = pytest.mark.frameworks
KINDS = ["numpy", pytest.param("torch", marks=FRAMEWORKS), pytest.param("jax", marks=FRAMEWORKS)]
PLAIN = [file.removesuffix(".pickle") for file in stored.files_of("plain") if file.endswith(".pickle")]
WAYS = stored.COPIES | {"copy": copy.copy, "torch.load": stored.through_torch}
EVERY_WAY = [pytest.param(way, marks=[FRAMEWORKS] * (way == "torch.load")) for way in WAYS]


@pytest.fixture(autouse=True)
def reference_backend():
    with gk.use_backend("numpy"):
        yield


def fresh(kind, name):
    if name in PLAIN:
        return stored.load("plain", f"{name}.pickle")
    with save_objects.arrays_of_kind(kind) as put:
        return HOLDERS_OF_ARRAYS[name](put)


def names_in(value):
    """Of the classes and functions that its pickle needs."""
    return {name for code, name, _ in pickletools.genops(pickle.dumps(value, 2)) if code.name == "GLOBAL"}


def private(names):
    return [name for name in names if name.startswith("gpukern") and ("._" in name or " _" in name)]


@pytest.mark.parametrize("way", EVERY_WAY)
@pytest.mark.parametrize("name", PLAIN)
def test_an_object_with_no_array_of_the_users_survives(name, way):
    stored.assert_stored_answers(name, WAYS[way](fresh("plain", name)))


@pytest.mark.parametrize("way", EVERY_WAY)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", HOLDERS_OF_ARRAYS)
def test_an_object_with_arrays_survives_with_their_kind(name, kind, way):
    value = fresh(kind, name)
    # As any tuple, Sampled leaves its arrays to their library, and torch.load trusts only tensors.
    options = {"weights_only": False} if (name, way) == ("Sampled", "torch.load") and kind != "torch" else {}
    again = WAYS[way](value, **options)
    if name.startswith(("Blocks", "Discretized", "LeafSums")):
        forms = [[(type(v), getattr(v, "dtype", v)) for v in vars(own).values()] for own in (value, again)]
        assert forms[0] == forms[1]
    stored.assert_stored_answers(name, again)
    # Asking may have changed the copy, but not this.
    stored.assert_stored_answers(name, value)


@pytest.mark.parametrize("kind", KINDS)
def test_no_pickle_names_a_private_module(kind):
    assert private(["gpukern.rounding._blocks Blocks"])
    for name in (*PLAIN, *HOLDERS_OF_ARRAYS):
        assert private(names_in(fresh(kind, name))) == [], name


@pytest.mark.parametrize("name", [name for name in (*PLAIN, *HOLDERS_OF_ARRAYS) if name != "Sampled"])
def test_a_state_from_a_later_version_is_refused(name):
    value = fresh("numpy", name)
    state = value.__getstate__()
    (version,) = (key for key in state if key.endswith("_version"))
    with pytest.raises(ValueError, match="version 99"):
        object.__new__(type(value)).__setstate__(state | {version: 99})


def test_every_public_class_has_its_public_name():
    families = (gk, gk.boosting, gk.calibration, gk.init, gk.onnx, gk.random, gk.rounding)
    public = {getattr(family, name): family.__name__ for family in families for name in family.__all__}
    classes = {value: module for value, module in public.items() if isinstance(value, type)}
    assert {kind: kind.__module__ for kind in classes} == classes
    # These two pickle as a call of their constructor. One holds C++ and the other a CuPy array.
    assert classes.keys() - _pickling._CLASSES.keys() == {gk.ElementwiseKernel, gk.Float8Array}


@FRAMEWORKS
def test_torch_load_does_not_trust_a_kernels_code():
    kernel = gk.ElementwiseKernel("float32 x", "float32 y", "y = x;")
    with pytest.raises(pickle.UnpicklingError, match="ElementwiseKernel"):
        stored.through_torch(kernel)
    assert stored.through_torch(kernel, weights_only=False).operation == "y = x;"


class Scaled(gk.init.Normal):
    def __init__(self):
        super().__init__(sigma=2.0)
        self.table, self.labels = np.arange(3.0), np.array(["a", "b"])


def test_a_users_initializer_keeps_its_own_attributes():
    again = pickle.loads(pickle.dumps(Scaled()))
    assert (type(again), repr(again)) == (Scaled, repr(Scaled()))


def test_a_shallow_copy_shares_its_arrays():
    blocks = fresh("numpy", "Blocks-mxfp8")
    assert copy.copy(blocks).codes is blocks.codes
    assert not np.shares_memory(copy.deepcopy(blocks).codes, blocks.codes)


def test_loaded_arrays_may_be_empty_and_can_be_written():
    empty, blocks = (pickle.loads(pickle.dumps(gk.rounding.quantize_blocks(x, "mxfp8"))) for x in (X[:0], X))
    assert gk.rounding.dequantize_blocks(empty).shape == (0, 32)
    assert blocks.codes.flags.writeable


def test_blocks_of_dask_arrays_stay_lazy():
    da = pytest.importorskip("dask.array")
    blocks = pickle.loads(pickle.dumps(gk.rounding.quantize_blocks(da.from_array(X - 3, (2, 32)), "mxfp8")))
    assert isinstance(blocks.codes, da.Array)
    stored.assert_stored_answers("Blocks-mxfp8", blocks)


@FRAMEWORKS
def test_sharded_jax_arrays_are_gathered_and_a_chosen_device_is_kept():
    jax = pytest.importorskip("jax")
    devices = jax.devices("cpu")
    rows = jax.NamedSharding(jax.sharding.Mesh(devices[:2], "rows"), jax.P("rows"))
    for place in (rows, devices[1]):
        blocks = pickle.loads(pickle.dumps(gk.rounding.quantize_blocks(jax.device_put(X - 3, place), "mxfp8")))
        stored.assert_stored_answers("Blocks-mxfp8", blocks)
    assert blocks.codes.device == devices[1]


@FRAMEWORKS
def test_tensors_that_are_saved_beside_their_object_still_share_its_memory():
    import torch

    blocks, sums = fresh("torch", "Blocks-fp8"), fresh("torch", "LeafSums")
    saved = stored.through_torch([blocks, blocks.codes, blocks.scales, sums, sums.words])
    assert [own.data_ptr() for own in (saved[0].codes, saved[0].scales)] == [own.data_ptr() for own in saved[1:3]]
    assert torch.equal(saved[3].words, saved[4])


@FRAMEWORKS
@pytest.mark.parametrize("way", stored.COPIES)
@pytest.mark.parametrize("name", ["AdamW", "Gamma", "Beta", "Dirichlet"])
def test_the_classes_built_on_pytorchs_own_survive(name, way):
    import torch

    value = save_objects.holders_of_tensors(torch.tensor)[name]
    assert private(names_in(value)) == []
    stored.assert_stored_answers(name, stored.COPIES[way](value))


@FRAMEWORKS
@pytest.mark.parametrize("name", ["Key", "Xavier", "Blocks-nvfp4", "DiscretizedGradients", "Sampled"])
def test_torch_load_reads_old_files_of_tensors_by_default(name):
    import gpukern.torch  # noqa: F401

    kind = "plain" if name in PLAIN else "torch"
    stored.assert_stored_answers(name, stored.load(kind, f"{name}.pt", weights_only=True))


@FRAMEWORKS
@pytest.mark.parametrize("imports", ["import torch, gpukern", "import gpukern.torch, torch"])
def test_torch_load_needs_only_the_imports(imports):
    import torch

    torch.save([gk.Generator(7), fresh("torch", "Blocks-nvfp4")], file := io.BytesIO())
    script = f"{imports}, io, sys; print(torch.load(io.BytesIO(sys.stdin.buffer.read()))[1].format)"
    done = subprocess.run([sys.executable, "-c", script], input=file.getvalue(), cwd=ROOT, capture_output=True)
    assert done.stdout == b"nvfp4\n", done.stderr.decode()


def test_a_state_cannot_ask_for_an_array_of_objects():
    blocks = fresh("numpy", "Blocks-mxfp8")
    state = blocks.__getstate__()
    assert_same_bits(np.frombuffer(state["values"]["codes"]["values"], np.uint8), blocks.codes.view(np.uint8).ravel())
    state["values"]["codes"]["dtype"] = "object"
    with pytest.raises(TypeError, match="got object"):
        blocks.__setstate__(state)


@FRAMEWORKS
def test_a_new_report_holds_only_what_torch_load_allows():
    report = save_objects.report()
    assert stored.through_torch(report) == report
