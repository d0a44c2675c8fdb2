"""Training: the loop with its callbacks and metrics, and checkpoints."""

from mycena import aliases as _aliases
from mycena.train.checkpoints import *
from mycena.train.metrics import *

_aliases.install()
