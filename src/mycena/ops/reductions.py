"""Reductions.

An axis argument is an int or a sequence of them; None and `()` both mean every axis. The functions whose
names end in `_method` are for `Tensor`, whose signatures differ from those in `ops`.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mycena import context
from mycena.common.dispatch import Composite, Definition, as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import DType, bool_, float32, float64, int32, int64, uint64, widened
from mycena.ir.extents import Extent, product
from mycena.ops import core, elementwise
from mycena.ops.core import converted, like, masked
from mycena.ops.parsing import axes_of, dtype_of
from mycena.ops.promotion import float_dtype, floating, in_dtype, widening

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "clip_by_global_norm", "clip_by_norm",
    "count_nonzero", "logsumexp", "max", "mean", "min", "nanmean", "nansum", "norm", "prod", "reduce_max",
    "reduce_mean", "reduce_min", "reduce_sum", "std", "std_mean", "sum", "var", "var_mean", "vector_norm",
]  # fmt: skip

Axis = int | Sequence[int] | None
Axes = tuple[int, ...]


def _over(name: str, x: Tensor, axis: Any, keep: Any) -> dict[str, Any]:
    """A reduction's checked attributes: its `axes`, in order, and whether to `keep` them with extent one."""
    rank = as_tensor(x, name).ndim
    if type(keep) is not bool:
        raise bad_call(TypeError, name, f"the flag that keeps axes must be a bool, but got {keep!r}.")
    if type(axis) is int and -rank <= axis < rank:
        return {"axes": (axis % rank,), "keep": keep}
    axes = () if axis is None else axes_of(axis, rank or 1, name)  # A scalar accepts axis 0 and -1.
    return {"axes": tuple(sorted(axes) if axes and rank else range(rank)), "keep": keep}


def _shaped(reduced: Tensor, axes: Axes, keep: bool) -> Tensor:
    if keep:
        return reduced
    return core.reshape(
        reduced, tuple(extent for axis, extent in enumerate(reduced.shape) if axis not in axes)
    )


def _count(x: Tensor, axes: Axes) -> Extent:
    return product(x.shape[axis] for axis in axes)


def _optional(dtype: Any, name: str) -> DType | None:
    return None if dtype is None else dtype_of(dtype, name)


def _either(name: str, spellings: dict[str, Any], default: Any = None) -> Any:
    """The value of an argument that has several names, of which one at most may be used."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise bad_call(TypeError, name, f"{' and '.join(map(repr, spellings))} mean the same; give only one.")
    return given[0] if given else default


def _method_axes(name: str, axis: Axis, dim: Axis, **keep: bool | None) -> tuple[Any, bool]:
    """Methods take both NumPy's names and PyTorch's."""
    return _either(name, {"axis": axis, "dim": dim}), _either(name, keep, False)


# Sums and products


def _accumulation(name: str, combine: str) -> Definition:
    def body(x: Tensor, *, axes: Axes, keep: bool, dtype: DType | None) -> Tensor:
        if dtype is None:
            widens = x.dtype.kind in ("bool", "signed") or (x.dtype.is_integer and x.dtype.bits == 8)
            dtype = int64 if widens else x.dtype
        reduced = core.reduce(converted(converted(x, dtype), widened(dtype)), axes=axes, combine=combine)
        return _shaped(converted(reduced, dtype), axes, keep)

    return Definition(Composite(name, body))


_sum, _prod = _accumulation("sum", "add"), _accumulation("prod", "multiply")


def sum(input: Tensor, dim: Axis = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum, after converting to `dtype`. By default Bool, uint8 and signed integers widen to int64."""
    return _sum(input, **_over("sum", input, dim, keepdim), dtype=_optional(dtype, "sum"))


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
        dtype, keepdim = None, _either("sum", {"the second argument": dtype, "keepdim": keepdim})
    total = sum(input, *_method_axes("sum", axis, dim, keepdims=keepdims, keepdim=keepdim), dtype=dtype)
    return total if initial is None else converted(total + initial, total.dtype)


def reduce_sum(x: Tensor, axis: Axis = ()) -> Tensor:
    """The sum in the dtype of `x`, so that narrow integers wrap."""
    return _sum(x, **_over("reduce_sum", x, axis, False), dtype=x.dtype)


