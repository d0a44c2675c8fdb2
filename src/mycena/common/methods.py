"""The methods of `Tensor` whose arguments differ from those of the function in `ops`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from mycena.common.data import Handle
from mycena.common.errors import bad_call
from mycena.context import GRAPH_MODE, settings
from mycena.ir.dtypes import DType
from mycena.ops import conversion, core, creation, indexing, joining, scattering, shapes
from mycena.ops.mutation import overwrite
from mycena.ops.parsing import dtype_of, unpacked

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

Method = Callable[..., "Tensor"]


def reflected(function: Method) -> Method:
    """A binary operator with the tensor on its right."""
    return lambda self, other: function(other, self)


def in_place(function: Method) -> Method:
    """The method that stores what `function` gives in the tensor itself, and returns that tensor."""
    name = function.__name__.removesuffix("_method") + "_"

    @functools.wraps(function)
    def method(self: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        result = function(self, *arguments, **keywords)
        if result.dtype.is_float and not self.dtype.is_float:
            raise bad_call(TypeError, name, f"a result of {result.dtype} cannot be stored in {self.dtype}.")
        if result.shape != self.shape:
            raise bad_call(ValueError, name, f"a result of shape {result.shape} does not fit {self.shape}.")
        overwrite(self, result, name)
        return self

    return method


def converter(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda self: conversion.cast(self, dtype)


def astype(self: Tensor, dtype: Any, copy: bool = True) -> Tensor:
    """The values as another dtype, given as one, by name, or as a NumPy or Python type."""
    result = conversion.cast(self, dtype)
    return core.copy(self) if copy and result is self else result


def reshape(self: Tensor, *extents: Any, shape: Sequence[int] | None = None) -> Tensor:
    """`ops.reshape`, with the extents in a tuple or one by one."""
    return shapes.reshape(self, unpacked(extents) if shape is None else shape)


def view(self: Tensor, *shape: Any) -> Tensor:
    """`reshape`. Given a dtype of the same width instead, a copy with the same bits read as that dtype."""
    if len(shape) == 1 and isinstance(shape[0], DType):
        return core.bitcast(self, dtype=shape[0])
    return shapes.reshape(self, unpacked(shape))


def flatten(self: Tensor, start_dim: int | str = 0, end_dim: int = -1, *, order: str = "C") -> Tensor:
    """Merge a range of axes, by default all of them. The first argument may be the order instead."""
    if isinstance(start_dim, str):
        order, start_dim = start_dim, 0
    return shapes.flatten(self, order, start_dim=start_dim, end_dim=end_dim)


def transpose(self: Tensor, *axes: Any, dim0: int | None = None, dim1: int | None = None) -> Tensor:
    """Reorder the axes by a permutation, or reverse them.

    Two integers name axes to exchange, except that under `GRAPH_MODE` they are a matrix's permutation.
    """
    named = [axis for axis in (dim0, dim1) if axis is not None]
    if named or (len(axes) == 2 and not (self.ndim == 2 and settings.mode == GRAPH_MODE)):
        return shapes.swapaxes(self, *axes, *named)
    return shapes.transpose(self, unpacked(axes) if axes else None)


def permute(self: Tensor, *axis: Any) -> Tensor:
    """Reorder the axes by a permutation, in a tuple or one by one."""
    return shapes.transpose(self, unpacked(axis))


def expand(self: Tensor, *size: Any) -> Tensor:
    """`broadcast_to`, with the extents in a tuple or one by one."""
    return shapes.broadcast_to(self, unpacked(size))


def repeat(self: Tensor, *repeats: Any) -> Tensor:
    """`tile`, with the counts in a tuple or one by one."""
    return joining.tile(self, unpacked(repeats))


def with_dim(function: Callable[..., Any]) -> Callable[..., Any]:
    """The method that also takes PyTorch's `dim` for the function's `axis`."""

    @functools.wraps(function)
    def method(self: Tensor, *arguments: Any, **keywords: Any) -> Any:
        if "dim" in keywords:
            return function(self, *arguments, axis=keywords.pop("dim"), **keywords)
        return function(self, *arguments, **keywords)

    return method


def gather(self: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """`gather(indices, axis)` is `ops.gather`, and `gather(dim, index)` is `ops.gather_elements`."""
    by_elements = "index" in keywords or (len(arguments) > 1 and not isinstance(arguments[0], Handle))
    return (indexing.gather_elements if by_elements else indexing.gather)(self, *arguments, **keywords)


def take(self: Tensor, indices: Tensor, axis: int | None = None) -> Tensor:
    """The slices at the given positions along an axis, or the elements of the flattened tensor."""
    return indexing.gather(shapes.ravel(self) if axis is None else self, indices, 0 if axis is None else axis)


def select(self: Tensor, dim: int, index: int) -> Tensor:
    """A view of one slice along an axis, without that axis."""
    return shapes.squeeze(shapes.narrow(self, dim, index, 1), dim)


def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy, with `src` added where `gather_elements` would read."""
    return scattering.tensor_scatter_elements(self, index, src, dim, "add")


def new_full(self: Tensor, size: Any, fill_value: Any, *, dtype: DType | None = None) -> Tensor:
    return creation.full(size, fill_value, dtype=dtype_of(dtype, "new_full", self.dtype))


def new_zeros(self: Tensor, size: Any, dtype: DType | None = None) -> Tensor:
    return new_full(self, size, 0, dtype=dtype)


def new_ones(self: Tensor, size: Any, dtype: DType | None = None) -> Tensor:
    return new_full(self, size, 1, dtype=dtype)
