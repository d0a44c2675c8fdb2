"""The operators under PyTorch's names and signatures."""

from mycena import aliases as _aliases
from mycena.common.tensor import Tensor
from mycena.mint import linalg, nn, special
from mycena.mint.arrays import *
from mycena.mint.creation import *
from mycena.mint.reductions import *
from mycena.mint.unchanged import *

_aliases.install()
