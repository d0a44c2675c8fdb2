"""Wide 3x3 convolutions, which go by Winograd's method, stay close to exact sums."""

import numpy as np
import pytest

import mycena as ms
from mycena import ops
from mycena.primitives import reduction


def exact(x, weight, gradient, padding):
    top, bottom, left, right = padding
    x, weight, gradient = (each.astype(np.float64) for each in (x, weight, gradient))
    padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    by_input = np.zeros_like(padded)
    for row, column in np.ndindex(3, 3):
        part = np.einsum("nohw,oc->nchw", gradient, weight[:, :, row, column], optimize=True)
        by_input[:, :, row : row + part.shape[2], column : column + part.shape[3]] += part
    return (
        np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True),
        by_input[:, :, top : top + x.shape[2], left : left + x.shape[3]],
        np.einsum("nchwij,nohw->ocij", windows, gradient, optimize=True),
    )


@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [
        ((4, 64, 16, 16), 64, (1, 1, 1, 1)),
        ((3, 70, 19, 14), 53, (0, 0, 0, 0)),
        ((2, 48, 13, 18), 96, (3, 0, 1, 4)),
    ],
)
@pytest.mark.cpu_only
def test_results_and_gradients(shape, outputs, padding):
    rng = np.random.default_rng(0)
    x, weight = (
        rng.standard_normal(shape, np.float32),
        rng.standard_normal((outputs, shape[1], 3, 3), np.float32),
    )
    extents = shape[2] + sum(padding[:2]) - 2, shape[3] + sum(padding[2:]) - 2
    gradient = rng.standard_normal((shape[0], outputs, *extents), np.float32)

    @ms.jit(fullgraph=True)
    def function(x, weight, gradient):
        result, pull = ms.vjp(
            lambda x, weight: ops.conv2d(x, weight, pad_mode="pad", padding=padding), x, weight
        )
        return result, *pull(gradient)

    results = function(*map(ms.Tensor, (x, weight, gradient)))
    launches = function.specialisations[0].program.plan.launches
    made = {nest.origins[0] for launch in launches for nest in launch.nests if nest.origins}
    assert sum(node.operator is reduction.transform and bool(node.attributes["axes"]) for node in made) == 9
    for got, wanted, limit in zip(results, exact(x, weight, gradient, padding), (4e-7, 2e-6, 2e-6)):
        assert np.linalg.norm(got.asnumpy() - wanted) < limit * np.linalg.norm(wanted)


def test_small_integers_stay_exact_and_a_nan_stays_in_its_windows():
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((4, 64, 16, 16), (64, 64, 3, 3)))
    x[1, 3, 6, 9] = np.nan
    got = ms.jit(lambda x, weight: ops.conv2d(x, weight, pad_mode="same"))(ms.Tensor(x), ms.Tensor(weight))
    np.testing.assert_array_equal(got.asnumpy(), exact(x, weight, x, (1, 1, 1, 1))[0])
