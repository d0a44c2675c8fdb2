"""What reaches cuBLAS and cuDNN. The CPU, which is tested against NumPy, is the reference."""

import numpy as np
import pytest
from ops.harness import normal

import mycena as ms
from mycena import ops


def results_on(target, function, shapes, dtype, transform):
    ms.set_device(target)
    operands = [ms.Tensor(normal(*shape, seed=at), dtype) for at, shape in enumerate(shapes)]
    both = ms.value_and_grad(lambda *xs: ops.sin(function(*xs)), tuple(range(len(shapes))))
    value, gradients = transform(both)(*operands)
    return [each.asnumpy().astype(float) for each in (value, *gradients)]


def compare(function, shapes, transform, dtype=ms.float32, tolerance=1e-4):
    ms.set_context(gpu_config={"conv_allow_tf32": False})
    wanted, found = (results_on(target, function, shapes, dtype, transform) for target in ("CPU", "GPU"))
    for result, reference in zip(found, wanted):
        np.testing.assert_allclose(result, reference, atol=tolerance * np.abs(reference).max())


PRODUCTS = {
    "plain": (lambda a, b: a @ b, [(5, 7), (7, 3)]),
    "transposed": (lambda a, b: a.T @ b.T, [(7, 5), (3, 7)]),
    "sliced": (lambda a, b: a[1:, 2:9] @ b[::2, 1:], [(6, 11), (14, 4)]),
    "reversed": (lambda a, b: a[::-1] @ b[:, ::2], [(5, 7), (7, 6)]),
    "broadcast": (lambda a, b: a @ b, [(2, 3, 5, 7), (1, 3, 7, 4)]),
    "one for all": (lambda a, b: a @ b, [(1, 5, 7), (3, 7, 4)]),
    "heads": (lambda a, b: a.swapaxes(1, 2) @ b.permute(0, 2, 3, 1), [(2, 5, 3, 4), (2, 6, 3, 4)]),
}
CONVOLUTIONS = {
    "same": (lambda x, w: ops.conv2d(x, w, pad_mode="same"), [(2, 3, 7, 6), (4, 3, 3, 3)]),
    "lopsided": (lambda x, w: ops.conv2d(x, w, None, 2, "same"), [(2, 3, 8, 7), (4, 3, 3, 2)]),
    "padded": (
        lambda x, w: ops.conv2d(x, w, None, (2, 1), "pad", (2, 0, 1, 1), 2),
        [(1, 2, 9, 8), (3, 2, 3, 2)],
    ),
    "leftover": (lambda x, w: ops.conv2d(x, w, None, 3), [(2, 2, 9, 10), (3, 2, 2, 2)]),
    "grouped": (lambda x, w: ops.conv2d(x, w, groups=2), [(2, 4, 5, 5), (6, 2, 2, 3)]),
    "depthwise": (lambda x, w: ops.conv2d(x, w, groups=4), [(2, 4, 5, 5), (4, 1, 3, 3)]),
    "one axis": (lambda x, w: ops.conv1d(x, w, None, 2, "same"), [(2, 3, 10), (4, 3, 3)]),
    "three axes": (lambda x, w: ops.conv3d(x, w), [(1, 2, 4, 4, 5), (3, 2, 2, 1, 3)]),
    "two layers": (lambda x, w: ops.conv2d(ops.relu(ops.conv2d(x, w)), w) / 4, [(2, 3, 7, 7), (3, 3, 2, 2)]),
}


@pytest.mark.parametrize("name", [*PRODUCTS, *CONVOLUTIONS])
def test_values_and_gradients(gpu, mode, name):
    compare(*(PRODUCTS | CONVOLUTIONS)[name], mode)


@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16])
def test_half_precision(gpu, mode, dtype):
    compare(lambda x, w, b: ops.dense(x, w, b) / 8, [(9, 16), (8, 16), (8,)], mode, dtype, 0.03)
    compare(
        lambda x, w: ops.conv2d(x, w, None, 2, "same") / 8, [(2, 8, 6, 6), (8, 8, 3, 3)], mode, dtype, 0.03
    )


def test_float64_convolutions_become_products(gpu, mode):
    compare(*CONVOLUTIONS["lopsided"], mode, ms.float64, 1e-12)


@pytest.mark.parametrize("name", ["plain", "transposed", "one for all"])
def test_operands_are_not_copied_needlessly(emulator, name):
    function, shapes = PRODUCTS[name]
    ms.jit(function)(*(ms.Tensor(normal(*shape), ms.float16) for shape in shapes))
    assert (emulator.counts["multiply Float16"], emulator.counts["launch"]) == (1, 0)


def test_half_precision_gradients_use_tensor_cores(emulator):
    x, w = (ms.Tensor(normal(*shape), ms.bfloat16) for shape in ((2, 8, 5, 5), (8, 8, 3, 3)))
    ms.jit(ms.grad(lambda x, w: ops.tanh(ops.conv2d(x, w) @ w[0, 0]), (0, 1)))(x, w)
    assert emulator.counts["convolution BFloat16"] == emulator.counts["convolution"] == 3
    assert emulator.counts["multiply BFloat16"] == emulator.counts["multiply"] == 3


def test_operands_that_the_user_widened_give_a_wide_result(gpu):
    x, w = (normal(*shape).astype(np.float16) for shape in ((2, 8, 4, 4), (8, 8, 1, 1)))
    ms.set_context(gpu_config={"conv_allow_tf32": False})
    wide = ms.jit(lambda x, w: (ops.conv2d(x.float(), w.float()), x.float() @ x.float()))
    convolved, product = wide(ms.Tensor(x), ms.Tensor(w))
    wanted = np.einsum("nchw,kc->nkhw", x.astype(float), w[..., 0, 0].astype(float))
    np.testing.assert_allclose(convolved.asnumpy(), wanted, atol=1e-5)
    np.testing.assert_allclose(product.asnumpy(), x.astype(float) @ x.astype(float), atol=1e-5)


def test_a_product_can_update_its_own_operand(gpu):
    a = normal(6, 6).astype(np.float32)
    weight = ms.Parameter(a, "weight")
    ms.jit(lambda: ops.assign(weight, weight @ weight), fullgraph=True)()
    np.testing.assert_allclose(weight.asnumpy(), a @ a, atol=1e-5)
