"""Whole architectures match eager at several lengths, from one dynamic graph with no fallback."""

import pytest
import torch
import transformers


def bert():
    return transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=3))


def gpt2():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=3, use_cache=False))


@pytest.mark.parametrize("make", [bert, gpt2])
@torch.no_grad()
def test_matches_eager(make):
    torch.compiler.reset()
    with torch.device("cuda"):
        model = make().eval()
    fast = torch.compile(model, backend="tilefuse", dynamic=True, options={"strict": True})
    for call, length in enumerate((17, 50, 128)):
        tokens = torch.randint(model.config.vocab_size, (1, length), device="cuda")
        expected = model(tokens).logits
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            for _ in range(6):
                assert (fast(tokens).logits - expected).norm() < 1e-4 * expected.norm()
