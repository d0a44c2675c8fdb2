"""Copies of a tensor with values stored at, or added to, positions. Of several stores, the last one wins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import widened
from mycena.ir.extents import Shape
from mycena.ops import core
from mycena.ops.creation import positions_along
from mycena.ops.indexing import Selection, coordinates, corner, element_positions, selection
from mycena.ops.parsing import axis_of, sizes

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["scatter", "scatter_nd", "tensor_scatter_add", "tensor_scatter_elements", "tensor_scatter_update"]


def _scattered(
    x: Tensor, values: Tensor, positions: Sequence[Tensor], axes: tuple[int, ...], combine: str | None
) -> Tensor:
    dtype = widened(x.dtype) if combine else x.dtype
    operands = core.converted(x, dtype), core.converted(values, dtype)
    return core.converted(core.scatter(*operands, *positions, axes=axes, combine=combine), x.dtype)


def placed(x: Tensor, chosen: Selection, values: Tensor, combine: str | None) -> Tensor:
    """`x`, with `values` broadcast over the chosen elements. For use inside a composite."""
    first = chosen.axes[0]
    places = (*chosen.shape[:first], *(1,) * len(chosen.axes), *chosen.shape[first:])
    values = core.reshape(core.broadcast(values, shape=chosen.shape), places)
    result = _scattered(chosen.source, values, chosen.positions, chosen.axes, combine)
    result = core.reshape(result, tuple(x.shape[axis] for axis in chosen.order))
    return core.transpose(result, order=tuple(map(chosen.order.index, range(x.ndim))))


@composite
def _scatter(x: Tensor, index: Tensor, values: Tensor, *, axis: int, combine: str | None) -> Tensor:
    positions = {axis: element_positions(x, index, axis, "scatter")}
    for other, extent in enumerate(index.shape):
        if other != axis and extent != x.shape[other]:
            positions[other] = positions_along(other, extent, x.ndim)
    if not values.ndim:
        values = core.broadcast(values, shape=index.shape)
    if values.ndim != index.ndim or any(have < need for have, need in zip(values.shape, index.shape)):
        raise ValueError(f"values of shape {values.shape} are too few for an index of shape {index.shape}.")
    return _scattered(x, corner(values, index.shape), list(positions.values()), tuple(positions), combine)


def tensor_scatter_elements(
    input_x: Tensor, indices: Tensor, updates: Any, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """Store `updates` where `gather_elements` would read, or with reduction "add", add them there."""
    if reduction not in ("none", "add"):
        raise bad_call(ValueError, "scatter", f"'reduction' must be 'none' or 'add', but got {reduction!r}.")
    axis = axis_of(axis, as_tensor(input_x, "scatter").ndim, "scatter")
    return _scatter(input_x, indices, updates, axis=axis, combine="add" if reduction == "add" else None)


def scatter(input: Tensor, axis: int, index: Tensor, src: Any) -> Tensor:
    """Store `src` where `gather_elements` would read."""
    return tensor_scatter_elements(input, index, src, axis)


@composite
def _tensor_scatter(x: Tensor, indices: Tensor, values: Tensor, *, combine: str | None) -> Tensor:
    return placed(x, selection(x, *coordinates(indices, x.ndim), 0, "tensor_scatter"), values, combine)


def tensor_scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Store `updates` where `gather_nd` would read."""
    return _tensor_scatter(as_tensor(input_x, "tensor_scatter_update"), indices, updates, combine=None)


def tensor_scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Add `updates` where `gather_nd` would read."""
    return _tensor_scatter(as_tensor(input_x, "tensor_scatter_add"), indices, updates, combine="add")


@composite
def _scatter_nd(indices: Tensor, values: Tensor, *, shape: Shape) -> Tensor:
    x = core.full(value=0, dtype=values.dtype, shape=shape)
    return placed(x, selection(x, *coordinates(indices, x.ndim), 0, "scatter_nd"), values, "add")


def scatter_nd(indices: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """Zeros of the given shape, with `updates` added where `gather_nd` would read."""
    return _scatter_nd(indices, as_tensor(updates, "scatter_nd"), shape=sizes(shape, "scatter_nd", "shape"))
