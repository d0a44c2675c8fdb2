"""The networks that are trained. A layer is a function of the list of all weights and an input."""

import math

import numpy as np


class Builder:
    """Makes layers for one framework, from starting weights that are the same in all."""

    def __init__(self, framework):
        self.framework = framework
        self.arrays = []
        self._random = np.random.default_rng(0)

    def weight(self, array):
        """The position that the weight will have in the list."""
        self.arrays.append(array.astype(np.float32))
        return len(self.arrays) - 1

    def normal(self, *shape):
        return self._random.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))

    def dense(self, inputs, outputs):
        dense = self.framework.dense
        matrix, bias = self.weight(self.normal(outputs, inputs)), self.weight(np.zeros(outputs))
        return lambda weights, x: dense(x, weights[matrix], weights[bias])

    def convolution(self, inputs, outputs, size, stride=1, groups=1):
        convolve = self.framework.convolve
        kernel = self.weight(self.framework.kernel(self.normal(outputs, inputs // groups, size, size)))
        return lambda weights, x: convolve(x, weights[kernel], stride, size // 2, groups)

    def normalization(self, function, features):
        scale, shift = self.weight(np.ones(features)), self.weight(np.zeros(features))
        return lambda weights, x: function(x, weights[scale], weights[shift])

    def normalized_convolution(self, inputs, outputs, size, stride=1, groups=1):
        convolution = self.convolution(inputs, outputs, size, stride, groups)
        return chain(convolution, self.normalization(self.framework.batch_norm(outputs), outputs))


def plain(function):
    return lambda weights, x: function(x)


def chain(*layers):
    def apply(weights, x):
        for layer in layers:
            x = layer(weights, x)
        return x

    return apply


def added(first, second):
    return lambda weights, x: first(weights, x) + second(weights, x)


def perceptron(build):
    relu = plain(build.framework.relu)
    return chain(build.dense(784, 1024), relu, build.dense(1024, 256), relu, build.dense(256, 10))


def small_cnn(build):
    framework = build.framework
    relu, pool = plain(framework.relu), plain(framework.max_pool)
    return chain(
        plain(framework.images),
        chain(build.convolution(1, 16, 5), relu, pool),
        chain(build.convolution(16, 32, 3), relu, pool),
        chain(plain(framework.flatten), build.dense(32 * 7 * 7, 64), relu, build.dense(64, 10)),
    )


def _classifier(build, stem, blocks, channels):
    framework = build.framework
    head = chain(plain(framework.average_pixels), build.dense(channels, 10))
    return chain(plain(framework.images), stem, plain(framework.relu), *blocks, head)


def residual_stack(build):
    relu, convolution = plain(build.framework.relu), build.normalized_convolution

    def block(inputs, outputs, stride):
        body = chain(convolution(inputs, outputs, 3, stride), relu, convolution(outputs, outputs, 3))
        return chain(added(body, chain() if stride == 1 else convolution(inputs, outputs, 1, stride)), relu)

    widths = [(32, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1)]
    return _classifier(build, convolution(3, 32, 3), [block(*width) for width in widths], 128)


def depthwise_network(build):
    relu, convolution = plain(build.framework.relu), build.normalized_convolution

    def block(inputs, outputs, stride):
        return chain(
            convolution(inputs, inputs, 3, stride, inputs), relu, convolution(inputs, outputs, 1), relu
        )

    widths = [(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1)]
    return _classifier(build, convolution(3, 32, 3, 2), [block(*width) for width in widths], 256)


def transformer(build, vocabulary=1000, length=96, width=192, heads=6, depth=3):
    framework, size = build.framework, width // heads
    permute, softmax, lookup = framework.permute, framework.softmax, framework.lookup
    mask = framework.tensor(np.where(np.tri(length), 0, -1e9).astype(np.float32))

    def attention():
        query, key, value = (build.dense(width, width) for _ in range(3))

        def by_head(x, order):
            return permute(x.reshape(-1, length, heads, size), order)

        def apply(weights, x):
            scores = by_head(query(weights, x), (0, 2, 1, 3)) @ by_head(key(weights, x), (0, 2, 3, 1))
            mixed = softmax(scores * size**-0.5 + mask) @ by_head(value(weights, x), (0, 2, 1, 3))
            return permute(mixed, (0, 2, 1, 3)).reshape(-1, width)

        return chain(apply, build.dense(width, width))

    def feed_forward():
        return chain(build.dense(width, 4 * width), plain(framework.gelu), build.dense(4 * width, width))

    def residual(body):
        return added(chain(), chain(build.normalization(framework.layer_norm, width), body))

    table = build.weight(build.normal(vocabulary, width))

    def embed(weights, tokens):
        return lookup(weights[table], tokens.reshape(-1))

    return chain(
        embed,
        *(residual(part()) for _ in range(depth) for part in (attention, feed_forward)),
        build.dense(width, vocabulary),
    )


def recurrent(build, batch=32, features=48, width=96):
    """A gated recurrent unit, spelled out step by step."""
    framework = build.framework
    sigmoid, tanh, fold = framework.sigmoid, framework.tanh, framework.fold
    from_input, from_state = build.dense(features, 3 * width), build.dense(width, 3 * width)
    start = framework.tensor(np.zeros((batch, width), np.float32))

    def last_state(weights, sequence):
        def step(state, x):
            new, old = from_input(weights, x), from_state(weights, state)
            gates = sigmoid(new[:, width:] + old[:, width:])
            candidate = tanh(new[:, :width] + gates[:, :width] * old[:, :width])
            return candidate + gates[:, width:] * (state - candidate)

        return fold(step, start, sequence)

    return chain(last_state, build.dense(width, 10))
