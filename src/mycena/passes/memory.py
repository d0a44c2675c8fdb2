"""The memory plan: an offset in one arena for each temporary buffer, reusing space as lifetimes end."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mycena.loops.nest import HostCall
from mycena.loops.routine import STATUS
from mycena.loops.scalar import Buffer
from mycena.passes.tiling import Plan

_ALIGNMENT = 64
_PAGE = 4096


@dataclass
class MemoryPlan:
    """Offsets and sizes in bytes. The arena holds the status words, shared buffers, then threads' scratch."""

    shared: dict[Buffer, int]
    local: dict[Buffer, int]
    """Offsets within a thread's scratch."""
    shared_size: int
    scratch_size: int


def plan_memory(plan: Plan, size_of: Callable[[Buffer], int]) -> MemoryPlan:
    external = {STATUS, *plan.inputs, *plan.outputs}
    local: dict[Buffer, int] = {}
    scratch_size = 0
    uses: list[list[Buffer]] = []
    for phase in plan.phases:
        if isinstance(phase, HostCall):
            uses.append([*phase.inputs, *phase.outputs])
            continue
        uses.append([])
        for launch in phase:
            touched = [
                [argument.buffer for argument in call.arguments if argument.buffer] for call in launch.calls
            ]
            offsets, size = assign_offsets(
                [[b for b in buffers if b in launch.local] for buffers in touched], size_of
            )
            local.update(offsets)
            scratch_size = max(scratch_size, size)
            uses[-1] += [
                b for buffers in touched for b in buffers if b not in launch.local and b not in external
            ]
    status = _rounded(8 * (len(plan.checks) + 1)) if plan.checks else 0
    offsets, size = assign_offsets(uses, size_of)
    shared = {buffer: status + offset for buffer, offset in offsets.items()}
    return MemoryPlan({STATUS: 0, **shared}, local, status + size, scratch_size)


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
