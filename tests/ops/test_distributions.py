"""The rarer random distributions, by their moments and frequencies."""

import numpy as np
import pytest
from ops.harness import tensor

import mycena as ms
from mycena import ops

COUNT = 20000


@pytest.fixture(autouse=True)
def _seeded():
    ms.set_seed(3)


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda: ops.laplace((COUNT,), 1.0, 2.0), 1, 8),
        (lambda: ops.gamma((COUNT,), tensor([3], np.float32), 2.0), 6, 12),
        (lambda: ops.random_gamma([COUNT], tensor([0.5])), 0.5, 0.5),
        (lambda: ops.poisson((COUNT,), 4.0), 4, 4),
        (lambda: ops.random_poisson([COUNT], tensor([50.0])), 50, 50),
    ],
)
def test_moments(draw, mean, variance):
    values = draw().asnumpy()
    assert values.mean() == pytest.approx(mean, abs=4 * (variance / COUNT) ** 0.5)
    assert values.var() == pytest.approx(variance, rel=0.1)


def frequencies(indices):
    return np.bincount(indices.asnumpy().ravel(), minlength=4) / indices.size


def test_choices_follow_their_weights():
    weights = tensor([0, 6, 3, 1], np.float32)
    rows = ops.broadcast_to(weights, (COUNT, 4))
    pairs = ops.multinomial(rows, 2, False)
    for indices in (
        ops.multinomial(weights, COUNT),
        ops.random_categorical(ops.log(weights)[None], COUNT),
        ops.gumbel_softmax(ops.log(rows), hard=True).argmax(1),
        pairs[:, 0],
    ):
        np.testing.assert_allclose(frequencies(indices), [0, 0.6, 0.3, 0.1], atol=0.015)
        assert frequencies(indices)[0] == 0
    assert (pairs[:, 0] != pairs[:, 1]).all()


@pytest.mark.parametrize(
    ("weights", "match"), [([1, -1, 1], "not negative"), ([1, np.nan, 1], "finite"), ([0, 0, 1], "too few")]
)
def test_bad_weights(weights, match):
    with pytest.raises(ValueError, match=match):
        ops.multinomial(tensor(weights, np.float32), 2, False)


def test_compiled_draws_are_the_eager_ones_and_differ_between_calls():
    def draw():
        return ops.randperm(30), ops.shuffle(ops.arange(30)), ops.poisson((30,), 9.0)

    eager = [part.tolist() for _ in range(2) for part in draw()]
    ms.set_seed(3)
    compiled = ms.jit(draw, fullgraph=True)
    assert [part.tolist() for _ in range(2) for part in compiled()] == eager
    assert len(set(map(tuple, eager))) == 6
    assert sorted(eager[0]) == sorted(eager[1]) == list(range(30))


def test_candidates():
    classes = tensor([[0], [3]])
    drawn, true_counts, _ = ops.uniform_candidate_sampler(classes, 1, 3, True, 5, remove_accidental_hits=True)
    assert sorted(drawn.tolist()) == [1, 2, 4]
    np.testing.assert_allclose(true_counts, 0.6)
    drawn, true_counts, _ = ops.log_uniform_candidate_sampler(classes, 1, COUNT, False, 4)
    chances = np.diff(np.log(np.arange(1, 6))) / np.log(5)
    np.testing.assert_allclose(frequencies(drawn), chances, atol=0.015)
    np.testing.assert_allclose(true_counts[:, 0], chances[[0, 3]] * COUNT, 1e-6)
    with pytest.raises(ValueError, match="cannot be drawn"):
        ops.log_uniform_candidate_sampler(classes, 1, 6)
