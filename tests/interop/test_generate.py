"""The recipe of docs/sampling.md for transformers' `generate`."""

import re

import pytest

pytest.importorskip("transformers")

import torch
import transformers

import gpukern as gk
from tests.support import ROOT

pytestmark = pytest.mark.frameworks
RECIPE = re.search(
    r"### With transformers\n.*?```python\n(.*?)```", (ROOT / "docs/sampling.md").read_text(), re.DOTALL
)[1]


@pytest.fixture(scope="module")
def model():
    sizes = {"vocab_size": 90, "n_positions": 64, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, initializer_range=0.3, bos_token_id=None, eos_token_id=None)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = transformers.GPT2LMHeadModel(config).double().eval()
    # As a published model may have them. They must not filter the logits first.
    model.generation_config.update(do_sample=True, top_k=2, temperature=0.1, pad_token_id=0)
    return model


@torch.no_grad()
def test_each_request_gets_the_tokens_of_a_plain_loop(model):
    prompts = [[5, 6, 7], [8]]
    inputs = {"input_ids": torch.tensor([[5, 6, 7], [0, 0, 8]]), "attention_mask": torch.tensor([[1, 1, 1], [0, 0, 1]])}
    with gk.use_backend("numpy"):
        exec(RECIPE, names := {"torch": torch, "gk": gk, "model": model, "inputs": inputs})
        for prompt, seed, generated in zip(prompts, [7, 8], names["output"][:, 3:].tolist(), strict=True):
            tokens = []
            for step in range(20):
                logits = model(torch.tensor([prompt + tokens])).logits[0, -1].float()
                tokens.append(int(gk.random.sample_logits(logits, temperature=0.8, top_p=0.9, rng=gk.Key(seed, step))))
            assert generated == tokens
            assert len(set(tokens)) > 10
