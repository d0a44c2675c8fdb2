"""Groups loop nests into kernels that work a tile at a time.

A kernel is a list of nests and a grid. Each dimension of the grid is an axis in every nest, chosen so
that a tile of one nest needs only the same tile of those before it. A thread then takes a tile through
all the nests while its data is in cache, and no thread waits for another until the kernel ends.

This one mechanism gives stitched reductions (a softmax by rows), prologues and epilogues of matrix
products and convolutions, attention by heads, and small networks by slices of the batch. Whether a
legal merge is worthwhile is for `passes.cost` to say.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from mycena.ir.extents import Extent, hint, same
from mycena.loops.index import Axis
from mycena.loops.nest import Nest, leading_axes
from mycena.loops.scalar import Buffer
from mycena.loops.steps import Opaque, Step, buffers_of, can_fail
from mycena.passes.cost import Work, best_tiles, nest_work, worth_holding, worth_merging, worth_serialising
from mycena.passes.machine import Machine
from mycena.passes.options import Options

_SERIAL = "each tile of one needs all of the other, and together they would run on one thread"
_MOST_CANDIDATES = 4
_PULL = 0.02
"""How many shared bytes a cycle of a neighbour's work counts for, in choosing which to try first."""


@dataclass
class Dimension:
    """One direction in which a kernel can be cut, into at most `units` parts."""

    units: Extent
    axes: dict[Nest, Axis]
    owners: dict[Buffer, int | None]
    """For each buffer, its dimension that is cut alike in every access, if there is one."""


@dataclass(eq=False)
class Kernel:
    steps: list[tuple[int, Step]]
    """Each with its position in the program."""
    written: dict[Buffer, bool]
    """Every buffer that it touches, and whether it writes to it."""
    footprints: dict[Buffer, int] = field(default_factory=dict)
    dimensions: list[Dimension] = field(default_factory=list)
    work: Work | None = None
    """None for an opaque step, which never merges."""
    cycles: float = 0
    tiles: tuple[int, ...] = ()
    """A tile's size along each dimension, in units."""
    first: int = 0
    last: int = 0
    """The positions of its first and last steps."""
    island: Hashable = None
    refusals: dict[Buffer, str] = field(default_factory=dict)
    """For buffers that it shares with another kernel, why the two are not one."""

    @property
    def nests(self) -> list[Nest]:
        return [step for _, step in sorted(self.steps, key=lambda pair: pair[0]) if isinstance(step, Nest)]


def single_kernel(step: Step, machine: Machine, position: int = 0) -> Kernel:
    read, written = buffers_of(step)
    kernel = Kernel([(position, step)], dict.fromkeys(read, False) | dict.fromkeys(written, True))
    kernel.first = kernel.last = position
    if isinstance(step, Opaque):
        return kernel
    accesses = step.reads + step.writes
    kernel.footprints = dict(step.footprints)
    leaders = list(map(leading_axes, accesses))
    for axis in step.axes:
        owners: dict[Buffer, int | None] = {}
        for access, leading in zip(accesses, leaders):
            owner = leading.get(axis)
            owners[access.buffer] = owner if owners.get(access.buffer, owner) == owner else None
        # Tiles of a scatter could collide unless each has a part of the target to itself.
        collides = any(store.scattered and owners[store.target.buffer] is None for store in step.stores)
        ordered = axis in step.reduced and any(store.scanned for store in step.stores)
        if axis is not step.panel and not collides and not ordered:
            kernel.dimensions.append(Dimension(axis.extent, {step: axis}, owners))
    kernel.work = nest_work(step, [dimension.axes[step] for dimension in kernel.dimensions], machine)
    units = tuple(hint(dimension.units) for dimension in kernel.dimensions)
    kernel.cycles, kernel.tiles = best_tiles(kernel.work, units, machine)
    return kernel


@dataclass
class _Merge:
    pairs: list[tuple[int, int, Extent]]
    """The dimensions of the two kernels that correspond, with their common units."""
    work: Work
    cycles: float
    tiles: tuple[int, ...]


def _common_units(first: Extent, second: Extent) -> Extent:
    if isinstance(first, int) and isinstance(second, int):
        return math.gcd(first, second)
    return first if same(first, second) else 1


