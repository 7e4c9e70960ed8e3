"""One more token from a Llama that keeps its keys and values in a `StaticCache`."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.harness import Contest, Settings, timed, variants
from benchmarks.workloads import llama_config

PROMPT, ROOM = 64, 256


def next_logits(model: Any, token: torch.Tensor, cache: Any) -> Any:
    logits = model(token, past_key_values=cache, use_cache=True).logits
    # Back to the end of the prompt, so that every call has the same answer.
    for layer in cache.layers:
        layer.cumulative_length.sub_(1)
    return logits


def contest(settings: Settings) -> Contest:
    from transformers import LlamaForCausalLM, StaticCache

    with settings.device:
        llama = LlamaForCausalLM(llama_config()).eval().to(settings.dtype)
        tokens = torch.randint(llama.config.vocab_size, (1, PROMPT + 1))

    def decoder(model: Any, form: Callable[..., Any]) -> Callable[[], object]:
        cache = StaticCache(config=model.config, max_cache_len=ROOM)
        model(tokens[:, :-1], past_key_values=cache, use_cache=True)
        last = tokens[:, -1:].clone()
        return lambda: form(model, last, cache)

    calls = {name: decoder(llama, form) for name, form in variants(next_logits, settings).items()}
    return Contest(calls, decoder(copy.deepcopy(llama).float(), next_logits))


BENCHMARKS = [timed("llama_token", contest, ("cuda",))]
