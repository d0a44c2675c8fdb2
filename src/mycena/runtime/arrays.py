"""Arrays in an accelerator's memory, with as much of NumPy's interface as tensors use."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from mycena.runtime.placement import Accelerator


class Flags(NamedTuple):
    c_contiguous: bool
    writeable: bool = True


_DENSE = Flags(True)


class DeviceArray:
    __slots__ = ("device", "base", "address", "shape", "dtype", "flags", "_strides", "__weakref__")

    def __init__(
        self,
        device: Accelerator,
        base: object,
        address: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...] | None = None,
    ) -> None:
        self.device = device
        self.base = base
        """What keeps the memory from being freed."""
        self.address = address
        """That of the first element."""
        self.shape = shape
        self.dtype = dtype
        self._strides = strides
        self.flags = _DENSE if strides is None else Flags(self._outline().flags.c_contiguous)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device.name})"

    @property
    def strides(self) -> tuple[int, ...]:
        return self._outline().strides

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def _outline(self) -> np.ndarray:
        """A NumPy array at the same address, to work out views and overlaps. Reading it would crash."""
        interface = {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": self._strides,
            "typestr": f"|V{self.dtype.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def viewed(self, view: Callable[..., np.ndarray], **attributes: Any) -> DeviceArray:
        """The view that a function of NumPy arrays takes. It must not be one that copies."""
        outline = view(self._outline(), **attributes)
        address = outline.ctypes.data if outline.size else self.address
        return DeviceArray(self.device, self.base, address, outline.shape, self.dtype, outline.strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.device.download(self), dtype)

    def item(self) -> Any:
        return self.device.download(self).item()

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is np.may_share_memory:
            first, second = arguments
            together = type(first) is type(second) and first.device is second.device
            return together and function(first._outline(), second._outline())
        if function is np.copyto:
            target, source = arguments
            if isinstance(target, DeviceArray):
                return target.device.assign(target, source)
            return function(target, np.asarray(source))
        return NotImplemented
