"""Choosing elements by tensors of positions, or by masks. A position out of range raises IndexError."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mycena.common.data import Handle
from mycena.common.dispatch import array_of, as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import bool_, int64
from mycena.ir.extents import Extent, Shape
from mycena.ops import core
from mycena.ops.creation import positions_along
from mycena.ops.parsing import axes_of, axis_of, integer, replaced, sizes
from mycena.ops.promotion import promoted
from mycena.ops.shapes import ravel, unstack
from mycena.primitives.elementwise import broadcast_shapes

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "diag", "diagonal", "gather", "gather_d", "gather_elements", "gather_nd", "index_select", "masked_fill",
    "masked_select", "nonzero", "one_hot", "take", "tril", "triu",
]  # fmt: skip


class Selection(NamedTuple):
    """NumPy's indexing by arrays, as operands for `core.gather` and `core.scatter`, which want one rank."""

    source: Tensor
    positions: list[Tensor]
    axes: tuple[int, ...]
    order: tuple[int, ...]
    """How the axes of the indexed tensor were permuted to give `source`."""
    shape: Shape
    """Of the selected elements."""


def selection(
    x: Tensor,
    indices: Sequence[Tensor],
    axes: Sequence[int],
    first: int,
    operator: str,
    *,
    batch: int = 0,
    negative: bool = True,
) -> Selection:
    """Index `axes` of `x`. The axes of the indices, broadcast together, go after `first` of the others.

    The leading `batch` axes of the indices are not new: they run along those of `x`.
    """
    others = [axis for axis in range(x.ndim) if axis not in axes]
    order = (*others[:first], *axes, *others[first:])
    x, end = core.transpose(x, order=order), first + len(axes)
    try:
        common = broadcast_shapes(*(index.shape[batch:] for index in indices))
    except ValueError as error:
        raise IndexError(f"among the indices, {error}") from None
    positions = []
    for axis, index in enumerate(indices, first):
        index = core.check_index(index, limit=x.shape[axis], negative=negative, operator=operator)
        gap, after = (1,) * (end + len(common) - index.ndim), (1,) * (x.ndim - end)
        positions.append(core.reshape(index, (*index.shape[:batch], *gap, *index.shape[batch:], *after)))
    source = core.reshape(x, (*x.shape[:end], *(1,) * len(common), *x.shape[end:]))
    shape = (*x.shape[:first], *common, *x.shape[end:])
    return Selection(source, positions, tuple(range(first, end)), order, shape)


def taken(*arguments: Any, **options: Any) -> Tensor:
    """The elements of `selection(...)`, for use inside a composite."""
    chosen = selection(*arguments, **options)
    return core.reshape(core.gather(chosen.source, *chosen.positions, axes=chosen.axes), chosen.shape)


@composite
def _gather(x: Tensor, indices: Tensor, *, axis: int, batch: int) -> Tensor:
    if indices.shape[:batch] != x.shape[:batch]:
        raise ValueError(f"the shapes {x.shape} and {indices.shape} must agree in their first {batch} axes.")
    return taken(x, [indices], [axis], axis, "gather", batch=batch)


def gather(input_params: Tensor, input_indices: Tensor, axis: int, batch_dims: int = 0) -> Tensor:
    """The slices at the given positions along an axis, as NumPy's `take`.

    The first `batch_dims` axes of both tensors correspond: each item of the batch has its own positions.
    """
    axis = axis_of(axis, as_tensor(input_params, "gather").ndim, "gather")
    batch = integer(batch_dims, "gather", "batch_dims")
    batch += input_indices.ndim if batch < 0 else 0
    if not 0 <= batch <= axis:
        raise bad_call(ValueError, "gather", f"'batch_dims' must be from 0 to {axis}, but got {batch_dims}.")
    return _gather(input_params, input_indices, axis=axis, batch=batch)


