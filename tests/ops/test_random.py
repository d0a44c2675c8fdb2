import math

import numpy as np
import pytest
from ops.harness import normal, tensor

import mycena as ms
from mycena import ops
from mycena.ops import random

COUNT = 100_000


@pytest.fixture(autouse=True)
def _seeded():
    ms.set_seed(5)


def distance(values, cumulative):
    """The Kolmogorov-Smirnov statistic, scaled so that a true sample exceeds 2 once in 1500 times."""
    ordered = np.sort(values.asnumpy().astype(float).ravel())
    return (
        np.abs(cumulative(ordered) - (np.arange(ordered.size) + 0.5) / ordered.size).max() * ordered.size**0.5
    )


def normal_below(x):
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


@pytest.mark.parametrize(
    ("key", "counter", "words"),
    [
        (0, 0, [0x9D1C5EC6, 0x8BD50731]),
        (2**64 - 1, 2**64 - 1, [0xFD36D048, 0x2D17272C]),
        (0x03707344_13198A2E, 0x85A308D3_243F6A88, [0xBA3E4725, 0xF27D669E]),
    ],
)
def test_cipher_gives_the_published_answers(key, counter, words):
    assert [int(word) for word in random._threefry(tensor([key, counter], np.uint64), ())] == words


def draws():
    x = ops.ones((4, 9))
    return ops.rand(3, 67), ops.randn(5), ops.randint(0, 1000, (7,)), ops.dropout(x), ops.rand(5, seed=3)


def test_compiled_code_follows_the_eager_stream_and_later_seeds():
    compiled = ms.jit(draws, fullgraph=True)
    for seed in (1, 2):
        runs = []
        for functions in ((draws, draws, draws), (compiled, compiled, draws)):
            ms.set_seed(seed)
            runs.append([each.asnumpy().tolist() for function in functions for each in function()])
        assert runs[0] == runs[1]


@pytest.mark.parametrize("seed", [None, 7])
def test_no_two_draws_are_alike(mode, seed):
    pair = mode(lambda: (ops.rand(8, seed=seed), ops.rand(8, seed=seed)))
    assert np.unique([each.asnumpy() for each in (*pair(), *pair())]).size == 32


def test_a_stream_first_used_while_compiling_advances():
    draw = ms.jit(lambda: ops.rand(4, seed=918_273), fullgraph=True)
    assert draw().tolist() != draw().tolist()


def test_an_unused_draw_still_advances_the_stream(mode):
    wanted = ops.rand(8).asnumpy()[4:]
    ms.set_seed(5)
    np.testing.assert_array_equal(mode(lambda: (ops.rand(4), ops.rand(4))[1])().asnumpy(), wanted)


def test_seeds():
    def first(seed, own_seed=None):
        ms.set_seed(seed)
        return float(ops.rand(1, seed=own_seed)), np.random.rand()

    assert first(1) == first(1)
    assert first(1, 4) == first(1, 4)
    assert len({first(*seeds)[0] for seeds in [(0, None), (1, None), (0, 0), (0, 1), (1, 0)]}) == 5
    assert ms.get_seed() == 1


@pytest.mark.parametrize("dtype", [ms.float32, ms.float64])
def test_distributions(dtype):
    assert ops.rand(2, dtype=dtype).dtype is ops.randn((2,), dtype=dtype).dtype is dtype
    assert distance(ops.rand(COUNT, dtype=dtype), lambda x: x) < 2
    assert distance(ops.randn(COUNT, dtype=dtype), normal_below) < 2
    assert distance(ops.uniform((COUNT,), -1, tensor(3.0), dtype=dtype), lambda x: (x + 1) / 4) < 2
    assert distance(ops.normal((COUNT,), tensor(2, dtype.numpy), 3), lambda x: normal_below((x - 2) / 3)) < 2


def test_neighbours_are_uncorrelated():
    values = ops.standard_normal((COUNT,)).asnumpy()
    assert all(abs(np.mean(values[lag:] * values[:-lag])) < 4 / COUNT**0.5 for lag in (1, 2, 8, 256))


