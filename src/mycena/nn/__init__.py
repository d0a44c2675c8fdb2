"""Cells: layers, losses, optimisers and the wrappers that join them."""

from mycena.nn.cell import *
from mycena.nn.layer import *
from mycena.nn.loss import *
from mycena.nn.optim import *
from mycena.nn.wrap import *

# Its name in MindSpore 1.1 and before.
_Loss = LossBase  # noqa: F405
