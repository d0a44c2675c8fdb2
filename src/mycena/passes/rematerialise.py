"""Computes a large intermediate again in each kernel that reads it, so that it never goes to memory.

An activation that the backward pass needs is then rebuilt, a tile at a time, from what that pass reads
anyway. Attention's probabilities are rebuilt from the queries, the keys and two numbers for each row, as in
Dao et al., "FlashAttention" (2022), with nothing here that knows of attention.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from mycena.ir.extents import hint
from mycena.loops.nest import Nest
from mycena.loops.scalar import Buffer
from mycena.passes.cost import worth_rematerialising
from mycena.passes.kernels import Kernel, absorb, plan_merge, single_kernel
from mycena.passes.machine import Machine

_MOST_NESTS = 6
_MOST_READERS = 3
_SMALL = 4
"""A buffer this many times smaller than the one to be dropped is kept for the purpose."""


def rematerialise(kernels: list[Kernel], external: Collection[Buffer], machine: Machine) -> list[Kernel]:
    """`kernels` are in the order in which they run, and so is the result."""
    program = _Program(kernels, external, machine)
    # From the last, because what is computed last is the cheapest to compute again.
    for position in reversed(range(len(kernels))):
        large = [buffer for buffer in kernels[position].written if hint(buffer.bytes) >= machine.second_cache]
        for buffer in reversed(large):
            program.try_dropping(buffer, position)
    return program.kernels


class _Program:
    def __init__(self, kernels: list[Kernel], external: Collection[Buffer], machine: Machine) -> None:
        self.kernels, self.external, self.machine = list(kernels), set(external), machine
        self.users: dict[Buffer, set[int]] = defaultdict(set)
        self.writers: dict[Buffer, set[int]] = defaultdict(set)
        for position, kernel in enumerate(kernels):
            self.note(position, kernel)

    def note(self, position: int, kernel: Kernel) -> None:
        for buffer, written in kernel.written.items():
            self.users[buffer].add(position)
            if written:
                self.writers[buffer].add(position)

    def try_dropping(self, buffer: Buffer, home: int) -> None:
        readers = sorted(self.users[buffer] - {home})
        if self.writers[buffer] != {home} or buffer in self.external or not 0 < len(readers) <= _MOST_READERS:
            return
        if any(self.kernels[position].work is None for position in (home, *readers)):
            return
        recipe = self.recipe(buffer, home, readers[-1])
        if recipe is None:
            return
        rebuilt = [self.with_recipe(self.kernels[position], recipe) for position in readers]
        if None in rebuilt:
            return
        changed = {position: kernel for position, kernel in zip(readers, rebuilt) if kernel}
        made = {nest.writes[0].buffer for _, nest in recipe}
        needed = {
            each: size for _, nest in recipe for each, size in nest.footprints.items() if each not in made
        }
        extra = sum(kernel.cycles - self.kernels[position].cycles for position, kernel in changed.items())
        if worth_rematerialising(extra, hint(buffer.bytes), sum(needed.values()), self.machine):
            self.users[buffer] = {home}
            for position, kernel in changed.items():
                self.kernels[position] = kernel
                self.note(position, kernel)

    def recipe(self, buffer: Buffer, home: int, last: int) -> list[tuple[int, Nest]] | None:
        """The nests that make `buffer` from what is small or in memory anyway, with the last first."""
        nests = [(at, step) for at, step in self.kernels[home].steps if isinstance(step, Nest)]
        if not any(buffer in nest.footprints and nest.writes[0].buffer is not buffer for _, nest in nests):
            return None  # Its own kernel would be left computing it for nothing.
        recipe: list[tuple[int, Nest]] = []
        wanted = {buffer}
        kept: set[Buffer] = set()
        for at, nest in sorted(nests, key=lambda pair: -pair[0]):
            target = nest.writes[0].buffer
            if any(target is access.buffer for _, later in recipe for access in later.writes):
                return None  # It is written in parts.
            if target in wanted:
                recipe.append((at, nest))
                for source in (access.buffer for access in nest.reads):
                    is_private = self.users[source] == {home} and source not in self.external
                    is_large = hint(source.bytes) * _SMALL > hint(buffer.bytes)
                    (wanted if is_private and is_large and self.writers[source] else kept).add(source)
        unchanged = all(
            not any(home < position <= last for position in self.writers[source])
            and (source not in self.external or home not in self.writers[source])
            for source in kept
        )
        simple = all(not nest.checks and not nest.stores[0].scattered for _, nest in recipe)
        return recipe if unchanged and simple and len(recipe) <= _MOST_NESTS else None

    def with_recipe(self, reader: Kernel, recipe: list[tuple[int, Nest]]) -> Kernel | None:
        targets = (nest.writes[0].buffer for _, nest in recipe)
        copies = {target: Buffer(target.dtype, target.shape, target.strides) for target in targets}
        kernel = reader.renamed(copies)
        for at, nest in recipe:
            copy = single_kernel(nest.rewritten({}, renamed=copies), self.machine, at)
            merge = plan_merge(kernel, copy, self.machine)
            if not merge.pairs:
                return None
            absorb(kernel, copy, merge)
        return kernel
