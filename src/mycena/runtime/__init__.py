"""Loading and running generated code: the code cache, threads, buffers and compiled programs."""

from mycena.runtime import placement as _placement


def synchronize() -> None:
    """Wait for all operators called so far. One whose results have all been dropped is never run."""
    _placement.selection.flush()
    for device in _placement.opened.values():
        device.synchronize()


def set_memory(
    init_size: str = "2GB",
    increase_size: str = "2GB",
    max_size: str = "1024GB",
    optimize_level: str = "O0",
    huge_page_reserve_size: str = "0GB",
) -> None:
    """Hints on the size of an accelerator's memory pool. The CPU's grows as it is needed."""


def launch_blocking() -> None:
    """Make each operator finish before its call returns."""
    _placement.selection.blocking = True


def memory_stats() -> dict[str, int]:
    """Bytes of the selected GPU's memory that tensors take, and that its pool holds. On the CPU, zeros."""
    _placement.selection.flush()
    device = _placement.selection.device
    names = "total_allocated_memory", "total_reserved_memory", "max_allocated_memory", "max_reserved_memory"
    return dict(zip(names, device.memory_totals() if device else (0, 0, 0, 0)))


def memory_allocated() -> int:
    return memory_stats()["total_allocated_memory"]


def memory_reserved() -> int:
    return memory_stats()["total_reserved_memory"]


def max_memory_allocated() -> int:
    return memory_stats()["max_allocated_memory"]


def max_memory_reserved() -> int:
    return memory_stats()["max_reserved_memory"]


def reset_peak_memory_stats() -> None:
    """Start both maxima again from the present totals."""
    if device := _placement.selection.device:
        device.reset_peaks()


def empty_cache() -> None:
    """Give the memory that no tensor uses back to each GPU's driver."""
    for device in _placement.opened.values():
        device.release_memory()
