"""Reads a kernel's source, refuses what the language lacks, and recognises accumulations."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import NamedTuple

from mycena.custom.functions import ON_NUMPY, OPERATORS, RANGES
from mycena.ir.source import Source, located

_ALLOWED = (
    ast.Assign, ast.AugAssign, ast.For, ast.If, ast.Pass, ast.Assert, ast.Return, ast.Expr,
    ast.Name, ast.Constant, ast.Tuple, ast.List, ast.Subscript, ast.Slice, ast.Attribute, ast.Call,
    ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.boolop, ast.Not,
    ast.keyword, ast.expr_context, *OPERATORS,
)  # fmt: skip
_COMBINERS = {ast.Add: "add", ast.Sub: "add", ast.Mult: "multiply", "max": "maximum", "min": "minimum"}


def parsed(function: FunctionType) -> ast.FunctionDef:
    """The function's definition, with its file's line numbers."""
    name = function.__name__
    try:
        lines, first = inspect.getsourcelines(function.__code__)
    except OSError:
        raise ValueError(located("a kernel's source must be in a file.", name, None)) from None
    if function.__code__.co_name == "<lambda>":
        raise TypeError(located("a kernel must be defined with 'def'.", name, None))
    tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body[0]
    assert isinstance(tree, ast.FunctionDef | ast.AsyncFunctionDef)
    for kind, message, node in _faults(tree):
        raise kind(located(message, name, Source(function.__code__.co_filename, node.lineno)))
    assert isinstance(tree, ast.FunctionDef)
    return tree


def _faults(
    tree: ast.FunctionDef | ast.AsyncFunctionDef,
) -> Iterator[tuple[type[Exception], str, ast.stmt | ast.expr]]:
    if isinstance(tree, ast.AsyncFunctionDef) or tree.args.vararg or tree.args.kwarg or tree.args.kwonlyargs:
        yield TypeError, "a kernel is a plain function of a fixed number of positional arguments.", tree
    last = tree.body[-1]
    for node in _walk(tree.body):
        if not isinstance(node, ast.stmt | ast.expr):
            continue
        for part in (
            node,
            *(x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt | ast.expr)),
        ):
            if not isinstance(part, _ALLOWED):
                yield TypeError, f"'{type(part).__name__.lower()}' cannot be used in a kernel.", node
        match node:
            case ast.Call(func=callee) if ast.unparse(callee) not in ON_NUMPY:
                yield ValueError, f"'{ast.unparse(callee)}' is not a function that a kernel may call.", node
            case ast.Attribute(attr=attribute) if attribute not in ("shape", "dtype"):
                yield ValueError, f"only 'shape' and 'dtype' can be read, not '{attribute}'.", node
            case ast.For(iter=over) if node.orelse or callee_of(over) not in (*RANGES, "grid"):
                yield TypeError, "a loop must be over 'range' or 'grid', and have no 'else'.", node
            case ast.Return() if node is not last:
                yield TypeError, "'return' must be a kernel's last statement.", node
            case ast.Name(id=name, ctx=ast.Store()) if name in called_names(tree):
                yield ValueError, f"'{name}' is both assigned and called.", node
    if not isinstance(last, ast.Return) or last.value is None:
        yield TypeError, "a kernel must end by returning its results.", last


def _walk(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    return (node for root in nodes for node in ast.walk(root))


def callee_of(node: ast.AST) -> str | None:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else None


def called_names(tree: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str | None]:
    return set(map(callee_of, _walk(tree.body)))


def assigned_names(loop: ast.For) -> list[str]:
    names = (x.id for x in ast.walk(loop) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
    return list(dict.fromkeys(names))


def stored_arrays(loop: ast.For) -> set[str]:
    stores = (x for x in ast.walk(loop) if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store))
    return {ast.unparse(store.value) for store in stores}


class Accumulation(NamedTuple):
    """A statement such as `target += operand` or `target = max(operand, target)`."""

    target: ast.expr
    combine: str
    operand: ast.expr
    subtracts: bool


def accumulation(statement: ast.AST) -> Accumulation | None:
    operation: object
    match statement:
        case ast.AugAssign(target=target, op=symbol, value=right):
            left: ast.expr = target
            operation = type(symbol)
        case ast.Assign(targets=[target], value=ast.BinOp(left=left, op=symbol, right=right)):
            operation = type(symbol)
        case ast.Assign(targets=[target], value=ast.Call(func=ast.Name(id=operation), args=[left, right])):
            pass
        case _:
            return None
    if operation is not ast.Sub and ast.unparse(left) != ast.unparse(target):
        left, right = right, left
    if operation not in _COMBINERS or ast.unparse(left) != ast.unparse(target):
        return None
    return Accumulation(target, _COMBINERS[operation], right, operation is ast.Sub)


def combiner_of(name: str, loop: ast.For) -> str | None:
    """How a loop accumulates into a variable, if it does that in one way and has no other use for it."""

    def mentions(nodes: Sequence[ast.AST]) -> int:
        return sum(isinstance(node, ast.Name) and node.id == name for node in _walk(nodes))

    combiners, explained = set(), 0
    for node in _walk(loop.body):
        found = accumulation(node)
        if found and ast.unparse(found.target) == name:
            combiners.add(found.combine)
            explained += 1 if isinstance(node, ast.AugAssign) else 2
    return (
        combiners.pop() if len(combiners) == 1 and explained == mentions([loop.target, *loop.body]) else None
    )
