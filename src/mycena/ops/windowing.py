"""Strides and padding, as convolutions and pooling share them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from mycena.common.dispatch import as_tensor
from mycena.common.errors import bad_call
from mycena.ir.extents import Shape, ceiling_divide
from mycena.ops import core

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

Padding = tuple[tuple[Any, Any], ...]
"""For each spatial axis, how much goes before and after."""


class Geometry(NamedTuple):
    """How windows are laid over the spatial axes, which are the last ones."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding | None
    """None for "same": as many windows as strides fit, with any odd padding at the end."""

    def padding_for(self, extents: Shape, sizes: Shape) -> Padding:
        if self.padding is not None:
            return self.padding
        totals = (
            max(
                0,
                (size - 1) * dilation
                if stride == 1
                else (ceiling_divide(extent, stride) - 1) * stride + (size - 1) * dilation + 1 - extent,
            )
            for extent, size, stride, dilation in zip(extents, sizes, self.strides, self.dilations)
        )
        return tuple((total // 2, total - total // 2) for total in totals)

    def counts(self, extents: Shape, sizes: Shape) -> Shape:
        """How many windows fit along each axis."""
        axes = zip(extents, sizes, self.strides, self.dilations, self.padding_for(extents, sizes))
        return tuple(
            (extent + sum(edges) - (size - 1) * gap - 1) // stride + 1
            for extent, size, stride, gap, edges in axes
        )

    def spanned(self, counts: Shape, sizes: Shape) -> Shape:
        """The extents that `counts` windows cover, less the padding. For "same", whole strides."""
        if self.padding is None:
            return tuple(count * stride for count, stride in zip(counts, self.strides))
        axes = zip(counts, sizes, self.strides, self.dilations, self.padding)
        return tuple(
            (count - 1) * stride + (size - 1) * gap + 1 - sum(edges)
            for count, size, stride, gap, edges in axes
        )

    def windows(self, x: Tensor, sizes: Shape, padding: Padding, fill: float = 0) -> Tensor:
        """Shape: the leading axes of `x`, then the window counts, then `sizes`."""
        return core.windows(
            padded(x, padding, fill), sizes=sizes, strides=self.strides, dilations=self.dilations
        )


def padded(x: Tensor, padding: Padding, fill: float = 0) -> Tensor:
    pairs = ((0, 0),) * (x.ndim - len(padding)) + padding
    if not any(before or after for before, after in pairs):
        return x
    shape = tuple(before + extent + after for extent, (before, after) in zip(x.shape, pairs))
    return core.embed(
        x, starts=tuple(before for before, _ in pairs), steps=(1,) * x.ndim, shape=shape, fill=fill
    )


def per_axis(value: Any, rank: int, name: str, operator: str) -> tuple[int, ...]:
    """One positive int for each spatial axis. Ones for the batch and channel axes may come first."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not all(hasattr(each, "__index__") and not isinstance(each, bool) for each in values):
        raise bad_call(TypeError, operator, f"'{name}' must be an int or a tuple of ints, but got {value!r}.")
    values = values * rank if len(values) == 1 else values[2:] if values[:-rank] == (1, 1) else values
    if len(values) != rank or min(values) < 1:
        raise bad_call(
            ValueError, operator, f"'{name}' must be 1 or {rank} positive ints, but got {value!r}."
        )
    return tuple(map(int, values))


def geometry(rank: int, stride: Any, dilation: Any, pad_mode: str, padding: Any, operator: str) -> Geometry:
    """`padding` is one amount, one for each axis, or a before and an after for each axis in order."""
    if not isinstance(pad_mode, str) or pad_mode.lower() not in ("valid", "same", "pad"):
        raise bad_call(
            ValueError, operator, f"'pad_mode' must be 'valid', 'same' or 'pad', but got {pad_mode!r}."
        )
    amounts = tuple(padding) if isinstance(padding, tuple | list) else (padding,)
    if not all(hasattr(each, "__index__") for each in amounts):
        raise bad_call(
            TypeError, operator, f"'padding' must be an int or a tuple of ints, but got {padding!r}."
        )
    if len(amounts) not in (1, rank, 2 * rank) or min(amounts) < 0:
        message = f"'padding' must be 1, {rank} or {2 * rank} ints, none negative, but got {padding!r}."
        raise bad_call(ValueError, operator, message)
    if any(amounts) and pad_mode.lower() != "pad":
        message = f"'padding' is {padding!r}, which needs pad_mode='pad' and not '{pad_mode}'."
        raise bad_call(ValueError, operator, message)
    edges = [int(amount) for amount in amounts for _ in range(2 * rank // len(amounts))]
    pairs = None if pad_mode.lower() == "same" else tuple(zip(edges[::2], edges[1::2]))
    return Geometry(
        per_axis(stride, rank, "stride", operator), per_axis(dilation, rank, "dilation", operator), pairs
    )


def channels_are_last(data_format: str, operator: str) -> bool:
    if data_format not in ("NCHW", "NCDHW", "NHWC", "NDHWC"):
        message = f"'data_format' must be NCHW, NHWC, NCDHW or NDHWC, but got {data_format!r}."
        raise bad_call(ValueError, operator, message)
    return data_format.endswith("C")


def from_format(x: Tensor, data_format: str, operator: str) -> Tensor:
    """A view with the channels as axis 1. Kernels follow the memory's layout, so this moves nothing."""
    rank = as_tensor(x, operator).ndim
    if not channels_are_last(data_format, operator) or rank < 3:
        return x
    return core.transpose(x, order=(0, rank - 1, *range(1, rank - 1)))


def to_format(x: Tensor, data_format: str) -> Tensor:
    """The converse of `from_format`."""
    if not data_format.endswith("C") or x.ndim < 3:
        return x
    return core.transpose(x, order=(0, *range(2, x.ndim), 1))
