"""AdamW as a PyTorch optimizer."""

import contextlib
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._core import arguments
from .._core.keys import Key
from .._core.signals import SignalsHeld
from .._core.torch_private import multiply_each
from .._interop import apply, local_shard, require_readable, require_valid, require_writable
from ..backends import suggest_native
from ..rounding._adamw import STREAM, checked_constants
from ._capture import is_capturing, is_on_a_device, load_in_place, require_no_frozen_schedule, require_same_graph
from ._moments import (
    FLOATS,
    FORMAT_VERSION,
    STATE_DTYPES,
    Group,
    State,
    is_stored_as,
    keys_of,
    local,
    new_state,
    require_fit,
    require_same_sizes,
)
from ._saved_moments import loaded_state, needs_conversion, require_kept_as_saved
from ._step import OPTIMIZER_STEP, Members, Settings, call_for

_OPTIONS = operator.itemgetter("betas", "eps", "weight_decay", "maximize", "seed", "state_dtype", "format_version")
_NO_KEY = Key(0)
# The NumPy backend takes about a second for this many values.
_LONG_WORK = 2**24


def _check_options(group: Group) -> None:
    lr = group["lr"]
    if isinstance(lr, torch.Tensor) and lr.numel() != 1:
        raise ValueError(f"lr must be a number or a tensor of one value, got {arguments.describe(lr)}")
    if not isinstance(lr, torch.Tensor) or lr.is_cpu:
        arguments.finite("lr", lr.item() if isinstance(lr, torch.Tensor) else lr, 0)
    checked_constants(group["betas"], group["eps"], group["weight_decay"])
    group["betas"] = tuple(group["betas"])
    group["maximize"] = arguments.flag("maximize", group["maximize"])
    group["seed"] = arguments.integer("seed", group["seed"], 0, arguments.WORD_MAX)
    if (state_dtype := group["state_dtype"]) is not None:
        name = str(state_dtype).removeprefix("torch.") if isinstance(state_dtype, torch.dtype) else state_dtype
        group["state_dtype"] = arguments.choice("state_dtype", name, STATE_DTYPES)
    # Version 1's moments are told by their keys and dtypes, and converted where they are met.
    if group["format_version"] == 1:
        group["format_version"] = FORMAT_VERSION
    if group["format_version"] != FORMAT_VERSION:
        versions = f"{group['format_version']!r}, and this gpukern has version {FORMAT_VERSION}"
        raise ValueError(f"the optimizer's state has format version {versions}")
    # Options of PyTorch's own, which its checkpoints bring along.
    if group.get("amsgrad"):
        raise ValueError("amsgrad is not supported")
    if group["weight_decay"] and not group.get("decoupled_weight_decay", True):
        raise ValueError("this state is of Adam with an L2 penalty, where AdamW's weight decay is decoupled")


def _check_parameter(name: str, param: Any) -> None:
    if param.grad.layout is not torch.strided:
        raise TypeError(f"{name} has a sparse gradient, which AdamW cannot take: use dense gradients")
    if param.dtype not in FLOATS:
        raise TypeError(f"{name} must be of float16, bfloat16 or float32, got {param.dtype}")
    if param.grad.shape != param.shape:
        raise ValueError(f"{name} has shape {tuple(param.shape)}, and its gradient {tuple(param.grad.shape)}")
    if param.grad.device != param.device:
        raise ValueError(f"{name} is on {param.device}, and its gradient on {param.grad.device}")
    require_writable(name, local(param))
    require_readable(name, local(param.grad))


def _set_up_state(name: str, param: Any, state: State, group: Group) -> None:
    if not state:
        if is_capturing():
            raise RuntimeError("take a step with the same parameters before capturing one: it sets up the state")
        state.update(new_state(name, param, group["state_dtype"]))
    require_fit(name, param, state)
    if needs_conversion(state):
        if is_capturing():
            raise RuntimeError("take a step before capturing one: it converts the state")
        converted = loaded_state(name, param, state, group, group)
        with SignalsHeld():
            state.clear()
            state.update(converted)
    keys = keys_of(state)
    if not is_stored_as({state[key].dtype for key in keys}, group["state_dtype"]):
        raise ValueError(
            f"the moments of {name} are of {state[keys[0]].dtype}, and its group has "
            f"state_dtype={group['state_dtype']!r}: that cannot change once there is a state"
        )
    device = local(param).device
    if strays := [key for key in keys if local(state[key]).device != device]:
        raise ValueError(f"{name} is on {device}, and its {strays[0]} on {local(state[strays[0]]).device}")
    step = state["step"]
    if not isinstance(step, torch.Tensor) or (step.device, step.dtype, step.shape) != (device, torch.float64, ()):
        state["step"] = torch.as_tensor(step).to(device, torch.float64, copy=True).reshape(())


