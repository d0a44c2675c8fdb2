"""Translates a kernel's loops into operators over whole index ranges.

The body of a loop is run once, on scalars that have a *lane* for each iteration. An `if` becomes a mask on
the lanes, and an accumulation a reduction along them. That is right only if the iterations are independent,
which is assumed at first and checked from the accesses that the body then makes. When an assumption fails,
translation starts again with that loop as a native one, whose iterations run in order.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mycena.common import modes
from mycena.common.data import wrap
from mycena.common.tensor import Tensor
from mycena.custom import syntax
from mycena.custom.arrays import Array
from mycena.custom.dependence import independent
from mycena.custom.expressions import AssumptionError, Dropped, Evaluator, is_static
from mycena.custom.functions import ADD, COMBINERS, FLOOR_DIVIDE, LESS, MULTIPLY, OPERATORS, SUBTRACT
from mycena.custom.values import (
    NUMBERS,
    Affine,
    Counter,
    Kind,
    Scalar,
    affine,
    chosen,
    constant,
    identity,
    joined,
    reduced,
    scalar,
    spread,
    truth,
)
from mycena.ir.dtypes import bool_, int64
from mycena.ir.graph import Operator, Value
from mycena.ir.source import Source
from mycena.ops import control, core

Body = Callable[[Any], None]
_ANY_KIND = Kind(bool_, weak=True)


def translated(tree: ast.FunctionDef, file: str, variables: Mapping[str, Any]) -> tuple[Tensor, ...]:
    """The kernel's results, traced by the present tracer, from the values of its arguments and constants."""
    provisions: dict[Hashable, Any] = {}
    nodes = _tracer().graph.nodes
    start = len(nodes)
    while True:
        try:
            return _Translator(tree.name, dict(variables), file, provisions).results(tree)
        except AssumptionError as failed:
            provisions[failed.subject] = failed.provision
            del nodes[start:]  # Index checks among them would run though unused, and on wrong numbers.


def _tracer() -> modes.Tracer:
    tracer = modes.state.mode.tracer
    assert tracer is not None
    return tracer


class _BodyTracer(modes.Tracer):
    """Traces a native loop's body. Whatever it uses from outside becomes a further input."""

    def __init__(self) -> None:
        super().__init__()
        self.borrowed: dict[Value, Value] = {}
        self._own: set[Value] = set()

    def input_like(self, x: Tensor) -> Tensor:
        self._own.add(value := self.graph.add_input(x._data.type))
        return wrap(value)

    def local(self, value: Value) -> Value:
        if value not in self._own and value not in self.borrowed:
            self.borrowed[value] = self.graph.add_input(value.type)
        return self.borrowed.get(value, value)

    def add(
        self, operator: Operator, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        self._own.update(outputs := super().add(operator, list(map(self.local, inputs)), attributes))
        return outputs


def _merged(condition: Tensor, first: Any, second: Any) -> Any:
    """A variable after a branch, or None if it has no one type."""
    if first is second:
        return first
    if isinstance(first, Dropped) or isinstance(second, Dropped):
        return first if isinstance(first, Dropped) else second
    return (
        chosen(condition, first, second)
        if isinstance(first, NUMBERS) and isinstance(second, NUMBERS)
        else None
    )


def _integer(value: Any) -> Any:
    """A bound of a range, as Python's `range` would take it."""
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, Affine):
        return value
    if not scalar(value).tensor.dtype.is_integer:
        raise TypeError("the bounds of a loop must be integers.")
    return Scalar(value.to(int64), weak=True)


