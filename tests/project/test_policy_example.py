"""The loop of examples/policy_gradient.py, on a tiny GPT-2 with random weights."""

import pytest

pytest.importorskip("transformers")

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from examples.policy_gradient import train

pytestmark = pytest.mark.frameworks


def test_the_reward_rises_and_the_ratio_on_the_same_logits_is_exactly_1():
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.2, bos_token_id=0, eos_token_id=0)).eval()
    reports = list(train(model, [1, 2], lambda tokens: (tokens < 10).float().mean(1), 20, 0.02))
    assert {report.same_logits for report in reports} == {0}
    assert 0 < max(report.by_pytorch for report in reports) < 1e-4
    assert reports[0].reward < 0.3
    assert reports[-1].reward > 0.5
