"""Wrong arguments raise an error that names the cause, and change nothing."""

import numpy as np
import pytest

import mycena as ms
from mycena import Tensor, ops

CASES = [
    (lambda x: Tensor(), TypeError, "either 'input_data'"),
    (lambda x: Tensor([1], shape=(1,)), ValueError, "either 'input_data'"),
    (lambda x: Tensor([[1], [1, 2]]), TypeError, "equal lengths"),
    (lambda x: Tensor([None]), TypeError, r"got \[None\]"),
    (lambda x: Tensor({"a": 1}), TypeError, "the data must be"),
    (lambda x: Tensor(2**70), TypeError, "64 bits"),
    (lambda x: Tensor("a", ms.float32), TypeError, "cannot be converted"),
    (lambda x: Tensor(1, "floaty"), TypeError, "'dtype' must be"),
    (lambda x: Tensor(1, device="TPU"), ValueError, "'device'"),
    (lambda x: Tensor(shape=(-1,)), ValueError, "negative"),
    (lambda x: Tensor(shape=(1,), init="ones"), TypeError, "Initializer"),
    (lambda x: ms.from_numpy([1]), TypeError, "must be an array"),
    (lambda x: ms.from_numpy(np.array([None])), TypeError, "the data must be"),
    (lambda x: Tensor(1j) < 1, TypeError, "Complex128"),
    (lambda x: Tensor([1j]).max(), TypeError, "Complex128"),
    (bool, ValueError, "exactly one element"),
    (float, ValueError, "exactly one element"),
    (lambda x: [0][x[0, 0]], TypeError, "one integer"),
    (lambda x: len(x[0, 0]), TypeError, "no axes"),
    (lambda x: x + None, TypeError, "NoneType"),
    (lambda x: x.reshape(4, -1), ValueError, "cannot take the shape"),
    (lambda x: x.reshape(-1, -1), ValueError, "cannot take the shape"),
    (lambda x: x.reshape(-2, -3), ValueError, "negative"),
    (lambda x: x.reshape(5), ValueError, "cannot take the shape"),
    (lambda x: x.reshape(2.0, 3), TypeError, "must be an integer"),
    (lambda x: ops.reshape([1], 1), TypeError, "must be a Tensor"),
    (lambda x: x.permute(0, 0), ValueError, "repeated"),
    (lambda x: x.permute(0), ValueError, "not a permutation"),
    (lambda x: x.unsqueeze(3), ValueError, "from -3 to 2"),
    (lambda x: x.flatten(1, 0), ValueError, "comes after"),
    (lambda x: x.movedim((0, 1), 0), ValueError, "equally many"),
    (lambda x: x.expand(2, 4), ValueError, "cannot be broadcast"),
    (lambda x: x.expand(-1, 2, 3), ValueError, "negative"),
    (lambda x: x.narrow(1, 2, 2), ValueError, "do not fit"),
    (lambda x: x.split(0), ValueError, "positive"),
    (lambda x: x.split([1, 2]), ValueError, "add up to 2"),
    (lambda x: x.chunk(-1), ValueError, "positive"),
    (lambda x: ops.concat([]), ValueError, "at least one"),
    (lambda x: ops.concat(x), TypeError, "tuple or list"),
    (lambda x: ops.concat([x, x.T]), ValueError, "differ only along axis 0"),
    (lambda x: ops.concat([x, x[0]], 1), ValueError, "differ only along axis 1"),
    (lambda x: ops.stack([x, x.T]), ValueError, "must be equal"),
    (lambda x: x.tile((-1,)), ValueError, "negative"),
    (lambda x: x.repeat_interleave([1, 2], 1), ValueError, "1 or 3 counts"),
    (lambda x: x.roll((1, 2), 0), ValueError, "one shift"),
    (lambda x: ops.pad(x, (1,)), ValueError, "two widths"),
    (lambda x: ops.pad(x, (3, 0), "reflect"), ValueError, "too short"),
    (lambda x: ops.pad(x, (-2, -2)), ValueError, "negative"),
    (lambda x: ops.pad(x, (1, 1), "edge"), ValueError, "'mode'"),
    (lambda x: ops.pad(x, (1, 1), "reflect", 1), ValueError, "'value'"),
    (lambda x: ops.zeros((2, -1)), ValueError, "negative"),
    (lambda x: ops.full((2,), x), ValueError, "shape"),
    (lambda x: ops.arange(0, 1, 0), ValueError, "zero"),
    (lambda x: ops.arange(float("inf")), ValueError, "finite"),
    (lambda x: ops.linspace(0, 1, -1), ValueError, "negative"),
    (lambda x: ops.gather(x, Tensor([3]), 1), IndexError, "index 3 is out of range"),
    (lambda x: ops.gather(x, x, 1), TypeError, "must be integers"),
    (lambda x: ops.gather(x, Tensor([[0]]), 1, 1), ValueError, "must agree"),
    (lambda x: ops.gather(x, Tensor([[0]]), 0, 1), ValueError, "'batch_dims'"),
    (lambda x: ops.gather(x[:0], Tensor([0]), 0), IndexError, "size 0"),
    (lambda x: ops.gather_elements(x, 1, Tensor([[0]] * 3)), ValueError, "does not fit"),
    (lambda x: ops.gather_elements(x, 1, Tensor([[-4]])), IndexError, "index -4"),
    (lambda x: ops.gather_nd(x, Tensor([0, 0, 0])), ValueError, "coordinates"),
    (lambda x: ops.embedding(Tensor([-1]), x), IndexError, "from 0 to 1"),
    (lambda x: ops.embedding(Tensor([0]), x, padding_idx=2), ValueError, "'padding_idx'"),
    (lambda x: ops.one_hot(x, 3), TypeError, "must be integers"),
    (lambda x: x.masked_fill(x, 0), TypeError, "Bool"),
    (lambda x: x.masked_select(x.T > 0), ValueError, "broadcast"),
    (lambda x: x[0].tril(), ValueError, "two axes"),
    (lambda x: x.scatter_(1, Tensor([[3]]), 1), IndexError, "index 3"),
    (lambda x: x.scatter(1, Tensor([[0, 1]]), x[:, :1]), ValueError, "too few"),
    (lambda x: ops.scatter_add(x, Tensor([0, 2]), x), IndexError, "index 2"),
    (lambda x: ops.assign(x, x.T), ValueError, "broadcast"),
    (lambda x: ops.assign_add(x.long(), 0.5), TypeError, "cast it first"),
    (lambda x: x.long().div_(2), TypeError, "'div_'.*cannot be stored"),
    (lambda x: x[0].add_(x), ValueError, "'add_'.*does not fit"),
]


@pytest.mark.parametrize(("call", "error", "message"), CASES, ids=[case[2] for case in CASES])
def test_refused(call, error, message):
    x = Tensor([[1.0, 2, 3], [4, 5, 6]])
    with pytest.raises(error, match=message):
        call(x)
    assert x.tolist() == [[1, 2, 3], [4, 5, 6]]
