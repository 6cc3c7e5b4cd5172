"""Trains a small transformer on Python's reference manual, with low-precision optimizers or NVFP4 matrix products."""

import argparse
import functools
import gc
import itertools
import json
import multiprocessing
import platform
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import gpukern as gk
from gpukern.rounding import fake_quantize

WIDTH, LAYERS, HEADS, CONTEXT, BATCH, VOCABULARY = 64, 2, 4, 64, 16, 128
RATES, NVFP4_RATE, SEEDS, MEASUREMENTS = (1e-4, 1e-3, 3e-3), 1e-3, 3, 8
# The width and the layers of the model whose peak memory is measured. It fills many of StochasticRounding's buckets.
LARGER_ON_A_CPU, LARGER_ON_A_GPU = (128, 96), (1024, 8)
# The weights' dtype, and the optimizer.
OPTIMIZERS: dict[str, tuple[Any, Callable[..., Any]]] = {
    "float32": (torch.float32, lambda params, lr, seed: torch.optim.AdamW(params, lr, fused=True)),
    "bfloat16, nearest": (torch.bfloat16, lambda params, lr, seed: torch.optim.AdamW(params, lr, fused=True)),
    "gpukern, bfloat16 moments": (torch.bfloat16, lambda params, lr, seed: gk.torch.AdamW(params, lr, seed=seed)),
    "gpukern, mxfp8 moments": (
        torch.bfloat16,
        lambda params, lr, seed: gk.torch.AdamW(params, lr, state_dtype="mxfp8", seed=seed),
    ),
}
# Optimizers that gpukern has no kernel for, with their learning rates, and the ways to keep their weights.
OTHER_RATES = {"Muon": (2e-4, 2e-3), "SGD": (3e-3, 3e-2)}
WEIGHTS = ("float32", "bfloat16, nearest", "bfloat16, StochasticRounding")
# Whether gradients are rounded stochastically, and whether the weight gradient's operands are rotated.
RECIPES = {
    "NVFP4, nearest": (False, False),
    "NVFP4, rotation": (False, True),
    "NVFP4, stochastic gradients": (True, False),
    "NVFP4, both": (True, True),
}
# The learning rate and the method of each row.
TABLES = {
    "adamw": [*itertools.product(RATES, OPTIMIZERS), *itertools.product([NVFP4_RATE], RECIPES)],
    "others": [(rate, f"{name}, {way}") for name, rates in OTHER_RATES.items() for rate in rates for way in WEIGHTS],
}
Product = Callable[[Any, Any], Any]


class Nvfp4Product(torch.autograd.Function):  # type: ignore[misc]
    """x @ weight.T. Each of its three products has both operands quantized along the axis that it sums over."""

    @staticmethod
    def forward(context: Any, x: Any, weight: Any, rounding: dict[str, Any], signs: list[int] | None) -> Any:
        # In tiles, one quantized weight serves the forward and the backward product.
        weight = fake_quantize(weight, "nvfp4", block=(16, 16))
        context.save_for_backward(x, weight)
        context.options = rounding, signs
        return fake_quantize(x, "nvfp4") @ weight.T

    @staticmethod
    def backward(context: Any, grad: Any) -> tuple[Any, ...]:
        (x, weight), (rounding, signs) = context.saved_tensors, context.options
        x_grad = fake_quantize(grad, "nvfp4", **rounding) @ weight
        # The two rotations cancel in the product.
        rotated_grad = fake_quantize(grad, "nvfp4", axis=0, hadamard=signs, **rounding)
        return x_grad, rotated_grad.T @ fake_quantize(x, "nvfp4", axis=0, hadamard=signs), None, None


def nvfp4_product(recipe: str, seed: int) -> Product:
    stochastic, rotated = RECIPES[recipe]
    rounding = {"stochastic": stochastic, "rng": gk.Generator(seed)}
    signs = np.random.default_rng(seed).choice([-1, 1], 16).tolist() if rotated else None
    return lambda x, weight: Nvfp4Product.apply(x, weight, rounding, signs)


