"""The tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from mycena.common import modes
from mycena.common.data import Concrete, Handle, tensor_class
from mycena.common.dispatch import array_of
from mycena.ir.dtypes import DType
from mycena.ops import elementwise
from mycena.runtime.buffers import allocate


class Tensor(Handle):
    __array_ufunc__ = None
    __hash__ = Handle.__hash__

    def __init__(self, input_data: Any) -> None:
        source = np.asarray(input_data)
        array = allocate(source.shape, source.dtype)
        array[...] = source
        self._data = Concrete.of(array)

    @property
    def shape(self) -> tuple[int, ...]:
        # Symbolic extents stand in for ints.
        return self._data.type.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> DType:
        return self._data.type.dtype

    @property
    def ndim(self) -> int:
        return len(self._data.type.shape)

    @property
    def size(self) -> int:
        return self._data.type.size  # type: ignore[return-value]

    def is_contiguous(self) -> bool:
        tracer = modes.state.mode.tracer
        return tracer.is_contiguous(self) if tracer else array_of(self, "is_contiguous").flags.c_contiguous

    def asnumpy(self) -> np.ndarray:
        return array_of(self, "asnumpy")

    __add__ = __radd__ = elementwise.add
    __mul__ = __rmul__ = elementwise.mul
    __sub__ = elementwise.sub
    __truediv__ = elementwise.div
    __pow__ = elementwise.pow
    __neg__ = elementwise.neg
    __eq__ = elementwise.equal  # type: ignore[assignment]
    __ne__ = elementwise.not_equal  # type: ignore[assignment]
    __lt__ = elementwise.less
    __le__ = elementwise.less_equal
    __gt__ = elementwise.greater
    __ge__ = elementwise.greater_equal
    __and__ = elementwise.bitwise_and
    __or__ = elementwise.bitwise_or
    __invert__ = elementwise.bitwise_not

    def __rsub__(self, other: Any) -> Tensor:
        return elementwise.sub(other, self)

    def __rtruediv__(self, other: Any) -> Tensor:
        return elementwise.div(other, self)


tensor_class(Tensor)
