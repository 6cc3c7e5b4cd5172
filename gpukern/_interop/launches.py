"""A prepared call on a backend with kernels: the operation runs once on stand-ins, and calls repeat its launches."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.dtypes import UINT8
from .._core.keys import Rng, frozen_in_a_graph, is_replayable, key_fields, stream_tag
from .._core.operation import Args
from .._core.shards import Offset, Origin, Shard
from ..backends import HOST, cuda_on
from ..backends.cuda.runtime import current_device
from ..backends.interface import NO_UPLOAD_IN_A_GRAPH, Runtime, Stream
from ..backends.plans import Device
from ..backends.plans.recording import DataRefused, Recording, signed
from ..backends.plans.stand_ins import Buffer, Number, StandInArray
from .kinds import CUPY
from .perform import perform, take_inputs, taken
from .prepared import Prepared
from .signature import Argument, Described

_PARAMETERS = "arrays, outs, rng, names, first, stream"


class Launches(Prepared):
    def __init__(self, described: Described, origin: Origin) -> None:
        """`origin` is that of any call with this signature, since only where a shard starts depends on its offset."""
        super().__init__(described)
        device, kind, backend = Device(described.backend), described.kind, described.backend
        self._runtime, recording = device.runtime, device.memory
        self._is_current = device.runtime.is_current
        self._stream = kind.stream_getter(backend)
        if kind is CUPY and not described.located:
            recording.add(recording.call(self._refuse_beside_pytorchs_graph, "stream"))
        stand_ins = self._stand_ins(recording)
        has_only_host_values = not any(array.name in described.op.inputs for array in described.located)
        is_checked = bool(described.check and described.op.check and has_only_host_values)
        if is_checked:
            self._check_on_the_host(recording)

        def take_stream() -> Stream | None:
            recording.read_status()
            if not described.draws:
                # A generator gives up a key either way, so that the calls after this one do not depend on an option.
                recording.add(f"if rng is not None: {recording.call(key_fields, 'rng', 'None', 'False')}")
                return None
            recording.add(f"seed, tag, step = {recording.call(self._key_words, 'rng', 'names', 'stream')}")
            seed, tag, step = (Number(name, int, recording) for name in ("seed", "tag", "step"))
            return Stream._make((seed, tag, stand_ins[id(described.step)] if described.step else step))

        first: Any = Number("first", int, recording)
        origin = origin._replace(first=first) if isinstance(origin, Shard) else first
        args = Args(**self.options, **described.inputs(lambda own: stand_ins[id(own)]))
        outs = [stand_ins[id(out)] for out in described.outs]
        results = perform(device, described.op, args, described.results, outs, take_stream, origin, is_checked)
        specs = {recording.whole(own).buffer: spec for own, spec in zip(results, described.results, strict=False)}

        def allocator(buffer: Buffer) -> Any:
            if spec := specs.get(buffer):
                return kind.allocator(backend, spec.shape, spec.dtype), kind.address
            return kind.scratch_allocator(backend, buffer.size or 0)

        self._recorded = recording.function(_PARAMETERS, allocator, list(specs))

    def run(
        self, arrays: dict[str, Any], outs: Sequence[Any], rng: Rng, names: Any, offset: Offset, full_shape: Any
    ) -> list[Any]:
        if not self._is_current():
            return self._run_on_its_device(arrays, outs, rng, names, offset, full_shape)
        if self.check_numbers:
            self.check_numbers(self.described.args, arrays)
        origin: Origin = 0
        first = 0
        if full_shape is not None or type(offset) is not int or offset:
            origin = self.described.split.origin(offset, full_shape, self.described.split.shape)
            first = signed(origin.first if isinstance(origin, Shard) else origin)
        try:
            results = self._recorded(arrays, outs, rng, names, first, self._stream())
            if outs:
                return list(outs)
            return self.with_scalars(results) if self.scalar_results else results
        except DataRefused:
            pass
        # A kernel found bad data. The reference runs the same check on the host, and raises an error that says where.
        op, specs = self.described.op, self.described.results
        perform(HOST, op, self.host_args(arrays), specs, [], lambda: Stream(0, 0, 0), origin)
        raise RuntimeError("an input changed during the call")

    def _run_on_its_device(self, *call: Any) -> list[Any]:
        current, own = cuda_on(current_device()), self.described.backend
        is_capturing = current.runtime.capturing(self.described.kind.stream_getter(current)())
        with self._runtime.using(None):
            if is_capturing and not self._runtime.capturing(self._stream()):
                places = f"{own.memory.place}, and a graph is being captured on {current.memory.place}"
                raise RuntimeError(f"the arrays are on {places}: no replay would repeat this call")
            return Launches.run(self, *call)

    def _refuse_beside_pytorchs_graph(self, stream: Any) -> None:
        """A call with no arrays runs on CuPy's stream, which its caller may never have thought of."""
        torch = sys.modules.get("torch")
        is_capturing = torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if is_capturing and not self._runtime.capturing(stream):
            raise RuntimeError("PyTorch's graph cannot capture a call with no tensor: pass one, such as out")

    def _key_words(self, rng: Rng, names: tuple[str, ...], stream: Any) -> tuple[int, int, int]:
        """This advances a generator, so it comes after every check. It does the work of `signed` in line, for speed."""
        if not is_replayable(rng) and self._runtime.capturing(stream):
            raise frozen_in_a_graph(rng)
        seed, step, name = key_fields(rng, self.fresh_seed)
        step = step - (step >> 63 << 64) if type(step) is int else 0
        return seed - (seed >> 63 << 64), _signed_tag(name, names), step

    def _stand_ins(self, recording: Recording) -> dict[int, Any]:
        """By the id of each argument. This also records the check of their addresses."""
        described = self.described
        found: dict[int, Any] = {id(own): recording.number(own.layout, own.expression()) for own in described.numbers}
        is_on_the_host = described.home.memory is HOST.memory
        for array in described.arrays if is_on_the_host else described.located:
            kind, _, shape, dtype, strides, is_aligned, _ = array.layout
            address = recording.variable(recording.call(kind.address, array.expression()))
            found[id(array)] = StandInArray(Buffer(address, is_aligned), shape, dtype, strides)
        if self.overlap:
            addresses = [found[id(array)].buffer.name for array in self.overlap.arrays]
            recording.add(recording.call(self.overlap.check, *addresses))
        if described.carried and not is_on_the_host:
            found |= _sent_together(recording, self._runtime, described.carried)
        return found

    def _check_on_the_host(self, recording: Recording) -> None:
        """With no array on the device, the reference checks the call, and nothing waits."""
        op = self.described.op

        def check(arrays: dict[str, Any]) -> None:
            args = self.host_args(arrays)
            take_inputs(HOST.memory, op, args)
            op.check(HOST, args)  # type: ignore[misc]

        if self.described.carried:
            recording.add(recording.call(check, "arrays"))


