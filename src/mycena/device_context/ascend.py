"""Ascend, for which Mycena has no back end. Scripts ask in order to choose a device."""


def device_count() -> int:
    return 0


def is_available() -> bool:
    return False
