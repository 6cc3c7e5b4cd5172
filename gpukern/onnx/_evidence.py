"""Running the float model to learn whether a change to a batch changes its results. Its shapes do not say."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ._activations import Probe
from ._inputs import Feed, rows_of
from ._logits import banned
from ._model import Model

Run: TypeAlias = Callable[[Feed], list[np.ndarray]]
# A difference of this share of a result's spread is 60 dB down, far below the noise of int8.
_NEGLIGIBLE = 1e-3


def shows(model: Model, *tests: Callable[[Run], bool]) -> int | None:
    """The number of the first test that passes. One in which the model fails does not."""
    probe = Probe(model, [value.name for value in model.proto.graph.output])
    if not probe.dtypes:
        probe = Probe(model, _last_floats(model))

    def run(feed: Feed) -> list[np.ndarray]:
        tensors = probe.tensors(feed, probe.dtypes)
        return [tensors[name] for name in probe.dtypes]

    for number, test in enumerate(tests):
        try:
            if probe.dtypes and test(run):
                return number
        except ValueError:
            continue
    return None


def _last_floats(model: Model) -> list[str]:
    """The scores behind a model's labels, which agree too easily to show anything."""
    floats, graph = Probe(model).dtypes, model.proto.graph
    needed = {value.name for value in graph.output}
    for node in reversed(graph.node):
        if any(name in needed and name not in floats for name in node.output):
            needed.update(node.input)
    return [name for name in floats if name in needed]


def tolerance_of(result: np.ndarray) -> float:
    """How far two runs may differ, as they add in other orders."""
    values = result[~banned(result) & (result < np.inf)].astype(np.float64)
    epsilon = np.finfo(result.dtype).eps
    if not values.size:
        return 0.0
    peak = np.abs(values).max()
    spread = np.ptp(values) or max(peak, 1)
    return float(max(_NEGLIGIBLE, 20 * epsilon) * spread + max(_NEGLIGIBLE**2, 4 * epsilon) * peak)


def differences(exact: np.ndarray, got: np.ndarray, tolerance: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(~np.isclose(got, exact, 4 * np.finfo(exact.dtype).eps, tolerance, equal_nan=True))


def agree(exact: np.ndarray, got: np.ndarray, tolerance: float) -> bool:
    return exact.shape == got.shape and not differences(exact, got, tolerance).any()


def takes_only(run: Run, feed: Feed, rows: int) -> bool:
    """Whether it runs on the first `rows` and fails on all. An exporter may fix a length that it declares free."""
    run(rows_of(feed, slice(rows)))
    try:
        run(feed)
    except ValueError:
        return True
    return False


def rows_stand_alone(run: Run, feed: Feed, rows: int) -> bool:
    """Whether the first row, and the halves of the rest, give apart what they give together."""
    cuts = sorted({0, 1, (rows + 1) // 2, rows})
    pieces = [run(rows_of(feed, slice(*ends))) for ends in itertools.pairwise(cuts)]
    return all(_make_up(whole, parts) for whole, *parts in zip(run(feed), *pieces, strict=True))


def _make_up(whole: np.ndarray, parts: Sequence[np.ndarray]) -> bool:
    tolerance = tolerance_of(whole)
    for axis in range(whole.ndim):
        if any(part.shape[axis : axis + 1] != (whole.shape[axis],) for part in parts):
            return agree(whole, np.concatenate(parts, axis), tolerance)
    return all(agree(whole, part, tolerance) for part in parts)


def rows_ignore_neighbours(run: Run, feed: Feed, rows: int, size: int) -> bool:
    """For a model that takes `size` rows: whether these few give the same at either end, beside different others."""
    first = rows_of(feed, np.arange(size) % rows)
    last = rows_of(feed, np.append(np.zeros(size - rows, np.intp), np.arange(rows)))
    for array in last.values():
        if array.ndim and array.dtype.kind == "f":
            array[:-rows] *= 0.5

    def has_moved(before: np.ndarray, after: np.ndarray) -> bool:
        tolerance = tolerance_of(before)
        # A result may have several entries for each row.
        entries = {axis: n // size * rows for axis, n in enumerate(before.shape) if n and n % size == 0}
        if not entries or before.shape != after.shape:
            return agree(before, after, tolerance)
        return any(
            agree(before.take(range(n), axis), after.take(range(-n, 0), axis), tolerance) for axis, n in entries.items()
        )

    return all(map(has_moved, run(first), run(last)))
