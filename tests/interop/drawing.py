"""Which of the example calls draw random numbers."""

import functools

from tests.calls import BY_NAME
from tests.interop.frameworks import CASES, WRITING, arrays_of
from tests.support import reference


def _bits(example, **options):
    return [result.tobytes() for result in arrays_of(reference(example.run, **options))]


# Of those whose results are of their arrays' kind.
DRAWING = {
    name: example
    for name, example in BY_NAME.items()
    if name in CASES | WRITING and example.options and _bits(example, rng=1) != _bits(example, rng=2)
}


def without_noise(example):
    """The example's call, rounding to nearest if it has the choice. None if it always draws."""
    if example.name not in DRAWING:
        return functools.partial(example.call, **example.options)
    try:
        _bits(example, stochastic=False)
    except TypeError:
        return None
    return functools.partial(example.call, **example.options, stochastic=False)
