import pytest

import gpukern as gk


@pytest.fixture
def on_numpy():
    with gk.use_backend("numpy"):
        yield
