"""Writes a contraction as a register-tiled matrix product.

A tile of the result, some rows by one panel of columns, stays in registers. At each step of the sum it
loads the panel's vectors from one operand and broadcasts one element a row from the other. Rows and
steps may each be several axes with any strides, which is all that separates a convolution from a plain
product: rows find their addresses once a tile, and steps find theirs in a small table.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mycena.backends.frame import Frame
from mycena.backends.llvm import Module, Pointer, Value, intrinsic, multiply_add
from mycena.ir.dtypes import int64
from mycena.loops.routine import Affine, Routine, estimate
from mycena.passes.machine import Machine

_LONGEST_BLOCK = 1024
"""Also the most terms that one accumulator takes, which bounds the rounding error."""
_PREFETCH_STEPS = 16
_MOST_ROWS = 12
_MOST_SCATTERED_ROWS = 8
"""Rows that are not evenly spaced each take a general register for their address."""


def write_contraction(module: Module, name: str, routine: Routine, machine: Machine) -> None:
    _Writer(module, name, routine, machine).write()


class _Writer:
    def __init__(self, module: Module, name: str, routine: Routine, machine: Machine) -> None:
        self.routine = routine
        self.frame = Frame(module, name, routine)
        self.function = self.frame.function
        (output,) = routine.outputs
        self.dtype = output.dtype
        loads = [routine.instructions[operand] for operand in routine.instructions[output.value].operands]
        # Always in this order: the broadcast operand, the vector operand, the result.
        self.indices: list[Affine] = [load.affine for load in loads if load.affine] + [output.affine]
        self.pointers = [
            self.frame.pointer(at, self.dtype) for at in (*(load.detail for load in loads), output.pointer)
        ]

        assert routine.panel is not None
        width = estimate(routine.extents[routine.panel])
        self.lanes = min(width, machine.lanes(self.dtype))
        self.vectors = width // self.lanes
        kept = [axis for axis, reduced in enumerate(routine.reduced) if not reduced and axis != routine.panel]
        self.steps = [axis for axis, reduced in enumerate(routine.reduced) if reduced]
        self.rows = [axis for axis in kept if self.indices[1].strides[axis] == 0]
        self.panels = [axis for axis in kept if axis not in self.rows and self.indices[0].strides[axis] == 0]
        self.batch = [axis for axis in kept if axis not in self.rows + self.panels]
        self.row_count, self.depth = self.count(self.rows), self.count(self.steps)

        evenly_spaced = len(self.rows) == 1 and isinstance(self.indices[0].strides[self.rows[0]], int)
        spare = 1 if module.features.fused_multiply_add else 2
        self.height = min(
            (machine.registers - self.vectors - spare) // self.vectors,
            _MOST_ROWS if evenly_spaced else _MOST_SCATTERED_ROWS,
        )
        # One block of the panel should stay in the second-level cache while the rows stream past it.
        self.block = max(64, min(_LONGEST_BLOCK, machine.second_cache // 4 // (width * self.dtype.itemsize)))
        if self.depth.number is not None:
            self.block = math.ceil(self.depth.number / max(1, round(self.depth.number / self.block)))
        self.tables = [
            self.function.stack(int64, self.block) if self.is_irregular(operand) else None
            for operand in (0, 1)
        ]

    def count(self, axes: Sequence[int]) -> Value:
        return math.prod(
            (self.frame.size(self.routine.extents[axis]) for axis in axes), start=self.function.index(1)
        )

    def is_irregular(self, operand: int) -> bool:
        """Whether an operand's address moves by other than one stride from step to step."""
        strides, extents = self.indices[operand].strides, self.routine.extents
        return not all(
            isinstance(strides[inner], int)
            and isinstance(extents[inner], int)
            and strides[outer] == estimate(strides[inner]) * estimate(extents[inner])
            for outer, inner in zip(self.steps, self.steps[1:])
        )

    def offset(self, operand: int, axes: Sequence[int], flat: Value) -> Value:
        """Where an operand's element is, at a position counted through `axes` in row-major order."""
        total = self.function.index(0)
        for axis in reversed(axes):
            position = flat
            if axis != axes[0]:
                extent = self.frame.size(self.routine.extents[axis])
                position, flat = flat.binary("urem", extent), flat.binary("udiv", extent)
            total += position * self.frame.size(self.indices[operand].strides[axis])
        return total

    def over(
        self, axes: Sequence[int], pointers: list[Pointer], body: Callable[[list[Pointer]], None]
    ) -> None:
        if not axes:
            body(pointers)
            return

        def advance(counter: Value) -> None:
            moved = [
                pointer.at(counter * self.frame.size(index.strides[axes[0]]))
                for pointer, index in zip(pointers, self.indices)
            ]
            self.over(axes[1:], moved, body)

        self.function.each(0, self.frame.size(self.routine.extents[axes[0]]), 1, advance)

    def write(self) -> None:
        starts = [
            pointer.at(self.frame.size(index.constant)) for pointer, index in zip(self.pointers, self.indices)
        ]
        self.over(
            self.batch,
            starts,
            lambda pointers: self.function.each(
                0, self.depth, self.block, lambda first: self.write_block(pointers, first)
            ),
        )

    def write_block(self, pointers: list[Pointer], first: Value) -> None:
        """Add `self.block` steps of the sum, from step `first`, to the whole result."""
        even = self.depth.number is not None and self.depth.number % self.block == 0
        count = self.function.index(self.block) if even else intrinsic("smin", self.depth - first, self.block)
        for operand, table in enumerate(self.tables):
            if table is not None:
                self.fill_table(table, operand, first, count)

        def all_rows(pointers: list[Pointer]) -> None:
            def tile(top: Value, height: int) -> None:
                self.write_tile(pointers, top, height, first, count)

            if self.row_count.number is None:
                self.function.each(0, self.row_count, self.height, lambda top: tile(top, self.height))
                return
            # Equal tiles, or two heights that differ by one, leave none too short to fill the pipeline.
            rows = int(self.row_count.number)
            tiles = math.ceil(rows / self.height)
            short, taller = divmod(rows, tiles)
            self.function.each(0, taller * (short + 1), short + 1, lambda top: tile(top, short + 1))
            self.function.each(taller * (short + 1), rows, short, lambda top: tile(top, short))

        self.over(self.panels, pointers, all_rows)

    def fill_table(self, table: Pointer, operand: int, first: Value, count: Value) -> None:
        self.function.each(
            0, count, 1, lambda step: table.at(step).store(self.offset(operand, self.steps, first + step))
        )

    def step_offset(self, operand: int, first: Value, step: Value) -> Value:
        table = self.tables[operand]
        return self.offset(operand, self.steps[-1:], first + step) if table is None else table.at(step).load()

    def write_tile(
        self, pointers: list[Pointer], top: Value, height: int, first: Value, count: Value
    ) -> None:
        function, lanes = self.function, self.lanes
        rows = [top + row for row in range(height)]
        ragged = self.row_count.number is None
        # Rows past the end repeat the last one.
        clamped = [intrinsic("smin", row, self.row_count - 1) for row in rows] if ragged else rows

        def row_starts(operand: int) -> list[Pointer]:
            if len(self.rows) == 1 and not ragged:
                stride = self.frame.size(self.indices[operand].strides[self.rows[0]])
                return [pointers[operand].at(top * stride).at(stride * row) for row in range(height)]
            return [pointers[operand].at(self.offset(operand, self.rows, row)) for row in clamped]

        scalar_rows = row_starts(0)

        def accumulate(step: Value, totals: list[Value]) -> list[Value]:
            along, panel = self.step_offset(0, first, step), pointers[1].at(self.step_offset(1, first, step))
            vectors = [panel.at(vector * lanes).load(lanes) for vector in range(self.vectors)]
            if self.tables[1] is None and self.depth.number not in range(2 * _PREFETCH_STEPS):
                ahead = panel.at(self.offset(1, self.steps[-1:], function.index(_PREFETCH_STEPS)))
                for line in range(0, self.vectors * lanes, 64 // self.dtype.itemsize):
                    ahead.at(line).prefetch()
            updated: list[Value] = []
            for start in scalar_rows:
                scalar = start.at(along).load().spread(lanes)
                updated += [
                    multiply_add(scalar, vector, totals[len(updated) + at])
                    for at, vector in enumerate(vectors)
                ]
            return updated

        totals = function.loop(
            0, count, 1, accumulate, [function.constant(0, self.dtype, lanes)] * (height * self.vectors)
        )
        places = [start.at(vector * lanes) for start in row_starts(2) for vector in range(self.vectors)]
        resumes = self.routine.outputs[0].resumes
        done = first if resumes is None else first + self.frame.arguments[resumes]
        if done.number != 0:
            # All loads come before any store, so a repeated row gets the same total each time it is stored.
            totals = function.branch(
                done.equals(0),
                lambda: totals,
                lambda: [total + place.load(lanes) for total, place in zip(totals, places)],
            )
        for total, place in zip(totals, places):
            place.store(total)
