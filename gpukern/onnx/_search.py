"""Choosing each node's clipping and smoothing, and the nodes to leave in float, by the error of the model's output."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from .._core.files import reading
from ._nodes import Site
from ._plan import Setting
from ._sample import NamedFeed
from ._trials import RUINED, FloatOutput, TrialModel

# A setting displaces a plainer one only if it cuts the node's error by this factor, 1 dB.
_CLEARLY_LESS = 0.8
# Nodes are tried in float in groups that cause this share of the remaining error.
_WORTH_A_TRIAL = 0.08
# They stay in float only if that cuts the whole model's error by this factor, 0.2 dB.
_WORTH_FLOAT = 0.955
# A plain setting on all nodes is kept if it passes the target by this much.
_AMPLE_DB = 3
# The most trials of the whole model.
WHOLE_TRIALS = 16
# Small models get this many second tries, even if they have fewer nodes.
_LEAST_RETRIES = 32
# The multiply-adds that all trials of single nodes may take together, and those of the whole model.
_NODE_WORK, _WHOLE_WORK = 1.5e12, 0.5e12
# The float outputs that are held for comparing.
_MOST_FLOAT_OUTPUT_BYTES = 2**28


class Outcome(NamedTuple):
    settings: dict[str, Setting]
    # The relative squared error of the worst output, with only that node in int8.
    node_errors: dict[str, float]
    left_in_float: list[str]
    error: float


def decibels(error: float) -> float:
    return -10 * math.log10(error) if error else math.inf


def most_trials(nodes: int) -> int:
    return nodes + max(nodes, _LEAST_RETRIES) + WHOLE_TRIALS


def work_per_trial(nodes: int) -> tuple[float, float]:
    """The multiply-adds that a trial of one node may take, and a trial of the whole model."""
    return _NODE_WORK / (most_trials(nodes) - WHOLE_TRIALS), _WHOLE_WORK / WHOLE_TRIALS


class Judge:
    """Measures a choice of settings on batches that did not set the ranges. Each comes with its work."""

    def __init__(
        self,
        trial_model: TrialModel,
        batches: Sequence[tuple[NamedFeed, float]],
        logits: Mapping[str, bool],
        done: Callable[[], object],
    ) -> None:
        self._trial_model, self._done = trial_model, done
        self._batches: list[tuple[NamedFeed, float, list[FloatOutput]]] = []
        off, held = trial_model.switches({}), 0
        for batch, work in batches:
            with reading(batch.source, keep_type=True):
                exact = dict(zip(trial_model.outputs, trial_model.run(batch.feed, off), strict=False))
            # Integer outputs, such as labels, count only if the model has no float output.
            self._floats = [x.dtype.kind == "f" for x in exact.values()]
            self._batches.append(
                (batch, work, [FloatOutput(x, logits.get(name) is False) for name, x in exact.items()])
            )
            held += sum(x.nbytes for x in exact.values())
            if held > _MOST_FLOAT_OUTPUT_BYTES:
                break

    def error(self, settings: Mapping[str, Setting], most_work: float) -> float:
        """The worst output's noise over its signal, on the first batch and as many more as fit."""
        switches = self._trial_model.switches(settings)
        self._done()
        noises, signals = [0.0] * len(self._floats), [0.0] * len(self._floats)
        for number, (batch, work, float_outputs) in enumerate(self._batches):
            most_work -= work
            if most_work < 0 and number > 0:
                break
            try:
                outputs = self._trial_model.run(batch.feed, switches)
            except ValueError:
                # It ran in float, so a rounded value has become a wrong shape or index.
                return RUINED
            for index, exact in enumerate(float_outputs):
                noises[index] += exact.noise(outputs[index])
                signals[index] += exact.signal
        counted = (is_float or not any(self._floats) for is_float in self._floats)
        return max((n / s for n, s, counts in zip(noises, signals, counted, strict=True) if counts and s), default=0.0)


