"""A working copy of the user's model: reading it, preparing it to be quantized, and running it."""

import contextlib
import copy
import dataclasses
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime  # type: ignore[import-untyped, unused-ignore]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import external_data_helper, inliner, version_converter

from .._core import arguments
from .._core.files import PathName, reading, writing
from ..backends.native import CpuRuntime
from ._graph import Editor, array_of, name_of
from ._inputs import DeclaredInput

Level = onnxruntime.GraphOptimizationLevel
# Smaller tensors stay in the graph, where shape inference can read them.
EXTERNAL_BYTES = 1024
_CPU = "CPUExecutionProvider"


@dataclasses.dataclass(frozen=True)
class Model:
    """The weights lie in `folder`, so `proto` is cheap to copy and is under protobuf's 2 GiB at any model size."""

    name: str
    proto: onnx.ModelProto
    folder: Path
    # The user's own files, which are only ever read.
    files: tuple[Path, ...]
    size_bytes: int

    @property
    def inputs(self) -> dict[str, DeclaredInput]:
        return {value.name: _declared(self.name, value) for value in self.proto.graph.input}

    def written(self, proto: onnx.ModelProto | None = None) -> Path:
        """Puts the graph, or a variant of it, beside the weights."""
        path = self.folder / "graph.onnx"
        with _writing_scratch():
            onnx.save(self.proto if proto is None else proto, path)
        return path

    def editable(self) -> ir.Model:
        """A copy of the graph, whose weights are mapped from the folder when they are read."""
        proto = copy.deepcopy(self.proto)
        # onnx-ir has no type for a map, which ZipMap gives. ONNX Runtime infers it.
        for value in (*proto.graph.output, *proto.graph.value_info):
            if _holds_a_map(value.type):
                value.ClearField("type")
        model = ir.serde.deserialize_model(proto)
        ir.external_data.set_base_dir(model.graph, self.folder)
        return model

    def restore_maps(self, path: Path) -> None:
        """Gives a saved variant of this model the types of outputs that `editable` left out."""
        if types := {value.name: value.type for value in self.proto.graph.output if _holds_a_map(value.type)}:
            proto = onnx.load(path, "protobuf", load_external_data=False)
            for value in proto.graph.output:
                if value.name in types:
                    value.type.CopyFrom(types[value.name])
            path.write_bytes(proto.SerializeToString())


def _holds_a_map(kind: onnx.TypeProto) -> bool:
    return kind.HasField("map_type") or (kind.HasField("sequence_type") and _holds_a_map(kind.sequence_type.elem_type))


def _writing_scratch() -> contextlib.AbstractContextManager[None]:
    return writing(f"{tempfile.gettempdir()} (where the model is copied; TMPDIR moves it)")


@contextlib.contextmanager
def failing_as(context: str) -> Iterator[None]:
    """ONNX's and ONNX Runtime's errors share no base class, and run to many lines."""
    try:
        yield
    except (MemoryError, OSError):
        raise
    except Exception as error:
        cause = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", str(error))
        raise ValueError(f"{context}: {' '.join(cause.split()) or type(error).__name__}") from error


def require_providers(providers: Sequence[Any] | None) -> None:
    """ONNX Runtime would only warn of one that it lacks, and run on the CPU."""
    available = onnxruntime.get_available_providers()
    for provider in providers or ():
        # A provider is a name, or a pair of a name and options.
        name = provider[0] if isinstance(provider, tuple) and provider else provider
        if name not in available:
            raise ValueError(f"providers has {name!r}, but this ONNX Runtime has only {', '.join(available)}")


def start_session(
    path: Path,
    context: str,
    level: Any = Level.ORT_ENABLE_ALL,
    *,
    optimized: Path | None = None,
    disabled: Sequence[str] = (),
    providers: Sequence[Any] | None = None,
) -> Any:
    """With `optimized`, it saves there the graph that it will run."""
    options = onnxruntime.SessionOptions()
    if "OMP_NUM_THREADS" in os.environ:
        options.intra_op_num_threads = CpuRuntime().multiprocessors
    options.graph_optimization_level = level
    # Errors come as exceptions; logged too, they would be printed twice.
    options.log_severity_level = 4
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # Between runs NumPy needs the cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if optimized:
        options.optimized_model_filepath = str(optimized)
        weights = f"{optimized.stem}.data"
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", weights)
    with failing_as(context):
        return onnxruntime.InferenceSession(
            path, options, providers or [_CPU], enable_fallback=False, disabled_optimizers=list(disabled)
        )


