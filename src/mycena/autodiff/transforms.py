"""`grad` and `value_and_grad`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mycena.autodiff.backward import backward, recorded, watched
from mycena.common import modes
from mycena.common.data import Data, wrap
from mycena.common.dispatch import current
from mycena.common.errors import bad_call
from mycena.common.parameter import Parameter
from mycena.common.tensor import Tensor
from mycena.common.trees import leaves, map_leaves
from mycena.ops import core
from mycena.ops.mutation import overwrite

Position = int | tuple[int, ...] | None
Weights = Parameter | Sequence[Parameter] | None


class Differentiated:
    """A function that gives the gradients of another's outputs, summed, and optionally its value."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        position: Position,
        weights: Weights,
        has_aux: bool,
        return_ids: bool,
    ) -> None:
        positions = () if position is None else position if isinstance(position, tuple) else (position,)
        parameters = (
            () if weights is None else tuple(weights) if isinstance(weights, tuple | list) else (weights,)
        )
        if not callable(function):
            raise bad_call(TypeError, name, f"'fn' must be callable, but got {type(function).__name__}.")
        if position is None and weights is None:
            raise bad_call(ValueError, name, "'grad_position' and 'weights' cannot both be None.")
        if not all(type(each) is int for each in positions):
            raise bad_call(
                TypeError, name, f"'grad_position' must be an int or a tuple of ints, but got {position!r}."
            )
        if position == () or any(each < 0 for each in positions):
            raise bad_call(
                ValueError, name, f"'grad_position' must name arguments from 0 up, but got {position!r}."
            )
        if not all(isinstance(each, Parameter) for each in parameters):
            raise bad_call(TypeError, name, "'weights' must be a Parameter, or a tuple or list of them.")
        self.name = name
        self.function = function
        self.positions = positions
        self.parameters: tuple[Any, ...] = parameters
        self.weights_form = None if weights is None else "one" if isinstance(weights, Parameter) else "many"
        self.has_aux = has_aux
        self.return_ids = return_ids

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.positions and max(self.positions) >= len(arguments):
            message = f"'grad_position' is {max(self.positions)}, but the function was given {len(arguments)} arguments."
            raise bad_call(IndexError, self.name, message)
        originals = {position: _tensors(arguments[position]) for position in self.positions}
        with recorded() as tape:
            passed = list(arguments)
            for position in originals:
                passed[position] = map_leaves(
                    lambda leaf: watched(tape, leaf) if isinstance(leaf, Tensor) else leaf, passed[position]
                )
            aliases = [tensor for position in originals for tensor in _tensors(passed[position])]
            before = [current(tensor) for tensor in aliases]
            for parameter in self.parameters:
                tape.weights[id(parameter)] = (
                    [current(parameter)] if parameter.dtype.is_float and parameter.requires_grad else []
                )
                tape.tracked.update(tape.weights[id(parameter)])
            result = modes.call_user(self.function, *passed, **keywords)
            outputs = [current(tensor) for tensor in _tensors(self._differentiated_part(result))]
        for original, alias, data in zip(
            (tensor for group in originals.values() for tensor in group), aliases, before
        ):
            if current(alias) is not data:
                overwrite(original, alias, self.name)

        seeds = [
            (data, core.full(value=1, dtype=data.type.dtype, shape=data.type.shape))
            for data in outputs
            if data in tape.tracked
        ]
        sources = [[data] for data in before] + [tape.weights[id(parameter)] for parameter in self.parameters]
        gradients = _distinct(backward(tape, seeds, sources), [*aliases, *self.parameters])
        by_position = {
            position: map_leaves(
                lambda leaf: next(gradients) if isinstance(leaf, Tensor) else None, arguments[position]
            )
            for position in originals
        }
        by_inputs = [(position, by_position[position]) for position in self.positions if originals[position]]
        packed = self._packed(by_inputs, list(gradients))
        if self.has_aux:
            result = result[0], *map_leaves(_detached, tuple(result[1:]))
        if self.name == "value_and_grad":
            return result, packed
        return (packed, result[1:]) if self.has_aux else packed

    def _differentiated_part(self, result: Any) -> Any:
        if not self.has_aux:
            return result
        if not isinstance(result, tuple | list) or len(result) < 2:
            raise bad_call(
                ValueError, self.name, "with 'has_aux' the function must return at least two outputs."
            )
        return result[0]

    def _packed(self, by_inputs: list[Any], by_weights: list[Any]) -> Any:
        if not self.return_ids:
            by_inputs = [gradient for _, gradient in by_inputs]
        else:
            by_weights = [
                (parameter.name, gradient) for parameter, gradient in zip(self.parameters, by_weights)
            ]
        parts = [by_inputs[0] if len(by_inputs) == 1 else tuple(by_inputs)] if self.positions else []
        if self.weights_form:
            parts.append(by_weights[0] if self.weights_form == "one" else tuple(by_weights))
        return parts[0] if len(parts) == 1 else tuple(parts)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def _detached(leaf: Any) -> Any:
    return core.stop_gradient(leaf) if isinstance(leaf, Tensor) else leaf


def _distinct(gradients: Sequence[Tensor | None], sources: Sequence[Tensor]) -> Iterator[Tensor]:
    """Gradients that the caller may write to: dense, and sharing memory with no other."""
    seen: set[Data] = set()
    for gradient, source in zip(gradients, sources, strict=True):
        if gradient is None:
            yield core.full(value=0, dtype=source.dtype, shape=source.shape)
            continue
        root: Any = gradient
        while root._view is not None:
            root = root._view.base
        shared = root._data in seen or not gradient.is_contiguous()
        seen.add(root._data)
        yield core.copy(gradient) if shared else wrap(current(gradient))


def grad(
    fn: Callable[..., Any],
    grad_position: Position = 0,
    weights: Weights = None,
    has_aux: bool = False,
    return_ids: bool = False,
) -> Callable[..., Any]:
    """A function that gives the gradient of the sum of all that `fn` returns.

    Args:
        fn: The function or cell to differentiate. It may itself take gradients.
        grad_position: The positions of the arguments to differentiate by, or None.
        weights: The parameters to differentiate by, or None. With both, the result is a pair.
        has_aux: Differentiate only the first output, and return the others after the gradients.
        return_ids: Pair each gradient with its argument's position or its parameter's name.
    """
    return Differentiated("grad", fn, grad_position, weights, has_aux, return_ids)


def value_and_grad(
    fn: Callable[..., Any],
    grad_position: Position = 0,
    weights: Weights = None,
    has_aux: bool = False,
    return_ids: bool = False,
) -> Callable[..., Any]:
    """As `grad`, but the function gives a pair: all that `fn` returns, and the gradients."""
    return Differentiated("value_and_grad", fn, grad_position, weights, has_aux, return_ids)
