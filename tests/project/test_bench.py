"""What may be recorded, what the tables say of it, and the script for a GPU machine."""

import contextlib
import io
import json
import sys

import pytest

from bench import gpu, records, report, tables

ROW = {"ms": 2.0, "checked_ms": 3.0, "extra_mib": 0, "bytes": 100, "commit": "abc", "targets": {}}
ROW |= {"peers": {"PyTorch sort": 3.0, "PyTorch compiled": 1.0}, "not_measured": {"JAX": ""}}
RUN = {"gpu": {"name": "G"}, "cpu": "C", "backend": "cuda", "date": "", "versions": {}, "failed": {}, "divisor": 1}
RUN |= {"copy_bytes_per_ms": 100, "order": ["normal, 2^9", "b", "c"], "rows": {"normal, 2^9": ROW, "b": ROW}}
SHORT = {key: RUN[key] for key in ("gpu", "cpu", "backend", "date", "versions", "failed", "copy_bytes_per_ms")}
SHORT |= {"gpukern_bench": 1, "size": 27, "mismatches": {}, "rows": {"n": {"family": "f", "ms": 2, "of_copy": 0.5}}}
HOST = {key: RUN[key] for key in ("gpu", "cpu", "backend", "date", "versions")} | {"x_plus_x_us": 5, "commit": "abc"}
HOST |= {"rows": {"small": {"us": 15, "time": 3, "targets": {"time": 2.5}}}, "not_measured": {"other": "why"}}


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "RESULTS", tmp_path / "results")
    for name in ("PAGE", "README"):
        copy = tmp_path / getattr(report, name).name
        copy.write_text(getattr(report, name).read_text())
        monkeypatch.setattr(report, name, copy)
    return records.RESULTS


def test_a_missed_target_says_by_how_much():
    targets = {"copy": 0.75, "eager PyTorch": 1.5, "fastest": 1, "JAX": 2}
    run = RUN | {
        "order": ["work"],
        "rows": {"work": ROW | {"targets": targets}},
        "host_us": {"call": {"array": 15, "tensor": 30}},
    }
    text = tables.sections([run])
    assert "| PyTorch compiled | 0.50x | 75% of copy | **missed**: 50.0% too long |" in text
    assert "| 1.5x eager PyTorch | met |" in text
    assert "| 1x fastest | **missed**: 100.0% too long |" in text
    assert "| 2x JAX | not measured |" in text
    assert "| call | 15 | 30 | 2.00x | **missed**: 33.3% too long |" in text
    assert "| work | not measured | 3 | 1 |" in text


def test_a_gpu_table_keeps_host_and_device_apart_and_says_what_is_missing():
    clocks = {"sm_clock_mhz": 1980, "memory_clock_mhz": 2619}
    graphed = ROW | {"ms": 0.5, "host_us": 17.0, "clocks": clocks, "targets": {"fastest": 1, "b": 5, "ms": 0.4}}
    uncaptured = ROW | {"uncaptured": "it waits", "clocks": clocks | {"sm_clock_mhz": 1755}}
    run = RUN | {"rows": {"normal, 2^9": graphed, "b": uncaptured}}
    text = tables.sections([run])
    assert "| normal, 2^9 | 0.5 | 17 |" in text
    assert "| 1x fastest | met, of the peers measured |" in text
    assert "| 5x b | **missed**: 25.0% too long |" in text
    assert "| b | 2 (no graph) |" in text
    assert "| c | not measured |" in text
    assert "at 1,755 to 1,980 MHz, and the memory at 2,619 MHz" in text
    assert "| G | `cuda` | 2 of 3 | 1 | 2 | 0 |" in tables.overview([run])


def test_one_command_turns_a_gpu_machines_folder_into_the_tables(results, tmp_path, monkeypatch):
    for run in (RUN | {"rows": RUN["rows"] | {"c": ROW | {"ms": 8.0}}}, SHORT, HOST):
        records.write(tmp_path / "out", run)
    monkeypatch.setattr(sys, "argv", ["report", str(tmp_path / "out")])
    report.main()
    assert "## G: the `cuda` backend\n" in report.PAGE.read_text()
    assert "| f | n | 2 | 50% |" in report.PAGE.read_text()
    assert "| small | 15 | 3.00x | 2.5x | **missed**: 20.0% too long |\n| other | not" in report.PAGE.read_text()
    shown = (
        "| normal, 2^9 | PyTorch compiled | 0.50x |\n| c (**the worst row** of `cuda`) | PyTorch compiled | 0.12x |\n\n"
    )
    assert shown in report.README.read_text()


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (RUN | {"gpu": None}, "stand-in"),
        (SHORT | {"gpu": None}, "stand-in"),
        (HOST | {"gpu": None}, "stand-in"),
        (RUN | {"gpu": None, "backend": "emulated"}, "stand-in"),
        (RUN | {"divisor": 2}, "only a share"),
        (SHORT | {"size": 12}, "smaller"),
        (SHORT | {"mismatches": {"bits": "0"}}, "self-test"),
        (SHORT | {"crashes": {"bits": "an error"}}, "self-test"),
    ],
)
def test_what_is_no_measurement_is_never_recorded(results, run, cause):
    with pytest.raises(ValueError, match=cause):
        records.record(run)
    assert not results.exists()


def test_rows_are_recorded_again_one_by_one_but_never_mixed_between_machines(results):
    def times_after(**changes):
        records.record(RUN | changes)
        return {name: row["ms"] for name, row in json.loads((results / "cuda.json").read_text())["rows"].items()}

    again = {"b": ROW | {"ms": 5.0}}
    assert times_after() == {"normal, 2^9": 2, "b": 2}
    assert times_after(rows=again) == {"normal, 2^9": 2, "b": 5}
    assert times_after(rows={}, failed={"b": "error"}) == {"normal, 2^9": 2}
    assert times_after(rows=again, gpu={"name": "another"}) == {"b": 5}


@pytest.mark.parametrize(
    ("ending", "seconds", "verdict"), [("", 60, "ok"), ("exit 1", 60, "FAILED"), ("sleep 200 & wait", 1, "CUT OFF")]
)
def test_a_job_keeps_what_it_wrote_however_it_ends(ending, seconds, verdict):
    log, job = io.StringIO(), gpu.Job("job", ["sh", "-c", f"echo first\n{ending}"])
    with contextlib.ExitStack() as cleanup:
        assert gpu.run(job, seconds, log, cleanup).verdict == verdict
    assert log.getvalue() == "job| first\n"


@pytest.mark.parametrize("ending", [f"exit {gpu.RESUME_STATUS}", "kill -SEGV $$"])
def test_a_benchmark_that_crashes_is_resumed(ending):
    job = gpu.Job("ours", ["sh", "-c", f'echo "[$1]"; [ "$1" = --resume ] || {ending}', "sh"])
    log = io.StringIO()
    with contextlib.ExitStack() as cleanup:
        assert gpu.run_to_the_end(job, 60, log, cleanup).verdict == "ok"
    assert log.getvalue() == "ours| []\nours| [--resume]\n"


def test_each_stage_names_files_that_exist(tmp_path):
    words = [word for stage in gpu.STAGES for job in gpu.jobs(stage, tmp_path) for word in job.command]
    files = [word for word in words if word.startswith("tests/")]
    assert "tests/kernels/test_gpu_launches.py" in files
    assert [file for file in files if not (gpu.ROOT / file).exists()] == []
