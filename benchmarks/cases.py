"""The cases, each written once over the few functions that every `Framework` in `frameworks/` provides.

A case takes a framework and returns a function that does one unit of work. MindSpore cannot
compile a lambda that is written among a call's arguments, so such functions have names.
"""

import models
import numpy as np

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


def gelu_sum(rows, width, by_column=False):
    def case(framework):
        def function(x, bias):
            return framework.gelu(x + bias).sum(0 if by_column else -1)

        shapes = ((width, rows), (width, 1)) if by_column else ((rows, width), (width,))
        return repeated(framework, function, *shapes)

    return case


def norm_gradient(rows, width, by_column=False):
    def case(framework):
        def loss(x, skip, weight, scale, shift):
            if not by_column:
                return (framework.layer_norm(x + skip, scale, shift) * weight).sum()
            centred = x + skip - (x + skip).mean(0)
            return ((centred / ((centred * centred).mean(0) + 1e-5) ** 0.5 * scale + shift) * weight).sum()

        shape, affine = ((width, rows), (width, 1)) if by_column else ((rows, width), (width,))
        return gradient(framework, loss, *map(normal, [shape] * 3 + [affine] * 2, range(5)))

    return case


def entropy_gradient(rows, width, by_column=False):
    def case(framework):
        def loss(scores, labels):
            return framework.cross_entropy(scores.T if by_column else scores, labels)

        scores = normal((width, rows) if by_column else (rows, width), 0)
        return gradient(framework, loss, scores, classes(width, rows, 1))

    return case


def pair_forces(count, by_column=False):
    def energy(points):
        gaps = points[:, :, None] - points[:, None] if by_column else points[:, None] - points[None]
        inverse = 1 / ((gaps * gaps).sum(0 if by_column else -1) + 0.5)
        sixth = inverse * inverse * inverse
        return (sixth * sixth - sixth).sum()

    return lambda framework: gradient(framework, energy, normal((3, count) if by_column else (count, 3), 0))


def gradient(framework, loss, *arrays):
    differentiated, operands = framework.gradient(loss), list(map(framework.tensor, arrays))
    return lambda: differentiated(*operands)


def training(model, optimizer, make_batch, class_count, rows, dtype=np.float32):
    def case(framework):
        builder = models.Builder(framework, dtype)
        network = model(builder)
        batch, labels = framework.tensor(make_batch()), framework.tensor(classes(class_count, rows, 1))

        def loss(weights, batch, labels):
            return framework.cross_entropy(network(weights, batch), labels)

        step = framework.trainer(loss, builder.arrays, *optimizer)
        return lambda: step(batch, labels)

    return case


def inference(model, *shape):
    def case(framework):
        builder = models.Builder(framework, training=False)
        network, batch = model(builder), framework.tensor(normal(shape, 0))
        predict = framework.predictor(network, builder.arrays)
        return lambda: predict(batch)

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
NETWORKS = {
    "train-mlp": training(models.perceptron, ADAM, lambda: normal((128, 784), 0), 10, 128),
    "train-cnn": training(models.small_cnn, MOMENTUM, lambda: normal((64, 1, 28, 28), 0), 10, 64),
    "train-residual": training(models.residual_stack, MOMENTUM, lambda: normal((32, 3, 32, 32), 0), 10, 32),
    "train-depthwise": training(
        models.depthwise_network, MOMENTUM, lambda: normal((16, 3, 64, 64), 0), 10, 16
    ),
    "train-transformer": training(models.transformer, ADAM, lambda: classes(1000, (8, 96), 0), 1000, 8 * 96),
    "train-recurrent": training(models.recurrent, ADAM, lambda: normal((24, 32, 48), 0), 10, 32),
    "train-bert-layer": training(models.bert_layer, ADAM, lambda: normal((4 * 128, 768), 0), 9, 4 * 128),
    "train-long-attention": training(models.long_attention, ADAM, lambda: normal((2048, 128), 0), 10, 2048),
    "train-vit": training(models.vision_transformer, ADAM, lambda: normal((16, 3, 64, 64), 0), 10, 16),
    "train-u-net": training(models.u_net, MOMENTUM, lambda: normal((4, 3, 64, 64), 0), 5, 4 * 64 * 64),
    "train-embedding": training(models.recommender, ADAM, lambda: classes(50000, (512, 12), 0), 2, 512),
    "train-graph": training(models.graph_network, ADAM, lambda: normal((5000, 64), 0), 7, 5000),
    "train-odd-cnn": training(models.odd_cnn, MOMENTUM, lambda: normal((13, 3, 45, 59), 0), 10, 13),
    "train-float64": training(
        models.perceptron, ADAM, lambda: normal((128, 784), 0).astype(np.float64), 10, 128, np.float64
    ),
    "infer-resnet18": inference(models.resnet18, 1, 3, 224, 224),
    "infer-depthwise": inference(models.depthwise_network, 1, 3, 224, 224),
    "infer-bert-layer": inference(models.bert_layer, 128, 768),
    "infer-mlp": inference(models.perceptron, 1, 784),
}
# Sizes that fill a GPU.
LARGE = {
    "large-mlp": training(models.perceptron, ADAM, lambda: normal((32768, 784), 0), 10, 32768),
    "large-residual": training(
        models.residual_stack, MOMENTUM, lambda: normal((1024, 3, 32, 32), 0), 10, 1024
    ),
    "large-depthwise": training(
        models.depthwise_network, MOMENTUM, lambda: normal((512, 3, 64, 64), 0), 10, 512
    ),
    "large-transformer": training(
        models.transformer, ADAM, lambda: classes(1000, (512, 96), 0), 1000, 512 * 96
    ),
    "large-bert-layer": training(models.bert_layer, ADAM, lambda: normal((128 * 128, 768), 0), 9, 128 * 128),
}
SIZES = {
    f"sizes-{name}-{variant}": make(*arguments)
    for name, make, *by_variant in [
        ("gelu", gelu_sum, (205, 1024), (20480, 1024), (2047, 1021), (2048, 1024, True)),
        ("norm", norm_gradient, (205, 768), (20480, 768), (2047, 773), (2048, 768, True)),
        ("entropy", entropy_gradient, (51, 8192), (5120, 8192), (509, 8191), (512, 8192, True)),
        ("pairs", pair_forces, (324,), (3238,), (1021,), (1024, True)),
    ]
    for variant, arguments in zip(("tenth", "tenfold", "odd", "columns"), by_variant)
}
"""Four memory-bound functions at other sizes, and with the reduced axis first."""
CASES = FUNCTIONS | NETWORKS | SIZES | LARGE
