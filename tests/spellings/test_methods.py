"""The methods that do more than name a function of `ops`."""

import numpy as np
import pytest
from spellings.tables import assert_agree, ours_evaluated, rows, theirs_evaluated

import mycena as ms
from mycena import Tensor, ops


@rows("""
m.to("CPU", ms.int32) <> m.astype(int); m.to(i) <> m.astype(int); m.to(dtype="float16") <> m.astype("f2")
i.view(ms.int8) <> i.view("i1"); m.resize(2, 2) <> m[0].reshape(2, 2); w.resize((4,)) <> [*w, 0]
w.broadcast_to(2, 3) <> [w, w]; w.tile(reps=(2,)) <> [*w, *w]; v.split(split_size=3, dim=0) <> (v[:3], v[3:])
w.repeat_interleave(2, dim=0, output_size=6) <> w.repeat(2); b.sum_to_size(3, 1) <> b.sum((0, 2))[:, None]
m.take(i * 9 - 10) <> m.take([11, 2, 11, 11, 11]); m.take(index=i) <> m.take(i)
m.take(i, 1, "wrap") <> m[:, i % 4]; j.choose([w, 5, -w]) <> [-w[0], w[1], -w[2]]
m.select(m > 0, 1.0) <> np.where(m > 0, m, 1); m.select(dim=1, index=2) <> m[:, 2]
m.diag(1) <> np.diag(m, 1); w.diag(-1) <> np.diag(w, -1); b.trace(1, 2, 1); b.diagonal(axis1=2, axis2=0)
w.itemset(1, 9) <> [w[0], 9, w[2]]; m[:2, :1].itemset((1, 0), 9) <> [m[0, :1], [9]]
n[:, :2].fill_diagonal(9, True) == 9 <> [[1, 0], [0, 1], [0, 0], [1, 0]]
w.scatter(0, j, value=2, reduce="multiply") <> w * [2, 1, 4]
w.scatter_add(j[:, None], w * 0 + 1) <> w + [1, 0, 2]
w.index_add(0, j, w * 0 + 1, alpha=3) <> w + [3, 0, 6]; w.index_copy(0, j[:2], w[:2]) <> [w[1], w[1], w[0]]
m.ptp(1) <> np.ptp(m, 1); m.argmax_with_value(None) <> (m.max(), m.argmax()); v.allclose(v + 1) <> False
m.argmin_with_value(1) <> (m.min(1), m.argmin(1)); m.cumsum(); m.cumsum(dim=1) <> m.cumsum(1)
m.sort(dim=0, stable=True) <> (np.sort(m, 0), m.argsort(0)); i.argsort(descending=True) <> [2, 0, 3, 4, 1]
i.unique(return_inverse=True, return_counts=True) <> np.unique(i, return_inverse=True, return_counts=True)
i.unique(False) <> [3, 0, 7, 1]; m.nansum(dim=1, keepdim=True) <> m.sum(1, keepdims=True)
z.H <> z.T.conj(); z.mH <> z.T.conj(); n.qr(False) <> np.linalg.qr(n, "complete")
v.convert_bytes_to_tensor(m.get_bytes(), (4, 3), m.dtype) <> m.reshape(4, 3)
(v.set_dtype(ms.int8), v)[1] <> v.astype(int)
m[1:, 2].storage_offset() <> 6; i.get_bytes()[0] <> 3; (i * 0 + 1).bernoulli() <> [1] * 5
""")
def test_overload(ours, theirs):
    assert_agree(ours_evaluated(ours), theirs_evaluated(theirs))


@rows("""
w.zero_() <> [0] * 3; w.put_(j, w * 0 + 1, True) <> w + [1, 0, 2]; w.index_fill_(0, j, 5) <> [5, w[1], 5]
w.index_put_((j[:1],), w[:1]) <> w[[0, 1, 0]]; w.index_add_(0, j, w * 0 + 1) <> w + [1, 0, 2]
w.masked_scatter_(j > 0, v) <> [v[0], w[1], v[1]]; w.scatter_(0, j, 1.0, reduce="add") <> w + [1, 0, 2]
s.addmm_(m, n, beta=2) <> 2 * s + m @ n; s.fill_diagonal_(0) <> s - np.diag(np.diag(s))
""")
def test_in_place(mode, ours, theirs):
    target = ours_evaluated(ours[0])
    method, _, rest = ours[2:].partition("(")
    arguments, keywords = ours_evaluated(f"call({rest}", call=lambda *given, **named: (given, named))
    mode(lambda x, arguments: getattr(x, method)(*arguments, **keywords))(target, arguments)
    assert_agree(target, theirs_evaluated(theirs))


@rows("""
m.to(device="TPU") <> 'device'; m.sum_to_size(2, 4) <> broadcast; b.fill_diagonal(1) <> one extent
w.repeat_interleave(2, output_size=5) <> output_size; w.view(ms.float64) <> whole; w.put_(j, v) <> positions
w.itemset(1) <> position; w.exponential_(0) <> positive
""")
def test_bad_input(ours, theirs):
    with pytest.raises(ValueError, match=theirs):
        ours_evaluated(ours)


def test_two_names_for_one_argument_are_refused():
    with pytest.raises(TypeError, match="mean the same"):
        ops.ones(2).cumsum(dim=0, axis=0)


@pytest.mark.cpu_only
def test_memory_is_shared():
    x, y = ops.zeros(1), ops.zeros(3)
    x.set_(y)[0] = 1
    np.from_dlpack(y)[1] = 2
    assert x.tolist() == y.tolist() == [1, 2, 0]
    assert x.data_ptr() == y.data_ptr()


@pytest.mark.parametrize(
    ("draw", "quartiles"),
    [
        (lambda x: x.uniform_(1, 3), [1.5, 2.5]),
        (lambda x: x.normal_(1, 2), [-0.349, 2.349]),
        (lambda x: x.exponential_(2), [0.144, 0.693]),
        (lambda x: x.random_(3, 6), [3, 5]),
        (lambda x: x.bernoulli_(0.9), [1, 1]),
        (lambda x: x.cauchy(1, 0.5), [0.5, 1.5]),
        (lambda x: x.log_normal(0, 1), [0.509, 1.963]),
    ],
)
def test_distribution(draw, quartiles):
    ms.set_seed(0)
    assert np.quantile(draw(ops.zeros(20_000)).asnumpy(), [0.25, 0.75]) == pytest.approx(quartiles, abs=0.06)


def test_a_generator_is_a_stream_of_its_own(mode):
    generator = ms.Generator().manual_seed(5)
    draw = mode(lambda: ops.zeros(4).uniform_(generator=generator))
    first, state, default = draw().tolist(), generator.get_state(), ms.get_rng_state().tolist()
    second = draw().tolist()
    assert generator.manual_seed(5).initial_seed() == 5 and draw().tolist() == first != second
    assert generator.seed() != 5
    generator.set_state(state)
    assert draw().tolist() == second and generator.initial_seed() == 5
    assert ms.get_rng_state().tolist() == default
    with pytest.raises(ValueError, match="get_state"):
        generator.set_state(Tensor([1]))


def test_the_default_generator_is_the_default_stream():
    ms.manual_seed(13)
    state, first = ms.get_rng_state(), ops.rand(3).tolist()
    ms.set_rng_state(state)
    assert ops.rand(3).tolist() == first and ms.initial_seed() == 13
