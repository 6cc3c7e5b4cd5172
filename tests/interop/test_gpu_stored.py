"""Objects that hold a device's arrays survive pickle, deepcopy and torch.save, on any device and stream."""

import copy
import pickle

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends.cuda import runtime
from tests import stored
from tests.interop.gpu import require_cuda_tensors, require_devices, to_cuda
from tools import save_objects

pytestmark = pytest.mark.gpu
HOLDERS = list(save_objects.HOLDERS_OF_ARRAYS)
WITH_TENSORS = pytest.mark.frameworks
KINDS = ["cupy_0", "cupy_1", pytest.param("cuda_0", marks=WITH_TENSORS), pytest.param("cuda_1", marks=WITH_TENSORS)]


def require(kind):
    library, device = kind.split("_")
    require_devices(int(device) + 1)
    if library == "cuda":
        require_cuda_tensors()


def fresh(kind, name):
    require(kind)
    with save_objects.arrays_of_kind(kind) as put:
        return save_objects.HOLDERS_OF_ARRAYS[name](put)


@pytest.mark.parametrize("kind", ["cupy_0", "cupy_1"])
@pytest.mark.parametrize("name", HOLDERS)
def test_an_old_pickle_of_cupys_arrays_loads_on_either_device(kind, name):
    require(kind)
    with save_objects.arrays_of_kind(kind):
        loaded = stored.load("cupy_0", f"{name}.pickle")
    stored.assert_stored_answers(name, loaded)


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        pytest.param(kind, file, marks=WITH_TENSORS)
        for kind in ("cuda_0", "cuda_1")
        for file in stored.readable_files_of(kind)
    ],
)
def test_an_old_file_of_cuda_tensors_loads(kind, file):
    require(kind)
    answers = stored.assert_stored_answers(file, stored.load(kind, file))
    assert file.startswith(("Histogram", "Key", "LeafSums")) or str(answers[0].device) == kind.replace("_", ":")


@WITH_TENSORS
@pytest.mark.parametrize("place", ["cpu", "cuda:0"])
@pytest.mark.parametrize("file", [file for file in stored.files_of("cuda_1") if file.endswith(".pt")])
def test_an_old_file_follows_map_location(file, place):
    import torch

    require("cuda_0")
    answers = stored.assert_stored_answers(file, stored.load("cuda_1", file, map_location=place))
    # These held no tensor for it to move.
    assert file.startswith(("Histogram", "Key", "LeafSums", "Categorical")) or answers[0].device == torch.device(place)


@pytest.mark.parametrize("way", stored.COPIES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", HOLDERS)
def test_a_copy_gives_the_same_answers(name, kind, way):
    stored.assert_stored_answers(name, stored.COPIES[way](fresh(kind, name)))


@WITH_TENSORS
@pytest.mark.parametrize(("kind", "place"), [("cuda_0", "cpu"), ("cuda_1", None), ("cuda_1", "cuda:0")])
@pytest.mark.parametrize("name", HOLDERS)
def test_torch_load_follows_map_location(name, kind, place):
    answers = stored.assert_stored_answers(name, stored.through_torch(fresh(kind, name), map_location=place))
    assert name.startswith(("Histogram", "Key", "LeafSums")) or str(answers[0].device) == (place or "cuda:1")


@WITH_TENSORS
@pytest.mark.parametrize("way", stored.COPIES)
@pytest.mark.parametrize("name", HOLDERS)
def test_a_copy_on_a_side_stream_keeps_order_with_it(name, way):
    import torch

    fresh("cuda_0", name)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        stored.assert_stored_answers(name, stored.COPIES[way](fresh("cuda_0", name)))


# Sampled is a tuple, which leaves its arrays to CuPy.
@pytest.mark.parametrize("name", [name for name in HOLDERS if name not in ("Sampled", "Histogram", "Key-array")])
def test_cupys_arrays_return_to_their_device_or_else_to_the_host(name, monkeypatch):
    pickled = pickle.dumps(fresh("cupy_1", name))
    assert b"cupy" not in pickled
    assert stored.assert_stored_answers(name, pickle.loads(pickled))[0].device.id == 1
    with monkeypatch.context() as patched:
        patched.setattr(runtime, "why_unusable", lambda: "no GPU")
        loaded = pickle.loads(pickled)
    assert isinstance(stored.assert_stored_answers(name, loaded)[0], np.ndarray)


@WITH_TENSORS
@pytest.mark.parametrize("way", [*stored.COPIES.values(), stored.through_torch], ids=[*stored.COPIES, "torch.load"])
def test_a_key_with_an_unsigned_step_survives(way):
    key = way(gk.Key(7, to_cuda(np.array(5, np.uint64))))
    assert key.step.is_cuda
    stored.assert_stored_answers("Key-array", key)


def test_a_shallow_copy_of_a_key_follows_the_same_step():
    key = fresh("cupy_0", "Key-array")
    assert copy.copy(key).step is key.step
