"""The name rules, and filling one parameter or many."""

import fnmatch
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from .._core import arguments
from .._core.arguments import Size
from .._core.array_types import AnyArray
from .._core.dtypes import FLOATS
from .._core.keys import Rng
from .._core.records import record
from .._core.shards import Offset
from .._interop import may_be_buffers, module_tensors, one_key, traceable
from ..backends.interface import Array
from . import _fills as fills
from ._fills import Fill, Parameter

_ZERO_SUFFIXES = ("bias", "beta", "moving_mean", "running_mean", "moving_inv_var", "moving_avg", "min")
_ONE_SUFFIXES = ("gamma", "moving_var", "running_var", "max")

# The buffers of a module that hold statistics. Its other buffers, such as masks, are left as they are.
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
# What PyTorch's own layers call their parameters, such as `in_proj_weight`, `weight_ih_l0` and `bias_k`.
_LAYER_PARAMETER = re.compile(
    r"(\w+_proj_)?(weight|bias)(_(ih|hh|hr)\w*|_[gkv]|_orig|_quantize)?|original\d*|gamma|beta"
)

Parameters = TypeVar("Parameters")


@record()
class Initializer:
    """Fills a parameter by the first rule that its name matches:

    - starts with `upsampling`, with two or more axes: the bilinear kernel
    - ends with `bias`, `beta`, `moving_mean`, `running_mean`, `moving_inv_var`, `moving_avg`, `min` or
      `bias_quantize`: 0
    - ends with `gamma`, `moving_var`, `running_var` or `max`, or with `.weight` and has one axis: 1
    - ends with `weight_quantize`: independent integers in [-127, 127]
    - any other integer array: left as it is
    - anything else: the subclass's own rule; this class leaves it as it is

    `by_name=False` skips all but the `_quantize` and integer rules.

    >>> gk.init.Initializer()("bn.running_var", np.empty(3, np.float32)).tolist()
    [1.0, 1.0, 1.0]
    """

    def __init__(self, *, by_name: bool = True) -> None:
        self.by_name = arguments.flag("by_name", by_name)

    @traceable
    def __call__(
        self,
        name: str,
        array: AnyArray,
        *,
        rng: Rng = None,
        offset: Offset | None = None,
        full_shape: Size | None = None,
    ) -> Array:
        """Fills `array` in place and returns it. A shard gives its `offset` and `full_shape`."""
        parameter = Parameter(name, array, rng, offset, full_shape)
        _write([(parameter, self._choose(parameter))], rng)
        return array

    def _choose(self, parameter: Parameter) -> Fill | None:
        name, axes = parameter.name, len(parameter.shape)
        if self.by_name:
            if name.startswith("upsampling") and axes >= 2:
                return fills.bilinear(parameter)
            if name.endswith(_ZERO_SUFFIXES):
                return fills.constant(parameter, 0)
            if name.endswith(_ONE_SUFFIXES) or (name.endswith(".weight") and axes == 1):
                return fills.constant(parameter, 1)
        if name.endswith("bias_quantize"):
            return fills.constant(parameter, 0)
        if name.endswith("weight_quantize"):
            return fills.random_int8(parameter)
        return self._choose_unnamed(parameter)

    def _choose_unnamed(self, parameter: Parameter) -> Fill | None:
        return self._own_rule(parameter) if parameter.dtype in FLOATS else None

    def _own_rule(self, parameter: Parameter) -> Fill | None:
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def _write(plan: list[tuple[Parameter, Fill | None]], rng: Rng) -> None:
    # Constants alone must not move PyTorch's generator.
    needs_key = rng is not None or any(parameter.draws for parameter, _ in plan)
    key = one_key(rng, [parameter.array for parameter, _ in plan]) if needs_key else None
    for _, fill in plan:
        if fill is not None:
            fill(key)


def _mapping(name: str, value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a mapping, got {arguments.describe(value)}")
    return value


def _initializer(name: str, value: object) -> Initializer:
    if not isinstance(value, Initializer):
        raise TypeError(f"{name} must be an Initializer, got {arguments.describe(value)}")
    return value


def _require_surely_a_parameter(parameter: Parameter) -> None:
    """For an entry of a module's state, where only its name can tell it from a buffer."""
    own_name = parameter.name.rpartition(".")[2]
    # Attention layers keep their causal mask as a `bias` of several axes.
    is_mask = own_name == "bias" and len(parameter.shape) > 1
    if is_mask or not (_LAYER_PARAMETER.fullmatch(own_name) or own_name.endswith(_STATISTICS)):
        raise ValueError(
            f"{parameter.name!r} may be a buffer, since a state_dict() does not tell those from parameters: pass the "
            "module itself or dict(module.named_parameters()), or name it in overrides"
        )


@traceable
def initialize(
    parameters: Parameters,
    initializer: Initializer,
    *,
    rng: Rng = None,
    overrides: Mapping[str, Initializer] | None = None,
    shards: Mapping[str, tuple[Offset, Size]] | None = None,
) -> Parameters:
    """Fills a mapping of names to arrays, or a `torch.nn.Module`, in place and with one key. Returns it.

    A parameter's values do not depend on which others exist or on their order. Every entry is checked
    before any is written. `overrides` maps glob patterns to initializers: the first match wins, and skips
    the name rules. `shards` maps names to `(offset, full_shape)`.

    A module's parameters have the names that they would have without wrappers such as torch.compile's and
    DistributedDataParallel, and may be DTensors. Its running statistics are reset, and its other buffers are left as
    they are. A `state_dict()` does not say which entries are buffers, so it is refused if it has one that would be
    written and is not named as the weights, biases and statistics of PyTorch's layers are.

    >>> model = {"fc.weight": np.empty((400, 200), np.float32), "fc.bias": np.empty(400, np.float32)}
    >>> _ = gk.init.initialize(model, gk.init.Xavier(), rng=0)
    >>> round(float(model["fc.weight"].std()), 2), float(model["fc.bias"].max())
    (0.1, 0.0)
    """
    named, buffers = module_tensors(parameters) or (_mapping("parameters", parameters), {})
    _initializer("initializer", initializer)
    patterns = {
        arguments.text("a pattern of overrides", pattern): _initializer(f"overrides[{pattern!r}]", value)
        for pattern, value in _mapping("overrides", {} if overrides is None else overrides).items()
    }
    shards = _mapping("shards", {} if shards is None else shards)
    for name, shard in shards.items():
        if name not in named:
            raise ValueError(f"shards names {name!r}, which is not among the parameters")
        if not (isinstance(shard, tuple | list) and len(shard) == 2):
            raise TypeError(f"shards[{name!r}] must be (offset, full_shape), got {arguments.describe(shard)}")

    plan = []
    possible_buffers = may_be_buffers(named) if named is parameters else set()
    # In order of name, so that tied weights end the same however the mapping is ordered.
    for name, array in sorted(named.items(), key=lambda item: str(item[0])):
        parameter = Parameter(name, array, rng, *shards.get(name, (None, None)))
        override = next((value for pattern, value in patterns.items() if fnmatch.fnmatchcase(name, pattern)), None)
        if name in possible_buffers and not override:
            would_be_written = parameter.dtype in FLOATS or initializer._choose(parameter)
            if would_be_written:
                _require_surely_a_parameter(parameter)
        plan.append((parameter, override._choose_unnamed(parameter) if override else initializer._choose(parameter)))
    for name, array in buffers.items():
        if name.endswith(_STATISTICS):
            parameter = Parameter(name, array, rng, 0, None)
            plan.append((parameter, fills.constant(parameter, 1 if name.endswith("var") else 0)))
    _write(plan, rng)
    return parameters
