"""Random keys, views and writes, each done to a tensor and to a NumPy array."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mycena as ms
from mycena import Tensor, ops


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def same(tensor, array):
    assert_array_equal(tensor.asnumpy(), array, strict=True)


def random_shape(rng):
    return tuple(rng.choice([1, 2, 3, 4, 5], rng.integers(1, 5)).tolist())


def random_slice(rng, extent):
    start, stop = (None if rng.random() < 0.55 else int(rng.integers(-extent - 2, extent + 3)) for _ in "ab")
    return slice(start, stop, [None, None, 1, 2, 3, -1, -2][rng.integers(7)])


def random_key(rng, shape, kinds):
    """A key that NumPy accepts. Its index arrays broadcast together."""
    while True:
        key, axis = [], 0
        while axis < len(shape) and rng.random() < 0.9:
            kind, extent = rng.choice(kinds), shape[axis]
            if kind == "ellipsis":
                key.append(...)
                axis += rng.integers(len(shape) - axis + 1)
            elif kind in ("none", "boolean"):
                key.append(None if kind == "none" else bool(rng.random() < 0.8))
            elif kind == "mask":
                key.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6)
                axis += key[-1].ndim
            else:
                size = {"int": None, "array": [(), (2,), (1,), (3, 1), (3, 2)][rng.integers(5)]}.get(kind)
                positions = rng.integers(-extent, max(extent, 1), size)
                choices = {"slice": random_slice(rng, extent), "array": np.asarray(positions)}
                key.append(choices[kind] if kind in choices else int(positions))
                axis += 1
        try:
            np.empty(shape)[tuple(key)]
        except IndexError:
            continue
        if "array" not in kinds or any(isinstance(item, np.ndarray) for item in key):
            return tuple(key)


BASIC = ["int", "slice", "slice", "none", "ellipsis"]
ADVANCED = [*BASIC, "array", "array", "array", "mask", "boolean"]


def respelled(rng, key):
    """The key with its arrays as tensors, lists or arrays. Masks stay on the host, where they compile."""

    def respell(item):
        if not isinstance(item, np.ndarray):
            return item
        spellings = [item, item.tolist() if item.ndim else item]
        if item.dtype != bool:
            spellings += [Tensor(item), Tensor(item, ms.int32)]
        return spellings[rng.integers(len(spellings))]

    return tuple(map(respell, key))


def test_basic_keys_give_the_views_that_numpy_does():
    rng = np.random.default_rng(0)
    for _ in range(1500):
        array = numbered(*random_shape(rng))
        key = random_key(rng, array.shape, BASIC)
        view = ms.from_numpy(array)[key]
        same(view, array[key])
        assert not view.size or np.shares_memory(view.asnumpy(), array), key


@pytest.mark.parametrize("seed", range(60))
def test_reads_writes_and_gradients_by_any_key(mode, seed):
    rng = np.random.default_rng(seed)
    array = numbered(*random_shape(rng))
    key = random_key(rng, array.shape, ADVANCED if seed % 4 else BASIC)
    spelled, shape = respelled(rng, key), array[key].shape
    weights = np.asarray(rng.integers(1, 9, shape), np.float32)
    values = np.asarray(-rng.integers(1, 99, shape[rng.integers(len(shape) + 1) :]), np.float32)

    @mode
    def run(x, weights, values):
        gradient = ms.grad(lambda x: x[spelled] * weights)(x)
        read = x[spelled].copy()
        x[spelled] = values
        return read, gradient

    x = Tensor(array)
    read, gradient = run(x, Tensor(weights), Tensor(values))
    same(read, array[key])
    wanted = np.zeros(array.size, np.float32)
    np.add.at(wanted, np.asarray(array[key], int), weights)
    same(gradient, wanted.reshape(array.shape))
    array[key] = values
    same(x, array)


def random_view(rng, shape):
    """A function that takes the same view of a tensor or an array."""
    kind = rng.integers(4)
    if kind == 0 and shape:
        first, second = rng.integers(len(shape), size=2).tolist()
        return lambda x: x.swapaxes(first, second)
    if kind == 1:
        return lambda x: x.T
    key = random_key(rng, shape, BASIC)
    key += () if ... in key else (...,)
    return lambda x: x[key]


@pytest.mark.parametrize("seed", range(30))
def test_writes_through_chains_of_views_reach_every_other_view(mode, seed):
    rng = np.random.default_rng(seed)
    array = numbered(3, 4, 5)
    steps, views = [], [array]
    while len(steps) < 5:
        parent = rng.integers(len(views))
        take = random_view(rng, views[parent].shape)
        if take(views[parent]).size:
            steps.append((parent, take))
            views.append(take(views[parent]))
    written = rng.integers(len(views), size=3).tolist()

    def program(x):
        views = [x]
        for parent, take in steps:
            views.append(take(views[parent]))
        for number in written:
            views[number][...] = views[number] * 2 + 1
        return [view * 1 for view in views]

    x = Tensor(array)
    for got, wanted in zip(mode(program)(x), program(array), strict=True):
        same(got, wanted)
    same(x, array)


def test_index_arrays_go_first_when_something_parts_them():
    array = numbered(2, 3, 4, 5)
    for key in [
        np.s_[:, [0, 1], :, [1, 2]],
        np.s_[0, :, [1, 2]],
        np.s_[:, 0, [1, 2]],
        np.s_[:, [1], ..., [0], :],
    ]:
        same(Tensor(array)[key], array[key])


def test_an_assignment_reads_its_whole_source_first(mode):
    def program(x):
        x[1:] = x[:-1]
        x[::-1] = x
        x[[0, 1]] = x[1:3]
        x[2] += 1

    x, array = Tensor(numbered(40)), numbered(40)
    mode(program)(x)
    program(array)
    same(x, array)


def test_storing_one_value_under_a_mask_compiles(mode):
    def program(x, row):
        x[x > 9] = -1
        x[x[:, 0] == 4] = row
        x[:, row > 2] = 0.5
        x[x < -5] = float("nan")

    x, array = Tensor(numbered(3, 4)), numbered(3, 4)
    mode(program)(x, Tensor(numbered(4)))
    program(array, numbered(4))
    same(x, array)


def test_masks_that_are_tensors():
    array = numbered(3, 4)
    x, mask = Tensor(array), array % 3 == 0
    same(x[Tensor(mask)], array[mask])
    same(x[1:, Tensor(mask[0])], array[1:, mask[0]])
    same(x[x < 0], array[array < 0])
    same(ops.masked_select(x, Tensor(mask[0])), array[:, mask[0]].ravel())
    same(ms.grad(lambda x: x[x % 3 == 0])(x), mask.astype(np.float32))
    same(ops.nonzero(x % 3), np.argwhere(array % 3))
    same(x.nonzero(as_tuple=True)[1], array.nonzero()[1])
    x[Tensor(mask)] = [-1, -2, -3, -4]
    array[mask] = [-1, -2, -3, -4]
    same(x, array)


def test_gradient_of_a_write_goes_to_the_value_that_stayed(mode):
    def function(x, values):
        y = x * 1
        y[[0, 2, 0]] = values
        y[3:] = values[:1] * 2
        return y * Tensor([1.0, 10, 100, 1000])

    by_x, by_values = mode(ms.grad(function, (0, 1)))(ops.ones(4), ops.ones(3))
    assert by_x.tolist() == [0, 10, 0, 0]
    assert by_values.tolist() == [2000, 100, 1]


def test_stored_values_are_converted_and_may_have_extra_leading_axes(mode):
    def program(x):
        x[0] = 2.9
        x[1] = np.full((1, 1, 3), 7.5)
        x[[2]] = [[[1, 2, 3]]]

    x, array = ops.zeros((3, 3), ms.int32), np.zeros((3, 3), np.int32)
    mode(program)(x)
    program(array)
    same(x, array)


@pytest.mark.parametrize("extent", [1, 4])
def test_a_position_out_of_range_raises_and_writes_nothing(mode, extent):
    @mode
    def read(x, positions):
        return x[positions]

    @mode
    def write(x, positions):
        x[positions] = -1

    x = Tensor(numbered(extent, 2))
    for function in read, write:
        for wrong in extent, -extent - 1, 2**40:
            with pytest.raises(IndexError, match=f"index {wrong} is out of range"):
                function(x, Tensor([0, wrong]))
    same(x, numbered(extent, 2))
    same(read(x, Tensor([-1, 0])), numbered(extent, 2)[[-1, 0]])


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (3, IndexError, "index 3 is out of range for axis 0 of size 3"),
        ((0, -5), IndexError, "index -5 is out of range for axis 1"),
        ((0, 0, 0), IndexError, "too many indices"),
        ((..., ...), IndexError, "only one"),
        (1.0, IndexError, "got float"),
        ("a", IndexError, "got str"),
        ([0.5], IndexError, "elements of float32"),
        (Tensor([0.0]), IndexError, "elements of Float32"),
        ([True, False], IndexError, r"mask of shape \(2,\)"),
        (([0, 1], [0, 1, 2]), IndexError, "cannot be broadcast"),
        (slice(None, None, 0), ValueError, "step cannot be zero"),
        (slice(0.5), TypeError, "must be an integer"),
    ],
)
def test_bad_keys(key, error, message):
    x = Tensor(numbered(3, 4))
    with pytest.raises(error, match=message):
        x[key]
    with pytest.raises(error, match=message):
        x[key] = 0
    same(x, numbered(3, 4))


@pytest.mark.parametrize("key", [0, [0, 1], np.array([True, False, True])])
def test_a_value_of_the_wrong_shape_or_type_is_refused(key):
    x = Tensor(numbered(3, 4))
    with pytest.raises(ValueError, match="broadcast"):
        x[key] = ops.ones(5)
    with pytest.raises(TypeError, match="NoneType"):
        x[key] = None
    same(x, numbered(3, 4))


def test_a_masked_write_does_not_widen_the_tensor():
    x = Tensor(numbered(3, 1))
    with pytest.raises(ValueError, match="broadcast"):
        x[Tensor([True, False, True])] = ops.ones(5)
