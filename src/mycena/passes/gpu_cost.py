"""The cost model for a GPU, where a tile is a block of threads. It answers what `passes.cost` does for a CPU.

A kernel takes the longest of three times: moving its bytes, issuing its instructions, and waiting for memory
when too few blocks are resident to hide that. The constants come from published figures for recent
data-centre GPUs, in cycles of about 1.5 GHz. They have not been fitted to measurements.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mycena.ir.extents import hint
from mycena.loops.index import Axis
from mycena.loops.nest import Nest
from mycena.loops.routine import GRID_RANK
from mycena.loops.scalar import operation_cost
from mycena.passes.machine import GpuMachine

_LAUNCH = 3000
_BYTES_PER_CYCLE = 12
"""For each multiprocessor."""
_INSTRUCTIONS_PER_CYCLE = 128
_LATENCY = 600
_POINTS_IN_FLIGHT = 1024
"""What a block works on at once: a vector for each thread."""
_SETUP = 256 * 48
"""Instructions that a block spends on a nest before its first point."""
_RESIDENT_BLOCKS = 6
_RESTART = 64
"""Bytes of a cache line wasted, on average, each time a run of consecutive addresses is cut."""
_DISPATCH = 2
"""Cycles for each block."""
_MOST_NESTS = 24
_MOST_TILES = 1 << 20


class _Stage(NamedTuple):
    """One nest. A set of grid dimensions is a bit mask."""

    points: float
    instructions: float
    chain: float
    """Cycles of steps that must follow one another, however small the tiles are."""
    columns: float
    """For a scatter, the points that each of those steps can work on at once."""
    reduced: int
    terms: float
    """Points that go into each of its totals."""


def _projected(mask: int, dimensions: Sequence[int]) -> int:
    return sum(1 << new for new, old in enumerate(dimensions) if mask >> old & 1)


def _totals(entries: Iterable[tuple[int, float]]) -> tuple[tuple[int, float], ...]:
    totals: dict[int, float] = defaultdict(float)
    for mask, amount in entries:
        totals[mask] += amount
    return tuple(totals.items())


@dataclass(frozen=True)
class Work:
    stages: tuple[_Stage, ...]
    traffic: float
    """Bytes to and from the device's memory."""
    repeated: tuple[tuple[int, float], ...]
    """Bytes that move again for each further tile along these dimensions."""
    held: float = 0
    """Bytes that wait between nests, of which each block keeps its share in shared memory."""

    def projected(self, dimensions: Sequence[int]) -> Work:
        stages = tuple(stage._replace(reduced=_projected(stage.reduced, dimensions)) for stage in self.stages)
        repeated = _totals((_projected(mask, dimensions), size) for mask, size in self.repeated)
        return Work(stages, self.traffic, repeated, self.held)

    def joined(self, other: Work, shared_bytes: float, *_: object) -> Work:
        return Work(
            self.stages + other.stages,
            max(self.traffic + other.traffic - shared_bytes, min(self.traffic, other.traffic) / 2),
            _totals(self.repeated + other.repeated),
            max(self.held, other.held, shared_bytes),
        )


def nest_work(nest: Nest, grid: Sequence[Axis]) -> Work:
    everything, repeated = (1 << len(grid)) - 1, []
    for access in nest.first_accesses:
        size, axes = nest.footprints[access.buffer], nest.axes_of(access.indices)
        mask = sum(1 << position for position, axis in enumerate(grid) if axis in axes)
        # Partial results are written and read back. What is only read again comes from the cache.
        repeated.append((everything & ~mask, size * (2 if access in nest.writes else 0.25)))
        for position, axis in enumerate(grid):
            if stride := abs(hint(access.flat.terms.get(axis, 0))) * access.buffer.dtype.itemsize:
                repeated.append((1 << position, _RESTART * max(1.0, size / (stride * hint(axis.extent)))))
    instructions = 3 * len(nest.reads + nest.writes) + sum(
        operation_cost(expression.operation) for expression in nest.expressions
    )
    ordered = math.prod(hint(axis.extent) for axis in nest.axes if axis not in grid)
    reduces = any(store.is_reduction for store in nest.stores)
    stage = _Stage(
        nest.points,
        instructions,
        40 * (ordered - 1),
        nest.points / ordered if nest.stores[0].scattered else math.inf,
        sum(1 << position for position, axis in enumerate(grid) if reduces and axis in nest.reduced),
        math.prod(hint(axis.extent) for axis in nest.reduced),
    )
    return Work((stage,), sum(nest.footprints.values()), _totals(repeated))


