"""Chooses the loops for a routine: the axis that vectors run along, and which axes to unroll."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field

from mycena.loops.routine import Affine, Routine, Size, estimate
from mycena.loops.scalar import operation_cost
from mycena.passes.machine import Machine

WIDEST_SHUFFLE = 4
"""Up to this stride, elements are picked out of consecutive vectors instead of being gathered."""
_MOST_UNROLLED_TAPS = 27
_MOST_INSTRUCTIONS = 260


@dataclass
class Schedule:
    vector: int | None
    lanes: int
    unrolled: dict[int, int] = field(default_factory=dict)
    """How many consecutive points (or vectors) along an axis one iteration covers."""
    across: int | None = None
    """An axis along which some loads are consecutive although the vectors run along another.
    Blocks of the two axes are then transposed in registers."""
    interleaved: int | None = None
    """A short axis, such as that of x, y and z, which lies inside the vectors' axis in every output.
    It is unrolled, and its vectors are woven together to be stored."""


class Analysis:
    """Which axes each instruction varies along, and how each access moves."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self.axes: list[frozenset[int]] = []
        for instruction in routine.instructions:
            own = self.axes_of(instruction.affine) if instruction.affine else frozenset()
            self.axes.append(own.union(*(self.axes[operand] for operand in instruction.operands)))
        self.loads = [number for number, part in enumerate(routine.instructions) if part.operation == "load"]

    def axes_of(self, index: Affine) -> frozenset[int]:
        direct = frozenset(axis for axis, stride in enumerate(index.strides) if stride != 0)
        return direct.union(*(self.axes[number] for number, _ in index.extras))

    def stride(self, index: Affine | None, axis: int) -> Size | None:
        """The step along `axis`, or None if it is irregular."""
        assert index is not None
        return None if any(axis in self.axes[number] for number, _ in index.extras) else index.strides[axis]

    def is_transposable(self, load: int, vector: int, across: int) -> bool:
        instruction = self.routine.instructions[load]
        along = self.stride(instruction.affine, vector)
        return (
            self.stride(instruction.affine, across) == 1
            and along is not None
            and not (isinstance(along, int) and -1 <= along <= WIDEST_SHUFFLE)
            and not any(across in self.axes[mask] for mask in instruction.operands)
        )


def choose_schedule(analysis: Analysis, machine: Machine) -> Schedule:
    routine = analysis.routine
    dtypes = [output.dtype for output in routine.outputs] + [
        part.dtype for part in routine.instructions if part.dtype.is_float
    ]
    lanes = min(map(machine.lanes, dtypes))
    options = [Schedule(None, 1)]
    for axis, extent in enumerate(routine.extents):
        if any(
            output.scattered and analysis.stride(output.affine, axis) in (0, None)
            for output in routine.outputs
        ):
            continue  # Lanes could collide.
        if routine.reduced[axis] and any(output.scanned for output in routine.outputs):
            continue  # Each lane would need the one before it.
        narrowed = min(lanes, 1 << (extent - 1).bit_length()) if isinstance(extent, int) else lanes
        options.append(Schedule(axis, narrowed))
        if not any(routine.reduced) and not any(output.scattered for output in routine.outputs):
            options += [
                Schedule(axis, narrowed, {other: count}, interleaved=other)
                for other, count in enumerate(routine.extents)
                if isinstance(count, int) and count <= WIDEST_SHUFFLE
                if all(
                    (analysis.stride(output.affine, other), analysis.stride(output.affine, axis))
                    == (1, count)
                    for output in routine.outputs
                )
            ]
            options += [
                Schedule(axis, narrowed, across=other)
                for other in range(len(routine.extents))
                if other != axis
                and any(analysis.is_transposable(load, axis, other) for load in analysis.loads)
            ]
    # Among equals the innermost axis wins.
    best = min(reversed(options), key=lambda option: _cycles_per_point(analysis, option))
    if any(routine.reduced):
        best.unrolled = _choose_unrolling(analysis, best, machine)
    return best


