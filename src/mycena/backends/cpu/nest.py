"""Writes the loops of a general routine: elementwise work, reductions, gathers and scatters.

Loops over kept axes go outside those over reduced axes, whose totals stay in registers. Each instruction
is written in the outermost loop where its axes are known, once for each unrolled point that it varies over.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from mycena.backends import arithmetic
from mycena.backends.cpu import vectors
from mycena.backends.cpu.schedule import Analysis, choose_schedule
from mycena.backends.frame import Frame
from mycena.backends.llvm import Module, Pointer, Value, intrinsic, multiply_add, select
from mycena.ir.dtypes import float32, float64, int64, widened
from mycena.loops.nest import identity_of
from mycena.loops.routine import Affine, Output, Routine
from mycena.passes.machine import Machine

_LONGEST_SUM = 256
"""Terms added to one accumulator. A longer sum is done in blocks, since its error grows with its length."""
_STRIP = 8
"""Blocks that are transposed before any is used, so that the other accesses get runs of this many vectors."""

Point = dict[int, int]
"""For each axis, which of the iteration's unrolled steps."""
Totals = dict[tuple[Any, ...], Value]


class _Position(NamedTuple):
    """Where an enclosing loop is: a counter, and for each unrolled step its offset and lane mask."""

    counter: Value
    offsets: Sequence[int]
    masks: Sequence[Value | None]


def write_nest(module: Module, name: str, routine: Routine, machine: Machine) -> None:
    _Writer(module, name, routine, machine).write()


