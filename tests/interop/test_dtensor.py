"""DTensors on two and on four processes, against one process."""

import pickle

import numpy as np
import pytest

pytest.importorskip("torch")

import gpukern as gk
from tests.interop.dtensor_ranks import initialized, transformer
from tests.interop.frameworks import X, expected, from_torch, run_ranks
from tests.support import assert_same_bits

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module", params=[2, 4], ids=["2 ranks", "2 x 2 ranks"])
def reports(request, tmp_path_factory):
    return run_ranks("tests.interop.dtensor_ranks", tmp_path_factory.mktemp("ranks"), request.param, request.param)


def test_every_example_has_the_bits_of_one_process(reports):
    faults = {}
    for report in reports:
        cases = {key: results for key, results in report.items() if isinstance(key, tuple)}
        assert cases
        for (layout, name), results in cases.items():
            try:
                assert not isinstance(results, str), results[-900:]
                assert_same_bits(results, expected(name))
            except AssertionError as error:
                faults[layout, name] = str(error)
    assert not faults


def test_a_transformer_from_the_meta_device_is_sharded_and_initialized_in_one_call(reports):
    alone = {name: from_torch(parameter) for name, parameter in initialized(transformer()).named_parameters()}
    for report in reports:
        assert report["transformer"].keys() == alone.keys()
        assert_same_bits(list(report["transformer"].values()), list(alone.values()))


def test_placements_partial_sums_compilation_and_empty_shards(reports):
    for own in (report["others"] for report in reports):
        assert own["placements"]
        assert_same_bits(own["gamma"], [gk.random.gamma(X, rng=1)] * 3)
        assert_same_bits(own["mixed"], gk.random.normal(X, X[0], rng=1))
        assert_same_bits(own["dirichlet"], gk.random.dirichlet(X, rng=1))
        assert_same_bits(own["one row"], gk.rounding.quantize_blocks(X[:1], "nvfp4").scales)
        assert_same_bits(own["one row's threshold"], gk.calibration.calibrate(X[:1], axis=1))


@pytest.mark.parametrize("name", ["fresh", "fresh weights"])
def test_replicas_agree_on_fresh_entropy(reports, name):
    assert len(np.unique([report["others"][name] for report in reports], axis=0)) == 1


def test_replicas_agree_in_every_random_call_that_was_not_seeded(reports):
    first, *others = (report["unseeded"] for report in reports)
    assert not [name for name in first for other in others if pickle.dumps(first[name]) != pickle.dumps(other[name])]


def test_bad_data_on_one_rank_raises_on_all_in_a_call_that_communicates(reports):
    for errors, threshold in (report["refusals"] for report in reports):
        for name, error in errors.items():
            assert error.startswith(f"ValueError: on rank {len(reports) - 1}: "), (name, error)
        assert_same_bits(threshold, gk.calibration.calibrate(X))
