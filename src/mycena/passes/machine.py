"""What the passes may know about the processor that they plan for."""

from dataclasses import dataclass

from mycena.ir.dtypes import DType


@dataclass(frozen=True)
class Machine:
    """Sizes in bytes. The number of threads is absent on purpose: results must not depend on it."""

    vector_bytes: int
    registers: int
    first_cache: int
    second_cache: int
    cores: int = 4
    """How many the hardware has, roughly, whatever share of them this process gets."""

    def lanes(self, dtype: DType) -> int:
        return max(1, self.vector_bytes // max(4, dtype.itemsize))


@dataclass(frozen=True)
class GpuMachine(Machine):
    """Its `cores` are multiprocessors, and a tile is a block of threads on one of them."""

    block_bytes: int = 48 << 10
    """The most shared memory that a block's own buffers may take."""
    processor_bytes: int = 100 << 10
    """The shared memory that a multiprocessor's blocks divide."""
