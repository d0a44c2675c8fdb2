"""Jacobians and their products with vectors.

There are only reverse rules. A reverse pass is linear in the outputs' gradients, so a reverse pass over
that one multiplies by the Jacobian itself, which is forward mode.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mycena.autodiff.batching import mapped
from mycena.autodiff.linearisation import Linearisation, as_gradients, filled, shaped_like, tensors_in
from mycena.autodiff.transforms import (
    Positional,
    Weights,
    checked_flag,
    checked_function,
    one_or_all,
    parameters_in,
)
from mycena.common.errors import bad_call
from mycena.common.parameter import Parameter
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import int64
from mycena.ops import core

__all__ = ["jacfwd", "jacrev", "jvp", "vjp"]


def _linearised(
    name: str, function: Any, inputs: Sequence[Any], weights: Weights, has_aux: bool
) -> Linearisation:
    function, has_aux = checked_function(name, function), checked_flag(name, "has_aux", has_aux)
    return Linearisation(name, function, inputs, parameters_in(name, weights), has_aux)


def _transposed(name: str, run: Linearisation) -> Linearisation:
    """The linearisation whose gradients are the tangents of the outputs of `run`."""
    zeros = [filled(like, 0) for like in run.output_types]
    return Linearisation(name, lambda *cotangents: run.gradients(cotangents, last=True), zeros)


def vjp(
    fn: Callable[..., Any], *inputs: Any, weights: Weights = None, has_aux: bool = False
) -> tuple[Any, ...]:
    """The value of `fn(*inputs)`, and a function from the gradients of that value to those of the inputs.

    The function may be called at any later time, and any number of times. It gives a tuple, or with `weights`
    a pair of that and their gradients. With `has_aux` only the first output counts, and the rest come third.
    """
    run = _linearised("vjp", fn, inputs, weights, has_aux)
    run.outlive_writes()

    def pull_back(*cotangents: Any) -> Any:
        gradients = iter(run.gradients(as_gradients("vjp", cotangents, run.output_types)))
        by_inputs = tuple(shaped_like(each, gradients) for each in inputs if tensors_in(each))
        if weights is None:
            return by_inputs
        return by_inputs, next(gradients) if isinstance(weights, Parameter) else tuple(gradients)

    return (run.value, pull_back, one_or_all(run.aux)) if has_aux else (run.value, pull_back)


def jvp(fn: Callable[..., Any], inputs: Any, v: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The value of `fn` at `inputs`, a tensor or a tuple of arguments, and its derivative along `v`.

    With `has_aux` only the first output counts, and the rest come third.
    """
    run = _linearised("jvp", fn, inputs if isinstance(inputs, tuple | list) else [inputs], None, has_aux)
    direction = as_gradients("jvp", v, run.source_types)
    tangents = shaped_like(run.value, iter(_transposed("jvp", run).gradients(direction, last=True)))
    return (run.value, tangents, one_or_all(run.aux)) if has_aux else (run.value, tangents)


def _blocks(run: Linearisation) -> list[list[Tensor]]:
    """For each output and each source, the Jacobian, with the output's axes first. All rows are one batch."""
    blocks = []
    for position, like in enumerate(run.output_types):
        numbers = core.iota(count=like.size, dtype=int64)
        identity = core.equal(core.reshape(numbers, (like.size, 1)), numbers)
        basis: list[Tensor | None] = [None] * len(run.output_types)
        basis[position] = core.reshape(core.converted(identity, like.dtype), (like.size, *like.shape))
        rows = mapped(run.gradients, [basis], [True])
        blocks.append([core.reshape(row, (*like.shape, *row.shape[1:])) for row in rows])
    return blocks


def _rotated(block: Tensor, count: int) -> Tensor:
    return core.copy(core.transpose(block, order=(*range(count, block.ndim), *range(count))))


class _Jacobian(Positional):
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not self.positions:
            raise bad_call(ValueError, self.name, "'grad_position' cannot be None.")
        run = self._linearised(arguments, keywords)
        if self.name == "jacrev":
            blocks = _blocks(run)
        else:
            columns = list(zip(_blocks(_transposed(self.name, run)), run.source_types))
            blocks = [
                [_rotated(column[output], len(like.shape)) for column, like in columns]
                for output in range(len(run.output_types))
            ]
        rows = (one_or_all([block for _, block in self._by_position(arguments, row)]) for row in blocks)
        jacobian = shaped_like(run.value, rows)
        return (jacobian, one_or_all(run.aux)) if self.has_aux else jacobian


def jacrev(
    fn: Callable[..., Any], grad_position: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `fn` row by row, which suits one with few outputs.

    The result is nested by output and then by position. Each block has the output's axes, then the input's.
    With `has_aux` only the first output counts, and the result is a pair of its Jacobian and the rest.
    """
    return _Jacobian("jacrev", fn, grad_position, has_aux)


def jacfwd(
    fn: Callable[..., Any], grad_position: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `jacrev`, but column by column, which suits a function with few inputs."""
    return _Jacobian("jacfwd", fn, grad_position, has_aux)


def linearize(fn: Callable[..., Any], inputs: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The value of `fn` at `inputs`, and the function from a direction to the derivative along it."""
    run = _linearised("linearize", fn, inputs if isinstance(inputs, tuple | list) else [inputs], None, False)
    run.outlive_writes()
    forward = _transposed("linearize", run)
    forward.outlive_writes()

    def push_forward(*v: Any) -> Any:
        return shaped_like(run.value, iter(forward.gradients(as_gradients("linearize", v, run.source_types))))

    return run.value, push_forward
