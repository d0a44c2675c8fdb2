"""Parameters: named tensors that training updates in place."""

from mycena.common.tensor import Tensor


class Parameter(Tensor):
    name = "Parameter"
    requires_grad = True
