"""The public functions. They check their arguments, and only then import ONNX."""

import contextlib
import importlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._core import arguments
from .._core.files import PathName
from ..calibration import Histogram
from ._inputs import NamedBatches
from ._recipe import MAX_FLOAT, PERCENTILE, TARGET_DB, Recipe
from ._report import Report

if TYPE_CHECKING:
    from onnx import ModelProto

    from ._model import Model

Batches = Iterable[Mapping[str, Any]]


def calibrate(
    model: "PathName | ModelProto", batches: Batches, *, providers: Sequence[Any] | None = None
) -> dict[str, Histogram]:
    """A histogram of each floating-point input and activation of the model's main graph, by tensor name.

    `model` is a path or an `onnx.ModelProto`. It runs in ONNX Runtime, on the CPU or on `providers`; with CUDA's,
    the activations stay on the GPU. A batch is a dict of the model's inputs, whose other keys are left out. So is
    padding that a mask marks. `batches` is read once and not kept, and shapes may vary. The rows of a batch that is
    short of the model's fixed size are repeated. Attention masks hold -inf by design, so an activation's NaN and inf
    are counted apart, in `skipped`.

    >>> import onnx.parser
    >>> model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
    ...     square (float[n] x) => (float[n] y) { y = Mul(x, x) }''')
    >>> histograms = gk.onnx.calibrate(model, [{"x": [1.0, -3.0]}, {"x": [2.0]}])
    >>> {name: float(h.threshold("max")) for name, h in histograms.items()}
    {'x': 3.0, 'y': 9.0}
    """
    named = _numbered("batches", batches)
    with opened(model) as source:
        from ._activations import Probe
        from ._feeder import Feeder

        return Probe(source, providers=_providers(providers)).histograms(Feeder(source).feeds(named, "calibrate"))


def quantize(
    model: "PathName | ModelProto",
    batches: Batches,
    output: PathName,
    *,
    method: str = "auto",
    smooth: bool = True,
    symmetric: bool = False,
    embeddings: bool = False,
    providers: Sequence[Any] | None = None,
    op_types: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    percentile: float = PERCENTILE,
    max_clipped: float = 1e-5,
    target_db: float = TARGET_DB,
    max_float: float = MAX_FLOAT,
    compare_on: Batches | None = None,
    progress: bool = True,
) -> Report:
    """Calibrates as `calibrate` does, and writes a static QDQ model to `output`, whole or not at all.

    Weights become int8, per channel. An activation becomes uint8 over [max(min, -t), min(max, t)] for a threshold
    t, or with `symmetric` int8 with zero point 0. By default it quantizes the inputs of each Gemm and of each MatMul
    with a weight, and each Conv with the Relu, Clip, Add and MaxPool nodes that follow it. `op_types` takes every
    node of those operators instead, `embeddings` adds Gather's tables, and `exclude` has the names or glob patterns
    of nodes to leave in float.

    A short search chooses each node's clipping and, with `smooth`, its smoothing, by the error of the model's
    outputs on batches that have set no range. It then leaves the most harmful nodes in float, until the outputs
    reach `target_db` or those nodes hold the share `max_float` of the multiply-adds. A `method` of
    `Histogram.threshold`, with `percentile` and `max_clipped`, fixes the clipping; so does another `percentile` alone.
    With `progress`, a terminal shows a bar.

    The `Report` compares the two models' outputs on the batches `compare_on`, or else on up to 32 of the
    calibration batches. A poor result is still written, with a `UserWarning`.

    >>> import onnx.parser, tempfile
    >>> model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
    ...     layer (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, -2, 3, 4}> { y = MatMul(x, w) }''')
    >>> batches = ({"x": np.random.default_rng(seed).normal(size=(100, 2))} for seed in range(10))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report = gk.onnx.quantize(model, batches, f"{folder}/int8.onnx")
    >>> report.quantized, round(report.cosine, 2), report.warnings
    ({'MatMul': 1}, 1.0, ())
    """
    named = _numbered("batches", batches)
    held_out = None if compare_on is None else _numbered("compare_on", compare_on)
    recipe = Recipe(
        method=method,
        smooth=smooth,
        symmetric=symmetric,
        embeddings=embeddings,
        providers=_providers(providers),
        op_types=None if op_types is None else _names("op_types", op_types),
        exclude=_names("exclude", exclude),
        percentile=percentile,
        max_clipped=max_clipped,
        target_db=target_db,
        max_float=max_float,
    )
    with opened(model) as source:
        from ._feeder import Feeder
        from ._quantize import write_int8

        progress = arguments.flag("progress", progress)
        report = write_int8(source, Feeder(source), named, output, recipe, held_out, progress=progress)
    for message in report.warnings:
        warnings.warn(message, stacklevel=2)
    return report


@contextlib.contextmanager
def opened(model: "PathName | ModelProto") -> Iterator["Model"]:
    try:
        for module in ("onnx", "onnx_ir", "onnxruntime", "tqdm"):
            importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f'ONNX models need the extra `onnx`: pip install "gpukern[onnx]" ({error})') from error
    from ._model import working_copy

    with working_copy(model) as copy:
        yield copy


def _numbered(name: str, batches: Batches) -> NamedBatches:
    if isinstance(batches, Mapping):
        batches = [batches]
    if isinstance(batches, str | bytes) or hasattr(batches, "shape") or not isinstance(batches, Iterable):
        raise TypeError(f"{name} must be an iterable of dicts of inputs, got {arguments.describe(batches)}")
    return ((f"{name}[{index}]", batch) for index, batch in enumerate(batches))


def _providers(providers: Sequence[Any] | None) -> list[Any] | None:
    if providers is not None and not isinstance(providers, Iterable):
        raise TypeError(f"providers must be a list of ONNX Runtime's providers, got {arguments.describe(providers)}")
    if providers is None:
        return None
    return [providers] if isinstance(providers, str) else list(providers)


def _names(name: str, value: Iterable[str]) -> tuple[str, ...]:
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list of names, got {arguments.describe(value)}")
    return (value,) if isinstance(value, str) else tuple(arguments.text(f"each of {name}", item) for item in value)
