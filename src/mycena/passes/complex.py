"""Rewrites each complex value as a pair of real ones, so that nothing after this pass knows of them.

    z = multiply(x, y)    ->    z.real = x.real * y.real - x.imag * y.imag;  z.imag = ...

At a graph's edges, and around branches, loops and calls, the parts lie side by side along a last axis of
two. That is how NumPy lays out a complex array, so the same memory serves.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena.ir.dtypes import DType, TapeType, bool_, float64, int32
from mycena.ir.graph import Graph, Node, Operator, TensorType, Value, reachable
from mycena.passes.nested import NestedPass
from mycena.primitives import effects, elementwise, indexing, movement, reduction


def _binary(operator: Operator, *, swapped: bool = False) -> Callable[[Any, Any], Any]:
    return lambda x, y: x.apply(operator, *((y, x) if swapped else (x, y)))


@dataclass(eq=False)
class _Real:
    """A value, with Python's operators. Those add nodes to `graph`, in place of `replacing`."""

    value: Value
    graph: Graph
    replacing: Node | None

    def apply(self, operator: Operator, *operands: _Real | float, **attributes: Any) -> _Real:
        inputs = [(x if isinstance(x, _Real) else self.like(x)).value for x in operands]
        node = self.graph.add(operator, inputs, attributes)
        if self.replacing is not None:
            node.source, node.origin = self.replacing.source, self.replacing.origin
        return _Real(node.output, self.graph, self.replacing)

    def __call__(self, operator: Operator, **attributes: Any) -> _Real:
        return self.apply(operator, self, **attributes)

    def like(self, number: float) -> _Real:
        return self.apply(movement.full, value=number, dtype=self.value.type.dtype, shape=())

    def where(self, condition: _Real, otherwise: _Real | float) -> _Real:
        return self.apply(elementwise.select, condition, self, otherwise)

    def __neg__(self) -> _Real:
        return self(elementwise.negative)

    def __abs__(self) -> _Real:
        return self(elementwise.absolute)

    __add__, __sub__ = _binary(elementwise.add), _binary(elementwise.subtract)
    __mul__, __truediv__ = _binary(elementwise.multiply), _binary(elementwise.divide)
    __lt__, __gt__ = _binary(elementwise.less), _binary(elementwise.less, swapped=True)
    __and__, __or__ = _binary(elementwise.bitwise_and), _binary(elementwise.bitwise_or)
    equals, differs = _binary(elementwise.equal), _binary(elementwise.not_equal)
    maximum, minimum = _binary(elementwise.maximum), _binary(elementwise.minimum)
    atan2 = _binary(elementwise.atan2)


Pair = tuple[_Real, _Real]


# Formulas


def _product(x: Pair, y: Pair, times: Callable[[_Real, _Real], _Real] = _Real.__mul__) -> Pair:
    return times(x[0], y[0]) - times(x[1], y[1]), times(x[0], y[1]) + times(x[1], y[0])


def _quotient(x: Pair, y: Pair) -> Pair:
    """Smith's method, which squares nothing and so does not overflow."""
    (a, b), (c, d) = x, y
    steep = abs(c) < abs(d)
    small, large = c.where(steep, d), d.where(steep, c)
    ratio = (small / large).where(small.differs(0), 0)
    scale = large + small * ratio
    real, imag = (a * ratio + b).where(steep, a + b * ratio), (b * ratio - a).where(steep, b - a * ratio)
    return real / scale, imag / scale


def _modulus(z: Pair) -> _Real:
    x, y = map(abs, z)
    large = x.maximum(y)
    ratio = (x.minimum(y) / large).where(large.differs(0), 0)
    return (large * (ratio * ratio + 1)(elementwise.sqrt)).where(
        x.differs(np.inf) & y.differs(np.inf), np.inf
    )


def _polar(size: _Real, angle: _Real) -> Pair:
    # An infinite real number stays real.
    return size * angle(elementwise.cos), (size * angle(elementwise.sin)).where(angle.differs(0), angle)


def _exp(z: Pair) -> Pair:
    return _polar(z[0](elementwise.exp), z[1])


def _expm1(z: Pair) -> Pair:
    half = (z[1] * 0.5)(elementwise.sin)
    return z[0](elementwise.expm1) * z[1](elementwise.cos) - half * half * 2, _exp(z)[1]


def _log(z: Pair) -> Pair:
    return _modulus(z)(elementwise.log), z[1].atan2(z[0])


def _log1p(z: Pair) -> Pair:
    x, y = z
    far, angle = _log((x + 1, y))
    return ((x * (x + 2) + y * y)(elementwise.log1p) * 0.5).where(abs(x) + abs(y) < 0.5, far), angle


