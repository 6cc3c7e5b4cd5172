"""The recipes of docs/training.md run as they are written, and do what the page says."""

import copy
import re

import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from tests.support import ROOT

pytestmark = pytest.mark.frameworks


def after_recipe(heading, number=0, **names):
    section = (ROOT / "docs/training.md").read_text().split(f"\n## {heading}\n")[1]
    names |= {"gk": gk, "torch": torch}
    exec(re.findall(r"```python\n(.*?)```", section, re.DOTALL)[number], names)
    return names


def ones_with_gradients():
    model = torch.nn.Linear(128, 128, bias=False).bfloat16()
    torch.nn.init.ones_(model.weight)
    model.weight.grad = torch.ones_like(model.weight)
    return model


@pytest.mark.parametrize("heading", ["AdamW", "Any other optimizer", "Your own update"])
def test_a_step_too_small_for_nearest_rounding_moves_the_weights(heading):
    names = after_recipe(heading, model=ones_with_gradients(), step=0)
    if "optimizer" in names:
        names["optimizer"].step()
    assert 0.998 < names["model"].weight.double().mean() < 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("number", "moment", "dtype"), [(0, "exp_avg_codes", torch.uint8), (1, "exp_avg", torch.bfloat16)]
)
def test_the_trainer_follows_its_arguments_and_resumes_with_the_same_bits(tmp_path, number, moment, dtype):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=128, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
    )
    tokens = torch.randint(128, (8, 16), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": row, "labels": row} for row in tokens]
    options = {"learning_rate": 0.003, "adam_beta2": 0.95, "adam_epsilon": 1e-6, "weight_decay": 0.25}

    def train(checkpoint):
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(config).bfloat16()
        args = transformers.TrainingArguments(
            tmp_path, max_steps=4, save_steps=2, use_cpu=True, disable_tqdm=True, **options
        )
        names = {"transformers": transformers, "model": model, "args": args, "data": data}
        trainer, before = after_recipe("The transformers Trainer", number, **names)["trainer"], model.lm_head.weight + 0
        trainer.train(checkpoint)
        group = trainer.optimizer.param_groups[0]
        assert [group["initial_lr"], group["betas"][1], group["eps"], group["weight_decay"]] == [*options.values()]
        assert type(trainer.optimizer.optimizer).__module__ == "gpukern.torch"
        assert trainer.optimizer.state[model.lm_head.weight][moment].dtype == dtype
        assert not torch.equal(before, model.lm_head.weight)
        return model.state_dict()

    torch.testing.assert_close(train(None), train(str(tmp_path / "checkpoint-2")), rtol=0, atol=0)


def test_the_float32_average_follows_where_pytorchs_default_stands_still():
    from torch.optim import swa_utils

    model = ones_with_gradients()
    ours = after_recipe("An average of the weights", model=model)["averaged"]
    default = swa_utils.AveragedModel(copy.deepcopy(model), multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.999))
    for _ in range(101):
        ours.update_parameters(model)
        default.update_parameters(model)
        torch.nn.init.constant_(model.weight, 1.5)
    assert model.weight.dtype == torch.bfloat16
    assert ours.module.weight.max().item() == pytest.approx(1.5 - 0.5 * 0.999**100, rel=1e-5)
    assert (default.module.weight == 1).all()
