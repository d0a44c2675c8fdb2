"""One capture of a function: its graph, its program, and the generated function that guards and calls it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena.capture.interception import Interceptor
from mycena.capture.observer import refill
from mycena.capture.results import Rebuilder
from mycena.capture.script import Script
from mycena.capture.tracer import CaptureTracer, Reference
from mycena.common import modes
from mycena.common.data import Concrete, creation_listeners, memory_owner, signature, wrap
from mycena.common.dispatch import Composite, Definition, current
from mycena.common.errors import CaptureError
from mycena.common.tensor import Tensor
from mycena.ir.graph import Graph, TensorType, Value
from mycena.ops.mutation import overwrite
from mycena.passes.state import state_to_values
from mycena.runtime.program import Program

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


def specialise(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Specialisation:
    """Capture and compile a call. Nothing that the function would change is changed yet."""
    script = Script()
    tracer = CaptureTracer(Interceptor(script))
    try:
        rebuilder, result = _trace(tracer, function, arguments, keywords)
        references = list(tracer.references.values())
        _refuse_overlap(references)
        graph = tracer.graph
        graph.outputs = [*rebuilder.outputs, tracer.state]
    except Exception as error:
        # Running eagerly either works, or raises just as the function does, having done just as much.
        script.act(f"return {script.constant(EAGER)}")
        return Specialisation(script, script.build(), refusal=tracer.refusal or error)
    strides = {reference.input: reference.data.signature.strides for reference in references}
    program = Program(
        graph, strides={value: layout for value, layout in strides.items() if layout is not None}
    )
    _write_launch(tracer, references, program)
    for statement in (*rebuilder.statements, f"return {result}"):
        script.act(statement)
    return Specialisation(script, script.build(), graph, program)


def _trace(
    tracer: CaptureTracer, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Rebuilder, str]:
    observer = tracer.interceptor.observer
    script = observer.script
    creation_listeners.append(tracer.note_array)
    with tracer.interceptor.installed(), modes.tracing(tracer):
        try:
            observer.observe("arguments", arguments, "arguments")
            if keywords:
                observer.observe("keywords", keywords, "keywords")
            else:
                script.require("not keywords", "the keywords")
            observer.observe(script.constant(function), function, "the function")
            result = modes.call_user(function, *arguments, **keywords)
        finally:
            creation_listeners.remove(tracer.note_array)
            slots, containers = observer.changes()
        if tracer.refusal is not None:
            raise tracer.refusal
        rebuilder = Rebuilder(tracer, [result, *(value for _, value in (*slots, *containers))])
        for slot, value in slots:
            rebuilder.statements.append(f"{script.constant(slot.write)}({rebuilder.expression(value)})")
        for watched, contents in containers:
            if watched.guarded:
                rebuilder.statements.append(
                    f"{script.constant(refill)}({watched.path}, {rebuilder.expression(contents)})"
                )
            else:
                added = rebuilder.expression(contents[len(watched.initial) :])
                rebuilder.statements.append(f"{watched.path}.extend({added})")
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
    observer = tracer.interceptor.observer
    script, constant = observer.script, observer.script.constant
    tensors, arrays, varying = [], [], []
    for reference in references:
        tensors.append(observer.paths.get(id(reference.tensor)) or constant(reference.tensor))
        if id(reference.tensor) in observer.varying:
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

    executable = program.bind()
    names = "".join(f"o{position}, " for position in range(len(program.types))) or "_"
    recorded = _Recorded(tracer.graph)
    script.act(f"if {constant(modes.entered)} and {constant(modes.state)}.mode.tapes:")
    script.act(f"    {names} = {constant(recorded)}({', '.join(tensors)})")
    script.act("else:")
    script.act(f"    {names} = {constant(executable.__call__)}({', '.join(arrays)})")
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
            operator = Composite("compiled", lambda *inputs: _applied(graph, inputs))
            operator.is_generic = False
            self._prepared = graph, Definition(operator)
        graph, definition = self._prepared
        results = definition(*tensors)
        results = results if isinstance(results, tuple) else (results,)
        for target, value in zip(graph.updates, results[len(graph.outputs) :]):
            overwrite(tensors[graph.inputs.index(target)], value, "jit")
        return results[: len(graph.outputs)]


def _applied(graph: Graph, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    values: dict[Value, Any] = dict(zip(graph.inputs, map(current, inputs)))
    # A pullback applies the graph again, under a tape, and must not print again.
    again = bool(modes.state.mode.tapes)
    tracer = modes.state.mode.tracer
    assert tracer is not None
    for node in graph.nodes:
        if node.outputs or not again:
            operands = [values[value] for value in node.inputs]
            with tracer.attributed_to(node.source):
                values.update(zip(node.outputs, node.operator.definition.apply(operands, node.attributes)))
    return tuple(wrap(values[value]) for value in graph.results)
