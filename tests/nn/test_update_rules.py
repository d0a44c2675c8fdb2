"""The rules beyond those in test_optimizers.py against NumPy, and the schedules of their rates."""

import math

import numpy as np
import pytest

import mycena as ms
from mycena import Parameter, Tensor, nn, ops
from mycena.experimental import optim
from mycena.experimental.optim import lr_scheduler

_generator = np.random.default_rng(0)
START = _generator.standard_normal((4, 3)).astype(np.float32)
GRADIENTS = _generator.standard_normal((7, 4, 3)).astype(np.float32)
norm = np.linalg.norm

# A reference takes the weight, the gradient, the step from one, and a dict for its state. The rate is 0.1.


def average(state, name, value, kept, first=0):
    state[name] = kept * state.get(name, first) + (1 - kept) * value
    return state[name]


def total(state, name, value, first=0):
    state[name] = state.get(name, first) + value
    return state[name]


def moments(g, t, s):
    return average(s, "m", g, 0.9) / (1 - 0.9**t), average(s, "v", g * g, 0.999) / (1 - 0.999**t)


def shrunk(x, amount):
    return np.sign(x) * np.maximum(abs(x) - amount, 0)


def adamw(w, g, t, s):
    mean, square = moments(g, t, s)
    return w - 0.1 * (mean / (square**0.5 + 0.01) + 0.2 * w)


def adamax(w, g, t, s):
    s["u"] = np.maximum(0.999 * s.get("u", 0), abs(g))
    return w - 0.1 * moments(g, t, s)[0] / s["u"]


def lamb(w, g, t, s):
    mean, square = moments(g, t, s)
    step = mean / (square**0.5 + 1e-6) + 0.2 * w
    return w - 0.1 * step * norm(w) / norm(step)


def lars(w, g, t, s):
    trust = min(1, 0.02 * norm(w) / (norm(g / 4) + 0.2 * norm(w) + 1e-5) / 0.1)
    return w - 0.1 * trust * (g / 4 + 0.2 * w)


def nadam(w, g, t, s):
    now, coming = (0.9 * (1 - 0.5 * 0.96 ** (0.004 * each)) for each in (t, t + 1))
    s["p"], root = s.get("p", 1) * now, moments(g, t, s)[1] ** 0.5
    return w - 0.1 * (coming * s["m"] / (1 - s["p"] * coming) + (1 - now) * g / (1 - s["p"])) / root


def radam(w, g, t, s):
    (mean, square), length = moments(g, t, s), 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
    if length <= 5:
        return w - 0.1 * mean
    return w - 0.1 * mean / square**0.5 * ((length - 4) * (length - 2) * 1999 / (1995 * 1997 * length)) ** 0.5


def adadelta(w, g, t, s):
    step = g * ((s.get("d", 0) + 1e-6) / (average(s, "v", g * g, 0.9) + 1e-6)) ** 0.5
    average(s, "d", step**2, 0.9)
    return w - 0.1 * step


def adafactor(w, g, t, s):
    rows, columns = (average(s, axis, (g * g).mean(axis), 1 - t**-0.8) for axis in (1, 0))
    step = g / (np.outer(rows, columns) / rows.mean()) ** 0.5
    return w - average(s, "m", 0.01 * (w * w).mean() ** 0.5 * step / max(1, (step**2).mean() ** 0.5), 0.9)


def asgd(w, g, t, s):
    rate = 0.1 / (1 + 0.5 * 0.1 * (t - 1)) ** 0.75
    return w * (1 - 0.5 * rate) - rate * g


def rprop(w, g, t, s):
    agreement = np.sign(g * s.get("g", 0))
    s["size"] = s.get("size", 0.1) * np.choose(agreement.astype(int) + 1, [0.5, 1, 1.2])
    s["g"] = np.where(agreement < 0, 0, g)
    return w - np.sign(s["g"]) * s["size"]


def ftrl(w, g, t, s):
    old, new = s.get("n", 0.1) ** 0.5, total(s, "n", g * g, 0.1) ** 0.5
    return -shrunk(total(s, "z", g - (new - old) / 0.1 * w), 0.3) / (new / 0.1 + 2 * 0.2)


def proximal(w, g, t, s):
    rate = 0.1 / total(s, "n", g * g, 0.1) ** 0.5
    return shrunk(w - rate * g, rate * 0.3) / (1 + rate * 0.2)


