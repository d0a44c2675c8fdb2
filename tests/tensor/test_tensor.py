"""Making tensors, reading them, and Python's protocols."""

import copy
import operator
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mycena as ms
from mycena import Tensor, ops

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def same(tensor, array):
    assert type(tensor) is Tensor
    assert_array_equal(tensor.asnumpy(), array, strict=True)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1, ms.int64),
        (1.5, ms.float32),
        (True, ms.bool_),
        (2**63, ms.uint64),
        (1j, ms.complex128),
        ([], ms.float32),
        ([1, 2.5], ms.float32),
        (((1, 2), (3, 4)), ms.int64),
        ([np.ones(2), np.ones(2)], ms.float32),
        (np.float64(1), ms.float64),
        (np.ones(2, ">i2"), ms.int16),
        (np.ones(2, ml_dtypes.bfloat16), ms.bfloat16),
        (np.array(["a", "bc"]), ms.string),
        (Tensor(1, ms.int8), ms.int8),
        ([Tensor(1.5, ms.bfloat16), 2], ms.float32),
    ],
)
def test_default_dtype(data, dtype):
    x = ms.tensor(data)
    assert x.dtype is dtype
    assert x.tolist() == np.asarray(data).tolist()


@pytest.mark.parametrize("dtype", ms.dtype.all_types, ids=str)
def test_every_dtype_is_stored_viewed_and_pickled(dtype):
    array = MATRIX.astype(ms.dtype_to_nptype(dtype))
    x = Tensor(MATRIX.tolist(), dtype)
    assert (x.nbytes, x.itemsize, x.strides) == (array.nbytes, array.itemsize, array.strides)
    assert ms.pytype_to_dtype(array.dtype) is ms.get_py_obj_dtype(x) is dtype
    assert type(x[0, 1].item()) is ms.dtype_to_pytype(dtype)
    x[0] = x[1]
    array[0] = array[1]
    same(pickle.loads(pickle.dumps(x.T[::-1])), array.T[::-1])


def test_a_given_dtype_rounds_once_and_wraps():
    assert Tensor(0.1, ms.float64).item() == 0.1
    assert Tensor([300, -1], ms.uint8).tolist() == [44, 255]
    assert Tensor(1e10, ms.float16).item() == np.inf
    assert Tensor(1.01, ms.bfloat16).item() == 1.0078125


def test_shape_and_init():
    same(Tensor(shape=(2,), dtype=ms.int8), np.zeros(2, np.int8))
    same(Tensor(shape=[2], init=lambda array: array.fill(3)).init_data(), np.full(2, 3, np.float32))


@pytest.mark.cpu_only
def test_the_constructor_copies_and_the_numpy_bridges_share():
    array = MATRIX.copy()
    copied, shared = Tensor(array), ms.from_numpy(array[:, ::-2])
    again = Tensor(copied)
    array[0, 0] = 9
    shared[1, 0] = -1
    copied.asnumpy()[0, 1] = 7
    assert array.tolist() == [[9, 1, 2], [3, 4, -1]]
    assert (shared + 0).tolist() == [[2, 9], [-1, 3]]
    assert copied.tolist() == [[0, 7, 2], [3, 4, 5]]
    same(again, MATRIX)
    assert np.shares_memory(np.asarray(copied), copied.numpy())
    assert not np.shares_memory(np.array(copied), copied.numpy())


def test_from_numpy_copies_what_kernels_cannot_read():
    packed = np.zeros(3, [("flag", "u1"), ("number", "<f4")])
    packed["number"] = 1, 2, 3
    for array in packed["number"], np.array([1, 2, 3], ">f4"):
        assert (Tensor.from_numpy(array) * 2).tolist() == [2, 4, 6]


def test_read_only_memory_is_not_written():
    array = np.frombuffer(bytes(8), np.float32)
    for x in ms.from_numpy(array), ops.zeros(1).expand(2):
        with pytest.raises(ValueError, match=r"read-only|broadcast view"):
            x.fill_(1)
        assert x.tolist() == [0, 0]


def test_tensors_made_from_tensors_pass_gradients_on(mode):
    def function(x):
        return Tensor(x, ms.float64).sum() + (Tensor([[x[0], 2], (x[1], x[0])]) * 10).sum()

    value, gradient = mode(ms.value_and_grad(function))(Tensor([1.0, 3.0]))
    assert (value.item(), gradient.tolist()) == (74, [21, 11])


