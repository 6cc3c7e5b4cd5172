"""Histograms and thresholds."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import gpukern as gk

from .. import peers
from ..machine import Cpu
from .row import DATA, Row, Targets, no_inputs, power


def _update(kept: dict[Any, Any], n: int, check: bool, x: Any) -> Any:
    """A running histogram, as in a calibration loop. Its first counts are what is verified."""
    if (key := (n, gk.backend())) in kept:
        return kept[key].update(x, check=check)
    kept[key] = gk.calibration.Histogram().update(x)
    return kept[key].counts


def calibration(machine: Cpu) -> Iterator[Row]:
    gpu, device = machine.name == "cuda", machine.device
    n = 2**28 if gpu else 2**24
    for name, floor in (("normal", -np.inf), ("ReLU", 0.0)):
        yield Row(
            f"histogram, {power(n)} {name} values, 8,001 bins",
            n,
            functools.partial(lambda floor, n: (torch.randn(n, device=device).clamp_(min=floor),), floor),
            lambda _, __, x: gk.calibration.histogram(x, 8001, (-6.0, 6.0)),
            peers.histogram(8001, -6.0, 6.0),
            4,
            {"cuda": {"copy": 0.8, "PyTorch": 2}, "native": {"PyTorch": 4}, "numpy": {"PyTorch": 1 / 2}},
        )

        yield Row(
            f"Histogram.update, {power(n)} {name} values",
            n,
            functools.partial(lambda floor, n: (torch.randn(n, device=device).clamp_(min=floor),), floor),
            functools.partial(_update, {}),
            peers.histogram(4096, 0.0, 8.0),
            4,
            {"cuda": {"copy": 0.8, "PyTorch": 2}},
        )

    for name, shape in (
        ("values", (1, 1, -1)),
        ("in 4,096 channels last", (-1, 4096, 1)),
        ("in 64 channels first", (1, 64, -1)),
    ):
        yield Row(
            f"extremes, {power(n)} {name}",
            n,
            functools.partial(lambda shape, n: (torch.randn(n, device=device).view(shape),), shape),
            lambda _, __, x: gk.calibration.extremes(x, axis=1),
            peers.extremes(),
            4,
            {"cuda": {"copy": 0.85}},
        )

    def histograms(n: int) -> tuple[Any, ...]:
        counts = np.load(DATA / "mxnet_entropy.npz")["counts"].astype(np.int64)
        edges = torch.linspace(-1, 1, 8002, dtype=torch.float64, device=device)
        return torch.tensor(counts[np.arange(n) % len(counts)], device=device), edges

    on_cpu: Targets = {"native": {"MXNet": 100}, "numpy": {"MXNet": 10}}
    for count, ms in ((1, 0.04), (1000, 10.0)) if gpu else ((1, 0), (10, 0)):
        yield Row(
            f"entropy_threshold, {count:,} x 8,001 bins",
            count,
            histograms,
            lambda _, check, counts, edges: gk.calibration.entropy_threshold(counts, edges, check=check),
            {} if gpu else {"MXNet": peers.mxnet_entropy},
            targets={"cuda": {"ms": ms}} | on_cpu,
        )
    channels = 1024 if gpu else 32

    @functools.cache
    def filled(n: int, _backend: str) -> Any:
        return gk.calibration.Histogram(0).update(gk.random.normal(size=(n, 2**16), rng=0))

    for method in ("percentile", "mse", "entropy"):
        search = functools.partial(lambda method, n, _: filled(n, gk.backend()).threshold(method), method)
        yield Row(f"Histogram.threshold, {method}, {channels:,} channels", channels, no_inputs, search, {})
    yield Row(
        "entropy_curve, 1 x 8,001 bins",
        1,
        histograms,
        lambda _, check, counts, edges: gk.calibration.entropy_curve(counts, edges, check=check),
        {},
    )
