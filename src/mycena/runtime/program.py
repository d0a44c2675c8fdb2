"""Compiled programs: a plan with its machine code, bound to actual sizes and called on arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mycena.backends.cpu import driver
from mycena.ir.extents import Extent, Polynomial, Shape, Symbols
from mycena.ir.graph import Graph, Value
from mycena.ir.source import located, user_source
from mycena.loops.nest import HostCall
from mycena.loops.routine import Argument
from mycena.loops.scalar import Buffer
from mycena.passes.memory import plan_memory
from mycena.passes.pipeline import plan_graph
from mycena.passes.tiling import Launch
from mycena.runtime.buffers import allocator
from mycena.runtime.device import Cpu, default_cpu

_NO_LIMIT = 2**63 - 1
_WORTH_SHARING = 6000
"""Cycles of work below which a phase is quicker on one thread."""
_WORTH_RELEASING = 20000
_NO_ARENA = np.empty(0, np.uint8)


class Program:
    """A graph compiled for every size that its symbols' guards allow."""

    def __init__(
        self,
        graph: Graph,
        symbols: Symbols | None = None,
        strides: Mapping[Value, Shape] | None = None,
        device: Cpu | None = None,
    ) -> None:
        self.device = device or default_cpu()
        self.symbols = symbols
        self.types = [value.type for value in graph.outputs]
        self.plan = plan_graph(graph, self.device.target.machine, strides)
        self.code = self.device.code(call.routine for launch in self.plan.launches for call in launch.calls)
        self.accepts = (symbols or Symbols()).guard_function()
        """Whether the program is valid for the given sizes."""

    def bind(self, sizes: Sequence[int] = ()) -> Executable:
        known = self.symbols.atom_values(sizes) if self.symbols else {}
        return Executable(
            self, lambda extent: extent.evaluate(known) if isinstance(extent, Polynomial) else extent
        )


class Executable:
    """A program with all its sizes known. It may be called from several threads at once.

    Operands are NumPy arrays of exactly the types and layouts that it was compiled for, and a Python float
    may stand for a float64 scalar. Nothing is checked here.
    """

    def __init__(self, program: Program, evaluate: Callable[[Extent], int]) -> None:
        self.program = program
        self._evaluate = evaluate
        plan = program.plan
        self.shapes = [tuple(map(evaluate, type.shape)) for type in program.types]
        self.allocators = [
            allocator(shape, type.dtype.numpy) for shape, type in zip(self.shapes, program.types)
        ]
        self._memory = plan_memory(plan, lambda buffer: evaluate(buffer.bytes))
        self.arena_bytes = self._memory.shared_size + self._memory.scratch_size * program.device.threads
        self._new_arena = allocator((self.arena_bytes,), np.dtype(np.uint8), lasting=True)
        self._bases = {
            buffer: base for base, buffer in enumerate(plan.inputs + plan.outputs, driver.FIRST_OPERAND_BASE)
        }
        self.segments: list[Callable[..., int]] = []
        """Each is called with the arena, the inputs and the outputs, and gives the failed check, if any."""
        for is_host, phases in itertools.groupby(plan.phases, lambda phase: isinstance(phase, HostCall)):
            group: list[Any] = list(phases)
            self.segments += (
                map(self._host_segment, group) if is_host else [program.device.entry(self._table(group))]
            )

    def __call__(self, *operands: Any) -> list[np.ndarray]:
        outputs = [new() for new in self.allocators]
        arena = self._new_arena() if self.arena_bytes else _NO_ARENA
        for segment in self.segments:
            if failure := segment(arena, *operands, *outputs):
                raise self._error(failure, arena)
        return outputs

    def _error(self, number: int, arena: np.ndarray) -> IndexError:
        check = self.program.plan.checks[number - 1]
        value, limit = arena[8 * number : 8 * number + 8].view(np.int64)[0], self._evaluate(check.limit)
        message = f"index {value} is out of range: it must be from {-limit if check.negative else 0} to {limit - 1}."
        return IndexError(located(message, check.operator, check.source or user_source()))

    def _table(self, phases: list[list[Launch]]) -> np.ndarray:
        """The words that `backends.cpu.driver` describes."""
        evaluate, program = self._evaluate, self.program
        launches = [launch for phase in phases for launch in phase]
        longest = max(len(call.arguments) for launch in launches for call in launch.calls)
        slow = program.symbols is not None or sum(launch.cycles for launch in launches) > _WORTH_RELEASING
        head = [program.device.pool_address, len(phases), longest, int(slow)]
        start = driver.HEADER_WORDS + len(phases) * driver.PHASE_WORDS
        body: list[int] = []
        for phase in phases:
            tasks: list[int] = []
            for launch in phase:
                calls: list[int] = []
                for call in launch.calls:
                    calls += program.code[call.routine].address, start + len(body), len(call.arguments)
                    for argument in call.arguments:
                        body += self._argument_words(argument, launch)
                for tile in itertools.product(*(range(evaluate(count)) for count in launch.counts)):
                    tasks += start + len(body), len(launch.calls), *tile
                body += calls
            count = len(tasks) // driver.TASK_WORDS
            tiled = count > len(phase)
            shared = (
                program.device.threads > 1
                and count > 1
                and (tiled or sum(launch.cycles for launch in phase) > _WORTH_SHARING)
            )
            head += start + len(body), count, int(shared), int(any(launch.checks for launch in phase))
            body += tasks
        return np.array(head + body, np.int64)

    def _argument_words(self, argument: Argument, launch: Launch) -> list[int]:
        buffer, memory = argument.buffer, self._memory
        base, offset, thread_step = driver.ARENA_BASE, self._evaluate(argument.offset), 0
        if buffer is None or buffer in self._bases:
            base = driver.ZERO_BASE if buffer is None else self._bases[buffer]
        elif buffer in launch.local:
            offset, thread_step = offset + memory.shared_size + memory.local[buffer], memory.scratch_size
        else:
            offset += memory.shared[buffer]
        limit = _NO_LIMIT if argument.limit is None else self._evaluate(argument.limit)
        return [base, offset, *map(self._evaluate, argument.steps), thread_step, limit]

    def _host_segment(self, call: HostCall) -> Callable[..., int]:
        def view(buffer: Buffer, arena: np.ndarray) -> np.ndarray:
            shape = tuple(map(self._evaluate, buffer.shape))
            return np.ndarray(shape, buffer.dtype.numpy, arena, self._memory.shared[buffer])

        def segment(arena: np.ndarray, *_: Any) -> int:
            # Copies, because the function may keep what it is given and the arena is reused.
            results = call.function(*(view(buffer, arena).copy() for buffer in call.inputs))
            for buffer, result in zip(call.outputs, results if call.outputs else (), strict=True):
                target = view(buffer, arena)
                if np.shape(result) != target.shape:
                    raise ValueError(
                        f"{call.function!r} gave shape {np.shape(result)} where {target.shape} was declared."
                    )
                np.copyto(target, result, "same_kind")
            return 0

        return segment