def _assess(large: Kernel, small: Kernel, machine: Machine) -> _Merge | str:
    """How the two kernels would run as one, if that is quicker, or else why it is not."""
    if large.work is None or small.work is None:
        return "a branch, loop or call comes between"
    shared = [buffer for buffer in small.written if buffer in large.written]
    binding = [buffer for buffer in shared if small.written[buffer] or large.written[buffer]]
    pairs: list[tuple[int, int, Extent]] = []
    for first, one in enumerate(large.dimensions):
        for second, other in enumerate(small.dimensions):
            agreed = {
                buffer
                for buffer in shared
                if one.owners[buffer] is not None and one.owners[buffer] == other.owners[buffer]
            }
            units = _common_units(one.units, other.units) if agreed and agreed.issuperset(binding) else 1
            if not same(units, 1) and all(second != taken for _, taken, _ in pairs):
                pairs.append((first, second, units))
                break
    saved = sum(
        min(large.footprints[buffer], small.footprints[buffer]) * (2 if buffer in binding else 1)
        for buffer in shared
        if buffer in binding
        or any(large.dimensions[first].owners[buffer] is not None for first, _, _ in pairs)
    )
    if not pairs and not worth_serialising(large.cycles, small.cycles, saved):
        return _SERIAL
    work = large.work.projected([pair[0] for pair in pairs]).joined(
        small.work.projected([pair[1] for pair in pairs]), saved
    )
    cycles, tiles = best_tiles(work, tuple(hint(pair[2]) for pair in pairs), machine)
    if worth_merging(cycles, large.cycles, small.cycles):
        return _Merge(pairs, work, cycles, tiles)
    if not pairs:
        return _SERIAL
    slowdown = cycles / (large.cycles + small.cycles)
    return f"the tiles that suit both would take an estimated {slowdown:.2f} times as long"


def _absorb(large: Kernel, small: Kernel, merge: _Merge) -> None:
    dimensions = []
    for first, second, units in merge.pairs:
        dimension, other = large.dimensions[first], small.dimensions[second]
        dimension.units = units
        dimension.axes.update(other.axes)
        for buffer, owner in other.owners.items():
            dimension.owners[buffer] = owner if dimension.owners.get(buffer, owner) == owner else None
        dimensions.append(dimension)
    for buffer, written in small.written.items():
        large.written[buffer] = written or large.written.get(buffer, False)
        large.footprints[buffer] = max(small.footprints[buffer], large.footprints.get(buffer, 0))
    large.steps += small.steps
    large.first, large.last = min(large.first, small.first), max(large.last, small.last)
    large.refusals |= small.refusals
    large.dimensions, large.work, large.cycles, large.tiles = (
        dimensions,
        merge.work,
        merge.cycles,
        merge.tiles,
    )


class _Precedence:
    """Which kernels must run before which, kept acyclic as they merge."""

    def __init__(self) -> None:
        self.before: dict[Kernel, dict[Kernel, None]] = {}
        self.after: dict[Kernel, dict[Kernel, None]] = {}
        self._bits: dict[Kernel, int] = {}
        self._ancestors: dict[Kernel, int] = {}
        self._count = 0

    def add(self, kernel: Kernel, predecessors: Iterable[Kernel]) -> None:
        self.before[kernel], self.after[kernel] = dict.fromkeys(predecessors), {}
        self._bits[kernel], self._ancestors[kernel] = 1 << self._count, 0
        self._count += 1
        for other in self.before[kernel]:
            self.after[other][kernel] = None
            self._ancestors[kernel] |= self._ancestors[other] | self._bits[other]

    def can_merge(self, first: Kernel, second: Kernel) -> bool:
        """False if a third kernel must run between them."""
        return not any(
            other is not source and self._ancestors[other] & self._bits[source]
            for source, target in ((first, second), (second, first))
            for other in self.before[target]
        )

    def merge(self, kept: Kernel, gone: Kernel) -> None:
        for forward, backward in ((self.before, self.after), (self.after, self.before)):
            for other in forward.pop(gone):
                backward.get(other, {}).pop(gone, None)
                if other is not kept:
                    forward[kept][other] = backward[other][kept] = None
        self._bits[kept] |= self._bits.pop(gone)
        self._ancestors[kept] = (self._ancestors[kept] | self._ancestors.pop(gone)) & ~self._bits[kept]
        inherited, pending = self._ancestors[kept] | self._bits[kept], list(self.after[kept])
        while pending:
            other = pending.pop()
            if inherited & ~self._ancestors[other]:
                self._ancestors[other] |= inherited
                pending += self.after[other]

    def in_order(self) -> list[Kernel]:
        """Each kernel where its first nest stood in the program, after whatever it needs.

        So an update that has joined its gradient's kernel runs with it, and the gradient is not kept.
        """
        order: dict[Kernel, None] = {}
        pending = [(kernel, False) for kernel in sorted(self.before, key=lambda kernel: -kernel.first)]
        while pending:
            kernel, ready = pending.pop()
            if ready:
                order[kernel] = None
            elif kernel not in order:
                pending.append((kernel, True))
                pending += (
                    (other, False) for other in sorted(self.before[kernel], key=lambda other: -other.first)
                )
        return list(order)


