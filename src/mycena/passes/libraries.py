"""Hands a GPU's matrix products and convolutions to its libraries.

`use_libraries` picks the nodes, and undoes the widening of half precision so that tensor cores can be used.
`lower_call` then passes each operand where it lies if the library can read it there, and otherwise a copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mycena.ir.dtypes import DType, float32
from mycena.ir.extents import Extent, Shape, dense_strides, hint, product, same
from mycena.ir.graph import Graph, Node, Operator, Value
from mycena.loops.index import Axis, Index, dot, new_axes, reshaped
from mycena.loops.library import Convolution, LibraryStep, Matrices, Product, channels_last
from mycena.loops.nest import Nest, Store, refined
from mycena.loops.scalar import Access, Buffer, Expression
from mycena.loops.steps import Step
from mycena.passes import layout
from mycena.passes.nested import NestedPass
from mycena.passes.simplify import remove_dead_code
from mycena.primitives import elementwise, library, movement, reduction
from mycena.primitives.base import Operand

_MOVES = (movement.reshape, movement.transpose, movement.broadcast, movement.slice_, movement.windows)
LARGEST_COUNT = 2**31 - 1
"""The libraries count in 32 bits."""


def use_libraries(graph: Graph, nested: NestedPass | None = None) -> Graph:
    return _Rewriter(graph, nested or NestedPass(use_libraries)).rewritten()


class _Rewriter:
    def __init__(self, graph: Graph, nested: NestedPass) -> None:
        self.old, self.nested = graph, nested
        self.graph = Graph(list(graph.inputs))
        self.values = {value: value for value in graph.inputs}
        self.narrowed: dict[Value, Value | None] = {}
        self.targets: dict[Value, set[DType | None]] = {value: {None} for value in graph.results}
        """The dtypes that a value's elements are cast to, with None for any other use of them."""
        for node in reversed(graph.nodes):
            if node.operator in _MOVES:
                uses = self.targets.get(node.output, set())
            else:
                uses = {node.output.type.dtype if node.operator is elementwise.cast else None}
            for value in node.inputs:
                self.targets.setdefault(value, set()).update(uses)

    def rewritten(self) -> Graph:
        for node in self.old.nodes:
            inputs = [self.values[value] for value in node.inputs]
            result = self.replacement(node, inputs)
            if result is None:
                copy = self.graph.add_copy(node, inputs)
                if node.operator.is_opaque:
                    copy.attributes = self.nested.attributes(node.attributes)
            self.values.update(zip(node.outputs, copy.outputs if result is None else [result]))
        self.graph.outputs = [self.values[value] for value in self.old.outputs]
        self.graph.updates = {target: self.values[value] for target, value in self.old.updates.items()}
        return remove_dead_code(self.graph)

    def add(self, like: Node, operator: Operator, *inputs: Value, **attributes: Any) -> Value:
        node = self.graph.add(operator, inputs, attributes, like.source)
        node.origin = like.origin
        return node.output

    def replacement(self, node: Node, inputs: list[Value]) -> Value | None:
        if node.operator is elementwise.cast and (half := self.half(inputs[0])):
            return half if half.type.dtype is node.output.type.dtype else None
        if node.operator not in (reduction.contract, library.convolution):
            return None
        dtype, halves = node.output.type.dtype, [half for value in inputs if (half := self.half(value))]
        narrow = halves[0].type.dtype if len(halves) == 2 else None
        if narrow and halves[1].type.dtype is not narrow:
            narrow = None
        if node.operator is reduction.contract:
            # Products of halves are exact in float32, so reading them narrow changes only the order of a sum.
            stored = narrow if narrow and self.targets[node.output] == {narrow} else dtype
            result = self.add(
                node, library.product, *(halves if narrow else inputs), **node.attributes, dtype=stored
            )
        elif narrow and node.origin and any(value.type.dtype is narrow for value in node.origin.outputs):
            # cuDNN then also writes half precision, so the user's operator must have such a result anyway.
            result = self.add(node, library.convolution, *halves, **node.attributes)
        else:
            return None
        return result if result.type.dtype is dtype else self.add(node, elementwise.cast, result, dtype=dtype)

    def half(self, value: Value) -> Value | None:
        """A value of half precision that `value` is the widening of."""
        node = value.node
        if node is None or value.type.dtype is not float32:
            return None
        if node.operator is elementwise.cast:
            return node.inputs[0] if node.inputs[0].type.dtype.is_half else None
        pads = node.operator is movement.embed and node.attributes["fill"] == 0
        if value not in self.narrowed:
            source = self.half(node.inputs[0]) if pads or node.operator in _MOVES else None
            self.narrowed[value] = source and self.add(node, node.operator, source, **node.attributes)
        return self.narrowed[value]


