"""The loop of examples/generate_text.py, on Markov chains and on tiny GPT-2s with random weights."""

from functools import partial

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
from scipy import special
from transformers import GPT2Config, GPT2LMHeadModel

from examples.generate_text import Request, generate, last_logits
from tests.support import assert_frequencies

pytestmark = pytest.mark.frameworks
REQUESTS = [
    Request([5, 6, 7], seed=1, temperature=0.8, top_k=30),
    Request([5, 6, 7], seed=2, temperature=0.8, top_k=30),
    Request([9], seed=2**64 - 1, top_p=0.5),
    Request([1, 2, 3, 4, 5], seed=4, min_p=0.1, presence_penalty=2.0),
    Request([8, 9], seed=5, temperature=0.0),
]


@pytest.fixture(scope="module")
def models():
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_positions": 32, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = GPT2Config(**sizes, initializer_range=0.2, bos_token_id=0, eos_token_id=0)
    return [partial(last_logits, GPT2LMHeadModel(config).eval()) for _ in range(2)]


@pytest.fixture(scope="module")
def batch(models):
    return generate(*models, REQUESTS, 12)


def test_a_request_draws_the_same_tokens_alone_and_in_a_batch(models, batch):
    assert [generate(*models, [request], 12)[0] for request in REQUESTS] == batch
    assert batch[0][0] != batch[1][0]
    assert min(rounds for _, rounds in batch) < max(rounds for _, rounds in batch)


def test_a_greedy_request_gets_the_targets_own_text(models, batch):
    text = list(REQUESTS[-1].prompt)
    for _ in range(12):
        text.append(int(models[0]([text], 1).argmax()))
    assert text[2:] == batch[-1][0]


def test_texts_have_the_targets_law():
    tables = np.random.default_rng(0).normal(0, 1, (2, 3, 3))
    target, draft = (lambda texts, places, t=table: t[[text[-places:] for text in texts]] for table in tables)
    drawn = generate(target, draft, [Request([0], seed, presence_penalty=1.0) for seed in range(4000)], 3)
    every = np.indices((3, 3, 3)).reshape(3, -1).T
    chosen = np.eye(3)[every]
    logits = tables[0][np.pad(every[:, :2], ((0, 0), (1, 0)))] - (chosen.cumsum(1) > chosen)
    law = (special.softmax(logits, -1) * chosen).sum(-1).prod(1)
    assert_frequencies(np.array([tokens for tokens, _ in drawn]) @ [9, 3, 1], law)