def _settings(groups: list[Group]) -> tuple[list[Settings], list[int]]:
    """The distinct settings, and which each group has. Groups that differ only in `lr` are checked once."""
    for group in groups:
        is_usual = type(lr := group["lr"]) is float and 0.0 <= lr < math.inf
        if not is_usual or group.get("amsgrad") or not group.get("decoupled_weight_decay", True):
            _check_options(group)
    options = list(map(_OPTIONS, groups))
    if options and options.count(options[0]) == len(options):
        return [_checked_settings(groups[0])], [0] * len(groups)
    distinct = dict(zip(options, groups, strict=True))
    numbers = {own: number for number, own in enumerate(distinct)}
    return list(map(_checked_settings, distinct.values())), [numbers[own] for own in options]


def _checked_settings(group: Group) -> Settings:
    _check_options(group)
    constants = checked_constants(group["betas"], group["eps"], group["weight_decay"])
    return Settings((*constants, -1.0 if group["maximize"] else 1.0), group["seed"], group["state_dtype"])


def _use_own_shards(members: Members) -> None:
    for row, (place, param, state) in enumerate(zip(members.places, members.params, members.states, strict=True)):
        if isinstance(param, DTensor):
            require_fit(f"parameter {place}", param, state | {"step": 0})
            members.grads[row], members.params[row] = _local_grad(param), local(param)
            members.states[row] = {key: local(value) for key, value in state.items()}
            members.shards[row] = local_shard(f"parameter {place}", param)[1:]


def _local_grad(param: Any) -> Any:
    grad = param.grad
    if isinstance(grad, DTensor) and grad.placements != param.placements:
        return local(grad.redistribute(placements=param.placements)).contiguous()
    return local(grad)


def _name(group: Group, index: int, place: int) -> str:
    return f"parameter {group['param_names'][index]!r}" if "param_names" in group else f"parameter {place}"


