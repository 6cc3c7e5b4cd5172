import io
import json
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import gpukern as gk
from gpukern._command import _calibrate, _terminal, main
from gpukern._command._arrays import RAW_DTYPES
from tests.support import BFLOAT16

X = np.random.default_rng(0).laplace(size=(40, 3, 50)).astype(np.float32)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tensors(capsys):
    def run(*words):
        assert main(["calibrate", "--json", *words]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["tensors"]

    return run


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz_bytes(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def test_json_has_the_thresholds_scales_and_shares(tensors, backend):
    np.save("x.npy", x := np.maximum(X, -1) * (X > -3))
    (row,) = tensors("x.npy", "--bits", "4", "--percentile", "99", "--max-clipped", "0.01")
    assert [row[key] for key in ("name", "count", "zeros", "max")] == ["x.npy", 6000, (x == 0).sum(), x.max()]
    assert list(row["methods"]) == ["max", "percentile", "mse", "entropy"]
    for method, found in row["methods"].items():
        t = gk.calibration.calibrate(x, method, bits=4, percentile=99, max_clipped=0.01)
        assert found == {"threshold": t, "scale": t / 7, "clipped": (abs(x) > t).sum() / (x != 0).sum()}
    assert row["methods"]["percentile"]["clipped"] > 0


def test_the_table(capsys):
    np.savez("a.npz", ramp=np.arange(-100, 128), zeros=np.zeros(5))
    assert main(["calibrate", "a.npz", "--method", "max", "--method", "percentile", "--percentile", "50"]) == 0
    assert capsys.readouterr() == (
        "tensor  values   min  max  method      threshold    scale  clipped\n"
        "ramp       228  -100  127  max               127        1       0%\n"
        "                           percentile     57.031  0.44906      50%\n"
        "zeros        5     0    0  max                 0        1       0%\n"
        "                           percentile          0        1       0%\n",
        "",
    )


SAVERS = {
    "Fortran order": lambda: np.save("x.npy", np.asfortranarray(X)),
    "big-endian": lambda: np.save("x.npy", X.astype(">f8")),
    "saved twice into one file": lambda: Path("x.npy").write_bytes(npy_bytes(X[:7]) + npy_bytes(X[7:])),
    "compressed": lambda: np.savez_compressed("x.npz", x=np.asfortranarray(X)),
    "an .npz named .npy": lambda: Path("x.npy").write_bytes(npz_bytes(x=X)),
    "safetensors": lambda: safetensors.numpy.save_file({"x": X}, "x.safetensors", {"format": "pt"}),
    "capitals": lambda: Path("X.NPY").write_bytes(npy_bytes(X)),
    "many files": lambda: [np.save(f"{i}.npy", part) for i, part in enumerate(np.split(X, [1, 1, 9]))],
    "many archives": lambda: [np.savez(f"{i}.npz", x=part) for i, part in enumerate(np.split(X, 4))],
}


@pytest.mark.parametrize("axis", [None, 1, -1])
@pytest.mark.parametrize("form", SAVERS)
def test_any_form_read_in_small_pieces_gives_the_same(tensors, monkeypatch, form, axis):
    monkeypatch.setattr(_calibrate, "PIECE_VALUES", 100)
    SAVERS[form]()
    rows = tensors(".", "--method=percentile", "--percentile=90", *([] if axis is None else [f"--axis={axis}"]))
    expected = gk.calibration.calibrate(X, percentile=90, axis=axis)
    assert [row["methods"]["percentile"]["threshold"] for row in rows] == np.ravel(expected).tolist()
    assert sum(row["count"] for row in rows) == X.size


@pytest.mark.parametrize("axis", [None, 0, 2])
@pytest.mark.parametrize("fortran_order", [False, True])
def test_a_huge_array_is_cut_small(axis, fortran_order):
    array = _calibrate.Stored(None, 0, X.dtype, (3, 10**7, 500), fortran_order)
    whole = np.broadcast_to(0, array.shape)
    sizes = [whole[index].size for index in _calibrate._pieces(array, axis)]
    assert sum(sizes) == whole.size
    assert max(sizes) <= _calibrate.PIECE_VALUES


def test_stray_files_are_passed_over_and_none_counts_twice(capsys):
    np.save("x.npy", X)
    Path("._x.npy").write_bytes(b"\0\5\26\7")
    Path("notes.txt").write_text("hello")
    Path("old.npy").mkdir()
    assert main(["calibrate", ".", "x.npy", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["tensors"][0]["count"] == X.size
    assert printed.err == "gpukern: in ., passing over notes.txt\n"


def test_sub_folders_are_read_and_no_link_leads_back_up(tensors):
    for folder, part in zip(["data", "data/a", "data/a/b", "elsewhere"], np.split(X, 4), strict=True):
        Path(folder).mkdir()
        np.save(f"{folder}/x.npy", part)
    for stray in ("data/.ipynb_checkpoints", "beside"):
        Path(stray).mkdir()
        np.save(f"{stray}/x.npy", X)
    Path("data/linked").symlink_to("../elsewhere")
    Path("data/a/up").symlink_to("../..")
    assert [row["count"] for row in tensors("data")] == [X.size]


@pytest.mark.parametrize("names", [["a.png"], [b"a.png"], ["a.png", None], np.array(["2020-01-01"], "M8")], ids=str)
def test_an_array_of_names_is_left_out_and_named(capsys, names):
    np.savez("x.npz", files=names, x=X)
    assert main(["calibrate", "x.npz", "--method=max"]) == 0
    _, row, last = capsys.readouterr().out.splitlines()
    assert (row.split()[:2], last) == (["x", "6,000"], "Left out, as they hold no numbers: 'files'.")
    assert "array 'files'" in refusal(capsys, "calibrate", "x.npz", "--only=files", "--only=x")


@pytest.mark.parametrize("name", ["labels.npy", "y.npy"])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.arange(1000), "integers"),
        (X > 0, "booleans"),
        (np.arange(40.0), "has one value for each row of x.npy"),
        (np.arange(40.0)[:, None], "has one value for each row of x.npy"),
    ],
)
def test_labels_are_not_pooled_with_the_data(capsys, tensors, name, labels, cause):
    np.save("x.npy", X)
    np.save(name, labels)
    line = refusal(capsys, "calibrate", ".")
    assert all(part in line for part in (name, "x.npy", cause, "--per-file"))
    assert len(tensors(".", "--per-file", "--method=max")) == 2


def test_per_file_and_only(tensors):
    np.save("a.npy", 2.0)
    np.save("b.npy", [1.0, 0.0])
    np.savez("c.npz", fc1=X, fc2=X, names=["cat"], extra=np.array([{}]))
    assert [(row["name"], row["count"]) for row in tensors("a.npy", "b.npy")] == [("*.npy", 3)]
    assert [(row["name"], row["max"]) for row in tensors("a.npy", "b.npy", "--per-file")] == [
        ("a.npy", 2),
        ("b.npy", 1),
    ]
    assert [row["name"] for row in tensors("c.npz", "--only", "fc*")] == ["fc1", "fc2"]


def test_nonfinite_values_can_be_skipped(tensors):
    np.savez("x.npz", some=[1, -np.inf, 2], every=[np.nan])
    rows = tensors("x.npz", "--skip-nonfinite", "--plot", "x.png")
    assert [(row["count"], row["skipped"], row["max"]) for row in rows] == [(2, 1, 2), (0, 1, None)]


def test_the_plot_marks_each_method(tensors):
    np.savez("x.npz", **{"$_$": X, "zeros": np.zeros(3), "constant": np.full(9, -2)})
    row = tensors("x.npz", "--plot", "x.svg")[0]
    picture = Path("x.svg").read_text()
    for method, found in row["methods"].items():
        assert f"{method} {found['threshold']:.4g}" in picture
    assert all(text in picture for text in ("$_$", "KL divergence", "no non-zero values"))


def test_the_plot_of_many_channels_says_that_it_chose(tensors, monkeypatch):
    monkeypatch.setattr(_calibrate._plot, "MOST_ROWS", 1)
    np.save("x.npy", np.stack([np.ones(100), np.arange(100.0)]))
    tensors("x.npy", "--axis=0", "--percentile=50", "--plot", "x.svg")
    assert all(text in Path("x.svg").read_text() for text in ("The 1 of 2 histograms", "x.npy[1]"))


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    np.save("x.npy", X)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["calibrate", "x.npy"]) == 0
    assert "0%|" in capsys.readouterr().err


