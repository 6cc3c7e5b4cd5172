"""The scores of rows of logits and their gradient, as in score_rows.cu and score_gradient.cu."""

import numpy as np

from ..._core.dtypes import FLOAT64, INT64
from ..interface import Filters, Logits, Scored
from .backend import reference
from .elementary import exponential, logarithm
from .formats import convert, convert_result, set_invalid
from .logits import Batch, Distribution, adjusted, batches, logit_peaks

# The place of that field in the Softmax of scores.cuh.
_PEAK_PROBABILITY = 4


def _depths(log_shares: np.ndarray) -> np.ndarray:
    return np.minimum(-log_shares, 1024)


class _ScoredRows(Distribution):
    """Each way to score returns the scores, and the `detail` of a Softmax."""

    def entropies(self) -> tuple[np.ndarray, np.ndarray]:
        mean_depth = (self.weights * _depths(self._log_shares(self._values))).astype(INT64).sum(1) / self.total
        entropies = logarithm(self.total.astype(FLOAT64), -self.unit_bits) + mean_depth
        return set_invalid(convert(entropies, self.x.dtype), self.valid), mean_depth

    def log_probs(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        masses = self._weights_of(self._own(tokens[:, None])[0]).astype(INT64)[:, 0]
        return self.log_prob(tokens[:, None])[:, 0], (self.total - masses) / self.total

    def softmaxes(self, detail: np.ndarray) -> np.ndarray:
        rules = self.peak + 0, self._floor + 0, self._inverse_temperature, np.abs(self._least_share)
        return np.stack([convert(own, self.x.dtype) for own in (*rules, 2.0**self.unit_bits / self.total, detail)], 1)


@reference
def score_rows(
    scores: np.ndarray, softmaxes: np.ndarray | None, scored: Scored, logits: Logits, filters: Filters
) -> None:
    """Fills the flat `scores`, and a Softmax for each. A greedy row has none, and so is bad if they are asked for."""
    peaks = logit_peaks(logits).adjusted
    for batch in batches(logits, filters.top_k):
        rows = _ScoredRows(logits, peaks, filters, batch)
        are_ignored = np.zeros(batch.count, bool)
        if softmaxes is not None:
            rows.valid &= ~rows.greedy
        if scored.tokens is None:
            own, detail = rows.entropies()
        else:
            tokens = batch.option(scored.tokens, INT64)
            own, detail = rows.log_probs(tokens)
            are_ignored = tokens == scored.ignored
        own[are_ignored] = 0
        scores[batch.numbers] = own
        if softmaxes is not None:
            fields = np.where((np.isfinite(own) & ~are_ignored)[:, None], rows.softmaxes(detail), 0)
            set_invalid(fields[:, _PEAK_PROBABILITY], ~np.isnan(own))
            softmaxes[batch.numbers] = fields
        if scored.least_allowed is not None and not (own.astype(FLOAT64) >= scored.least_allowed).all():
            return


@reference
def score_gradient(
    out: np.ndarray, cotangents: np.ndarray, softmaxes: np.ndarray, scored: Scored, logits: Logits
) -> None:
    """Fills the rows of `out`, whose columns beyond those of the logits are padding. `cotangents` is flat."""
    for batch in batches(logits):
        peak, floor, inverse_temperature, least_share, peak_probability, detail = softmaxes[batch.numbers].T[..., None]
        x, cotangent = adjusted(logits, batch), cotangents[batch.numbers, None]
        if padding := out.shape[1] - x.shape[1]:
            x = np.pad(x, ((0, 0), (0, padding)), constant_values=-np.inf)
        x = np.where(x >= floor, x, -np.inf)
        log_shares, factor = (x - peak) * inverse_temperature, cotangent * inverse_temperature
        shares, peak_factor = exponential(log_shares), factor * peak_probability
        shares *= shares >= least_share
        if scored.tokens is None:
            gradients = shares * (_depths(log_shares) - detail) * peak_factor
        else:
            gradients = shares * -peak_factor
            # A row whose token is out of range is overwritten below.
            tokens = batch.option(scored.tokens, INT64).clip(0, x.shape[1] - 1)
            np.put_along_axis(gradients, tokens[:, None], factor * detail, 1)
        _through_repetition(gradients, logits, batch)
        gradients[~np.isfinite(peak_factor[:, 0])] = np.nan
        gradients[((peak_probability == 0) | (cotangent == 0))[:, 0]] = 0
        out[batch.numbers] = convert_result(gradients, out.dtype)


def _through_repetition(gradients: np.ndarray, logits: Logits, batch: Batch) -> None:
    marks = [batch.rows(array) != 0 for array in (logits.output_counts, logits.prompt_mask) if array is not None]
    if not marks:
        return
    before = adjusted(Logits(logits.values, logits.bias), batch)
    row, token = np.nonzero(np.broadcast_to(marks[0] | marks[-1], before.shape))
    own = gradients[row, token]
    repetition = convert(batch.option(logits.repetition_penalty, FLOAT64), gradients.dtype)[row]
    gradients[row, token] = np.where(np.signbit(before[row, token]), own * repetition, own / repetition)