class Transformer(nn.Module):  # type: ignore[misc]
    """It computes in float32, whatever its weights' dtype. `product` serves the matrices inside the layers."""

    def __init__(self, product: Product, width: int, layers: int) -> None:
        super().__init__()
        self.product = product
        self.tokens, self.places, self.head = (self.matrix(n, width) for n in (VOCABULARY, CONTEXT, VOCABULARY))
        shapes = (3 * width, width), (width, width), (4 * width, width), (width, 4 * width)
        self.layers = nn.ModuleList(nn.ParameterList(self.matrix(*shape) for shape in shapes) for _ in range(layers))
        self.gains = nn.ParameterList(torch.ones(width) for _ in range(2 * layers + 1))

    @staticmethod
    def matrix(rows: int, columns: int) -> Any:
        return nn.Parameter(0.02 * torch.randn(rows, columns))

    def forward(self, tokens: Any) -> Any:
        gains = iter(self.gains)

        def normalized(x: Any) -> Any:
            return functional.layer_norm(x, x.shape[-1:], next(gains).float())

        x = (functional.embedding(tokens, self.tokens.float()) + self.places.float()).flatten(0, 1)
        for layer in self.layers:
            attend, mix, up, down = (weight.float() for weight in layer)
            heads = self.product(normalized(x), attend).view(*tokens.shape, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2], is_causal=True)
            x = x + self.product(attended.transpose(1, 2).reshape(x.shape), mix)
            x = x + self.product(functional.gelu(self.product(normalized(x), up)), down)
        return functional.linear(normalized(x), self.head.float())


