"""Everything that needs a real GPU, from a checkout, with no install and no network. Each stage fits ten minutes.

The stages run in the order of their worth, carry on past a failure, and write their results as they come.
Afterwards `python -m bench.report FOLDER` makes the docs' tables from them.
"""

import argparse
import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

ROOT = Path(__file__).parent.parent
# The parts of `python -m bench`, which share one record.
BENCH_STAGES = ("ours", "eager", "compiled", "jax", "tenfold")
STAGES = ("job", "host", "selftest", *BENCH_STAGES, "short", "checks", "tests", "sanitizer")
# The limit of a machine that is lent for ten minutes, less a margin.
SECONDS = 570
# With this, `python -m bench` asks for a new process, since a kernel's fault has spoiled its own.
RESUME_STATUS, MOST_RESUMPTIONS = 3, 8
# For a rehearsal. The others are one row of a million weights, whatever the divisor.
ROWS_THAT_SHRINK = "^(?!multinomial, 1 x 1,000,000)"
PYTEST = [sys.executable, "-m", "pytest", "--backend=cuda", "--tb=short", "--continue-on-collection-errors"]
PYTEST += ["-p", "no:cacheprovider"]
ENVIRONMENT = {"PYTHONUNBUFFERED": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Job(NamedTuple):
    name: str
    command: list[str]
    # Forced through GPUKERN_BACKEND. The tests choose for themselves.
    backend: str = ""


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str
    # The exit status, which is negative for a signal.
    status: int = 0


def jobs(stage: str, out: Path, commit: str = "", only: str = "", rehearse: bool = False) -> list[Job]:
    """The jobs of a stage run side by side, so one that times anything has its stage to itself."""
    python, workers = sys.executable, f"--numprocesses={min(12, os.cpu_count() or 1)}"
    gpu_tests = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/*/test_gpu*.py"))
    # These two take hours without a GPU's speed.
    small = ["-k", "not every_float and not two_to_the_32"] if rehearse else []
    # CuPy looks up API functions that may be absent, which is no fault.
    sanitizer = ["compute-sanitizer", "--error-exitcode=9", "--report-api-errors=no"]
    sweep = [*PYTEST, "-q", "--no-memory-pool", "tests/kernels/test_equal_bits.py"]
    short = [python, "-m", "gpukern", "bench", f"--output={out / 'short.json'}", *["--size=12"] * rehearse]
    if stage in BENCH_STAGES:
        options = ["--quiet", f"--out={out}", f"--commit={commit}", f"--only={only or ROWS_THAT_SHRINK * rehearse}"]
        options += [f"--divisor={2**16}"] * rehearse
        return [Job(stage, [python, "-m", "bench", stage, *options], "cuda")]
    main_job = [python, "-m", "bench.main_job", f"--out={out / 'job.json'}", f"--commit={commit}"]
    host = [python, "-m", "bench.host_time", f"--out={out / 'host.json'}", f"--commit={commit}"]
    return {
        "job": [Job("job", main_job, "cuda")],
        "host": [Job("host", [*host, *["--rounds=1"] * rehearse], "cuda")],
        "selftest": [Job("selftest", [python, "-m", "gpukern", "selftest"], "cuda")],
        # Verbose, so that the log has each result if the stage is cut off.
        "checks": [Job("checks", [*PYTEST, "-v", workers, *gpu_tests, *small])],
        "short": [Job("short", short, "cuda")],
        "tests": [Job("tests", [*PYTEST, "-v", workers, "-m", "not gpu"])],
        "sanitizer": [Job(t, [*sanitizer, f"--tool={t}", *sweep]) for t in ("memcheck", "racecheck", "synccheck")],
    }[stage]


def run(job: Job, seconds: float, log: IO[str], cleanup: contextlib.ExitStack) -> Outcome:
    start, lines = time.monotonic(), []
    environment = os.environ | ENVIRONMENT | {"GPUKERN_BACKEND": job.backend}
    try:
        process = subprocess.Popen(
            job.command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            cwd=ROOT,
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        return Outcome(job.name, "FAILED", 0, str(error))

    def stop() -> None:
        # With its workers, which would keep the GPU busy under the next stage's timings.
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)

    # Ctrl-C does not reach another session.
    cleanup.callback(stop)
    limit = threading.Timer(seconds, stop)
    limit.start()
    with process:
        for line in process.stdout or ():
            lines.append(line)
            log.write(f"{job.name}| {line}")
    limit.cancel()
    took = time.monotonic() - start
    verdict = "ok" if process.returncode == 0 else "CUT OFF" if took >= seconds else "FAILED"
    return Outcome(job.name, verdict, took, "".join(lines), process.returncode)


def run_to_the_end(job: Job, seconds: float, log: IO[str], cleanup: contextlib.ExitStack) -> Outcome:
    """A row that crashes the benchmark's process does not cost the rows after it."""
    outcome = run(job, seconds, log, cleanup)
    resumed = job._replace(command=[*job.command, "--resume"])
    for _ in range(MOST_RESUMPTIONS if job.name in BENCH_STAGES else 0):
        if outcome.verdict == "FAILED" and (outcome.status == RESUME_STATUS or outcome.status < 0):
            later = run(resumed, seconds - outcome.seconds, log, cleanup)
            outcome = later._replace(seconds=outcome.seconds + later.seconds)
    return outcome


def summary(outcome: Outcome) -> str:
    last = (outcome.output.strip().splitlines() or [""])[-1].strip("= ")
    if outcome.verdict == "CUT OFF" and (results := re.findall(r"\] (PASSED|FAILED|ERROR) ", outcome.output)):
        last = f"until then {results.count('PASSED')} passed, {len(results) - results.count('PASSED')} failed"
    return f"{outcome.name:22} {outcome.verdict:8}{outcome.seconds:4.0f} s  {last[:110]}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="stage", help=f"default: {', '.join(STAGES)}")
    add("--out", type=Path, default=ROOT / "gpu-results", metavar="FOLDER", help="for the log and the results")
    add("--commit", default="", help="the commit to record, for a copy of the tree without git")
    add("--only", default="", metavar="PATTERN", help="a regular expression for the benchmark's rows")
    add("--seconds", type=float, default=SECONDS, help=f"the limit of each stage (default: {SECONDS})")
    add("--total-seconds", type=float, default=math.inf, help="the limit of the whole run (default: none)")
    add("--rehearse", action="store_true", help="tiny sizes, whose times cannot be recorded")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"a stage is one of {', '.join(STAGES)}, got {', '.join(unknown)}")
    out, stages, end = options.out.resolve(), options.stages or list(STAGES), time.monotonic() + options.total_seconds
    out.mkdir(parents=True, exist_ok=True)
    passed = True
    with (out / "log.txt").open("a", buffering=1) as log, (out / "summary.txt").open("a", buffering=1) as table:
        for stage in stages:
            seconds = min(options.seconds, end - time.monotonic())
            planned = jobs(stage, out, options.commit, options.only, options.rehearse)
            with ThreadPoolExecutor() as pool, contextlib.ExitStack() as cleanup:
                running = [pool.submit(run_to_the_end, job, seconds, log, cleanup) for job in planned]
                outcomes = [job.result() for job in running]
            for outcome in outcomes:
                passed &= outcome.verdict == "ok"
                for file in (table, sys.stdout):
                    print(summary(outcome), file=file, flush=True)
    print(f"The log is {out / 'log.txt'}. For the docs' tables: python -m bench.report {out}")
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
