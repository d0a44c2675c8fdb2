"""The classes of recurrent layers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor
from mycena.common.errors import bad_call
from mycena.ops import core, joining, recurrence, shapes
from mycena.ops.classes.base import Primitive

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["LSTM", "DynamicGRUV2", "DynamicRNN"]


class _Recurrent(Primitive):
    def _only(self, **settings: Any) -> None:
        """Refuses any but the given value of each setting."""
        for name, value in settings.items():
            if getattr(self, name) != value:
                message = f"'{name}' can only be {value!r}, but got {getattr(self, name)!r}."
                raise bad_call(NotImplementedError, self.name, message)


def _reordered(x: Tensor, order: tuple[int, ...]) -> Tensor:
    """With the gates, along the first axis, in another order."""
    gates = shapes.chunk(x, len(order))
    return joining.concat([gates[position] for position in order])


class LSTM(_Recurrent):
    """`nn.LSTM` with its parameters in one flat tensor. The last two results are placeholders.

    The tensor holds all input weights, all hidden weights, and then any biases, each by layer and direction.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        has_bias: bool,
        bidirectional: bool,
        dropout: float,
        proj_size: int = 0,
    ) -> None:
        sizes = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
        self._configure(
            **sizes, has_bias=has_bias, bidirectional=bidirectional, dropout=dropout, proj_size=proj_size
        )
        self._only(proj_size=0)

    def __call__(self, input: Tensor, h: Tensor, c: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        directions, rows = 1 + self.bidirectional, 4 * self.hidden_size
        count = self.num_layers * directions
        widths = [self.input_size] * directions + [self.hidden_size * directions] * (count - directions)
        widths += [self.hidden_size] * count + [1] * (count * self.has_bias)
        flat, needed = shapes.ravel(w), rows * sum(widths)
        # Programs written for GPUs leave room for a second set of biases.
        if flat.size not in (needed, needed + rows * count * self.has_bias):
            raise self._refusal(f"the weights must have {needed} elements, but their shape is {w.shape}.")
        pieces = shapes.split(flat[:needed], [rows * width for width in widths])
        matrices = [shapes.reshape(piece, (rows, -1)) for piece in pieces[: 2 * count]]
        biases = pieces[2 * count :] or [None] * count
        layers = [
            recurrence.Weights(matrices[at], matrices[count + at], biases[at], None) for at in range(count)
        ]
        output, last = recurrence.run_stack("LSTM", input, [h, c], layers, directions, None, self.dropout)
        placeholder = core.full(value=0, dtype=input.dtype, shape=(1, 1))
        return output, *last, placeholder, placeholder


class DynamicRNN(_Recurrent):
    """One LSTM layer, whose weight has rows for the input and then the state, and gates i, j, f and o.

    For every step it gives the output, the two states, the four gates, and the tanh of the memory.
    """

    def __init__(
        self,
        cell_type: str = "LSTM",
        direction: str = "UNIDIRECTIONAL",
        cell_depth: int = 1,
        use_peephole: bool = False,
        keep_prob: float = 1.0,
        cell_clip: float = -1.0,
        num_proj: int = 0,
        time_major: bool = True,
        activation: str = "tanh",
        forget_bias: float = 0.0,
        is_training: bool = True,
    ) -> None:
        cell = {"cell_type": cell_type, "use_peephole": use_peephole, "forget_bias": forget_bias}
        self._configure(
            **cell,
            **_common(direction, cell_depth, keep_prob, cell_clip, num_proj, time_major, activation),
            is_training=is_training,
        )
        self._only(cell_type="LSTM", use_peephole=False, **_PLAIN)

    def __call__(
        self, x: Tensor, w: Tensor, b: Tensor, seq_length: Tensor | None, init_h: Tensor, init_c: Tensor
    ) -> tuple[Tensor, ...]:
        rows, width = _reordered(shapes.t(w), (0, 2, 1, 3)), as_tensor(x, self.name).shape[-1]
        admit, candidate, keep, show = shapes.chunk(b, 4)
        bias = core.converted(joining.concat([admit, keep + self.forget_bias, candidate, show]), x.dtype)
        weights = recurrence.Weights(rows[:, :width], rows[:, width:], bias, None)
        first = [shapes.reshape(state, state.shape[-2:]) for state in (init_h, init_c)]
        run = recurrence.run_layer("LSTM", x, first, weights, seq_length)
        gates = recurrence.lstm_gates(run.projected + run.recurrent)
        ordered = (core.converted(gates[position], x.dtype) for position in (0, 2, 1, 3))
        return run.outputs, *run.histories, *ordered, core.tanh(run.histories[1])


class DynamicGRUV2(_Recurrent):
    """One GRU layer, with weights of shape (features, 3 * hidden) whose gates are in `gate_order`.

    For every step it gives the output, the state, the update and reset gates, the candidate, and the
    candidate's recurrent term.
    """

    def __init__(
        self,
        direction: str = "UNIDIRECTIONAL",
        cell_depth: int = 1,
        keep_prob: float = 1.0,
        cell_clip: float = -1.0,
        num_proj: int = 0,
        time_major: bool = True,
        activation: str = "tanh",
        gate_order: str = "rzh",
        reset_after: bool = True,
        is_training: bool = True,
    ) -> None:
        cell = {"gate_order": gate_order, "reset_after": reset_after, "is_training": is_training}
        self._configure(
            **_common(direction, cell_depth, keep_prob, cell_clip, num_proj, time_major, activation), **cell
        )
        self._only(reset_after=True, **_PLAIN)
        if gate_order not in ("rzh", "zrh"):
            raise self._refusal(f"'gate_order' must be 'rzh' or 'zrh', but got {gate_order!r}.")

    def __call__(
        self,
        x: Tensor,
        weight_input: Tensor,
        weight_hidden: Tensor,
        bias_input: Tensor | None,
        bias_hidden: Tensor | None,
        seq_length: Tensor | None,
        init_h: Tensor,
    ) -> tuple[Tensor, ...]:
        order, dtype = tuple(map(self.gate_order.index, "rzh")), as_tensor(x, self.name).dtype
        given = shapes.t(weight_input), shapes.t(weight_hidden), bias_input, bias_hidden
        parts: list[Any] = [
            each if each is None else core.converted(_reordered(each, order), dtype) for each in given
        ]
        run = recurrence.run_layer("GRU", x, [init_h], recurrence.Weights(*parts), seq_length)
        reset, keep, *others = recurrence.gru_gates(run.projected, run.recurrent)
        return (
            run.outputs,
            run.histories[0],
            *(core.converted(gate, dtype) for gate in (keep, reset, *others)),
        )


_PLAIN: dict[str, Any] = {
    "direction": "UNIDIRECTIONAL",
    "cell_depth": 1,
    "keep_prob": 1.0,
    "cell_clip": -1.0,
    "num_proj": 0,
    "time_major": True,
    "activation": "tanh",
}
"""The settings that the dynamic layers share, with the only values that MindSpore has ever supported."""


def _common(*values: Any) -> dict[str, Any]:
    return dict(zip(_PLAIN, values, strict=True))
