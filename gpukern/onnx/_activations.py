"""Streaming a model's activations into histograms."""

import copy
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from .._core.files import reading
from ..backends import backend
from ..backends.cuda import runtime
from ..calibration import Histogram, extremes
from ._grids import on_host
from ._inputs import Feed, NamedFeeds
from ._model import Level, Model, failing_as, require_providers, run, start_session

_FLOATS = {"tensor(float16)": "float16", "tensor(float)": "float32", "tensor(double)": "float64"}
_CUDA_PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider")


class Probe:
    """A session that gives out the model's floating-point tensors: those among `names`, or all of them."""

    def __init__(
        self, model: Model, names: Iterable[str] | None = None, providers: Sequence[Any] | None = None
    ) -> None:
        require_providers(providers)
        graph = model.proto.graph
        # The basic level folds what computes a weight, which would otherwise run for every batch.
        level = Level.ORT_DISABLE_ALL if names is None else Level.ORT_ENABLE_BASIC
        if names is None:
            names = [value.name for value in graph.input]
            names += [name for node in graph.node if node.op_type != "Constant" for name in node.output]
        wanted = dict.fromkeys(name for name in names if name)
        exposed = copy.deepcopy(model.proto)
        ends = {value.name for value in (*graph.input, *graph.output)}
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in ends)
        context = f"{model.name}: ONNX Runtime cannot load it"
        self._session = start_session(model.written(exposed), context, level, providers=providers)
        # ONNX Runtime knows the types behind its own operators, where ONNX's inference stops.
        found = {value.name: value.type for value in (*self._session.get_inputs(), *self._session.get_outputs())}
        self.dtypes = {name: np.dtype(_FLOATS[found[name]]) for name in wanted if found[name] in _FLOATS}
        self._float_outputs = [value.name for value in graph.output if found[value.name] in _FLOATS]
        self._gpu = _shared_gpu(self._session)

    def tensors(self, feed: Feed, names: Iterable[str]) -> dict[str, Any]:
        """These tensors, and perhaps others. They are CuPy arrays if the model and gpukern both run on a GPU."""
        computed = [name for name in dict.fromkeys(names) if name not in feed]
        context = "the model fails on " + ", ".join(f"{name} {array.shape}" for name, array in feed.items())
        if self._gpu is None or not computed:
            # With no names it runs to the model's own outputs, which still shows that the batch fits.
            return feed | dict(zip(computed, run(self._session, computed, feed, context), strict=False))
        binding = self._session.io_binding()
        with failing_as(context):
            for name, array in feed.items():
                binding.bind_cpu_input(name, array)
            for name in computed:
                binding.bind_output(name, "cuda", self._gpu)
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()
        arrays = (runtime.from_dlpack(self._gpu, value) for value in binding.get_outputs())
        return feed | dict(zip(computed, arrays, strict=True))

    def histograms(self, feeds: NamedFeeds) -> dict[str, Histogram]:
        result = {name: Histogram(nonfinite="skip") for name in self.dtypes}
        for source, feed in feeds:
            with reading(source, keep_type=True):
                values = self.tensors(feed, result)
            for name, histogram in result.items():
                histogram.update(values.pop(name))
            if self._gpu is not None and result:
                # Reading waits for the counting, after which ONNX Runtime may write over the activations.
                _ = histogram.count
        return result

    def has_sound_outputs(self, feed: Feed) -> bool:
        """Masked logits are -inf, so only NaN and +inf count against it."""
        values = self.tensors(feed, self._float_outputs)
        return all(bool((values[name] < np.inf).all()) for name in self._float_outputs)


def _shared_gpu(session: Any) -> int | None:
    provider = session.get_providers()[0]
    if provider not in _CUDA_PROVIDERS or backend() != "cuda":
        return None
    return int(session.get_provider_options()[provider].get("device_id", 0))


@dataclasses.dataclass
class Statistics:
    """What is kept of the activations. Its size does not depend on the amount of data."""

    dtypes: Mapping[str, np.dtype[Any]]
    # The tensors that may be smoothed.
    by_channel: Collection[str]
    # Masks go into these, whose infinities matter.
    must_be_finite: Collection[str]

    def __post_init__(self) -> None:
        self.histograms = {name: Histogram(nonfinite="skip") for name in self.dtypes}
        # The least and the greatest of each channel.
        self.extremes: dict[str, np.ndarray] = {}
        self.input_values = 0

    def copy(self) -> "Statistics":
        result = dataclasses.replace(self)
        for name, histogram in self.histograms.items():
            result.histograms[name].merge(histogram)
        result.extremes, result.input_values = dict(self.extremes), self.input_values
        return result

    def count(self, probe: Probe, source: str, feed: Feed) -> None:
        with reading(source, keep_type=True):
            values, not_finite = probe.tensors(feed, self.histograms), []
            for name, histogram in self.histograms.items():
                x, skipped = values.pop(name), histogram.skipped
                if histogram.update(x).skipped > skipped:
                    not_finite.append(name)
                if name in self.by_channel and x.size:
                    least, greatest = map(on_host, extremes(x, axis=-1))
                    old = self.extremes.get(name, (least, greatest))
                    self.extremes[name] = np.stack([np.minimum(old[0], least), np.maximum(old[1], greatest)])
            # Rows that are masked out whole often hold NaN, which does no harm if it is masked out again.
            if not_finite and probe.has_sound_outputs(feed):
                not_finite = [name for name in not_finite if name in self.must_be_finite]
            if not_finite:
                advice = "check the data, or exclude its nodes"
                raise ValueError(f"tensor {not_finite[0]!r} holds NaN or inf, so it has no range; {advice}")
        self.input_values += sum(array.size for array in feed.values())
