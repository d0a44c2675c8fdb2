"""Counting elements by value. Counts are float32, as in MindSpore."""

from __future__ import annotations

import math
from typing import Any

from mycena import ops
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import float32, float64, int64
from mycena.numpy.conversion import asarray, inexact, vector
from mycena.numpy.creation import linspace, meshgrid
from mycena.numpy.selection import searchsorted
from mycena.numpy.shapes import ravel
from mycena.ops.control import checked

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def _tally(bins: Tensor, weights: Any, count: int, operator: str) -> Tensor:
    """The total weight in each of `count` bins. What is numbered beyond them is dropped."""
    amounts = ops.ones(bins.shape, float64) if weights is None else ravel(asarray(weights, float64))
    if amounts.shape != bins.shape:
        message = f"each of the {bins.size} samples needs a weight, but there are {amounts.size}."
        raise bad_call(ValueError, operator, message)
    return ops.scatter_nd(ops.clamp(bins, 0, count)[:, None], amounts, (count + 1,))[:count]


def bincount(x: Any, weights: Any = None, minlength: int = 0, length: int | None = None) -> Tensor:
    """How often each integer occurs, or its total weight. Negative ones count as zero.

    `length` fixes the number of bins, which lets the call be compiled.
    """
    x = vector(x, "bincount")
    if not x.dtype.is_integer:
        raise bad_call(TypeError, "bincount", f"the input must hold integers, but its dtype is {x.dtype}.")
    if length is None:
        length = max(int(ops.amax(x, initial=-1)) + 1, minlength, min(x.size, 1))
    return ops.cast(_tally(ops.cast(x, int64), weights, length, "bincount"), float32)


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tensor:
    """The edges given as `bins`, or those of so many equal bins over `range`. Weights do not affect them."""
    if isinstance(bins, str):
        raise bad_call(NotImplementedError, "histogram", "give 'bins' as a number or as edges, not by name.")
    if not isinstance(bins, int) and asarray(bins).ndim:
        edges = vector(bins, "histogram")
        return checked(
            edges, ops.any(edges[1:] < edges[:-1]), ValueError, "histogram", "the edges must rise."
        )
    if bins < 1 or (range is not None and range[0] > range[1]):
        raise bad_call(ValueError, "histogram", f"{bins} bins cannot cover the range {range}.")
    x = inexact(a)
    limits = range if range is not None else ops.aminmax(x, axis=None) if x.size else (0, 1)
    low, high = (asarray(limit, float64) for limit in limits)
    margin = (low == high) * 0.5
    return linspace(low - margin, high + margin, int(bins) + 1, dtype=x.dtype)


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """The counts of points in a grid of bins, and its edges. Give rows of points, or a list of columns."""
    if isinstance(sample, tuple | list) and asarray(sample[0]).ndim:
        columns = list(map(ravel, sample))
    else:
        table = asarray(sample)
        columns = list(ops.unstack(table, 1)) if table.ndim > 1 else [ravel(table)]
    each_bins = [bins] * len(columns) if isinstance(bins, int) else list(bins)
    ranges = [None] * len(columns) if range is None else list(range)
    if not len(each_bins) == len(ranges) == len(columns):
        message = f"'bins' and 'range' need an entry for each of the {len(columns)} coordinates."
        raise bad_call(ValueError, "histogramdd", message)
    edges = list(map(histogram_bin_edges, columns, each_bins, ranges))
    shape = [line.size - 1 for line in edges]
    flat, inside = asarray(0, int64), asarray(True)
    for column, line, extent in zip(columns, edges, shape):
        # The last bin includes its upper edge.
        flat = flat * extent + ops.clamp(searchsorted(line, column, "right") - 1, 0, extent - 1)
        inside = inside & (column >= line[0]) & (column <= line[-1])
    cells = math.prod(shape)
    counts = ops.reshape(_tally(ops.where(inside, flat, cells), weights, cells, "histogram"), shape)
    if density:
        widths = meshgrid(*(line[1:] - line[:-1] for line in edges), sparse=True, indexing="ij")
        counts = counts / math.prod(widths, start=counts.sum())
    return ops.cast(counts, float32), edges


def histogram(
    a: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False
) -> tuple[Tensor, Tensor]:
    """The count, total weight or probability density in each bin, and the bins' edges."""
    counts, edges = histogramdd([ravel(a)], [bins], [range], weights, density)
    return counts, edges[0]


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """`histogramdd` of two coordinates. One list of edges serves both."""
    shared = not isinstance(bins, int) and len(bins) != 2
    counts, edges = histogramdd([ravel(x), ravel(y)], [bins] * 2 if shared else bins, range, weights, density)
    return counts, edges[0], edges[1]
