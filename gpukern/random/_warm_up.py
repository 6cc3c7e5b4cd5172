"""Compiling the kernels for logits ahead of the first request."""

import itertools
from typing import Any

import numpy as np

from .._core.array_types import AnyArray
from .._core.dtypes import FLOATS
from .._core.keys import Key
from .._core.operation import accepted
from .._core.shapes import rows_of
from .._interop import in_library, outside_graphs, require_readable, spec_of
from ._log_probs import entropy, log_probs, scores_and_gradient
from ._logit_options import LOGITS, checked_vocab_size, require_vocabulary_fits
from ._logits import sample_logits, sample_with_log_probs
from ._speculative import verify_draft

_METHODS: list[dict[str, Any]] = [{"method": method, "rng": Key(0)} for method in ("cdf", "gumbel")]
_CUTS: list[dict[str, Any]] = [{}, {"top_k": 1}]


class _Zeros:
    """Makes the arrays of one request, of the kind of some logits and on their device."""

    def __init__(self, name: str, logits: Any, vocab_size: int | None) -> None:
        require_readable(name, logits)
        spec = spec_of(name, logits)
        rows_of(name, spec.shape)
        self._like = logits
        self.dtype = accepted(name, spec, LOGITS, lambda _, own: own).dtype
        self.length = min(spec.shape[-1], vocab_size or spec.shape[-1])

    def integers(self, *shape: int, dtype: type = np.int32) -> Any:
        return in_library(np.zeros(shape, dtype), self._like)

    def logits(self, *rows: int) -> Any:
        return in_library(np.zeros((*rows, self.length), self.dtype), self._like)

    def adjustments(self) -> list[dict[str, Any]]:
        """Kernels differ in whether anything adjusts the logits, and in whether the drafts count as output."""
        return [{}, {"bias": self.integers(self.length)}, {"output_counts": self.integers(self.length)}]


def _run_one_model(zeros: _Zeros) -> None:
    logits = zeros.logits(1)
    for adjustment in zeros.adjustments():
        for method in _METHODS:
            sample_logits(logits, **adjustment, **method)
            sample_with_log_probs(logits, **adjustment, **method)
        for cut in _CUTS:
            log_probs(logits, 0, **adjustment, **cut)
            entropy(logits, **adjustment, **cut)
        for token in (0, None) if zeros.dtype in FLOATS else ():
            scores_and_gradient(logits, token, entropy(logits), **adjustment)
    # The array library compiles too, for its copy of a strided argument such as `chain[:, 1:]`.
    for dtype in (np.int32, np.int64):
        columns = zeros.integers(2, 3, dtype=dtype)
        verify_draft(zeros.logits(2, 3), None, columns[:, 1:], top_k=columns[:, 0], rng=Key(0))


def _run_verification(target: _Zeros, draft: _Zeros) -> None:
    for adjustment, method in itertools.product(target.adjustments(), _METHODS):
        verify_draft(target.logits(1, 2), draft.logits(1, 1), target.integers(1, 1), **adjustment, **method)


@outside_graphs
def warm_up(
    logits: AnyArray,  # (..., vocabulary)
    draft_logits: AnyArray | None = None,  # (..., vocabulary)
    *,
    vocab_size: int | None = None,
) -> None:
    """Compiles every kernel that the functions on logits and their gradients can need, so that no request waits.

    Only the dtype, the device and the row length of `logits` matter. Later calls may have any number of rows and any
    options, in any dtypes. Pass `draft_logits` too if `verify_draft` will get some of another dtype or length, and
    `vocab_size` if the calls will. No generator is advanced. Kernels are cached on disk, so only the first process
    takes long.

    >>> gk.random.warm_up(np.empty((1, 50), np.float32))
    """
    vocab_size = checked_vocab_size(vocab_size)
    target = _Zeros("logits", logits, vocab_size)
    require_vocabulary_fits(vocab_size, target.length)
    models = [target] if draft_logits is None else [target, _Zeros("draft_logits", draft_logits, vocab_size)]
    # The last first, so that a draft which does not fit is refused at once.
    for model in reversed(models):
        _run_verification(target, model)
        _run_one_model(model)
