"""Each call of the benchmark of host time waits and uploads no more than its target. Its time is never tested."""

import json

import pytest

from bench import host_time
from tests import mock_cuda
from tests.mock_cuda import cost

pytestmark = pytest.mark.gpu


@pytest.mark.mock_only
@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, id=row.title, marks=[pytest.mark.frameworks] * (row.kind == "tensor"))
        for row in host_time.ROWS
    ],
)
def test_waits_and_uploads(row):
    if row.kind == "tensor" and not host_time.has_cuda_tensors():
        pytest.skip("this PyTorch has no CUDA")
    counts = cost.counts(host_time.call_of(row))
    assert counts.launches > 0
    assert counts.waits <= row.most_waits
    assert counts.uploads <= row.most_uploads


def test_the_benchmark_says_where_it_ran_and_what_it_missed(tmp_path, capsys, monkeypatch):
    (row,) = (row for row in host_time.ROWS if row.title == "gamma (array)")
    monkeypatch.setattr(host_time, "ROWS", [row._replace(most_time=0.1, most_waits=0)])
    host_time.main(["--rounds=1", "--commit=abc", f"--out={tmp_path / 'run.json'}"])
    record, on_the_mock = json.loads((tmp_path / "run.json").read_text()), mock_cuda.is_running()
    assert ("the mock of CUDA" in record["ran_on"]) == on_the_mock
    assert (record["commit"], "cupy" in record["versions"]) == ("abc", True)
    assert record["rows"][row.title]["missed"] == (["time", "waits"] if on_the_mock else ["time"])
    assert "x of 0.1x MISSED" in capsys.readouterr().out
