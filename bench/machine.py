"""The CPU or the GPU under test: its arrays, its clock and its memory."""

import itertools
import statistics
import time
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

Calls = Sequence[Callable[[], Any]]


class Cpu:
    # Whose rows to run, and where PyTorch makes their inputs.
    name = device = "cpu"
    xp: Any = np
    # Inputs smaller than this are rotated, so that a cache does not serve them.
    rotate_bytes = 0
    _seconds = 0.4

    def array(self, tensor: Any) -> Any:
        return tensor.view(torch.int16).numpy().view("bfloat16") if tensor.dtype == torch.bfloat16 else tensor.numpy()

    def wait(self) -> None:
        pass

    def _elapsed_ms(self, calls: Calls, own_stream: bool) -> float:
        start = time.perf_counter()
        for call in calls:
            result = call()
        if own_stream:
            result.block_until_ready()
        return 1e3 * (time.perf_counter() - start)

    def time_ms(self, calls: Calls, own_stream: bool = False) -> float:
        """The median time of a call, over batches that take turns among `calls`."""
        turns = itertools.cycle(calls)
        self._elapsed_ms([next(turns)], own_stream)
        once = self._elapsed_ms([next(turns)], own_stream)
        batch = max(1, min(50, int(3 / once)))
        samples = max(3, min(25, int(1e3 * self._seconds / (once * batch))))
        return statistics.median(
            self._elapsed_ms(list(itertools.islice(turns, batch)), own_stream) / batch for _ in range(samples)
        )

    def once_ms(self, call: Callable[[], Any]) -> float:
        return self._elapsed_ms([call], False)

    def release(self) -> None:
        pass

    def extra_mib(self, call: Callable[[], Any]) -> float:
        """The most that a call holds beyond its inputs and its result."""
        tracemalloc.start()
        result = call()
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        del result
        return (peak - kept) / 2**20


class Gpu(Cpu):
    name = device = "cuda"
    rotate_bytes = 2**27
    _seconds = 0.15

    def __init__(self) -> None:
        import cupy

        self.xp = cupy

    def array(self, tensor: Any) -> Any:
        if tensor.dtype == torch.bfloat16:
            return self.xp.from_dlpack(tensor.view(torch.int16)).view("bfloat16")
        return self.xp.from_dlpack(tensor)

    def wait(self) -> None:
        torch.cuda.synchronize()

    def _elapsed_ms(self, calls: Calls, own_stream: bool) -> float:
        self.wait()
        if own_stream:
            return super()._elapsed_ms(calls, own_stream)
        start, end = self.xp.cuda.Event(), self.xp.cuda.Event()
        start.record()
        for call in calls:
            call()
        end.record()
        end.synchronize()
        return float(self.xp.cuda.get_elapsed_time(start, end))

    def extra_mib(self, call: Callable[[], Any]) -> float:
        pool = self.xp.cuda.MemoryPool()
        with self.xp.cuda.using_allocator(pool.malloc):
            result = call()
        self.wait()
        extra = pool.free_bytes()
        del result
        return float(extra / 2**20)

    def once_ms(self, call: Callable[[], Any]) -> float:
        # The first call fills the memory pool.
        call()
        return super().once_ms(call)

    def release(self) -> None:
        self.xp.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()

    def copy_bytes_per_ms(self) -> float:
        source = torch.rand(2**28, device="cuda")
        target = torch.empty_like(source)
        return float(2 * source.nbytes / self.time_ms([lambda: target.copy_(source)]))

    def host_ms(self, call: Callable[[], Any]) -> float:
        """The time to issue a call, without waiting for it."""
        call()
        self.wait()
        return statistics.median(Cpu._elapsed_ms(self, [call] * 100, False) / 100 for _ in range(15))
