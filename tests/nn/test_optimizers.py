import copy
import itertools

import numpy as np
import pytest
from nn.references import normal

import mycena as ms
from mycena import Parameter, Tensor, nn, ops

# Each reference is a generator of the changes to a weight, at a rate of one, and is sent the gradients.


def momentum(kept, dampening=0, nesterov=False):
    gradient = velocity = yield
    while True:
        gradient = yield gradient + kept * velocity if nesterov else velocity
        velocity = kept * velocity + (1 - dampening) * gradient


def adam(beta1=0.9, beta2=0.999, eps=1e-8, corrected=True, nesterov=False, amsgrad=False):
    mean = square = peak = 0
    gradient = yield
    for step in itertools.count(1):
        mean, square = beta1 * mean + (1 - beta1) * gradient, beta2 * square + (1 - beta2) * gradient**2
        peak = np.maximum(peak, square) if amsgrad else square
        correction = np.sqrt(1 - beta2**step) / (1 - beta1**step) if corrected else 1
        direction = beta1 * mean + (1 - beta1) * gradient if nesterov else mean
        gradient = yield correction * direction / (np.sqrt(peak) + eps)


def rms_prop(decay=0.9, kept=0, eps=1e-10, centered=False):
    mean, square, velocity = 0, 1, 0
    while True:
        gradient = yield velocity
        mean, square = decay * mean + (1 - decay) * gradient, decay * square + (1 - decay) * gradient**2
        velocity = kept * velocity + gradient / np.sqrt(square - centered * mean**2 + eps)


def adagrad(total=0.1, accumulate=True):
    gradient = yield
    while True:
        total = total + accumulate * gradient**2
        gradient = yield gradient / np.sqrt(total)


CASES = [
    (nn.SGD, {}, lambda: momentum(0)),
    (nn.SGD, {"momentum": 0.9, "dampening": 0.3, "loss_scale": 4.0}, lambda: momentum(0.9, 0.3)),
    (nn.SGD, {"momentum": 0.5, "nesterov": True}, lambda: momentum(0.5, nesterov=True)),
    (nn.Momentum, {"momentum": 0.9, "loss_scale": 8.0}, lambda: momentum(0.9)),
    (nn.Momentum, {"momentum": 0.5, "use_nesterov": True}, lambda: momentum(0.5, nesterov=True)),
    (nn.Adam, {}, adam),
    (nn.Adam, {"eps": 0.1, "use_nesterov": True, "loss_scale": 3.0}, lambda: adam(eps=0.1, nesterov=True)),
    (nn.Adam, {"beta1": 0.5, "beta2": 0.2, "use_amsgrad": True}, lambda: adam(0.5, 0.2, amsgrad=True)),
    (nn.AdamWeightDecay, {}, lambda: adam(eps=1e-6, corrected=False)),
    (nn.RMSProp, {}, rms_prop),
    (
        nn.RMSProp,
        {"decay": 0.5, "momentum": 0.7, "epsilon": 0.1, "centered": True},
        lambda: rms_prop(0.5, 0.7, 0.1, True),
    ),
    (nn.Adagrad, {}, adagrad),
    (nn.Adagrad, {"accum": 0.5, "update_slots": False}, lambda: adagrad(0.5, False)),
]


@pytest.mark.parametrize(("kind", "options", "reference"), CASES)
def test_three_updates(mode, kind, options, reference):
    rate, decays = 0.1, {"weight": 0.2, "norm.gamma": 0}
    weights = [Parameter(normal(3, 7, seed=seed), name) for seed, name in enumerate(decays)]
    optimizer = kind(weights, learning_rate=rate, weight_decay=0.2, **options)
    gradients = normal(3, 2, 3, 7)
    step = mode(optimizer)
    for pair in gradients * options.get("loss_scale", 1):
        step(tuple(map(Tensor, pair)))

    for index, (weight, decay) in enumerate(zip(weights, decays.values())):
        expected, changes = normal(3, 7, seed=index).astype(np.float64), reference()
        next(changes)
        for gradient in gradients[:, index]:
            if kind is nn.AdamWeightDecay:
                expected -= rate * (changes.send(gradient) + decay * expected)
            else:
                expected -= rate * changes.send(gradient + decay * expected)
        np.testing.assert_allclose(weight.asnumpy(), expected, rtol=1e-4, atol=1e-5)
    assert optimizer.global_step.tolist() == [3]


