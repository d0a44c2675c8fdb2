"""Threads and processes that compute blocks."""

from __future__ import annotations

import atexit
import multiprocessing
import os
import pickle
import signal
import socket
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import wait
from queue import SimpleQueue
from typing import Any

import numpy as np

from mycena.dataset import config
from mycena.dataset.pipeline.blocks import Block
from mycena.dataset.pipeline.randomness import mix
from mycena.dataset.pipeline.steps import PipelineError, Step
from mycena.ops.random import streams
from mycena.runtime.buffers import allocate

_OUT_OF_BAND = 1 << 14
"""Arrays of this many bytes go straight from their memory to the socket, and not through the pickle."""

_running: weakref.WeakSet[Threads] = weakref.WeakSet()
_parents_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class Threads:
    """One thread for each function. `ThreadPoolExecutor` would finish its queue before Python could exit."""

    def __init__(self, functions: Sequence[Callable[[Block], Block]]) -> None:
        self._queue: SimpleQueue[tuple[Future[Block], Block] | None] = SimpleQueue()
        self._is_closed = False
        self._threads = [
            threading.Thread(target=self._serve, args=[function], name="mycena-data", daemon=True)
            for function in functions
        ]
        _running.add(self)
        for thread in self._threads:
            thread.start()

    def _serve(self, function: Callable[[Block], Block]) -> None:
        while (job := self._queue.get()) and not self._is_closed:
            try:
                job[0].set_result(function(job[1]))
            except BaseException as error:
                job[0].set_exception(error)
            del job

    def submit(self, block: Block) -> Future[Block]:
        future: Future[Block] = Future()
        self._queue.put((future, block))
        return future

    def close(self) -> None:
        """Drop what has not started. It does not wait, since the garbage collector may call it anywhere."""
        self._is_closed = True
        for _ in self._threads:
            self._queue.put(None)

    def join(self, seconds: float) -> None:
        for thread in self._threads:
            thread.join(seconds)


@atexit.register
def _close_all() -> None:
    # A thread that is still in a C++ library when Python ends would abort the process.
    for threads in list(_running):
        threads.close()
        threads.join(2)


def _send(channel: socket.socket, message: Any) -> None:
    large: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= _OUT_OF_BAND:
            large.append(buffer.raw())
        return buffer.raw().nbytes < _OUT_OF_BAND

    parts = [memoryview(pickle.dumps(message, 5, buffer_callback=is_in_band)), *large]
    channel.sendall(np.array([len(parts), *map(len, parts)], np.int64).tobytes())
    for part in parts:
        channel.sendall(part)


def _receive(channel: socket.socket) -> Any:
    def read(size: int) -> np.ndarray:
        array = allocate((size,), np.dtype(np.uint8))
        rest = memoryview(array.data)
        while len(rest):
            if not (count := channel.recv_into(rest, flags=socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        return array

    count = read(8).view(np.int64).item()
    first, *large = map(read, read(8 * count).view(np.int64).tolist())
    return pickle.loads(first.data, buffers=large)


def _work(channel: socket.socket, steps: Sequence[Step], run: Callable[[Block], Block]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends this process.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for inherited in list(_parents_ends):  # Or no worker would notice that the parent has died.
        inherited.close()
    _inherited = streams.abandon(0)  # Kept, since freeing them may call on a GPU.
    with suppress(EOFError, OSError):
        while True:
            block = _receive(channel)
            try:
                # Random operators would otherwise give the parent's next numbers in every worker.
                streams.abandon(mix(steps[0].salt, int(block.keys[0])) % 2**32)
                _send(channel, run(block))
            except Exception as error:
                cause = "".join(traceback.format_exception(error.__cause__ or error))
                _send(channel, PipelineError(f"{error}\n\nIn a worker process:\n{cause}"))


class Processes(Threads):
    """Worker processes, each served by a thread. Each has its own socket, so its death harms no other."""

    def __init__(self, count: int, steps: Sequence[Step], run: Callable[[Block], Block], label: str) -> None:
        self._owner, self._label = os.getpid(), label
        self._processes: list[Any] = []
        starter: Any = multiprocessing.get_context(config.get_multiprocessing_start_method())
        functions = []
        for _ in range(count):
            ours, theirs = socket.socketpair()
            _parents_ends.add(ours)
            process = starter.Process(target=_work, args=(theirs, steps, run), daemon=True)
            with theirs:
                process.start()
            weakref.finalize(self, ours.close)
            self._processes.append(process)
            functions.append(self._delegate(process, ours, label))
        super().__init__(functions)

    @staticmethod
    def _delegate(process: Any, channel: socket.socket, label: str) -> Callable[[Block], Block]:
        def compute(block: Block) -> Block:
            try:
                _send(channel, block)
                # A child of the worker's own could keep the socket open after the worker's death.
                while not wait([channel], 1):
                    if not process.is_alive():
                        raise EOFError
                answer = _receive(channel)
            except (EOFError, OSError):
                process.join(1)
                code = process.exitcode or 0
                fate = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
                hint = " The system does that when it runs out of memory." * (code == -signal.SIGKILL)
                raise PipelineError(f"A worker process of {label} {fate}.{hint}") from None
            if isinstance(answer, PipelineError):
                raise answer
            return answer

        return compute

    def close(self) -> None:
        super().close()
        if os.getpid() == self._owner:
            for process in self._processes:
                process.kill()
            for process in self._processes:
                process.join(1)
