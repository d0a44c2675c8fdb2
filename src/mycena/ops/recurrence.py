"""Recurrent layers: plain, LSTM and GRU.

Only the product with the previous state is inside the loop. The inputs are projected for all steps at once,
and so is the weight's gradient, from the gates' gradients that the reverse loop leaves.

A cell maps the `projected` input, the `recurrent` projection of the hidden state, and the states (the hidden
one first) to new states. Its `pullback` gives the gradients of those three from those of the new states.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import bool_, int64, widened
from mycena.ops import core, joining, random
from mycena.ops.core import converted, masked
from mycena.ops.creation import positions_along
from mycena.ops.linear import contracted, dense
from mycena.ops.promotion import widening
from mycena.ops.sequences import Tensors, stepped
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

Pullback = Callable[[Tensors], tuple["Tensor", "Tensor", list[Any]]]


def _parts(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[-1] // count
    return [core.narrow(x, x.ndim - 1, part * width, width) for part in range(count)]


def _joined(*parts: Tensor) -> Tensor:
    return core.concat(*parts, axis=parts[0].ndim - 1)


def _tanh_cell(projected: Tensor, recurrent: Tensor, states: Tensors) -> tuple[Tensors, Pullback]:
    hidden = core.tanh(projected + recurrent)

    def pullback(gradients: Tensors) -> Any:
        by_sum = gradients[0] * (1 - hidden * hidden)
        return by_sum, by_sum, [None]

    return [hidden], pullback


def _relu_cell(projected: Tensor, recurrent: Tensor, states: Tensors) -> tuple[Tensors, Pullback]:
    total = projected + recurrent

    def pullback(gradients: Tensors) -> Any:
        by_sum = masked(gradients[0], total > 0)
        return by_sum, by_sum, [None]

    return [masked(total, ~(total <= 0))], pullback


def lstm_gates(sums: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The input gate, the forget gate, the candidate and the output gate."""
    admit, keep, candidate, show = _parts(sums, 4)
    return core.sigmoid(admit), core.sigmoid(keep), core.tanh(candidate), core.sigmoid(show)


def _lstm_cell(projected: Tensor, recurrent: Tensor, states: Tensors) -> tuple[Tensors, Pullback]:
    admit, keep, candidate, show = lstm_gates(projected + recurrent)
    memory = keep * states[1] + admit * candidate
    squashed = core.tanh(memory)

    def pullback(gradients: Tensors) -> Any:
        by_memory = gradients[1] + gradients[0] * show * (1 - squashed * squashed)
        by_sums = _joined(
            by_memory * candidate * (admit * (1 - admit)),
            by_memory * states[1] * (keep * (1 - keep)),
            by_memory * admit * (1 - candidate * candidate),
            gradients[0] * squashed * (show * (1 - show)),
        )
        return by_sums, by_sums, [None, by_memory * keep]

    return [show * squashed, memory], pullback


