"""Faults that graph compilers are known for, as small programs.

Every expected value comes from NumPy or from plain Python semantics.
"""

import multiprocessing
import os

import numpy as np
import pytest
from queueing import WAYS, running
from runtime.isolation import own_process

import mycena as ms

NAN, INF = float("nan"), float("inf")


@pytest.fixture(params=WAYS, autouse=True)
def _every_way_of_running_eagerly(request):
    with running(request.param):
        yield


def f32(values):
    return np.array(values, dtype=np.float32)


def check(got, want, rtol=0.0, atol=0.0):
    """Compare shape and values. NaN matches NaN; the default is exact."""
    got, want = got.asnumpy(), np.asarray(want)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, equal_nan=True)


# ---- Arithmetic ------------------------------------------------------------


def test_nan_survives_max_min_and_relu(mode):
    @mode
    def fn(a, b):
        return ms.ops.maximum(a, b), ms.ops.minimum(a, b), ms.ops.relu(a), a.max(), b.min()

    a, b = np.linspace(-2, 2, 37, dtype=np.float32), np.ones(37, np.float32)
    a[[3, 35]] = NAN
    b[[9, 34]] = NAN
    wanted = np.maximum(a, b), np.minimum(a, b), np.maximum(a, 0), a.max(), b.min()
    for got, want in zip(fn(ms.Tensor(a), ms.Tensor(b)), wanted):
        check(got, want)


def test_long_float32_sum_stays_accurate(mode):
    @mode
    def fn(x):
        return x.sum(), x.mean(), x.sum(axis=0)

    # A single running float32 total is off by about one percent per column.
    x = np.full((1_000_003, 3), 0.1, np.float32)
    total, mean, columns = fn(ms.Tensor(x))
    check(total, x.sum(dtype=np.float64), rtol=1e-4)
    check(mean, x.mean(dtype=np.float64), rtol=1e-4)
    check(columns, x.sum(axis=0, dtype=np.float64), rtol=1e-4)


