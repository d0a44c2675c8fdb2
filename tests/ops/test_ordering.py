"""Sorting, scans and distinct values on seeded random shapes, under vmap, and with extents left open."""

import numpy as np
import pytest
from ops.harness import generator, integers, normal, tensor
from ops.records.ordering import kthvalue, topk

import mycena as ms
from mycena import ops
from mycena.ops import searching, sorting


def assert_same(results, wanted):
    for result, expected in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(result.asnumpy(), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint32, np.int64, np.uint64, np.int8, bool])
def test_selection_is_stable_over_each_dtypes_whole_range(dtype):
    random = generator("selection", np.dtype(dtype).name)
    pool = random.integers(0, 2 if dtype is bool else 256, 40 * 8, np.uint8).view(dtype)[:40]
    for extent, k in (300, 4), (290, 4), (70, 70):
        x = random.choice(pool, (2, extent))
        assert_same(ops.topk(tensor(x), k), topk(x, k))
    assert_same(sorting.kthvalue(tensor(x), 31), kthvalue(x, 31))


def test_wide_numbers_that_differ_only_in_their_lowest_bits():
    x = integers(-2, 2, 2, 50, dtype=np.int64) * 2**62 + integers(0, 4, 2, 50)
    assert_same([ops.argsort(tensor(x))], [np.argsort(x, stable=True)])


def test_scans_along_each_axis_of_a_view():
    x = integers(-9, 9, 5, 37, 18)
    for axis in range(3):
        result = ops.cumsum(tensor(x).transpose(2, 0, 1)[::-1], axis)
        assert_same([result], [x.transpose(2, 0, 1)[::-1].cumsum(axis)])


def test_a_scan_that_is_fused_keeps_its_order():
    x = integers(-9, 9, 64, 6, 50)

    @ms.jit(fullgraph=True)
    def fused(x):
        merged = x.transpose(0, 2, 1).reshape(64, 300)
        return ops.cumsum(merged * 2, 1, reverse=True) - merged.sum(1, keepdims=True), ops.cumsum(merged, 0)

    merged = x.transpose(0, 2, 1).reshape(64, 300)
    wanted = (merged * 2)[:, ::-1].cumsum(1)[:, ::-1] - merged.sum(1, keepdims=True), merged.cumsum(0)
    assert_same(fused(tensor(x)), wanted)


def test_a_long_running_sum_stays_accurate():
    sums = ops.cumsum(ops.full((1 << 22,), 0.1), 0)
    assert sums[-1].item() == pytest.approx(0.1 * 2**22, rel=2e-7)


def test_a_count_may_depend_on_an_open_extent():
    @ms.jit(fullgraph=True)
    @ms.enable_dynamic(x=ms.Tensor(shape=[None], dtype=ms.float32))
    def halves(x):
        return ops.cumsum(ops.topk(x, x.shape[0] // 2)[0], 0)

    for extent in 20, 27, 33:
        x = normal(extent).astype(np.float32)
        np.testing.assert_allclose(halves(tensor(x)), np.sort(x)[::-1][: extent // 2].cumsum(), 1e-5)


def test_vmap():
    x = integers(-9, 9, 4, 11)
    values, sums = ms.vmap(lambda row: (ops.topk(row, 3)[0], ops.cumsum(row, 0)), in_axes=1)(tensor(x))
    assert_same([values, sums], [topk(x.T, 3)[0], x.T.cumsum(1)])


def test_unique_keeps_first_appearances_and_passes_gradients():
    x = tensor([3, 1, 3, np.nan, -0.0, 0, np.nan], np.float32)
    assert_same(ops.unique(x), [[3, 1, np.nan, 0, np.nan], [0, 1, 0, 2, 3, 3, 4]])
    assert_same([ms.grad(lambda x: ops.unique(x)[0])(x)], [[1, 1, 0, 1, 1, 0, 1]])
    assert_same(ops.unique_with_pad(tensor([5, 5, 2]), -1), [[5, 2, -1], [0, 0, 1]])
    assert_same(ops.unique(tensor([])), [[], []])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_sorted_distinct_values(axis):
    x = integers(0, 2, 9, 3)
    wanted = np.unique(x, return_inverse=True, return_counts=True, axis=axis)
    assert_same(searching.distinct(tensor(x), axis, "sorted"), wanted)


def test_unique_consecutive():
    x = tensor([[1, 1], [1, 1], [2, 1]])
    assert_same(ops.unique_consecutive(x, return_counts=True), [[1, 2, 1], [4, 1, 1]])
    assert_same(ops.unique_consecutive(x, True, dim=0), [[[1, 1], [2, 1]], [0, 0, 1]])


def test_bincount():
    x = tensor([2, 0, 2])
    assert_same([ops.bincount(x, minlength=4), ops.bincount(x, x / 4)], [[1, 0, 2, 0], [0, 0, 1]])
    with pytest.raises(IndexError, match="index -2"):
        ops.bincount(-x)


def test_scatters_in_place():
    x, rows = ms.Parameter(tensor([24, -7, 5], np.int32)), tensor([0, 0, 1])
    ops.scatter_div(x, rows, tensor([2, 5, 2], np.int32))
    ops.scatter_nd_max(x, rows[:, None], tensor([1, 0, -1], np.int32))
    assert x.tolist() == [2, -1, 5]
