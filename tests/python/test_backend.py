"""What `torch.compile(backend="tilefuse")` and `explain` promise, apart from each op's values."""

import math
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import tilefuse


def compiled(fn, **kwargs):
    return torch.compile(fn, backend="tilefuse", fullgraph=True, **kwargs)


def kinds(report):
    return [step.kind for step in report.steps]


def test_works_with_no_import_and_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    code = """if True:
        import torch
        print(torch.compile(lambda x: (x * 2).sum(), backend="tilefuse")(torch.ones(21)).item())"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout == "42.0\n"


def sorts(x):
    return (x * 2).sort(dim=-1).values + 1


def test_op_without_a_lowering_falls_back(device):
    x = torch.randn(5, 9, device=device)
    assert_close(compiled(sorts)(x), sorts(x))
    report = tilefuse.explain(sorts, x)
    assert kinds(report) == ["generated", "fallback", "generated"]
    assert report.steps[1].ops == ("aten.sort.default",)


def test_strict_names_the_op(device):
    with pytest.raises(RuntimeError, match=r"aten\.sort\.default would fall back.*strict"):
        compiled(sorts, options={"strict": True})(torch.randn(5, 9, device=device))


def test_strict_admits_library_ops(device):
    def fn(x, w):
        y = F.conv2d(x, w).relu()
        return F.scaled_dot_product_attention(y, y, y) @ y.mT

    x, w = torch.randn(2, 3, 10, 10, device=device), torch.randn(4, 3, 3, 3, device=device)
    assert "fallback" not in kinds(tilefuse.explain(fn, x, w, options={"strict": True}))
    assert_close(compiled(fn)(x, w), fn(x, w), rtol=1e-4, atol=1e-3)


def test_options_come_from_the_environment(monkeypatch):
    x = torch.randn(3)
    tilefuse.explain(sorts, x)
    monkeypatch.setenv("TILEFUSE_STRICT", "1")
    with pytest.raises(RuntimeError, match=r"aten\.sort"):
        tilefuse.explain(sorts, x)
    assert "fallback" in kinds(tilefuse.explain(sorts, x, options={"strict": False}))
    monkeypatch.setenv("TILEFUSE_STRICT", "perhaps")
    with pytest.raises(ValueError, match=r"TILEFUSE_STRICT must be .* not 'perhaps'"):
        tilefuse.explain(sorts, x)


def test_unknown_option_lists_the_known_ones():
    with pytest.raises(RuntimeError, match=r"unknown Tilefuse option 'stritc'.* strict, "):
        compiled(torch.sin, options={"stritc": True})(torch.ones(2))


@pytest.mark.parametrize("mode", ["default", *torch._inductor.list_mode_options()])
def test_inductors_modes_are_accepted(mode):
    torch._dynamo.reset()
    assert compiled(lambda x: x + 1, mode=mode)(torch.ones(1)).item() == 2


def test_unknown_mode_is_refused():
    with pytest.raises(RuntimeError, match=r"unknown mode 'fastest'.*reduce-overhead"):
        compiled(torch.cos, mode="fastest")(torch.ones(2))


def test_dump_holds_every_stage(tmp_path):
    compiled(lambda x: x.softmax(0), options={"dump": tmp_path})(torch.ones(4))
    stages = {path.stem.split("-", 1)[1]: path.read_text() for path in tmp_path.glob("*/*.txt")}
    assert "_softmax" in stages["aten"]
    assert "reduce max" in stages["lower"]
    assert "tt.reduce" in stages["kernel-softmax"]


def test_report_is_a_table_of_what_ran():
    def fn(x):
        y = x.sin() * 2 * 3
        torch._dynamo.graph_break()
        return y.sort().values, torch.zeros(3), x.clone()

    assert str(tilefuse.explain(fn, torch.randn(4))).splitlines() == [
        "#  kind       name     ops",
        "0  generated  sin_mul  sin, mul x2",
        "1  fallback   sort     sort",
        "2  generated  zeros    zeros",
        "3  generated  clone    clone",
        "4 in all: 3 generated, 0 user, 0 library, 1 fallback",
    ]


def test_explain_never_gives_up_compiling():
    def fn(x):
        return x + 1

    for length in range(1, torch._dynamo.config.recompile_limit + 3):
        assert len(tilefuse.explain(fn, torch.ones(length), dynamic=False).steps) == 1


def test_one_graph_serves_every_size(device):
    def fn(x, w):
        rows, width = x.shape
        scaled = F.layer_norm(x, (width,)) / math.sqrt(width) * w[:width]
        return scaled.softmax(-1).t().reshape(-1)[rows // 2 :], x.sum(0), x.mean(), rows * 2

    f, w = compiled(fn, dynamic=True, options={"strict": True}), torch.randn(9000, device=device)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in [(6, 10), (2, 3), (301, 64), (3, 8191)]:
            x = torch.randn(shape, device=device)
            assert_close(f(x, w), fn(x, w), rtol=1e-4, atol=1e-5)


def test_floats_that_change_between_calls(device):
    def fn(x, scale):
        return x * scale + scale / 2

    f, x = compiled(fn, dynamic=True), torch.randn(9, device=device)
    for scale in (0.5, -3.25, 1e10):
        assert_close(f(x, scale), fn(x, scale))


def test_sizes_that_depend_on_data(device):
    def fn(x):
        picked = x[x > 0]
        return picked * 2, picked.sum(), x + picked.shape[0], x * (x > 1).sum().item()

    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        f = compiled(fn)
        for x in (torch.randn(40), -torch.ones(40), torch.eye(40)[3]):
            assert_close(f(x.to(device)), fn(x.to(device)))


def test_truth_values_that_depend_on_data(device):
    def fn(x):
        found = (x > 0).any().item()
        return x.sin() * found, found, torch.sym_not(found)

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        f = compiled(fn)
        for values in ([1.0, 2.0], [-1.0, -2.0], [-1.0, 2.0]):
            x = torch.tensor(values, device=device, requires_grad=True)
            actual, expected = f(x), fn(x)
            assert_close(actual, expected)
            assert_close(*(torch.autograd.grad(y[0].sum(), x) for y in (actual, expected)))


@pytest.mark.parametrize(
    ("amount", "strict"),
    [(lambda n: abs(n - 9), True), (lambda n: int(math.tanh(n / 9) * 8), False)],
    ids=["translated", "computed by Python"],
)
def test_size_arithmetic_reaches_the_backward_pass(amount, strict, device):
    def fn(x):
        return F.pad(x.sin() * amount(len(x)), (0, amount(len(x)))).softmax(-1)

    f = compiled(fn, dynamic=True, options={"strict": strict})
    for shape in [(7, 5), (12, 3)]:
        x = torch.randn(shape, device=device, requires_grad=True)
        actual, expected = f(x), fn(x)
        assert_close(actual, expected)
        assert_close(*(torch.autograd.grad(y[:, 0].sum(), x) for y in (actual, expected)))


def test_failed_check_on_data_raises(device):
    def fn(x):
        n = x.sum().item()
        torch._check(n >= 2)
        return x.new_ones(n)

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        f = compiled(fn)
        assert f(torch.tensor([1, 2], device=device)).tolist() == [1, 1, 1]
        with pytest.raises(RuntimeError, match=">= 2"):
            f(torch.tensor([1, -2], device=device))


def test_check_that_fixes_a_value_is_still_made(device):
    def fn(x):
        n = x.sum().item()
        torch._check(n == 4)
        return x.new_ones(n)

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        f = compiled(fn)
        assert f(torch.tensor([1, 3], device=device)).tolist() == [1, 1, 1, 1]
        with pytest.raises(RuntimeError, match="4"):
            f(torch.tensor([1, 1], device=device))


def test_outputs_have_eagers_strides_and_aliases(device):
    def fn(x):
        y = x.t() * 2
        return y, y[1:].t(), y.t().view(torch.int32), y.clone(), x[1]

    x = torch.randn(4, 6, device=device)
    got, want = compiled(fn)(x), fn(x)
    assert_close(got, want, check_stride=True)
    storages = [tensor.untyped_storage().data_ptr() for tensor in (*got, x)]
    assert [storages.index(storage) for storage in storages] == [0, 0, 0, 3, 4, 4]


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_index_out_of_range_raises_and_leaves_the_function_usable(index):
    f, table = compiled(lambda table, i: table[i] + 1), torch.randn(5, 7)
    with pytest.raises(IndexError, match="out of bounds"):
        f(table, torch.tensor([0, index]))
    assert_close(f(table, torch.tensor([4, -5])), table[[4, 0]] + 1)


def test_values_that_only_pytorch_understands(device):
    def fn(x):
        z = torch.fft.rfft(x * 2).conj()
        return torch.view_as_real(z.resolve_conj()) + 1, z.imag * 3, z

    x = torch.randn(3, 8, device=device)
    assert_close(compiled(fn)(x), fn(x))


def test_higher_order_op(device):
    def fn(x):
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x * 2,)) + 1

    f = compiled(fn)
    for x in (torch.ones(3, device=device), -torch.ones(3, device=device)):
        assert_close(f(x), fn(x))


@torch.library.custom_op("tilefuse_test::accumulate", mutates_args={"total"})
def accumulate(total: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    total += x
    return total.t().contiguous().t()


@accumulate.register_fake
def _(total, x):
    return torch.empty_like(total)


def test_custom_op_that_mutates_and_gives_other_strides_than_it_said(device):
    def fn(total, x):
        before = total * 2
        return accumulate(total, x + 1) + before

    x = torch.randn(3, 4, device=device)
    total, expected_total = torch.ones_like(x), torch.ones_like(x)
    assert_close(compiled(fn)(total, x), fn(expected_total, x))
    assert_close(total, expected_total)


def test_gradients(device):
    model = torch.nn.Sequential(
        torch.nn.Linear(9, 17), torch.nn.LayerNorm(17), torch.nn.GELU(), torch.nn.Linear(17, 3)
    ).to(device)
    x = torch.randn(5, 9, device=device)
    got, want = (
        torch.autograd.grad(forward(x).square().sum(), list(model.parameters()))
        for forward in (compiled(model), model)
    )
    assert_close(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_of_nodes_that_the_partitioner_merged(dynamic, device):
    def fn(x):
        return x.sin().t().chunk(2)[1].unsqueeze(0).sum() * x.sin()[1:].sum()

    x = torch.randn(4, 6, device=device, requires_grad=True)
    f = compiled(fn, dynamic=dynamic, options={"strict": True})
    assert_close(torch.autograd.grad(f(x), x), torch.autograd.grad(fn(x), x))


def test_threads_share_one_compiled_function(device):
    def fn(x):
        return (x.exp() @ x.t()).softmax(-1) @ x

    f = compiled(fn)
    inputs = [torch.randn(40, 30, device=device) for _ in range(4)]
    expected = [f(x) for x in inputs]
    results = {}

    def work(k):
        results[k] = all(torch.equal(f(inputs[k]), expected[k]) for _ in range(50))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == dict.fromkeys(range(4), True)
