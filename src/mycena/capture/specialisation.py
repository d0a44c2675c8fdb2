"""One capture of a function: its graph, its program, and the generated function that guards and calls it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena.capture.flow import Flow
from mycena.capture.generality import Generaliser, Generality, History
from mycena.capture.interception import Interceptor
from mycena.capture.numbers import Number
from mycena.capture.observer import ARGUMENTS, refill
from mycena.capture.results import Rebuilder
from mycena.capture.script import Script
from mycena.capture.tracer import CaptureTracer, Reference
from mycena.common import modes
from mycena.common.data import Concrete, creation_listeners, memory_owner, signature, wrap
from mycena.common.dispatch import Composite, Definition
from mycena.common.errors import CaptureError
from mycena.common.tensor import Tensor
from mycena.ir.graph import Graph, TensorType
from mycena.ops.control import applied, as_tuple
from mycena.ops.mutation import overwrite
from mycena.passes.state import state_to_values
from mycena.runtime.program import Program

_MOST_BINDINGS = 256

EAGER: Any = object()
"""What a specialisation gives when its guards hold but the call must be made eagerly."""


@dataclass
class Specialisation:
    script: Script
    call: Callable[[tuple[Any, ...], dict[str, Any]], Any]
    """Gives the function's result, or MISS, or EAGER."""
    graph: Graph | None = None
    program: Program | None = None
    refusal: Exception | None = None
    """Why there is no program."""
    is_general: bool = False


def specialise(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any], history: History
) -> Specialisation:
    """Capture and compile a call. Nothing that the function would change is changed yet."""
    generality = history.generality
    while True:
        specialisation, could_differ = _attempt(function, arguments, keywords, history)
        if specialisation.refusal is None:
            return specialisation
        if not could_differ or history.generality == Generality.NOTHING:
            history.generality = generality
            return specialisation
        history.generality = Generality(history.generality - 1)


def _attempt(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any], history: History
) -> tuple[Specialisation, bool]:
    """Also gives whether anything was left open that a less general capture would know."""
    script, tracer = Script(), CaptureTracer()
    generaliser = Generaliser(script, history)
    tracer.interceptor, tracer.flow = Interceptor(script, generaliser), Flow(tracer)
    tracer.observer = tracer.interceptor.observer
    try:
        rebuilder, result = _trace(tracer, function, arguments, dict(keywords))
        references = list(tracer.references.values())
        _refuse_overlap(references)
    except Exception as error:
        # Running eagerly either works, or raises just as the function does, having done just as much.
        script.act(f"return {script.constant(EAGER)}")
        return Specialisation(script, script.build(), refusal=tracer.refusal or error), generaliser.used
    graph = tracer.graph
    graph.outputs = [*rebuilder.outputs, tracer.state]
    strides = {
        each.input: layout for each in references if (layout := each.data.signature.strides) is not None
    }
    program = Program(graph, generaliser.symbols if generaliser.sizes else None, strides)
    _write_launch(tracer, references, program)
    for statement in (*rebuilder.statements, f"return {result}"):
        script.act(statement)
    return Specialisation(script, script.build(), graph, program, is_general=generaliser.used), False


def _trace(
    tracer: CaptureTracer, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Rebuilder, str]:
    observer = tracer.observer
    script = observer.script
    creation_listeners.append(tracer.note_array)
    with tracer.interceptor.installed(), modes.tracing(tracer):
        try:
            arguments = observer.observe("arguments", arguments, "arguments", key=ARGUMENTS)
            if keywords:
                observer.observe("keywords", keywords, "keywords", key=ARGUMENTS)
            else:
                script.require("not keywords", "the keywords")
            observer.observe(script.constant(function), function, "the function")
            result = modes.call_user(function, *arguments, **keywords)
            tracer.finish()
        finally:
            creation_listeners.remove(tracer.note_array)
            slots, containers = observer.changes()
        if tracer.refusal is not None:
            raise tracer.refusal
        rebuilder = Rebuilder(tracer, [result, *(value for _, value in (*slots, *containers))])
        for slot, value in slots:
            if value is not slot.initial or not slot.guarded:
                rebuilder.statements.append(f"{script.constant(slot.write)}({rebuilder.expression(value)})")
        for watched, contents in containers:
            if watched.guarded:
                statement = f"{script.constant(refill)}({watched.path}, {rebuilder.expression(contents)})"
            else:
                statement = f"{watched.path}.extend({rebuilder.expression(contents[len(watched.initial) :])})"
            rebuilder.statements.append(statement)
        return rebuilder, rebuilder.expression(result)


def _overlap(arrays: Sequence[np.ndarray], written: Sequence[bool]) -> bool:
    """Whether any array that is written shares memory with another."""
    by_owner: dict[int, list[int]] = {}
    for position, array in enumerate(arrays):
        others = by_owner.setdefault(id(memory_owner(array)), [])
        if any(
            (written[position] or written[other]) and np.may_share_memory(array, arrays[other])
            for other in others
        ):
            return True
        others.append(position)
    return False


