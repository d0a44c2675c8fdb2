"""Tensors filled by a rule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mycena.common.data import Handle
from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import DType, float32, float64, int64
from mycena.ir.extents import Extent, Polynomial, Shape
from mycena.ops import core
from mycena.ops.parsing import dtype_of, sizes
from mycena.ops.promotion import floating, in_dtype, result_dtype

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "arange", "dyn_shape", "eps", "eye", "fill", "fills", "full", "full_like", "linspace", "logspace", "ones",
    "ones_like", "zeros", "zeros_like",
]  # fmt: skip


def zeros(size: int | Sequence[int] | Tensor, dtype: DType | None = None) -> Tensor:
    """Zeros, by default of float32."""
    return core.full(value=0, dtype=dtype_of(dtype, "zeros", float32), shape=sizes(size, "zeros", "size"))


def ones(shape: int | Sequence[int] | Tensor, dtype: DType | None = None) -> Tensor:
    """Ones, by default of float32."""
    return core.full(value=1, dtype=dtype_of(dtype, "ones", float32), shape=sizes(shape, "ones", "shape"))


@composite
def _full(value: Tensor, *, dtype: DType | None, shape: Shape) -> Tensor:
    return core.broadcast(core.reshape(core.converted(value, dtype or result_dtype(value)), ()), shape=shape)


def full(size: int | Sequence[int] | Tensor, fill_value: Any, *, dtype: DType | None = None) -> Tensor:
    """One value in every element. By default the dtype is that of `Tensor(fill_value)`."""
    return _full(fill_value, dtype=dtype and dtype_of(dtype, "full"), shape=sizes(size, "full", "size"))


def fill(type: DType, shape: Sequence[int] | Tensor, value: Any) -> Tensor:
    """`full`, with its arguments in another order."""
    return full(shape, value, dtype=type)


def zeros_like(input: Tensor, *, dtype: DType | None = None) -> Tensor:
    """Zeros in the shape, and by default the dtype, of `input`."""
    return zeros(as_tensor(input, "zeros_like").shape, dtype or input.dtype)


def ones_like(input: Tensor, *, dtype: DType | None = None) -> Tensor:
    """Ones in the shape, and by default the dtype, of `input`."""
    return ones(as_tensor(input, "ones_like").shape, dtype or input.dtype)


def full_like(input: Tensor, fill_value: Any, *, dtype: DType | None = None) -> Tensor:
    """One value in the shape, and by default the dtype, of `input`."""
    return full(as_tensor(input, "full_like").shape, fill_value, dtype=dtype or input.dtype)


def positions_along(axis: int, extent: Extent, rank: int) -> Tensor:
    """0, 1, 2 and so on along one of `rank` axes. The others have extent one."""
    shape = tuple(extent if position == axis else 1 for position in range(rank))
    return core.reshape(core.iota(count=extent, dtype=int64), shape)


@composite
def _arange(start: Tensor, step: Tensor, *, count: Extent, dtype: DType) -> Tensor:
    wide = float64 if start.dtype.is_float or step.dtype.is_float else int64
    steps = core.iota(count=count, dtype=wide) * core.converted(step, wide)
    return core.converted(core.converted(start, wide) + steps, dtype)


def _finite_number(value: Any, name: str) -> Any:
    number = value.item() if isinstance(value, Handle | np.generic) else value  # type: ignore[union-attr]
    if not isinstance(number, int | float | Polynomial):
        raise bad_call(TypeError, "arange", f"'{name}' must be a number, but got {value!r}.")
    if isinstance(number, float) and not math.isfinite(number):
        raise bad_call(ValueError, "arange", f"'{name}' must be finite, but got {number}.")
    return number


def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: DType | None = None) -> Tensor:
    """Numbers from `start` up to but not including `end`: int64, or float32 if any argument is a float."""
    start, end = (0, start) if end is None else (start, end)
    start, end, step = map(_finite_number, (start, end, step), ("start", "end", "step"))
    if step == 0:
        raise bad_call(ValueError, "arange", "'step' cannot be zero.")
    floats = any(isinstance(number, float) for number in (start, end, step))
    count = math.ceil((end - start) / step) if floats else -((start - end) // step)
    dtype = dtype_of(dtype, "arange", float32 if floats else int64)
    return _arange(start, step, count=max(count, 0), dtype=dtype)


@composite
def _linspace(start: Tensor, end: Tensor, *, count: Extent) -> Tensor:
    first, last = (core.reshape(core.converted(x, float64), ()) for x in (start, end))
    position = core.iota(count=count, dtype=float64)
    values = first + position * ((last - first) / max(count - 1, 1))
    if count > 1:
        values = core.select(position == count - 1, last, values)
    return core.converted(values, floating(start, end)[0].dtype)


def linspace(start: Tensor | float, end: Tensor | float, steps: int) -> Tensor:
    """`steps` evenly spaced numbers, including both ends."""
    return _linspace(start, end, count=sizes([steps], "linspace", "steps")[0])


@composite
def _eye(*, shape: Shape, dtype: DType) -> Tensor:
    return core.converted(positions_along(0, shape[0], 2) == positions_along(1, shape[1], 2), dtype)


def eye(n: int, m: int | None = None, dtype: DType | None = None) -> Tensor:
    """A matrix of `n` rows and `m` columns, or square, with ones on its diagonal."""
    shape = sizes((n, n if m is None else m), "eye", "n and m")
    return _eye(shape=shape, dtype=dtype_of(dtype, "eye", float32))


@composite
def _logspace(start: Tensor, end: Tensor, base: Tensor, *, count: Extent, dtype: DType) -> Tensor:
    start, end, base = in_dtype(float64, start, end, base)
    return core.converted(core.power(base, _linspace(start, end, count=count)), dtype)


def logspace(start: Any, end: Any, steps: int, base: float = 10, *, dtype: Any = float32) -> Tensor:
    """`base` to the power of each of `linspace(start, end, steps)`."""
    count = sizes([steps], "logspace", "steps")[0]
    return _logspace(start, end, base, count=count, dtype=dtype_of(dtype, "logspace", float32))


def range_(start: Any, end: Any, step: Any, maxlen: int = 1000000) -> Tensor:
    """`arange`, which refuses to give more than `maxlen` numbers."""
    start, end, step = map(_finite_number, (start, end, step), ("start", "end", "step"))
    if step and (end - start) / step > maxlen:
        raise bad_call(ValueError, "range", f"there would be more than 'maxlen', {maxlen}, numbers.")
    return arange(start, end, step)


def fills(x: Tensor, value: Any) -> Tensor:
    """Another name for `full_like`."""
    return full_like(x, value)


def eps(x: Tensor) -> Tensor:
    """In the shape and dtype of `x`, the gap from one to the next float."""
    if not as_tensor(x, "eps").dtype.is_float:
        raise bad_call(TypeError, "eps", f"the input must hold floats, but its dtype is {x.dtype}.")
    return full_like(x, float(x.dtype.float_info.eps))


def dyn_shape(input_x: Tensor) -> Tensor:
    """The shape, as a vector of int64."""
    extents = [full((1,), extent, dtype=int64) for extent in as_tensor(input_x, "dyn_shape").shape]
    return core.concat(*extents, axis=0) if extents else zeros(0, int64)
