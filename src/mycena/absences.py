"""What to say when a program asks a public module for a name that it lacks."""

from __future__ import annotations

import importlib
import re
from types import ModuleType
from typing import Any

NAMESPACES = (
    "nn", "ops", "numpy", "mint", "mint.nn", "mint.nn.functional", "mint.linalg", "mint.special",
    "mint.optim", "amp", "train", "common.initializer", "dataset", "dataset.transforms", "dataset.vision",
    "communication",
)  # fmt: skip
"""The public modules, besides the package itself."""

# A pattern of MindSpore's names -> what to use in their place.
_SUBSTITUTES = {
    r"CustomOpBuilder|\w+RegOp": "ops.Custom",
}
_INTERNAL = re.compile(r"(\w+?)(_ext|_view|_ext_view)")


def substitute(name: str) -> str | None:
    return next((advice for names, advice in _SUBSTITUTES.items() if re.fullmatch(names, name)), None)


def resolve_or_refuse(module: ModuleType, name: str) -> Any:
    """The last resort of a module's `__getattr__`."""
    if module.__name__ == "mycena.ops" and (internal := _INTERNAL.fullmatch(name)):
        # MindSpore defines the functions of `mint` inside `ops`, where programs have found them.
        for home in ("mycena.mint", "mycena.mint.nn.functional"):
            if found := vars(importlib.import_module(home)).get(internal[1]):
                return found
    advice = substitute(name)
    raise AttributeError(
        f"module {module.__name__!r} has no attribute {name!r}: Mycena does not provide it."
        + (f" Use {advice} instead." if advice else "")
    )
