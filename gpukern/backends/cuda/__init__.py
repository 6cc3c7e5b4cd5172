"""The CUDA backend: a launch plan for each operation, over a runtime."""

from . import boosting, calibration, categorical, checks, elementwise, logits, race, rounding, tally
from .dirichlet import dirichlet
from .gpu import Gpu


class CudaBackend(Gpu):
    find_outside = checks.find_outside
    count_positive = checks.count_positive
    find_invalid = elementwise.find_invalid
    philox = elementwise.philox
    sample = elementwise.sample
    fill = elementwise.fill
    bilinear = elementwise.bilinear
    stochastic_round = rounding.stochastic_round
    stochastic_add = rounding.stochastic_add
    quantize = rounding.quantize
    dequantize = rounding.dequantize
    quantize_blocks = rounding.quantize_blocks
    dequantize_blocks = rounding.dequantize_blocks
    dirichlet = dirichlet
    draw_with_replacement = categorical.draw_with_replacement
    draw_without_replacement = race.draw_without_replacement
    prepare_draws = categorical.prepare_draws
    draw_prepared = categorical.draw_prepared
    logit_peaks = logits.logit_peaks
    find_bad_row = logits.find_bad_row
    sample_logits = logits.sample_logits
    histogram = calibration.histogram
    entropy_search = calibration.entropy_search
    merge_tallies = tally.merge_tallies
    thresholds = tally.thresholds
    tally = tally.tally
    gradient_maxima = boosting.gradient_maxima
    discretize = boosting.discretize
    histogram_bits = boosting.histogram_bits
    feature_histograms = boosting.feature_histograms
    accumulate_leaves = boosting.accumulate_leaves
    add_sums = boosting.add_sums
    finish_leaves = boosting.finish_leaves
