"""Whose code is whose: what capture rewrites, what it calls as it is, and what it will not call."""

from __future__ import annotations

import sys
import types
from typing import Any, Literal

Origin = Literal["library", "pure", "impure", "user"]

# Modules whose functions give the same result for the same arguments, and touch nothing else.
_PURE_MODULES = frozenset([
    "abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses", "decimal",
    "enum", "fractions", "functools", "heapq", "inspect", "itertools", "math", "ml_dtypes", "numbers",
    "numpy", "operator", "re", "statistics", "string", "textwrap", "types", "typing",
])  # fmt: skip
_IMPURE_BUILTINS = ("breakpoint", "eval", "exec", "globals", "input", "locals", "open", "__import__")
_IMPURE_NUMPY = ("load", "save", "fromfile", "tofile", "genfromtxt", "memmap", "seterr", "set_printoptions")


def module_origin(name: str | None) -> Origin:
    package = (name or "").partition(".")[0].lstrip("_") if name != "__main__" else ""
    if package == "mycena":
        return "library"
    if name and name.startswith("numpy.random"):
        return "impure"
    if package in _PURE_MODULES or package == "collections_abc":
        return "pure"
    return "impure" if package in sys.stdlib_module_names else "user"


def origin(thing: Any) -> Origin:
    """The origin of a class, or of a function written in Python or not."""
    if isinstance(thing, types.FunctionType):
        # Not `__module__`, which a decorator copies from the function that it wraps.
        module = thing.__globals__.get("__name__")
    elif isinstance(thing, type):
        module = thing.__module__
    else:
        owner = getattr(thing, "__self__", None)
        owner_class = getattr(thing, "__objclass__", owner if isinstance(owner, type) else type(owner))
        is_method = owner_class not in (type(None), types.ModuleType)
        module = owner_class.__module__ if is_method else getattr(thing, "__module__", type(thing).__module__)
    name, found = getattr(thing, "__name__", ""), module_origin(module)
    if module == "builtins" and name in _IMPURE_BUILTINS:
        return "impure"
    if found == "pure" and str(module).startswith("numpy") and name.startswith(_IMPURE_NUMPY):
        return "impure"
    # Compiled code from elsewhere cannot be looked into.
    return "impure" if found == "user" and not isinstance(thing, types.FunctionType | type) else found
