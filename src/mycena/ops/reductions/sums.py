"""Sums, products, means and truth."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import Composite, Definition, composite
from mycena.ir.dtypes import DType, bool_, float32, float64, int32, int64, uint64, widened
from mycena.ops import core, elementwise
from mycena.ops.core import converted, masked
from mycena.ops.parsing import dtype_of
from mycena.ops.promotion import float_dtype
from mycena.ops.reductions.axes import (
    Axes,
    Axis,
    count_over,
    either,
    method_axes,
    optional_dtype,
    over,
    shaped,
)

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "all", "any", "count_nonzero", "mean", "nanmean", "nansum", "prod", "reduce_mean", "reduce_sum", "sum",
]  # fmt: skip


# Sums and products


def _accumulation(name: str, combine: str) -> Definition:
    def body(x: Tensor, *, axes: Axes, keep: bool, dtype: DType | None) -> Tensor:
        if dtype is None:
            widens = x.dtype.kind in ("bool", "signed") or (x.dtype.is_integer and x.dtype.bits == 8)
            dtype = int64 if widens else x.dtype
        reduced = core.reduce(converted(converted(x, dtype), widened(dtype)), axes=axes, combine=combine)
        return shaped(converted(reduced, dtype), axes, keep)

    return Definition(Composite(name, body))


_sum, _prod = _accumulation("sum", "add"), _accumulation("prod", "multiply")


def sum(input: Tensor, dim: Axis = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum, after converting to `dtype`. By default Bool, uint8 and signed integers widen to int64."""
    return _sum(input, **over("sum", input, dim, keepdim), dtype=optional_dtype(dtype, "sum"))


def sum_method(
    input: Tensor,
    axis: Axis = None,
    dtype: Any = None,
    keepdims: bool | None = None,
    initial: float | None = None,
    *,
    dim: Axis = None,
    keepdim: bool | None = None,
) -> Tensor:
    """The sum, plus `initial`. Both `x.sum(dim, keepdim)` and `x.sum(axis, dtype, keepdims)` work."""
    if type(dtype) is bool:
        dtype, keepdim = None, either("sum", {"the second argument": dtype, "keepdim": keepdim})
    total = sum(input, *method_axes("sum", axis, dim, keepdims=keepdims, keepdim=keepdim), dtype=dtype)
    return total if initial is None else converted(total + initial, total.dtype)


def reduce_sum(x: Tensor, axis: Axis = ()) -> Tensor:
    """The sum in the dtype of `x`, so that narrow integers wrap."""
    return _sum(x, **over("reduce_sum", x, axis, False), dtype=x.dtype)


def prod(input: Tensor, axis: Axis = None, keep_dims: bool = False, dtype: Any = None) -> Tensor:
    """The product, with dtypes as for `sum`."""
    return _prod(input, **over("prod", input, axis, keep_dims), dtype=optional_dtype(dtype, "prod"))


def prod_method(
    input: Tensor,
    axis: Axis = None,
    keep_dims: bool | None = None,
    dtype: Any = None,
    *,
    dim: Axis = None,
    keepdim: bool | None = None,
) -> Tensor:
    """The product, with dtypes as for `sum`."""
    return prod(input, *method_axes("prod", axis, dim, keep_dims=keep_dims, keepdim=keepdim), dtype)


def mean_along(x: Tensor, axes: Axes) -> Tensor:
    return core.total(x, axes) / count_over(x, axes)


@composite
def _mean(x: Tensor, *, axes: Axes, keep: bool, dtype: DType | None) -> Tensor:
    dtype = dtype or (float32 if x.dtype is bool_ else x.dtype)
    x = converted(x, dtype)
    if dtype.is_integer:
        total = core.total(converted(x, int64 if dtype.kind == "signed" else uint64), axes)
        average = elementwise.truncate_div(total, count_over(x, axes))
    else:
        average = mean_along(converted(x, widened(dtype)), axes)
    return shaped(converted(average, dtype), axes, keep)


def mean(x: Tensor, axis: Axis = None, keep_dims: bool = False) -> Tensor:
    """The mean. That of integers is an integer, rounded towards zero."""
    return _mean(x, **over("mean", x, axis, keep_dims), dtype=None)


def mean_method(
    input: Tensor,
    axis: Axis = None,
    keep_dims: bool | None = None,
    *,
    dim: Axis = None,
    keepdim: bool | None = None,
    keepdims: bool | None = None,
    dtype: Any = None,
) -> Tensor:
    """The mean, after converting to `dtype`. That of integers is an integer, rounded towards zero."""
    axis, keep = method_axes("mean", axis, dim, keep_dims=keep_dims, keepdim=keepdim, keepdims=keepdims)
    return _mean(input, **over("mean", input, axis, keep), dtype=optional_dtype(dtype, "mean"))


def reduce_mean(x: Tensor, axis: Axis = ()) -> Tensor:
    return mean(x, axis)


@composite
def _nansum(x: Tensor, *, axes: Axes, keep: bool, dtype: DType | None) -> Tensor:
    return _sum(
        masked(x, x == x), axes=axes, keep=keep, dtype=dtype or (int64 if x.dtype is bool_ else x.dtype)
    )


def nansum(input: Tensor, axis: Axis = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    return _nansum(input, **over("nansum", input, axis, keepdims), dtype=optional_dtype(dtype, "nansum"))


@composite
def _nanmean(x: Tensor, *, axes: Axes, keep: bool, dtype: DType | None) -> Tensor:
    dtype = dtype or float_dtype(x)
    x = converted(x, float64 if dtype is float64 else widened(float_dtype(x)))
    average = core.total(masked(x, x == x), axes) / core.total(converted(x == x, x.dtype), axes)
    return shaped(converted(average, dtype), axes, keep)


def nanmean(input: Tensor, axis: Axis = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    return _nanmean(input, **over("nanmean", input, axis, keepdims), dtype=optional_dtype(dtype, "nanmean"))


# Truth


@composite
def _count_nonzero(x: Tensor, *, axes: Axes, keep: bool, dtype: DType) -> Tensor:
    return converted(_sum(converted(x, bool_), axes=axes, keep=keep, dtype=int64), dtype)


def count_nonzero(x: Tensor, axis: Axis = (), keep_dims: bool = False, dtype: Any = int32) -> Tensor:
    return _count_nonzero(
        x, **over("count_nonzero", x, axis, keep_dims), dtype=dtype_of(dtype, "count_nonzero")
    )


_any, _all = _accumulation("any", "add"), _accumulation("all", "multiply")


def any(input: Tensor, axis: Axis = None, keep_dims: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return _any(input, **over("any", input, axis, keep_dims), dtype=bool_)


def all(input: Tensor, axis: Axis = None, keep_dims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _all(input, **over("all", input, axis, keep_dims), dtype=bool_)


def any_method(
    input: Tensor,
    axis: Axis = None,
    keep_dims: bool | None = None,
    *,
    dim: Axis = None,
    keepdim: bool | None = None,
) -> Tensor:
    """Whether any element is nonzero."""
    return any(input, *method_axes("any", axis, dim, keep_dims=keep_dims, keepdim=keepdim))


def all_method(
    input: Tensor,
    axis: Axis = None,
    keep_dims: bool | None = None,
    *,
    dim: Axis = None,
    keepdim: bool | None = None,
) -> Tensor:
    """Whether every element is nonzero."""
    return all(input, *method_axes("all", axis, dim, keep_dims=keep_dims, keepdim=keepdim))
