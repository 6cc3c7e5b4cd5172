"""A model of one warp scheduler of an H100, which gives a loop's share of the copy bandwidth. It is not calibrated.

The warps take turns through the loop with ptxas's own stall counts and scoreboards. So unlike a count of instructions,
it sees loads that wait for one another. It knows nothing of caches, barriers or contention between atomics.
"""

import dataclasses
import random
import re
from collections import defaultdict

from .sass import NO_SCOREBOARD, Instruction, streamed_bytes

WARP, SCHEDULERS, SCOREBOARDS = 32, 4, 6
# One scheduler's share of 3 TB/s, with 132 multiprocessors at 1.98 GHz.
BYTES_PER_CLOCK = 3000 / 132 / SCHEDULERS / 1.98
# The times below are in clocks. DRAM's latency under load is taken to lie between these.
DRAM_LATENCIES = (900, 1300)
CACHE_LATENCY, OTHER_LATENCY, OPERAND_LATENCY, BRANCH_CLOCKS = 35, 28, 14, 8
# Opcodes, their pipe, and the clocks for which a warp holds it. Float32 arithmetic keeps up with the issue rate.
PIPES = [
    (r"IMAD\.(WIDE|HI)", "multiply", 4),
    (r"IMAD|IDP", "multiply", 2),
    (r"IADD|VIADD|LOP|PLOP|SHF\b|LEA|[IF]SETP?|F?SEL|[IF]MNMX|VIMNMX", "integer", 2),
    (r"PRMT|MOV|IABS|[IF]2FP|F2IP|BMSK|SGXT", "integer", 2),
    (r"D(ADD|MUL|FMA|SETP)", "float64", 2),
    (r"MUFU|[FI]2[FI]\b|FRND|POPC|FLO|BREV|FCHK", "special", 8),
    (r"LD[GSL]\b|ST[GSL]\b|ATOM|RED|SHFL", "memory", 4),
]
# Each warp's turns, and the first ones, which are not counted.
TURNS, WARM_TURNS = 14, 3


def resident_warps(registers: int, threads: int, shared_bytes: int) -> int:
    """How many warps one scheduler holds, of a kernel with these needs for each thread and block."""
    warps = threads // WARP
    # Registers are given out by eights, and each block takes 1 KiB of shared memory besides its own.
    by_registers = SCHEDULERS * (2**14 // (WARP * 8 * -(-registers // 8))) // warps
    blocks = min(32, 64 // warps, by_registers, 228 * 1024 // (shared_bytes + 1024))
    return max(1, blocks * warps // SCHEDULERS)


def _pipe(opcode: str) -> tuple[str, int]:
    return next(((pipe, clocks) for opcodes, pipe, clocks in PIPES if re.match(opcodes, opcode)), ("none", 0))


@dataclasses.dataclass
class _Warp:
    # When it may next issue, and which instruction of the turn that is.
    ready: float
    place: int = 0
    # When each scoreboard falls idle.
    idle: list[float] = dataclasses.field(default_factory=lambda: [0.0] * SCOREBOARDS)

    def advance(self, turn: list[Instruction], issued: float, result: float) -> None:
        instruction = turn[self.place]
        control = instruction.control
        for scoreboard, until in ((control.written, result), (control.read, issued + OPERAND_LATENCY)):
            if scoreboard != NO_SCOREBOARD:
                self.idle[scoreboard] = max(self.idle[scoreboard], until)
        self.place = (self.place + 1) % len(turn)
        following = turn[self.place]
        stall = control.stall + BRANCH_CLOCKS * (following.index != instruction.index + 1)
        awaited = [until for scoreboard, until in enumerate(self.idle) if following.control.waits >> scoreboard & 1]
        self.ready = max([issued + stall, *awaited])


def _clocks_per_turn(turn: list[Instruction], count: int, latency: int) -> float:
    jitter, pipes = random.Random(0), [_pipe(instruction.opcode) for instruction in turn]
    warps = [_Warp(ready=jitter.uniform(0, latency + len(turn) * count)) for _ in range(count)]
    pipe_free: dict[str, float] = defaultdict(float)
    now = memory_free = start = 0.0
    turns_done, warp = 0, warps[0]

    def earliest(candidate: _Warp) -> float:
        return max(now, candidate.ready, pipe_free[pipes[candidate.place][0]])

    while turns_done < TURNS * count:
        # The first of equals wins, so the warp that issued last goes on while it can.
        warp = min([warp, *warps], key=earliest)
        issued, instruction, (pipe, held) = earliest(warp), turn[warp.place], pipes[warp.place]
        now, pipe_free[pipe] = issued + 1, issued + held
        is_load = instruction.opcode.startswith("LDG")
        result = issued + (CACHE_LATENCY if is_load else OTHER_LATENCY)
        if size := instruction.streamed_bytes:
            memory_free = max(memory_free, issued) + WARP * size / BYTES_PER_CLOCK
            if is_load:
                result = memory_free + latency * jitter.uniform(0.7, 1.3)
        warp.advance(turn, issued, result)
        if warp.place == 0:
            turns_done += 1
            if turns_done == WARM_TURNS * count:
                start = now
    return (now - start) / ((TURNS - WARM_TURNS) * count)


def shares_of_copy(turn: list[Instruction], warps: int) -> list[float]:
    """One for each of DRAM_LATENCIES. Nothing waits for a store, so a loop without loads could seem to exceed 1."""
    least_clocks = WARP * streamed_bytes(turn) / BYTES_PER_CLOCK
    return [min(1, least_clocks / _clocks_per_turn(turn, warps, latency)) for latency in DRAM_LATENCIES]
