"""Convolutions, as contractions over views of sliding windows. Nothing is unfolded in memory.

The convolution and its two gradients are each linear in both operands, and each one's gradients are the
other two, so these three operators serve for derivatives of any order.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from mycena.common.dispatch import as_tensor, composite
from mycena.ir.extents import Shape, ceiling_divide, hint, product
from mycena.ops import core, winograd
from mycena.ops.library_convolution import offer_to_library
from mycena.ops.linear import along_channels, contracted, widened_operands
from mycena.ops.windowing import Geometry, geometry, padded
from mycena.ops.winograd import BACKWARD_TILE, FORWARD_TILE
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["conv1d", "conv2d"]

_NARROW = 8
"""Channels that would leave most of a vector idle."""


def _grouped(x: Tensor, axis: int, groups: int) -> Tensor:
    return core.reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _correlate(windows: Tensor, filters: Tensor) -> Tensor:
    """Windows (batch, channels, *counts, *sizes) with filters (groups, outputs, channels, *sizes)."""
    rank, groups = filters.ndim - 3, filters.shape[0]
    counts, sizes = range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
    rows = core.transpose(_grouped(windows, 1, groups), order=(1, 0, *counts, 2, *sizes))
    result = core.transpose(
        contracted(rows, filters, 1, 1 + rank), order=(1, 0, 2 + rank, *range(2, 2 + rank))
    )
    return core.reshape(result, (result.shape[0], groups * filters.shape[1], *result.shape[3:]))


@composite
def _convolve(x: Tensor, weight: Tensor, *, layout: Geometry, groups: int) -> Tensor:
    sizes = weight.shape[2:]
    padding = layout.padding_for(x.shape[2:], sizes)
    windows = layout.windows(x, sizes, padding)
    if winograd.suits(FORWARD_TILE, layout, groups, weight.shape, windows.shape[: x.ndim]):
        return winograd.convolve(x, weight, padding, FORWARD_TILE)
    return _correlate(windows, _grouped(weight, 0, groups))


@composite
def _convolve_for_weight(
    x: Tensor, gradient: Tensor, *, layout: Geometry, groups: int, extents: Shape
) -> Tensor:
    """The weight's gradient. `extents` is its spatial shape."""
    rank, padding = len(extents), layout.padding_for(x.shape[2:], extents)
    if winograd.suits(
        BACKWARD_TILE, layout, groups, (gradient.shape[1], x.shape[1], *extents), gradient.shape
    ):
        return winograd.convolve_for_weight(x, gradient, padding, BACKWARD_TILE)
    counts, sizes = range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
    windows = _grouped(layout.windows(x, extents, padding), 1, groups)
    inputs = core.transpose(windows, order=(1, 2, *sizes, 0, *counts))
    outputs = core.transpose(_grouped(gradient, 1, groups), order=(1, 2, 0, *counts))
    if product(extents) == 1:
        result = contracted(outputs, inputs, 1, 1 + rank)
    else:
        # Vectors run best along the last operand's axes, and along the taps they would have gaps.
        result = core.transpose(
            contracted(inputs, outputs, 1, 1 + rank), order=(0, 2 + rank, *range(1, 2 + rank))
        )
    return core.reshape(result, (gradient.shape[1], *result.shape[2:]))


class _Phase(NamedTuple):
    """Along one axis, the input positions `first + n * stride`, which all meet the same few taps."""

    first: int
    count: Any
    last_tap: int
    taps: int
    tap_step: int
    start: Any
    """The first output position that reaches `first`, which may be negative."""
    gap: int
    """How far apart the output positions are that reach one input position."""

    @property
    def span(self) -> Any:
        return self.count + (self.taps - 1) * self.gap


