"""Compiles kernel sources with g++, and keeps the libraries by the hash of what went in."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parent.parent / ".emulator_cache"
COMMON = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none", f"-I{HERE}"]
KERNEL_FLAGS = ["-ffp-contract=off", "-fno-strict-aliasing", "-fsanitize=alignment", "-fno-gnu-unique", "-nostdlib"]
KERNEL_FLAGS += ["-Wl,-Bsymbolic", "-Wno-psabi", "-fno-threadsafe-statics"]


@functools.cache
def _headers():
    return "".join(path.read_text() for path in sorted(HERE.glob("*.h")))


def _library(text, flags, mode):
    command = [*COMMON, *flags, "-x", "c++", "-", "-x", "none", "-lm", "-lgcc"]
    path = CACHE / f"{hashlib.sha256(f'{command}{_headers()}{text}'.encode()).hexdigest()[:24]}.so"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        # Workers may compile the same source at once.
        partial = path.with_suffix(f".{os.getpid()}")
        result = subprocess.run([*command, "-o", partial], input=text, text=True, capture_output=True)
        if result.returncode:
            raise RuntimeError(f"g++ failed:\n{result.stderr[:6000]}")
        partial.replace(path)
    return ctypes.CDLL(str(path), mode)


@functools.cache
def _scheduler():
    return _library((HERE / "scheduler.cpp").read_text(), ["-O2"], ctypes.RTLD_GLOBAL)


@functools.cache
def compile_kernels(source):
    _scheduler()
    # Exports go right after the kernels they name, inside the same #if.
    text = re.sub(r"^KERNEL\(.+?\) (\w+)\(.*?^}", r"\g<0> EXPORT_LAUNCHER(\1)", source, flags=re.MULTILINE | re.DOTALL)
    return _library(f'#include "cuda.h"\n{text}', KERNEL_FLAGS, ctypes.RTLD_LOCAL)
