"""Evaluates a kernel's expressions, for all lanes at once."""

from __future__ import annotations

import ast
import functools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from mycena.common.tensor import Tensor
from mycena.custom.arrays import Array, Context, Place
from mycena.custom.dependence import Access
from mycena.custom.functions import ALLOCATORS, CASTS, MATHS, OPERATORS, allocation, cast
from mycena.custom.values import Affine, Scalar, affine, aligned, chosen, truth
from mycena.ops import core


class AssumptionError(Exception):
    """The translation assumed too much. It must start again, knowing that `subject` needs `provision`."""

    def __init__(self, subject: Hashable, provision: Any = None) -> None:
        self.subject, self.provision = subject, provision


@dataclass(frozen=True)
class Dropped:
    """In place of a variable's value that was not kept, on the assumption that nothing would read it."""

    subject: Hashable


def is_static(value: Any) -> bool:
    return not isinstance(value, Affine | Scalar | Array)


class Evaluator:
    def __init__(self, kernel: str, variables: dict[str, Any]) -> None:
        self.variables = variables
        self.context = Context(kernel)
        self.accesses: list[Access] = []

    @contextmanager
    def within(self, context: Context) -> Iterator[None]:
        outer, self.context = self.context, context
        yield
        self.context = outer

    def where(self, condition: Tensor) -> Any:
        """A context that only those lanes reach for which `condition` holds."""
        mask = self.context.mask
        mask = condition if mask is None else core.bitwise_and(*aligned(mask, condition))
        return self.within(replace(self.context, mask=mask))

    def variable(self, name: str) -> Any:
        if name not in self.variables:
            raise ValueError(f"'{name}' is not an argument or a constant, and may not have been assigned.")
        if isinstance(value := self.variables[name], Dropped):
            raise AssumptionError(value.subject)
        return value

    def value(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant():
                return node.value
            case ast.Name():
                return self.variable(node.id)
            case ast.Tuple() | ast.List():
                return tuple(map(self.value, node.elts))
            case ast.Slice():
                return slice(self.value(node.lower), self.value(node.upper), self.value(node.step))
            case ast.Attribute():
                if not isinstance(array := self.value(node.value), Array):
                    raise TypeError(f"only an array has a '{node.attr}'.")
                return array.shape if node.attr == "shape" else array.tensor.dtype.name
            case ast.Subscript():
                if not isinstance(whole := self.value(node.value), tuple):
                    return self.note(self.place(node), "read").read()
                if not is_static(index := self.value(node.slice)):
                    raise TypeError("a tuple's index must be a constant.")
                return whole[index]
            case ast.UnaryOp(op=ast.Not()):
                operand = self.value(node.operand)
                return not operand if is_static(operand) else Scalar(core.invert(truth(operand)), weak=True)
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](self.value(node.operand))
            case ast.BinOp():
                return OPERATORS[type(node.op)](self.value(node.left), self.value(node.right))
            case ast.Compare():
                return self._comparison(self.value(node.left), node.ops, node.comparators)
            case ast.BoolOp():
                return self._logical(isinstance(node.op, ast.And), node.values)
            case ast.IfExp():
                test = self.value(node.test)
                return self._either(test, lambda: self.value(node.body), lambda: self.value(node.orelse))
        assert isinstance(node, ast.Call)
        return self._call(ast.unparse(node.func), node)

    def _either(self, test: Any, if_true: Any, if_false: Any) -> Any:
        if is_static(test):
            return if_true() if test else if_false()
        condition = truth(test)
        with self.where(condition):
            first = if_true()
        with self.where(core.invert(condition)):
            second = if_false()
        return chosen(condition, first, second)

    def _logical(self, is_and: bool, operands: list[ast.expr]) -> Any:
        first = self.value(operands[0])
        arms = (lambda: self._logical(is_and, operands[1:]), lambda: first)
        return self._either(first, *(arms if is_and else arms[::-1])) if operands[1:] else first

    def _comparison(self, left: Any, symbols: list[ast.cmpop], operands: list[ast.expr]) -> Any:
        right = self.value(operands[0])
        first = OPERATORS[type(symbols[0])](left, right)
        if not symbols[1:]:
            return first
        return self._either(first, lambda: self._comparison(right, symbols[1:], operands[1:]), lambda: first)

    def _call(self, name: str, node: ast.Call) -> Any:
        arguments = list(map(self.value, node.args))
        if name in ALLOCATORS:
            if self.context.loops or self.context.mask is not None:
                raise TypeError(f"'{name}' must be outside loops, and outside branches that depend on data.")
            shape, dtype = allocation(*arguments, **{str(x.arg): self.value(x.value) for x in node.keywords})
            return Array(core.full(value=0, dtype=dtype, shape=shape))
        if node.keywords:
            raise TypeError(f"'{name}' takes no keywords.")
        if name in ("max", "min") and len(arguments) > 2:
            return functools.reduce(MATHS[name], arguments)
        if name in MATHS:
            return MATHS[name](*arguments)
        if name != "len" and name not in CASTS:
            raise TypeError(f"'{name}' can be used only as what a 'for' loop runs over.")
        if len(arguments) != 1:
            raise TypeError(f"'{name}' takes one argument, but got {len(arguments)}.")
        (argument,) = arguments
        if name in CASTS:
            return cast(CASTS[name], argument)
        return argument.shape[0] if isinstance(argument, Array) else len(argument)

    def place(self, node: ast.Subscript) -> Place:
        array, index = self.value(node.value), self.value(node.slice)
        if not isinstance(array, Array):
            raise TypeError("only an array's elements can be indexed here.")
        return Place(array, index if isinstance(index, tuple) else (index,), self.context)

    def note(self, place: Place, action: str) -> Place:
        if action != "read" and place.array.is_input:
            raise ValueError("a kernel cannot write to its arguments: use 'output_tensor' or 'allocate'.")
        self.accesses.append(Access(place.array, list(map(affine, place.wanted)), self.context.loops, action))
        return place
