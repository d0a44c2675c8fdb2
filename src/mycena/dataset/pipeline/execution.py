"""Where steps run. The choice never shows in the rows.

- Built-in steps run in the caller's thread while they are quick, and ahead of it on threads while they are
  not.
- Users' code that was given processes runs ahead in those.
- Other users' code shares `random` and `np.random` with the training loop, so it never runs beside that loop.
"""

from __future__ import annotations

import functools
import itertools
import multiprocessing
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait

import numpy as np

from mycena.dataset import config
from mycena.dataset.pipeline.blocks import Block, recut
from mycena.dataset.pipeline.context import Context
from mycena.dataset.pipeline.optimiser import optimised
from mycena.dataset.pipeline.randomness import GlobalState, Seeder, Watcher, seed_globals
from mycena.dataset.pipeline.stacking import Stack
from mycena.dataset.pipeline.stages import Stage
from mycena.dataset.pipeline.steps import PipelineError, Step
from mycena.dataset.pipeline.workers import Processes, Threads

_SLOW_ROW, _SLOW_BLOCK = 80e-6, 400e-6
"""Seconds. Quicker work is mostly Python, so threads would only queue for the interpreter's lock."""
_AHEAD_BYTES = 64 << 20
"""How much may wait, finished, beyond one block for each worker."""


def _run(steps: Sequence[Step], activity: dict[int, str], block: Block, seed: Seeder = seed_globals) -> Block:
    thread = threading.get_ident()
    try:
        for step in steps:
            activity[thread] = step.label
            block = step.run(block, seed)
    finally:
        activity.pop(thread, None)
    return block


def _finished(future: Future[Block]) -> Future[Block]:
    """Waits in short spells, since a Ctrl-C that reaches another thread does not wake a blocked one."""
    while not future.done():
        wait([future], 0.1)
    return future


