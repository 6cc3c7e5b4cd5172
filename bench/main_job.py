"""The project's main jobs on the cuda backend and on the CPU's reference, with a digest of each one's bits.

They are the quickstart with CuPy arrays, and the README's recipes for training and for tokens with CUDA tensors,
eagerly and in a CUDA graph. It runs on a GPU or under tests/mock_cuda/run, and fails if a digest is not the CPU's.
"""

import argparse
import contextlib
import copy
import dataclasses
import functools
import hashlib
import io
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import gpukern as gk

from . import provenance

DATA = provenance.ROOT / "tests/data"
# The digests of "cuda" and "cpu", and whatever shows that the job did its work.
Result = dict[str, Any]


def _bytes_of(value: Any) -> Iterator[bytes]:
    if dataclasses.is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _bytes_of(item)
    elif hasattr(value, "untyped_storage"):
        yield value.detach().cpu().reshape(-1).view(_torch().uint8).numpy().tobytes()
    else:
        yield np.asarray(value.get() if hasattr(value, "get") else value).tobytes()


def digest(values: Any) -> str:
    return hashlib.sha256(b"".join(_bytes_of(values))).hexdigest()[:16]


def _torch() -> Any:
    import torch

    return torch


def _quickstart_results(backend: str) -> list[str]:
    """A digest of what each of its calls of gpukern returned."""
    results = []

    def noting(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        results.append(digest(result))
        return result

    with contextlib.ExitStack() as stack, gk.use_backend(backend), contextlib.redirect_stdout(io.StringIO()):
        for family in (gk.boosting, gk.calibration, gk.random, gk.rounding):
            for name in filter(str.islower, family.__all__):
                stack.enter_context(mock.patch.object(family, name, functools.partial(noting, getattr(family, name))))
        runpy.run_path(str(provenance.ROOT / "examples/quickstart.py"), run_name="__main__")
    return results


def quickstart() -> Result:
    on_cuda, on_cpu = _quickstart_results("cuda"), _quickstart_results("numpy")
    return {"cuda": digest(on_cuda), "cpu": digest(on_cpu), "calls": len(on_cuda)}


def _repeated(step: Callable[[], Any], count: int, in_a_graph: bool) -> Iterator[Any]:
    """The result of each of `count` steps. In a graph, the first is eager and the others are replays."""
    torch = _torch()
    if not in_a_graph:
        yield from (step() for _ in range(count))
        return
    # As PyTorch's manual has it, the first step is on a side stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        result = step()
    torch.cuda.synchronize()
    yield result
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = step()
    for _ in range(count - 1):
        graph.replay()
        yield result


def _weights_and_state(optimizer: Any) -> list[Any]:
    params = optimizer.param_groups[0]["params"]
    return [[param, *(value for _, value in sorted(optimizer.state[param].items()))] for param in params]


def training(state_dtype: str | None, in_a_graph: bool, steps: int = 100) -> Result:
    """Matrix products differ by device, so a twin on the CPU steps with the device's gradients."""
    torch = _torch()
    torch.manual_seed(0)
    twin = torch.nn.Linear(256, 256, dtype=torch.bfloat16)
    model = copy.deepcopy(twin).cuda()
    optimizer, twins_optimizer = (gk.torch.AdamW(m.parameters(), 1e-3, state_dtype=state_dtype) for m in (model, twin))
    activations = np.load(DATA / "activations.npz")["distilbert_ffn"].reshape(-1)[: 64 * 256]
    x = torch.tensor(activations.reshape(64, 256)).bfloat16().cuda()

    def step() -> Any:
        loss = (model(x) - x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = []
    for loss in _repeated(step, steps, in_a_graph):
        losses.append(loss.item())
        for own, twins in zip(model.parameters(), twin.parameters(), strict=True):
            twins.grad = own.grad.cpu()
        with gk.use_backend("numpy"):
            twins_optimizer.step()
    on_cuda, on_cpu = (digest(_weights_and_state(own)) for own in (optimizer, twins_optimizer))
    return {"cuda": on_cuda, "cpu": on_cpu, "steps": steps, "first_loss": losses[0], "last_loss": losses[-1]}


def tokens(in_a_graph: bool, steps: int = 64) -> Result:
    """Eagerly the options are lists, as in the README. A graph needs them on the device, and cannot check them."""
    torch, logits = _torch(), np.load(DATA / "distilgpt2_logits.npy")
    by_row: dict[str, Any] = {"temperature": [0.7, 1.0], "row_seeds": [7, 8]}
    sample = functools.partial(gk.random.sample_with_log_probs, top_k=50, top_p=0.9, top_n=5)
    row_steps = [[step, 12 + step] for step in range(steps)]
    with gk.use_backend("numpy"):
        expected = [sample(logits, row_steps=own, **by_row) for own in row_steps]

    logits = torch.tensor(logits).cuda()
    if in_a_graph:
        by_row = {name: torch.tensor(np.array(own)).cuda() for name, own in by_row.items()}
        counters = torch.tensor(row_steps[0]).cuda()

        def step() -> Any:
            sampled = sample(logits, row_steps=counters, **by_row, check=False)
            counters.add_(1)
            return sampled

        drawn = [[field.cpu() for field in sampled] for sampled in _repeated(step, steps, True)]
    else:
        drawn = [list(sample(logits, row_steps=own, **by_row)) for own in row_steps]
    return {"cuda": digest(drawn), "cpu": digest(expected), "tokens": [sampled[0].tolist() for sampled in drawn]}


_MODES = {"eagerly": False, "in a graph": True}
JOBS: dict[str, Callable[..., Result]] = {
    "quickstart": quickstart,
    **{
        f"training with {state_dtype or 'bfloat16'} moments, {mode}": functools.partial(training, state_dtype, graphed)
        for state_dtype in (None, "mxfp8")
        for mode, graphed in _MODES.items()
    },
    **{f"tokens, {mode}": functools.partial(tokens, graphed) for mode, graphed in _MODES.items()},
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.main_job", description=__doc__)
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the record there, as JSON")
    parser.add_argument("--commit", help="the commit to record, for a copy of the tree without git")
    options = parser.parse_args(arguments)
    if gk.backend() != "cuda" or not _torch().cuda.is_available():
        parser.error("this needs PyTorch's build for CUDA, and a GPU or tests/mock_cuda/run")
    record, results = provenance.describe("cuda", options.commit), {}
    print(f"Commit {record['commit']} on {record['ran_on']}")
    for name, job in JOBS.items():
        result = results[name] = job()
        result["equal"] = result["cuda"] == result["cpu"]
        verdict = "equal" if result["equal"] else "DIFFERENT"
        print(f"{name:44} cuda {result['cuda']}  cpu {result['cpu']}  {verdict}", flush=True)
        if options.out:
            provenance.write(options.out, record | {"jobs": results})
    return 0 if all(result["equal"] for result in results.values()) else 1


if __name__ == "__main__":
    raise SystemExit(main())
