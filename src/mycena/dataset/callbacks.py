"""What a pipeline tells users' code about its progress."""

from __future__ import annotations

from typing import NamedTuple

from mycena.nn.arguments import integer

__all__ = ["BatchInfo", "DSCallback"]


class BatchInfo(NamedTuple):
    """Given to `per_batch_map`, and to a `batch_size` that is a function. Both numbers count from 0."""

    batch_num: int
    epoch_num: int

    def get_batch_num(self) -> int:
        return self.batch_num

    def get_epoch_num(self) -> int:
        return self.epoch_num


class Progress(NamedTuple):
    cur_epoch_num: int
    cur_step_num_in_epoch: int
    cur_step_num: int


class DSCallback:
    """For `map(callbacks=...)`: is told of each epoch, and of every `step_size`-th row. Counts start at 1."""

    step_size = 1

    def __init__(self, step_size: int = 1) -> None:
        self.step_size = integer(self, "step_size", step_size)

    def ds_begin(self, ds_run_context: Progress) -> None:
        """Before the first epoch."""

    def ds_epoch_begin(self, ds_run_context: Progress) -> None:
        """Before an epoch's first row."""

    def ds_epoch_end(self, ds_run_context: Progress) -> None:
        """After an epoch's last row."""

    def ds_step_begin(self, ds_run_context: Progress) -> None:
        """Before a row is mapped."""

    def ds_step_end(self, ds_run_context: Progress) -> None:
        """When the row after it is asked for."""
