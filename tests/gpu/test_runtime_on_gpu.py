"""The runtime's CUDA path: launches, cuBLASLt, library calls, streams and errors."""

import threading

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilefuse
from examples.vector_add import add


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def compiled(fn, **arguments):
    return torch.compile(fn, backend="tilefuse", options={"strict": True}, **arguments)


def random(*sizes, dtype=torch.float32):
    return torch.randn(sizes, device="cuda", dtype=dtype)


def error(actual, exact):
    assert actual.shape == exact.shape
    return ((actual.double() - exact).norm() / exact.norm().clamp(min=1e-30)).item()


def assert_as_close_as_eager(fn, *args):
    exact = fn(*(x.double() for x in args))
    for ours, eager, want in zip(compiled(fn)(*args), fn(*args), exact, strict=True):
        assert ours.dtype == eager.dtype
        assert error(ours, want) <= max(2 * error(eager, want), 4 * torch.finfo(ours.dtype).eps)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(64, 128, 96), (7, 13, 5), (1, 40, 24), (9, 1, 1), (3, 0, 8), (0, 4, 4)]
)
def test_matmul_in_every_layout(dtype, m, k, n):
    def products(a, a_t, b, b_t, wide, bias, column, full, batch, batch_t):
        return (
            a @ b,
            a_t.t() @ b,
            a @ b_t.t(),
            a_t.t() @ b_t.t(),
            wide[:, 1 : k + 1] @ b,
            torch.addmm(bias[:n], a, b_t.t()),
            torch.addmm(bias[1:], a, b),
            torch.addmm(bias[:n], a, b, alpha=0.5, beta=2),
            torch.addmm(column, a, b),
            torch.addmm(full, a, b, alpha=3, beta=-1),
            torch.addmm(full * torch.nan, a, b, beta=0),
            torch.bmm(batch, batch_t.mT),
            torch.bmm(batch, b.expand(3, k, n)),
            torch.baddbmm(full, batch, batch_t.mT),
        )

    shapes = [(m, k), (k, m), (k, n), (n, k), (m, k + 3), (n + 1,), (m, 1), (m, n)]
    shapes += [(3, m, k), (3, n, k)]
    assert_as_close_as_eager(products, *(random(*shape, dtype=dtype) for shape in shapes))


def test_the_tf32_setting_holds():
    a, b = random(256, 256), random(256, 256)
    fast, exact = compiled(lambda a, b: a @ b), a.double() @ b.double()
    assert error(fast(a, b), exact) < 1e-6
    torch.set_float32_matmul_precision("high")
    try:
        assert 1e-5 < error(fast(a, b), exact) < 1e-3
    finally:
        torch.set_float32_matmul_precision("highest")
    assert error(fast(a, b), exact) < 1e-6


def results_and_gradients(fn, args):
    out = fn(*args)
    return out, torch.autograd.grad(out, args, torch.ones_like(out).cumsum(-1).sin())


def test_convolution_and_its_backward():
    def convolve(x, weight, bias):
        return F.conv2d(x, weight, bias, padding=1).sin()

    args = [random(*shape).requires_grad_() for shape in [(2, 8, 12, 12), (16, 8, 3, 3), (16,)]]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.testing.assert_close(
            results_and_gradients(compiled(convolve), args),
            results_and_gradients(convolve, args),
            rtol=1e-4,
            atol=1e-4,
        )


@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize("name", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_attention_and_its_backward(name, dropout):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=dropout)

    args = [random(2, 4, 64, 64, dtype=torch.bfloat16).requires_grad_() for _ in range(3)]
    results = []
    with sdpa_kernel(getattr(SDPBackend, name)):
        for fn in (compiled(attend), attend):
            torch.manual_seed(1)
            results.append(results_and_gradients(fn, args))
    torch.testing.assert_close(*results)


def test_one_graph_of_an_autotuned_kernel_serves_every_length():
    fast = compiled(add, dynamic=True)
    fast(random(100), random(100))
    with torch.compiler.set_stance("fail_on_recompile"):
        for length in (16, 1000, 98_432, 4_000_001):
            x, y = random(length), random(length)
            assert torch.equal(fast(x, y), x + y)
    assert [step.kind for step in tilefuse.explain(add, x, y).steps] == ["user"]


def test_an_input_may_be_unaligned():
    fast, memory = compiled(lambda x: x * 2 + 1), random(4100)
    for start in (0, 1, 4):
        x = memory[start : start + 4096]
        assert torch.equal(fast(x), x * 2 + 1)


def test_runs_on_the_current_stream():
    fast, x = compiled(lambda x: (x + 1) @ x), torch.zeros(64, 64, device="cuda")
    fast(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # On any other stream, the call would overtake the fill.
        assert (fast(x.fill_(1)) == 128).all()


def test_runs_on_a_thread_that_has_not_used_the_gpu():
    fast, x = compiled(lambda x: x.neg_()), torch.ones(8, device="cuda")
    fast(x)
    thread = threading.Thread(target=fast, args=(x,))
    thread.start()
    thread.join()
    assert (x == 1).all()


def test_a_size_can_come_from_the_device():
    def filled(count):
        return torch.ones(count.sum().item(), device="cuda") * 2

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        fast = torch.compile(filled, backend="tilefuse", fullgraph=True)
        for count in (3, 50):
            assert fast(torch.tensor([count, 1], device="cuda")).tolist() == [2] * (count + 1)


def test_the_next_call_works_after_memory_ran_out():
    fast = compiled(lambda x: x[:, None] * x, dynamic=True)
    fast(random(8))
    with pytest.raises(torch.OutOfMemoryError):
        fast(random(1 << 20))
    x = random(5)
    assert torch.equal(fast(x), x[:, None] * x)
