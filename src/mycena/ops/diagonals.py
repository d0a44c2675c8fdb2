"""Matrices built from diagonals and bands, and taken apart into them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import bool_, float32, int64
from mycena.ir.extents import Extent, Shape, product
from mycena.ops import core, elementwise, reductions
from mycena.ops.core import converted, masked
from mycena.ops.creation import full, positions_along
from mycena.ops.indexing import diagonal, selection, taken
from mycena.ops.joining import concat, pad
from mycena.ops.parsing import axes_of, dtype_of, integer, integers, sizes
from mycena.ops.promotion import in_dtype
from mycena.ops.scans import cumprod
from mycena.ops.scattering import placed
from mycena.ops.shapes import movedim, ravel
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "block_diag", "diag_embed", "diagflat", "diagonal_scatter", "matrix_band_part", "matrix_diag",
    "matrix_diag_part", "matrix_set_diag", "trace", "tril_indices", "triu_indices", "vander",
]  # fmt: skip


def _grid(rows: Extent, columns: Extent) -> tuple[Tensor, Tensor]:
    return positions_along(0, rows, 2), positions_along(1, columns, 2)


def _check_matrices(x: Tensor) -> None:
    require(x.ndim >= 2, "the input must have at least two axes, but its shape is {}.", x.shape)


@composite
def _diag_embed(x: Tensor, *, offset: int, axes: tuple[int, ...]) -> Tensor:
    extent = x.shape[-1] + abs(offset)
    row, column = _grid(extent, extent)
    spread = core.reshape(pad(x, (max(offset, 0), max(-offset, 0))), (*x.shape[:-1], 1, extent))
    return movedim(masked(spread, column - row == offset), (-2, -1), axes)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices along two axes of the result: zero, but for the last axis of `input` on a diagonal."""
    axes = axes_of((dim1, dim2), as_tensor(input, "diag_embed").ndim + 1, "diag_embed")
    return _diag_embed(input, offset=integer(offset, "diag_embed", "offset"), axes=axes)


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix that is zero but for all the elements of `input` on a diagonal."""
    return diag_embed(ravel(input), offset)


@composite
def _diagonal_scatter(x: Tensor, values: Tensor, *, starts: Shape, axes: tuple[int, ...]) -> Tensor:
    count = max(0, min(x.shape[axis] - start for axis, start in zip(axes, starts)))
    indices = [core.iota(count=count, dtype=int64) + start for start in starts]
    return placed(x, selection(x, indices, axes, x.ndim - 2, "diagonal_scatter"), values, None)


def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` where `diagonal` would read."""
    axes = axes_of((dim1, dim2), as_tensor(input, "diagonal_scatter").ndim, "diagonal_scatter")
    offset = integer(offset, "diagonal_scatter", "offset")
    return _diagonal_scatter(input, src, starts=(max(-offset, 0), max(offset, 0)), axes=axes)


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if as_tensor(input, "trace").ndim != 2:
        raise bad_call(ValueError, "trace", f"the input must be a matrix, but its shape is {input.shape}.")
    return reductions.sum(diagonal(input), dtype=None if input.dtype is bool_ else input.dtype)


def block_diag(*inputs: Tensor) -> Tensor:
    """A matrix with the given ones along its diagonal, and zeros elsewhere. A vector counts as a row."""
    if any(as_tensor(x, "block_diag").ndim > 2 for x in inputs):
        message = f"each block may have at most two axes, but the shapes are {[x.shape for x in inputs]}."
        raise bad_call(ValueError, "block_diag", message)
    blocks = [core.reshape(x, (1, 1, *x.shape)[-2:]) for x in inputs]
    edges = list(itertools.accumulate((block.shape[1] for block in blocks), initial=0))
    strips = [pad(block, (start, edges[-1] - end)) for block, start, end in zip(blocks, edges, edges[1:])]
    return concat(strips) if strips else core.full(value=0, dtype=float32, shape=(1, 0))


