"""The transformer example still runs, and docs/training-results.md reports its record."""

import re
import sys

import pytest

pytest.importorskip("torch")

import torch

from examples import train_transformer
from tests.support import ROOT

pytestmark = pytest.mark.frameworks


def test_the_page_has_the_figures_of_the_record(monkeypatch, capsys):
    monkeypatch.setattr(train_transformer, "train", lambda *run: pytest.fail(f"the record lacks {run}"))
    monkeypatch.setattr(sys, "argv", ["", str(ROOT / "docs/train_transformer.json")])
    train_transformer.main()
    page = (ROOT / "docs/training-results.md").read_text()
    printed = re.findall(r"^(.+?) +\S+ +(\S+) \+- (\S+) ", capsys.readouterr().out, re.MULTILINE)
    assert len(printed) == 16
    for method, mean, deviation in printed:
        assert re.search(rf"^\| {method} \|.* {mean} ± {deviation} \|", page, re.MULTILINE), method


def test_a_short_run_learns_from_six_bytes_a_parameter(monkeypatch):
    for name, value in {"LAYERS": 1, "CONTEXT": 8, "MEASUREMENTS": 2}.items():
        monkeypatch.setattr(train_transformer, name, value)
    run = train_transformer.train("gpukern, mxfp8 moments", 3e-3, 0, 6)
    assert run["losses"][1] < run["losses"][0]
    assert run["bytes"] < 6.1


@pytest.mark.parametrize("recipe", train_transformer.RECIPES)
def test_the_nvfp4_product_and_its_gradients_are_near_the_exact_ones(recipe):
    x, weight, grad = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(0))
    got, exact = (
        [(y := product(x.requires_grad_(), weight.requires_grad_())), *torch.autograd.grad(y, (x, weight), grad)]
        for product in (train_transformer.nvfp4_product(recipe, 0), torch.nn.functional.linear)
    )
    for own, right in zip(got, exact, strict=True):
        assert 0.05 < (own - right).norm() / right.norm() < 0.25
