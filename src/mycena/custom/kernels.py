"""`@ops.kernel`: a function of loops over elements, as an operator."""

from __future__ import annotations

import ast
import functools
import inspect
import types
from typing import Any

import numpy as np

from mycena.common.dispatch import Composite, Definition
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.common.trees import leaves, map_leaves
from mycena.custom import syntax
from mycena.custom.arrays import Array
from mycena.custom.functions import ON_NUMPY
from mycena.custom.registry import Registration, check_dtypes, registrations
from mycena.custom.translation import translated
from mycena.custom.values import CONSTANTS, Scalar
from mycena.ir.dtypes import DType
from mycena.ir.extents import Polynomial
from mycena.ops import core


def _is_constant(value: Any) -> bool:
    return all(isinstance(leaf, (*CONSTANTS, str, DType)) for leaf in leaves(value))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


class Kernel:
    """Compiled when it is given tensors, and run as plain Python when it is given NumPy arrays."""

    def __init__(self, function: types.FunctionType, reg_info: Any = None) -> None:
        if not isinstance(function, types.FunctionType):
            raise bad_call(
                TypeError, "kernel", f"'fn' must be a function, but got {type(function).__name__}."
            )
        functools.update_wrapper(self, function)
        self.reg_info: list[Registration] = registrations(reg_info or getattr(function, "reg_info", None))
        self._tree, code = syntax.parsed(function), function.__code__
        self._file, self._signature = code.co_filename, inspect.signature(function)
        outer = inspect.getclosurevars(function)
        found = {**outer.globals, **outer.nonlocals}
        self._constants = {name: _frozen(value) for name, value in found.items() if _is_constant(value)}
        called = {name: ON_NUMPY[name] for name in syntax.called_names(self._tree) if name}
        scope = {**found, **self._constants, **called}
        cells = tuple(types.CellType(scope[name]) for name in code.co_freevars)
        self._on_numpy = types.FunctionType(code, scope, closure=cells)
        self._definition = Definition(Composite(function.__name__, self._expansion))
        self._definition.operator.is_generic = False

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords or len(arguments) != len(self._signature.parameters):
            try:
                bound = self._signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise bad_call(TypeError, self._tree.name, f"{error}.") from None
            bound.apply_defaults()
            arguments = bound.args
        if any(isinstance(x, np.ndarray) for x in arguments) and not any(
            isinstance(x, Tensor) for x in arguments
        ):
            return self._on_numpy(*arguments)
        # Integers may be shapes and bounds, so each is compiled for. A float may differ at every call.
        operands = [x for x in arguments if self._is_operand(x)]
        constants = tuple(None if self._is_operand(x) else self._constant(x) for x in arguments)
        results = self._definition(*operands, constants=constants)
        outputs = results if isinstance(results, tuple) else (results,)
        check_dtypes(self._tree.name, self.reg_info, arguments, [x.dtype for x in outputs])
        last = self._tree.body[-1]
        return outputs if isinstance(last, ast.Return) and isinstance(last.value, ast.Tuple) else results

    @staticmethod
    def _is_operand(argument: Any) -> bool:
        return isinstance(argument, Tensor | np.ndarray) or type(argument) is float

    def _constant(self, argument: Any) -> Any:
        argument = map_leaves(lambda leaf: int(leaf) if isinstance(leaf, Polynomial) else leaf, argument)
        if not _is_constant(argument):
            message = f"an argument must be a Tensor or a constant, but got {type(argument).__name__}."
            raise bad_call(TypeError, self._tree.name, message)
        return _frozen(argument)

    def _expansion(self, *operands: Tensor, constants: tuple[Any, ...]) -> tuple[Tensor, ...]:
        values = (
            Scalar(core.cast(x, dtype=x.dtype), weak=True) if x._data.type.weak else Array(x, is_input=True)
            for x in operands
        )
        arguments = [next(values) if each is None else each for each in constants]
        variables = {**self._constants, **dict(zip(self._signature.parameters, arguments))}
        return translated(self._tree, self._file, variables)


def kernel(fn: Any = None, reg_info: Any = None, compile_attrs: dict[str, Any] | None = None) -> Any:
    """Make an operator of a function that loops over elements. `compile_attrs` are hints, and not needed."""
    if not isinstance(compile_attrs, dict | None):
        message = f"'compile_attrs' must be a dict, but got {type(compile_attrs).__name__}."
        raise bad_call(TypeError, "kernel", message)
    return functools.partial(Kernel, reg_info=reg_info) if fn is None else Kernel(fn, reg_info)
