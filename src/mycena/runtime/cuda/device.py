"""A GPU as a device: its memory, its loaded kernels, and moving arrays to and from it."""

from __future__ import annotations

import functools
import importlib
import math
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from mycena.backends.cuda.kernels import Kernel
from mycena.ir import dtypes
from mycena.ir.extents import Extent
from mycena.ir.graph import Graph, TensorType
from mycena.loops.library import Convolution
from mycena.passes.machine import GpuMachine
from mycena.runtime.arrays import DeviceArray, Flags
from mycena.runtime.buffers import allocate
from mycena.runtime.cache import code_cache, key_of
from mycena.runtime.cuda.driver import Driver, Foreign
from mycena.runtime.cuda.executable import GpuExecutable
from mycena.runtime.cuda.memory import Block, Pool
from mycena.runtime.engine import compile_lock
from mycena.runtime.placement import ON_THE_CPU, Accelerator, DeviceError
from mycena.runtime.program import Executable, Program

_MOST_NUMBERS = 1024
_Layout = tuple[int, ...] | None


def _nvidia() -> Any:
    try:
        return importlib.import_module("mycena.runtime.cuda.nvidia")
    except ImportError as error:
        message = (
            f"A GPU needs NVIDIA's packages ({error}), which are in an extra: pip install 'mycena[cuda]'."
        )
        raise DeviceError(f"{message} {ON_THE_CPU}") from None


def open_gpu(index: int) -> Gpu:
    return Gpu(_nvidia().Nvidia(index), index)


def gpu_count() -> int:
    try:
        return _nvidia().device_count()
    except DeviceError:
        return 0


class Gpu(Accelerator):
    """Use the driver, and take from the pool, only inside `with gpu:`."""

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver, self.index, self.name = driver, index, f"GPU:{index}"
        about = driver.description
        # A routine's own scratch takes at most 25 KB more, and every GPU allows a block 64 KB.
        self.machine: GpuMachine = GpuMachine(
            16, 255, 128 << 10, 4 << 20, about.processors, 36 << 10, about.processor_bytes
        )
        self.pool = Pool(driver)
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._functions: dict[Kernel, Any] = {}
        self._numbers: dict[bytes, Block] = {}
        self._convolutions: dict[tuple[Convolution, bool], tuple[Callable[..., None], int]] = {}

    def __enter__(self) -> Driver:
        if os.getpid() != self._process:
            raise DeviceError(
                "A forked process cannot use its parent's GPU. Give it arrays from asnumpy(), or start it "
                "with the 'spawn' method."
            )
        self.driver.enter()
        self._lock.acquire()
        return self.driver

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def details(self) -> dict[str, str]:
        name, capability, processors, _, memory, version = self.driver.description
        size = f"{processors} multiprocessors, {memory / 2**30:.0f} GiB"
        return {"GPU": f"{name}, compute capability {capability / 10}, {size}", "Driver": f"CUDA {version}"}

    # Memory

    def memory_totals(self) -> tuple[int, int, int, int]:
        return self.pool.used, self.pool.reserved, self.pool.most_used, self.pool.most_reserved

    def reset_peaks(self) -> None:
        self.pool.most_used, self.pool.most_reserved = self.pool.used, self.pool.reserved

    def release_memory(self) -> None:
        with self:
            self.pool.release_idle()

    # Programs

    def bind(self, program: Program, evaluate: Callable[[Extent], int]) -> Executable:
        return GpuExecutable(program, evaluate, self)

    def function(self, kernel: Kernel) -> Any:
        with compile_lock:
            if kernel not in self._functions:
                key = key_of(self.driver.target, repr(kernel))
                if (code := code_cache.read(key)) is None:
                    code = self.driver.compile(kernel)
                    code_cache.write(key, code)
                with self as driver:
                    self._functions[kernel] = driver.load(code)
            return self._functions[kernel]

    def convolution(self, call: Convolution, tf32: bool) -> tuple[Callable[..., None], int]:
        with self as driver:
            if (call, tf32) not in self._convolutions:
                self._convolutions[call, tf32] = driver.convolution(call, tf32)
            return self._convolutions[call, tf32]

    def number(self, contents: bytes) -> Block:
        """A few bytes on the device, not to be written. Programs pass the same numbers again and again."""
        block = self._numbers.get(contents)
        if block is None:
            if len(self._numbers) >= _MOST_NUMBERS:
                self._numbers.clear()
            block = self.pool.take(len(contents))
            self.driver.upload(block.address, np.frombuffer(contents, np.uint8))
            self._numbers[contents] = block
        return block

    def synchronize(self) -> None:
        with self as driver:
            driver.synchronize()

    # Arrays

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        with self:
            block = self.pool.take(math.prod(shape) * dtype.itemsize)
        return DeviceArray(self, block, block.address, shape, dtype)

    def upload(self, array: np.ndarray) -> DeviceArray:
        result = self.empty(array.shape, array.dtype)
        self.assign(result, array)
        return result

    def download(self, array: DeviceArray) -> np.ndarray:
        dense, result = (
            array if array.flags.c_contiguous else self._copy(array),
            allocate(array.shape, array.dtype),
        )
        with self as driver:
            if result.size:
                driver.download(result.reshape(-1).view(np.uint8), dense.address)
        return result

    def assign(self, target: DeviceArray, source: DeviceArray | np.ndarray) -> None:
        if not target.nbytes:
            return
        if not isinstance(source, DeviceArray) or source.device is not self:
            if target.flags.c_contiguous:
                with self as driver:
                    driver.upload(target.address, np.ascontiguousarray(source).reshape(-1).view(np.uint8))
                return
            source = self.upload(np.asarray(source))
        elif np.may_share_memory(target, source):
            source = self._copy(source)
        if target.flags.c_contiguous and source.flags.c_contiguous:
            with self as driver:
                driver.copy(target.address, source.address, target.nbytes)
        else:
            _assignment(self, target.dtype, target.shape, _layout(target), _layout(source))(target, source)

    def _copy(self, array: DeviceArray) -> DeviceArray:
        result = self.empty(array.shape, array.dtype)
        self.assign(result, array)
        return result

    def exported(self, array: DeviceArray, **options: Any) -> Any:
        with self as driver:
            driver.synchronize()  # The consumer's stream knows nothing of ours.
            foreign = Foreign(
                array, array.address, array.shape, array.dtype, array.strides, array.flags.writeable
            )
            return driver.exported(foreign, **options)

    def imported(self, source: Any) -> DeviceArray:
        with self as driver:
            *fields, writeable = driver.imported(source)
        array = DeviceArray(self, *fields)  # type: ignore[arg-type]
        array.flags = Flags(array.flags.c_contiguous, bool(writeable))
        return array


def _layout(array: DeviceArray) -> _Layout:
    return None if array.flags.c_contiguous else tuple(stride // array.itemsize for stride in array.strides)


@functools.lru_cache(maxsize=256)
def _assignment(gpu: Gpu, dtype: np.dtype[Any], shape: tuple[int, ...], *layouts: _Layout) -> Executable:
    """A program that copies its second operand into its first."""
    graph = Graph()
    target, source = (graph.add_input(TensorType(dtypes.from_numpy(dtype), shape)) for _ in layouts)
    graph.updates[target] = source
    strides = {value: layout for value, layout in zip(graph.inputs, layouts) if layout is not None}
    return Program(graph, None, strides, gpu).bind()
