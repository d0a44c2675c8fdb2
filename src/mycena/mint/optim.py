"""The optimisers that follow PyTorch's conventions."""

from mycena import aliases
from mycena.experimental.optim import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "FusedAdamW"]

FusedAdamW = AdamW

aliases.install()
