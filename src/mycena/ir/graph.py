"""Graphs in A-normal form: a list of nodes, each applying an operator to earlier values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mycena.ir.dtypes import DType, bool_
from mycena.ir.extents import Extent, Shape, product, text_of
from mycena.ir.source import Source

Attributes = Mapping[str, Any]


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape
    weak: bool = False
    """True of a Python number, which adopts the precision of the tensor that it meets."""

    @property
    def size(self) -> Extent:
        return product(self.shape)

    def __str__(self) -> str:
        if self is STATE:
            return "State"
        return f"{'weak ' if self.weak else ''}{self.dtype}[{', '.join(map(text_of, self.shape))}]"


STATE = TensorType(bool_, (0,), weak=True)
"""The type of the tokens that keep effects in program order."""


class Operator:
    """What a node applies. Passes see operators only through this interface."""

    name: str
    has_effect = False
    """Whether a node must run, and run once, even if its results are unused or computed elsewhere."""
    can_fail = False
    """Whether a node must run, though not necessarily once, because it may raise."""
    is_opaque = False
    """Whether it runs between kernels, on operands in memory."""
    is_generic = True
    """Whether it accepts operands of other shapes than those it was first given."""
    definition: Any = None
    """The front end's handle on it, through which a graph can be applied again. Passes never look."""

    def infer(self, types: Sequence[TensorType], attributes: Attributes) -> tuple[TensorType, ...]:
        """The result types. Raises if the operands are unsuitable."""
        raise NotImplementedError

    def expansion(self, types: Sequence[TensorType], attributes: Attributes) -> Graph | None:
        """This operator in terms of simpler ones, or None if it is a primitive."""
        return None

    def library_expansion(self, types: Sequence[TensorType], attributes: Attributes) -> Graph | None:
        """What takes the place of `expansion` on a device whose libraries have this operator."""
        return None

    def __repr__(self) -> str:
        return self.name


class Value:
    """A graph input or a result of a node. It is assigned once."""

    __slots__ = ("type", "node")

    def __init__(self, type: TensorType, node: Node | None = None) -> None:
        self.type = type
        self.node = node


class Node:
    __slots__ = ("operator", "inputs", "attributes", "outputs", "source", "origin")

    def __init__(
        self,
        operator: Operator,
        inputs: Sequence[Value],
        attributes: Attributes,
        types: Sequence[TensorType],
        source: Source | None = None,
    ) -> None:
        self.operator = operator
        self.inputs = tuple(inputs)
        self.attributes = attributes
        self.outputs = tuple(Value(type, self) for type in types)
        self.source = source
        self.origin: Node | None = None
        """The node of the captured graph that this one was expanded from."""

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    def subgraphs(self) -> list[Graph]:
        if not self.operator.is_opaque:
            return []
        values = (
            each
            for value in self.attributes.values()
            for each in (value if type(value) is tuple else [value])
        )
        return [
            each.graph if isinstance(each, Function) else each
            for each in values
            if isinstance(each, Graph | Function)
        ]

    @property
    def has_effect(self) -> bool:
        if not self.operator.is_opaque:
            return self.operator.has_effect
        nodes = (node for graph in reachable(self.subgraphs()) for node in graph.nodes)
        return self.operator.has_effect or any(node.operator.has_effect for node in nodes)


@dataclass(eq=False)
class Graph:
    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    updates: dict[Value, Value] = field(default_factory=dict)
    """For each input that is overwritten, the value that it holds when the graph has run."""

    def add_input(self, type: TensorType) -> Value:
        self.inputs.append(Value(type))
        return self.inputs[-1]

    def add(
        self,
        operator: Operator,
        inputs: Sequence[Value],
        attributes: Attributes,
        source: Source | None = None,
    ) -> Node:
        types = operator.infer([value.type for value in inputs], attributes)
        self.nodes.append(Node(operator, inputs, attributes, types, source))
        return self.nodes[-1]

    def add_copy(self, node: Node, inputs: Sequence[Value], source: Source | None = None) -> Node:
        """Append another graph's node, applied to `inputs` of the same types as its own."""
        types = [value.type for value in node.outputs]
        self.nodes.append(Node(node.operator, inputs, node.attributes, types, source or node.source))
        self.nodes[-1].origin = node.origin
        return self.nodes[-1]

    @property
    def results(self) -> list[Value]:
        return [*self.outputs, *self.updates.values()]


@dataclass(eq=False)
class Function:
    """A graph that may call itself, and so needs its types before its nodes."""

    name: str
    parameters: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    graph: Graph = field(default_factory=Graph, repr=False)


def reachable(graphs: Iterable[Graph]) -> list[Graph]:
    """The graphs, and all those that their nodes hold, each once."""
    found = list(dict.fromkeys(graphs))
    for graph in found:
        found += dict.fromkeys(
            inner for node in graph.nodes for inner in node.subgraphs() if inner not in found
        )
    return found


def exact_key(constant: Any) -> Any:
    """A key that tells apart constants which `==` conflates, such as 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(constant)
    if kind is tuple or kind is list:
        return (kind, *map(exact_key, constant))
    if isinstance(constant, float):
        return kind, constant.hex()
    return constant if kind is int or kind is str else (kind, constant)


def attributes_key(attributes: Attributes) -> Hashable:
    return tuple([(name, exact_key(constant)) for name, constant in attributes.items()])
