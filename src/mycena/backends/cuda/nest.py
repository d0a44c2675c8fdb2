"""Writes a routine for the threads of a block: elementwise work, reductions, scans, scatters, transposes.

Loops that hold a barrier or a shuffle are run by every thread, with those past the end standing idle.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mycena.backends import arithmetic
from mycena.backends.cuda.points import BlockFrame, Point, Range, quotient
from mycena.backends.cuda.schedule import LONGEST_SUM, PITCH, TOTALS_AT_ONCE
from mycena.backends.cuda.threads import BLOCK, WARP
from mycena.backends.llvm import Pointer, Value, intrinsic, select
from mycena.ir.dtypes import float32, float64, int64, uint32, uint64, widened
from mycena.loops.nest import identity_of

_GOLDEN = 0x9E3779B97F4A7C15
"""Multiplying by it spreads any regular set of offsets evenly over the product's top bits."""


def write_routine(frame: BlockFrame, copy: Value) -> None:
    """`copy` says which of the tile's blocks this is."""
    writer, first = _Writer(frame), frame.routine.outputs[0]
    if frame.schedule.transposed:
        writer.transpose()
    elif first.scattered:
        writer.scatter(copy)
    elif first.scanned:
        writer.scan()
    else:
        writer.reduce()


class _Writer:
    def __init__(self, frame: BlockFrame) -> None:
        self.frame, self.threads, self.function = frame, frame.threads, frame.function
        self.routine, self.schedule = frame.routine, frame.schedule
        self.kept, self.reduced = Range(frame, self.schedule.kept), Range(frame, self.schedule.reduced)
        self.thread = self.threads.thread.convert(int64)
        self.size, self.teams = self.schedule.team, BLOCK // self.schedule.team
        self.gap = 1 if self.schedule.side_by_side else self.teams
        """Between the threads of one team."""
        if self.size == 1:
            self.team, self.member = self.thread, self.function.index(0)
        elif self.schedule.side_by_side:
            self.team, self.member = (
                quotient(self.thread, self.size, narrow=True),
                self.thread & self.size - 1,
            )
        else:
            self.team, self.member = (
                self.thread & self.teams - 1,
                quotient(self.thread, self.teams, narrow=True),
            )

    def at(self, position: Value) -> Point:
        return Point(self.frame).moved(self.kept.counters(position))

    def combine(self, output: int, total: Value, value: Value) -> Value:
        combine = self.routine.outputs[output].combine
        assert combine is not None
        return arithmetic.apply(combine, total.dtype, [total, value.convert(total.dtype)])

    def identity(self, number: int, *, wide: bool = False) -> Value:
        output = self.routine.outputs[number]
        assert output.combine is not None
        dtype = float64 if wide and output.dtype is float32 else widened(output.dtype)
        return self.function.constant(identity_of(output.combine, output.dtype), dtype)

    # Passing values between threads

    def shuffled(self, value: Value, thread: Value) -> Value:
        """The value that another thread of this warp has."""
        lane, shuffle = (thread & WARP - 1).convert(uint32), self.threads.shuffle
        if value.dtype.bits == 64:
            bits = value.bitcast(uint64)
            low, high = (shuffle(half.convert(uint32), lane).convert(uint64) for half in (bits, bits >> 32))
            return (high << 32 | low).bitcast(value.dtype)
        if value.dtype.is_float:
            return shuffle(value.bitcast(uint32), lane).bitcast(value.dtype)
        return shuffle(value.convert(uint32), lane).convert(value.dtype)

    def slot(self, number: int, thread: Value, like: Value) -> Pointer:
        start = self.threads.shared_memory(self.function.index(8 * BLOCK * number))
        return start.of(arithmetic.memory_dtype(like.dtype)).at(thread)

    def publish(self, values: Sequence[Value]) -> None:
        """Put values where the whole block can read them, until the next barrier."""
        for number, value in enumerate(values):
            self.slot(number, self.thread, value).store(arithmetic.to_memory(value, value.dtype))
        self.threads.barrier()

    def published(self, number: int, thread: Value, like: Value) -> Value:
        return arithmetic.from_memory(self.slot(number, thread, like).load(), like.dtype)

    def from_teammate(self, value: Value, member: Value) -> Value:
        thread = self.thread + (member - self.member) * self.gap
        if self.size * self.gap <= WARP:
            return self.shuffled(value, thread)
        self.publish([value])
        found = self.published(0, thread, value)
        self.threads.barrier()
        return found

    def team_totals(self, outputs: Sequence[int], totals: Sequence[Value]) -> list[Value]:
        """Each member's totals combined. The first member has the result."""
        totals, distance, span = list(totals), self.gap, self.gap * self.size
        while distance < min(span, WARP):
            partner = self.thread ^ distance
            totals = [
                self.combine(output, total, self.shuffled(total, partner))
                for output, total in zip(outputs, totals)
            ]
            distance *= 2
        for start in range(0, len(totals) if distance < span else 0, TOTALS_AT_ONCE):
            some = slice(start, start + TOTALS_AT_ONCE)
            totals[some] = self.across_warps(outputs[some], totals[some], range(distance, span, distance))
        return totals

    def across_warps(self, outputs: Sequence[int], totals: list[Value], offsets: range) -> list[Value]:
        def gather() -> list[Value]:
            found = list(totals)
            for offset in offsets:
                for number, (output, total) in enumerate(zip(outputs, found)):
                    other = self.published(number, self.thread + offset, total)
                    found[number] = self.combine(output, total, other)
            return found

        self.publish(totals)
        combined = self.function.branch(self.member.equals(0), gather, lambda: totals)
        self.threads.barrier()
        return combined

    # Elementwise work and reductions

    def reduce(self) -> None:
        function, schedule = self.function, self.schedule
        reductions = [number for number, output in enumerate(self.routine.outputs) if output.combine]
        if not reductions and not schedule.reduced:
            function.each(self.thread, self.kept.count, BLOCK, lambda position: self.at(position).finish())
            return
        lanes = 1 if schedule.side_by_side else schedule.lanes
        outputs = [number for number in reductions for _ in range(lanes)]

        def one_round(first: Value) -> None:
            position = first + self.team
            active = position < self.kept.count
            totals = function.branch(
                active,
                lambda: self.own_totals(self.at(position), outputs, lanes),
                lambda: list(map(self.identity, outputs)),
            )
            totals = self.team_totals(outputs, totals)

            def store() -> None:
                point = self.at(position)
                for count, number in enumerate(reductions):
                    point.store(number, totals[count * lanes : (count + 1) * lanes])

            function.when(active & self.member.equals(0), store)

        function.each(0, self.kept.count, self.teams, one_round)

    def own_totals(self, outer: Point, outputs: Sequence[int], lanes: int) -> list[Value]:
        """This member's part of each total. `outputs` names an output once for each of its `lanes`."""
        function, count = self.function, self.reduced.count
        outer.prepare_known()

        def step(position: Value, totals: list[Value]) -> list[Value]:
            point = outer.moved(self.reduced.counters(position))
            point.finish()
            for at, number in enumerate(outputs):
                for term in point.values[self.routine.outputs[number].value][at % lanes :: lanes]:
                    totals[at] = self.combine(number, totals[at], term)
            return totals

        def part(start: Value, stop: Value) -> list[Value]:
            return function.loop(start, stop, self.size, step, list(map(self.identity, outputs)))

        if not self.schedule.is_long:
            return part(self.member, count)
        length = LONGEST_SUM * self.size

        def add_part(start: Value, totals: list[Value]) -> list[Value]:
            return list(
                map(self.combine, outputs, totals, part(start, intrinsic("smin", start + length, count)))
            )

        wide = [self.identity(number, wide=True) for number in outputs]
        wide = function.loop(self.member, count, length, add_part, wide)
        return [total.convert(self.identity(number).dtype) for number, total in zip(outputs, wide)]

    # Scatters

    def scatter(self, copy: Value) -> None:
        """Every member reads all the indices in order, and acts on those whose target is its own to write.

        So the last write wins, and a sum has the same order in every run, which atomics would not give.
        """
        function, output = self.function, self.routine.outputs[0]
        owners = self.size * self.schedule.copies

        def write(point: Point) -> None:
            point.prepare([output.value])
            point.store(0, point.values[output.value])

        def step(outer: Point, position: Value) -> None:
            point = outer.moved(self.reduced.counters(position))
            if owners == 1:
                write(point)
                return
            owner = (point.index(output.affine) * _GOLDEN).binary("lshr", 65 - owners.bit_length())
            function.when(owner.equals(copy * self.size + self.member), lambda: write(point.moved({})))

        def row(position: Value) -> None:
            outer = self.at(position)
            outer.prepare_known()
            function.each(0, self.reduced.count, 1, lambda term: step(outer, term))

        function.each(self.team, self.kept.count, self.teams, row)

    # Scans

    def scan(self) -> None:
        function, output = self.function, self.routine.outputs[0]
        # A scan cannot be summed in parts, so it is kept accurate by a wider total.
        start = self.identity(0, wide=output.combine in ("add", "multiply"))

        def step(row: Value, first: Value, carried: Value) -> list[Value]:
            position = first + self.member
            active = (row < self.kept.count) & (position < self.reduced.count)

            def point() -> Point:
                return self.at(row).moved(self.reduced.counters(position))

            def read() -> list[Value]:
                here = point()
                here.prepare_known()
                factor = start.like(1) if output.factor is None else here.values[output.factor][0]
                return [value.convert(start.dtype) for value in (here.values[output.value][0], factor)]

            total, factor = function.branch(active, read, lambda: [start, start.like(1)])
            for distance in (1 << bit for bit in range(self.size.bit_length() - 1)):
                follows = self.member >= distance
                earlier = self.from_teammate(total, select(follows, self.member - distance, self.member))
                total = select(follows, self.combine(0, earlier, total), total)
            total = self.combine(0, carried if output.factor is None else carried * factor, total)
            function.when(active, lambda: point().store(0, [total.convert(widened(output.dtype))]))
            return [total if self.size == 1 else self.from_teammate(total, function.index(self.size - 1))]

        def one_round(first: Value) -> None:
            row = first + self.team
            function.loop(
                0, self.reduced.count, self.size, lambda at, carried: step(row, at, *carried), [start]
            )

        function.each(0, self.kept.count, self.teams, one_round)

    # Transposes

    def transpose(self) -> None:
        """A square at a time: warps read its columns into shared memory, and then work along its rows."""
        function, frame, (*_, across, inner) = self.function, self.frame, self.schedule.kept
        squares = Range(frame, self.schedule.kept, {across: WARP, inner: WARP})
        lane, warp = self.thread & WARP - 1, quotient(self.thread, WARP, narrow=True)
        staged: dict[int, Pointer] = {}
        offset = 0
        for number in self.schedule.transposed:
            dtype = arithmetic.memory_dtype(self.routine.instructions[number].dtype)
            staged[number] = self.threads.shared_memory(function.index(offset)).of(dtype)
            offset += dtype.itemsize * WARP * PITCH
        zeros = [function.constant(0, memory.dtype) for memory in staged.values()]

        def square(position: Value) -> None:
            corner = squares.counters(position)

            def inside(
                row: Value, column: Value, body: Callable[[Point], list[Value]], otherwise: list[Value]
            ) -> list[Value]:
                here = corner | {across: corner[across] + row, inner: corner[inner] + column}
                down, along = (
                    here[axis] < frame.size(self.routine.extents[axis]) for axis in (across, inner)
                )
                return function.branch(
                    down & along, lambda: body(Point(frame).moved(here)), lambda: otherwise
                )

            def read(point: Point) -> list[Value]:
                return [point.loaded(number, 1)[0] for number in staged]

            def work(row: Value, point: Point) -> list[Value]:
                for number, memory in staged.items():
                    raw = memory.at(lane * PITCH + row).load()
                    point.values[number] = [
                        arithmetic.from_memory(raw, self.routine.instructions[number].dtype)
                    ]
                point.finish()
                return []

            # All the loads start before any is needed, so that their latencies overlap.
            columns = [warp + step for step in range(0, WARP, BLOCK // WARP)]
            for column, values in zip(columns, [inside(lane, column, read, zeros) for column in columns]):
                for memory, value in zip(staged.values(), values):
                    memory.at(column * PITCH + lane).store(value)
            self.threads.barrier()
            function.each(
                warp, WARP, BLOCK // WARP, lambda row: inside(row, lane, lambda point: work(row, point), [])
            )
            self.threads.barrier()

        function.each(0, squares.count, 1, square)