class _Fuser:
    def __init__(self, inputs: Iterable[Buffer], machine: Machine, options: Options) -> None:
        self.options = options
        self.inputs = set(inputs)
        self.machine = machine
        self.precedence = _Precedence()
        self.absorbed: dict[Kernel, Kernel] = {}
        self.writers: dict[Buffer, list[Kernel]] = {}
        self.readers: dict[Buffer, list[Kernel]] = {}
        # A step that can fail must finish before any later effect, so that an error changes nothing after it.
        self.fallible: list[Kernel] = []
        self.apart: dict[Kernel, set[Kernel]] = {}

    def current(self, kernels: Iterable[Kernel]) -> list[Kernel]:
        found: dict[Kernel, None] = {}
        for kernel in kernels:
            while kernel in self.absorbed:
                kernel = self.absorbed[kernel]
            found[kernel] = None
        return list(found)

    def add(self, position: int, step: Step) -> None:
        kernel = single_kernel(step, self.machine, position)
        kernel.island = (
            self.options.island(step.origins[0]) if isinstance(step, Nest) and step.origins else None
        )
        conflicts: list[Kernel] = []
        # A small nest between two large ones must join them and not other small ones, or it parts them.
        neighbours: dict[Kernel, float] = {}
        for buffer, written in kernel.written.items():
            writers = self.writers[buffer] = self.current(self.writers.get(buffer, ()))
            readers = self.readers[buffer] = self.current(self.readers.get(buffer, ()))
            conflicts += writers + readers if written else writers
            for other in (*writers[-_MOST_CANDIDATES:], *readers[-2:]):
                neighbours[other] = neighbours.get(other, other.cycles * _PULL) + kernel.footprints.get(
                    buffer, 0
                )
            (writers if written else readers).append(kernel)
        effect = isinstance(step, Opaque) or any(access.buffer in self.inputs for access in step.writes)
        self.fallible = self.current(self.fallible)
        self.apart[kernel] = set(self.fallible) if effect else set()
        self.precedence.add(kernel, conflicts + self.fallible if effect else conflicts)
        if can_fail(step):
            self.fallible.append(kernel)
        for other in sorted(neighbours, key=neighbours.__getitem__, reverse=True)[:_MOST_CANDIDATES]:
            kernel = self.try_merge(self.current([other])[0], kernel)

    def _obstacle(self, other: Kernel, kernel: Kernel) -> str | None:
        if other.island != kernel.island or (
            "stitch" not in self.options.passes and kernel.island is None and not _same_loops(other, kernel)
        ):
            return "the settings keep them apart"
        if not self.precedence.can_merge(other, kernel):
            return "another kernel must run between them"
        if other in self.current(self.apart[kernel]) or kernel in self.current(self.apart[other]):
            return "one may raise, and the other must then not have written"
        if self.precedence.after[other].keys() - {kernel} and kernel.first > other.last:
            sizes = kernel.footprints.items()
            written = sum(
                size for buffer, size in sizes if kernel.written[buffer] and buffer not in self.inputs
            )
            if not worth_holding(
                written,
                sum(size for buffer, size in sizes if buffer in other.written),
                kernel.first - other.last,
            ):
                return "its results would take up memory long before they are needed"
        return None

    def try_merge(self, other: Kernel, kernel: Kernel) -> Kernel:
        if other is kernel:
            return kernel
        large, small = (other, kernel) if len(other.written) >= len(kernel.written) else (kernel, other)
        merge = self._obstacle(other, kernel) or _assess(large, small, self.machine)
        if isinstance(merge, str):
            kernel.refusals.update({buffer: merge for buffer in small.written if buffer in large.written})
            return kernel
        _absorb(large, small, merge)
        self.precedence.merge(large, small)
        self.apart[large] |= self.apart.pop(small)
        self.absorbed[small] = large
        return large


def _same_loops(first: Kernel, second: Kernel) -> bool:
    nests = first.nests + second.nests
    return all(not nest.reduced and nest.points == nests[0].points for nest in nests)


def fuse(steps: Sequence[Step], inputs: Iterable[Buffer], machine: Machine, options: Options) -> list[Kernel]:
    """The steps as kernels, in an order in which they can run."""
    fuser = _Fuser(inputs, machine, options)
    for position, step in enumerate(steps):
        fuser.add(position, step)
    return fuser.precedence.in_order()
