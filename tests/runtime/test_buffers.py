import mmap
import random

import numpy as np
import pytest

import mycena as ms
from mycena.runtime import buffers

BYTE = np.dtype(np.uint8)


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(buffers, "_pool", buffers._Pool())
    return buffers._pool


def allocate(size):
    return buffers.allocate((size,), BYTE)


def held(pool):
    """The bytes mapped, counted from the blocks and not from the pool's own totals."""
    idle = [block for blocks in pool.free.values() for block in blocks]
    return sum(map(len, idle)) + sum(len(block) for _, block in pool.leases.values())


@pytest.mark.parametrize("size", [256, 1000, 65535, 65536, 65537, 1_000_001])
def test_arrays_are_aligned_writable_and_whole_at_every_offset(pool, size):
    for _ in range(mmap.PAGESIZE // 64):
        array = allocate(size)
        array[[0, -1]] = 1
        assert (array.shape, array.ctypes.data % 64) == ((size,), 0)


def test_a_freed_block_is_reused_for_a_similar_size(pool):
    block = allocate(1_000_000).base
    assert isinstance(block, mmap.mmap)
    assert allocate(1_000_100).base is block
    assert allocate(2_000_000).base is not block


@pytest.mark.parametrize(
    "view",
    [lambda array: array[10:][::2], lambda array: array.view(np.int8).reshape(4, -1).T, memoryview],
    ids=["slice", "reshape", "memoryview"],
)
def test_a_view_keeps_its_block(pool, view):
    array = allocate(1 << 20)
    array.fill(7)
    block, kept = array.base, view(array)
    del array
    other = allocate(1 << 20)
    other.fill(9)
    assert np.all(np.asarray(kept) == 7)
    del kept
    assert allocate(1 << 20).base is block


def test_results_outlive_their_tensors_and_later_calls(mode):
    double = mode(lambda x: x * 2)
    rows = [double(ms.Tensor(np.full((300, 300), value, np.float32)))[5].asnumpy() for value in range(6)]
    assert [set(row.tolist()) for row in rows] == [{2 * value} for value in range(6)]


def test_live_arrays_never_share_memory(pool):
    draw, live = random.Random(0), []
    for _ in range(300):
        array = allocate(draw.randint(60_000, 90_000))
        assert not any(np.may_share_memory(array, other) for other in live)
        live = draw.sample([*live, array], min(len(live) + 1, draw.randint(4, 12)))
    del array, live
    assert pool.used == 0
    assert pool.idle == held(pool)


def test_ever_changing_sizes_do_not_grow_the_pool_without_bound(pool):
    draw, largest = random.Random(1), 48 << 20
    for _ in range(300):
        allocate(draw.randint(1 << 20, largest))  # The pages are never touched, and so cost nothing.
        assert held(pool) <= 1.2 * largest + buffers._SPARE_BYTES


def test_an_impossible_size_is_a_memory_error_and_harms_nothing(pool):
    for size in (1 << 60, 1 << 70):
        with pytest.raises(MemoryError, match="GiB"):
            allocate(size)
    test_ever_changing_sizes_do_not_grow_the_pool_without_bound(pool)
