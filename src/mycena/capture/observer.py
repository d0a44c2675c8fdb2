"""Watches what a function reads from outside and what it changes there, while it is being captured.

Each read becomes a guard. Each change is really made, so that the function sees it, then undone when the
capture ends, and repeated by every compiled call.
"""

from __future__ import annotations

import collections
import enum
import functools
import keyword
import types
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena.capture import trust
from mycena.capture.script import Script, same_array, same_items
from mycena.common.data import Handle, memory_owner
from mycena.common.modes import Observed, refuse_in_capture

ABSENT: Any = object()
CONSTANTS = (int, float, complex, str, bytes, np.generic, range, frozenset)
_CONTAINERS = (list, dict, set)
_MOST_ITEMS = 256
"""Beyond this, a container's items are compared in one sweep and not guarded one by one."""


@dataclass
class Slot:
    """A place outside the function that holds one value: an attribute, a global or a closure's cell."""

    read: Callable[[], Any]
    write: Callable[[Any], None]
    """Given ABSENT, it deletes."""
    initial: Any
    guarded: bool = False
    written: bool = False


@dataclass
class Watched:
    """A container from outside, with what it held at first."""

    container: Any
    path: str
    initial: Any
    guarded: bool = False
    """False for a list that has only been appended to, whose contents do not matter."""

    @property
    def changed(self) -> bool:
        if isinstance(self.container, np.ndarray):
            return not same_array(self.container, self.initial)
        if isinstance(self.container, dict) and not same_items(
            self.container.values(), self.initial.values()
        ):
            return True
        return (
            self.container != self.initial
            if isinstance(self.container, set)
            else not same_items(self.container, self.initial)
        )


def refill(container: Any, contents: Any) -> None:
    if isinstance(container, np.ndarray):
        container[...] = contents
    else:
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(contents)


def _attribute_writer(owner: Any, name: str) -> Callable[[Any], None]:
    return lambda value: delattr(owner, name) if value is ABSENT else setattr(owner, name, value)


