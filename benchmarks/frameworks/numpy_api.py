"""NumPy, for the cases that need no gradients."""

import numpy as np


class Framework:
    def __init__(self, package, compile):
        self.tensor = self.array = self.compiled = lambda thing: thing

    def sigmoid(self, x):
        return 1 / (1 + np.exp(-x))

    def softmax(self, x):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def layer_norm(self, x, scale, shift):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + shift
