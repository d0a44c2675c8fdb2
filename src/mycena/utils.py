"""MindSpore's `utils`."""

from mycena import aliases
from mycena.common.devices import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]

aliases.install()
