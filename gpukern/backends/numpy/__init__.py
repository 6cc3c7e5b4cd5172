"""The reference backend: vectorized NumPy, with the kernels' bits."""

import numpy as np

from . import (
    blocks,
    categorical,
    checks,
    dirichlet,
    discretize,
    entropy,
    feature_histograms,
    fill,
    histogram,
    laws,
    leaves,
    logits,
    philox,
    race,
    rounding,
    tally,
    thresholds,
)
from .memory import HostMemory

# Like the kernels, the reference computes through overflow and NaN and masks the result afterwards.
_quiet = np.errstate(all="ignore")


class NumpyBackend:
    name = "numpy"
    memory = HostMemory()

    find_outside = staticmethod(_quiet(checks.find_outside))
    count_positive = staticmethod(_quiet(checks.count_positive))
    find_invalid = staticmethod(_quiet(laws.find_invalid))
    philox = staticmethod(philox.philox)
    sample = staticmethod(_quiet(laws.sample))
    bilinear = staticmethod(_quiet(fill.bilinear))
    fill = staticmethod(fill.fill)
    stochastic_round = staticmethod(_quiet(rounding.stochastic_round))
    stochastic_add = staticmethod(_quiet(rounding.stochastic_add))
    quantize = staticmethod(_quiet(rounding.quantize))
    dequantize = staticmethod(_quiet(rounding.dequantize))
    quantize_blocks = staticmethod(_quiet(blocks.quantize_blocks))
    dequantize_blocks = staticmethod(_quiet(blocks.dequantize_blocks))
    dirichlet = staticmethod(_quiet(dirichlet.dirichlet))
    draw_with_replacement = staticmethod(_quiet(categorical.draw_with_replacement))
    draw_without_replacement = staticmethod(_quiet(race.draw_without_replacement))
    prepare_draws = staticmethod(_quiet(categorical.prepare_draws))
    draw_prepared = staticmethod(_quiet(categorical.draw_prepared))
    logit_peaks = staticmethod(_quiet(logits.logit_peaks))
    find_bad_row = staticmethod(_quiet(logits.find_bad_row))
    sample_logits = staticmethod(_quiet(logits.sample_logits))
    histogram = staticmethod(_quiet(histogram.histogram))
    entropy_search = staticmethod(_quiet(entropy.entropy_search))
    merge_tallies = staticmethod(tally.merge_tallies)
    tally = staticmethod(_quiet(tally.tally))
    thresholds = staticmethod(_quiet(thresholds.thresholds))
    gradient_maxima = staticmethod(_quiet(discretize.gradient_maxima))
    histogram_bits = staticmethod(discretize.histogram_bits)
    discretize = staticmethod(_quiet(discretize.discretize))
    feature_histograms = staticmethod(feature_histograms.feature_histograms)
    accumulate_leaves = staticmethod(_quiet(leaves.accumulate_leaves))
    add_sums = staticmethod(leaves.add_sums)
    finish_leaves = staticmethod(_quiet(leaves.finish_leaves))