def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at the given positions of the flattened tensor."""
    return gather(ravel(input), index, 0)


@composite
def _index_select(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    if index.ndim > 1:
        raise ValueError(f"'index' must be a vector, but its shape is {index.shape}.")
    return taken(x, [core.reshape(index, (index.size,))], [axis], axis, "index_select")


def index_select(input: Tensor, axis: int, index: Tensor) -> Tensor:
    """The slices at a vector of positions along an axis."""
    return _index_select(
        input, index, axis=axis_of(axis, as_tensor(input, "index_select").ndim, "index_select")
    )


def coordinates(indices: Tensor, rank: int) -> tuple[Sequence[Tensor], range]:
    """From rows of coordinates, an index for each of the leading axes that they cover, and those axes."""
    if not indices.ndim or not 1 <= indices.shape[-1] <= rank:
        raise ValueError(f"'indices' must end in an axis of 1 to {rank} coordinates, not be {indices.shape}.")
    columns = unstack(indices, -1)
    return columns, range(len(columns))


@composite
def _gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    return taken(x, *coordinates(indices, x.ndim), 0, "gather_nd")


def gather_nd(input_x: Tensor, indices: Tensor) -> Tensor:
    """The elements or slices whose leading coordinates lie along the last axis of `indices`."""
    return _gather_nd(as_tensor(input_x, "gather_nd"), indices)


@composite
def take_along(x: Tensor, positions: Tensor, *, axis: int) -> Tensor:
    """`core.gather` along one axis. The positions must already have been checked."""
    return core.gather(x, positions, axes=(axis,))


@take_along.gradient
def _(gradient: Tensor, output: Tensor, x: Tensor, positions: Tensor, *, axis: int) -> Any:
    if positions.shape[axis] == 1:
        # A comparison fuses with what reads it, where a scatter would need the zeros written out first.
        return core.masked(gradient, positions == positions_along(axis, x.shape[axis], x.ndim)), None
    assert core.gather.rule
    return core.gather.rule(gradient, output, x, positions, axes=(axis,))


def element_positions(x: Tensor, index: Tensor, axis: int, operator: str) -> Tensor:
    """A checked index that has one position for each element, and no more of them than `x` elsewhere."""
    others = zip(replaced(index.shape, axis), replaced(x.shape, axis))
    if index.ndim != x.ndim or any(have > most for have, most in others):
        raise ValueError(f"an index of shape {index.shape} does not fit {x.shape} outside axis {axis}.")
    return core.check_index(index, limit=x.shape[axis], negative=True, operator=operator)


def corner(x: Tensor, shape: Shape) -> Tensor:
    """The first elements along every axis."""
    return x if x.shape == shape else core.slice_(x, starts=(0,) * x.ndim, steps=(1,) * x.ndim, shape=shape)


@composite
def _gather_elements(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    positions = element_positions(x, index, axis, "gather_elements")
    return take_along(corner(x, replaced(index.shape, axis, x.shape[axis])), positions, axis=axis)


def gather_elements(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each element of `index`, that of `input` at the same place, but with this position along `dim`."""
    axis = axis_of(dim, as_tensor(input, "gather_elements").ndim, "gather_elements")
    return _gather_elements(input, index, axis=axis)


