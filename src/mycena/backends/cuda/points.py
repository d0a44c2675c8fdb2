"""One thread's work at one point of a routine, or at a few consecutive ones.

Arithmetic is always on scalars, as the hardware's is. Only loads and stores move vectors.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from mycena.backends import arithmetic
from mycena.backends.cuda.schedule import Schedule, analysed
from mycena.backends.cuda.threads import Threads
from mycena.backends.frame import Frame
from mycena.backends.llvm import Pointer, Value, type_text
from mycena.ir.dtypes import DType, int64, uint32
from mycena.loops.routine import Affine, Routine


class BlockFrame(Frame):
    """A routine inside a kernel, whose arguments that kernel has worked out."""

    def __init__(
        self,
        threads: Threads,
        routine: Routine,
        schedule: Schedule,
        numbers: Sequence[Value],
        memories: Mapping[int, Pointer],
    ) -> None:
        self.threads, self.function = threads, threads.function
        self.routine, self.schedule, self.analysis = routine, schedule, analysed(routine)
        self.arguments = list(numbers)
        self._memories = memories

    def pointer(self, parameter: int, dtype: DType) -> Pointer:
        return self._memories[parameter].of(arithmetic.memory_dtype(dtype))

    def note_failure(self, words: Pointer, number: Value) -> None:
        """Each check has a flag of its own, before the status words, so threads have nothing to race for."""
        words.at(-number).store(number)


class Point:
    """Values at a place in a routine's axes, each with one entry for every lane. They are made on demand.

    A point must be used only in the scope that it was made in. `moved` gives one for an inner scope.
    """

    def __init__(self, frame: BlockFrame) -> None:
        self.frame = frame
        self.counters: dict[int, Value] = {}
        self.values: dict[int, list[Value]] = {}

    def moved(self, counters: Mapping[int, Value]) -> Point:
        inner = Point(self.frame)
        inner.counters, inner.values = {**self.counters, **counters}, dict(self.values)
        return inner

    def prepare(self, numbers: Iterable[int]) -> None:
        """Write these instructions and whatever they need, in the routine's order."""
        instructions, needed = self.frame.routine.instructions, set()
        pending = [number for number in numbers if number not in self.values]
        while pending:
            if (number := pending.pop()) not in needed and number not in self.values:
                needed.add(number)
                part = instructions[number]
                pending += (
                    *part.operands,
                    *(extra for extra, _ in (part.affine.extras if part.affine else ())),
                )
        for number in sorted(needed):
            self.values[number] = self._computed(number)

    def prepare_known(self) -> None:
        """Write every instruction whose axes all have counters."""
        axes = self.frame.analysis.axes
        self.prepare(number for number in range(len(axes)) if axes[number] <= self.counters.keys())

    def _computed(self, number: int) -> list[Value]:
        frame, part = self.frame, self.frame.routine.instructions[number]
        lanes = frame.schedule.lanes
        distinct = range(lanes if frame.schedule.vector in frame.analysis.axes[number] else 1)
        if part.operation == "load":
            values = [arithmetic.from_memory(raw, part.dtype) for raw in self.loaded(number, len(distinct))]
        else:
            values = [
                frame.compute(
                    part,
                    [self.values[operand][lane] for operand in part.operands],
                    None if part.affine is None else self.index(part.affine, lane),
                    None,
                )
                for lane in distinct
            ]
        return values * (lanes // len(values))

    def index(self, index: Affine, lane: int = 0) -> Value:
        frame = self.frame
        self.prepare(number for number, _ in index.extras)
        total = frame.size(index.constant)
        for axis, counter in self.counters.items():
            if index.strides[axis] != 0:
                total += counter * frame.size(index.strides[axis])
        for number, factor in index.extras:
            total += self.values[number][lane] * frame.size(factor)
        if lane and frame.schedule.vector is not None:
            total += frame.size(index.strides[frame.schedule.vector]) * lane
        return total

    def loaded(self, number: int, lanes: int) -> list[Value]:
        """A load's elements as they are in memory."""
        part, function = self.frame.routine.instructions[number], self.frame.function
        assert part.affine is not None
        self.prepare(part.operands)
        memory = self.frame.pointer(part.detail, part.dtype)
        masks = self.values[part.operands[0]] if part.operands else None
        if number not in self.frame.schedule.aligned:
            return [
                memory.at(self.index(part.affine, lane)).load(1, masks[lane] if masks else None)
                for lane in range(lanes)
            ]
        start = memory.at(self.index(part.affine))
        if masks is None:
            return self._vector_at(start)
        zeros = [function.constant(0, memory.dtype)] * lanes
        return function.branch(masks[0], lambda: self._vector_at(start), lambda: zeros)

    def _vector_at(self, start: Pointer) -> list[Value]:
        vector = self.frame.threads.load(start, self.frame.schedule.lanes)
        return [vector.lane(lane) for lane in range(vector.lanes)]

    def store(self, number: int, values: Sequence[Value]) -> None:
        """Write output `number`. A scatter that combines reads what is there first."""
        frame, output = self.frame, self.frame.routine.outputs[number]
        memory, is_vector = frame.pointer(output.pointer, output.dtype), ~number in frame.schedule.aligned
        places = [
            memory.at(self.index(output.affine, lane)) for lane in range(1 if is_vector else len(values))
        ]
        if output.scattered and output.combine:
            present = self._vector_at(places[0]) if is_vector else [place.load() for place in places]
            values = [
                arithmetic.apply(
                    output.combine, output.dtype, [arithmetic.from_memory(old, output.dtype), new]
                )
                for old, new in zip(present, values)
            ]
        stored = [arithmetic.to_memory(value, output.dtype) for value in values]
        if is_vector:
            frame.threads.store(places[0], _packed(stored))
            return
        for place, value in zip(places, stored):
            place.store(value)

    def finish(self) -> None:
        """Compute everything here, and write the outputs that are not totals."""
        self.prepare_known()
        for number, output in enumerate(self.frame.routine.outputs):
            if output.combine is None:
                self.store(number, self.values[output.value])


def _packed(values: Sequence[Value]) -> Value:
    function, dtype, lanes = values[0].function, values[0].dtype, len(values)
    vector = Value(function, dtype, lanes, "poison")
    for lane, value in enumerate(values):
        text = f"insertelement {type_text(dtype, lanes)} {vector.text}, {value}, i32 {lane}"
        vector = function.pure(text, dtype, lanes)
    return vector


class Range:
    """Several axes taken as one, the last moving fastest."""

    def __init__(
        self, frame: BlockFrame, axes: Sequence[int], steps: Mapping[int, int] | None = None
    ) -> None:
        """`steps` says how many points one position covers along an axis. By default, the vectors' lanes."""
        schedule = frame.schedule
        self._is_huge = schedule.is_huge
        steps = steps or ({} if schedule.vector is None else {schedule.vector: schedule.lanes})
        self._parts: list[tuple[int, Value, int]] = []
        self.count = frame.function.index(1)
        for axis in axes:
            step = steps.get(axis, 1)
            extent = quotient(frame.size(frame.routine.extents[axis]) + (step - 1), step, narrow=False)
            self._parts.append((axis, extent, step))
            self.count *= extent

    def counters(self, position: Value) -> dict[int, Value]:
        found = {}
        for axis, extent, step in self._parts[:0:-1]:
            rest = quotient(position, extent, narrow=not self._is_huge)
            found[axis], position = (position - rest * extent) * step, rest
        for axis, _, step in self._parts[:1]:
            found[axis] = position * step
        return dict(reversed(found.items()))


def quotient(dividend: Value, divisor: Value | int, *, narrow: bool) -> Value:
    """Of two counts. One that is `narrow` fits in 32 bits, where dividing is several times quicker."""
    divisor = dividend.function.index(divisor)
    if divisor.number == 1:
        return dividend
    if dividend.number is not None and divisor.number is not None:
        return dividend.like(dividend.number // divisor.number)
    if not narrow:
        return dividend.binary("udiv", divisor)
    return dividend.convert(uint32).binary("udiv", divisor.convert(uint32)).convert(int64)
