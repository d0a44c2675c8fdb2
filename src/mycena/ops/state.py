"""Updating tensors in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.ops import core, scattering
from mycena.ops.mutation import overwrite

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "assign", "assign_add", "assign_sub", "index_add", "inplace_index_add", "scatter_add", "scatter_div",
    "scatter_max", "scatter_min", "scatter_mul", "scatter_nd_add", "scatter_nd_div", "scatter_nd_max",
    "scatter_nd_min", "scatter_nd_mul", "scatter_nd_sub", "scatter_nd_update", "scatter_sub",
    "scatter_update",
]  # fmt: skip


def _fitted(value: Tensor, variable: Tensor) -> Tensor:
    """A value in the dtype and shape of the variable that is to hold it."""
    if value.dtype.is_float and not variable.dtype.has_gradient:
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


def _update(
    name: str, x: Tensor, indices: Tensor, values: Tensor, combine: str | None, axis: int = 0
) -> Tensor:
    return _stored(x, scattering.with_slices(name, x, indices, values, axis, combine), name)


def scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Store `updates` in the rows `indices` of `input_x`, in place."""
    return _update("scatter_update", input_x, indices, updates, None)


def scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Add `updates` to the rows `indices` of `input_x`, in place. A repeated row receives each."""
    return _update("scatter_add", input_x, indices, updates, "add")


def scatter_sub(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Subtract `updates` in the rows `indices` of `input_x`, in place."""
    return _update("scatter_sub", input_x, indices, updates, "subtract")


def scatter_mul(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Multiply by `updates` in the rows `indices` of `input_x`, in place."""
    return _update("scatter_mul", input_x, indices, updates, "multiply")


def scatter_div(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Divide by `updates` in the rows `indices` of `input_x`, in place."""
    return _update("scatter_div", input_x, indices, updates, "divide")


def scatter_max(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Take the maximum with `updates` in the rows `indices` of `input_x`, in place."""
    return _update("scatter_max", input_x, indices, updates, "maximum")


def scatter_min(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Take the minimum with `updates` in the rows `indices` of `input_x`, in place."""
    return _update("scatter_min", input_x, indices, updates, "minimum")


def index_add(
    x: Tensor, indices: Tensor, y: Tensor, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Add the slices of `y` to those of `x` at `indices` along an axis, in place.

    The last two arguments are hints: the result is always deterministic, and indices are always checked.
    """
    return _update("index_add", x, indices, y, "add", axis)


def inplace_index_add(var: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Another name for `index_add`."""
    return index_add(var, indices, updates, axis)


def _in_place(function: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    name = function.__name__.replace("tensor_scatter", "scatter_nd")

    def update(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
        return _stored(input_x, function(input_x, indices, updates), name)

    update.__name__ = update.__qualname__ = name
    update.__doc__ = f"`{function.__name__}` in place. The result is deterministic without `use_locking`."
    return update


scatter_nd_update = _in_place(scattering.tensor_scatter_update)
scatter_nd_add = _in_place(scattering.tensor_scatter_add)
scatter_nd_sub = _in_place(scattering.tensor_scatter_sub)
scatter_nd_mul = _in_place(scattering.tensor_scatter_mul)
scatter_nd_div = _in_place(scattering.tensor_scatter_div)
scatter_nd_max = _in_place(scattering.tensor_scatter_max)
scatter_nd_min = _in_place(scattering.tensor_scatter_min)
