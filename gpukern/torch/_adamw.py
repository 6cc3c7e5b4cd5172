"""AdamW as a PyTorch optimizer."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._core import arguments
from .._core.keys import Key
from .._interop import apply, local_shard, require_readable, require_valid, require_writable
from ..backends import suggest_native
from ..rounding._adamw import STREAM, checked_constants
from ._moments import (
    FLOATS,
    STATE_DTYPES,
    State,
    is_stored_as,
    loaded_state,
    local,
    new_state,
    require_as_saved,
    require_fit,
)
from ._step import OPTIMIZER_STEP, Members, Settings, call_for

FORMAT_VERSION = 1
Group = dict[str, Any]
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


def _is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _set_up_state(name: str, param: Any, state: State, state_dtype: str | None) -> None:
    if not state:
        if _is_capturing():
            raise RuntimeError("take a step with the same parameters before capturing one: it sets up the state")
        state.update(new_state(name, param, state_dtype))
    require_fit(name, param, state)
    if not is_stored_as(param, state, state_dtype):
        raise ValueError(
            f"the moments of {name} are of {state['exp_avg'].dtype}, and its group has state_dtype={state_dtype!r}: "
            "that cannot change once there is a state"
        )
    device = local(param).device
    if strays := [key for key in state if key.startswith("exp_avg") and local(state[key]).device != device]:
        raise ValueError(f"{name} is on {device}, and its {strays[0]} on {local(state[strays[0]]).device}")
    step = state["step"]
    if not isinstance(step, torch.Tensor) or (step.device, step.dtype, step.shape) != (device, torch.float64, ()):
        state["step"] = torch.as_tensor(step).to(device, torch.float64, copy=True).reshape(())


def _settings(groups: list[Group]) -> tuple[list[Settings], list[int]]:
    """The distinct settings, and which each group has. Groups that differ only in `lr` are checked once."""
    distinct: dict[tuple[Any, ...], int] = {}
    settings, chosen = list[Settings](), []
    for group in groups:
        given = _OPTIONS(group), group.get("amsgrad"), group.get("decoupled_weight_decay")
        lr, index = group["lr"], distinct.setdefault(given, len(distinct))
        if index == len(settings) or not (type(lr) is float and 0 <= lr < math.inf):
            _check_options(group)
        if index == len(settings):
            constants = checked_constants(group["betas"], group["eps"], group["weight_decay"])
            sign = -1.0 if group["maximize"] else 1.0
            settings.append(Settings((*constants, sign), group["seed"], group["state_dtype"]))
        chosen.append(index)
    return settings, chosen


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

    `state_dtype` is that of the moments: the parameter's by default, or `"float32"`, `"bfloat16"` or `"mxfp8"`. The
    last applies to parameters of at least 4,096 values and two axes, the last a multiple of 32; the others' moments
    are bfloat16. Groups may differ in any option.

    The noise depends on `seed`, the parameter's place among all the groups, its step and the element's place in the
    whole. So replicas stay equal, and a run resumes with the same bits on any number of devices. The `state_dict` keeps
    `seed`, `state_dtype` and `format_version` in its groups. One from `torch.optim.AdamW` loads too.

    To capture a step in a CUDA graph, take one step first, and give `lr` as a device tensor if it is to change. Capture
    again after `load_state_dict`.

    >>> import torch
    >>> w = torch.ones(100_000, dtype=torch.bfloat16, requires_grad=True)
    >>> optimizer = gk.torch.AdamW([w], lr=1e-4)
    >>> w.sum().backward()
    >>> optimizer.step()
    >>> round(w.double().mean().item(), 5)  # PyTorch's own would leave 1.0
    0.9999
    """

    # GradScaler then hands over `grad_scale` and `found_inf`, and does not wait for the device.
    _step_supports_amp_scaling = True
    _values_on_the_cpu = 0

    def __init__(
        self,
        params: Iterable[Any],
        lr: Any = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        maximize: bool = False,
        state_dtype: Any = None,
        seed: int = 0,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        defaults |= {"state_dtype": state_dtype, "seed": seed, "format_version": FORMAT_VERSION}
        _check_options(defaults)
        super().__init__(params, defaults)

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
                    _set_up_state(name, param, self.state[param], group["state_dtype"])
            first_place += len(group["params"])

    def _members(self, chosen: list[int]) -> Members:
        """`chosen` has the settings of each group. Every step does this for every parameter, so it checks nothing."""
        groups, states = self.param_groups, self.state
        params = [param for group in groups for param in group["params"]]
        owners = [number for number, group in enumerate(groups) for _ in group["params"]]
        lrs, settings = [groups[owner]["lr"] for owner in owners], [chosen[owner] for owner in owners]
        places, grads = list(range(len(params))), [param.grad for param in params]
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
        if len(set(devices)) > 1:
            if _is_capturing():
                raise RuntimeError(
                    "a captured step needs its parameters on one device: no replay would step the others"
                )
            shares = [members.only([row for row, own in enumerate(devices) if own == one]) for one in set(devices)]
        loss_scale, found_inf = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        grad_scale = 1.0 if loss_scale is None else loss_scale.double().reciprocal()
        calls = [call_for(share, settings, grad_scale, 0.0 if found_inf is None else found_inf) for share in shares]
        for arrays, static in calls[1:]:
            require_valid(OPTIMIZER_STEP, arrays, static, _NO_KEY, STREAM)
        return calls

    def _apply(self) -> None:
        """A refusal comes before anything is written."""
        for arrays, static in self._calls():
            apply(OPTIMIZER_STEP, arrays, static, rng=_NO_KEY, stream=STREAM)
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
        saved_sizes = [len(group["params"]) for group in state_dict["param_groups"]]
        own_sizes = [len(group["params"]) for group in self.param_groups]
        if saved_sizes != own_sizes:
            raise ValueError(f"the state has groups of {saved_sizes} parameters, and this optimizer of {own_sizes}")
        groups, states, place = [], {}, 0
        for own, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            group = {key: own[key] for key in self.defaults if key in own} | saved
            _check_options(group)
            if isinstance(own["lr"], torch.Tensor) and not own["lr"].is_cpu:
                # On the host it would be frozen into a captured step.
                group["lr"] = torch.as_tensor(group["lr"], dtype=own["lr"].dtype).to(own["lr"].device)
            groups.append(group)
            for index, (param, key) in enumerate(zip(own["params"], saved["params"], strict=True)):
                if state := state_dict["state"].get(key):
                    name = _name(own, index, place + index)
                    require_fit(name, param, state)
                    if "state_dtype" in saved:
                        require_as_saved(name, param, state, group["state_dtype"])
                    states[param] = loaded_state(name, param, state, group["state_dtype"])
            place += len(own["params"])
        return groups, states

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Saved options replace this optimizer's, as in PyTorch. A state that does not fit changes nothing."""
        states: dict[Any, State] = {}

        # PyTorch would cast the moments to their parameter's dtype, so they go around it.
        def take_out(_: Any, given: dict[str, Any]) -> dict[str, Any]:
            with torch.no_grad():
                groups, loaded = self._loaded(given)
            states.update(loaded)
            return {"state": {}, "param_groups": groups}

        with (
            self.register_load_state_dict_pre_hook(take_out),
            self.register_load_state_dict_post_hook(lambda _: self.state.update(states), prepend=True),
        ):
            super().load_state_dict(state_dict)
