"""Branches, loops and calls. Their graphs capture nothing: all that they use arrives as operands."""

from __future__ import annotations

from collections.abc import Sequence

from mycena.ir.dtypes import TapeType, bool_
from mycena.ir.graph import Attributes, Graph, Operator, TensorType, Value
from mycena.primitives.base import require

FLAG = TensorType(bool_, ())


def _expect(given: Sequence[TensorType], wanted: Sequence[TensorType | Value], role: str) -> None:
    types = [each.type if isinstance(each, Value) else each for each in wanted]
    if [type[:2] for type in given] != [type[:2] for type in types]:
        found, expected = (", ".join(map(str, group)) for group in (given, types))
        raise TypeError(f"{role} must be ({expected}), but they are ({found}).")


def _results(graph: Graph) -> tuple[TensorType, ...]:
    return tuple(TensorType(*value.type[:2]) for value in graph.outputs)


class Structured(Operator):
    """An operator that the driver carries out, between kernels."""

    is_generic = False
    is_opaque = True


class _Cond(Structured):
    """`cond(flag, *operands, arms=(if_true, if_false))`"""

    name = "cond"

    def infer(self, types: Sequence[TensorType], attributes: Attributes) -> tuple[TensorType, ...]:
        first, second = attributes["arms"]
        for arm in (first, second):
            _expect(types, [FLAG, *arm.inputs], "the condition and the operands")
        _expect(_results(second), first.outputs, "the second branch's results")
        return _results(first)


class _While(Structured):
    """`while(*carried, *fixed, body=graph)` replaces `carried` by its results while the first holds."""

    name = "while"

    def infer(self, types: Sequence[TensorType], attributes: Attributes) -> tuple[TensorType, ...]:
        body = attributes["body"]
        _expect(types, body.inputs, "the operands")
        _expect(_results(body), [FLAG, *types[1 : len(body.outputs)]], "the body's results")
        return _results(body)


class _Call(Structured):
    """`call(*operands, function=function)`, which the function's own graph may contain."""

    name = "call"

    def infer(self, types: Sequence[TensorType], attributes: Attributes) -> tuple[TensorType, ...]:
        _expect(types, attributes["function"].parameters, "the arguments")
        return tuple(attributes["function"].results)


class _Push(Structured):
    """`push(tape, *values)` gives a longer tape, and leaves the given one as it was."""

    name = "push"

    def infer(self, types: Sequence[TensorType], attributes: Attributes) -> tuple[TensorType, ...]:
        _expect(types[1:], _elements(types[0]), "the values")
        return (types[0],)


class _Pop(Structured):
    """`pop(tape)` gives the rest of the tape and the last values pushed. An empty tape gives zeros."""

    name = "pop"

    def infer(self, types: Sequence[TensorType], attributes: Attributes) -> tuple[TensorType, ...]:
        return (types[0], *_elements(types[0]))


def _elements(tape: TensorType) -> tuple[TensorType, ...]:
    require(isinstance(tape.dtype, TapeType), "a {} is not a tape.", tape, error=TypeError)
    return tape.dtype.elements  # type: ignore[attr-defined]


cond, while_, call, push, pop = _Cond(), _While(), _Call(), _Push(), _Pop()