def test_a_tensor_made_in_a_function_is_new_each_time(mode):
    @mode
    def function(x):
        total, twin = Tensor([1.0, 2.0]), Tensor(x)
        total.add_(x)
        twin.zero_()
        return total, Tensor([5])

    x = ops.ones(2)
    for _ in range(2):
        total, constant = function(x)
        assert (total.tolist(), constant.tolist(), x.tolist()) == ([2, 3], [5], [1, 1])
        constant[0] = 0


ARITHMETIC = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge"


@pytest.mark.parametrize("name", ARITHMETIC.split())
def test_operators_with_numbers_and_arrays_on_either_side(name):
    function, array, other = getattr(operator, name), np.array([1, 2, 4]), np.array([4, 2, 1])
    for operand in 2, np.int64(2), other:
        for got, wanted in [
            (function(Tensor(array), operand), function(array, operand)),
            (function(operand, Tensor(array)), function(operand, array)),
        ]:
            assert type(got) is Tensor
            assert got.tolist() == wanted.tolist()


def test_unary_operators_and_matrix_product():
    x = Tensor([1, -2])
    assert [y.tolist() for y in (-x, +x, abs(x), ~x)] == [[-1, 2], [1, -2], [1, 2], [-2, 1]]
    assert round(Tensor(2.5)).item() == 2
    same(MATRIX @ Tensor(MATRIX).T, MATRIX @ MATRIX.T)
    same(Tensor(MATRIX).T @ MATRIX, MATRIX.T @ MATRIX)


def test_numpy_scalars_do_not_widen_and_numpy_functions_give_arrays():
    x, total = Tensor(MATRIX), np.ones((2, 3))
    same(np.float64(2) * x, MATRIX * 2)
    total += x
    for got, wanted in (np.exp(x), np.exp(MATRIX)), (total, MATRIX + 1), (np.add(x, x), MATRIX * 2):
        assert type(got) is np.ndarray
        assert_array_equal(got, wanted)


def test_augmented_assignment_rebinds_and_underscore_methods_write(mode):
    @mode
    def function(x):
        y = x
        y += 100
        x.add_(1, alpha=2).mul_(x).sub_(1).div_(2).clamp_(max=6)
        x[:1].zero_()
        return y

    x = Tensor([0.0, 1, 2])
    assert function(x).tolist() == [100, 101, 102]
    assert x.tolist() == [0, 4, 6]


def test_assignments_give_a_snapshot(mode):
    @mode
    def function(x):
        return ops.assign(x, x[::-1]), ops.assign_add(x, 10), ops.assign_sub(x, Tensor([1, 2]))

    x = Tensor([1.0, 2.0])
    assert [y.tolist() for y in function(x)] == [[2, 1], [12, 11], [11, 9]]
    assert x.tolist() == [11, 9]


def test_updates_of_slices_in_place(mode):
    @mode
    def function(x, rows):
        ops.scatter_add(x, rows, ops.ones((3, 3)))
        ops.index_add(x, rows[:1], ops.full((2, 1), 10.0), 1)
        ops.scatter_update(x, rows[1:2], x[1:] * 2)

    x = Tensor(MATRIX)
    function(x, Tensor([1, 0, 1]))
    assert x.tolist() == [[10, 32, 14], [5, 16, 7]]


def test_random_fills():
    ms.set_seed(0)
    x = ops.zeros((2, 4000))
    normal, uniform = x[0].normal_(5, 0.1).asnumpy(), x[1].uniform_(-3, -2).asnumpy()
    assert (normal.mean(), normal.std()) == pytest.approx((5, 0.1), abs=0.01)
    assert (uniform.min(), uniform.max()) == pytest.approx((-3, -2), abs=0.01)
    same(x, np.stack([normal, uniform]))


def test_assign_value():
    x = Tensor([1.0, 2.0])
    view = x[:1]
    x.assign_value(Tensor([3.0, 4.0]))
    assert view.tolist() == [3]
    same(x.assign_value(Tensor([[1]])), np.array([[1]]))


def test_python_numbers_and_containers():
    x = Tensor([[3]])
    assert (bool(x), int(x), float(x), complex(x), "abcd"[x], x.item()) == (True, 3, 3.0, 3 + 0j, "d", 3)
    assert [row.tolist() for row in Tensor(MATRIX)] == MATRIX.tolist()
    assert len(Tensor(MATRIX)) == 2
    assert 3 in x and 4 not in x and None not in x
    assert len({x, x, Tensor([[3]])}) == 2
    assert operator.eq(x, None) is False and operator.ne(x, "3") is True


