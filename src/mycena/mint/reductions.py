"""Reductions, scans and sorting. Indices and counts are int64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mycena import ops
from mycena.common import overloads
from mycena.common.dispatch import as_tensor
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import int64
from mycena.ops import searching, sorting
from mycena.ops.reductions import Axis, mean_method

__all__ = [
    "all", "amax", "amin", "any", "argmin", "argsort", "bincount", "count_nonzero", "cummax", "cummin",
    "cumsum", "kthvalue", "max", "mean", "median", "min", "nansum", "norm", "prod", "sort", "std", "std_mean",
    "topk", "unique", "var", "var_mean",
]  # fmt: skip

Pair = tuple[Tensor, Tensor]

unique = overloads.unique


def all(input: Tensor, dim: Axis = None, keepdim: bool = False) -> Tensor:
    return ops.all(input, dim, keepdim)


def any(input: Tensor, dim: Axis = None, keepdim: bool = False) -> Tensor:
    return ops.any(input, dim, keepdim)


def count_nonzero(input: Tensor, dim: Axis = None) -> Tensor:
    return ops.count_nonzero(input, dim, dtype=int64)


def prod(input: Tensor, dim: Axis = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return ops.prod(input, dim, keepdim, dtype)


def nansum(input: Tensor, dim: Axis = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return ops.nansum(input, dim, keepdim, dtype=dtype)


def mean(input: Tensor, dim: Axis = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return mean_method(input, dim, keepdim, dtype=dtype)


def var(input: Tensor, dim: Axis = None, *, correction: int = 1, keepdim: bool = False) -> Tensor:
    """The variance, which by default divides by one less than the number of elements."""
    return ops.var(input, dim, correction, keepdim)


def std(input: Tensor, dim: Axis = None, *, correction: int = 1, keepdim: bool = False) -> Tensor:
    """The square root of `var`."""
    return ops.std(input, dim, correction, keepdim)


def var_mean(input: Tensor, dim: Axis = None, *, correction: int = 1, keepdim: bool = False) -> Pair:
    return ops.var_mean(input, dim, correction, keepdim)


def std_mean(input: Tensor, dim: Axis = None, *, correction: int = 1, keepdim: bool = False) -> Pair:
    return ops.std_mean(input, dim, correction, keepdim)


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Axis = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    """The norm of order `p` of the elements along `dim` taken as one vector, or a matrix's "nuc" norm."""
    if p is None or isinstance(p, str):
        return ops.norm(input, None if p == "fro" else p, dim, keepdim, dtype=dtype)
    return ops.vector_norm(input, p, dim, keepdim, dtype=dtype)


# Extremes


def amax(input: Tensor, dim: Axis = (), keepdim: bool = False) -> Tensor:
    return ops.amax(input, dim, keepdim)


def amin(input: Tensor, dim: Axis = (), keepdim: bool = False) -> Tensor:
    return ops.amin(input, dim, keepdim)


def _extreme(
    along: Callable[..., Pair], pairwise: Callable[..., Tensor], x: Tensor, by: Any, keep: bool
) -> Any:
    if isinstance(by, Tensor):
        return pairwise(x, by)
    return along(x, None, keep)[0] if by is None else along(x, by, keep)


def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The greatest element; with `dim`, the values and indices along it; with a tensor, `maximum`."""
    return _extreme(ops.max, ops.maximum, input, dim if other is None else other, keepdim)


def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The least element, with the three forms of `max`."""
    return _extreme(ops.min, ops.minimum, input, dim if other is None else other, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return ops.cast(ops.argmin(input, dim, keepdim), int64)


# Scans


def cumsum(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """Running sums. By default integers widen to int64."""
    return ops.cumsum(input, dim, dtype or (int64 if as_tensor(input, "cumsum").dtype.is_integer else None))


def cummax(input: Tensor, dim: int) -> Pair:
    return ops.cummax(input, dim)


def cummin(input: Tensor, dim: int) -> Pair:
    values, indices = ops.cummin(input, dim)
    return values, ops.cast(indices, int64)


# Sorting. Every sort is stable, and the top elements always come best first.


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Pair:
    return sorting.leading(input, dim, descending=descending)


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return sort(input, dim, descending)[1]


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Pair:
    return sorting.leading(input, dim, k, descending=largest, name="topk")


def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    return sorting.kthvalue(input, k, dim, keepdim)


def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two. With `dim`, the values and indices along it."""
    return ops.median(ops.ravel(input))[0] if dim is None else ops.median(input, dim, keepdim)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from zero occurs in a vector, or the sum of its weights."""
    return searching.bincount(input, weights, minlength, dtype=int64 if weights is None else weights.dtype)
