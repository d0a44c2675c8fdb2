"""`explain`: what the compiler made of a function, how near the machine's limits it runs, and why."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena.capture.jit import specialisation_for
from mycena.common import modes
from mycena.common.errors import bad_call
from mycena.debug import anatomy
from mycena.debug.report import Boundary, Kernel, Report, counted
from mycena.debug.timing import Rehearsal, Timing, bandwidth, peak_operations
from mycena.ir.graph import Graph
from mycena.loops.scalar import Buffer
from mycena.loops.steps import HostCall, Invoke
from mycena.passes import pipeline
from mycena.passes.plan import Jump, Label, Phase, Plan
from mycena.passes.tiling import Launch
from mycena.runtime.engine import compile_lock
from mycena.runtime.program import Program


def explain(function: Callable[..., Any], *inputs: Any) -> Report:
    """Compile a call, time its kernels, and report on them. Print the report, or read its fields.

    Nothing that the call would change is changed: it is timed on copies of the tensors that it writes,
    and without its prints or other calls back into Python.

    Args:
        function: A function, a function under `jit`, or a cell.
        inputs: Its arguments.

    Raises:
        Whatever `jit(function, fullgraph=True)(*inputs)` would.
    """
    if not callable(function):
        raise bad_call(TypeError, "explain", f"it takes a function or a cell, not {type(function).__name__}.")
    modes.refuse_in_capture("explain compiles and times a function of its own.")
    program, graph, operands = _compiled(function, inputs)
    if program.accelerator:
        message = "it times kernels only on the CPU. For a GPU's plan, use set_context(save_graphs=1)."
        raise bad_call(NotImplementedError, "explain", message)
    written = {position for position, value in enumerate(graph.inputs) if value in graph.updates}
    rehearsal = Rehearsal(program, operands, written)
    seconds, timings = rehearsal.whole(), rehearsal.kernels()
    sites = list(_sites(program.plan))
    graphs = anatomy.kernel_graphs(graph, [site.launches for site in sites])
    kernels = [
        _kernel(site, kernel_graph, boundaries, timings.get(site.launches[0]))
        for site, kernel_graph, boundaries in zip(sites, graphs, _boundaries(sites, program.plan))
    ]
    return Report(
        getattr(function, "__name__", type(function).__name__),
        kernels,
        seconds if rehearsal.finished else None,
        program.device.threads,
        list(_notes(program.plan, rehearsal.finished)),
    )


def _compiled(function: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Program, Graph, list[np.ndarray]]:
    """The program, the graph of primitives that it was lowered from, and the arrays that it takes."""
    latest: dict[int, Graph] = {}

    def observe(name: str, graph: Graph) -> None:
        latest[threading.get_ident()] = graph

    with compile_lock:
        pipeline.observers.append(observe)
        try:
            specialisation, operands = specialisation_for(function, *inputs)
        finally:
            pipeline.observers.remove(observe)
    assert specialisation.program is not None
    return specialisation.program, latest[threading.get_ident()], operands


@dataclass
class _Site:
    """A kernel's place in the plan."""

    number: int
    launches: list[Launch]
    context: str
    stretch: tuple[int, int]
    """Equal for kernels with no jump, call or Python between them."""

    def __post_init__(self) -> None:
        self.read, self.written = anatomy.traffic(self.launches)


def _sites(plan: Plan) -> Iterator[_Site]:
    number = 0
    for body, phases in enumerate([plan.phases, *plan.procedures.values()]):
        regions, steps = _regions(phases), 0
        for position, phase in enumerate(phases):
            if not isinstance(phase, list):
                steps += 1
                continue
            around = [name for span, name in reversed(regions) if position in span]
            context = ", ".join(f"in {name}" for name in around + ["a recursive function"] * bool(body))
            yield _Site(number, phase, context, (body, steps))
            number += 1


