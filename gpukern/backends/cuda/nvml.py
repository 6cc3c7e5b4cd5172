"""What NVML knows of this machine's GPUs. It works without CUDA, and starts none."""

from collections.abc import Callable
from typing import Any

import pynvml

_QUERIES: dict[str, Callable[[Any], Any]] = {
    "name": pynvml.nvmlDeviceGetName,
    "pci_bus_id": lambda gpu: pynvml.nvmlDeviceGetPciInfo(gpu).busId,
    "driver": lambda _: pynvml.nvmlSystemGetDriverVersion(),
    "compute_capability": lambda gpu: "{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(gpu)),
    "memory_mib": lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).total >> 20,
}
_CLOCKS: dict[str, Callable[[Any], Any]] = {
    "sm_clock_mhz": lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM),
    "memory_clock_mhz": lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM),
    "throttle_reasons": lambda gpu: hex(pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)),
}


def _ask(query: Callable[[Any], Any], gpu: Any) -> Any:
    try:
        return query(gpu)
    except pynvml.NVMLError:
        return "unknown"


def gpus(pci_bus_id: str | None = None) -> list[dict[str, Any]]:
    """Every GPU, or the one at `pci_bus_id` (CUDA numbers them differently). Empty with no driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        if pci_bus_id:
            handles = [pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)]
        else:
            handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
        return [{field: _ask(query, gpu) for field, query in _QUERIES.items()} for gpu in handles]
    except pynvml.NVMLError:
        return []
    finally:
        pynvml.nvmlShutdown()


def clock_reader(pci_bus_id: str) -> Callable[[], dict[str, Any]]:
    """Reads one GPU's clocks, quickly enough to catch it under load. The reading is empty if NVML cannot see it."""
    try:
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
    except pynvml.NVMLError:
        return dict
    return lambda: {field: _ask(query, gpu) for field, query in _CLOCKS.items()}