@functools.lru_cache(maxsize=2**14)
def _signed_tag(name: str, names: tuple[str, ...]) -> int:
    return signed(stream_tag(name, *names))


def _sent_together(recording: Recording, runtime: Runtime, arrays: Sequence[Argument]) -> dict[int, StandInArray]:
    """Stand-ins for arrays on the host, which each call sends to the device in one copy."""
    dtypes = [taken(HOST.memory, np.empty(0, array.layout.dtype)).dtype for array in arrays]
    sizes = [
        StandInArray(Buffer(""), array.layout.shape, dtype).nbytes for array, dtype in zip(arrays, dtypes, strict=True)
    ]
    # Each starts where a kernel's widest load may.
    sizes = [size + -size % 16 for size in sizes]
    parcel, stand_ins, pieces, start = recording.empty((sum(sizes),), UINT8), {}, [], 0
    for array, dtype, size in zip(arrays, dtypes, sizes, strict=True):
        given = array.expression()
        if array.layout.kind.is_foreign:
            given = recording.call(array.layout.kind.to_host, given)
        values = recording.variable(recording.call(np.asarray, given, recording.constant(dtype)))
        pieces.append(f"{values}.tobytes().ljust({recording.constant(size)})")
        stand_ins[id(array)] = StandInArray(parcel.buffer, array.layout.shape, dtype, offset=start, on_host=values)
        start += size

    def send(address: int, stream: Any, *pieces: bytes) -> None:
        if runtime.capturing(stream):
            raise RuntimeError(NO_UPLOAD_IN_A_GRAPH)
        runtime.send(address, b"".join(pieces), stream)

    recording.add(recording.call(send, parcel.buffer.name, "stream", *pieces))
    recording.keep([parcel])
    return stand_ins
