"""Rewrites control flow as calls, so that capture can decide at run time whether Python or the graph runs it.

    while x.sum() > 0:              broke = False
        if done(x):                 def body():
            break             ->        def then(): broke = True
        x = step(x)                     hooks.if_(done(x), then, ...)
                                        hooks.unless(broke, <the rest: x = step(x)>)
                                    hooks.while_(lambda: not broke and x.sum() > 0, body)

Bodies become nested functions that share the variables through `nonlocal`. A jump sets a flag, and the
statements that it would have skipped run unless that flag is set.
"""

from __future__ import annotations

import ast
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

HOOKS = "<mycena hooks>"
PREFIX = "_mycena_"
RETURNED, RESULT = PREFIX + "returned", PREFIX + "result"

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CONTROL = (ast.If, ast.While, ast.For)
_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await)


class Names(NamedTuple):
    """What the source says of a statement's variables."""

    own: tuple[str, ...]
    """Those that no closure shares, so that they die when the function returns."""
    unread: tuple[str, ...]
    """Those that nothing reads once the statement is over."""


NO_NAMES = Names((), ())


def is_body(code: Any) -> bool:
    """Whether this is the code of a nested function that stands for a statement's body."""
    return code is not None and code.co_qualname.rpartition(".")[2].startswith(PREFIX)


def hook(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Constant(HOOKS), name, ast.Load()), list(arguments), [])


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr | bool) -> ast.stmt:
    return ast.Assign(
        [ast.Name(name, ast.Store())], value if isinstance(value, ast.expr) else ast.Constant(value)
    )


def _signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(_signature(), value), value)


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and their descendants, without the insides of nested functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _in_scope(ast.iter_child_nodes(node))


def _assigned(nodes: Iterable[ast.AST]) -> set[str]:
    inside = list(_in_scope(nodes))
    private = {
        id(each) for node in inside if isinstance(node, ast.comprehension) for each in ast.walk(node.target)
    }
    names = set()
    for node in inside:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and id(node) not in private:
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", getattr(node, "rest", None)), str):
            names.add(name)
    return names


def _reads(nodes: Iterable[ast.AST]) -> Counter[str]:
    everything = [each for node in nodes for each in ast.walk(node)]
    names = [
        node for node in everything if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)
    ]
    names += [
        node.target
        for node in everything
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
    ]
    return Counter(node.id for node in names)


def _read_first(statements: Iterable[ast.AST]) -> set[str]:
    """The names that the statements may read before they have assigned them."""
    exposed: set[str] = set()
    assigned: set[str] = set()
    for node in statements:
        if isinstance(node, ast.If | ast.While | ast.For):
            head = [node.iter, node.target] if isinstance(node, ast.For) else [node.test]
            exposed |= {*_reads(head), *_read_first(node.body), *_read_first(node.orelse)} - assigned
        else:
            exposed |= _reads([node]).keys() - assigned
            assigned |= _assigned(node.targets if isinstance(node, ast.Assign) else ())
    return exposed


def can_defer(*nodes: ast.AST) -> bool:
    """Whether expressions mean the same inside a lambda."""
    return not any(isinstance(node, (ast.NamedExpr, *_SUSPENDING)) for node in _in_scope(nodes))


def _is_convertible(function: ast.FunctionDef) -> bool:
    inside = list(_in_scope(function.body))
    finals = (each for node in inside if isinstance(node, ast.Try) for each in _in_scope(node.finalbody))
    return (
        any(isinstance(node, _CONTROL) for node in inside)
        and not any(isinstance(node, _SUSPENDING) for node in inside)
        and all(can_defer(node.test) for node in inside if isinstance(node, ast.While))
        and not any(isinstance(node, ast.Return | ast.Break | ast.Continue) for node in finals)
    )


