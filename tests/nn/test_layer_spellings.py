"""Layers, losses and classes that arrange the tested operators, each by one eager call."""

import math

import numpy as np
import pytest
from nn.references import check, normal

import mycena as ms
from mycena import Tensor, mint, nn, ops

F = mint.nn.functional
X, Y = normal(2, 4, 4, 6), normal(2, 4, 4, 6, seed=1)
WEIGHT, SIGNS = normal(4, 4, 3, 3), np.sign(normal(2, 4, 4, 6, seed=2))


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def padded(x, *pairs, **options):
    return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + list(pairs), **options)


def blocks(x):
    return x.reshape(2, 4, 2, 2, 3, 2)


def channels_last(function):
    return lambda *inputs: function(*(x.movedim(1, -1) for x in inputs)).movedim(-1, 1)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def focal(x, y):
    shares = softmax(x, 1)
    return np.mean(-((1 - shares) ** 2) * np.log(shares) * y)


FORMULAS = {
    "Pad": (
        nn.Pad(((0, 0), (1, 0), (0, 2), (1, 1)), "SYMMETRIC"),
        lambda x: padded(x, (1, 0), (0, 2), (1, 1), mode="symmetric"),
    ),
    "ConstantPad2d": (
        nn.ConstantPad2d((1, 0, 0, 2), 3.0),
        lambda x: padded(x, (0, 2), (1, 0), constant_values=3),
    ),
    "ReflectionPad1d": (nn.ReflectionPad1d(2), lambda x: padded(x, (2, 2), mode="reflect")),
    "PadV3": (
        lambda x: ops.PadV3("edge", False)(x, (1, 2, 3, 0)),
        lambda x: padded(x, (2, 0), (1, 3), mode="edge"),
    ),
    "CentralCrop": (nn.CentralCrop(0.5), lambda x: x[..., 1:3, 1:5]),
    "Unflatten": (nn.Unflatten(-1, (2, 3)), lambda x: x.reshape(2, 4, 4, 2, 3)),
    "Unfold": (
        nn.Unfold([1, 2, 2, 1], [1, 2, 2, 1], [1] * 4),
        lambda x: blocks(x).transpose(0, 3, 5, 1, 2, 4).reshape(2, 16, 2, 3),
    ),
    "DepthToSpace": (lambda x: ops.DepthToSpace(2)(ops.SpaceToDepth(2)(x)), lambda x: x),
    "Col2Im": (lambda x: ops.Col2Im(2, stride=2)(ops.Im2Col(2, 2)(x), (4, 6)), lambda x: x),
    "TimeDistributed": (nn.TimeDistributed(nn.Softmax(1), 1, 0), lambda x: softmax(x, 2)),
    "TimeDistributed by slices": (nn.TimeDistributed(nn.Softmax(1), 2), lambda x: softmax(x, 1)),
    "MaxPool NHWC": (channels_last(ops.MaxPool(2, 2, data_format="NHWC")), lambda x: blocks(x).max((3, 5))),
    "AvgPool2d NHWC": (
        channels_last(nn.AvgPool2d(2, 2, data_format="NHWC")),
        lambda x: blocks(x).mean((3, 5)),
    ),
    "mint AvgPool2d": (mint.nn.AvgPool2d(2), lambda x: blocks(x).mean((3, 5))),
    "area": (nn.Upsample((2, 3), mode="area"), lambda x: blocks(x).mean((3, 5))),
    "ResizeArea": (channels_last(lambda x: ops.ResizeArea()(x, (2, 3))), lambda x: blocks(x).mean((3, 5))),
    "ScaleAndTranslate": (
        channels_last(
            lambda x: ops.ScaleAndTranslate("box")(x, (2, 3), Tensor([0.5, 0.5]), Tensor([0.0, 1.0]))
        ),
        lambda x: padded(blocks(x).mean((3, 5))[..., :2], (1, 0)),
    ),
    "FractionalAvgPool": (
        channels_last(lambda x: ops.FractionalAvgPool([1, 2, 2, 1])(x)[0]),
        lambda x: blocks(x).mean((3, 5)),
    ),
    "MaxUnpool": (
        lambda x: nn.MaxUnpool2d(2)(*ops.MaxPoolWithArgmaxV2(2)(x)),
        lambda x: (blocks(x) * (blocks(x) == blocks(x).max((3, 5), keepdims=True))).reshape(x.shape),
    ),
    "MaxPoolWithArgmax": (
        lambda x: ops.gather(x.reshape(2, -1), ops.MaxPoolWithArgmax(2, 2)(x)[1], 1, 1),
        lambda x: blocks(x).max((3, 5)),
    ),
    "ResizeBilinear": (
        ops.ResizeBilinear((4, 12)),
        lambda x: np.apply_along_axis(lambda row: np.interp(np.arange(12) / 2, range(6), row), 3, x),
    ),
    "ResizeNearestNeighbor": (ops.ResizeNearestNeighbor((3, 6), True), lambda x: x[:, :, [0, 2, 3]]),
    "BatchNorm2d NHWC": (
        channels_last(nn.BatchNorm2d(4, data_format="NHWC").set_train()),
        lambda x: standardised(x, (0, 2, 3)),
    ),
    "BatchNorm3d": (
        lambda x: nn.BatchNorm3d(4).set_train()(x[..., None])[..., 0],
        lambda x: standardised(x, (0, 2, 3)),
    ),
    "LayerNorm": (
        lambda x: ops.LayerNorm(2, 3, 1e-5)(x, ops.ones(6), ops.zeros(6))[0],
        lambda x: standardised(x, (2, 3)),
    ),
    "mint LayerNorm": (mint.nn.LayerNorm(6, elementwise_affine=False), lambda x: standardised(x, 3)),
    "mint LogSoftmax": (mint.nn.LogSoftmax(), lambda x: np.log(softmax(x, 1))),
    "mint normalize": (F.normalize, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
    "mint Hardtanh": (mint.nn.Hardtanh(0, 2), lambda x: x.clip(0, 2)),
    "ClipByNorm": (
        lambda x: nn.ClipByNorm(1)(x, 2.0),
        lambda x: x * np.minimum(1, 2 / np.linalg.norm(x, axis=1, keepdims=True)),
    ),
    "Moments": (
        lambda x: ops.stack(nn.Moments((0, 2))(x)),
        lambda x: np.stack([x.mean((0, 2)), x.var((0, 2))]),
    ),
    "MatrixSetDiag": (
        lambda x: nn.MatrixSetDiag()(x, -nn.MatrixDiagPart()(x)),
        lambda x: x * (1 - 2 * np.eye(4, 6)),
    ),
    "NthElement": (lambda x: ops.NthElement(True)(x, 1), lambda x: np.sort(x)[..., -2]),
    "ImageGradients": (
        lambda x: nn.ImageGradients()(x)[0],
        lambda x: padded(np.diff(x, axis=2), (0, 1), (0, 0)),
    ),
}
LOSSES = {
    "HuberLoss": (
        nn.HuberLoss("sum", 2.0),
        Y,
        lambda x, y: np.where(abs(x - y) < 2, (x - y) ** 2 / 2, 2 * abs(x - y) - 2).sum(),
    ),
    "RMSELoss": (nn.RMSELoss(), Y, lambda x, y: np.mean((x - y) ** 2) ** 0.5),
    "SoftMarginLoss": (nn.SoftMarginLoss(), SIGNS, lambda x, y: np.log1p(np.exp(-x * y)).mean()),
    "HingeEmbeddingLoss": (
        nn.HingeEmbeddingLoss(),
        SIGNS,
        lambda x, y: np.where(y > 0, x, np.maximum(1 - x, 0)).mean(),
    ),
    "MarginRankingLoss": (
        lambda x, y: nn.MarginRankingLoss(0.5)(x, -x, y),
        SIGNS,
        lambda x, y: np.maximum(0.5 - 2 * x * y, 0).mean(),
    ),
    "MultiLabelSoftMarginLoss": (
        nn.MultiLabelSoftMarginLoss(None, "none"),
        Y,
        lambda x, y: (np.logaddexp(0, x) - x * y).mean(-1),
    ),
    "PoissonNLLLoss": (nn.PoissonNLLLoss(), Y, lambda x, y: np.mean(np.exp(x) - x * y)),
    "mint KLDivLoss": (mint.nn.KLDivLoss("sum", True), Y, lambda x, y: np.sum(np.exp(y) * (y - x))),
    "DiceLoss": (nn.DiceLoss(), Y, lambda x, y: 1 - 2 * np.sum(x * y) / np.sum(x * x + y * y)),
    "MultiClassDiceLoss": (
        nn.MultiClassDiceLoss(None, 0, None),
        Y,
        lambda x, y: (1 - 2 * (x * y).sum((0, 2, 3)) / (x * x + y * y).sum((0, 2, 3)))[1:].sum() / 4,
    ),
    "FocalLoss": (nn.FocalLoss(), Y, focal),
    "FocalLoss on numbers": (
        nn.FocalLoss(),
        Y.argmax(1)[:, None],
        lambda x, y: 4 * focal(x, np.arange(4)[:, None, None] == y),
    ),
    "LBeta": (
        lambda x, y: nn.LBeta()(abs(x), y),
        np.full((), 1e6, np.float32),
        np.vectorize(
            lambda x, y: math.lgamma(abs(x)) + math.lgamma(y) - math.lgamma(abs(float(x)) + float(y))
        ),
    ),
    "PSNR": (nn.PSNR(2), Y, lambda x, y: 10 * np.log10(4 / ((x - y) ** 2).mean((1, 2, 3)))),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(name):
    function, formula = FORMULAS[name]
    np.testing.assert_allclose(function(Tensor(X)).asnumpy(), formula(X), 1e-4, 1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name):
    function, target, formula = LOSSES[name]
    np.testing.assert_allclose(function(Tensor(X), Tensor(target)).asnumpy(), formula(X, target), 1e-4)


@pytest.mark.parametrize("pad_mode, padding, size", [("same", 0, 8), ("valid", 0, 9), ("pad", 1, 7)])
def test_a_transposed_layer_is_the_gradient_of_its_convolution(pad_mode, padding, size):
    x, weight = Tensor(X[..., :4]), Tensor(WEIGHT)
    forward = ops.Conv2D(4, 3, 1, pad_mode, padding, 2)
    wanted = ms.grad(lambda image: forward(image, weight) * x)(ops.zeros((2, 4, size, size)))
    layer = nn.Conv2dTranspose(4, 4, 3, 2, pad_mode, padding, weight_init=weight)
    np.testing.assert_allclose(layer(x), wanted, atol=1e-5)
    np.testing.assert_allclose(
        ops.Conv2DTranspose(4, 3, pad_mode, padding, stride=2)(x, weight, wanted.shape), wanted, atol=1e-5
    )


def test_output_padding_is_zeros_only_in_the_two_dimensional_layer():
    x, weight = Tensor(X), Tensor(WEIGHT)
    wanted = ops.conv_transpose2d(x, weight, None, 2, 1, 1).asnumpy()
    layer = nn.Conv2dTranspose(4, 4, 3, 2, "pad", 1, 1, weight_init=weight)
    np.testing.assert_allclose(layer(x), padded(wanted[..., :-1, :-1], (0, 1), (0, 1)), atol=1e-5)
    deep = nn.Conv3dTranspose(
        4, 4, (1, 3, 3), (1, 2, 2), "pad", (0, 1, 1), output_padding=(0, 1, 1), weight_init=weight[:, :, None]
    )
    np.testing.assert_allclose(deep(x[:, :, None])[:, :, 0], wanted, atol=1e-5)
    other = mint.nn.ConvTranspose2d(4, 4, 3, 2, 1, bias=False)
    other.weight.set_data(weight)
    np.testing.assert_allclose(other(x, (8, 12)), wanted, atol=1e-5)


def test_other_spellings_of_a_convolution():
    x, weight = Tensor(X), Tensor(WEIGHT)
    last = nn.Conv2d(4, 4, 3, weight_init=weight.movedim(1, -1), data_format="NHWC")
    np.testing.assert_allclose(channels_last(last)(x), F.conv2d(x, weight, padding="same"), atol=1e-5)
    wrapping = mint.nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular")
    wanted = ops.conv2d(Tensor(padded(X, (1, 1), (1, 1), mode="wrap")), wrapping.weight, wrapping.bias)
    np.testing.assert_allclose(wrapping(x[0]), wanted[0], atol=1e-5)


def test_instance_norm(mode):
    layer = nn.InstanceNorm2d(4, momentum=0.25).set_train()
    check(mode, layer, lambda x, g, b: standardised(x, (2, 3)) * g[:, None, None] + b[:, None, None], X)
    np.testing.assert_allclose(layer.moving_variance, 0.25 + 0.75 * X.var((2, 3), ddof=1).mean(0), 1e-5)


def test_a_batch_norm_without_momentum_averages_all_batches(mode):
    layer = mint.nn.BatchNorm2d(4, momentum=None).set_train()
    function = mode(lambda x: layer(x))
    function(Tensor(X)), function(Tensor(Y))
    assert layer.num_batches_tracked.item() == 2
    np.testing.assert_allclose(layer.running_mean, (X + Y).mean((0, 2, 3)) / 2, atol=1e-6)


@pytest.mark.parametrize(
    "layer, names",
    [
        (nn.BatchNorm3d(2), "bn2d.moving_mean bn2d.moving_variance bn2d.gamma bn2d.beta"),
        (
            nn.DenseBnAct(2, 2, has_bias=False, has_bn=True),
            "dense.weight batchnorm.moving_mean batchnorm.moving_variance batchnorm.gamma batchnorm.beta",
        ),
        (
            nn.GRU(2, 2, has_bias=False, bidirectional=True),
            "weight_ih_l0 weight_ih_l0_reverse weight_hh_l0 weight_hh_l0_reverse",
        ),
        (
            nn.MultiheadAttention(2, 1, kdim=3),
            "q_proj_weight k_proj_weight v_proj_weight in_proj_bias out_proj.weight out_proj.bias",
        ),
        (mint.nn.BatchNorm1d(2), "weight bias running_mean running_var num_batches_tracked"),
    ],
)
def test_parameters_have_the_names_in_checkpoints(layer, names):
    assert [parameter.name for parameter in layer.get_parameters()] == names.split()


def test_embedding_options(mode):
    table = np.array([[3, 4], [6, 8], [0.3, 0.4], [1, 1]], np.float32)
    layer = mint.nn.Embedding(4, 2, -1, max_norm=2.5, scale_grad_by_freq=True, _weight=Tensor(table))
    rows, gradient = mode(ms.value_and_grad(lambda ids: layer(ids), None, layer.weight))(Tensor([0, 2, 0, 3]))
    table[0] /= 2
    np.testing.assert_allclose(layer.weight, table, 1e-6)
    np.testing.assert_allclose(rows, table[[0, 2, 0, 3]], 1e-6)
    assert gradient[:, 0].tolist() == [1, 0, 1, 0]


def test_sparse_layers():
    parts = Tensor([[0, 1], [1, 2]]), Tensor([2.0, 3.0]), (2, 3)
    assert nn.SparseToDense()(ms.COOTensor(*parts)).tolist() == [[0, 2, 0], [0, 0, 3]]
    assert nn.SparseTensorDenseMatmul(True)(*parts, Tensor([[1.0], [2.0]])).tolist() == [[0], [2], [6]]


def test_lookups():
    table = Tensor([[1.0], [2.0], [-4.0]])
    assert nn.EmbeddingLookup(3, 1, table, max_norm=3)(Tensor([2, 3, 0])).tolist() == [[-3], [0], [1]]
    inputs = Tensor([[0, 1, 2, 1]]), Tensor([[1.0, 3.0, 1.0, 0.0]]), Tensor([[0, 0, 1, 1]])
    for operator, wanted in {"SUM": [7, -4, 0], "MEAN": [1.75, -4, 0], "MAX": [6, -4, 0]}.items():
        assert (
            nn.MultiFieldEmbeddingLookup(3, 1, 3, table, operator=operator)(*inputs).ravel().tolist()
            == wanted
        )


def test_sampled_softmax_leaves_out_accidental_hits():
    weights, biases, inputs = normal(5, 3), normal(5), normal(1, 3)
    sampled = Tensor([4, 2]), Tensor([[0.5]]), Tensor([0.25, 0.5])
    scores = (inputs @ weights.T + biases)[0, [2, 4]] - np.log([0.5, 0.25])
    loss = nn.SampledSoftmaxLoss(2, 5, 1, sampled)(
        Tensor(weights), Tensor(biases), Tensor([2]), Tensor(inputs)
    )
    assert loss.item() == pytest.approx(-math.log(softmax(scores, 0)[0]), 1e-5)


def test_structural_similarity():
    first, second = abs(X[:1, :1, :3, :3]), abs(Y[:1, :1, :3, :3])
    bell = np.exp(-np.square([-1, 0, 1]) / 4.5)
    shares = np.outer(bell, bell).ravel()
    means = [np.average(x.ravel(), weights=shares) for x in (first, second)]
    spread = np.cov(first.ravel(), second.ravel(), aweights=shares, ddof=0)
    wanted = (
        (2 * math.prod(means) + 1e-4)
        / (np.dot(means, means) + 1e-4)
        * (2 * spread[0, 1] + 9e-4)
        / (spread.trace() + 9e-4)
    )
    assert nn.SSIM(filter_size=3)(Tensor(first), Tensor(second)).item() == pytest.approx(wanted, 1e-4)
    assert nn.MSSSIM(1, (0.4, 0.6), 2)(Tensor(X), Tensor(X)).tolist() == pytest.approx([1, 1], 1e-4)


@pytest.mark.parametrize("pseudo_random", [False, True])
def test_random_cells_fill_the_image(pseudo_random):
    x = normal(1, 11, 7, 1)
    result, rows, columns = ops.FractionalMaxPool([1, 2.5, 1.5, 1], pseudo_random, True)(Tensor(x))
    for borders, extent in ((rows.asnumpy(), 11), (columns.asnumpy(), 7)):
        assert borders[[0, -1]].tolist() == [0, extent] and np.ptp(np.diff(borders)) == 1
    for i, j in np.ndindex(4, 4):
        assert (
            result[0, i, j, 0].item()
            == x[0, rows[i] : rows[i + 1] + 1, columns[j] : columns[j + 1] + 1].max()
        )


def test_random_layers():
    ms.set_seed(0)
    slopes = nn.RReLU(0.2, 0.4)(-ops.ones(1000)).asnumpy()
    assert -0.4 <= slopes.min() < -0.39 and -0.21 < slopes.max() <= -0.2
    x = ops.ones((1, 50, 2, 2))
    assert nn.Dropout2d()(x) is x
    result, mask = ops.Dropout2D(0.5)(x)
    assert {tuple(row) for row in result.reshape(50, 4).tolist()} == {(0,) * 4, (2,) * 4}
    assert mask.tolist() == (result != 0).tolist()
    dropped = ops.DropoutDoMask()(x, ops.DropoutGenMask()(x.shape, Tensor(0.25)), Tensor(0.25)).asnumpy()
    assert set(dropped.ravel()) == {0, 4} and dropped.mean() == pytest.approx(1, abs=0.4)
    assert mint.nn.Dropout(1.0, inplace=True).set_train()(x) is x and not x.any()


def test_resizing_follows_sizes_that_vary():
    def resized(x):
        return ops.adaptive_avg_pool2d(ops.interpolate(x, (9, 9), mode="bilinear"), x.shape[2:]) ** 2

    compiled = ms.jit(ms.grad(resized), fullgraph=True)
    for size in (8, 7, 6, 2, 13):
        x = Tensor(normal(1, 2, size, 5))
        mixing = ops.adaptive_avg_pool2d(
            ops.interpolate(ops.eye(size * 5).reshape(1, -1, size, 5), (9, 9), mode="bilinear"), (size, 5)
        )
        matrix = mixing.asnumpy().reshape(size * 5, -1)
        wanted = 2 * x.asnumpy().reshape(2, -1) @ matrix @ matrix.T
        np.testing.assert_allclose(compiled(x).reshape(2, -1), wanted, atol=1e-5)
