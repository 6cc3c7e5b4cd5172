"""AdamW's moments in mxfp8."""

import dataclasses

from .._core import arguments
from .._core.arguments import Shape
from .._core.array_types import AnyArray
from .._core.records import record
from .._interop import spec_of
from ..backends.interface import Array
from ._blocks import Blocks, dequantize_blocks, quantize_blocks


@record("shape")
@dataclasses.dataclass(frozen=True, eq=False)
class RootBlocks:
    """AdamW's second moment v, as the mxfp8 `codes` and `scales` of its square root, which spans half as many binades.

    They are laid out as in `Blocks` of that `shape`. It is a type of its own, so that nothing takes the root for v.
    """

    codes: Array
    scales: Array
    shape: Shape


RootBlocks.__module__ = "gpukern.rounding"


def _values(name: str, moment: Array | Blocks) -> Array:
    if isinstance(moment, Blocks):
        return dequantize_blocks(moment)
    spec_of(name, moment)
    return moment


def quantize_moments(exp_avg: AnyArray | Blocks, exp_avg_sq: AnyArray | Blocks) -> tuple[Blocks, RootBlocks]:
    """AdamW's moments m and v, each an array or `Blocks`, rounded to the nearest mxfp8 that `adamw_step` takes.

    Where v has underflowed to 0 and m has not, v becomes m ** 2, so that the next step stays near the learning rate.

    >>> w = np.ones((100, 64), "bfloat16")
    >>> m, v = gk.rounding.quantize_moments(np.zeros_like(w), np.zeros_like(w))
    >>> gk.rounding.adamw_step([w], [np.ones_like(w)], [m], [v], step=1, lr=0.5, weight_decay=0, rng=0)
    >>> v.codes.nbytes + v.scales.nbytes, float(w[0, 0])
    (6600, 0.5)
    """
    m, v = _values("exp_avg", exp_avg), _values("exp_avg_sq", exp_avg_sq)
    if tuple(m.shape) != tuple(v.shape):
        raise ValueError(f"exp_avg has shape {tuple(m.shape)}, and exp_avg_sq {tuple(v.shape)}")
    means, roots = (quantize_blocks(own, "mxfp8", scale_rounding="rceil") for own in (m, v**0.5 + abs(m * (v == 0))))
    return means, RootBlocks(roots.codes, roots.scales, roots.shape)


def dequantize_moments(exp_avg: Blocks, exp_avg_sq: RootBlocks) -> tuple[Array, Array]:
    """m and v in float32, from their mxfp8 form. Where v has underflowed to 0 and m has not, v is m ** 2.

    >>> m, v = gk.rounding.quantize_moments(np.full(2, -0.5), np.array([9.0, 0]))
    >>> [moment.tolist() for moment in gk.rounding.dequantize_moments(m, v)]
    [[-0.5, -0.5], [9.0, 0.25]]
    """
    if not isinstance(exp_avg, Blocks) or not isinstance(exp_avg_sq, RootBlocks):
        got = f"{arguments.describe(exp_avg)} and {arguments.describe(exp_avg_sq)}"
        raise TypeError(f"the moments must be Blocks and RootBlocks, as quantize_moments returns them, got {got}")
    if tuple(exp_avg.shape) != tuple(exp_avg_sq.shape):
        raise ValueError(f"exp_avg has shape {exp_avg.shape}, and exp_avg_sq {exp_avg_sq.shape}")
    m = dequantize_blocks(exp_avg)
    roots = dequantize_blocks(Blocks(exp_avg_sq.codes, exp_avg_sq.scales, None, "mxfp8", exp_avg_sq.shape))
    roots = roots + m * (roots == 0)
    return m, roots * roots