class AdamW(torch.optim.Optimizer):  # type: ignore[misc]
    """`torch.optim.AdamW` over `adamw_step`: one fused pass, with stochastic rounding and no float32 copy.

    `state_dtype` is that of the moments: `"float32"`, `"bfloat16"` or `"mxfp8"`. By default they are float32 for a
    float32 parameter, and otherwise bfloat16. mxfp8 applies to parameters of at least 4,096 values and two axes, the
    last a multiple of 32; the others' moments are bfloat16. Groups may differ in any option.

    The noise depends on `seed`, the parameter's place among all the groups, its step and the element's place in the
    whole. So replicas stay equal, and a run resumes with the same bits on any number of devices. The `state_dict` keeps
    `seed`, `state_dtype` and `format_version` in its groups. One from `torch.optim.AdamW` loads too.

    To capture a step in a CUDA graph, take one step first, and give `lr` as a device tensor if it is to change. After
    that, `load_state_dict` writes into the tensors that the graph holds.

    >>> import torch
    >>> w = torch.ones(100_000, dtype=torch.bfloat16, requires_grad=True)
    >>> optimizer = gk.torch.AdamW([w], lr=1e-4)
    >>> w.sum().backward()
    >>> optimizer.step()
    >>> round(w.double().mean().item(), 5)  # PyTorch's own would leave 1.0
    0.9999
    """

    _values_on_the_cpu = 0
    _was_captured = False

    def __init__(
        self,
        params: Iterable[torch.Tensor] | Iterable[Group],
        lr: float | torch.Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        maximize: bool = False,
        state_dtype: str | torch.dtype | None = None,
        seed: int = 0,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        defaults |= {"state_dtype": state_dtype, "seed": seed, "format_version": FORMAT_VERSION}
        _check_options(defaults)
        super().__init__(params, defaults)

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """GradScaler then hands over `grad_scale` and `found_inf`, does not wait, and takes float16 gradients.

        Others are told no. Lightning takes a yes to mean that gradients cannot be unscaled first, and refuses to clip.
        """
        return bool(sys._getframe(1).f_globals.get("__name__", "").startswith("torch."))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for options in (self.defaults, *self.param_groups):
            _check_options(options)

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            options = self.defaults | param_group
            _check_options(options)
            param_group.update(options)
        super().add_param_group(param_group)

    def _set_up(self) -> None:
        """Checks the options, and each parameter that has a gradient. It makes any state that is missing."""
        first_place = 0
        for group in self.param_groups:
            _check_options(group)
            for index, param in enumerate(group["params"]):
                if param.grad is not None:
                    name = _name(group, index, first_place + index)
                    _check_parameter(name, param)
                    _set_up_state(name, param, self.state[param], group)
            first_place += len(group["params"])

    def _members(self, chosen: list[int]) -> Members:
        """`chosen` has the settings of each group. Every step does this for every parameter, so it checks nothing."""
        groups, states = self.param_groups, self.state
        params = [param for group in groups for param in group["params"]]
        lrs = [group["lr"] for group in groups for _ in group["params"]]
        settings = [0] * len(params)
        if any(chosen):
            settings = [own for own, group in zip(chosen, groups, strict=True) for _ in group["params"]]
        places = list(range(len(params)))
        grads = [param.grad for param in params]
        members = Members(places, params, grads, list(map(states.get, params)), lrs, settings, [None] * len(params))
        if type(None) in map(type, grads):
            members = members.only([place for place in places if grads[place] is not None])
        if any(issubclass(kind, DTensor) for kind in set(map(type, params))):
            _use_own_shards(members)
        return members

    def _calls(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """The arrays and the static options of the call on each device."""
        settings, chosen = _settings(self.param_groups)
        members = self._members(chosen)
        devices = list(map(torch.Tensor.get_device, members.params))
        shares = [members] if devices else []
        if is_capturing():
            if len(set(devices)) > 1:
                raise RuntimeError(
                    "a captured step needs its parameters on one device: no replay would step the others"
                )
            require_no_frozen_schedule(self.param_groups)
            self._was_captured = True
        if len(set(devices)) > 1:
            shares = [members.only([row for row, own in enumerate(devices) if own == one]) for one in set(devices)]
        loss_scale = getattr(self, "grad_scale", None)
        found_inf = getattr(self, "found_inf", None)
        grad_scale = 1.0 if loss_scale is None else loss_scale.double().reciprocal()
        calls = [call_for(share, settings, grad_scale, 0.0 if found_inf is None else found_inf) for share in shares]
        for arrays, static in calls[1:]:
            require_valid(OPTIMIZER_STEP, arrays, static, _NO_KEY, STREAM)
        return calls

    def _unscale_gradients(self) -> None:
        """GradScaler promises unscaled gradients after the step. The kernel has read them before any underflowed."""
        if (loss_scale := getattr(self, "grad_scale", None)) is None:
            return
        by_device: dict[Any, list[Any]] = {}
        for grad in (param.grad for group in self.param_groups for param in group["params"]):
            if grad is not None:
                by_device.setdefault(grad.device, []).append(local(grad))
        for device, grads in by_device.items():
            multiply_each(grads, local(loss_scale).to(device).reciprocal())

    def _apply(self) -> None:
        """A refusal comes before anything is written."""
        calls = self._calls()
        # Each call holds Ctrl-C back by itself.
        with SignalsHeld() if len(calls) > 1 else contextlib.nullcontext():
            for arrays, static in calls:
                apply(OPTIMIZER_STEP, arrays, static, rng=_NO_KEY, stream=STREAM)
        self._unscale_gradients()
        for arrays, _ in calls:
            if arrays["params"][0].is_cpu and self._values_on_the_cpu < _LONG_WORK:
                self._values_on_the_cpu += sum(map(torch.numel, arrays["params"]))
            if self._values_on_the_cpu >= _LONG_WORK:
                suggest_native()

    @torch.compiler.disable(reason="gpukern's AdamW is one fused kernel already")  # type: ignore[untyped-decorator]
    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _step(self) -> None:
        try:
            return self._apply()
        except (KeyError, TypeError, ValueError):
            # There is no state yet, or something is wrong that can be named better.
            pass
        self._set_up()
        self._apply()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have gradients, and returns the loss that `closure` gives."""
        with torch.enable_grad():
            loss = closure() if closure else None
        self._step()
        return loss

    def _loaded(self, state_dict: dict[str, Any]) -> tuple[list[Group], dict[Any, State]]:
        """The groups with our options filled in, and the state by parameter."""
        require_same_sizes(state_dict["param_groups"], self.param_groups)
        groups, states, place = [], {}, 0
        for own, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            group = {key: own[key] for key in self.defaults if key in own} | saved
            _check_options(group)
            if is_on_a_device(own["lr"]):
                # On the host it would be frozen into a captured step.
                group["lr"] = torch.as_tensor(group["lr"], dtype=own["lr"].dtype).to(own["lr"].device)
            groups.append(group)
            for index, (param, key) in enumerate(zip(own["params"], saved["params"], strict=True)):
                if state := state_dict["state"].get(key):
                    name = _name(own, index, place + index)
                    require_fit(name, param, state)
                    require_kept_as_saved(name, param, state, saved, self.state.get(param, {}), own)
                    states[param] = loaded_state(name, param, state, group, saved)
            place += len(own["params"])
        if self._was_captured:
            require_same_graph(self.param_groups, self.state, groups, states)
        return groups, states

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Saved options replace this optimizer's, as in PyTorch. A state that does not fit changes nothing."""
        states: dict[Any, State] = {}
        own_states = dict(self.state)
        own_rates = [group["lr"] for group in self.param_groups]

        # PyTorch would cast the moments to their parameter's dtype, so they go around it.
        def take_out(_: Any, given: dict[str, Any]) -> dict[str, Any]:
            groups, loaded = self._loaded(given)
            states.update(loaded)
            return {"state": {}, "param_groups": groups}

        def put_in(_: Any) -> None:
            if self._was_captured:
                load_in_place(own_states, states)
                for group, rate in zip(self.param_groups, own_rates, strict=True):
                    group["lr"] = rate.copy_(group["lr"].reshape(rate.shape)) if is_on_a_device(rate) else group["lr"]
            self.state.update(states)

        with (
            torch.no_grad(),
            SignalsHeld(),
            self.register_load_state_dict_pre_hook(take_out),
            self.register_load_state_dict_post_hook(put_in, prepend=True),
        ):
            super().load_state_dict(state_dict)
