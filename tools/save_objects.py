"""Saves an object of each public class as users store it, with each kind of array, and the answers that it gives.

Run it with the commit to be saved first on the path. The kinds on a device need a GPU, or tests/mock_cuda.

    PYTHONPATH=CHECKOUT python tools/save_objects.py tests/data/commit_HASH numpy native jax torch
    PYTHONPATH=CHECKOUT python tools/save_objects.py tests/data/commit_HASH cupy_0 cuda_0 cuda_1

KIND.zip has NAME.pickle from `pickle` and, for tensors, NAME.pt from `torch.save`. answers.npz serves every kind.
"""

import contextlib
import functools
import importlib
import io
import json
import pickle
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpukern as gk

X = (np.arange(128, dtype=np.float32).reshape(4, 32) * 37 % 101 + 1) / 16
LEAVES = np.arange(32, dtype=np.int32) % 3
TENSOR_KINDS = ("torch", "cuda_0", "cuda_1")

# Makes some library's array of a NumPy array.
Put = Callable[[np.ndarray], Any]


@contextlib.contextmanager
def arrays_of_kind(kind: str) -> Iterator[Put]:
    """`cupy_N` is CuPy on device N, and `cuda_N` PyTorch on it."""
    library, _, device = kind.partition("_")
    with gk.use_backend("cuda" if device else "native" if kind == "native" else "numpy"):
        if library == "cupy":
            cupy = importlib.import_module("cupy")
            with cupy.cuda.Device(int(device)):
                yield cupy.array
        elif kind in TENSOR_KINDS:
            yield functools.partial(
                importlib.import_module("torch").tensor, device=f"cuda:{device}" if device else None
            )
        else:
            yield importlib.import_module("jax.numpy").array if kind == "jax" else np.array


def report() -> Any:
    import onnx.parser

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        layer (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, -2, 3, 4}> { y = MatMul(x, w) }""")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        report = gk.onnx.quantize(model, [{"x": batch} for batch in X.reshape(16, 4, 2)], "int8.onnx")
    # So small a model gets neither of these.
    records = sys.modules[type(report.outputs["y"]).__module__]
    report.logits["y"] = records.LogitQuality(0.75, 0.125, 30.0)
    object.__setattr__(report, "speed", records.Speed(2.0, 1.0))
    return report


def plain_objects() -> dict[str, Any]:
    """Those that hold no array of the user's."""
    generator, widths = gk.Generator(7), gk.boosting.LeafBits(3)
    gk.random.bits(1, rng=generator)
    generator.spawn(2)
    widths.set_root(20_000)
    widths.split(0, 1, 19_950, 50)
    objects = [gk.Key(7, 100, "weight"), generator, widths]
    objects += [gk.init.Constant(0.5), gk.init.TruncatedNormal(0.02), gk.init.Uniform(-1, 2), gk.init.Normal(1, 2)]
    objects += [getattr(gk.init, name)() for name in ("Zero", "One", "Orthogonal", "Bilinear", "Xavier", "MSRAPrelu")]
    return {type(value).__name__: value for value in (*objects, gk.init.Initializer())}


def _blocks(format: str, **options: Any) -> Callable[[Put], Any]:
    return lambda put: gk.rounding.quantize_blocks(put(X - 3), format, **options)


HOLDERS_OF_ARRAYS: dict[str, Callable[[Put], Any]] = {
    **{f"Blocks-{format}": _blocks(format) for format in ("mxfp8", "mxfp4", "nvfp4", "fp8")},
    "Blocks-tiles": _blocks("nvfp4", axis=0, block=(16, 16)),
    "Key-array": lambda put: gk.Key(7, put(np.array(5))),
    "Sampled": lambda put: gk.random.sample_with_log_probs(put(X), top_n=2, rng=1),
    "Categorical": lambda put: gk.random.Categorical(put(X)),
    "Categorical-float16": lambda put: gk.random.Categorical(put(np.tile(X.reshape(-1), 20).astype(np.float16))),
    "DiscretizedGradients": lambda put: gk.boosting.discretize_gradients(put(X[0] - 3), put(X[1]), rng=1),
    "Histogram": lambda put: gk.calibration.Histogram(0, 16).update(put(X)),
    "LeafSums": lambda put: gk.boosting.leaf_sums(put(X[0] - 3), put(X[1]), put(LEAVES), 3),
}


