"""How a run of the benchmark goes on past a fault, and how its parts add to one record."""

import json

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from bench import session
from bench.machine import Cpu
from bench.rows import Row
from bench.verify import verify

pytestmark = pytest.mark.frameworks


def row(name, ours=lambda _, __, x: x, **options):
    peers = {"PyTorch": lambda _, x: x + x, "PyTorch broken": lambda _, x: 1 / 0, "JAX": lambda _, x: x}
    return Row(name, 8, lambda n: (torch.arange(float(n)),), ours, peers, 4, **options)


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(rows, part, commit="a", resume=False):
        machine = Cpu()
        machine.seconds, machine.release = 0, lambda: None
        monkeypatch.setattr(session, "rows", lambda _: rows)
        session.Session(machine, ["numpy"], "", 1, commit, tmp_path, resume).run(part)
        return json.loads((tmp_path / "numpy.json").read_text())

    return run


def test_a_row_or_a_peer_that_fails_stops_no_other(run):
    record = run([row("bad", lambda *_: 1 / 0), row("good")], "eager")
    assert (list(record["failed"]), list(record["rows"])) == (["bad"], ["good"])
    good = record["rows"]["good"]
    assert list(good["peers"]) == ["PyTorch"]
    assert "ZeroDivisionError" in good["not_measured"]["PyTorch broken"]
    assert "not run" in good["not_measured"]["JAX"]


@pytest.mark.parametrize(("commit", "is_kept"), [("a", True), ("b", False)])
def test_a_later_part_adds_to_a_record_of_the_same_commit_only(run, commit, is_kept):
    before = run([row("work")], "ours")["rows"]["work"]
    after = run([row("work")], "eager", commit)["rows"]["work"]
    assert (after["ms"] == before["ms"] and after["commit"] == "a") == is_kept
    assert "PyTorch" in after["peers"]


def test_the_peers_that_decide_a_target_come_first(run):
    rows = [row("of copy", targets={"numpy": {"copy": 1, "eager PyTorch": 0}}), row("of a peer")]
    rows[1].targets = {"numpy": {"PyTorch": 2}}
    assert run(rows, "eager")["tried"]["eager"] == ["of a peer", "of copy"]


def test_a_resumed_run_passes_over_the_row_that_ended_the_process(run):
    def crash(*_):
        raise SystemExit

    rows = [row("first"), row("crash", crash), row("last")]
    with pytest.raises(SystemExit):
        run(rows, "ours")
    record = run(rows, "ours", resume=True)
    assert (list(record["rows"]), list(record["failed"])) == (["first", "last"], ["crash"])


@pytest.mark.kernels
@pytest.mark.parametrize("itemwise", [False, True])
def test_a_result_that_differs_from_the_references_is_refused(itemwise):
    def wrong(_, __, x):
        return x + np.float32(gk.backend() != "numpy")

    verify(Cpu(), row("right", itemwise=itemwise), "emulated", 2)
    with pytest.raises(AssertionError, match="differs"):
        verify(Cpu(), row("wrong", wrong, itemwise=itemwise), "emulated", 2)
