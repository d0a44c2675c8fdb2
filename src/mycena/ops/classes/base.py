"""Operators as classes: an instance is configured once, and then called like the function that it wraps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from mycena.common import modes
from mycena.common.errors import bad_call

__all__ = ["Primitive"]


class Primitive(modes.Observed):
    """The base of operator classes. Settings are attributes, and changing one affects later calls."""

    name: str

    def __init__(self, name: str | None = None) -> None:
        self._configure()
        self.name = name or self.name

    def _configure(self, **settings: Any) -> None:
        self.name = type(self).__name__
        self._settings = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def attrs(self) -> dict[str, Any]:
        """The present settings."""
        return {name: getattr(self, name) for name in self._settings}

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Change a setting, or attach a note that the operator does not read."""
        setattr(self, name, value)
        if name not in self._settings:
            self._settings += (name,)
        return self

    def _refusal(self, message: str) -> ValueError:
        return bad_call(ValueError, self.name, message)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise bad_call(NotImplementedError, self.name, "a subclass of Primitive must define __call__.")

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.attrs.items())
        return f"Prim[{self.name}]<{settings}>" if settings else f"Prim[{self.name}]"
