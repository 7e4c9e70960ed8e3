"""A kernel that goes wrong says where, and the process lives on."""

import inspect
import re
import runpy

import pytest
import torch
import triton
import triton.language as tl

import tilefuse


def line_of(kernel, text):
    """A pattern for the place in this file where the kernel's source has `text`."""
    lines, first = inspect.getsourcelines(kernel.fn)
    number = first + next(i for i, line in enumerate(lines) if text in line)
    return re.escape(f"{__file__}:{number}") + r"\b"


def raises_with(kind, *patterns):
    return pytest.raises(kind, match="(?s)" + "".join(f"(?=.*{pattern})" for pattern in patterns))


def test_inline_ptx():
    @triton.jit
    def kernel(x):
        a = tl.load(x)
        tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [a], tl.int32, True, 1))

    with raises_with(
        tilefuse.UnsupportedError, "inline (PTX|assembly)", line_of(kernel, "inline_asm")
    ):
        kernel[(1,)](torch.zeros(1, dtype=torch.int32))


def test_ptx_inside_tritons_library_is_reported_at_the_users_line():
    @triton.jit
    def kernel(x):
        tl.store(x, tl.extra.cuda.smid())

    with raises_with(tilefuse.UnsupportedError, "inline (PTX|assembly)", line_of(kernel, "smid")):
        kernel[(1,)](torch.zeros(1, dtype=torch.int32))


@tl.core.extern
def mystery(x, _semantic=None):
    symbols = {(tl.float32,): ("mystery_f32", tl.float32)}
    return tl.core.extern_elementwise("", "", [x], symbols, is_pure=True, _semantic=_semantic)


def test_a_function_of_another_library():
    @triton.jit
    def kernel(x):
        tl.store(x, mystery(tl.load(x)))

    with raises_with(tilefuse.UnsupportedError, "mystery_f32", line_of(kernel, "mystery")):
        kernel[(1,)](torch.zeros(1))


def test_device_assert():
    @triton.jit(debug=True)
    def kernel(x, out):
        i = tl.arange(0, 4)
        tl.device_assert(tl.load(x + i) >= 0, "no {negative} %s")
        tl.store(out, 1)

    out = torch.zeros(1)
    with raises_with(RuntimeError, "no {negative} %s", line_of(kernel, "device_assert")):
        kernel[(1,)](torch.tensor([1, 2, -3, 4]), out)
    assert out == 0
    kernel[(1,)](torch.tensor([1, 2, 3, 4]), out)
    assert out == 1


def test_waiting_for_a_later_program_finishes_or_raises():
    @triton.jit
    def kernel(arrived, out):
        tl.atomic_add(arrived, 1)
        while tl.atomic_add(arrived, 0) < tl.num_programs(0):
            pass
        tl.store(out + tl.program_id(0), 1)

    out = torch.zeros(300)
    try:
        kernel[(300,)](torch.zeros(1, dtype=torch.int32), out)
    except RuntimeError as error:
        assert re.search(line_of(kernel, "while"), str(error))
    else:
        assert out.all()


@pytest.fixture
def checked(monkeypatch):
    monkeypatch.setenv("TILEFUSE_BOUNDS_CHECK", "1")


@triton.jit
def copy(source, target, n, shift):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    values = tl.load(source + i + shift, mask=i < n)
    tl.store(target + i, values, mask=i < n)


