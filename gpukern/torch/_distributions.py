"""PyTorch's gamma, beta and Dirichlet distributions, with gpukern's draws and their gradients."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from .. import random
from .._core.keys import Key, Rng
from ..random._elementwise import beta_to_be_lowered


def _options(rng: Rng, *parameters: Any) -> dict[str, Any]:
    """For one draw. It is unchecked, since `validate_args` has decided whether to wait for the device."""
    dtype = torch.promote_types(parameters[0].dtype, parameters[-1].dtype)
    # DTensors take the first rank's key, where a step drawn here would be each rank's own.
    if rng is None and not hasattr(parameters[0], "placements"):
        # A step from PyTorch's generator is fresh in compiled and captured graphs, and checkpointing replays it.
        step = torch.randint(2**63 - 1, (), device=parameters[0].device)
        # Under vmap this maps the step with the parameters, so that `randomness="same"` gives each the same noise.
        for parameter in parameters:
            step = step + parameter.new_zeros((), dtype=step.dtype)
        rng = Key(0, step)
    return {"rng": rng, "dtype": dtype, "check": False, "differentiable": True}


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
        return self._draw(sample_shape, log=False)

    def log_rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        """The logarithms of draws, which stay right where the draws themselves underflow."""
        return self._draw(sample_shape, log=True)

    def _draw(self, sample_shape: Sequence[int], log: bool) -> Any:
        scale = self.rate.to(torch.promote_types(self.rate.dtype, torch.float32)).reciprocal()
        size, options = tuple(self._extended_shape(sample_shape)), _options(self.rng, self.concentration, self.rate)
        return random.gamma(self.concentration, scale, size, log=log, **options)


class Beta(torch.distributions.Beta):  # type: ignore[misc]
    """`torch.distributions.Beta` with the draws of `gk.random.beta`. `rng` is as in `Gamma`.

    As in PyTorch, a draw that rounds to 1 is lowered to the number below. In float32 and float64 the gradient of
    ln(1 - x) is still that of the true draw.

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
        a, b, size = self.concentration1, self.concentration0, tuple(self._extended_shape(sample_shape))
        draws = beta_to_be_lowered(a, b, size, **_options(self.rng, a))
        # Unlike a clamp, this passes the gradient on.
        return draws - (draws == 1).to(draws.dtype) * (torch.finfo(draws.dtype).eps / 2)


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
        return self._draw(sample_shape, log=False)

    def log_rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        """The logarithms of draws, which stay right where the shares themselves underflow."""
        return self._draw(sample_shape, log=True)

    def _draw(self, sample_shape: Sequence[int], log: bool) -> Any:
        alpha = self.concentration
        return random.dirichlet(alpha, tuple(sample_shape), log=log, **_options(self.rng, alpha))
