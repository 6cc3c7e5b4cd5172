"""The benchmark of tiny calls times the other checkout's own code."""

import json

import pytest

from bench import tiny_calls
from tests.support import ROOT


def test_each_checkout_runs_its_own_code(tmp_path):
    options = ["--backend=numpy", "--only=dequantize.*array", "--pairs=2"]
    tiny_calls.main([str(ROOT), *options, f"--out={tmp_path / 'run.json'}"])
    (row,) = json.loads((tmp_path / "run.json").read_text())["rows"]
    assert (row["backend"], row["call"]) == ("numpy", "dequantize (array)")

    (tmp_path / "gpukern").mkdir()
    (tmp_path / "gpukern/__init__.py").write_text("Key = int\nfrom contextlib import nullcontext as use_backend\n")
    with pytest.raises(SystemExit, match=f"failed on numpy in {tmp_path}"):
        tiny_calls.main([str(tmp_path), *options])
