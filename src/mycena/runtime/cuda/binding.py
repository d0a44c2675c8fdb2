"""Turns launches, at actual sizes, into kernels and the words that they are given.

A word is a constant plus one of the *bases*: the addresses of a call's arena and operands. So all that is
left for a call is one addition of two vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mycena.backends.cpu.driver import Base
from mycena.backends.cuda.kernels import Kernel, Part, Slot, Stage, Word
from mycena.backends.cuda.ptx import MOST_WORDS
from mycena.backends.cuda.schedule import Fact, choose_schedule
from mycena.ir.extents import Extent, text_of
from mycena.loops.routine import GRID_RANK, Argument
from mycena.loops.scalar import Buffer
from mycena.passes.machine import GpuMachine
from mycena.passes.memory import MemoryPlan
from mycena.passes.tiling import Launch

ALIGNMENT = 16
"""What a kernel may assume of the address of an operand that is dense. Others are read element by element."""
_MOST_STAGES = 48
"""In one kernel, whose registers are those of its neediest part."""
_BLOCKS_FOR_EACH_PROCESSOR = 2


class BoundKernel(NamedTuple):
    kernel: Kernel
    blocks: int
    shared_bytes: int
    constants: np.ndarray
    bases: np.ndarray


@dataclass
class _Instance:
    part: Part
    blocks: int
    shared_bytes: int
    words: list[tuple[int, int]]


def _rounded(size: int) -> int:
    return -(-size // 256) * 256


class Binder:
    def __init__(
        self,
        operands: Sequence[Buffer],
        memory: MemoryPlan,
        machine: GpuMachine,
        evaluate: Callable[[Extent], int],
    ) -> None:
        self.memory, self.machine, self.evaluate = memory, machine, evaluate
        self.operands: Mapping[Buffer, int] = {
            each: base for base, each in enumerate(operands, Base.OPERANDS)
        }
        self.arena_bytes = self.spill_start = _rounded(memory.shared_size)
        """After the buffers comes room for the blocks' own, where those do not fit in shared memory."""
        self.spill_end = self.spill_start

    def place(self, buffer: Buffer) -> tuple[int, int]:
        """A base, and the offset from it."""
        if buffer in self.operands:
            return self.operands[buffer], 0
        if buffer in self.memory.framed:
            return Base.FRAME, self.memory.framed[buffer]
        return Base.ARENA, self.memory.shared[buffer]

    def spilled(self, size: int) -> int:
        start, self.spill_end = self.spill_end, self.spill_end + size
        self.arena_bytes = max(self.arena_bytes, self.spill_end)
        return start

    def kernels(self, phase: Sequence[Launch]) -> Iterator[BoundKernel]:
        """As few as can hold the launches, which are independent."""
        self.spill_end = self.spill_start
        group: dict[Part, list[_Instance]] = {}
        words = 0
        for instance in (_LaunchBinder(self, launch).instance() for launch in phase):
            stages = sum(len(part.stages) for part in {*group, instance.part})
            if group and (words + instance.part.words > MOST_WORDS or stages > _MOST_STAGES):
                yield _joined(group)
                group, words = {}, 0
            group.setdefault(instance.part, []).append(instance)
            words += instance.part.words
        yield _joined(group)


def _joined(group: Mapping[Part, Sequence[_Instance]]) -> BoundKernel:
    instances = [instance for alike in group.values() for instance in alike]
    words: list[tuple[int, int]] = []
    blocks = 0
    for instance in instances:
        words += (Base.ZERO, blocks), (Base.ZERO, blocks + instance.blocks), *instance.words
        blocks += instance.blocks
    bases, constants = (np.array(column, np.int64) for column in zip(*words))
    kernel = tuple((part, len(alike)) for part, alike in group.items())
    return BoundKernel(kernel, blocks, max(each.shared_bytes for each in instances), constants, bases)


class _LaunchBinder:
    def __init__(self, binder: Binder, launch: Launch) -> None:
        self.binder, self.launch, self.evaluate = binder, launch, binder.evaluate
        self.counts = [self.evaluate(count) for count in launch.counts[:GRID_RANK]]
        self.words: list[tuple[int, int]] = []
        self.named: dict[Hashable, Word] = {}
        ends = (binder.memory.local.get(each, 0) + self.evaluate(each.bytes) for each in launch.local)
        self.local_bytes = _rounded(max(ends, default=0))
        self.spills = self.local_bytes > binder.machine.block_bytes
        self.local_start = binder.spilled(self.local_bytes * math.prod(self.counts)) if self.spills else 0

    def instance(self) -> _Instance:
        calls, tiles = self.launch.calls, math.prod(self.counts)
        spare = _BLOCKS_FOR_EACH_PROCESSOR * self.binder.machine.cores // tiles if len(calls) == 1 else 1
        schedules = [
            choose_schedule(call.routine, list(map(self.fact, call.arguments)), spare) for call in calls
        ]
        shared_bytes = _rounded(max(schedule.scratch for schedule in schedules))
        if not self.spills:
            self.local_start, shared_bytes = shared_bytes, shared_bytes + self.local_bytes
        stages = tuple(
            Stage(call.routine, schedule, tuple(map(self.slot, call.arguments)))
            for call, schedule in zip(calls, schedules)
        )
        counts = tuple(map(self.number, self.launch.counts[1:GRID_RANK]))
        part = Part(stages, counts, 2 + len(self.words))
        return _Instance(part, tiles * schedules[0].copies, shared_bytes, self.words)

    def word(self, name: Hashable, base: int, constant: int) -> Word:
        """Words are shared by what they stand for, not by value, so that other sizes give the same code."""
        if name not in self.named:
            self.named[name] = Word(2 + len(self.words))
            self.words.append((base, constant))
        return self.named[name]

    def number(self, extent: Extent) -> int | Word:
        return (
            extent
            if isinstance(extent, int)
            else self.word(text_of(extent), Base.ZERO, self.evaluate(extent))
        )

    def fact(self, argument: Argument) -> Fact:
        buffer, offset = argument.buffer, self.evaluate(argument.offset)
        limit = None if argument.limit is None else self.evaluate(argument.limit)
        unknown = (
            buffer.dtype.itemsize if buffer and buffer in self.binder.operands and not buffer.is_dense else 0
        )
        grain = math.gcd(ALIGNMENT, unknown, offset, limit or 0, *map(self.evaluate, argument.steps))
        return Fact(offset if limit is None else min(offset, limit), grain)

    def slot(self, argument: Argument) -> Slot:
        buffer, offset = argument.buffer, self.evaluate(argument.offset)
        name = buffer, text_of(argument.offset)
        steps = tuple(map(self.number, argument.steps[:GRID_RANK]))
        if buffer is None:
            limit = None if argument.limit is None else self.number(argument.limit)
            return Slot("number", self.word(name, Base.ZERO, offset), steps, limit)
        if buffer not in self.launch.local:
            base, start = self.binder.place(buffer)
            return Slot("global", self.word(name, base, start + offset), steps, None)
        start = self.local_start + self.binder.memory.local[buffer] + offset
        if not self.spills:
            return Slot("shared", self.word(name, Base.ZERO, start), steps, None)
        steps = tuple(
            self.word(("spill", at), Base.ZERO, self.local_bytes * math.prod(self.counts[at + 1 :]))
            for at in range(GRID_RANK)
        )
        return Slot("global", self.word(name, Base.ARENA, start), steps, None)
