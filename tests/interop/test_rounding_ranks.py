"""`StochasticRounding` and `stochastic_add` on lists, under FSDP2 and DDP on two processes."""

import pytest

pytest.importorskip("torch")

from tests.interop.frameworks import run_ranks
from tests.interop.optimizer_ranks import load, new_model, take_steps
from tests.interop.rounding_ranks import OPTIMIZERS, SAVED_STEP, STEPS, whole_weights, wrapped
from tests.support import assert_same_bits

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pytest.importorskip("torchao")
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def reports(folder):
    return run_ranks("tests.interop.rounding_ranks", folder, 2)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_run_resumed_under_fsdp2_equals_the_unbroken_one(reports, name):
    unbroken, resumed = reports[0][name]
    assert (unbroken[0] != whole_weights(new_model())[0]).any()
    assert_same_bits(resumed, unbroken)


# Muon's products of sharded matrices are summed in another order.
@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "Muon"])
@pytest.mark.parametrize("first_step", [0, SAVED_STEP])
def test_one_process_has_the_bits_of_two(reports, folder, name, first_step):
    model = new_model()
    optimizer = wrapped(name, model)
    if first_step:
        load(model, optimizer, folder / name)
    take_steps(model, optimizer, range(first_step, STEPS))
    assert_same_bits(whole_weights(model), reports[0][name][0])


def test_ddps_replicas_stay_equal(reports):
    assert_same_bits(reports[0]["replica"], reports[1]["replica"])


def test_both_optimizers_step_torchaos_float8_weights_under_fsdp2(reports):
    for got, expected in reports[0]["float8"]:
        assert_same_bits(got, expected)


def test_lists_of_dtensors_have_the_bits_of_the_whole(reports):
    new, in_place, whole = reports[0]["lists"]
    assert_same_bits([new, in_place], [whole, whole])
