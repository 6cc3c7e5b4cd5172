"""Compiles C++ with the system's compiler, once for each text."""

import contextlib
import ctypes
import functools
import os
import platform
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..disk_cache import cached

_FLAGS = ["-std=c++17", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"]
_FLAGS += ["-march=native", "-mprefer-vector-width=512"] if platform.machine() == "x86_64" else ["-mcpu=native"]
_FLAGS += ["-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-pthread", "-w"]
# g++ for x86 alone. Runs are copied in whole vectors, since a load that spans two recent stores stalls, and
# independent chains of instructions, such as Philox's, are interleaved.
_GCC_X86_FLAGS = ("-mmove-max=512", "-mstore-max=512", "-fschedule-insns", "-fsched-pressure")
_PRELUDE = [Path(__file__).with_name(name) for name in ("cpu.h", "launch.h")]


def _native_compiler() -> tuple[str, ...]:
    compiler, extra = (shlex.split(os.environ.get(name, "")) for name in ("CXX", "GPUKERN_CXXFLAGS"))
    return (*(compiler or ["c++"]), *_FLAGS, *extra)


def _run(compiler: Sequence[str], text: str, *options: str) -> str:
    command = [*compiler, "-x", "c++", "-", *options]
    try:
        return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    except subprocess.CalledProcessError as error:
        raise RuntimeError(f"{compiler[0]} failed: {error.stderr[:3000].strip()}") from None


@functools.cache
def _macros(compiler: tuple[str, ...]) -> str:
    """The compiler's predefined macros, which name its version and this CPU's features."""
    return "".join(sorted(_run(compiler, "", "-dM", "-E").splitlines()))


@functools.cache
def why_unusable() -> str | None:
    advice = "install g++ 12 or newer (Debian: apt install g++), or name one in CXX"
    compiler = _native_compiler()
    try:
        return None if "__FLT16_MAX__" in _macros(compiler) else f"{compiler[0]} is too old; {advice}"
    except (OSError, RuntimeError) as error:
        return f"there is no working C++ compiler ({error}); {advice}"


def shared_library(
    compiler: tuple[str, ...], text: str, libraries: Sequence[str] = (), mode: int = ctypes.DEFAULT_MODE
) -> ctypes.CDLL:
    """Builds and loads `text`. The cache does not see the files that it includes, so those must be the system's."""

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            built = Path(scratch) / "kernel.so"
            _run(compiler, text, "-shared", "-o", str(built), *libraries)
            return built.read_bytes()

    image, kept = cached(f"{compiler}{libraries}{_macros(compiler)}{text}", ".so", build)
    if kept:
        # A home folder may be mounted with no right to execute.
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(kept), mode)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch) / "kernel.so"
        copy.write_bytes(image)
        return ctypes.CDLL(str(copy), mode)


def library(source: str, kernel: str) -> ctypes.CDLL:
    """Its `launch` runs `kernel`."""
    # The pragmas are meant for a GPU's short runs, and would keep a CPU's long ones from vectorizing.
    text = "".join(map(Path.read_text, _PRELUDE)) + re.sub(r"#pragma unroll.*", "", source)
    text += f"""extern "C" __attribute__((visibility("default")))
        bool launch(const char* arguments, unsigned blocks, unsigned threads, unsigned shared, bool watch,
                    const native::Python* python) {{
            return native::run<{kernel}>(arguments, blocks, threads, shared, watch, *python);
        }}"""
    compiler = _native_compiler()
    if "__x86_64__" in _macros(compiler) and "__clang__" not in _macros(compiler):
        compiler += _GCC_X86_FLAGS
    return shared_library(compiler, text)
