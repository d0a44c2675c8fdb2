"""Libraries that only some features need."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


class _Optional:
    def __init__(self, name: str, extra: str, prepare: Callable[[Any], object] | None) -> None:
        self.__name, self.__extra, self.__prepare = name, extra, prepare

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Tools that probe for special names must not cause an import.
            raise AttributeError(attribute)
        try:
            module = importlib.import_module(self.__name)
        except ModuleNotFoundError as error:
            message = f"This needs {self.__name}, which is in an extra: pip install 'mycena[{self.__extra}]'"
            raise ModuleNotFoundError(message, name=error.name) from error
        if prepare := self.__prepare:
            self.__prepare = None
            prepare(module)
        return vars(self).setdefault(attribute, getattr(module, attribute))


def optional(name: str, extra: str, prepare: Callable[[Any], object] | None = None) -> Any:
    """Stands for a module until it is used. It is then imported and prepared, or the extra is named."""
    return _Optional(name, extra, prepare)
