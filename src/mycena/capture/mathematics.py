"""The `math` module's functions, for numbers that are known only when the graph runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from mycena.capture.numbers import Number, as_scalar
from mycena.common.data import Handle
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import bool_, float64, int64
from mycena.ops import core
from mycena.ops.control import checked

Unary = Callable[[Tensor], Tensor]


def _real(name: str, compute: Unary) -> Callable[[Any], Number]:
    """Python raises where a tensor would get a new NaN or infinity."""

    def apply(x: Any) -> Number:
        x = _argument(x, name)
        result = compute(x)
        undefined = (result.isnan() & ~x.isnan()) | (result.isinf() & (x == 0))
        result = checked(result, undefined, ValueError, name, "math domain error")
        return Number.of(
            checked(result, result.isinf() & x.isfinite(), OverflowError, name, "math range error")
        )

    return apply


def _test(name: str, compute: Unary) -> Callable[[Any], Number]:
    return lambda x: Number.from_tensor(compute(_argument(x, name)), bool_, name)


def _rounding(name: str, compute: Unary) -> Callable[[Any], Number]:
    def apply(x: Any) -> Number:
        is_whole = isinstance(x, Number) and x.dtype is not float64
        return Number.from_tensor(x if is_whole else compute(_argument(x, name)), int64, name)

    return apply


def _argument(x: Any, name: str) -> Tensor:
    return as_scalar(Number.from_tensor(x, float64, name), float64)


def _override(name: str, apply: Callable[[Any], Number]) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        unknown = len(arguments) == 1 and isinstance(arguments[0], Handle)
        return apply(arguments[0]) if unknown else getattr(math, name)(*arguments)

    return function


_FAMILIES: list[tuple[Any, Any, tuple[str, ...]]] = [
    (_real, core, ("sqrt", "exp", "expm1", "log", "sin", "cos", "tan", "tanh", "erf")),
    (_rounding, core, ("floor", "ceil")),
    (_test, Tensor, ("isnan", "isinf", "isfinite")),
]
MATH_OVERRIDES = {
    getattr(math, name): _override(name, family(name, getattr(source, name)))
    for family, source, names in _FAMILIES
    for name in names
}
