"""What a thread of a GPU can do besides arithmetic. Nothing else in the back end knows the target."""

from __future__ import annotations

from mycena.backends.llvm import Function, Module, Pointer, Value, type_text
from mycena.ir.dtypes import DType, int64, uint8, uint32

BLOCK = 256
"""Threads in every block."""
WARP = 32


class Threads:
    """A kernel being written, as one of its threads sees it. All it is given is a list of 64-bit words."""

    function: Function
    thread: Value
    block: Value

    def __init__(self, module: Module, name: str, words: int) -> None:
        raise NotImplementedError

    def word(self, position: Value) -> Value:
        raise NotImplementedError

    def global_memory(self, address: Value) -> Pointer:
        raise NotImplementedError

    def shared_memory(self, offset: Value) -> Pointer:
        """Bytes of the block's own memory, whose size is given at the launch."""
        raise NotImplementedError

    def barrier(self) -> None:
        """Wait for the whole block, and see what it has written. Every thread must come here."""
        raise NotImplementedError

    def shuffle(self, value: Value, lane: Value) -> Value:
        """The uint32 that another lane of the warp passes. Every lane must come here."""
        raise NotImplementedError

    def load(self, start: Pointer, lanes: int) -> Value:
        """A vector, which must be aligned to its size or to 16 bytes."""
        text = f"load {type_text(start.dtype, lanes)}, {start}, align {alignment(start.dtype, lanes)}"
        return self.function.effect(text, start.dtype, lanes)

    def store(self, start: Pointer, vector: Value) -> None:
        self.function.write(f"store {vector}, {start}, align {alignment(start.dtype, vector.lanes)}")


def alignment(dtype: DType, lanes: int) -> int:
    return min(16, dtype.itemsize * lanes)


class _Entry(Function):
    """A kernel whose one parameter is an array, which the driver copies to constant memory."""

    def __init__(self, module: Module, name: str, words: int) -> None:
        super().__init__(module, name, 0)
        self._words = words

    def __str__(self) -> str:
        header = f"define ptx_kernel void @{self.name}(ptr byval([{self._words} x i64]) align 8 %words)"
        return "\n".join(
            [f'{header} nounwind "nvvm.maxntid"="{BLOCK}" {{', "entry:", *self._lines, "ret void", "}"]
        )


class PtxThreads(Threads):
    def __init__(self, module: Module, name: str, words: int) -> None:
        self.function = _Entry(module, name, words)
        module.declarations["shared_memory"] = (
            "@shared_memory = external addrspace(3) global [0 x i8], align 16"
        )
        self.thread, self.block = (
            self.function.call(f"llvm.nvvm.read.ptx.sreg.{register}.x", [], uint32)
            for register in ("tid", "ctaid")
        )

    def word(self, position: Value) -> Value:
        place = Pointer(self.function, "%words", int64).at(position)
        return self.function.pure(f"load i64, {place}, align 8", int64)

    def _generic(self, pointer: str) -> Pointer:
        """LLVM follows the cast, and gives each access the instruction for its own kind of memory."""
        return Pointer(
            self.function, self.function.pure(f"addrspacecast {pointer} to ptr", int64).text, uint8
        )

    def global_memory(self, address: Value) -> Pointer:
        specific = self.function.pure(f"inttoptr {address} to ptr addrspace(1)", int64)
        return self._generic(f"ptr addrspace(1) {specific.text}")

    def shared_memory(self, offset: Value) -> Pointer:
        return self._generic("ptr addrspace(3) @shared_memory").at(offset)

    def barrier(self) -> None:
        self.function.perform("llvm.nvvm.barrier.cta.sync.aligned.all", [self.function.constant(0, uint32)])

    def shuffle(self, value: Value, lane: Value) -> Value:
        everyone, last_lane = value.like(0xFFFFFFFF), value.like(WARP - 1)
        return self.function.call("llvm.nvvm.shfl.sync.idx.i32", [everyone, value, lane, last_lane], uint32)
