"""Leaf values from the true gradients, with exact sums."""

import copy
import dataclasses
from typing import Any

from .. import _old_pickles
from .._core import arguments
from .._core.array_types import ArrayLike, IntegersLike, ProcessGroup
from .._core.data_checks import is_set, require_within
from .._core.dtypes import FLOAT64, INT64, INTEGERS, LARGEST_FLOAT
from .._core.operation import ARRAY, Args, Input, Op, Spec
from .._core.records import record
from .._core.splits import Reduce, add_parts, uncut
from .._core.tracing import is_differentiated
from .._interop import apply, beside, can_write, require_readable, traceable
from .._interop.groups import added_up, failing_together, gather, require_local
from .._interop.stored import VERSION, State, require_version, restored_array, stored_array
from ..backends.interface import SUM_WORDS, Array, Computer, Origin
from ._inputs import leaf_count, row_count

# The rows of what `finish_leaves` gives.
_GRADIENTS, _HESSIANS, _OUTPUTS = range(3)
_NO_PENALTIES = (0.0, 0.0, 0.0)


def _sums(backend: Computer, args: Args) -> Array:
    words = backend.memory.zeros((args.leaves, 2, SUM_WORDS), INT64)
    bad = backend.accumulate_leaves(words, args.gradients, args.hessians, args.leaf_index)
    if args.check and is_set(backend, bad):
        require_within(backend, "leaf_index", args.leaf_index, 0, args.leaves - 1, f"be in [0, {args.leaves - 1}]")
        require_within(backend, "gradients", args.gradients, -LARGEST_FLOAT, LARGEST_FLOAT, "be finite")
        require_within(backend, "hessians", args.hessians, -LARGEST_FLOAT, LARGEST_FLOAT, "be finite")
    return words


def _infer_sums(args: Args) -> list[Spec]:
    row_count(args, "leaf_index")
    return [Spec((args.leaves, 2, SUM_WORDS), INT64)]


def _infer_outputs(args: Args) -> list[Spec]:
    row_count(args, "leaf_index")
    return [Spec((args.leaves,), FLOAT64)]