@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16])
def test_rounding_never_reaches_the_upper_bound(dtype):
    assert float(ops.rand(COUNT, dtype=dtype).max()) < 1
    assert float(ops.uniform((COUNT,), 100, 101, dtype=dtype).max()) < 101


def test_integers():
    values, counts = np.unique(ops.randint(-3, 4, (COUNT,)).asnumpy(), return_counts=True)
    assert values.tolist() == list(range(-3, 4))
    np.testing.assert_allclose(counts, COUNT / 7, rtol=0.04)
    assert distance(ops.randint(-(2**63), 2**63 - 1, (COUNT,)), lambda x: x / 2.0**64 + 0.5) < 2
    bounded = ops.uniform((99,), tensor(2, np.int32), tensor(4, np.int32), dtype=ms.int32)
    assert bounded.dtype is ms.int32 and set(bounded.tolist()) == {2, 3}


def test_shapes_and_dtypes():
    x = tensor(normal(2, 3), np.float16)
    for like in (
        ops.rand_like(x),
        ops.randn_like(x),
        ops.randint_like(x, 0, 5),
        ops.bernoulli(x),
        ops.dropout(x),
    ):
        assert (like.shape, like.dtype) == ((2, 3), ms.float16)
    assert [ops.rand(*size).shape for size in [(), (0, 2), ([2, 3],)]] == [(), (0, 2), (2, 3)]
    assert ops.normal((2,), tensor([[0], [9], [1]], np.float32), 1.0).shape == (3, 2)


def test_bernoulli():
    ones = ops.bernoulli(ops.zeros((COUNT, 3)), tensor([0, 0.3, 1], np.float32)).asnumpy()
    np.testing.assert_allclose(ones.mean(0), [0, 0.3, 1], rtol=0.02)


def test_dropout_and_its_gradient_share_a_mask(mode):
    x = tensor(normal(COUNT), np.float32)
    result, gradient = (each.asnumpy() for each in mode(ms.value_and_grad(lambda x: ops.dropout(x, 0.2)))(x))
    assert set(gradient) == {0, 1.25}
    assert (gradient == 0).mean() == pytest.approx(0.2, abs=0.005)
    np.testing.assert_array_equal(result, gradient * x.asnumpy())


def test_dropout_limits_and_channels():
    x = ops.ones((8, 8, 3, 3))
    assert ops.dropout(x, 0) is x and ops.dropout(x, training=False) is x
    assert not ops.dropout(x * math.inf, 1).asnumpy().any()
    assert set(ops.dropout2d(x).asnumpy().sum((2, 3)).ravel()) == {0, 18}


def test_normal_is_differentiable():
    values, gradient = ms.value_and_grad(lambda deviation: ops.normal((9,), 0, deviation))(
        tensor(2, np.float32)
    )
    assert float(gradient) == pytest.approx(values.asnumpy().sum() / 2, rel=1e-5)


@pytest.mark.parametrize(
    ("error", "match", "attempt"),
    [
        (ValueError, "seed", lambda: ms.set_seed(-1)),
        (TypeError, "seed", lambda: ms.set_seed(1.0)),
        (ValueError, "negative", lambda: ops.rand(-1)),
        (TypeError, "integer", lambda: ops.randn(2.5)),
        (ValueError, "float", lambda: ops.rand(2, dtype=ms.int32)),
        (ValueError, "no integer", lambda: ops.randint(3, 3, (2,))),
        (ValueError, "cannot hold", lambda: ops.randint(0, 300, (2,), dtype=ms.uint8)),
        (ValueError, "broadcast", lambda: ops.normal((2,), ops.ones(3), 1)),
        (ValueError, "from 0 to 1", lambda: ops.dropout(ops.ones(2), 1.5)),
        (ValueError, "axes", lambda: ops.dropout2d(ops.ones(2))),
    ],
)
def test_bad_arguments(error, match, attempt):
    with pytest.raises(error, match=match):
        attempt()
