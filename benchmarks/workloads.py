"""Whole models with random weights, for the suites that run or compile them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.harness import Settings


@dataclass(frozen=True)
class Workload:
    # What gets compiled.
    forward: Callable[..., Any]
    # Runs one step with `forward` or a compiled form of it, and gives the results to check.
    step: Callable[[Callable[..., Any]], object]
    # The same step in float32, if it runs in less.
    reference: Callable[[], object] | None = None
    # For inference, the module whose logits `forward` gives, and its argument.
    model: Any = None
    inputs: torch.Tensor | None = None


def bert(settings: Settings) -> Workload:
    """BERT base with its masked-word head, on 1x128 tokens."""
    from transformers import BertConfig, BertForMaskedLM

    return _language_model(settings, BertForMaskedLM, BertConfig(), tokens=128)


def llama_config(layers: int = 30) -> Any:
    """A Llama, of 135M parameters at 30 layers."""
    from transformers import LlamaConfig

    return LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        use_cache=False,
    )


def llama(settings: Settings, layers: int = 30) -> Workload:
    """That Llama on 1x64 tokens."""
    from transformers import LlamaForCausalLM

    return _language_model(settings, LlamaForCausalLM, llama_config(layers), tokens=64)


def distilgpt2(settings: Settings) -> Workload:
    """GPT-2 with 6 layers, on 1x128 tokens."""
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=6, use_cache=False)
    return _language_model(settings, GPT2LMHeadModel, config, tokens=128)


def resnet(settings: Settings) -> Workload:
    """ResNet-50 on one image, or on 32 on a GPU."""
    from transformers import ResNetConfig, ResNetForImageClassification

    with settings.device:
        images = torch.randn(32 if settings.device.type == "cuda" else 1, 3, 224, 224)
        model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    return _inference(settings, model, images)


def bert_train(settings: Settings) -> Workload:
    """BERT's forward and backward, on 2x64 tokens, or on 16x512 under bf16 autocast on a GPU.

    Dropout is off, because the gradients could not be checked otherwise.
    """
    from transformers import BertConfig, BertForMaskedLM

    on_gpu = settings.device.type == "cuda"
    config = BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    with settings.device:
        model = BertForMaskedLM(config)
        tokens = torch.randint(config.vocab_size, (16, 512) if on_gpu else (2, 64))
    return training(settings, model, tokens, tokens)


def training(
    settings: Settings, model: Any, inputs: torch.Tensor, labels: torch.Tensor
) -> Workload:
    """A model's forward and backward, under bf16 autocast on a GPU."""
    on_gpu = settings.device.type == "cuda"
    model.train()

    def forward(inputs: torch.Tensor) -> Any:
        return model(inputs, labels=labels).loss

    def step(fn: Callable[..., Any], autocast: bool = on_gpu) -> object:
        model.zero_grad()
        with torch.enable_grad():
            with torch.autocast(settings.device.type, torch.bfloat16, enabled=autocast):
                loss = fn(inputs)
            loss.backward()
        return [loss, *(parameter.grad for parameter in model.parameters())]

    return Workload(forward, step, (lambda: step(forward, autocast=False)) if on_gpu else None)


def _language_model(settings: Settings, kind: Any, config: Any, tokens: int) -> Workload:
    with settings.device:
        return _inference(settings, kind(config), torch.randint(config.vocab_size, (1, tokens)))


def _inference(settings: Settings, model: Any, inputs: torch.Tensor) -> Workload:
    model = model.eval().to(settings.dtype)
    if inputs.is_floating_point():
        inputs = inputs.to(settings.dtype)

    def forward(inputs: torch.Tensor) -> Any:
        return model(inputs).logits

    def reference() -> object:
        wide = inputs.float() if inputs.is_floating_point() else inputs
        return copy.deepcopy(model).float()(wide).logits

    narrow = settings.dtype != torch.float32
    return Workload(forward, lambda fn: fn(inputs), reference if narrow else None, model, inputs)


WORKLOADS = {make.__name__: make for make in (bert, llama, distilgpt2, resnet, bert_train)}