def _sqrt(z: Pair) -> Pair:
    x, y = z
    large = (abs(x) * 0.5 + _modulus(z) * 0.5)(elementwise.sqrt)
    small = (abs(y) / (large * 2)).where(large.differs(0), 0)
    imag = large.where(x < 0, small)
    # On the negative axis, the sign of a zero says which side of the cut is meant.
    return small.where(x < 0, large), (-imag).where((y < 0) | (y.like(1) / y < 0), imag)


def _power(x: Pair, y: Pair) -> Pair:
    real, imag = _exp(_product(_log(x), y))
    defined = x[0].differs(0) | x[1].differs(0)
    trivial = y[0].equals(0) & y[1].equals(0)
    at_zero = real.like(0).where(y[0] > 0, real.like(1).where(trivial, np.nan))
    return real.where(defined, at_zero), imag.where(defined, at_zero * 0)


def _hyperbolic(x: _Real) -> Pair:
    """The cosh and sinh of a real number."""
    rising = abs(x)(elementwise.exp)
    cosh = (rising + x.like(1) / rising) * 0.5
    return cosh, cosh * x(elementwise.tanh)


def _sin(z: Pair) -> Pair:
    cosh, sinh = _hyperbolic(z[1])
    return z[0](elementwise.sin) * cosh, z[0](elementwise.cos) * sinh


def _cos(z: Pair) -> Pair:
    cosh, sinh = _hyperbolic(z[1])
    return z[0](elementwise.cos) * cosh, -(z[0](elementwise.sin) * sinh)


def _tanh(z: Pair) -> Pair:
    x, y = z[0](elementwise.tanh), z[1](elementwise.tan)
    return _quotient((x, y), (x.like(1), x * y))


def _sigmoid(z: Pair) -> Pair:
    x, y = _tanh((z[0] * 0.5, z[1] * 0.5))
    return x * 0.5 + 0.5, y * 0.5


_FORMULAS: dict[Operator, Callable[..., Any]] = {
    elementwise.real: lambda z: z[0],
    elementwise.imag: lambda z: z[1],
    elementwise.complex_: lambda x, y: (x, y),
    elementwise.modulus: _modulus,
    elementwise.multiply: _product,
    elementwise.divide: _quotient,
    elementwise.power: _power,
    elementwise.sqrt: _sqrt,
    elementwise.exp: _exp,
    elementwise.expm1: _expm1,
    elementwise.log: _log,
    elementwise.log1p: _log1p,
    elementwise.sin: _sin,
    elementwise.cos: _cos,
    elementwise.tanh: _tanh,
    elementwise.tan: lambda z: _tanh(z[::-1])[::-1],
    elementwise.sigmoid: _sigmoid,
    elementwise.equal: lambda x, y: x[0].equals(y[0]) & x[1].equals(y[1]),
    elementwise.not_equal: lambda x, y: x[0].differs(y[0]) | x[1].differs(y[1]),
    reduction.contract: lambda x, y, **axes: _product(
        x, y, lambda left, right: left.apply(reduction.contract, left, right, **axes)
    ),
}


def _cast(x: Any, *, dtype: DType) -> Any:
    if dtype is bool_:
        return x[0].differs(0) | x[1].differs(0)
    parts = x if isinstance(x, tuple) else (x, x.like(0))
    return tuple(part(elementwise.cast, dtype=dtype.part) for part in parts)


def _multiplied(operator: Operator, z: Pair, **attributes: Any) -> Pair:
    """A product of many: that of their moduli, at the sum of their angles."""
    x, y = (part(elementwise.cast, dtype=float64) for part in z)
    size, angle = (
        _modulus((x, y))(operator, **attributes),
        y.atan2(x)(operator, **attributes | {"combine": "add"}),
    )
    real, imag = (part(elementwise.cast, dtype=z[0].value.type.dtype) for part in _polar(size, angle))
    return real, imag


# The pass


def _memory_type(type: TensorType) -> TensorType:
    if type.dtype.is_complex:
        return TensorType(type.dtype.part, (*type.shape, 2))
    return type._replace(dtype=_tape(type.dtype)) if isinstance(type.dtype, TapeType) else type


@functools.cache
def _tape(tape: TapeType) -> TapeType:
    elements = tuple(map(_memory_type, tape.elements))
    return tape if elements == tape.elements else TapeType(elements)


@dataclass(frozen=True)
class _OnComplexArrays:
    """A host call's function, for operands and results whose parts lie along a last axis."""

    function: Callable[..., Any]
    operands: tuple[DType, ...]
    results: tuple[DType, ...]

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        pairs = zip(arrays, self.operands)
        results = self.function(
            *(x.view(dtype.numpy)[..., 0] if dtype.is_complex else x for x, dtype in pairs)
        )
        return [
            np.asarray(x, dtype.numpy)[..., None].view(dtype.part.numpy) if dtype.is_complex else x
            for x, dtype in zip(results if self.results else (), self.results, strict=True)
        ]


