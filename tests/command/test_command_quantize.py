import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy

import gpukern as gk
from gpukern._command import main
from tests.command.test_command_calibrate import npy_bytes, npz_bytes, refusal
from tests.onnx.graphs import build, encoder, layer, normal, one_node, rows, sentences, sqnr
from tests.onnx.test_batches import loud_padding, padded, recurrent, single_sentences

X = normal(600, 16)
COMMAND = ("quantize", "model.onnx", "-o", "int8.onnx", "--data")


@pytest.fixture(autouse=True)
def _beside_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), "model.onnx")
    np.save("x.npy", X)


@pytest.fixture
def report(capfd):
    def run(*words):
        assert main([*COMMAND, *words, "--json"]) == 0
        return json.loads(capfd.readouterr().out, parse_constant=pytest.fail)

    return run


def test_a_folder_of_sentences_gives_what_the_function_gives(capfd):
    onnx.save(encoder(), "model.onnx")
    Path("data").mkdir()
    for index, batch in enumerate(sentences(12)):
        np.savez(f"data/{index:02}.npz", **{name: array.astype(np.int32) for name, array in batch.items()})
    assert main([*COMMAND, "data", "--method", "mse"]) == 0
    written = Path("int8.onnx").read_bytes()
    expected = gk.onnx.quantize("model.onnx", sentences(12), "int8.onnx", method="mse")
    assert capfd.readouterr() == (f"{expected}\n", "")
    assert written == Path("int8.onnx").read_bytes()


@pytest.mark.parametrize(
    ("batch", "words", "batches"),
    [("n", "", 3), ("n", "--batch-size 7", 86), ("n", "--batch-size 0", 1), (100, "", 6), (600, "", 1), (7, "", 86)],
)
def test_a_file_is_cut_into_batches_that_fit(report, batch, words, batches):
    onnx.save(layer(batch=batch), "model.onnx")
    got = report("x.npy", *words.split())
    assert got["batches"] == batches
    assert (got["tensors"]["x"]["low"], got["tensors"]["x"]["high"]) == (X.min(), X.max())


def test_inputs_without_a_shared_batch_axis_run_whole(report):
    text = "(float[n, 16] x, float gain) => (float[n, 4] y) { h = Mul(x, gain)  y = MatMul(h, w) }"
    onnx.save(build(text, w=normal(16, 4)), "model.onnx")
    np.savez("x.npz", x=X, gain=2)
    got = report("x.npz")
    assert (got["batches"], got["tensors"]["h"]["high"]) == (1, 2 * X.max())


@pytest.mark.parametrize(
    "content", [npy_bytes(np.asfortranarray(X, ">f8")), npz_bytes(arr_0=X), npz_bytes(other=X)], ids=range(3)
)
def test_any_form_gives_the_same(report, content):
    Path("other.npy").write_bytes(content)
    assert report("other.npy") == report("x.npy")


def test_arrays_without_names_are_batches(report):
    np.savez("batches.npz", *np.split(X, [256, 512]))
    assert report("batches.npz") == report("x.npy")


@pytest.mark.parametrize("name", ["x", "pictures"])
@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_arrays_that_the_model_lacks_are_left_out_and_named(report, name, suffix):
    if suffix == "npz":
        others = {"files": np.array(["a.png", None]), "labels": X[:, 0].astype(ml_dtypes.bfloat16)}
        np.savez("more.npz", **{name: X}, **others)
    else:
        others = {"files": np.ones(3, np.complex64), "labels": np.arange(600)}
        safetensors.numpy.save_file({name: X, **others}, "more.safetensors")
    notes = ["Left out, as the model has no such input: 'files', 'labels'."]
    assert report(f"more.{suffix}") == report("x.npy") | {"notes": notes}


def test_labels_beside_sentences_are_not_taken_for_one(capfd):
    text = "(int64[n, length] ids) => (float[n, length, 4] y) { x = Gather(table, ids)  y = MatMul(x, w) }"
    onnx.save(build(text, table=X, w=normal(16, 4)), "model.onnx")
    np.save("x.npy", np.arange(600).reshape(50, 12))
    np.save("labels.npy", np.arange(50) % 2)
    assert "labels.npy has one value for each row of x.npy" in refusal(capfd, *COMMAND, "x.npy", "labels.npy")