def _cycles_per_point(analysis: Analysis, schedule: Schedule) -> float:
    routine, axis, lanes = analysis.routine, schedule.vector, schedule.lanes
    instructions = len(analysis.loads) + len(routine.outputs) + 2.0
    instructions += sum(operation_cost(part.operation) for part in routine.instructions)
    if axis is None:
        return instructions

    def penalty(stride: Size | None, *, writing: bool) -> float:
        if stride in (0, 1):
            return 0
        shuffled = isinstance(stride, int) and -1 <= stride <= WIDEST_SHUFFLE
        shuffled = schedule.interleaved is not None if writing else shuffled
        return 3.0 * abs(estimate(stride or 1)) if shuffled else (7.0 if writing else 5.0) * lanes

    for load in analysis.loads:
        if schedule.across is not None and analysis.is_transposable(load, axis, schedule.across):
            instructions += 7 * lanes / min(lanes, estimate(routine.extents[schedule.across]))
        else:
            instructions += penalty(analysis.stride(routine.instructions[load].affine, axis), writing=False)
    summed = math.prod(
        estimate(extent) for extent, reduced in zip(routine.extents, routine.reduced) if reduced
    )
    extent = estimate(routine.extents[axis])
    finishing = 0.0
    for output in routine.outputs:
        is_reduction = output.combine is not None and not output.scattered and not output.scanned
        if is_reduction and routine.reduced[axis]:
            finishing += 3 * math.log2(lanes) / summed
        else:
            instructions += penalty(analysis.stride(output.affine, axis), writing=True) / (
                summed if is_reduction else 1
            )
    return instructions * math.ceil(extent / lanes) / extent + finishing


def _choose_unrolling(analysis: Analysis, schedule: Schedule, machine: Machine) -> dict[int, int]:
    """Unroll while it shares loads between points, or hides the latency of the accumulators."""
    routine, vector = analysis.routine, schedule.vector
    reductions = sum(output.combine is not None and not output.scattered for output in routine.outputs)
    if not reductions:
        return {}

    def steps(axis: int) -> int:
        return math.ceil(estimate(routine.extents[axis]) / (schedule.lanes if axis == vector else 1))

    def copies(axes: frozenset[int], factors: dict[int, int]) -> int:
        return math.prod(factor for axis, factor in factors.items() if axis in axes)

    def distinct_loads(load: int, factors: dict[int, int]) -> int:
        instruction = routine.instructions[load]
        assert instruction.affine is not None
        strides = [instruction.affine.strides[axis] for axis in factors]
        if instruction.affine.extras or instruction.operands or not all(isinstance(s, int) for s in strides):
            return copies(analysis.axes[load], factors)
        ranges = [
            {estimate(stride) * step * (schedule.lanes if axis == vector else 1) for step in range(factor)}
            for (axis, factor), stride in zip(factors.items(), strides)
        ]
        return len({sum(offsets) for offsets in itertools.product(*ranges)})

    def assess(factors: dict[int, int]) -> float:
        """Cycles for each point, or infinity if the registers or the code would not fit."""
        points = math.prod(factors.values())
        chains = math.prod(
            factor for axis, factor in factors.items() if axis == vector or not routine.reduced[axis]
        )
        loads = sum(distinct_loads(load, factors) for load in analysis.loads if analysis.axes[load])
        work = sum(
            operation_cost(part.operation) * copies(axes, factors)
            for part, axes in zip(routine.instructions, analysis.axes)
            if axes
        )
        if chains * reductions > machine.registers // 2 or loads + work > _MOST_INSTRUCTIONS:
            return math.inf
        # Where no loop carries an accumulator, the processor overlaps the chains of successive iterations.
        carried = any(
            reduced and factors.get(axis, 1) < steps(axis) for axis, reduced in enumerate(routine.reduced)
        )
        return max(loads / 1.5, (loads + work + 2) / 3, 4 * points / chains if carried else 0) / points

    taps = {
        axis: extent
        for axis, extent in enumerate(routine.extents)
        if routine.reduced[axis] and axis != vector and isinstance(extent, int)
    }
    whole = len(taps) == sum(routine.reduced) and math.prod(taps.values()) <= _MOST_UNROLLED_TAPS // (
        3 if len(taps) == 1 else 1
    )
    factors: dict[int, int] = taps if whole and assess(taps) < math.inf else {}
    while True:
        options = []
        for axis, extent in enumerate(routine.extents):
            if axis == vector:
                choices = {min(factor, steps(axis)) for factor in (2, 3, 4, 6)}
            elif isinstance(extent, int) and not routine.reduced[axis]:
                choices = {factor for factor in (2, 3, 4, 5) if extent % factor == 0}
            else:
                continue
            options += [
                factors | {axis: factor} for factor in sorted(choices) if factor > factors.get(axis, 1)
            ]
        best = min(options, key=assess, default=factors)
        if assess(best) > 0.88 * assess(factors) or best is factors:
            return factors
        factors = best
