"""The libraries that `gpukern bench` compares with: those that are installed and run where the backend does."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.dtypes import BFLOAT16


class PeerLibrary(NamedTuple):
    name: str
    module: Any
    # Copies a host array to where the library works.
    upload: Callable[[np.ndarray], Any]
    # Gives back the memory that it caches, which a small card needs for the next library.
    release: Callable[[], None] = lambda: None


def libraries(backend: str) -> list[PeerLibrary]:
    if backend == "cuda":
        return [_cupy(), *_pytorch("cuda")]
    return [PeerLibrary("NumPy", np, np.copy), *_pytorch("cpu")] if backend in ("numpy", "native") else []


def _cupy() -> PeerLibrary:
    import cupy

    return PeerLibrary("CuPy", cupy, cupy.asarray, cupy.get_default_memory_pool().free_all_blocks)


def _pytorch(device: str) -> list[PeerLibrary]:
    try:
        import torch
    except ImportError:
        return []
    if device == "cuda" and not torch.cuda.is_available():
        print("gpukern: PyTorch is left out, as it cannot use the GPU", file=sys.stderr)
        return []

    def upload(array: np.ndarray) -> Any:
        if array.dtype == BFLOAT16:
            return upload(array.view(np.int16)).view(torch.bfloat16)
        return torch.tensor(array, device=device)

    return [PeerLibrary("PyTorch", torch, upload, torch.cuda.empty_cache)]
