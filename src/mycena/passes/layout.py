"""Chooses each buffer's layout, and each nest's loop order, by following what the nest reads.

A convolution writes channels last. Everything computed from it then does too, whatever order its
shape lists the axes in, so conversions happen only where a result leaves the program.
"""

from __future__ import annotations

from dataclasses import replace

from mycena.ir.extents import dense_strides, hint, same
from mycena.loops.index import Axis
from mycena.loops.nest import Nest, copy_nest
from mycena.loops.scalar import Access, Buffer, Expression, load

_SHORTEST_VECTOR = 6
_LEAST_REUSE = 8


def _order_in(nest: Nest, access: Access) -> tuple[Axis, ...]:
    """The axes that move through `access`, the one with the longest stride first."""
    strides: dict[Axis, int] = {}
    for index, stride in zip(access.indices, access.buffer.strides):
        for axis in nest.axes_of([index]):
            step = abs(hint(stride) * hint(index.terms.get(axis, 1)))
            strides[axis] = min(strides.get(axis, step), step)
    moving = [axis for axis in nest.axes if strides.get(axis)]
    return tuple(sorted(moving, key=lambda axis: -strides[axis]))


def order_of_reads(nest: Nest) -> list[Axis]:
    """The nest's axes in the order that walks through most of its input bytes consecutively."""
    votes: dict[tuple[Axis, ...], int] = {}
    for access in nest.reads:
        candidate = _order_in(nest, access)
        votes[candidate] = votes.get(candidate, 0) + nest.footprint(access)
    return _completed(nest, max(votes, key=votes.__getitem__, default=()))


def order_of_write(nest: Nest) -> list[Axis]:
    return _completed(nest, _order_in(nest, nest.writes[0]))


def _completed(nest: Nest, partial: tuple[Axis, ...]) -> list[Axis]:
    """An order of all the axes, in which each that `partial` lacks follows the one it did before."""
    order = list(partial)
    for position, axis in enumerate(nest.axes):
        if axis not in order:
            order.insert(order.index(nest.axes[position - 1]) + 1 if position else 0, axis)
    return order


def needs_two_steps(written: list[Axis], read: list[Axis]) -> bool:
    """Whether to compute in the order of the reads, and transpose afterwards, where axes have merged again.

    Blocks are transposed in registers only along a last axis that fills vectors.
    """
    if len(written) < 3 or written[-1] is read[-1] or read[-1] in written[-2:]:
        return False
    return hint(written[-1].extent) < _SHORTEST_VECTOR <= hint(read[-1].extent)


class Transposer:
    """Gives a nest transposed copies of small buffers that it reads often, but not consecutively."""

    def __init__(self) -> None:
        self._copies: dict[tuple[Buffer, int], Buffer] = {}

    def improve(self, nest: Nest) -> list[Nest]:
        """The nests that make the copies, if any, and then `nest` reading from them."""
        inner = next((axis for axis in reversed(nest.axes) if hint(axis.extent) >= _SHORTEST_VECTOR), None)
        awkward = {
            (access.buffer, access.indices): dimension
            for access in nest.reads
            if hint(access.buffer.bytes) * _LEAST_REUSE <= nest.points * access.buffer.dtype.itemsize
            for dimension, index in enumerate(access.indices)
            if inner and same(index.terms.get(inner, 0), 1) and hint(access.buffer.strides[dimension]) > 1
            if not any(
                same(stride, 1) and hint(axis.extent) >= _SHORTEST_VECTOR
                for axis, stride in access.flat.terms.items()
                if isinstance(axis, Axis)
            )
            or nest.reduced
        }
        if not awkward or nest.points < 4096:
            return [nest]
        steps: list[Nest] = []

        def on_load(access: Access, mask: Expression | None) -> Expression:
            buffer, dimension = access.buffer, awkward.get((access.buffer, access.indices))
            if dimension is None:
                return load(access, mask)
            if (buffer, dimension) not in self._copies:
                order = [*(other for other in range(len(buffer.shape)) if other != dimension), dimension]
                self._copies[buffer, dimension] = Buffer(
                    buffer.dtype, buffer.shape, dense_strides(buffer.shape, order)
                )
                steps.append(copy_nest(buffer, self._copies[buffer, dimension]))
            return load(Access(self._copies[buffer, dimension], access.indices), mask)

        improved = nest.rewritten({}, on_load)
        return [*steps, improved]


def reordered(nest: Nest, order: list[Axis]) -> Nest:
    return nest if tuple(order) == nest.axes else replace(nest, axes=tuple(order))
