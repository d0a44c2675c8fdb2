import numpy as np
import pytest

import mycena as ms
from mycena import Tensor, ops
from mycena.ops.resampling import TAPS, Method, _resample


@pytest.mark.parametrize("alignment", ["corners", "edges", "origins"])
@pytest.mark.parametrize("kernel", TAPS)
def test_the_gradient_is_the_transpose(kernel, alignment):
    """The gradient finds by arithmetic which outputs read an input, and must miss none."""
    random = np.random.default_rng([len(kernel), len(alignment)])
    for factor in (None, None, None, random.uniform(0.3, 4)):
        old = int(random.integers(8, 60))
        new = int(random.integers(1, 60) if factor is None else old * factor)
        weights = random.standard_normal((old, new))

        def resized(x):
            return _resample(x, axis=1, count=new, method=Method(kernel, alignment, factor))  # noqa: B023

        matrix, pull = ms.vjp(resized, ops.eye(old, dtype=ms.float64))
        np.testing.assert_allclose(pull(Tensor(weights))[0], weights @ matrix.asnumpy().T, atol=1e-12)
