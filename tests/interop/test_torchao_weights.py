"""The weights of torchao's low-precision training are stepped as the tensors that they wrap."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("torchao")

import torch
from torchao.float8.float8_training_tensor import LinearMMConfig
from torchao.float8.fsdp_utils import WeightWithDynamicFloat8CastTensor
from torchao.prototype.moe_training.config import MXFP8TrainingOpConfig
from torchao.prototype.moe_training.tensor import MXFP8TrainingWeightWrapperTensor
from torchao.prototype.quantized_training import bitnet, int8, int8_mixed_precision

import gpukern as gk
from tests.stored import through_torch

pytestmark = pytest.mark.frameworks
WRAPPERS = {
    "float8": lambda own: WeightWithDynamicFloat8CastTensor(own, LinearMMConfig(), torch.float8_e4m3fn),
    "mxfp8": lambda own: MXFP8TrainingWeightWrapperTensor(own, MXFP8TrainingOpConfig()),
    "int8": lambda own: int8_mixed_precision.Int8MixedPrecisionTrainingLinearWeight(
        own, int8_mixed_precision.Int8MixedPrecisionTrainingConfig()
    ),
    "BitNet": bitnet.BitNetTrainingLinearWeight,
}
WEIGHTS, GRAD = torch.randn(2, 64, 64, generator=torch.Generator().manual_seed(0)).bfloat16()


def twice_with_a_load(optimizer):
    optimizer.step()
    optimizer.load_state_dict(through_torch(optimizer.state_dict()))
    optimizer.step()


def add_alone(param):
    assert gk.rounding.stochastic_add(param, param.grad, -0.01, rng=0, out=param) is param


STEPS = {
    "AdamW": lambda param: twice_with_a_load(gk.torch.AdamW([param])),
    "AdamW, mxfp8": lambda param: twice_with_a_load(gk.torch.AdamW([param], state_dtype="mxfp8")),
    "Muon": lambda param: twice_with_a_load(gk.torch.StochasticRounding(torch.optim.Muon([param]))),
    "not listed": lambda param: twice_with_a_load(gk.torch.StochasticRounding(torch.optim.ASGD([param]))),
    "stochastic_add": add_alone,
    "lists": lambda param: gk.rounding.stochastic_add([param], [param.grad], -0.01, rng=0, out=[param]),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_they_get_the_bits_of_plain_weights(wrapper, step):
    inside, plain = WEIGHTS.clone(), WEIGHTS.clone()
    for param in map(torch.nn.Parameter, (WRAPPERS[wrapper](inside), plain)):
        param.grad, version = GRAD, param._version
        with torch.no_grad():
            STEPS[step](param)
        assert param._version > version
    assert torch.equal(inside, plain)
    assert not torch.equal(inside, WEIGHTS)


@pytest.mark.parametrize("step", STEPS)
def test_weights_that_are_stored_as_codes_are_refused(step):
    param = torch.nn.Parameter(int8.Int8QuantizedTrainingLinearWeight.from_float(WEIGHTS))
    param.grad = GRAD
    with torch.no_grad(), pytest.raises(TypeError, match="must be a plain tensor"):
        STEPS[step](param)
