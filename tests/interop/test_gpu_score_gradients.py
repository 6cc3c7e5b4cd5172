"""Autograd through `log_probs` and `entropy` on CUDA tensors."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import gpukern as gk
from tests.interop.gpu import require_cuda_tensors
from tests.support import DATA

pytestmark = [pytest.mark.gpu, pytest.mark.frameworks]


@pytest.mark.parametrize("check", [True, False])
def test_cuda_tensors_get_the_references_bits(check):
    require_cuda_tensors()

    def results(device, backend):
        logits = torch.tensor(np.load(DATA / "distilgpt2_logits.npy")).bfloat16().to(device).requires_grad_()
        tokens, weights = torch.tensor([13, -100]).to(device), torch.tensor([1.5, -0.25]).to(device)
        with gk.use_backend(backend):
            scores = [
                gk.random.log_probs(logits, tokens, ignore_index=-100, check=check),
                gk.random.entropy(logits, check=check),
            ]
            gradients = [torch.autograd.grad(own, logits, weights)[0] for own in scores]
        return [own.detach().cpu() for own in scores + gradients]

    assert all(map(torch.equal, results("cuda", "cuda"), results("cpu", "numpy")))
