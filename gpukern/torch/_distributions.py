"""PyTorch's gamma, beta and Dirichlet distributions, with gpukern's draws and their gradients."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from .._core.keys import Key, Rng
from .._core.torch_private import is_all_true
from .._interop import apply, traceable
from ..random._dirichlet import DIRICHLET
from ..random._elementwise import BETA, GAMMA
from ..random._floors import LEAST_FLOAT16_SHARE, floor_is_harmless
from ..random._laws import float_dtypes, law_options
from ._clamped import twins_of, with_true_gradients

# Brings the least float32 or float64 rate to where its reciprocal is finite.
_RATE_SHIFT = 2.0**60


@traceable
def _floored_draws(law: Any, parameters: dict[str, Any], size: tuple[int, ...], *, dtype: Any, rng: Rng) -> Any:
    """The draws of `gk.random`, with the gradient that a logarithm of a clamped one needs.

    They are unchecked, since `validate_args` has decided whether to wait for the device.
    """
    static = float_dtypes(dtype, None, parameters) | {"floored": True}
    if law in ("Dirichlet", "LogDirichlet"):
        op, static = DIRICHLET, static | {"size": size, "log": law == "LogDirichlet"}
    else:
        op = BETA if law == "Beta" else GAMMA
        static = law_options(law, size, None, static)
    return apply(op, parameters, static, rng=rng, stream=(op.name,), check=False, differentiable=True)[0]


def _wide(tensor: Any) -> Any:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _least_share(dtype: Any) -> float:
    return LEAST_FLOAT16_SHARE if dtype == torch.float16 else float(torch.finfo(dtype).tiny)


def _last_place(dtype: Any) -> float:
    """The gap between 1 and the number below."""
    return float(torch.finfo(dtype).eps) / 2


def _refuse_clamped(distance: Any, floor: float, concentration: Any, mean: Any, log_rsample: str) -> None:
    """`distance` and `mean` are from the end of the support, to which no draw comes nearer than `floor`.

    At a concentration of 1 the density does not depend on how far a draw was moved. Above 1 few draws are moved, and
    not far, unless the whole law lies by the floor.
    """
    matters = (concentration < 1) | ((concentration > 1) & (mean < 16 * floor))
    if not is_all_true(~((distance == floor) & matters)):
        raise ValueError(
            "a value is a draw that was clamped to fit its dtype, so its log_prob would be far from the true draw's: "
            f"use entropy or kl_divergence, or work from {log_rsample}"
        )


def _options(rng: Rng, *parameters: Any) -> dict[str, Any]:
    """For one draw."""
    dtype = torch.promote_types(parameters[0].dtype, parameters[-1].dtype)
    # DTensors take the first rank's key, where a step drawn here would be each rank's own.
    if rng is None and not hasattr(parameters[0], "placements"):
        # A step from PyTorch's generator is fresh in compiled and captured graphs, and checkpointing replays it.
        step = torch.randint(2**63 - 1, (), device=parameters[0].device)
        # Under vmap this maps the step with the parameters, so that `randomness="same"` gives each the same noise.
        for parameter in parameters:
            step = step + parameter.new_zeros((), dtype=step.dtype)
        rng = Key(0, step)
    return {"rng": rng, "dtype": dtype}


class Gamma(torch.distributions.Gamma):  # type: ignore[misc]
    """`torch.distributions.Gamma` with the draws of `gk.random.gamma`, whose gradients hold at tiny concentrations.

    With no `rng`, draws follow `torch.manual_seed`. A `gk.Generator` gives fresh draws too. A `Key` or a seed gives
    the same ones on every call and every device.

    >>> import torch
    >>> concentration = torch.tensor(1e-3, requires_grad=True)
    >>> gk.torch.Gamma(concentration, 1.0, rng=0).rsample([100_000]).log().mean().backward()
    >>> round(float(concentration.grad), -5)
    1000000.0
    """

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None, *, rng: Rng = None) -> None:
        super().__init__(concentration, rate, validate_args)
        self.rng = rng

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        expanded = super().expand(batch_shape, self._get_checked_instance(Gamma, _instance))
        expanded.rng = self.rng
        return expanded

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        draws, rate, shift = self._draw("Gamma", sample_shape)
        dtype, floor = draws.dtype, torch.finfo(draws.dtype).tiny
        is_raised = draws <= floor
        draws = (draws.to(rate.dtype) * torch.where(is_raised, 1, shift) * (rate.detach() / rate)).to(dtype)
        if dtype != torch.float16 or not draws.requires_grad:
            return draws
        return with_true_gradients(draws, is_raised & ~floor_is_harmless(floor, _wide(self.concentration), 1 / rate))

    def log_rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        """The logarithms of draws, which stay right where the draws themselves underflow."""
        logs, rate, shift = self._draw("LogGamma", sample_shape)
        return (logs.to(rate.dtype) + (shift.log() - (rate.log() - rate.detach().log()))).to(logs.dtype)

    def _draw(self, law: str, sample_shape: Sequence[int]) -> tuple[Any, Any, Any]:
        """Draws at a constant `rate` x `shift`. The reciprocal of a tiny rate overflows, and its gradient sooner."""
        rate = _wide(self.rate)
        shift = torch.where(rate.detach().reciprocal().isinf(), _RATE_SHIFT, 1).to(rate.dtype)
        parameters = {"shape": self.concentration, "scale": (rate.detach() * shift).reciprocal()}
        size = tuple(self._extended_shape(sample_shape))
        options = _options(self.rng, self.concentration, self.rate)
        return _floored_draws(law, parameters, size, **options), rate, shift

    def log_prob(self, value: Any) -> Any:
        """With `validate_args`, it refuses a draw that underflowed."""
        density = super().log_prob(value)
        if self._validate_args and torch.is_tensor(value) and value.is_floating_point():
            _refuse_clamped(value, torch.finfo(value.dtype).tiny, self.concentration, self.mean, "log_rsample")
        return density


class Beta(torch.distributions.Beta):  # type: ignore[misc]
    """`torch.distributions.Beta` with the draws of `gk.random.beta`. `rng` is as in `Gamma`.

    As in PyTorch, a draw that rounds to 1 is lowered to the number below. The gradients of x and of ln(1 - x) are
    still those of the true draw.

    >>> import torch
    >>> b = torch.tensor(0.01, requires_grad=True)
    >>> (1 - gk.torch.Beta(1.0, b, rng=0).rsample([100_000])).log().mean().backward()
    >>> round(float(b.grad), -3)
    10000.0
    """

    def __init__(
        self, concentration1: Any, concentration0: Any, validate_args: bool | None = None, *, rng: Rng = None
    ) -> None:
        super().__init__(concentration1, concentration0, validate_args)
        self.rng = rng

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        expanded = super().expand(batch_shape, self._get_checked_instance(Beta, _instance))
        expanded.rng = self.rng
        return expanded

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        a = self.concentration1
        b = self.concentration0
        size = tuple(self._extended_shape(sample_shape))
        draws = _floored_draws("Beta", {"a": a, "b": b}, size, **_options(self.rng, a))
        floor = _least_share(draws.dtype)
        gap = _last_place(draws.dtype)
        is_lowered = draws == 1
        # Unlike a clamp, this passes the gradient on.
        draws = draws - is_lowered.to(draws.dtype) * gap
        if not draws.requires_grad:
            return draws
        a, b = _wide(a), _wide(b)
        too_low = (draws <= floor) & ~floor_is_harmless(floor, a, b / (a + b) ** 2)
        return with_true_gradients(draws, too_low, is_lowered & ~floor_is_harmless(gap, b, a / (a + b) ** 2))

    def log_prob(self, value: Any) -> Any:
        """With `validate_args`, it refuses a draw that underflowed or was lowered from 1."""
        density = super().log_prob(twins_of(value).get("x / (1 - x)", value))
        if self._validate_args and value.is_floating_point():
            logs = "the log_rsample of a Dirichlet of two, which gives ln x and ln(1 - x)"
            a, b = self.concentration1, self.concentration0
            _refuse_clamped(value, _least_share(value.dtype), a, a / (a + b), logs)
            _refuse_clamped(1 - value, _last_place(value.dtype), b, b / (a + b), logs)
        return density


class Dirichlet(torch.distributions.Dirichlet):  # type: ignore[misc]
    """`torch.distributions.Dirichlet` with the draws of `gk.random.dirichlet`. `rng` is as in `Gamma`.

    >>> import torch
    >>> draws = gk.torch.Dirichlet(torch.full((3,), 1e-4), rng=0).sample([1000])
    >>> round(float(draws.amax(1).mean()), 2)
    1.0
    """

    def __init__(self, concentration: Any, validate_args: bool | None = None, *, rng: Rng = None) -> None:
        super().__init__(concentration, validate_args)
        self.rng = rng

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        expanded = super().expand(batch_shape, self._get_checked_instance(Dirichlet, _instance))
        expanded.rng = self.rng
        return expanded

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        draws, floor = self._draw("Dirichlet", sample_shape), LEAST_FLOAT16_SHARE
        if draws.dtype != torch.float16 or not draws.requires_grad:
            return draws
        alpha = _wide(self.concentration)
        is_harmless = floor_is_harmless(floor, alpha, 1 / alpha.sum(-1, keepdim=True))
        return with_true_gradients(draws, (draws <= floor) & ~is_harmless)

    def log_rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        """The logarithms of draws, which stay right where the shares themselves underflow."""
        return self._draw("LogDirichlet", sample_shape)

    def _draw(self, law: str, sample_shape: Sequence[int]) -> Any:
        alpha = self.concentration
        return _floored_draws(law, {"alpha": alpha}, tuple(sample_shape), **_options(self.rng, alpha))

    def log_prob(self, value: Any) -> Any:
        """With `validate_args`, it refuses a draw with a share that underflowed."""
        density = super().log_prob(value)
        if self._validate_args and value.is_floating_point():
            _refuse_clamped(value, _least_share(value.dtype), self.concentration, self.mean, "log_rsample")
        return density
