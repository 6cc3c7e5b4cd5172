"""The example calls as functions of `put`, which makes some library's array of a NumPy array."""

import dataclasses
import functools
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern import boosting, calibration, random, rounding
from gpukern._selftest._example_calls import EXAMPLES
from tests import calls
from tests.calls import positive
from tests.support import BFLOAT16, ROOT

X = positive(23, 70)
SIGNED = (X - 3) * np.exp2(np.arange(23, dtype=np.float32) % 7)[:, None]
G, H = SIGNED.reshape(-1), X[::-1].reshape(-1)
LEAVES = np.arange(G.size, dtype=np.int32) % 5
BINNED = (np.arange(G.size * 3) % 11).astype(np.uint8).reshape(-1, 3)


def _given_maxima(put):
    return boosting.discretize_gradients(put(G), put(H), max_abs=(put(np.array(300.0)), 7), rng=3)


def _logits(put):
    by_row = {"temperature": put(X[:, 0]), "row_seeds": put(LEAVES[:23]), "row_steps": 0, "top_k": list(range(23))}
    return random.sample_logits(put(SIGNED.astype(BFLOAT16)), **by_row)


def _blocks(put):
    blocks = rounding.quantize_blocks(put(SIGNED), "nvfp4", global_scale=0.25, stochastic=True, rng=3)
    return blocks, rounding.dequantize_blocks(blocks, "bfloat16")


def _histogram(put):
    x = put(SIGNED)
    counts, edges = calibration.histogram(x, 31, (x.min(), x.max()))
    return counts, edges, calibration.entropy_threshold(counts, edges, 5), calibration.entropy_curve(counts, edges, 5)


def _streaming(put):
    first, second = (calibration.Histogram(1, 64).update(put(part)) for part in (SIGNED[:3], SIGNED[3:]))
    return calibration.Histogram(1, 64).merge(first).merge(second).update(put(X)).threshold(percentile=90)


def _leaf_sums(put):
    sums = boosting.leaf_sums(put(G), put(H), put(LEAVES), 5)
    return sums.merge(boosting.leaf_sums(H, H, LEAVES, 5)).gradients, sums.hessians, sums.outputs(l1=1.0)


# Other libraries' arrays beside lists, numbers and one another, which the examples do not mix.
_MIXED = {
    "with a list": lambda put: random.gamma(put(X), list(range(1, 71)), rng=3),
    "options by row": _logits,
    "given maxima": _given_maxima,
    "nvfp4 with its scale": _blocks,
    "booleans": lambda put: random.multinomial(put(X > 2), 2, rng=3),
}
_MIXED_WITH_STATE = {
    "step": lambda put: random.gamma(put(X), rng=gk.Key(3, put(np.array(5)))),
    "batches": lambda put: calibration.calibrate(map(put, SIGNED), percentile=90),
    "a range from arrays": _histogram,
    "merged histograms": _streaming,
    "LeafSums": _leaf_sums,
}
# `bits` and `integers` read only their array's shape, and a Histogram's counts are NumPy's.
_OWN_KIND = [
    e for e in EXAMPLES if e.arrays and e.name not in ("bits", "integers", "Histogram", "Histogram by channel")
]
# Dask takes these, JAX takes CASES, and PyTorch also WRITING.
CHUNKED = {example.name: example.run for example in _OWN_KIND if not example.needs} | _MIXED
CASES = CHUNKED | {example.name: example.run for example in _OWN_KIND if example.needs == "state"} | _MIXED_WITH_STATE
WRITING = {example.name: example.run for example in _OWN_KIND if example.needs == "writes"}
TRACEABLE = {example.name: example for example in EXAMPLES if example.needs != "state"}


def arrays_of(result):
    parts = [vars(part).values() if dataclasses.is_dataclass(part) else [part] for part in calls.arrays_of(result)]
    return [value for part in parts for value in part if hasattr(value, "dtype")]


@functools.cache
def expected(name):
    with gk.use_backend("numpy"):
        return arrays_of((CASES.get(name) or TRACEABLE[name].run)(np.array))


def with_step(example):
    """The example as a function of its key's step and its arrays, which gives a flat list."""

    def call(step, *arrays):
        key = example.options.get("rng")
        traced = {"rng": gk.Key(key.seed, step, key.name)} if key else {}
        return calls.arrays_of(example.call(*arrays, **example.options | traced))

    return call


def expected_at(example, step, arrays):
    with gk.use_backend("numpy"):
        return [np.asarray(result) for result in with_step(example)(step, *map(np.array, arrays))]


def other_values(example):
    """Arrays as valid as the example's own, so that a result frozen into a trace shows."""
    return [array[::-1].copy() if array.ndim else array for array in example.arrays]


def run_ranks(module, folder, ranks, *arguments):
    """Runs `python -m module FOLDER RANK ARGUMENT...` for each rank, and returns what each left in RANK.pickle."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "GPUKERN_BACKEND": "numpy", "OMP_NUM_THREADS": "1"}
    commands = [[sys.executable, "-m", module, folder, *map(str, (rank, *arguments))] for rank in range(ranks)]
    processes = [subprocess.Popen(command, cwd=ROOT, env=environment) for command in commands]
    try:
        assert [process.wait(600) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(ranks)]


def import_jax():
    return pytest.importorskip("jax")


def to_torch(array, device="cpu"):
    import torch

    bits = torch.from_numpy(np.array(array).view(f"i{array.itemsize}"))
    return bits.to(device).view(getattr(torch, array.dtype.name))


def from_torch(tensor):
    import torch

    bits = tensor.detach().view(getattr(torch, f"int{8 * tensor.itemsize}"))
    return bits.cpu().numpy().view(str(tensor.dtype).removeprefix("torch."))
