"""Changes to the compiler's surroundings that bring out faults which small programs would otherwise hide."""

import collections
import dataclasses
import functools
import math
import random
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from mycena.backends.cpu.target import host_target
from mycena.loops.routine import GRID_RANK
from mycena.passes.rematerialise import rematerialise
from mycena.runtime.buffers import allocator
from mycena.runtime.device import Cpu, available_threads

_FENCE, _POISON = 128, 0xFF
_MOST_FENCED = 1 << 24


class FencedMemory:
    """Gives blocks full of NaN, which show an unwritten element, between fences that show a stray write."""

    def __init__(self):
        self.blocks = []

    def allocator(self, shape, dtype, **options):
        size = math.prod(shape) * dtype.itemsize

        def allocate():
            self.blocks.append(np.full(size + 2 * _FENCE, _POISON, np.uint8))
            return np.ndarray(shape, dtype, self.blocks[-1], _FENCE)

        return allocate if size <= _MOST_FENCED else allocator(shape, dtype, **options)

    def is_intact(self):
        return all((np.r_[block[:_FENCE], block[-_FENCE:]] == _POISON).all() for block in self.blocks)


@functools.cache
def _older_cpu(instructions):
    return Cpu(host_target(instructions), available_threads())


@contextmanager
def stressed(program):
    """Eager kernels outlive a program, so one that runs some beside its compiled part is left alone."""
    memory = FencedMemory()
    asked = collections.Counter()

    def any_tiles(work, units, machine):
        # Keyed so that tiles survive shrinking, and counted so that partial sums are not cut anew for ever.
        asked[units] += 1
        chooser = random.Random(f"{program.seed} {units} {asked[units]}")
        sizes = list(units)
        for position in chooser.sample(range(len(units)), min(len(units), chooser.randint(1, GRID_RANK))):
            sizes[position] = chooser.randint(max(1, units[position] // 12), max(1, units[position]))
        # A merge that costs no more than its parts is always taken.
        return 10_000.0, tuple(sizes)

    def any_run(work, counts, machine):
        chooser = random.Random(f"{program.seed} {counts}")
        position = chooser.randrange(len(counts) or 1)
        return position, chooser.randint(1, counts[position] if counts else 1)

    def rematerialise_anything(kernels, external, machine):
        return rematerialise(kernels, external, dataclasses.replace(machine, second_cache=16))

    with ExitStack() as stack:
        if not program.jit_inside:
            stack.enter_context(mock.patch("mycena.runtime.program.allocator", memory.allocator))
        if program.forced_tiles:
            for name, replacement in {
                "kernels.best_tiles": any_tiles,
                "tiling.serial_run": any_run,
                "plan.rematerialise": rematerialise_anything,
                "rematerialise.worth_rematerialising": lambda *_: True,
            }.items():
                stack.enter_context(mock.patch(f"mycena.passes.{name}", replacement))
        if program.instructions:
            cpu = _older_cpu(program.instructions)
            stack.enter_context(mock.patch("mycena.runtime.program.default_cpu", lambda: cpu))
        yield memory
