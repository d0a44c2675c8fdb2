"""Makes a failing program smaller for as long as it fails in the same way."""

import ast
import copy
import re
from dataclasses import replace

from programs.arrays import Array
from programs.compare import Difference, cases_of, compare
from programs.program import Input


def _with_body(program, tree, **inputs):
    body = ast.unparse(tree)
    used = {
        name: input for name, input in (program.inputs | inputs).items() if re.search(rf"\b{name}\b", body)
    }
    return replace(program, body=body, inputs=used)


def _cases(program):
    """None for a program that an edit has broken, in whatever way."""
    try:
        return cases_of(program)
    except Exception:
        return None


def _assigned(statement):
    is_simple = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    return statement.targets[0].id if is_simple else None


def _cuts(program):
    """The program up to each assignment, and the program with that value as an input instead."""
    statements = ast.parse(program.body).body
    for position, statement in enumerate(statements):
        if name := _assigned(statement):
            ending = ast.parse(f"return [{name}]").body
            start = _with_body(program, ast.Module(statements[: position + 1] + ending, []))
            yield start
            if (cases := _cases(start)) and isinstance(value := cases[0].results[0], Array):
                rest = ast.Module(statements[:position] + statements[position + 1 :], [])
                yield _with_body(program, rest, **{name: Input(value.shape, value.dtype)})


def _replacements(node):
    """Smaller things to put in a node's place, each as a list."""
    if isinstance(node, ast.stmt):
        yield from ([], [ast.Pass()]) if not isinstance(node, ast.Pass) else [[]]
        if isinstance(node, ast.If | ast.While | ast.For):
            yield from filter(None, (node.body, node.orelse))
    elif isinstance(node, ast.List) and len(node.elts) > 1:
        yield from ([ast.List(node.elts[:at] + node.elts[at + 1 :])] for at in range(len(node.elts)))
    elif isinstance(node, ast.BinOp | ast.BoolOp | ast.UnaryOp | ast.IfExp | ast.Call):
        operands = node.args[:1] if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        yield from ([x] for x in operands if isinstance(x, ast.expr) and not isinstance(x, ast.Constant))


def _edits(program):
    tree = ast.parse(program.body)
    for parent in ast.walk(tree):
        for field, old in ast.iter_fields(parent):
            children = old if isinstance(old, list) else [old]
            for at in reversed(range(len(children))):
                for new in _replacements(children[at]):
                    edited = children[:at] + copy.deepcopy(new) + children[at + 1 :]
                    setattr(parent, field, edited if isinstance(old, list) else edited[0])
                    yield _with_body(program, tree)
                    setattr(parent, field, old)


def _simpler_settings(program):
    yield replace(
        program, order=max(program.order - 1, 0), jit_inside=program.jit_inside and program.order > 1
    )
    for setting in (
        {"by_parameters": False},
        {"jit_inside": False},
        {"forced_tiles": False},
        {"instructions": ""},
    ):
        yield replace(program, **setting)
    for name, input in program.inputs.items():
        shape = input.argument(_cases(program)[0].state[name]).shape
        plain = replace(input, shape=shape, view="", is_parameter=False)
        yield replace(program, inputs=program.inputs | {name: plain})


def shrink(program, difference, most_runs=150):
    """The smallest program found, and its own `Difference`."""
    seen, runs, progress = {str(program)}, 0, True
    while progress:
        progress = False
        for candidates in (_simpler_settings, _cuts, _edits):
            pending = candidates(program)
            while runs < most_runs and (candidate := next(pending, None)):
                if str(candidate) in seen:
                    continue
                seen.add(str(candidate))
                if not (cases := _cases(candidate)):
                    continue
                runs += 1
                try:
                    compare(candidate, cases)
                except Difference as found:
                    if found.kind == difference.kind:
                        program, difference, progress = candidate, found, True
                        pending = candidates(program)
    return program, difference