def gather_d(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Another name for `gather_elements`."""
    return gather_elements(x, dim, index)


@composite
def _one_hot(indices: Tensor, on: Tensor, off: Tensor, *, count: Extent, axis: int) -> Tensor:
    if not indices.dtype.is_integer:
        raise TypeError(f"indices must be integers, but their dtype is {indices.dtype}.")
    classes = core.reshape(core.converted(indices, int64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    values = (core.reshape(value, ()) for value in promoted(on, off))
    return core.select(classes == positions_along(axis, count, classes.ndim), *values)


def one_hot(indices: Tensor, depth: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1) -> Tensor:
    """`on_value` at each index along a new axis, else `off_value`. An index out of range marks nothing."""
    axis = axis_of(axis, as_tensor(indices, "one_hot").ndim + 1, "one_hot")
    return _one_hot(indices, on_value, off_value, count=sizes([depth], "one_hot", "depth")[0], axis=axis)


@composite
def _masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return core.select(mask, core.converted(value, x.dtype), x)


def masked_fill(input_x: Tensor, mask: Tensor, value: Any) -> Tensor:
    """`input_x`, with `value` wherever the boolean `mask` holds."""
    return _masked_fill(as_tensor(input_x, "masked_fill"), mask, value)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` holds. Its size depends on data, so it always runs eagerly."""
    if as_tensor(mask, "masked_select").dtype is not bool_:
        raise bad_call(TypeError, "masked_select", f"the mask must be Bool, not {mask.dtype}.")
    try:
        shape = broadcast_shapes(as_tensor(input, "masked_select").shape, mask.shape)
    except ValueError as error:
        raise bad_call(ValueError, "masked_select", str(error)) from None
    return core.broadcast(input, shape=shape)[core.broadcast(mask, shape=shape)]


def flat_positions(mask: Any, purpose: str) -> np.ndarray:
    """Where a flattened tensor or array is not zero. NumPy is much quicker on a vector of booleans."""
    array = array_of(mask, purpose) if isinstance(mask, Handle) else mask
    return np.flatnonzero(array.astype(bool, copy=False))


@composite
def _coordinates(flat: Tensor, *, extents: Shape) -> Tensor:
    rows = core.full(value=0, dtype=int64, shape=(flat.size, len(extents)))
    flat = core.reshape(flat, (flat.size, 1))
    for axis in reversed(range(len(extents))):
        rest = flat // extents[axis] if axis else core.like(flat, 0)
        rows = core.select(positions_along(1, len(extents), 2) == axis, flat - rest * extents[axis], rows)
        flat = rest
    return rows


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The coordinates of the elements that are not zero: a row for each, or else a vector for each axis.

    Their number depends on data, so this always runs eagerly.
    """
    shape = as_tensor(input, "nonzero").shape
    rows = _coordinates(flat_positions(input, "nonzero"), extents=(shape or (1,)) if as_tuple else shape)
    return tuple(map(core.copy, unstack(rows, 1))) if as_tuple else rows


def _diagonals(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"the input must have at least two axes, but its shape is {x.shape}.")
    return positions_along(1, x.shape[-1], 2) - positions_along(0, x.shape[-2], 2)


@composite
def _tril(x: Tensor, diagonal: Tensor) -> Tensor:
    return core.masked(x, _diagonals(x) <= diagonal)


@composite
def _triu(x: Tensor, diagonal: Tensor) -> Tensor:
    return core.masked(x, _diagonals(x) >= diagonal)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Matrices with zeros above a diagonal. Diagonals are numbered upwards from the main one."""
    return _tril(as_tensor(input, "tril"), integer(diagonal, "tril", "diagonal"))


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Matrices with zeros below a diagonal. Diagonals are numbered upwards from the main one."""
    return _triu(as_tensor(input, "triu"), integer(diagonal, "triu", "diagonal"))


@composite
def _diag(x: Tensor) -> Tensor:
    same = positions_along(0, x.size, 2) == positions_along(1, x.size, 2)
    return core.reshape(core.masked(core.reshape(x, (x.size,)), same), x.shape * 2)


def diag(input: Tensor) -> Tensor:
    """Zeros with `input` on the diagonal. The result has each axis twice, so a vector gives a matrix."""
    return _diag(as_tensor(input, "diag"))


@composite
def _diagonal(x: Tensor, *, starts: Shape, axes: tuple[int, ...]) -> Tensor:
    count = max(0, min(x.shape[axis] - start for axis, start in zip(axes, starts)))
    steps = core.iota(count=count, dtype=int64)
    return taken(x, [steps + start for start in starts], axes, x.ndim - 2, "diagonal")


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy of one diagonal of the matrices that two axes span, as the last axis."""
    axes = axes_of((dim1, dim2), as_tensor(input, "diagonal").ndim, "diagonal")
    offset = integer(offset, "diagonal", "offset")
    return _diagonal(input, starts=(max(-offset, 0), max(offset, 0)), axes=axes)
