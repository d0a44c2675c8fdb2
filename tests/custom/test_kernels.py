# ruff: noqa: F821
import runpy

import numpy as np
import pytest

import mycena as ms
from mycena import ops
from mycena.ops import control

SCALE = 0.5


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def tensors(arguments):
    return [ms.Tensor(x) if isinstance(x, np.ndarray) else x for x in arguments]


def maths(a, shift):
    c = output_tensor(a.shape, a.dtype)
    for index in grid(a.shape):
        x = a[index] * SCALE + shift
        if x > 0:
            c[index] = log(x) + rsqrt(x) + power(x, 1.5) + erf(x)
        else:
            c[index] = tanh(x) + floor(x) + sigmoid(x) + float32(int32(3 * x) % 2) + max(x, -1, -2)
    return c


def product(a, b):
    c = output_tensor((a.shape[0], b.shape[1]), a.dtype)
    for i in parallel(a.shape[0]):
        for j in vec(b.shape[1]):
            c[i, j] = 1
            for k in reduce(a.shape[1]):
                c[i, j] = c[i, j] + a[i, k] * b[k, j]
    return c


def softmax(a):
    rows, columns = a.shape
    c = output_tensor(a.shape, a.dtype)
    for i in range(rows):
        most = a[i, 0]
        for j in range(columns):
            most = max(most, a[i, j])
        total = 0.0
        for j in range(columns):
            total += exp(a[i, j] - most)
        for j in range(columns):
            c[i, j] = exp(a[i, j] - most) / total
    return c


def guarded_difference(a):
    c = output_tensor(a.shape, a.dtype)
    for i in range(len(a)):
        c[i] = a[i] - a[i - 1] if i > 0 else a[-1]
    return c


def pooled(a, width):
    c = output_tensor((len(a) // width,), a.dtype)
    for i, j in grid((len(c), width)):
        c[i] += a[i * width + j] / width
    return c


def histogram(labels):
    counts = output_tensor((4,), "int32")
    for i in range(len(labels)):
        if labels[i] < 4:
            counts[labels[i]] += 1
    return counts


def prefix_sum(a):
    c = output_tensor(a.shape, a.dtype)
    for i in range(a.shape[0]):
        c[i, 0] = a[i, 0]
        for j in range(1, a.shape[1]):
            c[i, j] = c[i, j - 1] + a[i, j]
    return c


def largest(a):
    value, position = output_tensor((), a.dtype), output_tensor((), "int32")
    best, where = -1e30, 0
    for i in range(len(a)):
        if a[i] > best:
            best, where = a[i], i
    value[()], position[()] = best, where
    return value, position


def segment_sums(a, bounds):
    c = output_tensor((len(bounds) - 1,), a.dtype)
    for i in range(len(c)):
        for j in range(bounds[i], bounds[i + 1]):
            c[i] += a[j]
    return c


def truncating(a):
    c = output_tensor((1,), "int32")
    for i in range(len(a)):
        c[0] += a[i] * 3
    return c


CASES = [
    (maths, [floats(3, 7), 0.25], False),
    (product, [floats(5, 7), floats(7, 3)], False),
    (product, [floats(5, 0), floats(0, 3)], False),
    (product, [floats(1, 7), floats(7, 1)], False),
    (product, [floats(5, 7, dtype=np.float16), floats(7, 3, dtype=np.float16)], True),
    (softmax, [floats(4, 9)], False),
    (guarded_difference, [floats(9)], False),
    (pooled, [floats(13, dtype=np.float64), 3], False),
    (histogram, [np.array([1, 3, 9, 1, 0], np.int32)], False),
    (prefix_sum, [floats(3, 8)], True),
    (largest, [floats(11)], True),
    (segment_sums, [floats(9), np.array([0, 2, 2, 9], np.int32)], True),
    (truncating, [floats(9)], True),
]


@pytest.mark.parametrize(("function", "arguments", "in_order"), CASES)
def test_compiled_agrees_with_numpy_and_loops_only_where_it_must(
    function, arguments, in_order, mode, monkeypatch
):
    loops, native = [], control.while_
    monkeypatch.setattr(control, "while_", lambda *x, **body: loops.append(body) or native(*x, **body))
    kernel = ops.kernel(function)
    results = mode(lambda *x: kernel(*x))(*tensors(arguments))
    for result, expected in zip(*map(control.as_tuple, (results, kernel(*arguments))), strict=True):
        np.testing.assert_allclose(result.asnumpy(), expected, rtol=1e-5, atol=1e-6, strict=True)
    assert bool(loops) == in_order


def test_one_compiled_function_takes_changing_shapes_and_numbers():
    first, second = ops.kernel(maths), ops.kernel(pooled)
    function = ms.jit(lambda x, shift, width: second(first(x, shift), width), fullgraph=True)
    for size in range(6, 12):
        a, shift, width = floats(size), size / 7, size // 2
        expected = second(first(a, shift), width)
        np.testing.assert_allclose(function(ms.Tensor(a), shift, width).asnumpy(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "reference"),
    [(softmax, ops.softmax), (prefix_sum, lambda x: x @ ms.Tensor(np.tri(5, dtype="f").T))],
)
def test_gradients_are_derived(function, reference, mode):
    kernel, x = ops.kernel(function), ms.Tensor(floats(3, 5))
    found = mode(ms.grad(lambda x: (kernel(x) ** 2).sum()))(x)
    expected = ms.grad(lambda x: (reference(x) ** 2).sum())(x)
    np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), rtol=1e-4, atol=1e-6)


def test_an_index_from_data_is_checked_at_each_call(mode):
    kernel = ops.kernel(histogram)
    function = mode(lambda x: kernel(x))
    with pytest.raises(IndexError, match=r"(?s)index -2 .*counts\[labels\[i\]\]"):
        function(ms.Tensor([1, -2]))
    assert function(ms.Tensor([1, 2])).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("while i: pass", TypeError, "'while'"),
        ("break", TypeError, "'break'"),
        ("continue", TypeError, "'continue'"),
        ("return c", TypeError, "last statement"),
        ("c[i] = gamma(a[i])", ValueError, "'gamma'"),
        ("c[i] = a.size", ValueError, "'size'"),
        ("c[i] = unknown", ValueError, "'unknown'"),
        ("c[i] = a[i + 1]", IndexError, "index 3 "),
        ("c[i - 1] = 0", IndexError, "index -1 "),
        ("c[i] = a[i, 0]", IndexError, "needs 1"),
        ("c[i] = a[a[i]]", TypeError, "integers"),
        ("c[i] = a", TypeError, "a number"),
        ("c[i] = 2 ** -i", TypeError, "exponent"),
        ("c[i] = a[i] ** 2 if i else int32(1)", TypeError, "sometimes"),
        ("a[i] = 0", ValueError, "its arguments"),
        ("t = allocate((2,), 'int32')", TypeError, "outside loops"),
        ("assert len(a) == 4", ValueError, "assertion"),
    ],
)
def test_a_fault_names_its_line(line, error, message, tmp_path):
    path = tmp_path / "faulty.py"
    path.write_text(
        f"def f(a):\n  c = output_tensor(a.shape, a.dtype)\n  for i in range(3):\n    {line}\n  return c\n"
    )
    with pytest.raises(error, match=f"(?s){message}.*faulty.py:4"):
        ops.kernel(runpy.run_path(str(path))["f"])(ms.Tensor(floats(3)))
