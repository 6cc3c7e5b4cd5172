"""The CPU under test: its arrays, its clock and its memory. gpu_machine.py has the GPU."""

import gc
import itertools
import math
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

Calls = Sequence[Callable[[], Any]]
# "ms", and what else the machine can tell.
Timing = dict[str, Any]


class Cpu:
    # Whose rows to run, and where PyTorch makes their inputs.
    name = device = "cpu"
    xp: Any = np
    # Inputs smaller than this are rotated, so that a cache does not serve them.
    rotate_bytes = 0
    # How long to repeat a call for, and how many tiny calls make one sample.
    seconds, tiny_batch = 0.25, 100

    def array(self, tensor: Any) -> Any:
        return tensor.view(torch.int16).numpy().view("bfloat16") if tensor.dtype == torch.bfloat16 else tensor.numpy()

    def wait(self) -> None:
        pass

    def _elapsed_ms(self, calls: Calls, is_jax: bool) -> float:
        start = time.perf_counter()
        for call in calls:
            result = call()
        if is_jax:
            sys.modules["jax"].block_until_ready(result)
        return 1e3 * (time.perf_counter() - start)

    def is_working(self) -> bool:
        return True

    def timing(self, calls: Calls, library: str = "gpukern", hopeless_ms: float = math.inf) -> Timing:
        """How long a call of `library` takes, which has run before."""
        return {"ms": self.time_ms(calls, library == "JAX", hopeless_ms)}

    def time_ms(self, calls: Calls, is_jax: bool = False, hopeless_ms: float = math.inf) -> float:
        """The median time of a call that has run before, over batches that take turns among `calls`.

        One that takes over `hopeless_ms`, and is too long to repeat for free, is timed once.
        """
        turns = itertools.cycle(calls)
        once = self._elapsed_ms([next(turns)], is_jax)
        if once > max(hopeless_ms, 1e3 * self.seconds):
            return once
        batch = max(1, min(50, int(3 / once)))
        samples = max(2, min(24, int(1e3 * self.seconds / (once * batch))))
        times = [self._elapsed_ms(list(itertools.islice(turns, batch)), is_jax) / batch for _ in range(samples)]
        return statistics.median([once, *times])

    def once_ms(self, call: Callable[[], Any]) -> float:
        return self._elapsed_ms([call], False)

    def host_us(self, calls: Calls) -> list[float]:
        """The time to issue each call, without waiting for it. They take turns, so that a slow spell hits all alike."""
        samples = []
        for _ in range(15):
            self.wait()
            samples.append([Cpu._elapsed_ms(self, [call] * self.tiny_batch, False) for call in calls])
        return [1e3 * statistics.median(times) / self.tiny_batch for times in zip(*samples, strict=True)]

    def release(self) -> None:
        gc.collect()

    def extra_mib(self, call: Callable[[], Any]) -> float:
        """The most that a call holds beyond its inputs and its result."""
        tracemalloc.start()
        result = call()
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        del result
        return (peak - kept) / 2**20