class _Translator(Evaluator):
    def __init__(
        self, name: str, variables: dict[str, Any], file: str, provisions: dict[Hashable, Any]
    ) -> None:
        super().__init__(name, variables)
        self.file = file
        self.provisions = provisions
        """Holds each loop that must run in order, and the kind of each (loop, variable) that one carries."""
        self.returned: tuple[Any, ...] = ()

    def results(self, tree: ast.FunctionDef) -> tuple[Tensor, ...]:
        self.run(tree.body)
        return tuple(array.tensor for array in self.returned)

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            source = Source(self.file, statement.lineno)
            try:
                with _tracer().attributed_to(source):
                    self._execute(statement)
            except (TypeError, ValueError, IndexError) as error:
                if "kernel_line" in vars(error):
                    raise
                kind = next(x for x in (TypeError, IndexError, ValueError) if isinstance(error, x))
                with_line = kind(f"{vars(error).get('cause_text', error)}\n  at {source}")
                vars(with_line)["kernel_line"] = source
                raise with_line from None

    def _execute(self, node: ast.stmt) -> None:
        found = syntax.accumulation(node)
        if found and isinstance(found.target, ast.Subscript) and self._accumulate(found.target, found):
            return
        match node:
            case ast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self._assign(target, value)
            case ast.AugAssign():
                result = OPERATORS[type(node.op)](self.value(node.target), self.value(node.value))
                self._assign(node.target, result)
            case ast.If():
                self._branch(
                    self.value(node.test), lambda: self.run(node.body), lambda: self.run(node.orelse)
                )
            case ast.For():
                self._for(node)
            case ast.Expr():
                self.value(node.value)
            case ast.Assert():
                if not is_static(test := self.value(node.test)) or self.context.mask is not None:
                    raise TypeError("an assertion may depend only on shapes, dtypes and constants.")
                if not test:
                    raise ValueError(
                        f"the assertion failed: {self.value(node.msg) or ast.unparse(node.test)}"
                    )
            case ast.Return():
                value = self.value(node.value)
                self.returned = value if isinstance(value, tuple) else (value,)
                if not self.returned or not all(isinstance(each, Array) for each in self.returned):
                    raise TypeError("a kernel must return arrays made by 'output_tensor'.")

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Subscript):
            self.note(self.place(target), "store").store(scalar(value))
        elif isinstance(target, ast.Tuple | ast.List):
            if not isinstance(value, tuple) or len(value) != len(target.elts):
                raise ValueError(f"{len(target.elts)} values are needed to unpack.")
            for part, item in zip(target.elts, value):
                self._assign(part, item)
        elif not isinstance(target, ast.Name):
            raise TypeError("only variables and elements can be assigned.")
        elif isinstance(value, Array) and (self.context.loops or self.context.mask is not None):
            raise TypeError("an array cannot be given another name inside a loop or a branch.")
        else:
            self.variables[target.id] = value

    def _accumulate(self, target: ast.Subscript, found: syntax.Accumulation) -> bool:
        """Declines if each step would be truncated or coarsely rounded, so that their order matters."""
        place, operand = self.place(target), scalar(self.value(found.operand))
        dtype = place.array.tensor.dtype
        computed = COMBINERS[found.combine].operand_dtype([Scalar(constant(0, dtype)), operand])
        if dtype.is_half or dtype is bool_ or not (computed is dtype or dtype.is_float):
            return False
        if found.subtracts:
            operand = Scalar(core.negative(operand.to(dtype)))
        self.note(place, found.combine).accumulate(operand, found.combine)
        return True

    def _branch(self, test: Any, if_true: Callable[[], None], if_false: Callable[[], None]) -> None:
        if is_static(test):
            return if_true() if test else if_false()
        condition, before = truth(test), dict(self.variables)
        with self.where(condition):
            if_true()
        first, self.variables = self.variables, before
        with self.where(core.invert(condition)):
            if_false()
        both = ((name, x) for name, x in self.variables.items() if name in first)
        merged = {name: _merged(condition, first[name], second) for name, second in both}
        self.variables = {name: value for name, value in merged.items() if value is not None}

    def _for(self, node: ast.For) -> None:
        assert isinstance(node.iter, ast.Call)
        arguments, is_grid = list(map(self.value, node.iter.args)), syntax.callee_of(node.iter) == "grid"
        if node.iter.keywords or not 1 <= len(arguments) <= (1 if is_grid else 3):
            raise TypeError("'range' takes from one to three arguments, and 'grid' takes a shape.")
        if is_grid:
            shape = arguments[0] if isinstance(arguments[0], tuple) else arguments
            ranges = [(0, extent, 1) for extent in shape]
        else:
            start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
            ranges = [(start, stop, step)]

        def nest(*indices: Any) -> None:
            if len(indices) < len(ranges):
                bounds = map(_integer, ranges[len(indices)])
                self._loop(node, (node, len(indices)), lambda index: nest(*indices, index), *bounds)
            else:
                self._assign(node.target, indices if is_grid else indices[0])
                self.run(node.body)

        nest()

    def _loop(self, node: ast.For, key: Hashable, body: Body, *bounds: Any) -> None:
        start, stop, step = bounds
        if not isinstance(step, int) or not step:
            raise ValueError("the step of a loop must be a constant other than zero.")
        span = SUBTRACT(stop, start) if step > 0 else SUBTRACT(start, stop)
        reach = affine(span)
        longest = math.inf if reach is None else reach.bounds[1]
        if longest <= 0:
            return
        counter = Counter(longest if longest == math.inf else -(-longest // abs(step)))
        taken = Affine({counter: abs(step)})

        def iteration() -> None:
            with self.within(replace(self.context, loops=(*self.context.loops, counter))):
                index = ADD(start, MULTIPLY(Affine({counter: 1}), step))
                self._branch(isinstance(span, int) or LESS(taken, span), lambda: body(index), lambda: None)

        if key in self.provisions or counter.count == math.inf:
            self._in_order(node, key, counter, iteration, FLOOR_DIVIDE(ADD(span, abs(step) - 1), abs(step)))
        else:
            self._at_once(node, key, counter, iteration)

    def _at_once(self, node: ast.For, key: Hashable, counter: Counter, iteration: Callable[[], None]) -> None:
        outer = self.context.lanes
        counter.axis, first_access = len(outer), len(self.accesses)
        dropped = dict.fromkeys(syntax.assigned_names(node), Dropped(key))
        totals = {
            name: (combine, scalar(self.variable(name)))
            for name in dropped
            if (combine := syntax.combiner_of(name, node)) and name in self.variables
        }
        self.variables.update(dropped)
        for name, (combine, before) in totals.items():
            # Each lane accumulates by itself. An extreme may start from what it was, however many times.
            is_extreme = combine in ("maximum", "minimum")
            initial = before.tensor if is_extreme else identity(combine, before.tensor.dtype)
            self.variables[name] = Scalar(initial, before.weak, is_zero=combine == "add")
        iteration()
        if not independent(counter, self.accesses[first_access:]):
            raise AssumptionError(key)
        parts = {name: scalar(self.variable(name)) for name in totals}
        self.variables.update(dropped)
        for name, (combine, before) in totals.items():
            part = parts[name]
            if part.tensor.dtype.is_half or part.tensor.dtype is bool_:
                raise AssumptionError(key)
            total = reduced(part, (*outer, counter.count), (len(outer),), combine)
            total = core.reshape(total, total.shape[:-1])
            self.variables[name] = COMBINERS[combine](before, Scalar(total, part.weak))

    def _in_order(
        self, node: ast.For, key: Hashable, counter: Counter, iteration: Callable[[], None], count: Any
    ) -> None:
        lanes, names = self.context.lanes, syntax.assigned_names(node)
        # Lanes may want different counts. All go on as long as any does, the finished ones masked.
        limit = self.context.masked(scalar(count).tensor, constant(0, int64))
        limit = core.reshape(core.reduce(limit, axes=tuple(range(limit.ndim)), combine="maximum"), ())
        stored = (self.variables.get(name) for name in sorted(syntax.stored_arrays(node)))
        arrays = list(dict.fromkeys(each for each in stored if isinstance(each, Array) and not each.is_input))
        entering = {name: self._entering(key, name) for name in names if (key, name) in self.provisions}
        unassigned = [name for name in entering if name not in self.variables]
        dropped = {name: Dropped((key, name)) for name in names if name not in entering}

        def state(position: Tensor, values: Mapping[str, Any]) -> list[Tensor]:
            numbers = (spread(scalar(values[name]).to(x.tensor.dtype), lanes) for name, x in entering.items())
            return [core.less(position, limit), position, *(array.tensor for array in arrays), *numbers]

        def restore(tensors: Sequence[Tensor], hidden: Sequence[str]) -> None:
            counter.position = tensors[1]
            for array, tensor in zip(arrays, tensors[2:]):
                array.tensor = tensor
            self.variables.update(dropped)
            for name, tensor in zip(entering, tensors[2 + len(arrays) :]):
                self.variables[name] = Scalar(tensor, entering[name].weak)
            for name in hidden:
                del self.variables[name]

        initial, tracer = state(constant(0, int64), entering), _BodyTracer()
        with modes.tracing(tracer):
            restore(list(map(tracer.input_like, initial)), unassigned)
            iteration()
            for name, before in entering.items():
                if (kind := joined(before.kind, scalar(self.variable(name)).kind)) != before.kind:
                    raise AssumptionError((key, name), kind)
            following = state(core.add(counter.tensor(), constant(1, int64)), self.variables)
            tracer.graph.outputs = [tracer.local(tracer.read(x)) for x in following]
        restore(control.while_(*initial, *map(wrap, tracer.borrowed), body=tracer.graph), ())

    def _entering(self, key: Hashable, name: str) -> Scalar:
        """A carried variable's first value, as the kind that it will have throughout."""
        value = scalar(self.variable(name) if name in self.variables else False)
        dtype, weak = joined(value.kind, self.provisions[key, name] or _ANY_KIND)
        return Scalar(value.to(dtype), weak)