class ControlFlow(ast.NodeTransformer):
    """Rewrites a function, and those defined inside it."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._doubtful: set[str] = set()

    def fresh(self, role: str) -> str:
        return f"{PREFIX}{role}{next(self._numbers)}"

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer = self._doubtful
        converter = _Function(node, self) if _is_convertible(node) else None
        self._doubtful = self._doubtful | (converter.doubtful if converter else set())
        node.body = converter.converted() if converter else self.visit(ast.Module(node.body, [])).body
        self._doubtful = outer
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [self.visit(each) if isinstance(each, ast.FunctionDef) else each for each in node.body]
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load) and node.id in self._doubtful:
            return ast.copy_location(hook("local", ast.Constant(node.id), node), node)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name) or node.target.id not in self._doubtful:
            return node
        read = self.visit(ast.copy_location(_load(node.target.id), node))
        return [ast.copy_location(_assign(node.target.id, read), node), node]

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.guard = node.guard and self.visit(node.guard)
        node.body = self.visit(ast.Module(node.body, [])).body
        return node

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and can_defer(*node.values[1:]):
            return self._chained(node, [hook("truth", self.test(value)) for value in node.values])
        return self.visit(node)

    @staticmethod
    def _chained(node: ast.BoolOp, values: Sequence[ast.expr]) -> ast.expr:
        result = values[-1]
        for value in reversed(values[:-1]):
            result = hook(
                "and_" if isinstance(node.op, ast.And) else "or_",
                value,
                thunk(ast.copy_location(result, node)),
            )
        return ast.copy_location(result, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        deferrable = can_defer(*node.values[1:])
        self.generic_visit(node)
        return self._chained(node, node.values) if deferrable else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return ast.copy_location(hook("not_", self.test(node.operand)), node)
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not can_defer(node.body, node.orelse):
            return self.generic_visit(node)
        arms = (thunk(self.visit(arm)) for arm in (node.body, node.orelse))
        return ast.copy_location(hook("if_", self.test(node.test), *arms), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        deferrable = len(node.ops) > 1 and can_defer(*node.comparators)
        self.generic_visit(node)
        if not deferrable:
            return node
        left, right = PREFIX + "left", PREFIX + "right"
        links: list[ast.expr] = []
        for relation, operand in zip(node.ops, node.comparators):
            links += (
                ast.Lambda(_signature(left, right), ast.Compare(_load(left), [relation], [_load(right)])),
                thunk(operand),
            )
        return ast.copy_location(hook("compare", node.left, *links), node)


class _Loop(NamedTuple):
    broke: str
    continued: str


class _Function:
    """Rewrites the statements of one function."""

    def __init__(self, node: ast.FunctionDef, expressions: ControlFlow) -> None:
        self.node = node
        self.expressions = expressions
        inside = list(_in_scope(node.body))
        self.declarations = [each for each in inside if isinstance(each, ast.Global | ast.Nonlocal)]
        self.globals = {
            name for each in self.declarations if isinstance(each, ast.Global) for name in each.names
        }
        self.locals = _assigned(node.body) - {name for each in self.declarations for name in each.names}
        self.doubtful = self.locals & _assigned(each for each in inside if isinstance(each, _CONTROL))
        self.reads = _reads(node.body)
        closures = [each for each in inside if isinstance(each, (*_SCOPES, ast.GeneratorExp))]
        self.shared = {
            name
            for each in closures
            for part in ast.walk(each)
            for name in (getattr(part, "id", None), *getattr(part, "names", ()))
        }
        self.flags = {RETURNED, RESULT}
        self.loops: list[_Loop] = []

    def converted(self) -> list[ast.stmt]:
        ending = ast.copy_location(ast.Return(None), self.node.body[-1])
        body = self.block([*self.node.body, ending])[0]
        # Never run, but it makes the variables this function's own, for the bodies' `nonlocal` to find.
        binding = ast.If(
            ast.Constant(False), [_assign(name, False) for name in sorted(self.locals | self.flags)], []
        )
        return [
            *self.declarations,
            binding,
            _assign(RETURNED, False),
            *body,
            ast.Return(hook("result", _load(RESULT))),
        ]

    def block(self, statements: Sequence[ast.stmt]) -> tuple[list[ast.stmt], list[str]]:
        """The statements rewritten, and the flags of the jumps that may leave them."""
        result: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            converted, flags = self.statement(statement)
            result += (
                ast.copy_location(each, statement) if not hasattr(each, "lineno") else each
                for each in converted
            )
            if isinstance(statement, ast.Return | ast.Break | ast.Continue):
                return result, flags
            if flags:
                rest, later = self.block(statements[position + 1 :])
                return result + self.unless(flags, rest), sorted({*flags, *later})
        return result, []

    def unless(self, flags: Sequence[str], statements: list[ast.stmt]) -> list[ast.stmt]:
        # The test for a return goes outermost, since the path that has returned is the easiest to join.
        for flag in sorted(flags, key=RETURNED.__eq__) if statements else ():
            at = statements[0]
            rest = self.body([_assign(flag, False), *statements], at)
            skip = self.body([_assign(flag, True)], at)
            call = hook("if_", _load(flag), _load(skip.name), _load(rest.name), self.names([], in_loop=True))
            statements = [rest, skip, ast.copy_location(ast.Expr(call), at)]
        return statements

    def body(self, statements: list[ast.stmt], at: ast.stmt, *parameters: str) -> ast.FunctionDef:
        assigned = {
            name for name in _assigned(statements) if not name.startswith(PREFIX) or name in self.flags
        }
        declarations: list[ast.stmt] = [
            kind(sorted(names))
            for kind, names in (
                (ast.Global, self.globals),
                (ast.Nonlocal, assigned - self.globals | {RETURNED}),
            )
            if names
        ]
        definition = ast.FunctionDef(
            self.expressions.fresh("body"), _signature(*parameters), declarations + statements, [], None
        )
        return ast.copy_location(definition, at)

    def names(self, statement: Sequence[ast.AST], *, in_loop: bool) -> ast.expr:
        own = (self.locals - self.shared) | {RETURNED, RESULT}
        inside = _reads(statement)
        # In a loop, what a statement itself reads may be what it assigned in the iteration before.
        carried = _read_first(statement) if in_loop else set()
        unread = [name for name in own - self.flags - carried if self.reads[name] == inside[name]]
        return ast.Constant((tuple(sorted(own)), tuple(sorted(unread))))  # type: ignore[arg-type]

    def statement(self, node: ast.stmt) -> tuple[list[ast.stmt], list[str]]:
        visit = self.expressions.visit
        if isinstance(node, ast.Global | ast.Nonlocal) or (
            isinstance(node, ast.AnnAssign) and node.value is None
        ):
            return [ast.Pass()], []
        if isinstance(node, ast.AnnAssign):
            return [ast.Assign([visit(node.target)], visit(node.value))], []  # type: ignore[arg-type]
        if isinstance(node, ast.Return):
            return [_assign(RESULT, visit(node.value or ast.Constant(None))), _assign(RETURNED, True)], [
                RETURNED
            ]
        if isinstance(node, ast.Break | ast.Continue):
            flag = self.loops[-1].broke if isinstance(node, ast.Break) else self.loops[-1].continued
            return [_assign(flag, True)], [flag]
        if isinstance(node, ast.If):
            names = self.names([node], in_loop=bool(self.loops))
            (first, first_flags), (second, second_flags) = self.block(node.body), self.block(node.orelse)
            arms = self.body(first, node), self.body(second, node)
            call = hook("if_", self.expressions.test(node.test), *(_load(arm.name) for arm in arms), names)
            return [*arms, ast.Expr(ast.copy_location(call, node.test))], sorted(
                {*first_flags, *second_flags}
            )
        if isinstance(node, ast.While | ast.For):
            return self.loop(node)
        if isinstance(node, ast.With | ast.Try | ast.TryStar | ast.Match):
            return [node], self.compound(node)
        converted = visit(node)
        return converted if isinstance(converted, list) else [converted], []

    def compound(self, node: Any) -> list[str]:
        """Rewrite in place a statement that stays Python's, but whose blocks may jump."""
        for item in getattr(node, "items", ()):
            self.expressions.visit(item)
        if isinstance(node, ast.Match):
            node.subject = self.expressions.visit(node.subject)
        flags: list[str] = []
        for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for name in ("body", "orelse", "finalbody"):
                if statements := getattr(part, name, None):
                    statements, found = self.block(statements)
                    setattr(part, name, self.unless(flags, statements) if name == "orelse" else statements)
                    flags = sorted({*flags, *found})
        return flags

    def loop(self, node: ast.While | ast.For) -> tuple[list[ast.stmt], list[str]]:
        names = self.names([node] if not node.orelse else [], in_loop=False)
        loop = _Loop(self.expressions.fresh("broke"), self.expressions.fresh("continued"))
        self.flags.update(loop)
        self.loops.append(loop)
        statements, flags = self.block(node.body)
        self.loops.pop()
        if loop.continued in flags:
            statements = [
                _assign(loop.continued, False),
                *statements,
                ast.Delete([ast.Name(loop.continued, ast.Del())]),
            ]
        exits = [flag for flag in flags if flag != loop.continued]
        stopped = thunk(ast.copy_location(ast.Tuple([_load(flag) for flag in exits], ast.Load()), node))
        if isinstance(node, ast.While):
            endless = isinstance(node.test, ast.Constant) and node.test.value and exits == [RETURNED]
            body = self.body(statements, node)
            call = hook("while_", thunk(self.expressions.test(node.test)), _load(body.name), stopped, names)
        else:
            endless, item = False, PREFIX + "item"
            body = self.body(
                [ast.Assign([self.expressions.visit(node.target)], _load(item)), *statements], node, item
            )
            call = hook("for_", self.expressions.visit(node.iter), _load(body.name), stopped, names)
        result = [
            _assign(loop.broke, False),
            body,
            ast.Expr(call),
            *([_assign(RETURNED, True)] if endless else []),
        ]
        otherwise, later = self.block(node.orelse)
        result += [*self.unless(exits, otherwise), ast.Delete([ast.Name(loop.broke, ast.Del())])]
        return result, sorted({*later, *(flag for flag in exits if flag == RETURNED)})
