"""Datasets: descriptions of pipelines. An operation gives a new description, and reads no data."""

from __future__ import annotations

import builtins
import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mycena.common.seed import data_seed
from mycena.dataset import checks, config
from mycena.dataset.callbacks import BatchInfo, Progress
from mycena.dataset.iterators import DictIterator, Position, TupleIterator
from mycena.dataset.pipeline import plans
from mycena.dataset.pipeline.context import Context, new_seed
from mycena.dataset.pipeline.plans import Plan
from mycena.dataset.pipeline.steps import Parallelism, failure
from mycena.dataset.samplers import (
    BuiltinSampler,
    DistributedSampler,
    SubsetRandomSampler,
    SubsetSampler,
    as_sampler,
)
from mycena.dataset.transforms.base import callables
from mycena.dataset.transforms.general import flattened
from mycena.nn.arguments import flag, integer, refusal

__all__ = [
    "BatchDataset", "BucketBatchByLengthDataset", "ConcatDataset", "Dataset", "FilterDataset", "MapDataset",
    "MappableDataset", "PaddedBatchDataset", "ProjectDataset", "RenameDataset", "RepeatDataset",
    "ShuffleDataset", "SkipDataset", "SyncWaitDataset", "TakeDataset", "ZipDataset", "zip",
]  # fmt: skip

Names = str | Sequence[str]


