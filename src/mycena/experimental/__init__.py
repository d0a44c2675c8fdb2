"""Parts of MindSpore's API that follow PyTorch's conventions."""

from mycena import aliases as _aliases
from mycena.experimental import optim

_aliases.install()
