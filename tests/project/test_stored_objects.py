"""Each public object that was stored with commit ce143d7 loads, and gives the answers that it gave then."""

import numpy as np
import pytest

import gpukern as gk
from tests import stored
from tools import save_objects, save_release


def files(kind, *marks):
    names = stored.readable_files_of(kind)
    by_torch = [pytest.mark.frameworks]
    return [pytest.param(kind, name, marks=[*marks, *by_torch * name.endswith(".pt")]) for name in names]


def test_every_public_class_was_stored():
    names = {name.split(".")[-1] for name in save_release.signatures()} | {"AdamW", "Beta", "Dirichlet", "Gamma"}
    saved = {file.partition(".")[0].partition("-")[0] for kind in ("plain", "torch") for file in stored.files_of(kind)}
    newer = {"ElementwiseKernel", "Float8Array", "RootBlocks"}
    assert {name for name in names if name[0].isupper()} - newer == saved


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        *files("plain"),
        *files("numpy"),
        *files("native", pytest.mark.native),
        *files("torch", pytest.mark.frameworks),
        *files("jax", pytest.mark.frameworks),
    ],
)
def test_a_stored_object_gives_its_answers(kind, file):
    with save_objects.arrays_of_kind(kind) as put:
        answers = stored.assert_stored_answers(file, stored.load(kind, file))
    if file.startswith(("Blocks", "Categorical", "Sampled", "Discretized")):
        assert type(answers[0]) is type(put(np.ones(1, np.float32)))


def test_a_changed_object_is_noticed():
    with pytest.raises(AssertionError), gk.use_backend("numpy"):
        stored.assert_stored_answers("Key.pickle", gk.Key(7, 100, "bias"))
