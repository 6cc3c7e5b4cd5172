"""Planted faults, to show that each of the emulator's checks can fail."""

import numpy as np
import pytest

from gpukern.backends.plans import sources
from tests.emulator import RUNTIME, KernelFault
from tests.emulator.arrays import POISON

pytestmark = pytest.mark.kernels
POISONED = POISON * 0x01010101


def run(body, blocks=1, shared=0):
    """Runs blocks of 64 threads on a fresh `out` of 64 words."""
    source = (
        sources.spliced("common/access.cuh")
        + f"KERNEL(64) planted(u32* out) {{\nconst int t = threadIdx.x;\n{body}\n}}"
    )
    out = RUNTIME.empty((64,), np.dtype(np.uint32))
    RUNTIME.launch_source(source, "planted", blocks, 64, [np.uint64(RUNTIME.address(out)).tobytes()], shared)
    return RUNTIME.download(out).tolist()


def test_collectives_and_atomics_work():
    body = """
        __shared__ u32 total;
        if (t == 0) total = 0;
        __syncthreads();
        atomicAdd(&total, (u32)__popc(__ballot_sync(~0u, t % 4 == 0)));
        __syncthreads();
        out[t] = total + __shfl_xor_sync(~0u, t, 1);"""
    assert run(body) == [64 * 8 + (t ^ 1) for t in range(64)]


@pytest.mark.parametrize(
    "body",
    ["", "__shared__ u32 fresh[64]; out[t] = ((volatile u32*)fresh)[t];", "out[t] = ((u32*)dynamic_shared())[t];"],
    ids=["global", "static shared", "dynamic shared"],
)
def test_fresh_memory_is_poisoned(body):
    assert run(body, shared=256) == [POISONED] * 64


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("out[t + 1] = 0;", "wrote outside an argument"),
        ("out[t - 1] = 0;", "wrote outside an argument"),
        ("((u32*)dynamic_shared())[t + 1] = 0;", "outside its shared memory"),
        ("if (t < 40) __syncthreads();", "do not reach the same barrier"),
        ("if (t < 32) __syncthreads();\nelse __syncthreads();", "do not reach the same barrier"),
        ("if (t % 2) out[t] = __shfl_sync(~0u, t, 1);", "do not reach the same shuffle"),
        ("out[t] = load<4>(out, 1, Whole{})[0];", "misaligned access"),
        ("store(out, 2, Whole{}, Run<u32, 4>{});", "misaligned access"),
    ],
)
def test_a_fault_is_reported_and_the_next_launch_works(body, message):
    with pytest.raises(KernelFault, match=message):
        run(body, shared=256)
    assert run("out[t] = t;") == list(range(64))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_missing_barrier_reads_poison(monkeypatch, reverse):
    monkeypatch.setattr(RUNTIME, "reverse", reverse)
    assert POISONED in run("__shared__ u32 staged[64]; staged[t] = t; out[t] = staged[63 - t];")


def test_reverse_order_exposes_a_race(monkeypatch):
    body = "out[0] = t; out[1] = blockIdx.x;"
    assert run(body, blocks=3)[:2] == [63, 2]
    monkeypatch.setattr(RUNTIME, "reverse", True)
    assert run(body, blocks=3)[:2] == [0, 0]


def test_plain_float32_arithmetic_flushes_subnormals():
    body = "const f32 x = from_bits<f32>(5); out[0] = to_bits(x + x);"
    body += "out[1] = x > (f32)0; out[2] = to_bits(ieee_add(x, x));"
    assert run(body)[:3] == [0, 0, 10]
