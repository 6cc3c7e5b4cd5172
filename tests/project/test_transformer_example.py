"""The transformer example still runs, and docs/training-results.md reports its record."""

import re
import sys

import pytest

pytest.importorskip("torch")

import torch

from examples import train_transformer
from tests.support import ROOT

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(("record", "rows"), [("train_transformer.json", 16), ("train_muon_sgd.json", 12)])
def test_the_page_has_the_figures_of_the_record(monkeypatch, capsys, record, rows):
    monkeypatch.setattr(train_transformer, "train", lambda *run: pytest.fail(f"the record lacks {run}"))
    monkeypatch.setattr(sys, "argv", ["", str(ROOT / "docs" / record)])
    train_transformer.main()
    page = (ROOT / "docs/training-results.md").read_text()
    printed = re.findall(r"^(.+?) +\S+ +(\S+) \+- (\S+) ", capsys.readouterr().out, re.MULTILINE)
    assert len(printed) == rows
    for method, mean, deviation in printed:
        assert re.search(rf"^\| {method} \|.* {mean} ± {deviation} \|", page, re.MULTILINE), method


def test_the_peak_counts_what_is_alive_at_one_time():
    def allocate():
        kept = torch.zeros(1000)
        for _ in range(3):
            torch.zeros(2 * len(kept))

    assert train_transformer.most_allocated(allocate, "cpu") == 12_000


def test_a_short_run_learns_from_six_bytes_a_parameter(monkeypatch):
    for name, value in {"LAYERS": 1, "CONTEXT": 8, "MEASUREMENTS": 2}.items():
        monkeypatch.setattr(train_transformer, name, value)
    run = train_transformer.train("gpukern, mxfp8 moments", 3e-3, 0, 6)
    assert run["losses"][1] < run["losses"][0]
    assert run["bytes"] < 6.1


@pytest.mark.parametrize(("name", "most_bytes"), [("Muon", 7), ("SGD", 6)])
def test_a_short_run_with_another_optimizer_follows_float32(monkeypatch, name, most_bytes):
    for constant, value in {"LAYERS": 1, "CONTEXT": 8, "MEASUREMENTS": 1}.items():
        monkeypatch.setattr(train_transformer, constant, value)
    rate = train_transformer.OTHER_RATES[name][0]
    exact, nearest, ours = (train_transformer.train(f"{name}, {way}", rate, 0, 8) for way in train_transformer.WEIGHTS)
    assert abs(ours["losses"][0] - exact["losses"][0]) < (nearest["losses"][0] - exact["losses"][0]) / 4
    assert ours["bytes"] <= most_bytes


@pytest.mark.parametrize("recipe", train_transformer.RECIPES)
def test_the_nvfp4_product_and_its_gradients_are_near_the_exact_ones(recipe):
    x, weight, grad = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(0))
    got, exact = (
        [(y := product(x.requires_grad_(), weight.requires_grad_())), *torch.autograd.grad(y, (x, weight), grad)]
        for product in (train_transformer.nvfp4_product(recipe, 0), torch.nn.functional.linear)
    )
    for own, right in zip(got, exact, strict=True):
        assert 0.05 < (own - right).norm() / right.norm() < 0.25
