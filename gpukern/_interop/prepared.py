"""A prepared call. Each run checks only what depends on a number or an address."""

from collections.abc import Sequence
from typing import Any

from .._core.derivatives import varying_results
from .._core.keys import Rng, key_fields, stream_tag
from .._core.operation import Args
from .._core.shards import Offset, Origin
from ..backends import HOST
from ..backends.interface import Stream
from .kinds import KINDS, NUMPY
from .overlap import overlap_check
from .perform import perform
from .signature import Described


class Prepared:
    def __init__(self, described: Described) -> None:
        self.described, kind = described, described.kind
        # Another library may have to see the call, as PyTorch's tracers and its autograd do.
        self.is_foreign = any(array.layout.kind.is_foreign for array in described.arrays)
        self.fresh_seed = kind.fresh_seed
        # The inputs through which autograd could reach a result.
        self.differentiable_inputs = (
            tuple(described.op.inputs) if varying_results(described.op, described.results) else ()
        )
        self.options = {**described.static, "check": described.check, "piece": described.piece, "found": None}
        self.check_numbers = described.op.check_numbers if described.numbers else None
        self.overlap = overlap_check(described.located, described.op)
        self._array_names = {array.name for array in described.arrays if array.name in described.op.inputs}
        # A result with no axes may be asked for as a NumPy scalar.
        self.scalar_results = [i for i, spec in enumerate(described.results) if spec.scalar and kind is NUMPY]

    def run(
        self, arrays: dict[str, Any], outs: Sequence[Any], rng: Rng, names: Any, offset: Offset, full_shape: Any
    ) -> list[Any]:
        """`names` are those of the random stream. It returns the results, or else `outs`."""
        raise NotImplementedError

    def checked(self, arrays: dict[str, Any], outs: Sequence[Any], offset: Offset, full_shape: Any) -> Origin:
        """Checks the numbers and the addresses, and returns where the shard lies."""
        if self.check_numbers:
            self.check_numbers(self.described.args, arrays)
        if self.overlap:
            self.overlap.check(*[own.layout.kind.address(own.find(arrays, outs)) for own in self.overlap.arrays])
        if full_shape is None and type(offset) is int and not offset:
            return 0
        return self.described.split.origin(offset, full_shape, self.described.split.shape)

    def host_args(self, arrays: dict[str, Any]) -> Args:
        args = Args(**self.options, **arrays)
        for name in self._array_names:
            setattr(args, name, on_host(arrays[name]))
        return args

    def with_scalars(self, results: list[Any]) -> list[Any]:
        for i in self.scalar_results:
            results[i] = results[i][()]
        return results


def on_host(value: Any) -> Any:
    if type(value) is list:
        return list(map(on_host, value))
    return value if value is None or type(value) in (float, int) else KINDS[type(value)].to_host(value)


class Reference(Prepared):
    """The NumPy backend works on views of the arrays."""

    def run(
        self, arrays: dict[str, Any], outs: Sequence[Any], rng: Rng, names: Any, offset: Offset, full_shape: Any
    ) -> list[Any]:
        def take_stream() -> Stream | None:
            seed, step, name = key_fields(rng, self.fresh_seed, bool(names)) if names or rng is not None else (0, 0, "")
            return Stream(seed, stream_tag(name, *names), step) if names else None

        described, origin = self.described, self.checked(arrays, outs, offset, full_shape)
        views = list(map(on_host, outs))
        results = perform(HOST, described.op, self.host_args(arrays), described.results, views, take_stream, origin)
        if described.kind is not NUMPY:
            results = [described.kind.from_host(result, described.home) for result in results]
        return list(outs) or self.with_scalars(results)
