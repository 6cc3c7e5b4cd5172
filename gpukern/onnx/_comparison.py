"""How far the int8 model's outputs are from the float model's."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.files import reading
from ._inputs import NamedFeeds
from ._logits import banned, banned_alike, centred, has_classes, log_softmax
from ._model import Model, run, start_session
from ._report import LogitQuality, OutputQuality, Speed
from ._speed import integer_kernels, timed

# About the same limit twice: noise 12 dB down leaves a cosine of 0.97.
POOR_SQNR_DB, POOR_COSINE, POOR_AGREEMENT = 12.0, 0.97, 0.9
# Near ties change places in a good model too, so top-1 alone gets more room. A divergence of 0.1 nats is about 10% in
# perplexity.
POOR_TOP1, POOR_DIVERGENCE = 0.8, 0.1
ADVICE = "try more typical data, a greater max_float, fewer op types, or excluding nodes"


class Comparison(NamedTuple):
    outputs: dict[str, OutputQuality]
    logits: dict[str, LogitQuality]
    batches: int
    kernels: dict[str, int]
    speed: Speed | None
    warnings: list[str]


def _sqnr_db(signal: float, noise: float) -> float:
    ratio = signal / noise if noise else math.inf
    return 10 * math.log10(ratio) if ratio else -math.inf


class _Difference:
    """The running sums for one output."""

    def __init__(self) -> None:
        self.signal = self.noise = self.cosines = 0.0
        self.rows = self.labels = self.equal_labels = self.mismatches = 0

    def add(self, exact: np.ndarray, got: np.ndarray) -> bool:
        """Returns whether the two could be compared."""
        if exact.shape != got.shape:
            self.mismatches += 1
            return False
        if exact.dtype.kind != "f":
            self.labels += exact.size
            self.equal_labels += int(np.count_nonzero(exact == got))
        elif exact.size:
            masked = banned_alike(exact, got) | (np.isinf(got) & (exact == got))
            rows = len(exact) if exact.ndim > 1 else 1
            exact, got = (np.where(masked, 0, x).astype(np.float64).reshape(rows, -1) for x in (exact, got))
            if not (np.isfinite(exact).all() and np.isfinite(got).all()):
                self.mismatches += 1
                return False
            self._add_rows(exact, got)
        return True

    def _add_rows(self, exact: np.ndarray, got: np.ndarray) -> None:
        self.signal += float(np.square(exact).sum())
        self.noise += float(np.square(got - exact).sum())
        norms = np.linalg.norm(exact, axis=1) * np.linalg.norm(got, axis=1)
        both_zero = (exact == got).all(1).astype(np.float64)
        self.cosines += float(np.divide((exact * got).sum(1), norms, out=both_zero, where=norms > 0).sum())
        self.rows += len(exact)

    def quality(self) -> OutputQuality:
        if not self.rows:
            return OutputQuality(None, None, self.equal_labels / self.labels if self.labels else None)
        return OutputQuality(_sqnr_db(self.signal, self.noise), self.cosines / self.rows, None)


class _LogitDifference:
    """The running sums for one output that holds logits, or with `is_softmax` probabilities."""

    def __init__(self, is_softmax: bool) -> None:
        self._is_softmax = is_softmax
        self.signal = self.noise = self.divergence = 0.0
        self.rows = self.same_top = 0

    def add(self, exact: np.ndarray, got: np.ndarray) -> None:
        if not has_classes(exact):
            return
        ignored = banned(exact) | (exact == np.inf)
        if self._is_softmax:
            exact, got = (np.log(np.maximum(x, np.finfo(x.dtype).smallest_normal)) for x in (exact, got))
        rows = ~ignored.all(-1)
        ignored = ignored[rows]
        exact, got = (centred(x[rows], ignored).astype(np.float64) for x in (exact, got))
        self.signal += float(np.square(exact).sum())
        self.noise += float(np.square(got - exact).sum())
        exact, got = (log_softmax(np.where(ignored, -1e300, x)) for x in (exact, got))
        self.divergence += float((np.exp(exact) * (exact - got)).sum())
        self.same_top += int(np.count_nonzero(exact.argmax(-1) == got.argmax(-1)))
        self.rows += len(exact)

    def quality(self) -> LogitQuality:
        divergence = max(0.0, self.divergence / self.rows)
        return LogitQuality(self.same_top / self.rows, divergence, _sqnr_db(self.signal, self.noise))

    def is_poor(self) -> bool:
        top1, divergence, sqnr_db = self.quality()
        # One standard error, so that a single near tie among a few rows raises no alarm.
        chance = math.sqrt(POOR_TOP1 * (1 - POOR_TOP1) / self.rows)
        # Large values that are not logits after all can diverge though they are close.
        diverges = divergence > POOR_DIVERGENCE and top1 < 0.95 and sqnr_db < 30
        return top1 + chance < POOR_TOP1 or diverges or sqnr_db < POOR_SQNR_DB


def compare(
    model: Model, int8: Path, feeds: NamedFeeds, logit_outputs: Mapping[str, bool], with_times: bool
) -> Comparison:
    exact_session = start_session(model.written(), f"{model.name}: ONNX Runtime cannot load it")
    optimized = model.folder / "running.onnx"
    int8_session = start_session(int8, f"{model.name}: its int8 form does not load", optimized=optimized)
    names = [value.name for value in exact_session.get_outputs() if value.type.startswith("tensor")]
    differences = {name: _Difference() for name in names}
    count = 0
    speed = None
    of_logits = {name: _LogitDifference(is_softmax) for name, is_softmax in logit_outputs.items()}
    for source, feed in feeds:
        with reading(source, keep_type=True):
            exact = run(exact_session, names, feed, "the model fails on it")
            got = run(int8_session, names, feed, "the int8 model fails on it")
        for name, *pair in zip(names, exact, got, strict=False):
            if differences[name].add(*pair) and name in of_logits:
                of_logits[name].add(*pair)
        if with_times and not count:
            speed = timed(exact_session, int8_session, feed)
        count += 1

    qualities = {name: difference.quality() for name, difference in differences.items()}
    logits = {name: difference.quality() for name, difference in of_logits.items() if difference.rows}
    warnings = [] if names else ["no output is a tensor, so the int8 model was not compared"]
    for name, (sqnr, cosine, agreement) in qualities.items():
        if sqnr is not None and cosine is not None and (sqnr < POOR_SQNR_DB or cosine < POOR_COSINE):
            warnings.append(f"output {name!r} is poor in int8 (SQNR {sqnr:.1f} dB, cosine {cosine:.3f}); {ADVICE}")
        elif name in logits and of_logits[name].is_poor():
            warnings.append(f"output {name!r} is poor in int8 (as logits: {logits[name]}); {ADVICE}")
        if agreement is not None and agreement < POOR_AGREEMENT:
            warnings.append(f"output {name!r} is poor in int8 ({agreement:.1%} of its values agree); {ADVICE}")
        if mismatches := differences[name].mismatches:
            warnings.append(f"output {name!r} differs in shape, NaN or inf in {mismatches} of {count} batches")
    return Comparison(qualities, logits, count, integer_kernels(optimized), speed, warnings)
