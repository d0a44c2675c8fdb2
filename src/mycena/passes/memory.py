"""The memory plan: an offset in one arena for each temporary buffer, reusing space as lifetimes end."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from mycena.loops.routine import STATUS
from mycena.loops.scalar import Buffer
from mycena.loops.steps import Opaque
from mycena.passes.plan import Phase, Plan

_ALIGNMENT = 64
_PAGE = 4096


@dataclass
class MemoryPlan:
    """In bytes. The arena holds the driver's state, the shared buffers, and then each thread's scratch."""

    shared: dict[Buffer, int] = field(default_factory=dict)
    local: dict[Buffer, int] = field(default_factory=dict)
    """Offsets within a thread's scratch."""
    framed: dict[Buffer, int] = field(default_factory=dict)
    """Offsets within a procedure's frame."""
    shared_size: int = 0
    scratch_size: int = 0
    frame_size: int = 0


def plan_memory(
    plan: Plan, size_of: Callable[[Buffer], int], state_size: int, frame_header: int
) -> MemoryPlan:
    memory = MemoryPlan()

    def place(phases: Sequence[Phase], external: set[Buffer], start: int, offsets: dict[Buffer, int]) -> int:
        uses = [
            [buffer for buffer in _shared_by(phase, memory, size_of) if buffer not in external]
            for phase in phases
        ]
        relative, size = assign_offsets(uses, size_of)
        offsets.update({buffer: start + offset for buffer, offset in relative.items()})
        return start + size

    start = 0
    if plan.checks or any(isinstance(phase, Opaque) for phase in plan.phases):
        memory.shared[STATUS], start = state_size, _rounded(state_size + 8 * (len(plan.checks) + 1))
    memory.shared_size = place(plan.phases, {STATUS, *plan.inputs, *plan.outputs}, start, memory.shared)
    for procedure, phases in plan.procedures.items():
        fixed = procedure.parameters + procedure.results
        *offsets, start = packed_offsets(fixed, size_of, frame_header)
        memory.framed.update(zip(fixed, offsets))
        end = place(phases, {STATUS, *fixed}, _rounded(start), memory.framed)
        memory.frame_size = max(memory.frame_size, end)
    return memory


def _shared_by(phase: Phase, memory: MemoryPlan, size_of: Callable[[Buffer], int]) -> list[Buffer]:
    """The buffers that a phase uses, other than its tiles' own, which get their places in `memory` here."""
    if isinstance(phase, Opaque):
        return [*phase.inputs, *phase.outputs]
    shared = []
    for launch in phase:
        touched = [
            [argument.buffer for argument in call.arguments if argument.buffer] for call in launch.calls
        ]
        offsets, size = assign_offsets(
            [[each for each in used if each in launch.local] for used in touched], size_of
        )
        memory.local.update(offsets)
        memory.scratch_size = max(memory.scratch_size, size)
        shared += [buffer for used in touched for buffer in used if buffer not in launch.local]
    return shared


def packed_offsets(buffers: Iterable[Buffer], size_of: Callable[[Buffer], int], start: int) -> list[int]:
    """Where each buffer starts when they follow one another, and lastly where they end."""
    return list(itertools.accumulate((-(-size_of(buffer) // 16) * 16 for buffer in buffers), initial=start))


def _rounded(size: int) -> int:
    size = -(-size // _ALIGNMENT) * _ALIGNMENT
    # Buffers a whole number of pages apart compete for cache sets, and their loads wait on others' stores.
    return size + 5 * _ALIGNMENT if size and size % _PAGE == 0 else size


def assign_offsets(
    uses: Sequence[Iterable[Buffer]], size_of: Callable[[Buffer], int]
) -> tuple[dict[Buffer, int], int]:
    """Offsets, and the total size, such that buffers which are live at one step do not overlap."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    gaps: list[tuple[int, int]] = []
    total = 0
    for step, buffers in enumerate(uses):
        sizes = {buffer: _rounded(size_of(buffer)) for buffer in buffers}
        for buffer in sorted(
            (buffer for buffer in sizes if buffer not in offsets), key=sizes.__getitem__, reverse=True
        ):
            size = sizes[buffer]
            best = min(
                (gap for gap in gaps if gap[1] - gap[0] >= size),
                key=lambda gap: gap[1] - gap[0],
                default=None,
            )
            if best is None:
                start = gaps.pop()[0] if gaps and gaps[-1][1] == total else total
                total = start + size
            else:
                start, position = best[0], gaps.index(best)
                gaps[position : position + 1] = [(start + size, best[1])] if start + size < best[1] else []
            offsets[buffer] = start
        for buffer, size in sizes.items():
            if last_use[buffer] == step and size:
                _release(gaps, offsets[buffer], offsets[buffer] + size)
    return offsets, total


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    position = bisect.bisect(gaps, (start, end))
    if position < len(gaps) and gaps[position][0] == end:
        end = gaps.pop(position)[1]
    if position and gaps[position - 1][1] == start:
        position -= 1
        start = gaps.pop(position)[0]
    gaps.insert(position, (start, end))
