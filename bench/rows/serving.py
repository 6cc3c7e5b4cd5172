"""What a server does around a draw: penalties, log-probabilities and speculative decoding."""

from collections.abc import Iterator
from typing import Any

import torch

import gpukern as gk

from .. import peers
from ..machine import Cpu
from .row import KEY, Row

LENGTH, DRAFTS = 128_256, 4
PENALTIES = {"repetition_penalty": 1.2, "frequency_penalty": 0.3, "presence_penalty": 0.5}


def serving(machine: Cpu) -> Iterator[Row]:
    def logits(*shape: int) -> Any:
        return 3 * torch.randn(*shape, LENGTH, device=machine.device)

    def request(n: int) -> tuple[Any, ...]:
        bitmask = torch.randint(-(2**31), 2**31, (n, LENGTH // 32), dtype=torch.int32, device=machine.device)
        counts, prompt = (torch.rand(n, LENGTH, device=machine.device) < share for share in (0.004, 0.01))
        return logits(n), logits(1)[0] / 10, bitmask, counts.to(torch.int32), prompt

    def sample(_: int, check: bool, x: Any, *arrays: Any) -> Any:
        names = "bias", "bitmask", "output_counts", "prompt_mask"
        options: dict[str, Any] = dict(zip(names, arrays, strict=True)) | PENALTIES
        return gk.random.sample_with_log_probs(x, top_n=5, top_k=50, top_p=0.9, rng=KEY, check=check, **options)

    def drafted(n: int) -> tuple[Any, ...]:
        target = logits(n, DRAFTS + 1)
        draft = target[:, :-1] + logits(n, DRAFTS) / 6
        return target, draft, draft.argmax(2)

    for rows in (32, 256) if machine.name == "cuda" else (32,):
        yield Row(
            f"sample_with_log_probs, {rows} x {LENGTH:,}, every penalty and a bitmask",
            rows,
            request,
            sample,
            peers.served(50, 0.9, 5, PENALTIES),
            (4 + 4 + 1 + 1 / 8) * LENGTH,
            {"cuda": {"PyTorch compiled": 5}},
            itemwise=True,
        )
    yield Row(
        f"verify_draft, 8 requests x {DRAFTS} drafts x {LENGTH:,}",
        8,
        drafted,
        lambda _, check, *arrays: gk.random.verify_draft(*arrays, rng=KEY, check=check),
        peers.verify_draft(),
        4 * (2 * DRAFTS + 1) * LENGTH,
    )