@pytest.mark.parametrize(
    ("kind", "state"),
    [
        (nn.SGD, "momentum accum.w stat.w"),
        (lambda weights: nn.Momentum(weights, 0.1, 0.9), "momentum moments.w"),
        (nn.Adam, "beta1_power beta2_power moment1.w moment2.w"),
        (nn.AdamWeightDecay, "adam_m.w adam_v.w"),
        (nn.RMSProp, "mean_square.w moment.w"),
        (nn.Adagrad, "accum.w"),
    ],
)
def test_names_of_the_state(kind, state):
    assert " ".join(kind([Parameter(1.0, "w")]).parameters_dict()) == f"global_step learning_rate w {state}"


class Ramp(nn.LearningRateSchedule):
    def construct(self, global_step):
        return global_step * 0.25


class Plain(nn.Optimizer):
    """Gradient descent, written as a user would."""

    def __init__(self, params, learning_rate, **options):
        super().__init__(learning_rate, params, **options)

    def construct(self, gradients):
        gradients = self.scale_grad(self.decay_weight(gradients))
        rates = self.get_lr() if self.is_group_lr else [self.get_lr()] * len(gradients)
        self.assignadd(self.global_step, self.global_step_increase_tensor)
        for weight, gradient, rate in zip(self.parameters, gradients, rates):
            ops.assign(weight, weight - rate * gradient)


@pytest.mark.parametrize("kind", [nn.SGD, Plain])
@pytest.mark.parametrize(
    ("rate", "rates"),
    [(0.5, [0.5] * 3), ([1, 2, 4], [1, 2, 4]), (Tensor([3.0, 2, 1]), [3, 2, 1]), (Ramp(), [0, 0.25, 0.5])],
)
def test_groups_and_schedules(mode, kind, rate, rates):
    first, gamma, last = (Parameter(1.0, name) for name in ("first", "gamma", "last"))
    groups = [
        {"params": [first], "lr": rate, "weight_decay": 0},
        {"params": [gamma]},
        {"params": [last], "weight_decay": Ramp()},
        {"params": []},
        {"order_params": [last, first, gamma]},
    ]
    step = mode(kind(groups, 0.125, weight_decay=0.5, loss_scale=2.0))
    expected = np.ones(3)
    for count, own_rate in enumerate(rates):
        step((Tensor(6.0), Tensor(2.0), Tensor(4.0)))
        expected -= [own_rate, 0.125, 0.125] * ([1, 2, 3] + [0, 0.5, 0.25 * count] * expected)
        assert [first.item(), gamma.item(), last.item()] == pytest.approx(expected)


def test_settings_can_be_changed_between_steps(mode):
    weight = Parameter(0.0, "w")
    optimizer = nn.SGD([weight], 1.0)
    step, gradients = mode(optimizer), (Tensor(1.0),)
    step(gradients)
    ops.assign(optimizer.get_lr_parameter(weight), 2.0)
    step(gradients)
    assert weight.item() == -3
    optimizer.learning_rate = Tensor(4.0)
    optimizer.weight_decay = Tensor(0.5)
    step(gradients)
    assert weight.item() == -1


@pytest.mark.parametrize(
    ("gradients", "error", "words"),
    [
        ((Tensor([1.0]),), ValueError, "2 parameters, but 1 gradients"),
        ((Tensor([1.0]), Tensor([1.0])), ValueError, r"'b' has shape \(2,\)"),
        ((Tensor([1.0]), Tensor([1, 1])), TypeError, "of 'b' must be a Tensor of floats"),
        ((Tensor([1.0]), None), TypeError, "NoneType"),
        (Tensor([1.0, 1.0]), TypeError, "tuple of gradients"),
    ],
)
def test_a_refused_step_changes_nothing(mode, gradients, error, words):
    optimizer = nn.Adam([Parameter([1.0], "a"), Parameter([2.0, 3.0], "b")])
    step = mode(optimizer)
    step((Tensor([1.0]), Tensor([1.0, 1.0])))
    before = [each.tolist() for each in optimizer.get_parameters()]
    with pytest.raises(error, match=words):
        step(gradients)
    assert [each.tolist() for each in optimizer.get_parameters()] == before