def _run_sums(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    results[0] = _sums(backend, args)


def _run_outputs(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    results[0] = backend.finish_leaves(_sums(backend, args), *args.penalties)[_OUTPUTS]


def _run_finish(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    results[0] = backend.finish_leaves(args.words, *args.penalties)[args.row]


def _run_add(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    backend.memory.assign(results[0], args.words)
    backend.add_sums(results[0], args.other)


@traceable
def _finish(words: Array, row: int, penalties: tuple[float, float, float]) -> Array:
    return apply(FINISH_LEAVES, {"words": words}, {"row": row, "penalties": _penalties(*penalties)})[0]


@traceable
def _add(words: Array, other: Array) -> Array:
    # In place where it can be, since a CUDA graph adds to the same memory on each replay.
    out = words if can_write(words) else None
    return apply(ADD_LEAF_SUMS, {"words": words, "other": beside(other, words)}, {}, out=out)[0]


_ROWS = {"gradients": ARRAY, "hessians": ARRAY, "leaf_index": Input(INTEGERS)}
_WORDS = Input(INTEGERS)
LEAF_SUMS = Op(
    "leaf_sums", _ROWS, _infer_sums, _run_sums, Reduce(*_ROWS, merge=add_parts), encodes_floats=True, exact=True
)
LEAF_OUTPUTS = Op(
    "leaf_outputs",
    _ROWS,
    _infer_outputs,
    _run_outputs,
    Reduce(*_ROWS, through=(LEAF_SUMS, lambda args, words: [_finish(words, _OUTPUTS, args.penalties)])),
)
FINISH_LEAVES = Op(
    "finish_leaves",
    {"words": _WORDS},
    lambda args: [Spec(args.words.shape[:1], FLOAT64)],
    _run_finish,
    uncut,
)
ADD_LEAF_SUMS = Op(
    "add_leaf_sums", {"words": _WORDS, "other": _WORDS}, lambda args: [args.words], _run_add, uncut, exact=True
)


def _penalties(l1: float, l2: float, max_delta_step: float) -> tuple[float, float, float]:
    for name, value in (("l1", l1), ("l2", l2), ("max_delta_step", max_delta_step)):
        if is_differentiated(value):
            raise NotImplementedError(
                f"leaf values have no gradient in {name}: pass {name}.detach(), or jax.lax.stop_gradient({name})"
            )
    return (
        arguments.finite("l1", l1, 0),
        arguments.finite("l2", l2, 0),
        arguments.finite("max_delta_step", max_delta_step),
    )


@record()
@dataclasses.dataclass(eq=False, repr=False)
class LeafSums:
    """Unrounded sums of gradients and hessians by leaf, from `leaf_sums`. It pickles."""

    words: Array

    @property
    def num_leaves(self) -> int:
        return int(self.words.shape[0])

    @property
    def gradients(self) -> Array:
        """Each leaf's gradient sum, rounded once to float64."""
        return _finish(self.words, _GRADIENTS, _NO_PENALTIES)

    @property
    def hessians(self) -> Array:
        """Each leaf's hessian sum, rounded once to float64."""
        return _finish(self.words, _HESSIANS, _NO_PENALTIES)

    def merge(self, other: "LeafSums") -> "LeafSums":
        """Adds the sums of another shard, which may be on another device, to these. Returns this object."""
        if not isinstance(other, LeafSums):
            raise TypeError(f"other must be a LeafSums, got {arguments.describe(other)}")
        if other.num_leaves != self.num_leaves:
            raise ValueError(f"other must have {self.num_leaves} leaves, got {other.num_leaves}")
        self.words = _add(self.words, other.words)
        return self

    def outputs(self, l1: float = 0.0, l2: float = 0.0, max_delta_step: float = 0.0) -> Array:
        """The float64 leaf values of `leaf_outputs`."""
        return _finish(self.words, _OUTPUTS, (l1, l2, max_delta_step))

    def __getstate__(self) -> State:
        require_readable("the sums", self.words)
        return {VERSION: 1, "words": stored_array(self.words)}

    def __setstate__(self, state: State) -> None:
        state = _old_pickles.leaf_sums_state(state) if _old_pickles.is_old(state) else state
        require_version(state, "LeafSums", 1)
        self.words = restored_array(state["words"])

    def __copy__(self) -> "LeafSums":
        """With words of its own, since `merge` adds in place."""
        return copy.deepcopy(self)


@traceable
def leaf_sums(
    gradients: ArrayLike,  # (n,)
    hessians: ArrayLike,  # (n,)
    leaf_index: IntegersLike,  # (n,)
    num_leaves: int,
    *,
    group: ProcessGroup | None = None,
    check: bool = True,
) -> LeafSums:
    """The exact sums of each leaf, for shards to merge. Row order does not matter.
    With a torch.distributed `group` they are the sums over all its ranks.

    With `check=False`, a row whose index is out of range is skipped, and NaN or inf makes its sum NaN.

    >>> sums = gk.boosting.leaf_sums([1e20, 1.0], [1.0, 1.0], [0, 0], 1)
    >>> sums.merge(gk.boosting.leaf_sums([-1e20], [1.0], [0], 1)).gradients.tolist()
    [1.0]
    """
    return LeafSums(_summed(gradients, hessians, leaf_index, num_leaves, group, check))


def _summed(
    gradients: Any, hessians: Any, leaf_index: Any, num_leaves: int, group: Any, check: bool, penalties: Any = None
) -> Array:
    arrays = {"gradients": gradients, "hessians": hessians, "leaf_index": leaf_index}
    with failing_together(group):
        if group is not None:
            require_local(arrays)
        (words,) = apply(LEAF_SUMS, arrays, {"leaves": leaf_count(num_leaves)}, check=check)
    if group is None:
        return words
    gather(group, {"num_leaves": words.shape[0], "l1, l2 and max_delta_step": penalties})
    return added_up(group, words, exact=True)


@traceable
def leaf_outputs(
    gradients: ArrayLike,  # (n,)
    hessians: ArrayLike,  # (n,)
    leaf_index: IntegersLike,  # (n,)
    num_leaves: int,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    max_delta_step: float = 0.0,
    group: ProcessGroup | None = None,
    check: bool = True,
) -> Array:  # (num_leaves,)
    """float64 leaf values -sign(G) max(0, |G| - l1) / (H + l2), or 0 where H + l2 is 0.

    They are clamped to +-`max_delta_step` if that is positive. G and H are each leaf's sums, equal to
    `math.fsum`, so row order does not matter and a leaf of tiny hessians survives. With a
    torch.distributed `group` the sums are over all its ranks.

    >>> gk.boosting.leaf_outputs([1.0, 2.0, -4.0], [1.0, 1.0, 1.0], [0, 0, 1], 3, l2=1.0).tolist()
    [-1.0, 2.0, 0.0]
    """
    with failing_together(group):
        penalties = _penalties(l1, l2, max_delta_step)
    if group is not None:
        return _finish(
            _summed(gradients, hessians, leaf_index, num_leaves, group, check, penalties), _OUTPUTS, penalties
        )
    arrays = {"gradients": gradients, "hessians": hessians, "leaf_index": leaf_index}
    return apply(LEAF_OUTPUTS, arrays, {"leaves": leaf_count(num_leaves), "penalties": penalties}, check=check)[0]
