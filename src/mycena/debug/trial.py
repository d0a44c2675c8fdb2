"""Compiles one kernel's graph alone, checks it against the same graph unfused, and times both."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from mycena.debug import anatomy
from mycena.debug.timing import median_seconds
from mycena.ir.dtypes import DType
from mycena.ir.extents import hint
from mycena.ir.graph import Graph, TensorType
from mycena.passes.expand import expand
from mycena.passes.options import Options
from mycena.passes.tiling import Launch
from mycena.primitives import indexing
from mycena.runtime.buffers import allocate
from mycena.runtime.program import Executable, Program

_UNFUSED = Options(passes=frozenset())
_MOST_INTEGER = 16
_ROUNDINGS = 16
_COPIES = 12
"""About how many times the bytes of the inputs and outputs are held at once, while results are compared."""


class MismatchError(ArithmeticError):
    """A fused kernel's results are not those of its operators run one at a time."""


@dataclass(frozen=True)
class Trial:
    kernels: int
    unfused_kernels: int
    bytes: int
    compile_seconds: float
    seconds: float
    unfused_seconds: float
    difference: float
    """The largest between the two runs' results."""


def try_alone(graph: Graph, seed: int = 0) -> Trial:
    """Run a graph on random inputs, fused and unfused. Raises `MismatchError` if they differ."""
    graph = expand(graph)
    _require_memory(_COPIES * sum(_bytes(value.type) for value in (*graph.inputs, *graph.outputs)))
    start = time.perf_counter()
    fused = Program(graph).bind()
    compile_seconds = time.perf_counter() - start
    unfused = Program(graph, options=_UNFUSED).bind()
    _require_memory(fused.arena_bytes + unfused.arena_bytes)

    limits = [node.attributes["limit"] for node in graph.nodes if node.operator is indexing.check_index]
    random = np.random.default_rng(seed)
    operands = [
        _sample(value.type, max(1, min(limits, default=_MOST_INTEGER)), random) for value in graph.inputs
    ]
    dtypes = {value.type.dtype for node in graph.nodes for value in (*node.inputs, *node.outputs)}
    precision = max((_epsilon(dtype) for dtype in dtypes if dtype.is_float), default=0.0)
    nudged = [_nudged(operand, value.type.dtype, random) for operand, value in zip(operands, graph.inputs)]
    results = zip(fused(*operands), unfused(*operands), unfused(*nudged))
    difference = max(
        _compare(f"output_desc[{position}]", *result, precision if value.type.dtype.is_float else None)
        for position, (value, result) in enumerate(zip(graph.outputs, results))
    )
    return Trial(
        len(_phases(fused)),
        len(_phases(unfused)),
        sum(sum(sizes.values()) for phase in _phases(fused) for sizes in anatomy.traffic(phase)),
        compile_seconds,
        median_seconds(fused, operands),
        median_seconds(unfused, operands),
        difference,
    )


def _phases(executable: Executable) -> list[list[Launch]]:
    return [phase for phase in executable.program.plan.phases if isinstance(phase, list)]


def _bytes(type: TensorType) -> int:
    return hint(type.size) * type.dtype.itemsize


def _require_memory(needed: int) -> None:
    """Pages are granted lazily, so without this the process would be killed instead of refused."""
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise MemoryError(
            f"checking this kernel takes {needed / 2**30:.3g} GiB, which is more than there is."
        )


def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).eps)


def _sample(type: TensorType, limit: int, random: np.random.Generator) -> np.ndarray:
    """Floats are positive, so that logarithms and roots are finite. Integers are valid as indices."""
    array = allocate(tuple(map(hint, type.shape)), type.dtype.numpy)
    if type.dtype.is_float:
        array[...] = random.uniform(0.25, 1.25, array.shape)
    else:
        array[...] = random.integers(0, min(limit, int(type.dtype.limits[1]) + 1), array.shape)
    return array


def _nudged(array: np.ndarray, dtype: DType, random: np.random.Generator) -> np.ndarray:
    """The array with its floats moved by about one rounding."""
    if not dtype.is_float:
        return array
    factors = 1 + _epsilon(dtype) * random.integers(-1, 2, array.shape)
    return np.array(array.astype(np.float64) * factors, array.dtype)


def _compare(
    name: str, found: np.ndarray, wanted: np.ndarray, nudged: np.ndarray, precision: float | None
) -> float:
    """The largest difference. With a `precision`, one that rounding can account for is allowed."""
    wrong, largest = found != wanted, 0.0
    if precision is not None:
        with np.errstate(all="ignore"):
            found, wanted, nudged = (array.astype(np.float64) for array in (found, wanted, nudged))
            finite = np.isfinite(wanted)
            gaps, shifts = np.abs(found - wanted), np.abs(nudged - wanted)
            # Where terms cancel, a result's size says nothing of its error, but its sensitivity does.
            noise = np.mean(np.where(np.isfinite(shifts), shifts, 0)) if wanted.size else 0
            allowed = _ROUNDINGS * (precision * np.max(np.abs(wanted), where=finite, initial=0) + noise)
            wrong &= ~(finite & (gaps <= allowed)) & ~(np.isnan(found) & np.isnan(wanted))
            largest = float(np.max(gaps, where=finite, initial=0))
    if wrong.any():
        index = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
        raise MismatchError(
            f"{name}: {np.count_nonzero(wrong)} of {wrong.size} elements differ; "
            f"the one at {list(index)} is {found[index]} fused and {wanted[index]} unfused."
        )
    return largest
