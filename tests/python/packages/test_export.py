"""`tilefuse.export` and `tilefuse.load`."""

import collections
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from exporting import Tiny, add, add_kernel, assert_matches, exported
from torch.export import Dim
from torch.testing import assert_close

import tilefuse


def test_inputs_state_and_outputs(path, device):
    model = Tiny().to(device)
    model.export(path)
    assert model.calls == 0
    first, second = tilefuse.load(path), tilefuse.load(path)
    for rows in (5, 1, 16, 1000, 5, 5, 5, 5):
        ours, eager = Tiny.inputs(rows, device), Tiny.inputs(rows, device)
        assert_close(first(*ours), model(*eager))
        assert_close(ours, eager)
    assert second(*Tiny.inputs(2, device))["calls"] == 1


def test_a_built_in_function(path):
    x = torch.randn(3, 4)
    tilefuse.export(torch.nn.functional.gelu, (x,), path, kwargs={"approximate": "tanh"})
    expected = torch.nn.functional.gelu(x, approximate="tanh")
    assert_close(tilefuse.load(path)(x, approximate="tanh"), expected)


def test_inputs_with_any_strides_and_alignment(path, device):
    model = Tiny().to(device)
    package = tilefuse.load(model.export(path))
    x = torch.randn(6, 15, device=device).T[1::2]
    ids = torch.tensor(3, device=device).expand(7)
    for total in (torch.zeros(6, 2, device=device)[:, 1], torch.zeros(7, device=device)[1:]):
        expected = model(x, ids, total.clone())
        assert_close(package(torch._neg_view(-x), ids=ids, total=total), expected)
        assert_close(total, x.sum(0))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"x": torch.ones(5, 6).double()},
            ValueError,
            r"'x' has dtype float64.*float32\[rows, 6\]",
        ),
        ({"x": torch.ones(30)}, ValueError, r"'x' has sizes \[30\].*rank 2"),
        ({"x": torch.ones(5, 7)}, ValueError, r"'x' has sizes \[5, 7\].*\[rows, 6\]"),
        ({"x": torch.ones(4, 6)}, ValueError, r"'ids' has sizes \[5\].*rows is 4 in 'x'"),
        ({"x": torch.ones(1001, 6)}, ValueError, "rows must be at most 1000"),
        ({"x": torch.ones(0, 6)}, ValueError, "rows must be at least 1"),
        ({"x": torch.ones(5, 6, device="meta")}, ValueError, "'x' is not usable"),
        ({"x": torch.ones(5, 6).to_sparse()}, ValueError, "'x' is not usable"),
        ({"x": 1.5}, ValueError, "'x' must be a tensor"),
        ({"ids": torch.full((5,), 6)}, IndexError, "out of"),
        ({"total": torch.ones(1).expand(6)}, ValueError, "'total' is changed in place"),
        ({"mask": torch.ones(5)}, TypeError, "exported without 'mask'"),
    ],
)
def test_bad_inputs(tiny, change, error, message):
    inputs = dict(zip(("x", "ids", "total"), Tiny.inputs(5), strict=True))
    with pytest.raises(error, match=message):
        tilefuse.load(tiny)(**inputs | change)


def test_missing_and_overlapping_inputs(tiny):
    package, (x, ids, total) = tilefuse.load(tiny), Tiny.inputs(5)
    with pytest.raises(TypeError, match="needs 'total'"):
        package(x, ids)
    with pytest.raises(TypeError, match="two values for 'x'"):
        package(x, ids, total, x=x)
    with pytest.raises(ValueError, match=r"'total' is changed in place.*overlap 'x'"):
        package(x, ids, x[4])


def test_threads_take_turns_with_state(tiny):
    package = tilefuse.load(tiny)
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda n: int(package(*Tiny.inputs(n))["calls"]), range(1, 201))
    assert sorted(counts) == list(range(1, 201))


Pair = collections.namedtuple("Pair", ["first", "second"])


def test_nested_arguments_and_results(path):
    table = torch.randn(4)

    def function(pair, batch, mode, *rest, count, scale=2.0):
        total = pair[0] - pair[1] + batch["x"] * scale + rest[0] + table
        return Pair(total[:count], [pair[0], table, total.T, None, mode, count + 1])

    x = torch.randn(6, 4)
    shapes = (None, None), {"x": None}, None, (None,), Dim.DYNAMIC
    package = exported(
        path, function, (x, x), {"x": x}, "sum", x, kwargs={"count": 3}, dynamic_shapes=shapes
    )
    a, b, c, d = torch.randn(4, 6, 4)
    got = package((a, b), {"x": c}, "sum", d, count=4)
    expected = function((a, b), {"x": c}, "sum", d, count=4)
    assert type(got) is Pair and got.second[3:] == [None, "sum", 5]
    assert_close((got.first, got.second[:3]), (expected.first, expected.second[:3]))
    assert got.second[0].data_ptr() != a.data_ptr()
    got.second[1].zero_()
    assert_close(package((a, b), {"x": c}, "sum", d, count=4).second[1], table)
    with pytest.raises(ValueError, match="'mode' is 'max', but the package was exported for 'sum'"):
        package((a, b), {"x": c}, "max", d, count=4)


