"""Pooling to a given size, over cells that are not evenly spaced."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import float64, int32, int64, widened
from mycena.ir.extents import Extent, Shape, hint, product
from mycena.ops import core, random, scans, sorting
from mycena.ops.core import converted, like, masked
from mycena.ops.creation import positions_along
from mycena.ops.parsing import integer, replaced
from mycena.ops.pooling import pool
from mycena.ops.windowing import padded, per_axis
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "fractional_max_pool2d", "fractional_max_pool3d",
]  # fmt: skip


def _spatial(x: Tensor, rank: int, operator: str) -> Shape:
    if as_tensor(x, operator).ndim not in (rank + 1, rank + 2) or 0 in x.shape[-rank:]:
        message = f"the input needs {rank + 1} or {rank + 2} axes and some pixels, but has shape {x.shape}."
        raise bad_call(ValueError, operator, message)
    return x.shape[-rank:]


def _bins(x: Tensor, rank: int, size: Any, operator: str) -> Shape:
    """`size` is one int or one for each axis, where None keeps the axis as it is."""
    extents = _spatial(x, rank, operator)
    sizes = size.tolist() if hasattr(size, "tolist") else size
    sizes = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    bins = tuple(
        extent if each is None else integer(each, operator, "output_size")
        for each, extent in zip(sizes * rank, extents)
    )
    if len(sizes) not in (1, rank) or any(count < 1 for count in bins):
        message = f"'output_size' must be 1 or {rank} positive ints, but got {size!r}."
        raise bad_call(ValueError, operator, message)
    return bins


def _cells(extent: Extent, bins: Extent) -> tuple[Tensor, Tensor]:
    """For each of `bins` ranges that cover an axis, a row of positions from its start, and where it ends.

    The ranges overlap where they do not divide the axis. Swapping the arguments gives the ranges that hold
    each position.
    """
    longest = hint(extent) // hint(bins) + 2
    require((longest - 1) * bins > extent, "too few positions.")  # With symbolic extents, this is a guard.
    numbers = positions_along(0, bins, 2)
    places = numbers * extent // bins + core.iota(count=longest, dtype=int64)
    return places, ((numbers + 1) * extent + bins - 1) // bins


def _along(table: Tensor, axis: int, rank: int) -> Tensor:
    return core.reshape(table, replaced((1,) * rank, axis, *table.shape))


def _widths(places: Tensor, ends: Tensor) -> Tensor:
    return core.reshape(ends - core.narrow(places, 1, 0, 1), (ends.size,))


def _members(x: Tensor, axis: int, places: Tensor) -> Tensor:
    source = core.reshape(x, replaced(x.shape, axis, 1, x.shape[axis]))
    return core.gather(source, _along(converted(places, int32), axis, x.ndim), axes=(axis + 1,))


def _member_sums(x: Tensor, axis: int, places: Tensor, ends: Tensor) -> Tensor:
    members = _members(x, axis, core.minimum(places, ends - 1))
    sums = core.total(masked(members, _along(places < ends, axis, x.ndim)), (axis + 1,))
    return core.reshape(sums, replaced(x.shape, axis, ends.size))


@composite
def _cell_sums(x: Tensor, *, axis: int, count: Extent) -> Tensor:
    return _member_sums(x, axis, *_cells(x.shape[axis], count))


_cell_sums.gradient(lambda g, out, x, *, axis, count: _cell_sums(g, axis=axis, count=x.shape[axis]))


def _cell_means(x: Tensor, axis: int, bins: Extent) -> Tensor:
    extent = x.shape[axis]
    width = extent if bins == 1 else hint(extent) // hint(bins)
    if width * bins == extent:
        sums = core.total(core.reshape(x, replaced(x.shape, axis, bins, width)), (axis + 1,))
        return core.reshape(sums, replaced(x.shape, axis, bins)) / width
    widths = _widths(*_cells(extent, bins))
    return _cell_sums(x, axis=axis, count=bins) / converted(_along(widths, axis, x.ndim), x.dtype)


@composite
def _adaptive_avg_pool(x: Tensor, *, extents: Shape) -> Tensor:
    require(x.dtype.is_float, "the input must be of a float dtype, not {}.", x.dtype, error=TypeError)
    result, axes = converted(x, widened(x.dtype)), tuple(range(x.ndim - len(extents), x.ndim))
    if all(bins == 1 for bins in extents):
        return converted(core.total(result, axes) / product(x.shape[axes[0] :]), x.dtype)
    for axis, bins in zip(axes, extents):
        result = result if bins == x.shape[axis] else _cell_means(result, axis, bins)
    return converted(result, x.dtype)


def adaptive_average(x: Tensor, rank: int, size: Any, operator: str) -> Tensor:
    return _adaptive_avg_pool(x, extents=_bins(x, rank, size, operator))


def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """Means over `output_size` ranges of the last axis."""
    return adaptive_average(input, 1, output_size, "adaptive_avg_pool1d")


def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """Means over a grid of `output_size` cells: one int, or a pair in which None keeps an axis as it is."""
    return adaptive_average(input, 2, output_size, "adaptive_avg_pool2d")


def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """As `adaptive_avg_pool2d`, over the last three axes."""
    return adaptive_average(input, 3, output_size, "adaptive_avg_pool3d")


def _flat(x: Tensor, rank: int) -> Tensor:
    return core.reshape(x, (*x.shape[:-rank], product(x.shape[-rank:])))


def _first_largest(x: Tensor, tables: Sequence[Tensor]) -> Tensor:
    """The flat position of each cell's first maximum.

    Each spatial axis has a table of shape (*leading, cells, members), where the leading axes may be missing.
    """
    rank = len(tables)
    leading, extents = x.shape[:-rank], x.shape[-rank:]
    terms, dtype = [], int32 if product(extents) <= int(int32.limits[1]) else int64
    for axis, table in enumerate(tables):
        cells, members = (replaced((1,) * rank, axis, extent) for extent in table.shape[-2:])
        shape = (*(table.shape[:-2] or (1,) * len(leading)), *cells, *members)
        terms.append(core.reshape(converted(table, dtype), shape) * product(extents[axis + 1 :]))
    positions = functools.reduce(core.add, terms)
    source = core.reshape(x, (*leading, product(extents), *[1] * (2 * rank - 1)))
    values = core.gather(source, positions, axes=(len(leading),))
    axes = tuple(range(x.ndim, x.ndim + rank))
    chosen = (values == core.reduce(values, axes=axes, combine="maximum")) | (values != values)
    candidates = core.select(chosen, positions, like(positions, product(extents) - 1))
    first = core.reduce(candidates, axes=axes, combine="minimum")
    return converted(core.reshape(first, values.shape[: x.ndim]), int64)


@composite
def _at_positions(x: Tensor, positions: Tensor, *, rank: int) -> Tensor:
    found = core.gather(_flat(x, rank), _flat(positions, rank), axes=(x.ndim - rank,))
    return core.reshape(found, positions.shape)


@composite
def _adaptive_max_positions(x: Tensor, *, extents: Shape) -> Tensor:
    cells = map(_cells, x.shape[-len(extents) :], extents)
    return _first_largest(x, [core.minimum(places, ends - 1) for places, ends in cells])


@composite
def _adaptive_max_pool(x: Tensor, *, extents: Shape) -> Tensor:
    for axis, bins in enumerate(extents, x.ndim - len(extents)):
        places, ends = _cells(x.shape[axis], bins)
        members = _members(x, axis, core.minimum(places, ends - 1))
        x = core.reshape(
            core.reduce(members, axes=(axis + 1,), combine="maximum"), replaced(x.shape, axis, bins)
        )
    return x


@_adaptive_max_pool.gradient
def _(g: Tensor, out: Tensor, x: Tensor, *, extents: Shape) -> Tensor:
    rank = len(extents)
    positions, zeros = (
        _adaptive_max_positions(x, extents=extents),
        core.full(value=0, dtype=widened(g.dtype), shape=x.shape),
    )
    operands = (_flat(each, rank) for each in (zeros, converted(g, zeros.dtype), positions))
    return core.reshape(core.scatter(*operands, axes=(x.ndim - rank,), combine="add"), x.shape)


def adaptive_maximum(x: Tensor, rank: int, size: Any, return_indices: bool, operator: str) -> Any:
    bins = _bins(x, rank, size, operator)
    pairs = list(zip(x.shape[-rank:], bins))
    if all(type(extent) is type(count) is int and extent % count == 0 for extent, count in pairs):
        widths = tuple(extent // count for extent, count in pairs)
        return pool(x, rank, "max", widths, widths, return_indices=return_indices, operator=operator)
    if not return_indices:
        return _adaptive_max_pool(x, extents=bins)
    positions = _adaptive_max_positions(x, extents=bins)
    return _at_positions(x, positions, rank=rank), positions


def adaptive_max_pool1d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """As `adaptive_max_pool2d`, over the last axis."""
    return adaptive_maximum(input, 1, output_size, return_indices, "adaptive_max_pool1d")


def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Maxima over the cells of `adaptive_avg_pool2d`, and with `return_indices` their flat positions."""
    return adaptive_maximum(input, 2, output_size, return_indices, "adaptive_max_pool2d")


