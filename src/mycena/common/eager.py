"""Makes one operator ready to run, as a compiled graph of one node.

The first call compiles with symbolic extents, so that other shapes only need binding. A call that is
repeated until it has cost about as much as compiling is compiled again for its exact shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mycena.common.data import Signature, common_device, on_device, signature, signature_of
from mycena.ir.extents import Extent, Symbols
from mycena.ir.graph import Attributes, Graph, Operator, TensorType, attributes_key
from mycena.loops.steps import HostCall, Invoke
from mycena.passes.plan import Jump
from mycena.runtime.arrays import DeviceArray
from mycena.runtime.placement import Device
from mycena.runtime.program import Executable, Program

SIZE_ATTRIBUTES = frozenset({"shape", "starts", "count", "extents", "limit"})
"""Attributes of these names hold extents, and are symbolic in a generic program as shapes are."""

_MOST_ENTRIES = 4096
_COMPILE_CYCLES = 60e6
_CALL_CYCLES = 3e4
"""What a call counts for at least. A small generic kernel wastes little, but it does waste it every time."""
_LEAST_CALLS = 8
"""Enough that a repeated sequence is usually fused before its operators are specialised in vain."""
_DIVISION_SLOWDOWN = 32
_CYCLES_PER_WEIGHT = 250_000
_TINY = 2000
"""Cycles below which running an operator costs less than queueing it."""

_generic: dict[Hashable, list[Program]] = {}


class Entry:
    """An operator made ready for operands of exact signatures."""

    def __init__(
        self, operator: Operator, signatures: Sequence[Signature], attributes: Mapping[str, Any]
    ) -> None:
        self.operator, self.attributes, self._signatures = operator, attributes, signatures
        self.device = common_device(signatures)
        program, sizes = self._program(operator)
        self.executable = program.bind(sizes)
        self.results = [
            on_device(signature(TensorType(type.dtype, shape)), self.device)
            for type, shape in zip(program.types, self.executable.shapes)
        ]
        self.cycles = sum(launch.cycles for launch in program.plan.launches)
        self.weight = 1 + int(self.cycles / _CYCLES_PER_WEIGHT)
        """How much of the queue's length it takes."""
        controls = any(isinstance(phase, HostCall | Jump | Invoke) for phase in program.plan.phases)
        self.is_opaque = controls or not operator.is_generic or bool(program.plan.checks and self.device)
        """Whether only running it tells if it raises."""
        self.may_raise = self.is_opaque or bool(program.plan.checks)
        self.is_tiny = self.cycles < _TINY and not self.device
        waste = max(self.cycles * (_DIVISION_SLOWDOWN if sizes and _divides(program) else 1), _CALL_CYCLES)
        self._patience = _LEAST_CALLS + int(_COMPILE_CYCLES / waste) if sizes else -1
        """How many calls remain until specialising. Negative when that is done."""

    def _program(self, operator: Operator) -> tuple[Program, list[int]]:
        if operator.is_generic:
            # After an error, compiling again gives it in terms of actual shapes and not symbols.
            with suppress(TypeError, ValueError, IndexError):
                return _generic_program(operator, self._signatures, self.attributes, self.device)
        return self._exact_program(operator), []

    def _exact_program(self, operator: Operator) -> Program:
        operands = [(operand.type, operand.strides) for operand in self._signatures]
        return _compile(operator, operands, self.attributes, None, self.device)

    def run(self, *arrays: Any) -> list[np.ndarray]:
        self._patience -= 1
        if not self._patience:
            self.executable = self._exact_program(self.operator).bind()
        return self.executable(*arrays)

    @functools.cached_property
    def checks(self) -> tuple[Executable, list[int]]:
        """A program that only raises if the operator would, and which operands it reads."""
        program, sizes = self._program(_only_checks(self.operator))
        read = set().union(*(launch.read for launch in program.plan.launches))
        return program.bind(sizes), [at for at, buffer in enumerate(program.plan.inputs) if buffer in read]


def _divides(program: Program) -> bool:
    """Whether an index is divided by a symbolic extent, which also keeps its loop from being vectorised."""
    routines = (call.routine for launch in program.plan.launches for call in launch.calls)
    parts = (part for routine in routines for part in routine.instructions)
    return any(part.operation in ("quotient", "modulus") and type(part.detail) is not int for part in parts)


class _Checks(Operator):
    def __init__(self, operator: Operator) -> None:
        self.name, self._operator = operator.name, operator

    def infer(self, types: Sequence[TensorType], attributes: Attributes) -> tuple[TensorType, ...]:
        return ()

    def expansion(self, types: Sequence[TensorType], attributes: Attributes) -> Graph:
        graph = Graph()
        graph.add(self._operator, [graph.add_input(type) for type in types], attributes)
        return graph


_only_checks = functools.lru_cache(_MOST_ENTRIES)(_Checks)


class ViewEntry:
    """A view of data that has not been computed yet. It is taken once it has."""

    may_raise = is_tiny = False
    weight = 1

    def __init__(
        self,
        operator: Operator,
        view: Callable[..., np.ndarray],
        base: Signature,
        attributes: Mapping[str, Any],
    ) -> None:
        self.operator, self.attributes, self._view = operator, attributes, view
        operator.infer([base.type], attributes)
        self.results = [on_device(signature_of(view(_stand_in(base), **attributes)), base.device)]

    def run(self, array: Any) -> list[Any]:
        if type(array) is DeviceArray:
            return [array.viewed(self._view, **self.attributes)]
        return [self._view(array, **self.attributes)]


def _stand_in(operand: Signature) -> np.ndarray:
    """An array with the operand's layout. Nothing touches its pages, so they take no memory."""
    shape: Any = operand.type.shape
    dtype = operand.type.dtype.numpy
    if operand.strides is None:
        return np.empty(shape, dtype)
    reaches = [stride * max(0, extent - 1) for stride, extent in zip(operand.strides, shape)]
    memory = np.empty((1 + sum(map(abs, reaches))) * dtype.itemsize, np.uint8)
    start = -sum(reach for reach in reaches if reach < 0) * dtype.itemsize
    return np.ndarray(shape, dtype, memory, start, [stride * dtype.itemsize for stride in operand.strides])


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
    # A window's extents do too, since its taps are unrolled.
    fixed = 7 if "layout" in attributes else 1
    numbers: dict[int, int] = {}

    def pattern(size: Any) -> Any:
        if isinstance(size, tuple):
            return tuple(map(pattern, size))
        if type(size) is not int or size <= fixed:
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
        if isinstance(size, tuple):
            return tuple(map(symbolic, size))
        return extents.get(size, size) if type(size) is int else size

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
