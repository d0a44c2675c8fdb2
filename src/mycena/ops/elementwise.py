"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import Composite, Definition, composite
from mycena.ops import core
from mycena.ops.promotion import floating, promoted

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor


def _lifted(name: str, primitive: Definition, prepare: Callable[..., list[Tensor]] = promoted) -> Definition:
    """A primitive that first brings its operands to one dtype."""
    definition = Definition(Composite(name, lambda *operands: primitive(*prepare(*operands))))
    if primitive.rule is None:
        definition.differentiable = primitive.differentiable
    else:
        rule = primitive.rule
        definition.gradient(lambda gradient, output, *operands: rule(gradient, output, *prepare(*operands)))
    return definition


_add, _sub, _mul = _lifted("add", core.add), _lifted("sub", core.subtract), _lifted("mul", core.multiply)
_div, _pow, _neg = (
    _lifted("div", core.divide, floating),
    _lifted("pow", core.power),
    _lifted("neg", core.negative),
)
_equal, _not_equal = _lifted("equal", core.equal), _lifted("not_equal", core.not_equal)
_less, _less_equal = _lifted("less", core.less), _lifted("less_equal", core.less_equal)
_and, _or = _lifted("bitwise_and", core.bitwise_and), _lifted("bitwise_or", core.bitwise_or)
_tanh, _sin, _exp = (
    _lifted("tanh", core.tanh, floating),
    _lifted("sin", core.sin, floating),
    _lifted("exp", core.exp, floating),
)


@composite
def _square(x: Tensor) -> Tensor:
    return x * x


def add(input: Any, other: Any) -> Tensor:
    return _add(input, other)


def sub(input: Any, other: Any) -> Tensor:
    return _sub(input, other)


def mul(input: Any, other: Any) -> Tensor:
    return _mul(input, other)


def div(input: Any, other: Any) -> Tensor:
    return _div(input, other)


def neg(input: Tensor) -> Tensor:
    return _neg(input)


def pow(input: Any, exponent: Any) -> Tensor:
    return _square(input) if type(exponent) is int and exponent == 2 else _pow(input, exponent)


def equal(input: Any, other: Any) -> Tensor:
    return _equal(input, other)


def not_equal(input: Any, other: Any) -> Tensor:
    return _not_equal(input, other)


def less(input: Any, other: Any) -> Tensor:
    return _less(input, other)


def less_equal(input: Any, other: Any) -> Tensor:
    return _less_equal(input, other)


def greater(input: Any, other: Any) -> Tensor:
    return _less(other, input)


def greater_equal(input: Any, other: Any) -> Tensor:
    return _less_equal(other, input)


def bitwise_and(input: Any, other: Any) -> Tensor:
    return _and(input, other)


def bitwise_or(input: Any, other: Any) -> Tensor:
    return _or(input, other)


def bitwise_not(input: Tensor) -> Tensor:
    return core.invert(input)


def tanh(input: Tensor) -> Tensor:
    return _tanh(input)


def sin(input: Tensor) -> Tensor:
    return _sin(input)


def exp(input: Tensor) -> Tensor:
    return _exp(input)
