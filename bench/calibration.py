"""Quantizes MiniLM and ResNet-50 with gpukern and with ONNX Runtime's three calibrators. Linux only.

python -m bench.calibration FOLDER

FOLDER takes the models and the data. The results go to bench/results/calibration and docs/calibration.md.
"""

import argparse
import copy
import datetime
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped, unused-ignore]

from gpukern.onnx import _nodes
from gpukern.onnx._model import prepared, working_copy

from . import calibration_report
from .calibration_models import MODELS, Batch, MiniLM, ResNet

SEEDS = (0, 1, 2)


def _saved(folder: Path, batches: Iterable[Batch]) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for index, batch in enumerate(batches):
        np.savez(folder / f"{index:05}.npz", allow_pickle=False, **batch)
    return folder


def _prepare_for_peers(path: Path, target: Path) -> None:
    """ONNX Runtime gets the graph and the nodes that gpukern quantizes, so that only the calibrators differ."""
    with working_copy(path) as original:
        model = prepared(original)
        proto = copy.deepcopy(model.proto)
        onnx.load_external_data_for_model(proto, str(model.folder))
    onnx.save(proto, target)
    nodes = _nodes.choose(proto.graph, None, ())
    target.with_suffix(".json").write_text(json.dumps({node.name: node.op_type for node in nodes}))


def _vectors(model: MiniLM | ResNet, path: Path, batches: list[Batch]) -> tuple[np.ndarray, float]:
    """The outputs, and the median milliseconds for one on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, vectors, times = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]), [], []
    for batch in batches:
        start = time.perf_counter()
        output = session.run(None, batch)[0]
        times.append(time.perf_counter() - start)
        vectors.append(model.vector(output))
    return np.array(vectors, np.float64), 1e3 * statistics.median(times)


def _accuracy(exact: np.ndarray, got: np.ndarray) -> dict[str, float]:
    return {
        "cosine": float(np.mean((exact * got).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(got, axis=1))),
        "sqnr_db": float(10 * np.log10(np.square(exact).sum() / np.square(got - exact).sum())),
        "top1": float(np.mean(exact.argmax(1) == got.argmax(1))),
    }


def measure(model: MiniLM | ResNet, folder: Path) -> dict[str, Any]:
    path, for_peers, output = model.fetch(folder), folder / "prepared.onnx", folder / "int8.onnx"
    _prepare_for_peers(path, for_peers)
    held_out = list(model.data(model.held_out, held_out=True))
    exact, float_ms = _vectors(model, path, held_out)
    runs: list[dict[str, Any]] = []

    def attempt(tool: str, method: str, seed: int, count: int, pad: bool = False) -> bool:
        data = _saved(folder / "data", model.data(count, seed=seed, pad=pad))
        job = [tool, method, str(path if tool == "gpukern" else for_peers), str(data), str(output)]
        done = subprocess.run([sys.executable, "-m", "bench.calibration_job", *job], capture_output=True, text=True)
        run: dict[str, Any] = {"tool": tool, "method": method, "seed": seed, "batches": count, "padded": pad}
        if done.returncode:
            run["error"] = (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
        else:
            got, ms = _vectors(model, output, held_out)
            run |= json.loads(done.stdout.splitlines()[-1]) | _accuracy(exact, got) | {"ms": ms}
        print(run, flush=True)
        runs.append(run)
        return not done.returncode

    for method in ("percentile", "max", "mse", "entropy"):
        for seed in SEEDS:
            attempt("gpukern", method, seed, model.batches)
    attempt("gpukern", "percentile", SEEDS[0], 10 * model.batches)
    for method in ("MinMax", "Percentile", "Entropy"):
        pad = not attempt("ONNX Runtime", method, SEEDS[0], model.batches)
        for seed in SEEDS if pad else SEEDS[1:]:
            attempt("ONNX Runtime", method, seed, model.batches, pad)
    return {"model": model.repository, "held_out": model.held_out, "float_ms": float_ms, "runs": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", action="append", choices=list(MODELS), help="default: both")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    machine = {
        "date": datetime.date.today().isoformat(),
        "cpu": f"{processor[0]}, {os.cpu_count()} cores",
        "versions": {name: version(name) for name in ("numpy", "onnx", "onnxruntime")},
    }
    calibration_report.RESULTS.mkdir(exist_ok=True)
    for name in options.model or MODELS:
        result = machine | measure(MODELS[name], options.folder)
        (calibration_report.RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    calibration_report.write()


if __name__ == "__main__":
    main()
