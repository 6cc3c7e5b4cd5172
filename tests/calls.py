"""The example calls that take any one positive array, whose axis 0 can be cut into shards."""

import numpy as np

from gpukern._selftest._example_calls import EXAMPLES

BY_NAME = {example.name: example for example in EXAMPLES}
ELEMENTWISE, ROWWISE = ({e.name: e.call for e in EXAMPLES if e.sweep == sweep} for sweep in ("elements", "rows"))
VECTOR = ELEMENTWISE | {example.name: example.call for example in EXAMPLES if example.sweep == "vector"}


def positive(*shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(0.02, 6, shape).astype(dtype)


def arrays_of(result):
    return [array for part in result for array in arrays_of(part)] if isinstance(result, tuple | list) else [result]
