"""`jit`, and cells in graph mode."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable
from typing import Any

from mycena.autodiff import control  # noqa: F401  (It gives branches and loops their gradients.)
from mycena.capture.generality import History
from mycena.capture.script import MISS
from mycena.capture.specialisation import EAGER, Specialisation, specialise
from mycena.capture.statements import is_body
from mycena.common import modes
from mycena.common.errors import CaptureError, bad_call
from mycena.context import GRAPH_MODE, settings
from mycena.ir.source import PACKAGE_FOLDER, user_source
from mycena.runtime.engine import compile_lock

MOST_SPECIALISATIONS = 32
_CACHES = "_compiled_functions"


class EagerFallbackWarning(UserWarning):
    """A function that was to be compiled runs eagerly. Its results are the same."""


class _Cache:
    """The specialisations of one function, or of one method on one object."""

    def __init__(self) -> None:
        self.specialisations: list[Specialisation] = []
        self.history = History()
        self.warned = False

    def _add(self, specialisation: Specialisation) -> None:
        # Exact ones go first, since they are quicker where a general one would also do.
        self.specialisations = sorted(
            [specialisation, *self.specialisations], key=lambda each: each.is_general
        )

    def call(
        self,
        function: Callable[..., Any],
        fullgraph: bool,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        if modes.entered and modes.state.mode.tracer is not None:
            return modes.call_user(function, *arguments, **keywords)
        for specialisation in self.specialisations:
            result = specialisation.call(arguments, keywords)
            if result is not MISS:
                return function(*arguments, **keywords) if result is EAGER else result
        return self._compile(function, fullgraph, arguments, keywords)

    def _compile(
        self,
        function: Callable[..., Any],
        fullgraph: bool,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        refusal: Exception | None
        specialisation = None
        if len(self.specialisations) < MOST_SPECIALISATIONS:
            with compile_lock:
                specialisation = specialise(function, arguments, keywords, self.history)
            refusal = specialisation.refusal
        else:
            changed = self.specialisations[0].script.first_failure(arguments, keywords)
            refusal = CaptureError(
                f"It has been compiled {MOST_SPECIALISATIONS} times, and now {changed} changed."
            )
        if specialisation is not None and refusal is None:
            self._add(specialisation)
            result = specialisation.call(arguments, keywords)
            return function(*arguments, **keywords) if result is EAGER or result is MISS else result
        if fullgraph:
            assert refusal is not None
            raise refusal.with_traceback(_users_part(refusal.__traceback__))
        result = function(*arguments, **keywords)
        if specialisation is not None:
            self._add(specialisation)
        if not self.warned:
            self.warned = True
            _warn(function, refusal)
        return result


def _users_part(traceback: types.TracebackType | None) -> types.TracebackType | None:
    """A traceback from capture as it would have been eagerly, without the frames that tracing adds."""
    entries: list[types.TracebackType] = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if not code.co_filename.startswith(PACKAGE_FOLDER):
            entries[len(entries) - is_body(code) :] = [traceback]
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = types.TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _warn(function: Callable[..., Any], refusal: Exception | None) -> None:
    name = getattr(function, "__qualname__", type(function).__name__)
    reason = refusal if isinstance(refusal, CaptureError) else f"Tracing it raised {refusal!r}."
    source = getattr(refusal, "source", None) or user_source()
    file, line = (source.file, source.line) if source else ("<unknown>", 0)
    warnings.warn_explicit(f"{name} runs eagerly, not compiled. {reason}", EagerFallbackWarning, file, line)


class _Caches:
    """An object's compiled methods. They live on the object, and so die with it; a copy starts without."""

    def __init__(self) -> None:
        self.by_function: dict[Any, _Cache] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Caches, ()


def _cache_on(instance: Any, function: Any) -> _Cache:
    fields = object.__getattribute__(instance, "__dict__")
    caches = (fields.get(_CACHES) or fields.setdefault(_CACHES, _Caches())).by_function
    return caches.get(function) or caches.setdefault(function, _Cache())  # type: ignore[no-any-return]


class Compiled:
    """A function under `jit`."""

    def __init__(self, function: Callable[..., Any], fullgraph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.fullgraph = fullgraph
        self._cache = _Cache()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._cache.call(self.function, self.fullgraph, arguments, keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self._as_method, instance)

    @functools.cached_property
    def _as_method(self) -> Callable[..., Any]:
        @functools.wraps(self.function)
        def method(instance: Any, /, *arguments: Any, **keywords: Any) -> Any:
            if modes.entered and modes.state.mode.tracer is not None:
                return modes.call_user(self.function, instance, *arguments, **keywords)
            cache = _cache_on(instance, self) if hasattr(instance, "__dict__") else self._cache
            return cache.call(self.function, self.fullgraph, (instance, *arguments), keywords)

        return method

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined,no-any-return]

    @property
    def specialisations(self) -> list[Specialisation]:
        """The captures made so far, newest first."""
        return self._cache.specialisations


def jit(
    function: Callable[..., Any] | None = None,
    *,
    capture_mode: str = "ast",
    jit_level: str = "O0",
    dynamic: int = 0,
    fullgraph: bool = False,
    backend: str = "",
) -> Any:
    """Compile a function, with all that it calls, into one native program. Use it as a decorator.

    The function is compiled again whenever something that it read has changed: an argument's shape, an
    attribute, a global. What cannot be compiled faithfully runs eagerly, with one warning.

    Args:
        function: A function, method or cell.
        capture_mode: Accepted for MindSpore's sake. So are `jit_level` and `backend`: there is one way to
            capture and one back end, and it always fuses.
        jit_level: "O0" or "O1".
        dynamic: 0 or 1, a hint that shapes will vary.
        fullgraph: Raise instead of running eagerly.
        backend: "", "ms_backend" or "GE".
    """
    choices: dict[str, tuple[Any, tuple[Any, ...]]] = {
        "capture_mode": (capture_mode, ("ast", "bytecode", "trace")),
        "jit_level": (jit_level, ("O0", "O1")),
        "dynamic": (dynamic, (0, 1)),
        "backend": (backend, ("", "ms_backend", "GE")),
    }
    for name, (value, allowed) in choices.items():
        if value not in allowed:
            raise bad_call(ValueError, "jit", f"'{name}' must be one of {allowed}, but got {value!r}.")
    if function is not None and not callable(function):
        raise bad_call(TypeError, "jit", f"it compiles a function or a cell, not {type(function).__name__}.")
    return (
        functools.partial(Compiled, fullgraph=fullgraph)
        if function is None
        else Compiled(function, fullgraph)
    )


def call_construct(
    cell: Any, construct: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Call a cell's `construct`: compiled in graph mode, and within the cell's scope during capture."""
    tracer = modes.state.mode.tracer if modes.entered else None
    if tracer is not None:
        with tracer.scope(type(cell).__name__):
            return modes.call_user(construct, *arguments, **keywords)
    if settings.mode != GRAPH_MODE:
        return construct(*arguments, **keywords)
    return _cache_on(cell, None).call(_construct, False, (cell, *arguments), keywords)


def _construct(cell: Any, /, *arguments: Any, **keywords: Any) -> Any:
    tracer = modes.state.mode.tracer
    return cell(*arguments, **keywords) if tracer is not None else cell.construct(*arguments, **keywords)
