"""The cases, each written once over the few functions that every `Framework` in `frameworks/` provides.

A case takes a framework and returns a function that does one unit of work. MindSpore cannot
compile a lambda that is written among a call's arguments, so such functions have names.
"""

import numpy as np
from models import Builder, depthwise_network, perceptron, recurrent, residual_stack, small_cnn, transformer

# Small enough that thousands of steps on one batch do not reach subnormal gradients, and large enough
# that a wrong update shows in the second loss.
ADAM, MOMENTUM = ("adam", 1e-5), ("momentum", 1e-4)


def normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def classes(count, shape, seed):
    return np.random.default_rng(seed).integers(0, count, shape)


def repeated(framework, function, *shapes):
    compiled = framework.compiled(function)
    operands = [framework.tensor(normal(shape, seed)) for seed, shape in enumerate(shapes)]
    return lambda: compiled(*operands)


def product(left, right):
    def function(a, b):
        return a @ b

    return lambda framework: repeated(framework, function, left, right)


def transposed_product(framework):
    def function(a, b):
        return a.T @ b

    return repeated(framework, function, (2048, 384), (2048, 512))


def polynomial(framework):
    def function(x, y):
        return (x * x - 2 * x * y + 3) * y - x

    return repeated(framework, function, (2048, 2048), (2048, 2048))


def softmax(framework):
    def function(x, mask):
        return framework.softmax(x * 0.125 + mask)

    return repeated(framework, function, (4096, 512), (512,))


def residual_norm(framework):
    def function(x, skip, scale, shift):
        return framework.layer_norm(x + skip, scale, shift)

    return repeated(framework, function, (4096, 512), (4096, 512), (512,), (512,))


def gated_sum(framework):
    def function(x, gate):
        return (x * framework.sigmoid(gate)).sum(0)

    return repeated(framework, function, (4096, 768), (4096, 768))


def training(model, optimizer, make_batch, class_count, rows):
    def case(framework):
        builder = Builder(framework)
        network = model(builder)
        batch, labels = framework.tensor(make_batch()), framework.tensor(classes(class_count, rows, 1))

        def loss(weights, batch, labels):
            return framework.cross_entropy(network(weights, batch), labels)

        step = framework.trainer(loss, builder.arrays, *optimizer)
        return lambda: step(batch, labels)

    return case


FUNCTIONS = {
    "matmul-1024": product((1024, 1024), (1024, 1024)),
    "matmul-odd": product((509, 1021), (1021, 767)),
    "matmul-few-rows": product((8, 2048), (2048, 2048)),
    "matmul-few-columns": product((8192, 512), (512, 10)),
    "matmul-shallow": product((2048, 16), (16, 1024)),
    "matmul-vector": product((2048, 2048), (2048, 1)),
    "matmul-batched": product((96, 128, 48), (96, 48, 128)),
    "matmul-transposed": transposed_product,
    "fused-polynomial": polynomial,
    "fused-softmax": softmax,
    "fused-layer-norm": residual_norm,
    "fused-gated-sum": gated_sum,
}
TRAINING = {
    "train-mlp": training(perceptron, ADAM, lambda: normal((128, 784), 0), 10, 128),
    "train-cnn": training(small_cnn, MOMENTUM, lambda: normal((64, 1, 28, 28), 0), 10, 64),
    "train-residual": training(residual_stack, MOMENTUM, lambda: normal((32, 3, 32, 32), 0), 10, 32),
    "train-depthwise": training(depthwise_network, MOMENTUM, lambda: normal((16, 3, 64, 64), 0), 10, 16),
    "train-transformer": training(transformer, ADAM, lambda: classes(1000, (8, 96), 0), 1000, 8 * 96),
    "train-recurrent": training(recurrent, ADAM, lambda: normal((24, 32, 48), 0), 10, 32),
}
CASES = FUNCTIONS | TRAINING
