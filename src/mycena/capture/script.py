"""The Python function that is generated for each compiled call: guards, the launch, and the results."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from mycena.ir.graph import exact_key

MISS: Any = object()
"""What the function gives when a guard fails."""
EAGER: Any = object()
"""What it gives when its guards hold but the call must be made eagerly."""


def same_constant(first: Any, second: Any) -> bool:
    return type(first) is type(second) and exact_key(first) == exact_key(second)


def same_items(container: Collection[Any], items: Collection[Any]) -> bool:
    return len(container) == len(items) and all(map(operator.is_, container, items))


def same_array(array: np.ndarray, copy: np.ndarray) -> bool:
    return array.dtype == copy.dtype and array.shape == copy.shape and array.tobytes() == copy.tobytes()


class Script:
    """Objects reach the text only as named constants, so nothing of the user's is ever parsed as code."""

    def __init__(self) -> None:
        helpers = (same_constant, same_items, same_array)
        self._globals: dict[str, Any] = {helper.__name__: helper for helper in helpers}
        self._globals.update(MISS=MISS, EAGER=EAGER)
        self._names: dict[int, str] = {}
        self._guards: list[tuple[str, str | None, str]] = []
        self._actions: list[str] = []

    def constant(self, thing: Any) -> str:
        if id(thing) not in self._names:
            name = self._names[id(thing)] = f"c{len(self._names)}"
            self._globals[name] = thing
        return self._names[id(thing)]

    def fetch(self, expression: str, description: str) -> str:
        """A variable that holds `expression`, evaluated among the guards."""
        if expression.isidentifier():
            return expression
        self._guards.append((expression, f"v{len(self._guards)}", description))
        return f"v{len(self._guards) - 1}"

    def require(self, test: str, description: str) -> None:
        self._guards.append((test, None, description))

    def act(self, statement: str) -> None:
        """Add a statement that runs once every guard has passed."""
        self._actions.append(statement)

    def build(self) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
        guards = [
            f"{name} = {code}" if name else f"if not ({code}): return MISS" for code, name, _ in self._guards
        ]
        lines = [
            "def compiled(arguments, keywords):",
            "    try:",
            *(f"        {line}" for line in guards),
            "    except (AttributeError, LookupError, ValueError): return MISS",
            *(f"    {line}" for line in self._actions),
        ]
        exec(compile("\n".join(lines), __file__ + ":generated", "exec"), self._globals)
        return self._globals["compiled"]

    def first_failure(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str | None:
        """What has changed, by the description of the first guard that fails."""
        scope = {**self._globals, "arguments": arguments, "keywords": keywords}
        for code, name, description in self._guards:
            try:
                value = scope[name or "_"] = eval(code, scope)
            except (AttributeError, LookupError, ValueError):
                return description
            if name is None and not value:
                return description
        return None
