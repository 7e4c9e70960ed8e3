"""NVIDIA's math library, on CPU tensors."""

import inspect
import math
import re

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cuda.libdevice as cuda_libdevice
from torch import special
from torch.testing import assert_close
from triton.language.extra import libdevice
from triton.language.extra.cuda.libdevice import tanh as cuda_tanh
from triton.language.extra.libdevice import tanh

from tilefuse import _core


def test_however_it_is_imported():
    @triton.jit
    def kernel(x, out):
        a = tl.load(x)
        tl.store(out, libdevice.tanh(a))
        tl.store(out + 1, tanh(a))
        tl.store(out + 2, cuda_libdevice.tanh(a))
        tl.store(out + 3, cuda_tanh(a))
        tl.store(out + 4, tl.extra.libdevice.tanh(a))
        tl.store(out + 5, triton.language.extra.cuda.libdevice.tanh(a))
        tl.store(out + 6, tl.extra.hip.libdevice.tanh(a))

    out = torch.empty(7)
    kernel[(1,)](torch.tensor(0.5), out)
    assert_close(out, torch.full((7,), math.tanh(0.5)))


def test_every_symbol_that_triton_names_compiles():
    names = {"fp32": "f32", "fp64": "f64"} | {
        f"{u}int{n}": f"i{n}" for u in ("", "u") for n in (32, 64)
    }
    source = re.sub(r'\s|core\.dtype\("|"\)', "", inspect.getsource(cuda_libdevice))
    entries = re.findall(r'\(([a-z0-9,]+)\):\("(__nv_\w+)",(\w+)\)', source)
    assert len(entries) > 300
    ops = []
    for i, (operands, symbol, result) in enumerate(entries):
        types = [names[name] for name in operands.strip(",").split(",")]
        ops.append(
            f"%{i} = tt.extern_elementwise {', '.join('%' + name for name in types)} "
            f'{{pure = true, symbol = "{symbol}"}} : ({", ".join(types)}) -> {names[result]}\n'
            f"tt.store %to_{names[result]}, %{i} : !tt.ptr<{names[result]}>"
        )
    params = ", ".join(f"%{t}: {t}, %to_{t}: !tt.ptr<{t}>" for t in sorted(set(names.values())))
    ttir = "\n".join(["module {", f"tt.func public @k({params}) {{", *ops, "tt.return", "}}"])
    _, code, failures = _core.compile_triton_kernel(ttir, False)
    _core.TritonKernel(ttir, False, code, failures)  # Linking fails if a function is missing.


@triton.jit
def unary(x, out, NAME: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, getattr(libdevice, NAME)(tl.load(x + i)))


UNARY = {
    "erfinv": (torch.erfinv, -1, 1),
    "erfcinv": (lambda y: -special.ndtri(y / 2) / math.sqrt(2), 0, 2),
    "erfcx": (special.erfcx, -5, 60),
    "normcdf": (lambda x: special.log_ndtr(x).exp(), -12, 5),
    "normcdfinv": (special.ndtri, 0, 1e-20),
    "cyl_bessel_i0": (special.i0, -40, 40),
    "cyl_bessel_i1": (special.i1, -40, 40),
    "sinpi": (lambda x: torch.sin(x * math.pi), -0.9, 0.9),
    "cospi": (lambda x: torch.cos(x * math.pi), 2.6, 3.4),
    "lgamma": (torch.lgamma, 3, 50),
    "log1p": (torch.log1p, -1, 1e-3),
    "expm1": (torch.expm1, -1e-3, 1e-3),
    "rsqrt": (torch.rsqrt, 0, 100),
    "rint": (torch.round, -15.5, 15.5),
}


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-6), (torch.float64, 1e-12)])
@pytest.mark.parametrize("name", UNARY)
def test_against_pytorch(name, dtype, rtol):
    reference, low, high = UNARY[name]
    x = torch.cat([torch.linspace(low, high, 63, dtype=dtype), torch.tensor([torch.nan])])
    out = torch.empty_like(x)
    unary[(1,)](x, out, name, 64)
    assert_close(out, reference(x.double()).to(dtype), rtol=rtol, atol=0, equal_nan=True)


def test_rounding_modes_and_bit_functions():
    @triton.jit
    def kernel(reals, integers, one, tiny, word):
        tl.store(reals, libdevice.add_ru(one, tiny))
        tl.store(reals + 1, libdevice.sub_rz(one, tiny))
        tl.store(reals + 2, one + tiny)
        tl.store(reals + 3, libdevice.int2float_rd(word))
        tl.store(integers, libdevice.float2int_rd(-tiny))
        tl.store(integers + 1, libdevice.popc(word))
        tl.store(integers + 2, libdevice.clz(word))
        tl.store(integers + 3, libdevice.brev(word))
        tl.store(integers + 4, libdevice.byte_perm(word, 0x44, 0x4031))
        tl.store(integers + 5, libdevice.mul24(word, -2))

    reals, integers = torch.empty(4), torch.empty(6, dtype=torch.int32)
    kernel[(1,)](reals, integers, 1.0, 1e-20, 0x0100_0203)
    assert reals.tolist() == [1 + 2**-23, 1 - 2**-24, 1, 0x0100_0202]
    assert integers.tolist() == [-1, 4, 7, 0xC040_0080 - 2**32, 0x4403_0102, -0x406]
