"""Builds the mock for this Python and its CuPy, unless that is done, and prints the folder that holds it.

The folder has libcuda.so.1, which is the mock, and runtime.so, which is CuPy's module of CUDA's runtime calls. The
wheel's own module has NVIDIA's library linked in, so that one module is built again from unmodified source.
"""

import fcntl
import hashlib
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
CUPY_VERSION = version("cupy-cuda13x")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mock-cuda"
FOLDER = CACHE / f"{CUPY_VERSION}-{sys.implementation.cache_tag}"
# Cython, and CUDA's headers.
TOOLS = FOLDER / "tools"
TOOL_PACKAGES = ["cython==3.2.4", "cuda-toolkit[cudart,crt,profiler]==13.0.*"]
HEADERS = TOOLS / "nvidia/cu13/include"
RUNTIME_OBJECT = FOLDER / "cupy_runtime.o"
RUNTIME_SOURCE = "cupy_backends/cuda/api/runtime"

PIP = [sys.executable, "-m", "pip", "--quiet"]
# As CuPy's own build has them.
CYTHON_OPTIONS = [
    *("--cplus", "-3"),
    *("-X", "binding=False,c_api_binop_methods=True,embedsignature=True"),
    *("-X", "warn.deprecated.IF=False,freethreading_compatible=True"),
    *("-E", "CUPY_USE_CUDA_PYTHON=False,CUPY_CUDA_VERSION=13000,CUPY_HIP_VERSION=0"),
]
# Each PTX instruction must round once, in the mode that it names.
MOCK_OPTIONS = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=off", "-frounding-math", "-Wall"]


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"the mock of CUDA could not be built: {command[0]} said\n{done.stdout}{done.stderr}")
    return done.stdout


def unpack_cupy(scratch):
    """pip has no command that only unpacks. This one fails once it has, as CuPy's setup finds nothing to build with."""
    options = ["--no-deps", "--no-binary=cupy", "--no-build-isolation", "--no-clean", f"--dest={scratch}"]
    command = [*PIP, "download", *options, f"cupy=={CUPY_VERSION}"]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch)}, capture_output=True, text=True)
    for source in scratch.rglob(f"{RUNTIME_SOURCE}.pyx"):
        return source.parents[RUNTIME_SOURCE.count("/")]
    sys.exit(f"CuPy's source could not be fetched: pip said\n{done.stderr}")


def build_cupy_runtime(scratch):
    output_of(*PIP, "install", "--upgrade", f"--target={TOOLS}", *TOOL_PACKAGES)
    root, with_tools = unpack_cupy(scratch), os.environ | {"PYTHONPATH": str(TOOLS)}
    output_of(sys.executable, "-m", "cython", *CYTHON_OPTIONS, f"{RUNTIME_SOURCE}.pyx", cwd=root, env=with_tools)
    includes, result = [f"-I{HEADERS}", f"-I{sysconfig.get_path('include')}"], scratch / "runtime.o"
    output_of("g++", "-O0", "-w", "-c", "-fPIC", *includes, f"{RUNTIME_SOURCE}.cpp", "-o", result, cwd=root)
    result.rename(RUNTIME_OBJECT)


def lacking_calls():
    """C for every runtime call, which answers "not supported" unless the mock defines it too."""
    names = re.findall(r"\bcuda[A-Z]\w*", output_of("nm", "--undefined-only", RUNTIME_OBJECT))
    names += re.findall(r"CUDARTAPI (cuda\w+)", (HEADERS / "cuda_runtime_api.h").read_text())
    stub = '__attribute__((weak)) int NAME() { dprintf(2, "MOCK lacks NAME\\n"); return 801; }\n'
    return "#include <stdio.h>\n" + "".join(stub.replace("NAME", name) for name in sorted(set(names)))


def build_mock(scratch, target):
    library, lacking = scratch / "built/libcuda.so.1", scratch / "lacking.o"
    library.parent.mkdir()
    output_of("gcc", "-w", "-fPIC", "-c", "-x", "c", "-", "-o", lacking, input=lacking_calls())
    linking = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"]
    output_of("g++", *MOCK_OPTIONS, "-isystem", HEADERS, HERE / "mock.cpp", lacking, *linking, "-o", library)
    output_of("g++", "-shared", RUNTIME_OBJECT, library, "-o", library.with_name("runtime.so"))
    library.parent.rename(target)


def main():
    sources = sorted([*HERE.rglob("*.h"), HERE / "mock.cpp", HERE / "build.py"])
    target = FOLDER / hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    if not target.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with (FOLDER / "lock").open("w") as lock, tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not RUNTIME_OBJECT.exists():
                build_cupy_runtime(Path(scratch))
            # Another process may have built it while this one waited.
            if not target.exists():
                build_mock(Path(scratch), target)
    print(target)


if __name__ == "__main__":
    main()
