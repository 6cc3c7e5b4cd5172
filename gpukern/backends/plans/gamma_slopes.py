"""The launch plan for gamma_slopes.cu."""

from ..interface import Array, Operand, Origin, Shard, Stream
from .device import Device, ceil_div, operand, placement, plan, stream_arguments
from .sources import module


@plan
def gamma_slopes(device: Device, out: Array, shapes: Operand, second: bool, stream: Stream, origin: Origin) -> None:
    origin_type, start = placement(origin)
    shapes_type, given = operand(shapes, out.shape)
    # A run never spans two rows of a shard, so most of a CPU's long run would be wasted on a short one.
    run = 4 if isinstance(origin, Shard) and origin.width <= device.groups else 4 * device.groups
    kernels = module("random/gamma_slopes", REAL=out.dtype, RUN=run, ORIGIN=origin_type, SHAPES=shapes_type)
    args = (out, out.size, start, given, int(second), *stream_arguments(stream))
    device.launch(kernels, "gamma_slopes", device.blocks_for(ceil_div(out.size, run)), *args)