def test_integer_floor_division_and_modulo_follow_python(mode):
    @mode
    def fn(a, b):
        return a // b, a % b

    # The last two dividends are too wide to survive a detour through float64.
    a = np.array([-11, 11, -11, 11, -12, 0, 2**60 + 5, -(2**60) - 5], np.int64)
    b = np.array([4, -4, -4, 4, 4, -9, 7, 7], np.int64)
    quotient, remainder = fn(ms.Tensor(a), ms.Tensor(b))
    assert quotient.asnumpy().tolist() == (a // b).tolist()
    assert remainder.asnumpy().tolist() == (a % b).tolist()


@own_process
def test_undefined_integer_division_raises_or_matches_numpy(mode):
    """Either NumPy's answer or a Python exception is fine; a fatal signal is not."""

    @mode
    def fn(a, b):
        return a // b

    def divide(a, b):
        return fn(ms.Tensor(np.array([a], np.int32)), ms.Tensor(np.array([b], np.int32)))

    check(divide(9, 2), [4])
    for a, b, want in [(9, 0, 0), (-(2**31), -1, -(2**31))]:
        try:
            got = divide(a, b).asnumpy()
        except (ArithmeticError, ValueError, RuntimeError):
            continue
        assert got.tolist() == [want]


def test_narrow_integers_wrap_between_fused_steps(mode):
    @mode
    def fn(a, b):
        return (a * b + a).astype(ms.int32), a + b > a

    a, b = np.array([100, -100, 127, 5], np.int8), np.array([3, -90, 1, 6], np.int8)
    widened, grew = fn(ms.Tensor(a), ms.Tensor(b))
    check(widened, (a * b + a).astype(np.int32))
    check(grew, a + b > a)


# ---- Shapes and indices ----------------------------------------------------


@own_process
def test_empty_tensors_give_identities(mode):
    @mode
    def fn(x, w):
        none = x[2:2]
        return none * 2 + 1, none.sum(axis=0), ms.ops.matmul(none.T, none) + w, none.mean()

    w = f32(np.eye(3))
    mapped, summed, product, mean = fn(ms.Tensor(np.ones((4, 3), np.float32)), ms.Tensor(w))
    check(mapped, np.empty((0, 3)))
    check(summed, np.zeros(3))
    check(product, w)
    check(mean, NAN)


def test_vector_tails_add_nothing_and_lose_nothing(mode):
    @mode
    def fn(x):
        # A zero padding lane would win the max and add exp(0) to the sum.
        return (x * 2 - 1).max(axis=1), ms.ops.exp(x).sum(axis=1)

    for width in (1, 7, 9, 17, 33, 67):
        x = np.linspace(-3, -1, 3 * width, dtype=np.float32).reshape(3, width)
        largest, total = fn(ms.Tensor(x))
        check(largest, (x * 2 - 1).max(axis=1), rtol=1e-6)
        check(total, np.exp(x).sum(axis=1), rtol=1e-5)


@own_process
def test_out_of_range_index_raises(mode):
    @mode
    def fn(table, rows):
        return table[rows] + 1

    table = np.arange(10, dtype=np.float32).reshape(5, 2)

    def lookup(rows):
        return fn(ms.Tensor(table), ms.Tensor(np.array(rows, np.int32)))

    check(lookup([4, -1]), table[[4, -1]] + 1)
    for rows in ([0, 5], [0, -6]):
        with pytest.raises((IndexError, ValueError, RuntimeError)):
            lookup(rows).asnumpy()
    check(lookup([1, 2]), table[[1, 2]] + 1)  # still usable after the error


# ---- State -----------------------------------------------------------------


def test_parameter_reads_and_writes_keep_program_order(mode):
    class Account(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.balance = ms.Parameter(ms.Tensor(f32([10, 20])), name="balance")

        @mode
        def construct(self, deposit):
            before = self.balance * 1  # a copy, although it looks like a no-op
            ms.ops.assign(self.balance, self.balance + deposit)
            after = self.balance * 1
            ms.ops.assign(self.balance, self.balance * 2)
            return before, after

    account, balance, deposit = Account(), f32([10, 20]), f32([1, 2])
    for _ in range(2):
        before, after = account(ms.Tensor(deposit))
        check(before, balance)
        check(after, balance + deposit)
        balance = (balance + deposit) * 2
        check(account.balance, balance)


def test_changed_cell_attribute_is_seen(mode):
    class Scale(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.gain = 2.0

        @mode
        def construct(self, x):
            return x * self.gain

    net, x = Scale(), f32([1, 2, 3])
    check(net(ms.Tensor(x)), x * 2)
    net.gain = 7.0
    check(net(ms.Tensor(x)), x * 7)


def test_each_dropout_call_draws_a_new_mask(mode):
    class Twice(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.drop = ms.nn.Dropout(p=0.5)

        @mode
        def construct(self, x):
            return self.drop(x), self.drop(x)

    ms.set_seed(3)
    net, x = Twice(), ms.Tensor(np.ones(512, np.float32))
    net.set_train(True)
    masks = [out.asnumpy() != 0 for _ in range(2) for out in net(x)]
    assert all(0.35 < mask.mean() < 0.65 for mask in masks)
    assert len({mask.tobytes() for mask in masks}) == 4


# ---- Gradients -------------------------------------------------------------


def test_gradient_is_summed_back_over_broadcast_axes(mode):
    def loss(a, b, c):
        return (a * b + c).sum()

    @mode
    def fn(a, b, c):
        return ms.grad(loss, grad_position=(0, 1, 2))(a, b, c)

    # Equal extents on purpose: summing over the wrong axis keeps a valid shape.
    a = np.arange(9, dtype=np.float32).reshape(3, 1, 3)
    b, c = f32([[1], [-2], [4]]), f32(0.5)
    da, db, dc = fn(ms.Tensor(a), ms.Tensor(b), ms.Tensor(c))
    check(da, np.full(a.shape, b.sum()))
    check(db, np.full(b.shape, a.sum()))
    check(dc, 27)


# ---- Processes -------------------------------------------------------------


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@own_process
def test_forked_child_can_compute_after_the_parent_did(mode):
    @mode
    def fn(x):
        return (ms.ops.matmul(x, x) + 1).max()

    def work():
        check(fn(ms.Tensor(np.ones((384, 384), np.float32))), 385)

    work()  # large enough to start any thread pool
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(20)
    hung = child.is_alive()
    if hung:
        child.kill()
        child.join()
    assert not hung, "the forked child hung"
    assert child.exitcode == 0
