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
