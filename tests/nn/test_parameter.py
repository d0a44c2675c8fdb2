import copy
import pickle

import numpy as np
import pytest

import mycena as ms
from mycena import Parameter, ParameterTuple, Tensor
from mycena.common import initializer as init
from mycena.common.initializer import initializer


def test_a_parameter_copies_its_first_value():
    source = Tensor([1.0, 2.0])
    parameter = Parameter(source, "w").set_data(Tensor([3.0, 4.0]))
    assert source.tolist() == [1, 2]
    assert repr(parameter) == "Parameter (name=w, shape=(2,), dtype=Float32, requires_grad=True)"
    assert type(parameter + 1) is Tensor


@pytest.mark.cpu_only
def test_set_data_writes_in_place_and_keeps_the_dtype(mode):
    parameter = Parameter(np.zeros(2, np.float16))
    memory, alias, before = parameter.asnumpy(), parameter.data, parameter.value()

    @mode
    def assign(value):
        parameter.set_data(value)

    assign(Tensor([1, 2]))
    assert parameter.dtype is ms.float16
    assert memory.tolist() == alias.tolist() == [1, 2]
    assert before.tolist() == [0, 0]
    assign(5)
    assert parameter.tolist() == [5, 5]


def test_compiled_code_follows_a_change_of_shape(mode):
    parameter = Parameter([1.0, 2.0])
    doubled = mode(lambda: parameter * 2)
    assert doubled().tolist() == [2, 4]
    parameter.set_data(Tensor([[1, 2, 3]]))
    assert doubled().tolist() == [[2, 4, 6]]
    assert parameter.dtype is ms.float32


def test_gradient_flows_through_value_but_not_data(mode):
    parameter = Parameter([1.0, 2.0])
    gradient = mode(ms.grad(lambda: parameter.value() * 2 + parameter.data * 7, None, parameter))
    assert gradient().tolist() == [2, 2]
    parameter.requires_grad = False
    assert gradient().tolist() == [0, 0]


@pytest.mark.parametrize(
    "duplicate", [Parameter.clone, copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_duplicates_have_memory_of_their_own(duplicate):
    parameter = Parameter(np.arange(3.0), "w", requires_grad=False)
    twin = duplicate(parameter)
    parameter.set_data(9)
    assert repr(twin) == repr(parameter)
    assert twin.tolist() == [0, 1, 2]


def test_tuple_clones_with_a_prefix():
    clones = ParameterTuple([Parameter([1.0], "a"), Parameter([[2.0]], "b")]).clone("m", "zeros")
    assert [(each.name, each.tolist()) for each in clones] == [("m.a", [0]), ("m.b", [[0]])]


@pytest.mark.parametrize(
    ("rule", "deviation", "bound"),
    [
        ("normal", 0.01, None),
        ("uniform", 0.07 / 3**0.5, 0.07),
        ("truncatednormal", 0.01, None),
        ("xavier_uniform", (2 / 750) ** 0.5, (6 / 750) ** 0.5),
        (init.XavierNormal(2), 2 * (2 / 750) ** 0.5, None),
        ("HeUniform", (2 / 600) ** 0.5, (6 / 600) ** 0.5),
        (init.HeUniform(5**0.5), (1 / 1800) ** 0.5, 600**-0.5),
        (init.HeNormal(mode="fan_out", nonlinearity="tanh"), 5 / 3 / 150**0.5, None),
        (init.VarianceScaling(2.0, "fan_avg", "uniform"), (2 / 375) ** 0.5, (6 / 375) ** 0.5),
        (init.VarianceScaling(), 600**-0.5, 2 / 0.8796256 * 600**-0.5),
        (init.TruncatedNormal(1.0), 0.8796256, 2),
    ],
)
def test_random_initialisers_have_their_spread(rule, deviation, bound):
    np.random.seed(0)
    values = initializer(rule, (50, 200, 3)).asnumpy()
    assert values.std() == pytest.approx(deviation, rel=0.02)
    assert abs(values.mean()) < 0.03 * deviation
    if bound is None:
        assert abs(values).max() > 3 * deviation
    else:
        assert 0.99 * bound < abs(values).max() < 1.000001 * bound


def test_normal_takes_the_deviation_first_and_truncation_is_absolute():
    np.random.seed(0)
    values = initializer(init.Normal(0.1, 5), 1000).asnumpy()
    assert (values.std(), values.mean()) == pytest.approx((0.1, 5), abs=0.02)
    tail = initializer(init.TruncatedNormal(1.0, 0.0, 4.0, 4.5), 100).asnumpy()
    assert 4 <= tail.min() < tail.max() <= 4.5


def test_the_seed_decides_the_draws():
    def drawn(seed):
        ms.set_seed(seed)
        return [initializer("normal", 3).tolist() for _ in range(2)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert drawn(1)[0] != drawn(1)[1]


def test_fixed_initialisers():
    class Ramp(init.Initializer):
        def _initialize(self, arr):
            arr[:] = np.arange(len(arr))

    assert initializer(Ramp(), 3).tolist() == [0, 1, 2]
    assert initializer(2.5, [1, 2], ms.bfloat16).tolist() == [[2.5, 2.5]]
    assert initializer("ones", ()).tolist() == 1
    assert initializer("identity", (2, 3)).tolist() == np.eye(2, 3).tolist()
    images = Tensor(np.arange(36.0, dtype=np.float32).reshape(1, 4, 3, 3))
    passing = ms.nn.Conv2d(4, 4, 3, group=2, weight_init=init.Dirac(2))
    assert passing(images).tolist() == images.tolist()


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal(shape):
    matrix = initializer(init.Orthogonal(2), shape).asnumpy().reshape(shape[0], -1)
    product = matrix @ matrix.T if shape[0] == 3 else matrix.T @ matrix
    np.testing.assert_allclose(product, 4 * np.eye(3), atol=1e-5)


def test_sparse_zeroes_part_of_each_column():
    np.random.seed(0)
    zeros = initializer(init.Sparse(0.3), (5, 40)).asnumpy() == 0
    assert set(zeros.sum(0)) == {2}
    assert zeros.any(1).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Parameter("w"), TypeError, "default_input"),
        (lambda: Parameter(1.0, 3), TypeError, "'name'"),
        (lambda: Parameter(1.0, requires_grad=1), TypeError, "requires_grad"),
        (lambda: Parameter(1.0).set_data(np.ones(())), TypeError, "ndarray"),
        (lambda: ParameterTuple([Tensor(1.0)]), TypeError, "must be a Parameter"),
        (lambda: ParameterTuple([Parameter(1.0, "a"), Parameter(1.0, "a")]), ValueError, "named 'a'"),
        (lambda: initializer("glorot", 2), ValueError, "xavieruniform"),
        (lambda: initializer(None, 2), TypeError, "'init'"),
        (lambda: initializer("zeros"), TypeError, "'shape'"),
        (lambda: initializer("zeros", (-1, 2)), ValueError, "shape"),
        (lambda: initializer(Tensor([1, 2]), 3), ValueError, r"shape \(3,\)"),
        (lambda: initializer("he_normal", 3), ValueError, "two axes"),
        (lambda: initializer(init.Dirac(2), (3, 1, 1)), ValueError, "do not divide"),
        (lambda: initializer(init.TruncatedNormal(0.01, 5.0), 3), ValueError, "next to none"),
        (lambda: init.HeNormal(mode="fan"), ValueError, "'mode'"),
        (lambda: init.Normal(-1), ValueError, "'sigma'"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
