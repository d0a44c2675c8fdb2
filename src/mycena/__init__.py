"""Mycena: MindSpore's Python API on a graph-kernel compiler."""

import typing as _typing

from mycena import aliases, common, context, nn, ops, runtime
from mycena.autodiff import attachments as _attachments
from mycena.autodiff.jacobians import *
from mycena.autodiff.pausing import _no_grad
from mycena.autodiff.recomputation import *
from mycena.autodiff.transforms import *
from mycena.autodiff.vectorising import *
from mycena.capture.declarations import enable_dynamic
from mycena.capture.generality import mutable
from mycena.capture.jit import jit
from mycena.common.dtype import *
from mycena.common.parameter import *
from mycena.common.seed import *
from mycena.common.tensor import *
from mycena.context import *
from mycena.custom import attachments as _custom_attachments
from mycena.debug import explain

if _typing.TYPE_CHECKING:
    # These load on first access.
    from mycena import mint, numpy

__version__ = "0.1.0"

# `common` lies below these, so it cannot import them itself.
vars(common).update(
    {
        name: globals()[name]
        for name in ("Parameter", "ParameterTuple", "Tensor", "get_seed", "mutable", "set_seed")
    }
)
_attachments.attach()
_custom_attachments.attach()
aliases.install()
