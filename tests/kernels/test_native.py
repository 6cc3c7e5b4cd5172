"""What is particular to the native backend: its compiler, its cache and its threads."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends import disk_cache, native
from gpukern.backends.plans import sources
from tests.support import ROOT, reference, run_plan

pytestmark = pytest.mark.native
DRAW = "int(gk.random.bits(10**6, rng=1).sum())"
EXPECTED = str(int(reference(gk.random.bits, 10**6, rng=1).sum()))


def start(script, folder, **variables):
    environment = os.environ | {"GPUKERN_BACKEND": "native", "XDG_CACHE_HOME": str(folder)} | variables
    command = [sys.executable, "-c", f"import gpukern as gk, os\n{script}"]
    return subprocess.Popen(command, cwd=ROOT, env=environment, text=True, stdout=-1, stderr=subprocess.STDOUT)


def output(process):
    return process.communicate(timeout=200)[0].strip()


def test_the_cache_survives_a_race_and_a_truncated_file(tmp_path):
    assert [output(p) for p in [start(f"print({DRAW})", tmp_path) for _ in range(3)]] == [EXPECTED] * 3
    assert (tmp_path / "gpukern").stat().st_mode & 0o777 == 0o700
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.so")}
    assert output(start(f"print({DRAW})", tmp_path)) == EXPECTED
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.so")} != {}
    for path in written:
        os.truncate(path, 5000)
    assert output(start(f"print({DRAW})", tmp_path)) == EXPECTED


def test_other_flags_get_another_library(tmp_path):
    for flags in ("", "-O1"):
        assert output(start(f"print({DRAW})", tmp_path, GPUKERN_CXXFLAGS=flags)) == EXPECTED
    assert len(list((tmp_path / "gpukern").iterdir())) == 2


def test_a_cache_that_cannot_be_written_or_trusted_is_not_used(tmp_path):
    # Permissions do not stop root, but a file in the folder's place does.
    (tmp_path / "file").touch()
    (tmp_path / "gpukern").mkdir()
    (tmp_path / "gpukern").chmod(0o777)
    for folder in (tmp_path / "file", tmp_path):
        assert output(start(f"print({DRAW})", folder)) == EXPECTED
    assert not list((tmp_path / "gpukern").iterdir())


def test_a_full_cache_does_no_harm(tmp_path):
    full = "os.fsync = lambda _: open('/dev/full', 'wb', 0).write(b'x')"
    assert output(start(f"{full}\nprint({DRAW})", tmp_path)) == EXPECTED
    assert not list(tmp_path.rglob("*.so"))


def test_with_no_compiler_the_error_says_what_to_install(tmp_path):
    assert "apt install g++" in output(start(DRAW, tmp_path, CXX=str(tmp_path / "missing")))


@pytest.mark.frameworks
def test_after_a_fork_and_beside_pytorch():
    script = f"""
import torch, warnings
warnings.simplefilter("ignore")
torch.rand(500, 500) @ torch.rand(500, 500)
first = {DRAW}
if os.fork() == 0:
    os._exit({DRAW} != first)
print(first, os.wait()[1])"""
    assert output(start(script, disk_cache.folder().parent, OMP_NUM_THREADS="4")) == f"{EXPECTED} 0"


@pytest.mark.parametrize(("variable", "threads"), [("1", 1), ("5,2", 5), ("", None), ("0", None), ("many", None)])
def test_it_honours_omp_num_threads(monkeypatch, variable, threads):
    used, launcher = [], native._launcher
    monkeypatch.setattr(native, "_launcher", lambda *key: lambda *args: used.append(args[2]) or launcher(*key)(*args))
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    with gk.use_backend("native"):
        gk.random.bits(2**24, rng=1)
        gk.random.bits(100, rng=1)
    assert used == [threads or len(os.sched_getaffinity(0)), 1]


WAITS_FOR_A_FLAG = """
KERNEL(BLOCK) waits(volatile i64* words) {
    while (!words[0]) words[1] = words[1] + 1;
}"""


@pytest.fixture
def wait_for_a_flag(monkeypatch):
    """Launches one block that runs until words[0] is set, and has a signal arrive while it runs."""
    monkeypatch.setattr(native, "source", lambda _: sources.spliced("common/portable.cuh") + WAITS_FOR_A_FLAG)

    def wait(device, words):
        device.launch(("waits", ()), "waits", 1, words)

    def launch(words, handler):
        def once_it_runs(*arguments):
            if words[1]:
                signal.setitimer(signal.ITIMER_REAL, 0)
                handler(*arguments)

        before = signal.signal(signal.SIGALRM, once_it_runs)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        try:
            run_plan(native.NativeBackend(), wait, words, in_place=False)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)

    return launch


def test_ctrl_c_stops_a_launch_in_the_middle_of_a_block(wait_for_a_flag):
    words = np.zeros(2**20, np.int64)
    with pytest.raises(KeyboardInterrupt):
        wait_for_a_flag(words, signal.default_int_handler)
    turns = words[1]
    with gk.use_backend("numpy"):
        gk.random.bits(10**6, rng=1)
    assert words[1] == turns > 0, "the kernel still runs"


def test_a_signal_whose_handler_returns_lets_the_launch_finish(wait_for_a_flag):
    words = np.zeros(2**20, np.int64)
    wait_for_a_flag(words, lambda *_: words[:1].fill(1))
    assert words[0] == 1
