"""What a pipeline knows of a transform."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mycena.common.data import Handle
from mycena.common.errors import bad_call
from mycena.dataset.pipeline.randomness import Draws
from mycena.nn.arguments import refusal


class Transform:
    """A built-in operation for `Dataset.map`. It can also be called directly.

    Most take one value and give one, and treat several columns alike. Others override `_run`.
    """

    _is_random = False
    _has_state = False
    """Whether a result depends on earlier calls. It is then run like a user's function: in order."""
    _is_worth_keeping = False
    """Whether `_apply_to_rows` is deterministic, and much slower than copying its results."""
    _crops_first = False
    """Whether it reads only the shape of an image and one slice of it, which is then all that is decoded."""
    _parts: Sequence[Callable[..., Any]] = ()
    """The operations that it contains."""

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _apply(self, value: Any) -> Any:
        raise NotImplementedError

    def _sample(self, value: Any, draws: Draws) -> Any:
        """What a random transform has in place of `_apply`."""
        return self._apply(value)

    def _apply_to_rows(self, rows: np.ndarray) -> np.ndarray | None:
        """The same for many rows at once, if there is a quicker way than one by one."""
        return None

    def _lazily(self) -> Transform | None:
        """For a decoder, one that waits to be told what will be cropped."""
        return None

    def _check_together(self, values: Sequence[Any]) -> None:
        """Raise if these cannot be treated alike."""

    def _run(self, values: Sequence[Any], draws: Draws) -> Sequence[Any]:
        if len(values) > 1:
            self._check_together(values)
        state = draws.word()
        return [self._sample(value, Draws(state)) for value in values]

    def __call__(self, *values: Any) -> Any:
        if not values:
            raise refusal(self, "there is no input.", TypeError)
        draws = Draws(int(np.random.randint(2**63)) if self._is_random else 0)
        try:
            results = self._run(list(map(_operand, values)), draws)
        except (TypeError, ValueError) as error:
            # MindSpore reports data that a transform cannot take as a RuntimeError.
            kind = TypeError if isinstance(error, TypeError) else UnsuitableData
            raise bad_call(kind, self._name, str(error)) from error
        results = [_apart(result, values[0]) for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def device(self, device_target: str = "CPU") -> Transform:
        """Choose where it runs, which can only be the CPU."""
        if device_target != "CPU":
            raise refusal(self, f"'device_target' must be 'CPU', but got {device_target!r}.")
        return self


class UnsuitableData(ValueError, RuntimeError):
    """A transform was called on data that it cannot take."""


class RandomTransform(Transform):
    _is_random = True


def _operand(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Handle | np.generic | list | str | int | float) else value


def _apart(result: Any, given: Any) -> Any:
    """A crop is a view, and writing to it must not change the caller's image."""
    are_arrays = isinstance(result, np.ndarray) and isinstance(given, np.ndarray)
    return result.copy() if are_arrays and np.may_share_memory(result, given) else result


def name_of(operation: Callable[..., Any]) -> str:
    if isinstance(operation, Transform):
        return operation._name
    return getattr(operation, "__name__", type(operation).__name__)


def _is_plain(operation: Any) -> bool:
    """A user's subclass may have its own `__call__`."""
    return isinstance(operation, Transform) and type(operation).__call__ is Transform.__call__


def is_builtin(operation: Any) -> bool:
    """Whether it is a pure function of its inputs and draws, with no code of the user's."""
    return _is_plain(operation) and not operation._has_state and all(map(is_builtin, operation._parts))


def is_one_to_one(operation: Any) -> bool:
    return is_builtin(operation) and type(operation)._run is Transform._run


def run_all(operations: Iterable[Callable[..., Any]], values: Sequence[Any], draws: Draws) -> Sequence[Any]:
    """Give each operation the results of the one before. A tuple is several results."""
    for operation in operations:
        if isinstance(operation, Transform) and _is_plain(operation):
            values = operation._run(list(map(_operand, values)), draws)
        else:
            result = operation(*values)
            values = result if isinstance(result, tuple) else [result]
    return values


def callables(owner: object, name: str, given: Any) -> list[Callable[..., Any]]:
    operations = list(given) if isinstance(given, list | tuple) else [given]
    if not operations:
        raise refusal(owner, f"'{name}' must not be empty.")
    for operation in operations:
        if not callable(operation) or isinstance(operation, type):
            raise refusal(
                owner, f"'{name}' must be functions or transforms, but got {operation!r}.", TypeError
            )
    return operations


def not_random(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function as deterministic for MindSpore's cache. Here that is found by watching it."""
    return function
