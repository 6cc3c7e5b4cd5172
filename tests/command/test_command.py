import pytest

from gpukern import _selftest, backends
from gpukern._command import _diagnostics, main
from gpukern.backends import native
from gpukern.backends.cuda import nvml

T4 = {"name": "Tesla T4", "memory_mib": 15360, "compute_capability": "7.5", "driver": "580.1", "pci_bus_id": "0:1E.0"}


def test_info_names_the_backend_the_reason_and_the_gpu(monkeypatch, capsys):
    monkeypatch.setenv(backends.VARIABLE, "numpy")
    monkeypatch.setattr(nvml, "gpus", lambda: [T4])
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert "backend: numpy (forced by GPUKERN_BACKEND)" in printed
    assert ("native: available" in printed) == (native.why_unusable() is None)
    assert "GPU: Tesla T4, 15360 MiB, compute capability 7.5" in printed


@pytest.mark.parametrize(
    ("versions", "line"),
    [
        ({}, "CuPy cannot be imported"),
        ({"cupy": "14.2.0"}, "CuPy 14.2.0, no NVRTC, no driver"),
        ({"cupy": "14.2.0", "nvrtc": "12.9", "cuda_driver": "13.0"}, "CuPy 14.2.0, NVRTC 12.9, a driver for CUDA 13.0"),
    ],
)
def test_info_says_which_part_of_cuda_is_missing(monkeypatch, capsys, versions, line):
    monkeypatch.setattr(_diagnostics, "cuda_versions", lambda: versions)
    assert main(["info"]) == 0
    assert f"\nCUDA: {line}\n" in capsys.readouterr().out


def test_the_drivers_version_is_read_from_cudas_one_number(monkeypatch):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 12080)
    versions = _diagnostics.cuda_versions()
    assert (versions["cupy"], versions["cuda_driver"]) == (cupy.__version__, "12.8")


def test_selftest_passes(backend, capsys):
    assert main(["selftest"]) == 0
    count = len(_selftest.pinned())
    assert capsys.readouterr().out.startswith(f"{backend.name}: {count} of {count} results match")


def test_selftest_names_a_mismatch(monkeypatch, capsys):
    monkeypatch.setenv(backends.VARIABLE, "numpy")
    wrong = _selftest.pinned() | {"bits": "0"}
    monkeypatch.setattr(_selftest, "pinned", lambda: wrong)
    assert main(["selftest"]) == 1
    assert capsys.readouterr().out.startswith("MISMATCH bits")


def test_selftest_reports_a_crash_as_one_and_goes_on(monkeypatch, capsys):
    monkeypatch.setenv(backends.VARIABLE, "numpy")
    cases = {"normal": lambda: 1 / 0, "gamma": lambda: 1 / 0, "bits": _selftest.cases()["bits"]}
    monkeypatch.setattr(_selftest, "cases", lambda: cases)
    assert main(["selftest"]) == 1
    crash, summary = capsys.readouterr().out.splitlines()
    assert crash == "CRASH normal and 1 more: ZeroDivisionError: division by zero"
    assert summary.startswith("numpy: 1 of 3 results")
    assert summary.endswith("0 differ, and 2 crashed before giving one")


@pytest.mark.parametrize("command", ["info", "selftest"])
def test_a_bad_variable_is_a_one_line_error(monkeypatch, capsys, command):
    monkeypatch.setenv(backends.VARIABLE, "gpu")
    assert main([command]) == 2
    assert capsys.readouterr().err.startswith("gpukern: GPUKERN_BACKEND must be one of")