@composite
def _matrix_band_part(x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    _check_matrices(x)
    row, column = _grid(*x.shape[-2:])
    lower, upper = (core.reshape(width, ()) for width in in_dtype(int64, lower, upper))
    return masked(x, ((lower < 0) | (row - column <= lower)) & ((upper < 0) | (column - row <= upper)))


def matrix_band_part(x: Tensor, lower: Any, upper: Any) -> Tensor:
    """Zero all but so many diagonals below and above the main one. A negative number keeps them all."""
    return _matrix_band_part(as_tensor(x, "matrix_band_part"), lower, upper)


@dataclass(frozen=True)
class _Band:
    """The diagonals from `low` to `high`, stored as rows of one length, highest first.

    A shorter diagonal lies at the left or right of its row. `align` says which for those above the main
    diagonal, and then for those below. If there is only one row, it has no axis.
    """

    low: int
    high: int
    align: str

    @staticmethod
    def of(k: Any, align: str, name: str) -> _Band:
        ends = integers(k, name, "k")
        if len(ends) not in (1, 2) or ends[0] > ends[-1]:
            raise bad_call(ValueError, name, f"'k' must be an int or an increasing pair, but got {ends}.")
        if align not in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
            raise bad_call(ValueError, name, f"'align' must be such as 'RIGHT_LEFT', but got {align!r}.")
        return _Band(ends[0], ends[-1], align)

    def shape(self, rows: Extent, columns: Extent) -> Shape:
        fits = -max(rows, 1) < self.low and self.high < max(columns, 1)
        require(fits, "a matrix of shape {} has no diagonals {} to {}.", (rows, columns), self.low, self.high)
        longest = min(rows + min(self.high, 0), columns - max(self.low, 0))
        return (longest,) if self.low == self.high else (self.high - self.low + 1, longest)

    def gaps(self, diagonals: Tensor, rows: Extent, columns: Extent) -> Tensor:
        """How far along its row each diagonal starts."""
        lengths = core.minimum(
            elementwise.minimum(diagonals, 0) + rows, columns - elementwise.maximum(diagonals, 0)
        )
        above, below = (side == "RIGHT" for side in self.align.split("_"))
        return masked(
            self.shape(rows, columns)[-1] - lengths, elementwise.where(diagonals >= 0, above, below)
        )


@composite
def _set_band(x: Tensor, values: Tensor, *, band: _Band) -> Tensor:
    _check_matrices(x)
    *batch, rows, columns = x.shape
    shape = band.shape(rows, columns)
    require(
        values.shape == (*batch, *shape),
        "the diagonals' shape must be {}, not {}.",
        (*batch, *shape),
        values.shape,
    )
    if x.size == 0:
        return x
    row, column = _grid(rows, columns)
    diagonals = column - row
    inside = (diagonals >= band.low) & (diagonals <= band.high)
    places = (
        (band.high - diagonals) * shape[-1] + core.minimum(row, column) + band.gaps(diagonals, rows, columns)
    )
    stored = core.reshape(converted(values, x.dtype), (*batch, product(shape)))
    chosen = taken(stored, [masked(places, inside)], [len(batch)], len(batch), "matrix_set_diag")
    return core.select(inside, chosen, x)


def matrix_set_diag(x: Tensor, diagonal: Tensor, k: Any = 0, align: str = "RIGHT_LEFT") -> Tensor:
    """A copy of matrices with `diagonal` where `matrix_diag_part` would read."""
    return _set_band(as_tensor(x, "matrix_set_diag"), diagonal, band=_Band.of(k, align, "matrix_set_diag"))


def matrix_diag(
    x: Tensor,
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Matrices of `padding_value`, with `x` where `matrix_diag_part` would read. By default, square."""
    band = _Band.of(k, align, "matrix_diag")
    own_axes = 1 + (band.low != band.high)
    if as_tensor(x, "matrix_diag").ndim < own_axes:
        raise bad_call(
            ValueError, "matrix_diag", f"the shape {x.shape} has too few axes for the diagonals {k}."
        )
    given = [integer(extent, "matrix_diag", "num_rows and num_cols") for extent in (num_rows, num_cols)]
    least = x.shape[-1] - min(band.high, 0), x.shape[-1] + max(band.low, 0)
    extents = (
        [max(least)] * 2
        if given == [-1, -1]
        else [low if one == -1 else one for one, low in zip(given, least)]
    )
    return _set_band(full((*x.shape[:-own_axes], *extents), padding_value, dtype=x.dtype), x, band=band)


@composite
def _matrix_diag_part(x: Tensor, padding: Tensor, *, band: _Band) -> Tensor:
    _check_matrices(x)
    *batch, rows, columns = x.shape
    shape = band.shape(rows, columns)
    number, place = _grid(band.high - band.low + 1, shape[-1])
    diagonals = band.high - number
    step = place - band.gaps(diagonals, rows, columns)
    row, column = step - elementwise.minimum(diagonals, 0), step + elementwise.maximum(diagonals, 0)
    inside = (step >= 0) & (row < rows) & (column < columns)
    indices = [masked(row, inside), masked(column, inside)]
    chosen = taken(x, indices, (x.ndim - 2, x.ndim - 1), len(batch), "matrix_diag_part")
    return core.reshape(
        core.select(inside, chosen, core.reshape(converted(padding, x.dtype), ())), (*batch, *shape)
    )


def matrix_diag_part(x: Tensor, k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT") -> Tensor:
    """One diagonal of matrices, or for a pair `k` that range of them as rows, highest first.

    Short ones are padded. `align` says at which end of their rows the upper and the lower diagonals lie.
    """
    band = _Band.of(k, align, "matrix_diag_part")
    return _matrix_diag_part(as_tensor(x, "matrix_diag_part"), padding_value, band=band)


def _triangle(name: str, listing: Callable[..., Any], row: int, col: int, offset: int, dtype: Any) -> Tensor:
    rows, columns = map(int, sizes((row, col), name, "row and col"))
    pairs = np.array(listing(rows, int(integer(offset, name, "offset")), columns))
    return core.copy(pairs.astype(dtype_of(dtype, name).numpy))


def tril_indices(row: int, col: int, offset: int = 0, *, dtype: Any = int64) -> Tensor:
    """The rows, and below them the columns, of the elements that `tril` keeps."""
    return _triangle("tril_indices", np.tril_indices, row, col, offset, dtype)


def triu_indices(row: int, col: int, offset: int = 0, *, dtype: Any = int64) -> Tensor:
    """The rows, and below them the columns, of the elements that `triu` keeps."""
    return _triangle("triu_indices", np.triu_indices, row, col, offset, dtype)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of `N` powers for each element of a vector, down to or up from the zeroth."""
    if as_tensor(x, "vander").ndim != 1:
        raise bad_call(ValueError, "vander", f"the input must be a vector, but its shape is {x.shape}.")
    shape = x.size, x.size if N is None else sizes([N], "vander", "N")[0]
    return cumprod(
        core.broadcast(core.reshape(x, (x.size, 1)), shape=shape), 1, exclusive=True, reverse=not increasing
    )