def test_long_work_suggests_the_native_backend_past_the_one_that_the_command_fixed(monkeypatch):
    suggested, forced, count = threading.Event(), [], _calibrate._count

    def suggest():
        forced.append(gk.backends._forced.get())
        suggested.set()

    np.save("x.npy", X)
    monkeypatch.setattr(_terminal, "suggest_native", suggest)
    monkeypatch.setattr(_terminal, "LONG_WORK_SECONDS", 3600)
    assert (main(["calibrate", "x.npy"]), forced) == (0, [])
    monkeypatch.setattr(_terminal, "LONG_WORK_SECONDS", 0)
    monkeypatch.setattr(_calibrate, "_count", lambda *arguments: suggested.wait(60) and count(*arguments))
    assert (main(["calibrate", "x.npy"]), forced) == (0, [None])


@pytest.mark.parametrize("dtype", RAW_DTYPES)
@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors"])
def test_narrow_floats_give_what_their_values_give_in_float32(tensors, dtype, suffix):
    x = X.astype(dtype)
    np.save("wide.npy", x.astype(np.float32))
    # Arrays of other widths lie before and after it.
    named = {"a": np.ones(3), "x": x, "z": np.ones(5, bool)}
    Path(f"x.{suffix}").write_bytes(
        safetensors.numpy.save(named)
        if suffix == "safetensors"
        else npy_bytes(x)
        if suffix == "npy"
        else npz_bytes(**named)
    )
    says_what_it_holds = suffix == "safetensors" or dtype == "float8_e5m2"
    (row,) = tensors(f"x.{suffix}", "--only=x", "--method=mse", *([] if says_what_it_holds else ["--dtype", dtype]))
    assert row | {"name": "wide.npy"} == tensors("wide.npy", "--method=mse")[0]