def run(session: Any, names: list[str], feed: dict[str, Any], context: str) -> list[Any]:
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    with failing_as(context):
        return session.run(names, feed, options)


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The bodies of If, Loop and Scan, at any depth."""
    for node in graph.node:
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield body
                yield from graphs_in(body)


@contextlib.contextmanager
def working_copy(source: PathName | onnx.ModelProto) -> Iterator[Model]:
    if not isinstance(source, str | os.PathLike | onnx.ModelProto):
        raise TypeError(f"model must be a path or an onnx.ModelProto, got {arguments.describe(source)}")
    name = "model" if isinstance(source, onnx.ModelProto) else os.fspath(source)
    with tempfile.TemporaryDirectory(prefix="gpukern-") as scratch:
        path = Path(scratch) / "graph.onnx"
        with reading(name), _writing_scratch():
            files = _copy(source, path)
        size = sum(file.stat().st_size for file in files or path.parent.iterdir())
        yield Model(name, onnx.load(path, load_external_data=False), path.parent, files, size)


def _copy(source: PathName | onnx.ModelProto, path: Path) -> tuple[Path, ...]:
    proto, files = onnx.ModelProto(), []
    if isinstance(source, onnx.ModelProto):
        proto.CopyFrom(source)
    else:
        files.append(Path(source))
        try:
            proto.ParseFromString(files[0].read_bytes())
        except DecodeError:
            raise ValueError("this is not an ONNX model, or it is truncated") from None
    if not (proto.graph.node and proto.opset_import):
        raise ValueError("this is not an ONNX model, or it is truncated: it has no nodes or no opset")
    for graph in (proto.graph, *graphs_in(proto.graph)):
        if graph.sparse_initializer:
            raise ValueError(
                f"sparse weights are not supported: store {graph.sparse_initializer[0].values.name!r} dense"
            )
        for tensor in (*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)):
            if external_data_helper.uses_external_data(tensor):
                if not files:
                    raise ValueError("its weights are in external files that were not loaded; pass the model's path")
                files.append(_load_external(tensor, files[0]))
    # Old exporters list the weights as inputs too, which would keep them from being treated as constants.
    weights = {tensor.name for tensor in proto.graph.initializer}
    for value in [value for value in proto.graph.input if value.name in weights]:
        proto.graph.input.remove(value)
    proto.ir_version = max(proto.ir_version, 4)
    for tensor in proto.graph.initializer:
        if len(tensor.raw_data) >= EXTERNAL_BYTES:
            external_data_helper.set_external_data(tensor, "weights.data")
    onnx.save(proto, path, "protobuf")
    return tuple(dict.fromkeys(files))


def _load_external(tensor: onnx.TensorProto, model: Path) -> Path:
    path = model.parent / external_data_helper.ExternalDataInfo(tensor).location
    with failing_as(f"cannot read its weights from {path}"):
        # ONNX follows no link, lest a model read any file. As in ONNX Runtime, a link may lead to the folder that the
        # model really lies in, which is how Hugging Face's cache is made.
        target, folders = path.resolve(), (model.parent.resolve(), model.resolve().parent)
        folder = next((folder for folder in folders if target.is_relative_to(folder)), None)
        if folder is None and not path.is_symlink():
            raise ValueError("it lies outside the model's folder")
        if folder is None or (target.is_file() and target.stat().st_nlink > 1):
            command = shlex.join(["cp", "-rL", str(model.parent.resolve()), f"{model.parent.resolve()}-copy"])
            raise ValueError(f"it is a link to a file elsewhere; if you trust it, use the copy made by: {command}")
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = str(target.relative_to(folder))
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    return path


def _declared(model: str, value: onnx.ValueInfoProto) -> DeclaredInput:
    if not value.type.HasField("tensor_type"):
        raise ValueError(f"{model}: input {value.name!r} is not a tensor, and only tensors can be fed")
    kind = value.type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param or "any" for dim in kind.shape.dim)
    return DeclaredInput(
        onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type), shape if kind.HasField("shape") else None
    )


def prepared(model: Model) -> Model:
    """The same function, with its constants folded, an opset that has what int8 needs, and a name for each node."""
    proto = model.proto
    # The nodes in functions would stay in float, and converting the opset would drop the functions.
    if proto.functions:
        with failing_as(f"{model.name}: cannot inline its functions"):
            proto = inliner.inline_local_functions(proto)
    graph = proto.graph
    types = {tensor.data_type for tensor in graph.initializer} | {v.type.tensor_type.elem_type for v in graph.input}
    types |= {a.i for node in graph.node if node.op_type == "Cast" for a in node.attribute if a.name == "to"}
    has_half = onnx.TensorProto.FLOAT16 in types
    # Per-channel scales came with opset 13, and float16 scales with 19.
    needed = 19 if has_half else 13
    opset = next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), needed)
    if opset < needed:
        with failing_as(f"{model.name}: cannot convert opset {opset} to {needed}; export it at {needed} or later"):
            proto = version_converter.convert_version(proto, needed)
        proto.ir_version = max(proto.ir_version, onnx.helper.find_min_ir_version_for(proto.opset_import, True))
    # The basic level folds constants and batch normalization, and writes only standard operators. It would also
    # wrap float16 nodes in casts to float32, for the CPU's sake.
    if not has_half:
        domains = {entry.domain for entry in proto.opset_import}
        path = model.folder / "optimized.onnx"
        context = f"{model.name}: ONNX Runtime cannot load it"
        # This fusion would rename the user's nodes.
        disabled = ["MatMulAddFusion"]
        start_session(model.written(proto), context, Level.ORT_ENABLE_BASIC, optimized=path, disabled=disabled)
        proto = onnx.load(path, load_external_data=False)
        for entry in [entry for entry in proto.opset_import if entry.domain not in {"", *domains}]:
            proto.opset_import.remove(entry)
    # ONNX leaves the names of nodes optional.
    taken: set[str] = set()
    for node in proto.graph.node:
        node.name = node.name or f"{node.op_type}_{node.output[0]}"
        while node.name in taken:
            node.name += "_"
        taken.add(node.name)
    editor = Editor(dataclasses.replace(model, proto=proto).editable())
    _tie_tables(editor)
    return dataclasses.replace(model, proto=ir.serde.serialize_model(editor.finished()))


def _tie_tables(editor: Editor) -> None:
    """Folding, here or in the exporter, stores a language model's table of embeddings a second time, transposed."""
    matrices = [x for x in editor.graph.initializers.values() if x.shape is not None and len(x.shape) == 2]
    tables = [x for x in matrices if any(node.op_type == "Gather" and index == 0 for node, index in x.uses())]
    for matrix in (x for x in matrices if x not in tables and not x.is_graph_output()):
        for table in (x for x in tables if x.dtype == matrix.dtype):
            if np.array_equal(array_of(table).T, array_of(matrix)):
                matrix.replace_all_uses_with(editor.add("Transpose", [table], f"{name_of(table)}_transposed"))
                break
