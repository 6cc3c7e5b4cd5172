"""Generates text with distilgpt2. Given the same logits, a request draws the same tokens alone and in a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import gpukern as gk

MODEL = "distilbert/distilgpt2"
STEPS = 20


class Request(NamedTuple):
    prompt: list[int]
    seed: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


def draw(logits: np.ndarray, requests: Sequence[Request], step: int) -> np.ndarray:
    """One token for each request. `step` counts the tokens drawn so far."""
    return gk.random.sample_logits(
        logits,
        temperature=[request.temperature for request in requests],
        top_k=[request.top_k for request in requests],
        top_p=[request.top_p for request in requests],
        min_p=[request.min_p for request in requests],
        row_seeds=[request.seed for request in requests],
        row_steps=step,
    )


def next_logits(model: Any, texts: list[list[int]]) -> np.ndarray:
    # A causal model never looks ahead, so padding on the right needs no mask.
    padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(text) for text in texts], batch_first=True)
    with torch.inference_mode():
        return model(padded).logits[range(len(texts)), [len(text) - 1 for text in texts]].numpy()


def generate(model: Any, requests: Sequence[Request], steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The tokens, of shape (requests, steps), and the logits that each was drawn from."""
    tokens, logits = np.empty((len(requests), steps), np.int64), []
    for step in range(steps):
        texts = [request.prompt + drawn[:step].tolist() for request, drawn in zip(requests, tokens, strict=True)]
        logits.append(next_logits(model, texts))
        tokens[:, step] = draw(logits[-1], requests, step)
    return tokens, np.stack(logits, axis=1)


def redraw_alone(request: Request, logits: np.ndarray) -> np.ndarray:
    """The tokens that `request` draws in a batch of one, from its logits of each step."""
    return np.concatenate([draw(row[None], [request], step) for step, row in enumerate(logits)])


def main() -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
    requests = [
        Request(tokenizer.encode("The old lighthouse keeper"), seed=1, temperature=0.8, top_k=40),
        Request(tokenizer.encode("The old lighthouse keeper"), seed=2, temperature=0.8, top_k=40),
        Request(tokenizer.encode("To bake good bread, you need"), seed=3, top_p=0.9),
        Request(tokenizer.encode("The telescope"), seed=4, min_p=0.05),
    ]
    for request, tokens, logits in zip(requests, *generate(model, requests, STEPS), strict=True):
        print(f"seed {request.seed}: {tokenizer.decode(request.prompt + tokens.tolist())!r}")
        print(f"  alone, same logits: {np.sum(redraw_alone(request, logits) == tokens)} of {STEPS} tokens equal")
        (own_tokens,), (own_logits,) = generate(model, [request], STEPS)
        equal, gap = np.sum(own_tokens == tokens), np.abs(own_logits[0] - logits[0]).max()
        print(f"  alone, model rerun: {equal} of {STEPS} tokens equal; first logits differ by up to {gap:.1e}")


if __name__ == "__main__":
    main()
