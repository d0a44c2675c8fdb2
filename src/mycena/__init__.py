"""Mycena: MindSpore's Python API on a graph-kernel compiler."""

from mycena import aliases, common, context, nn, ops, runtime
from mycena.autodiff.transforms import grad, value_and_grad
from mycena.capture.jit import jit
from mycena.common.dtype import *
from mycena.common.parameter import *
from mycena.common.seed import *
from mycena.common.tensor import *
from mycena.context import *

__version__ = "0.1.0"

aliases.install()
