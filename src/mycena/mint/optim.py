"""The optimisers that follow PyTorch's conventions."""

from mycena import aliases
from mycena.experimental import optim
from mycena.experimental.optim import SGD, AdamW

__all__ = ["SGD", "Adam", "AdamW", "FusedAdamW"]


class Adam(optim.Adam):
    """Adam with `eps` added after the bias correction, as in PyTorch."""

    _corrects_epsilon = True


FusedAdamW = AdamW

aliases.install()
