"""Matmul, convolution and attention in a package, where no library of PyTorch's runs them."""

import pytest
import torch
import torch.nn.functional as F
from exporting import assert_matches, exported
from torch._subclasses import FakeTensorMode
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilefuse
from tilefuse import _core
from tilefuse._import import Importer
from tilefuse._package import export
from tilefuse._triton_compat import cubin


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def random(device, dtype, *shapes):
    return [torch.randn(shape, device=device).to(dtype) for shape in shapes]


def matmuls(a, b, bias, stack):
    return (
        a @ b,
        torch.addmm(bias, a, b, alpha=0.5, beta=-2),
        torch.addmm(a[:, :1], a, b),
        torch.addmm(bias, a * torch.nan, b, alpha=0).nan_to_num(0) * 0,
        torch.addmm(bias, a[:, :0], b[:0]),
        torch.addbmm(bias, stack, stack.mT[:, :, :5]),
        torch.mv(a, b[:, 0]),
        torch.dot(bias, bias),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_matmuls(path, device, dtype):
    args = random(device, dtype, (9, 24), (24, 5), (5,), (3, 7, 8))
    assert_matches(exported(path, matmuls, *args)(*args), matmuls, *args)


def test_integer_matmul(path):
    a, b = torch.randint(-(2**20), 2**20, (2, 6, 6))
    assert torch.equal(exported(path, lambda a, b: a @ b, a, b)(a, b), a @ b)


def convolutions(x, w, bias):
    return (
        F.conv2d(x, w, bias, padding=1),
        F.conv1d(x[:, :, 0], w[:, :, 0], stride=2, dilation=2),
        F.conv2d(x, w[:, :2], bias, stride=(2, 1), padding=(0, 2), groups=2),
        F.conv2d(x, w[:, :1], bias, padding=1, groups=4),
        F.conv3d(x[:, None], w[:3, None, :2], padding=(1, 0, 1)),
        F.conv_transpose2d(x, w[:4], bias, 2, (1, 0), output_padding=1, groups=2, dilation=(1, 2)),
        F.conv2d(x.contiguous(memory_format=torch.channels_last), w),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_convolutions(path, device, dtype):
    x, other, *rest = random(device, dtype, (2, 4, 7, 9), (3, 4, 10, 9), (8, 4, 3, 3), (8,))
    shapes = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC}, None, None
    package = exported(path, convolutions, x, *rest, dynamic_shapes=shapes)
    assert_matches(package(other, *rest), convolutions, other, *rest)


def attentions(q, k, v, mask):
    attend = F.scaled_dot_product_attention
    return (
        attend(q, k, v, enable_gqa=True),
        attend(q[:, :2], k, v, mask, scale=0.3),
        attend(k, k, v, is_causal=True),
    )


def attention_inputs(device, dtype, queries, keys, features):
    shapes = (2, 4, queries, features), (2, 2, keys, features), (2, 2, keys, features)
    mask = torch.rand(queries, keys, device=device) < 0.7
    mask[:, -1] = True
    mask[0, :-1] = False  # Whole blocks of keys are hidden before the first that is seen.
    return *random(device, dtype, *shapes), mask


def attention_shapes():
    queries, keys = Dim("queries", max=4096), Dim("keys", max=4096)
    return {2: queries}, {2: keys}, {2: keys}, {0: queries, 1: keys}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_attention(path, device, dtype):
    examples = attention_inputs(device, dtype, 16, 24, 40)
    shapes = [dict.fromkeys(axes, Dim.DYNAMIC) for axes in attention_shapes()]
    package = exported(path, attentions, *examples, dynamic_shapes=shapes)
    args = attention_inputs(device, dtype, 37, 136, 40)
    assert_matches(package(*args), attentions, *args)


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_each_attention_op_of_the_gpu(path, backend):
    def function(q, k, v):
        with sdpa_kernel([getattr(SDPBackend, backend), SDPBackend.MATH], set_priority=True):
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    args = random("cuda", torch.float16, *[(2, 4, 200, 64)] * 3)
    package = exported(path, function, *args)
    assert "1 steps" in str(package)
    assert_matches(package(*args), function, *args)


# The CPU runs the kernels that a GPU would be given, and their variants.
@pytest.mark.parametrize(
    ("dtype", "features"), [(torch.bfloat16, 40), (torch.float32, 136)], ids=str
)
def test_attention_as_on_a_gpu(path, dtype, features):
    settings = export.Settings(_core.best_instruction_set(), 0, 2, True, gpu_schedules=True)
    examples = attention_inputs("cpu", dtype, 16, 32, features)
    export.write(attentions, examples, {}, attention_shapes(), path, settings)
    package = tilefuse.load(path)
    for sizes in ((16, 32), (37, 135), (1, 1)):
        args = attention_inputs("cpu", dtype, *sizes, features)
        assert_matches(package(*args), attentions, *args)


@pytest.mark.parametrize("name", ["bert", "gpt2", "resnet"])
def test_models(path, device, name):
    transformers = pytest.importorskip("transformers")
    if name == "resnet":
        config = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic"
        )
        model = transformers.ResNetForImageClassification(config)
        example, *others = (torch.randn(n, 3, 32, 32, device=device) for n in (2, 1, 5))
        shapes = ({0: Dim("batch", max=64)},)
    else:
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.AutoConfig.for_model(name, **sizes, vocab_size=99, use_cache=False)
        kind = "AutoModelForMaskedLM" if name == "bert" else "AutoModelForCausalLM"
        model = getattr(transformers, kind).from_config(config)
        example, *others = (torch.randint(99, n, device=device) for n in ((2, 8), (1, 1), (3, 21)))
        shapes = ({0: Dim("batch", max=64), 1: Dim("tokens", max=256)},)
    model = model.to(device).eval()
    package = exported(path, model, example, dynamic_shapes=shapes)
    for x in others:
        assert type(package(x)) is type(model(x))
        assert_matches(package(x), model, x)


@pytest.mark.parametrize(("gpu", "dtype"), [(80, torch.float32), (90, torch.bfloat16)], ids=str)
def test_attention_compiles_for_a_gpu(gpu, dtype, monkeypatch):
    def function(q, k, bias):
        return torch.ops.aten._scaled_dot_product_efficient_attention(
            q, k, k, bias, False, 0, True
        )[:1]

    with FakeTensorMode():
        q, k = torch.empty(2, 2, 12, 128, 40, device="cuda", dtype=dtype)
        module = make_fx(function)(q, k, q.new_empty(2, 12, 128, 128))
    compiled, compile_all = [], cubin.compile_all
    monkeypatch.setattr(
        cubin, "compile_all", lambda jobs: compiled.extend(compile_all(jobs)) or compiled
    )
    settings = export.Settings("avx2", gpu, 1, True)
    _core.Draft(Importer(module).graph, [], **vars(settings), store=None)
    (kernel,) = compiled
    assert kernel.shared_bytes <= 48 << 10 and not kernel.refusal