def dual_averaging(w, g, t, s):
    return -0.1 * shrunk(total(s, "z", g), 0.3 * 2) / (0.2 * 2 * 0.1 + total(s, "n", g * g) ** 0.5)


def agreement(g, s):
    return 0.9 * np.sign(g) * np.sign(average(s, "m", g, 0.8))


def keras_momentum(w, g, t, s):
    s["v"] = 0.9 * s.get("v", 0) - 0.1 * g
    return w + 0.9 * s["v"] - 0.1 * g


def operator(call, *first):
    """An operator class as an optimiser, with state that starts at these values."""

    def build(weights):
        state = [Parameter(np.full(START.shape, value, np.float32)) for value in first]
        return lambda gradients: call(weights[0], gradients[0], *state)

    return build


CASES = {
    "AdaMax": (lambda p: nn.AdaMax(p, 0.1), adamax),
    "Adadelta": (lambda p: nn.Adadelta(p, 0.1), adadelta),
    "AdaFactor": (nn.AdaFactor, adafactor),
    "ASGD": (lambda p: nn.ASGD(p, 0.1, 0.5), asgd),
    "FTRL": (lambda p: nn.FTRL(p, 0.1, 0.1, l1=0.3, l2=0.2), ftrl),
    "Lamb": (lambda p: nn.Lamb(p, 0.1, weight_decay=0.2), lamb),
    "LARS": (lambda p: nn.LARS(nn.Momentum(p, 0.1, 0.0, 0.2, 4.0), 1e-5, 0.02, True), lars),
    "ProximalAdagrad": (lambda p: nn.ProximalAdagrad(p, 0.1, 0.1, 0.3, 0.2), proximal),
    "Rprop": (nn.Rprop, rprop),
    "centralised": (
        lambda p: nn.SGD([{"params": p, "grad_centralization": True}]),
        lambda w, g, t, s: w - 0.1 * (g - g.mean(1, keepdims=True)),
    ),
    "optim.AdamW": (lambda p: optim.AdamW(p, 0.1, eps=0.01, weight_decay=0.2), adamw),
    "optim.Adamax": (lambda p: optim.Adamax(p, 0.1), adamax),
    "optim.Adadelta": (lambda p: optim.Adadelta(p, 0.1), adadelta),
    "optim.ASGD": (lambda p: optim.ASGD(p, 0.1, 0.5), asgd),
    "optim.NAdam": (lambda p: optim.NAdam(p, 0.1), nadam),
    "optim.RAdam": (lambda p: optim.RAdam(p, 0.1), radam),
    "optim.Rprop": (lambda p: optim.Rprop(p, 0.1), rprop),
    "optim.SGD": (
        lambda p: optim.SGD(p, 0.1, weight_decay=0.2, maximize=True),
        lambda w, g, t, s: w - 0.1 * (0.2 * w - g),
    ),
    "optim.Adagrad": (
        lambda p: optim.Adagrad(p, 0.1, 0.5, eps=0.1),
        lambda w, g, t, s: w - 0.1 / (0.5 + t / 2) * g / (total(s, "n", g * g) ** 0.5 + 0.1),
    ),
    "optim.RMSprop": (
        lambda p: optim.RMSprop(p, 0.1, eps=0.1),
        lambda w, g, t, s: w - 0.1 * g / (average(s, "v", g * g, 0.99) ** 0.5 + 0.1),
    ),
    "ApplyFtrl": (
        operator(lambda w, g, n, z: ops.ApplyFtrl()(w, n, z, g, 0.1, 0.3, 0.2, -0.5), 0.1, 0),
        ftrl,
    ),
    "ApplyAdagradDA": (
        operator(lambda w, g, z, n: ops.ApplyAdagradDA()(w, z, n, g, 0.1, 0.3, 0.2, 2), 0, 0),
        dual_averaging,
    ),
    "ApplyAddSign": (
        operator(lambda w, g, m: ops.ApplyAddSign()(w, m, 0.1, 1.0, 0.9, 0.8, g), 0),
        lambda w, g, t, s: w - 0.1 * g * (1 + agreement(g, s)),
    ),
    "ApplyPowerSign": (
        operator(lambda w, g, m: ops.ApplyPowerSign()(w, m, 0.1, 0.5, 0.9, 0.8, g), 0),
        lambda w, g, t, s: w - 0.1 * g * np.exp(0.5 * agreement(g, s)),
    ),
    "ApplyKerasMomentum": (
        operator(lambda w, g, v: ops.ApplyKerasMomentum(use_nesterov=True)(w, v, 0.1, g, 0.9), 0),
        keras_momentum,
    ),
    "ApplyProximalGradientDescent": (
        operator(lambda w, g: ops.ApplyProximalGradientDescent()(w, 0.1, 0.3, 0.2, g)),
        lambda w, g, t, s: shrunk(w - 0.1 * g, 0.03) / 1.02,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_rule_follows_its_formula(name, mode):
    (build, reference), weight = CASES[name], Parameter(START, "weight")
    step, expected, state = mode(build([weight])), START.astype(np.float64), {}
    for count, gradient in enumerate(GRADIENTS, 1):
        step((Tensor(gradient),))
        expected = reference(expected, gradient.astype(np.float64), count, state)
    np.testing.assert_allclose(weight.asnumpy() - START, expected - START, rtol=1e-3, atol=2e-6)


@pytest.mark.parametrize("kind", [nn.LazyAdam, nn.FTRL, nn.Adam])
def test_repeated_rows_add_up_and_lazy_rules_leave_the_others(kind, mode):
    rows = ms.RowTensor(Tensor([2, 0, 2]), Tensor(GRADIENTS[0, :3]), START.shape)
    dense = np.zeros_like(START)
    np.add.at(dense, [2, 0, 2], GRADIENTS[0, :3])
    results = []
    for gradient in rows, Tensor(dense):
        weight = Parameter(START, "weight")
        mode(kind([weight], learning_rate=0.1, weight_decay=0.5))((gradient,))
        results.append(weight.asnumpy())
    if kind is not nn.Adam:
        results[1][[1, 3]] = START[[1, 3]]
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_an_embedding_that_is_only_looked_up_has_a_gradient_of_rows(mode):
    table, indices = nn.EmbeddingLookup(4, 3, Tensor(START)), Tensor([[2, 9], [2, 1]])

    def gradient(loss):
        return mode(ms.grad(loss, None, table.embedding_table))(indices)

    rows = gradient(
        lambda ids: table(ids).sum() + 2 * ops.SparseGatherV2()(table.embedding_table, ids[1], 0).sum()
    )
    assert isinstance(rows, ms.RowTensor)
    assert set(rows.indices.tolist()) == {1, 2}
    assert rows.to_dense()[:, 0].tolist() == [0, 3, 4, 0]
    assert gradient(lambda ids: table(ids).sum() + table.embedding_table.sum())[:, 0].tolist() == [1, 2, 3, 1]
    optimizer = nn.LazyAdam(table.trainable_params(), 0.5)
    step = mode(nn.TrainOneStepWithLossScaleCell(table, optimizer, Tensor(4.0)))
    step(indices)
    step(Tensor([[0, 0], [0, 0]]))
    np.testing.assert_allclose((table.embedding_table - START)[1:, 0], [-0.5, -0.5, 0], atol=1e-5)


def test_a_bad_row_or_shape_changes_nothing():
    weight, total = Parameter(START), Parameter(np.ones_like(START))
    with pytest.raises(IndexError):
        ops.SparseApplyAdagrad(0.1)(weight, total, Tensor(GRADIENTS[0, :1]), Tensor([4]))
    with pytest.raises(ValueError, match="its gradient has"):
        ops.ApplyAdagrad()(weight, total, 0.1, Tensor(GRADIENTS[0, :1]))
    assert (weight.asnumpy() == START).all()


_descend = ops.MultitypeFuncGraph("descend")


@_descend.register("Tensor", "Tensor", "Tensor", "Bool")
def _(rate, weight, gradient, wanted):
    return ops.assign_sub(weight, rate * gradient) if wanted else weight


class Own(nn.Optimizer):
    @nn.optim.optimizer.opt_init_args_register
    def __init__(self, params):
        super().__init__([0.1, 0.2], params, 0.5, 2.0)

    def construct(self, gradients):
        gradients = self.scale_grad(self.gradients_centralization(self.decay_weight(gradients)))
        rate = self.get_lr()
        self.assignadd(self.global_step, self.global_step_increase_tensor)
        return self.hyper_map(ops.partial(_descend, rate), self._parameters, gradients, self.optim_filter)


def test_an_optimiser_in_mindspores_style(mode):
    weight = Parameter([1.0], "weight")
    step = mode(Own([weight]))
    for _ in range(2):
        step((Tensor([2.0]),))
    assert weight.item() == pytest.approx(0.85 - 0.2 * (1 + 0.425))


def cosine(fraction):
    return (1 + math.cos(math.pi * fraction)) / 2


@pytest.mark.parametrize(
    ("cell", "listed", "arguments", "formula"),
    [
        (nn.ExponentialDecayLR, nn.exponential_decay_lr, [(1.0, 0.5), 3, (True,)], lambda e: 0.5 ** (e // 3)),
        (nn.NaturalExpDecayLR, nn.natural_exp_decay_lr, [(1.0, 0.5), 3, ()], lambda e: math.exp(-e / 2)),
        (nn.InverseDecayLR, nn.inverse_decay_lr, [(1.0, 0.5), 3, ()], lambda e: 1 / (1 + e / 6)),
        (nn.CosineDecayLR, nn.cosine_decay_lr, [(0.0, 1.0), 3, ()], lambda e: cosine(min(e / 3, 1))),
        (
            nn.PolynomialDecayLR,
            nn.polynomial_decay_lr,
            [(1.0, 0.0), 3, (2.0, True)],
            lambda e: (1 - e / (3 if e <= 3 else 6)) ** 2,
        ),
        (nn.WarmUpLR, nn.warmup_lr, [(1.0,), 3, ()], lambda e: min(e / 3, 1)),
    ],
)
def test_schedules_as_cells_and_as_lists(cell, listed, arguments, formula):
    before, span, after = arguments
    expected = pytest.approx([formula(epoch) for epoch in range(7)], abs=1e-6)
    schedule = cell(*before, span, *after)
    assert [schedule(Tensor(epoch)).item() for epoch in range(7)] == expected
    assert listed(*before, 14, 2, span, *after)[1::2] == expected


SCHEDULERS = {
    "StepLR": ((2, 0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
    "MultiStepLR": (([1, 1, 4], 0.5), [1, 0.25, 0.25, 0.25, 0.125, 0.125]),
    "ConstantLR": ((0.5, 2), [0.5, 0.5, 1, 1, 1, 1]),
    "LinearLR": ((0.25, 1.0, 3), [0.25, 0.5, 0.75, 1, 1, 1]),
    "PolynomialLR": ((2, 2.0), [1, 0.25, 0, 0, 0, 0]),
    "LambdaLR": ((lambda epoch: 0.5**epoch,), [0.5**epoch for epoch in range(6)]),
    "MultiplicativeLR": ((lambda epoch: 0.5,), [0.5**epoch for epoch in range(6)]),
    "CosineAnnealingLR": ((3,), [1, 0.75, 0.25, 0, 0.25, 0.75]),
    "CosineAnnealingWarmRestarts": ((1, 3), [1, 1, 0.75, 0.25, 1, cosine(1 / 9)]),
    "CyclicLR": ((0.0, 1.0, 1, 2, "triangular2"), [0, 1, 0.5, 0, 0.5, 0.25]),
    "SequentialLR": (None, [0.1, 0.1, 1, 0.5, 0.25, 0.125]),
    "ReduceLROnPlateau": (("min", 0.5, 1), [1, 1, 1, 0.5, 0.5, 0.25]),
}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_steps_within_the_compiled_step(name):
    (arguments, rates), weight = SCHEDULERS[name], Parameter(0.0)
    optimizer = optim.SGD([weight], 1.0)
    if arguments is None:
        arguments = [lr_scheduler.ConstantLR(optimizer, 0.1), lr_scheduler.ExponentialLR(optimizer, 0.5)], [2]
    scheduler = getattr(lr_scheduler, name)(optimizer, *arguments)

    @ms.jit(fullgraph=True)
    def step(gradient):
        before = weight.value()
        optimizer((gradient,))
        scheduler.step(*[gradient] * (name == "ReduceLROnPlateau"))
        return before - weight

    assert [step(Tensor(1.0)).item() for _ in rates] == pytest.approx(rates, abs=1e-6)
    assert len(step.specialisations) == 1