def _refuse_overlap(references: list[Reference]) -> None:
    if _overlap(
        [reference.data.array for reference in references], [reference.written for reference in references]
    ):
        raise CaptureError("A tensor that is written shares memory with another that the function uses.")


def _write_launch(tracer: CaptureTracer, references: list[Reference], program: Program) -> None:
    """The statements that run the program, and leave its outputs in `o0`, `o1` and so on."""
    observer = tracer.observer
    script, constant = observer.script, observer.script.constant
    tensors, arrays, varying = [], [], []
    for reference in references:
        tensors.append(observer.paths.get(id(reference.tensor)) or constant(reference.tensor))
        if isinstance(reference.tensor, Number):
            arrays.append(
                f"float({tensors[-1]})"
                if reference.data.type.dtype.is_float
                else f"{constant(np.int64)}({tensors[-1]})[...]"
            )
        elif id(reference.tensor) in observer.varying:
            arrays.append(script.fetch(f"{tensors[-1]}._data.array", "a tensor"))
            varying.append((arrays[-1], reference.written))
            if reference.written:
                script.require(f"{arrays[-1]}.flags.writeable", "whether a tensor may be written")
        else:
            arrays.append(constant(reference.data.array))
            if not reference.is_constant:
                script.require(
                    f"{tensors[-1]}._data.array is {arrays[-1]}", "the shape or dtype of a parameter"
                )
    if varying and any(reference.written for reference in references):
        fixed = [reference for reference in references if id(reference.tensor) not in observer.varying]
        test = _OverlapTest(fixed, [written for _, written in varying])
        script.act(f"if {constant(test)}({', '.join(name for name, _ in varying)}): return {constant(EAGER)}")

    names = "".join(f"o{position}, " for position in range(len(program.types))) or "_"
    operands, recording = (
        ", ".join(arrays),
        f"if {constant(modes.entered)} and {constant(modes.state)}.mode.tapes:",
    )
    if sizes := ", ".join(observer.generaliser.sizes):
        script.require(f"{constant(program.accepts)}({sizes})", "a decision on a varying extent")
        script.act(f"{recording} return {constant(EAGER)}")
        bind = functools.lru_cache(_MOST_BINDINGS)(lambda *sizes: program.bind(sizes))
        script.act(f"executable = {constant(bind)}({sizes})")
        script.act(
            f"{names} = [{constant(wrap)}({constant(Concrete.of)}(each)) for each in executable({operands})]"
        )
        return
    executable = program.bind()
    script.act(recording)
    script.act(f"    {names} = {constant(_Recorded(tracer.graph))}({', '.join(tensors)})")
    script.act("else:")
    if executable.arena_bytes:
        script.act(f"    {names} = {constant(executable.__call__)}({operands})")
    else:
        # With no arena there is nothing that can fail or pause, so the driver is called directly.
        for position, allocate in enumerate(executable.allocators):
            script.act(f"    o{position} = {constant(allocate)}()")
        script.act(
            f"    {constant(executable.entry)}(0.0, {''.join(f'{each}, ' for each in arrays)}{names.strip('_')})"
        )
        constant(executable)
    for position, type in enumerate(program.types):
        result = constant(signature(TensorType(type.dtype, type.shape)))
        script.act(f"    o{position} = {constant(wrap)}({constant(Concrete)}(o{position}, {result}))")


class _OverlapTest:
    """Whether this call's tensors share memory in a way that the program, which assumes not, would get wrong."""

    def __init__(self, fixed: list[Reference], written: list[bool]) -> None:
        self._arrays = [reference.data.array for reference in fixed]
        self._owners = {id(memory_owner(array)) for array in self._arrays}
        self._written = [*written, *(reference.written for reference in fixed)]

    def __call__(self, *arrays: np.ndarray) -> bool:
        owners = {id(memory_owner(array)) for array in arrays}
        if len(owners) == len(arrays) and self._owners.isdisjoint(owners):
            return False
        return _overlap([*arrays, *self._arrays], self._written)


class _Recorded:
    """A captured graph as one operator, for when it is called while an eager gradient is being taken."""

    def __init__(self, graph: Graph) -> None:
        self._captured = graph
        self._prepared: tuple[Graph, Definition] | None = None

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        if self._prepared is None:
            graph = state_to_values(self._captured)
            # A pullback applies the graph again, under a tape.
            operator = Composite(
                "compiled", lambda *inputs: applied(graph, inputs, again=bool(modes.state.mode.tapes))
            )
            operator.is_generic = False
            self._prepared = graph, Definition(operator)
        graph, definition = self._prepared
        results = as_tuple(definition(*tensors))
        for target, value in zip(graph.updates, results[len(graph.outputs) :]):
            overwrite(tensors[graph.inputs.index(target)], value, "jit")
        return results[: len(graph.outputs)]
