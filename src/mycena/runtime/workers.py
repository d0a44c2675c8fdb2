"""Generates object code in several processes at once. Threads would not do: llvmlite has one global lock."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue

import llvmlite

from mycena.backends.cpu.target import Target
from mycena.runtime import emitter
from mycena.runtime.engine import Engine

_PATIENCE = 10
"""Seconds to wait for a worker's module before compiling it here."""


def _start(target: Target) -> subprocess.Popen[bytes]:
    """A new interpreter that sees nothing of the user's program, working directory or start-up files."""
    if not os.path.basename(sys.executable or "").startswith("python"):
        raise FileNotFoundError("this Python is part of another program, which must not be started again")
    return subprocess.Popen(
        [sys.executable, "-P", "-S", emitter.__file__, target.triple, target.processor, target.flags],
        env={**os.environ, "PYTHONPATH": str(Path(llvmlite.__file__).parents[1])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def _close(worker: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), worker:  # It may have died with a module still to be sent.
        worker.kill()


def _delegate(idle: SimpleQueue[subprocess.Popen[bytes]], text: str) -> bytes:
    worker = idle.get()
    assert worker.stdin and worker.stdout
    try:
        if emitter.receive(worker.stdout) != emitter.GREETING:
            worker.kill()
            raise EOFError
        emitter.send(worker.stdin, text.encode())
        return emitter.receive(worker.stdout)
    finally:
        idle.put(worker)


def object_codes(engine: Engine, modules: Iterable[str], workers: int) -> list[bytes]:
    """The code of each module. Workers start on the first ones while `modules` is still writing the rest.

    This process then works backwards from the last, and also does whatever a worker could not.
    """
    if not workers:
        return list(map(engine.object_code, modules))
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
    with ExitStack() as started:
        processes = []
        with suppress(OSError):
            for _ in range(workers):
                processes.append(_start(engine.target))
                started.callback(_close, processes[-1])
                idle.put(processes[-1])
        if not processes:
            return object_codes(engine, modules, 0)
        threads = ThreadPoolExecutor(len(processes))
        started.callback(threads.shutdown, cancel_futures=True)
        for process in processes:
            started.callback(process.kill)  # First of all, so that no thread is left waiting on a pipe.

        jobs: list[tuple[str, Future[bytes]]] = []
        for text in modules:
            try:
                jobs.append((text, threads.submit(_delegate, idle, text)))
            except RuntimeError:  # No thread can be started, as when the interpreter is exiting.
                jobs.append((text, Future()))
        return [_finished(engine, *job) for job in reversed(jobs)][::-1]


def _finished(engine: Engine, text: str, future: Future[bytes]) -> bytes:
    if not future.cancel():
        with suppress(OSError, EOFError):  # A timeout is an OSError too.
            return future.result(_PATIENCE)
    return engine.object_code(text)