def test_single_items_in_sub_folders_are_read_but_for_those_held_out(report):
    for index, folder in enumerate(["cats", "cats/small", "dogs", "held"]):
        Path("data", folder).mkdir(parents=True)
        np.save(f"data/{folder}/0.npy", X[index])
    got = report("data", "--compare-on", "data/held")
    assert (got["batches"], got["compared"]) == (3, 1)


def test_a_sequence_on_axis_0_is_not_cut(report, capfd):
    onnx.save(recurrent(), "model.onnx")
    Path("data").mkdir()
    batches = rows(3, (100, 16, 64))
    for index, batch in enumerate(batches):
        np.save(f"data/{index}.npy", batch["x"])
    got = report("data", "--method", "max")
    assert got["batches"] == 3
    assert sqnr(recurrent(), "int8.onnx", batches) == pytest.approx(got["outputs"]["y"]["sqnr_db"], abs=0.5)
    assert got["outputs"]["y"]["sqnr_db"] > 35
    assert "axis 0 is not a batch axis" in refusal(capfd, *COMMAND, "data", "--batch-size", "4")


@pytest.mark.parametrize(("needed", "words", "batches"), [(1, "", 300), (50, "--batch-size 50", 6)])
def test_a_model_gets_the_rows_that_it_needs_but_does_not_declare(report, needed, words, batches):
    model = one_node("h = Reshape(x, shape)  y = MatMul(h, w)", shape=np.array([needed, 16]), w=normal(16, 4))
    onnx.save(model, "model.onnx")
    np.save("x.npy", X[:300])
    assert report("x.npy", *words.split())["batches"] == batches


def test_a_padded_file_gives_the_model_that_its_sentences_give(report):
    onnx.save(loud_padding(), "model.onnx")
    np.savez("s.npz", **padded(single_sentences(12), 400))
    assert report("s.npz")["notes"] == ["The padding that 'mask' marks was left out."]
    gk.onnx.quantize("model.onnx", single_sentences(12), "unpadded.onnx")
    assert Path("int8.onnx").read_bytes() == Path("unpadded.onnx").read_bytes()


def test_safetensors_and_bfloat16_give_what_float32_gives(report):
    short = X.astype(ml_dtypes.bfloat16)
    np.save("x.npy", short.astype(np.float32))
    np.save("short.npy", short)
    safetensors.numpy.save_file({"x": short}, "x.safetensors")
    assert report("x.safetensors") == report("short.npy", "--dtype", "bfloat16") == report("x.npy")


def test_a_poor_result_is_written_with_a_warning(capsys):
    np.save("loud.npy", 100 * X[:5])
    assert main([*COMMAND, "x.npy", "--compare-on", "loud.npy", "--op-types", "MatMul,Conv"]) == 0
    assert capsys.readouterr().err.startswith("gpukern: warning: output 'y' is poor in int8")
    assert Path("int8.onnx").exists()


BAD_DATA = {
    "truncated": npy_bytes(X)[:-5],
    "object array": npy_bytes(np.array([{"x": X}])),
    "inputs are 'x', but 'x' is missing and 'input' is not one of them": npz_bytes(input=X, target=X),
    "'arr_1' is int64 of shape (16,); give the input its name": npz_bytes(arr_0=X[:16], arr_1=np.arange(16)),
    "array 'arr_1': input 'x' must have shape": npz_bytes(arr_0=X, arr_1=X.T),
    "it is an object array": npz_bytes(x=np.array([X, X[:3]], object)),
    "it holds integers (int64) and x.npy holds floats (float32)": npy_bytes(np.arange(16)),
    "got int64; preprocess it as for inference": npz_bytes(x=np.arange(256).reshape(16, 16)),
    "input 'x' must have shape (n, 16), got (16, 600)": npy_bytes(X.T),
    "from row 512: input 'x' must hold numbers that fit float32, got nan at index (88, 0)": npy_bytes(
        np.append(X, np.full((1, 16), np.nan), 0)
    ),
}


