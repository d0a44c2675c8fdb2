"""Maxima and averages over sliding windows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import int32, int64, widened
from mycena.ir.extents import Shape, ceiling_divide, product
from mycena.ops import core
from mycena.ops.windowing import Geometry, Padding, geometry, padded, per_axis
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["adaptive_avg_pool2d", "avg_pool2d", "max_pool2d"]


def _paddings(x: Tensor, sizes: Shape, layout: Geometry, ceil_mode: bool) -> tuple[Padding, Padding]:
    """The padding asked for, and that with the overhang of a last partial window added."""
    rank = len(sizes)
    require(
        x.ndim in (rank + 1, rank + 2),
        "the input needs {} or {} axes, but has shape {}.",
        rank + 1,
        rank + 2,
        x.shape,
    )
    asked = layout.padding_for(x.shape[-rank:], sizes)
    extended = []
    for extent, size, stride, dilation, (before, after) in zip(
        x.shape[-rank:], sizes, layout.strides, layout.dilations, asked
    ):
        span = (size - 1) * dilation + 1
        require(
            max(before, after) < span, "padding {} would leave some windows of size {} empty.", asked, sizes
        )
        last = ceiling_divide(before + extent + after - span, stride) * stride if ceil_mode else 0
        # A window that would start beyond the input is left out.
        extended.append(
            (
                before,
                max(after, last + span - before - extent) if ceil_mode and last < before + extent else after,
            )
        )
    return asked, tuple(extended)


def _over_windows(windows: Tensor, rank: int, combine: str) -> Tensor:
    return core.reduce(windows, axes=tuple(range(windows.ndim - rank, windows.ndim)), combine=combine)


def _without_window_axes(x: Tensor, rank: int) -> Tensor:
    return core.reshape(x, x.shape[:-rank])


def _winners(
    x: Tensor, largest: Tensor, sizes: Shape, layout: Geometry, padding: Padding
) -> tuple[Tensor, Tensor]:
    """The flat position of each window's first maximum, and the windows of all positions."""
    extents = x.shape[-len(sizes) :]
    nowhere = int(int32.limits[1])
    require(product(extents) < nowhere, "an image of shape {} has too many positions to number.", extents)
    positions = layout.windows(
        core.reshape(core.iota(count=product(extents), dtype=int32), extents), sizes, padding, nowhere
    )
    windows = layout.windows(x, sizes, padding, x.dtype.limits[0])
    chosen = (windows == core.reshape(largest, (*largest.shape, *[1] * len(sizes)))) | (windows != windows)
    return _over_windows(
        core.select(chosen, positions, core.like(positions, nowhere)), len(sizes), "minimum"
    ), positions


@composite
def _max_pool(x: Tensor, *, sizes: Shape, layout: Geometry, ceil_mode: bool) -> Tensor:
    windows = layout.windows(x, sizes, _paddings(x, sizes, layout, ceil_mode)[1], x.dtype.limits[0])
    return _without_window_axes(_over_windows(windows, len(sizes), "maximum"), len(sizes))


@_max_pool.gradient
def _(g: Tensor, out: Tensor, x: Tensor, *, sizes: Shape, layout: Geometry, ceil_mode: bool) -> Tensor:
    rank, padding = len(sizes), _paddings(x, sizes, layout, ceil_mode)[1]
    winners, positions = _winners(x, out, sizes, layout, padding)
    routed = core.masked(core.reshape(g, winners.shape), positions == winners)
    extents = tuple(before + extent + after for extent, (before, after) in zip(x.shape[-rank:], padding))
    spread = core.overlap_add(routed, extents=extents, strides=layout.strides, dilations=layout.dilations)
    starts = (*[0] * (x.ndim - rank), *(before for before, _ in padding))
    return core.slice_(spread, starts=starts, steps=(1,) * x.ndim, shape=x.shape)


@composite
def _max_pool_indices(
    x: Tensor, largest: Tensor, *, sizes: Shape, layout: Geometry, ceil_mode: bool
) -> Tensor:
    winners = _winners(x, largest, sizes, layout, _paddings(x, sizes, layout, ceil_mode)[1])[0]
    return core.converted(_without_window_axes(winners, len(sizes)), int64)


@composite
def _avg_pool(
    x: Tensor, *, sizes: Shape, layout: Geometry, ceil_mode: bool, count_padding: bool, divisor: int | None
) -> Tensor:
    require(x.dtype.is_float, "the input must be of a float dtype, not {}.", x.dtype, error=TypeError)
    rank, dtype, (asked, extended) = len(sizes), widened(x.dtype), _paddings(x, sizes, layout, ceil_mode)
    totals = _over_windows(layout.windows(core.converted(x, dtype), sizes, extended), rank, "add")
    beyond = (
        tuple((0, end - after) for (_, after), (_, end) in zip(asked, extended))
        if count_padding
        else extended
    )
    count: Any = divisor or product(sizes)
    if not divisor and any(before or after for before, after in beyond):
        counted = padded(
            core.full(value=1, dtype=dtype, shape=x.shape[-rank:]), asked if count_padding else (), 1
        )
        count = _over_windows(layout.windows(counted, sizes, beyond), rank, "add")
    return core.converted(_without_window_axes(totals / count, rank), x.dtype)


