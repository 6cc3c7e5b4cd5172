"""Two and three gloo ranks on loopback, against one process."""

import re

import numpy as np
import pytest

pytest.importorskip("torch")

import gpukern as gk
from tests.interop.frameworks import H, run_ranks
from tests.interop.ranks import GRADIENTS, train
from tests.support import assert_same_bits, reference

pytestmark = pytest.mark.frameworks
CUTS = {"two ranks": (0, 1003, H.size), "three, the first empty": (0, 0, 13, H.size)}
ERRORS = {
    "gradient": "ValueError: on rank 1: gradients must be finite, got nan at index 7",
    "tensor": "ValueError: on rank 1: gradients must be finite, got nan at index 7",
    "sparse": "TypeError: on rank 1: gradients must be a dense tensor",
    "meta": "TypeError: on rank 1: gradients is a meta tensor",
    "penalty": "ValueError: on rank 1: l2 must be finite and at least 0",
    "bin": r"ValueError: on rank 1: binned must be in \[0, 10\], got 11",
    "batch": "ValueError: on rank 1: x must be finite",
    "offset": "ValueError: on rank 1: with a group the offsets are worked out",
    "seed": "ValueError: on rank 1: rng must be in",
    "num_bins": "ValueError: every rank must have the same num_bins, got 4 on rank 0 and 5 on rank 1",
    "rng": "ValueError: every rank must have the same rng",
    "l2": "ValueError: every rank must have the same l1, l2 and max_delta_step",
    "num_leaves": "ValueError: every rank must have the same num_leaves",
    "scales": r"ValueError: every rank must have the same scales \(pass group to discretize_gradients\)",
    "channels": r"ValueError: every rank must have the same number of channels, got \[2, 3\]",
    "function": "ValueError: every rank must call the same function",
    "no values": "ValueError: there are no values to calibrate on",
}


@pytest.fixture(scope="module", params=CUTS.values(), ids=list(CUTS))
def run(request, tmp_path_factory):
    """The cuts between the ranks' rows, and each rank's report."""
    cuts, folder = request.param, tmp_path_factory.mktemp("ranks")
    return cuts, run_ranks("tests.interop.ranks", folder, len(cuts) - 1, *cuts)


def test_every_rank_gets_the_bits_of_one_process(run):
    cuts, reports = run
    sharded, shared, histogram = reference(train, np.array, slice(None), None)
    for rank, report in enumerate(reports):
        for own, common, merged in (report["numpy"], report["torch"]):
            assert_same_bits(own, [whole[cuts[rank] : cuts[rank + 1]] for whole in sharded])
            assert_same_bits(common, shared)
            assert merged == histogram
    whole = gk.boosting.discretize_gradients(GRADIENTS[cuts[-3] :], H[cuts[-3] :], rng=5)
    assert_same_bits(np.concatenate([report["last two"] for report in reports[-2:]]), whole.packed)


def test_a_mistake_on_one_rank_raises_on_all(run):
    for report in run[1]:
        assert report["errors"].keys() == ERRORS.keys()
        for name, message in ERRORS.items():
            assert re.match(message, report["errors"][name]), name


def test_a_group_must_be_one():
    with pytest.raises(TypeError, match=r"group must be a torch\.distributed process group.*got 'world'"):
        gk.boosting.discretize_gradients(H, H, group="world")
    with pytest.raises(RuntimeError, match=r"call torch\.distributed\.init_process_group first"):
        gk.calibration.Histogram().all_reduce()
