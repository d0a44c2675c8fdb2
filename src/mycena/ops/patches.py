"""Rearrangements of images: into patches and back, and between space and channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.extents import Shape, product
from mycena.ops import core, joining
from mycena.ops.parsing import integers, replaced, sizes
from mycena.ops.windowing import Geometry, Padding, geometry, per_axis
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "channel_shuffle", "col2im", "fold", "mirror_pad", "padding", "pixel_shuffle", "pixel_unshuffle",
    "unfold",
]  # fmt: skip


def _rearranged(x: Tensor, split: Shape, order: Sequence[int], joined: Shape) -> Tensor:
    return core.reshape(core.transpose(core.reshape(x, split), order=tuple(order)), joined)


@composite
def patches(x: Tensor, *, sizes: Shape, layout: Geometry, taps_first: bool) -> Tensor:
    """Each window as the channels of one pixel, ordered by channel and then tap, or the other way round."""
    rank = len(sizes)
    require(x.ndim == rank + 2, "the input needs {} axes, but has shape {}.", rank + 2, x.shape)
    windows = layout.windows(x, sizes, layout.padding_for(x.shape[2:], sizes))
    counts, taps = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    order = (0, *taps, 1, *counts) if taps_first else (0, 1, *taps, *counts)
    shape = (x.shape[0], x.shape[1] * product(sizes), *windows.shape[2 : 2 + rank])
    return core.reshape(core.transpose(windows, order=order), shape)


def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    """The windows of images, as the columns of (batch, channels * taps, windows). The batch is optional."""
    if as_tensor(input, "unfold").ndim == 3:
        return unfold(input[None], kernel_size, dilation, padding, stride)[0]
    window = per_axis(kernel_size, 2, "kernel_size", "unfold")
    layout = geometry(2, stride, dilation, "pad", padding, "unfold")
    result = patches(input, sizes=window, layout=layout, taps_first=False)
    return core.reshape(result, (*result.shape[:2], product(result.shape[2:])))


@composite
def _fold(x: Tensor, *, extents: Shape, layout: Geometry) -> Tensor:
    """From (..., channels, *sizes, *counts)."""
    end = x.ndim - 4
    edges = layout.padding_for(extents, x.shape[end : end + 2])
    windows = core.transpose(x, order=(*range(end), end + 2, end + 3, end, end + 1))
    wide = tuple(extent + sum(pair) for extent, pair in zip(extents, edges))
    x = core.overlap_add(windows, extents=wide, strides=layout.strides, dilations=layout.dilations)
    for axis, (extent, (before, _)) in enumerate(zip(extents, edges), end):
        x = core.narrow(x, axis, before, extent)
    return x


def fold(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """Adds columns, laid out as `unfold` gives them, back into images of `output_size`."""
    extents = sizes(output_size, "fold", "output_size")
    if len(extents) not in (1, 2):
        raise bad_call(ValueError, "fold", f"'output_size' must be one or two ints, but got {output_size}.")
    window = per_axis(kernel_size, 2, "kernel_size", "fold")
    layout = geometry(2, stride, dilation, "pad", padding, "fold")
    extents, shape = (extents * 2)[:2], as_tensor(input, "fold").shape
    counts = layout.counts(extents, window)
    fits = len(shape) in (2, 3) and shape[-2] % product(window) == 0 and shape[-1] == product(counts)
    if not fits or min(counts) < 1:
        raise bad_call(
            ValueError, "fold", f"an input of shape {shape} is not {counts} windows of size {window}."
        )
    columns = core.reshape(input, (*shape[:-2], shape[-2] // product(window), *window, *counts))
    return _fold(columns, extents=extents, layout=layout)


def col2im(
    input_x: Tensor, output_size: Any, kernel_size: Any, dilation: Any, padding_value: Any, stride: Any
) -> Tensor:
    """`fold`, for an input of shape (batch, channels, taps, windows)."""
    shape = as_tensor(input_x, "col2im").shape
    if len(shape) != 4 or shape[2] != product(per_axis(kernel_size, 2, "kernel_size", "col2im")):
        raise bad_call(ValueError, "col2im", f"shape {shape} does not hold windows of size {kernel_size}.")
    columns = core.reshape(input_x, (shape[0], shape[1] * shape[2], shape[3]))
    return fold(columns, output_size, kernel_size, dilation, padding_value, stride)


@composite
def depth_to_space(x: Tensor, *, block: int, taps_first: bool) -> Tensor:
    fits = x.ndim >= 3 and x.shape[-3] % (block * block) == 0
    require(fits, "the channels (axis -3) of shape {} are not a multiple of {} squared.", x.shape, block)
    *leading, depth, height, width = x.shape
    channels = depth // (block * block)
    split, order = (
        ((block, block, channels), (0, 3, 4, 1, 5, 2))
        if taps_first
        else ((channels, block, block), (0, 1, 4, 2, 5, 3))
    )
    joined = (*leading, channels, height * block, width * block)
    return _rearranged(x, (product(leading), *split, height, width), order, joined)


@composite
def space_to_depth(x: Tensor, *, block: int, taps_first: bool) -> Tensor:
    fits = x.ndim >= 3 and x.shape[-1] % block == 0 and x.shape[-2] % block == 0
    require(fits, "the height and width of shape {} are not multiples of {}.", x.shape, block)
    *leading, channels, height, width = x.shape
    split = (product(leading), channels, height // block, block, width // block, block)
    joined = (*leading, channels * block * block, height // block, width // block)
    return _rearranged(x, split, (0, 3, 5, 1, 2, 4) if taps_first else (0, 1, 3, 5, 2, 4), joined)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spreads each run of `upscale_factor ** 2` channels over a square of pixels."""
    (block,) = per_axis(upscale_factor, 1, "upscale_factor", "pixel_shuffle")
    return depth_to_space(as_tensor(input, "pixel_shuffle"), block=block, taps_first=False)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The converse of `pixel_shuffle`."""
    (block,) = per_axis(downscale_factor, 1, "downscale_factor", "pixel_unshuffle")
    return space_to_depth(as_tensor(input, "pixel_unshuffle"), block=block, taps_first=False)


@composite
def _channel_shuffle(x: Tensor, *, groups: int) -> Tensor:
    fits = x.ndim >= 3 and x.shape[1] % groups == 0
    require(fits, "the channels (axis 1) of shape {} cannot be divided into {} groups.", x.shape, groups)
    split = replaced(x.shape, 1, groups, x.shape[1] // groups)
    return _rearranged(x, split, (0, 2, 1, *range(3, len(split))), x.shape)


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    """Interleaves `groups` equal runs of channels."""
    (count,) = per_axis(groups, 1, "groups", "channel_shuffle")
    return _channel_shuffle(as_tensor(x, "channel_shuffle"), groups=count)


def width_pairs(pairs: Any, operator: str, name: str) -> Padding:
    rows = pairs.tolist() if hasattr(pairs, "tolist") else pairs
    result = tuple(integers(row, operator, name) for row in rows) if isinstance(rows, tuple | list) else ((),)
    if any(len(pair) != 2 or min(pair) < 0 for pair in result):
        raise bad_call(ValueError, operator, f"'{name}' must be pairs of ints from 0 up, but got {pairs!r}.")
    return result


@composite
def _symmetric_pad(x: Tensor, *, edges: Padding) -> Tensor:
    for axis, (before, after) in enumerate(edges):
        extent = x.shape[axis]
        require(max(before, after) <= extent, "an axis of size {} is too short to pad by {}.", extent, edges)
        if before or after:
            head, tail = core.narrow(x, axis, 0, before), core.narrow(x, axis, extent - after, after)
            x = core.concat(joining.flip(head, axis), x, joining.flip(tail, axis), axis=axis)
    return x


def pad_by_pairs(x: Tensor, paddings: Any, mode: str, operator: str) -> Tensor:
    """Pads by a pair of widths for each axis from the first. `mode` is CONSTANT, REFLECT or SYMMETRIC."""
    edges = width_pairs(paddings, operator, "paddings")
    if len(edges) != as_tensor(x, operator).ndim:
        raise bad_call(ValueError, operator, f"shape {x.shape} needs a pair for each axis, but got {edges}.")
    if mode == "SYMMETRIC":
        return _symmetric_pad(x, edges=edges)
    return joining.pad(x, [width for pair in reversed(edges) for width in pair], mode.lower())


def mirror_pad(input_x: Tensor, paddings: Any, mode: str) -> Tensor:
    """Pads each axis by mirroring it: about the end element for "REFLECT", or with it for "SYMMETRIC"."""
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise bad_call(
            ValueError, "mirror_pad", f"'mode' must be 'REFLECT' or 'SYMMETRIC', but got {mode!r}."
        )
    return pad_by_pairs(input_x, paddings, mode, "mirror_pad")


def padding(x: Tensor, pad_dim_size: int = 8) -> Tensor:
    """Widens a last axis of extent one to `pad_dim_size`, with zeros."""
    if as_tensor(x, "padding").shape[-1:] != (1,):
        raise bad_call(
            ValueError, "padding", f"the last axis must have extent one, but the shape is {x.shape}."
        )
    return joining.pad(x, (0, per_axis(pad_dim_size, 1, "pad_dim_size", "padding")[0] - 1))
