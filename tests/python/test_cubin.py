"""TTIR becomes a cubin with no GPU present."""

from dataclasses import replace

import pytest
import torch

from tilefuse import UnsupportedError
from tilefuse._triton_compat.cubin import Request, compile_all


def kernel(body, name="kernel"):
    """One program that loads %x, and stores the %y that `body` makes of it."""
    return f"""module {{
      tt.func public @{name}(%pointer: !tt.ptr<f32>) {{
        %x = tt.load %pointer : !tt.ptr<f32>
        {body}
        tt.store %pointer, %y : !tt.ptr<f32>
        tt.return
      }}
    }}"""


MULTIPLY_ADD = kernel("%square = arith.mulf %x, %x : f32\n%y = arith.addf %square, %x : f32")
FLOOR = kernel(
    '%y = tt.extern_elementwise %x {libname = "", libpath = "", pure = true, '
    'symbol = "__nv_floorf"} : (f32) -> f32'
)
ASSERTING = kernel("""%y = arith.addf %x, %x : f32
    %holds = arith.cmpf ogt, %y, %x : f32
    tt.assert %holds, "x must be positive" : i1""")


@pytest.fixture
def ptx_of(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TILEFUSE_CACHE_MB", "0")

    def compile_to_ptx(ttir, **options):
        before = set(tmp_path.glob("*/*.ptx"))
        compile_all([Request(ttir, architecture=90, **options)])
        (made,) = set(tmp_path.glob("*/*.ptx")) - before
        return made.read_text()

    return compile_to_ptx


def test_each_request_gets_its_own_result():
    first = Request(kernel("%y = arith.addf %x, %x : f32", "first"), architecture=80, num_warps=2)
    second = Request(MULTIPLY_ADD, architecture=90, num_warps=8)
    results = compile_all([first, second, first, replace(second, num_ctas=2)])
    assert [(code.entry, code.num_warps, code.num_ctas) for code in results] == [
        ("first", 2, 1),
        ("kernel", 8, 1),
        ("first", 2, 1),
        ("kernel", 8, 2),
    ]
    assert all(code.cubin.startswith(b"\x7fELF") for code in results)


def test_rounds_twice_unless_asked_to_contract(ptx_of):
    assert "fma." not in ptx_of(MULTIPLY_ADD)
    assert "fma." in ptx_of(MULTIPLY_ADD, contract=True)


def test_keeps_denormals_unless_asked_to_flush(ptx_of):
    assert ".ftz" not in ptx_of(FLOOR)
    assert ".ftz" in ptx_of(FLOOR, flush_denormals=True)


def test_on_hopper_a_kernel_starts_early_and_waits_before_it_touches_memory(ptx_of):
    ptx = ptx_of(MULTIPLY_ADD)
    assert ptx.index("griddepcontrol.wait") < ptx.index("ld.global")
    hopper = Request(MULTIPLY_ADD, architecture=90)
    requests = [hopper, replace(hopper, architecture=80), replace(hopper, cooperative=True)]
    assert [code.starts_early for code in compile_all(requests)] == [True, False, False]


def test_keeps_assertions(ptx_of):
    assert "__assertfail" in ptx_of(ASSERTING)


def test_the_same_text_hits_tritons_cache(ptx_of, tmp_path):
    ptx_of(MULTIPLY_ADD)
    compile_all([Request(MULTIPLY_ADD, architecture=90)])
    assert len(list(tmp_path.glob("*/*.ptx"))) == 1


def test_a_device_that_is_missing_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UnsupportedError, match="finds no GPU"):
        compile_all([Request(MULTIPLY_ADD)])
