"""Steps: the work on rows. Each is a function from a block to a block, which any worker may run."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mycena.dataset.pipeline.blocks import INDEX, Block, Column, as_value, copied, join, values
from mycena.dataset.pipeline.randomness import Draws, Seeder, mix
from mycena.dataset.transforms.base import Transform, run_all
from mycena.runtime.buffers import allocate

logger = logging.getLogger("mycena.log.dataset")

_LARGE = 1 << 20


class PipelineError(RuntimeError):
    """A stage of a pipeline failed."""


def failure(label: str, error: BaseException, file: str | None = None) -> PipelineError:
    where = f" on {file}" if file else ""
    return PipelineError(f"{label} failed{where}: {type(error).__name__}: {error}")


class Parallelism(NamedTuple):
    workers: int | None = None
    processes: bool = False


@dataclass(kw_only=True, eq=False)
class Step:
    label: str
    salt: int = 0
    is_python: bool = False
    """Whether it runs users' code, which may draw from the global generators."""
    parallelism: Parallelism = field(default_factory=Parallelism)

    def touches(self, name: str) -> bool:
        return True

    def run(self, block: Block, seed: Seeder) -> Block:
        """`seed` is for the global generators, before each call of a user's function."""
        raise NotImplementedError

    def each_row(self, block: Block, seed: Seeder, function: Callable[..., Any], *columns: Any) -> list[Any]:
        results: list[Any] = []
        try:
            if seed and self.is_python:
                for key, row in zip(block.keys.tolist(), zip(*columns)):
                    seed(mix(~self.salt, key))
                    results.append(function(*row))
            else:
                for row in zip(*columns):
                    results.append(function(*row))
        except Exception as error:
            raise failure(self.label, error, block.files[len(results)] if block.files else None) from error
        return results

    def draws(self, block: Block) -> list[Draws]:
        return [Draws(mix(self.salt, key)) for key in block.keys.tolist()]


def arguments(block: Block, names: Sequence[str]) -> list[list[Any]]:
    """Columns as users' code expects them: with dense arrays."""
    return [
        [np.asarray(x, order="C") if isinstance(x, np.ndarray) else x for x in values(block.columns[name])]
        for name in names
    ]


def replace_columns(block: Block, inputs: Sequence[str], outputs: Mapping[str, Column]) -> Block:
    block.columns = {name: block.columns[name] for name in block.columns if name not in inputs} | {**outputs}
    return block


def counted(results: Sequence[Any], names: Sequence[str]) -> Sequence[Any]:
    if len(results) != len(names):
        raise ValueError(f"it gave {len(results)} values for the {len(names)} columns {list(names)}.")
    return results


@dataclass(kw_only=True, eq=False)
class Gather(Step):
    """Reads columns that are in memory."""

    columns: Mapping[str, Column]
    remembered: Sequence[Remembered] = ()
    """Those of the columns that are filled in as they are needed."""

    def run(self, block: Block, seed: Seeder) -> Block:
        rows: Any = block.columns[INDEX]
        for each in self.remembered:
            each.prepare(rows)
        block.columns = {name: self._gathered(column, rows) for name, column in self.columns.items()}
        return block

    @staticmethod
    def _gathered(column: Column, rows: np.ndarray) -> Column:
        if isinstance(column, list):
            found = [column[row] for row in rows.tolist()]
            return [np.array(value) if isinstance(value, str) else copied(value) for value in found]
        if column.strides[0] * len(rows) < _LARGE:
            return column.take(rows, 0)
        # The rows are known to be in range, and checking them would make NumPy copy the result.
        return column.take(rows, 0, allocate((len(rows), *column.shape[1:]), column.dtype), "clip")


class Remembered:
    """A column in memory after a deterministic transform, which is done to each row only once."""

    def __init__(self, column: np.ndarray, transform: Transform, example: np.ndarray) -> None:
        self._column, self._transform = column, transform
        self.results = np.empty((len(column), *example.shape[1:]), example.dtype)
        self._is_known = np.zeros(len(column), bool)

    def prepare(self, rows: np.ndarray) -> None:
        if not (known := self._is_known[rows]).all():
            missing = rows[~known]
            self.results[missing] = self._transform._apply_to_rows(self._column[missing])
            self._is_known[missing] = True


@dataclass(kw_only=True, eq=False)
class Read(Step):
    """Reads rows one at a time."""

    row: Callable[[Any], Sequence[Any]]
    names: Sequence[str]
    files: Sequence[str] | None = None

    def run(self, block: Block, seed: Seeder) -> Block:
        indices = np.asarray(block.columns[INDEX]).tolist()
        if self.files is not None:
            block.files = [self.files[index] for index in indices]
        block.columns = dict(zip(self.names, map(list, zip(*self.each_row(block, seed, self.row, indices)))))
        return block


