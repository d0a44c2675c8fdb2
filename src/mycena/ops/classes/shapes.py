"""The classes that reshape, join and cut tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mycena.common.dispatch import as_tensor
from mycena.ops import joining, shapes
from mycena.ops.classes.base import Primitive
from mycena.ops.parsing import axis_of
from mycena.ops.reductions import Axis

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "BroadcastTo", "Concat", "ExpandDims", "Flatten", "Pack", "Pad", "Reshape", "ReverseV2", "Split",
    "Squeeze", "Stack", "Tile", "Transpose", "Unpack", "Unstack",
]  # fmt: skip


class ExpandDims(Primitive):
    __call__ = staticmethod(shapes.expand_dims)


class Reshape(Primitive):
    __call__ = staticmethod(shapes.reshape)


class Tile(Primitive):
    __call__ = staticmethod(joining.tile)


class Transpose(Primitive):
    __call__ = staticmethod(shapes.transpose)


class BroadcastTo(Primitive):
    def __init__(self, shape: Sequence[int]) -> None:
        self._configure(shape=shape)

    def __call__(self, input: Tensor) -> Tensor:
        return shapes.broadcast_to(input, self.shape)


class Flatten(Primitive):
    """A matrix that keeps the first axis and joins the others."""

    def __call__(self, input_x: Tensor) -> Tensor:
        shape = as_tensor(input_x, self.name).shape
        return shapes.reshape(input_x, (math.prod(shape[:1]), math.prod(shape[1:])))


class Squeeze(Primitive):
    def __init__(self, axis: Axis = ()) -> None:
        self._configure(axis=axis)

    def __call__(self, input: Tensor) -> Tensor:
        return shapes.squeeze(input, self.axis)


class Concat(Primitive):
    def __init__(self, axis: int = 0) -> None:
        self._configure(axis=axis)

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        return joining.concat(tensors, self.axis)


class Stack(Primitive):
    def __init__(self, axis: int = 0) -> None:
        self._configure(axis=axis)

    def __call__(self, input_x: Sequence[Tensor]) -> Tensor:
        return joining.stack(input_x, self.axis)


class Unstack(Primitive):
    """`num` is a hint of the axis's extent, and is not needed."""

    def __init__(self, axis: int = 0, num: int | None = None) -> None:
        self._configure(axis=axis, num=num)

    def __call__(self, input_x: Tensor) -> Sequence[Tensor]:
        return shapes.unstack(input_x, self.axis)


class Split(Primitive):
    """Cuts into `output_num` equal pieces, whereas `split` takes the size of a piece."""

    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        self._configure(axis=axis, output_num=output_num)

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        extent = input_x.shape[axis_of(self.axis, as_tensor(input_x, self.name).ndim, self.name)]
        if self.output_num < 1 or extent % self.output_num != 0:
            raise self._refusal(
                f"an axis of extent {extent} cannot be cut into {self.output_num} equal pieces."
            )
        return shapes.split(input_x, [extent // self.output_num] * self.output_num, self.axis)


class ReverseV2(Primitive):
    def __init__(self, axis: Sequence[int]) -> None:
        self._configure(axis=axis)

    def __call__(self, input: Tensor) -> Tensor:
        return joining.reverse(input, self.axis)


class Pad(Primitive):
    """Adds zeros. There is a pair of widths for each axis, from the first."""

    def __init__(self, paddings: Sequence[tuple[int, int]]) -> None:
        self._configure(paddings=paddings)

    def __call__(self, input_x: Tensor) -> Tensor:
        if len(self.paddings) != as_tensor(input_x, self.name).ndim:
            raise self._refusal(f"shape {input_x.shape} needs a pair for each axis, but got {self.paddings}.")
        return joining.pad(input_x, [width for pair in reversed(self.paddings) for width in pair])


# Names from MindSpore 1
Pack = Stack
Unpack = Unstack
