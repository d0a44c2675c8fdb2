"""The CPU, which is always there."""


def device_count() -> int:
    return 1


def is_available() -> bool:
    return True
