"""Every public name has an example, and the example runs on the default backend: the GPU, if there is one."""

import doctest
import inspect

import numpy as np
import pytest

import gpukern as gk


def public(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield from public(value) if inspect.ismodule(value) else [(f"{module.__name__}.{name}", value)]


PUBLIC = dict(public(gk))
# These are shown by the functions that return them.
RESULTS = {
    "gpukern.boosting.DiscretizedGradients",
    "gpukern.boosting.LeafSums",
    "gpukern.rounding.Blocks",
    "gpukern.rounding.RootBlocks",
    "gpukern.onnx.Report",
}


def assert_example_runs(name, value):
    test = doctest.DocTestParser().get_doctest(value.__doc__, {"gk": gk, "np": np}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test)
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", sorted(set(PUBLIC) - RESULTS))
def test_the_example_runs(name):
    assert_example_runs(name, PUBLIC[name])


def test_the_example_of_the_simulated_device_runs():
    assert_example_runs("simulated_device", gk.testing.simulated_device)


@pytest.mark.frameworks
def test_the_examples_for_pytorch_run():
    for name, value in public(gk.torch):
        assert_example_runs(name, value)
