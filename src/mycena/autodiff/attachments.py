"""MindSpore puts some of these names on `ops` and `Tensor`, which lie below and cannot import them.

Type checkers find them declared under TYPE_CHECKING in those two places.
"""

from mycena import ops
from mycena.autodiff.hooks import HookBackward, InsertGradientOf, register_hook
from mycena.autodiff.jacobians import jacfwd, jacrev, jvp, linearize, vjp
from mycena.autodiff.taylor import derivative, jet
from mycena.autodiff.transforms import GradOperation, get_grad, grad, value_and_grad
from mycena.autodiff.vectorising import vmap
from mycena.common.tensor import Tensor

_IN_OPS = (
    GradOperation, HookBackward, InsertGradientOf, get_grad, grad, jacfwd, jacrev, jvp,
    value_and_grad, vjp, vmap, derivative, jet, linearize,
)  # fmt: skip


def attach() -> None:
    vars(ops).update({each.__name__: each for each in _IN_OPS})
    type.__setattr__(Tensor, "register_hook", register_hook)
