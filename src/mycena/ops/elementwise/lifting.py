"""Ways to make an elementwise operator from a primitive or a formula."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import Composite, Definition, composite
from mycena.ops import core
from mycena.ops.core import like
from mycena.ops.promotion import promoted, widening

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor


def lifted(name: str, primitive: Definition, prepare: Callable[..., list[Tensor]] = promoted) -> Definition:
    """A primitive that first brings its operands to one dtype."""
    definition = Definition(Composite(name, lambda *operands: primitive(*prepare(*operands))))
    if primitive.rule is None:
        definition.differentiable = primitive.differentiable
    else:
        rule = primitive.rule
        definition.gradient(lambda gradient, output, *operands: rule(gradient, output, *prepare(*operands)))
    return definition


def flat(body: Callable[..., Tensor]) -> Definition:
    """A composite whose gradient is zero wherever it has one."""
    definition = composite(body)
    definition.differentiable = False
    return definition


def smooth(rule: Callable[..., Any]) -> Callable[[Callable[..., Tensor]], Definition]:
    """A composite on floats, with the given gradient rule. Both work in at least float32."""

    def define(body: Callable[..., Tensor]) -> Definition:
        definition = composite(widening(body))
        definition.gradient(widening(rule))
        return definition

    return define


def choose(condition: Tensor, chosen: Any, otherwise: Tensor) -> Tensor:
    """`where` inside a definition, for a number or a tensor of the same dtype as `otherwise`."""
    return core.select(
        condition, like(otherwise, chosen) if isinstance(chosen, int | float) else chosen, otherwise
    )
