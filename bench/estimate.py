"""Writes a table of docs/kernels.md: each streaming kernel's estimated share of an H100's copy bandwidth.

It needs no GPU. A row of the benchmark runs on the emulator, to show which kernel it launches. NVRTC compiles that for
sm_90, and schedule.py runs its loop.
"""

import argparse
import re
import subprocess
import tempfile
from importlib import metadata
from typing import Any, NamedTuple
from unittest import mock

import gpukern as gk
from gpukern.backends.plans import Device, sources
from gpukern.backends.plans.device import BLOCK
from tests import emulator
from tests.kernels.nvrtc import compile_source

from . import sass, schedule
from .machine import Cpu
from .report import ROOT
from .rows import Row, rows
from .tables import table

PAGE = ROOT / "docs/kernels.md"
END = "<!-- The table ends here. -->"
# The start of a row's name, and the kernel that does its work.
KERNELS = {
    "stochastic_round to bfloat16": "stochastic_round",
    "stochastic_add, 2^28 bfloat16": "stochastic_add",
    "quantize to int8": "quantize",
    "quantize_blocks to mxfp8, 2": "quantize_blocks",
    "quantize_blocks to mxfp4, stochastic": "quantize_blocks",
    "quantize_blocks to nvfp4, stochastic": "quantize_blocks",
    "adamw_step": "adamw_step",
    "AdamW.step, mxfp8": "adamw_step",
    "uniform": "sample",
    "normal": "sample",
    "histogram, 2^28 normal": "histogram",
    "Histogram.update, 2^28 normal": "tally",
    "discretize_gradients": "discretize",
}
DIVISOR = 2**12


class Launch(NamedTuple):
    module: sources.Module
    threads: int
    shared_bytes: int


class Emulated(Cpu):
    """Has the GPU's rows."""

    name = "cuda"

    def array(self, tensor: Any) -> Any:
        return emulator.RUNTIME.upload(super().array(tensor))


def launch_of(row: Row, kernel: str) -> Launch:
    n = row.share(DIVISOR)
    operands = row.operands(Emulated(), row.inputs(n))
    with gk.use_backend("emulated"), mock.patch.object(Device, "launch", autospec=True) as launch:
        row.ours(n, False, *operands)
    call = next(call for call in launch.call_args_list if call.args[2] == kernel)
    return Launch(call.args[1], call.kwargs.get("threads", BLOCK), call.kwargs.get("shared", 0))


def disassemble(image: bytes) -> str:
    tool = next(file for file in metadata.files("nvidia-cuda-nvdisasm") or () if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        # CuPy drops the image's last byte.
        file.write(image + b"\0")
        file.flush()
        return subprocess.check_output([tool.locate(), "-c", "-hex", file.name], text=True)


def estimate(row: Row, kernel: str) -> list[str]:
    launch = launch_of(row, kernel)
    image, log = compile_source(sources.source(launch.module), 90, "cubin")
    registers, others = re.findall(rf"for {kernel}\n.*?Used (\d+) registers([^\n]*)", log, re.DOTALL)[0]
    shared_bytes = launch.shared_bytes + sum(map(int, re.findall(r"(\d+) bytes smem", others)))
    warps = schedule.resident_warps(int(registers), launch.threads, shared_bytes)
    turn = sass.streaming_loop(sass.parse(disassemble(image), kernel))
    shares = dict.fromkeys(f"{share:.0%}" for share in sorted(schedule.shares_of_copy(turn, warps)))
    return [registers, f"{len(turn) / sass.streamed_bytes(turn):.1f}", " to ".join(shares)]


def write_table(writer: str, text: str) -> None:
    start = f"<!-- bench/{writer} writes this table. -->"
    before, rest = PAGE.read_text().split(start)
    PAGE.write_text(f"{before}{start}\n\n{text}\n{END}{rest.split(END, 1)[1]}")
    print(text)


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.estimate", description=__doc__).parse_args()
    emulator.register()
    every, lines = rows(Emulated()), []
    for start, kernel in KERNELS.items():
        row = next(row for row in every if row.name.startswith(start))
        lines.append([row.name, *estimate(row, kernel)])
    write_table("estimate.py", table(["Work", "Registers", "Instructions a byte", "Estimate, of copy"], lines))


if __name__ == "__main__":
    main()
