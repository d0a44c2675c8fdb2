"""Lowers a graph of primitives to loop nests over buffers, one nest or so for each stored value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mycena.ir.dtypes import DType
from mycena.ir.extents import Shape, dense_strides, hint, same
from mycena.ir.graph import Graph, Node, TensorType, Value
from mycena.loops.index import Index, Indices, dot, new_axes, reshaped
from mycena.loops.nest import HostCall, Nest, Store, copy_nest, refined
from mycena.loops.scalar import Access, Buffer, Expression, both, constant, is_false, load
from mycena.passes import layout
from mycena.passes.machine import Machine
from mycena.passes.products import lower_contraction
from mycena.passes.storage import stored_values
from mycena.primitives import base, reduction
from mycena.primitives.base import Point, Write

Locator = Callable[[Sequence[Index]], Access]


@dataclass
class Lowered:
    """Steps in a valid order. Inputs and outputs are the caller's memory; other buffers are temporary."""

    inputs: list[Buffer]
    steps: list[Nest | HostCall] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)
    updates: dict[Buffer, Buffer] = field(default_factory=dict)
    """For each input to overwrite, the dense buffer that holds its new contents."""


def lower(graph: Graph, machine: Machine, strides: Mapping[Value, Shape] | None = None) -> Lowered:
    """`strides` gives the layout of those inputs that are not dense."""
    return _Lowering(graph, machine, strides or {}).run()


def _locator(buffer: Buffer, shape: Shape) -> Locator:
    return lambda indices: Access(buffer, reshaped(indices, shape, buffer.shape))


@dataclass
class _Operand:
    lowering: _Lowering
    value: Value
    mask: Expression | None = None

    @property
    def shape(self) -> Shape:
        return self.value.type.shape

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype

    def at(self, indices: Sequence[Index], only_if: Expression | None = None) -> Expression:
        return self.lowering.element(self.value, tuple(indices), both(self.mask, only_if))


