"""The operators under PyTorch's names and signatures."""

from mycena import aliases as _aliases

_aliases.install()
