"""Looking up rows of a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import int64
from mycena.ir.extents import Extent
from mycena.ops import core
from mycena.ops.indexing import taken
from mycena.ops.mutation import overwrite
from mycena.ops.parsing import integer
from mycena.ops.reductions.norms import vector_norm
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["embedding"]


@composite
def rows_or_zeros(table: Tensor, ids: Tensor) -> Tensor:
    """The slices of `table` that `ids` number, and zeros for a number out of range."""
    require(ids.dtype.is_integer, "the ids must be integers, not {}.", ids.dtype, error=TypeError)
    column = core.converted(core.reshape(ids, (*ids.shape, *[1] * table.ndim)), int64)
    inside, rows = (
        (column >= 0) & (column < table.shape[0]),
        core.reshape(table, (*[1] * ids.ndim, *table.shape)),
    )
    found = core.masked(core.gather(rows, core.masked(column, inside), axes=(ids.ndim,)), inside)
    return core.reshape(found, (*ids.shape, *table.shape[1:]))


def _uses(indices: Tensor, rows: Extent) -> Tensor:
    """A column of how often each row is looked up."""
    places = core.check_index(
        core.reshape(indices, (indices.size, 1)), limit=rows, negative=False, operator="embedding"
    )
    zeros, ones = (
        core.full(value=value, dtype=int64, shape=(count, 1))
        for value, count in enumerate((rows, places.size))
    )
    return core.scatter(zeros, ones, places, axes=(0,), combine="add")


@composite
def _within_norm(indices: Tensor, weight: Tensor, limit: Tensor, *, order: float) -> Tensor:
    """The table, with the rows that are looked up scaled down to the limit."""
    lengths = vector_norm(weight, order, 1, True)
    long = (lengths > limit) & (_uses(indices, weight.shape[0]) > 0)
    return core.select(long, weight * (limit / (lengths + 1e-7)), weight)


# The rescaled rows are the table's new value, and not a step to differentiate.
_within_norm.gradient(lambda gradient, output, *operands, order: (None, gradient, None))


@composite
def _with_shared_gradient(rows: Tensor, uses: Tensor) -> Tensor:
    return rows


_with_shared_gradient.gradient(lambda gradient, output, rows, uses: (gradient / uses, None))


@composite
def _embedding(indices: Tensor, weight: Tensor, *, padding: int | None, shared: bool) -> Tensor:
    rows = taken(weight, [indices], [0], 0, "embedding", negative=False)
    if shared:
        rows = _with_shared_gradient(
            rows, taken(_uses(indices, weight.shape[0]), [indices], [0], 0, "embedding")
        )
    if padding is None:
        return rows
    frozen = core.reshape(core.converted(indices, int64) == padding, (*indices.shape, 1))
    return core.select(frozen, core.stop_gradient(rows), rows)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` numbers from zero. Row `padding_idx` receives no gradient.

    Rows that are looked up are first scaled down, in place, to a `norm_type`-norm of at most `max_norm`.
    With `scale_grad_by_freq`, a row's gradient is the mean over its uses and not the sum.
    """
    if as_tensor(weight, "embedding").ndim != 2:
        raise bad_call(
            ValueError, "embedding", f"'weight' must be a matrix, but its shape is {weight.shape}."
        )
    if padding_idx is not None:
        padding_idx, rows = integer(padding_idx, "embedding", "padding_idx"), int(weight.shape[0])
        if not -rows <= padding_idx < rows:
            raise bad_call(ValueError, "embedding", f"'padding_idx' {padding_idx} is not one of {rows} rows.")
        padding_idx %= rows
    if max_norm is not None:
        overwrite(weight, _within_norm(input, weight, max_norm, order=float(norm_type)), "embedding")
    return _embedding(input, weight, padding=padding_idx, shared=bool(scale_grad_by_freq))
