"""What a benchmark row is."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gpukern as gk

from ..machine import Cpu
from ..tables import library

DATA = Path(__file__).parents[2] / "tests/data"
KEY = gk.Key(1)
Function = Callable[..., Any]
# For each backend. "copy" is a share of the copy bandwidth, "ms" a time, and any other key a speed-up: over the
# "fastest" peer, the fastest in "eager PyTorch", or the peer or the row of that name.
Targets = dict[str, dict[str, float]]
FUSED = {"copy": 0.9, "PyTorch": 3, "PyTorch compiled": 1}


@dataclasses.dataclass
class Row:
    """`inputs(n)` makes tensors for `n` items. `ours(n, check, *arrays)` and each `peer(n, *tensors)` get them."""

    name: str
    n: int
    inputs: Callable[[int], tuple[Any, ...]]
    ours: Function
    peers: dict[str, Function]
    # The fewest bytes that an item must move, where bandwidth is the bound.
    item_bytes: float = 0
    targets: Targets = dataclasses.field(default_factory=dict)
    # Whether the result must have the reference's bits.
    exact: bool = True
    # Whether ten times the work fits in memory.
    tenfold: bool = True
    # Whether each item's result stands apart from the later items. The whole call's first results are then checked,
    # since a smaller call would take another plan.
    itemwise: bool = False
    # Whether `ours` gets the tensors themselves.
    on_tensors: bool = False
    # Whether the peers' memory is measured too, on a GPU.
    peer_memory: bool = False

    def share(self, divisor: int) -> int:
        """A smaller count of items. Rows that count 2^20 values or more lay them out in thousands."""
        return max(self.n // divisor, 1024 if self.n >= 2**20 else 1)

    def operands(self, machine: Cpu, tensors: Sequence[Any]) -> list[Any]:
        """What `ours` gets of `inputs`."""
        return list(tensors) if self.on_tensors else [machine.array(tensor) for tensor in tensors]

    def targets_on(self, backend: str) -> dict[str, float]:
        """Its own, and those of every row that has the peer for them. A target of 0 waives one."""
        common: dict[str, float] = {}
        if backend == "native" and self.peers:
            common = {"fastest": 1}
        if backend == "numpy" and any(library(peer) == "PyTorch" for peer in self.peers):
            common = {"eager PyTorch": 1 / 8}
        return {kind: target for kind, target in (common | self.targets.get(backend, {})).items() if target}


def power(n: int) -> str:
    return f"2^{n.bit_length() - 1}"


def against(peer: str, cuda: float, native: float, numpy: float) -> Targets:
    return {"cuda": {peer: cuda}, "native": {peer: native}, "numpy": {peer: numpy}}


def no_inputs(_: int) -> tuple[Any, ...]:
    return ()
