"""The GPU under test. Device time comes from the replay of a CUDA graph, in which Python has no part."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from gpukern.backends.cuda import nvml

from .machine import Calls, Cpu, Timing

Replay = Callable[[], None]
# A graph holds this much work, so that the gap between two replays does not count.
GRAPH_MS, MOST_REPEATS_IN_A_GRAPH = 2, 64
BATCHES = 5
# What a wait for the device may add to a call.
WAIT_MS = 0.02


class Gpu(Cpu):
    """With a PyTorch that has no CUDA, inputs are made on the host and there are no peers."""

    name = "cuda"
    # Over twice an H100's L2 cache.
    rotate_bytes = 2**27
    seconds = 0.05

    def __init__(self) -> None:
        import cupy

        self.xp, self.device = cupy, "cuda" if torch.cuda.is_available() else "cpu"
        self._read_clocks = nvml.clock_reader(cupy.cuda.Device().pci_bus_id)
        # The default stream cannot be captured, so in this thread both libraries work on another.
        self._stream = self.xp.cuda.Stream(non_blocking=True)
        # Not `use()`, which the end of any later `with` of a stream would undo.
        self._stream.__enter__()
        if self.device == "cuda":
            torch.cuda.set_stream(torch.cuda.ExternalStream(self._stream.ptr))

    def array(self, tensor: Any) -> Any:
        if not tensor.is_cuda:
            return self.xp.asarray(super().array(tensor))
        if tensor.dtype == torch.bfloat16:
            return self.xp.from_dlpack(tensor.view(torch.int16)).view("bfloat16")
        return self.xp.from_dlpack(tensor)

    def wait(self) -> None:
        self.xp.cuda.Device().synchronize()

    def is_working(self) -> bool:
        """After a kernel's fault, CUDA refuses all further work in the process."""
        try:
            self.wait()
            torch.rand(1, device=self.device).item()
        except RuntimeError:
            return False
        return True

    def _elapsed_ms(self, calls: Calls, is_jax: bool) -> float:
        """By the host's clock, from an idle device to an idle device."""
        self.wait()
        return super()._elapsed_ms([*calls] if is_jax else [*calls, self.wait], is_jax)

    def timing(self, calls: Calls, library: str = "gpukern", hopeless_ms: float = math.inf) -> Timing:
        """Where a graph cannot hold the call, "ms" counts the host's part too, and "uncaptured" says why."""
        if library == "JAX":
            return {"ms": self.time_ms(calls, True, hopeless_ms), "uncaptured": "JAX works on a stream of its own"}
        once_ms = self._elapsed_ms(calls[:1], False)
        repeats = min(MOST_REPEATS_IN_A_GRAPH, math.ceil(GRAPH_MS / once_ms)) if self.seconds else 1
        turns = list(itertools.islice(itertools.cycle(calls), max(len(calls), repeats)))
        timing = {"host_us": self._issue_us(calls, once_ms)}
        try:
            replay = self._cupy_graph(turns) if library in ("gpukern", "CuPy") else self._torch_graph(turns)
        except Exception as error:
            return timing | {"ms": self.time_ms(calls, False, hopeless_ms), "uncaptured": repr(error)[:200]}
        ms, clocks = self._replayed_ms(replay)
        ms /= len(turns)
        # Work that went to another stream is not in the graph, and would seem to take no time.
        explained_ms = 4 * (ms + timing["host_us"] / 1e3 + WAIT_MS)
        if once_ms > explained_ms and (whole_ms := self.time_ms(calls)) > explained_ms:
            return timing | {"ms": whole_ms, "uncaptured": "the graph missed some of its work"}
        return timing | {"ms": ms, "clocks": clocks}

    def _issue_us(self, calls: Calls, once_ms: float) -> float:
        """The host's median time to issue a call. There are too few to fill the device's queue."""
        samples = []
        for call in itertools.islice(itertools.cycle(calls), max(1, min(21, int(500 * self.seconds / once_ms)))):
            start = time.perf_counter()
            call()
            samples.append(1e6 * (time.perf_counter() - start))
        self.wait()
        return statistics.median(samples)

    def _cupy_graph(self, calls: Calls) -> Replay:
        """Its memory returns to the pool at once, so nothing else may run until the last replay has ended."""
        self._stream.begin_capture()
        try:
            for call in calls:
                call()
        finally:
            graph = self._stream.end_capture()
        return lambda: graph.launch(self._stream)

    def _torch_graph(self, calls: Calls) -> Replay:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="relaxed")
        # A wait then raises before it has spoiled the capture, from which PyTorch would not recover.
        torch.cuda.set_sync_debug_mode("error")
        try:
            for call in calls:
                call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
            graph.capture_end()
        return graph.replay

    def _replayed_ms(self, replay: Replay) -> tuple[float, dict[str, Any]]:
        """The median over batches of replays, or a long replay's one time, and the clocks during one more."""
        # The first replay uploads the graph.
        self._elapsed_ms([replay], False)
        ms = self._elapsed_ms([replay], False)
        # A batch lasts hundreds of times longer than the wait at its end.
        batch = [replay] * max(1, math.ceil(1e3 * self.seconds / BATCHES / ms))
        if ms < 1e3 * self.seconds:
            ms = statistics.median(self._elapsed_ms(batch, False) for _ in range(BATCHES)) / len(batch)
        for queue in batch:
            queue()
        clocks = self._read_clocks()
        self.wait()
        return ms, clocks

    def extra_mib(self, call: Callable[[], Any]) -> float:
        """In CuPy's pool, or for a call on tensors in PyTorch's."""
        pool, has_tensors = self.xp.cuda.MemoryPool(), self.device == "cuda"
        if has_tensors:
            torch.cuda.reset_peak_memory_stats()
        with self.xp.cuda.using_allocator(pool.malloc):
            result = call()
        self.wait()
        extra = pool.free_bytes()
        if has_tensors:
            extra += torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        del result
        return float(extra / 2**20)

    def release(self) -> None:
        super().release()
        self.xp.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()

    def copy_bytes_per_ms(self, count: int) -> float:
        """The faster of the driver's copy and a kernel's, since cards differ in which that is."""
        source, target = (torch.rand(count, device=self.device) for _ in range(2))
        copies: Calls = [functools.partial(self.xp.copyto, self.array(target), self.array(source))]
        if self.device == "cuda":
            copies = [*copies, lambda: torch.neg(source, out=target)]
        times = []
        for copy in copies:
            copy()
            times.append(self.timing([copy])["ms"])
        return float(2 * source.nbytes / min(times))
