"""Callbacks that report."""

from __future__ import annotations

import math
import os
import sys
import time
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import Any, Self, TextIO

import numpy as np

from mycena.nn.arguments import flag, integer, refusal
from mycena.train.callbacks.base import Callback, RunContext, loss_of, step_in_epoch

__all__ = ["History", "LossMonitor", "TimeMonitor"]


class LossMonitor(Callback):
    """Prints the loss every `per_print_times` steps, or with 0 never. A loss that is not finite raises."""

    def __init__(self, per_print_times: int = 1) -> None:
        self._per_print_times = integer(self, "per_print_times", per_print_times, 0)

    def step_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        loss = loss_of(state.net_outputs)
        is_due = self._per_print_times and not state.cur_step_num % self._per_print_times
        if is_due or not math.isfinite(loss):
            line = f"epoch: {state.get('cur_epoch_num', 1)} step: {step_in_epoch(state)}, loss is {loss}"
            if not math.isfinite(loss):
                raise refusal(self, f"{line}, so training ends.")
            print(line, flush=True)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if state.get("metrics"):
            print(f"Eval result: epoch {state.cur_epoch_num}, metrics: {state.metrics}", flush=True)
        self.epoch_end(run_context)


class TimeMonitor(Callback):
    """Prints the time of each epoch and of its average step, and with `data_time` the wait for data.

    `data_size` is the number of steps in an epoch, for a loop of your own that does not give `batch_num`.
    """

    def __init__(self, data_size: int | None = None, data_time: bool = False) -> None:
        self.data_size = data_size
        self.data_time = flag(self, "data_time", data_time)
        self.epoch_time = self._idle_since = time.time()
        self._waited = 0.0

    def epoch_begin(self, run_context: RunContext) -> None:
        self.epoch_time = self._idle_since = time.time()
        self._waited = 0.0

    def on_train_step_begin(self, run_context: RunContext) -> None:
        self._waited += time.time() - self._idle_since
        self.step_begin(run_context)

    def on_train_step_end(self, run_context: RunContext) -> None:
        self.step_end(run_context)
        self._idle_since = time.time()

    def epoch_end(self, run_context: RunContext) -> None:
        state, taken = run_context.original_args(), (time.time() - self.epoch_time) * 1000
        steps = state.get("cur_step_in_epoch") or integer(
            self, "data_size", state.get("batch_num") or self.data_size
        )
        mode = state.get("mode", "train").title()
        line = f"{mode} epoch time: {taken:5.3f} ms, per step time: {taken / steps:5.3f} ms"
        print(line + f", data time: {self._waited * 1000 / steps:5.3f} ms" * self.data_time, flush=True)


class History(Callback):
    """Keeps in `history` each epoch's last loss, as 'net_output', and its metrics.

    `epoch` lists the epochs.
    """

    _saved = ("history", "epoch")

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: dict[str, list[int]] = {"epoch": []}

    def begin(self, run_context: RunContext) -> None:
        self.epoch = {"epoch": []}

    def epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        self.epoch["epoch"].append(state.get("cur_epoch_num", 1))
        for name, value in {
            "net_output": np.float32(loss_of(state.net_outputs)),
            **state.get("metrics", {}),
        }.items():
            self.history.setdefault(name, []).append(value)


class _Clearing:
    """A stream that takes the bar off the terminal before anything else is written there."""

    def __init__(self, stream: TextIO, bar: ProgressBar) -> None:
        self._stream, self._bar = stream, bar

    def write(self, text: str) -> int:
        if text:
            self._bar.clear()
            self._bar.line_is_free = text.endswith("\n")
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class ProgressBar(Callback):
    """One line on a terminal, with the loss, the steps per second and the time left."""

    _turn = 2
    _INTERVAL, _WIDTH = 0.1, 20

    def __init__(self) -> None:
        self._terminal, self._redirections = sys.stderr, ExitStack()
        self._is_shown, self.line_is_free = False, True
        self._first: tuple[float, int] | None = None
        self._next_draw = 0.0

    @staticmethod
    def is_wanted() -> bool:
        is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
        return is_terminal and os.environ.get("MYCENA_PROGRESS") != "0" and os.environ.get("TERM") != "dumb"

    def __enter__(self) -> Self:
        for redirect, stream in (redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr):
            if stream.isatty():
                self._redirections.enter_context(redirect(_Clearing(stream, self)))
        return self

    def __exit__(self, *exception: Any) -> None:
        self._redirections.close()
        self.clear()

    def _show(self, text: str) -> None:
        self._terminal.write(f"\r{text}\x1b[K")
        self._terminal.flush()
        self._is_shown = bool(text)

    def clear(self) -> None:
        if self._is_shown:
            self._show("")

    def on_train_step_end(self, run_context: RunContext) -> None:
        now = time.monotonic()
        if now < self._next_draw or not self.line_is_free:
            return
        self._next_draw, state = now + self._INTERVAL, run_context.original_args()
        # The rate leaves out the first step, which compiles.
        self._first = since, first_step = self._first or (now, state.cur_step_num)
        step, steps = step_in_epoch(state), max(state.batch_num, step_in_epoch(state))
        bar = ("=" * (self._WIDTH * step // steps)).ljust(self._WIDTH)
        text = f"epoch {state.cur_epoch_num}/{state.epoch_num} [{bar}] {step}/{steps}"
        if hasattr(first := state.net_outputs, "shape") or (
            isinstance(first, tuple | list) and first and hasattr(first[0], "shape")
        ):
            text += f"  loss {loss_of(first):.4g}"
        if now > since and state.cur_step_num > first_step:
            rate = (state.cur_step_num - first_step) / (now - since)
            minutes, seconds = divmod(
                round(((state.epoch_num - state.cur_epoch_num + 1) * steps - step) / rate), 60
            )
            text += f"  {rate:.1f} steps/s  {minutes // 60}:{minutes % 60:02}:{seconds:02} left"
        self._show(text[: (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1])
