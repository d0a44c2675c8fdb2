"""The functions of `mint` that are not those of `ops`."""

import pytest
from spellings.tables import assert_agree, ours_evaluated, rows, theirs_evaluated

import mycena as ms
from mycena import mint


def evaluated(expression):
    return ours_evaluated(f"mint.{expression}", mint=mint)


@rows("""
cat([m, m], dim=1) <> np.hstack([m, m]); stack([v, p], dim=1) <> np.c_[v, p]; flatten(b) <> b.ravel()
split(m, 3, dim=1) <> (m[:, :3], m[:, 3:]); chunk(m, 2, dim=1) <> np.hsplit(m, 2)
narrow(m, 1, 1, 2) <> m[:, 1:3]
squeeze(m[:1, :1], dim=0) <> m[0, :1]; permute(b, dims=(2, 0, 1)) <> b.transpose(2, 0, 1); clone(v) <> v
transpose(b, 0, 1) <> b.swapaxes(0, 1); meshgrid([v, w]) <> np.meshgrid(v, w, indexing="ij")
index_select(m, dim=1, index=j) <> m[:, j]; gather(v, 0, j) <> v[j]; diag(m) <> np.diag(m)
where(i > 2) <> np.where(i > 2); where(i > 2, i, 0) <> i * (i > 2); item(i[0]) <> 3
equal(v, v) <> True; equal(v, w) <> False; diff(m, dim=0) <> np.diff(m, axis=0); dot(v, p) <> v @ p
add(v, p, alpha=2) <> v + 2 * p; softmax(m, dim=0) <> np.exp(m) / np.exp(m).sum(0)
all(i, dim=0) <> False; any(i, keepdim=True) <> [True]; count_nonzero(i) <> 4; prod(m, dim=1) <> m.prod(1)
mean(m, dim=1) <> m.mean(1); nansum(gaps, dim=1) <> [5, 0, 5]; var(m, 1) <> m.var(1, ddof=1)
std(m, correction=0) <> m.std(); var_mean(v) <> (v.var(ddof=1), v.mean())
std_mean(v) <> (v.std(ddof=1), v.mean())
norm(b) <> np.linalg.norm(b); norm(m, 1) <> abs(m).sum(); amax(m, dim=0) <> m.max(0); amin(m) <> m.min()
max(m) <> m.max(); max(m, 1) <> (m.max(1), m.argmax(1)); min(v, p) <> np.minimum(v, p)
cummin(i, dim=0) <> ([3, 0, 0, 0, 0], [0, 1, 1, 1, 1]); cummax(j, dim=0) <> ([2, 2, 2], [0, 0, 2])
sort(m, dim=0) <> (np.sort(m, 0), m.argsort(0)); topk(i, 2, largest=False) <> ([0, 1], [1, 4])
kthvalue(i, 2) <> (1, 4); median(m) <> np.sort(m, None)[5]; median(w, 0) <> (np.median(w), w.argsort()[1])
bincount(i, p) <> np.bincount(i, p); linspace(0, 10, 3, dtype=ms.int32) <> [0, 5, 10]
empty(2, 3) <> np.zeros((2, 3)); linalg.vector_norm(m, 1, dim=1) <> abs(m).sum(1)
vdot(z[0], z[1]) <> np.vdot(*z); norm(m, "nuc") <> np.linalg.norm(m, "nuc")
sort(mint.randperm(3))[0] <> [0, 1, 2]
triangular_solve(m, s.flip(0) + s, transpose=True)[0] <> np.linalg.solve(np.triu(s[::-1] + s).T, m)
linalg.matrix_norm(b, 1) <> np.linalg.norm(b, 1, (1, 2)); linalg.qr(m, "r") <> ([], np.linalg.qr(m, "r"))
multinomial(ms.Tensor([0.0, 1.0]), 1) <> [1]; special.log_softmax(v) <> v - np.log(np.exp(v).sum())
""")
def test_agrees_with_numpy(ours, theirs):
    assert_agree(evaluated(ours), theirs_evaluated(theirs))


@pytest.mark.parametrize(
    "call",
    [
        "argmin(v)",
        "argsort(v)",
        "topk(v, 1)[1]",
        "cummin(v, 0)[1]",
        "cumsum(i, 0)",
        "bincount(i)",
        "count_nonzero(v)",
    ],
)
def test_indices_and_counts_are_int64(call):
    assert evaluated(call).dtype is ms.int64


@rows("""
randint(3, (99,)) <> 0, 2; randint(1, 3, (99,)) <> 1, 2; randint(high=2, size=(99,)) <> 0, 1
randint(-1, high=1, size=(99,)) <> -1, 0; randint_like(b, 2) <> 0, 1; randint_like(b, low=1, high=3) <> 1, 2
normal(p * 0 + 4, 0.0) <> 4, 4; normal(2.0, 0.0, (3,)) <> 2, 2; bernoulli(p * 0) <> 0, 0
""")
def test_range_of_draws(ours, theirs):
    ms.set_seed(0)
    assert_agree(ms.ops.aminmax(evaluated(ours), axis=None), theirs_evaluated(theirs))


@pytest.mark.parametrize("draw", [mint.rand, mint.randn])
def test_generators_repeat(draw):
    first, second = (draw(9, generator=ms.Generator().manual_seed(3)).tolist() for _ in range(2))
    assert first == second != draw(9).tolist()


def test_optimisers_load_on_first_access():
    assert mint.optim.AdamW is mint.optim.FusedAdamW is ms.experimental.optim.AdamW


def test_bad_input():
    with pytest.raises(TypeError, match="'high'"):
        mint.randint(low=1, size=(1,))
    with pytest.raises(ValueError, match="two vectors"):
        evaluated("dot(m, n)")
    with pytest.raises(ValueError, match="'device'"):
        mint.empty(1, device="TPU")
