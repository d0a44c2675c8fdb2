"""Gradients of branches, loops and calls. Each is built from the same operators, so they nest to any order.

Only what ran is differentiated. A loop runs again, pushing on a tape what its body's gradient reads, and
a second loop pops it in reverse. Push and pop are each other's gradient.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from mycena.autodiff.backward import ACCUMULATORS, differentiated
from mycena.common.dispatch import composite
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import TapeType, bool_, int64
from mycena.ir.graph import Function, Graph, TensorType
from mycena.ops import control, core
from mycena.ops.control import applied, as_tuple, branch, loop, traced, types_of
from mycena.passes.expand import expand
from mycena.passes.simplify import remove_dead_code

Flags = tuple[bool, ...]


def _zeros(type: TensorType) -> Tensor:
    return core.full(value=0, dtype=type.dtype, shape=type.shape)


def _filled(gradients: Any, types: Sequence[TensorType]) -> list[Tensor]:
    return [
        _zeros(type) if gradient is None else gradient for gradient, type in zip(as_tuple(gradients), types)
    ]


def _spread(values: Sequence[Any], places: Sequence[bool]) -> list[Any]:
    """The values at the true places, and None at the others."""
    remaining = iter(values)
    return [next(remaining) if here else None for here in places]


def _chosen(values: Sequence[Any], places: Sequence[bool]) -> list[Any]:
    return [value for value, here in zip(values, places) if here]


def _pullback(graph: Graph, needed: Flags, present: Flags) -> control.Body:
    """From the graph's inputs and the gradients that are `present`, to the gradients that are `needed`."""

    def body(*operands: Tensor) -> list[Tensor]:
        inputs, gradients = operands[: len(needed)], _spread(operands[len(needed) :], present)
        results = differentiated(
            lambda *values: applied(graph, values, again=True), inputs, needed, gradients
        )
        return _filled(tuple(_chosen(results, needed)), types_of(_chosen(inputs, needed)))

    return body


def _given(gradients: Any) -> tuple[list[Tensor], Flags]:
    present = tuple(gradient is not None for gradient in as_tuple(gradients))
    return _chosen(as_tuple(gradients), present), present


@control.cond.selective_gradient
def _(
    gradients: Any, outputs: Any, flag: Tensor, *operands: Tensor, arms: tuple[Graph, Graph], needed: Flags
) -> list[Any]:
    given, present = _given(gradients)
    first, second = (_pullback(arm, needed[1:], present) for arm in arms)
    return _spread(branch(flag, first, second, [*operands, *given]), needed)


_pullback_functions: weakref.WeakKeyDictionary[Function, dict[tuple[Flags, Flags], Function]] = (
    weakref.WeakKeyDictionary()
)


@control.call.selective_gradient
def _(gradients: Any, outputs: Any, *operands: Tensor, function: Function, needed: Flags) -> list[Any]:
    given, present = _given(gradients)
    known = _pullback_functions.setdefault(function, {})
    if (needed, present) not in known:
        parameters = (*function.parameters, *_chosen(function.results, present))
        results = tuple(TensorType(*type[:2]) for type in _chosen(function.parameters, needed))
        pullback = known[needed, present] = Function(f"{function.name}_grad", parameters, results)
        pullback.graph = traced(_pullback(function.graph, needed, present), parameters)
    return _spread(as_tuple(control.call(*operands, *given, function=known[needed, present])), needed)


@control.while_.selective_gradient
def _(gradients: Any, outputs: Any, *operands: Tensor, body: Graph, needed: Flags) -> list[Any]:
    count, types = len(body.outputs), types_of(operands)
    moving = tuple(type.dtype.has_gradient for type in types[:count])
    wanted = (
        *moving,
        *(need and type.dtype.has_gradient for need, type in zip(needed[count:], types[count:])),
    )
    step = traced(_pullback(body, wanted, moving), [*types, *_chosen(types, moving)])
    live = remove_dead_code(expand(step))
    read = {value for node in live.nodes for value in node.inputs}.union(live.outputs)
    saved = [value in read for value in step.inputs[:count]]
    tape_type = TapeType(tuple(TensorType(*type[:2]) for type in _chosen(types, saved)))

    def forward(*values: Tensor) -> list[Tensor]:
        carried, (tape, trips), fixed = values[:count], values[count : count + 2], values[count + 2 :]
        return [
            *applied(body, [*carried, *fixed], again=True),
            control.push(tape, *_chosen(carried, saved)),
            trips + 1,
        ]

    def reverse(_: Tensor, tape: Tensor, trips: Tensor, *values: Tensor) -> list[Tensor]:
        passing, totals, fixed = (
            values[: sum(moving)],
            values[sum(moving) : sum(wanted)],
            values[sum(wanted) :],
        )
        tape, *popped = as_tuple(control.pop(tape))
        results = applied(
            step, [*_filled(tuple(_spread(popped, saved)), types), *fixed, *passing], again=True
        )
        sums = [_sum(total, part) for total, part in zip(totals, results[len(passing) :])]
        return [trips > 1, tape, trips - 1, *results[: len(passing)], *sums]

    empty = _zeros(TensorType(tape_type, ())), _zeros(TensorType(int64, ()))
    tape, trips = loop(forward, [*operands[:count], *empty], operands[count:])[count:]
    starts = _chosen(_filled((*as_tuple(gradients), *[None] * (len(types) - count)), types), wanted)
    return _spread(loop(reverse, [trips > 0, tape, trips, *starts], operands[count:])[3:], wanted)


@control.push.gradient
def _(gradient: Tensor, output: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
    return as_tuple(control.pop(gradient))


@control.pop.gradient
def _(gradients: Any, outputs: Any, tape: Tensor) -> Tensor:
    return control.push(*_filled(gradients, types_of(as_tuple(outputs))))


def _sum(first: Tensor, second: Tensor) -> Tensor:
    return _add_tapes(first, second) if isinstance(first.dtype, TapeType) else core.add(first, second)


@functools.lru_cache(maxsize=256)
def _tape_adder(dtype: TapeType) -> Function:
    """Adds records from the top down. An empty tape stands for zeros, so it stops with the shorter one."""
    type = TensorType(dtype, ())
    function = Function("add_tapes", (type, type), (type,))

    def both(first: Tensor, second: Tensor) -> list[Tensor]:
        pairs = zip(as_tuple(control.pop(first)), as_tuple(control.pop(second)))
        rest = control.call(*next(pairs), function=function)
        return [control.push(rest, *(_sum(left, right) for left, right in pairs))]

    def body(first: Tensor, second: Tensor) -> Sequence[Tensor]:
        def either(first: Tensor, second: Tensor) -> list[Tensor]:
            return [core.select(core.cast(first, dtype=bool_), first, second)]

        return branch(
            core.cast(first, dtype=bool_) & core.cast(second, dtype=bool_), both, either, [first, second]
        )

    function.graph = traced(body, function.parameters)
    return function


def _tape_sum(first: Tensor, second: Tensor) -> Tensor:
    assert isinstance(first.dtype, TapeType)
    return control.call(first, second, function=_tape_adder(first.dtype))


_add_tapes = composite(_tape_sum)
_add_tapes.gradient(lambda gradient, output, first, second: (gradient, gradient))
ACCUMULATORS["tape"] = _add_tapes