class _Splitter:
    def __init__(self, graph: Graph, nested: NestedPass) -> None:
        self.nested = nested
        self.stored = {value: Value(_memory_type(value.type)) for value in graph.inputs}
        """Each value that is real, or whose parts are side by side."""
        self.parts: dict[Value, tuple[Value, ...]] = {}
        self.graph = Graph(list(self.stored.values()))
        self.node: Node | None = None

    def real(self, value: Value) -> _Real:
        return _Real(value, self.graph, self.node)

    def operand(self, value: Value) -> Any:
        if not value.type.dtype.is_complex:
            return self.real(self.stored[value])
        if value not in self.parts:
            whole, shape = self.real(self.stored[value]), value.type.shape
            steps = (1,) * (len(shape) + 1)
            halves = (
                whole(movement.slice_, starts=(*[0] * len(shape), at), steps=steps, shape=(*shape, 1))
                for at in (0, 1)
            )
            self.parts[value] = tuple(half(movement.reshape, shape=shape).value for half in halves)
        return tuple(map(self.real, self.parts[value]))

    def in_memory(self, value: Value) -> Value:
        if value not in self.stored:
            real, imag = (
                part(movement.reshape, shape=(*value.type.shape, 1)) for part in self.operand(value)
            )
            self.stored[value] = real.where(
                real.apply(movement.iota, count=2, dtype=int32).equals(0), imag
            ).value
        return self.stored[value]

    def add(self, node: Node) -> None:
        self.node = node
        if node.operator.is_opaque or not _is_complex(node):
            self.add_whole(node)
            return
        result = self.computed(node, list(map(self.operand, node.inputs)))
        if isinstance(result, tuple):
            shape = node.output.type.shape
            self.parts[node.output] = tuple(part(movement.broadcast, shape=shape).value for part in result)
        else:
            self.stored[node.output] = result.value

    def add_whole(self, node: Node) -> None:
        attributes = dict(self.nested.attributes(node.attributes))
        if isinstance(attributes.get("dtype"), TapeType):
            attributes["dtype"] = _tape(attributes["dtype"])
        if isinstance(node.operator, effects.HostCall) and _is_complex(node):
            dtypes = (tuple(value.type.dtype for value in values) for values in (node.inputs, node.outputs))
            attributes["function"] = _OnComplexArrays(attributes["function"], *dtypes)
            attributes["results"] = tuple(map(_memory_type, attributes["results"]))
        copy = self.graph.add(node.operator, list(map(self.in_memory, node.inputs)), attributes, node.source)
        copy.origin = node.origin
        self.stored.update(zip(node.outputs, copy.outputs))

    def computed(self, node: Node, operands: Sequence[Any]) -> Any:
        operator, attributes = node.operator, node.attributes
        if operator in _FORMULAS:
            return _FORMULAS[operator](*operands, **attributes)
        if operator is elementwise.cast:
            return _cast(*operands, **attributes)
        combine = attributes.get("combine")
        if combine == "multiply" and operator is not indexing.scatter:
            return _multiplied(operator, *operands, **attributes)
        if combine not in (None, "add") or (operator is reduction.scan and len(operands) > 1):
            raise TypeError(f"this kind of '{operator.name}' does not support complex numbers.")
        # What is left only moves, adds and subtracts, and so treats the two parts alike.
        return tuple(
            self.real(node.output).apply(
                operator,
                *(x[at] if isinstance(x, tuple) else x for x in operands),
                **{name: _attribute(name, value, at) for name, value in attributes.items()},
            )
            for at in (0, 1)
        )


def _attribute(name: str, value: Any, at: int) -> Any:
    """What an attribute is for the real part, or for the imaginary one."""
    if name in ("value", "fill"):
        return (value.real, value.imag)[at] if isinstance(value, complex) else (value, 0)[at]
    return value.part if name == "dtype" else value


def _is_complex(node: Node) -> bool:
    return any(value.type.dtype.is_complex for value in (*node.inputs, *node.outputs))


def split_complex(graph: Graph, nested: NestedPass | None = None) -> Graph:
    """A graph without complex values is given back as it is."""
    if nested is None:
        nodes = (node for each in reachable([graph]) for node in each.nodes)
        if not any(map(_is_complex, nodes)) and not any(x.type.dtype.is_complex for x in graph.inputs):
            return graph
    splitter = _Splitter(graph, nested or NestedPass(split_complex, _memory_type))
    for node in graph.nodes:
        splitter.add(node)
    result = splitter.graph
    result.outputs = list(map(splitter.in_memory, graph.outputs))
    result.updates = {splitter.stored[old]: splitter.in_memory(new) for old, new in graph.updates.items()}
    return result
