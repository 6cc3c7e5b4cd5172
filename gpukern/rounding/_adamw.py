"""AdamW with stochastic rounding."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._core import arguments
from .._core.array_types import AnyArray, ArrayLike, Scalar
from .._core.dtypes import E4M3, E8M0, FLOAT16, FLOATS, UINT8, DTypeSet, bytes_of
from .._core.keys import Rng
from .._core.operation import Args, Input, Op, Spec
from .._core.shapes import require_scalar, shape_or_scalar
from .._core.shards import WHOLE, Placement, checked_placement, origin_of, piece_of
from .._core.splits import uncut
from .._interop import apply, host_values, local_shard, rng_for_shards, traceable
from ..backends.interface import AdamwOptions, Array, Computer, Origin, Stream, Trained
from ._block_formats import FORMATS, padded_origin, stored_shapes
from ._blocks import Blocks
from ._moments import RootBlocks
from ._stochastic import NARROW

STREAM = ("adamw_step",)

_MXFP8 = FORMATS["mxfp8"]
_IN_BLOCKS = (Blocks, RootBlocks)
_MOMENTS = ("exp_avgs", "exp_avg_sqs")
_SCALES = ("exp_avg_scales", "exp_avg_sq_scales")
LISTS = {
    "params": Input(NARROW, optional=True, many=True),
    "grads": Input(FLOATS, optional=True, many=True),
    **dict.fromkeys(_MOMENTS, Input(DTypeSet("bfloat16 or float32", *NARROW, E4M3, UINT8), optional=True, many=True)),
    **dict.fromkeys(_SCALES, Input(DTypeSet("uint8 or float8_e8m0fnu", UINT8, E8M0), optional=True, many=True)),
}
WRITTEN = ("params", *_MOMENTS, *_SCALES)
_CONSTANTS = ("beta1", "beta2", "eps", "weight_decay")
NUMBER = Input(number=float)
_REALS = (int, float)


def checked_constants(betas: Any, eps: Any, weight_decay: Any) -> tuple[float, float, float, float]:
    if not isinstance(betas, Sequence) or len(betas) != 2:
        raise TypeError(f"betas must be a pair of numbers, got {arguments.describe(betas)}")
    beta1, beta2 = (arguments.number("betas", beta) for beta in betas)
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
        raise ValueError(f"betas must be in [0, 1), got {(beta1, beta2)}")
    return beta1, beta2, arguments.finite("eps", eps, 0), arguments.finite("weight_decay", weight_decay, 0)


def _require_fit(place: int, arrays: dict[str, Any]) -> None:
    for name in ("params", *_MOMENTS):
        if arrays[name] is None:
            raise ValueError(f"{name}[{place}] is None, and grads[{place}] is not")
    shape, is_mxfp8 = arrays["params"].shape, arrays[_SCALES[0]] is not None
    if is_mxfp8 != (arrays[_SCALES[1]] is not None):
        raise TypeError(f"exp_avgs[{place}] and exp_avg_sqs[{place}] must both be mxfp8, or both be arrays")
    for name in _MOMENTS:
        if is_mxfp8 == (arrays[name].dtype in NARROW):
            wanted = "hold float8_e4m3fn or uint8 codes" if is_mxfp8 else "be Blocks, or of bfloat16 or float32"
            raise TypeError(f"{name}[{place}] must {wanted}, got {arrays[name].dtype}")
        if arrays[name].dtype == FLOAT16:
            raise TypeError(
                f"{name}[{place}] is of float16, in which small moments are lost and large ones overflow: make both "
                "moments bfloat16. To go on from saved ones, cast them, and then set v = where(v == 0, m * m, v)"
            )
    moments, scales = stored_shapes(f"params[{place}]", shape, _MXFP8) if is_mxfp8 else (shape, None)
    for name, own in {"grads": shape, **dict.fromkeys(_MOMENTS, moments), **dict.fromkeys(_SCALES, scales)}.items():
        if own is not None and arrays[name].shape != own:
            raise ValueError(f"{name}[{place}] must have shape {own} to fit params[{place}], got {arrays[name].shape}")


def require_lists_fit(args: Args) -> None:
    for place, row in enumerate(zip(*[getattr(args, name) for name in LISTS], strict=True)):
        arrays = dict(zip(LISTS, row, strict=True))
        if arrays["grads"] is not None:
            _require_fit(place, arrays)
    require_scalar("grad_scale", args.grad_scale)
    require_scalar("skip", args.skip)


def trained_in(args: Args, options_of: Callable[[int], AdamwOptions], places: Sequence[int]) -> list[Trained]:
    """The entries of LISTS that have gradients. `options_of` and the static `shards` go by the index in those lists."""
    found, shards = [], dict(args.shards)
    for index, (param, grad, *state) in enumerate(zip(*[getattr(args, name) for name in LISTS], strict=True)):
        if grad is None:
            continue
        offset, full_shape = shards.get(index, WHOLE)
        if state[-1] is None:
            origin = origin_of(offset, full_shape, param.shape)
        else:
            origin = padded_origin(offset, full_shape, param.shape, _MXFP8)
        found.append(Trained(places[index], origin, options_of(index), param, grad, *map(bytes_of, state)))
    return found


def _infer(args: Args) -> list[Spec]:
    require_lists_fit(args)
    if (shape := shape_or_scalar(args.step)) not in ((), (len(args.params),)):
        raise ValueError(f"step must be a scalar, or have a value for each of {len(args.params)} params, got {shape}")
    require_scalar("lr", args.lr)
    return []


def _check_on_host(step: Any, lr: Any, grad_scale: Any, skip: Any, grads: Sequence[Any]) -> None:
    """It reads only what is on the host, so that the call never waits for a device."""
    step, lr, grad_scale, skip = map(host_values, (step, lr, grad_scale, skip))
    if isinstance(lr, _REALS):
        arguments.finite("lr", lr, 0)
    # A step that is skipped may come with anything.
    if skip is None or skip:
        return
    if isinstance(grad_scale, _REALS):
        arguments.finite("grad_scale", grad_scale)
    # Only the steps of parameters that have a gradient matter.
    if type(step) is list:
        steps = {own for own, grad in zip(step, grads, strict=False) if grad is not None}
    else:
        steps = {step} if any(grad is not None for grad in grads) else set()
    for own in steps:
        if isinstance(own, _REALS) and not (own >= 1 and own % 1 == 0):
            raise ValueError(f"step must be a whole number from 1 up, got {own}")


def _run(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    def options_of(place: int) -> AdamwOptions:
        step = args.step[place] if shape_or_scalar(args.step) else args.step
        return AdamwOptions(step, args.lr, args.beta1, args.beta2, args.eps, args.weight_decay, 1.0, stream.seed)

    backend.adamw_step(trained_in(args, options_of, range(len(args.params))), args.grad_scale, args.skip, stream, False)


ADAMW_STEP = Op(
    "adamw_step",
    LISTS | {"step": Input(number=int)} | dict.fromkeys(("lr", "grad_scale", "skip", *_CONSTANTS), NUMBER),
    _infer,
    _run,
    uncut,
    mutates=WRITTEN,
)


def _list_of(name: str, value: Any, length: int | None = None) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list, got {arguments.describe(value)}")
    if length is not None and len(value) != length:
        raise ValueError(f"{name} must have an entry for each of {length} params, got {len(value)}")
    return list(value)


def _codes_and_scales(name: str, moments: list[Any], params: list[Any]) -> tuple[list[Any], list[Any]]:
    if not any(issubclass(kind, _IN_BLOCKS) for kind in set(map(type, moments))):
        return moments, [None] * len(moments)
    for place, (moment, param) in enumerate(zip(moments, params, strict=True)):
        if isinstance(moment, _IN_BLOCKS):
            _require_blocks_fit(name, place, moment, param)
    codes = [moment.codes if isinstance(moment, _IN_BLOCKS) else moment for moment in moments]
    return codes, [moment.scales if isinstance(moment, _IN_BLOCKS) else None for moment in moments]


def _require_blocks_fit(name: str, place: int, moment: Blocks | RootBlocks, param: Any) -> None:
    if isinstance(moment, RootBlocks):
        if name == "exp_avgs":
            raise TypeError(f"exp_avgs[{place}] is RootBlocks, which are for exp_avg_sqs")
    elif name == "exp_avg_sqs":
        raise TypeError(
            f"exp_avg_sqs[{place}] is Blocks of v, which lose the small values of each block. Convert new or saved "
            "moments once, to hold its root: m, v = gk.rounding.quantize_moments(m, v)"
        )
    elif moment.format != "mxfp8" or moment.axis != -1:
        got = f"{moment.format} along axis {moment.axis}"
        raise ValueError(f"{name}[{place}] must be mxfp8 along the last axis, got {got}")
    if tuple(moment.shape) != (shape := tuple(getattr(param, "shape", moment.shape))):
        raise ValueError(f"{name}[{place}] must have shape {shape} to fit params[{place}], got {moment.shape}")


def _placement(place: int, shard: Any) -> Placement:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise TypeError(f"shards[{place}] must be (offset, full_shape) or None, got {arguments.describe(shard)}")
    return checked_placement(*shard)


def _placements(shards: Any, count: int) -> dict[int, Placement]:
    """By place, for those that are not whole."""
    if shards is None:
        return {}
    if not isinstance(shards, Mapping):
        shards = dict(enumerate(_list_of("shards", shards, count)))
    if strays := shards.keys() - range(count):
        raise ValueError(f"shards names {strays.pop()!r}, which is not a place among {count} params")
    return {int(place): _placement(place, shard) for place, shard in shards.items() if shard is not None}


def _to_own_shards(arrays: dict[str, list[Any]], placements: dict[int, Placement]) -> None:
    """Where a place's DTensors are laid out alike, this rank's shards replace them, and nothing is gathered."""
    for place, param in enumerate(arrays["params"]):
        layout = getattr(param, "placements", None)
        given = {name: own[place] for name, own in arrays.items() if own[place] is not None}
        if layout is None or any(getattr(array, "placements", None) != layout for array in given.values()):
            continue
        shards = {name: local_shard(f"{name}[{place}]", array) for name, array in given.items()}
        _, corner, shape = shards["params"]
        # Blocks lie along the last axis, whose padding a cut there would share out differently.
        if _SCALES[0] in given and any(getattr(placement, "dim", None) == len(shape) - 1 for placement in layout):
            continue
        for name, (local, _, _) in shards.items():
            arrays[name][place] = local
        if shape:
            placements[place] = piece_of(*placements.get(place, WHOLE), shape, corner)


@traceable
def adamw_step(
    params: Sequence[AnyArray | None],
    grads: Sequence[AnyArray | None],  # each shaped as its parameter, as are the moments
    exp_avgs: Sequence[AnyArray | Blocks | None],
    exp_avg_sqs: Sequence[AnyArray | RootBlocks | None],
    *,
    step: ArrayLike,  # (), or (len(params),)
    lr: Scalar,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    grad_scale: Scalar = 1.0,
    skip: Scalar = False,
    rng: Rng = None,
    shards: Sequence[Placement | None] | Mapping[int, Placement] | None = None,
) -> None:
    """One step of AdamW, in place and in one pass. With g = grad x `grad_scale` and c = 1 - beta ** `step`:

        m += (1 - beta1) (g - m)
        v += (1 - beta2) (g ** 2 - v)
        p -= lr (weight_decay p + (m / c1) / (sqrt(v / c2) + eps))

    The changes are worked out in float32. Each of p, m and v is then rounded once, as by `stochastic_add`, with noise
    from the key, `step`, the array's place in the list and the element's place in the whole. One key serves a run.

    Parameters are float16, bfloat16 or float32, and moments bfloat16 or float32. A parameter's two moments may instead
    be mxfp8, from `quantize_moments`. There a weight whose sqrt(v) is under about 2e-5 of its block's largest takes the
    step of betas (0, 0). A finite gradient whose square v has no room for counts as 2 ** 63. A gradient of None leaves
    its place alone. An array that is not C-contiguous goes through a copy.

    `step` starts at 1, and may have a value for each place. It, `lr`, `grad_scale` and `skip` may be arrays on the
    device, where they are not checked: the call never waits. A CUDA graph follows arrays, and keeps numbers.
    A true `skip` changes nothing. `shards` has None or `(offset, full_shape)` for each place. DTensors find their own.

    >>> w, m, v = np.ones(100_000, "bfloat16"), np.zeros(100_000, "bfloat16"), np.zeros(100_000, "bfloat16")
    >>> gk.rounding.adamw_step([w], [np.ones_like(w)], [m], [v], step=1, lr=1e-4, rng=0)
    >>> round(float(w.mean(dtype=float)), 5)  # to nearest, this step would change nothing
    0.9999
    """
    params = _list_of("params", params)
    arrays = {"params": params, "grads": _list_of("grads", grads, len(params))}
    for name, scales_name, moments in zip(_MOMENTS, _SCALES, (exp_avgs, exp_avg_sqs), strict=True):
        arrays[name], arrays[scales_name] = _codes_and_scales(name, _list_of(name, moments, len(params)), params)
    placements = _placements(shards, len(params))
    if any(hasattr(kind, "placements") for kind in set(map(type, params))):
        rng = rng_for_shards(rng, params)
        _to_own_shards(arrays, placements)
    step = int(step) if isinstance(step, float) and step.is_integer() else step
    _check_on_host(step, lr, grad_scale, skip, arrays["grads"])
    skip = float(skip) if type(skip) is bool else skip
    numbers = {"step": step, "lr": lr, "grad_scale": grad_scale, "skip": skip}
    numbers |= zip(_CONSTANTS, checked_constants(betas, eps, weight_decay), strict=True)
    apply(ADAMW_STEP, arrays | numbers, {"shards": tuple(placements.items())}, stream=STREAM, rng=rng)
