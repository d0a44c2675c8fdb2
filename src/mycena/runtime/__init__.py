"""Loading and running generated code: the code cache, threads, buffers and compiled programs."""


def synchronize() -> None:
    """Wait for all operators called so far. On the CPU each has finished by the time its call returns."""