def test_copies_own_their_memory():
    x = Tensor(MATRIX)
    x.note = ["kept"]
    copies = [x.copy(), x.clone(), x.astype(ms.float32), copy.copy(x), x.T.contiguous().T, copy.deepcopy(x)]
    views = [
        x.detach(),
        x.contiguous(),
        x.astype("float32", copy=False),
        x.view(6),
        ops.identity(x),
        x.float(),
    ]
    x.zero_()
    for twin in copies:
        same(twin, MATRIX)
    assert not any(view.asnumpy().any() for view in views)
    assert copies[-1].note == x.note and copies[-1].note is not x.note


def test_conversions():
    x = Tensor([1.5])
    converted = (
        x.half(),
        x.bfloat16(),
        x.double(),
        x.int(),
        x.long(),
        x.bool(),
        x.astype(np.int8),
        x.astype("float"),
    )
    names = "Float16 BFloat16 Float64 Int32 Int64 Bool Int8 Float64"
    assert [y.type() for y in converted] == names.split()
    assert [y.item() for y in converted] == [1.5, 1.5, 1.5, 1, 1, True, 1, 1.5]
    assert x.view(ms.int32).item() == 0x3FC00000
    same(ops.cast(2.5, ms.int32), np.int32(2))


def test_gradients_stop_at_detach(mode):
    def function(x):
        return x * x.detach() + ops.stop_gradient((x, 1))[0] + ops.depend(x, x.data)

    assert mode(ms.grad(function))(Tensor([3.0])).tolist() == [4]


def test_two_integers_are_a_permutation_only_in_graph_mode():
    x = Tensor(MATRIX)
    assert x.transpose(0, 1).shape == x.transpose(1, 0).shape == x.transpose().shape == (3, 2)
    assert x.transpose((0, 1)).shape == (2, 3)
    ms.set_context(mode=ms.GRAPH_MODE)
    assert x.transpose(0, 1).shape == (2, 3)
    assert x.transpose(1, 0).shape == x.transpose(dim0=0, dim1=1).shape == (3, 2)


def test_methods_whose_arguments_differ_from_the_functions():
    x = Tensor(MATRIX)
    assert x.flatten().shape == (6,) and ops.flatten(x).shape == (2, 3)
    same(x.flatten("F"), MATRIX.flatten("F"))
    assert x.reshape(3, -1).shape == x.view((3, 2)).shape == x.permute(1, 0).shape == x.mT.shape == (3, 2)
    assert x.expand(4, -1, 3).shape == x.repeat(4, 1, 1).shape == (4, 2, 3)
    assert x.unsqueeze(0).squeeze(dim=0).chunk(2, dim=1)[1].tolist() == [[2], [5]]
    assert x.gather(Tensor([2]), 1).tolist() == [[2], [5]]
    assert x.gather(1, Tensor([[2], [0]])).tolist() == [[2], [3]]
    assert x.take(Tensor([4])).tolist() == [4] and x.select(1, -1).tolist() == [2, 5]
    assert x.scatter_add(1, Tensor([[0, 0]]), x[1:]).tolist() == [[7, 1, 2], [3, 4, 5]]
    same(x.half().new_ones(2), np.ones(2, np.float16))


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (Tensor(1.0), "[], dtype=Float32, value= 1"),
        (Tensor([]), "[0], dtype=Float32, value= "),
        (Tensor([-100, 2]), "[2], dtype=Int64, value= [-100,    2]"),
        (Tensor([True, False]), "[2], dtype=Bool, value= [ True, False]"),
        (Tensor([np.nan, -2.5]), "[2], dtype=Float32, value= [            nan, -2.50000000e+00]"),
        (Tensor([1], ms.float16), "[1], dtype=Float16, value= [ 1.0000e+00]"),
        (Tensor([1.5, 0.1], ms.bfloat16), "[2], dtype=BFloat16, value= [     1.5, 0.100098]"),
        (
            Tensor([[[1], [2]], [[3], [4]]]),
            "[2, 2, 1], dtype=Int64, value=\n[[[1],\n  [2]],\n [[3],\n  [4]]]",
        ),
        (Tensor([list(range(7))]), "[1, 7], dtype=Int64, value=\n[[0, 1, 2 ... 4, 5, 6]]"),
        (
            Tensor(np.arange(7)[:, None]),
            "[7, 1], dtype=Int64, value=\n[[0],\n [1],\n [2],\n ...\n [4],\n [5],\n [6]]",
        ),
    ],
    ids=lambda value: "",
)
def test_repr(x, text):
    assert repr(x) == f"Tensor(shape={text})"


def test_str_and_format():
    assert str(Tensor(MATRIX)) == str(MATRIX)
    assert f"{Tensor(0.1)} {Tensor([0.126]):.2f} {Tensor(7):3d}" == "0.1 0.13   7"
