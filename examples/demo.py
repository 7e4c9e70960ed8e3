"""Compiles a language model and a Triton kernel with Tilefuse, and checks both against eager."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import tilefuse
from examples.vector_add import add

MODEL = "distilbert/distilgpt2"
TOLERANCE = 1e-4

Inputs = tuple[torch.Tensor, ...]


def load_model() -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return transformers.GPT2LMHeadModel.from_pretrained(MODEL)
    except Exception as error:  # Each HTTP client that transformers has used raises its own types.
        print(f"{MODEL} could not be downloaded ({type(error).__name__}): using random weights.")
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))


def seconds(fn: Callable[..., torch.Tensor], inputs: Inputs) -> float:
    start = time.perf_counter()
    if fn(*inputs).is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start


def show(
    fn: Callable[..., torch.Tensor], cases: dict[int, Inputs], expected: Callable[..., torch.Tensor]
) -> bool:
    """Runs one dynamic graph on each case. Says whether all of them were right."""
    compiled = torch.compile(fn, backend="tilefuse", dynamic=True, options={"strict": True})
    first = next(iter(cases.values()))
    print(f"First call, with tracing and compiling: {seconds(compiled, first):.2f} s\n")

    print(f"{'length':>10}{'error':>10}{'eager':>12}{'Tilefuse':>12}{'speed-up':>10}")
    right = True
    for length, inputs in cases.items():
        want = expected(*inputs)
        with torch.compiler.set_stance("fail_on_recompile"):
            error = float((compiled(*inputs) - want).norm() / want.norm())
        right &= error < TOLERANCE
        fn(*inputs)  # Lets Triton tune outside the timing.
        rounds = [(seconds(fn, inputs), seconds(compiled, inputs)) for _ in range(9)]
        eager, ours = (statistics.median(column) * 1e3 for column in zip(*rounds, strict=True))
        print(f"{length:>10}{error:>10.1e}{eager:>9.3f} ms{ours:>9.3f} ms{eager / ours:>9.2f}x")

    print(f"\n{tilefuse.explain(fn, *first, dynamic=True)}")
    return right


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(parser.parse_args().device)
    torch.manual_seed(0)

    print(f"== {MODEL} on {device} ==")
    model = load_model().to(device).eval()

    def logits(tokens: torch.Tensor) -> Any:
        return model(tokens, use_cache=False).logits

    words = model.config.vocab_size
    texts: dict[int, Inputs] = {
        n: (torch.randint(words, (1, n), device=device),) for n in (17, 50, 128)
    }
    right = show(logits, texts, expected=logits)

    print(f"\n== An autotuned Triton kernel on {device} ==")
    vectors: dict[int, Inputs] = {
        n: (torch.randn(n, device=device), torch.randn(n, device=device))
        for n in (1000, 98_432, 4_000_001)
    }
    right &= show(add, vectors, expected=torch.add)

    if not right:
        sys.exit(f"\nA result differs from eager's by more than {TOLERANCE}.")
    print("\nEvery result matches eager.")


if __name__ == "__main__":
    main()