def holders_of_tensors(put: Put) -> dict[str, Any]:
    weight = put(X).bfloat16().requires_grad_()
    optimizer = gk.torch.AdamW([weight], lr=0.125, seed=3)
    weight.grad = put(X - 3).bfloat16()
    optimizer.step()
    return {
        "AdamW": optimizer,
        "Gamma": gk.torch.Gamma(put(X[0] + 1), 2.0, rng=gk.Key(1, 2)),
        "Beta": gk.torch.Beta(put(X[0] + 1), put(X[1] + 1), rng=gk.Generator(1)),
        "Dirichlet": gk.torch.Dirichlet(put(X[0] + 1), rng=1),
    }


def _next_step(optimizer: Any) -> list[Any]:
    (weight,) = optimizer.param_groups[0]["params"]
    weight.grad = weight.detach() / 4
    optimizer.step()
    return [weight.detach().float()]


def _split_again(widths: Any) -> list[Any]:
    widths.split(0, 2, 19_000, 950)
    return [widths.leaf, widths.parent]


_QUESTIONS: dict[str, Callable[[Any], Any]] = {
    "Key": lambda key: [gk.random.bits(4, rng=key)],
    "Generator": lambda generator: [gk.random.bits(4, rng=rng) for rng in (generator, *generator.spawn(1))],
    "LeafBits": _split_again,
    "Report": lambda report: [np.array(json.dumps(report.to_dict())), np.array(str(report))],
    "Blocks": lambda blocks: [gk.rounding.dequantize_blocks(blocks)],
    "Sampled": lambda sampled: [sampled.tokens, sampled.raw, sampled.kept, sampled.top_tokens, sampled.top_raw],
    "Categorical": lambda law: [law.sample(9, first_draw=2, rng=1)],
    "DiscretizedGradients": lambda codes: [codes.packed, codes.gradient_scale, codes.hessian_scale, codes.num_bins],
    "Histogram": lambda histogram: [histogram.counts, histogram.edges, histogram.update(X / 2).threshold()],
    "LeafSums": lambda sums: [sums.gradients, sums.merge(sums).outputs(l2=1.0)],
    "AdamW": _next_step,
    **dict.fromkeys(("Gamma", "Beta", "Dirichlet"), lambda law: [law.rsample([2])]),
}


def on_host(array: Any) -> np.ndarray:
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array)


def answers(value: Any) -> list[Any]:
    """Arrays that depend on all that the object holds. Asking may change it."""
    if isinstance(value, gk.init.Initializer):
        return [value("w", np.zeros((4, 6), np.float32), rng=1)]
    return list(_QUESTIONS[type(value).__name__](value))


def _torch_saved(value: Any) -> bytes:
    importlib.import_module("torch").save(value, file := io.BytesIO())
    return file.getvalue()


def _write(path: Path, objects: dict[str, Any], with_torch: bool) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in objects.items():
            archive.writestr(f"{name}.pickle", pickle.dumps(value))
            if with_torch:
                archive.writestr(f"{name}.pt", _torch_saved(value))


def main(folder: Path, kinds: list[str]) -> None:
    """The kind `torch` also brings the objects without arrays, and the answers."""
    folder.mkdir(exist_ok=True)
    for kind in kinds:
        with arrays_of_kind(kind) as put:
            objects = {name: make(put) for name, make in HOLDERS_OF_ARRAYS.items()}
            objects |= holders_of_tensors(put) if kind in TENSOR_KINDS else {}
            _write(folder / f"{kind}.zip", objects, kind in TENSOR_KINDS)
            if kind == "torch":
                plain = plain_objects() | {"Report": report()}
                _write(folder / "plain.zip", plain, True)
                asked = {name: answers(value) for name, value in (objects | plain).items()}
                arrays: dict[str, Any] = {
                    f"{name}/{place}": on_host(array) for name, own in asked.items() for place, array in enumerate(own)
                }
                np.savez_compressed(folder / "answers.npz", **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
