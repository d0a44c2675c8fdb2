"""Reductions and contractions."""

from __future__ import annotations

import functools
import itertools

from mycena.ir.dtypes import widened
from mycena.ir.graph import TensorType
from mycena.loops.index import ZERO, Index, new_axes
from mycena.loops.scalar import Expression, cast, constant
from mycena.primitives.base import Operand, Point, Primitive, Write, common_dtype, mapping, require, writing


def _reduce_type(x: TensorType, *, axes: tuple[int, ...], combine: str) -> TensorType:
    supported = x.dtype.kind != "string" and (combine in ("add", "multiply") or not x.dtype.is_complex)
    require(supported, "{} cannot be reduced by {}.", x.dtype, combine, error=TypeError)
    assert not x.dtype.is_half or combine in ("maximum", "minimum"), "accumulate in float32"
    if combine in ("maximum", "minimum"):
        filled = all(x.shape[axis] != 0 for axis in axes)
        require(filled, "there is no {} along the empty axes {} of shape {}.", combine, axes, x.shape)
    return TensorType(x.dtype, tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape)))


@writing(_reduce_type)
def reduce(result: TensorType, x: Operand, *, axes: tuple[int, ...], combine: str) -> list[Write]:
    """Combine by add, multiply, maximum or minimum along `axes`, which remain with extent one."""
    loop_axes, indices = new_axes(x.shape)
    reduced = [axis for axis in loop_axes if any(axis in indices[position].terms for position in axes)]
    kept = tuple(ZERO if position in axes else index for position, index in enumerate(indices))
    return [Write(loop_axes, kept, x.at(indices), combine, reduced)]


@mapping(_reduce_type, cost=3)
def unrolled_reduce(point: Point, x: Operand, *, axes: tuple[int, ...], combine: str) -> Expression:
    """`reduce` over so few elements that it is written out, and can be fused like elementwise work."""
    choices = [
        [Index(None, position) for position in range(extent)] if axis in axes else [index]
        for axis, (index, extent) in enumerate(zip(point.indices, x.shape))
    ]
    values = [cast(x.at(indices), widened(x.dtype)) for indices in itertools.product(*choices)]
    return cast(functools.reduce(lambda *pair: Expression(combine, pair[0].dtype, pair), values), x.dtype)


def _scan_type(x: TensorType, *factors: TensorType, axis: int, combine: str, reverse: bool) -> TensorType:
    assert not x.dtype.is_half, "accumulate in float32"
    assert all(factor[:2] == x[:2] and combine == "add" for factor in factors)
    _reduce_type(x, axes=(), combine=combine)
    return TensorType(x.dtype, x.shape)


@writing(_scan_type)
def scan(
    result: TensorType, x: Operand, *factors: Operand, axis: int, combine: str, reverse: bool
) -> list[Write]:
    """The running combination along `axis`, from its start or, in `reverse`, from its end.

    With a second operand it is the recurrence `result[i] = result[i - 1] * factors[i] + x[i]`, from zero.
    """
    loop_axes, indices = new_axes(x.shape)
    along = [each for each in loop_axes if each in indices[axis].terms]
    if reverse:
        indices = (*indices[:axis], indices[axis] * -1 + (x.shape[axis] - 1), *indices[axis + 1 :])
    factor = factors[0].at(indices) if factors else None
    return [Write(loop_axes, indices, x.at(indices), combine, along, scanned=True, factor=factor)]


def _transform_type(
    x: TensorType, *, axes: tuple[int, ...], matrix: tuple[tuple[float, ...], ...]
) -> TensorType:
    fits = all(x.shape[axis] == len(matrix[0]) for axis in axes)
    require(fits, "a matrix of {} does not fit axes {} of shape {}.", matrix, axes, x.shape)
    return TensorType(
        x.dtype, tuple(len(matrix) if axis in axes else extent for axis, extent in enumerate(x.shape))
    )


@writing(_transform_type)
def transform(
    result: TensorType, x: Operand, *, axes: tuple[int, ...], matrix: tuple[tuple[float, ...], ...]
) -> list[Write]:
    """Multiplies by a small constant matrix along each of `axes`, in registers and skipping its zeros.

    The result is stored in row-major order, so with no axes this fixes a layout.
    """
    loop_axes, outer = new_axes([1 if axis in axes else extent for axis, extent in enumerate(x.shape)])

    def indices(block: tuple[int, ...]) -> tuple[Index, ...]:
        return tuple(
            index + block[axes.index(axis)] if axis in axes else index for axis, index in enumerate(outer)
        )

    @functools.cache
    def element(block: tuple[int, ...], done: int) -> Expression:
        """An element of the block, with the matrix applied along the first `done` axes."""
        if not done:
            return x.at(indices(block))
        row = enumerate(matrix[block[done - 1]])
        terms = [
            (factor, element((*block[: done - 1], at, *block[done:]), done - 1))
            for at, factor in row
            if factor
        ]
        (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
        total = total if factor == 1 else Expression("multiply", x.dtype, [constant(factor, x.dtype), total])
        for factor, term in rest:
            if abs(factor) == 1:
                total = Expression("add" if factor > 0 else "subtract", x.dtype, [total, term])
            else:
                total = Expression("multiply_add", x.dtype, [constant(factor, x.dtype), term, total])
        return total

    blocks = itertools.product(range(len(matrix)), repeat=len(axes))
    return [Write(loop_axes, indices(block), element(block, len(axes))) for block in blocks]


def _contract_type(left: TensorType, right: TensorType, *, batch: int, depth: int) -> TensorType:
    dtype = common_dtype([left, right])
    require(
        dtype.is_float or dtype.is_integer or dtype.is_complex,
        "tensors of dtype {} are not supported.",
        dtype,
        error=TypeError,
    )
    assert not dtype.is_half, "accumulate in float32"
    left_end, right_end = len(left.shape) - depth, len(right.shape) - depth
    agree = left.shape[:batch] == right.shape[:batch] and left.shape[left_end:] == right.shape[right_end:]
    require(agree, "tensors of shapes {} and {} cannot be contracted.", left.shape, right.shape)
    return TensorType(dtype, (*left.shape[:left_end], *right.shape[batch:right_end]))


contract = Primitive("contract", _contract_type)
"""`result[b, m, n] = sum(left[b, m, k] * right[b, n, k] for k)`, where each letter is any number of axes.

`batch` counts those of `b`, and `depth` those of `k`. Matrix products, convolutions and their gradients
are all contractions of views. The lowering depends on the operands' layouts: see `passes.products`.
"""
