"""The Python state that a branch or a loop's body may change: variables, containers and attributes."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena.capture import trust
from mycena.capture.observer import ABSENT, Observer, Slot, copied, refill, unchanged_contents
from mycena.common.data import Handle

Snapshot = dict[int, Any]


@dataclass
class Place:
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], None]
    is_variable: bool = False
    """Whether it may be left unassigned or unjoinable, because a read of it is seen."""
    is_contents: bool = False
    """Whether `read` gives a copy of a container."""
    on_join: Callable[[], None] = lambda: None


def read_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def write_cell(cell: types.CellType, value: Any) -> None:
    cell.cell_contents = value
    if value is ABSENT:
        del cell.cell_contents


def unchanged(place: Place, first: Any, second: Any) -> bool:
    return unchanged_contents(first, second) if place.is_contents else first is second


class Places:
    """Everything changeable that some functions can reach, with what it held when this was made."""

    def __init__(self, observer: Observer, roots: Iterable[Any]) -> None:
        self._observer = observer
        self.places: dict[int, Place] = {}
        self.before: Snapshot = {}
        self.iterators: list[Any] = []
        self._seen: dict[int, Any] = {}
        with observer.quiet():
            pending = [("a value", root) for root in roots]
            while pending:
                pending += self._visit(*pending.pop())
            self._add_outside(now=True)

    def _add(self, key: object, place: Place, before: Any = None, now: bool = True) -> None:
        self.places[id(key)] = place
        self.before[id(key)] = place.read() if now else before

    def _visit(self, name: str, thing: Any) -> list[tuple[str, Any]]:
        if id(thing) in self._seen or isinstance(thing, Handle | type | types.ModuleType):
            return []
        self._seen[id(thing)] = thing
        if isinstance(thing, types.CellType):
            if (id(thing), "cell_contents") not in self._observer.slots:
                self._add(
                    thing,
                    Place(
                        f"'{name}'",
                        functools.partial(read_cell, thing),
                        functools.partial(write_cell, thing),
                        is_variable=True,
                    ),
                )
                return [(name, read_cell(thing))]
            return []
        if self._observer.is_outside(thing):
            return []  # The observer follows it.
        if isinstance(thing, types.FunctionType):
            return list(zip(thing.__code__.co_freevars, thing.__closure__ or ()))
        if isinstance(thing, types.MethodType | types.BuiltinMethodType):
            return [(name, thing.__self__), (name, getattr(thing, "__func__", None))]
        if isinstance(thing, functools.partial):
            return [(name, part) for part in (thing.func, thing.args, thing.keywords)]
        if isinstance(thing, list | dict | set | np.ndarray):
            self._add(thing, _contents(f"'{name}'", thing))
        if isinstance(thing, tuple | list | dict):
            return [(name, item) for item in (thing.values() if isinstance(thing, dict) else thing)]
        if isinstance(thing, Iterator) or hasattr(thing, "popleft"):
            self.iterators.append(thing)
        plain = (
            trust.origin(type(thing)) == "user"
            or isinstance(thing, types.SimpleNamespace)
            or id(thing) in self._observer.fresh
        )
        return [(name, vars(thing))] if plain and hasattr(thing, "__dict__") else []

    def _add_outside(self, *, now: bool) -> None:
        """What the observer first meets inside a body had, before it, the value that it was found with."""
        observer = self._observer
        for slot in observer.slots.values():
            if slot.written and id(slot) not in self.places:
                place = Place(
                    slot.description,
                    slot.read,
                    slot.write,
                    on_join=functools.partial(_settle, observer, slot),
                )
                self._add(slot, place, slot.initial, now)
        for watched in observer.watched.values():
            if id(watched.container) not in self.places:
                self._add(
                    watched.container, _contents(watched.description, watched.container), watched.initial, now
                )

    def snapshot(self) -> Snapshot:
        with self._observer.quiet():
            self._add_outside(now=False)
            return {key: place.read() for key, place in self.places.items()}

    def restore(self, snapshot: Snapshot) -> None:
        present = self.snapshot()
        with self._observer.quiet():
            for key, place in self.places.items():
                if not unchanged(place, present[key], wanted := snapshot.get(key, self.before[key])):
                    place.write(wanted)


def _contents(name: str, container: Any) -> Place:
    return Place(
        name, functools.partial(copied, container), functools.partial(refill, container), is_contents=True
    )


def _settle(observer: Observer, slot: Slot) -> None:
    """A path that leaves a slot alone passes its first value on, as it is."""
    observer.read_slot(slot, slot.initial, exact=True)
