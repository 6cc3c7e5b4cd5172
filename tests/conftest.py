import os
import shutil
import signal
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import gpukern as gk
from gpukern import backends
from gpukern._interop import cache
from gpukern.backends import native
from gpukern.backends.cuda import runtime
from gpukern.backends.numpy import philox
from gpukern.backends.plans import Device, sources
from tests import emulator, mock_cuda

# JAX reads these once, in whichever test starts it: four devices on the host, so that arrays can be sharded, and no
# claim on most of a GPU's memory.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

emulator.register()
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

WHY_NOT = {
    "numpy": lambda: None,
    "emulated": lambda: None if sys.platform == "linux" and shutil.which("g++") else "it needs Linux and g++",
    "native": native.why_unusable,
    "cuda": runtime.why_unusable,
}
# Turing, Ampere, Ada, Hopper, and Blackwell's two. From 100 on, NVRTC compiles with a newer LLVM.
ARCHITECTURES = [75, 80, 89, 90, 100, 120]
CHOSEN = pytest.StashKey()


def pytest_addoption(parser):
    text = "default: all that can run, but native, which is slow to compile, only for the tests with its marker"
    parser.addoption("--backend", action="append", choices=list(WHY_NOT), help=text)
    parser.addoption("--all-architectures", action="store_true", help="compile for every GPU, and not only sm_90")
    parser.addoption("--require-all", action="store_true", help="fail where a package or a compiler is missing")
    parser.addoption("--no-memory-pool", action="store_true", help="so that compute-sanitizer sees each array's ends")


def pytest_configure(config):
    asked = config.getoption("--backend")
    for name in asked or (("emulated", "native") if config.getoption("--require-all") else ()):
        if reason := WHY_NOT[name]():
            raise pytest.UsageError(f"the {name} backend cannot run: {reason}")
    config.stash[CHOSEN] = asked or [name for name, why_not in WHY_NOT.items() if not why_not()]
    if config.getoption("--no-memory-pool"):
        import cupy

        cupy.cuda.set_allocator(None)


def pytest_report_header(config):
    return f"backends: {', '.join(config.stash[CHOSEN])}"


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        chosen = metafunc.config.stash[CHOSEN]
        if not metafunc.config.getoption("--backend"):
            chosen = [name for name in chosen if name != "native"]
        metafunc.parametrize("backend", chosen, indirect=True)
    if metafunc.definition.get_closest_marker("every_architecture"):
        chosen = ARCHITECTURES if metafunc.config.getoption("--all-architectures") else [90]
        metafunc.parametrize("architecture", chosen, ids="sm_{}".format)


def pytest_collection_modifyitems(config, items):
    chosen = config.stash[CHOSEN]
    items[:] = [
        i for i in items if not (i.get_closest_marker("against_reference") and i.callspec.params["backend"] == "numpy")
    ]
    for backend, marker in (("emulated", "kernels"), ("native", "native")):
        if backend not in chosen:
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]
    for item in items:
        if item.get_closest_marker("gpu") and "cuda" not in chosen:
            item.add_marker(pytest.mark.skip(reason="needs a GPU, or tests/mock_cuda"))
        elif item.get_closest_marker("mock_only") and not mock_cuda.is_running():
            item.add_marker(pytest.mark.skip(reason="needs tests/mock_cuda"))
        elif (marker := item.get_closest_marker("not_on_the_mock")) and mock_cuda.is_running():
            item.add_marker(pytest.mark.skip(reason=f"not on the mock of CUDA: {marker.args[0]}"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("frameworks"):
        reset_pytorch(pytest.importorskip("torch"))


def reset_pytorch(torch):
    """So that no test depends on those before it."""
    torch.manual_seed(0)
    # The first torch.compile turns this off for the whole process.
    torch.distributions.Distribution.set_default_validate_args(True)
    # Dynamo remembers which sizes changed, and stops compiling a function after a few versions.
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def fail_if_a_package_is_missing(config, report):
    if config.getoption("--require-all") and report.skipped and "could not import" in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}. Install it, or give the test the marker `frameworks`."


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    fail_if_a_package_is_missing(item.config, report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    # A file that skips never shows its markers. So .ci/run checks them again once the frameworks are installed.
    if collector.config.getoption("markexpr") != "not frameworks":
        fail_if_a_package_is_missing(collector.config, report)
    return report


@pytest.fixture
def monkeypatch(monkeypatch):
    """What a test patches must reach its calls, and no other test's."""
    cache.forget()
    yield monkeypatch
    cache.forget()


@pytest.fixture
def backend(request):
    """Forces each chosen backend in turn, so host arrays are copied to it and results copied back."""
    with gk.use_backend(request.param):
        yield backends.backend_for(None)


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A process in the background starts with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def put(backend):
    """Copies a host array into the backend's own memory."""
    return lambda array: backend.memory.upload(np.array(array, order="C"))


@pytest.fixture(params=[0, 0xFFFFFFFF], ids=["lowest word", "highest word"])
def extreme_word(request, backend, monkeypatch):
    """Makes every random word the same."""
    word, spliced, launch = request.param, sources.spliced, Device.launch
    if backend.runtime is None:
        monkeypatch.setattr(philox, "_identity", philox._identity.__wrapped__)
        monkeypatch.setattr(philox, "rounds", lambda left, *_: np.full((len(left), 4), word, np.uint32))
    else:
        forced = "return {{FORCED_WORD, FORCED_WORD, FORCED_WORD, FORCED_WORD}};"
        monkeypatch.setattr(sources, "spliced", lambda file: spliced(file).replace("return counter;", forced))
        macro = ("FORCED_WORD", f"{word}u")
        monkeypatch.setattr(
            Device, "launch", lambda device, m, *rest, **named: launch(device, (m[0], (*m[1], macro)), *rest, **named)
        )
    assert (backend.memory.download(gk.random.bits(4, rng=0)) == word).all()
    return word
