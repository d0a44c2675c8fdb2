"""Warns when a pipeline keeps the training loop waiting, and says which stage does."""

from __future__ import annotations

import threading
import time
import weakref
from collections import Counter

from mycena.dataset import config
from mycena.dataset.pipeline.steps import logger

PATIENCE = 25.0
"""Seconds to wait for a batch before each warning."""
_MOST_WARNINGS = 3
_LOOKS = 25
"""How often in that time the workers are looked at."""


class Watch:
    """One iterator's state.

    The iterator only sets `waiting_since` and `delivered`, which costs it nothing.
    """

    def __init__(self, activity: dict[int, str], buffer_size: int) -> None:
        self.waiting_since: float | None = None
        self.delivered = 0
        self._activity, self._buffer_size = activity, buffer_size
        self._wait: float | None = None
        self._seen: Counter[str] = Counter()
        self._warnings = self._warnings_in_wait = 0
        if config.get_enable_watchdog():
            _watchdog.add(self)

    def look(self) -> None:
        since = self.waiting_since
        if since != self._wait:
            self._wait, self._seen, self._warnings_in_wait = since, Counter(), 0
        if since is None or self._warnings == _MOST_WARNINGS:
            return
        activity = self._activity.copy()
        # Worker processes are listed under negative keys, and only matter if no thread here is busy.
        self._seen.update([label for key, label in activity.items() if key > 0] or activity.values())
        seconds = time.monotonic() - since
        if seconds >= PATIENCE * (self._warnings_in_wait + 1):
            self._warnings, self._warnings_in_wait = self._warnings + 1, self._warnings_in_wait + 1
            logger.warning(self._message(seconds))

    def _message(self, seconds: float) -> str:
        which = "next" if self.delivered else "first"
        message = f"The dataset has not given its {which} batch after {seconds:.0f} s."
        for label, _ in self._seen.most_common(1):
            message += (
                f" The slow stage is {label}. More num_parallel_workers may help, with "
                "python_multiprocessing=True for Python functions."
            )
        if self._buffer_size and not self.delivered:
            message += f" A shuffle buffer of {self._buffer_size} rows has to fill first."
        return message


class _Watchdog:
    """One thread for all iterators, which ends when there are none."""

    def __init__(self) -> None:
        self._watches: list[weakref.ref[Watch]] = []
        self._thread: threading.Thread | None = None

    def add(self, watch: Watch) -> None:
        self._watches.append(weakref.ref(watch))
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._patrol, name="mycena-watchdog", daemon=True)
            self._thread.start()

    def _patrol(self) -> None:
        while self._watches:
            time.sleep(PATIENCE / _LOOKS)
            for reference in self._watches.copy():
                self._visit(reference)

    def _visit(self, reference: weakref.ref[Watch]) -> None:
        if (watch := reference()) is None:
            self._watches.remove(reference)
        else:
            watch.look()


_watchdog = _Watchdog()