class _Lowering:
    def __init__(self, graph: Graph, machine: Machine, strides: Mapping[Value, Shape]) -> None:
        self.graph = graph
        self.machine = machine
        self.result = Lowered([Buffer(*value.type[:2], strides.get(value)) for value in graph.inputs])
        self.located = {
            value: _locator(buffer, buffer.shape) for value, buffer in zip(graph.inputs, self.result.inputs)
        }
        self.leaving = set(graph.results).union(
            *(node.inputs for node in graph.nodes if node.operator.has_effect)
        )
        self.claimed = set(self.result.inputs)
        self.elements: dict[tuple[Value, Indices, Expression | None], Expression] = {}
        self.transposer = layout.Transposer()

    def run(self) -> Lowered:
        stored = stored_values(self.graph)
        for node in self.graph.nodes:
            if node.operator.has_effect:
                self.lower_host_call(node)
            elif node.output in stored and 0 not in node.output.type.shape:
                self.located[node.output] = self.lower_node(node)
            self.elements.clear()
        buffers = dict(zip(self.graph.inputs, self.result.inputs))
        self.result.outputs = [self.claim(value) for value in self.graph.outputs]
        self.result.updates = {
            buffers[target]: self.claim(value)
            for target, value in self.graph.updates.items()
            if 0 not in value.type.shape
        }
        return self.result

    def element(self, value: Value, indices: Indices, mask: Expression | None) -> Expression:
        key = value, indices, mask
        if key not in self.elements:
            if is_false(mask):
                self.elements[key] = constant(0, value.type.dtype)
            elif value in self.located:
                self.elements[key] = load(self.located[value](indices), mask)
            else:
                node = value.node
                assert node is not None and isinstance(node.operator, base.Mapping)
                operands = [_Operand(self, operand, mask) for operand in node.inputs]
                point = Point(value.type, indices, mask, node.source)
                self.elements[key] = node.operator.element(point, *operands, **node.attributes)
        return self.elements[key]

    def lower_node(self, node: Node) -> Locator:
        value, operands = node.output, [_Operand(self, operand) for operand in node.inputs]
        if node.operator is reduction.contract:
            nests, locator = lower_contraction(*operands, machine=self.machine, **node.attributes)
            self.result.steps += nests
            return locator
        if isinstance(node.operator, base.Writing):
            writes = node.operator.writes(value.type, *operands, **node.attributes)
            if len(writes) > 1:
                return self.fill_in_parts(value.type, writes, dense=value in self.leaving)
            return self.fill(value.type, writes[0], dense=value in self.leaving)
        whole = self.whole_buffer(value)
        return (
            _locator(whole, value.type.shape) if whole else self.fill_with(value, dense=value in self.leaving)
        )

    def fill_with(self, value: Value, *, dense: bool) -> Locator:
        axes, indices = new_axes(value.type.shape)
        return self.fill(value.type, Write(axes, indices, self.element(value, indices, None)), dense=dense)

    def fill(self, type: TensorType, write: Write, *, dense: bool) -> Locator:
        """Store a value that one nest computes, in a buffer whose dimensions are that nest's axes."""
        nest = self.nest_of(Buffer(type.dtype, type.shape), write)
        kept = [axis for axis in nest.axes if axis not in nest.reduced]
        order = layout.order_of_reads(nest)
        shape = [axis.extent for axis in kept]
        strides = dense_strides(
            shape, None if dense else [kept.index(axis) for axis in order if axis in kept]
        )
        buffer = Buffer(type.dtype, shape, strides)
        store = replace(nest.stores[0], target=Access(buffer, [Index.of(axis) for axis in kept]))
        axes = kept if dense and not nest.reduced else order
        self.result.steps += self.transposer.improve(Nest(tuple(axes), (store,), nest.reduced))
        return _locator(buffer, type.shape)

    def fill_in_parts(self, type: TensorType, writes: list[Write], *, dense: bool) -> Locator:
        buffer = Buffer(type.dtype, type.shape)
        largest = max((self.nest_of(buffer, write) for write in writes), key=lambda nest: nest.points)
        if not dense and not largest.stores[0].scattered:
            # A dimension comes where the innermost of its axes does. One that no axis moves along is outermost.
            order, indices = layout.order_of_reads(largest), largest.writes[0].indices
            ranks = [max(map(order.index, largest.axes_of([index])), default=-1) for index in indices]
            buffer = Buffer(
                *type[:2], dense_strides(type.shape, sorted(range(len(ranks)), key=ranks.__getitem__))
            )
        for write in writes:
            nest = self.nest_of(buffer, write)
            # A scatter keeps its order, which decides the winner among repeated indices.
            self.result.steps.append(
                nest if write.scattered else layout.reordered(nest, layout.order_of_write(nest))
            )
        return _locator(buffer, type.shape)

    @staticmethod
    def nest_of(buffer: Buffer, write: Write) -> Nest:
        store = Store(Access(buffer, write.indices), write.value, write.combine, write.scattered)
        return refined(Nest(tuple(write.axes), (store,), frozenset(write.reduced)))

    def whole_buffer(self, value: Value) -> Buffer | None:
        """A dense buffer that already holds exactly the elements of `value`, in order."""
        indices = new_axes(value.type.shape)[1]
        element = self.element(value, indices, None)
        if element.operation != "load" or element.operands:
            return None
        buffer = element.detail.buffer
        fits = buffer.is_dense and same(buffer.bytes, value.type.size * buffer.dtype.itemsize)
        return (
            buffer if fits and element.detail.flat == dot(indices, dense_strides(value.type.shape)) else None
        )

    def dense_buffer(self, value: Value) -> Buffer:
        if 0 in value.type.shape:
            return Buffer(*value.type[:2])
        whole = self.whole_buffer(value)
        return whole or self.fill_with(value, dense=True)(new_axes(value.type.shape)[1]).buffer

    def claim(self, value: Value) -> Buffer:
        """A dense buffer holding `value` that is neither an input nor another result."""
        buffer = self.dense_buffer(value)
        if buffer in self.claimed:
            buffer, source = Buffer(buffer.dtype, buffer.shape), buffer
            self.result.steps.append(copy_nest(source, buffer))
        self.claimed.add(buffer)
        return buffer

    def lower_host_call(self, node: Node) -> None:
        inputs = []
        for value in node.inputs:
            buffer = self.dense_buffer(value)
            # The function sees the buffer's shape, and must not see memory that is updated in place.
            inputs.append(Buffer(*value.type[:2]))
            if hint(buffer.bytes):
                self.result.steps.append(copy_nest(buffer, inputs[-1]))
        outputs = [Buffer(*value.type[:2]) for value in node.outputs]
        self.claimed.update(outputs)
        self.located.update(
            {value: _locator(buffer, buffer.shape) for value, buffer in zip(node.outputs, outputs)}
        )
        self.result.steps.append(HostCall(node.attributes["function"], tuple(inputs), tuple(outputs)))