def test_derived_sizes(path):
    half = Dim("half", min=2, max=50)
    package = exported(
        path, lambda x: x[1:].view(-1, 2).sum(0), torch.ones(9), dynamic_shapes=({0: 2 * half + 1},)
    )
    assert package(torch.ones(21)).tolist() == [10, 10]
    with pytest.raises(ValueError, match=r"\[2\*half \+ 1\]: no whole half gives 8"):
        package(torch.ones(8))
    with pytest.raises(ValueError, match="half must be at least 2"):
        package(torch.ones(3))


def test_a_size_of_one_is_refused_where_the_graph_does_not_hold(path):
    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    package = exported(path, lambda x: x[1] * 2, torch.ones(4, 5), dynamic_shapes=shapes)
    assert package(torch.ones(2, 1)).tolist() == [2]
    with pytest.raises(ValueError, match=r"x.size\(0\) must be at least 2"):
        package(torch.ones(1, 5))


class Branches(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(3))

    def forward(self, x):
        self.seen.add_(x.sum(0))
        return x + self.seen if x.shape[0] % 4 == 0 else -x


@pytest.mark.parametrize("saved", [False, True])
def test_exported_program_keeps_its_guards_and_mutations(path, saved):
    x = torch.randn(3, 8).T
    program = torch.export.export(Branches(), (x,), dynamic_shapes=({0: Dim.DYNAMIC},))
    if saved:
        torch.export.save(program, file := io.BytesIO())
        program = torch.export.load(file)
    else:
        program = program.run_decompositions()
    package, model = exported(path, program, x), Branches()
    for x in torch.randn(2, 12, 3):
        assert_close(package(x), model(x))
    with pytest.raises(RuntimeError, match="exported for sizes where"):
        package(torch.randn(6, 3))


def test_autotuned_kernel_serves_every_size(path, device):
    def function(x, y):
        return add(x.sin(), y * 2).relu()

    n = Dim("n")
    package = exported(
        path, function, *torch.randn(2, 4096, device=device), dynamic_shapes=[{0: n}] * 2
    )
    (line,) = [line for line in str(package).splitlines() if line.startswith("kernel")]
    assert "add_kernel: BLOCK=" in line
    for n in (4096, 1, 17, 100_003):
        x, y = torch.randn(2, n, device=device)
        assert_close(package(x, y), (x.sin() + y * 2).relu())


@triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 32)], key=[])
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def follow_kernel(ids, table, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = tl.full([BLOCK], True, tl.int1) if EVEN else i < n
    tl.atomic_add(out + i, tl.load(table + tl.load(ids + i, mask=inside), mask=inside), mask=inside)


def test_tuning_leaves_no_trace_and_keeps_a_config_for_each_flag(path, device):
    def function(ids, table, out):
        n = ids.numel()
        follow_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](ids, table, out, n)

    def inputs(n):
        return (
            torch.arange(n, device=device) % 3,
            torch.arange(3.0, device=device),
            torch.ones(n, device=device),
        )

    n, examples = Dim("n"), inputs(64)
    package = exported(path, function, *examples, dynamic_shapes=({0: n}, None, {0: n}))
    assert_close(examples, inputs(64))
    for n in (64, 48, 7):
        ids, table, out = inputs(n)
        assert package(ids, table, out) is None
        assert_close(out, table[ids] + 1)


@triton.jit
def row_sum_kernel(x, out, width, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + i, mask=i < width, other=0)
    tl.store(out + tl.program_id(0), tl.sum(row))


def test_a_constexpr_that_follows_a_size_limits_it(path):
    def function(x):
        out, (rows, width) = x.new_empty(len(x)), x.shape
        row_sum_kernel[(rows,)](x, out, width, BLOCK=triton.next_power_of_2(width))
        return out

    package = exported(path, function, torch.ones(3, 20), dynamic_shapes=({1: Dim.DYNAMIC},))
    assert package(torch.ones(3, 31)).tolist() == [31] * 3
    with pytest.raises(RuntimeError, match="exported for sizes where"):
        package(torch.ones(3, 33))