def prod(input: Tensor, axis: Axis = None, keep_dims: bool = False, dtype: Any = None) -> Tensor:
    """The product, with dtypes as for `sum`."""
    return _prod(input, **_over("prod", input, axis, keep_dims), dtype=_optional(dtype, "prod"))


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
    return prod(input, *_method_axes("prod", axis, dim, keep_dims=keep_dims, keepdim=keepdim), dtype)


def _average(x: Tensor, axes: Axes) -> Tensor:
    return core.total(x, axes) / _count(x, axes)


@composite
def _mean(x: Tensor, *, axes: Axes, keep: bool, dtype: DType | None) -> Tensor:
    dtype = dtype or (float32 if x.dtype is bool_ else x.dtype)
    x = converted(x, dtype)
    if dtype.is_integer:
        total = core.total(converted(x, int64 if dtype.kind == "signed" else uint64), axes)
        average = elementwise.truncate_div(total, _count(x, axes))
    else:
        average = _average(converted(x, widened(dtype)), axes)
    return _shaped(converted(average, dtype), axes, keep)


def mean(x: Tensor, axis: Axis = None, keep_dims: bool = False) -> Tensor:
    """The mean. That of integers is an integer, rounded towards zero."""
    return _mean(x, **_over("mean", x, axis, keep_dims), dtype=None)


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
    axis, keep = _method_axes("mean", axis, dim, keep_dims=keep_dims, keepdim=keepdim, keepdims=keepdims)
    return _mean(input, **_over("mean", input, axis, keep), dtype=_optional(dtype, "mean"))


def reduce_mean(x: Tensor, axis: Axis = ()) -> Tensor:
    return mean(x, axis)


@composite
def _nansum(x: Tensor, *, axes: Axes, keep: bool, dtype: DType | None) -> Tensor:
    return _sum(
        masked(x, x == x), axes=axes, keep=keep, dtype=dtype or (int64 if x.dtype is bool_ else x.dtype)
    )


