"""Every kernel through real CuPy and NVRTC: it compiles, takes what Python sends, and is the code we meant."""

import functools
import re
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern import _selftest
from gpukern.backends import native
from gpukern.backends.interface import AdamwOptions, Addition, BlockFormat, Codes, Stream, Trained
from gpukern.backends.plans import sources
from tests import emulator
from tests.kernels.nvrtc import compile_source
from tests.kernels.ptx import inexact, unasked_flushes
from tests.operations import test_custom_kernels
from tests.support import run_plan

pytestmark = pytest.mark.kernels
FILES = sorted(f"{path.parent.name}/{path.stem}" for path in sources.KERNELS.glob("*/*.cu"))
# It has no kernel until a user writes one.
FILES.remove(sources.CUSTOM)


def counted_step(device, step, *arrays):
    """As the PyTorch optimizer takes one."""
    trained = Trained(0, 0, AdamwOptions(step, 0.1, 0.9, 0.99, 1e-8, 0.0, 1.0, 0), *arrays)
    device.adamw_step([trained], 1.0, 0.0, Stream(0, 0, 0), True)


def rounded_back(device, narrow, wide):
    """As StochasticRounding does it, with too many for the short list."""
    device.add_lists([Addition(narrow, None, wide, 0, 0)] * 50, 1.0, 0.0, Stream(0, 0, 0))


def rarer_specializations():
    x, index = np.ones(20, np.float16), np.arange(20, dtype=np.uint8)
    gk.random.normal(x[:2, None, None], x[:6].reshape(2, 3), (2, 2, 3))
    gk.calibration.histogram(index, 20_001, (0, 20))
    strip, codes = np.zeros((16, 2), x.dtype), Codes(np.dtype("int8"), -128, 127)
    rotated = BlockFormat(16, x.dtype, x.dtype, axis=0, hadamard=1)
    mask = np.zeros(strip.shape, np.uint8)
    run_plan(emulator.BACKEND, lambda device, out, own: device.unsaturated(out, own, 1.0, 0, codes), mask, strip)
    run_plan(emulator.BACKEND, lambda device, own, kept: device.straight_through(own, own, kept), strip, mask)
    run_plan(emulator.BACKEND, lambda device, own: device.rotate_back(own, own, rotated), strip)
    run_plan(emulator.BACKEND, counted_step, np.zeros(()), *(np.ones(3, "bfloat16") for _ in range(4)))
    run_plan(emulator.BACKEND, rounded_back, np.ones(3, "bfloat16"), np.ones(3, "float32"))
    # Too many for the short list.
    gk.rounding.adamw_step(*([np.ones(3, "bfloat16") for _ in range(40)] for _ in range(4)), step=1, lr=0.1, rng=0)
    gk.rounding.quantize_blocks(np.ones((128, 4), "bfloat16"), "mxfp8", axis=0)
    gk.random.gamma(np.ones(4), np.ones(4), log=True)
    gk.random.truncated_normal(loc=index)
    gk.boosting.leaf_outputs(x, x.astype(np.float64), index, 5000)
    gk.boosting.discretize_gradients(x, x, stochastic=False, constant_hessian=True, max_abs=(1, 1))


@functools.cache
def launches():
    """For each file and specialization, the (kernel, arguments) that the real launch plans sent."""
    found = {file: {} for file in FILES}
    launch = emulator.RUNTIME.launch

    def record(own, formats, args):
        found[own.module[0]].setdefault(own.module, []).append((own.kernel, formats))
        launch(own, formats, args)

    with mock.patch.object(emulator.RUNTIME, "launch", record), gk.use_backend("emulated"):
        for call in (*_selftest.cases().values(), rarer_specializations):
            call()
    return found


def ptx_of(source, architecture=90):
    return compile_source(source, architecture, "ptx")[0].decode()


def declared(ptx, kernel):
    parameters = re.search(rf"\.entry {kernel}\((.*?)\)", ptx, re.DOTALL)[1].split(",")
    sizes = [re.search(r"\[(\d+)\]", parameter) for parameter in parameters]
    return [f"b8[{size[1]}]" if size else p.split()[1][1:] for p, size in zip(parameters, sizes, strict=True)]


def sent(formats):
    return [{"d": "f64", "q": "u64"}.get(format) or f"b8[{format.removesuffix('s')}]" for format in formats]


def local_memory(log, architecture=90):
    """The kernels that spill or keep an array on the stack.

    They are tuned for sm_90. Elsewhere ptxas may spill a few words, as it does where one register more would cost
    a multiprocessor a block.
    """
    pattern = r"properties for (\w+)\n\D*(\d+) bytes stack frame, (\d+) bytes spill stores"
    reports = re.findall(pattern, log)
    assert reports
    allowed = 0 if architecture == 90 else 32
    return [name for name, stack, spills in reports if max(int(stack), int(spills)) > allowed]


