"""The launch plan for float32_fit.cu."""

import math
from collections.abc import Sequence

from ..interface import Operand
from .device import Device, operand, plan
from .sources import module


@plan
def find_unfit(device: Device, name: str, parameters: Sequence[Operand], shape: tuple[int, ...]) -> None:
    types, operands = zip(*[operand(value, shape) for value in parameters], strict=True)
    names = [f"operand{i}" for i in range(len(types))]
    count = math.prod(shape)
    declarations = ", ".join(map(" ".join, zip(types, names, strict=True)))
    kernels = module("random/float32_fit", EXTENT=name, OPERANDS=declarations, NAMES=", ".join(names))
    device.first_bad(kernels, "find_unfit", count, 4, count, *operands)