def lower_call(node: Node, operands: Sequence[Operand]) -> tuple[list[Step], Buffer]:
    """The steps, which end with the library's, and the buffer that then holds the node's result."""
    copies: list[Step] = []
    type = node.output.type
    if node.operator is library.product:
        call, places = _product(copies, *operands, **node.attributes)
        result = Buffer(type.dtype, type.shape)
    else:
        call, places = _convolution(copies, *operands, **node.attributes)
        result = Buffer(type.dtype, type.shape, dense_strides(type.shape, channels_last(len(type.shape))))
    buffers, offsets = zip(*places)
    return [*copies, LibraryStep(buffers, (result,), call, offsets)], result


_Place = tuple[Buffer, Extent]


def _copy(copies: list[Step], operand: Operand, order: Sequence[int] | None) -> Buffer:
    axes, indices = new_axes(operand.shape)
    buffer = Buffer(operand.dtype, operand.shape, dense_strides(operand.shape, order))
    nest = refined(Nest(tuple(axes), (Store(Access(buffer, indices), operand.at(indices)),)))
    copies.append(layout.reordered(nest, layout.order_of_write(nest)))
    return buffer


def _plain_access(element: Expression) -> Access | None:
    if element.operation != "load" or element.operands:
        return None
    return element.detail if all(isinstance(atom, Axis) for atom in element.detail.flat.terms) else None


def _matrices(
    copies: list[Step], operand: Operand, batch: int, depth: int
) -> tuple[bool, Extent, Extent, _Place]:
    """Whether the summed axes are the consecutive ones, the other stride, the batch's, and the memory."""
    groups = operand.shape[:batch], operand.shape[batch:-depth], operand.shape[-depth:]
    axes = [Axis(product(group)) for group in groups]
    indices = [
        index
        for axis, group in zip(axes, groups)
        for index in reshaped([Index.of(axis)], [axis.extent], group)
    ]
    rows, summed = axes[1].extent, axes[2].extent
    if access := _plain_access(operand.at(indices)):
        between, down, along = (access.flat.terms.get(axis, 0) for axis in axes)
        for unit, leading, least in ((along, down, summed), (down, along, rows)):
            if same(unit, 1) and least <= leading <= LARGEST_COUNT and between >= 0:
                return unit is along, leading, between, (access.buffer, access.flat.constant)
    return True, summed, rows * summed, (_copy(copies, operand, None), 0)


def _product(
    copies: list[Step], left: Operand, right: Operand, *, batch: int, depth: int, dtype: DType
) -> tuple[Product | Convolution, list[_Place]]:
    # Taken by columns, the result is transposed. So the right operand comes first.
    right_along, *a, first = _matrices(copies, right, batch, depth)
    left_along, *b, second = _matrices(copies, left, batch, depth)
    shapes = left.shape[:batch], right.shape[batch:-depth], left.shape[batch:-depth], left.shape[-depth:]
    count, m, n, k = map(product, shapes)
    if max(map(hint, (count, m, n, k))) > LARGEST_COUNT:
        raise ValueError(f"on a GPU, a matrix product can have no extent above {LARGEST_COUNT}.")
    call = Product(left.dtype, dtype, count, m, n, k, Matrices(right_along, *a), Matrices(not left_along, *b))
    return call, [first, second]


def _channels_last(copies: list[Step], operand: Operand) -> _Place:
    indices, order = new_axes(operand.shape)[1], channels_last(len(operand.shape))
    access = _plain_access(operand.at(indices))
    fits = access and access.flat == dot(indices, dense_strides(operand.shape, order))
    return (access.buffer if access and fits else _copy(copies, operand, order)), 0


def _convolution(
    copies: list[Step], *operands: Operand, wanted: Any, shape: Shape, **geometry: Any
) -> tuple[Product | Convolution, list[_Place]]:
    call = Convolution(wanted, operands[0].dtype, shape, shape, shape, **geometry)
    shapes: dict[str, Any] = {role: operand.shape for role, operand in zip(call.given, operands)}
    return call._replace(**shapes), [_channels_last(copies, operand) for operand in operands]
