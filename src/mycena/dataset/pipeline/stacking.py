"""The step that turns a block into one row: a batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mycena.dataset.pipeline.blocks import Block, PadInfo, as_value, padded, values
from mycena.dataset.pipeline.randomness import Seeder
from mycena.dataset.pipeline.steps import Step, failure
from mycena.dataset.transforms.arithmetic import Arithmetic
from mycena.runtime.buffers import allocate


def _kind(value: np.ndarray) -> tuple[Any, ...]:
    # Strings of any length go together.
    return value.shape, value.dtype if value.dtype.kind not in "SU" else value.dtype.kind


def _stacked(rows: list[Any]) -> Any:
    first = rows[0]
    if isinstance(first, dict):
        if any(not isinstance(row, dict) or row.keys() != first.keys() for row in rows):
            raise ValueError("its dicts have different keys.")
        return {key: _stacked_entries([row[key] for row in rows]) for key in first}
    kind = _kind(first)
    for row in rows:
        if (row.shape != first.shape or row.dtype != first.dtype) and _kind(row) != kind:
            raise ValueError(
                f"its rows differ: one is {first.dtype} of shape {first.shape}, and another {row.dtype} of "
                f"shape {row.shape}. Resize or cast them first, or use padded_batch."
            )
    if first.nbytes < 1 << 14 or first.dtype.kind in "SU":
        return np.array(rows)
    return np.stack(rows, out=allocate((len(rows), *first.shape), first.dtype))


def _stacked_entries(entries: list[Any]) -> Any:
    """A dict may hold anything, and what cannot be stacked stays a list."""
    try:
        return _stacked(list(map(as_value, entries)))
    except (TypeError, ValueError):
        return entries


@dataclass(kw_only=True, eq=False)
class Stack(Step):
    pad_info: PadInfo | None = None
    finishes: Mapping[str, Arithmetic] = field(default_factory=dict)
    """By column, the transforms that are done to the whole batch at once."""

    def _padded(self, name: str, rows: list[Any], open_extent: int | None) -> list[Any]:
        assert self.pad_info is not None
        if isinstance(rows[0], dict):
            return rows
        if len({row.ndim for row in rows}) > 1:
            raise ValueError("its rows have different numbers of axes.")
        wanted, fill = self.pad_info.get(name) or (None, None)
        shape = list(map(max, zip(*(row.shape for row in rows))))
        if wanted is not None:
            if len(wanted) != len(shape):
                raise ValueError(f"'pad_info' has {len(wanted)} extents for values with {len(shape)} axes.")
            shape = [
                (open_extent or longest) if extent in (None, -1) else extent
                for extent, longest in zip(wanted, shape)
            ]
        return [padded(row, shape, fill) for row in rows]

    def _batch(self, name: str, column: Any, note: Any) -> Any:
        finish = self.finishes.get(name)
        if self.pad_info is not None:
            column = self._padded(name, values(column), note)
        if isinstance(column, list):
            if finish and not all(type(x) is np.ndarray and _kind(x) == _kind(column[0]) for x in column):
                return _stacked(list(map(finish._apply, column)))
            column = _stacked(column)
        return finish._apply_to_rows(column) if finish else column

    def run(self, block: Block, seed: Seeder) -> Block:
        columns: dict[str, Any] = {}
        for name, column in block.columns.items():
            try:
                columns[name] = [self._batch(name, column, block.note)]
            except (TypeError, ValueError, IndexError) as error:
                raise failure(f"{self.label} of the column '{name}'", error) from error
        return Block(columns, block.keys[:1])
