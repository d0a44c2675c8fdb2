"""Branches and loops on a batch.

If the examples agree on the condition, only the bodies are batched. If not, a branch runs both arms and each
example takes its own; a loop runs until all are done, and those that are done keep their values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mycena.autodiff.batching_rules import Flags, batch_size, repeated
from mycena.common.dispatch import Definition
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import TapeType, int64
from mycena.ir.graph import Graph
from mycena.ops import control, core

Batch = tuple[Sequence[Tensor], Flags]
"""Tensors, and whether each is batched."""
Runner = Callable[[control.Body, Sequence[Tensor], Flags], Batch]
"""Applies a function of one example to a batch."""


def _body(graph: Graph) -> control.Body:
    return lambda *operands: control.applied(graph, operands, again=False)


def _flags_after(run: Runner, body: control.Body, types: Sequence[Any], batched: Flags) -> Flags:
    found: list[bool] = []

    def probe(*operands: Tensor) -> Sequence[Tensor]:
        results, found[:] = run(body, operands, batched)
        return results

    control.traced(probe, types)
    return found


def _as(wanted: Flags, size: int, tensors: Sequence[Tensor], batched: Flags) -> list[Tensor]:
    if any(want and isinstance(x.dtype, TapeType) for x, want in zip(tensors, wanted)):
        message = "the gradient of a loop that differs between examples must be taken outside 'vmap'."
        raise bad_call(NotImplementedError, "vmap", message)
    return [repeated(x, size) if want and not flag else x for x, flag, want in zip(tensors, batched, wanted)]


def _speculated(graph: Graph, flag: Tensor, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """The graph's results for one example, which are of use only if `flag` holds."""
    if any(node.has_effect for node in graph.nodes):
        message = "printing or a hook cannot depend on a condition that differs between examples."
        raise bad_call(NotImplementedError, "vmap", message)
    # Otherwise an infinity in the unused results would turn their zero gradients into NaN.
    shielded = (
        core.select(flag, x, core.stop_gradient(x)) if x.dtype.part.is_float and not x._data.type.weak else x
        for x in operands
    )
    return _body(graph)(*shielded)


def _cond(run: Runner, operands: Sequence[Tensor], batched: Flags, *, arms: tuple[Graph, Graph]) -> Batch:
    def both(flag: Tensor, *values: Tensor) -> list[Tensor]:
        results = _speculated(arms[0], flag, values), _speculated(arms[1], core.invert(flag), values)
        return [core.select(flag, *pair) for pair in zip(*results)]

    if batched[0]:
        return run(both, operands, batched)
    size, types = batch_size(operands, batched), control.types_of(operands[1:])
    wanted = list(map(any, zip(*(_flags_after(run, _body(arm), types, batched[1:]) for arm in arms))))

    def arm(graph: Graph, *values: Tensor) -> list[Tensor]:
        return _as(wanted, size, *run(_body(graph), values, batched[1:]))

    first, second = (functools.partial(arm, graph) for graph in arms)
    return control.branch(operands[0], first, second, operands[1:]), wanted


def _while(run: Runner, operands: Sequence[Tensor], batched: Flags, *, body: Graph) -> Batch:
    count, size = len(body.outputs), batch_size(operands, batched)
    flags = list(batched)
    while True:
        types = control.types_of(operands)
        types = [
            type._replace(shape=(size, *type.shape), weak=False) if flag and not was else type
            for type, flag, was in zip(types, flags, batched)
        ]
        after = [True] * count if flags[0] else _flags_after(run, _body(body), types, flags)
        if all(flag or not now for flag, now in zip(flags, after)):
            break
        flags[:count] = map(any, zip(flags, after))
    values = _as(flags, size, operands, batched)

    def step(*values: Tensor) -> list[Tensor]:
        return _as(flags, size, *run(_body(body), values, flags))

    def unless_done(*values: Tensor) -> list[Tensor]:
        return [core.select(values[0], *pair) for pair in zip(_speculated(body, values[0], values), values)]

    def step_any(_: Tensor, *values: Tensor) -> list[Tensor]:
        results = run(unless_done, values, flags)[0]
        return [_any(results[0]), *results]

    if not flags[0]:
        return control.loop(step, values[:count], values[count:]), flags[:count]
    return control.loop(step_any, [_any(values[0]), *values[:count]], values[count:])[1:], flags[:count]


def _any(flags: Tensor) -> Tensor:
    return core.reshape(core.total(core.cast(flags, dtype=int64), (0,)), ()) > 0


CONTROL_RULES: dict[Definition, Callable[..., Batch]] = {control.cond: _cond, control.while_: _while}
