"""The optimizer's step on one device: all its groups in one call, which also counts the steps."""

from typing import Any, NamedTuple

import torch

from .._core.dtypes import FLOAT64, DTypeSet
from .._core.operation import Args, Input, Op, Spec
from .._core.shapes import require_scalar
from .._core.shards import Placement
from .._core.splits import uncut
from .._interop.torch.memory import torch_dtype
from ..backends.interface import AdamwOptions, Array, Computer, Origin, Stream
from ..rounding._adamw import LISTS, NUMBER, WRITTEN, require_lists_fit, trained_in
from ._moments import State, is_stored_as, local, moment_lists


class Settings(NamedTuple):
    """A group's checked options, but for `lr`."""

    # beta1, beta2, eps, weight_decay and the gradient's sign.
    constants: tuple[float, float, float, float, float]
    seed: int
    state_dtype: str | None


class Members(NamedTuple):
    """Parameters that have gradients, with an entry for each in every list. A DTensor's are its local parts."""

    # Among all the optimizer's parameters, which sets the noise.
    places: list[int]
    params: list[Any]
    grads: list[Any]
    states: list[State]
    lrs: list[Any]
    # Which of the distinct `Settings` apply.
    settings: list[int]
    shards: list[Placement | None]

    def only(self, rows: list[int]) -> "Members":
        return Members._make([column[row] for row in rows] for column in self)


def call_for(members: Members, settings: list[Settings], grad_scale: Any, skip: Any) -> tuple[Any, Any]:
    """The arrays and the static options of OPTIMIZER_STEP, for members on one device."""
    device, states = members.params[0].device, members.states
    state_dtypes = tuple(own.state_dtype for own in settings)
    steps = [state["step"] for state in states]
    moments = moment_lists(states, "mxfp8" in state_dtypes)
    if device.type == "cpu" and not all(step >= 0 and step.is_integer() for step in map(float, steps)):
        raise ValueError("each step must be a whole number from 0 up")
    arrays: dict[str, Any] = dict(zip(LISTS, (members.params, members.grads, *moments), strict=True))
    arrays |= {
        "steps": steps,
        "lrs": [lr if type(lr) is float else _beside(lr, device) for lr in members.lrs],
        "grad_scale": _beside(grad_scale, device),
        "skip": _beside(skip, device),
        "constants": [number for own in settings for number in own.constants],
        "seeds": [own.seed for own in settings],
    }
    shards = [(row, shard) for row, shard in enumerate(members.shards) if shard] if any(members.shards) else []
    static = {
        "places": tuple(members.places),
        "shards": tuple(shards),
        "settings": tuple(members.settings),
        "state_dtypes": state_dtypes,
    }
    return arrays, static


def _beside(value: Any, device: Any) -> Any:
    """A float, or a tensor with no axes that a call on `device` can take."""
    if not isinstance(value, torch.Tensor):
        return float(value)
    value = local(value)
    value = value if value.is_cpu or value.device == device else value.to(device)
    return value.reshape(()) if value.ndim else value


def _infer(args: Args) -> list[Spec]:
    require_lists_fit(args)
    for row, own in enumerate(args.settings):
        require_scalar("step", args.steps[row])
        dtypes = {torch_dtype(moments[row].dtype) for moments in (args.exp_avgs, args.exp_avg_sqs)}
        if not is_stored_as(dtypes, args.state_dtypes[own]):
            raise ValueError(f"the moments of parameter {args.places[row]} are not of its group's state_dtype")
    return []


def _run(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    each = len(args.constants) // len(args.seeds)

    def options_of(row: int) -> AdamwOptions:
        own = args.settings[row]
        constants = args.constants[each * own : each * (own + 1)]
        return AdamwOptions._make((args.steps[row], args.lrs[row], *constants, args.seeds[own]))

    backend.adamw_step(trained_in(args, options_of, args.places), args.grad_scale, args.skip, stream, True)


OPTIMIZER_STEP = Op(
    "adamw_optimizer_step",
    LISTS
    | {
        "steps": Input(DTypeSet("float64", FLOAT64), many=True),
        "grad_scale": NUMBER,
        "skip": NUMBER,
        "lrs": Input(number=float, many=True),
        "constants": Input(number=float, many=True),
        "seeds": Input(number=int, many=True),
    },
    _infer,
    _run,
    uncut,
    mutates=(*WRITTEN, "steps"),
    traced=False,
)