def gru_gates(projected: Tensor, recurrent: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The reset gate, the update gate, the candidate, and the candidate's recurrent term."""
    given, held = _parts(projected, 3), _parts(recurrent, 3)
    reset, keep = core.sigmoid(given[0] + held[0]), core.sigmoid(given[1] + held[1])
    return reset, keep, core.tanh(given[2] + reset * held[2]), held[2]


def _gru_cell(projected: Tensor, recurrent: Tensor, states: Tensors) -> tuple[Tensors, Pullback]:
    reset, keep, candidate, held = gru_gates(projected, recurrent)
    change = states[0] - candidate

    def pullback(gradients: Tensors) -> Any:
        by_candidate = gradients[0] * (1 - keep) * (1 - candidate * candidate)
        by_gates = by_candidate * held * (reset * (1 - reset)), gradients[0] * change * (keep * (1 - keep))
        by_recurrent = _joined(*by_gates, by_candidate * reset)
        return _joined(*by_gates, by_candidate), by_recurrent, [gradients[0] * keep]

    return [candidate + keep * change], pullback


class Kind(NamedTuple):
    cell: Callable[[Tensor, Tensor, Tensors], tuple[Tensors, Pullback]]
    gates: int
    states: int


KINDS = {
    "RNN_TANH": Kind(_tanh_cell, 1, 1),
    "RNN_RELU": Kind(_relu_cell, 1, 1),
    "LSTM": Kind(_lstm_cell, 4, 2),
    "GRU": Kind(_gru_cell, 3, 1),
}


@composite
@widening
def cell_step(projected: Tensor, recurrent: Tensor, *states: Tensor, kind: str) -> tuple[Tensor, ...]:
    """One step of a cell, from its two projections."""
    wanted = (*projected.shape[:-1], projected.shape[-1] // KINDS[kind].gates)
    for state in states:
        require(state.shape == wanted, "a state must have shape {}, not {}.", wanted, state.shape)
    return tuple(KINDS[kind].cell(projected, recurrent, states)[0])


@composite
def _recur(
    projected: Tensor,
    weight: Tensor,
    bias: Tensor,
    active: Tensor,
    *first: Tensor,
    kind: str,
    backwards: bool,
) -> tuple[Tensor, ...]:
    """For every step, the recurrent projection and then each state. Where not `active`, states stay put."""

    def step(states: Tensors, items: Tensors, fixed: Tensors) -> tuple[Tensors, Tensors]:
        recurrent = contracted(states[0], _swapped(fixed[0])) + fixed[1]
        new = KINDS[kind].cell(items[0], recurrent, states)[0]
        new = [core.select(items[1], *pair) for pair in zip(new, states)]
        return new, [recurrent, *new]

    # Turned once here, the weight need not be packed again at every step.
    return tuple(stepped(step, first, [projected, active], [_swapped(weight), bias], backwards=backwards)[1])


def _swapped(matrix: Tensor) -> Tensor:
    return core.transpose(matrix, order=(1, 0))


def _earlier(history: Tensor, first: Tensor, backwards: bool) -> Tensor:
    """The state that each step began with."""
    rest = core.narrow(history, 0, int(backwards), history.shape[0] - 1)
    pieces = core.reshape(first, (1, *first.shape)), rest
    return core.concat(*(pieces[::-1] if backwards else pieces), axis=0)


@_recur.gradient
def _(
    gradients: tuple[Any, ...],
    outputs: tuple[Tensor, ...],
    projected: Tensor,
    weight: Tensor,
    bias: Tensor,
    active: Tensor,
    *first: Tensor,
    kind: str,
    backwards: bool,
) -> tuple[Any, ...]:
    earlier = [_earlier(history, state, backwards) for history, state in zip(outputs[1:], first)]
    given = [position for position, gradient in enumerate(gradients) if gradient is not None]

    def step(passing: Tensors, items: Tensors, fixed: Tensors) -> tuple[Tensors, Tensors]:
        inputs, recurrent, here, *rest = items
        arriving = dict(zip(given, rest[len(first) :]))
        totals = [part + arriving[at] if at in arriving else part for at, part in enumerate(passing, 1)]
        pullback = KINDS[kind].cell(inputs, recurrent, rest[: len(first)])[1]
        by_inputs, by_recurrent, by_states = pullback([masked(total, here) for total in totals])
        if 0 in arriving:  # As when this rule is itself differentiated.
            by_recurrent = by_recurrent + arriving[0]
        skipped = [masked(total, ~here) for total in totals]
        new = [part if direct is None else part + direct for part, direct in zip(skipped, by_states)]
        new[0] = new[0] + contracted(by_recurrent, _swapped(fixed[0]))
        return new, [by_inputs] if by_inputs is by_recurrent else [by_inputs, by_recurrent]

    zeros = [core.full(value=0, dtype=state.dtype, shape=state.shape) for state in first]
    sequences = [projected, outputs[0], active, *earlier, *(gradients[position] for position in given)]
    by_first, stacks = stepped(step, zeros, sequences, [weight], backwards=not backwards)
    by_rows, states = (core.transpose(x, order=(2, 0, 1)) for x in (stacks[-1], earlier[0]))
    by_weight = contracted(by_rows, states, depth=2)
    return stacks[0], by_weight, stacks[-1], None, *by_first


@composite
def _active(lengths: Tensor, *, count: Any) -> Tensor:
    limits = core.check_index(lengths, limit=count + 1, negative=False, operator="seq_length")
    return positions_along(0, count, 3) < core.reshape(converted(limits, int64), (1, lengths.size, 1))


class Pass(NamedTuple):
    """One layer's run in one direction. Sequences have shape (time, batch, features)."""

    outputs: Tensor
    """The hidden states, and zeros beyond each sample's length."""
    last: list[Tensor]
    projected: Tensor
    recurrent: Tensor
    histories: Tensors


class Weights(NamedTuple):
    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None


def run_layer(
    kind: str, x: Tensor, first: Tensors, weights: Weights, lengths: Tensor | None, backwards: bool = False
) -> Pass:
    if as_tensor(x, kind).ndim != 3 or x.shape[0] == 0:
        raise bad_call(ValueError, kind, f"the input needs three axes and a step, but has shape {x.shape}.")
    (steps, batch, _), dtype, (rows, width) = x.shape, widened(x.dtype), weights.hidden.shape
    for state in first:
        if as_tensor(state, kind).shape != (batch, width):
            raise bad_call(ValueError, kind, f"a state must have shape {(batch, width)}, not {state.shape}.")
    if lengths is None:
        active = core.full(value=True, dtype=bool_, shape=(steps, 1, 1))
    elif as_tensor(lengths, kind).shape != (batch,):
        raise bad_call(
            ValueError, kind, f"a batch of {batch} needs as many lengths, not shape {lengths.shape}."
        )
    else:
        active = _active(lengths, count=steps)
        x = masked(x, active)  # Padding may hold anything, and a NaN there would reach the gradients.
    projected = converted(dense(x, weights.input, weights.input_bias), dtype)
    bias = (
        core.full(value=0, dtype=dtype, shape=(rows,)) if weights.hidden_bias is None else weights.hidden_bias
    )
    weight, bias, *first = (converted(operand, dtype) for operand in (weights.hidden, bias, *first))
    recurrent, *histories = _recur(projected, weight, bias, active, *first, kind=kind, backwards=backwards)
    histories = [converted(history, x.dtype) for history in histories]
    outputs = histories[0] if lengths is None else masked(histories[0], active)
    last = [history[0 if backwards else -1] for history in histories]
    return Pass(outputs, last, projected, recurrent, histories)


def run_stack(
    kind: str,
    x: Tensor,
    first: Tensors,
    weights: Sequence[Weights],
    directions: int,
    lengths: Tensor | None,
    dropout: float,
) -> tuple[Tensor, list[Tensor]]:
    """The top layer's outputs and all last states. Weights and states go by layer and direction."""
    for state in first:
        if as_tensor(state, kind).shape[:1] != (len(weights),):
            message = f"{len(weights)} layers and directions need a row of state each, not {state.shape}."
            raise bad_call(ValueError, kind, message)
    runs: list[Pass] = []
    for start in range(0, len(weights), directions):
        x = random.dropout(x, dropout) if start else x
        runs += [
            run_layer(kind, x, [state[at] for state in first], weights[at], lengths, backwards=at > start)
            for at in range(start, start + directions)
        ]
        x = joining.concat([run.outputs for run in runs[start:]], 2) if directions > 1 else runs[-1].outputs
    return x, [joining.stack(rows) for rows in zip(*(run.last for run in runs))]
