"""CUDA graphs replace launches by default, and nothing that a caller can see changes."""

import gc
import threading

import pytest
import torch
import torch._functorch.config
import torch.nn.functional as F
from torch import nn

from tilefuse import _core

CALLS = 20


class Block(nn.Module):
    """Generated kernels, matmuls and a library call."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(64)
        self.qkv = nn.Linear(64, 192)
        self.up = nn.Linear(64, 128)
        self.down = nn.Linear(128, 64)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return x + self.down(F.gelu(self.up(x)))


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    gc.collect()
    with torch.no_grad():
        yield


@pytest.fixture
def model():
    return nn.Sequential(Block(), Block(), Block()).cuda()


@pytest.fixture
def replayed():
    """Gives how many steps have run in graphs since the test began."""

    def executables():
        return [item for item in gc.get_objects() if type(item) is _core.Executable]

    older = executables()
    return lambda: sum(item.replayed_steps for item in executables() if item not in older)


def compiled(fn, **arguments):
    return torch.compile(fn, backend="tilefuse", **arguments)


def sample(length=16):
    return torch.randn(2, length, 64, device="cuda")


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_outputs_belong_to_the_caller_while_inputs_move(model, replayed):
    fast = compiled(model)
    inputs = [sample() for _ in range(CALLS)]
    outputs = [fast(x) for x in inputs]
    assert replayed() > 0
    assert_close(outputs, [model(x) for x in inputs])


def test_an_output_that_moves_late_costs_one_calls_graphs(model, replayed):
    fast, x = compiled(model), sample()
    for _ in range(70):
        fast(x)
    kept = [fast(x) for _ in range(4)]
    before = replayed()
    kept.append(fast(x))
    assert replayed() > before
    assert_close(kept, [model(x)] * 5)


def test_changed_and_replaced_tensors_are_seen(model, replayed):
    fast, x = compiled(model), sample()
    for call in range(3 * CALLS):
        x.normal_()
        model[1].up.weight.mul_(1.01)
        if call == CALLS:
            assert replayed() > 0
            model[1].down.weight.data = torch.randn_like(model[1].down.weight) / 10
        assert_close(fast(x), model(x))


def test_a_mutated_input_is_mutated_once_a_call(model, replayed):
    def accumulate(total, x):
        total += model(x)

    fast, x, total = compiled(accumulate), sample(), torch.zeros(2, 16, 64, device="cuda")
    for _ in range(CALLS):
        fast(total, x)
    assert replayed() > 0
    assert_close(total / CALLS, model(x))


def test_the_option_turns_them_off(model, replayed):
    fast, x = compiled(model, options={"cuda_graphs": False}), sample()
    for _ in range(CALLS):
        assert_close(fast(x), model(x))
    assert replayed() == 0


def test_each_size_has_its_own_graphs(model, replayed):
    fast, inputs = compiled(model, dynamic=True), [sample(length) for length in (5, 16, 40)]
    for _ in range(CALLS):
        for x in inputs:
            assert_close(fast(x), model(x))
    assert replayed() > 0


def test_memory_stays_bounded_over_many_sizes(model):
    fast = compiled(model, dynamic=True)

    def sweep(lengths):
        for length in lengths:
            x = sample(length)
            for _ in range(6):
                fast(x)
        return torch.cuda.memory_reserved()

    first = sweep(range(200, 120, -1))
    assert sweep(range(120, 2, -1)) <= first + (8 << 20)


def test_random_numbers_advance_and_follow_the_seed(model, replayed):
    def noisy(x):
        heads = model(x).unsqueeze(1)
        heads = F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5)
        return model(F.dropout(heads[:, 0], 0.5))

    fast, x = compiled(noisy), sample()
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append([fast(x).square().sum().item() for _ in range(CALLS)])
    assert replayed() > 0
    assert len(set(runs[0])) == CALLS
    assert runs[0] == runs[1]


def test_a_fallback_splits_the_graph(model, replayed):
    def sorting(x):
        return model(model(x).sort(dim=1).values)

    fast, x = compiled(sorting), sample()
    for _ in range(CALLS):
        assert_close(fast(x.normal_()), sorting(x))
    assert replayed() > 0


def test_precision_settings_hold_after_recording(replayed):
    layers = nn.Sequential(
        *(nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.Tanh()) for _ in range(4))
    ).cuda()
    fast, x = compiled(layers), torch.randn(2, 64, 16, 16, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        for _ in range(CALLS):
            fast(x)
    assert replayed() > 0
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.testing.assert_close(fast(x), layers(x), rtol=1e-5, atol=1e-6)


@torch.enable_grad()
@torch._functorch.config.patch(donated_buffer=False)
def test_training_and_then_two_forwards_with_a_retained_graph(model, replayed):
    fast, parameters, x, y = compiled(model), list(model.parameters()), sample(), sample()

    def step(forward):
        return torch.autograd.grad(forward(x).square().mean(), parameters)

    def double_step(forward):
        loss = forward(x).square().mean() + forward(y).sin().mean()
        first = torch.autograd.grad(loss, parameters, retain_graph=True)
        return first, torch.autograd.grad(loss, parameters)

    for _ in range(CALLS):
        x.normal_()
        assert_close(step(fast), step(model))
    assert replayed() > 0
    for _ in range(CALLS):
        x.normal_()
        assert_close(double_step(fast), double_step(model))


@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_share_one_compiled_model(model, replayed, own_streams):
    fast = compiled(model)
    fast(sample())
    inputs = [sample() for _ in range(4)]
    expected = [model(x) for x in inputs]
    torch.cuda.synchronize()
    worst = {}

    @torch.no_grad()
    def work(index):
        with torch.cuda.stream(torch.cuda.Stream() if own_streams else None):
            errors = [
                (fast(inputs[index]) - expected[index]).abs().max() for _ in range(10 * CALLS)
            ]
            worst[index] = torch.stack(errors).max().item()

    threads = [threading.Thread(target=work, args=(index,)) for index in range(len(inputs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(worst) == len(inputs)
    assert all(error < 1e-4 for error in worst.values())
    assert replayed() > 0


def test_works_inside_a_callers_own_capture(model):
    fast, x = compiled(model), sample()
    for _ in range(CALLS):
        fast(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fast(x)
    for _ in range(3):
        x.normal_()
        graph.replay()
        fast(sample())
        assert_close(out, model(x))


def test_graphs_survive_an_emptied_cache(model, replayed):
    fast, x = compiled(model), sample()
    for _ in range(CALLS):
        torch.cuda.empty_cache()
        litter = torch.full((1 << 18,), torch.nan, device="cuda")
        assert_close(fast(x.normal_()), model(x))
        assert litter.isnan().all()
    assert replayed() > 0