def zip_bytes(name, content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def damaged(compression):
    whole = zip_bytes("x.npy", npy_bytes(X), compression)
    return whole[:50] + bytes(40) + whole[90:]


BAD_FILES = {
    "truncated or damaged (Corrupt input": damaged(zipfile.ZIP_LZMA),
    "truncated or damaged (Invalid data stream": damaged(zipfile.ZIP_BZIP2),
    "truncated or damaged (Error -3": damaged(zipfile.ZIP_DEFLATED),
    "truncated or damaged (Error while deserializing": safetensors.numpy.save({"x": X})[:-1],
    "array 'x': it holds C64": safetensors.numpy.save({"x": X.astype(np.complex64)}),
    "needs 24,000 bytes, and has 23,999": npy_bytes(X)[:-1],
    "truncated or damaged (EOF": npy_bytes(X)[:40],
    "truncated or damaged (File is not a zip": npz_bytes(x=X)[:-100],
    "truncated or damaged (Bad CRC": npz_bytes(x=X).replace(X.tobytes()[:8], bytes(8)),
    "array 'x': the file is truncated": zip_bytes("x.npy", npy_bytes(X)[:-1]),
    "holds no NumPy arrays": zip_bytes("data.pkl", b""),
    "the file is empty": b"",
    "not an .npy, .npz or .safetensors file": b"1,2,3\n",
    "object array": npy_bytes(np.array([{}, None])),
    "array 'x': it is an object array": npz_bytes(x=np.array([{}, None])),
    "real numbers of at most 64 bits, got <U3": npy_bytes(["cat"]),
    "got complex128": npy_bytes([1j]),
    "raw 1-byte values; if they are float8_e4m3fn or": npy_bytes(X.astype("float8_e4m3fn")),
    "raw 2-byte values; if they are bfloat16, say so with --dtype": npy_bytes(X.astype(BFLOAT16)),
    "-inf at index (1, 0); --skip-nonfinite": npy_bytes([[1, 2], [-np.inf, 3]]),
}


def refusal(capsys, *words):
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert main(words) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    return printed.err


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_a_one_line_error(capsys, monkeypatch, cause):
    monkeypatch.setattr(_calibrate, "PIECE_VALUES", 2)
    np.save("a.npy", [1.0])
    Path("b.npy").write_bytes(BAD_FILES[cause])
    line = refusal(capsys, "calibrate", ".", "--plot", "plot.png")
    assert line.startswith("gpukern: b.npy: ")
    assert cause in line


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("absent.npy", "absent.npy: No such file"),
        ("x.npy --bins 1000", "bins must be a power of two"),
        ("x.npy --axis 3", "x.npy: --axis must be an axis of shape (40, 3, 50)"),
        ("x.npy y.png --axis 0", "y.png: its shape is (2,), but earlier files have 40 channels"),
        ("y.png --plot ./y.png", "would overwrite the input y.png"),
        ("x.npy --plot x.doc", "must end in .png"),
        ("x.npy --plot absent/x.png", "does not exist"),
        ("h.npz --only fc", "no array named fc"),
        ("empty.npy", "empty.npy: there are no values"),
        ("h.npz", "h.npz: this is a saved Histogram"),
    ],
)
def test_a_bad_request_is_a_one_line_error(capsys, words, cause):
    np.save("x.npy", X)
    np.save("empty.npy", X[:0])
    Path("y.png").write_bytes(npy_bytes([1, 2]))
    gk.calibration.Histogram().update(X).save("h.npz")
    assert cause in refusal(capsys, "calibrate", *words.split())


def test_a_missing_extra_says_what_to_install(capsys, monkeypatch):
    np.save("x.npy", X)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install "gpukern[plot]"' in refusal(capsys, "calibrate", "x.npy", "--plot", "x.png")


def test_an_outlier_coarsens_no_threshold(tensors, capsys):
    np.save("x.npy", x := np.append(X, 1e6))
    words = ["--method=percentile", "--method=entropy", "--percentile=99", "--max-clipped=0.01"]
    found = tensors("x.npy", *words)[0]["methods"]
    assert found["percentile"]["threshold"] == pytest.approx(np.percentile(abs(x), 99), rel=0.03)
    assert found["percentile"]["clipped"] == np.mean(abs(x) > found["percentile"]["threshold"])
    assert found["entropy"]["threshold"] < 2 * abs(X).max()
    np.save("x.npy", np.append(X, 1e30))
    assert "x.npy: 1e+30 is too far above the rest" in refusal(capsys, "calibrate", "x.npy", *words)
