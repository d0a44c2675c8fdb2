"""Turns a Python `if`, loop or recursive call whose course depends on a tensor into a node of the graph.

Each body is traced from the same starting state, in a block of its own. Whatever differs afterwards,
in Python's state or in tensors that were written, becomes a result of the node. A loop or a recursive
function is traced again, with what changed made general, until nothing more does.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mycena.capture import joining
from mycena.capture.joining import VARIES, Form, describe, flatten, join
from mycena.capture.observer import ABSENT
from mycena.capture.places import Places, Snapshot, unchanged
from mycena.capture.statements import NO_NAMES, PREFIX, RESULT, RETURNED, Names, is_body
from mycena.capture.tracer import Block, CaptureTracer
from mycena.common import modes
from mycena.common.data import Handle, wrap
from mycena.common.dispatch import current
from mycena.common.modes import refuse_in_capture
from mycena.ir.dtypes import bool_
from mycena.ir.graph import Function, TensorType, Value, exact_key
from mycena.ops import control, core
from mycena.ops.mutation import overwrite

_MOST_TRACES = 12

Forms = dict[int, Form]


class _NoBaseCaseYet(BaseException):
    """A recursive call was reached before any path had shown what the function returns."""


@dataclass
class _Path:
    """A traced body, and the state that it left."""

    block: Block
    state: Snapshot
    written: dict[int, tuple[Handle, Value]]
    result: Any


@dataclass
class _Recursion:
    """What is known so far of a function that calls itself."""

    result: Form | None = None
    function: Function | None = None
    captured: list[Value] = field(default_factory=list)
    written: list[Handle] = field(default_factory=list)


class Flow:
    def __init__(self, tracer: CaptureTracer) -> None:
        self.tracer = tracer
        self._recursions: dict[Hashable, _Recursion] = {}

    # Tracing bodies

    def _places(self, *roots: Any) -> Places:
        places = Places(self.tracer.observer, roots)
        if places.iterators:
            refuse_in_capture("An iterator is used under a condition that depends on a tensor.")
        return places

    def _trace(self, places: Places, body: Callable[[], Any], block: Block | None = None) -> _Path:
        """Run `body` in a block, and put everything back as it was."""
        block = block or Block()
        block.callers = _running_code()
        try:
            with self.tracer.inside(block):
                try:
                    result = body()
                except Exception as error:
                    # The user's own handler must not see what only one path raises.
                    self.tracer.refusal = self.tracer.refusal or error
                    raise
                written = {
                    key: (handle, self.tracer.held_by(handle)) for key, (handle, _) in block.written.items()
                }
                return _Path(block, places.snapshot(), written, result)
        finally:
            places.restore(places.before)

    def _at_end_of(self, places: Places, path: _Path, action: Callable[[], Any]) -> Any:
        places.restore(path.state)
        try:
            with self.tracer.inside(path.block):
                for handle, value in path.written.values():
                    self.tracer.hold(handle, value)
                return action()
        finally:
            places.restore(places.before)

    def _joined(self, places: Places, key: int, first: Form, second: Form) -> Form:
        place = places.places[key]
        form = join(first, second, "the result" if place.name == f"'{RESULT}'" else place.name)
        if not place.is_variable and (form.kind == "broken" or form.optional):
            self.tracer.refusal = (
                form.type if form.kind == "broken" else TypeError(f"{place.name} is set on only some paths.")
            )
            raise self.tracer.refusal
        place.on_join()
        return form

    def _built(self, places: Places, form: Form, values: Iterator[Value]) -> Any:
        def on_new(thing: Any, origins: tuple[Any, ...]) -> None:
            # A container that a body made has no other name.
            self.tracer.stands_for(
                thing, [each for each in origins if isinstance(each, Handle) or id(each) in places.places]
            )

        return joining.build(form, values, on_new)

    def _store(self, places: Places, forms: Forms, values: Iterator[Value]) -> None:
        built = {key: self._built(places, form, values) for key, form in forms.items()}
        with self.tracer.observer.quiet():
            for key, value in built.items():
                places.places[key].write(value)

    def _write_back(self, handles: Sequence[Handle], values: Iterator[Value]) -> None:
        for handle in handles:
            if any(id(handle) in tape.weights for tape in modes.state.mode.tapes):
                refuse_in_capture(
                    "A weight that is being differentiated is assigned under a tensor's condition."
                )
            with self.tracer.without_aliasing():
                overwrite(handle, wrap(next(values)), "assignment")  # type: ignore[arg-type]

    def _held(self, handles: Sequence[Handle]) -> list[Value]:
        return [self.tracer.held_by(handle) for handle in handles]

    # Branches

    def branch(
        self,
        flag: Handle,
        bodies: Sequence[Callable[[], Any]],
        roots: Sequence[Any] = (),
        names: Names = NO_NAMES,
    ) -> Any:
        """What the first body returns if `flag` holds, and otherwise what the second does."""
        condition, places = _flag(flag), self._places(*bodies, *roots)
        paths = []
        for body in bodies:
            try:
                paths.append(self._trace(places, body))
            except _NoBaseCaseYet:
                if body is bodies[-1] and not paths:
                    raise
        if len(paths) == 1:
            # This trace only serves to learn a recursive function's result, and will be thrown away.
            places.restore(paths[0].state)
            self.tracer.adopt(paths[0].block, paths[0].written.values())
            return paths[0].result

        def left(path: _Path, key: int) -> Any:
            return path.state.get(key, places.before[key])

        changed = [
            key
            for key, place in places.places.items()
            if not all(unchanged(place, places.before[key], left(path, key)) for path in paths)
        ]
        own = _own_cells([*bodies, *roots], names)
        returned = {
            id(path): any(name == RETURNED and left(path, key) is True for key, name in own.items())
            for path in paths
        }

        def relevant(path: _Path, key: int) -> Any:
            """A path that has returned has no more use for its variables, nor any path for those never read."""
            name = own.get(key)
            finished = returned[id(path)] and name not in (None, RESULT) and not str(name).startswith(PREFIX)
            return ABSENT if finished or name in names.unread else left(path, key)

        described = [
            self._at_end_of(
                places,
                path,
                lambda path=path: (
                    describe(path.result),
                    {key: describe(relevant(path, key)) for key in changed},
                ),
            )  # type: ignore[misc]
            for path in paths
        ]
        forms = {
            key: self._joined(places, key, described[0][1][key], described[1][1][key]) for key in changed
        }
        result = join(described[0][0], described[1][0], "the value of this expression")
        if result.kind == "broken":
            self.tracer.refusal = result.type
            raise result.type
        handles = list({key: handle for path in paths for key, (handle, _) in path.written.items()}.values())

        def outputs(path: _Path) -> list[Value]:
            variables = (value for key, form in forms.items() for value in flatten(form, relevant(path, key)))
            return [*self._held(handles), *variables, *flatten(result, path.result)]

        results = [self._at_end_of(places, path, lambda path=path: outputs(path)) for path in paths]  # type: ignore[misc]
        captured = list(
            dict.fromkeys(
                value for path, values in zip(paths, results) for value in path.block.free_values(values)
            )
        )
        arms = tuple(path.block.graph_over(captured, values) for path, values in zip(paths, results))
        values = iter(control.cond.apply([condition, *captured], {"arms": arms}))
        self._write_back(handles, values)  # type: ignore[arg-type]
        self._store(places, forms, values)  # type: ignore[arg-type]
        return self._built(places, result, values)  # type: ignore[arg-type]

    # Loops

    def loop(self, flag: Handle, body: Callable[[], Any], roots: Sequence[Any], names: Names) -> None:
        """`while flag: flag = body()`."""
        condition, places = _flag(flag), self._places(*roots)
        own = _own_cells(roots, names)
        forms: Forms = {}
        handles: list[Handle] = []

        def iteration() -> Any:
            inputs = (block.add_input(type) for type in _types([TensorType(bool_, ())], handles, forms))
            next(inputs)
            for handle in handles:
                self.tracer.hold(handle, next(inputs))
            self._store(places, forms, inputs)
            entry.update(places.snapshot())
            return _flag(body())

        for _ in range(_MOST_TRACES):
            block = Block()
            entry: Snapshot = {}
            try:
                path = self._trace(places, iteration, block)
            except _NoBaseCaseYet:
                return
            changed = [
                key
                for key, place in places.places.items()
                if key in forms or not unchanged(place, entry.get(key, places.before[key]), path.state[key])
                if not (places.before[key] is ABSENT and own.get(key) in names.unread)
            ]
            ends = self._at_end_of(places, path, lambda: {key: describe(path.state[key]) for key in changed})  # noqa: B023
            widened = {
                key: self._joined(places, key, forms.get(key) or describe(places.before[key]), ends[key])
                for key in changed
            }
            written = [handle for handle, _ in path.written.values()]
            stable = widened == forms and len(written) == len(handles)
            forms, handles = widened, written
            if stable:
                break
        else:
            refuse_in_capture(
                "The types of this loop's variables keep changing from one iteration to the next."
            )

        def state(first: Value, snapshot: Snapshot) -> list[Value]:
            return [
                first,
                *self._held(handles),
                *(value for key, form in forms.items() for value in flatten(form, snapshot[key])),
            ]

        results = self._at_end_of(places, path, lambda: state(path.result, path.state))
        captured = block.free_values(results)
        with self.tracer.without_aliasing():
            initial = state(condition, places.before)
        values = iter(
            control.while_.apply([*initial, *captured], {"body": block.graph_over(captured, results)})[1:]
        )
        self._write_back(handles, values)  # type: ignore[arg-type]
        self._store(places, forms, values)  # type: ignore[arg-type]

    # Recursion

    def is_recursive(self, function: Any) -> bool:
        """Whether calling `function` now would be recursion under a condition that depends on a tensor."""
        return bool(self.tracer.blocks) and function.__code__ in self.tracer.blocks[-1].callers

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        form = joining.opened(describe((arguments, keywords)), numbers=self.tracer.observer.generality > 1)
        key = function, _identity(form)
        self.tracer.observer.generaliser.used = True
        if key not in self._recursions:
            self._recursions[key] = _Recursion()
            try:
                self._define(function, form, self._recursions[key])
            finally:
                recursion = self._recursions.pop(key)
        else:
            recursion = self._recursions[key]
        if recursion.result is None:
            raise _NoBaseCaseYet
        operands = [
            *flatten(form, (arguments, keywords)),
            *self._held(recursion.written),
            *recursion.captured,
        ]
        values = iter(control.call.apply(operands, {"function": recursion.function}))
        self._write_back(recursion.written, values)  # type: ignore[arg-type]
        sources = _origins(form)
        return joining.build(
            recursion.result,
            values,
            lambda thing, _: self.tracer.stands_for(thing, sources if isinstance(thing, Handle) else ()),
        )  # type: ignore[arg-type]

    def _define(self, function: Any, form: Form, recursion: _Recursion) -> None:
        places = self._places(function, _constants(form))

        def body() -> Any:
            inputs = (block.add_input(type) for type in _types(joining.types_of(form), recursion.written, {}))
            parameters: list[tuple[Any, Form]] = []
            arguments, keywords = joining.build(
                form, inputs, lambda thing, _: parameters.append((thing, describe(thing)))
            )
            before = [getattr(thing, "_data", None) for thing, _ in parameters]
            for handle in recursion.written:
                self.tracer.hold(handle, next(inputs))
            result = function(*arguments, **keywords)
            if any(
                getattr(thing, "_data", None) is not data or describe(thing) != was
                for (thing, was), data in zip(parameters, before)
            ):
                refuse_in_capture(
                    "A function that recurses on a tensor's value changes one of its arguments."
                )
            return result

        for _ in range(_MOST_TRACES):
            block = Block()
            path = self._trace(places, body, block)
            for key, place in places.places.items():
                if not unchanged(place, places.before[key], path.state[key]):
                    refuse_in_capture(f"A function that recurses on a tensor's value changes {place.name}.")
            found = joining.opened(
                self._at_end_of(places, path, lambda: describe(path.result)), numbers=False
            )
            result = found if recursion.result is None else join(recursion.result, found, "the result")
            if result.kind == "broken":
                self.tracer.refusal = result.type
                raise result.type
            written = [handle for handle, _ in path.written.values()]
            outputs = self._at_end_of(
                places, path, lambda: [*self._held(written), *flatten(result, path.result)]
            )
            captured = list(dict.fromkeys([*recursion.captured, *block.free_values(outputs)]))
            if (
                recursion.function
                and result == recursion.result
                and (len(written), len(captured)) == (len(recursion.written), len(recursion.captured))
            ):
                recursion.result, recursion.function.graph = result, block.graph_over(captured, outputs)
                return
            parameters = (*_types(joining.types_of(form), written, {}), *(value.type for value in captured))
            recursion.function = Function(
                function.__name__, parameters, tuple(_types([], written, {0: result}))
            )
            recursion.result, recursion.written, recursion.captured = result, written, captured
        refuse_in_capture("The types of this recursive function keep changing from one call to the next.")


def _flag(condition: Any) -> Value:
    tensor = core.cast(condition, dtype=bool_)
    return current(tensor)  # type: ignore[return-value]


def _types(first: Any, handles: Sequence[Handle], forms: Forms) -> list[TensorType]:
    written = (TensorType(*handle._data.type[:2]) for handle in handles)
    return [*first, *written, *(type for form in forms.values() for type in joining.types_of(form))]


def _own_cells(bodies: Sequence[Any], names: Names) -> dict[int, str]:
    """The variables, by the ids of their cells, that only the statement's own function can see."""
    functions = (body for body in bodies if is_body(getattr(body, "__code__", None)))
    cells = (pair for body in functions for pair in zip(body.__closure__ or (), body.__code__.co_freevars))
    return {id(cell): name for cell, name in cells if name in names.own}


def _identity(form: Form) -> Hashable:
    if form.thing is VARIES:
        return form.type, form.keys, tuple(map(_identity, form.items))
    return exact_key(form.thing) if isinstance(form.thing, int | float | str) else id(form.thing)


def _constants(form: Form) -> list[Any]:
    return (
        [thing for item in form.items for thing in _constants(item)] if form.thing is VARIES else [form.thing]
    )


def _origins(form: Form) -> tuple[Any, ...]:
    return (
        form.origins
        if form.kind == "tensor"
        else tuple(origin for item in form.items for origin in _origins(item))
    )


def _running_code() -> set[Any]:
    frame: Any = sys._getframe(1)
    running = set()
    while frame is not None:
        running.add(frame.f_code)
        frame = frame.f_back
    return running
