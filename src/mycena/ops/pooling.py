"""Maxima and averages over sliding windows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import int32, int64, widened
from mycena.ir.extents import Shape, ceiling_divide, product
from mycena.ops import core
from mycena.ops.parsing import integers
from mycena.ops.windowing import Geometry, Padding, from_format, geometry, padded, per_axis, to_format
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "avg_pool1d", "avg_pool2d", "avg_pool3d", "lp_pool1d", "lp_pool2d", "max_pool2d", "max_pool3d",
    "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip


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


def pool(
    x: Tensor,
    rank: int,
    kind: str,
    kernel_size: Any,
    stride: Any,
    pad_mode: str = "pad",
    padding: Any = 0,
    *,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    return_indices: bool = False,
    data_format: str = "NCHW",
    operator: str,
) -> Any:
    """Either `kind` of pooling, "max" or "avg", over the last `rank` axes.

    A stride of None is the window's size. Only over three axes can averages count "same" padding.
    """
    x = from_format(x, data_format, operator)
    sizes = per_axis(kernel_size, rank, "kernel_size", operator)
    layout = geometry(rank, sizes if stride is None else stride, dilation, pad_mode, padding, operator)
    shared = {"sizes": sizes, "layout": layout, "ceil_mode": bool(ceil_mode)}
    if kind == "max":
        largest = _max_pool(x, **shared)
        if not return_indices:
            return to_format(largest, data_format)
        return to_format(largest, data_format), to_format(
            _max_pool_indices(x, largest, **shared), data_format
        )
    if divisor_override is not None and (type(divisor_override) is not int or divisor_override < 0):
        message = f"'divisor_override' must be an int from 0 up, but got {divisor_override!r}."
        raise bad_call(ValueError, operator, message)
    count_padding = bool(count_include_pad) and (layout.padding is not None or rank == 3)
    return to_format(
        _avg_pool(x, **shared, count_padding=count_padding, divisor=divisor_override), data_format
    )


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
    options = {"dilation": dilation, "ceil_mode": ceil_mode, "return_indices": return_indices}
    return pool(x, 2, "max", kernel_size, stride, "pad", padding, **options, operator="max_pool2d")


def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `max_pool2d`, over the last three axes. The last two arguments come in the other order."""
    options = {"dilation": dilation, "ceil_mode": ceil_mode, "return_indices": return_indices}
    return pool(x, 3, "max", kernel_size, stride, "pad", padding, **options, operator="max_pool3d")


def _average(
    x: Tensor, rank: int, size: Any, stride: Any, padding: Any, ceil_mode: bool, counted: bool, divisor: Any
) -> Tensor:
    options = {"ceil_mode": ceil_mode, "count_include_pad": counted, "divisor_override": divisor}
    return pool(x, rank, "avg", size, stride, "pad", padding, **options, operator=f"avg_pool{rank}d")


def avg_pool1d(
    input_x: Tensor,
    kernel_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window along the last axis."""
    return _average(input_x, 1, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


def avg_pool2d(
    input_x: Tensor,
    kernel_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
) -> Tensor:
    """The mean of each window, or its sum over `divisor_override` if that is not zero."""
    return _average(input_x, 2, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def avg_pool3d(
    input_x: Tensor,
    kernel_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
) -> Tensor:
    """As `avg_pool2d`, over the last three axes."""
    return _average(input_x, 3, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@composite
def _lp_pool(x: Tensor, *, power: float, **shared: Any) -> Tensor:
    require(x.dtype.is_float, "the input must be of a float dtype, not {}.", x.dtype, error=TypeError)
    powers = core.converted(x, widened(x.dtype)) ** power
    sums = _avg_pool(powers, **shared, count_padding=True, divisor=None) * product(shared["sizes"])
    # The root has an infinite slope at zero, which a window of zeros after a ReLU would turn into NaN.
    roots = core.select(sums == 0, core.like(sums, 1), sums) ** (1 / power)
    return core.converted(core.masked(roots, sums != 0) if power > 0 else roots, x.dtype)


def _power_pool(x: Tensor, rank: int, power: float, kernel_size: Any, stride: Any, ceil_mode: bool) -> Tensor:
    operator = f"lp_pool{rank}d"
    if not isinstance(power, int | float) or not power:
        raise bad_call(ValueError, operator, f"'norm_type' must be a number other than 0, but got {power!r}.")
    sizes = per_axis(kernel_size, rank, "kernel_size", operator)
    layout = geometry(rank, sizes if stride is None else stride, 1, "valid", 0, operator)
    return _lp_pool(
        as_tensor(x, operator), power=power, sizes=sizes, layout=layout, ceil_mode=bool(ceil_mode)
    )


def lp_pool1d(
    x: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over each window along the last axis, where `p` is `norm_type`."""
    return _power_pool(x, 1, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    x: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> Tensor:
    """As `lp_pool1d`, over the last two axes."""
    return _power_pool(x, 2, norm_type, kernel_size, stride, ceil_mode)


@composite
def _max_unpool(x: Tensor, indices: Tensor, *, extents: Shape) -> Tensor:
    require(x.shape == indices.shape, "indices of shape {} do not match shape {}.", indices.shape, x.shape)
    leading, limit = x.shape[: -len(extents)], product(extents)
    rows = (*leading, product(x.shape[len(leading) :]))
    places = core.check_index(core.reshape(indices, rows), limit=limit, negative=False, operator="max_unpool")
    zeros = core.full(value=0, dtype=x.dtype, shape=(*leading, limit))
    filled = core.scatter(zeros, core.reshape(x, rows), places, axes=(len(leading),), combine=None)
    return core.reshape(filled, (*leading, *extents))


def unpool(
    x: Tensor, indices: Tensor, rank: int, kernel_size: Any, stride: Any, padding: Any, size: Any
) -> Tensor:
    operator = f"max_unpool{rank}d"
    if as_tensor(x, operator).ndim not in (rank + 1, rank + 2):
        message = f"the input needs {rank + 1} or {rank + 2} axes, but has shape {x.shape}."
        raise bad_call(ValueError, operator, message)
    sizes = per_axis(kernel_size, rank, "kernel_size", operator)
    layout = geometry(rank, stride or sizes, 1, "pad", padding, operator)
    extents = layout.spanned(x.shape[-rank:], sizes)
    if given := () if size is None else integers(size, operator, "output_size"):
        near = all(abs(a - b) <= step for a, b, step in zip(given[-rank:], extents, layout.strides))
        if len(given) not in (rank, x.ndim) or not near:
            message = f"'output_size' must be within a stride of {extents}, but got {size}."
            raise bad_call(ValueError, operator, message)
        extents = given[-rank:]
    return _max_unpool(x, as_tensor(indices, operator), extents=extents)


def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Tensor:
    """As `max_unpool2d`, along the last axis."""
    return unpool(x, indices, 1, kernel_size, stride, padding, output_size)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Tensor:
    """Zeros, with the maxima `x` put back at the flat positions that `max_pool2d` gave."""
    return unpool(x, indices, 2, kernel_size, stride, padding, output_size)


def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Tensor:
    """As `max_unpool2d`, over the last three axes."""
    return unpool(x, indices, 3, kernel_size, stride, padding, output_size)
