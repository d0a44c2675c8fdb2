"""MindSpore's loop operators. Python's own loops do as much, and these are written with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mycena.common import modes
from mycena.common.errors import bad_call
from mycena.ir.dtypes import int64
from mycena.ops import core
from mycena.ops.classes import Primitive

__all__ = ["ForiLoop", "Scan", "WhileLoop"]


@modes.rewritable
def _while(condition: Callable[[Any], Any], body: Callable[[Any], Any], value: Any) -> Any:
    while condition(value):
        value = body(value)
    return value


@modes.rewritable
def _counted(lower: Any, upper: Any, body: Callable[[Any, Any], Any], value: Any) -> Any:
    for index in range(lower, upper):
        value = body(index, value)
    return value


class WhileLoop(Primitive):
    """`WhileLoop()(cond_func, loop_func, init_val)` applies `loop_func` for as long as `cond_func` holds."""

    def __call__(
        self, cond_func: Callable[[Any], Any], loop_func: Callable[[Any], Any], init_val: Any
    ) -> Any:
        return modes.call_user(_while, cond_func, loop_func, init_val)


class ForiLoop(Primitive):
    """Applies `loop_func(index, value)` for each index from `lower` up to `upper`, which may be tensors.

    With `unroll=False`, or with a tensor as a bound, it is compiled as one loop whatever its length.
    """

    def __call__(
        self, lower: Any, upper: Any, loop_func: Callable[[Any, Any], Any], init_val: Any, unroll: bool = True
    ) -> Any:
        if not unroll and type(upper) is int:
            upper = core.full(value=upper, dtype=int64, shape=())
        return modes.call_user(_counted, lower, upper, loop_func, init_val)


class Scan(Primitive):
    """Applies `loop_func(carry, x)`, which gives `(carry, y)`, to each of `xs`, or to None `length` times.

    It gives the last carry and the list of the `y`. A Python list needs every step, so `unroll` is a hint.
    """

    def __call__(
        self,
        loop_func: Callable[[Any, Any], Any],
        init: Any,
        xs: Any,
        length: int | None = None,
        unroll: bool = True,
    ) -> tuple[Any, list[Any]]:
        if xs is None and length is None:
            raise bad_call(ValueError, "Scan", "'xs' and 'length' cannot both be None.")
        items = [None] * (length or 0) if xs is None else list(xs)
        if length is not None and length != len(items):
            raise bad_call(ValueError, "Scan", f"'length' is {length}, but 'xs' has {len(items)} items.")
        results = []
        for item in items:
            init, result = modes.call_user(loop_func, init, item)
            results.append(result)
        return init, results
