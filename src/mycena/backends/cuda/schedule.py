"""Shares a routine's points among the threads of a block.

The kept axes are taken as one range and the reduced axes as another. The block splits into *teams*: each
takes one kept point at a time, and its members share that point's reduced range. Neighbouring threads move
along whichever axis is consecutive in the most memory, so that a warp's accesses coalesce.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from mycena.backends.cpu.schedule import Analysis
from mycena.backends.cuda.threads import BLOCK, WARP, alignment
from mycena.ir.dtypes import DType
from mycena.loops.routine import Affine, Routine, Size
from mycena.loops.scalar import operation_cost

LONGEST_SUM = 256
"""Terms that a thread adds to one accumulator before starting another, since error grows with length."""
TOTALS_AT_ONCE = 4
"""How many values each thread can pass through shared memory between two barriers."""
PITCH = WARP + 1
"""Of a square being transposed: an odd one puts a column's elements in different banks."""
_SECTOR = 32
_MOST_TRANSPOSED = 3
_MOST_INSTRUCTIONS = 640


class Fact(NamedTuple):
    """What is known of a parameter once a program's sizes are."""

    largest: int
    grain: int
    """A power of two that divides its value at every tile."""


class Schedule(NamedTuple):
    kept: tuple[int, ...]
    reduced: tuple[int, ...]
    """Axes, outermost first. Those that a scatter must take in order count as reduced."""
    team: int = 1
    side_by_side: bool = False
    """Whether a team's members are neighbours. Otherwise neighbours belong to different teams."""
    vector: int | None = None
    lanes: int = 1
    """How many consecutive points along the `vector` axis a thread takes at once."""
    aligned: tuple[int, ...] = ()
    """The accesses that move whole vectors: loads by their number, and output `n` as `~n`."""
    transposed: tuple[int, ...] = ()
    """Loads that are consecutive along the last kept axis but one, and so go through shared memory."""
    is_long: bool = False
    """Whether sums are done in parts."""
    is_huge: bool = False
    """Whether counters need 64 bits."""
    copies: int = 1
    """Blocks that run each tile of a scatter. Each writes only its own share of the target."""
    scratch: int = 0
    """Bytes at the start of shared memory that it uses."""


class _Access(NamedTuple):
    number: int
    pointer: int
    dtype: DType
    affine: Affine
    weight: float


def _power_of_two(count: int) -> int:
    return 1 << (max(1, count) - 1).bit_length()


analysed = functools.lru_cache(maxsize=1024)(Analysis)


def choose_schedule(routine: Routine, facts: Sequence[Fact], spare_blocks: int) -> Schedule:
    """`spare_blocks` is how many blocks each tile may have, if that helps."""
    return _Chooser(routine, facts).choose(spare_blocks)


