"""The pytest plugin."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import pytest

from .. import array_module, use_backend
from ..backends import forced_name
from ..backends.cuda import runtime
from ._device import simulated_device


@pytest.fixture(params=["numpy", "simulated", "cupy"])
def xp(request: Any) -> Iterator[ModuleType]:
    """An array library. Within the test it is `gk.array_module()`, and calls with no arrays give its arrays."""
    if request.param == "simulated":
        with simulated_device() as module:
            yield module
        return
    if request.param == "cupy" and (reason := runtime.why_unusable()):
        pytest.skip(reason)
    with use_backend("cuda" if request.param == "cupy" else "native" if forced_name() == "native" else "numpy"):
        yield array_module()
