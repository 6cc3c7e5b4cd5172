"""A mock of CUDA under the real CuPy and PyTorch. README.md says how to use and extend it."""

import os


def is_running():
    """Whether this process was started by `run`, so that its devices are the mock's."""
    return "MOCK_RUNTIME" in os.environ
