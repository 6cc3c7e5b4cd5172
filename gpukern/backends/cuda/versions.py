"""The versions that decide whether a kernel compiles and loads."""

import contextlib


def cuda_versions() -> dict[str, str]:
    """The versions of CuPy, NVRTC and the driver's CUDA. One that is absent is left out."""
    try:
        import cupy
    except ImportError:
        return {}
    versions = {"cupy": cupy.__version__}
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        versions["nvrtc"] = "{}.{}".format(*cupy.cuda.nvrtc.getVersion())
    # As 1000 x major + 10 x minor, or 0 with no driver.
    if number := cupy.cuda.runtime.driverGetVersion():
        versions["cuda_driver"] = f"{number // 1000}.{number % 1000 // 10}"
    return versions