def _kernel_cycles(work: Work, counts: Sequence[int], machine: GpuMachine) -> float:
    along = [1]
    for count in counts:
        along += [each * count for each in along]
    tiles = along[-1]
    if len(work.stages) > _MOST_NESTS or any(
        1 < along[stage.reduced] > stage.terms / 4 for stage in work.stages
    ):
        return math.inf  # The code would be too long, or the partial results nearly as many as the terms.
    traffic = work.traffic + sum(size * (along[mask] - 1) for mask, size in work.repeated)
    held, resident = work.held / tiles, float(_RESIDENT_BLOCKS)
    if held > machine.block_bytes:
        traffic += work.held
    else:
        resident = max(1.0, min(resident, machine.processor_bytes / (held + 1)))
    # Alone in its kernel, a scatter gets more blocks than it has tiles. In a narrow tile, its warps diverge.
    crowding = 1 if len(work.stages) == 1 else 8
    block = sum(
        _LATENCY * max(0.5, stage.points / tiles / _POINTS_IN_FLIGHT)
        + stage.chain * crowding * max(1.0, 128 * tiles / stage.columns) ** 0.5
        for stage in work.stages
    )
    issued = sum(stage.points / tiles * stage.instructions + _SETUP for stage in work.stages)
    times = (
        traffic / (_BYTES_PER_CYCLE * machine.cores),
        issued / _INSTRUCTIONS_PER_CYCLE * math.ceil(tiles / machine.cores),
        block * max(1.0, tiles / (resident * machine.cores)),
    )
    finishing = any(along[stage.reduced] > 1 for stage in work.stages)
    # The three overlap imperfectly, and the last blocks run on a device that is otherwise idle.
    return _LAUNCH * (1 + 1.5 * finishing) + _DISPATCH * tiles + max(times) + 0.1 * sum(times) + 0.25 * block


def best_tiles(work: Work, units: tuple[int, ...], machine: GpuMachine) -> tuple[float, tuple[int, ...]]:
    """The kernel's cycles, and the tile size along each dimension. Powers of two keep vectors aligned."""

    @functools.cache
    def cycles(sizes: tuple[int, ...]) -> float:
        counts = [-(-total // size) for total, size in zip(units, sizes)]
        return math.inf if math.prod(counts) > _MOST_TILES else _kernel_cycles(work, counts, machine)

    def halvings(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
        cut = [size < total for size, total in zip(sizes, units)]
        return [
            (*sizes[:position], 1 << (size - 1).bit_length() - 1, *sizes[position + 1 :])
            for position, size in enumerate(sizes)
            if size > 1 and (cut[position] or sum(cut) < GRID_RANK)
        ]

    best = sizes = units
    # Halving may hurt before it helps, as when it first leaves partial results or fits shared memory.
    while (options := halvings(sizes)) and cycles(sizes) < 1.25 * cycles(best) + 2 * _LAUNCH:
        sizes = min(options, key=cycles)
        best = min(best, sizes, key=cycles)
    return cycles(best), best


def worth_serialising(first: float, second: float, saved: float) -> bool:
    """Whether one block should run two kernels that have no grid in common. Unrelated ones share a launch."""
    return saved > 0 and first + second <= 6 * _LAUNCH
