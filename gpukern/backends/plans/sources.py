"""The text that is compiled for a kernel."""

import functools
import re
from pathlib import Path

import numpy as np

from ..._core.dtypes import BFLOAT16, E2M1, E4M3, E5M2, FLOAT16, FLOAT32, FLOAT64, INTEGERS, DType
from ..interface import Module as Module

_PACKAGE = Path(__file__).parents[2]
# The wheel carries the folder inside the package; a checkout has it beside.
KERNELS = _PACKAGE / "kernels_cu" if (_PACKAGE / "kernels_cu").is_dir() else _PACKAGE.parent / "kernels_cu"
OPTIONS = ("--std=c++17", "--fmad=false")
# The module of a user's kernel has no macros, but text that follows the file.
CUSTOM, APPENDED = "custom/elementwise", "appended"

C_TYPES: dict[DType, str] = {
    **{dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in (*INTEGERS, FLOAT16, FLOAT32, FLOAT64)},
    BFLOAT16: "bf16",
    E4M3: "e4m3",
    E5M2: "e5m2",
    E2M1: "e2m1",
}


def module(file: str, **macros: DType | str | int) -> Module:
    return file, tuple(macros.items())


def source(module: Module) -> str:
    file, macros = module
    if file == CUSTOM:
        return f"{spliced(f'{file}.cu')}{dict(macros)[APPENDED]}\n"
    defines = (f"#define {name} {C_TYPES[v] if isinstance(v, np.dtype) else v}\n" for name, v in macros)
    return "".join(defines) + spliced(f"{file}.cu")


@functools.cache
def spliced(file: str) -> str:
    """The file with its headers written in, since CuPy's disk cache does not see included files."""
    seen = set()

    def lines(name: str) -> list[str]:
        if name in seen:
            return []
        seen.add(name)
        result = [f'#line 1 "{name}"']
        for number, line in enumerate((KERNELS / name).read_text("ascii").splitlines(), 1):
            if included := re.fullmatch(r'#include "(.+)"', line):
                result += [*lines(included[1]), f'#line {number + 1} "{name}"']
            else:
                result.append("" if line == "#pragma once" else line)
        return result

    return "\n".join(lines(file)) + "\n"
