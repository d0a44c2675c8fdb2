"""Samplers: which rows of a source make up an epoch."""

from __future__ import annotations

import copy
import enum
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mycena.nn.arguments import flag, integer, refusal

__all__ = [
    "BuiltinSampler", "DistributedSampler", "IterSampler", "PKSampler", "RandomSampler", "Sampler",
    "SequentialSampler", "Shuffle", "SubsetRandomSampler", "SubsetSampler", "WeightedRandomSampler",
]  # fmt: skip


class Shuffle(enum.StrEnum):
    """How much to shuffle. FILES and INFILE apply to text and CSV files; the rest mean all or nothing."""

    FALSE = "false"
    ADAPTIVE = "adaptive"
    GLOBAL = "global"
    PARTIAL = "partial"
    FILES = "files"
    INFILE = "infile"


def shuffles(owner: object, shuffle: Any) -> bool:
    if shuffle in (Shuffle.FILES, Shuffle.INFILE):
        raise refusal(owner, f"Shuffle.{Shuffle(shuffle).name} applies only to text and CSV files.")
    return shuffle != Shuffle.FALSE if isinstance(shuffle, Shuffle) else flag(owner, "shuffle", shuffle)


class BuiltinSampler:
    """The base of samplers. One with a child chooses among the rows that the child chose."""

    # Users' subclasses often do not call `__init__`.
    child_sampler: BuiltinSampler | None = None
    num_samples: int | None = None
    _shuffles = False
    _shard: int | None = None

    def __init__(self, num_samples: int | None = None) -> None:
        if num_samples is not None:
            self.num_samples = integer(self, "num_samples", num_samples, 0) or None

    def _choose(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        raise NotImplementedError

    def _indices(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        if self.child_sampler is None:
            return self._checked(self._choose(count, generator, labels)[: self.num_samples], count)
        rows = self.child_sampler._indices(count, generator, labels)
        chosen = self._choose(len(rows), generator, None if labels is None else labels[rows])
        return rows[self._checked(chosen[: self.num_samples], len(rows))]

    def _checked(self, indices: np.ndarray, count: int) -> np.ndarray:
        if len(wrong := indices[(indices < 0) | (indices >= count)]):
            message = f"the index {wrong[0]} is out of range for a dataset of {count} rows."
            raise refusal(self, message, RuntimeError)
        return indices

    def _size(self, count: int, labels: np.ndarray | None) -> int:
        return len(self._indices(count, np.random.default_rng(0), labels))

    def _chain(self) -> list[BuiltinSampler]:
        return [self, *(self.child_sampler._chain() if self.child_sampler is not None else ())]

    def _shard_id(self) -> int | None:
        return next((each._shard for each in self._chain() if each._shard is not None), None)

    def _over(self, child: BuiltinSampler | None) -> BuiltinSampler:
        """A copy that chooses among the rows of `child`."""
        result = copy.copy(self)
        result.child_sampler = child if self.child_sampler is None else self.child_sampler._over(child)
        return result

    def add_child(self, sampler: BuiltinSampler) -> None:
        if self.child_sampler is not None:
            raise refusal(self, "the sampler already has a child.", RuntimeError)
        self.child_sampler = as_sampler(self, sampler)

    def get_child(self) -> BuiltinSampler | None:
        return self.child_sampler

    def is_shuffled(self) -> bool:
        return any(each._shuffles for each in self._chain())

    def is_sharded(self) -> bool:
        return self._shard_id() is not None

    def get_num_samples(self) -> int | None:
        """The most rows that it gives, if it or a child has a limit."""
        return min((each.num_samples for each in self._chain() if each.num_samples), default=None)


class SequentialSampler(BuiltinSampler):
    """The rows in order, from `start_index` on."""

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.start_index = integer(self, "start_index", start_index or 0, 0)

    def _choose(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        return np.arange(self.start_index, max(count, self.start_index + (self.start_index > 0)))


class RandomSampler(BuiltinSampler):
    """The rows in a new random order each epoch, or as many draws with replacement."""

    def __init__(
        self, replacement: bool = False, num_samples: int | None = None, shuffle: Any = Shuffle.GLOBAL
    ) -> None:
        super().__init__(num_samples)
        self.replacement = flag(self, "replacement", replacement)
        self._shuffles = shuffles(self, shuffle)

    def _choose(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        if self.replacement and count:
            return generator.integers(count, size=count)
        return generator.permutation(count) if self._shuffles else np.arange(count)


class DistributedSampler(BuiltinSampler):
    """Every `num_shards`-th row. The rows wrap around to make all shards equal, unless `offset` is given.

    `offset` is the shard that gets the first row.
    """

    def __init__(
        self,
        num_shards: int,
        shard_id: int,
        shuffle: Any = True,
        num_samples: int | None = None,
        offset: int = -1,
    ) -> None:
        super().__init__(num_samples)
        self.num_shards = integer(self, "num_shards", num_shards)
        self.shard_id = self._shard = integer(self, "shard_id", shard_id, 0)
        if shard_id >= num_shards:
            raise refusal(self, f"'shard_id' must be less than {num_shards}, but got {shard_id}.")
        self.shuffle = self._shuffles = shuffles(self, shuffle)
        self.set_offset(offset)

    def set_offset(self, offset: int) -> DistributedSampler:
        self.offset = integer(self, "offset", offset, -1)
        return self

    def _choose(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        rows = generator.permutation(count) if self.shuffle else np.arange(count)
        if self.offset >= 0:
            return rows[(self.shard_id - self.offset) % self.num_shards :: self.num_shards]
        return np.resize(rows, count + -count % self.num_shards)[self.shard_id :: self.num_shards]


class SubsetSampler(BuiltinSampler):
    """The rows with these indices, in this order."""

    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        given = np.array(indices if isinstance(indices, np.ndarray) else list(indices))
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise refusal(self, "'indices' must be a sequence of ints.", TypeError)
        self.indices = given.astype(np.int64)

    def _choose(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        return generator.permutation(self.indices) if self._shuffles else self.indices

    def get_num_samples(self) -> int:
        return len(self.indices[: super().get_num_samples()])


class SubsetRandomSampler(SubsetSampler):
    """The rows with these indices, in a new random order each epoch."""

    _shuffles = True


class WeightedRandomSampler(BuiltinSampler):
    """Draws rows in proportion to their weights: as many as the dataset has, or fewer."""

    _shuffles = True

    def __init__(self, weights: Any, num_samples: int | None = None, replacement: bool = True) -> None:
        super().__init__(num_samples)
        self.weights = np.array(weights, np.float64).ravel()
        if not (np.isfinite(self.weights).all() and (self.weights >= 0).all() and self.weights.any()):
            raise refusal(self, "'weights' must be finite, not negative, and not all zero.")
        self.replacement = flag(self, "replacement", replacement)

    def _choose(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        if len(self.weights) > count:
            raise refusal(self, f"there are {len(self.weights)} weights for {count} rows.", RuntimeError)
        if self.replacement:
            return generator.choice(len(self.weights), count, p=self.weights / self.weights.sum())
        # The order in which exponential clocks with these rates ring.
        rows = np.flatnonzero(self.weights)
        return rows[np.argsort(generator.exponential(1 / self.weights[rows]))]


class PKSampler(BuiltinSampler):
    """`num_val` rows of each class, or of `num_class` of them. The source must have labels."""

    def __init__(
        self,
        num_val: int,
        num_class: int | None = None,
        shuffle: bool = False,
        class_column: str = "label",
        num_samples: int | None = None,
    ) -> None:
        super().__init__(num_samples)
        self.num_val = integer(self, "num_val", num_val)
        self.num_class = None if num_class is None else integer(self, "num_class", num_class)
        self.shuffle = self._shuffles = flag(self, "shuffle", shuffle)
        if class_column != "label":
            raise refusal(self, "'class_column' applies only to MindRecord files.", NotImplementedError)

    def _choose(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        if labels is None:
            raise refusal(self, "this kind of dataset has no classes to sample from.", RuntimeError)
        classes = np.split(np.argsort(labels, kind="stable"), np.unique_counts(labels).counts.cumsum()[:-1])
        if self.shuffle:
            classes = [generator.permutation(classes[each]) for each in generator.permutation(len(classes))]
        return np.concatenate([np.resize(rows, self.num_val) for rows in classes[: self.num_class]])


class Sampler(BuiltinSampler):
    """The base for users' samplers, which define `__iter__`. It can read `dataset_size` and `num_samples`."""

    dataset_size = 0

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def reset(self) -> None:
        """Called after each epoch."""

    def _epoch(self, count: int) -> Iterator[Any]:
        self.dataset_size, limit = count, self.num_samples or None
        self.num_samples = limit or count
        try:
            yield from itertools.islice(self, limit)
        finally:
            self.num_samples = limit
        self.reset()

    def _choose(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        return np.array(list(self._epoch(count)), np.int64)

    def _length(self) -> int | None:
        """How many indices an epoch has, if that is known without running it."""
        sized: Any = self.sampler if isinstance(self, IterSampler) else self
        return len(range(len(sized))[: self.num_samples or None]) if hasattr(sized, "__len__") else None


class IterSampler(Sampler):
    """Any iterable of indices, as a sampler."""

    def __init__(self, sampler: Iterable[Any], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.sampler = sampler

    def __iter__(self) -> Iterator[Any]:
        return iter(self.sampler)


def as_sampler(owner: object, sampler: Any, num_samples: int | None = None) -> BuiltinSampler:
    if isinstance(sampler, BuiltinSampler):
        return sampler if num_samples is None else SequentialSampler(0, num_samples)._over(sampler)
    if isinstance(sampler, int | np.integer):
        sampler = [sampler]
    if isinstance(sampler, list | tuple | range | np.ndarray | Iterator):
        return SubsetSampler(sampler, num_samples)
    if not isinstance(sampler, Iterable) or isinstance(sampler, str):
        raise refusal(owner, f"'sampler' must be a sampler or an iterable, but got {sampler!r}.", TypeError)
    return IterSampler(sampler, num_samples)


def check_shards(owner: object, num_shards: int | None, shard_id: int | None) -> None:
    if (num_shards is None) != (shard_id is None):
        raise refusal(owner, "give both 'num_shards' and 'shard_id', or neither.", RuntimeError)


def choose_sampler(
    owner: object,
    num_samples: int | None,
    shuffle: Any,
    sampler: Any,
    num_shards: int | None,
    shard_id: int | None,
) -> BuiltinSampler:
    """The sampler that a source's arguments describe. The default is to shuffle."""
    check_shards(owner, num_shards, shard_id)
    if sampler is not None:
        if shuffle is not None or num_shards is not None:
            raise refusal(owner, "'sampler' cannot be combined with 'shuffle' or shards.", RuntimeError)
        return as_sampler(owner, sampler, num_samples)
    shuffle = shuffle is None or shuffles(owner, shuffle)
    if num_shards is not None and shard_id is not None:
        return DistributedSampler(num_shards, shard_id, shuffle, num_samples)
    return RandomSampler(False, num_samples) if shuffle else SequentialSampler(0, num_samples)
