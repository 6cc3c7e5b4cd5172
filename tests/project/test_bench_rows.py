"""The GPU's benchmark rows at a tiny size, so that none first breaks on a real card."""

import dataclasses

import pytest

pytest.importorskip("torch")

from bench.machine import Cpu
from bench.rows import rows
from bench.verify import verify
from tests import emulator

pytestmark = [pytest.mark.frameworks, pytest.mark.kernels]


class Emulated(Cpu):
    """Has the GPU's rows."""

    name = "cuda"

    def array(self, tensor):
        return emulator.RUNTIME.upload(super().array(tensor))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("part", range(8))
def test_each_gpu_row_gives_the_references_bits(part):
    for row in rows(Emulated())[part::8]:
        small = dataclasses.replace(row, n=min(row.n, 2)) if row.itemwise else row
        verify(Emulated(), small, "emulated", 2**14 if row.exact else 16)
