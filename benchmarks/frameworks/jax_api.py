"""JAX, always compiled, with NHWC images, `scan` for loops and donated state."""

from functools import partial

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp


def _adam(weight, gradient, moments, rate, count):
    mean, square = 0.9 * moments[0] + 0.1 * gradient, 0.999 * moments[1] + 0.001 * gradient**2
    corrected = rate * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    return weight - corrected * mean / (jnp.sqrt(square) + 1e-8), (mean, square)


def _momentum(weight, gradient, moments, rate, count):
    velocity = 0.9 * moments[0] + gradient
    return weight - rate * velocity, (velocity,)


def _standardized(x, scale, shift, axes):
    centred = x - x.mean(axes, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(axes, keepdims=True) + 1e-5) * scale + shift


class Framework:
    def __init__(self, package, compile):
        self.compiled, self.array, self.permute = jax.jit, np.asarray, jnp.transpose
        self.sum_rows = jax.ops.segment_sum
        self.relu, self.sigmoid, self.tanh = jax.nn.relu, jax.nn.sigmoid, jnp.tanh
        self.gelu, self.softmax = jax.nn.gelu, jax.nn.softmax
        self.layer_norm = partial(_standardized, axes=-1)

    def tensor(self, array):
        if array.dtype == np.float64:
            jax.config.update("jax_enable_x64", True)
        return jnp.asarray(array)

    def gradient(self, loss):
        return jax.jit(jax.grad(loss))

    def upsample(self, x):
        return x.repeat(2, 1).repeat(2, 2)

    def join_channels(self, first, second):
        return jnp.concatenate((first, second), -1)

    def pixels(self, x):
        return x.reshape(-1, x.shape[-1])

    def images(self, x):
        return x.transpose(0, 2, 3, 1)

    def kernel(self, array):
        return array.transpose(2, 3, 1, 0)

    def flatten(self, x):
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def average_pixels(self, x):
        return x.mean((1, 2))

    def dense(self, x, matrix, bias):
        return x @ matrix.T + bias

    def lookup(self, table, rows):
        return table[rows]

    def max_pool(self, x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def convolve(self, x, kernel, stride, padding, groups):
        return lax.conv_general_dilated(
            x, kernel, (stride,) * 2, [(padding,) * 2] * 2, None, None, ("NHWC", "HWIO", "NHWC"), groups
        )

    def batch_norm(self, channels, training):
        """Keeps no running statistics, which spares JAX a few short vector updates."""
        if training:
            return partial(_standardized, axes=(0, 1, 2))
        mean, variance = jnp.zeros(channels), jnp.ones(channels)
        return lambda x, scale, shift: (x - mean) * (scale * lax.rsqrt(variance + 1e-5)) + shift

    def predictor(self, network, arrays):
        return partial(jax.jit(network), list(map(jnp.array, arrays)))

    def cross_entropy(self, scores, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None], 1).mean()

    def fold(self, step, state, sequence):
        return lax.scan(lambda state, x: (step(state, x), None), state, sequence)[0]

    def trainer(self, loss, arrays, method, rate):
        update, slots = (_adam, 2) if method == "adam" else (_momentum, 1)
        moments = [tuple(jnp.array(np.zeros_like(array)) for _ in range(slots)) for array in arrays]
        state = list(map(jnp.array, arrays)), moments, jnp.float32(1)

        @partial(jax.jit, donate_argnums=0)
        def advance(state, batch, labels):
            weights, moments, count = state
            value, gradients = jax.value_and_grad(loss)(weights, batch, labels)
            updated = (update(*operands, rate, count) for operands in zip(weights, gradients, moments))
            return (*map(list, zip(*updated)), count + 1), value

        def step(batch, labels):
            nonlocal state
            state, value = advance(state, batch, labels)
            state[2].block_until_ready()
            return value

        return step