def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """As `adaptive_max_pool2d`, over the last three axes. The positions are int32."""
    result = adaptive_maximum(input, 3, output_size, return_indices, "adaptive_max_pool3d")
    return (result[0], converted(result[1], int32)) if return_indices else result


@composite
def _fractional_positions(x: Tensor, samples: Tensor, *, sizes: Shape, bins: Shape) -> Tensor:
    rank = len(sizes)
    shape = (*x.shape[:-rank], rank)
    require(samples.size == product(shape), "the samples need shape {}, not {}.", shape, samples.shape)
    samples, tables = core.reshape(converted(samples, widened(samples.dtype)), (*shape, 1)), []
    for axis, (extent, size, count) in enumerate(zip(x.shape[-rank:], sizes, bins)):
        last = extent - size
        require(count - 1 <= last, "{} windows of size {} do not fit in shape {}.", bins, sizes, x.shape)
        # Samples come in the order width, height, but depth, height, width.
        shift = core.narrow(samples, samples.ndim - 2, 1 - axis if rank == 2 else axis, 1)
        numbers, step = positions_along(0, count, 2), like(shift, last) / max(count - 1, 1)
        starts = converted((shift + numbers) * step, int64) - converted(shift * step, int64)
        starts = core.select(
            (numbers == count - 1) | (starts < 0) | (starts > last), like(starts, last), starts
        )
        tables.append(starts + core.iota(count=size, dtype=int64))
    return _first_largest(x, tables)


