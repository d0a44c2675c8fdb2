"""Errors that name the operator and the user's line."""

from __future__ import annotations

from typing import TypeVar

from mycena.ir.source import located, user_source

Error = TypeVar("Error", bound=Exception)


class CaptureError(RuntimeError):
    """Something that a compiled function does cannot be put in a graph faithfully."""

    def __init__(self, reason: str) -> None:
        self.source = user_source()
        super().__init__(reason + (f"\n  at {self.source}" if self.source else ""))


def bad_call(kind: type[Error], operator: str, message: str) -> Error:
    """The error to raise for a wrong argument: "For 'operator', message", and the user's line."""
    error = kind(located(message, operator, user_source()))
    error.__dict__["cause_text"] = message
    return error


def relabelled(error: Exception, operator: str) -> Exception:
    """An error from inside an operator's definition, as one from that operator."""
    if type(error) not in (TypeError, ValueError, IndexError):
        return error
    return bad_call(type(error), operator, error.__dict__.get("cause_text", str(error)))
