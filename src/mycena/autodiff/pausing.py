"""Computing without gradients."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from mycena.common import modes
from mycena.ir.graph import Operator, Value
from mycena.ops import core


class _StandIn(modes.Tape):
    """Follows nothing that the paused tape does, but still has what that saved protected from writes."""

    def __init__(self, paused: modes.Tape) -> None:
        super().__init__()
        self.paused = paused
        self.weights = paused.weights

    def take_saved(self, owner: object) -> list[tuple[modes.Record, int]]:
        return self.paused.take_saved(owner)


@contextmanager
def _behind_barriers(tracer: Any) -> Iterator[None]:
    """Stop the gradient of every operand in the graph itself, which a later tape may differentiate."""
    add, marker = tracer.add, modes.Tape()

    def stopping(operator: Operator, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Any:
        # No tape sees into a branch or a loop, nor does the marker: the whole of it is stopped instead.
        if marker in modes.state.mode.tapes and operator.definition and operator.definition.differentiable:
            inputs = [x if x.type.weak else add(core.stop_gradient.operator, [x], {})[0] for x in inputs]
        return add(operator, inputs, attributes)

    tracer.add = stopping
    try:
        with modes.recording(*modes.state.mode.tapes, marker):
            yield
    finally:
        tracer.add = add


@contextmanager
def _no_grad() -> Iterator[None]:
    """A context, or a decorator, in which results are constants to the gradients that are being taken."""
    mode = modes.state.mode
    stand_ins = [_StandIn(tape) for tape in mode.tapes]
    try:
        with modes.recording(*stand_ins), _behind_barriers(mode.tracer) if mode.tracer else nullcontext():
            yield
    finally:
        for stand_in in stand_ins:
            # A weight that was assigned meanwhile is still a weight.
            stand_in.paused.tracked.update(data for held in stand_in.weights.values() for data in held)
