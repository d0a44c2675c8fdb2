"""Elements put in other orders: combinations of them, sequences of given lengths, and blocks of space."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import int64
from mycena.ir.extents import Extent, product
from mycena.ops import core, reductions
from mycena.ops.creation import positions_along
from mycena.ops.indexing import gather
from mycena.ops.joining import pad, stack
from mycena.ops.parsing import axes_of, replaced, sizes
from mycena.ops.shapes import meshgrid
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "batch_to_space_nd", "cartesian_prod", "combinations", "reverse_sequence", "sequence_mask",
    "space_to_batch_nd",
]  # fmt: skip


def cartesian_prod(*inputs: Tensor) -> Tensor:
    """A row for each way to choose one element of every vector."""
    grids = stack(meshgrid(*inputs, indexing="ij"), -1)
    return core.reshape(grids, (product(grids.shape[:-1]), len(inputs)))


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in the order of `itertools`."""
    if as_tensor(input, "combinations").ndim != 1:
        raise bad_call(
            ValueError, "combinations", f"the input must be a vector, but its shape is {input.shape}."
        )
    (r,) = sizes([r], "combinations", "r")
    choices = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    positions = np.fromiter(itertools.chain.from_iterable(choices(range(input.size), r)), np.int64)
    return gather(input, positions.reshape(-1, r) if r else positions, 0)  # type: ignore[arg-type]


@composite
def _sequence_mask(lengths: Tensor, *, count: Extent) -> Tensor:
    return core.iota(count=count, dtype=int64) < core.reshape(lengths, (*lengths.shape, 1))


def sequence_mask(lengths: Tensor, maxlen: int | None = None) -> Tensor:
    """Along a new last axis, whether each position is below the length. Without `maxlen` it runs eagerly."""
    as_tensor(lengths, "sequence_mask")
    longest = int(reductions.amax(lengths, initial=0)) if maxlen is None else maxlen
    return _sequence_mask(lengths, count=sizes([longest], "sequence_mask", "maxlen")[0])


@composite
def _reverse_sequence(x: Tensor, lengths: Tensor, *, axis: int, batch: int) -> Tensor:
    fits = lengths.shape == (x.shape[batch],)
    require(fits, "{} lengths are needed, but their shape is {}.", x.shape[batch], lengths.shape)
    lengths = core.check_index(lengths, limit=x.shape[axis] + 1, negative=False, operator="reverse_sequence")
    lengths = core.reshape(lengths, replaced((1,) * x.ndim, batch, x.shape[batch]))
    steps = positions_along(axis, x.shape[axis], x.ndim)
    return core.gather(x, core.select(steps < lengths, lengths - 1 - steps, steps), axes=(axis,))


_reverse_sequence.gradient(lambda g, out, x, lengths, **axes: (_reverse_sequence(g, lengths, **axes), None))


def reverse_sequence(x: Tensor, seq_lengths: Tensor, seq_dim: int, batch_dim: int = 0) -> Tensor:
    """For each item along `batch_dim`, reverse its first `seq_lengths` elements along `seq_dim`."""
    axis, batch = axes_of((seq_dim, batch_dim), as_tensor(x, "reverse_sequence").ndim, "reverse_sequence")
    return _reverse_sequence(x, seq_lengths, axis=axis, batch=batch)


def _blocks(name: str, x: Tensor, block: Any, margins: Any) -> dict[str, Any]:
    """The block's size along each of the last axes, and the widths before and after those."""
    pairs = [sizes(pair, name, "a margin") for pair in margins]
    block = sizes([block] * len(pairs) if isinstance(block, int) else block, name, "the block")
    if (
        len(block) != len(pairs)
        or len(block) >= as_tensor(x, name).ndim
        or 0 in block
        or any(len(pair) != 2 for pair in pairs)
    ):
        message = f"the block {block} and margins {pairs} do not fit the last axes of {x.shape}."
        raise bad_call(ValueError, name, message)
    return {"block": block, "widths": tuple(width for pair in reversed(pairs) for width in pair)}


def _offsets_first(rank: int, spatial: int) -> tuple[int, ...]:
    """For axes that end in pairs (block, offset within it): the order that puts the offsets first."""
    leading = rank - spatial
    return (*range(leading + 1, rank + spatial, 2), *range(leading), *range(leading, rank + spatial, 2))


@composite
def _space_to_batch(x: Tensor, *, block: tuple[int, ...], widths: tuple[int, ...]) -> Tensor:
    x = pad(x, widths)
    leading, spatial = x.shape[: -len(block)], x.shape[-len(block) :]
    fits = all(extent % size == 0 for extent, size in zip(spatial, block))
    require(fits, "the padded extents {} must be multiples of the block {}.", spatial, block)
    counts = [extent // size for extent, size in zip(spatial, block)]
    cut = core.reshape(x, (*leading, *itertools.chain(*zip(counts, block))))
    moved = core.transpose(cut, order=_offsets_first(x.ndim, len(block)))
    return core.reshape(moved, (product(block) * leading[0], *leading[1:], *counts))


def space_to_batch_nd(input_x: Tensor, block_size: Any, paddings: Any) -> Tensor:
    """Pad the last axes and cut them into blocks. Each offset within a block becomes a batch of its own."""
    return _space_to_batch(input_x, **_blocks("space_to_batch_nd", input_x, block_size, paddings))


@composite
def _batch_to_space(x: Tensor, *, block: tuple[int, ...], widths: tuple[int, ...]) -> Tensor:
    require(x.shape[0] % product(block) == 0, "a batch of {} cannot fill blocks of {}.", x.shape[0], block)
    leading, counts = (x.shape[0] // product(block), *x.shape[1 : -len(block)]), x.shape[-len(block) :]
    order = _offsets_first(x.ndim, len(block))
    moved = core.transpose(
        core.reshape(x, (*block, *leading, *counts)), order=tuple(map(order.index, range(len(order))))
    )
    whole = core.reshape(moved, (*leading, *(count * size for count, size in zip(counts, block))))
    return pad(whole, [-width for width in widths])


def batch_to_space_nd(input_x: Tensor, block_shape: Any, crops: Any) -> Tensor:
    """The inverse of `space_to_batch_nd`."""
    return _batch_to_space(input_x, **_blocks("batch_to_space_nd", input_x, block_shape, crops))