def nansum(input: Tensor, axis: Axis = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    return _nansum(input, **_over("nansum", input, axis, keepdims), dtype=_optional(dtype, "nansum"))


@composite
def _nanmean(x: Tensor, *, axes: Axes, keep: bool, dtype: DType | None) -> Tensor:
    dtype = dtype or float_dtype(x)
    x = converted(x, float64 if dtype is float64 else widened(float_dtype(x)))
    average = core.total(masked(x, x == x), axes) / core.total(converted(x == x, x.dtype), axes)
    return _shaped(converted(average, dtype), axes, keep)


def nanmean(input: Tensor, axis: Axis = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    return _nanmean(input, **_over("nanmean", input, axis, keepdims), dtype=_optional(dtype, "nanmean"))


# Truth


@composite
def _count_nonzero(x: Tensor, *, axes: Axes, keep: bool, dtype: DType) -> Tensor:
    return converted(_sum(converted(x, bool_), axes=axes, keep=keep, dtype=int64), dtype)


def count_nonzero(x: Tensor, axis: Axis = (), keep_dims: bool = False, dtype: Any = int32) -> Tensor:
    return _count_nonzero(
        x, **_over("count_nonzero", x, axis, keep_dims), dtype=dtype_of(dtype, "count_nonzero")
    )


_any, _all = _accumulation("any", "add"), _accumulation("all", "multiply")


def any(input: Tensor, axis: Axis = None, keep_dims: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return _any(input, **_over("any", input, axis, keep_dims), dtype=bool_)


def all(input: Tensor, axis: Axis = None, keep_dims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _all(input, **_over("all", input, axis, keep_dims), dtype=bool_)


def any_method(
    input: Tensor,
    axis: Axis = None,
    keep_dims: bool | None = None,
    *,
    dim: Axis = None,
    keepdim: bool | None = None,
) -> Tensor:
    """Whether any element is nonzero."""
    return any(input, *_method_axes("any", axis, dim, keep_dims=keep_dims, keepdim=keepdim))


def all_method(
    input: Tensor,
    axis: Axis = None,
    keep_dims: bool | None = None,
    *,
    dim: Axis = None,
    keepdim: bool | None = None,
) -> Tensor:
    """Whether every element is nonzero."""
    return all(input, *_method_axes("all", axis, dim, keep_dims=keep_dims, keepdim=keepdim))


# Extremes


class _Extreme:
    """The operators that find one end of the order: the greatest elements, or the least."""

    def __init__(self, name: str, combine: str, pairwise: Definition) -> None:
        self.name = name
        self.combine = combine
        self.pairwise = pairwise
        self.value = Definition(Composite(f"a{name}", self._value))
        self.index = Definition(Composite(f"arg{name}", self._index), differentiable=False)
        self.pair = Definition(Composite(name, self._pair))
        self.pair.gradient(self._pair_gradient)

    def _value(self, x: Tensor, *, axes: Axes, keep: bool) -> Tensor:
        return _shaped(core.reduce(x, axes=axes, combine=self.combine), axes, keep)

    def _index(self, x: Tensor, *, axes: Axes, keep: bool, dtype: DType) -> Tensor:
        # With a NaN the extreme is NaN too and equals nothing, which leaves just the NaNs.
        found = (x == self._value(x, axes=axes, keep=True)) | (x != x)
        positions = _positions(x, axes)
        candidates = core.select(found, positions, like(positions, positions.dtype.limits[1]))
        return _shaped(converted(core.reduce(candidates, axes=axes, combine="minimum"), dtype), axes, keep)

    def _pair(self, x: Tensor, *, axes: Axes, keep: bool) -> tuple[Tensor, Tensor]:
        return self._value(x, axes=axes, keep=keep), self._index(x, axes=axes, keep=keep, dtype=int64)

    @staticmethod
    def _pair_gradient(
        g: tuple[Tensor, None], out: tuple[Tensor, Tensor], x: Tensor, *, axes: Axes, keep: bool
    ) -> Tensor:
        kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
        positions = _positions(x, axes)
        return masked(
            core.reshape(g[0], kept), positions == converted(core.reshape(out[1], kept), positions.dtype)
        )

    def _considered(self, x: Tensor, initial: Any, where: Any) -> Tensor:
        """`x` with `initial` in place of the elements that it beats or that `where` leaves out."""
        masks = where is not None and where is not True
        if initial is None:
            if masks:
                raise bad_call(ValueError, self.name, "'where' needs an 'initial' value too.")
            return x
        x = converted(self.pairwise(x, initial), x.dtype)
        return converted(elementwise.where(where, x, initial), x.dtype) if masks else x

    def values(self, x: Tensor, axis: Axis, keep: bool, initial: Any, where: Any) -> Tensor:
        attributes = _over(self.name, x, axis, keep)
        if initial is not None and _count(x, attributes["axes"]) == 0:
            return converted(_sum(x, **attributes, dtype=None) + initial, x.dtype)
        return self.value(self._considered(x, initial, where), **attributes)

    def indices(self, x: Tensor, axis: int | None, keep: bool, dtype: DType) -> Tensor:
        return self.index(x, **self._along(f"arg{self.name}", x, axis, keep), dtype=dtype)

    def both(self, x: Tensor, axis: Any, keep: bool, initial: Any, where: Any) -> tuple[Tensor, Tensor]:
        if axis is None:
            value = self.values(x, None, keep, initial, where)
            return value, core.full(value=0, dtype=int64, shape=value.shape)
        return self.pair(self._considered(x, initial, where), **self._along(self.name, x, axis, keep))

    @staticmethod
    def _along(name: str, x: Tensor, axis: int | None, keep: bool) -> dict[str, Any]:
        if isinstance(axis, tuple | list):
            raise bad_call(TypeError, name, f"the axis must be an int or None, but got {axis!r}.")
        return _over(name, x, axis, keep)

    def method(self, x: Tensor, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """A call that fits `(dim, keepdim)` gives indices too, unless its meaning is that of graph mode."""
        by_position = (
            arguments and isinstance(arguments[0], int | np.integer) and keywords.keys() <= {"keepdim"}
        )
        paired = "dim" in keywords or (
            by_position and (keywords or context.get_context("mode") != context.GRAPH_MODE)
        )
        return self._method(x, *arguments, **({"return_indices": True} if paired else {}) | keywords)

    def _method(
        self,
        x: Tensor,
        axis: Axis = None,
        keepdims: bool | None = None,
        *,
        dim: int | None = None,
        keepdim: bool | None = None,
        initial: Any = None,
        where: Any = True,
        return_indices: bool = False,
    ) -> Any:
        axis, keep = _method_axes(self.name, axis, dim, keepdims=keepdims, keepdim=keepdim)
        if return_indices:
            return self.both(x, axis, keep, initial, where)
        if (
            isinstance(axis, int)
            and initial is None
            and where is True
            and _count(x, _over(self.name, x, axis, keep)["axes"])
        ):
            # Along one axis the gradient goes to the first extreme, whether or not its index is wanted.
            return self.both(x, axis, keep, None, None)[0]
        return self.values(x, axis, keep, initial, where)


def _positions(x: Tensor, axes: Axes) -> Tensor:
    """Each element's flat index within `axes`, shaped to broadcast against `x`."""
    count = _count(x, axes)
    numbers = core.iota(count=count, dtype=int32 if count < 2**31 else int64)
    return core.reshape(numbers, tuple(extent if axis in axes else 1 for axis, extent in enumerate(x.shape)))


_GREATEST = _Extreme("max", "maximum", elementwise._maximum)
_LEAST = _Extreme("min", "minimum", elementwise._minimum)


def amax(
    input: Tensor, axis: Axis = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
) -> Tensor:
    """The greatest of `initial` and the elements that `where` selects. Ties share the gradient evenly."""
    return _GREATEST.values(input, axis, keepdims, initial, where)


def amin(
    input: Tensor, axis: Axis = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
) -> Tensor:
    """The least of `initial` and the elements that `where` selects. Ties share the gradient evenly."""
    return _LEAST.values(input, axis, keepdims, initial, where)


def aminmax(input: Tensor, *, axis: Axis = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return amin(input, axis, keepdims), amax(input, axis, keepdims)


def reduce_max(x: Tensor, axis: Axis = ()) -> Tensor:
    return amax(x, axis)


def reduce_min(x: Tensor, axis: Axis = ()) -> Tensor:
    return amin(x, axis)


def max(
    input: Tensor, axis: int | None = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
) -> tuple[Tensor, Tensor]:
    """The greatest values along `axis` and their first indices. Without an axis the index is always zero."""
    return _GREATEST.both(input, axis, keepdims, initial, where)


def min(
    input: Tensor, axis: int | None = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
) -> tuple[Tensor, Tensor]:
    """The least values along `axis` and their first indices. Without an axis the index is always zero."""
    return _LEAST.both(input, axis, keepdims, initial, where)


def max_method(input: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """`x.max(dim, keepdim=False)` gives values and indices; in graph mode `x.max(1)` gives only values.

    `x.max(axis=None, keepdims=False, *, initial=None, where=True, return_indices=False)` gives values.
    """
    return _GREATEST.method(input, arguments, keywords)


def min_method(input: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """The least values, with the same two signatures as `max`."""
    return _LEAST.method(input, arguments, keywords)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The int64 index of the first NaN, or else of the first greatest element. Without `dim` it is flat."""
    return _GREATEST.indices(input, dim, keepdim, int64)


def argmin(input: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first NaN, or else of the first least element. Without `axis` it is flat."""
    return _LEAST.indices(input, axis, keepdims, int32 if as_tensor(input, "argmin").size < 2**31 else int64)


def argmax_method(
    input: Tensor,
    axis: int | None = None,
    keepdims: bool | None = None,
    *,
    dim: int | None = None,
    keepdim: bool | None = None,
) -> Tensor:
    """The int64 index of the first NaN, or else of the first greatest element."""
    return argmax(input, *_method_axes("argmax", axis, dim, keepdims=keepdims, keepdim=keepdim))


def argmin_method(
    input: Tensor,
    axis: int | None = None,
    keepdims: bool | None = None,
    *,
    dim: int | None = None,
    keepdim: bool | None = None,
) -> Tensor:
    """The int32 index of the first NaN, or else of the first least element."""
    return argmin(input, *_method_axes("argmin", axis, dim, keepdims=keepdims, keepdim=keepdim))


# Spread


def _root(squares: Tensor, order: float = 2) -> Tensor:
    """The root of a sum of powers. At zero its gradient is zero, so that a norm's is not NaN there."""
    safe = core.select(squares == 0, like(squares, 1), squares)
    return masked(core.sqrt(safe) if order == 2 else safe ** (1 / order), squares != 0)


@composite
@widening
def _var(x: Tensor, *, axes: Axes, keep: bool, ddof: int, root: bool) -> Tensor:
    deviations = x - _average(x, axes)
    variance = core.total(elementwise.square(deviations), axes) / builtins.max(_count(x, axes) - ddof, 0)
    return _shaped(_root(variance) if root else variance, axes, keep)


def _spread(name: str, x: Tensor, axis: Axis, ddof: int, keep: bool) -> Tensor:
    if not isinstance(ddof, int):
        raise bad_call(TypeError, name, f"'ddof' must be an int, but got {ddof!r}.")
    return _var(x, **_over(name, x, axis, keep), ddof=int(ddof), root=name == "std")


def var(input: Tensor, axis: Axis = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance: squared deviations from the mean, summed and divided by their number less `ddof`."""
    return _spread("var", input, axis, ddof, keepdims)


def std(input: Tensor, axis: Axis = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    return _spread("std", input, axis, ddof, keepdims)


def var_mean(
    input: Tensor, axis: Axis = None, ddof: int = 0, keepdims: bool = False
) -> tuple[Tensor, Tensor]:
    variance = var(input, axis, ddof, keepdims)
    return variance, mean_method(input, axis, keepdims, dtype=variance.dtype)


def std_mean(
    input: Tensor, axis: Axis = None, ddof: int = 0, keepdims: bool = False
) -> tuple[Tensor, Tensor]:
    deviation = std(input, axis, ddof, keepdims)
    return deviation, mean_method(input, axis, keepdims, dtype=deviation.dtype)


def _spread_method(
    name: str,
    x: Tensor,
    axis: Axis = None,
    ddof: int | None = None,
    keepdims: bool | None = None,
    *,
    dim: Axis = None,
    correction: int | None = None,
    keepdim: bool | None = None,
) -> Tensor:
    ddof = _either(
        name, {"ddof": ddof, "correction": correction}, 0 if dim is None and keepdim is None else 1
    )
    axis, keep = _method_axes(name, axis, dim, keepdims=keepdims, keepdim=keepdim)
    return _spread(name, x, axis, ddof, keep)


def var_method(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """`x.var(axis=None, ddof=0, keepdims=False)`, or by keyword `x.var(dim, correction=1, keepdim)`."""
    return _spread_method("var", input, *arguments, **keywords)


def std_method(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """The square root of `var`, with the same two signatures."""
    return _spread_method("std", input, *arguments, **keywords)


@composite
@widening
def _logsumexp(x: Tensor, *, axes: Axes, keep: bool) -> Tensor:
    shift = like(x, 0)
    if _count(x, axes) != 0:
        greatest = core.reduce(core.stop_gradient(x), axes=axes, combine="maximum")
        shift = masked(greatest, elementwise.isfinite(greatest))
    return _shaped(core.log(core.total(core.exp(x - shift), axes)) + shift, axes, keep)


def logsumexp(input: Tensor, dim: Axis, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    return _logsumexp(input, **_over("logsumexp", input, dim, keepdim))


# Norms


def _length(x: Tensor, axes: Axes, order: float) -> Tensor:
    if order == 0:
        return core.total(converted(x != 0, x.dtype), axes)
    if order == 2:
        return _root(core.total(elementwise.square(x), axes))
    sizes = core.absolute(x)
    if math.isinf(order):
        return core.reduce(sizes, axes=axes, combine="maximum" if order > 0 else "minimum")
    return core.total(sizes, axes) if order == 1 else _root(core.total(sizes**order, axes), order)


@composite
@widening
def _vector_norm(x: Tensor, *, axes: Axes, keep: bool, order: float) -> Tensor:
    return _shaped(_length(x, axes, order), axes, keep)


@composite
@widening
def _matrix_norm(x: Tensor, *, axes: Axes, keep: bool, order: float) -> Tensor:
    """The extreme sum of a row, for an infinite order, or else of a column."""
    across, along = axes if math.isinf(order) else axes[::-1]
    return _shaped(_length(_length(x, (along,), 1), (across,), math.copysign(math.inf, order)), axes, keep)


def _as_optional_dtype(name: str, x: Tensor, dtype: Any) -> Tensor:
    return as_tensor(x, name) if dtype is None else converted(as_tensor(x, name), dtype_of(dtype, name))


def vector_norm(
    x: Tensor, ord: float = 2, axis: Axis = None, keepdims: bool = False, *, dtype: Any = None
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`. Order 0 counts what is not zero; the infinities give extremes."""
    if not isinstance(ord, int | float):
        raise bad_call(
            ValueError, "vector_norm", f"the order of a vector's norm must be a number, but got {ord!r}."
        )
    x = _as_optional_dtype("vector_norm", x, dtype)
    return _vector_norm(x, **_over("vector_norm", x, axis, keepdims), order=ord)


def norm(
    A: Tensor, ord: float | str | None = None, dim: Axis = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The norm of vectors along one axis, or of matrices along two. By default, the Euclidean length.

    A matrix takes the orders "fro", 1, -1, inf and -inf. Those that need singular values are refused.
    """
    x = _as_optional_dtype("norm", A, dtype)
    axes = _over("norm", x, dim, keepdim)["axes"]
    if ord is None or (ord == "fro" and len(axes) == 2):
        return vector_norm(x, 2, axes, keepdim)
    if len(axes) != 2:
        return vector_norm(x, ord, axes, keepdim)  # type: ignore[arg-type]
    if ord in (2, -2, "nuc"):
        message = f"the matrix norm of order {ord!r} needs singular values, which are not available."
        raise bad_call(NotImplementedError, "norm", message)
    if ord not in (1, -1, math.inf, -math.inf):
        raise bad_call(ValueError, "norm", f"a matrix has no norm of order {ord!r}.")
    if isinstance(dim, tuple | list) and dim:
        axes = axes_of(dim, x.ndim, "norm")
    return _matrix_norm(x, axes=axes, keep=keepdim, order=ord)


@composite
def _joint_norm(*tensors: Tensor, order: float) -> Tensor:
    """The norm of all the tensors' elements together, in at least float32."""
    wide = in_dtype(widened(float_dtype(*tensors)), *tensors)
    lengths = [core.reshape(_length(x, tuple(range(x.ndim)), order), (1,)) for x in wide]
    return core.reshape(_length(core.concat(*lengths, axis=0), (0,), order or 1), ())


@composite
def _rescale(x: Tensor, factor: Tensor) -> Tensor:
    return converted(core.multiply(*floating(x, factor)), float_dtype(x))


def _tensor_list(name: str, x: Any) -> list[Tensor]:
    return [as_tensor(each, name) for each in (x if isinstance(x, tuple | list) else [x])]


def clip_by_global_norm(x: Any, clip_norm: float = 1.0, use_norm: None = None) -> Any:
    """Scale a tensor, or a sequence of them, so that their joint length is at most `clip_norm`."""
    if use_norm is not None:
        raise bad_call(ValueError, "clip_by_global_norm", f"'use_norm' must be None, but got {use_norm!r}.")
    if isinstance(clip_norm, int | float) and not clip_norm > 0:
        raise bad_call(
            ValueError, "clip_by_global_norm", f"'clip_norm' must be positive, but got {clip_norm}."
        )
    tensors = _tensor_list("clip_by_global_norm", x)
    if not tensors:
        return ()
    factor = clip_norm / elementwise.maximum(_joint_norm(*tensors, order=2), clip_norm)
    clipped = tuple(_rescale(each, factor) for each in tensors)
    return clipped if isinstance(x, tuple | list) else clipped[0]


def clip_by_norm(x: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False) -> Any:
    """As `clip_by_global_norm`, for a norm of any order, to which 1e-6 is added."""
    tensors = _tensor_list("clip_by_norm", x)
    if not tensors:
        return ()
    length = _joint_norm(*tensors, order=float(norm_type))
    if error_if_nonfinite and not elementwise.isfinite(length):
        raise bad_call(
            RuntimeError, "clip_by_norm", "the norm is infinite or NaN, so nothing can be clipped."
        )
    factor = elementwise.clamp(max_norm / (length + 1e-6), max=1.0)
    clipped = tuple(_rescale(each, factor) for each in tensors)
    return clipped if isinstance(x, tuple | list) else clipped[0]
