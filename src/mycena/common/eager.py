"""Runs one operator at once, as a compiled graph of one node.

The first call compiles with symbolic extents, so that other shapes only need binding. A call that is
repeated until it has cost about as much as compiling is compiled again for its exact shapes.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from mycena.common.data import Signature, common_device, on_device, signature
from mycena.common.errors import relabelled
from mycena.ir.extents import Extent, Symbols
from mycena.ir.graph import Graph, Operator, TensorType, attributes_key
from mycena.runtime.placement import Device
from mycena.runtime.program import Program

SIZE_ATTRIBUTES = frozenset({"shape", "starts", "count", "extents", "limit"})
"""Attributes of these names hold extents, and are symbolic in a generic program as shapes are."""

_MOST_ENTRIES = 4096
_COMPILE_CYCLES = 15e6
_CALL_CYCLES = 8e3
"""What a call counts for at least. A small generic kernel wastes little, but it does waste it every time."""

_generic: dict[Hashable, list[Program]] = {}


class Entry:
    """An operator made ready for operands of exact signatures."""

    __slots__ = ("executable", "results", "patience", "device", "_request")

    def __init__(
        self, operator: Operator, signatures: Sequence[Signature], attributes: Mapping[str, Any]
    ) -> None:
        self._request = operator, signatures, attributes
        try:
            self.device = common_device(signatures)
        except ValueError as error:
            raise relabelled(error, operator.name) from None
        generic = None
        if operator.is_generic:
            # After an error, compiling again gives it in terms of actual shapes and not symbols.
            with suppress(TypeError, ValueError, IndexError):
                generic = _generic_program(operator, signatures, attributes, self.device)
        program, sizes = generic or (self._exact_program(), [])
        self.executable = program.bind(sizes)
        self.results = [
            on_device(signature(TensorType(type.dtype, shape)), self.device)
            for type, shape in zip(program.types, self.executable.shapes)
        ]
        cycles = sum(launch.cycles for launch in program.plan.launches)
        self.patience = 2 + int(_COMPILE_CYCLES / max(cycles, _CALL_CYCLES)) if sizes else -1
        """How many calls remain until specialising. Negative when that is done."""

    def _exact_program(self) -> Program:
        operator, signatures, attributes = self._request
        try:
            operands = [(operand.type, operand.strides) for operand in signatures]
            return _compile(operator, operands, attributes, None, self.device)
        except Exception as error:
            raise relabelled(error, operator.name) from None

    def specialise(self) -> None:
        self.executable = self._exact_program().bind()


def remember(cache: dict[Any, Any], key: Hashable, value: Any) -> None:
    if len(cache) >= _MOST_ENTRIES:
        cache.clear()  # Machine code outlives this, so refilling is quick.
    cache[key] = value


def _compile(
    operator: Operator,
    operands: Sequence[tuple[TensorType, Any]],
    attributes: Mapping[str, Any],
    symbols: Symbols | None,
    device: Device | None,
) -> Program:
    graph = Graph()
    strides = {graph.add_input(type): strides for type, strides in operands}
    graph.outputs = list(graph.add(operator, graph.inputs, attributes).outputs)
    layouts = {value: layout for value, layout in strides.items() if layout is not None}
    return Program(graph, symbols, layouts, device)


def _generic_program(
    operator: Operator, signatures: Sequence[Signature], attributes: Mapping[str, Any], device: Device | None
) -> tuple[Program, list[int]]:
    # Equal sizes share a symbol. Zero and one change what code is needed, and so stay as they are.
    numbers: dict[int, int] = {}

    def pattern(size: Any) -> Any:
        if isinstance(size, tuple):
            return tuple(map(pattern, size))
        if size is None or size <= 1:
            return size
        return "size", numbers.setdefault(size, len(numbers)), size < 8, size < 64

    # A plan suits sizes within a few times those that it was made for.
    operands = tuple(
        (
            type.dtype,
            type.weak,
            pattern(type.shape),
            pattern(operand.strides),
            int(type.size).bit_length() // 2,
        )
        for operand in signatures
        for type in [operand.type]
    )
    described = {
        name: pattern(value) if name in SIZE_ATTRIBUTES else value for name, value in attributes.items()
    }
    scale = (
        [int(size).bit_length() // 2 for size in numbers] if not signatures or "shape" in attributes else []
    )
    key, sizes = (operator, device, operands, attributes_key(described), *scale), list(numbers)
    programs = _generic.get(key, [])
    for program in programs:
        if program.accepts(*sizes):
            return program, sizes

    symbols = Symbols()
    extents: dict[Any, Extent] = {size: symbols.new(size) for size in sizes}

    def symbolic(size: Any) -> Any:
        return tuple(map(symbolic, size)) if isinstance(size, tuple) else extents.get(size, size)

    generic = [
        (operand.type._replace(shape=symbolic(operand.type.shape)), symbolic(operand.strides))
        for operand in signatures
    ]
    attributes = {
        name: symbolic(value) if name in SIZE_ATTRIBUTES else value for name, value in attributes.items()
    }
    program = _compile(operator, generic, attributes, symbols, device)
    remember(_generic, key, [program, *programs[:31]])
    return program, sizes
