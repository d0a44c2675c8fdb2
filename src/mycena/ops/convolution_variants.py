"""Three-dimensional, transposed and deformable convolutions.

A transposed convolution is the gradient of a convolution by its input, so it does no work on inserted zeros.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import widened
from mycena.ir.extents import Shape, product
from mycena.ops import core
from mycena.ops.convolution import _convolution, _convolve_for_input, _operands
from mycena.ops.creation import positions_along
from mycena.ops.linear import along_channels, widened_operands
from mycena.ops.parsing import sizes as checked_sizes
from mycena.ops.sampling import sampled
from mycena.ops.windowing import Geometry, geometry, per_axis
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["conv3d", "conv3d_transpose", "conv_transpose2d", "deformable_conv2d"]


@composite
def _conv3d(x: Tensor, weight: Tensor, *bias: Tensor, layout: Geometry, groups: int) -> Tensor:
    return _convolution(x, weight, bias, layout, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """As `conv2d`, for an input of shape (batch, channels, depth, height, width)."""
    layout = geometry(3, stride, dilation, pad_mode, padding, "conv3d")
    return _conv3d(*_operands("conv3d", input, weight, bias), layout=layout, groups=groups)


@composite
def _conv_transpose(
    x: Tensor, weight: Tensor, *bias: Tensor, layout: Geometry, groups: int, extents: Shape
) -> Tensor:
    fits = x.shape[1] == weight.shape[0] and type(groups) is int and groups > 0 and x.shape[1] % groups == 0
    message = "an input of shape {} does not fit a weight of shape {} in {!r} group(s)."
    require(fits, message, x.shape, weight.shape, groups)
    positive = all(extent > 0 for extent in (*extents, *x.shape[2:]))
    require(positive, "an input of shape {} would give the size {}.", x.shape, extents)
    # Whatever the windows fall short of the size, or pass it by, counts as padding at the end.
    sizes = weight.shape[2:]
    covered = layout._replace(padding=((0, 0),) * len(sizes)).spanned(x.shape[2:], sizes)
    padding = tuple(
        (int(before), int(span - before - extent))
        for (before, _), span, extent in zip(layout.padding_for(extents, sizes), covered, extents)
    )
    wide, weight, *offsets = widened_operands(x, weight, *bias)
    result = _convolve_for_input(
        wide, weight, layout=layout._replace(padding=padding), groups=groups, extents=extents
    )
    return core.converted(result + along_channels(offsets[0], result, "bias") if offsets else result, x.dtype)


def transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    layout: Geometry,
    groups: int,
    operator: str,
    *,
    output_padding: Any = 0,
    extents: Shape | None = None,
) -> Tensor:
    """The size is `extents`, or else what the windows span, with `output_padding` more at the end."""
    operands, rank = _operands(operator, x, weight, bias), len(layout.strides)
    if not x.ndim == weight.ndim == rank + 2:
        message = (
            f"the input and the weight need {rank + 2} axes, but have shapes {x.shape} and {weight.shape}."
        )
        raise bad_call(ValueError, operator, message)
    if extents is None:
        extra = checked_sizes(output_padding, operator, "output_padding")
        extra = extra * rank if len(extra) == 1 else extra[-rank:]
        bounds = list(map(max, layout.strides, layout.dilations))
        if len(extra) != rank or any(more >= bound for more, bound in zip(extra, bounds)):
            message = f"'output_padding' must be below the stride or the dilation, but got {output_padding}."
            raise bad_call(ValueError, operator, message)
        extents = tuple(a + b for a, b in zip(layout.spanned(x.shape[2:], weight.shape[2:]), extra))
    return _conv_transpose(*operands, layout=layout, groups=groups, extents=extents)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """Spreads each pixel through filters of shape (channels, outputs / groups, height, width).

    `padding` is cut from the edges of the result, and `output_padding` is given back at the far ones.
    """
    if as_tensor(input, "conv_transpose2d").ndim == 3:
        options = stride, padding, output_padding, groups, dilation
        return conv_transpose2d(input[None], weight, bias, *options)[0]
    layout = geometry(2, stride, dilation, "pad", padding, "conv_transpose2d")
    return transposed(input, weight, bias, layout, groups, "conv_transpose2d", output_padding=output_padding)


def conv3d_transpose(
    inputs: Tensor,
    weight: Tensor,
    pad_mode: str = "valid",
    padding: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    group: int = 1,
    output_padding: Any = 0,
) -> Tensor:
    """As `conv_transpose2d`, over three axes. With `pad_mode="same"`, strides multiply the size."""
    layout = geometry(3, stride, dilation, pad_mode, padding, "conv3d_transpose")
    return transposed(inputs, weight, None, layout, group, "conv3d_transpose", output_padding=output_padding)


@composite
def _deformable_conv2d(
    x: Tensor, weight: Tensor, offsets: Tensor, *bias: Tensor, layout: Geometry, groups: int, sets: int
) -> Tensor:
    require(x.ndim == weight.ndim == 4, "shapes {} and {} must have four axes.", x.shape, weight.shape)
    (batch, channels), sizes, dtype = x.shape[:2], weight.shape[2:], widened(x.dtype)
    padding = layout.padding_for(x.shape[2:], sizes)
    counts = layout.counts(x.shape[2:], sizes)
    wanted = (batch, 3 * sets * product(sizes), *counts)
    require(offsets.shape == wanted, "the offsets need shape {}, not {}.", wanted, offsets.shape)
    require(channels % sets == 0, "{} channels cannot be divided into {} deformable groups.", channels, sets)
    parts = core.reshape(core.converted(offsets, dtype), (batch, 3, sets, *sizes, *counts))
    across, down, scales = (
        core.reshape(core.narrow(parts, 1, part, 1), (batch * sets, *sizes, *counts)) for part in range(3)
    )
    points = [
        shifts
        + positions_along(1 + axis, sizes[axis], 5) * layout.dilations[axis]
        + (positions_along(3 + axis, counts[axis], 5) * layout.strides[axis] - padding[axis][0])
        for axis, shifts in enumerate((down, across))
    ]
    images = core.reshape(core.converted(x, dtype), (batch * sets, channels // sets, *x.shape[2:]))
    taps = sampled(images, points, "linear") * core.reshape(scales, (batch * sets, 1, *sizes, *counts))
    columns = core.reshape(core.converted(taps, x.dtype), (batch, channels * product(sizes), *counts))
    filters = core.reshape(weight, (weight.shape[0], product(weight.shape[1:]), 1, 1))
    return _convolution(columns, filters, bias, Geometry((1, 1), (1, 1), ((0, 0), (0, 0))), groups)


def deformable_conv2d(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    kernel_size: Any,
    strides: Any,
    padding: Any,
    bias: Tensor | None = None,
    dilations: Any = (1, 1, 1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
    modulated: bool = True,
) -> Tensor:
    """A convolution whose taps are each moved and scaled, anew for every output pixel (Zhu et al., 2019).

    The channels of `offsets` hold all the shifts across, then those down, then the scales, each in the order
    (deformable group, row, column).
    """
    name = "deformable_conv2d"
    x, weight, *rest = _operands(name, x, weight, bias)
    if per_axis(kernel_size, 2, "kernel_size", name) != weight.shape[2:]:
        raise bad_call(ValueError, name, f"a weight of shape {weight.shape} has no kernel {kernel_size}.")
    if not modulated:
        raise bad_call(ValueError, name, "'modulated' must be True; for no scaling, give scales of one.")
    layout = geometry(2, strides, dilations, "pad", padding, name)
    (sets,) = per_axis(deformable_groups, 1, "deformable_groups", name)
    return _deformable_conv2d(
        x, weight, as_tensor(offsets, name), *rest, layout=layout, groups=groups, sets=sets
    )
