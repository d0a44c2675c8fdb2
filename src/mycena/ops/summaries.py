"""Operators that hand values to the open `SummaryRecord`. Compiled code does so each time that it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from mycena.common import modes
from mycena.common.dispatch import as_tensor
from mycena.common.errors import bad_call
from mycena.ir.extents import Shape, product
from mycena.ops import core
from mycena.ops.classes.base import Primitive

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["HistogramSummary", "ImageSummary", "ScalarSummary", "TensorSummary"]

listeners: list[Callable[[str, str, np.ndarray], None]] = []
"""Each is given the kind of summary, its name and its value."""


def check(owner: str, plugin: str, name: str, shape: Shape) -> None:
    if not isinstance(name, str) or not name:
        raise bad_call(ValueError, owner, f"the name must be a string that is not empty, but got {name!r}.")
    if plugin == "scalar" and product(shape) != 1:
        raise bad_call(ValueError, owner, f"a scalar must have one element, but its shape is {shape}.")
    if plugin == "image" and (len(shape) != 4 or not any(channels in (1, 3) for channels in shape[1::2])):
        message = f"images must be a batch with 1 or 3 channels first or last, but the shape is {shape}."
        raise bad_call(ValueError, owner, message)


class _Summary(Primitive):
    _plugin: str

    def __call__(self, name: str, value: Tensor) -> None:
        owner, plugin = type(self).__name__, self._plugin
        check(owner, plugin, name, as_tensor(value, owner).shape)

        def emit(array: np.ndarray) -> None:
            for listener in listeners:
                listener(plugin, name, array)

        if modes.state.mode.tracer is not None:
            core.host_call(core.stop_gradient(value), function=emit, results=())
        elif listeners:
            emit(np.array(value))


class ScalarSummary(_Summary):
    """Records one number under a name."""

    _plugin = "scalar"


class ImageSummary(_Summary):
    """Records a batch of images under a name."""

    _plugin = "image"


class TensorSummary(_Summary):
    """Records a whole tensor under a name."""

    _plugin = "tensor"


class HistogramSummary(_Summary):
    """Records the distribution of a tensor's elements under a name."""

    _plugin = "histogram"
