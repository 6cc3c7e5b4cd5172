"""The README's recipes run as they are written, and do what it says."""

import re
import shlex

import numpy as np
import pytest

import gpukern as gk
from gpukern._command import main
from tests.support import ROOT, assert_same_bits, host


def recipe(heading):
    section = (ROOT / "README.md").read_text().split(f"# {heading}\n")[1]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]


def names_after(heading):
    exec(recipe(heading), names := {})
    return names


@pytest.mark.parametrize("name", ["numpy", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_first_lines_print_their_digest(name, capsys):
    with gk.use_backend(name):
        assert type(names_after("gpukern")["rounded"]).__module__ == {"cuda": "cupy"}.get(name, name)
    assert f"# {capsys.readouterr().out.strip()} on both" in recipe("gpukern")


@pytest.mark.native
def test_moving_a_numpy_program():
    names = names_after("Move a NumPy program to the GPU")
    assert np.std(host(names["end"] - names["start"])) == pytest.approx(10, rel=0.1)


@pytest.mark.frameworks
def test_training_in_bfloat16():
    # It starts above 1.
    assert names_after("Train in bfloat16")["loss"].item() < 0.05


def test_sampling_tokens():
    names = names_after("Sample tokens")
    for logits, token in zip(host(names["logits"]), host(names["sampled"].tokens), strict=True):
        assert (logits > logits[token]).sum() < 50


def test_quantizing_a_model(tmp_path, monkeypatch, capsys):
    from tests.onnx import graphs

    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(graphs.encoder().SerializeToString())
    (tmp_path / "batches").mkdir()
    for number, batch in enumerate(graphs.sentences(16)):
        np.savez(f"batches/{number}.npz", **batch)
    assert main(shlex.split(recipe("Quantize a model"))[1:]) == 0
    assert "SQNR" in capsys.readouterr().out
    assert b"DequantizeLinear" in (tmp_path / "int8.onnx").read_bytes()


def test_drawing_from_a_dirichlet():
    names = names_after("Draw from a Dirichlet")
    assert_same_bits(names["shard"], host(names["draws"])[50_000:])
    assert np.mean(host(names["draws"]).max(1) > 0.99) == pytest.approx(0.991, abs=0.002)


def test_the_figures_of_the_peers_faults_are_the_measured_ones():
    readme, page = ((ROOT / name).read_text() for name in ("README.md", "docs/differences.md"))
    ours, pytorchs = re.search(r"gpukern gives (\S+%), and PyTorch (\S+%)", readme).groups()
    assert f"| {ours} | {pytorchs} |" in page
    assert "| {} | {} |".format(*re.search(r"is (\S+): gpukern gives (\S+) from", readme).groups()) in page
