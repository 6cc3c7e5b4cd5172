"""For the tests that run on a GPU, or on the mock."""

import contextlib
import warnings

import pytest

from tests.interop.frameworks import from_torch, to_torch
from tests.support import assert_same_bits


def require_devices(count):
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < count:
        pytest.skip(f"needs {count} GPUs")


def require_cuda_tensors():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")


def to_cuda(array, device=0):
    require_cuda_tensors()
    require_devices(device + 1)
    return to_torch(array, f"cuda:{device}")


def assert_tensors(tensors, arrays):
    assert all(tensor.is_cuda for tensor in tensors)
    assert_same_bits([from_torch(tensor) for tensor in tensors], arrays)


@contextlib.contextmanager
def capturing():
    """Gives PyTorch's graph. It may stay empty, as it does when its one call is refused."""
    import torch

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield graph


def refused_in_a_graph():
    return pytest.raises((ValueError, RuntimeError, TypeError), match="captur")