def _phases(extent: Any, size: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    phases, common = [], math.gcd(stride, dilation)
    for first in range(stride):
        taps = [tap for tap in range(size) if (first + before - tap * dilation) % stride == 0]
        if taps and first < extent:
            start = (first + before - taps[-1] * dilation) // stride
            count = ceiling_divide(extent - first, stride)
            phases.append(
                _Phase(first, count, taps[-1], len(taps), stride // common, start, dilation // common)
            )
    return phases


def _spread_windows(gradient: Tensor, weight: Tensor, layout: Geometry, extents: Shape) -> Tensor:
    """The input's gradient as each window's, added up. Its vectors run along taps and channels together."""
    rank, padding = len(extents), layout.padding_for(extents, weight.shape[2:])
    spatial = range(2, 2 + rank)
    pixels, filters = (
        core.transpose(gradient, order=(0, *spatial, 1)),
        core.transpose(weight, order=(*spatial, 1, 0)),
    )
    windows = core.transpose(contracted(pixels, filters), order=(0, 1 + 2 * rank, *range(1, 1 + 2 * rank)))
    whole = tuple(before + extent + after for extent, (before, after) in zip(extents, padding))
    summed = core.overlap_add(windows, extents=whole, strides=layout.strides, dilations=layout.dilations)
    starts = (0, 0, *(before for before, _ in padding))
    return core.slice_(summed, starts=starts, steps=(1,) * len(starts), shape=(*summed.shape[:2], *extents))


@composite
def _convolve_for_input(
    gradient: Tensor, weight: Tensor, *, layout: Geometry, groups: int, extents: Shape
) -> Tensor:
    """The input's gradient. `extents` is its spatial shape.

    With a stride, each residue of the position is a smaller convolution of its own, so no work is spent on
    the zeros that spreading the gradient out would put between its elements.
    """
    sizes, ones = weight.shape[2:], (1,) * len(extents)
    befores = [before for before, _ in layout.padding_for(extents, sizes)]
    by_axis = list(map(_phases, extents, sizes, layout.strides, layout.dilations, befores))
    shape = (gradient.shape[0], weight.shape[1] * groups, *extents)
    if winograd.suits(BACKWARD_TILE, layout, groups, weight.shape, shape):
        padding = tuple(
            (2 - before, extent + before - count)
            for extent, before, count in zip(extents, befores, gradient.shape[2:])
        )
        return winograd.convolve(gradient, weight, padding, BACKWARD_TILE, for_input=True)
    if groups == 1 and hint(shape[1]) <= _NARROW < hint(weight.shape[0]) and hint(product(sizes)) > 1:
        return _spread_windows(gradient, weight, layout, extents)
    if not all(by_axis):
        return core.full(value=0, dtype=gradient.dtype, shape=shape)
    padding = tuple(
        (
            max(0, *(-phase.start for phase in phases)),
            max(0, *(phase.start + phase.span - count for phase in phases)),
        )
        for phases, count in zip(by_axis, gradient.shape[2:])
    )
    gradient = padded(gradient, padding)
    filters = core.transpose(_grouped(weight, 0, groups), order=(0, 2, 1, *range(3, 3 + len(sizes))))
    if math.prod(map(len, by_axis)) > 1 and hint(filters.shape[1]) > _NARROW:
        # The phases take their taps out of one copy with channels last, and not each by a gather.
        last = core.transpose(filters, order=(0, *range(2, filters.ndim), 1))
        stored = core.transform(last, axes=(), matrix=())
        filters = core.transpose(stored, order=(0, filters.ndim - 1, *range(1, filters.ndim - 1)))

    def part(phases: tuple[_Phase, ...]) -> Tensor:
        firsts, _, last_taps, taps, tap_steps, starts, gaps = zip(*phases)
        starts = tuple(start + before for start, (before, _) in zip(starts, padding))
        spans = (*gradient.shape[:2], *(phase.span for phase in phases))
        reached = core.slice_(gradient, starts=(0, 0, *starts), steps=(1, 1, *ones), shape=spans)
        # Reversing the windows, and not the filters, leaves the weights to be read in memory order.
        windows = core.windows(reached, sizes=taps, strides=ones, dilations=gaps)
        lead = windows.ndim - len(taps)
        windows = core.slice_(
            windows,
            starts=(*[0] * lead, *(count - 1 for count in taps)),
            steps=(*[1] * lead, *[-1] * len(taps)),
            shape=windows.shape,
        )
        first_taps = (last - (count - 1) * step for last, count, step in zip(last_taps, taps, tap_steps))
        chosen = core.slice_(
            filters,
            starts=(0, 0, 0, *first_taps),
            steps=(1, 1, 1, *tap_steps),
            shape=(*filters.shape[:3], *taps),
        )
        return core.embed(
            _correlate(windows, chosen),
            starts=(0, 0, *firsts),
            steps=(1, 1, *layout.strides),
            shape=shape,
            fill=0,
        )

    return functools.reduce(core.add, map(part, itertools.product(*by_axis)))


offer_to_library(output=_convolve, input=_convolve_for_input, weight=_convolve_for_weight)


@_convolve.gradient
def _(g: Tensor, out: Tensor, x: Tensor, weight: Tensor, **shared: Any) -> tuple[Tensor, Tensor]:
    return _convolve_for_input(g, weight, **shared, extents=x.shape[2:]), _convolve_for_weight(
        x, g, **shared, extents=weight.shape[2:]
    )


@_convolve_for_input.gradient
def _(
    g: Tensor, out: Tensor, gradient: Tensor, weight: Tensor, *, extents: Shape, **shared: Any
) -> tuple[Tensor, Tensor]:
    return _convolve(g, weight, **shared), _convolve_for_weight(
        g, gradient, **shared, extents=weight.shape[2:]
    )


@_convolve_for_weight.gradient
def _(
    g: Tensor, out: Tensor, x: Tensor, gradient: Tensor, *, extents: Shape, **shared: Any
) -> tuple[Tensor, Tensor]:
    return _convolve_for_input(gradient, g, **shared, extents=x.shape[2:]), _convolve(x, g, **shared)


def _convolution(
    x: Tensor, weight: Tensor, bias: tuple[Tensor, ...], layout: Geometry, groups: int
) -> Tensor:
    rank, shapes = 2 + len(layout.strides), (x.shape, weight.shape)
    require(
        x.ndim == weight.ndim == rank,
        "the input and the weight need {} axes, but have shapes {} and {}.",
        rank,
        *shapes,
    )
    divides = type(groups) is int and groups > 0 and weight.shape[0] % groups == 0
    require(
        divides,
        "'groups' must be a positive int that divides the {} output channels, but got {!r}.",
        weight.shape[0],
        groups,
    )
    message = (
        "the input of shape {} must have as many channels as the weight of shape {} takes in {} group(s)."
    )
    require(x.shape[1] == weight.shape[1] * groups, message, *shapes, groups)
    wide, weight, *offsets = widened_operands(x, weight, *bias)
    result = _convolve(wide, weight, layout=layout, groups=groups)
    return core.converted(result + along_channels(offsets[0], result, "bias") if offsets else result, x.dtype)


@composite
def _conv1d(x: Tensor, weight: Tensor, *bias: Tensor, layout: Geometry, groups: int) -> Tensor:
    return _convolution(x, weight, bias, layout, groups)


@composite
def _conv2d(x: Tensor, weight: Tensor, *bias: Tensor, layout: Geometry, groups: int) -> Tensor:
    return _convolution(x, weight, bias, layout, groups)


def _operands(operator: str, *operands: Tensor | None) -> list[Tensor]:
    return [as_tensor(operand, operator) for operand in operands[: 2 if operands[2] is None else 3]]


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """As `conv2d`, for an input of shape (batch, channels, length)."""
    layout = geometry(1, stride, dilation, pad_mode, padding, "conv1d")
    return _conv1d(*_operands("conv1d", input, weight, bias), layout=layout, groups=groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates an input of shape (batch, channels, height, width) with filters.

    Args:
        input: The images.
        weight: Filters of shape (outputs, channels / groups, height, width).
        bias: One number for each output channel, or None.
        stride: One int, or one each for height and width. So is `dilation`.
        pad_mode: "valid" for no padding, "same" for an output of the input's size over the stride,
            rounded up, or "pad" to use `padding`.
        padding: One int, (height, width), or (top, bottom, left, right).
        dilation: The distance between a filter's taps.
        groups: How many equal sets the channels fall into. An output sees only its own set.
    """
    layout = geometry(2, stride, dilation, pad_mode, padding, "conv2d")
    return _conv2d(*_operands("conv2d", input, weight, bias), layout=layout, groups=groups)
