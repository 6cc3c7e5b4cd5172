"""One quantization of bench.calibration, in a process of its own so that its peak memory is its own."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np
from onnxruntime import quantization  # type: ignore[import-untyped, unused-ignore]


class Reader:
    def __init__(self, folder: str) -> None:
        self._files = iter(sorted(Path(folder).iterdir()))

    def get_next(self) -> dict[str, np.ndarray] | None:
        path = next(self._files, None)
        return None if path is None else dict(np.load(path))


def with_gpukern(method: str, model: str, data: str, output: str) -> None:
    from gpukern._command import main

    if status := main(["quantize", model, "--data", data, "-o", output, "--method", method]):
        raise SystemExit(status)


def with_onnx_runtime(method: str, model: str, data: str, output: str) -> None:
    nodes = json.loads(Path(model).with_suffix(".json").read_text())
    quantization.quantize_static(
        model,
        output,
        Reader(data),
        op_types_to_quantize=sorted(set(nodes.values())),
        nodes_to_quantize=list(nodes),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
        extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
    )


if __name__ == "__main__":
    start = time.perf_counter()
    (with_gpukern if sys.argv[1] == "gpukern" else with_onnx_runtime)(*sys.argv[2:])
    # getrusage would count the parent's peak too.
    peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    print(json.dumps({"seconds": time.perf_counter() - start, "peak_mib": peak_kib / 1024}))
