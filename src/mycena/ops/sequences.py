"""Stepping through time in one compiled loop, so that code does not grow with a sequence's length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mycena.ir.dtypes import int64
from mycena.ir.graph import TensorType
from mycena.ops import control, core

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

Tensors = Sequence["Tensor"]
Step = Callable[[Tensors, Tensors, Tensors], tuple[Tensors, Tensors]]


def stepped(
    step: Step, states: Tensors, sequences: Tensors, fixed: Tensors = (), *, backwards: bool = False
) -> tuple[Tensors, Tensors]:
    """Within a composite: the last states, and the outputs of all steps stacked along a first axis.

    `step(states, items, fixed)` gives new states and outputs, where `items` holds a row of each sequence.
    The loop's own gradient costs a whole sequence at each step, so callers give a rule of their own.
    """
    length, held = sequences[0].shape[0], len(states)
    rows = [TensorType(sequence.dtype, sequence.shape[1:]) for sequence in sequences]

    def alone(*operands: Tensor) -> Tensors:
        new, outputs = step(operands[:held], operands[held : held + len(rows)], operands[held + len(rows) :])
        return *new, *outputs

    graph = control.traced(alone, [*control.types_of(states), *rows, *control.types_of(fixed)])
    stacks = [
        core.full(value=0, dtype=output.type.dtype, shape=(length, *output.type.shape))
        for output in graph.outputs[held:]
    ]
    if length == 0:
        return states, stacks
    carried = held + len(stacks)

    def body(_: Tensor, done: Tensor, *operands: Tensor) -> Tensors:
        sources, (last, *others) = operands[carried : carried + len(rows)], operands[carried + len(rows) :]
        now = last - done if backwards else done

        def position(x: Tensor) -> Tensor:
            return core.reshape(now, (1,) * x.ndim)

        items = [core.reshape(core.gather(x, position(x), axes=(0,)), x.shape[1:]) for x in sources]
        results = control.applied(graph, [*operands[:held], *items, *others], again=False)
        filled = [
            core.scatter(stack, core.reshape(row, (1, *row.shape)), position(stack), axes=(0,), combine=None)
            for stack, row in zip(operands[held:carried], results[held:])
        ]
        return done < last, done + 1, *results[:held], *filled

    start, last = (core.full(value=value, dtype=int64, shape=()) for value in (0, length - 1))
    results = control.loop(body, [start == 0, start, *states, *stacks], [*sequences, last, *fixed])[2:]
    return results[:held], results[held:]