def test_a_step_beyond_the_last_rate_changes_nothing(mode):
    optimizer = nn.Adam([Parameter([1.0], "a")], [0.1, 0.2])
    step, gradients = mode(optimizer), (Tensor([1.0]),)
    step(gradients)
    step(gradients)
    before = [each.tolist() for each in optimizer.get_parameters()]
    with pytest.raises(IndexError, match="one rate for each step"):
        step(gradients)
    assert [each.tolist() for each in optimizer.get_parameters()] == before


def test_small_and_zero_gradients_stay_finite(mode):
    half, still = Parameter(np.ones(2, np.float16), "half"), Parameter([1.0, 1.0], "still")
    mode(nn.Adam([half], 0.25))((Tensor([1e-4, 0], ms.float16),))
    mode(nn.Adagrad([still], 0.0, 0.25))((Tensor([1e-4, 0]),))
    assert half.dtype is ms.float16
    assert half.tolist() == pytest.approx([0.75, 1], abs=2e-3)
    assert still.tolist() == pytest.approx([0.75, 1])


WEIGHT = Parameter(1.0, "w")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.SGD([]), ValueError, "empty"),
        (lambda: nn.SGD(WEIGHT), TypeError, "list of parameters"),
        (lambda: nn.SGD([Tensor(1.0)]), TypeError, "must be a Parameter"),
        (lambda: nn.SGD([WEIGHT, WEIGHT]), ValueError, "twice"),
        (lambda: nn.SGD([WEIGHT], -1), ValueError, "learning_rate"),
        (lambda: nn.SGD([WEIGHT], [0.1, np.nan]), ValueError, "learning_rate"),
        (lambda: nn.SGD([WEIGHT], []), ValueError, "empty"),
        (lambda: nn.SGD([WEIGHT], "0.1"), TypeError, "learning_rate"),
        (lambda: nn.SGD([WEIGHT], weight_decay=-1), ValueError, "weight_decay"),
        (lambda: nn.SGD([WEIGHT], loss_scale=0), ValueError, "loss_scale"),
        (lambda: nn.SGD([WEIGHT], nesterov=True), ValueError, "nesterov"),
        (lambda: nn.Adam([WEIGHT], beta2=1), ValueError, "beta2"),
        (lambda: nn.SGD([{"params": [WEIGHT], "rate": 1}]), KeyError, "rate"),
        (lambda: nn.SGD([{"params": [WEIGHT]}, WEIGHT]), KeyError, "must be a dict"),
        (lambda: nn.SGD([{"params": WEIGHT}]), TypeError, "list of parameters"),
        (lambda: nn.SGD([{"params": [WEIGHT], "grad_centralization": 1}]), TypeError, "grad_"),
        (lambda: nn.SGD([{"params": [WEIGHT]}, {"order_params": [Parameter(1.0)]}]), ValueError, "order_"),
        (lambda: nn.TrainOneStepCell(nn.SGD([WEIGHT]), nn.ReLU()), TypeError, "an optimiser"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("context", [ms.PYNATIVE_MODE, ms.GRAPH_MODE])
def test_training_and_evaluation_cells(context):
    ms.set_context(mode=context)
    x, y, weight = normal(6, 3), normal(6, 1), normal(1, 3)
    net = nn.Dense(3, 1, Tensor(weight), has_bias=False)
    optimizer = nn.SGD(net.trainable_params(), 0.1, loss_scale=16.0)
    train = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer, 16.0, return_grad=True)
    untrained = copy.deepcopy(train)
    first_loss = np.mean((x @ weight.T - y) ** 2)
    for _ in range(3):
        loss, gradients = train(Tensor(x), Tensor(y))
        errors = x @ weight.T - y
        assert loss.item() == pytest.approx(np.mean(errors**2), rel=1e-5)
        np.testing.assert_allclose(gradients["weight"].asnumpy(), 16 * errors.T @ x / 3, rtol=1e-4)
        weight = weight - 0.1 * errors.T @ x / 3
    assert not net.training
    assert list(train.parameters_dict())[:3] == ["weight", "global_step", "learning_rate"]
    assert untrained(Tensor(x), Tensor(y))[0].item() == pytest.approx(first_loss, rel=1e-5)

    loss, outputs, labels = nn.WithEvalCell(net, nn.L1Loss(), True)(Tensor(x), Tensor(y, ms.float64))
    np.testing.assert_allclose(outputs.asnumpy(), x @ weight.T, rtol=1e-4)
    assert loss.item() == pytest.approx(np.mean(abs(x @ weight.T - y)), rel=1e-4)
    assert labels.dtype is ms.float32
