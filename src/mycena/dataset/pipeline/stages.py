"""Stages: which rows come, and in what order.

A *lap* is one pass over a stage, which is an epoch unless a `repeat` follows. A stage is *indexed* if its
size is known and any row can be had directly. Its rows are then numbered on through all laps, and shuffling,
repeating, batching and the like are arithmetic on those numbers, done for many rows at once. Other stages can
only be scanned from the start.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from mycena.dataset.pipeline.blocks import INDEX, Block, join

_WINDOW = 1 << 16
"""About how many source rows have their numbers worked out at once."""


class Stage:
    is_indexed = False
    is_grouped = False
    """Whether each block is one row to be: a batch that is yet to be stacked."""
    size = 0
    weight = 1
    """How many source rows go into one row."""

    def select(self, positions: np.ndarray, sizes: Sequence[int]) -> Iterator[Block]:
        """These rows, in blocks of these sizes unless the stage is grouped."""
        raise NotImplementedError

    def scan(self, lap: int, start: int, chunk: int) -> Iterator[Block]:
        """One lap from row `start` on, in blocks of about `chunk` rows unless the stage is grouped."""
        window = chunk * max(1, _WINDOW // (chunk * self.weight))
        for first in range(start, self.size, window):
            count = min(window, self.size - first)
            yield from self.select(np.arange(count) + (lap * self.size + first), cut(count, chunk))

    def count(self) -> int:
        """The rows in a lap. Unless the stage is indexed, this may take a lap to find."""
        if self.is_indexed:
            return self.size
        return sum(1 if self.is_grouped else len(block) for block in self.scan(0, 0, 64))


def cut(count: int, size: int) -> list[int]:
    return [size] * (count // size) + [count % size] * (count % size > 0)


def pieces(array: np.ndarray, sizes: Iterable[int]) -> Iterator[np.ndarray]:
    start = 0
    for size in sizes:
        yield array[start : (start := start + size)]


def rekeyed(blocks: Iterable[Block], keys: Iterable[np.ndarray]) -> Iterator[Block]:
    for block, own in zip(blocks, keys):
        block.keys = own
        yield block


def _groups(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each number that occurs, and where."""
    places = np.argsort(numbers, kind="stable")
    for group in np.split(places, np.flatnonzero(np.diff(numbers[places])) + 1):
        yield int(numbers[group[0]]), group


class Rows(Stage):
    """The row numbers of a source."""

    is_indexed = True

    def __init__(self, size: int) -> None:
        self.size = size

    def select(self, positions: np.ndarray, sizes: Sequence[int]) -> Iterator[Block]:
        indices, start = positions % self.size, 0
        for size in sizes:
            yield Block({INDEX: indices[start : start + size]}, positions[start : start + size])
            start += size


class Wrapper(Stage):
    def __init__(self, inner: Stage) -> None:
        self.inner = inner
        self.is_grouped, self.weight = inner.is_grouped, inner.weight


