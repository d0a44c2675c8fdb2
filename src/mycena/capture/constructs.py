"""What rewritten `if`, `while`, `for`, `and`, `or` and `not` call. On Python values each is plain Python."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mycena.capture.flow import Flow
from mycena.capture.joining import Perhaps, Unjoinable
from mycena.capture.numbers import Number, SymbolicRange, as_scalar
from mycena.capture.statements import NO_NAMES, Names
from mycena.common import modes
from mycena.common.data import Handle
from mycena.common.modes import refuse_in_capture
from mycena.ir.dtypes import bool_, int64
from mycena.ir.extents import Polynomial
from mycena.ir.source import PACKAGE_FOLDER
from mycena.ops.control import checked

_LONGEST_UNROLLED = 4
"""Iterations left when a `for` over a range first may stop on a tensor. More become a native loop."""
_MOST_GUARDED_ITERATIONS = 4096

Thunk = Callable[[], Any]


def active_flow() -> Flow | None:
    return getattr(modes.state.mode.tracer, "flow", None)


def truth(value: Any) -> Any:
    """A Python bool if that is known now, and otherwise a Number."""
    if isinstance(value, Handle) and active_flow() is not None:
        return Number.from_tensor(value, bool_, "a condition")
    return bool(value)


def not_(value: Any) -> Any:
    flag = truth(value)
    return flag ^ True if isinstance(flag, Number) else not flag


def if_(
    test: Any, if_true: Thunk, if_false: Thunk, names: Any = NO_NAMES, roots: tuple[Any, ...] = ()
) -> Any:
    flag, flow = truth(test), active_flow()
    if flow is None or not isinstance(flag, Number):
        return if_true() if flag else if_false()
    return flow.branch(flag, (if_true, if_false), roots, Names(*names))


def and_(first: Any, second: Thunk) -> Any:
    return if_(first, second, lambda: first)


def or_(first: Any, second: Thunk) -> Any:
    return if_(first, lambda: first, second)


def compare(left: Any, relation: Callable[[Any, Any], Any], operand: Thunk, *rest: Any) -> Any:
    """A chain such as `a < b < c`."""
    right = operand()
    return and_(relation(left, right), lambda: compare(right, *rest)) if rest else relation(left, right)


def _running(stopped: Thunk) -> Any:
    flags = stopped()
    return (
        False
        if any(flag is True for flag in flags)
        else not_(functools.reduce(lambda one, other: one | other, flags, False))
    )


def while_(test: Thunk, body: Thunk, stopped: Thunk, names: Any, roots: tuple[Any, ...] = ()) -> None:
    def going() -> Any:
        return if_(_running(stopped), lambda: truth(test()), lambda: False)

    def iteration() -> Any:
        body()
        return going()

    while not isinstance(flag := going(), Number):
        if not flag:
            return
        body()
    flow = active_flow()
    assert flow is not None
    flow.loop(flag, iteration, (test, body, stopped, *roots), Names(*names))


def for_(iterable: Any, body: Callable[[Any], None], stopped: Thunk, names: Any) -> None:
    if isinstance(iterable, SymbolicRange):
        return _counted(iterable.start, iterable.stop, iterable.step, body, stopped, names)
    running, guarded = True, 0
    for position, item in enumerate(iterable):
        # The next iteration may read whatever this one assigns, so no variable counts as unread.
        if_(running, lambda: body(item), lambda: None, (names[0], ()), (body,))  # noqa: B023
        running, flow = _running(stopped), active_flow()
        if running is False:
            break
        if isinstance(running, Number) and flow is not None:
            rest = iterable[position + 1 :] if isinstance(iterable, range) else range(0)
            if len(rest) > _LONGEST_UNROLLED and flow.tracer.observer.generality > 1:
                flow.tracer.observer.generaliser.used = True
                return _counted(rest.start, rest.stop, rest.step, body, stopped, names)
            guarded += 1
            if guarded > _MOST_GUARDED_ITERATIONS or (
                isinstance(iterable, Iterator) and not isinstance(iterable, enumerate | zip | reversed)
            ):
                refuse_in_capture(
                    "A loop over an iterator stops on a tensor's value, so how much of it to use is unknown."
                )
    return None


def _counted(
    start: Any, stop: Any, step: Any, body: Callable[[Any], None], stopped: Thunk, names: Any
) -> None:
    position = start
    if isinstance(step, Number):
        step = Number.of(
            checked(
                as_scalar(step, step.dtype),
                as_scalar(step == 0, bool_),
                ValueError,
                "range",
                "the step is zero.",
            )
        )
    elif step == 0:
        raise ValueError("range() arg 3 must not be zero")
    # A symbolic extent would answer the comparison itself, with a guard, and so unroll the loop.
    stop = stop if isinstance(stop, Number) else Number.of(as_scalar(stop, int64))

    def advance() -> None:
        nonlocal position
        body(position)
        position = position + step

    while_(
        lambda: if_(step > 0, lambda: position < stop, lambda: position > stop),
        advance,
        stopped,
        names,
        (body,),
    )


def local(name: str, value: Any) -> Any:
    """A variable that is being read, which some paths to here may have left unassigned or unjoinable."""
    if isinstance(value, Unjoinable):
        tracer = modes.state.mode.tracer
        if tracer is not None:
            tracer.refusal = value.error
        raise value.error
    if not isinstance(value, Perhaps):
        return value

    checked(
        value.assigned,
        ~value.assigned,
        UnboundLocalError,
        name,
        "no value was assigned on the path that ran.",
    )
    return value.value


def result(value: Any) -> Any:
    """What a function returns. Every path ends in a return, so it has been assigned."""
    return local("the result", value.value if isinstance(value, Perhaps) else value)


def raises(flag: Any, make_error: Thunk) -> Any:
    """Whether Python should raise now. If that depends on a tensor, the graph raises in its place."""
    if not isinstance(flag, Number):
        return flag
    error = make_error()
    error = error() if isinstance(error, type) else error
    is_plain = type(error).__module__ == "builtins" and all(type(each) is str for each in error.args)
    if not is_plain or len(error.args) > 1 or _has_handler():
        return flag
    failing = as_scalar(flag, bool_)
    checked(failing, failing, type(error), "jit", "".join(error.args) or "a check failed.")
    return False


def _has_handler() -> bool:
    """Whether the function being captured is inside a `try` or a `with` of the user's."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") != "mycena.capture.specialisation":
        if not frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            code: Any = dis.Bytecode(frame.f_code)
            if any(entry.start <= frame.f_lasti < entry.end for entry in code.exception_entries):
                return True
        frame = frame.f_back
    return False


class _Field(NamedTuple):
    value: Any
    conversion: int
    specification: str

    def __str__(self) -> str:
        convert: Any = {ord("s"): str, ord("r"): repr, ord("a"): ascii}.get(self.conversion)
        return format(convert(self.value) if convert else self.value, self.specification)


class _Text(NamedTuple):
    """An f-string with tensors among its leaves, for `print` to fill in when the graph runs."""

    parts: list[Any]

    def __str__(self) -> str:
        return "".join(map(str, self.parts))


def field(value: Any, conversion: int, specification: str) -> Any:
    part = _Field(value, conversion, specification)
    return part if isinstance(value, Handle | Polynomial) else str(part)


def text(function: Any, *parts: Any) -> Any:
    """An f-string that is an argument of `function`."""
    return _Text(list(parts)) if function is print and active_flow() else str(_Text(list(parts)))
