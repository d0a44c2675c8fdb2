"""Compares a cell, and its gradients, with a formula in NumPy."""

import numpy as np

import mycena as ms


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def check(mode, cell, formula, *inputs):
    """`formula` takes the inputs and then the trainable parameters, which get random values.

    Each gradient is compared with the formula's central difference, in float64, along a random direction.
    """
    weights = cell.trainable_params()
    for seed, weight in enumerate(weights, 10):
        weight.set_data(ms.Tensor(normal(*weight.shape, seed=seed)))
    arrays = [*inputs, *(weight.asnumpy() for weight in weights)]
    arrays = [each.astype(np.float64) if each.dtype.kind == "f" else each for each in arrays]
    expected = np.asarray(formula(*arrays))
    mixture = normal(*expected.shape, seed=20)

    def mixed(mixture, *tensors):
        result = cell(*tensors)
        return result * mixture, result

    differentiated = ms.grad(mixed, tuple(range(1 + len(inputs))), weights, has_aux=True)
    (by_inputs, by_weights), (result,) = mode(differentiated)(*map(ms.Tensor, (mixture, *inputs)))
    assert (result.shape, result.dtype) == (expected.shape, ms.float32)
    np.testing.assert_allclose(result.asnumpy(), expected, rtol=1e-4, atol=1e-5)
    for position, gradient in enumerate((*by_inputs[1:], *by_weights)):
        if gradient.dtype.is_float:
            step = 1e-6 * normal(*gradient.shape, seed=30).astype(np.float64)
            before, array, after = arrays[:position], arrays[position], arrays[position + 1 :]
            change = formula(*before, array + step, *after) - formula(*before, array - step, *after)
            np.testing.assert_allclose(
                np.sum(gradient.asnumpy() * step), np.sum(change * mixture) / 2, rtol=1e-3, atol=1e-11
            )
