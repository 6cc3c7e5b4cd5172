"""Writes the table of docs/kernels.md on calls too small to fill the card. It needs no GPU.

MOCK_SMS=132 tests/mock_cuda/run python -m bench.paths
"""

import argparse
import functools
import re

import torch

from tests import mock_cuda
from tests.mock_cuda.cost import counts

from .gpu_machine import Gpu
from .report import ROOT
from .rows import rows
from .tables import table

PAGE = ROOT / "docs/kernels.md"
START, END = "<!-- bench/paths.py writes this table. -->", "<!-- The table ends here. -->"
MULTIPROCESSORS = 132
ROWS = r"(sample_logits|sample_with_log_probs|multinomial), 1 x 128,256,|entropy_threshold, 1 x"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.paths", description=__doc__)
    parser.parse_args()
    if not mock_cuda.is_running():
        parser.error("only the mock of CUDA counts instructions: run this under tests/mock_cuda/run")
    machine, lines = Gpu(), []
    if machine.xp.cuda.Device().attributes["MultiProcessorCount"] != MULTIPROCESSORS:
        parser.error(f"set MOCK_SMS={MULTIPROCESSORS}, as an H100 has")
    for row in [row for row in rows(machine) if re.match(ROWS, row.name)]:
        torch.manual_seed(0)
        cost = counts(functools.partial(row.ours, row.n, False, *row.operands(machine, row.inputs(row.n))))
        lines.append([row.name, str(cost.launches), f"{round(cost.path, -2):,}"])
    text = table(["Work", "Launches", "Path"], lines)
    before, rest = PAGE.read_text().split(START)
    PAGE.write_text(f"{before}{START}\n\n{text}\n{END}{rest.split(END)[1]}")
    print(text)


if __name__ == "__main__":
    main()
