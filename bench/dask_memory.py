"""Calibrates data ten times larger than the memory of a Dask cluster, and records the workers' peaks. Linux only.

python -m bench.dask_memory [--out FILE]
"""

import argparse
import datetime
import json
import os
import platform
import re
import subprocess
import time
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import distributed
import numpy as np

import gpukern as gk

MIB = 2**20
WORKERS, CHUNK, SEED = 2, 2**21, 1


def peak_mib() -> float:
    # getrusage would count the parent's peak too.
    return round(int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024, 1)


def on_a_cluster(values: int, limit_mib: int) -> dict[str, Any]:
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        # Dask's default makes glibc hand back each temporary's pages, and fault them in again.
        dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}),
        distributed.LocalCluster(WORKERS, threads_per_worker=1, memory_limit=limit_mib * MIB, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        processes, idle = client.run(os.getpid), client.run(peak_mib)
        start = time.perf_counter()
        data = gk.random.normal(da.zeros(values, chunks=CHUNK, dtype=np.float32), rng=SEED)
        threshold = float(gk.calibration.calibrate(data).compute())
        return {
            "threshold": threshold,
            "seconds": round(time.perf_counter() - start, 1),
            "idle_mib": list(idle.values()),
            "peak_mib": list(client.run(peak_mib).values()),
            # A worker that passes its limit is replaced, and its peak is lost.
            "same_workers": client.run(os.getpid) == processes,
        }


def in_one_process(values: int) -> dict[str, Any]:
    start, step = time.perf_counter(), CHUNK - 1
    with gk.use_backend("numpy"):
        batches = (gk.random.normal(size=min(step, values - i), offset=i, rng=SEED) for i in range(0, values, step))
        threshold = float(gk.calibration.calibrate(batches))
    return {"threshold": threshold, "seconds": round(time.perf_counter() - start, 1)}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.dask_memory", description=__doc__)
    parser.add_argument("--out", type=Path, help="write the run to this JSON file")
    parser.add_argument("--limit", type=int, default=300, help="each worker's memory limit in MiB")
    options = parser.parse_args()
    data_mib = 10 * WORKERS * options.limit
    values = data_mib * MIB // 4
    cluster, single = on_a_cluster(values, options.limit), in_one_process(values)
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    run = {
        "date": datetime.date.today().isoformat(),
        "commit": subprocess.getoutput("git describe --always --dirty"),
        "cpu": f"{processor[0]}, {os.cpu_count()} cores",
        "versions": {"python": platform.python_version()} | {m.__name__: m.__version__ for m in (gk, np, distributed)},
        "workers": WORKERS,
        "limit_mib": options.limit,
        "data_mib": data_mib,
        "chunk_mib": 4 * CHUNK // MIB,
        "cluster": cluster,
        "one_process": single,
    }
    text = json.dumps(run, indent=1) + "\n"
    if options.out:
        options.out.write_text(text)
    print(text, end="")
    within = cluster["same_workers"] and max(cluster["peak_mib"]) <= options.limit
    return 0 if within and cluster["threshold"] == single["threshold"] else 1


if __name__ == "__main__":
    raise SystemExit(main())