def _fractional(
    x: Tensor, rank: int, kernel_size: Any, size: Any, ratio: Any, return_indices: bool, samples: Any
) -> Any:
    operator = f"fractional_max_pool{rank}d"
    if size is None:
        ratios = ratio if isinstance(ratio, tuple | list) else (ratio,) * rank
        if len(ratios) != rank or not all(
            isinstance(each, numbers.Real) and 0 < float(each) <= 1 for each in ratios
        ):
            message = (
                f"without 'output_size', 'output_ratio' must be above 0 and at most 1, but got {ratio!r}."
            )
            raise bad_call(ValueError, operator, message)
        size = tuple(int(int(extent) * each) for extent, each in zip(_spatial(x, rank, operator), ratios))
    bins, sizes = _bins(x, rank, size, operator), per_axis(kernel_size, rank, "kernel_size", operator)
    samples = random.rand(*x.shape[:-rank], rank) if samples is None else as_tensor(samples, operator)
    positions = _fractional_positions(x, samples, sizes=sizes, bins=bins)
    largest = _at_positions(x, positions, rank=rank)
    return (largest, positions) if return_indices else largest


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Any,
    output_size: Any = None,
    output_ratio: Any = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Maxima over windows at random, nearly even steps (Graham, "Fractional max-pooling", 2014).

    `_random_samples` fixes the steps: a number from 0 to 1 for each sample, channel and axis.
    """
    return _fractional(input, 2, kernel_size, output_size, output_ratio, return_indices, _random_samples)


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Any,
    output_size: Any = None,
    output_ratio: Any = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """As `fractional_max_pool2d`, over the last three axes."""
    return _fractional(input, 3, kernel_size, output_size, output_ratio, return_indices, _random_samples)


@composite
def random_borders(draws: Tensor, *, extent: int, pseudo: bool) -> Tensor:
    """From a uniform number for each cell, the borders of nearly equal cells that fill an axis."""
    cells = int(draws.size)
    width, step = extent // cells, extent / cells
    if not pseudo:
        widths = converted(sorting.argsort(draws) < extent % cells, int64) + width
        return padded(scans.cumsum(widths, 0), ((1, 0),))
    most = min((width + 2) / step - 1, (extent + 1 - width) / step - (cells - 1))
    numbers = core.iota(count=cells + 1, dtype=int64)
    inner = core.ceil((converted(core.narrow(draws, 0, 0, 1), float64) * most + numbers) * step) - 1
    return core.select(numbers == cells, like(numbers, extent), masked(converted(inner, int64), numbers > 0))


@composite
def pool_between(x: Tensor, *borders: Tensor, kind: str, overlapping: bool) -> Tensor:
    """Maxima or means over the cells of the last axes. With `overlapping`, each has its far border too."""
    rank, tables = len(borders), []
    for extent, edges in zip(x.shape[-rank:], borders):
        cells = edges.size - 1
        starts, ends = (core.reshape(core.narrow(edges, 0, at, cells), (cells, 1)) for at in (0, 1))
        ends = core.minimum(ends + int(overlapping), like(ends, extent))
        tables.append((starts + core.iota(count=int(extent // cells) + 3, dtype=int64), ends))
    if kind == "max":
        return _at_positions(
            x, _first_largest(x, [core.minimum(places, ends - 1) for places, ends in tables]), rank=rank
        )
    sums, counts = converted(x, widened(x.dtype)), like(borders[0], 1)
    for axis, (places, ends) in enumerate(tables, x.ndim - rank):
        sums = _member_sums(sums, axis, places, ends)
        counts = counts * _along(_widths(places, ends), axis, x.ndim)
    divide = core.divide if x.dtype.is_float else core.truncate_divide
    return converted(divide(sums, converted(counts, sums.dtype)), x.dtype)