@dataclass(kw_only=True, eq=False)
class Rename(Step):
    """Keeps the columns that `names` has, under the names that it gives them."""

    names: Mapping[str, str]

    def touches(self, name: str) -> bool:
        return self.names.get(name) != name

    def run(self, block: Block, seed: Seeder) -> Block:
        block.columns = {new: block.columns[old] for old, new in self.names.items()}
        return block


@dataclass(kw_only=True, eq=False)
class OnColumn(Step):
    """One built-in transform from a column to itself. These are what the optimiser rearranges."""

    transform: Transform
    column: str
    is_last: bool = True
    """Whether it ends a `map`, after which a PIL image becomes an array."""

    def touches(self, name: str) -> bool:
        return name == self.column

    def run(self, block: Block, seed: Seeder) -> Block:
        transform, column = self.transform, block.columns[self.column]
        if isinstance(column, np.ndarray) and column.ndim:
            try:
                whole = transform._apply_to_rows(column)
            except Exception as error:
                raise failure(self.label, error) from error
            if whole is not None:
                block.columns[self.column] = whole
                return block
        extra = [self.draws(block)] if transform._is_random else []
        function = transform._sample if transform._is_random else transform._apply
        results = self.each_row(block, seed, function, values(column), *extra)
        if self.is_last:
            results = [x if isinstance(x, np.ndarray) else as_value(x) for x in results]
        block.columns[self.column] = results
        return block


@dataclass(kw_only=True, eq=False)
class Apply(Step):
    """Any operations, from some columns to others."""

    operations: Sequence[Callable[..., Any]]
    inputs: Sequence[str]
    outputs: Sequence[str]
    is_last: bool = True

    def touches(self, name: str) -> bool:
        return name in self.inputs or name in self.outputs

    def _row(self, draws: Draws, *row: Any) -> Sequence[Any]:
        results = counted(run_all(self.operations, row, draws), self.outputs)
        # A PIL image stays one for the transforms that follow.
        return [as_value(x) if self.is_last or not hasattr(x, "getbands") else x for x in results]

    def run(self, block: Block, seed: Seeder) -> Block:
        rows = self.each_row(block, seed, self._row, self.draws(block), *arguments(block, self.inputs))
        return replace_columns(block, self.inputs, dict(zip(self.outputs, map(list, zip(*rows)))))


@dataclass(kw_only=True, eq=False)
class Filter(Step):
    predicate: Callable[..., Any]
    inputs: Sequence[str]

    def run(self, block: Block, seed: Seeder) -> Block:
        columns = arguments(block, self.inputs)
        verdicts = self.each_row(block, seed, lambda *row: bool(self.predicate(*row)), *columns)
        return block.take(np.flatnonzero(verdicts))


@dataclass(kw_only=True, eq=False)
class Tolerate(Step):
    """Runs steps row by row, and leaves out the rows that fail. The note tells which succeeded."""

    steps: Sequence[Step]

    def run(self, block: Block, seed: Seeder) -> Block:
        survivors, succeeded = [], [False] * len(block)
        for position in range(len(block)):
            row = block.take([position])
            try:
                for step in self.steps:
                    row = step.run(row, seed)
            except PipelineError as error:
                logger.warning("A sample is left out. %s", error)
            else:
                survivors.append(row)
                succeeded[position] = True
        result = join(survivors) if survivors else block.take([])
        result.note = succeeded
        return result


@dataclass(kw_only=True, eq=False)
class OnBatch(Step):
    """A user's function of whole columns, with the block's note as a last argument if there is one."""

    function: Callable[..., Any]
    inputs: Sequence[str]
    outputs: Sequence[str]

    def run(self, block: Block, seed: Seeder) -> Block:
        if seed:
            seed(mix(~self.salt, int(block.keys[0])))
        try:
            given = self.function(*arguments(block, self.inputs), *filter(None, [block.note]))
            several = isinstance(given, tuple) or (isinstance(given, list) and len(self.outputs) > 1)
            results = [
                list(map(as_value, each)) if isinstance(each, list | tuple) else as_value(each)
                for each in counted(given if several else [given], self.outputs)
            ]
        except Exception as error:
            raise failure(self.label, error) from error
        return replace_columns(block, self.inputs, dict(zip(self.outputs, results)))
