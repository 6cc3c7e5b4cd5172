"""The one pass over the data, with the search before its end, while some batches have not yet set any range."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tqdm import tqdm

from .._core.files import reading
from . import _unfit
from ._activations import Probe, Statistics
from ._candidates import CLIPPINGS, LocalErrors, add_to_estimates, settings_for
from ._feeder import Feeder
from ._inputs import NamedBatches, rows_of
from ._model import Model
from ._nodes import CONVOLUTIONS, PRODUCTS, Site
from ._plan import Planner, Setting
from ._recipe import Recipe
from ._sample import NamedFeed, Sample, size_of
from ._search import Judge, Outcome, Search, most_trials, preference, work_per_trial
from ._trials import TrialModel

# At most one batch in this many is held out, to judge the search's choices.
_JUDGES_APART = 3
# On a short sentence, a run takes as long to fetch the weights as to use them.
_WORK_TO_READ_A_WEIGHT = 32


class Calibration(NamedTuple):
    # With the statistics of all the batches.
    planner: Planner
    outcome: Outcome
    # Whether the search had data that set no range.
    is_held_out: bool
    sample: Sample
    multiply_adds_per_batch: float
    warnings: list[str]


def calibrated(
    model: Model,
    sites: Sequence[Site],
    feeder: Feeder,
    batches: NamedBatches,
    recipe: Recipe,
    logits: Mapping[str, bool],
    progress: bool,
) -> Calibration:
    chosen = [site.name for site in sites]
    unfit = _unfit.by_structure(sites)
    sites = [site for site in sites if site.name not in unfit]
    probe = Probe(model, [name for site in sites for name in site.activations], recipe.providers)
    smoothable = {site.activations[0] for site in sites if site.smoothable and recipe.smooth}
    maybe_masks = {name for site in sites if _may_read_a_mask(site) for name in site.activations}
    statistics = Statistics(probe.dtypes, smoothable, maybe_masks)
    sample = Sample()
    for source, feed in feeder.feeds(batches, "calibrate"):
        for batch in sample.add(source, feed):
            statistics.count(probe, *batch)
    judges = sample.batches[: max(1, sample.seen // _JUDGES_APART)]
    for batch in _shown(progress, "calibrating", sample.batches[len(judges) :]):
        statistics.count(probe, *batch)

    partial, judged_on, is_held_out = statistics, judges, True
    if sample.seen == 1:
        partial = dataclasses.replace(statistics)
        setting_ranges, judged_on = _divided(feeder, judges[0])
        partial.count(probe, *setting_ranges)
        is_held_out = setting_ranges is not judges[0]
    else:
        # The held-out batches are counted now, into a copy, so that a bad one is refused before the search.
        statistics = statistics.copy()
    for batch in _shown(progress, "calibrating", judges):
        statistics.count(probe, *batch)

    sites = _without_readers_of_masks(sites, statistics)
    if maybe_masks and feeder.padding.example:
        # Only padding shows what a mask holds, and the model will meet some in use.
        padded = dataclasses.replace(statistics)
        padded.count(probe, *feeder.padding.example)
        sites = _without_readers_of_masks(sites, padded)
    if not sites:
        raise ValueError(f"{model.name}: every chosen node reads an attention mask or sizes, which 8 bits cannot hold")
    with reading(model.name):
        sites, warnings = _with_a_range(sites, statistics)
    fit = {site.name for site in sites}
    planner = Planner(sites, partial, recipe.thresholds, recipe.symmetric)
    work = {site.name: _multiply_adds(site, statistics) / max(1, statistics.input_values) for site in sites}
    tried = [site for site in sites if not (site.follows or site.tied_to)]
    work_per_value = sum(work.values())
    most_values = work_per_trial(len(tried))[0] / work_per_value
    judged_on = [piece for batch in judged_on for piece in _cut(feeder, batch, most_values)]
    candidates = _candidates(planner, tried, probe, judged_on, recipe, progress)
    del probe
    with tqdm(total=most_trials(len(tried)), desc="searching", unit="trial", **_bar(progress)) as bar:
        reading_weights = _WORK_TO_READ_A_WEIGHT * sum(math.prod(site.weight.shape) for site in sites if site.weight)
        costed = [(batch, reading_weights + work_per_value * size_of(batch.feed)) for batch in judged_on]
        judge = Judge(TrialModel(model, planner), costed, logits, bar.update)
        plain = [Setting(method) for method in (CLIPPINGS[:2] if recipe.method == "auto" else [recipe.method])]
        outcome = Search(judge, sites, candidates, work).run(plain, recipe.target_db, recipe.max_float)
    return Calibration(
        Planner(sites, statistics, recipe.thresholds, recipe.symmetric),
        outcome._replace(left_in_float=[*(name for name in chosen if name not in fit), *outcome.left_in_float]),
        is_held_out,
        sample,
        work_per_value * statistics.input_values / sample.seen,
        warnings,
    )


def _bar(progress: bool) -> dict[str, bool | None]:
    """None leaves it to tqdm, which draws only on a terminal."""
    return {"disable": None if progress else True, "leave": False}


def _shown(progress: bool, stage: str, batches: Sequence[NamedFeed]) -> Sequence[NamedFeed]:
    return tqdm(batches, stage, unit="batch", **_bar(progress))


def _divided(feeder: Feeder, only: NamedFeed) -> tuple[NamedFeed, list[NamedFeed]]:
    """The rows of a lone batch that set the ranges, and those that judge. It does both if it cannot be cut."""
    cut = feeder.free_rows(only.feed) // _JUDGES_APART
    if not (cut and feeder.can_cut(only.feed)):
        return only, [only]
    judging, rest = (NamedFeed(only.source, rows_of(only.feed, rows)) for rows in (slice(cut), slice(cut, None)))
    return rest, [judging]


def _cut(feeder: Feeder, batch: NamedFeed, most_values: float) -> list[NamedFeed]:
    """A batch in pieces that one trial can afford."""
    rows = feeder.free_rows(batch.feed)
    step = max(1, int(min(rows, rows * most_values / max(1, size_of(batch.feed)))))
    if step == rows or not feeder.can_cut(batch.feed):
        return [batch]
    return [NamedFeed(batch.source, rows_of(batch.feed, slice(i, i + step))) for i in range(0, rows - step + 1, step)]


def _without_readers_of_masks(sites: Sequence[Site], statistics: Statistics) -> list[Site]:
    return [site for site in sites if not (_may_read_a_mask(site) and _unfit.reads_a_mask(site, statistics))]


def _with_a_range(sites: Sequence[Site], statistics: Statistics) -> tuple[list[Site], list[str]]:
    """The sites whose tensors all got a range from the data, and a warning that names the tensors that got none."""
    blank = _unfit.without_a_range(statistics)
    if not blank:
        return list(sites), []
    fit = [site for site in sites if set(blank).isdisjoint(site.activations)]
    names = ", ".join(map(repr, blank[:3])) + (f" and {len(blank) - 3} more" if len(blank) > 3 else "")
    fault = f"some tensors held only zeros ({names})"
    advice = "calibrate on inputs as they are in use"
    nothing_is_left = all(site.follows for site in fit)
    loses_a_required_site = any(site.required and site not in fit for site in sites)
    if nothing_is_left or loses_a_required_site:
        raise ValueError(f"{fault}, so any range for them would be a guess; {advice}")
    return fit, [f"{fault}, so their nodes stay in float; {advice}"]


def _may_read_a_mask(site: Site) -> bool:
    return site.node.op_type not in (*PRODUCTS, *CONVOLUTIONS)


def _multiply_adds(site: Site, statistics: Statistics) -> float:
    """Over all the data. A node with no weight counts one for each value."""
    sizes = [int(statistics.histograms[name].count) for name in site.activations]
    if not sizes or site.weight is None:
        return max(sizes, default=0) + 1
    shape, size = site.weight.shape, math.prod(site.weight.shape)
    if site.node.op_type in CONVOLUTIONS:
        return sizes[-1 if site.node.op_type == "Conv" else 0] * size / shape[0] + 1
    return sizes[0] * size / site.weight.terms + 1


def _candidates(
    planner: Planner, sites: Sequence[Site], probe: Probe, judges: Sequence[NamedFeed], recipe: Recipe, progress: bool
) -> dict[str, list[Setting]]:
    """Each site's settings, in the order in which to try them."""
    result = {site.name: settings_for(site, recipe.method, recipe.smooth, planner.statistics) for site in sites}
    estimates = {
        site.name: LocalErrors(planner, site, result[site.name]) for site in sites if len(result[site.name]) > 1
    }
    for source, feed in _shown(progress, "ranking settings", judges[:32] if estimates else []):
        with reading(source, keep_type=True):
            add_to_estimates(estimates.values(), probe.tensors(feed, probe.dtypes))
    for name, estimate in estimates.items():
        plainest = result[name][0]
        first, *others = sorted(estimate.errors, key=lambda s: estimate.errors[s] / preference(s))
        # The estimate knows nothing of the nodes that follow, so the plainest is always the next to be tried.
        result[name] = list(dict.fromkeys([first, plainest, *others]))
    return result
