"""Decides which values are kept in memory. The rest are computed inside the loops that read them.

A value read at one place by one loop nest is never stored. One that is read several times (by several
nests, through different views, or along a broadcast) is stored unless computing it again is cheaper.
"""

from __future__ import annotations

from collections.abc import Hashable

from mycena.ir.extents import hint, same_shape
from mycena.ir.graph import Graph, Node, Value
from mycena.passes.cost import worth_recomputing
from mycena.passes.options import DEFAULT, Options
from mycena.primitives import elementwise, library, movement, reduction
from mycena.primitives.base import Mapping

_LONGEST_CHAIN = 48
"""Operators fused in series. Beyond this, a store costs nothing beside the arithmetic."""

# For each distinct way in which a value is read (the nest, and the views on the way), how many times.
Reads = dict[Hashable, int]


def _size(value: Value) -> int:
    return hint(value.type.size)


def _mapping(value: Value) -> Mapping | None:
    return value.node.operator if value.node and isinstance(value.node.operator, Mapping) else None


def viewed(value: Value) -> Value:
    """The value that `value` is a view of, or itself."""
    while value.node and value.node.inputs and (operator := _mapping(value)) and not operator.cost:
        value = value.node.inputs[0]
    return value


def stored_values(graph: Graph, options: Options) -> set[Value]:
    stored = {*graph.inputs, *graph.results}
    for node in graph.nodes:
        if not isinstance(node.operator, Mapping) or node.operator.can_fail:
            stored.update(node.outputs)
        if node.operator is reduction.contract or node.operator in library.PRIMITIVES:
            stored.update(map(viewed, node.inputs))
        elif node.operator.is_opaque:
            stored.update(node.inputs)
        for source in map(viewed, node.inputs) if options != DEFAULT else ():
            if source.node and source.node.inputs and options.island(source.node) != options.island(node):
                stored.add(source)

    reads: dict[Value, Reads] = {}
    depths: dict[Value, int] = {}
    for node in reversed(graph.nodes):
        own: Reads = {}
        depth = 0
        if isinstance(node.operator, Mapping):
            value = node.output
            own, depth = reads.pop(value, {}), depths.pop(value, 0)
            if depth > _LONGEST_CHAIN or _is_worth_storing(value, own, stored, options):
                stored.add(value)
            if value in stored:
                own, depth = {value: _size(value)}, 0
        for position, operand in enumerate(node.inputs):
            if operand not in stored:
                reads.setdefault(operand, {}).update(_reads_through(node, position, own))
                depths[operand] = max(depths.get(operand, 0), depth + 1)
    return stored


def _reads_through(node: Node, position: int, own: Reads) -> Reads:
    operand = node.inputs[position]
    if not isinstance(node.operator, Mapping):
        return {(node, position): _size(operand)}
    if node.operator is reduction.unrolled_reduce:
        return {(way, node): count * _size(operand) // _size(node.output) for way, count in own.items()}
    if not isinstance(node.operator, elementwise.Elementwise):
        return {(way, node): count for way, count in own.items()}
    if same_shape(operand.type.shape, node.output.type.shape):
        return own
    return {(way, operand.type.shape): count for way, count in own.items()}


def _is_worth_storing(value: Value, reads: Reads, stored: set[Value], options: Options) -> bool:
    operator, size = _mapping(value), _size(value)
    if operator is None or not operator.cost or not size or not reads:
        return False
    if operator is elementwise.cast and value.node and value.node.inputs[0].type.weak:
        return False  # A Python number is converted once for each tile.
    uses = sum(reads.values()) / size
    if len(reads) == 1 and uses <= 1.5:
        return False
    if "recompute" not in options.passes:
        return True
    broadcast = max(reads.values()) > 1.5 * size
    operations, loaded = 0, 0.0
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        mapping = _mapping(current)
        # A smaller value is broadcast on its way here, and is judged by itself when its turn comes.
        if current.node is None or mapping is None or current in stored or 1.5 * _size(current) < size:
            if mapping is not movement.full:
                loaded += min(_size(current), size) * current.type.dtype.itemsize
        else:
            operations += mapping.cost
            pending += [operand for operand in current.node.inputs if operand not in seen]
            seen.update(current.node.inputs)
        if not worth_recomputing(operations, loaded / size, value.type.dtype.itemsize, uses, broadcast):
            return True
    return False