@pytest.mark.usefixtures("checked")
class TestBoundsCheck:
    def test_masked_lanes_and_the_rest_of_a_storage_are_fine(self):
        storage, out = torch.arange(40.0), torch.empty(35)
        copy[(3,)](storage[20:21], out, 35, -15)
        assert torch.equal(out, storage[5:])

    def test_a_load_past_the_end(self):
        where = line_of(copy, "tl.load")
        with raises_with(tilefuse.OutOfBoundsError, "copy", where, "source", r"\(2, 0, 0\)", "35"):
            copy[(3,)](torch.zeros(35), torch.empty(40), 36, 0)

    def test_a_load_before_the_start(self):
        with raises_with(tilefuse.OutOfBoundsError, "source", "-2"):
            copy[(1,)](torch.zeros(35), torch.empty(40), 16, -2)

    def test_a_store_is_stopped_before_it_touches_memory(self):
        memory = bytearray(4 * 16)
        target = torch.frombuffer(memory, dtype=torch.float32, count=10)
        with raises_with(tilefuse.OutOfBoundsError, "target", line_of(copy, "tl.store")):
            copy[(1,)](torch.ones(16), target, 16, 0)
        assert not any(memory[40:])

    def test_another_arguments_memory_is_out_of_bounds(self):
        memory = bytearray(4 * 32)
        first, second = (
            torch.frombuffer(memory, dtype=torch.int32, count=16, offset=o) for o in (0, 64)
        )
        with raises_with(tilefuse.OutOfBoundsError, "source"):
            copy[(1,)](first, second, 16, 16)

    def test_a_pointer_that_is_chosen_or_carried_by_a_loop(self):
        @triton.jit
        def kernel(a, b, steps):
            pointers = (a if tl.program_id(0) == 0 else b) + tl.arange(0, 4)
            for _ in range(steps):
                tl.atomic_add(pointers, 1)
                pointers += 4

        kernel[(2,)](torch.zeros(12), torch.zeros(8), 2)
        with raises_with(tilefuse.OutOfBoundsError, line_of(kernel, "atomic"), r"\(1, 0, 0\)"):
            kernel[(2,)](torch.zeros(12), torch.zeros(8), 3)

    def test_pointers_loaded_from_memory_are_reported(self):
        @triton.jit
        def kernel(table):
            tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 5)

        x = torch.zeros(1)
        with pytest.warns(RuntimeWarning, match="unchecked.*" + line_of(kernel, "tl.store")):
            kernel[(1,)](torch.tensor([x.data_ptr()]))
        assert x == 5

    def test_programs_run_in_a_shuffled_order(self):
        @triton.jit
        def kernel(order, counter):
            tl.store(order + tl.atomic_add(counter, 1), tl.program_id(0))

        order = torch.empty(64, dtype=torch.int32)
        kernel[(64,)](order, torch.tensor(0))
        assert sorted(order.tolist()) == list(range(64))
        assert (order.diff() == 1).sum() < 16


def test_the_bounds_setting_is_validated(monkeypatch):
    monkeypatch.setenv("TILEFUSE_BOUNDS_CHECK", "maybe")
    with pytest.raises(ValueError, match="TILEFUSE_BOUNDS_CHECK must be 0 or 1"):
        copy[(1,)](torch.zeros(16), torch.empty(16), 16, 0)


HELPER = """
import triton
import triton.language as tl

@triton.jit(debug=True)
def check(x):
    tl.device_assert(tl.load(x) > 0, "must be positive")
"""

KERNELS = """
import triton
import triton.language as tl

@triton.jit(debug=True)
def alone(x):
    tl.device_assert(tl.load(x) > 0, "must be positive")
    tl.store(x, 1)

@triton.jit(debug=True)
def calling(x):
    check(x)
    tl.store(x, 1)

@triton.jit(debug=True)
def given(x, CHECK: tl.constexpr):
    CHECK(x)
    tl.store(x, 1)
"""


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", ["alone", "calling", "given"])
def test_a_copy_of_a_cached_kernel_is_reported_in_its_own_file(name, compiled, tmp_path):
    def load(file, text, **names):
        (tmp_path / file).write_text(text)
        return runpy.run_path(str(tmp_path / file), names)

    def failure_in(file):
        check = load(file, HELPER)["check"]
        kernel = load(file if name == "alone" else "kernels.py", KERNELS, check=check)[name]
        extra = [check] if name == "given" else []

        def launch(x):
            kernel[(1,)](x, *extra)

        torch._dynamo.reset()
        with pytest.raises(RuntimeError, match="must be positive") as caught:
            (torch.compile(launch, backend="tilefuse") if compiled else launch)(torch.zeros(1))
        return str(caught.value)

    assert f"{tmp_path / 'original.py'}:7" in failure_in("original.py")
    assert f"{tmp_path / 'copy.py'}:7" in failure_in("copy.py")
