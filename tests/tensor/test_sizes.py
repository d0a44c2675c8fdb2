"""Eager kernels are compiled for symbolic sizes and then reused, so each must hold for sizes it never saw."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mycena import Tensor, ops

PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def padded(rng, x, array):
    mode = str(rng.choice(list(PAD_MODES)))
    before, after = rng.integers(array.shape[1], size=2).tolist()
    return ops.pad(x, (before, after), mode), np.pad(array, [(0, 0), (before, after)], PAD_MODES[mode])


def rolled(rng, x, array):
    shifts = rng.integers(-20, 20, 2).tolist()
    return x.roll(shifts, (0, 1)), np.roll(array, shifts, (0, 1))


def repeated(rng, x, array):
    rows, columns = rng.integers(4, size=2).tolist()
    return x.tile((rows, 1)).repeat_interleave(columns, 1), np.tile(array, (rows, 1)).repeat(columns, 1)


def diagonal(rng, x, array):
    offset = int(rng.integers(-5, 6))
    return x.triu(-2).diagonal(offset), np.triu(array, -2).diagonal(offset)


def gathered(rng, x, array):
    index = rng.integers(array.shape[1], size=(rng.integers(1, len(array) + 1), rng.integers(1, 5)))
    return x.gather_elements(1, Tensor(index)), np.take_along_axis(array[: len(index)], index, 1)


def joined(rng, x, array):
    cut = int(rng.integers(array.shape[1] + 1))
    return ops.concat([x[:, cut:], x.flip(0)], 1), np.hstack([array[:, cut:], array[::-1]])


@pytest.mark.parametrize("case", [padded, rolled, repeated, diagonal, gathered, joined])
def test_many_sizes(case):
    rng = np.random.default_rng(0)
    for _ in range(60):
        array = rng.standard_normal(rng.integers(1, 14, 2), np.float32)
        got, wanted = case(rng, Tensor(array), array)
        assert_array_equal(got.asnumpy(), wanted, strict=True)
