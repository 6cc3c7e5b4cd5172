"""Tests on a CPU that fail where a GPU would. PYTEST_DONT_REWRITE

With `pytest_plugins = ["gpukern.testing"]` in conftest.py, a test that takes the fixture `xp` runs on NumPy, on the
simulated device, and on CuPy where there is a GPU.
"""

from ._device import simulated_device

__all__ = ["simulated_device"]

# So this package needs no pytest, unless pytest loads it.
pytest_plugins = ["gpukern.testing._fixtures"]
