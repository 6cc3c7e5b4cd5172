"""The mock of CUDA catches the faults that it is there for, and its instructions give NumPy's answers."""

import ml_dtypes
import numpy as np
import pytest

from tests.mock_cuda import cost
from tests.support import any_bits, assert_same_bits

pytestmark = [pytest.mark.gpu, pytest.mark.mock_only]


@pytest.fixture
def cp():
    import cupy

    return cupy


def launch(cp, body, address, threads=32):
    kernel = cp.RawKernel(f'extern "C" __global__ void planted(unsigned* x) {{ {body} }}', "planted")
    kernel((1,), (threads,), (np.uint64(address),))
    cp.cuda.Device().synchronize()


FAULTS = {
    "illegal address in st.global": "x[threadIdx.x + 1] = 1;",
    "illegal address in ld.global": "x[0] = x[(int)threadIdx.x - 1];",
    "illegal address in st.shared": "__shared__ unsigned s[8]; s[threadIdx.x] = 1; __syncthreads(); *x = s[*x & 7];",
    "misaligned address": "*(unsigned long long*)(x + 1) = 1;",
    "different barriers": 'if (threadIdx.x < 8) asm volatile("bar.sync 0;"); else asm volatile("bar.sync 1;");',
    "others never reach": "if (threadIdx.x < 8) *x = __shfl_sync(~0u, *x, 1); __syncthreads();",
    "unsupported pmevent": 'asm volatile("pmevent 1;");',
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_kernel_is_caught(cp, capfd, message):
    # Outside the pool, so that the mock knows its ends.
    memory = cp.cuda.Memory(32 * 4)
    launch(cp, "x[threadIdx.x] = 1;", memory.ptr)
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError):
        launch(cp, FAULTS[message], memory.ptr)
    assert message in capfd.readouterr().err


def test_memory_of_another_device_is_caught(cp):
    with cp.cuda.Device(1):
        x = cp.zeros(32, np.uint32)
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError):
        launch(cp, "x[threadIdx.x] = 1;", x.data.ptr)


def test_work_on_a_stream_that_nothing_waits_for_has_not_run(cp):
    x = cp.zeros(3)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        x.fill(1)
    assert x.tolist() == [0, 0, 0]
    stream.synchronize()
    assert x.tolist() == [1, 1, 1]


def test_launches_waits_and_uploads_are_counted(cp):
    x, host = cp.ones(64), np.empty(64)
    assert cost.counts(lambda: x + x)[:3] == (1, 0, 0)
    assert cost.counts(lambda: (x + cp.asarray(host) + x).get())[:3] == (2, 1, 1)
    assert cost.counts(lambda: x.data.copy_to_host_async(host.ctypes.data, host.nbytes))[:3] == (0, 1, 0)
    assert cost.counts(lambda: x + x).path < cost.counts(lambda: cp.tile(x, 1000)).path


def signed_field(a, b):
    return a.view(np.int32) << 20 >> 24


def e4m3_pair(a, b):
    high, low = (np.clip(x.view(np.float32), -448, 448).astype(ml_dtypes.float8_e4m3fn).view(np.uint8) for x in (a, b))
    return high.astype(np.uint32) << 8 | low


def on_floats(function):
    return lambda a, b: function(a.view(np.float32), b.view(np.float32))


# The result is %0, and the operands %1 and %2. All are of 32 bits.
INSTRUCTIONS = {
    "mul.hi.u32 %0, %1, %2;": lambda a, b: (a.astype(np.uint64) * b >> 32).astype(np.uint32),
    "mul.hi.s32 %0, %1, %2;": lambda a, b: (a.view(np.int32).astype(int) * b.view(np.int32) >> 32).astype(np.int32),
    "rem.s32 %0, %1, 1000;": lambda a, b: np.fmod(a.view(np.int32), 1000),
    "min.s32 %0, %1, %2;": lambda a, b: np.minimum(a.view(np.int32), b.view(np.int32)),
    "shr.s32 %0, %1, 40;": lambda a, b: a.view(np.int32) >> 31,
    "shf.l.wrap.b32 %0, %1, %2, 37;": lambda a, b: b << 5 | a >> 27,
    "bfe.s32 %0, %1, 4, 8;": signed_field,
    "bfe.u32 %0, %1, 28, 8;": lambda a, b: a >> 28,
    "bfi.b32 %0, %1, %2, 8, 8;": lambda a, b: b & 0xFFFF00FF | (a & 255) << 8,
    "prmt.b32 %0, %1, %2, 0x7632;": lambda a, b: a >> 16 | b & 0xFFFF0000,
    "min.u16x2 %0, %1, %2;": lambda a, b: np.minimum(a.view(np.uint16), b.view(np.uint16)),
    "dp2a.lo.u32.u32 %0, %1, %2, 7;": lambda a, b: (a & 0xFFFF) * (b & 255) + (a >> 16) * (b >> 8 & 255) + 7,
    "popc.b32 %0, %1;": lambda a, b: np.bitwise_count(a).astype(np.uint32),
    "clz.b32 %0, %1;": lambda a, b: 32 - np.frexp(a)[1],
    "shfl.sync.bfly.b32 %0, %1, 5, 31, -1;": lambda a, b: a[np.arange(a.size) ^ 5],
    "add.rn.f32 %0, %1, %2;": on_floats(np.add),
    "div.rn.f32 %0, %1, %2;": on_floats(np.divide),
    "max.f32 %0, %1, %2;": on_floats(np.maximum),
    "mul.ftz.f32 %0, %1, 0f3F800000;": lambda a, b: np.where(a & 0x7F800000, a, a & 0x80000000),
    "cvt.rn.f32.u32 %0, %1;": lambda a, b: a.astype(np.float32),
    "cvt.rz.f32.u32 %0, %1;": lambda a, b: (a.astype(float).view(np.uint64) >> 29 << 29).view(float).astype(np.float32),
    "cvt.rzi.s32.f32 %0, %1;": on_floats(lambda x, y: np.clip(x.astype(float), -(2**31), 2**31 - 1).astype(np.int32)),
    "cvt.rn.bf16x2.f32 %0, %1, %2;": lambda a, b: np.stack([b, a], 1).view(np.float32).astype("bfloat16").ravel(),
    "{.reg .b16 h; cvt.rn.satfinite.e4m3x2.f32 h, %1, %2; cvt.u32.u16 %0, h;}": e4m3_pair,
}


@pytest.mark.parametrize("ptx", INSTRUCTIONS)
def test_an_instruction_gives_numpys_answer(cp, ptx):
    floats = any_bits(np.float32)
    a, b = floats[np.isfinite(floats)][: 2 * 4096].view(np.uint32).reshape(2, -1)
    source = f"""extern "C" __global__ void own(unsigned* y, const unsigned* a, const unsigned* b) {{
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        asm("{ptx}" : "=r"(y[i]) : "r"(a[i]), "r"(b[i]));
    }}"""
    result = cp.empty(a.shape, np.uint32)
    cp.RawKernel(source, "own")((a.size // 256,), (256,), (result, cp.asarray(a), cp.asarray(b)))
    with np.errstate(all="ignore"):
        assert_same_bits(result.get(), INSTRUCTIONS[ptx](a, b).view(np.uint32))
