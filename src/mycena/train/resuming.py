"""A training run's progress: all that it takes, beside the weights, to go on as if nothing had happened."""

from __future__ import annotations

import json
import os
import random
from pathlib import Path
from typing import Any

import numpy as np

from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ops.random import streams
from mycena.train.callbacks.base import Callback, RunContext
from mycena.train.callbacks.saving import ModelCheckpoint
from mycena.train.checkpoints.files import Contents
from mycena.train.checkpoints.loading import parameters_in, read
from mycena.train.checkpoints.matching import load_param_into_net, stored_tensors
from mycena.train.checkpoints.saving import FORMATS, background
from mycena.train.feeding import DatasetHelper

_VERSION = 1
_ENTRY = "mycena.progress."
_LARGEST_OUTPUT = 64
"""A step's outputs are kept for the callbacks at the end of its epoch. Beyond this size, only the mean is."""


def _refusal(source: Any, cause: str) -> Exception:
    return bad_call(ValueError, "Model.train", f"training cannot resume from '{source}', because {cause}")


class Run:
    """Where a call of `Model.train` is. `epoch` counts whole epochs, and `step` the steps after those."""

    def __init__(
        self, context: RunContext, data: DatasetHelper, callbacks: list[Callback], epoch: int
    ) -> None:
        self.context, self.state, self.data = context, context.original_args(), data
        self.callbacks = callbacks
        self.epoch, self.step = epoch, 0
        self.pending: tuple[Path, Contents] | None = None

    def _named_callbacks(self) -> dict[str, Callback]:
        """By class and then by order, so that a resumed run may have other monitors."""
        kinds = [type(each).__name__ for each in self.callbacks]
        return {
            f"{kind} {kinds[:place].count(kind)}": each
            for place, (kind, each) in enumerate(zip(kinds, self.callbacks))
        }

    def record_in(self, contents: Contents) -> None:
        def encode(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value.tolist() if isinstance(value, np.ndarray | np.generic) else None
            contents.entries[name := f"{_ENTRY}{len(contents.entries)}"] = value.asnumpy()
            return {_ENTRY: name}

        def brief(output: Any) -> Any:
            if not isinstance(output, Tensor):
                return None
            array = output.asnumpy()
            return [(array if array.size <= _LARGEST_OUTPUT else array.mean()).tolist(), output.dtype.name]

        outputs = self.state.get("net_outputs")
        progress = {
            "version": _VERSION,
            "epoch": self.epoch,
            "step": self.step,
            "steps": self.state.cur_step_num,
            "batch_num": self.state.batch_num,
            "stopped": self.context.get_stop_requested() and not self.step,
            "outputs": {"each": list(map(brief, outputs))}
            if isinstance(outputs, tuple | list)
            else brief(outputs),
            "data": self.data.iterator.position,
            "streams": streams.snapshot(),
            "numpy": np.random.get_state(legacy=False),
            "python": random.getstate(),
            "callbacks": {name: each.resume_state() for name, each in self._named_callbacks().items()},
        }
        contents.progress = json.dumps(progress, default=encode, separators=(",", ":"))

    def resume_from(self, source: str | os.PathLike[str]) -> None:
        """Read a checkpoint, or the newest in a folder, for `restore`.

        A folder with none is a fresh start.
        """
        background.wait()
        path = Path(source).expanduser()
        if path.is_file() or path.suffix.lower().lstrip(".") in FORMATS:
            candidates = [path]
        else:
            found = (each for each in path.glob("[!.]*") if each.suffix.lower().lstrip(".") in FORMATS)
            candidates = sorted(found, key=lambda each: (each.stat().st_mtime_ns, len(each.name), each.name))
        configs = [each._config for each in self.callbacks if isinstance(each, ModelCheckpoint)]
        keys = [config for config in configs if config.enc_key]
        for each in reversed(candidates):
            contents = read(each, "ckpt", *((keys[0].enc_key, keys[0].enc_mode) if keys else ()))
            if contents.progress:
                self.pending = each, contents
                return
        if candidates:
            raise _refusal(source, "it holds only weights. Use load_checkpoint and 'initial_epoch'.")

    def restore(self) -> None:
        """Put everything as it was when the pending checkpoint was saved."""
        assert self.pending is not None
        path, contents = self.pending
        entries = parameters_in(contents)
        if missing := [name for name in stored_tensors(self.state.train_network) if name not in entries]:
            raise _refusal(path, f"it lacks {missing[0]!r}, so it is of another network or optimiser.")
        try:
            progress = json.loads(
                contents.progress, object_hook=lambda item: entries[item[_ENTRY]] if _ENTRY in item else item
            )
            version, batches = progress["version"], progress["batch_num"]
            if (version, batches) == (_VERSION, self.state.batch_num):
                load_param_into_net(self.state.train_network, entries, strict_load=True)
                return self._restore_progress(progress)
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise _refusal(path, "its record of progress is damaged.") from error
        if version != _VERSION:
            raise _refusal(path, "it needs a newer Mycena.")
        raise _refusal(path, f"its epochs had {batches} steps, and now they have {self.state.batch_num}.")

    def _restore_progress(self, progress: dict[str, Any]) -> None:
        def output(brief: Any) -> Any:
            return brief and Tensor(*brief)

        self.epoch, self.step, steps = (int(progress[name]) for name in ("epoch", "step", "steps"))
        outputs = progress["outputs"]
        self.state.update(
            cur_step_num=steps,
            cur_step_in_epoch=self.step,
            net_outputs=tuple(map(output, outputs["each"])) if isinstance(outputs, dict) else output(outputs),
        )
        if progress["stopped"]:
            self.context.request_stop()
        self.data.iterator.seek(progress["data"])
        streams.resume(progress["streams"])
        np.random.set_state(progress["numpy"])
        version, words, gaussian = progress["python"]
        random.setstate((version, tuple(words), gaussian))
        for name, callback in self._named_callbacks().items():
            if name in progress["callbacks"]:
                callback.resume(progress["callbacks"][name])
