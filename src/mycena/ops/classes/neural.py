"""The classes of activations and losses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.ops import activations, conversion, linear, probabilities, shapes
from mycena.ops.classes.base import Primitive
from mycena.ops.promotion import widening

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "BiasAdd", "Elu", "FastGeLU", "GeLU", "HSigmoid", "HSwish", "LogSoftmax", "Mish", "PReLU", "ReLU",
    "ReLU6", "SeLU", "Sigmoid", "SigmoidCrossEntropyWithLogits", "Softmax", "SoftmaxCrossEntropyWithLogits",
    "Softplus", "Softsign",
]  # fmt: skip


class FastGeLU(Primitive):
    __call__ = staticmethod(activations.fast_gelu)


class HSigmoid(Primitive):
    __call__ = staticmethod(activations.hardsigmoid)


class HSwish(Primitive):
    __call__ = staticmethod(activations.hardswish)


class Mish(Primitive):
    __call__ = staticmethod(activations.mish)


class PReLU(Primitive):
    __call__ = staticmethod(activations.prelu)


class ReLU(Primitive):
    __call__ = staticmethod(activations.relu)


class ReLU6(Primitive):
    __call__ = staticmethod(activations.relu6)


class SeLU(Primitive):
    __call__ = staticmethod(activations.selu)


class Sigmoid(Primitive):
    __call__ = staticmethod(activations.sigmoid)


class Softplus(Primitive):
    __call__ = staticmethod(activations.softplus)


class Softsign(Primitive):
    __call__ = staticmethod(activations.softsign)


class GeLU(Primitive):
    """The tanh approximation, unlike the default of `gelu`."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return activations.gelu(input_x, "tanh")


class Elu(Primitive):
    def __init__(self, alpha: float = 1.0) -> None:
        self._configure(alpha=alpha)

    def __call__(self, input_x: Tensor) -> Tensor:
        return activations.elu(input_x, self.alpha)


class Softmax(Primitive):
    def __init__(self, axis: Any = -1) -> None:
        self._configure(axis=axis)

    def __call__(self, input: Tensor) -> Tensor:
        return probabilities.softmax(input, self.axis)


class LogSoftmax(Primitive):
    def __init__(self, axis: int = -1) -> None:
        self._configure(axis=axis)

    def __call__(self, logits: Tensor) -> Tensor:
        return probabilities.log_softmax(logits, self.axis)


class BiasAdd(Primitive):
    def __init__(self, data_format: str = "NCHW") -> None:
        self._configure(data_format=data_format)

    def __call__(self, input_x: Tensor, bias: Tensor) -> Tensor:
        if self.data_format == "NHWC":
            return shapes.movedim(linear.bias_add(shapes.movedim(input_x, -1, 1), bias), 1, -1)
        if self.data_format not in ("NCHW", "NCDHW"):
            raise self._refusal(f"'data_format' must be NCHW, NHWC or NCDHW, but got {self.data_format!r}.")
        return linear.bias_add(input_x, bias)


class SoftmaxCrossEntropyWithLogits(Primitive):
    """Gives each row's loss, and its gradient by the logits."""

    def __call__(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        labels = conversion.cast(labels, as_tensor(logits, self.name).dtype)
        losses = probabilities.cross_entropy(logits, labels, reduction="none")
        return losses, probabilities.softmax(logits, 1) - labels


@composite
@widening
def _sigmoid_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.shape != labels.shape:
        raise ValueError(f"the logits and labels must have one shape, not {logits.shape} and {labels.shape}.")
    return (1 - labels) * logits - activations.logsigmoid(logits)


class SigmoidCrossEntropyWithLogits(Primitive):
    def __call__(self, logits: Tensor, label: Tensor) -> Tensor:
        return _sigmoid_cross_entropy(logits, label)
