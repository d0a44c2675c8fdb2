"""Checks that turn the many spellings of sizes, axes and dtypes into one. `operator` is named in errors."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from mycena.common.data import Handle
from mycena.common.errors import bad_call
from mycena.ir.dtypes import DType, as_dtype
from mycena.ir.extents import Polynomial


def integer(value: Any, operator: str, name: str) -> Any:
    """An int, or a symbolic extent that stays symbolic."""
    if type(value) is int or type(value) is Polynomial:
        return value
    try:
        return index(value)
    except TypeError:
        raise bad_call(TypeError, operator, f"'{name}' must be an integer, but got {value!r}.") from None


def integers(values: Any, operator: str, name: str) -> tuple[Any, ...]:
    """A tuple, from a sequence or tensor of integers or from a single one."""
    if isinstance(values, Handle | np.ndarray):
        values = values.tolist()  # type: ignore[union-attr]
    if not isinstance(values, tuple | list | range):
        values = (values,)
    return tuple([value if type(value) is int else integer(value, operator, name) for value in values])


def sizes(values: Any, operator: str, name: str) -> tuple[Any, ...]:
    """`integers`, none of which is negative."""
    result = integers(values, operator, name)
    if any(size < 0 for size in result):
        raise bad_call(ValueError, operator, f"'{name}' cannot be negative, but got {values}.")
    return result


def axis_of(axis: Any, rank: int, operator: str) -> int:
    """One of `rank` axes, counted from the first."""
    axis = index(integer(axis, operator, "axis"))
    if not -rank <= axis < rank:
        allowed = f"it must be from {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise bad_call(ValueError, operator, f"axis {axis} is out of range: {allowed}.")
    return axis % rank


def axes_of(axes: Any, rank: int, operator: str) -> tuple[int, ...]:
    """Distinct axes, in the order given."""
    result = tuple([axis_of(axis, rank, operator) for axis in integers(axes, operator, "axis")])
    if len(set(result)) < len(result):
        raise bad_call(ValueError, operator, f"an axis is repeated in {axes}.")
    return result


def dtype_of(spelling: Any, operator: str, default: DType | None = None) -> DType:
    """A dtype, from itself, its name, or a NumPy or Python type."""
    if spelling is None and default is not None:
        return default
    try:
        return as_dtype({"float": float, "int": int}.get(spelling, spelling))
    except TypeError:
        message = f"'dtype' must be a dtype such as mindspore.float32, but got {spelling!r}."
        raise bad_call(TypeError, operator, message) from None


def unpacked(arguments: Sequence[Any]) -> Any:
    """What was passed either as `f(a, b)` or as `f((a, b))`."""
    return arguments[0] if len(arguments) == 1 else arguments


def replaced(shape: Sequence[Any], axis: int, *extents: Any) -> tuple[Any, ...]:
    """A shape with any number of extents in place of one."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])