class Search:
    """`candidates` has each node's settings, the likeliest first, and `work` its multiply-adds for an input value."""

    def __init__(
        self,
        judge: Judge,
        sites: Sequence[Site],
        candidates: Mapping[str, Sequence[Setting]],
        work: Mapping[str, float],
    ) -> None:
        self._judge, self._candidates, self._work = judge, candidates, work
        self._sites = {site.name: site for site in sites}
        self._node_work, self._whole_work = work_per_trial(len(candidates))

    def run(self, plain: Sequence[Setting], target_db: float, max_float: float) -> Outcome:
        """`plain` has the settings to try on all nodes alike."""
        tried = self._for_each_node()
        settings = {name: min(errors, key=lambda s: errors[s] / preference(s)) for name, errors in tried.items()}
        least_errors = {name: tried[name][setting] for name, setting in settings.items()}

        def outcome(chosen: dict[str, Setting], error: float) -> Outcome:
            # A node that did too little harm to be tried with a plain setting keeps the error that it had.
            return Outcome(
                chosen, {name: tried[name].get(s, least_errors[name]) for name, s in chosen.items()}, [], error
            )

        error = self._judge.error(settings, self._whole_work)
        # Errors that are small one by one can add up, as clipping's do, which all shrink the signal.
        for setting in plain:
            alike = dict.fromkeys(settings, setting)
            other = error if alike == settings else self._judge.error(alike, self._whole_work)
            if decibels(other) >= target_db + _AMPLE_DB:
                return outcome(alike, other)
            if other < error:
                settings, error = alike, other

        return self._with_nodes_in_float(outcome(settings, error), 1 + len(plain), target_db, max_float)

    def _with_nodes_in_float(self, best: Outcome, trials_used: int, target_db: float, max_float: float) -> Outcome:
        queue = sorted(best.node_errors, key=best.node_errors.__getitem__, reverse=True)
        for _ in range(WHOLE_TRIALS - trials_used):
            if decibels(best.error) >= target_db or not (group := self._next_group(queue, best, max_float)):
                break
            rest = {name: setting for name, setting in best.settings.items() if name not in group}
            if (error := self._judge.error(rest, self._whole_work)) < _WORTH_FLOAT * best.error:
                best = Outcome(rest, best.node_errors, [*best.left_in_float, *group], error)
        return best

    def _next_group(self, queue: list[str], best: Outcome, max_float: float) -> list[str]:
        """Takes from `queue` the fewest nodes whose errors are together worth a trial."""
        group, errors = list[str](), best.node_errors
        spare_work = max_float * sum(self._work.values()) - sum(self._work[name] for name in best.left_in_float)
        wanted = _WORTH_A_TRIAL * sum(errors[name] for name in queue)
        # While one node's noise is as loud as the signal, removing another shows no gain.
        while queue and (sum(errors[name] for name in group) < wanted or errors[queue[0]] >= 1):
            name = queue.pop(0)
            fits = self._work[name] <= spare_work and not self._sites[name].required
            if fits and self._is_worth_writing(best.settings.keys() - {name, *group}):
                group.append(name)
                spare_work -= self._work[name]
        return group

    def _is_worth_writing(self, quantized: Collection[str]) -> bool:
        weighted = [name for name in self._candidates if self._sites[name].weight]
        return any(name in quantized for name in weighted or self._candidates)

    def _for_each_node(self) -> dict[str, dict[Setting, float]]:
        """Tries each node's likeliest setting, and then spends as many trials again on the nodes that do most harm."""
        tried: dict[str, dict[Setting, float]] = {name: {} for name in self._candidates}

        def try_next(name: str) -> None:
            setting = self._candidates[name][len(tried[name])]
            tried[name][setting] = self._judge.error({name: setting}, self._node_work)

        for name in tried:
            try_next(name)
        for _ in range(max(len(tried), _LEAST_RETRIES)):
            if untried := [name for name in tried if len(tried[name]) < len(self._candidates[name])]:
                try_next(max(untried, key=lambda name: min(tried[name].values()) / len(tried[name])))
        return tried


def preference(setting: Setting) -> float:
    """Smoothing costs a node at run time, and both it and clipping trust the data more."""
    return 1.0 if setting == Setting("max") else _CLEARLY_LESS
