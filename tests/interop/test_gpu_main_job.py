"""The quickstart and the README's recipes give the CPU's bits on a GPU, eagerly and in a graph."""

import json

import pytest

from bench import main_job
from tests.interop.gpu import require_cuda_tensors

pytestmark = pytest.mark.gpu
ON_TENSORS = [pytest.param(graphed, marks=pytest.mark.frameworks) for graphed in (False, True)]


def test_the_quickstart():
    result = main_job.quickstart()
    assert result["cuda"] == result["cpu"]
    assert result["calls"] > 500


@pytest.mark.parametrize("in_a_graph", ON_TENSORS)
@pytest.mark.parametrize("state_dtype", [None, "mxfp8"])
def test_training(state_dtype, in_a_graph):
    require_cuda_tensors()
    result = main_job.training(state_dtype, in_a_graph, steps=10)
    assert result["cuda"] == result["cpu"]
    assert result["last_loss"] < 0.9 * result["first_loss"]


@pytest.mark.parametrize("in_a_graph", ON_TENSORS)
def test_tokens(in_a_graph):
    require_cuda_tensors()
    result = main_job.tokens(in_a_graph, steps=8)
    assert result["cuda"] == result["cpu"]
    assert len({tuple(tokens) for tokens in result["tokens"]}) > 1


@pytest.mark.frameworks
def test_a_digest_that_differs_fails_the_run(monkeypatch, tmp_path):
    require_cuda_tensors()
    monkeypatch.setattr(main_job, "JOBS", {"planted": lambda: {"cuda": "1", "cpu": "2"}})
    assert main_job.main([f"--out={tmp_path / 'run.json'}"]) == 1
    assert json.loads((tmp_path / "run.json").read_text())["jobs"]["planted"]["equal"] is False
