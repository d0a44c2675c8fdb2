"""Transforms that are arithmetic on each element, and changes of layout.

Each is defined as a list of moves. NumPy carries those out one at a time, until a shape has recurred often
enough to pay for compiling them all into one kernel. Both ways give the same bits.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mycena.backends.cpu.target import host_target
from mycena.common import modes
from mycena.common.data import wrap
from mycena.dataset.transforms.base import Transform
from mycena.ir import dtypes
from mycena.ir.graph import TensorType
from mycena.ops import conversion, elementwise, shapes
from mycena.runtime.device import Cpu
from mycena.runtime.engine import compile_lock
from mycena.runtime.program import Program

_WORTH_COMPILING = 1 << 19
"""Elements of one shape that NumPy handles before a kernel takes over."""
_LEAST_ELEMENTS = 1 << 12
_LEAST_CALLS = 3
_MOST_SHAPES = 256


class Move(NamedTuple):
    kind: str
    operand: Any
    """For "cast" a dtype, for "transpose" the axes, for "reshape" a shape, and otherwise an array."""


_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def _with_numpy(rows: np.ndarray, moves: Sequence[Move]) -> np.ndarray:
    result = rows
    for kind, operand in moves:
        if kind == "cast":
            result = result.astype(operand, copy=False)
        elif kind == "transpose":
            result = result.transpose(0, *(axis + 1 for axis in operand))
        elif kind == "reshape":
            result = result.reshape(len(result), *operand)
        else:
            result = _UFUNCS[kind](result, operand)
    return np.ascontiguousarray(result)


@functools.cache
def _serial_cpu() -> Cpu:
    """Kernels run on the thread that calls them, and leave the pool to the training step."""
    return Cpu(host_target(), 1)


def _compiled(rows: np.ndarray, moves: Sequence[Move]) -> Callable[[np.ndarray], np.ndarray]:
    tracer, constants = modes.Tracer(), []

    def new_input(array: np.ndarray) -> Any:
        return wrap(tracer.graph.add_input(TensorType(dtypes.from_numpy(array.dtype), array.shape)))

    with modes.tracing(tracer):
        x = new_input(rows)
        for kind, operand in moves:
            if kind == "cast":
                x = conversion.cast(x, dtypes.from_numpy(np.dtype(operand)))
            elif kind == "transpose":
                x = shapes.transpose(x, (0, *(axis + 1 for axis in operand)))
            elif kind == "reshape":
                x = shapes.reshape(x, (len(rows), *operand))
            else:
                constants.append(operand)
                x = getattr(elementwise, kind)(x, new_input(operand))
    tracer.graph.outputs = [tracer.read(x)]
    with compile_lock:
        executable = Program(tracer.graph, device=_serial_cpu()).bind()
    return lambda rows: executable(np.require(rows, requirements=["C", "A"]), *constants)[0]


class _Recipe:
    """The moves for rows of one shape and dtype."""

    def __init__(self, moves: Sequence[Move], rows: np.ndarray) -> None:
        self._moves = moves
        self._kernel: Callable[[np.ndarray], np.ndarray] | None = None
        # NumPy does a lone cast as quickly, and defines the awkward ones.
        suits = (
            rows.size >= _LEAST_ELEMENTS
            and rows.dtype in (np.uint8, np.float32)
            and any(kind not in ("cast", "reshape") for kind, _ in moves)
            and all(operand == np.float32 for kind, operand in moves if kind == "cast")
        )
        self._patience = max(_LEAST_CALLS, _WORTH_COMPILING // rows.size) if suits else math.inf

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        self._patience -= 1
        if self._kernel is None and self._patience <= 0:
            self._patience = math.inf
            self._kernel = _compiled(rows, self._moves)
        return self._kernel(rows) if self._kernel else _with_numpy(rows, self._moves)


class Arithmetic(Transform):
    def _moves(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Move]:
        raise NotImplementedError

    @functools.cached_property
    def _recipes(self) -> dict[Any, _Recipe]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_recipes"}

    def _apply_to_rows(self, rows: np.ndarray) -> np.ndarray:
        recipe = self._recipes.get((rows.shape, rows.dtype))
        if recipe is None:
            if len(self._recipes) >= _MOST_SHAPES:
                self._recipes.clear()
            recipe = _Recipe(self._moves(rows.shape[1:], rows.dtype), rows)
            self._recipes[rows.shape, rows.dtype] = recipe
        return recipe(rows)

    def _apply(self, value: Any) -> np.ndarray:
        return self._apply_to_rows(np.asarray(value)[None])[0, ...]


class Sequenced(Arithmetic):
    """Two transforms as one."""

    def __init__(self, first: Arithmetic, second: Arithmetic) -> None:
        self._first, self._second = first, second

    @property
    def _name(self) -> str:
        return f"{self._first._name}, {self._second._name}"

    def _moves(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Move]:
        moves = self._first._moves(shape, dtype)
        between = _with_numpy(np.empty((0, *shape), dtype), moves)
        return moves + self._second._moves(between.shape[1:], between.dtype)
