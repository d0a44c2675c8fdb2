"""Turns a Python `if`, loop or recursive call whose course depends on a tensor into a node of the graph.

Each body is traced from the same starting state, in a block of its own. Whatever differs afterwards,
in Python's state or in tensors that were written, becomes a result of the node. A loop or a recursive
function is traced again, with what changed made general, until nothing more does.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

from mycena.capture import joining
from mycena.capture.joining import VARIES, Form, describe, flatten, join, value_of
from mycena.capture.observer import ABSENT
from mycena.capture.places import Places, Snapshot, unchanged
from mycena.capture.statements import NO_NAMES, PREFIX, RESULT, RETURNED, Names, is_body
from mycena.capture.tracer import Block, CaptureTracer
from mycena.common import modes
from mycena.common.data import Handle, wrap
from mycena.common.dispatch import Definition
from mycena.common.errors import CaptureError
from mycena.common.modes import refuse_in_capture
from mycena.common.tensor import Tensor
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

    @property
    def handles(self) -> list[Handle]:
        return [handle for handle, _ in self.written.values()]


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

    def _fail(self, error: Exception) -> NoReturn:
        self.tracer.refusal = error
        raise error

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

    @contextmanager
    def _at_end_of(self, places: Places, path: _Path) -> Iterator[None]:
        places.restore(path.state)
        try:
            with self.tracer.inside(path.block):
                for handle, value in path.written.values():
                    self.tracer.hold(handle, value)
                yield
        finally:
            places.restore(places.before)

    def _joined(self, places: Places, key: int, first: Form, second: Form) -> Form:
        place = places.places[key]
        form = join(first, second, "the result" if place.name == f"'{RESULT}'" else place.name)
        if not place.is_variable and (form.kind == "broken" or form.optional):
            partial = TypeError(f"{place.name} is set on only some paths.")
            self._fail(form.type if form.kind == "broken" else partial)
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
                overwrite(cast(Tensor, handle), wrap(next(values)), "assignment")

    def _held(self, handles: Sequence[Handle]) -> list[Value]:
        return [self.tracer.held_by(handle) for handle in handles]

    def _state(self, handles: Sequence[Handle], forms: Forms, snapshot: Snapshot) -> list[Value]:
        """The values that `_write_back` and then `_store` take."""
        variables = (value for key, form in forms.items() for value in flatten(form, snapshot[key]))
        return [*self._held(handles), *variables]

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
        paths = self._trace_arms(places, bodies)
        if len(paths) == 1:
            # This trace only serves to learn a recursive function's result, and will be thrown away.
            places.restore(paths[0].state)
            self.tracer.adopt(paths[0].block, paths[0].written.values())
            return paths[0].result
        left = _left_by(places, paths, _own_cells([*bodies, *roots], names), names)
        forms, result = self._join_arms(places, paths, left)
        handles = list({id(handle): handle for path in paths for handle in path.handles}.values())
        outputs = []
        for path, state in zip(paths, left):
            with self._at_end_of(places, path):
                outputs.append([*self._state(handles, forms, state), *flatten(result, path.result)])
        free = (value for path, each in zip(paths, outputs) for value in path.block.free_values(each))
        captured = list(dict.fromkeys(free))
        arms = tuple(path.block.graph_over(captured, each) for path, each in zip(paths, outputs))
        values = _applied(control.cond, [condition, *captured], arms=arms)
        self._write_back(handles, values)
        self._store(places, forms, values)
        return self._built(places, result, values)

    def _trace_arms(self, places: Places, bodies: Sequence[Callable[[], Any]]) -> list[_Path]:
        """An arm is left out if it recurses before anything is known of the result."""
        paths = []
        for body in bodies:
            with suppress(_NoBaseCaseYet):
                paths.append(self._trace(places, body))
        if not paths:
            raise _NoBaseCaseYet
        return paths

    def _join_arms(self, places: Places, paths: list[_Path], left: list[Snapshot]) -> tuple[Forms, Form]:
        """The forms of what the arms changed, and of their result."""
        results, states = [], []
        for path, state in zip(paths, left):
            with self._at_end_of(places, path):
                results.append(describe(path.result))
                states.append({key: describe(value) for key, value in state.items()})
        forms = {key: self._joined(places, key, form, states[1][key]) for key, form in states[0].items()}
        result = join(results[0], results[1], "the value of this expression")
        if result.kind == "broken":
            self._fail(result.type)
        return forms, result

    # Loops

    def loop(self, flag: Handle, body: Callable[[], Any], roots: Sequence[Any], names: Names) -> None:
        """`while flag: flag = body()`."""
        condition, places = _flag(flag), self._places(*roots)
        unread = {key for key, name in _own_cells(roots, names).items() if name in names.unread}
        try:
            path, forms = self._trace_until_stable(places, body, unread)
        except _NoBaseCaseYet:
            return
        with self._at_end_of(places, path):
            outputs = [path.result, *self._state(path.handles, forms, path.state)]
        captured = path.block.free_values(outputs)
        with self.tracer.without_aliasing():
            initial = [condition, *self._state(path.handles, forms, places.before)]
        graph = path.block.graph_over(captured, outputs)
        values = _applied(control.while_, [*initial, *captured], body=graph)
        next(values)  # The condition, which is now false.
        self._write_back(path.handles, values)
        self._store(places, forms, values)

    def _trace_until_stable(
        self, places: Places, body: Callable[[], Any], unread: set[int]
    ) -> tuple[_Path, Forms]:
        """An iteration that leaves things in the forms that it found them in, and those forms."""
        forms: Forms = {}
        handles: list[Handle] = []
        for _ in range(_MOST_TRACES):
            path, entry = self._trace_iteration(places, body, handles, forms)
            changed = [
                key
                for key, place in places.places.items()
                if key in forms or not unchanged(place, entry.get(key, places.before[key]), path.state[key])
                if not (key in unread and places.before[key] is ABSENT)
            ]
            with self._at_end_of(places, path):
                ends = {key: describe(path.state[key]) for key in changed}
            widened = {
                key: self._joined(places, key, forms.get(key) or describe(places.before[key]), end)
                for key, end in ends.items()
            }
            if widened == forms and len(path.handles) == len(handles):
                return path, widened
            forms, handles = widened, path.handles
        self._fail(CaptureError("The types of this loop's variables change with every iteration."))

    def _trace_iteration(
        self, places: Places, body: Callable[[], Any], handles: list[Handle], forms: Forms
    ) -> tuple[_Path, Snapshot]:
        """Also gives the state that it started from."""
        block, entry = Block(), {}

        def iteration() -> Value:
            block.add_input(TensorType(bool_, ()))
            inputs = map(block.add_input, _types([], handles, forms))
            for handle in handles:
                self.tracer.hold(handle, next(inputs))
            self._store(places, forms, inputs)
            entry.update(places.snapshot())
            return _flag(body())

        return self._trace(places, iteration, block), entry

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
        if self.tracer.may_overlap(_origins(form), recursion.written):
            # The procedure gets copies of its arguments, which such a write would not reach.
            refuse_in_capture("A function that recurses on a tensor's value writes to an argument's memory.")
        operands = [
            *flatten(form, (arguments, keywords)),
            *self._held(recursion.written),
            *recursion.captured,
        ]
        values = _applied(control.call, operands, function=recursion.function)
        self._write_back(recursion.written, values)

        def on_new(thing: Any, origins: tuple[Any, ...]) -> None:
            self.tracer.stands_for(thing, (*_origins(form), *origins) if isinstance(thing, Handle) else ())

        return joining.build(recursion.result, values, on_new)

    def _define(self, function: Any, form: Form, recursion: _Recursion) -> None:
        places = self._places(function, _constants(form))
        for _ in range(_MOST_TRACES):
            block = Block()
            body = functools.partial(self._invoke, function, form, recursion.written, block)
            path = self._trace(places, body, block)
            for key, place in places.places.items():
                if not unchanged(place, places.before[key], path.state[key]):
                    refuse_in_capture(f"A function that recurses on a tensor's value changes {place.name}.")
            with self._at_end_of(places, path):
                found = joining.opened(describe(path.result), numbers=False)
                result = found if recursion.result is None else join(recursion.result, found, "the result")
                if result.kind == "broken":
                    self._fail(result.type)
                outputs = [*self._held(path.handles), *flatten(result, path.result)]
            written = path.handles
            captured = list(dict.fromkeys([*recursion.captured, *block.free_values(outputs)]))
            same_operands = (len(written), len(captured)) == (len(recursion.written), len(recursion.captured))
            if recursion.function and result == recursion.result and same_operands:
                recursion.result, recursion.function.graph = result, block.graph_over(captured, outputs)
                return
            parameters = (*_types(joining.types_of(form), written, {}), *(value.type for value in captured))
            results = tuple(_types([], written, {0: result}))
            recursion.function = Function(function.__name__, parameters, results)
            recursion.result, recursion.written, recursion.captured = result, written, captured
        refuse_in_capture("The types of this recursive function keep changing from one call to the next.")

    def _invoke(self, function: Any, form: Form, written: list[Handle], block: Block) -> Any:
        """Call `function` on new inputs of `block`."""
        inputs = map(block.add_input, _types(joining.types_of(form), written, {}))
        parameters: list[Any] = []
        arguments, keywords = joining.build(form, inputs, lambda thing, _: parameters.append(thing))
        before = [(getattr(each, "_data", None), describe(each)) for each in parameters]
        for handle in written:
            self.tracer.hold(handle, next(inputs))
        result = function(*arguments, **keywords)
        for parameter, (data, was) in zip(parameters, before):
            if getattr(parameter, "_data", None) is not data or describe(parameter) != was:
                refuse_in_capture("A function that recurses on a tensor's value changes an argument.")
        return result


def _applied(definition: Definition, operands: Sequence[Value], **attributes: Any) -> Iterator[Value]:
    return iter(cast(Sequence[Value], definition.apply(operands, attributes)))


def _flag(condition: Any) -> Value:
    return value_of(core.cast(condition, dtype=bool_))


def _left_by(places: Places, paths: list[_Path], own: dict[int, str], names: Names) -> list[Snapshot]:
    """What each path leaves in the places that any of them changed, or ABSENT where that cannot matter."""
    states = [places.before | path.state for path in paths]
    changed = [
        key
        for key, place in places.places.items()
        if not all(unchanged(place, places.before[key], state[key]) for state in states)
    ]
    unread = {key for key, name in own.items() if name in names.unread}
    variables = {key for key, name in own.items() if not name.startswith(PREFIX)}
    left = []
    for state in states:
        # A path that has returned has no more use for its variables.
        has_returned = any(name == RETURNED and state.get(key) is True for key, name in own.items())
        dead = unread | variables if has_returned else unread
        left.append({key: ABSENT if key in dead else state[key] for key in changed})
    return left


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
