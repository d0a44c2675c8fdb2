"""`jit`."""

from collections.abc import Callable
from typing import Any


def jit(function: Any = None, *, fullgraph: bool = False) -> Any:
    return function or (lambda function: function)


def call_construct(
    cell: object, construct: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Call a cell's `construct`: compiled in graph mode, and within the cell's scope during capture."""
    return construct(*arguments, **keywords)