def _regions(phases: Sequence[Phase]) -> list[tuple[range, str]]:
    """The loops' bodies and the branches' arms, outermost first, recovered from the jumps."""
    labels = {phase: position for position, phase in enumerate(phases) if isinstance(phase, Label)}
    regions = []
    for position, phase in enumerate(phases):
        if isinstance(phase, Jump) and phase.inputs:
            skipped = range(position, labels[phase.target])
            closing = phases[skipped[-1]]
            assert isinstance(closing, Jump)
            if labels[closing.target] < position:
                regions.append((skipped, "a loop"))
            else:
                regions.append((skipped, "a branch's first arm"))
                regions.append((range(skipped.stop, labels[closing.target]), "a branch's second arm"))
    return sorted(regions, key=lambda region: region[0].start)


def _boundaries(sites: Sequence[_Site], plan: Plan) -> Iterator[list[Boundary]]:
    """For each kernel, its boundary with the one before it and with each that wrote what it reads."""
    writers: dict[Buffer, list[int]] = {}
    for site in sites:
        handed: dict[int, list[Buffer]] = {site.number - 1: []} if site.number else {}
        for buffer in site.read:
            for writer in writers.get(buffer, ()):
                handed.setdefault(writer, []).append(buffer)
        yield [
            Boundary(
                earlier,
                sum(min(site.read[buffer], sites[earlier].written[buffer]) for buffer in buffers),
                _reason(sites[earlier], site, buffers, plan),
            )
            for earlier, buffers in sorted(handed.items())
        ]
        for buffer in site.written:
            writers.setdefault(buffer, []).append(site.number)


def _reason(earlier: _Site, later: _Site, handed: Sequence[Buffer], plan: Plan) -> str:
    if earlier.stretch != later.stretch:
        return "a branch, loop or call comes between"
    overwritten = [buffer for buffer in later.written if buffer in earlier.read or buffer in earlier.written]
    for buffer in sorted(handed, key=lambda buffer: -later.read[buffer]) or overwritten:
        for launch in (*later.launches, *earlier.launches):
            if buffer in launch.refusals:
                return launch.refusals[buffer]
    if handed and later.number > earlier.number + 1:
        return "other kernels run between them"
    if handed:
        return "fusion tries only the few neighbours that share the most, and chose others"
    if overwritten:
        return "it overwrites what the other uses"
    if "parallel" not in plan.options.passes:
        return "the settings keep them apart"
    return "the other may raise, and nothing after it must then have run"


def _kernel(site: _Site, graph: Graph, boundaries: list[Boundary], timing: Timing | None) -> Kernel:
    nodes = graph.nodes or [node for nest in anatomy.nests_of(site.launches) for node in nest.origins[:1]]
    working = [node for node in nodes if node.inputs] or nodes
    origins = dict.fromkeys(node.origin or node for node in working)
    read, written = sum(site.read.values()), sum(site.written.values())
    operations = anatomy.operations(site.launches)
    floors = {
        "memory": (read + written) / bandwidth(read + written),
        "arithmetic": operations / peak_operations(),
    }
    return Kernel(
        number=site.number,
        operators=dict(Counter(origin.operator.name for origin in origins)) or {"copy": 1},
        sources=list(dict.fromkeys(node.source for node in working if node.source)),
        context=site.context,
        parts=len(site.launches),
        bytes_read=read,
        bytes_written=written,
        operations=operations,
        runs=timing.runs if timing else 0,
        seconds=timing.seconds if timing else None,
        floor_seconds=max(floors.values()),
        bound=max(floors, key=floors.__getitem__),
        boundaries=boundaries,
        graph=graph,
    )


def _notes(plan: Plan, finished: bool) -> Iterator[str]:
    phases = [phase for body in (plan.phases, *plan.procedures.values()) for phase in body]
    if any(isinstance(phase, Jump | Invoke) for phase in phases):
        yield "Branches, loops and recursion run natively. Runs are counted for these inputs."
    if calls := sum(isinstance(phase, HostCall) for phase in phases):
        yield f"The program has {counted(calls, 'call')} back into Python. None was made here."
    if not finished:
        yield "Timing stopped at the first such call whose result is needed."
