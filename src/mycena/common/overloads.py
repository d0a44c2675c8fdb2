"""The methods of `Tensor` whose arguments differ from those of the function in `ops`, or that have none."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mycena import ops
from mycena.common import devices
from mycena.common.data import Handle
from mycena.common.dispatch import array_of, as_tensor
from mycena.common.errors import bad_call
from mycena.context import GRAPH_MODE, settings
from mycena.ir.dtypes import DType, int32, int64
from mycena.ops import core, scattering, searching
from mycena.ops.creation import positions_along
from mycena.ops.generators import Generator, drawing_from
from mycena.ops.in_place import storing
from mycena.ops.linalg.solving import solve_triangular
from mycena.ops.parsing import axis_of, dtype_of, sizes, unpacked
from mycena.ops.reductions import Axis
from mycena.primitives.elementwise import broadcast_shapes
from mycena.runtime.placement import HOST, selection

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor


def renaming(function: Callable[..., Any], **names: str) -> Callable[..., Any]:
    """The method that also takes each keyword of `names`, for the function's keyword that it maps to."""

    @functools.wraps(function)
    def method(input: Tensor, *arguments: Any, **keywords: Any) -> Any:
        for name in keywords.keys() & names.keys() if keywords else ():
            if names[name] in keywords:
                raise bad_call(TypeError, function.__name__, f"'{name}' and '{names[name]}' mean the same.")
            keywords[names[name]] = keywords.pop(name)
        return function(input, *arguments, **keywords)

    return method


def with_dim(function: Callable[..., Any], keepdim: str = "keepdims") -> Callable[..., Any]:
    """The method that also takes PyTorch's `dim` for the function's `axis`, and its `keepdim`."""
    return renaming(function, dim="axis", keepdim=keepdim)


# Conversions and new tensors


def check_device(device: str | None, operator: str) -> None:
    selected = selection.device or HOST
    if device is not None and devices.named(device, operator, "device") is not selected:
        message = f"'device' must be the selected one, '{selected.name}', but got {device!r}. Use move_to."
        raise bad_call(ValueError, operator, message)


