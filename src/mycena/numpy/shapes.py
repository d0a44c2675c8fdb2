"""Reshaping, joining, cutting and rearranging."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mycena import ops
from mycena.common import modes
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.numpy.conversion import asarray
from mycena.ops.parsing import axes_of, axis_of, integers, sizes
from mycena.ops.reductions import Axis
from mycena.primitives.elementwise import broadcast_shapes

__all__ = [
    "append", "apply_along_axis", "apply_over_axes", "array_split", "atleast_1d", "atleast_2d", "atleast_3d",
    "broadcast_arrays", "broadcast_to", "column_stack", "concatenate", "diag", "diagflat", "diagonal",
    "dsplit", "dstack", "expand_dims", "flip", "fliplr", "flipud", "hsplit", "hstack", "moveaxis", "ravel",
    "repeat", "reshape", "roll", "rollaxis", "rot90", "size", "split", "squeeze", "stack", "swapaxes", "tile",
    "transpose", "tril", "triu", "vsplit", "vstack",
]  # fmt: skip

Ints = int | Sequence[int]
_MOST_AXES = 32
"""An axis from here on stands for None in `concatenate`, as it once did in NumPy."""


def size(a: Any, axis: int | None = None) -> int:
    """The number of elements, or the extent of one axis."""
    a = asarray(a)
    return a.size if axis is None else a.shape[axis_of(axis, a.ndim, "size")]


def reshape(x: Any, new_shape: Ints) -> Tensor:
    return ops.reshape(asarray(x), new_shape)


def ravel(x: Any) -> Tensor:
    return ops.ravel(asarray(x))


def squeeze(a: Any, axis: Axis = None) -> Tensor:
    return ops.squeeze(asarray(a), axis)


def expand_dims(a: Any, axis: Ints) -> Tensor:
    """Insert axes of extent one, at these positions of the result."""
    a = asarray(a)
    for position in sorted(axes_of(axis, a.ndim + len(integers(axis, "expand_dims", "axis")), "expand_dims")):
        a = ops.expand_dims(a, position)
    return a


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    return ops.transpose(asarray(a), axes)


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    return ops.swapaxes(asarray(x), axis1, axis2)


def moveaxis(a: Any, source: Ints, destination: Ints) -> Tensor:
    return ops.movedim(asarray(a), source, destination)


def rollaxis(x: Any, axis: int, start: int = 0) -> Tensor:
    """Move an axis to just before the one that is now at `start`."""
    x = asarray(x)
    axis = axis_of(axis, x.ndim, "rollaxis")
    start = start if start == x.ndim else axis_of(start, x.ndim, "rollaxis")
    return ops.movedim(x, axis, start - (axis < start))


def broadcast_to(array: Any, shape: Ints) -> Tensor:
    return ops.broadcast_to(asarray(array), sizes(shape, "broadcast_to", "shape"))


def broadcast_arrays(*args: Any) -> list[Tensor]:
    """Views of the arguments that all have one shape."""
    tensors = list(map(asarray, args))
    try:
        shape = broadcast_shapes(*(x.shape for x in tensors))
    except ValueError as error:
        raise bad_call(ValueError, "broadcast_arrays", str(error)) from None
    return [broadcast_to(x, shape) for x in tensors]  # type: ignore[arg-type]


def _each(function: Callable[[Tensor], Any], things: Sequence[Any]) -> Any:
    results = [function(asarray(thing)) for thing in things]
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Any) -> Any:
    """Each argument with at least one axis: a tensor for one argument, and otherwise a list."""
    return _each(ops.atleast_1d, arys)


def atleast_2d(*arys: Any) -> Any:
    """As `atleast_1d`. A vector becomes a row."""
    return _each(ops.atleast_2d, arys)


def atleast_3d(*arys: Any) -> Any:
    """As `atleast_2d`, with a last axis added too."""
    return _each(ops.atleast_3d, arys)


# Joining and cutting


def _pieces(arrays: Any) -> list[Tensor]:
    """A tensor stands for its rows."""
    return list(map(asarray, arrays))


def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    """Join along an axis, or with None, end to end after flattening."""
    if axis is None or axis >= _MOST_AXES:
        return ops.concat(list(map(ravel, arrays)))
    return ops.concat(_pieces(arrays), axis)


def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return concatenate((arr, values), axis)


def stack(arrays: Any, axis: int = 0) -> Tensor:
    return ops.stack(_pieces(arrays), axis)


def vstack(tup: Any) -> Tensor:
    return ops.vstack(_pieces(tup))


def hstack(tup: Any) -> Tensor:
    return ops.hstack(_pieces(tup))


def dstack(tup: Any) -> Tensor:
    return ops.dstack(_pieces(tup))


def column_stack(tup: Any) -> Tensor:
    return ops.column_stack(_pieces(tup))


def array_split(x: Any, indices_or_sections: Ints, axis: int = 0) -> tuple[Tensor, ...]:
    """Cut into so many pieces of nearly equal size, or at the positions listed."""
    cuts = indices_or_sections.tolist() if isinstance(indices_or_sections, Tensor) else indices_or_sections
    return ops.tensor_split(asarray(x), cuts, axis)


def split(x: Any, indices_or_sections: Ints, axis: int = 0) -> tuple[Tensor, ...]:
    """As `array_split`, but a number of pieces must divide the axis evenly."""
    pieces = array_split(x, indices_or_sections, axis)
    if isinstance(indices_or_sections, int) and size(x, axis) % indices_or_sections:
        message = f"an axis of extent {size(x, axis)} cannot be cut into {indices_or_sections} equal pieces."
        raise bad_call(ValueError, "split", message)
    return pieces


def vsplit(x: Any, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    return split(x, indices_or_sections, 0)


def hsplit(x: Any, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    x = asarray(x)
    return split(x, indices_or_sections, 1 if x.ndim > 1 else 0)


def dsplit(x: Any, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    return split(x, indices_or_sections, 2)


# Rearranging


def tile(a: Any, reps: Ints) -> Tensor:
    return ops.tile(asarray(a), integers(reps, "tile", "reps"))


def repeat(a: Any, repeats: Ints, axis: int | None = None) -> Tensor:
    return ops.repeat_interleave(asarray(a), repeats, axis)


def flip(m: Any, axis: Axis = None) -> Tensor:
    m = asarray(m)
    return ops.flip(m, range(m.ndim) if axis is None else axis)


def flipud(m: Any) -> Tensor:
    return flip(m, 0)


def fliplr(m: Any) -> Tensor:
    return flip(m, 1)


def roll(a: Any, shift: Ints, axis: Axis = None) -> Tensor:
    """Shift elements round along axes, or along the flattened tensor. One shift serves every axis."""
    shifts = integers(shift, "roll", "shift")
    if axis is None:
        return ops.roll(asarray(a), sum(shifts))
    axes = integers(axis, "roll", "axis")
    count = max(len(shifts), len(axes))
    shifts, axes = (each * count if len(each) == 1 else each for each in (shifts, axes))
    return ops.roll(asarray(a), shifts, axes)


def rot90(a: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    return ops.rot90(asarray(a), k, axes)


def tril(m: Any, k: int = 0) -> Tensor:
    return ops.tril(_as_matrices(m), k)


def triu(m: Any, k: int = 0) -> Tensor:
    return ops.triu(_as_matrices(m), k)


def _as_matrices(m: Any) -> Tensor:
    m = asarray(m)
    return ops.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return ops.diagonal(asarray(a), offset, axis1, axis2)


def diagflat(v: Any, k: int = 0) -> Tensor:
    return ops.diagflat(asarray(v), k)


def diag(v: Any, k: int = 0) -> Tensor:
    """A matrix with a vector on diagonal `k`, or that diagonal of a matrix."""
    return asarray(v).diag(k)


# Applying functions


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Call `func1d` on each vector along `axis`. The axes of its results take the place of that one."""
    arr = asarray(arr)
    axis = axis_of(axis, arr.ndim, "apply_along_axis")
    lines = ops.movedim(arr, axis, -1)
    if 0 in lines.shape[:-1]:
        raise bad_call(ValueError, "apply_along_axis", f"shape {arr.shape} has no vectors along axis {axis}.")
    rows = ops.flatten(lines, start_dim=0, end_dim=-2) if arr.ndim > 1 else ops.expand_dims(lines, 0)
    results = stack([modes.call_user(func1d, row, *args, **kwargs) for row in rows])
    results, count = ops.reshape(results, lines.shape[:-1] + results.shape[1:]), results.ndim - 1
    return ops.movedim(results, range(results.ndim - count, results.ndim), range(axis, axis + count))


def apply_over_axes(func: Callable[[Tensor, int], Tensor], a: Any, axes: Ints) -> Tensor:
    """Call `func(a, axis)` for each axis in turn, putting back any axis that it removes."""
    a = asarray(a)
    for given in integers(axes, "apply_over_axes", "axes"):
        axis = axis_of(given, a.ndim, "apply_over_axes")
        result = modes.call_user(func, a, axis)
        if result.ndim not in (a.ndim, a.ndim - 1):
            message = f"the function may remove one axis at most, but made {result.shape} of {a.shape}."
            raise bad_call(ValueError, "apply_over_axes", message)
        a = result if result.ndim == a.ndim else ops.expand_dims(result, axis)
    return a
