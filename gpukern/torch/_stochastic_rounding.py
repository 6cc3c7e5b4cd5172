"""Any PyTorch optimizer on bfloat16 weights: its step runs in float32, and is rounded back stochastically."""

import collections
import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from .._core import arguments
from .._core.keys import Key
from .._core.signals import SignalsHeld
from .._core.torch_private import has_step_hooks, load_hooks
from .._interop import require_writable
from ._capture import is_capturing
from ._moments import Group, State, local, placed_like, require_same_sizes
from ._round_back import Rounding, round_back
from ._rounded_state import (
    FORMAT_VERSION,
    SEED,
    STATE_DTYPE,
    STEP,
    VERSION,
    adopt,
    checked_options,
    has_narrow_state,
    keys_for_each_weight,
    require_not_cast,
    require_shapes_fit,
    split_saved,
    steps_aside,
)
from ._twins import NARROW_FLOATS, Twin, outline_of, refusing_direct_writes, require_no_lookups, shard_of, standing_in

# These step each parameter by itself, and their state bears rounding. A subclass may do otherwise, so it is not listed.
# Nor is ASGD, whose state is an average of weights.
_PYTORCHS = ("Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "Muon", "NAdam", "RAdam", "RMSprop", "Rprop", "SGD")
_LISTED = {("torch", name) for name in _PYTORCHS} | {("lion_pytorch", "Lion")}
# A bucket has this share of the weights, within these limits. Smaller ones would leave a GPU waiting for Python.
_BUCKETS, _LEAST_BUCKET_VALUES, _MOST_BUCKET_VALUES = 16, 2**20, 2**26


class _Member(NamedTuple):
    # Among all the optimizer's parameters, which sets the noise.
    place: int
    param: Any
    group: Group


def _buckets(members: list[_Member]) -> Iterator[list[_Member]]:
    """A parameter that is larger than a bucket has one to itself."""
    sizes = [member.param.numel() for member in members]
    room = min(max(sum(sizes) // _BUCKETS, _LEAST_BUCKET_VALUES), _MOST_BUCKET_VALUES)
    bucket, filled = list[_Member](), 0
    for member, size in zip(members, sizes, strict=True):
        if bucket and filled + size > room:
            yield bucket
            bucket, filled = [], 0
        bucket.append(member)
        filled += size
    if bucket:
        yield bucket


@contextlib.contextmanager
def _limited_to(optimizer: Any, bucket: list[_Member]) -> Iterator[None]:
    """Inside it, the optimizer has only the bucket's parameters."""
    whole, groups = optimizer.param_groups, dict[int, Group]()
    for _, param, group in bucket:
        if id(group) not in groups:
            groups[id(group)] = group | {"params": []}
        groups[id(group)]["params"].append(param)
    optimizer.param_groups = list(groups.values())
    try:
        yield
    finally:
        optimizer.param_groups = whole


def _require_wrappable(optimizer: Any) -> None:
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"optimizer must be a torch.optim.Optimizer, got {arguments.describe(optimizer)}")
    if isinstance(optimizer, StochasticRounding):
        raise TypeError("optimizer is a StochasticRounding already")
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise TypeError(
            f"{type(optimizer).__name__} calls its closure in the middle of a step, when the model does not have the "
            "weights that it is trying: train in float32 with it"
        )
    if any(group.get("differentiable") for group in optimizer.param_groups):
        raise ValueError("a differentiable optimizer cannot be wrapped: no gradient passes the rounding")
    require_no_lookups(optimizer)


def _require_own_memory(members: list[_Member]) -> None:
    """Two parameters on one memory would each get a copy, and one copy's update would undo the other's."""
    owners: dict[tuple[Any, int], _Member] = {}
    for member in members:
        own = local(member.param)
        owner = owners.setdefault((own.device, own.data_ptr()), member) if own.numel() else member
        if owner.param is not member.param:
            raise ValueError(
                f"parameters {owner.place} and {member.place} share memory: tie weights by giving both modules the "
                "same Parameter, also after load_state_dict(assign=True)"
            )


def _shared(name: str) -> Any:
    """An attribute that is the wrapped optimizer's."""
    return property(lambda self: getattr(self.optimizer, name), lambda self, new: setattr(self.optimizer, name, new))


class StochasticRounding(torch.optim.Optimizer):  # type: ignore[misc]
    """Makes `optimizer` fit for bfloat16 or float16 weights, with no float32 copy kept between steps.

    Its step runs on float32 copies, and the weights and its state are rounded back stochastically. PyTorch's SGD, Muon,
    Adam, AdamW, Adamax, NAdam, RAdam, Adagrad, Adadelta, RMSprop and Rprop, and lion-pytorch's Lion, are stepped a
    bucket at a time, and keep bfloat16 state for such weights. Any other may couple its parameters, so it is stepped
    all at once, and keeps float32 state. `state_dtype`, `"float32"` or `"bfloat16"`, overrides that for the tensors
    of the state that have their parameter's shape.

    The noise depends on `seed`, the parameter's place among all the groups, its count of steps and the element's place
    in the whole. So replicas stay equal, and a run resumes with the same bits. The groups and the state are those of
    `optimizer`, with keys that start with `rounding_` added. A state from the bare optimizer loads too.

    A closure is called once, before the step. An optimizer that must call it itself, as LBFGS does, is refused, and so
    is capture in a CUDA graph.

    >>> import torch
    >>> w = torch.ones(100_000, dtype=torch.bfloat16, requires_grad=True)
    >>> optimizer = gk.torch.StochasticRounding(torch.optim.SGD([w], lr=1e-4, momentum=0.9))
    >>> w.sum().backward()
    >>> optimizer.step()
    >>> round(w.double().mean().item(), 5)  # SGD alone would leave 1.0
    0.9999
    """

    defaults = _shared("defaults")
    param_groups = _shared("param_groups")
    state = _shared("state")

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        *,
        state_dtype: str | torch.dtype | None = None,
        seed: int = 0,
    ) -> None:
        _require_wrappable(optimizer)
        options = {SEED: seed, STATE_DTYPE: state_dtype, VERSION: FORMAT_VERSION}
        self.__setstate__({"optimizer": optimizer, "options": options, "twins": {}})
        for group in self.param_groups:
            group.update(self._options)
        self._adopt(self._members())

    def __getstate__(self) -> dict[str, Any]:
        # An optimizer inside the wrapped one may have its state under the twins.
        twins = {param: twin.tensor for param, twin in self._twins.items()}
        return {"optimizer": self.optimizer, "options": self._options, "twins": twins}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.optimizer, self._options = state["optimizer"], checked_options(state["options"])
        self._twins = {param: Twin(param, tensor) for param, tensor in state["twins"].items()}
        # Set once a step has been seen to move the twins, and not the weights behind them.
        self._uses_its_groups = False
        self._known_state = self.state
        # This sets up the hooks. The base's constructor would also replace the groups and the state.
        super().__setstate__({})

    def __getattr__(self, name: str) -> Any:
        """The wrapped optimizer's own public methods and attributes."""
        if name.startswith("_") or name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __repr__(self) -> str:
        return f"StochasticRounding({self.optimizer!r})"

    @property
    def _is_listed(self) -> bool:
        kind = type(self.optimizer)
        return (kind.__module__.partition(".")[0], kind.__name__) in _LISTED

    def _members(self) -> list[_Member]:
        for group in self.param_groups:
            # It may have been added to the wrapped optimizer itself.
            if VERSION not in group:
                group.update(checked_options(self._options | group))
        pairs = [(param, group) for group in self.param_groups for param in group["params"]]
        return [_Member(place, param, group) for place, (param, group) in enumerate(pairs)]

    def _adopt(self, members: list[_Member]) -> None:
        for _, param, group in members:
            adopt(param, self.state.get(param, {}), has_narrow_state(param, group, self._is_listed))

    def _current_twins(self, members: list[_Member]) -> dict[Any, Twin]:
        """A twin for each narrow parameter, which may have been moved, cast or replaced since the last step."""
        twins = {param: self._twins.get(param) for _, param, _ in members if param.dtype in NARROW_FLOATS}
        self._twins = {
            param: twin if twin and twin.outline == outline_of(param) else Twin(param) for param, twin in twins.items()
        }
        return self._twins

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            param_group.update(checked_options(self._options | param_group))
        self.optimizer.add_param_group(param_group)
        self._adopt([member for member in self._members() if member.group is self.param_groups[-1]])

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Steps the wrapped optimizer, and returns the loss that `closure` gives."""
        with torch.enable_grad():
            loss = closure() if closure else None
        self._step()
        return loss

    @torch.compiler.disable(reason="StochasticRounding swaps the optimizer's parameters")  # type: ignore[untyped-decorator]
    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _step(self) -> None:
        if is_capturing():
            raise RuntimeError("StochasticRounding cannot be captured: each replay would round with the same noise")
        members = self._members()
        self._current_twins(members)
        # A load through the wrapped optimizer replaces the state, and casts it to the dtype of the weights.
        if self.state is not self._known_state:
            self._adopt(members)
            self._known_state = self.state
        # A hook may couple the parameters too, and must run once.
        in_buckets = self._is_listed and not has_step_hooks(self.optimizer)
        members = [own for own in members if own.param.grad is not None or (own.param.requires_grad and not in_buckets)]
        shards = {}
        for place, param, _ in members:
            if param in self._twins:
                require_writable(f"parameter {place}", local(param))
            shards[param] = shard_of(f"parameter {place}", param)
        _require_own_memory([member for member in members if member.param in self._twins])
        with SignalsHeld(), steps_aside(self.optimizer) as steps:
            if not (in_buckets and members):
                return self._step_together(members, shards, steps)
            # Most optimizers refuse sparse gradients, and must do so before any weight has changed.
            members.sort(key=lambda member: member.param.grad.layout is torch.strided)
            for bucket in _buckets(members):
                with _limited_to(self.optimizer, bucket):
                    self._step_together(bucket, shards, steps)

    def _step_together(self, members: list[_Member], shards: dict[Any, Any], steps: dict[Any, int]) -> None:
        """If the wrapped step raises, the narrow weights and state stay as they were."""
        twins = {param: self._twins[param] for _, param, _ in members if param in self._twins}
        is_listed = self._is_listed
        # By parameter, for those whose state is kept in bfloat16: those tensors.
        kept: dict[Any, State] = {}
        try:
            for param, twin in twins.items():
                twin.fill(param)
            for _, param, group in members:
                if has_narrow_state(param, group, is_listed) and param not in kept:
                    state = self.state.get(param, {})
                    kept[param] = {key: state[key] for key in keys_for_each_weight(param, state, torch.bfloat16)}
                    state.update({key: narrow.float() for key, narrow in kept[param].items()})
            self._step_twins(twins)
            self._round_back(members, twins, kept, shards, steps)
        finally:
            for twin in twins.values():
                twin.release()
            for param, narrow in kept.items():
                self.state.get(param, {}).update(narrow)

    def _step_twins(self, twins: dict[Any, Twin]) -> None:
        if self._is_listed or self._uses_its_groups:
            with standing_in(self.optimizer, twins):
                self.optimizer.step()
            return
        with refusing_direct_writes(self.optimizer, list(twins)), standing_in(self.optimizer, twins):
            self.optimizer.step()
        self._uses_its_groups = any((local(twin.tensor) != local(param)).any() for param, twin in twins.items())

    def _was_skipped(self, param: Any, twin: Twin | None) -> bool:
        """Its state must then stay empty, since an optimizer that loads one expects its own keys in any other."""
        if param.grad is not None or self.state.get(param):
            return False
        return twin is None or torch.equal(twin.tensor, placed_like(param, local(param).float(), param.shape))

    def _round_back(
        self,
        members: list[_Member],
        twins: dict[Any, Twin],
        kept: dict[Any, State],
        shards: dict[Any, Any],
        steps: dict[Any, int],
    ) -> None:
        """It leaves in `kept` the bfloat16 tensors that each state is to have from now on."""
        calls, rounded = collections.defaultdict(list), {}
        for place, param, group in {member.param: member for member in members}.values():
            if self._was_skipped(param, twins.get(param)):
                continue
            pairs = {0: (param, twins[param].tensor)} if param in twins else {}
            if param in kept:
                state, old = self.state.get(param, {}), kept[param]
                keys = sorted(keys_for_each_weight(param, state, torch.float32), key=str)
                rounded[param] = {
                    key: old[key] if key in old else torch.empty_like(state[key], dtype=torch.bfloat16) for key in keys
                }
                pairs |= {number: (rounded[param][key], state[key]) for number, key in enumerate(keys, 1)}
            steps[param] = steps.get(param, 0) + 1
            for number, (narrow, wide) in pairs.items():
                rounding = Rounding(local(narrow), local(wide), shards[param], place, number)
                calls[param.device, group[SEED], steps[param]].append(rounding)
        for (_, seed, step), roundings in calls.items():
            round_back(roundings, Key(seed, step))
        kept.update(rounded)
        torch.autograd.graph.increment_version(list(twins))

    def state_dict(self) -> dict[str, Any]:
        """The wrapped optimizer's, with each parameter's count of steps."""

        def of_the_wrapped(*unused: Any) -> dict[str, Any]:
            members = self._members()
            with steps_aside(self.optimizer) as steps, standing_in(self.optimizer, self._current_twins(members)):
                saved: dict[str, Any] = self.optimizer.state_dict()
                # These may be the optimizer's own dicts.
                states = {key: dict(own) if isinstance(own, dict) else own for key, own in saved["state"].items()}
            keys = [key for group in saved["param_groups"] for key in group["params"]]
            for (_, param, _), key in zip(members, keys, strict=True):
                # Adagrad has a state before its first step, and a distributed checkpoint fills only the keys it finds.
                if param in steps or states.get(key):
                    states.setdefault(key, {})[STEP] = steps.get(param, 0)
            return saved | {"state": states}

        with self.register_state_dict_post_hook(of_the_wrapped, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Saved options replace this optimizer's, as in PyTorch. Each tensor of the state keeps its dtype."""
        before, after = load_hooks(self)
        state_dict = state_dict.copy()
        for hook in before:
            state_dict = hook(self, state_dict) or state_dict
        with torch.no_grad(), SignalsHeld():
            self._load(state_dict)
        for hook in after:
            hook(self)

    def _load(self, saved: dict[str, Any]) -> None:
        members, saved_groups = self._members(), saved["param_groups"]
        require_same_sizes(saved_groups, self.param_groups)
        options = [checked_options(own | group) for own, group in zip(self.param_groups, saved_groups, strict=True)]
        states, steps, uncast = dict(saved["state"]), {}, {}
        saved_members = [(key, group) for group in saved_groups for key in group["params"]]
        for (place, param, group), (key, saved_group) in zip(members, saved_members, strict=True):
            if state := states.pop(key, None):
                if self._is_listed:
                    require_shapes_fit(f"parameter {place}", param, state)
                require_not_cast(f"parameter {place}", state, saved_group, self.state.get(param, {}), group)
                steps[param], uncast[param], rest = split_saved(f"parameter {place}", param, state)
                states |= {key: rest} if rest else {}
        # It casts the rest to the dtype of the twins.
        with standing_in(self.optimizer, self._current_twins(members)):
            self.optimizer.load_state_dict(saved | {"state": states})
        self._known_state = self.state
        for group, own in zip(self.param_groups, options, strict=True):
            group.update(own)
        for param, step in steps.items():
            self.state.setdefault(param, {}).update(uncast[param] | ({} if step is None else {STEP: step}))
        self._adopt([member for member in self._members() if steps.get(member.param) is None])
