"""What each kind of device offers, under MindSpore's names."""

from mycena import aliases
from mycena.device_context import ascend, cpu, gpu

aliases.install()
