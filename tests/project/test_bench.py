"""What may be recorded, what the tables say of it, and the script for a GPU machine."""

import contextlib
import io
import json
import sys

import pytest

from bench import gpu, records, report, sass, tables

ROW = {"ms": 2.0, "checked_ms": 3.0, "extra_mib": 0, "bytes": 100, "commit": "abc", "targets": {}}
ROW |= {"peers": {"PyTorch sort": 3.0, "PyTorch compiled": 1.0}, "not_measured": {"JAX": ""}}
RUN = {"gpu": {"name": "G"}, "cpu": "C", "backend": "cuda", "date": "", "versions": {}, "failed": {}, "divisor": 1}
RUN |= {"copy_bytes_per_ms": 100, "order": ["normal, 2^9", "b", "c"], "rows": {"normal, 2^9": ROW, "b": ROW}}
SHORT = {key: RUN[key] for key in ("gpu", "cpu", "backend", "date", "versions", "failed", "copy_bytes_per_ms")}
SHORT |= {"gpukern_bench": 1, "size": 27, "mismatches": {}, "rows": {"n": {"family": "f", "ms": 2, "of_copy": 0.5}}}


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
    assert "| call | 15 | 30 | 2.00x | **missed**: 33.3% too long | **missed**: 20.0% too long |" in text
    assert "| work | not measured | 3 | 1 |" in text


def test_one_command_turns_a_gpu_machines_folder_into_the_tables(results, tmp_path, monkeypatch):
    for run in (RUN | {"rows": RUN["rows"] | {"c": ROW | {"ms": 8.0}}}, SHORT):
        records.write(tmp_path / "out", run)
    monkeypatch.setattr(sys, "argv", ["report", str(tmp_path / "out")])
    report.main()
    assert "## G: the `cuda` backend\n" in report.PAGE.read_text()
    assert "| f | n | 2 | 50% |" in report.PAGE.read_text()
    shown = (
        "| normal, 2^9 | PyTorch compiled | 0.50x |\n| c (**the worst row** of `cuda`) | PyTorch compiled | 0.12x |\n\n"
    )
    assert shown in report.README.read_text()


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (RUN | {"gpu": None}, "stand-in"),
        (SHORT | {"gpu": None}, "stand-in"),
        (RUN | {"gpu": None, "backend": "emulated"}, "stand-in"),
        (RUN | {"divisor": 2}, "only a share"),
        (SHORT | {"size": 12}, "smaller"),
        (SHORT | {"mismatches": {"bits": "0"}}, "self-test"),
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


@pytest.mark.parametrize(("on_gpu", "verdict"), [("digest ab", "ok"), ("digest cd", "FAILED"), ("", "FAILED")])
def test_the_quickstarts_digest_is_compared(on_gpu, verdict):
    assert gpu.same_digests(*(gpu.Outcome("", "ok", 0, text) for text in (on_gpu, "digest ab"))).verdict == verdict


def test_each_stage_names_files_that_exist(tmp_path):
    words = [word for stage in gpu.STAGES for job in gpu.jobs(stage, tmp_path) for word in job.command]
    files = [word for word in words if word.startswith("tests/")]
    assert "tests/kernels/test_gpu_launches.py" in files
    assert [file for file in files if not (gpu.ROOT / file).exists()] == []


LISTING = """
.text.copy:
.L_x_0:
        /*0000*/ @P1 BRA `(.L_x_1) ;
        /*0010*/ LDG.E.128 R4, [R2] ;
        /*0020*/ BRA `(.L_x_2) ;
.L_x_1:
        /*0030*/ LDG.E R4, [R2] ;
.L_x_2:
        /*0040*/ IMAD.WIDE.U32 R6, R4, R5, RZ ;
        /*0050*/ LOP3.LUT R4, R6, R7, R5, 0x96, !PT ;
        /*0060*/ I2FP.F32.S32 R4, R4 ;
        /*0070*/ F2F.F64.F32 R4, R4 ;
        /*0080*/ DADD R4, R4, R4 ;
        /*0090*/ @!P2 BRA `(.L_x_3) ;
        /*00a0*/ MUFU.RCP R4, R4 ;
.L_x_3:
        /*00b0*/ STG.E.64 [R8], R4 ;
        /*00c0*/ @P0 BRA `(.L_x_0) ;
.L_x_4:
        /*00d0*/ LDG.E.U16 R4, [R2] ;
        /*00e0*/ @P0 BRA `(.L_x_4) ;
"""


def test_the_hot_loop_is_the_wide_one_without_its_rare_paths_and_is_counted_by_pipe():
    loop = sass.hot_loop(LISTING, "copy")
    assert (loop.widths("LDG"), loop.widths("STG")) == ([16], [8])
    counts = {"issue": 11, "integer": 2, "multiply": 2, "float64": 1, "special": 1, "memory": 2}
    assert loop.per_byte() == {pipe: count / 24 for pipe, count in counts.items()}