def converter(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda input: ops.cast(input, dtype)


def astype(input: Tensor, dtype: Any, copy: bool = True) -> Tensor:
    """The values as another dtype, given as one, by name, or as a NumPy or Python type."""
    result = ops.cast(input, dtype)
    return core.copy(input) if copy and result is input else result


def _to(input: Tensor, dtype: Any = None, non_blocking: bool = False, copy: bool = False) -> Tensor:
    return astype(input, dtype.dtype if isinstance(dtype, Handle) else dtype or input.dtype, copy)  # type: ignore[attr-defined]


def to(input: Tensor, *arguments: Any, device: str | None = None, **keywords: Any) -> Tensor:
    """`to(dtype)`, `to(other)` for its dtype, or `to(device, dtype)`; then `non_blocking` and `copy`."""
    if (
        arguments
        and isinstance(arguments[0], str)
        and arguments[0].upper().startswith(("CPU", "GPU", "ASCEND"))
    ):
        device, arguments = arguments[0], arguments[1:]
    return _to(input if device is None else devices.placed(input, device, "to"), *arguments, **keywords)


def new_full(input: Tensor, size: Any, fill_value: Any, *, dtype: DType | None = None) -> Tensor:
    return ops.full(size, fill_value, dtype=dtype_of(dtype, "new_full", input.dtype))


def new_zeros(input: Tensor, size: Any, dtype: DType | None = None) -> Tensor:
    return new_full(input, size, 0, dtype=dtype)


def new_ones(input: Tensor, size: Any, dtype: DType | None = None) -> Tensor:
    return new_full(input, size, 1, dtype=dtype)


def new_empty(input: Tensor, size: Any, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    check_device(device, "new_empty")
    return new_zeros(input, size, dtype)


# Shapes


def reshape(input: Tensor, *extents: Any, shape: Sequence[int] | None = None) -> Tensor:
    """`ops.reshape`, with the extents in a tuple or one by one."""
    return ops.reshape(input, unpacked(extents) if shape is None else shape)


def view(input: Tensor, *shape: Any) -> Tensor:
    """`reshape`. Given a dtype instead, a copy with the same bytes read as that dtype."""
    if len(shape) != 1 or not isinstance(dtype := shape[0], DType):
        return ops.reshape(input, unpacked(shape))
    if dtype.bits == input.dtype.bits:
        return core.bitcast(input, dtype=dtype)
    if not input.ndim or input.shape[-1] * input.dtype.bits % dtype.bits:
        raise bad_call(
            ValueError, "view", f"rows of {input._data.type} do not hold whole elements of {dtype}."
        )
    return core.copy(np.ascontiguousarray(array_of(input, "view as another width")).view(dtype.numpy))


def resize(input: Tensor, *new_shape: Any) -> Tensor:
    """A copy in a shape of any size: elements are dropped from the end, or zeros added."""
    shape = sizes(unpacked(new_shape), "resize", "new_shape") if new_shape else input.shape
    return ops.reshape(ops.pad(ops.ravel(input), (0, math.prod(shape) - input.size)), shape)


def flatten(input: Tensor, start_dim: int | str = 0, end_dim: int = -1, *, order: str = "C") -> Tensor:
    """Merge a range of axes, by default all of them. The first argument may be the order instead."""
    if isinstance(start_dim, str):
        order, start_dim = start_dim, 0
    return ops.flatten(input, order, start_dim=start_dim, end_dim=end_dim)


def transpose(input: Tensor, *axes: Any, dim0: int | None = None, dim1: int | None = None) -> Tensor:
    """Reorder the axes by a permutation, or reverse them.

    Two integers name axes to exchange, except that under `GRAPH_MODE` they are a matrix's permutation.
    """
    named = [axis for axis in (dim0, dim1) if axis is not None]
    if named or (len(axes) == 2 and not (input.ndim == 2 and settings.mode == GRAPH_MODE)):
        return ops.swapaxes(input, *axes, *named)
    return ops.transpose(input, unpacked(axes) if axes else None)


def permute(input: Tensor, *axis: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Reorder the axes by a permutation, in a tuple or one by one."""
    return ops.transpose(input, unpacked(axis) if axis else dims)


def broadcast_to(input: Tensor, *size: Any, shape: Sequence[int] | None = None) -> Tensor:
    """`ops.broadcast_to`, with the extents in a tuple or one by one."""
    return ops.broadcast_to(input, unpacked(size) if shape is None else shape)


def repeat(input: Tensor, *counts: Any, repeats: Sequence[int] | None = None) -> Tensor:
    """`ops.tile`, with the counts in a tuple or one by one."""
    return ops.tile(input, unpacked(counts) if repeats is None else repeats)


def repeat_interleave(
    input: Tensor, repeats: Any, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each element along an axis, or of the flattened tensor. `output_size` is only checked."""
    result = ops.repeat_interleave(input, repeats, dim)
    if output_size not in (None, result.shape[dim or 0]):
        message = f"'output_size' is {output_size}, but the repeats give {result.shape[dim or 0]}."
        raise bad_call(ValueError, "repeat_interleave", message)
    return result


def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """The sum along every axis that broadcasting a tensor of shape `size` to this one would fill."""
    shape = sizes(unpacked(size), "sum_to_size", "size")
    wanted = (1,) * (input.ndim - len(shape)) + shape
    if len(shape) > input.ndim or any(extent not in (1, have) for extent, have in zip(wanted, input.shape)):
        raise bad_call(ValueError, "sum_to_size", f"{shape} does not broadcast to {input.shape}.")
    axes = [axis for axis, have in enumerate(input.shape) if wanted[axis] != have]
    return ops.reshape(ops.sum(input, axes) if axes else input, shape)


# Reading parts


def gather(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """`gather(indices, axis)` is `ops.gather`, and `gather(dim, index)` is `ops.gather_elements`."""
    by_elements = "index" in keywords or (len(arguments) > 1 and not isinstance(arguments[0], Handle))
    return (ops.gather_elements if by_elements else ops.gather)(input, *arguments, **keywords)


def wrapped_or_clipped(index: Tensor, extent: int, mode: str, operator: str) -> Tensor:
    """Positions brought within an axis, as NumPy's `mode` says."""
    if mode not in ("clip", "wrap", "raise"):
        raise bad_call(ValueError, operator, f"'mode' must be 'clip', 'wrap' or 'raise', but got {mode!r}.")
    if not as_tensor(index, operator).dtype.is_integer:
        raise bad_call(TypeError, operator, f"indices must be integers, but their dtype is {index.dtype}.")
    if mode == "raise":
        return core.check_index(index, limit=extent, negative=False, operator=operator)
    index = ops.cast(index, int64)
    return index % extent if mode == "wrap" else ops.clamp(index, 0, extent - 1)


def take(input: Tensor, indices: Tensor, axis: int | None = None, mode: str = "clip") -> Tensor:
    """The slices at positions along an axis, or in the flattened tensor. Negative ones count from the end.

    `mode` says what becomes of a position out of range: "clip", "wrap" or "raise".
    """
    x, axis = (ops.ravel(input), 0) if axis is None else (input, axis_of(axis, input.ndim, "take"))
    if mode != "raise":
        extent, wide = x.shape[axis], ops.cast(indices, int64) if indices.dtype.is_integer else indices
        indices = wrapped_or_clipped(ops.where(wide < 0, wide + extent, wide), extent, mode, "take")
    return ops.gather(x, indices, axis)


def choose(input: Tensor, choices: Tensor | Sequence[Any], mode: str = "clip") -> Tensor:
    """For each element, the one at the same place of the choice that it numbers. `mode` is as for `take`."""
    options = [each if isinstance(each, Handle) else core.copy(each) for each in choices]
    shape = broadcast_shapes(input.shape, *(option.shape for option in options))  # type: ignore[union-attr]
    index = core.broadcast(wrapped_or_clipped(input, len(options), mode, "choose"), shape=(1, *shape))
    return ops.gather_elements(ops.stack([core.broadcast(x, shape=shape) for x in options]), 0, index)[0]


def slice_at(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one slice along an axis, without that axis."""
    return ops.squeeze(ops.narrow(input, dim, index, 1), dim)


def select(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """`select(dim, index)` is a view of one slice, and `select(condition, y)` is `where`."""
    by_mask = "condition" in keywords or (arguments and len(getattr(arguments[0], "shape", ())))
    return input.where(*arguments, **keywords) if by_mask else slice_at(input, *arguments, **keywords)


def diag(input: Tensor, diagonal: int | None = None) -> Tensor:
    """A matrix with a vector on the given diagonal, or that diagonal of a matrix. With none, `ops.diag`."""
    if diagonal is None:
        return ops.diag(input)
    if input.ndim not in (1, 2):
        raise bad_call(ValueError, "diag", f"the input must be a vector or a matrix, not {input.shape}.")
    return (ops.diagflat if input.ndim == 1 else ops.diagonal)(input, diagonal)


def trace(input: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum along one diagonal of the matrices that two axes span."""
    return ops.sum(ops.diagonal(input, offset, axis1, axis2), -1, dtype=dtype)


# Copies with parts changed


def itemset(input: Tensor, *args: Any) -> Tensor:
    """A copy with one element set: `itemset(position, value)`, for a flat position or coordinates."""
    if len(args) != 2 and (len(args), input.size) != (1, 1):
        raise bad_call(ValueError, "itemset", "give a position and a value, or for one element just a value.")
    result, position = core.copy(input), args[0] if len(args) == 2 else 0
    (result if isinstance(position, tuple) else ops.ravel(result))[position] = args[-1]
    return result


def fill_diagonal(input: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    """A copy with the main diagonal filled. With `wrap`, it starts again further down a tall matrix."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        message = f"the input must be a matrix, or have more axes of one extent, but got {input.shape}."
        raise bad_call(ValueError, "fill_diagonal", message)
    rows, *others = (positions_along(axis, extent, input.ndim) for axis, extent in enumerate(input.shape))
    rows = rows % (input.shape[1] + 1) if wrap else rows
    return ops.masked_fill(input, functools.reduce(ops.logical_and, (rows == x for x in others)), fill_value)


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    """A copy with `src` stored where `gather_elements` would read, or combined by "add" or "multiply"."""
    reduction = {None: "none", "multiply": "mul"}.get(reduce, reduce)
    return ops.tensor_scatter_elements(input, index, value if src is None else src, dim, reduction)  # type: ignore[arg-type]


def add_along(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` added where `gather_elements` would read."""
    return ops.tensor_scatter_elements(input, index, src, dim, "add")


def scatter_add(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """`scatter_add(dim, index, src)` adds along an axis; `scatter_add(indices, updates)` at coordinates."""
    along = len(arguments) + len(keywords) == 3
    return (add_along if along else ops.tensor_scatter_add)(input, *arguments, **keywords)


def add_slices(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    """A copy with `alpha` times the slices of `source` added to those at `index` along an axis."""
    scaled = source if type(alpha) is int and alpha == 1 else source * alpha
    return scattering.with_slices("index_add", input, index, scaled, dim, "add")


def index_add(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """`index_add(dim, index, source, alpha=1)` gives a copy, and `index_add(indices, y, axis)` writes."""
    in_place = "indices" in keywords or (arguments and isinstance(arguments[0], Handle))
    return (ops.index_add if in_place else add_slices)(input, *arguments, **keywords)


def index_copy(input: Tensor, dim: int, index: Tensor, tensor: Tensor) -> Tensor:
    """A copy with the slices of `tensor` stored at `index` along an axis."""
    return scattering.with_slices("index_copy", input, index, tensor, dim, None)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """A copy with `value` throughout the slices at `index` along an axis."""
    return ops.index_fill(input, dim, index, value)


scatter_, scatter_add_, index_add_ = storing(scatter), storing(add_along), storing(add_slices)


# Reductions, scans and searches


def ptp(input: Tensor, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The greatest element less the least."""
    return ops.amax(input, axis, keepdims) - ops.amin(input, axis, keepdims)


def argmax_with_value(input: Tensor, axis: int | None = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
    """The greatest values, and their indices."""
    return ops.max(input, axis, keep_dims) if axis is not None else _flat_pair(ops.max, input, keep_dims)


def argmin_with_value(input: Tensor, axis: int | None = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
    """The least values, and their indices."""
    return ops.min(input, axis, keep_dims) if axis is not None else _flat_pair(ops.min, input, keep_dims)


def _flat_pair(extreme: Callable[..., Any], x: Tensor, keep: bool) -> Any:
    return tuple(ops.reshape(part, (1,) * x.ndim if keep else ()) for part in extreme(ops.ravel(x), 0))


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(ops.all(ops.isclose(input, other, rtol, atol, equal_nan)))


def running(scan: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: Any) -> Tensor:
    """A scan along an axis, or of the flattened tensor. By default narrow integers widen to int32."""
    narrow = not x.dtype.is_float and x.dtype.bits < 32
    dtype = dtype_of(dtype, scan.__name__, int32 if narrow else x.dtype)
    return scan(ops.ravel(x), 0, dtype) if axis is None else scan(x, axis, dtype)


def cumsum(input: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running sums along an axis, or of the flattened tensor. Narrow integers widen to int32."""
    return running(ops.cumsum, input, axis, dtype)


def softmax(input: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    """Exponentials scaled to sum to one along `axis`. With `dtype`, the input is converted first."""
    return ops.softmax(input, axis, dtype=dtype)


def sort(
    input: Tensor, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Tensor, Tensor]:
    """The elements in order along an axis, and their int32 indices. Every sort is stable."""
    return ops.sort(input, axis, descending)


def argsort(input: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The int32 indices that put the elements in order along an axis. Every sort is stable."""
    return ops.argsort(input, axis, descending)


def searchsorted(input: Tensor, v: Any, side: str = "left", sorter: Tensor | None = None) -> Tensor:
    """The int32 positions at which each of `v` would go: before its equals, or on their right."""
    return ops.searchsorted(input, v, out_int32=True, side=side, sorter=sorter)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements or slices. If asked, also which of them each one is, and their counts."""
    values, inverse, counts = searching.distinct(input, dim, "sorted" if sorted else "seen")
    extras = [inverse] * return_inverse + [counts] * return_counts
    return (values, *extras) if extras else values


def triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    """The `x` for which a triangle of `A`, or its transpose, times `x` is `b`; and a copy of `A`."""
    return solve_triangular(A.mT if transpose else A, b, upper != transpose, unitriangular), core.copy(A)


def qr(input: Tensor, some: bool = True) -> tuple[Tensor, Tensor]:
    """The orthogonal and triangular factors: reduced, or without `some`, complete."""
    return ops.qr(input, "reduced" if some else "complete")


# Random numbers


def bernoulli(
    input: Tensor, p: Any = None, seed: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones and zeros. The chance of a one is `p`, or by default the element itself."""
    with drawing_from(generator):
        return ops.bernoulli(input, input if p is None else p, seed)


def cauchy(input: Tensor, median: float = 0.0, sigma: float = 1.0) -> Tensor:
    """Numbers from Cauchy's distribution, in this tensor's shape and dtype."""
    return ops.tan((ops.rand_like(input) - 0.5) * math.pi) * sigma + median


def log_normal(input: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    """The exponentials of normal numbers, in this tensor's shape and dtype."""
    return ops.exp(ops.randn_like(input) * std + mean)
