"""CPU kernels prefetch the rows of a large table that they will look up later."""

import ctypes
import mmap
import random

import pytest
import torch
import torch.nn.functional as F
from dumped import compile_into, kernels_in, whole_numbers

ROWS = 40_000


def ending_at_a_guard_page(tensor):
    """A copy, after whose last byte any read kills the process."""
    size = -(-tensor.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, size + mmap.PAGESIZE)
    guard = ctypes.addressof(ctypes.c_char.from_buffer(memory, size))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0
    flat = torch.frombuffer(
        memory, dtype=tensor.dtype, count=tensor.numel(), offset=size - tensor.nbytes
    )
    return flat.view(tensor.shape).copy_(tensor)


def prefetches(folder):
    return "tf.prefetch" in kernels_in(folder)


def uneven_bags(table, ids):
    offsets = torch.arange(ids.shape[0]) ** 2 * ids.shape[1] // ids.shape[0]
    return F.embedding_bag(ids.flatten(), table, offsets, mode="sum")


def adds_to_rows(table, ids):
    ids = ids.flatten()
    return table.index_add(0, ids, table[:1].expand(len(ids), -1) + ids[:, None] % 3)


PROGRAMS = {
    "embedding": lambda table, ids: F.embedding(ids, table),
    "bags": lambda table, ids: F.embedding_bag(ids, table, mode="sum"),
    "uneven_bags": uneven_bags,
    "row_maxima": lambda table, ids: table[ids].amax(-1),
    "negative": lambda table, ids: table[ids - len(table)] * 2,
    "two_lookups": lambda table, ids: table[ids] - table[ids.flip(0)],
    "adds_to_rows": adds_to_rows,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_index_is_read_past_the_last(name, dynamic, tmp_path):
    draw = random.Random(name)
    fn = PROGRAMS[name]
    compiled = compile_into(tmp_path, fn, dynamic)
    for bags in (301, 2, 67):
        table = whole_numbers(ROWS, draw.choice([17, 64, 300]))
        ids = ending_at_a_guard_page(torch.randint(ROWS, (bags, draw.choice([3, 10, 41]))))
        assert torch.equal(compiled(table, ids), fn(table, ids))
    assert prefetches(tmp_path)


def test_bags_that_are_summed_in_a_loop(tmp_path):
    fn = PROGRAMS["bags"]
    table, ids = whole_numbers(ROWS, 128), ending_at_a_guard_page(torch.randint(ROWS, (1001, 37)))
    assert torch.equal(compile_into(tmp_path, fn)(table, ids), fn(table, ids))
    assert prefetches(tmp_path)


@pytest.mark.parametrize("place", [0, 150, 299])
@pytest.mark.parametrize("bad", [ROWS, -1, 2**62])
def test_a_bad_index_still_raises(place, bad, tmp_path):
    table, ids = whole_numbers(ROWS, 64), torch.randint(ROWS, (300,))
    ids[place] = bad
    with pytest.raises(IndexError, match="out of range"):
        compile_into(tmp_path, PROGRAMS["embedding"])(table, ids)
    assert prefetches(tmp_path)


@pytest.mark.parametrize(
    ("rows", "fn"),
    [(100, PROGRAMS["embedding"]), (ROWS, lambda table, ids: table[ids[ids % len(ids)]])],
    ids=["a table that the cache holds", "an index that is itself looked up"],
)
def test_nothing_is_prefetched_for(rows, fn, tmp_path):
    table, ids = whole_numbers(rows, 64), torch.randint(rows, (300,))
    assert torch.equal(compile_into(tmp_path, fn)(table, ids), fn(table, ids))
    assert not prefetches(tmp_path)