class Observer:
    def __init__(self, script: Script, on_class: Callable[[type], None]) -> None:
        self.script = script
        self.paths: dict[int, str] = {}
        """For each object from outside, by id, an expression that gives it at the next call."""
        self.varying: set[int] = set()
        """The tensors that are guarded by type and fetched anew, so that another may take their place."""
        self.fresh: dict[int, object] = {}
        self.slots: dict[tuple[int, str], Slot] = {}
        self.watched: dict[int, Watched] = {}
        self.array_owners: set[int] = set()
        self.busy = False
        """Set while the observer itself reads, or while a write that it has already noted is under way."""
        self._on_class = on_class
        self._alive: list[object] = []

    def is_outside(self, thing: Any) -> bool:
        if isinstance(thing, types.ModuleType):
            return trust.module_origin(thing.__name__) in ("user", "impure")
        return id(thing) in self.paths or (isinstance(thing, Observed) and id(thing) not in self.fresh)

    # Slots

    def attribute_slot(self, owner: Any, name: str) -> Slot:
        key = id(owner), name
        if key not in self.slots:
            self._alive.append(owner)
            read = functools.partial(getattr, owner, name, ABSENT)
            self.busy, busy = True, self.busy
            try:
                self.slots[key] = Slot(read, _attribute_writer(owner, name), read())
            finally:
                self.busy = busy
        return self.slots[key]

    def read_attribute(self, owner: Any, name: str, value: Any, *, appending: bool = False) -> None:
        """Note that `owner.name` was `value`, which may be ABSENT."""
        slot = self.attribute_slot(owner, name)
        holder = self.paths.get(id(owner)) or self.script.constant(owner)
        plain = name.isidentifier() and name.isascii() and value is not ABSENT and not keyword.iskeyword(name)
        path = (
            f"{holder}.{name}"
            if plain
            else f"getattr({holder}, {self.script.constant(name)}, {self.script.constant(ABSENT)})"
        )
        label = getattr(owner, "__name__", None) if isinstance(owner, type | types.ModuleType) else None
        self.read_slot(slot, path, value, f"{label or type(owner).__name__}.{name}", appending=appending)

    def read_slot(
        self, slot: Slot, path: str, value: Any, description: str, *, appending: bool = False
    ) -> None:
        if not slot.guarded and not slot.written:
            slot.guarded = True
            self.observe(path, value, description, appending=appending)
        elif not appending and id(value) in self.watched:
            self._guard_contents(self.watched[id(value)], description)

    # Guards

    def observe(self, path: str, value: Any, description: str, *, appending: bool = False) -> None:
        """Guard that `path` gives `value` again, or something that compiles to the same graph."""
        self.busy, busy = True, self.busy
        try:
            self._observe(path, value, description, appending)
        finally:
            self.busy = busy

    def _observe(self, path: str, value: Any, description: str, appending: bool = False) -> None:
        script, kind = self.script, type(value)
        if value is None or kind is bool or value is ABSENT or isinstance(value, enum.Enum):
            script.require(f"{path} is {script.constant(value)}", description)
        elif isinstance(value, CONSTANTS):
            known = script.constant(value)
            script.require(f"{path} is {known} or same_constant({path}, {known})", description)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType | slice):
            script.require(f"{path} == {script.constant(value)}", description)
            if isinstance(value, types.MethodType):
                self._observe(script.constant(value.__self__), value.__self__, description)
        elif id(value) in self.paths:
            if path != self.paths[id(value)]:
                script.require(f"{path} is {self.paths[id(value)]}", description)
            if id(value) in self.watched and not appending:
                self._guard_contents(self.watched[id(value)], description)
        elif isinstance(value, (tuple, np.ndarray, *_CONTAINERS)) or (
            isinstance(value, Handle) and not isinstance(value, Observed)
        ):
            self._observe_by_contents(script.fetch(path, description), value, description, appending)
        else:
            if path != script.constant(value):
                script.require(f"{path} is {script.constant(value)}", description)
            self.paths[id(value)] = script.constant(value)
            self._observe_object(value, description)

    def _observe_by_contents(self, name: str, value: Any, description: str, appending: bool) -> None:
        script = self.script
        self._alive.append(value)
        script.require(f"type({name}) is {script.constant(type(value))}", f"the type of {description}")
        if isinstance(value, tuple):
            self._guard_items(name, value, description)
            return
        self.paths[id(value)] = name
        if isinstance(value, Handle):
            self.varying.add(id(value))
            signature = script.constant(getattr(value._data, "signature", None))
            script.require(
                f"{name}._data.signature is {signature}", f"the shape, dtype or layout of {description}"
            )
            return
        self._on_class(type(value))
        if isinstance(value, np.ndarray):
            self.array_owners.add(id(memory_owner(value)))
        initial = (
            value.copy()
            if isinstance(value, np.ndarray)
            else next(kind for kind in _CONTAINERS if isinstance(value, kind))(value)
        )
        watched = self.watched[id(value)] = Watched(value, name, initial)
        if not (appending and type(value) is list):
            self._guard_contents(watched, description)

    def _guard_contents(self, watched: Watched, description: str) -> None:
        if watched.guarded:
            return
        watched.guarded = True
        script, name, initial = self.script, watched.path, watched.initial
        if isinstance(initial, np.ndarray):
            script.require(
                f"same_array({name}, {script.constant(initial)})", f"the contents of {description}"
            )
        elif isinstance(initial, set):
            script.require(f"{name} == {script.constant(initial)}", f"the contents of {description}")
        elif isinstance(initial, dict):
            script.require(f"list({name}) == {script.constant(list(initial))}", f"the keys of {description}")
            values = script.fetch(f"list({name}.values())", description)
            self._guard_items(values, list(initial.values()), description, list(initial))
        else:
            self._guard_items(name, initial, description)

    def _guard_items(self, name: str, items: Any, description: str, keys: list[Any] | None = None) -> None:
        script = self.script
        swept = len(items) > _MOST_ITEMS or (
            len(items) > 4 and all(isinstance(item, Observed) for item in items)
        )
        script.require(
            f"same_items({name}, {script.constant(tuple(items))})"
            if swept
            else f"len({name}) == {len(items)}",
            f"the items of {description}",
        )
        for position, item in enumerate(items):
            if not (swept and isinstance(item, CONSTANTS)):
                label = f"{description}[{position if keys is None else repr(keys[position])}]"
                self._observe(script.constant(item) if swept else f"{name}[{position}]", item, label)

    def _observe_object(self, value: Any, description: str) -> None:
        kind = type(value)
        if isinstance(value, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self._observe(self.script.constant(part), part, description)
        elif isinstance(value, types.FunctionType):
            for name in ("__defaults__", "__kwdefaults__") if trust.origin(value) == "user" else ():
                if defaults := getattr(value, name):
                    self._observe(
                        f"{self.script.constant(value)}.{name}", defaults, f"a default of {value.__name__}"
                    )
        elif isinstance(value, type):
            self._on_class(value)
        elif trust.origin(kind) == "user":
            self._on_class(kind)
        elif trust.origin(kind) == "library":
            return
        elif isinstance(value, collections.UserDict | collections.UserList):
            self._observe(f"{self.script.constant(value)}.data", value.data, description)
        elif isinstance(value, Iterator | Sized):
            refuse_in_capture(f"{description} is a {kind.__name__}, whose state cannot be followed.")

    # Changes

    def changes(self) -> tuple[list[tuple[Slot, Any]], list[tuple[Watched, Any]]]:
        """Undo what the function changed outside itself, and say what it was."""
        self.busy = True
        slots = [(slot, slot.read()) for slot in self.slots.values() if slot.written]
        containers = [
            (watched, watched.container.copy()) for watched in self.watched.values() if watched.changed
        ]
        for slot, value in slots:
            if value is not slot.initial:
                slot.write(slot.initial)
        for watched, _ in containers:
            refill(watched.container, watched.initial)
        return slots, containers
