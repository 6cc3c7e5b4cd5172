"""The benchmark of host time."""

import json

import pytest

from bench import host_time
from tests import mock_cuda

pytestmark = pytest.mark.gpu


def test_the_benchmark_says_where_it_ran_and_what_it_missed(tmp_path, capsys, monkeypatch):
    (row,) = (row for row in host_time.ROWS if row.title == "gamma (array)")
    monkeypatch.setattr(host_time, "ROWS", [row._replace(most_time=0.1, most_waits=0)])
    host_time.main(["--rounds=1", "--commit=abc", f"--out={tmp_path / 'run.json'}"])
    record, on_the_mock = json.loads((tmp_path / "run.json").read_text()), mock_cuda.is_running()
    assert ("the mock of CUDA" in record["ran_on"]) == on_the_mock
    assert (record["commit"], "cupy" in record["versions"]) == ("abc", True)
    assert record["rows"][row.title]["missed"] == (["time", "waits"] if on_the_mock else ["time"])
    assert "x of 0.1x MISSED" in capsys.readouterr().out
