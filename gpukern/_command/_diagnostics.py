"""`gpukern info` and `gpukern selftest`."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from .. import __version__, _selftest
from .._core.keys import STREAM_VERSION
from ..backends import backend, native, use_backend, why_chosen
from ..backends.cuda import nvml, runtime
from ..backends.cuda.versions import cuda_versions

MOST_COMPILERS = 16


def _cuda_line() -> str:
    if not (versions := cuda_versions()):
        return "CuPy cannot be imported"
    nvrtc = f"NVRTC {versions['nvrtc']}" if "nvrtc" in versions else "no NVRTC"
    driver = f"a driver for CUDA {versions['cuda_driver']}" if "cuda_driver" in versions else "no driver"
    return f"CuPy {versions['cupy']}, {nvrtc}, {driver}"


def info() -> int:
    """Print the backend, why it was chosen, the versions of what it runs on, and the GPUs."""
    print(f"gpukern {__version__}, stream version {STREAM_VERSION}, NumPy {np.__version__}")
    name = backend()
    print(f"backend: {name} ({why_chosen()})")
    reason = native.why_unusable()
    print(f"native: {f'not available ({reason})' if reason else 'available; GPUKERN_BACKEND=native chooses it'}")
    print(f"CUDA: {_cuda_line()}")
    gpus = nvml.gpus()
    in_use = [gpu["pci_bus_id"] for gpu in nvml.gpus(runtime.pci_bus_id())] if name == "cuda" else []
    for gpu in gpus:
        print(
            "GPU: {name}, {memory_mib} MiB, compute capability {compute_capability}, driver {driver}, "
            "bus {pci_bus_id}".format(**gpu)
            + (" (in use)" if gpu["pci_bus_id"] in in_use else "")
        )
    if not gpus:
        print("GPU: none that NVML can see")
    return 0


class Faults(NamedTuple):
    """By example call."""

    # The digest that it gave instead of its pinned one.
    mismatches: dict[str, str]
    # The error that it raised instead of giving a result.
    crashes: dict[str, str]


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


def faults() -> Faults:
    name, pinned, cases = backend(), _selftest.pinned(), _selftest.cases()

    def digest_of(case: str) -> str:
        with use_backend(name):
            return _selftest.digest(cases[case]())

    found = Faults({}, {})
    # On a first run nearly all the time goes to compilers, which run without the GIL.
    pool = ThreadPoolExecutor(min(MOST_COMPILERS, os.cpu_count() or 1))
    try:
        running = {case: pool.submit(digest_of, case) for case in cases}
        for case, result in tqdm(running.items(), "self-test", leave=False, disable=None):
            # One kernel that does not compile must not hide the others' results.
            if error := result.exception():
                found.crashes[case] = one_line(error)
            elif result.result() != pinned.get(case):
                found.mismatches[case] = result.result()
    finally:
        pool.shutdown(cancel_futures=True)
    return found


def verdict(found: Faults) -> str:
    pinned, count = _selftest.pinned(), len(_selftest.cases())
    lines = [f"MISMATCH {case}: got {got}, pinned {pinned.get(case)}" for case, got in found.mismatches.items()]
    # After a fault on a GPU, every later call raises the same error.
    for error in dict.fromkeys(found.crashes.values()):
        first, *others = (case for case, own in found.crashes.items() if own == error)
        lines.append(f"CRASH {first}{f' and {len(others)} more' if others else ''}: {error}")
    matching = count - len(found.mismatches) - len(found.crashes)
    summary = f"{backend()}: {matching} of {count} results match stream version {STREAM_VERSION}"
    if any(found):
        summary += f"; {len(found.mismatches)} differ, and {len(found.crashes)} crashed before giving one"
    return "\n".join([*lines, summary])


def selftest() -> int:
    """Check that the backend gives the pinned bits. Exits with 1 on a mismatch or a crash."""
    found = faults()
    print(verdict(found))
    return 1 if any(found) else 0
