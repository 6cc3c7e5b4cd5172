"""What 0.1.0 promised still holds. tools/save_release.py made the fixtures with that release."""

import importlib
import json
import pickle

import numpy as np
import pytest

import gpukern as gk
from gpukern._interop import to_host
from tests.support import DATA, assert_same_bits
from tools import save_release

FOLDER = DATA / "release_0_1_0"
RELEASED = json.loads((FOLDER / "signatures.json").read_text())


def saved(name):
    if name == "torch":
        return importlib.import_module("torch").load(FOLDER / "torch.pickle", weights_only=False)
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_every_released_call_still_binds_in_the_same_way():
    current = save_release.signatures()
    for name, released in RELEASED.items():
        now = {parameter: (place, kind, default) for place, (parameter, kind, default) in enumerate(current[name])}
        for place, (parameter, kind, default) in enumerate(released):
            new_place, new_kind, new_default = now.pop(parameter)
            # The default of this one option is the search, which replaced a wrong result.
            is_corrected = (name, parameter) == ("gpukern.onnx.quantize", "method")
            # None has replaced 0 where a call must know whether it was given an offset.
            is_corrected |= (parameter, default, new_default) == ("offset", "0", "None")
            assert new_kind == kind, (name, parameter)
            assert new_default == default or is_corrected, (name, parameter)
            assert new_place == place or kind in ("KEYWORD_ONLY", "VAR_KEYWORD"), (name, parameter)
        assert all(default or kind.startswith("VAR") for _, kind, default in now.values()), name


def test_every_public_class_has_a_pickle():
    classes = {name.split(".")[-1] for name in RELEASED if name.split(".")[-1][0].isupper()}
    assert classes == {*saved("plain"), *saved("numpy"), *saved("onnx")}


def test_keys_generators_and_initializers_load():
    old, new = saved("plain"), save_release.plain_objects()
    assert old.pop("Key") == new["Key"]
    assert old.pop("Generator").state == new["Generator"].state
    assert old.pop("LeafBits").leaf.tolist() == [32, 0, 0]
    for name, initializer in old.items():
        filled = [own("w", np.zeros((4, 6), np.float32), rng=1) for own in (initializer, new[name])]
        assert_same_bits(*filled)


def test_a_report_loads():
    report = saved("onnx")["Report"]
    assert (report.quantized, report.to_dict()["path"]) == ({"MatMul": 1}, "int8.onnx")
    assert report.cosine > 0.99
    assert "1 MatMul" in str(report)


def answers(objects):
    codes, sums = objects["DiscretizedGradients"], objects["LeafSums"]
    return [
        gk.rounding.dequantize_blocks(objects["Blocks"]),
        objects["Categorical"].sample(9, rng=1),
        gk.boosting.feature_histograms(np.zeros((40, 1), np.uint8), codes, 1),
        codes.gradient_scale,
        objects["Histogram"].update(save_release.X).threshold(),
        sums.merge(sums).outputs(l2=1.0),
    ]


@pytest.mark.parametrize(
    "library",
    [
        "numpy",
        pytest.param("native", marks=pytest.mark.native),
        *(pytest.param(name, marks=pytest.mark.frameworks) for name in ("torch", "jax")),
    ],
)
def test_objects_that_hold_arrays_load_and_answer_as_fresh_ones(library):
    put = np.array
    if library in ("torch", "jax"):
        put = (
            importlib.import_module("torch").tensor
            if library == "torch"
            else importlib.import_module("jax.numpy").array
        )
    with gk.use_backend("native" if library == "native" else "numpy"):
        fresh = save_release.holders_of_arrays(put)
        again = fresh | pickle.loads(
            pickle.dumps({name: fresh[name] for name in ("Categorical", "Histogram", "LeafSums")})
        )
        for old, new, repickled in zip(*map(answers, (saved(library), fresh, again)), strict=True):
            assert type(old) is type(new) is type(repickled)
            assert_same_bits([to_host("old", old), to_host("again", repickled)], [to_host("new", new)] * 2)
