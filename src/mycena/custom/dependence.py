"""Whether a loop's iterations may run all at once, one statement at a time. In doubt, they may not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mycena.custom.values import Affine, Counter


@dataclass(eq=False)
class Access:
    """One place in the source that reads or writes an array's elements."""

    array: object
    indices: Sequence[Affine | None]
    """None where an index is not affine, and so may be anything."""
    loops: Sequence[Counter]
    """Those around it, outermost first."""
    action: str
    """'read', 'store', or the combiner of an accumulation."""


def independent(loop: Counter, accesses: Sequence[Access]) -> bool:
    """Whether it cannot matter in which order different iterations of `loop` make these accesses."""
    return all(
        _commute(loop, write, other) or _apart(loop, write, other)
        for write in accesses
        if write.action != "read"
        for other in accesses
        if other.array is write.array
    )


def _commute(loop: Counter, write: Access, other: Access) -> bool:
    if write.action != "store":
        return write.action == other.action
    # One store's lanes are written in the loops' own order, unless a loop inside takes them in turns.
    return write is other and all(each.axis is not None for each in write.loops[write.loops.index(loop) :])


def _apart(loop: Counter, write: Access, other: Access) -> bool:
    """Whether along some dimension, different iterations are sure to use different indices."""
    shared = write.loops[: write.loops.index(loop) + 1]
    for first, second in zip(write.indices, other.indices):
        if first is None or second is None or any(first.terms.get(x) != second.terms.get(x) for x in shared):
            continue
        # Inner loops are at unrelated iterations in the two, so their counters do not cancel.
        (low, high), (other_low, other_high) = first.without(shared).bounds, second.without(shared).bounds
        least, most = low - other_high, high - other_low
        step = abs(first.terms.get(loop, 0))
        if (-step < least and most < step) if step else (least > 0 or most < 0):
            return True
    return False
