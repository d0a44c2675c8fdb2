"""Reductions and contractions."""

from __future__ import annotations

import functools
import itertools

from mycena.ir.dtypes import widened
from mycena.ir.graph import TensorType
from mycena.loops.index import ZERO, Index, new_axes
from mycena.loops.scalar import Expression, cast
from mycena.primitives.base import Operand, Point, Primitive, Write, common_dtype, mapping, require, writing


def _reduce_type(x: TensorType, *, axes: tuple[int, ...], combine: str) -> TensorType:
    require(x.dtype.kind not in ("complex", "string"), "{} cannot be reduced.", x.dtype, error=TypeError)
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


def _contract_type(left: TensorType, right: TensorType, *, batch: int, depth: int) -> TensorType:
    dtype = common_dtype([left, right])
    require(
        dtype.is_float or dtype.is_integer, "tensors of dtype {} are not supported.", dtype, error=TypeError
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
