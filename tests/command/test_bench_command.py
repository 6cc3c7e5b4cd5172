import json

import numpy as np
import pytest

from gpukern import backends
from gpukern._command import _bench, _bench_peers, _bench_works, _diagnostics, _machine, main
from gpukern.backends.cuda import nvml, runtime

T4 = {"name": "Tesla T4"}


@pytest.fixture
def bench(monkeypatch, tmp_path, capsys):
    """Runs it with no self-test, and gives the status, what it printed and the record."""
    monkeypatch.setattr(_diagnostics, "faults", lambda: _diagnostics.Faults({}, {}))
    monkeypatch.setattr(_bench_peers, "_pytorch", lambda _: [])
    monkeypatch.setattr(_bench, "BATCH_MS", 0)

    def run(*words):
        path = tmp_path / "run.json"
        status = main(["bench", "--size=12", f"--output={path}", *words])
        return status, "".join(capsys.readouterr()), json.loads(path.read_text()) if path.exists() else None

    return run


@pytest.fixture
def on_numpy(monkeypatch):
    monkeypatch.setenv(backends.VARIABLE, "numpy")


def test_bench_times_each_family_and_says_on_what(backend, bench):
    status, printed, record = bench()
    assert (status, record["backend"], record["mismatches"], record["failed"]) == (0, backend.name, {}, {})
    rows = record["rows"]
    assert {row["family"] for row in rows.values()} == {"rounding", "random", "calibration", "boosting", "init"}
    assert all(row["first_call_ms"] > 0 for row in rows.values())
    assert ("of copy" in printed) == (backend.name == "cuda")
    first_words = {"numpy": "CPU, not a GPU", "native": "CPU, not a GPU", "emulated": "NOT A GPU MEASUREMENT"}
    assert printed.startswith(first_words.get(backend.name, _machine.label(record)))


def test_a_row_shows_its_speed_up_over_numpy(on_numpy, bench, monkeypatch):
    times = iter([2.0, 5.0])
    monkeypatch.setattr(_bench, "_median_ms", lambda *_, **__: next(times))
    status, printed, record = bench("--only=^norm")
    assert (status, list(record["rows"]), "mismatches" in record) == (0, ["normal"], False)
    (line,) = [line for line in printed.splitlines() if line.startswith("normal")]
    assert line.split()[-5:] == ["2", "ms", "5", "ms", "2.50x"]


def test_a_peer_that_fails_is_no_fault_of_ours(on_numpy, bench, monkeypatch):
    monkeypatch.setattr(_bench_works, "_generator", lambda _: 1 / 0)
    status, printed, record = bench("--only=^normal")
    assert status == 0
    assert "failed" in printed
    assert record["rows"]["normal"]["peers_failed"]["NumPy"].startswith("ZeroDivisionError")


@pytest.mark.parametrize(("only", "is_drawn"), [("normal", True), ("adamw", False)])
def test_the_chart_has_the_rows_with_a_peer(on_numpy, bench, tmp_path, only, is_drawn):
    pytest.importorskip("matplotlib")
    status, printed, _ = bench(f"--only={only}", f"--plot={tmp_path / 'chart.svg'}")
    assert (status, (tmp_path / "chart.svg").exists(), "not drawn" not in printed) == (0, is_drawn, is_drawn)


@pytest.mark.parametrize(
    ("word", "cause"),
    [("--only=(", "regular expression"), ("--only=nothing", "matches no row"), ("--plot=a.txt", "must end in .png")],
)
def test_a_bad_option_is_refused_before_anything_is_written(on_numpy, bench, word, cause):
    status, printed, record = bench(word)
    assert (status, record) == (2, None)
    assert cause in printed


@pytest.mark.parametrize(("known", "words"), [([T4], "Tesla T4"), ([], "NOT A GPU MEASUREMENT")])
def test_only_a_device_that_nvml_knows_is_called_a_gpu(monkeypatch, known, words):
    monkeypatch.setattr(runtime, "pci_bus_id", lambda: "0:1E.0")
    monkeypatch.setattr(nvml, "gpus", lambda _: known)
    assert _machine.label(_machine.describe("cuda")).startswith(words)


@pytest.mark.parametrize(("kind", "word"), [("mismatches", "MISMATCH bits"), ("crashes", "CRASH bits")])
def test_bench_fails_with_the_selftest_and_records_why(on_numpy, monkeypatch, bench, kind, word):
    found = _diagnostics.Faults({}, {})._replace(**{kind: {"bits": "0"}})
    monkeypatch.setattr(_diagnostics, "faults", lambda: found)
    status, printed, record = bench()
    assert (status, record[kind]) == (1, {"bits": "0"})
    assert word in printed


@pytest.mark.parametrize(("fault", "status", "goes_on"), [(RuntimeError, 1, True), (KeyboardInterrupt, 130, False)])
def test_bench_keeps_what_it_measured_before_a_fault(on_numpy, monkeypatch, bench, fault, status, goes_on):
    def gamma(*_, **__):
        raise fault

    monkeypatch.setattr(_bench_works.random, "gamma", gamma)
    got, _, record = bench()
    assert (got, "normal" in record["rows"], "Xavier" in record["rows"]) == (status, True, goes_on)


def results(library, name):
    """Of gpukern and of a peer, on the same inputs."""
    (work,) = [work for work in _bench_works.works(2**14) if work.name.startswith(name)]
    (peer,) = [peer for peer in _bench_peers.libraries("numpy") if peer.name == library]
    return work.ours(*work.inputs()), work.peers[library][0](peer.module, *map(peer.upload, work.inputs()))


@pytest.mark.parametrize("library", ["NumPy", pytest.param("PyTorch", marks=pytest.mark.frameworks)])
def test_the_peers_do_the_same_work(on_numpy, library):
    def as_array(result, dtype):
        return (
            (result if library == "NumPy" else result.view(-1).view(pytest.importorskip("torch").uint8).numpy())
            .view(dtype)
            .ravel()
        )

    ours, theirs = results(library, "stochastic_round to")
    assert np.abs(as_array(theirs, "int16") - ours.view("int16")).max() == 1
    ours, (codes, scales) = results(library, "quantize_blocks")
    assert np.array_equal(as_array(codes, "uint8"), ours.codes.view("uint8"))
    assert np.array_equal(as_array(scales, "uint8"), ours.scales.view("uint8"))
    ours, theirs = results(library, "discretize")
    assert np.abs(as_array(theirs, "int8") - ours.packed.ravel()).max() == 1
