"""Rewrites of a list of steps. None changes a bit of the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mycena.dataset.engine.stacking import Stack
from mycena.dataset.engine.steps import OnColumn, Step
from mycena.dataset.transforms.arithmetic import Arithmetic, Sequenced


def _producer(steps: Sequence[Step], column: str) -> tuple[int, OnColumn] | None:
    """The last step that has to do with a column, if that is a built-in transform of it."""
    for position, step in reversed(list(enumerate(steps))):
        if step.touches(column):
            return (position, step) if isinstance(step, OnColumn) else None
    return None


def _take_arithmetic(steps: list[Step], column: str) -> Arithmetic | None:
    found = _producer(steps, column)
    if found is None or not isinstance(transform := found[1].transform, Arithmetic):
        return None
    del steps[found[0]]
    return transform


def optimised(steps: Sequence[Step]) -> list[Step]:
    """Decode only what a crop will keep, join runs of arithmetic, and do the last run on the whole batch."""
    done: list[Step] = []
    for step in steps:
        if isinstance(step, OnColumn) and isinstance(step.transform, Arithmetic):
            if earlier := _take_arithmetic(done, step.column):
                transform = Sequenced(earlier, step.transform)
                step = replace(step, transform=transform, label=f"map({transform._name})")
        elif isinstance(step, OnColumn) and step.transform._crops_first:
            found = _producer(done, step.column)
            if found and (lazy := found[1].transform._lazily()):
                done[found[0]] = replace(found[1], transform=lazy, is_last=False)
                step = replace(step, label=f"map({found[1].transform._name}, {step.transform._name})")
        elif isinstance(step, Stack) and step.pad_info is None:
            columns = dict.fromkeys(each.column for each in done if isinstance(each, OnColumn))
            finishes = {column: last for column in columns if (last := _take_arithmetic(done, column))}
            step = replace(step, finishes=finishes)
        done.append(step)
    return done
