import weakref

import pytest
from autodiff.checks import assert_close, sample

import mycena as ms
from mycena import nn, ops

x = sample(4, 3).astype(ms.float32)


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense, self.norm, self.drop = nn.Dense(3, 3), nn.BatchNorm1d(3), nn.Dropout(p=0.5)

    def construct(self, x):
        h = self.drop(ops.tanh(self.norm(self.dense(x))))
        self.penalty = (h * h).sum()
        h.add_(x[0] * x)
        x.mul_(2)
        return h * x


def test_results_state_and_random_draws_are_unchanged(mode):
    def run(recompute):
        ms.set_seed(0)
        block = Block().set_train()
        if recompute:
            block.recompute()
        step = ms.value_and_grad(
            lambda x: block(block(x * 1)).sum() + block.penalty, 0, block.trainable_params()
        )
        return mode(step)(x), block.norm.moving_mean, ops.rand(2)

    assert_close(run(True), run(False), 1e-4)


@pytest.mark.parametrize("recompute", [False, True])
def test_intermediates_are_not_kept(recompute):
    arrays, alive = [], []

    def block(x):
        for _ in range(3):
            x = ops.sin(x)
            arrays.append(weakref.ref(x._data.array))
        return x

    def function(x):
        result = ms.recompute(block, x) if recompute else block(x)
        alive.extend(array() is not None for array in arrays)
        return result

    assert_close(ms.grad(function)(x), ops.cos(x) * ops.cos(ops.sin(x)) * ops.cos(ops.sin(ops.sin(x))))
    assert alive == [not recompute, not recompute, True]


@pytest.mark.parametrize("transform", [ms.jacfwd, ms.jacrev, lambda function: ms.grad(ms.grad(function))])
def test_nesting(transform):
    def block(x):
        return ops.sin(x * x)

    def nested(x):
        return ms.recompute(lambda x: ms.recompute(block, x) * x, x)

    assert_close(transform(nested)(x), transform(lambda x: block(x) * x)(x), 1e-5)


def test_a_context_is_refused():
    with pytest.raises(NotImplementedError, match="context_fn"):
        Block().recompute(context_fn=lambda: None)
