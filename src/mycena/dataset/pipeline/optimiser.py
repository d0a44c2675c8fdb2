"""Rewrites of a list of steps. None changes a bit of the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mycena.dataset.pipeline.stacking import Stack
from mycena.dataset.pipeline.steps import Gather, OnColumn, Remembered, Step
from mycena.dataset.transforms.arithmetic import Arithmetic, Sequenced

_MOST_REMEMBERED_BYTES = 256 << 20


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


def _remembering(steps: Sequence[Step], step: Step) -> Gather | None:
    """The source with `step` built in, if that transforms a column in memory and the result fits."""
    source = steps[0] if steps else None
    if (
        not isinstance(source, Gather)
        or not isinstance(step, OnColumn)
        or not step.transform._is_worth_keeping
    ):
        return None
    column = source.columns.get(step.column)
    if not isinstance(column, np.ndarray) or any(each.touches(step.column) for each in steps[1:]):
        return None
    if any(column is each.results for each in source.remembered):
        return None
    example = step.transform._apply_to_rows(column[:1])
    if example is None or example.nbytes * len(column) > _MOST_REMEMBERED_BYTES:
        return None
    kept = Remembered(column, step.transform, example)
    columns = {**source.columns, step.column: kept.results}
    return replace(source, columns=columns, remembered=(*source.remembered, kept))


def optimised(steps: Sequence[Step]) -> list[Step]:
    """The same work for less.

    Images in memory are resized once, and not in every epoch. Only what a crop will keep is decoded. Runs of
    arithmetic are joined, and the last is done to the whole batch.
    """
    done: list[Step] = []
    for step in steps:
        if source := _remembering(done, step):
            done[0] = source
            continue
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
