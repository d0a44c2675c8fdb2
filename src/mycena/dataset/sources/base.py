"""What sources share."""

from __future__ import annotations

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mycena.dataset import checks
from mycena.dataset.operations import MappableDataset
from mycena.dataset.pipeline import plans
from mycena.dataset.pipeline.blocks import INDEX, Column
from mycena.dataset.pipeline.context import Context
from mycena.dataset.pipeline.plans import Plan
from mycena.dataset.pipeline.stages import Rows
from mycena.dataset.pipeline.steps import Gather, OnColumn, Parallelism, PipelineError, Read, Step
from mycena.dataset.pipeline.streams import Pulled
from mycena.dataset.samplers import BuiltinSampler, Sampler, choose_sampler
from mycena.dataset.vision.codecs import Decode
from mycena.nn.arguments import flag, refusal

_LITTER = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "$recycle.bin"}
)


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that systems and editors leave behind."""
    return name.startswith((".", "~$")) or name.endswith(("~", ":Zone.Identifier")) or name.lower() in _LITTER


def existing_folder(owner: object, given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise refusal(owner, f"'dataset_dir' must be a path, but got {given!r}.", TypeError)
    if not os.path.isdir(given):
        raise refusal(owner, f"{os.fspath(given)} is not a folder.")
    return Path(given).absolute()


def text_of(path: str | Path) -> str:
    """A UTF-8 file's text, with every kind of line end as a newline."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PipelineError(f"{path} is not UTF-8 text, from line {line} on. Save it as UTF-8.") from None
    except OSError as error:
        raise PipelineError(f"{path} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise PipelineError(f"{path} is not UTF-8 text, since it holds zero bytes. Save it as UTF-8.")
    return text


def lines_of(path: str | Path) -> list[str]:
    """A file's lines, without the blank ones."""
    return list(filter(str.strip, text_of(path).split("\n")))


class SourceDataset(MappableDataset):
    """Rows that can be read by number. Files are not looked at until something needs them."""

    _takes_any_key = False

    def __init__(
        self,
        num_samples: int | None,
        num_parallel_workers: int | None,
        shuffle: Any,
        sampler: Any,
        num_shards: int | None,
        shard_id: int | None,
        cache: Any = None,
    ) -> None:
        checks.no_cache(self, cache)
        self.num_parallel_workers = checks.workers(self, num_parallel_workers)
        self.sampler = choose_sampler(self, num_samples, shuffle, sampler, num_shards, shard_id)

    def _contents(self, context: Context) -> tuple[int, Sequence[str], Sequence[Step]]:
        """The number of rows, the names of the columns, and the steps that read them."""
        raise NotImplementedError

    def _labels(self) -> np.ndarray | None:
        return None

    def _all_rows(self, context: Context) -> Plan:
        count, names, steps = self._contents(context)
        return Plan(context, Rows(count), tuple(names), tuple(steps))

    def _sampled(self, plan: Plan, sampler: BuiltinSampler) -> Plan:
        if not isinstance(sampler, Sampler) or sampler.child_sampler is not None:
            return plans.sampled(plan, sampler, self._labels())
        return self._drawn(plan, functools.partial(sampler._epoch, plan.stage.size), sampler._length())

    def _drawn(
        self, plan: Plan, epoch: Callable[[], Iterator[Any]], length: int | None, is_grouped: bool = False
    ) -> Plan:
        """Rows by a user's sampler, which may give a different number each epoch, or never end."""
        count, laps = plan.stage.size, itertools.count()

        def indices(lap: int) -> Iterator[Any]:
            # A sampler may count epochs itself, so on resuming it is taken through those that were missed.
            while length is not None and next(laps) < lap:
                collections.deque(epoch(), 0)
            return epoch()

        def columns(rows: list[Any]) -> dict[str, Column]:
            found = np.array(rows)
            if not self._takes_any_key and (
                found.dtype.kind not in "iu" or ((found < 0) | (found >= count)).any()
            ):
                raise IndexError(f"indices must be ints from 0 to {count - 1}, but got {found}.")
            return {INDEX: found}

        salt = plan.context.salt(by_rank=False)
        stage = Pulled(
            plan.context, "the sampler", indices, columns, salt=salt, length=length, is_grouped=is_grouped
        )
        return Plan(plan.context, stage, plan.names, plan.steps)


class InMemory(SourceDataset):
    """A source whose columns are all held, so that a batch is one indexing of each."""

    @functools.cached_property
    def _columns(self) -> Mapping[str, Column]:
        return self._load()

    def _load(self) -> Mapping[str, Column]:
        raise NotImplementedError

    def _contents(self, context: Context) -> tuple[int, Sequence[str], Sequence[Step]]:
        columns, parallelism = self._columns, Parallelism(self.num_parallel_workers)
        step = Gather(label=type(self).__name__, parallelism=parallelism, columns=columns)
        return len(next(iter(columns.values()))), list(columns), [step]

    def _labels(self) -> np.ndarray | None:
        labels = self._columns.get("label")
        return labels if isinstance(labels, np.ndarray) and labels.ndim == 1 else None


class ImageFiles(SourceDataset):
    """A source with an image file for each row."""

    _encoded: Sequence[str] = ("image",)

    def _reading(self, decode: bool, decrypt: Callable[[str], bytes] | None) -> None:
        self.decode = flag(self, "decode", decode)
        self.decrypt = None if decrypt is None else checks.function(self, "decrypt", decrypt)

    def _bytes(self, path: str) -> np.ndarray:
        if self.decrypt is not None:
            return np.frombuffer(self.decrypt(path), np.uint8).copy()
        with open(path, "rb", buffering=0) as file:
            content = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
            return content[: file.readinto(content.data)]

    def _read(
        self,
        context: Context,
        files: Sequence[str],
        names: Sequence[str],
        row: Callable[[int], Sequence[Any]],
    ) -> tuple[int, Sequence[str], Sequence[Step]]:
        name, parallelism = type(self).__name__, Parallelism(self.num_parallel_workers)
        is_python = self.decrypt is not None
        steps: list[Step] = [
            Read(label=name, parallelism=parallelism, is_python=is_python, row=row, names=names, files=files)
        ]
        for column in self._encoded if self.decode else ():
            label = f"{name}'s decoding of '{column}'"
            steps.append(OnColumn(label=label, parallelism=parallelism, transform=Decode(), column=column))
        return len(files), names, steps
