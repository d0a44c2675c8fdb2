"""Kernels as plain data, and their code. Equal kernels share code, as equal routines do on the CPU.

A kernel runs one or more launches side by side, each on a range of its blocks. Launches that differ only in
their words, such as the updates of parameters of similar size, share one `Part`. A launch's words start with
its first block and the one after its last.
"""

from __future__ import annotations

import functools
from typing import Literal, NamedTuple

from mycena.backends.cuda.nest import write_routine
from mycena.backends.cuda.points import BlockFrame, quotient
from mycena.backends.cuda.schedule import Schedule
from mycena.backends.cuda.threads import Threads
from mycena.backends.llvm import Features, Module, Value, intrinsic
from mycena.ir.dtypes import int64
from mycena.loops.routine import Routine

ENTRY = "mycena_kernel"


class Word(NamedTuple):
    position: int
    """Among its launch's words."""


class Slot(NamedTuple):
    """A routine's parameter at a tile: `min(limit, start + sum(coordinate * step))`."""

    kind: Literal["number", "global", "shared"]
    start: Word
    steps: tuple[int | Word, ...]
    limit: int | Word | None


class Stage(NamedTuple):
    routine: Routine
    schedule: Schedule
    slots: tuple[Slot, ...]


class Part(NamedTuple):
    stages: tuple[Stage, ...]
    counts: tuple[int | Word, ...]
    """Tiles along each of the grid's coordinates but the first."""
    words: int


Kernel = tuple[tuple[Part, int], ...]
"""Each part, with the number of launches that it serves."""


def kernel_module(kernel: Kernel, target: type[Threads]) -> str:
    module = Module(Features())
    threads = target(module, ENTRY, sum(part.words * launches for part, launches in kernel))
    function, block, start = threads.function, threads.block.convert(int64), 0
    for part, launches in kernel:
        write = functools.partial(_write_part, threads, part, start, launches)
        first, last = (function.index(start + part.words * at) for at in (0, launches - 1))
        if len(kernel) == 1:
            write()
        else:
            function.when((block >= threads.word(first)) & (block < threads.word(last + 1)), write)
        start += part.words * launches
    return str(module)


def _write_part(threads: Threads, part: Part, start: int, launches: int) -> None:
    function, block = threads.function, threads.block.convert(int64)
    own = function.index(start)
    for later in range(1, launches):
        own += (block >= threads.word(function.index(start + part.words * later))).convert(int64) * part.words

    def number(given: int | Word) -> Value:
        return threads.word(own + given.position) if isinstance(given, Word) else function.index(given)

    rest, coordinates = block - threads.word(own), []
    for count in map(number, (part.stages[0].schedule.copies, *reversed(part.counts))):
        outer = quotient(rest, count, narrow=True)
        coordinates.append(function.index(0) if count.number == 1 else rest - outer * count)
        rest = outer
    *tile, copy = rest, *reversed(coordinates)

    def evaluate(slot: Slot) -> Value:
        value = number(slot.start)
        for coordinate, step in zip(tile, slot.steps, strict=True):
            value += coordinate * number(step) if step != 0 else 0
        return value if slot.limit is None else intrinsic("smin", value, number(slot.limit))

    for position, stage in enumerate(part.stages):
        if position:
            threads.barrier()
        values = list(map(evaluate, stage.slots))
        memories = {
            at: threads.global_memory(value) if slot.kind == "global" else threads.shared_memory(value)
            for at, (slot, value) in enumerate(zip(stage.slots, values))
            if slot.kind != "number"
        }
        write_routine(BlockFrame(threads, stage.routine, stage.schedule, values, memories), copy)
