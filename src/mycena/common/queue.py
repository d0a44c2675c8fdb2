"""The queue of eager operators. It is flushed when a value is needed, or when it has grown long.

An operator too small to gain from fusion runs at once, unless it needs something that waits. Nobody can
tell that an operator waited:

- Types are checked at the call. So are indices, by a kernel that computes nothing else.
- Writes are queued in order with reads. Another view of memory that has a write waiting flushes first.
- Memory that the user can reach through NumPy is copied for a waiting reader, or else used at once.
- Only the main thread queues. Another flushes for it only on touching one of the tensors involved, so its
  timing cannot change which operators are fused.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Sequence
from threading import get_ident
from typing import Any

from mycena.common.data import WEAK_FLOAT, Concrete, Pending, Signature, memory_owner
from mycena.common.eager import Entry, ViewEntry
from mycena.common.sequences import WRITE, Batch
from mycena.common.sharing import loans
from mycena.runtime.engine import compile_lock
from mycena.runtime.placement import selection

LONG = 4096
"""A sum of entries' weights. A longer queue is cut where its first operator recurs, so that the parts of a
loop are alike, and at twice the length in any case."""
_MOST_HELD = 32 << 20
"""Bytes of inputs that only the queue keeps alive."""
_MOST_COPIED = 4 << 20
_CONFLICT, _SHARED = -1, -2
_new = object.__new__


class Queue:
    __slots__ = ("log", "base", "load", "thread", "unfinished", "_owners", "written", "_admitted")

    def __init__(self) -> None:
        self.log: list[Any] = []
        """Each step of a sequence followed by its data, so that one atomic call adds both."""
        self.base = 0
        """What `Concrete.slot` is at the first step. It only grows, which outdates all earlier slots."""
        self.load = 0
        self.thread = threading.main_thread().ident
        self.unfinished: Batch | None = None
        self._owners: dict[int, int] = {}
        """For the memory of each input, how many inputs lie in it."""
        self.written: set[int] = set()
        self._admitted = 0

    def submit(self, entry: Entry | ViewEntry, operands: Sequence[Concrete]) -> list[Concrete]:
        if entry.is_tiny and not self.written:
            for data in operands:
                if type(data) is Pending:
                    break
            else:
                return list(map(Concrete, entry.run(*[data.array for data in operands]), entry.results))
        if selection.blocking or get_ident() != self.thread:
            return self._run_now(entry, operands)
        if entry.may_raise and not self._check(entry, operands):
            return self._run_now(entry, operands)
        with compile_lock:
            if self.load > LONG and (self.load > 2 * LONG or entry is self._first_entry()):
                self.flush()
            log, base = self.log, self.base
            step: list[Any] = [entry]
            for data in operands:
                position = data.slot - base
                if position < 0 and (position := self._admit(data)) < 0:
                    return self._resolve(position, entry, operands)
                step.append(position)
            self.load += entry.weight
            if len(entry.results) == 1:
                data = _new(Pending)
                data.signature, data.slot = entry.results[0], base + (len(log) >> 1)
                log += tuple(step), data
                return [data]
            results: list[Concrete] = [_new(Pending) for _ in entry.results]
            added: list[Any] = []
            for slot, (data, signature) in enumerate(zip(results, entry.results), base + (len(log) >> 1)):
                data.signature, data.slot = signature, slot
                added += None, data
            added[0] = tuple(step)
            log += added
            return results

    def _run_now(self, entry: Entry | ViewEntry, operands: Sequence[Concrete]) -> list[Concrete]:
        self.await_values(operands)
        return list(map(Concrete, entry.run(*[data.array for data in operands]), entry.results))

    def _check(self, entry: Any, operands: Sequence[Concrete]) -> bool:
        """Raise now if the operator will, and otherwise say whether it may wait."""
        if entry.is_opaque or not any(type(data) is Pending for data in operands):
            return False
        checks, needed = entry.checks
        self.await_values([operands[position] for position in needed])
        # The kernel takes an address for every operand, and reads only those that are needed.
        checks(*[data.array if position in needed else 0.0 for position, data in enumerate(operands)])
        return True

    def _first_entry(self) -> Any:
        return next(step for step in self.log if type(step) is tuple)[0]

    def _admit(self, data: Concrete) -> int:
        """Make an input of data that no step has used yet. Gives its position, or why it cannot have one."""
        if self.unfinished or (self._admitted > _MOST_HELD and self._holds_too_much()):
            return _CONFLICT
        array, original = data.array, data
        if type(array) is not float:
            owner = id(array if array.base is None else memory_owner(array))
            if owner in self.written:
                return _CONFLICT
            if owner in loans.by_owner and loans.is_shared(owner):
                if array.nbytes > _MOST_COPIED or data.signature.strides or data.signature.device:
                    return _SHARED
                data = Concrete(array.copy(), data.signature)
            else:
                self._owners[owner] = self._owners.get(owner, 0) + 1
            self._admitted += array.nbytes
        position = len(self.log) >> 1
        self.log += data.signature, data
        if data is original:
            data.slot = self.base + position
        return position

    def _holds_too_much(self) -> bool:
        self._admitted = 0
        inputs = [data for step, data in zip(self.log[::2], self.log[1::2]) if type(step) is Signature]
        inputs.append(Concrete(0.0, WEAK_FLOAT))
        # The probe has the references that an orphan has, but for the log's.
        *counts, probe = map(sys.getrefcount, inputs)
        orphans = (data for data, count in zip(inputs, counts) if count <= probe + 1)
        return sum(getattr(data.array, "nbytes", 0) for data in orphans) > _MOST_HELD

    def _resolve(
        self, problem: int, entry: Entry | ViewEntry, operands: Sequence[Concrete]
    ) -> list[Concrete]:
        if problem == _SHARED:
            return self._run_now(entry, operands)
        self.flush()
        return self.submit(entry, operands)

    def write(self, target: Concrete, source: Concrete, *, is_weight: bool) -> bool:
        """Queue a copy to all of `target`, and say whether that was safe to do.

        The next use of a weight flushes the queue, which so holds one training step at a time.
        """
        if (
            type(target) is Pending
            or target.signature.strides
            or selection.blocking
            or get_ident() != self.thread
        ):
            return False
        owner = id(memory_owner(target.array))
        if not (type(source) is Pending or owner in self._owners) or loans.is_shared(owner):
            return False
        with compile_lock:
            positions = [data.slot - self.base for data in (target, source)]
            positions = [self._admit(data) if at < 0 else at for at, data in zip(positions, (target, source))]
            # A program takes its inputs not to overlap one that it writes.
            if min(positions) < 0 or self._owners[owner] > 1:
                return False
            self.written.add(owner)
            self.log += (WRITE, *positions), None
            self.load += 1
            if is_weight:
                target.slot = -1
            return True

    def await_values(self, operands: Sequence[Concrete]) -> None:
        """Flush if any of the operands has yet to be computed or written."""
        for data in operands:
            if type(data) is Pending or self.written:
                self._await(data, self.written)

    def await_memory(self, data: Concrete) -> None:
        """Flush if anything waits to read or write the memory of `data`."""
        if type(data) is Pending or self._owners:
            self._await(data, self._owners)

    def _await(self, data: Concrete, owners: Any) -> None:
        if type(data) is Pending or id(memory_owner(data.array)) in owners:
            with compile_lock:
                # The main thread may have flushed meanwhile.
                if type(data) is Pending or id(memory_owner(data.array)) in owners:
                    self.flush()

    def flush(self) -> None:
        """Run everything. An operator that fails spoils only its results and theirs, and is reported here."""
        with compile_lock:
            errors: list[Exception] = []
            while self.unfinished or self.log:
                if self.unfinished is None:
                    self.unfinished, self.log, self.base = Batch(self.log), [], self.base + len(self.log)
                self.unfinished.finish()
                errors += self.unfinished.errors.values()
                self.unfinished = None
            self.load = self._admitted = 0
            self._owners.clear()
            self.written.clear()
            if errors:
                raise errors[0]

    def _adopt(self) -> None:
        self.thread = get_ident()


queue = Queue()
selection.flush = queue.flush
os.register_at_fork(after_in_child=queue._adopt)
