"""Optimisers with PyTorch's formulas and `param_groups`, and schedulers that change their rates."""

from mycena.experimental.optim import lr_scheduler
from mycena.experimental.optim.optimizer import *
from mycena.experimental.optim.rules import *
