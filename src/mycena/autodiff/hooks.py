"""Functions that see or replace the gradient of a tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

from mycena.autodiff.callbacks import Gradients, attributes_for, custom_gradient, with_gradient
from mycena.autodiff.linearisation import as_gradient, tensors_in, with_tensors
from mycena.autodiff.transforms import checked_function, one_or_all
from mycena.common import modes
from mycena.common.data import Concrete, Data
from mycena.common.dispatch import as_tensor, current
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.graph import Node, Value
from mycena.ops import core
from mycena.ops.classes import Primitive


class Hook(modes.Observed):
    """A function that is registered in a tuple on its owner, until `remove` or the end of a `with` block."""

    def __init__(
        self,
        owner: Any,
        attribute: str,
        function: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> None:
        self.function: Callable[..., Any] | None = checked_function("a hook", function)
        self.with_kwargs, self.always_call = with_kwargs, always_call
        self.beneath: dict[Data, Data] = {}
        """For a tensor's hook, the tensor's data and what stands for that on the far side of the hook."""
        self._owner, self._attribute = owner, attribute
        others = getattr(owner, attribute, ())
        setattr(owner, attribute, (self, *others) if prepend else (*others, self))

    def remove(self) -> None:
        """Stop calling the function. Removing it again does nothing."""
        self.function = None
        remaining = tuple(hook for hook in getattr(self._owner, self._attribute) if hook is not self)
        setattr(self._owner, self._attribute, remaining)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __call__(self, /, *arguments: Any) -> Any:
        return None if self.function is None else modes.call_user(self.function, *arguments)

    def on_gradient(self, gradient: Any) -> Tensor:
        # A copy, since the same tensor may be the gradient of others too, and the hook may write to it.
        gradient = core.copy(gradient)
        replacement = self(gradient)
        return (
            gradient
            if replacement is None
            else as_gradient("register_hook", replacement, gradient._data.type)
        )


def replaced(name: str, gradients: Gradients, replacement: Any) -> Gradients:
    """The gradients that go on from a hook that was shown `gradients` and returned `replacement`."""
    if replacement is None:
        return gradients
    items = tuple(replacement) if isinstance(replacement, tuple | list) else (replacement,)
    if len(items) != len(gradients):
        raise bad_call(
            ValueError, name, f"{len(gradients)} gradients must be returned, but got {len(items)}."
        )
    return items


def own_copies(gradients: Gradients) -> tuple[Tensor | None, ...]:
    return tuple(None if gradient is None else core.copy(gradient) for gradient in gradients)


class _HookedTensor(Tensor, modes.Observed):
    """Capture lets any plain tensor stand in for another, so one with hooks needs a class of its own."""


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Hook:
    """Call `hook` with the tensor's whole gradient whenever that is computed. It may return another."""
    data, mode = current(as_tensor(tensor, "register_hook")), modes.state.mode
    if isinstance(data, Value):
        if (
            not isinstance(tensor._data, Value)
            or mode.tracer is None
            or data.node not in mode.tracer.graph.nodes
        ):
            modes.refuse_in_capture("a hook is registered on a tensor that was not computed in this graph.")
    elif type(tensor) is Tensor:
        tensor.__class__ = _HookedTensor
    for earlier in getattr(tensor, "_hooks", ()):
        data = earlier.beneath.get(data, data)  # So that hooks run in the order of their registration.
    handle = Hook(tensor, "_hooks", hook)
    # The transforms call the hooks of their own sources. For a computed tensor, a step is slipped in after
    # whatever computed it, so that uses before this call count too.
    attributes = attributes_for("register_hook", 1, functools.partial(_through, handle))
    unhooked: Data = data.twin() if isinstance(data, Concrete) else _slip_in(data, attributes)
    handle.beneath[data] = unhooked
    for tape in mode.tapes:
        for position in reversed(range(len(tape.records))):
            record = tape.records[position]
            if data in record.outputs:
                record.outputs = [unhooked if each is data else each for each in record.outputs]
                step = modes.Record(
                    custom_gradient, attributes, [unhooked], [data], [data, data], record.source
                )
                tape.records.insert(position + 1, step)
                tape.tracked.add(unhooked)
                break
    return handle


def _through(hook: Hook, gradients: Gradients, saved: Sequence[Tensor], needed: Sequence[bool]) -> Gradients:
    return [hook.on_gradient(gradients[0])]


def _slip_in(value: Value, attributes: dict[str, Any]) -> Value:
    """Make `value` the result of a custom gradient of what it was, which is returned."""
    producer, tracer = value.node, modes.state.mode.tracer
    assert producer is not None and tracer is not None
    unhooked = Value(value.type, producer)
    producer.outputs = tuple(unhooked if each is value else each for each in producer.outputs)
    value.node = Node(custom_gradient.operator, [unhooked], attributes, [], producer.source)
    value.node.outputs = (value,)
    tracer.graph.nodes.insert(tracer.graph.nodes.index(producer) + 1, value.node)
    return unhooked


class HookBackward(Primitive):
    """Passes tensors on, and calls `hook_fn` with a tuple of their gradients. It may return others."""

    def __init__(self, hook_fn: Callable[..., Any], cell_id: str = "") -> None:
        self._configure(hook_fn=checked_function("HookBackward", hook_fn), cell_id=cell_id)

    def __call__(self, *args: Any) -> Any:
        return one_or_all(with_tensors(args, with_gradient(self.name, tensors_in(args), (), self._backward)))

    def _backward(self, gradients: Gradients, saved: Sequence[Tensor], needed: Sequence[bool]) -> Gradients:
        shown = own_copies(gradients)
        return replaced(self.name, shown, modes.call_user(self.hook_fn, shown))


class InsertGradientOf(Primitive):
    """Passes a tensor on, and passes its gradient back through `f`."""

    def __init__(self, f: Callable[[Tensor], Tensor | None]) -> None:
        self._configure(f=checked_function("InsertGradientOf", f))

    def __call__(self, x: Tensor) -> Tensor:
        return with_gradient(self.name, [as_tensor(x, self.name)], (), self._backward)[0]

    def _backward(self, gradients: Gradients, saved: Sequence[Tensor], needed: Sequence[bool]) -> Gradients:
        shown = own_copies(gradients)
        return replaced(self.name, shown, modes.call_user(self.f, *shown))