class Dataset:
    """Rows with named columns. Iterating over one gives a list of tensors for each row."""

    children: Sequence[Dataset] = ()
    _init_step = 0
    _uses = (0, 0)
    """How often the seed had been set when it was last iterated over, and its iterators since then."""
    _counted: tuple[list[Any], int] | None = None

    def _plan(self, context: Context) -> Plan:
        raise NotImplementedError

    def _lineage(self) -> list[Dataset]:
        return [self, *(ancestor for child in self.children for ancestor in child._lineage())]

    # Operations on rows

    def map(
        self,
        operations: Any,
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        num_parallel_workers: int | None = None,
        **kwargs: Any,
    ) -> MapDataset:
        """Pass columns, by default the first, through transforms or functions in turn.

        The results replace them, under the names `output_columns` if those are given. Keywords:
        `python_multiprocessing` runs functions in worker processes, `column_order` chooses and orders the
        columns afterwards, and `callbacks` takes `DSCallback`s. `max_rowsize` and `offload` are only hints.
        """
        known = ("python_multiprocessing", "column_order", "callbacks", "cache", "max_rowsize", "offload")
        checks.keywords("map", kwargs, known)
        checks.no_cache("map", kwargs.get("cache"))
        source = self
        if given := kwargs.get("callbacks"):
            source = Derived([self], plans.announced, given if isinstance(given, list) else [given], Progress)
        result = MapDataset(
            [source],
            plans.mapped,
            flattened(callables("map", "operations", operations)),
            checks.optional_columns("map", "input_columns", input_columns),
            checks.optional_columns("map", "output_columns", output_columns),
            _parallelism("map", num_parallel_workers, kwargs),
        )
        return result._in_order(kwargs.get("column_order"))

    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Names | None = None,
        num_parallel_workers: int | None = None,
    ) -> FilterDataset:
        """The rows for whose columns, by default all, `predicate` is true."""
        return FilterDataset(
            [self],
            plans.filtered,
            checks.function("filter", "predicate", predicate),
            checks.optional_columns("filter", "input_columns", input_columns),
            checks.workers("filter", num_parallel_workers),
        )

    def project(self, columns: Names) -> ProjectDataset:
        """Only these columns, in this order."""
        return ProjectDataset([self], plans.projected, checks.columns("project", "columns", columns))

    def rename(self, input_columns: Names, output_columns: Names) -> RenameDataset:
        """The same columns under other names."""
        old = checks.columns("rename", "input_columns", input_columns)
        new = checks.columns("rename", "output_columns", output_columns)
        if len(old) != len(new):
            raise refusal("rename", f"there are {len(new)} new names for {len(old)} columns.")
        return RenameDataset([self], plans.renamed, old, new)

    def flat_map(self, func: Callable[[list[np.ndarray]], Dataset]) -> ConcatDataset:
        """The concatenation of the datasets that `func` makes of each row. It reads the rows at once."""
        checks.function("flat_map", "func", func)
        return ConcatDataset(_datasets("flat_map", list(map(func, self._peek()))))

    def apply(self, apply_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`apply_func(self)`, for use in a chain of operations."""
        return _datasets("apply", [checks.function("apply", "apply_func", apply_func)(self)])[0]

    # Batches

    def batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        **kwargs: Any,
    ) -> BatchDataset:
        """Stack each `batch_size` rows into one.

        Keywords: `per_batch_map` is first given a list of rows for each of `input_columns`, and a
        `BatchInfo`. It returns a list or array for each of `output_columns`. `python_multiprocessing` and
        `column_order` are as for `map`, and `pad_info` as for `padded_batch`.
        """
        known = "per_batch_map input_columns output_columns column_order python_multiprocessing pad_info"
        checks.keywords("batch", kwargs, [*known.split(), "max_rowsize"])
        result = BatchDataset(self, batch_size, drop_remainder, num_parallel_workers, kwargs)
        return result._in_order(kwargs.get("column_order"))

    def padded_batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: dict[str, Any] | None = None,
    ) -> PaddedBatchDataset:
        """As `batch`, but with `pad_info` rows are padded to the longest in their batch, with zeros.

        `pad_info` may give a column a `(shape, value)` of its own, with None for an extent to leave open.
        """
        return PaddedBatchDataset(
            self, batch_size, drop_remainder, num_parallel_workers, {"pad_info": pad_info}
        )

    def bucket_batch_by_length(
        self,
        column_names: Names,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        element_length_function: Callable[..., int] | None = None,
        pad_info: dict[str, Any] | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> BucketBatchByLengthDataset:
        """Padded batches of rows whose lengths lie between the same two boundaries.

        With `pad_to_bucket_boundary`, the open extents in `pad_info` are one less than the upper boundary.
        """
        name = "bucket_batch_by_length"
        names = checks.columns(name, "column_names", column_names)
        boundaries = [integer(name, "bucket_boundaries", each) for each in bucket_boundaries]
        sizes = [integer(name, "bucket_batch_sizes", each) for each in bucket_batch_sizes]
        if not boundaries or boundaries != sorted(set(boundaries)) or len(sizes) != len(boundaries) + 1:
            raise refusal(name, "the boundaries must rise, and there must be one more batch size than those.")
        if element_length_function is None and len(names) > 1:
            raise refusal(name, "several columns need an 'element_length_function'.")
        return BucketBatchByLengthDataset(
            [self],
            plans.bucketed,
            names,
            checks.pad_info(name, pad_info) or {},
            checks.function(name, "element_length_function", element_length_function or _length),
            boundaries,
            sizes,
            flag(name, "pad_to_bucket_boundary", pad_to_bucket_boundary),
            flag(name, "drop_remainder", drop_remainder),
        )

    # Which rows, and in what order

    def shuffle(self, buffer_size: int) -> ShuffleDataset:
        """Draw rows at random from a buffer of the next `buffer_size`, differently in each epoch."""
        return ShuffleDataset([self], plans.shuffled, integer("shuffle", "buffer_size", buffer_size))

    def repeat(self, count: int | None = None) -> RepeatDataset:
        """The rows `count` times over, or with None or -1, for ever."""
        times = None if count in (None, -1) else integer("repeat", "count", count)
        return RepeatDataset([self], plans.repeated, times)

    def skip(self, count: int) -> SkipDataset:
        """All but the first `count` rows."""
        return SkipDataset([self], plans.sliced, integer("skip", "count", count, 0), None)

    def take(self, count: int = -1) -> TakeDataset:
        """At most the first `count` rows, or with -1, all."""
        return TakeDataset([self], plans.sliced, 0, None if count == -1 else integer("take", "count", count))

    def split(self, sizes: Sequence[float], randomize: bool = True) -> tuple[MappableDataset, ...]:
        """Parts with these numbers or fractions of the rows. A row stays in its part through every epoch."""
        if self.is_sharded():
            raise refusal("split", "split first, and then shard each part with use_sampler.", RuntimeError)
        total, seed = self.get_dataset_size(), config.get_seed()
        counts = checks.split_sizes(sizes, total)
        rows = np.arange(total)
        if flag("split", "randomize", randomize):
            rows = np.random.default_rng(seed).permutation(total)
        return tuple(_Part(self, total, seed, part) for part in np.split(rows, np.cumsum(counts)[:-1]))

    def zip(self, datasets: Dataset | Sequence[Dataset]) -> ZipDataset:
        """The columns of this and other datasets side by side, until the shortest ends."""
        return zip([self, *_datasets("zip", datasets)])

    def concat(self, datasets: Dataset | Sequence[Dataset]) -> ConcatDataset:
        """The rows of this dataset and then those of others with the same columns."""
        is_plain = isinstance(self, ConcatDataset) and self.sampler is None
        return ConcatDataset([*(self.children if is_plain else [self]), *_datasets("concat", datasets)])

    __add__ = concat

    def sync_wait(
        self, condition_name: str, num_batch: int = 1, callback: Callable[[Any], object] | None = None
    ) -> SyncWaitDataset:
        """Compute no row before it is asked for, so that what `sync_update` changes affects the very next."""
        integer("sync_wait", "num_batch", num_batch)
        return SyncWaitDataset(self, condition_name, callback)

    def sync_update(self, condition_name: str, num_batch: int | None = None, data: Any = None) -> None:
        """Give `data` to the callback of the `sync_wait` with this name."""
        for each in self._lineage():
            if isinstance(each, SyncWaitDataset) and each.condition_name == condition_name:
                if each.callback is not None:
                    each.callback(data)
                return
        raise refusal("sync_update", f"there is no sync_wait called {condition_name!r}.", RuntimeError)

    # Iterating

    def _earlier_iterators(self) -> int:
        return self._uses[1] if self._uses[0] == data_seed.changes else 0

    def _note_use(self) -> None:
        # A loop that makes a new iterator for each epoch must get new random numbers from each.
        self._uses = data_seed.changes, self._earlier_iterators() + 1

    def _start(self) -> Position:
        epoch, step = divmod(self._init_step, self.get_dataset_size() or 1) if self._init_step else (0, 0)
        return Position(new_seed(self._earlier_iterators()), epoch, step)

    def _probed(self) -> Plan:
        return self._plan(Context(2 * config.get_seed() + 1, is_probe=True))

    def _peek(self) -> TupleIterator:
        """An iterator that leaves no trace, and starts no workers."""
        return TupleIterator(lambda context: self._probed(), Position(0, 0, 0), 1, True)

    def create_tuple_iterator(
        self,
        columns: Names | None = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
    ) -> TupleIterator:
        """An iterator that gives a list for each row. `do_copy` is not needed, as rows share no memory."""
        source = self if columns is None else self.project(columns)
        return TupleIterator(source._plan, self._start(), num_epochs, output_numpy, self._note_use)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> DictIterator:
        """An iterator that gives a dict for each row."""
        return DictIterator(self._plan, self._start(), num_epochs, output_numpy, self._note_use)

    def __iter__(self) -> TupleIterator:
        return self.create_tuple_iterator()

    def set_init_step(self, init_step: int) -> None:
        """Make new iterators start this many rows in, counting through the epochs."""
        self._init_step = integer("set_init_step", "init_step", init_step, 0)

    def get_init_step(self) -> int:
        return self._init_step

    def reset(self) -> None:
        """There is nothing to reset: each iterator has its own position."""

    # Description

    def get_dataset_size(self) -> int:
        """The rows in an epoch.

        After a generator, `filter` or bucketing, the first call has to count them.
        """
        samplers = [getattr(each, "sampler", None) for each in self._lineage()]
        if self._counted is None or self._counted[0] != samplers:
            self._counted = samplers, self._probed().stage.count()
        return self._counted[1]

    __len__ = get_dataset_size

    def __bool__(self) -> bool:
        return True

    def get_col_names(self) -> list[str]:
        return list(self._probed().names)

    def output_shapes(self, estimate: bool = False) -> list[list[Any]]:
        """The shapes in the first row. With `estimate` every row is read, and extents that vary are None."""
        rows = itertools.islice(self._peek(), None if estimate else 1)
        by_column = builtins.zip(*{tuple(map(np.shape, row)) for row in rows})
        return [
            [one if not others else None for one, *others in map(set, builtins.zip(*each))]
            for each in by_column
        ]

    def output_types(self) -> list[np.dtype[Any]]:
        """The NumPy dtypes in the first row."""
        return [np.asarray(value).dtype for value in next(self._peek(), [])]

    def get_batch_size(self) -> int:
        """That of the last `batch`, 1 if there is none, or -1 if it is a function."""
        return self.children[0].get_batch_size() if self.children else 1

    def get_repeat_count(self) -> int:
        """That of the last `repeat`, 1 if there is none, or -1 if it is endless."""
        return self.children[0].get_repeat_count() if self.children else 1

    def num_classes(self) -> int | None:
        return self.children[0].num_classes() if self.children else None

    def get_class_indexing(self) -> dict[str, Any]:
        """The label of each class name, for the sources that have names."""
        return self.children[0].get_class_indexing() if self.children else {}

    def is_shuffled(self) -> bool:
        return any(child.is_shuffled() for child in self.children)

    def is_sharded(self) -> bool:
        return any(child.is_sharded() for child in self.children)

    def save(self, file_name: str, num_files: int = 1, file_type: str = "mindrecord") -> None:
        raise refusal("save", "MindRecord files are not supported.", NotImplementedError)

    def _in_order(self, column_order: Names | None) -> Any:
        return self if column_order is None else self.project(column_order)


def _length(value: np.ndarray) -> int:
    return len(value) if value.ndim else 0


def _parallelism(owner: str, workers: int | None, options: dict[str, Any]) -> Parallelism:
    processes = flag(owner, "python_multiprocessing", options.get("python_multiprocessing", False))
    return Parallelism(checks.workers(owner, workers), processes)


def _datasets(owner: str, given: Any) -> list[Dataset]:
    datasets = list(given) if isinstance(given, list | tuple) else [given]
    if not datasets or not all(isinstance(each, Dataset) for each in datasets):
        raise refusal(owner, f"datasets are needed, but got {given!r}.", TypeError)
    return datasets


class Derived(Dataset):
    """The result of an operation: a function of its children's plans."""

    def __init__(self, children: Sequence[Dataset], operation: Callable[..., Plan], *arguments: Any) -> None:
        self.children, self._operation, self._arguments = tuple(children), operation, arguments

    def _plan(self, context: Context) -> Plan:
        return self._operation(*(child._plan(context) for child in self.children), *self._arguments)


class MapDataset(Derived):
    """What `map` gives."""


class FilterDataset(Derived):
    """What `filter` gives."""


class ProjectDataset(Derived):
    """What `project` gives."""


class RenameDataset(Derived):
    """What `rename` gives."""


class SkipDataset(Derived):
    """What `skip` gives."""


class TakeDataset(Derived):
    """What `take` gives."""


class ZipDataset(Derived):
    """What `zip` gives."""


class BucketBatchByLengthDataset(Derived):
    """What `bucket_batch_by_length` gives."""


class ShuffleDataset(Derived):
    """What `shuffle` gives."""

    def is_shuffled(self) -> bool:
        return True


class RepeatDataset(Derived):
    """What `repeat` gives."""

    def get_repeat_count(self) -> int:
        return self._arguments[0] or -1


class SyncWaitDataset(Dataset):
    """What `sync_wait` gives."""

    def __init__(self, child: Dataset, condition_name: str, callback: Callable[[Any], object] | None) -> None:
        self.children, self.condition_name, self.callback = (child,), condition_name, callback

    def _plan(self, context: Context) -> Plan:
        context.in_lockstep = True
        return self.children[0]._plan(context)


class BatchDataset(Dataset):
    """What `batch` gives."""

    def __init__(
        self,
        child: Dataset,
        batch_size: Any,
        drop_remainder: bool,
        workers: int | None,
        options: dict[str, Any],
    ) -> None:
        self.children = (child,)
        self.batch_size: Any = (
            batch_size if callable(batch_size) else integer("batch", "batch_size", batch_size)
        )
        self.drop_remainder = flag("batch", "drop_remainder", drop_remainder)
        self._parallelism = _parallelism("batch", workers, options)
        self._pad_info = checks.pad_info("batch", options.get("pad_info"))
        self._function = options.get("per_batch_map")
        self._inputs, self._outputs = (
            checks.optional_columns("batch", name, options.get(name))
            for name in ("input_columns", "output_columns")
        )
        if self._function is not None:
            checks.function("batch", "per_batch_map", self._function)
            if self._pad_info is not None:
                raise refusal("batch", "'per_batch_map' and 'pad_info' cannot be combined.")
        elif self._inputs or self._outputs:
            raise refusal("batch", "'input_columns' and 'output_columns' need a 'per_batch_map'.")

    def _plan(self, context: Context) -> Plan:
        def info(number: int) -> BatchInfo:
            return BatchInfo(number, context.epoch)

        def size(number: int) -> int:
            try:
                return integer("batch", "batch_size", self.batch_size(info(number)))
            except Exception as error:
                raise failure("batch_size", error) from error

        plan = self.children[0]._plan(context)
        sizes = size if callable(self.batch_size) else self.batch_size
        plan = plans.grouped(plan, sizes, self.drop_remainder, None if self._function is None else info)
        if self._function is not None:
            arguments = self._function, self._inputs, self._outputs, self._parallelism
            plan = plans.on_batches(plan, "per_batch_map", *arguments)
        return plans.stacked(plan, "batch", self._pad_info, self._parallelism.workers)

    def get_batch_size(self) -> int:
        return -1 if callable(self.batch_size) else self.batch_size


class PaddedBatchDataset(BatchDataset):
    """What `padded_batch` gives."""


class MappableDataset(Dataset):
    """A dataset whose rows a sampler chooses."""

    sampler: BuiltinSampler | None = None

    def _all_rows(self, context: Context) -> Plan:
        raise NotImplementedError

    def _sampled(self, plan: Plan, sampler: BuiltinSampler) -> Plan:
        return plans.sampled(plan, sampler)

    def _plan(self, context: Context) -> Plan:
        if self.sampler is None:
            return self._all_rows(context)
        with context.sharded(self.sampler._shard_id()):
            return self._sampled(self._all_rows(context), self.sampler)

    def use_sampler(self, new_sampler: Any) -> None:
        """Replace the sampler, for the iterators that are made from now on."""
        self.sampler = as_sampler("use_sampler", new_sampler)

    def add_sampler(self, new_sampler: Any) -> None:
        """Sample from the rows that the present sampler gives."""
        self.sampler = as_sampler("add_sampler", new_sampler)._over(self.sampler)

    def is_shuffled(self) -> bool:
        return (self.sampler is not None and self.sampler.is_shuffled()) or super().is_shuffled()

    def is_sharded(self) -> bool:
        return (self.sampler is not None and self.sampler.is_sharded()) or super().is_sharded()


class ConcatDataset(MappableDataset):
    """What `concat` gives."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self.children = tuple(datasets)

    def _all_rows(self, context: Context) -> Plan:
        return plans.concatenated(*(child._plan(context) for child in self.children))

    def _sampled(self, plan: Plan, sampler: BuiltinSampler) -> Plan:
        if isinstance(sampler, DistributedSampler) and sampler.offset < 0:
            # These shards do not wrap around: a PaddedDataset is how they are made equal.
            sampler = copy.copy(sampler).set_offset(0)
        return plans.sampled(plan, sampler)


class _Part(MappableDataset):
    """One of the results of `split`."""

    def __init__(self, whole: Dataset, total: int, seed: int, rows: np.ndarray) -> None:
        self.children, self._total, self._seed, self._rows = (whole,), total, seed, rows

    def _all_rows(self, context: Context) -> Plan:
        with context.fixed(self._seed):
            plan = self.children[0]._plan(context)
        kind = SubsetRandomSampler if self.children[0].is_shuffled() else SubsetSampler
        # Taking a stream's rows in order saves holding them.
        rows = self._rows if plan.stage.is_indexed else np.sort(self._rows)
        return plans.sampled(plan, kind(rows), known_count=self._total)


def zip(datasets: Sequence[Dataset]) -> ZipDataset:
    """The columns of several datasets side by side, until the shortest ends."""
    return ZipDataset(_datasets("zip", datasets), plans.zipped)
