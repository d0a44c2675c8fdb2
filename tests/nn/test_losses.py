import numpy as np
import pytest
from nn.references import check, normal

import mycena as ms
from mycena import Tensor, nn

SCORES, OTHERS = 2 * normal(5, 3), normal(5, 3, seed=1)
LABELS = np.array([0, 2, 1, 2, 1])
WEIGHTS = np.array([0.5, 1, 3], np.float32)
REDUCTIONS = {"mean": np.mean, "sum": np.sum, "none": np.asarray}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def surprise(x):
    return np.log(np.exp(x).sum(1, keepdims=True)) - x


def picked(x, labels):
    return x[np.arange(len(x)), labels]


CASES = {
    "MSELoss": ({}, lambda x, y: (x - y) ** 2, SCORES, OTHERS[0]),
    "L1Loss": ({}, lambda x, y: abs(x - y), SCORES, OTHERS),
    "SmoothL1Loss": (
        {"beta": 2.0},
        lambda x, y: np.where(abs(x - y) < 2, (x - y) ** 2 / 4, abs(x - y) - 1),
        SCORES,
        OTHERS,
    ),
    "BCELoss": (
        {"weight": Tensor(WEIGHTS)},
        lambda p, y: -WEIGHTS * (y * np.log(p) + (1 - y) * np.log(1 - p)),
        sigmoid(SCORES),
        sigmoid(OTHERS),
    ),
    "BCEWithLogitsLoss": (
        {"pos_weight": Tensor(WEIGHTS)},
        lambda x, y: -(WEIGHTS * y * np.log(sigmoid(x)) + (1 - y) * np.log(sigmoid(-x))),
        SCORES,
        sigmoid(OTHERS),
    ),
    "SoftmaxCrossEntropyWithLogits": ({}, lambda x, y: (surprise(x) * y).sum(1), SCORES, sigmoid(OTHERS)),
    "SoftmaxCrossEntropyWithLogits sparse": (
        {"sparse": True},
        lambda x, y: picked(surprise(x), y),
        SCORES,
        LABELS.astype(np.uint8),
    ),
    "CrossEntropyLoss": (
        {"label_smoothing": 0.25},
        lambda x, y: 0.75 * picked(surprise(x), y) + 0.25 * surprise(x).mean(1),
        SCORES,
        LABELS,
    ),
    "NLLLoss": ({}, lambda x, y: -picked(x, y), SCORES, LABELS),
}


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("case", CASES)
def test_against_the_formula(mode, case, reduction):
    options, formula, *inputs = CASES[case]
    loss = getattr(nn, case.split()[0])(reduction=reduction, **options)
    check(mode, loss, lambda *arrays: REDUCTIONS[reduction](formula(*arrays)), *inputs)


def test_a_weighted_mean_divides_by_the_weights_that_count(mode):
    shares = WEIGHTS[LABELS] * (LABELS != 1)
    loss = nn.CrossEntropyLoss(Tensor(WEIGHTS), ignore_index=1)
    check(mode, loss, lambda x, y: np.average(picked(surprise(x), y), weights=shares), SCORES, LABELS)


def test_negative_sparse_labels_are_padding_except_in_a_mean(mode):
    scores, labels = Tensor(SCORES[:3]), Tensor([1, -1, -100], ms.int32)
    losses = mode(nn.SoftmaxCrossEntropyWithLogits(sparse=True))
    assert losses(scores, labels).tolist() == pytest.approx([surprise(SCORES)[0, 1], 0, 0], rel=1e-5)
    with pytest.raises(IndexError, match="index 3"):
        losses(scores, Tensor([1, 3, 0], ms.int32))
    with pytest.raises(IndexError, match="index -100"):
        mode(nn.SoftmaxCrossEntropyWithLogits(True, "mean"))(scores, Tensor([1, 1, -100]))


def test_extreme_predictions(mode):
    with_logits = mode(ms.value_and_grad(nn.BCEWithLogitsLoss("none")))
    losses, gradient = with_logits(Tensor([1e30, -1e30, 200, 0]), Tensor([1.0, 0, 0, 1]))
    assert losses.tolist() == pytest.approx([0, 0, 200, np.log(2)])
    assert gradient.tolist() == pytest.approx([0, 0, 1, -0.5])
    losses, gradient = mode(ms.value_and_grad(nn.BCELoss(reduction="none")))(
        Tensor([0.0, 1]), Tensor([1.0, 0])
    )
    assert losses.tolist() == pytest.approx([-np.log(1e-12)] * 2)
    assert gradient.tolist() == pytest.approx([-1e12, 1e12], rel=1e-5)


def test_half_precision_is_rounded_only_at_the_end(mode):
    errors = np.zeros(100, np.float16)
    errors[0] = 1000
    loss = mode(nn.MSELoss())(Tensor(errors), Tensor(errors * 0))
    assert (loss.dtype, loss.item()) == (ms.float16, 10_000)


def test_a_subclass_of_the_base(mode):
    class Quartic(nn.LossBase):
        def construct(self, logits, labels):
            return self.get_loss((logits - labels) ** 4, Tensor(WEIGHTS))

    check(mode, Quartic(), lambda x, y: np.mean((x - y) ** 4 * WEIGHTS), SCORES, OTHERS)


@pytest.mark.parametrize(
    ("make", "targets", "error", "words"),
    [
        (lambda: nn.MSELoss("average"), OTHERS, ValueError, "'reduction'"),
        (nn.MSELoss, OTHERS.T, ValueError, "broadcast"),
        (nn.BCELoss, OTHERS[:, :1], ValueError, "do not match"),
        (lambda: nn.BCELoss(Tensor(normal(2, 5, 3))), OTHERS, ValueError, "does not fit"),
        (lambda: nn.BCEWithLogitsLoss(pos_weight=[1]), OTHERS, TypeError, "Tensor"),
        (lambda: nn.SmoothL1Loss(-1), OTHERS, ValueError, "'beta'"),
        (nn.SoftmaxCrossEntropyWithLogits, LABELS, ValueError, "sparse=True"),
        (lambda: nn.SoftmaxCrossEntropyWithLogits(True), OTHERS, TypeError, "integers"),
        (lambda: nn.CrossEntropyLoss(label_smoothing=2), LABELS, ValueError, "label_smoothing"),
        (lambda: nn.NLLLoss(Tensor(OTHERS)), LABELS, ValueError, "one axis"),
    ],
)
def test_bad_input(make, targets, error, words):
    with pytest.raises(error, match=words):
        make()(Tensor(SCORES), Tensor(targets))
