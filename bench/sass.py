"""Reads a kernel's machine code from the listing of `nvdisasm -c -hex`, and finds its streaming loop."""

import dataclasses
import re
from typing import NamedTuple

# A thread's widest access to global memory, in bytes.
WIDE = 16
# The index that means "none" where an instruction names a scoreboard.
NO_SCOREBOARD = 7


class Control(NamedTuple):
    """What ptxas tells the scheduler. The fields are those of Jia et al., "Dissecting the NVIDIA Volta GPU"."""

    # Clocks before the warp may issue again.
    stall: int = 1
    # The scoreboards that stay busy until the result is written, and until the operands are read.
    written: int = NO_SCOREBOARD
    read: int = NO_SCOREBOARD
    # A bit for each scoreboard that must be idle before the instruction issues.
    waits: int = 0

    @classmethod
    def of(cls, high_word: int) -> "Control":
        bits = high_word >> 41
        return cls(stall=max(bits & 15, 1), written=bits >> 5 & 7, read=bits >> 8 & 7, waits=bits >> 11 & 63)


@dataclasses.dataclass
class Instruction:
    # Its place in the kernel, and that of the instruction to which it branches.
    index: int
    opcode: str
    is_conditional: bool
    target: int | None = None
    control: Control = dataclasses.field(default_factory=Control)

    @property
    def streamed_bytes(self) -> int:
        """What a thread moves to or from DRAM. A load narrower than WIDE is taken to hit a cache."""
        bits = re.search(r"\.[US]?(8|16|64|128)\b", self.opcode)
        width = int(bits[1]) // 8 if bits else 4
        return width if self.opcode.startswith("STG") or (self.opcode.startswith("LDG") and width == WIDE) else 0

    @property
    def successors(self) -> list[int]:
        falls_through = self.is_conditional or not self.opcode.startswith(("BRA", "EXIT", "RET"))
        return [self.index + 1] * falls_through + ([] if self.target is None else [self.target])


def parse(listing: str, kernel: str) -> list[Instruction]:
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    branches: list[tuple[Instruction, str]] = []
    for line in listing.split(f"\n.text.{kernel}:")[1].split("\n.text.")[0].splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(code)
        elif found := re.match(r"\s+/\*\w+\*/\s+(@\S+ )?([\w.]+)(.*?);", line):
            predicate, opcode, operands = found.groups()
            target = re.search(r"`\((\S+)\)", operands) if opcode.startswith("BRA") else None
            # A branch may also hold its condition among its operands.
            code.append(Instruction(len(code), opcode, bool(predicate or (target and "," in operands))))
            if target:
                branches.append((code[-1], target[1]))
        elif high_word := re.match(r"\s+/\* 0x(\w+) \*/", line):
            code[-1].control = Control.of(int(high_word[1], 16))
    for branch, name in branches:
        branch.target = labels[name]
    return code


class _Score(NamedTuple):
    """Of a path. The greater is the more usual one."""

    # Squared, so that one wide access outweighs the narrow ones that would replace it.
    squared_widths: int = 0
    shared_atomics: int = 0
    fewest_calls: int = 0
    fewest_instructions: int = 0

    def after(self, instruction: Instruction) -> "_Score":
        width = instruction.streamed_bytes
        return _Score(
            self.squared_widths + (width**2 if width >= WIDE // 2 else 0),
            self.shared_atomics + instruction.opcode.startswith("ATOMS"),
            self.fewest_calls - instruction.opcode.startswith("CALL"),
            self.fewest_instructions - 1,
        )


def _usual_turn(code: list[Instruction], first: int, last: int) -> list[Instruction]:
    """One turn of a loop, without its ragged ends, retries and slow paths. An inner loop counts once."""
    best: dict[int, tuple[_Score, list[Instruction]]] = {first: (_Score(), [])}
    for instruction in code[first : last + 1]:
        if instruction.index not in best:
            continue
        score, path = best.pop(instruction.index)
        score, path = score.after(instruction), [*path, instruction]
        if instruction.index == last:
            return path
        for following in instruction.successors:
            if following > instruction.index and (following not in best or score > best[following][0]):
                best[following] = score, path
    return []


def streamed_bytes(turn: list[Instruction]) -> int:
    return sum(instruction.streamed_bytes for instruction in turn)


def streaming_loop(code: list[Instruction]) -> list[Instruction]:
    """A turn of the loop that does least for each byte, among the outermost ones with a wide access."""
    turns: dict[int, list[Instruction]] = {}
    for branch in code:
        if branch.target is None or branch.target > branch.index:
            continue
        turn = _usual_turn(code, branch.target, branch.index)
        if any(instruction.streamed_bytes == WIDE for instruction in turn):
            turns = {first: outer for first, outer in turns.items() if first < branch.target} | {branch.target: turn}
    if not turns:
        raise ValueError("the kernel has no loop with a 16-byte access")
    return min(turns.values(), key=lambda turn: len(turn) / streamed_bytes(turn))
