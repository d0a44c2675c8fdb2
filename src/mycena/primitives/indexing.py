"""Primitives whose indices come from data.

`gather` and `scatter` trust their positions, so that a kernel tests each one once. Positions from a user
go through `check_index` first; ones that do not must be in range by construction.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mycena.ir.dtypes import int64
from mycena.ir.extents import Extent
from mycena.ir.graph import TensorType
from mycena.loops.index import Index, Indirect, new_axes
from mycena.loops.scalar import Check, Expression, cast
from mycena.primitives.base import Operand, Point, Write, common_dtype, mapping, require, writing
from mycena.primitives.elementwise import broadcast_element, broadcast_shapes


def _check_type(x: TensorType, *, limit: Extent, **_: Any) -> TensorType:
    require(x.dtype.is_integer, "indices must be integers, but their dtype is {}.", x.dtype, error=TypeError)
    require(limit != 0 or x.size == 0, "an axis of size 0 cannot be indexed.", error=IndexError)
    return TensorType(int64, x.shape)


@mapping(_check_type, cost=6)
def check_index(
    point: Point, x: Operand, *, limit: Extent, negative: bool, operator: str, failure: Any = None
) -> Expression:
    """`x` as positions below `limit`. One out of range makes the program raise, and meanwhile is zero."""
    return Expression(
        "check", int64, [x.at(point.indices)], Check(operator, limit, negative, point.source, failure)
    )


check_index.can_fail = True


def _gather_type(x: TensorType, *positions: TensorType, axes: tuple[int, ...]) -> TensorType:
    assert len(axes) == len(positions) and all(len(position.shape) == len(x.shape) for position in positions)
    others = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    return TensorType(x.dtype, broadcast_shapes(others, *(position.shape for position in positions)))


def _redirected(
    x: Operand, positions: Sequence[Operand], axes: Sequence[int], indices: Sequence[Index]
) -> tuple[Index, ...]:
    result = [Index() if extent == 1 else index for index, extent in zip(indices, x.shape)]
    for axis, position in zip(axes, positions):
        result[axis] = Index.of(Indirect(cast(broadcast_element(position, indices), int64), x.shape[axis]))
    return tuple(result)


@mapping(_gather_type, cost=2)
def gather(point: Point, x: Operand, *positions: Operand, axes: tuple[int, ...]) -> Expression:
    """NumPy's `take_along_axis`, along several axes at once. Operands have one rank, and broadcast."""
    return x.at(_redirected(x, positions, axes, point.indices))


def _scatter_type(
    x: TensorType, values: TensorType, *positions: TensorType, axes: tuple[int, ...], combine: str | None
) -> TensorType:
    places = _gather_type(x, *positions, axes=axes).shape
    require(
        places == values.shape, "values of shape {} cannot fill places of shape {}.", values.shape, places
    )
    return TensorType(common_dtype([x, values]), x.shape)


@writing(_scatter_type)
def scatter(
    result: TensorType,
    x: Operand,
    values: Operand,
    *positions: Operand,
    axes: tuple[int, ...],
    combine: str | None,
) -> list[Write]:
    """`x`, with `values` combined into (or stored at, the last winning) the places `gather` would read."""
    all_axes, everywhere = new_axes(x.shape)
    writes = [Write(all_axes, everywhere, x.at(everywhere))]
    if all(extent != 0 for extent in values.shape):
        loop_axes, indices = new_axes(values.shape)
        places = _redirected(x, positions, axes, indices)
        writes.append(Write(loop_axes, places, values.at(indices), combine, scattered=True))
    return writes
