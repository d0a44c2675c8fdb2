"""Padding, in all of NumPy's modes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mycena import ops
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import float64
from mycena.numpy.conversion import asarray
from mycena.numpy.shapes import apply_along_axis

__all__ = ["pad"]


def _median(x: Tensor, axis: int, keep: bool) -> Tensor:
    ordered, extent = ops.sort(x, axis)[0], x.shape[axis]
    return ops.mean(ordered[(extent - 1) // 2 : extent // 2 + 1], axis, keep)


_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": ops.amax, "minimum": ops.amin, "mean": ops.mean, "median": _median,
}  # fmt: skip
_MODES = ("constant", "empty", "edge", "wrap", "reflect", "symmetric", "linear_ramp", *_STATISTICS)


def _pairs(values: Any, rank: int, name: str) -> list[list[Any]]:
    """A (before, after) pair for each axis, from one number, one pair, or one of either for each axis."""
    given = values.tolist() if isinstance(values, Tensor) else values
    try:
        return np.broadcast_to(np.array(given, object), (rank, 2)).tolist()
    except ValueError:
        raise bad_call(
            ValueError, "pad", f"'{name}' must give pairs for {rank} axes, but is {given}."
        ) from None


def _mirrored(x: Tensor, width: int, mode: str, odd: bool) -> Tensor:
    """The `width` rows that come before `x`, mirroring again whenever they run out."""
    skip, extent = int(mode == "reflect" and x.shape[0] > 1), x.shape[0]
    while x.shape[0] < extent + width:
        image = x[skip:extent][::-1]
        x = ops.concat([2 * x[:1] - image if odd else image, x])
    return x[-extent - width : -extent]


def _border(x: Tensor, width: int, mode: str, setting: Any, odd: bool) -> Tensor:
    """The rows to put before `x`. `setting` is the mode's constant, end value or number of rows to read."""
    if mode in ("reflect", "symmetric"):
        return _mirrored(x, width, mode, odd)
    if mode == "wrap":
        return ops.gather(x, ops.arange(-width, 0) % x.shape[0], 0)
    if mode == "linear_ramp":
        share = ops.reshape(ops.arange(width, dtype=float64) / width, (width, *[1] * (x.ndim - 1)))
        rows = setting + (ops.cast(x[:1], float64) - setting) * share
        rows = rows if x.dtype.is_float else ops.floor(rows)
    elif mode in _STATISTICS:
        averages = mode in ("mean", "median") and not x.dtype.is_float
        rows = _STATISTICS[mode](ops.cast(x[:setting], float64 if averages else x.dtype), 0, True)
        rows = ops.round(rows) if averages else rows
    else:
        rows = x[:1] if mode == "edge" else asarray(setting, x.dtype)
    return ops.broadcast_to(ops.cast(rows, x.dtype), (width, *x.shape[1:]))


def _by_function(x: Tensor, widths: list[list[int]], function: Callable[..., Any], options: Any) -> Tensor:
    def filled(line: Tensor, axis: int) -> Tensor:
        line = line.copy()
        result = function(line, tuple(widths[axis]), axis, options)
        return line if result is None else result

    x = pad(x, widths)
    for axis in range(x.ndim):
        x = apply_along_axis(filled, axis, x, axis)
    return x


def pad(
    arr: Any,
    pad_width: Any,
    mode: str | Callable[..., Any] = "constant",
    stat_length: Any = None,
    constant_values: Any = 0,
    end_values: Any = 0,
    reflect_type: str = "even",
    **kwargs: Any,
) -> Tensor:
    """Widen each axis, from the first, by a (before, after) pair of widths.

    `mode` is constant, empty, edge, wrap, reflect, symmetric, linear_ramp, maximum, minimum, mean, median, or
    a function `(vector, widths, axis, kwargs)` that fills in the ends of a vector.
    """
    x = asarray(arr)
    widths = _pairs(pad_width, x.ndim, "pad_width")
    if any(width < 0 for pair in widths for width in pair):
        raise bad_call(ValueError, "pad", f"'pad_width' cannot be negative, but got {pad_width}.")
    if callable(mode):
        return _by_function(x, widths, mode, kwargs)
    if mode not in _MODES or reflect_type not in ("even", "odd") or kwargs:
        message = f"'mode' must be one of {_MODES} and 'reflect_type' 'even' or 'odd', with no other options."
        raise bad_call(ValueError, "pad", message)
    if mode in ("constant", "empty") and isinstance(constant_values, int | float):
        return ops.pad(x, [width for pair in reversed(widths) for width in pair], value=constant_values)
    given = stat_length if mode in _STATISTICS else end_values if mode == "linear_ramp" else constant_values
    odd = reflect_type == "odd"
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, _pairs(given, x.ndim, mode))):
        if not x.shape[axis] and (before or after) and mode not in ("constant", "empty"):
            raise bad_call(ValueError, "pad", f"an empty axis cannot be padded in mode '{mode}'.")
        x = ops.movedim(x, axis, 0)
        head = [_border(x, before, mode, first, odd)] if before else []
        tail = [_border(x[::-1], after, mode, last, odd)[::-1]] if after else []
        x = ops.movedim(ops.concat([*head, x, *tail]), 0, axis)
    return x
