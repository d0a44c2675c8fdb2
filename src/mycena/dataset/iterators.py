"""Iterators over a dataset's rows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mycena.common.data import Concrete, wrap
from mycena.common.tensor import Tensor
from mycena.dataset.pipeline.blocks import values
from mycena.dataset.pipeline.context import Context
from mycena.dataset.pipeline.plans import Plan
from mycena.dataset.pipeline.watchdog import Watch
from mycena.nn.arguments import flag, integer, refusal

__all__ = ["DictIterator", "Position", "TupleIterator"]

_CHUNK = 8
"""Rows in a task, where no batch decides that."""


class Position(NamedTuple):
    """Where an iterator is: all that it takes to go on from there with the same rows and random numbers."""

    seed: int
    epoch: int
    step: int
    """The rows that the epoch has given so far."""


def _array(value: Any) -> Any:
    return np.asarray(value, order="C") if isinstance(value, np.ndarray) else value


def _tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf" and value.dtype.isnative and value.flags.carray:
            return wrap(Concrete.of(value))
        return Tensor(value.astype(str) if value.dtype.kind == "S" else value)
    if isinstance(value, dict):
        return {key: _tensor(item) for key, item in value.items()}
    return Tensor(np.array(value)) if isinstance(value, int | float | np.generic) else value


def _rows(plan: Plan, stage: Any, names: Sequence[str], epoch: int, step: int) -> Iterator[Sequence[Any]]:
    chunk = _CHUNK if plan.stage.is_indexed and not plan.context.in_lockstep else 1
    for block in stage.scan(epoch, step, chunk):
        columns = block.columns
        yield from zip(*[values(columns[name]) for name in names])


class TupleIterator:
    """Gives each row as a list. One `for` loop over it is one epoch, and the next loop is the next epoch."""

    def __init__(
        self,
        planner: Callable[[Context], Plan],
        start: Position,
        num_epochs: int,
        output_numpy: bool,
        on_use: Callable[[], None] | None = None,
    ) -> None:
        self._planner, self._on_use = planner, on_use
        self._num_epochs = integer("create_iterator", "num_epochs", num_epochs, -1)
        if not num_epochs:
            raise refusal("create_iterator", "'num_epochs' must be positive, or -1 for no limit.")
        self._convert = _array if flag("create_iterator", "output_numpy", output_numpy) else _tensor
        self._seed = -1
        self._rows: Any = None
        self.seek(start)

    @property
    def position(self) -> Position:
        """The place of the next row. It can be saved, and given to `seek` in another run."""
        return Position(self._seed, self._epoch, self._step)

    def seek(self, position: Sequence[int]) -> None:
        """Go to a position. Rows before it are not read, unless a generator or `filter` has to pass them."""
        seed, epoch, step = (integer("seek", "position", int(number), 0) for number in position)
        if self._seed >= 0:
            self.stop()
        if seed != self._seed:
            self._plan = self._planner(Context(seed))
            self._stage = self._plan.computed()
            self._names = [name for name in self._plan.names if not name.startswith("_meta-")]
            self._watch = Watch(self._plan.context.activity, self._plan.buffer_size)
        self._seed, self._epoch, self._step = seed, epoch, step

    def stop(self) -> None:
        """End the workers and drop what they have prepared.

        Iterating again goes on from the same position.
        """
        self._rows = None
        self._plan.context.end_workers()

    release = stop

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __iter__(self) -> Self:
        return self

    def get_col_names(self) -> list[str]:
        return list(self._names)

    def _begin(self) -> None:
        if self._epoch >= self._num_epochs > 0:
            message = f"all {self._num_epochs} epochs have been given. Ask for more with 'num_epochs'."
            raise refusal(self, message, RuntimeError)
        self._plan.context.epoch = self._epoch
        self._rows = _rows(self._plan, self._stage, self._names, self._epoch, self._step)

    def __next__(self) -> Any:
        if self._rows is None:
            self._begin()
        watch = self._watch
        watch.waiting_since = time.monotonic()
        try:
            row = next(self._rows, None)
        except BaseException:
            self.stop()
            raise
        finally:
            watch.waiting_since = None
        # Looking at the first row does not count as use, so that it changes nothing that follows.
        if self._on_use is not None and (watch.delivered or row is None):
            self._on_use()
            self._on_use = None
        if row is None:
            self._rows, self._epoch, self._step = None, self._epoch + 1, 0
            raise StopIteration
        watch.delivered += 1
        self._step += 1
        return list(map(self._convert, row))


class DictIterator(TupleIterator):
    """Gives each row as a dict by column name."""

    def __next__(self) -> Any:
        return dict(zip(self._names, super().__next__()))
