"""The operators under PyTorch's names and signatures."""

import typing as _typing

from mycena import aliases as _aliases
from mycena.common.tensor import Tensor as Tensor
from mycena.mint import linalg, nn, special
from mycena.mint.arrays import *
from mycena.mint.creation import *
from mycena.mint.nn.functional import conv2d as conv2d
from mycena.mint.reductions import *
from mycena.mint.unchanged import *

if _typing.TYPE_CHECKING:
    # It loads on first access.
    from mycena.mint import optim

_aliases.install()
