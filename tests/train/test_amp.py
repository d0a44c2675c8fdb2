import numpy as np
import pytest

import mycena as ms
from mycena import Parameter, Tensor, amp, nn, ops

OVERFLOWS = [0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1]
SCALES = [8, 16, 16, 32, 16, 16, 8, 4, 2, 1, 1]
"""After each step, from 8 with a factor and a window of 2."""


class Line(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight = Parameter([0.0])

    def construct(self, x):
        return (self.weight * x).sum()


def test_a_step_that_overflows_is_skipped_and_lowers_the_scale(mode):
    net, manager = Line(), amp.DynamicLossScaleManager(8, 2, 2)
    optimizer = nn.Momentum(net.trainable_params(), 1.0, 0.0)
    cell = amp.build_train_network(net, optimizer, loss_scale_manager=manager)
    step = mode(cell)
    for overflow, before, after in zip(OVERFLOWS, [8, *SCALES], SCALES):
        _, flag, used = step(Tensor([np.inf if overflow else 3.0]))
        manager.update_loss_scale(flag)
        assert (flag.item(), used.item()) == (overflow, before)
        assert cell.scale_sense.item() == manager.get_loss_scale() == after
    assert (net.weight.item(), optimizer.global_step.item()) == (-15, 5)


def test_a_scaler_in_a_step_written_by_hand(mode):
    scaler = amp.DynamicLossScaler(8, 2, 2)

    @mode
    def step(x):
        gradient = ms.grad(lambda y: scaler.scale(y * x))(ops.ones_like(x))
        (gradient,) = scaler.unscale((gradient,))
        scaler.adjust(amp.all_finite((gradient,)))
        return gradient

    for overflow, scale in zip(OVERFLOWS, SCALES):
        x = Tensor(np.inf if overflow else 3.0, ms.float16)
        assert (step(x).item(), scaler.scale_value.item()) == (x.item(), scale)


def test_a_fixed_scale_is_taken_out_by_the_optimiser():
    net = Line()
    optimizer = nn.SGD(net.trainable_params(), 1.0, loss_scale=64.0)
    model = ms.Model(net, optimizer=optimizer, loss_scale_manager=amp.FixedLossScaleManager(64.0, False))
    model.train(1, [Tensor([3.0])])
    assert net.weight.item() == -3


class Mixed(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense, self.norm, self.relu = nn.Dense(2, 2), nn.LayerNorm((2,)), ops.ReLU()

    def construct(self, x):
        x = self.dense(x)
        return self.relu(self.norm(x) * 1.001), str(x.dtype)


@pytest.mark.parametrize(
    ("level", "between", "in_norm"),
    [("O1", "Float32", "Float32"), ("O2", "Float16", "Float32"), ("O3", "Float16", "Float16")],
)
def test_levels_choose_the_precision_and_keep_the_parameters(mode, level, between, in_norm):
    net, x, seen = Mixed(), Tensor([[1.0, -2.0]]), []
    exact, names = net(x)[0].asnumpy(), list(net.parameters_dict())
    net.norm.register_forward_pre_hook(lambda cell, inputs: seen.append(str(inputs[0].dtype)))
    result, found = mode(amp.auto_mixed_precision(net, level))(x)
    assert (result.dtype, found, seen) == (ms.float32, between, [in_norm])
    assert (result.asnumpy() == result.asnumpy().astype(np.float16)).all()
    np.testing.assert_allclose(result, exact, atol=1e-2)
    assert [(name, ms.float32) for name in names] == [
        (each.name, each.dtype) for each in net.get_parameters()
    ]


def test_gradients_are_accumulated(mode):
    net = Line()
    accumulate = mode(ms.boost.GradientAccumulation(2, nn.SGD(net.trainable_params(), 1.0)))
    seen = [(accumulate(None, (Tensor([each]),)), net.weight.item())[1] for each in (1.0, 3.0, 5.0, 7.0)]
    assert seen == [0, -2, -2, -8]


def test_wrappers_that_give_gradients(mode):
    net, x = Line(), Tensor([3.0])
    assert mode(nn.ParameterUpdate(net.weight))(Tensor([2.0])).item() == 2
    assert mode(nn.WithGradCell(net, sens=Tensor(2.0)))(x)[0].item() == 6
    both = nn.ForwardValueAndGrad(net, ms.ParameterTuple([net.weight]), get_all=True, get_by_list=True)
    value, ((by_input,), (by_weight,)) = mode(both)(x)
    assert [each.item() for each in (value, by_input, by_weight)] == [6, 2, 3]
