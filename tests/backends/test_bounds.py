"""No kernel touches memory outside its buffers: each lies against a page that may not be accessed."""

import ctypes
import mmap
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from backends.kernels import KERNELS, graph
from ir.graphs import cpu
from runtime.isolation import own_process

import mycena as ms
from mycena.runtime import program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")


def fenced(shape, dtype, side):
    """An array that has a protected page right at its start or its end."""
    size = int(np.prod(shape)) * dtype.itemsize
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    block.fill(0xFF)  # NaN in every float type, so that reading what was never written shows too.
    for offset in (0, mmap.PAGESIZE + pages):
        address = ctypes.c_void_p(block.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return np.ndarray(shape, dtype, block, mmap.PAGESIZE + (pages - size if side == "end" else 0))


def fenced_copy(array, side):
    copy = fenced(array.shape, array.dtype, side)
    copy[...] = array
    return copy


def test_the_fence_catches_an_overrun():
    code = """
import ctypes, resource, numpy
from backends.test_bounds import fenced
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
array = fenced((5,), numpy.dtype("uint8"), "end")
print(len(ctypes.string_at(array.ctypes.data, 5)), flush=True)
ctypes.string_at(array.ctypes.data, 6)
"""
    child = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True)
    assert (child.stdout, child.returncode) == (b"5\n", -signal.SIGSEGV)


@own_process
def test_kernels_stay_within_operands_results_and_the_arena(monkeypatch, capfd):
    side = None
    monkeypatch.setattr(program, "allocator", lambda shape, dtype, **_: lambda: fenced(shape, dtype, side))
    for name, kernel in KERNELS.items():
        executables = {
            limit: program.Program(graph(name), device=cpu(2, limit)).bind()
            for limit in (None, "avx2", "sse2")
        }
        for side in ("start", "end"):
            arrays = [fenced_copy(array, side) for array in kernel.arrays]
            for limit, executable in executables.items():
                with capfd.disabled():  # After a crash, the last line says where.
                    print(name, limit, side, flush=True)
                kernel.check(executable(*arrays))
            # Eager calls go through routines whose sizes are known only at run time.
            results = kernel.function(*map(ms.Tensor.from_numpy, arrays))
            kernel.check(
                [result.asnumpy() for result in (results if isinstance(results, tuple) else [results])]
            )
