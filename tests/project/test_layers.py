"""Imports point one way, those inside functions too, and each layer keeps to what it may know."""

import ast
import graphlib
import inspect
import re

import pytest

from gpukern._core.operation import OPS
from gpukern.backends.numpy import NumpyBackend
from gpukern.backends.plans import Device, sources
from tests.support import ROOT

FAMILIES = ("calibration", "rounding", "boosting", "random", "init")
LEVELS = {
    "_core": 0,
    "backends": 1,
    "_interop": 2,
    **dict.fromkeys(FAMILIES, 3),
    "_custom": 3,
    "onnx": 4,
    "testing": 4,
    "torch": 4,
    "_selftest": 5,
    "_command": 6,
}
# Within gpukern/backends. Its other modules are shared by all of these, and __init__.py chooses among them.
BACKEND_LEVELS = {"numpy": 1, "plans": 1, "cuda": 2, "native": 2, "": 3}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "gpukern").rglob("*.py")
}


def imports_of(module, text, is_package=False):
    package = module.split(".") if is_package else module.split(".")[:-1]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            base = ".".join([*start, *filter(None, [node.module])])
            yield from (f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base for alias in node.names)


IMPORTS = {name: set(imports_of(name, path.read_text(), path.stem == "__init__")) for name, path in FILES.items()}


def layer(module):
    return [*module.split("."), ""][1]


def require_no_cycle(imports):
    graphlib.TopologicalSorter({name: found & FILES.keys() for name, found in imports.items()}).prepare()


def test_there_is_no_import_cycle():
    require_no_cycle(IMPORTS)


def test_a_cycle_through_a_function_is_caught():
    planted = set(imports_of("gpukern._core.dtypes", "def f():\n    from .. import random"))
    with pytest.raises(graphlib.CycleError):
        require_no_cycle(IMPORTS | {"gpukern._core.dtypes": planted})


def test_imports_point_down():
    pairs = [(name, other) for name, found in IMPORTS.items() for other in found & FILES.keys()]
    assert [pair for pair in pairs if LEVELS.get(layer(pair[1]), 0) > LEVELS.get(layer(pair[0]), 9)] == []


def test_every_folder_has_a_level():
    assert {path.parent.name for path in ROOT.glob("gpukern/*/__init__.py")} == LEVELS.keys()


def test_within_the_backends_imports_point_down_and_never_sideways():
    parts = {name: [*name.split("."), ""][2] for name in FILES if layer(name) == "backends"}
    pairs = {(parts[name], parts[other]) for name in parts for other in IMPORTS[name] & parts.keys()}
    between_parts = [(part, other) for part, other in pairs if part != other and other in BACKEND_LEVELS]
    assert [pair for pair in between_parts if BACKEND_LEVELS[pair[1]] >= BACKEND_LEVELS.get(pair[0], 0)] == []


def test_a_family_knows_no_array_library():
    for name, found in IMPORTS.items():
        if layer(name) in (*FAMILIES, "_custom"):
            assert not {other.partition(".")[0] for other in found} & {"torch", "jax", "dask", "cupy"}, name


def test_an_adapter_knows_no_operation_by_name():
    for name, path in FILES.items():
        if layer(name) == "_interop":
            assert not set(re.findall(r'"(\w+)"', path.read_text())) & OPS.keys(), name


def test_each_reference_has_a_plan_or_an_elementwise_kernel():
    def methods(backend):
        return {name for name in vars(backend) if not name.startswith("_") and callable(getattr(backend, name))}

    kernels = {path.stem for path in sources.KERNELS.glob("*/*.cu")}
    assert methods(NumpyBackend) - methods(Device) <= kernels
    for name in methods(NumpyBackend) & methods(Device) - {"elementwise"}:
        reference, plan = (inspect.signature(getattr(backend, name)).parameters for backend in (NumpyBackend, Device))
        assert len(reference) == len(plan) - 1, name


def test_only_the_listed_headers_know_where_a_kernel_runs():
    def files_with(pattern):
        return {path.name for path in sources.KERNELS.glob("*/*") if re.search(pattern, path.read_text())}

    assert files_with(r"\b(NATIVE|ON_CPU|__CUDA\w+)\b") == {"portable.cuh", "target.cuh", "tuning.cuh", "math.cuh"}
    assert files_with(r"\basm\b") == {"portable.cuh"}


def test_the_files_of_the_architectures_recipes_exist():
    paths = re.findall(
        r"^\| `((?:gpukern|kernels_cu|tests|bench)/\S+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M
    )
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / path).exists()] == []


def private_names_in(text):
    """What a source file takes from the private parts of PyTorch and JAX: by a path, or by a name that is listed."""
    dotted = r"\b(?:torch|jax)(?:\.\w+)*\.(?:_(?!_)|experimental\b)\w*"
    imported = r"from (?:torch|jax)[\w.]* import (?:\w+, )*_\w+"
    attributes = r'\w\._(?:base|local_tensor|metadata)\b(?!")|"_(?:base|local_tensor|metadata|orig_mod)"'
    classes = r'"(?:\w+Tracer|FakeTensor|FunctionalTensor|AsyncCollectiveTensor)"'
    return re.findall(rf"(?<![\w.]){dotted}|{imported}|{attributes}|{classes}", text)


def test_private_names_of_pytorch_and_jax_stand_in_one_module_for_each():
    found = {name: private_names_in(path.read_text()) for name, path in FILES.items()}
    assert {name for name in found if found[name]} == {"gpukern._core.torch_private", "gpukern._core.jax_private"}


@pytest.mark.parametrize(
    "line", ["torch._C.x()", "from torch.x import _Y", "import jax._src.core", "x._base", 'name == "BatchTracer"']
)
def test_a_stray_private_name_is_caught(line):
    assert private_names_in(line)