@functools.cache
def texts() -> tuple[Any, Any]:
    """Training and held-out characters. Topics repeat one another, so each paragraph is taken once."""
    paragraphs = list(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    held_out = paragraphs[::10]
    del paragraphs[::10]
    training, held = (torch.tensor(list("\n\n".join(own).encode("ascii", "ignore"))) for own in (paragraphs, held_out))
    return training, held


def loss_on(model: Any, text: Any, starts: Any) -> Any:
    windows = text[starts[:, None] + torch.arange(CONTEXT + 1, device=text.device)]
    return functional.cross_entropy(model(windows[:, :-1]), windows[:, 1:].flatten())


def set_up(method: str, rate: float, seed: int, device: str, width: int, layers: int) -> tuple[Any, list[Any]]:
    """The model and its optimizers. For one seed, every method has the same first weights."""
    torch.manual_seed(seed)
    product = nvfp4_product(method, seed) if method in RECIPES else functional.linear
    model = Transformer(product, width, layers).bfloat16().to(device)
    name, _, weights = method.partition(", ")
    if name not in OTHER_RATES:
        dtype, make_optimizer = OPTIMIZERS.get(method, OPTIMIZERS["float32"])
        return model, [make_optimizer(list(model.to(dtype).parameters()), rate, seed)]
    if weights == "float32":
        model.float()
    if name == "SGD":
        optimizers = [torch.optim.SGD(model.parameters(), rate, momentum=0.9)]
    else:
        # Muon is for the matrices inside the layers.
        optimizers = [
            torch.optim.Muon(model.layers.parameters(), rate, weight_decay=0.01, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW([model.tokens, model.places, model.head, *model.gains], rate),
        ]
    if weights.endswith("StochasticRounding"):
        optimizers = [gk.torch.StochasticRounding(optimizer, seed=seed) for optimizer in optimizers]
    return model, optimizers


def train(method: str, rate: float, seed: int, steps: int, device: str = "cpu") -> dict[str, Any]:
    """For one seed, every method has the same batches."""
    model, optimizers = set_up(method, rate, seed, device, WIDTH, LAYERS)
    training, held_out = (text.to(device) for text in texts())
    batches = torch.stack([torch.randint(len(training) - CONTEXT, (BATCH,)) for _ in range(steps)]).to(device)
    held_out_starts = torch.arange(128, device=device) * (len(held_out) // 129)
    schedulers = [torch.optim.lr_scheduler.LinearLR(optimizer, 0.05, total_iters=20) for optimizer in optimizers]
    losses = []
    for step, starts in enumerate(batches, 1):
        model.zero_grad()
        loss_on(model, training, starts).backward()
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            scheduler.step()
        if step % (steps // MEASUREMENTS) == 0:
            with torch.no_grad():
                losses.append(round(loss_on(model, held_out, held_out_starts).item(), 4))
    params = list(model.parameters())
    states = [value for optimizer in optimizers for state in optimizer.state.values() for value in state.values()]
    kept = [*params, *(p.grad for p in params), *filter(torch.is_tensor, states)]
    bytes_each = sum(tensor.nbytes for tensor in kept) / sum(p.numel() for p in params)
    return {"method": method, "rate": rate, "seed": seed, "losses": losses, "bytes": round(bytes_each, 3)}


def most_allocated(action: Callable[[], None], device: str) -> int:
    """The most bytes of tensors that `action` has on the device at one time."""
    if device != "cpu":
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        action()
        return int(torch.cuda.max_memory_allocated(device) - before)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        action()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(trace := f"{folder}/trace.json")
        events = json.loads(Path(trace).read_text())["traceEvents"]
    changes = sorted((event["ts"], event["args"]["Bytes"]) for event in events if event["name"] == "[memory]")
    return max(itertools.accumulate(int(change) for _, change in changes))


def peak_memory(method: str, device: str) -> dict[str, Any]:
    """The peak of weights, gradients and two steps of the optimizers, in bytes a parameter, for a larger model."""
    width, layers = LARGER_ON_A_CPU if device == "cpu" else LARGER_ON_A_GPU
    result: dict[str, Any] = {"method": method, "on": device if device == "cpu" else torch.cuda.get_device_name(device)}

    def two_steps() -> None:
        with torch.device(device):
            model, optimizers = set_up(method, 1e-3, 0, device, width, layers)
        result["parameters"] = sum(param.numel() for param in model.parameters())
        for param in model.parameters():
            param.grad = torch.randn_like(param)
        for optimizer in 2 * optimizers:
            optimizer.step()

    # cuBLAS keeps a workspace from its first call on, which is not counted.
    train(method, 1e-3, 0, MEASUREMENTS, device)
    gc.collect()
    peak = most_allocated(two_steps, device)
    return result | {"peak": round(peak / result["parameters"], 3)}


def work(job: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    torch.set_num_threads(1)
    return job()


def missing_jobs(record: dict[str, Any]) -> list[Callable[[], dict[str, Any]]]:
    rows, device = TABLES[record["table"]], record["device"]
    done = {(run["method"], run["rate"], run["seed"]) for run in record["runs"]}
    runs = [(method, rate, seed) for seed in range(SEEDS) for rate, method in rows]
    jobs = [functools.partial(train, *run, record["steps"], device) for run in runs if run not in done]
    unmeasured = {method for _, method in rows} - {own["method"] for own in record["memory"]}
    peaks = [functools.partial(peak_memory, method, device) for method in sorted(unmeasured)]
    return [*(peaks if record["table"] == "others" else ()), *jobs]


def report(record: dict[str, Any]) -> None:
    print(f"{'':38}{'rate':>8}{'held-out loss':>18}{'bytes a parameter':>20}{'at the peak':>14}")
    peaks = {own["method"]: f"{own['peak']:14.2f}" for own in record["memory"]}
    for rate, method in TABLES[record["table"]]:
        runs = [run for run in record["runs"] if (run["method"], run["rate"]) == (method, rate)]
        last = np.array([run["losses"][-1] for run in runs])
        loss = f"{last.mean():9.3f} +- {last.std(ddof=1):.3f}"
        print(f"{method:38}{rate:8g}{loss}{runs[0]['bytes']:20.2f}{peaks.get(method, '')}")
    print(f"Losses are the mean and standard deviation of {SEEDS} seeds.")


def plot(record: dict[str, Any], path: Path) -> None:
    import matplotlib.pyplot as plt

    panels = [(rate, list(OPTIMIZERS)) for rate in RATES] + [(NVFP4_RATE, ["float32", *RECIPES])]
    if record["table"] == "others":
        panels = [(rate, [f"{name}, {way}" for way in WEIGHTS]) for name in OTHER_RATES for rate in OTHER_RATES[name]]
    figure, all_axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
    steps = record["steps"] // MEASUREMENTS * np.arange(1, MEASUREMENTS + 1)
    for axes, (rate, methods) in zip(all_axes.flat, panels, strict=True):
        for method, style in zip(methods, itertools.cycle(("-", "-", "--", ":"))):
            runs = np.array([run["losses"] for run in record["runs"] if (run["method"], run["rate"]) == (method, rate)])
            axes.plot(steps, runs.mean(0), style, label=method)
            axes.fill_between(steps, runs.min(0), runs.max(0), alpha=0.15)
        axes.set(xlabel="step", ylabel="held-out loss", title=f"Learning rate {rate:g}: mean and range over seeds")
        axes.legend()
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path, help="a JSON file for the results; runs that it already has are kept")
    parser.add_argument("--table", choices=TABLES, default="adamw", help="for a new record; others is Muon and SGD")
    parser.add_argument("--device", default="cpu", help="for a new record: cpu or cuda")
    parser.add_argument("--steps", type=int, default=600, help="for a new record")
    parser.add_argument("--jobs", type=int, default=1, help="the processes that train at once")
    parser.add_argument("--plot", type=Path, help="where to save a picture")
    options = parser.parse_args()

    record: dict[str, Any] = {"python": platform.python_version(), "torch": torch.__version__}
    record |= {"table": options.table, "device": options.device, "steps": options.steps, "memory": [], "runs": []}
    if options.record.exists():
        record = json.loads(options.record.read_text())
    if jobs := missing_jobs(record):
        with multiprocessing.Pool(options.jobs) as pool:
            for done, result in enumerate(pool.imap_unordered(work, jobs), 1):
                record["memory" if "peak" in result else "runs"].append(result)
                options.record.write_text(json.dumps(record).replace('{"method"', '\n{"method"') + "\n")
                print(f"{done} of {len(jobs)}: {result['method']}", file=sys.stderr)
    report(record)
    if options.plot:
        plot(record, options.plot)


if __name__ == "__main__":
    main()