class Reindexed(Wrapper):
    """An indexed stage whose rows are those of another."""

    is_indexed = True

    def __init__(self, inner: Stage, size: int, locate: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(inner)
        self.size, self._locate = size, locate

    def select(self, positions: np.ndarray, sizes: Sequence[int]) -> Iterator[Block]:
        return self.inner.select(self._locate(positions), sizes)


class Reordered(Reindexed):
    """Each lap has the rows of the inner one that `order` lists for it."""

    def __init__(self, inner: Stage, size: int, order: Callable[[int], np.ndarray], *, repeats: bool) -> None:
        order = functools.lru_cache(2)(order)

        def locate(positions: np.ndarray) -> np.ndarray:
            laps, rows = np.divmod(positions, size)
            for lap, places in _groups(laps):
                rows[places] = order(lap)[rows[places]]
            return laps * inner.size + rows

        super().__init__(inner, size, locate)
        self._repeats = repeats and not inner.is_grouped

    def select(self, positions: np.ndarray, sizes: Sequence[int]) -> Iterator[Block]:
        blocks = super().select(positions, sizes)
        # A row that is drawn twice must be augmented in two ways.
        return rekeyed(blocks, pieces(positions, sizes)) if self._repeats else blocks


def buffer_order(size: int, buffer_size: int, generator: np.random.Generator) -> np.ndarray:
    """The order in which rows leave a shuffling buffer."""
    held, order = list(range(min(size, buffer_size))), []
    for row, slot in enumerate(generator.integers(buffer_size, size=size - len(held)).tolist(), len(held)):
        order.append(held[slot])
        held[slot] = row
    return np.concatenate([np.array(order, np.int64), generator.permutation(np.array(held, np.int64))])


class Batched(Stage):
    """Groups of `batch_size` rows of an indexed stage. `note` makes a block's note from its number."""

    is_indexed = is_grouped = True

    def __init__(
        self, inner: Stage, batch_size: int, drop_remainder: bool, note: Callable[[int], object] | None
    ) -> None:
        self.inner, self.batch_size, self._note = inner, min(batch_size, max(inner.size, 1)), note
        self.size = inner.size // batch_size if drop_remainder else -(-inner.size // batch_size)
        self.weight = inner.weight * self.batch_size

    def select(self, positions: np.ndarray, sizes: Sequence[int]) -> Iterator[Block]:
        laps, numbers = np.divmod(positions, self.size)
        rows = numbers[:, None] * self.batch_size + np.arange(self.batch_size)
        exists = rows < self.inner.size
        blocks = self.inner.select((rows + laps[:, None] * self.inner.size)[exists], exists.sum(1).tolist())
        return blocks if self._note is None else noted(blocks, map(self._note, numbers.tolist()))


def noted(blocks: Iterable[Block], notes: Iterable[object]) -> Iterator[Block]:
    for block, note in zip(blocks, notes):
        block.note = note
        yield block


def side_by_side(blocks: Sequence[Block]) -> Block:
    count = min(map(len, blocks))
    blocks = [block if len(block) == count else block.take(range(count)) for block in blocks]
    columns = {name: column for block in blocks for name, column in block.columns.items()}
    return Block(columns, blocks[0].keys)


class Zipped(Stage):
    is_indexed = True

    def __init__(self, parts: Sequence[Stage]) -> None:
        self.parts = parts
        self.size, self.weight = min(part.size for part in parts), sum(part.weight for part in parts)

    def select(self, positions: np.ndarray, sizes: Sequence[int]) -> Iterator[Block]:
        laps, rows = np.divmod(positions, self.size)
        return map(side_by_side, zip(*(part.select(laps * part.size + rows, sizes) for part in self.parts)))


class Concatenated(Stage):
    is_indexed = True

    def __init__(self, parts: Sequence[Stage]) -> None:
        self.parts = parts
        self._starts = np.array([0, *itertools.accumulate(part.size for part in parts)])
        self.size, self.weight = int(self._starts[-1]), max(part.weight for part in parts)

    def select(self, positions: np.ndarray, sizes: Sequence[int]) -> Iterator[Block]:
        laps, rows = np.divmod(positions, self.size)
        owners = np.searchsorted(self._starts, rows, "right") - 1
        block_numbers = np.repeat(np.arange(len(sizes)), sizes)
        contributors: list[list[Iterator[Block]]] = [[] for _ in sizes]
        for owner, places in _groups(owners):
            part = self.parts[owner]
            numbers, shares = np.unique(block_numbers[places], return_counts=True)
            blocks = part.select(
                laps[places] * part.size + rows[places] - self._starts[owner], shares.tolist()
            )
            for number in numbers.tolist():
                contributors[number].append(blocks)
        contributors.reverse()
        for keys, whose in zip(pieces(positions, sizes), pieces(owners, sizes)):
            # Popping lets go of a part, and so of its workers, after its last block.
            sources = contributors.pop()
            block = join(list(map(next, sources)))
            if len(sources) > 1:
                block = block.take(np.argsort(np.argsort(whose, kind="stable")))
            block.keys = keys
            yield block
