"""NumPy's functions, on tensors. Where NumPy would choose a 64-bit dtype, these choose one of 32 bits."""

from mycena import aliases as _aliases

_aliases.install()