class _Segment:
    """Consecutive steps that run as one task."""

    def __init__(self, context: Context, steps: list[Step], workers: int) -> None:
        self.context, self.steps, self.workers = context, steps, workers
        self.slow_run = 0
        """How many blocks in a row were slow. The first ones always are, with imports and cold files."""

    def timed(self, block: Block, seed: Seeder = None) -> Block:
        rows, start = len(block.keys), time.perf_counter()
        block = _run(self.steps, self.context.activity, block, seed)
        seconds = time.perf_counter() - start
        self.slow_run = self.slow_run + 1 if seconds > _SLOW_BLOCK and seconds > rows * _SLOW_ROW else 0
        return block

    def wants_workers(self) -> bool:
        return self.slow_run >= 2 and not self.context.in_lockstep

    def ahead(self, blocks: Iterator[Block], workers: Threads, *started: Future[Block]) -> Iterator[Block]:
        """Results in order, with a bounded number in progress, for as long as workers are wanted."""
        pending = deque(started)
        self.context.workers.add(workers)
        depth, has_more = self.workers + 1, True
        try:
            while True:
                while has_more and len(pending) < depth:
                    try:
                        block = next(blocks, None) if self.wants_workers() else None
                    except PipelineError as error:  # It must wait its turn behind the rows before it.
                        pending.append(Future())
                        pending[-1].set_exception(error)
                        block = None
                    if has_more := block is not None:
                        pending.append(workers.submit(block))
                if not pending:
                    return
                result = _finished(pending.popleft()).result()
                spare = min(config.get_prefetch_size(), _AHEAD_BYTES // (result.nbytes + 1))
                depth = min(depth + 1, self.workers + max(1, spare))
                yield result
        finally:
            workers.close()

    def stream(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            if self.wants_workers():
                threads = Threads([self.timed] * self.workers)
                yield from self.ahead(blocks, threads, threads.submit(block))
            else:
                yield self.timed(block)


class _InProcesses(_Segment):
    def wants_workers(self) -> bool:
        return True

    def _watched(self, blocks: Iterator[Block], label: str) -> Iterator[Block]:
        while True:
            self.context.activity[-id(self)] = label
            try:
                block = next(blocks, None)
            finally:
                del self.context.activity[-id(self)]
            if block is None:
                return
            yield block

    def stream(self, blocks: Iterator[Block]) -> Iterator[Block]:
        # A daemonic process may have no children.
        if self.context.in_lockstep or multiprocessing.current_process().daemon:
            yield from _InPython(self.context, self.steps, 1).stream(blocks)
            return
        # They are started for each lap, and so see what the program has changed in between.
        label = " and ".join(step.label for step in self.steps if step.is_python)
        workers = Processes(self.workers, self.steps, functools.partial(_run, self.steps, {}), label)
        yield from self._watched(self.ahead(blocks, workers), label)


class _InPython(_Segment):
    """Users' code in this process.

    Seeding the global generators for each row is slow, and rules out threads. So code that left them alone in
    its first block is trusted to go on doing so, and checked. If it draws after all, that work is done again.
    """

    draws: bool | None = None

    def _seeded(self, block: Block) -> Block:
        outside = GlobalState()
        try:
            return self.timed(block, seed_globals)
        finally:
            outside.restore()

    def _first(self, block: Block) -> Block:
        outside, watcher = GlobalState(), Watcher()
        try:
            block = self.timed(block, watcher.seed)
            self.draws = watcher.saw_draws()
            return block
        finally:
            outside.restore()

    def _on_trust(self, blocks: list[Block], submit: Callable[[Block], Future[Block]]) -> Iterator[Block]:
        outside = GlobalState()
        futures = list(map(_finished, [submit(block.copy()) for block in blocks]))
        if outside.is_current():
            return map(Future.result, futures)
        outside.restore()
        self.draws = True
        return map(self._seeded, blocks)

    def _at_once(self, block: Block) -> Future[Block]:
        future: Future[Block] = Future()
        try:
            future.set_result(self.timed(block))
        except PipelineError as error:
            future.set_exception(error)
        return future

    def stream(self, blocks: Iterator[Block]) -> Iterator[Block]:
        threads = None
        try:
            for block in blocks:
                if self.draws is None:
                    yield self._first(block)
                elif self.draws:
                    yield self._seeded(block)
                elif self.workers > 1 and self.wants_workers():
                    threads = threads or Threads([self.timed] * self.workers)
                    yield from self._on_trust(
                        [block, *itertools.islice(blocks, self.workers - 1)], threads.submit
                    )
                else:
                    yield from self._on_trust([block], self._at_once)
        finally:
            if threads:
                threads.close()


def _segments(context: Context, steps: Sequence[Step]) -> list[_Segment]:
    def home(step: Step) -> tuple[type[_Segment], int]:
        workers, processes = step.parallelism
        if not step.is_python:
            return _Segment, workers or 0
        if processes and (count := workers or config.get_num_parallel_workers()) > 1:
            return _InProcesses, count
        return _InPython, workers or 1

    segments: list[_Segment] = []
    for step in steps:
        kind, workers = home(step)
        last = segments[-1] if segments else None
        if last and kind is _InProcesses and type(last) is _Segment:
            # Row numbers are cheaper to send than the images that they stand for.
            segments[-1] = kind(context, [*last.steps, step], workers)
        elif last and kind is _Segment and type(last) is _InProcesses and not isinstance(step, Stack):
            last.steps.append(step)
        elif last and type(last) is kind and (kind is _Segment or workers == last.workers):
            last.steps.append(step)
            last.workers = max(last.workers, workers)
        else:
            segments.append(kind(context, [step], workers))
    for segment in segments:
        if type(segment) is _Segment:
            segment.workers = min(segment.workers or config.get_num_parallel_workers(), config.cores())
    return segments


class Computed(Stage):
    """A stage with its steps done."""

    def __init__(self, context: Context, inner: Stage, steps: Sequence[Step]) -> None:
        self.inner, self._segments = inner, _segments(context, optimised(steps))
        self.is_indexed, self.size, self.weight = inner.is_indexed, inner.size, inner.weight

    def _computed(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for segment in self._segments:
            blocks = segment.stream(blocks)
        return blocks

    def select(self, positions: np.ndarray, sizes: Sequence[int]) -> Iterator[Block]:
        blocks = self._computed(self.inner.select(positions, sizes))
        return recut(blocks, sizes) if self.inner.is_grouped else blocks

    def scan(self, lap: int, start: int, chunk: int) -> Iterator[Block]:
        return self._computed(self.inner.scan(lap, start, chunk))

    def count(self) -> int:
        return self.inner.count()
