import math

import numpy as np
import pytest
from nn.references import check, normal
from numpy.lib.stride_tricks import sliding_window_view

import mycena as ms
from mycena import Tensor, nn


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def standardised(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def windows(x, sizes, stride, padding=((0, 0), (0, 0)), fill=0):
    padded = np.pad(x, ((0, 0), (0, 0), *padding), constant_values=fill)
    return sliding_window_view(padded, sizes, (2, 3))[:, :, ::stride, ::stride]


def convolved(taps, weight):
    return np.einsum("nchwij,ocij->nohw", taps, weight)


ON_SEQUENCES = [
    (nn.ReLU(), lambda x: np.maximum(x, 0)),
    (nn.ReLU6(), lambda x: np.clip(x, 0, 6)),
    (nn.Tanh(), np.tanh),
    (nn.Sigmoid(), sigmoid),
    (nn.LogSigmoid(), lambda x: np.log(sigmoid(x))),
    (nn.SiLU(), lambda x: x * sigmoid(x)),
    (nn.Mish(), lambda x: x * np.tanh(np.logaddexp(0, x))),
    (nn.SeLU(), lambda x: 1.05070098 * elu(x, 1.67326324)),
    (nn.HSigmoid(), lambda x: np.clip(x + 3, 0, 6) / 6),
    (nn.HSwish(), lambda x: x * np.clip(x + 3, 0, 6) / 6),
    (nn.Softsign(), lambda x: x / (1 + abs(x))),
    (nn.Tanhshrink(), lambda x: x - np.tanh(x)),
    (nn.FastGelu(), lambda x: x * sigmoid(1.702 * x)),
    (nn.GELU(), lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
    (nn.GELU(False), lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
    (nn.get_activation("leakyrelu"), lambda x: np.maximum(x, 0.2 * x)),
    (nn.ELU(0.5), lambda x: elu(x, 0.5)),
    (nn.CELU(2.0), lambda x: 2 * elu(x / 2, 1)),
    (nn.Hardtanh(-0.5, 2), lambda x: np.clip(x, -0.5, 2)),
    (nn.SoftShrink(), lambda x: x - np.clip(x, -0.5, 0.5)),
    (nn.HShrink(1), lambda x: x * (abs(x) > 1)),
    (nn.Threshold(1, 7), lambda x: np.where(x > 1, x, 7)),
    (nn.GLU(1), lambda x: x[:, :2] * sigmoid(x[:, 2:])),
    (nn.Softmax(1), lambda x: softmax(x, 1)),
    (nn.Softmin(), lambda x: softmax(-x, -1)),
    (nn.Softmax2d(), lambda x: softmax(x, 0)),
    (nn.LogSoftmax(), lambda x: np.log(softmax(x, -1))),
    (nn.PReLU(4), lambda x, w: np.where(x > 0, x, x * w[:, None])),
    (nn.Identity(3, any=1), lambda x: x),
    (nn.Flatten(), lambda x: x.reshape(2, 20)),
    (nn.Dense(5, 3), lambda x, w, b: x @ w.T + b),
    (nn.Dense(5, 3, has_bias=False, activation="relu"), lambda x, w: np.maximum(x @ w.T, 0)),
    (nn.LayerNorm((5,)), lambda x, g, b: standardised(x, 2, 1e-7) * g + b),
    (nn.LayerNorm([5], 1, epsilon=0.5), lambda x, g, b: standardised(x, (1, 2), 0.5) * g + b),
    (
        nn.GroupNorm(2, 4),
        lambda x, g, b: standardised(x.reshape(2, 2, 10), 2, 1e-5).reshape(x.shape) * g[:, None] + b[:, None],
    ),
    (nn.BatchNorm1d(4).set_train(), lambda x, g, b: standardised(x, (0, 2), 1e-5) * g[:, None] + b[:, None]),
    (
        nn.BatchNorm1d(4, 0.5, affine=False, gamma_init=3, moving_mean_init=1, moving_var_init=3.5),
        lambda x: (x - 1) / 2 * 3,
    ),
    (
        nn.Conv1d(4, 3, 2, 2, "pad", 1, has_bias=True),
        lambda x, w, b: (
            convolved(windows(x[:, :, None], (1, 2), 2, ((0, 0), (1, 1))), w)[:, :, 0] + b[:, None]
        ),
    ),
]

# The images are 6 by 5, so 'same' with a window of 3 and a stride of 2 pads the height unevenly.
SAME, ONE = ((0, 1), (1, 1)), ((1, 1), (1, 1))
ON_IMAGES = [
    (nn.Conv2d(2, 3, 3, 2), lambda x, w: convolved(windows(x, (3, 3), 2, SAME), w)),
    (
        nn.Conv2d(2, 2, 2, 1, "pad", (1, 0, 0, 2), dilation=2, group=2, has_bias=True),
        lambda x, w, b: (
            np.einsum("nchwij,cij->nchw", windows(x, (3, 3), 1, ((1, 0), (0, 2)))[..., ::2, ::2], w[:, 0])
            + b[:, None, None]
        ),
    ),
    (nn.MaxPool2d(2), lambda x: windows(x, (2, 2), 1).max((4, 5))),
    (nn.MaxPool2d(3, 2, "same"), lambda x: windows(x, (3, 3), 2, SAME, -np.inf).max((4, 5))),
    (nn.AvgPool2d(3, 2, "same"), lambda x: np.nanmean(windows(x, (3, 3), 2, SAME, np.nan), (4, 5))),
    (nn.AvgPool2d(3, 2, "pad", 1), lambda x: windows(x, (3, 3), 2, ONE).mean((4, 5))),
    (nn.AdaptiveAvgPool2d((2, None)), lambda x: x.reshape(3, 2, 2, 3, 5).mean(3)),
]


def titles(cases):
    return [cell.cls_name for cell, _ in cases]


@pytest.mark.parametrize(("cell", "formula"), ON_SEQUENCES, ids=titles(ON_SEQUENCES))
def test_on_sequences(mode, cell, formula):
    check(mode, cell, formula, 3 * normal(2, 4, 5))


@pytest.mark.parametrize(("cell", "formula"), ON_IMAGES, ids=titles(ON_IMAGES))
def test_on_images(mode, cell, formula):
    check(mode, cell, formula, normal(3, 2, 6, 5))


def test_embedding(mode):
    check(mode, nn.Embedding(4, 3), lambda ids, table: table[ids], np.array([[0, 3, 3], [-1, 2, 0]]))
    ids = np.array([1, 4, -1, 1], np.int32)
    check(mode, nn.Embedding(4, 3, True), lambda ids, table: (ids[:, None] == np.arange(4)) @ table, ids)
    padded = mode(nn.Embedding(3, 2, embedding_table="ones", padding_idx=1))
    with pytest.raises(IndexError, match="index 3 is out of range"):
        padded(Tensor([0, 3]))
    assert padded(Tensor([0, 1])).tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize("forced", [None, True, False])
@pytest.mark.parametrize("training", [True, False])
def test_running_statistics(mode, training, forced):
    norm = nn.BatchNorm2d(2, momentum=0.75, use_batch_statistics=forced).set_train(training)
    x, call = normal(3, 2, 4, 4) + 2, mode(norm)
    call(Tensor(x))
    call(Tensor(x))
    kept = 0.75**2 if (training if forced is None else forced) else 1
    np.testing.assert_allclose(norm.moving_mean.asnumpy(), (1 - kept) * x.mean((0, 2, 3)), rtol=1e-5)
    variance = kept + (1 - kept) * x.var((0, 2, 3), ddof=1)
    np.testing.assert_allclose(norm.moving_variance.asnumpy(), variance, rtol=1e-5)


@pytest.mark.parametrize(("dropout", "kept"), [(nn.Dropout(0.8), 0.8), (nn.Dropout(p=0.8), 0.2)])
def test_dropout(mode, dropout, kept):
    ms.set_seed(0)
    call = mode(dropout.set_train())
    first, second = (call(ms.ops.ones(10_000)).asnumpy() for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / kept], rtol=1e-6)
    assert np.mean(first > 0) == pytest.approx(kept, abs=0.02)
    assert (first != second).any()


def test_default_weights():
    np.random.seed(0)
    for layer in (nn.Dense(16, 400), nn.Conv2d(8, 400, 2, group=2, has_bias=True)):
        for parameter in layer.trainable_params():
            assert 0.24 < abs(parameter.asnumpy()).max() <= 0.25
    assert nn.Embedding(100, 100).embedding_table.asnumpy().std() == pytest.approx(0.01, rel=0.05)
    assert nn.Conv1d(2, 3, 4, weight_init=ms.ops.ones((3, 2, 4))).weight.shape == (3, 2, 1, 4)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.Dense(0, 2), ValueError, "For 'Dense', 'in_channels' must be at least 1"),
        (lambda: nn.Dense(2, 2.0), TypeError, "'out_channels' must be an int"),
        (lambda: nn.Dense(2, 3, Tensor(normal(2, 3))), ValueError, r"shape \(3, 2\)"),
        (lambda: nn.Dense(2, 2, activation="swirl"), KeyError, "relu"),
        (lambda: nn.Dense(2, 2, activation=nn.ReLU), TypeError, "'activation'"),
        (lambda: nn.Dense(2, 2)(Tensor(normal(1, 3))), ValueError, "does not fit"),
        (lambda: nn.Dense(2, 2)(normal(1, 2)), TypeError, "must be a Tensor"),
        (lambda: nn.Conv2d(2, 2, 3, padding=1), ValueError, "pad_mode='pad'"),
        (lambda: nn.Conv2d(3, 2, 3, group=2), ValueError, "must divide"),
        (lambda: nn.Conv2d(2, 2, 3, data_format="HWCN"), ValueError, "data_format"),
        (lambda: nn.Conv1d(2, 2, (3, 3)), ValueError, "kernel_size"),
        (lambda: nn.Conv1d(2, 2, 1)(Tensor(normal(2, 2))), ValueError, "batch, channels, length"),
        (lambda: nn.MaxPool2d(2, 0), ValueError, "stride"),
        (lambda: nn.BatchNorm2d(2, momentum=2), ValueError, r"\[0, 1\]"),
        (lambda: nn.BatchNorm2d(2)(Tensor(normal(2, 2))), ValueError, "4 axes"),
        (lambda: nn.LayerNorm((2, 3))(Tensor(normal(1, 2, 3))), ValueError, "begin_params_axis"),
        (lambda: nn.GroupNorm(2, 3), ValueError, "2 groups"),
        (lambda: nn.Dropout(p=1.0), ValueError, r"\[0, 1\)"),
        (lambda: nn.Dropout(math.nan), ValueError, "keep_prob"),
        (lambda: nn.Embedding(2, 2, padding_idx=2), ValueError, "padding_idx"),
        (lambda: nn.Embedding(2, 2)(Tensor([1.0])), TypeError, "integers"),
        (lambda: nn.PReLU(3, [0.1, 0.2]), ValueError, "'w'"),
        (lambda: nn.Hardtanh(1, 0), ValueError, "max_val"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_subclasses_reach_the_operators_of_their_layers():
    conv, norm = nn.Conv2d(2, 3, 3, stride=2, has_bias=True), nn.LayerNorm((4,), epsilon=0.5)
    x = ms.Tensor(np.random.default_rng(0).standard_normal((1, 2, 4, 4), np.float32))
    np.testing.assert_allclose(conv.bias_add(conv.conv2d(x, conv.weight), conv.bias), conv(x), atol=1e-6)
    np.testing.assert_allclose(norm.layer_norm(x, norm.gamma, norm.beta)[0], norm(x), atol=1e-6)