class _Writer:
    def __init__(self, module: Module, name: str, routine: Routine, machine: Machine) -> None:
        self.routine = routine
        self.frame = Frame(module, name, routine)
        self.function = self.frame.function
        self.analysis = Analysis(routine)
        self.schedule = choose_schedule(self.analysis, machine)
        self.vector, self.lanes = self.schedule.vector, self.schedule.lanes
        axes = sorted(
            range(len(routine.extents)), key=lambda axis: (axis == self.vector, axis == self.schedule.across)
        )
        self.kept = [axis for axis in axes if not routine.reduced[axis]]
        self.reduced = [axis for axis in axes if routine.reduced[axis]]
        self.reductions = [output for output in routine.outputs if output.combine and not output.scattered]
        self.positions: dict[int, _Position] = {}
        self.values: dict[tuple[Any, ...], Value] = {}
        self.staged: dict[int, Pointer] = {}

    def write(self) -> None:
        self.compute_ready(None)
        self.kept_loops(self.kept)

    # Loops

    @contextmanager
    def inside(self, axis: int, position: _Position) -> Iterator[None]:
        known = len(self.values)
        self.positions[axis] = position
        self.compute_ready(axis)
        yield
        del self.positions[axis]
        while len(self.values) > known:
            self.values.popitem()

    def loop(
        self,
        axis: int,
        body: Callable[[Totals], Totals],
        totals: Totals,
        start: Value | None = None,
        count: Value | None = None,
    ) -> Totals:
        """Run `body` along `axis`, or along `count` points of it from `start`, carrying `totals`."""
        function, keys = self.function, list(totals)
        lanes = self.lanes if axis == self.vector else 1
        step = lanes * self.schedule.unrolled.get(axis, 1)
        first = function.index(0) if start is None else start
        count = self.frame.size(self.routine.extents[axis]) if count is None else count

        def iteration(counter: Value, carried: list[Value], covered: Value) -> list[Value]:
            offsets = range(0, lanes if covered.number is None else int(covered.number), lanes)
            masks = [
                vectors.first_lanes(covered - offset, lanes) if lanes > 1 else None for offset in offsets
            ]
            with self.inside(axis, _Position(first + counter, offsets, masks)):
                updated = body(dict(zip(keys, carried)))
            return [updated[key] for key in keys]

        whole = count if step == 1 else count - _remainder(count, step)
        values = function.loop(
            0,
            whole,
            step,
            lambda at, carried: iteration(at, carried, function.index(step)),
            list(totals.values()),
        )
        if count.number is None and step > 1:
            values = function.loop(
                whole, count, lanes, lambda at, carried: iteration(at, carried, count - at), values
            )
        elif whole.number != count.number:
            values = iteration(whole, values, count - whole)
        return dict(zip(keys, values))

    def kept_loops(self, axes: list[int]) -> Totals:
        """Nothing is carried through these, so the totals that it gives are none."""
        if axes[:1] == [self.schedule.across]:
            self.transposing_loops(*axes)
        elif axes:
            self.loop(axes[0], lambda _: self.kept_loops(axes[1:]), {})
        else:
            self.store_totals(self.reduced_loops(self.reduced, self.fresh_totals()))
        return {}

    def reduced_loops(self, axes: list[int], totals: Totals) -> Totals:
        if not axes:
            return self.innermost(totals)
        axis, inner = axes[0], axes[1:]
        if any(output.scanned for output in self.reductions):
            return self.loop(axis, lambda carried: self.reduced_loops(inner, carried), totals)

        def body(carried: Totals) -> Totals:
            if inner and self.terms(axes) > _LONGEST_SUM and self.terms(inner) >= 16:
                return self.combined(carried, self.reduced_loops(inner, self.fresh_totals()))
            return self.reduced_loops(inner, carried)

        sums = any(output.combine == "add" and output.dtype.is_float for output in self.reductions)
        if not sums or self.terms([axis]) <= _LONGEST_SUM:
            return self.loop(axis, body, totals)
        keys, extent = list(totals), self.frame.size(self.routine.extents[axis])
        length = (
            _LONGEST_SUM * self.schedule.unrolled.get(axis, 1) * (self.lanes if axis == self.vector else 1)
        )

        def block(start: Value, carried: list[Value]) -> list[Value]:
            part = self.loop(axis, body, self.fresh_totals(), start, _at_most(extent - start, length))
            return list(self.combined(dict(zip(keys, carried)), part).values())

        wide = [value.convert(float64) if value.dtype is float32 else value for value in totals.values()]
        wide = self.function.loop(0, extent, length, block, wide)
        return {key: value.convert(totals[key].dtype) for key, value in zip(keys, wide)}

    def terms(self, axes: Iterable[int]) -> float:
        """How many terms an accumulator may take along these axes."""
        count = 1.0
        for axis in axes:
            extent = self.routine.extents[axis]
            shared = self.lanes * self.schedule.unrolled.get(axis, 1) if axis == self.vector else 1
            count *= math.ceil(extent / shared) if isinstance(extent, int) else math.inf
        return count

    def transposing_loops(self, across: int, vector: int) -> None:
        function, lanes = self.function, self.lanes
        height, width = (self.frame.size(self.routine.extents[axis]) for axis in (across, vector))
        pitch = lanes * (_STRIP if width.number is None else min(_STRIP, math.ceil(width.number / lanes)))
        loads = {
            load: self.routine.instructions[load]
            for load in self.analysis.loads
            if self.analysis.is_transposable(load, vector, across)
        }
        buffers = {
            load: function.stack(arithmetic.memory_dtype(part.dtype), lanes * pitch)
            for load, part in loads.items()
        }

        def stage(top: Value, left: Value, offset: Value) -> None:
            rows = vectors.first_lanes(width - left - offset, lanes)
            # Only what the addresses and masks need is computed here; LLVM drops the rest.
            with self.inside(vector, _Position(left + offset, [0], [rows])):
                self.positions[across] = _Position(top, [0], [None])
                point = dict.fromkeys(self.positions, 0)
                for load, part in loads.items():
                    assert part.affine is not None
                    mask = vectors.conjunction(
                        rows, self.value(part.operands[0], point) if part.operands else None
                    )
                    source, stride = (
                        self.address(part.detail, part.dtype, part.affine, point),
                        self.frame.size(part.affine.strides[vector]),
                    )
                    vectors.transpose_block(
                        source, stride, mask, height - top, buffers[load].at(offset), pitch, lanes
                    )
                del self.positions[across]

        def strip(top: Value, left: Value) -> None:
            count = (
                width if width.number is not None and width.number <= pitch else _at_most(width - left, pitch)
            )
            if width.number is not None and width.number % pitch == 0:
                count = function.index(pitch)
            function.each(0, count, lanes, lambda offset: stage(top, left, offset))

            def row(number: Value) -> None:
                self.staged = {load: buffer.at(number * pitch - left) for load, buffer in buffers.items()}
                with self.inside(across, _Position(top + number, [0], [None])):
                    self.loop(vector, self.innermost, {}, left, count)
                self.staged = {}

            function.each(0, _at_most(height - top, lanes), 1, row)

        function.each(
            0, height, lanes, lambda top: function.each(0, width, pitch, lambda left: strip(top, left))
        )

    # Instructions

    def points(self, axes: Iterable[int]) -> list[Point]:
        axes = sorted(axes)
        steps = itertools.product(*(range(len(self.positions[axis].offsets)) for axis in axes))
        return [dict(zip(axes, step)) for step in steps]

    def value(self, number: int, point: Point) -> Value:
        return self.values[(number, *(point[axis] for axis in sorted(self.analysis.axes[number])))]

    def active(self, point: Point) -> Value | None:
        """The lanes that are inside the vector axis, where that is not all of them."""
        return self.positions[self.vector].masks[point[self.vector]] if self.vector in point else None

    def compute_ready(self, axis: int | None) -> None:
        """Write the instructions whose last unknown axis was `axis`."""
        for number, axes in enumerate(self.analysis.axes):
            if (axis in axes and axes <= self.positions.keys()) if axis is not None else not axes:
                for point in self.points(axes):
                    self.values[(number, *point.values())] = self.compute(number, point)

    def compute(self, number: int, point: Point) -> Value:
        instruction = self.routine.instructions[number]
        operands = [self.value(operand, point) for operand in instruction.operands]
        if instruction.operation == "load":
            return arithmetic.from_memory(
                self.load(number, point, operands[0] if operands else None), instruction.dtype
            )
        index = None if instruction.affine is None else self.index(instruction.affine, point)
        return self.frame.compute(instruction, operands, index, self.active(point))

    def offset(self, index: Affine, point: Point) -> tuple[Value, Value]:
        """An index at the first lane, as the part that loops move and the part that unrolling adds."""
        moving, fixed = self.function.index(0), self.frame.size(index.constant)
        for axis, position in self.positions.items():
            if index.strides[axis] != 0:
                stride = self.frame.size(index.strides[axis])
                moving += position.counter * stride
                if step := position.offsets[point[axis]]:
                    fixed += stride * step
        for number, factor in index.extras:
            moving += self.value(number, point) * self.frame.size(factor)
        return moving, fixed

    def index(self, index: Affine, point: Point) -> Value:
        moving, fixed = self.offset(index, point)
        if self.vector is None or index.strides[self.vector] == 0:
            return moving + fixed
        return (
            moving
            + fixed
            + self.function.lane_numbers(self.lanes, int64) * self.frame.size(index.strides[self.vector])
        )

    def address(self, parameter: int, dtype: Any, index: Affine, point: Point) -> Pointer:
        moving, fixed = self.offset(index, point)
        return self.frame.pointer(parameter, dtype).at(moving).at(fixed)

    def read(self, parameter: int, dtype: Any, index: Affine, point: Point, mask: Value | None) -> Value:
        stride = 0 if self.vector is None else self.analysis.stride(index, self.vector)
        if stride == 0:
            # One element serves all lanes, and may be read if any of them wants it.
            return self.address(parameter, dtype, index, point).load(1, None if mask is None else mask.any())
        if stride is None:
            return self.frame.pointer(parameter, dtype).gather(self.index(index, point), mask)
        return vectors.load_strided(
            self.address(parameter, dtype, index, point), self.frame.size(stride), self.lanes, mask
        )

    def load(self, number: int, point: Point, mask: Value | None) -> Value:
        instruction = self.routine.instructions[number]
        assert instruction.affine is not None
        if number in self.staged:
            assert self.vector is not None
            return self.staged[number].at(self.positions[self.vector].counter).load(self.lanes)
        mask = vectors.conjunction(mask, self.active(point))
        # Overlapping windows ask for the same address from several unrolled points.
        moving, fixed = self.offset(instruction.affine, point)
        stride = 0 if self.vector is None else instruction.affine.strides[self.vector]
        key = "load", instruction.detail, moving.text, fixed.text, stride, None if mask is None else mask.text
        if key not in self.values:
            self.values[key] = self.read(
                instruction.detail, instruction.dtype, instruction.affine, point, mask
            )
        return self.values[key]

    def store(self, output: Output, value: Value, point: Point) -> None:
        mask, inner = self.active(point), self.schedule.interleaved
        if inner is not None:
            if point[inner] == 0:
                parts = (
                    self.value(output.value, point | {inner: at}) for at in self.positions[inner].offsets
                )
                woven = [arithmetic.to_memory(part, output.dtype).spread(self.lanes) for part in parts]
                vectors.store_interleaved(
                    self.address(output.pointer, output.dtype, output.affine, point), woven, mask
                )
            return
        if output.scattered and output.combine:
            present = self.read(output.pointer, output.dtype, output.affine, point, mask)
            value = arithmetic.apply(
                output.combine, output.dtype, [arithmetic.from_memory(present, output.dtype), value]
            )
        value = arithmetic.to_memory(value, output.dtype)
        if self.vector not in point:
            self.address(output.pointer, output.dtype, output.affine, point).store(value)
        elif self.analysis.stride(output.affine, self.vector) == 1:
            self.address(output.pointer, output.dtype, output.affine, point).store(
                value.spread(self.lanes), mask
            )
        else:
            self.frame.pointer(output.pointer, output.dtype).scatter(
                self.index(output.affine, point), value, mask
            )

    # Reductions

    def total_key(self, number: int, point: Point) -> tuple[Any, ...]:
        chain = point.get(self.vector, 0) if self.vector in self.reduced else 0
        return number, chain, *(point[axis] for axis in self.kept)

    def chains(self) -> range:
        """Along a reduced vector axis, each unrolled step has an accumulator of its own."""
        return range(self.schedule.unrolled.get(self.vector, 1) if self.vector in self.reduced else 1)

    def fresh_totals(self) -> Totals:
        totals = {}
        for number, output in enumerate(self.reductions):
            assert output.combine is not None
            # A scan cannot be summed in blocks, so it is kept accurate by a wider total.
            wide = output.scanned and output.dtype.is_float and output.combine in ("add", "multiply")
            start = self.function.constant(
                identity_of(output.combine, output.dtype),
                float64 if wide else widened(output.dtype),
                self.lanes,
            )
            for point, chain in itertools.product(self.points(self.kept), self.chains()):
                totals[(number, chain, *(point[axis] for axis in self.kept))] = start
        return totals

    def combine(self, number: int, total: Value, value: Value) -> Value:
        combine = self.reductions[number].combine
        assert combine is not None
        return arithmetic.apply(combine, total.dtype, [total, value.convert(total.dtype)])

    def combined(self, totals: Totals, parts: Totals) -> Totals:
        return {key: self.combine(key[0], total, parts[key]) for key, total in totals.items()}

    def innermost(self, totals: Totals) -> Totals:
        totals = dict(totals)
        for point in self.points(self.positions):
            for output in self.routine.outputs:
                if output not in self.reductions:
                    self.store(output, self.value(output.value, point), point)
            for number, output in enumerate(self.reductions):
                key, term = self.total_key(number, point), self.routine.instructions[output.value]
                if output.scanned:
                    total = self.scan_step(number, totals[key], point)
                elif output.combine == "add" and term.operation == "multiply" and term.dtype.is_float:
                    left, right = (self.value(operand, point) for operand in term.operands)
                    total = multiply_add(left, right, totals[key])
                else:
                    total = self.combine(number, totals[key], self.value(output.value, point))
                mask = self.active(point) if self.vector in self.reduced else None
                totals[key] = total if mask is None else select(mask, total, totals[key])
        return totals

    def scan_step(self, number: int, total: Value, point: Point) -> Value:
        output = self.reductions[number]
        if output.factor is not None:
            total *= self.value(output.factor, point).convert(total.dtype)
        total = self.combine(number, total, self.value(output.value, point))
        self.store(output, total.convert(output.dtype), point)
        return total

    def store_totals(self, totals: Totals) -> None:
        for number, output in enumerate(self.reductions):
            for point in () if output.scanned else self.points(self.kept):
                total, *others = (
                    totals[(number, chain, *(point[axis] for axis in self.kept))] for chain in self.chains()
                )
                for other in others:
                    total = self.combine(number, total, other)
                if self.vector in self.reduced:
                    total = vectors.across_lanes(total, functools.partial(self.combine, number))
                if output.resumes is not None:
                    stored = self.read(output.pointer, output.dtype, output.affine, point, self.active(point))
                    resumed = self.combine(number, total, arithmetic.from_memory(stored, output.dtype))
                    total = select(self.frame.arguments[output.resumes].equals(0), total, resumed)
                self.store(output, total, point)


def _remainder(count: Value, step: int) -> Value:
    return count.binary("urem", step) if count.number is None else count.like(count.number % step)


def _at_most(count: Value, limit: int) -> Value:
    return intrinsic("smin", count, limit) if count.number is None else count.like(min(count.number, limit))
