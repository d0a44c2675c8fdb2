"""Runs of kernels and library calls with no decision between them. One that repeats becomes a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mycena.backends.cpu.driver import Base
from mycena.ir.extents import Polynomial
from mycena.loops.library import LibraryStep, Product
from mycena.passes.tiling import Launch
from mycena.runtime.cuda.binding import Binder, BoundKernel
from mycena.runtime.cuda.memory import Block
from mycena.runtime.placement import selection

if TYPE_CHECKING:
    from mycena.runtime.cuda.device import Gpu

LEAST_FOR_A_GRAPH = 3
_MOST_GRAPHS = 8


def _evaluated(fields: Any, binder: Binder) -> Any:
    if isinstance(fields, tuple):
        parts = [_evaluated(field, binder) for field in fields]
        return type(fields)(*parts) if hasattr(fields, "_fields") else tuple(parts)
    return binder.evaluate(fields) if isinstance(fields, Polynomial) else fields


class Segment:
    def __init__(self, phases: Sequence[list[Launch] | LibraryStep], gpu: Gpu, binder: Binder) -> None:
        self._gpu, self._driver = gpu, gpu.driver
        self.checks = any(launch.checks for phase in phases if isinstance(phase, list) for launch in phase)
        self.work: list[Callable[[np.ndarray, int], None]] = []
        """Each queues something, given the bases and the address of a workspace."""
        self._convolutions: list[Any] = []
        self._workspace_bytes: dict[bool, int] = {}
        self._graphs: dict[Hashable, Callable[[], None] | None] = {}
        used: set[int] = {Base.ZERO}
        for phase in phases:
            if isinstance(phase, LibraryStep):
                used.update(self._add_library_call(phase, binder))
                continue
            for bound in binder.kernels(phase):
                self.work.append(functools.partial(self._launch, gpu.function(bound.kernel), bound))
                used.update(bound.bases.tolist())
        self._used = np.array(sorted(used))

    def _add_library_call(self, step: LibraryStep, binder: Binder) -> list[int]:
        call, places = _evaluated(step.call, binder), []
        for buffer, offset in zip(step.inputs + step.outputs, (*step.offsets, 0)):
            base, start = binder.place(buffer)
            places.append((base, start + binder.evaluate(offset) * buffer.dtype.itemsize))
        if not isinstance(call, Product):
            self._convolutions.append(call)
        self.work.append(functools.partial(self._call_library, call, places))
        return [base for base, _ in places]

    def _launch(self, function: Any, bound: BoundKernel, bases: np.ndarray, workspace: int) -> None:
        self._driver.launch(function, bound.blocks, bound.shared_bytes, bases[bound.bases] + bound.constants)

    def _call_library(
        self, call: Any, places: list[tuple[int, int]], bases: np.ndarray, workspace: int
    ) -> None:
        addresses = [int(bases[base]) + offset for base, offset in places]
        if isinstance(call, Product):
            self._driver.multiply(call, selection.matmul_allow_tf32, *addresses)
        else:
            self._gpu.convolution(call, selection.conv_allow_tf32)[0](*addresses, workspace)

    def _workspace(self) -> Block:
        tf32 = selection.conv_allow_tf32
        if tf32 not in self._workspace_bytes:
            self._workspace_bytes[tf32] = max(
                self._gpu.convolution(call, tf32)[1] for call in self._convolutions
            )
        return self._gpu.pool.take(self._workspace_bytes[tf32])

    def run(self, bases: np.ndarray) -> None:
        """A graph holds addresses, so one is captured only when the same ones come a second time."""
        block = self._workspace() if self._convolutions else None
        workspace = block.address if block else 0

        def queue() -> None:
            for work in self.work:
                work(bases, workspace)

        if len(self.work) < LEAST_FOR_A_GRAPH:
            queue()
            return
        key = bases[self._used].tobytes(), workspace, selection.matmul_allow_tf32, selection.conv_allow_tf32
        # Taking an entry out and putting it back keeps them in order of use.
        graph = (self._graphs.pop(key) or self._driver.capture(queue)) if key in self._graphs else None
        self._graphs[key] = graph
        if len(self._graphs) > _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        (graph or queue)()
