"""Products of vectors, matrices and sequences. Operands of different dtypes are promoted."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from mycena import ops
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import widened
from mycena.numpy.conversion import asarray, finished, inexact, promoted, vector
from mycena.numpy.dtypes import parsed
from mycena.numpy.shapes import broadcast_arrays
from mycena.ops import core

__all__ = [
    "convolve", "correlate", "cross", "dot", "inner", "kron", "matmul", "matrix_power", "multi_dot", "outer",
    "tensordot", "trace",
]  # fmt: skip


def matmul(x1: Any, x2: Any, dtype: Any = None) -> Tensor:
    return finished(ops.matmul(*promoted(x1, x2)), dtype)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """The sum of products over the last `axes` axes of `a` and the first of `b`, or two lists of axes."""
    left, right = promoted(a, b)
    return ops.tensor_dot(left, right, axes)


def dot(a: Any, b: Any) -> Tensor:
    """The sum of products over the last axis of `a` and the last but one of `b`, or its only one."""
    left, right = promoted(a, b)
    return ops.dot(left, right) if left.ndim and right.ndim else left * right


def inner(a: Any, b: Any) -> Tensor:
    """The sum of products over both last axes."""
    return ops.inner(*promoted(a, b))


def outer(a: Any, b: Any) -> Tensor:
    """The product of every pair of elements, as a matrix."""
    return ops.outer(*map(ops.ravel, promoted(a, b)))


def kron(a: Any, b: Any) -> Tensor:
    return ops.kron(*promoted(a, b))


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum along one diagonal of the matrices that two axes span."""
    return asarray(a).trace(offset, axis1, axis2, None if dtype is None else parsed(dtype, "trace"))


def matrix_power(a: Any, n: int) -> Tensor:
    return ops.matrix_power(asarray(a), n)


def multi_dot(arrays: Sequence[Any]) -> Tensor:
    """The product of a chain of matrices, in the order that takes fewest multiplications."""
    chain = promoted(*arrays)
    if len(chain) < 2:
        raise bad_call(ValueError, "multi_dot", "at least two tensors are needed.")
    if len(chain) == 2:
        return dot(*chain)
    # A vector at either end counts as a row or a column.
    extents = [1 if chain[0].ndim == 1 else chain[0].shape[0]]
    extents += [matrix.shape[0] for matrix in chain[1:]] + [1 if chain[-1].ndim == 1 else chain[-1].shape[-1]]

    @functools.cache
    def cheapest(start: int, end: int) -> tuple[int, int]:
        """The cost of `chain[start:end]`, and where to cut it."""
        costs = (
            (
                cheapest(start, cut)[0]
                + cheapest(cut, end)[0]
                + extents[start] * extents[cut] * extents[end],
                cut,
            )
            for cut in range(start + 1, end)
        )
        return min(costs, default=(0, start))

    def product(start: int, end: int) -> Tensor:
        cut = cheapest(start, end)[1]
        return chain[start] if end - start == 1 else ops.matmul(product(start, cut), product(cut, end))

    return product(0, len(chain))


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross products of vectors. A missing third element is zero; if both lack it, just the third."""
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = (ops.movedim(x, each, -1) for x, each in zip(promoted(a, b), (axisa, axisb)))
    if not {left.shape[-1], right.shape[-1]} <= {2, 3}:
        message = f"the vectors must have 2 or 3 elements, but have {left.shape[-1]} and {right.shape[-1]}."
        raise bad_call(ValueError, "cross", message)
    planar = left.shape[-1] == right.shape[-1] == 2
    left, right = (ops.pad(x, (0, 3 - x.shape[-1])) for x in (left, right))
    left, right = broadcast_arrays(left, right)
    result = ops.cross(left, right, -1)
    return result[..., 2] if planar else ops.movedim(result, -1, axisc)


def _slid(long: Tensor, short: Tensor, mode: str, operator: str) -> Tensor:
    """The dot product of `short` with each window of `long`."""
    spare = short.size - 1
    margins = {"valid": (0, 0), "same": (short.size // 2, spare // 2), "full": (spare, spare)}
    if mode not in margins:
        raise bad_call(ValueError, operator, f"'mode' must be 'full', 'same' or 'valid', but got {mode!r}.")
    if not short.size:
        raise bad_call(ValueError, operator, "neither vector may be empty.")
    padded = ops.pad(long, margins[mode])
    windows = core.windows(
        ops.cast(padded, widened(long.dtype)), sizes=short.shape, strides=(1,), dilations=(1,)
    )
    return ops.cast(ops.matmul(windows, ops.cast(short, windows.dtype)), long.dtype)


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """The convolution of two vectors: wherever they overlap, as long as the longer, or where one covers."""
    first, second = promoted(vector(a, "convolve"), vector(v, "convolve"))
    long, short = (first, second) if first.size >= second.size else (second, first)
    return _slid(long, short[::-1], mode, "convolve")


def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """The dot product of `v`, conjugated, with `a` at each shift that `mode` selects, as for `convolve`."""
    first, second = promoted(inexact(vector(a, "correlate")), inexact(vector(v, "correlate")))
    if first.size >= second.size:
        return _slid(first, ops.conj(second), mode, "correlate")
    return _slid(ops.conj(second), first, mode, "correlate")[::-1]
