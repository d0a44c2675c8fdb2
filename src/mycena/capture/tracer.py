"""The tracer behind `jit`: tensors from outside become inputs, and writes to them become effects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena.capture.interception import Interceptor
from mycena.common import modes
from mycena.common.data import Concrete, Handle, memory_owner
from mycena.common.dispatch import escaped_error, view_of
from mycena.ir.extents import dense_strides, hint
from mycena.ir.graph import Operator, Value
from mycena.ir.source import Source, user_source
from mycena.primitives import effects


@dataclass
class Reference:
    """A tensor with memory of its own that the function used."""

    tensor: Handle
    data: Concrete
    input: Value
    value: Value
    """What it holds at this point of the trace."""
    is_constant: bool
    """Whether the function itself made it, so that each call must find it as it was made."""
    written: bool = False


class CaptureTracer(modes.Tracer):
    is_capture = True

    def __init__(self, interceptor: Interceptor) -> None:
        super().__init__()
        self.interceptor = interceptor
        self.references: dict[int, Reference] = {}
        self._values: set[Value] = set()
        self._scope = ""
        self.state = self.graph.add(effects.initial_state, (), {}).output

    def source(self) -> Source | None:
        return self._source or user_source(self._scope)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        outer, self._scope = self._scope, f"{self._scope}/{name}".lstrip("/")
        try:
            yield
        finally:
            self._scope = outer

    def callable_for(self, function: Callable[..., Any]) -> Any:
        return self.interceptor.callable_for(function)

    def created(self, thing: object) -> None:
        self.interceptor.observer.fresh[id(thing)] = thing

    def note_array(self, data: Concrete) -> None:
        if modes.state.mode.tracer is self:
            self.created(data)

    def add(
        self, operator: Operator, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        outputs = super().add(operator, inputs, attributes)
        self._values.update(outputs)
        return outputs

    def _effect(self, operator: Operator, *inputs: Value) -> Value:
        (result,) = self.add(operator, (*inputs, self.state), {})
        (self.state,) = self.add(effects.update_state, (self.state, result), {})
        return result

    def reference(self, tensor: Handle) -> Reference:
        if id(tensor) not in self.references:
            data, observer = tensor._data, self.interceptor.observer
            assert isinstance(data, Concrete)
            made_here = (
                id(data) in observer.fresh and id(memory_owner(data.array)) not in observer.array_owners
            )
            input = self.graph.add_input(data.type)
            self.references[id(tensor)] = Reference(
                tensor, data, input, self._effect(effects.load, input), made_here
            )
        return self.references[id(tensor)]

    def read(self, tensor: Handle) -> Value:
        if isinstance(tensor._data, Concrete):
            return self.reference(tensor).value
        if tensor._data not in self._values:
            raise escaped_error()
        return tensor._data

    def write(self, tensor: Handle, value: Value) -> None:
        if not isinstance(tensor._data, Concrete):
            tensor._data = value
            return
        reference = self.reference(tensor)
        reference.value = value
        if not reference.is_constant:
            reference.written = True
            self._effect(effects.assign, reference.input, value)

    def is_contiguous(self, tensor: Handle) -> bool:
        return (tensor._view is None and isinstance(tensor._data, Value)) or _phantom(
            tensor
        ).flags.c_contiguous


def _phantom(tensor: Handle) -> np.ndarray:
    """An array, never read, with the strides that the tensor would have in an eager run."""
    view = view_of(tensor)
    if view is not None:
        assert view.definition.view is not None
        attributes = {name: tuple(map(hint, value)) for name, value in view.attributes.items()}
        return view.definition.view(_phantom(view.base), **attributes)
    if isinstance(tensor._data, Concrete):
        return tensor._data.array  # type: ignore[no-any-return]
    shape = tuple(map(hint, tensor._data.type.shape))
    return np.lib.stride_tricks.as_strided(
        np.empty(1, np.uint8), shape, tuple(map(hint, dense_strides(shape)))
    )