@pytest.mark.parametrize("file", FILES)
def test_every_kernel_is_launched_with_its_own_signature(file):
    reached = set()
    for module, calls in launches()[file].items():
        for name, args in calls:
            assert sent(args) == declared(ptx_of(sources.source(module)), name), (module, name)
            reached.add(name)
    assert reached == set(re.findall(r"^KERNEL\(.+?\) (\w+)\(", sources.spliced(f"{file}.cu"), re.MULTILINE))


@pytest.mark.every_architecture
@pytest.mark.parametrize("file", FILES)
def test_arithmetic_is_exact_and_keeps_subnormals(file, architecture):
    for module in launches()[file]:
        ptx = ptx_of(sources.source(module), architecture)
        assert not inexact(ptx), module
        assert not unasked_flushes(ptx), module


@pytest.mark.every_architecture
@pytest.mark.parametrize("file", FILES)
def test_it_compiles_with_no_warning_and_no_spill(file, architecture):
    for module in launches()[file]:
        image, log = compile_source(sources.source(module), architecture, "cubin")
        assert image.startswith(b"\x7fELF")
        assert "warning" not in log, log
        assert not local_memory(log, architecture), module


@pytest.mark.every_architecture
def test_a_users_kernel_compiles_with_no_warning_and_no_spill(architecture, monkeypatch):
    modules = set()
    monkeypatch.setattr(
        native.CpuRuntime, "launcher", lambda _, own, formats: modules.add(own.module) or (lambda *_: None)
    )
    with gk.use_backend("numpy"):
        list(test_custom_kernels.pinned_calls(np.array))
    assert len(modules) == 6
    for module in modules:
        _, log = compile_source(sources.source(module), architecture, "cubin")
        assert "warning" not in log, log
        assert not local_memory(log, architecture), module


def planted(parameters, body, threads="BLOCK"):
    return sources.spliced("common/formats.cuh") + f"KERNEL({threads}) planted({parameters}) {{ {body} }}"


def test_a_header_that_nvrtc_lacks_is_caught():
    cupy = pytest.importorskip("cupy")
    with pytest.raises(cupy.cuda.compiler.CompileException, match=r"stdint\.h"):
        compile_source("#include <stdint.h>", 90, "cubin")


@pytest.mark.parametrize("parameters", ["i64 n, f32 x", "i32 n, f64 x", "i64 n, i64 x", "i64 n", "i64 n, f64 x, f64 y"])
def test_a_wrong_signature_is_caught(parameters):
    assert declared(ptx_of(planted("i64 n, f64 x", "")), "planted") == sent(("q", "d"))
    assert declared(ptx_of(planted(parameters, "")), "planted") != sent(("q", "d"))


@pytest.mark.parametrize("value", ["fmaf(x[0], x[1], x[2])", "__logf(x[0])", "logf(x[0])", "__fdividef(x[0], x[1])"])
def test_inexact_arithmetic_is_caught(value):
    assert not inexact(ptx_of(planted("f32* x", "x[0] = square_root(x[0]) * x[1] + x[2];")))
    assert inexact(ptx_of(planted("f32* x", f"x[0] = square_root({value});")))


@pytest.mark.parametrize(
    ("value", "architecture"),
    [
        # How logits were once ranked. The source is all integers, and sm_90 keeps it so.
        ("bits & 1u << 31 ? ~bits : bits | 1u << 31", 120),
        ("to_bits(-x[0])", 90),
        ("x[0] == 0.0f", 90),
    ],
)
def test_a_lost_subnormal_is_caught(value, architecture):
    def flushes(value):
        body = f"const u32 bits = to_bits(ieee_add(x[0], 0.0f)); y[0] = {value};"
        return unasked_flushes(ptx_of(planted("f32* x, u32* y", body), architecture))

    assert flushes(value)
    assert not flushes("to_bits(absolute(x[0]) * x[1]) + to_bits(absolute(x[0] + x[1])) + is_finite(x[0])")


@pytest.mark.parametrize(("architecture", "threads"), [(90, 1024), (80, 512)])
def test_a_spill_is_caught(architecture, threads):
    each = '_Pragma("unroll") for (int i = 0; i < 100; ++i)'
    body = f"f64 kept[100]; {each} kept[i] = x[i]; {each} x[i] = kept[99 - i];"
    _, log = compile_source(planted("volatile f64* x", body, threads), architecture, "cubin")
    assert local_memory(log, architecture) == ["planted"]