def pool2d(
    x: Tensor,
    kind: str,
    kernel_size: Any,
    stride: Any,
    pad_mode: str,
    padding: Any,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    return_indices: bool = False,
    operator: str = "pool2d",
) -> Any:
    """Either `kind` of pooling, "max" or "avg". Averages never count the padding of `pad_mode="same"`."""
    x = as_tensor(x, operator)
    sizes = per_axis(kernel_size, 2, "kernel_size", operator)
    layout = geometry(2, stride, dilation, pad_mode, padding, operator)
    shared = {
        "sizes": sizes,
        "layout": layout,
        "ceil_mode": bool(ceil_mode),
    }
    if kind == "max":
        largest = _max_pool(x, **shared)
        return (largest, _max_pool_indices(x, largest, **shared)) if return_indices else largest
    if divisor_override is not None and (type(divisor_override) is not int or divisor_override < 0):
        raise bad_call(
            ValueError,
            operator,
            f"'divisor_override' must be an int from 0 up, but got {divisor_override!r}.",
        )
    count_padding = bool(count_include_pad) and layout.padding is not None
    return _avg_pool(x, **shared, count_padding=count_padding, divisor=divisor_override)


def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
) -> Any:
    """The maximum of each window, and with `return_indices` its flat position in the image.

    The stride defaults to the window's size. Among equal maxima the first gets the gradient.
    """
    stride = kernel_size if stride is None else stride
    return pool2d(
        x,
        "max",
        kernel_size,
        stride,
        "pad",
        padding,
        dilation,
        ceil_mode,
        return_indices=return_indices,
        operator="max_pool2d",
    )


def avg_pool2d(
    input_x: Tensor,
    kernel_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
) -> Tensor:
    """The mean of each window, or its sum over `divisor_override` if that is not zero."""
    return pool2d(
        input_x,
        "avg",
        kernel_size,
        stride,
        "pad",
        padding,
        1,
        ceil_mode,
        count_include_pad,
        divisor_override,
        operator="avg_pool2d",
    )


def _bin_means(x: Tensor, bins: Any) -> Tensor:
    """Means over `bins` ranges of the last axis, which overlap where they do not divide it."""
    extent = x.shape[-1]
    if extent % bins == 0:
        grouped = core.reshape(x, (*x.shape[:-1], bins, extent // bins))
        return _without_window_axes(_over_windows(grouped, 1, "add"), 1) / (extent // bins)
    numbers = core.reshape(core.iota(count=bins, dtype=int64), (bins, 1))
    first, end = numbers * extent // bins, ((numbers + 1) * extent + bins - 1) // bins
    places = first + core.iota(count=extent // bins + 2, dtype=int64)
    inside = places < end
    positions = core.reshape(core.masked(places, inside), (*[1] * (x.ndim - 1), *places.shape))
    members = core.gather(core.reshape(x, (*x.shape[:-1], 1, extent)), positions, axes=(x.ndim,))
    return _without_window_axes(_over_windows(core.masked(members, inside), 1, "add") / (end - first), 1)


@composite
def _adaptive_avg_pool2d(x: Tensor, *, bins: tuple[int | None, int | None]) -> Tensor:
    require(x.dtype.is_float, "the input must be of a float dtype, not {}.", x.dtype, error=TypeError)
    require(
        x.ndim in (3, 4) and 0 not in x.shape[-2:],
        "the input needs 3 or 4 axes and some pixels, but has shape {}.",
        x.shape,
    )
    result, swap = core.converted(x, widened(x.dtype)), (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    for count in reversed(bins):
        result = core.transpose(result if count is None else _bin_means(result, count), order=swap)
    return core.converted(result, x.dtype)


def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """Means over a grid of `output_size` cells: one int, or a pair in which None keeps an axis as it is."""
    sizes = tuple(output_size) if isinstance(output_size, tuple | list) else (output_size,) * 2
    checked = per_axis(
        tuple(1 if size is None else size for size in sizes), 2, "output_size", "adaptive_avg_pool2d"
    )
    bins = tuple(None if size is None else count for size, count in zip(sizes * 2, checked))
    return _adaptive_avg_pool2d(as_tensor(input, "adaptive_avg_pool2d"), bins=bins)