class _Chooser:
    def __init__(self, routine: Routine, facts: Sequence[Fact]) -> None:
        self.routine, self.facts, self.analysis = routine, facts, analysed(routine)
        self.extents = list(map(self.value, routine.extents))
        self.first = routine.outputs[0]
        axes = range(len(self.extents))
        if self.first.scattered:
            # An axis with a stride of its own indexes a dimension of the target, and so cannot collide.
            self.reduced = [axis for axis in axes if self.first.affine.strides[axis] == 0]
        else:
            self.reduced = [axis for axis in axes if routine.reduced[axis]]
        self.kept = [axis for axis in axes if axis not in self.reduced]
        self.totals = sum(output.combine is not None and not output.scattered for output in routine.outputs)
        self.accesses = [
            _Access(number, part.detail, part.dtype, part.affine, 1)
            for number, part in enumerate(routine.instructions)
            if part.operation == "load" and part.affine
        ]
        for number, output in enumerate(routine.outputs):
            once = output.combine is not None and not (output.scattered or output.scanned)
            weight = 1 / self.count(self.reduced) if once else 1
            self.accesses.append(_Access(~number, output.pointer, output.dtype, output.affine, 1.5 * weight))

    def value(self, size: Size) -> int:
        return size if isinstance(size, int) else self.facts[size.position].largest

    def is_multiple(self, size: Size, factor: int) -> bool:
        return (size if isinstance(size, int) else self.facts[size.position].grain) % factor == 0

    def count(self, axes: Sequence[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def spread(self, access: _Access, axis: int) -> int:
        """The bytes fetched for each thread, if neighbours differ along `axis`."""
        stride = self.analysis.stride(access.affine, axis)
        return _SECTOR if stride is None else min(_SECTOR, abs(self.value(stride)) * access.dtype.itemsize)

    def waste(self, axis: int) -> tuple[float, int]:
        """Less for an axis that is better for neighbours to differ along. Among equals, the innermost."""
        excess = (
            max(0, self.spread(each, axis) - each.dtype.itemsize) * each.weight for each in self.accesses
        )
        return sum(excess), -axis

    def in_order(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted(axes, key=self.waste, reverse=True))

    def choose(self, spare_blocks: int) -> Schedule:
        if self.first.scanned:
            schedule = self.scan()
        elif self.first.scattered:
            schedule = self.scatter(spare_blocks)
        else:
            schedule = self.transposition() or self.general()
        return schedule._replace(is_huge=math.prod(self.extents) >= 1 << 30)

    def general(self) -> Schedule:
        kept, reduced = self.in_order(self.kept), self.in_order(self.reduced)
        inner = min((*kept[-1:], *reduced[-1:]), key=self.waste, default=None)
        lanes, aligned = self.vectors(inner)
        along = inner in reduced
        points = self.count(kept) // (1 if along else lanes)
        terms = self.count(reduced) // (lanes if along else 1)
        team = min(_power_of_two(terms), max(WARP if along else 1, BLOCK // _power_of_two(points)))
        between_warps = team > (WARP if along else 1)
        passed = min(TOTALS_AT_ONCE, self.totals * (1 if along else lanes))
        return Schedule(
            kept,
            reduced,
            team,
            along,
            inner,
            lanes,
            aligned,
            is_long=terms > LONGEST_SUM * team,
            scratch=8 * BLOCK * passed if between_warps else 0,
        )

    def scatter(self, spare_blocks: int) -> Schedule:
        kept, reduced = self.in_order(self.kept), tuple(self.reduced)
        inner = kept[-1] if kept else None
        lanes, aligned = self.vectors(inner)
        if ~0 not in aligned:
            lanes, aligned = 1, ()
        terms = _power_of_two(self.count(reduced))
        team = min(terms, max(1, BLOCK // _power_of_two(self.count(kept) // lanes)))
        copies = max(1, min(_power_of_two(spare_blocks), terms // team // 16))
        return Schedule(kept, reduced, team, False, inner, lanes, aligned, copies=copies)

    def scan(self) -> Schedule:
        kept, reduced = self.in_order(self.kept), tuple(self.reduced)
        # A product of a part could overflow although the running product, being zero, does not.
        in_order = self.first.factor is not None or (
            self.first.combine == "multiply" and self.first.dtype.is_float
        )
        rows = self.count(kept)
        if in_order or not reduced or (rows >= WARP and self.waste(kept[-1]) < self.waste(reduced[-1])):
            return Schedule(kept, reduced)
        team = min(_power_of_two(self.count(reduced)), max(WARP, BLOCK // _power_of_two(rows)))
        return Schedule(kept, reduced, team, True, scratch=8 * BLOCK if team > WARP else 0)

    def transposition(self) -> Schedule | None:
        def consecutive(access: _Access) -> int | None:
            axes = (axis for axis in self.kept if self.analysis.stride(access.affine, axis) == 1)
            return next((axis for axis in axes if self.extents[axis] >= WARP // 4), None)

        inner = None if self.reduced else consecutive(self.accesses[-1])
        if inner is None:
            return None
        awkward = [
            (consecutive(access), access)
            for access in self.accesses
            if access.number >= 0 and self.spread(access, inner) == _SECTOR
        ]
        across = next((axis for axis, _ in awkward if axis is not None), None)
        if across is None:
            return None
        loads = tuple(access.number for axis, access in awkward if axis == across)[:_MOST_TRANSPOSED]
        outer = (axis for axis in self.kept if axis not in (across, inner))
        size = sum(self.routine.instructions[load].dtype.itemsize for load in loads)
        return Schedule((*outer, across, inner), (), transposed=loads, scratch=size * WARP * PITCH)

    def vectors(self, axis: int | None) -> tuple[int, tuple[int, ...]]:
        """The widest vectors worth taking along an axis, and the accesses that can move them whole."""
        if axis is None or math.prod(self.extents) < BLOCK:
            return 1, ()
        work = len(self.accesses) + sum(operation_cost(part.operation) for part in self.routine.instructions)
        moving = [each.dtype.itemsize for each in self.accesses if each.affine.strides[axis] == 1]
        for lanes in (8, 4, 2):
            fits = lanes * min(moving, default=16) <= 16 and lanes * work <= _MOST_INSTRUCTIONS
            if fits and self.is_multiple(self.routine.extents[axis], lanes):
                aligned = tuple(each.number for each in self.accesses if self.is_aligned(each, axis, lanes))
                if aligned:
                    return lanes, aligned
        return 1, ()

    def is_aligned(self, access: _Access, axis: int, lanes: int) -> bool:
        index, size = access.affine, alignment(access.dtype, lanes)
        masks = self.routine.instructions[access.number].operands if access.number >= 0 else ()
        if self.analysis.stride(index, axis) != 1 or any(axis in self.analysis.axes[mask] for mask in masks):
            return False
        others = (stride for other, stride in enumerate(index.strides) if other != axis)
        terms = (index.constant, *others, *(factor for _, factor in index.extras))
        return self.facts[access.pointer].grain % size == 0 and all(
            self.is_multiple(term, size // access.dtype.itemsize) for term in terms
        )
