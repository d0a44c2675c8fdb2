"""Taking batches from a dataset by epochs, or in sink mode by a number of steps.

A dataset's iterator prefetches in the background by itself, so sink mode needs no queue of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from mycena.capture.declarations import Declaration
from mycena.capture.jit import jit
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.common.trees import map_leaves
from mycena.context import JitConfig
from mycena.nn.arguments import flag, integer
from mycena.nn.cell import Cell

__all__ = ["DatasetHelper", "connect_network_with_dataset", "data_sink"]


class _Batches:
    """Any collection of batches, with the interface of a dataset's iterator."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches = batches
        self.seek((0, 0, 0))

    def seek(self, position: Sequence[int]) -> None:
        _, self._epoch, self._step = position
        self._rows: Iterator[Any] | None = None

    @property
    def position(self) -> tuple[int, int, int]:
        return 0, self._epoch, self._step

    def stop(self) -> None:
        self._rows = None

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> list[Any]:
        self._rows = self._rows or itertools.islice(self._batches, self._step, None)
        if (row := next(self._rows, None)) is None:
            self.seek((0, self._epoch + 1, 0))
            raise StopIteration
        self._step += 1
        columns = list(row) if isinstance(row, tuple | list) else [row]
        return map_leaves(lambda x: Tensor(x) if isinstance(x, np.ndarray | np.generic) else x, columns)


class DatasetHelper:
    """Iterating over it gives one epoch: the whole dataset, or in sink mode the next `sink_size` batches.

    The dataset may be any collection of batches, and is gone through again as often as needed. `epoch_num`
    is a hint.
    """

    def __init__(
        self, dataset: Any, dataset_sink_mode: bool = True, sink_size: int = -1, epoch_num: int = 1
    ) -> None:
        if not integer(self, "sink_size", sink_size, -1):
            raise bad_call(ValueError, "DatasetHelper", "'sink_size' must be positive, or -1 for all.")
        self.steps = (
            sink_size if flag(self, "dataset_sink_mode", dataset_sink_mode) and sink_size > 0 else None
        )
        self.dataset = dataset
        if hasattr(dataset, "create_tuple_iterator"):
            self.iterator = dataset.create_tuple_iterator()
        elif isinstance(dataset, Iterable) and isinstance(dataset, Sized) and not isinstance(dataset, str):
            self.iterator = _Batches(dataset)
        else:
            message = f"expected a dataset or a list of batches, but got {type(dataset).__name__}."
            raise bad_call(TypeError, "DatasetHelper", message)

    def sink_size(self) -> int:
        """The number of batches in an epoch."""
        return self.steps or len(self.dataset)

    def types_shapes(self) -> tuple[Any, Any]:
        return self.dataset.output_types(), self.dataset.output_shapes()

    def _without_end(self) -> Iterator[Any]:
        # The first pass may start at the end of the data.
        for passes in itertools.count():
            row = None
            # Not `yield from`, which would close the iterator with this generator.
            for row in self.iterator:
                yield row
            if passes and row is None:
                raise bad_call(ValueError, "DatasetHelper", "the dataset has no batches.")

    def rest(self, done: int) -> Iterator[Any]:
        """What is left of an epoch that has given `done` batches."""
        return (
            self.iterator if self.steps is None else itertools.islice(self._without_end(), self.steps - done)
        )

    def __iter__(self) -> Iterator[Any]:
        return self.rest(0)

    def skip_epochs(self, count: int) -> None:
        """Go to where the data would be after so many epochs."""
        place = (count, 0) if self.steps is None else divmod(count * self.steps, len(self.dataset) or 1)
        self.iterator.seek((self.iterator.position[0], *place))

    def release(self) -> None:
        """End the workers. Iterating again goes on from the same place."""
        self.iterator.stop()

    stop_send = release

    def continue_send(self) -> None:
        """Nothing need be done: the workers start again when a batch is asked for."""


def connect_network_with_dataset(network: Cell, dataset_helper: DatasetHelper) -> Cell:
    """The network itself. Call it with each batch that the helper gives."""
    return network


def data_sink(
    fn: Callable[..., Any],
    dataset: Any,
    sink_size: int = 1,
    jit_config: JitConfig | None = None,
    input_signature: Any = None,
) -> Callable[[], Any]:
    """A function that calls `fn`, compiled, on the next `sink_size` batches and gives its last result.

    `input_signature` declares the batch's tensors, as `Cell.set_inputs` does.
    """
    helper = DatasetHelper(dataset, True, integer("data_sink", "sink_size", sink_size))
    step = jit(fn, jit_level=jit_config.jit_config_dict["jit_level"] if jit_config else None)
    declared = [input_signature] if isinstance(input_signature, Tensor) else input_signature
    declaration = Declaration("data_sink", fn, tuple(declared), {}) if declared else None

    def sink() -> Any:
        result = None
        for batch in helper:
            if declaration is not None:
                declaration.check(batch, {})
            result = step(*batch)
        return result

    return sink
