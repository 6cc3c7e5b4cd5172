"""Compiles through CuPy's real pipeline for a named architecture, with or without a GPU."""

import io
import os
from unittest import mock

import pytest

from gpukern.backends.disk_cache import cached
from gpukern.backends.plans import sources

# Neither changes the code. The first says which line each instruction comes from, and the second reports spills.
OPTIONS = (*sources.OPTIONS, "--generate-line-info", "--ptxas-options=-v")


def compile_source(source, arch, output):
    """The "ptx" or "cubin" image, and the compiler's log."""
    cupy = pytest.importorskip("cupy")
    inputs = f"{cupy.__version__} {cupy.cuda.nvrtc.getVersion()} {OPTIONS} {arch} {source}"
    kept, _ = cached(inputs, ".nvrtc", lambda: b"\0".join(_compile(source, arch)))
    log, ptx, cubin = kept.split(b"\0", 2)
    return {"ptx": ptx, "cubin": cubin}[output], log.decode()


def _compile(source, arch):
    """The log, the PTX and the cubin of one compilation."""
    cupy = pytest.importorskip("cupy")
    compiler, images, log = cupy.cuda.compiler, {}, io.StringIO()
    get_cubin = compiler.nvrtc.getCUBIN

    def keep_both(program):
        images.update(ptx=compiler.nvrtc.getPTX(program), cubin=get_cubin(program))
        return images["cubin"]

    class NeverLoaded(cupy.cuda.function.Module):
        def load(self, image):
            pass

    with (
        mock.patch.object(compiler, "_get_arch_for_options_for_nvrtc", return_value=(f"-arch=sm_{arch}", "cubin")),
        mock.patch.object(compiler.nvrtc, "getCUBIN", keep_both),
        mock.patch.object(cupy.cuda.function, "Module", NeverLoaded),
        mock.patch.dict(os.environ, CUPY_CACHE_IN_MEMORY="1"),
    ):
        cupy._core.core.compile_with_cache(source, OPTIONS, arch=str(arch), prepend_cupy_headers=False, log_stream=log)
    return log.getvalue().replace("\0", "").encode(), images["ptx"].rstrip(b"\0"), images["cubin"]
