"""Sparse tensors, against the same arithmetic on dense arrays."""

import numpy as np
import pytest
from ops.harness import integers, normal

import mycena as ms
from mycena import COOTensor, CSRTensor, Tensor, ops


def scattered(rows, columns, seed):
    """Unordered and repeated positions, with the dense array that they add up to."""
    indices = np.stack([integers(0, rows, 9, seed=seed), integers(0, columns, 9, seed=seed + 1)], 1)
    values, dense = normal(9, seed=seed), np.zeros((rows, columns))
    np.add.at(dense, tuple(indices.T), values)
    return COOTensor(Tensor(indices), Tensor(values), dense.shape), dense


def same(actual, wanted):
    np.testing.assert_allclose(
        actual if isinstance(actual, Tensor) else actual.to_dense(), wanted, atol=1e-12
    )


@pytest.mark.parametrize("convert", [COOTensor.to_coo, COOTensor.to_csr])
@pytest.mark.parametrize("seed", [0, 10])
def test_arithmetic(convert, seed):
    (x, a), (y, b), (z, c) = scattered(5, 4, seed), scattered(5, 4, seed + 2), scattered(4, 6, seed + 4)
    x, y, z, row = convert(x), convert(y), convert(z), normal(4)
    for actual, wanted in [(x, a), (x - y, a - b), (2 * x / Tensor(row), 2 * a / row), (x @ z, a @ c)]:
        assert type(actual) is type(x)
        same(actual, wanted)
    same(x + Tensor(b), a + b)
    same(x @ Tensor(c), a @ c)
    same(x @ Tensor(row), a @ row)


def test_functions():
    (x, a), (y, b) = scattered(5, 4, 0), scattered(5, 4, 2)
    assert x.coalesce().indices.tolist() == Tensor(a).to_coo().indices.tolist() == np.argwhere(a).tolist()
    same(ops.coo_add(x, y, 0.5), (a + b) * (abs(a + b) >= 0.5))
    same(ops.coo_concat([x, y], -1), np.hstack([a, b]))
    same(ops.coo_cos(x.coalesce()), np.cos(a) * (a != 0))
    same(ops.SparseTensorDenseMatmul(True)(*x.to_tuple(), Tensor(b)), a.T @ b)
    same(
        COOTensor(*ops.SparseSlice()(x.indices, x.values, *map(Tensor, [a.shape, (1, 2), (3, 9)]))),
        a[1:4, 2:],
    )
    x, y = Tensor(a).to_csr(), y.to_csr()
    same(ops.csr_add(x, y, 2, Tensor(3.0)), 2 * a + 3 * b)
    same(ops.csr_mm(x, y, trans_a=True), a.T @ b)
    same(ops.csr_mm(x, Tensor(b), adjoint_b=True), a @ b.T)
    same(ops.csr_reduce_sum(x, 1), a.sum(1, keepdims=True))
    same(x.sum(0), a.sum(0, keepdims=True))
    same(ops.csr_gather(x.indptr, x.indices, Tensor(b), b.shape), b[a != 0])
    weights = np.exp(a) * (a != 0)
    same(ops.csr_softmax(x, ms.float64), weights / weights.sum(1, keepdims=True).clip(1e-99))
    same(
        ops.sparse_segment_mean(Tensor(b), Tensor([4, 1, 2]), Tensor([0, 0, 2])),
        [b[[4, 1]].mean(0), b[0] * 0, b[2]],
    )


def test_nothing_stored():
    x = ops.zeros((2, 3)).to_csr()
    assert x.indptr.tolist() == [0, 0, 0] and x.size == 0
    same((x + x) @ ops.ones((3, 1)), np.zeros((2, 1)))
    same(x @ ops.ones((3, 1)).to_csr(), np.zeros((2, 1)))


def test_arguments_and_results_of_compiled_functions(mode):
    function = mode(lambda x, dense: (x.to_csr() * 2, x @ dense))
    for seed in (0, 2):
        x, a = scattered(5, 4, seed)
        doubled, product = function(x, Tensor(normal(4, 2)))
        same(doubled, 2 * a)
        same(product, a @ normal(4, 2))


def test_gradients(mode):
    (x, a), dense = scattered(5, 4, 0), normal(4, 2)
    total = mode(ms.grad(lambda values, dense: (x.with_values(values) @ dense).sum(), (0, 1)))
    by_values, by_dense = total(x.values, Tensor(dense))
    same(by_values, dense.sum(1)[x.indices.asnumpy()[:, 1]])
    same(by_dense, a.T @ np.ones((5, 2)))


ONE, TWO = Tensor([1.0]), Tensor([1.0, 2.0])


@pytest.mark.parametrize(
    ("make", "error", "match"),
    [
        (lambda: COOTensor(Tensor([[0, 1]]), TWO, (2, 2)), ValueError, "do not fit"),
        (lambda: COOTensor(Tensor([[0.0, 1]]), ONE, (2, 2)), TypeError, "integers"),
        (lambda: COOTensor(Tensor([[0, 2]]), ONE, (2, 2)).coalesce(), IndexError, "out of range"),
        (lambda: COOTensor(Tensor([[-1, 0]]), ONE, (2, 2)) @ TWO, IndexError, "out of range"),
        (lambda: CSRTensor(Tensor([0, 1]), Tensor([0]), ONE, (2, 2)), ValueError, "do not fit"),
        (lambda: CSRTensor(Tensor([0, 2, 1]), Tensor([0]), ONE, (2, 2)).to_dense(), ValueError, "must rise"),
        (lambda: ops.eye(2).to_csr() @ ONE, ValueError, "multiplied"),
        (lambda: ops.eye(2).to_csr() * ops.eye(2).to_csr(), TypeError, "dense"),
        (lambda: ops.coo_abs(ONE), TypeError, "sparse"),
    ],
)
def test_bad_input(make, error, match):
    with pytest.raises(error, match=match):
        make()