@torch.library.triton_op("tilefuse_test::packaged_add", mutates_args=())
def add_op(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out, n = torch.empty_like(x), x.numel()
    torch.library.wrap_triton(add_kernel)[lambda m: (triton.cdiv(n, m["BLOCK"]),)](x, y, out, n)
    return out


class UsesOp(torch.nn.Module):
    def forward(self, x):
        return add_op(x, x.cos())


@pytest.mark.parametrize("from_program", [False, True])
def test_triton_op(path, device, from_program):
    x, shapes = torch.randn(40, device=device), ({0: Dim("n")},)
    if from_program:
        package = exported(path, torch.export.export(UsesOp(), (x,), dynamic_shapes=shapes), x)
    else:
        package = exported(path, UsesOp(), x, dynamic_shapes=shapes)
    assert "add_kernel" in str(package)
    x = torch.randn(333, device=device)
    assert_close(package(x), x + x.cos())


def test_launches_in_a_functional_program(path):
    class Launches(torch.nn.Module):
        def forward(self, x):
            out = torch.empty_like(x)
            torch.library.wrap_triton(add_kernel.fn)[(1,)](x, x, out, 40, BLOCK=64)
            return out

    x = torch.randn(40)
    program = torch.export.export(Launches(), (x,)).run_decompositions()
    assert_close(exported(path, program, x)(x), x + x)


def test_registered_replacements(path):
    x, y = torch.randn(2, 40)
    with tilefuse.register_replacement(lambda x, y: x + y, add, (x, y)):
        package = exported(path, lambda x, y: (x + y).sin(), x, y, options={"strict": True})
    assert "add_kernel" in str(package)
    assert_close(package(x, y), (x + y).sin())


@pytest.mark.parametrize("functional", [False, True])
def test_a_cache_and_buffers_that_trade_places(path, functional):
    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(1, 2, 8, 4))
            self.register_buffer("even", torch.zeros(4))
            self.register_buffer("odd", torch.ones(4))

        def forward(self, x, position):
            self.cache.index_copy_(2, position, x)
            even = self.even.clone()
            self.even.copy_(self.odd)
            self.odd.copy_(even)
            seen = torch.arange(8) <= position[:, None]
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(x, self.cache, self.cache, seen) + self.odd

    examples, model = (torch.ones(1, 2, 1, 4), torch.tensor([0])), Decoder()
    program = torch.export.export(model, examples)
    package = exported(path, program.run_decompositions() if functional else program, *examples)
    for position, x in enumerate(torch.randn(5, 1, 2, 1, 4)):
        assert_close(package(x, torch.tensor([position])), model(x, torch.tensor([position])))


def test_sizes_that_depend_on_data(path):
    def function(x, count):
        return x[x > 0] * 2, x.new_ones(count.item())

    package = exported(path, function, torch.randn(9), torch.tensor(3))
    args = torch.randn(9), torch.tensor(5)
    assert_close(package(*args), function(*args))


def test_under_inference_mode_and_autocast(path):
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        model, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
        package, expected = exported(path, model, x), model(x)
    assert_close(package(x), expected)


def test_random_ops(path, device):
    package = exported(path, lambda x: x + torch.rand_like(x), torch.zeros(4000, device=device))
    first, second = (package(torch.zeros(4000, device=device)) for _ in range(2))
    assert abs(first.mean() - 0.5) < 0.03 and not torch.equal(first, second)


def test_modules_with_fast_paths(path, device):
    class Layers(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
            self.memory = torch.nn.LSTM(16, 8, batch_first=True)

        def forward(self, x):
            return self.memory(self.encoder(x))[0]

    model, x = Layers().to(device).eval(), torch.randn(2, 3, 16, device=device)
    assert_matches(exported(path, model, x)(x), model, x)
    assert torch.backends.mha.get_fastpath_enabled()


def test_ops_that_need_pytorch_are_refused_by_name(path):
    path.write_text("the old one")
    with pytest.raises(tilefuse.UnsupportedError, match=r"(?s)aten\.linalg_qr.*aten\.sort"):
        exported(path, lambda x: torch.linalg.qr(x).Q.sort().values, torch.randn(4, 4))
    assert [each.read_text() for each in path.parent.iterdir()] == ["the old one"]


def test_ops_on_weights_alone_run_at_export(path):
    weight, x = torch.randn(2, 4, 4)

    def function(x):
        return x @ torch.linalg.qr(weight).Q

    assert_close(exported(path, function, x)(x), function(x))


def test_state_that_shares_memory_is_refused(path):
    model = Branches()
    model.register_buffer("alias", model.seen[1:])
    model.register_forward_hook(lambda module, _, output: output + module.alias.sum())
    with pytest.raises(
        tilefuse.UnsupportedError, match=r"'seen', which shares memory with 'alias'"
    ):
        exported(path, model, torch.ones(4, 3))


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"options": {"cpu": "z80"}}, ValueError, "one of sse2, avx2, avx512, neon"),
        ({"options": {"gpu": 90}}, ValueError, "such as 'sm_90'"),
        ({"options": {"threads": 0}}, ValueError, "'threads' must be from 1"),
        ({"options": {"speed": 1}}, ValueError, "no option 'speed'"),
        ({"args": torch.ones(2)}, TypeError, "args must be a tuple"),
        ({"args": (torch.ones(2, dtype=torch.cfloat),)}, tilefuse.UnsupportedError, "complex64"),
        ({"model": 3}, TypeError, "a module, a function or an ExportedProgram"),
        ({"path": "/no/such/folder/model.tfp"}, FileNotFoundError, "/no/such/folder"),
        ({"path": "."}, IsADirectoryError, "directory"),
    ],
)
def test_bad_arguments(path, settings, error, message):
    with pytest.raises(error, match=message):
        tilefuse.export(
            **{"model": lambda x: x + 1, "args": (torch.ones(2),), "path": path} | settings
        )
