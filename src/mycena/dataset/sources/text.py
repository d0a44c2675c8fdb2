"""Text and CSV files."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mycena.dataset import checks
from mycena.dataset.pipeline.blocks import Column, joined
from mycena.dataset.pipeline.steps import PipelineError
from mycena.dataset.samplers import DistributedSampler, Shuffle, check_shards
from mycena.dataset.sources.base import InMemory, is_litter, lines_of
from mycena.dataset.sources.tables import read_table, typed_column
from mycena.nn.arguments import flag, refusal

__all__ = ["CSVDataset", "TextFileDataset"]


class _FileSampler(DistributedSampler):
    """Shards are runs of consecutive rows, which wrap around to make them equal."""

    lengths: Sequence[int] = ()

    def __init__(
        self, num_shards: int | None, shard_id: int | None, mode: Shuffle, num_samples: int | None
    ) -> None:
        super().__init__(
            1 if num_shards is None else num_shards, shard_id or 0, mode != Shuffle.FALSE, num_samples
        )
        self._mode, self._shard = mode, shard_id

    def _choose(self, count: int, generator: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        files = np.split(np.arange(count), np.cumsum(self.lengths)[:-1])
        if self._mode == Shuffle.INFILE:
            files = list(map(generator.permutation, files))
        elif self.shuffle:
            files = [files[each] for each in generator.permutation(len(files))]
        rows = np.resize(np.concatenate(files), (self.num_shards, -(-count // self.num_shards)))[
            self.shard_id
        ]
        return (
            rows
            if self._mode in (Shuffle.FALSE, Shuffle.FILES, Shuffle.INFILE)
            else generator.permutation(rows)
        )


class _Files(InMemory):
    def __init__(
        self,
        dataset_files: str | Sequence[str],
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(None, num_parallel_workers, None, None, None, None, cache)
        check_shards(self, num_shards, shard_id)
        if not isinstance(shuffle, Shuffle):
            shuffle = Shuffle.GLOBAL if flag(self, "shuffle", shuffle) else Shuffle.FALSE
        self.sampler = self._own_sampler = _FileSampler(num_shards, shard_id, shuffle, num_samples)
        patterns = [dataset_files] if isinstance(dataset_files, str | os.PathLike) else dataset_files
        if not patterns:
            raise refusal(self, "'dataset_files' must not be empty.")
        self.dataset_files = sorted(
            path for each in patterns for path in self._matches(os.path.abspath(each))
        )

    def _matches(self, pattern: str) -> list[str]:
        if os.path.isfile(pattern):
            return [pattern]
        paths = glob.glob(pattern, recursive=True)
        found = [path for path in paths if os.path.isfile(path) and not is_litter(os.path.basename(path))]
        if not found:
            raise refusal(self, f"no file matches {pattern}.")
        return found

    def _parse(self, path: str) -> dict[str, Column]:
        raise NotImplementedError

    def _load(self) -> Mapping[str, Column]:
        tables = list(map(self._parse, self.dataset_files))
        for path, table in zip(self.dataset_files, tables):
            if table.keys() != tables[0].keys():
                raise PipelineError(f"{path} has the columns {list(table)}, and not {list(tables[0])}.")
        self._own_sampler.lengths = [len(next(iter(table.values()))) for table in tables]
        if not any(self._own_sampler.lengths):
            raise PipelineError(f"There are no rows in {', '.join(self.dataset_files)}.")
        return {name: joined([table[name] for table in tables]) for name in tables[0]}


class TextFileDataset(_Files):
    """The lines of UTF-8 files that are not blank, as the column "text".

    Files are named or matched by pattern.
    """

    def _parse(self, path: str) -> dict[str, Column]:
        return {"text": lines_of(path)}


class CSVDataset(_Files):
    """The rows of UTF-8 CSV files.

    Args:
        field_delim: A file that this does not divide, but a comma, semicolon, tab or bar does, is read with
            that.
        column_defaults: For each column an int, float or string, whose type it takes. By default all are
            strings.
        column_names: By default from each file's header.
    """

    def __init__(
        self,
        dataset_files: str | Sequence[str],
        field_delim: str = ",",
        column_defaults: Sequence[Any] | None = None,
        column_names: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(
            dataset_files, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache
        )
        if not isinstance(field_delim, str) or len(field_delim) != 1 or field_delim in '"\r\n':
            raise refusal(
                self, f"'field_delim' must be one character that can divide fields: {field_delim!r}."
            )
        if not all(isinstance(example, int | float | str) for example in column_defaults or ()):
            raise refusal(self, "'column_defaults' must be ints, floats and strings.", TypeError)
        self.field_delim, self.column_defaults = field_delim, list(column_defaults or ())
        self.column_names = checks.optional_columns(self, "column_names", column_names or None)

    def _parse(self, path: str) -> dict[str, Column]:
        width = len(self.column_names or self.column_defaults) or None
        names, rows = read_table(path, self.field_delim, self.column_names, width)
        if len(self.column_defaults) not in (0, len(names)):
            raise PipelineError(
                f"There are {len(self.column_defaults)} 'column_defaults' for {names} in {path}."
            )
        examples = self.column_defaults or itertools.repeat("")
        return {
            name: typed_column(path, name, rows, at, example)
            for at, (name, example) in enumerate(zip(names, examples))
        }