@pytest.mark.parametrize("cause", BAD_DATA)
def test_bad_data_is_a_one_line_error(capfd, cause):
    Path("y.npy").write_bytes(BAD_DATA[cause])
    line = refusal(capfd, *COMMAND, "x.npy", "y.npy")
    assert line.startswith("gpukern: y.npy")
    assert cause in line


@pytest.mark.parametrize(("words", "purpose"), [("", "calibrate"), ("x.npy --compare-on", "compare")])
def test_a_file_with_no_rows_is_named_if_there_is_no_other(capfd, words, purpose):
    np.save("empty.npy", X[:0])
    line = refusal(capfd, *COMMAND, *words.split(), "empty.npy")
    assert f"empty.npy is empty, and there are no batches to {purpose} on" in line


def test_a_file_with_no_rows_changes_nothing(report):
    np.save("empty.npy", X[:0])
    both = ("empty.npy", "x.npy")
    assert report(*both, "--compare-on", *both) == report("x.npy", "--compare-on", "x.npy")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (layer().SerializeToString()[:500], "model.onnx: this is not an ONNX model, or it is truncated"),
        (b"", "model.onnx: this is not an ONNX model"),
        (encoder().SerializeToString(), "x.npy: this is one array, but the model's inputs are ['ids', 'mask']"),
    ],
    ids=range(3),
)
def test_a_bad_model_is_a_one_line_error(capfd, content, cause):
    Path("model.onnx").write_bytes(content)
    assert cause in refusal(capfd, *COMMAND, "x.npy")


def test_a_failure_inside_the_model_is_one_line(capfd):
    onnx.save(encoder(), "model.onnx")
    np.savez("s.npz", ids=[[1, 2, 3]], mask=[[1, 1]])
    assert "s.npz: the model fails on ids (1, 3), mask (1, 2)" in refusal(capfd, *COMMAND, "s.npz")


@pytest.mark.parametrize("output", ["model.onnx", "./x.npy"])
def test_no_input_is_overwritten(capfd, output):
    assert "would overwrite the input" in refusal(capfd, *COMMAND, "x.npy", "-o", output)


@pytest.mark.parametrize("stage", ["_trials.run", "_quantize.compare"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_leaves_no_scratch_file(tmp_path, monkeypatch, stage, number):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(f"gpukern.onnx.{stage}", lambda *_: os.kill(os.getpid(), number))
    try:
        status = main([*COMMAND, "x.npy"])
    except SystemExit as ended:
        status = ended.code
    assert status == 128 + number
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "x.npy"]


def test_a_missing_extra_says_what_to_install(capfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert 'pip install "gpukern[onnx]"' in refusal(capfd, *COMMAND, "x.npy")


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("--no-smooth --symmetric --embeddings", {"smooth": False, "symmetric": True, "embeddings": True}),
        ("--target-db 80 --max-float 0.5", {"target_db": 80, "max_float": 0.5}),
        ("--providers CPUExecutionProvider --exclude *_[qk]", {"exclude": ["MatMul_q", "MatMul_k"]}),
    ],
    ids=range(3),
)
def test_each_flag_is_the_functions_option(report, words, options):
    onnx.save(encoder(), "model.onnx")
    np.savez("s.npz", **next(sentences(1)))
    got = report("s.npz", *words.split())
    assert got == gk.onnx.quantize("model.onnx", sentences(1), "int8.onnx", **options).to_dict()
    assert got != report("s.npz")


def test_the_plot_is_drawn(report):
    report("x.npy", "--plot", "nodes.png")
    assert Path("nodes.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "cause"), [("nodes.txt", "must end in .png"), ("absent/a.png", "does not exist"), ("b.png", "a folder")]
)
def test_a_bad_name_for_the_plot_costs_no_search(capfd, name, cause):
    Path("b.png").mkdir()
    assert cause in refusal(capfd, *COMMAND, "x.npy", "--plot", name)
    assert not Path("int8.onnx").exists()
