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
