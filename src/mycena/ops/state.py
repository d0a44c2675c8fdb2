"""Updating tensors in place."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.ops import core
from mycena.ops.indexing import selection
from mycena.ops.mutation import overwrite
from mycena.ops.parsing import axis_of
from mycena.ops.scattering import placed

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["assign", "assign_add", "assign_sub", "index_add", "scatter_add", "scatter_update"]


def _fitted(value: Tensor, variable: Tensor) -> Tensor:
    """A value in the dtype and shape of the variable that is to hold it."""
    if value.dtype.is_float and not variable.dtype.is_float:
        raise TypeError(f"a float cannot be stored in a tensor of {variable.dtype}; cast it first.")
    return core.broadcast(core.converted(value, variable.dtype), shape=variable.shape)


def _stored(variable: Tensor, value: Tensor, operator: str) -> Tensor:
    overwrite(variable, value, operator)
    return value


def _operand(value: Tensor, variable: Tensor) -> Tensor:
    """MindSpore lets a scalar variable take a vector of one element."""
    return core.reshape(value, ()) if not variable.ndim and value.size == 1 else value


@composite
def _assign(variable: Tensor, value: Tensor) -> Tensor:
    return _fitted(_operand(value, variable), variable)


@composite
def _assign_add(variable: Tensor, value: Tensor) -> Tensor:
    return _fitted(_operand(variable + value, variable), variable)


@composite
def _assign_sub(variable: Tensor, value: Tensor) -> Tensor:
    return _fitted(_operand(variable - value, variable), variable)


def assign(variable: Tensor, value: Any) -> Tensor:
    """Store `value` in the memory of `variable`. The result is a copy, which later writes do not change."""
    return _stored(variable, _assign(as_tensor(variable, "assign"), value), "assign")


def assign_add(variable: Tensor, value: Any) -> Tensor:
    """Add `value` to `variable` in place, and give a copy of the sum."""
    return _stored(variable, _assign_add(as_tensor(variable, "assign_add"), value), "assign_add")


def assign_sub(variable: Tensor, value: Any) -> Tensor:
    """Subtract `value` from `variable` in place, and give a copy of the difference."""
    return _stored(variable, _assign_sub(as_tensor(variable, "assign_sub"), value), "assign_sub")


@composite
def _update_slices(x: Tensor, indices: Tensor, values: Tensor, *, axis: int, combine: str | None) -> Tensor:
    return placed(x, selection(x, [indices], [axis], axis, "scatter"), values, combine)


def scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Store `updates` in the rows `indices` of `input_x`, in place."""
    value = _update_slices(input_x, indices, updates, axis=_axis(input_x, 0, "scatter_update"), combine=None)
    return _stored(input_x, value, "scatter_update")


def scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Add `updates` to the rows `indices` of `input_x`, in place. A repeated row receives each."""
    return index_add(input_x, indices, updates, 0)


def index_add(
    x: Tensor, indices: Tensor, y: Tensor, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Add the slices of `y` to those of `x` at `indices` along an axis, in place.

    The last two arguments are hints: the result is always deterministic, and indices are always checked.
    """
    return _stored(
        x, _update_slices(x, indices, y, axis=_axis(x, axis, "index_add"), combine="add"), "index_add"
    )


def _axis(x: Tensor, axis: int, operator: str) -> int:
    return axis_of(axis, as_tensor(x, operator).ndim, operator)
