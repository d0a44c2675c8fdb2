"""The classes that read and write parts of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor
from mycena.ops import core, indexing, scattering, shapes, state
from mycena.ops.classes.base import Primitive
from mycena.ops.parsing import integers

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "Assign", "AssignAdd", "AssignSub", "Gather", "GatherD", "GatherNd", "GatherV2", "MaskedFill",
    "MaskedSelect", "OneHot", "ScatterNd", "Slice", "StridedSlice", "TensorScatterAdd", "TensorScatterUpdate",
]  # fmt: skip


class GatherD(Primitive):
    __call__ = staticmethod(indexing.gather_d)


class GatherNd(Primitive):
    __call__ = staticmethod(indexing.gather_nd)


class MaskedFill(Primitive):
    __call__ = staticmethod(indexing.masked_fill)


class MaskedSelect(Primitive):
    __call__ = staticmethod(indexing.masked_select)


class ScatterNd(Primitive):
    __call__ = staticmethod(scattering.scatter_nd)


class TensorScatterAdd(Primitive):
    __call__ = staticmethod(scattering.tensor_scatter_add)


class TensorScatterUpdate(Primitive):
    __call__ = staticmethod(scattering.tensor_scatter_update)


class Assign(Primitive):
    __call__ = staticmethod(state.assign)


class AssignAdd(Primitive):
    __call__ = staticmethod(state.assign_add)


class AssignSub(Primitive):
    __call__ = staticmethod(state.assign_sub)


class Gather(Primitive):
    def __init__(self, batch_dims: int = 0) -> None:
        self._configure(batch_dims=batch_dims)

    def __call__(self, input_params: Tensor, input_indices: Tensor, axis: int) -> Tensor:
        return indexing.gather(input_params, input_indices, axis, self.batch_dims)


class OneHot(Primitive):
    def __init__(self, axis: int = -1) -> None:
        self._configure(axis=axis)

    def __call__(self, indices: Tensor, depth: int, on_value: Any, off_value: Any) -> Tensor:
        return indexing.one_hot(indices, depth, on_value, off_value, self.axis)


class Slice(Primitive):
    """A copy of a block. A size of -1 reaches to the end of its axis."""

    def __call__(self, input: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
        begin, size = integers(begin, self.name, "begin"), integers(size, self.name, "size")
        if not len(begin) == len(size) == as_tensor(input, self.name).ndim:
            raise self._refusal(f"'begin' and 'size' need an entry for each axis of shape {input.shape}.")
        for axis, (start, length) in enumerate(zip(begin, size)):
            input = shapes.narrow(input, axis, start, input.shape[axis] - start if length == -1 else length)
        return core.copy(input)


class StridedSlice(Primitive):
    """A copy of a slice. Bit `i` of each mask changes the meaning of entry `i`."""

    def __init__(
        self,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> None:
        self._configure(
            begin_mask=begin_mask,
            end_mask=end_mask,
            ellipsis_mask=ellipsis_mask,
            new_axis_mask=new_axis_mask,
            shrink_axis_mask=shrink_axis_mask,
        )

    def __call__(
        self, input_x: Tensor, begin: Sequence[int], end: Sequence[int], strides: Sequence[int]
    ) -> Tensor:
        parts = [integers(part, self.name, "begin, end and strides") for part in (begin, end, strides)]
        if len({len(part) for part in parts}) > 1:
            raise self._refusal(f"'begin', 'end' and 'strides' must be equally long, but got {parts}.")
        key = tuple(self._subscript(1 << position, *each) for position, each in enumerate(zip(*parts)))
        return core.copy(as_tensor(input_x, self.name)[key])

    def _subscript(self, bit: int, start: int, stop: int, step: int) -> Any:
        if self.ellipsis_mask & bit:
            return ...
        if self.new_axis_mask & bit:
            return None
        if self.shrink_axis_mask & bit:
            return start
        return slice(None if self.begin_mask & bit else start, None if self.end_mask & bit else stop, step)


# Names from MindSpore 1
GatherV2 = Gather
