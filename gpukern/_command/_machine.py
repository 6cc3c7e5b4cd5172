"""What a benchmark's record says about the machine that it ran on."""

import datetime
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

from ..backends.cuda import nvml, runtime
from ..backends.cuda.versions import cuda_versions

_LIBRARIES = ("gpukern", "numpy", "cupy", "torch", "torchao", "jax")


def describe(backend: str) -> dict[str, Any]:
    """`gpu` is the device in use as NVML knows it. It is None on a CPU, and for a stand-in that only answers CUDA."""
    processors = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", processors.read_text()) if processors.exists() else None
    gpus = nvml.gpus(runtime.pci_bus_id()) if backend == "cuda" else []
    versions = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    if backend == "cuda":
        versions |= cuda_versions()
    return {
        "backend": backend,
        "date": datetime.date.today().isoformat(),
        "cpu": f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores",
        "gpu": gpus[0] if gpus else None,
        "versions": {"python": platform.python_version()} | versions,
    }


def is_hardware(record: dict[str, Any]) -> bool:
    """Whether its times are those of a real CPU or GPU."""
    return record["backend"] in ("numpy", "native") or (record["backend"] == "cuda" and record["gpu"] is not None)


def label(record: dict[str, Any]) -> str:
    if not is_hardware(record):
        return f"NOT A GPU MEASUREMENT: NVML does not know the device of the {record['backend']} backend"
    return record["gpu"]["name"] if record["gpu"] else f"CPU, not a GPU: {record['cpu']}"
