"""Policy gradient on distilgpt2, trained on the log-probabilities that it was sampled with."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import gpukern as gk

MODEL, PROMPT = "distilbert/distilgpt2", "The weather today is"
STEPS, COMPLETIONS, TOKENS = 12, 16, 8
# The sampler and the loss take the same options.
OPTIONS: dict[str, Any] = {"temperature": 0.9}
CLIP, ENTROPY_BONUS = 0.2, 0.01

# Takes tokens of shape (completions, places), and gives each completion's reward.
Reward = Callable[[torch.Tensor], torch.Tensor]


class Rollout(NamedTuple):
    """Each field starts with the axes (completions, places)."""

    tokens: torch.Tensor
    log_probs: torch.Tensor
    logits: torch.Tensor


class Report(NamedTuple):
    reward: float
    entropy: float
    # The greatest distance of a ratio of probabilities from 1: on the sampler's own logits by gpukern and by PyTorch,
    # and by gpukern on those of the training pass, in which the model's sums round differently.
    same_logits: float
    by_pytorch: float
    training_pass: float


def roll_out(model: Any, prompts: torch.Tensor, rng: gk.Generator) -> Rollout:
    """The texts are short, so each is read again for every token."""
    places, texts = [], prompts
    for _ in range(TOKENS):
        with torch.no_grad():
            logits = model(texts, logits_to_keep=1).logits
        sampled = gk.random.sample_with_log_probs(logits, rng=rng, **OPTIONS)
        places.append((sampled.tokens, sampled.kept, logits))
        texts = torch.cat([texts, sampled.tokens], 1)
    return Rollout(*(torch.cat(field, 1) for field in zip(*places, strict=True)))


def train(model: Any, prompt: list[int], reward: Reward, steps: int, learning_rate: float) -> Iterator[Report]:
    """PPO's clipped loss (Schulman et al., 2017), with the group's mean reward as the baseline (Shao et al., 2024)."""
    optimizer, rng = torch.optim.Adam(model.transformer.h.parameters(), learning_rate), gk.Generator(0)
    prompts = torch.tensor([prompt] * COMPLETIONS)
    for _ in range(steps):
        rollout = roll_out(model, prompts, rng)
        rewards = reward(rollout.tokens)
        advantages = ((rewards - rewards.mean()) / (rewards.std() + 1e-6))[:, None]

        logits = model(torch.cat([prompts, rollout.tokens[:, :-1]], 1), logits_to_keep=TOKENS).logits
        trained = gk.random.log_probs(logits, rollout.tokens, **OPTIONS)
        entropy = gk.random.entropy(logits, **OPTIONS).mean()
        ratio = (trained - rollout.log_probs).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
        model.zero_grad()
        (-gain - ENTROPY_BONUS * entropy).backward()
        optimizer.step()

        same_logits = gk.random.log_probs(rollout.logits.requires_grad_(), rollout.tokens, **OPTIONS)
        by_pytorch = (rollout.logits / OPTIONS["temperature"]).log_softmax(2).gather(2, rollout.tokens[..., None])
        ratios = [(logs - rollout.log_probs).exp() for logs in (same_logits, by_pytorch[..., 0], trained)]
        yield Report(rewards.mean().item(), entropy.item(), *((own - 1).abs().max().item() for own in ratios))


def main() -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)

    def words_with_an_s(tokens: torch.Tensor) -> torch.Tensor:
        """The number of words that start with s."""
        return torch.tensor([float(text.count(" s")) for text in tokenizer.batch_decode(tokens)])

    print("step  reward  entropy  |ratio - 1|: same logits  by PyTorch  training pass")
    for step, report in enumerate(train(model, tokenizer.encode(PROMPT), words_with_an_s, STEPS, 5e-5), 1):
        print("{:4}  {:6.2f}  {:7.2f}  {:24.1g}  {:10.1e}  {:13.1e}".format(step, *report))


if __name__ == "__main__":
    main()
