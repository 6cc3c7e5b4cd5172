"""A reduced run of the float16 example, on a small model with random weights."""

import pytest

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


def test_float16_weights_follow_float32_ones(monkeypatch):
    torch, transformers = (pytest.importorskip(name) for name in ("torch", "transformers"))
    from examples import train_float16

    def small_model(_):
        torch.manual_seed(0)
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=32, n_layer=1, n_head=2))

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", small_model)
    tokens = torch.arange(16).repeat(40, 1)
    exact, narrow = (train_float16.train(method, 20, tokens, tokens[:1]) for method in ("float32", "gpukern"))
    assert exact[-1] < exact[0] - 0.1
    assert narrow == pytest.approx(exact, abs=0.005)
