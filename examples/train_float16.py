"""Fine-tunes distilgpt2 on Python's reference manual, with float32 weights and with float16 ones."""

import argparse
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import gpukern as gk

MODEL, RATE, CONTEXT, BATCH, HELD_OUT_WINDOWS = "distilbert/distilgpt2", 1e-4, 64, 2, 16
# The weights' dtype, and the optimizer. All its options but the rate are the defaults.
METHODS: dict[str, tuple[Any, Callable[..., Any]]] = {
    "float32": (torch.float32, torch.optim.AdamW),
    "gpukern": (torch.float16, gk.torch.AdamW),
    "pytorch": (torch.float16, torch.optim.AdamW),
}


def windows() -> tuple[Any, Any]:
    """Rows of tokens in a fixed random order: those for training, and those held out."""
    # Topics repeat one another, so each paragraph is taken once.
    text = "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"])
    rows = tokens[: len(tokens) // CONTEXT * CONTEXT].view(-1, CONTEXT)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    return rows[HELD_OUT_WINDOWS:], rows[:HELD_OUT_WINDOWS]


def loss_on(model: Any, tokens: Any) -> Any:
    """A CPU multiplies float16 slowly, so this computes with float32 copies. Gradients have the weights' dtype."""
    copies = {name: param.float() for name, param in model.named_parameters()}
    return torch.func.functional_call(model, copies, (tokens,), {"labels": tokens}).loss


def train(method: str, steps: int, training: Any, held_out: Any) -> list[float]:
    """The held-out loss at the start, halfway and at the end. Every method starts from the same weights."""
    dtype, optimizer_class = METHODS[method]
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).half().to(dtype).eval()
    optimizer, losses = optimizer_class(model.parameters(), lr=RATE), []
    for step in range(steps + 1):
        if step in (0, steps // 2, steps):
            with torch.no_grad():
                losses.append(loss_on(model, held_out).item())
        if step < steps:
            optimizer.zero_grad()
            loss_on(model, training[step * BATCH : (step + 1) * BATCH]).backward()
            optimizer.step()
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", action="append", choices=list(METHODS), help="default: all")
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()

    training, held_out = windows()
    print(f"{'':10}held-out loss at steps 0, {options.steps // 2} and {options.steps}")
    for method in options.method or METHODS:
        print(f"{method:10}", *(f"{loss:.3f}" for loss in train(method, options.steps, training, held_out)), flush=True)


if __name__ == "__main__":
    main()
