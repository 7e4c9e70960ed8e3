"""A Llama whose layers are Liger's kernels trains as it does in eager."""

import copy

import pytest
import torch
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.transformers import apply_liger_kernel_to_llama
from torch.testing import assert_close
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama

from tilefuse._report import recording


def train(model, run, batches):
    """The losses of two steps, each with its gradient accumulated over two batches."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    losses = []
    for step in (batches, batches):
        for tokens in step:
            loss = run(input_ids=tokens, labels=tokens).loss
            (loss / len(step)).backward()
            losses.append(loss.detach())
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(losses)


@pytest.fixture
def llamas(device, monkeypatch):
    """Two equal models, patched by Liger, with checkpointing."""
    # Liger patches the module and a class, and this has both put back afterwards.
    for name in ("apply_rotary_pos_emb", "LlamaRMSNorm", "LlamaMLP"):
        monkeypatch.setattr(modeling_llama, name, getattr(modeling_llama, name))
    kind = modeling_llama.LlamaForCausalLM
    monkeypatch.setattr(kind, "forward", kind.forward)
    apply_liger_kernel_to_llama(
        rope=True, rms_norm=True, swiglu=True, fused_linear_cross_entropy=True
    )
    config = LlamaConfig(
        vocab_size=128,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    model = kind(config).to(device, torch.bfloat16 if device == "cuda" else torch.float32).train()
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    return model, copy.deepcopy(model)


def assert_same_training(eager, model, run, device):
    batches = torch.randint(128, (2, 2, 16), device=device)
    expected, actual = train(eager, eager, batches), train(model, run, batches)
    assert expected[2] < expected[0] - 0.1
    assert_close(actual, expected, rtol=4e-3 if device == "cuda" else 1e-5, atol=0)


def test_the_model_as_liger_patches_it(llamas, device):
    eager, model = llamas
    assert_same_training(eager, model, torch.compile(model, backend="tilefuse"), device)


# Where the `kernels` package is installed, each attention layer sets a context variable.
@torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
def test_the_decoder_as_one_graph(llamas, device, monkeypatch):
    # Liger's own way to this function forbids compiling, which would break the graph.
    monkeypatch.setattr(
        modeling_llama, "apply_rotary_pos_emb", lambda *args: LigerRopeFunction.apply(*args)
    )
    eager, model = llamas
    model.model.compile(backend="tilefuse", fullgraph=True)
    # On the calling thread, the backward pass is recorded too.
    monkeypatch.setattr(recording, "steps", [])
    with torch.autograd.set_multithreading_enabled(False):
        assert_same_training(eager, model, model, device)

    kernels = " ".join(op for _, kind, ops, *_ in recording.steps if kind == "user" for op in ops)
    for part in ("rms_norm_forward", "rms_norm_backward", "swiglu_forward", "swiglu_backward"):
        assert part in kernels
    assert "rope" in kernels
    norms = [ops for name, _, ops, *_ in recording.steps if "rms_norm_forward" in name]
    assert any("aten.add.Tensor" in ops for ops in norms), norms
